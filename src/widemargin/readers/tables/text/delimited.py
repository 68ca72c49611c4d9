"""Delimited text as rows of cells.

Python's csv module defines what the text means. What is `regular` goes to Polars, which is faster.
"""

import importlib.util
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from widemargin.readers import streams
from widemargin.readers.engine import pl
from widemargin.readers.table import Schema
from widemargin.readers.tables import layout, names
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.layout import Layout, Record
from widemargin.readers.tables.options import DETECTED, SEPARATOR_NAMES, TableOptions
from widemargin.readers.tables.rows import RowBlock
from widemargin.readers.tables.text import regular
from widemargin.readers.tables.text.decoding import ENCODINGS, Decoder, line_count
from widemargin.runtime.errors import InputError

_BLOCK_BYTES = 1 << 20
_MOST_BLOCKS_JOINED = 32
_SAMPLE_BYTES = 1 << 18
_LONGEST_CELL = 1 << 24
_LOOSE_SPACES = (b"  ", b"\t", b"\n ", b" \n")
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)
_FENCE = re.compile(r"```\w*")


def _own_csv() -> ModuleType:
    """A copy of the csv module's core, so that the user's limit on a cell's length stays."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.field_size_limit(_LONGEST_CELL)
    return module


csv = _own_csv()


def open_delimited(
    source: streams.Source, options: TableOptions, model: Schema | None
) -> tuple[Origin, Layout, Iterator[RowBlock]]:
    options.refuse(source.name, "a text file", "sheet")
    known = (model.encoding, _encodings_that_spell(model)) if model else ()
    decoder = Decoder(source, _BLOCK_BYTES, options.encoding, *known)
    blocks = iter(decoder)
    start = b"".join(itertools.islice(blocks, 1))
    while line_count(start) < 20 and (more := next(blocks, None)):
        start += more
    sep, start = _declared_separator(start)
    sample = _sample(start, options.header if isinstance(options.header, int) else 0)
    sep = options.sep or sep or _separator(sample, options, model)
    found = layout.find_layout(source.name, _sample_records(sample, sep), options, model)
    notes = [f"{SEPARATOR_NAMES.get(sep, repr(sep))}-separated text"]
    origin = Origin(
        source.name, found.header, options, "line", sep if found.width > 1 else None, notes
    )

    def rows() -> Iterator[RowBlock]:
        is_file = source.rest is source.packed and source.start == 0 and source.progress() < 1
        is_plain = is_file and decoder.encoding in (None, "utf-8") and sep != " "
        may_be_whole = is_plain and origin.spelled is not None and found.width > 1
        if may_be_whole and (whole := regular.file_rows(source.packed, origin, found, sep)):
            notes.insert(1, "UTF-8")
            yield whole
            return
        body = b"".join(start.split(b"\n", found.start - 1)[found.start - 1 :])
        yield from _rows(source.name, itertools.chain([body], blocks), sep, found)
        notes.insert(1, (decoder.encoding or "utf-8").upper())
        origin.encoding = decoder.code_page

    return origin, found, rows()


def _encodings_that_spell(model: Schema) -> list[str]:
    """Those that have every letter of the model's columns and levels."""
    levels = (name for each in model.levels.values() for name in each.names)
    letters = "".join(set("".join([*model.kinds, *levels])))
    return [name for name in ENCODINGS if letters.encode(name, "ignore").decode(name) == letters]


def small_table(source: streams.Source, code_page: str | None) -> tuple[str, list[Record]]:
    """The separator, and all the rows."""
    sep, text = _declared_separator(b"".join(Decoder(source, _BLOCK_BYTES, usual=code_page)))
    sep = sep or _separator(_sample(text, 0), DETECTED, None)
    return sep, _sample_records(text.decode().split("\n"), sep)


def _declared_separator(text: bytes) -> tuple[str | None, bytes]:
    """What a first line such as sep=; tells Excel, and the text with that line blank."""
    if declared := _SEP_LINE.match(text):
        return declared[1].decode(), text[declared.end() - 1 :]
    return None, text


def _sample(start: bytes, header: int) -> list[str]:
    lines = start.split(b"\n", header + layout.SAMPLE_ROWS)[:-1]
    sizes = itertools.accumulate(map(len, lines))
    count = max(header + 20, sum(size < _SAMPLE_BYTES for size in sizes))
    return [line.decode() for line in lines[:count]]


def _reader(lines: Iterator[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    if sep == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _split(lines: Sequence[str], more: Iterator[bytes], sep: str, width: int) -> Iterator[Record]:
    """The rows of these lines, numbered from 0. A quoted cell that runs on draws in `more`.

    Few programs quote between tabs, so there a quote that would join two whole rows is only text.
    """
    waiting, line = deque(lines), 0
    taken: list[str] = []

    def has_more() -> bool:
        if not waiting:
            waiting.extend(next(more, b"").decode().split("\n")[:-1])
        return bool(waiting)

    def feed() -> Iterator[str]:
        while has_more():
            taken.append(waiting.popleft() + "\n")
            yield taken[-1]
        taken.append("")  # a quote is still open at the end of the file

    def is_whole(text: str) -> bool:
        return sep == "\t" and text.count(sep) == width - 1

    if not any('"' in text for text in lines):
        for line, cells in enumerate(_reader(iter(lines), sep)):
            yield Record(line, cells if len(cells) > 1 or lines[line].strip() else [])
        return
    reader = _reader(feed(), sep)
    while waiting:
        taken.clear()
        if '"' in waiting[0] and is_whole(text := waiting[0]):
            waiting.popleft()
            if not has_more() or is_whole(next(filter(None, waiting), text)):
                cells = next(_reader(iter([text, ""]), sep))
                is_quoted = len(cells) == width and text.count('"') % 2 == 0
                yield Record(line, cells if is_quoted else text.split(sep))
                line += 1
                continue
            waiting.appendleft(text)
        cells = next(reader)
        if len(taken) > 1:  # a stray quote would swallow rows unnoticed
            tight = (re.sub(rf'" +(?=[{re.escape(sep)}\n])', '"', text) for text in taken)
            next(_reader(tight, sep, strict=True))
        is_blank = len(cells) < 2 and not taken[0].strip()
        yield Record(line, [] if is_blank else cells, len(taken))
        line += len(taken)


def _sample_records(sample: Sequence[str], sep: str) -> list[Record]:
    [(tabs, _)] = Counter(line.count("\t") for line in sample if line).most_common(1) or [(0, 0)]
    records, done = [], 0
    while done < len(sample):
        start = done
        try:
            for line, cells, n_lines in _split(sample[start:], iter(()), sep, tabs + 1):
                cells, done = list(map(str.strip, cells)), done + n_lines
                if any(cells) and not _FENCE.fullmatch(cells[0]):
                    records.append(Record(start + line + 1, cells, n_lines))
        except csv.Error:  # it is reported when the rows are read, unless the sample cut it short
            done += 1
            records.append(Record(done, [cell.strip() for cell in sample[done - 1].split(sep)]))
            if sep not in "".join(sample[done:]):
                break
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

    text = "".join(sample)
    absent = [sep for sep in SEPARATOR_NAMES if sep not in text.replace("\t", "\t ")]
    merits = {sep: merit(sep) for sep in SEPARATOR_NAMES if sep not in absent[1:]}
    if model and model.sep != " " and len(model.kinds.keys() - {model.target}) == 1:
        merits.pop(" ", None)  # its one column may be messages with equally many words
    best = max(merits, key=merits.__getitem__)
    is_lone = merits[best] <= 0.2 or best not in text
    return ("\t" if model and model.sep == "\t" else ",") if is_lone else best


def _rows(name: str, blocks: Iterator[bytes], sep: str, found: Layout) -> Iterator[RowBlock]:
    # Each batch has a cost for each column, so a wide table gets longer ones.
    count, line = min(found.width // 50 + 1, _MOST_BLOCKS_JOINED), found.start
    blocks = filter(None, blocks)
    while block := b"".join(itertools.islice(blocks, count)):
        if sep == " " and b'"' not in block and _has_loose_spaces(block):
            block = b"\n".join(b" ".join(text.split()) for text in block.split(b"\n"))
        is_loose = found.width == 1 or (sep == " " and _has_loose_spaces(block))
        quick = None if is_loose else regular.block_rows(block, sep, found.width, line)
        rows, line = quick or _any_rows(name, block, blocks, sep, found, line)
        yield rows


def _any_rows(
    name: str, block: bytes, more: Iterator[bytes], sep: str, found: Layout, line: int
) -> tuple[RowBlock, int]:
    """A block's rows, and the next line."""
    records = []
    try:
        for _, cells, n_lines in _split(block.decode().split("\n")[:-1], more, sep, found.width):
            records.append(Record(line, cells))
            line += n_lines
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a quote opens a cell and does not close it. Remove it, or put "
            'the cell in quotes and write the quote twice, as in "5"" nail".'
        ) from error
    return _padded(records, found), line


def _has_loose_spaces(block: bytes) -> bool:
    return block.startswith(b" ") or any(odd in block for odd in _LOOSE_SPACES)


def _padded(records: Sequence[Record], found: Layout) -> RowBlock:
    width, count = found.width, len(found.header.names)
    rows, lines, sizes = [], [], []
    for line, cells, _ in records:
        size = len(cells)
        if size != width:
            is_empty = size < count and not "".join(cells).strip()
            if is_empty or (size != count and cells[0].startswith(("#", "```"))):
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
    return RowBlock.of(frame, np.array(lines, np.int64), np.array(sizes, np.int64))
