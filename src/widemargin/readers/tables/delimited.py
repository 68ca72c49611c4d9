"""Delimited text as rows of cells.

Python's csv module defines what the text means. A block that is provably regular, with the same
number of cells in each row and quotes only around whole cells, goes to Polars, which is faster.
"""

import contextlib
import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from widemargin.readers import streams
from widemargin.readers.table import Schema
from widemargin.readers.tables import layout, names
from widemargin.readers.tables.assembly import Origin
from widemargin.readers.tables.decoding import Decoder
from widemargin.readers.tables.layout import Layout, Record
from widemargin.readers.tables.options import DETECTED, SEPARATOR_NAMES, TableOptions
from widemargin.readers.tables.rows import Rows
from widemargin.runtime.errors import InputError

_BLOCK_BYTES = 1 << 20
_MOST_BLOCKS_JOINED = 32
_SAMPLE_BYTES = 1 << 18
_LONGEST_CELL = 1 << 24
_QUOTE, _LF = b'"\n'
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)
_FENCE = re.compile(r"```\w*")


def open_delimited(
    source: streams.Source, options: TableOptions, model: Schema | None
) -> tuple[Origin, Layout, Iterator[Rows]]:
    options.refuse(source.name, "a text file", "sheet")
    decoder = Decoder(source, options.encoding, _BLOCK_BYTES)
    blocks = iter(decoder)
    start = b"".join(itertools.islice(blocks, 1))
    while start.count(b"\n") < 20 and (more := next(blocks, None)):
        start += more
    sep, start = _declared_separator(start)
    sample = _sample(start, options.header if isinstance(options.header, int) else 0)
    sep = options.sep or sep or _separator(sample, options, model)
    found = layout.find_layout(source.name, _sample_records(sample, sep), options, model)
    notes = [f"{SEPARATOR_NAMES.get(sep, repr(sep))}-separated text"]
    origin = Origin(source.name, found.header, options, "line", sep, notes)

    def rows() -> Iterator[Rows]:
        body = b"".join(start.split(b"\n", found.start - 1)[found.start - 1 :])
        yield from _rows(source.name, itertools.chain([body], blocks), sep, found)
        notes.insert(1, (decoder.encoding or "utf-8").upper())

    return origin, found, rows()


def small_table(source: streams.Source, encoding: str | None) -> tuple[str, list[Record]]:
    """The separator, and all the rows."""
    sep, text = _declared_separator(b"".join(Decoder(source, encoding, _BLOCK_BYTES)))
    sep = sep or _separator(_sample(text, 0), DETECTED, None)
    return sep, _sample_records([line + "\n" for line in text.decode().split("\n")], sep)


def _declared_separator(text: bytes) -> tuple[str | None, bytes]:
    """What a first line such as sep=; tells Excel, and the text with that line blank."""
    if declared := _SEP_LINE.match(text):
        return declared[1].decode(), text[declared.end() - 1 :]
    return None, text


def _sample(start: bytes, header: int) -> list[str]:
    lines = start.split(b"\n", header + layout.SAMPLE_ROWS)[:-1]
    sizes = itertools.accumulate(map(len, lines))
    count = max(header + 20, sum(size < _SAMPLE_BYTES for size in sizes))
    return [line.decode() + "\n" for line in lines[:count]]


def _reader(lines: Iterator[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    if sep == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _sample_records(sample: Sequence[str], sep: str) -> list[Record]:
    lines = iter(sample)
    records, line = [], 1
    reader = _reader(lines, sep)
    with contextlib.suppress(csv.Error):
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not _FENCE.fullmatch(cells[0]):
                records.append(Record(line, cells))
            line = reader.line_num + 1  # type: ignore[attr-defined]
    return records


def _separator(sample: Sequence[str], options: TableOptions, model: Schema | None) -> str:
    """The one that gives rows of equal length and, between equals, cells that make sense."""

    def merit(sep: str) -> float:
        records = _sample_records(sample, sep)
        if isinstance(options.header, int):
            records = [record for record in records if record.line >= options.header]
        records = [record for record in records if not record.cells[0].startswith("#")] or records
        width, count = layout.usual_width(records)
        knows_names = layout.names_row(records[:30], model) is not None
        if width == 1:
            return 2.0 * knows_names
        cells = [cell for record in records[-10:] for cell in record.cells[:50] if cell]
        sense = sum(map(layout.is_quantity, cells)) / max(len(cells), 1)
        return 2.0 * knows_names + count / len(records) + sense / 2 - (0.55 if sep == " " else 0)

    merits = {sep: merit(sep) for sep in SEPARATOR_NAMES}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best] > 0.2 else ","


def _rows(name: str, blocks: Iterator[bytes], sep: str, found: Layout) -> Iterator[Rows]:
    line = found.start
    # Each batch has a cost for each column, so a wide table gets longer ones.
    count = min(found.width // 50 + 1, _MOST_BLOCKS_JOINED)
    blocks = filter(None, blocks)
    while block := b"".join(itertools.islice(blocks, count)):
        if sep == " " and b'"' not in block and (b"  " in block or b"\t" in block):
            block = b"\n".join(b" ".join(text.split()) for text in block.split(b"\n"))
        filled = block.rstrip(b"\n") + b"\n" if block.endswith(b"\n\n") else block
        if (starts := _regular_starts(filled, sep, found.width)) is not None:
            schema = dict.fromkeys(names.positions(found.width), pl.String)
            # The line in front keeps Polars from taking the first bytes for a compressed file's.
            frame = pl.read_csv(
                b"-\n" + filled, has_header=False, separator=sep, schema=schema, skip_lines=1
            )
            yield Rows.of(frame, line + starts, is_stripped=_is_tight(block, sep))
            line += block.count(b"\n")
        else:
            records, line = _records(name, block, blocks, sep, line)
            yield _padded(records, found)


def _is_tight(block: bytes, sep: str) -> bool:
    """Whether there is surely nothing to strip from any cell."""
    return block.isascii() and not any(byte in block for byte in b' \t\v\f"' if byte != ord(sep))


def _regular_starts(block: bytes, sep: str, width: int) -> np.ndarray | None:
    """The line of each row within the block, if every row is regular."""
    if width == 1 or (sep == " " and any(odd in block for odd in (b"  ", b"\t", b"\n ", b" \n"))):
        return None
    text = np.frombuffer(block, np.uint8)
    breaks, seps = np.flatnonzero(text == _LF), np.flatnonzero(text == ord(sep))
    last_lines = np.arange(len(breaks))
    if b'"' in block:
        quotes = np.flatnonzero(text == _QUOTE)
        if len(quotes) % 2:
            return None
        outside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
        if not np.isin(outside, [ord(sep), _LF, _QUOTE]).all():
            return None
        seps = seps[np.searchsorted(quotes, seps) % 2 == 0]
        last_lines = last_lines[np.searchsorted(quotes, breaks) % 2 == 0]
    counts = np.diff(np.searchsorted(seps, breaks[last_lines]), prepend=0)
    return np.append(0, last_lines[:-1] + 1) if (counts == width - 1).all() else None


def _records(
    name: str, block: bytes, more: Iterator[bytes], sep: str, line: int
) -> tuple[list[Record], int]:
    """A block's rows, and the next line. A quoted cell that runs on draws in further blocks."""
    waiting: deque[str] = deque(block.decode().split("\n")[:-1])
    taken: list[str] = []

    def lines() -> Iterator[str]:
        while True:
            if not waiting:
                waiting.extend(next(more, b"").decode().split("\n")[:-1])
            if not waiting:
                taken.append("")  # a quote is still open at the end of the file
                return
            taken.append(waiting.popleft() + "\n")
            yield taken[-1]

    reader, records = _reader(lines(), sep), []
    try:
        while waiting:
            records.append(Record(line, next(reader)))
            if len(taken) > 1:  # a stray quote would swallow rows unnoticed
                tight = (re.sub(rf'" +(?=[{re.escape(sep)}\n])', '"', text) for text in taken)
                next(_reader(tight, sep, strict=True))
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a quote opens a cell and does not close it. Remove it, or put "
            'the cell in quotes and write the quote twice, as in "5"" nail".'
        ) from error
    return records, line


def _padded(records: Sequence[Record], found: Layout) -> Rows:
    width, count = found.width, len(found.header.names)
    rows, lines, sizes = [], [], []
    for line, cells in records:
        size = len(cells)
        if size != width:
            if not size or (size != count and cells[0].startswith(("#", "```"))):
                continue
            if size > width and not "".join(cells[width:]).strip():
                size = width
            cells = cells[:width] + [""] * (width - size)
        rows.append(cells)
        lines.append(line)
        sizes.append(size)
    columns = zip(*rows, strict=True) if rows else [()] * width
    titled = dict(zip(names.positions(width), columns, strict=True))
    frame = pl.DataFrame(titled, schema=dict.fromkeys(titled, pl.String))
    return Rows.of(frame, np.array(lines, np.int64), np.array(sizes, np.int64))
