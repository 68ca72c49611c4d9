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
from widemargin.readers.tables.decoding import Decoder, line_count
from widemargin.readers.tables.layout import Layout, Record
from widemargin.readers.tables.options import DETECTED, SEPARATOR_NAMES, TableOptions
from widemargin.readers.tables.rows import Rows
from widemargin.runtime.errors import InputError

_BLOCK_BYTES = 1 << 20
_MOST_BLOCKS_JOINED = 32
_SAMPLE_BYTES = 1 << 18
_LONGEST_CELL = 1 << 24
_QUOTE, _LF, _SPACE = b'"\n '
_LOOSE_SPACES = (b"  ", b"\t", b"\n ", b" \n")
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)
_FENCE = re.compile(r"```\w*")


def open_delimited(
    source: streams.Source, options: TableOptions, model: Schema | None
) -> tuple[Origin, Layout, Iterator[Rows]]:
    options.refuse(source.name, "a text file", "sheet")
    decoder = Decoder(source, options.encoding, _BLOCK_BYTES, model.code_page if model else None)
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
        origin.code_page = decoder.code_page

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
        place = layout.names_row(records[:30], model)
        # A lone name above 12,5 or "good, cheap" is no sign that the comma separates.
        knows_names = place is not None and (width == 1 or len(records[place].cells) > 1)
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
        block = _without_padding(block, sep)
        filled = block.rstrip(b"\n") + b"\n" if block.endswith(b"\n\n") else block
        if (starts := _regular_starts(filled, sep, found.width)) is not None:
            schema = dict.fromkeys(names.positions(found.width), pl.String)
            # The line in front keeps Polars from taking the first bytes for a compressed file's.
            frame = pl.read_csv(
                b"-\n" + filled, has_header=False, separator=sep, schema=schema, skip_lines=1
            )
            is_tight = len(starts) == line_count(filled) and _is_tight(filled, sep)
            yield Rows.of(frame, line + starts, is_stripped=is_tight)
            line += line_count(block)
        else:
            records, line = _records(name, block, blocks, sep, line)
            yield _padded(records, found)


def _without_padding(block: bytes, sep: str) -> bytes:
    """Spaces beside separators are quicker to remove here than from each cell."""
    if b'"' in block:
        return block
    if sep != " ":
        return block.replace(f"{sep} ".encode(), sep.encode()) if b" " in block else block
    if any(odd in block for odd in _LOOSE_SPACES):
        return b"\n".join(b" ".join(text.split()) for text in block.split(b"\n"))
    return block


def _is_tight(block: bytes, sep: str) -> bool:
    """Whether surely no cell of a regular block, with one line to a row, has anything to strip."""
    text = np.frombuffer(block, np.uint8)
    is_edge = (text == ord(sep)) | (text == _LF)
    is_quote = text == _QUOTE
    may_be_blank = (text.view(np.int8) <= _SPACE) & ~is_edge  # what is not ASCII is negative
    is_edge |= is_quote
    touches = (may_be_blank[1:] & is_edge[:-1]) | (may_be_blank[:-1] & is_edge[1:])
    has_empty = (is_quote[1:] & is_quote[:-1]).any()
    is_blank_sep = sep.isspace() and is_quote.any()
    return not (may_be_blank[0] or touches.any() or has_empty or is_blank_sep)


def _regular_starts(block: bytes, sep: str, width: int) -> np.ndarray | None:
    """The line of each row within the block, if every row is regular."""
    if width == 1 or (sep == " " and any(odd in b"\n" + block for odd in _LOOSE_SPACES)):
        return None
    text = np.frombuffer(block, np.uint8)
    is_break, is_sep = text == _LF, text == ord(sep)
    breaks = np.flatnonzero(is_break)
    last_lines = np.arange(len(breaks))
    if b'"' in block:
        is_quote = text == _QUOTE
        inside = np.logical_xor.accumulate(is_quote)  # from an opening quote, up to its closing one
        is_other = ~(is_quote | is_sep | is_break)
        opens_late = is_quote[1:] & inside[1:] & is_other[:-1]
        closes_early = is_quote[:-1] & ~inside[:-1] & is_other[1:]
        if inside[-1] or opens_late.any() or closes_early.any():
            return None
        is_sep &= ~inside
        last_lines = last_lines[~inside[breaks]]
    seps, ends = np.flatnonzero(is_sep), breaks[last_lines]
    if len(seps) != len(ends) * (width - 1):
        return None
    firsts, lasts = seps[:: width - 1], seps[width - 2 :: width - 1]
    is_regular = (lasts < ends).all() and (firsts[1:] > ends[:-1]).all()
    return np.append(0, last_lines[:-1] + 1) if is_regular else None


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
