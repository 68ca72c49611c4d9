"""Delimited text that Polars may parse: every row has all its cells, and quotes are around cells.

Polars pads a short row and has its own view of a stray quote, so both are ruled out first. Each
function gives None for text that is not regular, which is then left to the csv module.
"""

import contextlib
import csv
import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from widemargin.readers.engine import pl
from widemargin.readers.tables import names, numbers
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.layout import Layout
from widemargin.readers.tables.rows import RowBlock, own_levels

_PIECE_BYTES = 1 << 18  # these stay in the cache through all the checks
_SAMPLE_CELLS = 1 << 16
_SAMPLE_ROWS = 200
_QUOTE, _LF, _CR = b'"\n\r'
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,13})")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def block_rows(block: bytes, sep: str, width: int, line: int) -> tuple[RowBlock, int] | None:
    """A block's cells as text, and the number of the next line."""
    filled = block.rstrip(b"\n") + b"\n" if block.endswith(b"\n\n") else block
    # The line in front keeps Polars from taking the first bytes for a compressed file's.
    text = b"-\n" + filled
    found = _parsed(text, text, (2, len(text)), 1, sep, [pl.String] * width)
    if found is None:
        return None
    frame, starts = found
    return RowBlock.of(frame, line + starts[:-1]), line + int(starts[-1]) + len(block) - len(filled)


def file_rows(file: IO[bytes], origin: Origin, found: Layout, sep: str) -> RowBlock | None:
    """All the cells of a plain UTF-8 file, parsed as the types that a sample shows."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        start, end = 0, len(text)
        for _ in range(found.start - 1):
            start = text.find(b"\n", start) + 1
        while end > start and text[end - 1] in b"\r\n":
            end -= 1
        if re.search(rb"\r(?!\n)", text[: start + _PIECE_BYTES].rstrip()) or text[end - 1] == 0x1A:
            return None  # the line ends of an old Mac, or the end-of-file mark of DOS
        types = _types(_sample(text, start, sep, found.width), origin, found.width)
        position = file.tell()
        for attempt in (types, [pl.String] * found.width):  # one odd cell fails the first
            file.seek(0)
            if parsed := _parsed(file, text, (start, end), found.start - 1, sep, attempt):
                pointed = {place for place, each in enumerate(attempt) if each == pl.Float64}
                return replace(
                    RowBlock.of(parsed[0], found.start + parsed[1][:-1]), pointed=pointed
                )
        file.seek(position)
    return None


def _parsed(
    source: Any, text: Any, span: tuple[int, int], skipped: int, sep: str, types: Sequence[Any]
) -> tuple[pl.DataFrame, np.ndarray] | None:
    """The cells in a span of the source's `text`, and the line of each row and of the end."""
    width, has_quotes = len(types), text.find(b'"', span[0]) >= 0
    lengths = _lines_of_rows(text, span, sep, width) if has_quotes else None
    if has_quotes and lengths is None:
        return None
    wanted = dict(zip(names.positions(width), types, strict=True))
    levels: Any = {name: own_levels() for name, each in wanted.items() if each == pl.Categorical}
    scan = pl.scan_csv(
        source,
        has_header=False,
        separator=sep,
        quote_char='"' if has_quotes else None,
        schema=wanted | dict.fromkeys(levels, pl.String),
        skip_lines=skipped,
    )
    try:
        frame = scan.cast(levels).cast({pl.Int64: pl.Float64}).collect(engine="streaming")
    except (pl.exceptions.PolarsError, OSError):  # a long row, or a cell that is not of its type
        return None
    frame = frame.head(frame.height - max(0, text[span[1] :].count(b"\n") - 1))  # blank lines
    if lengths is None and frame.to_series(width - 1).has_nulls():
        lengths = _lines_of_rows(text, span, sep, width)
    elif lengths is None:
        return frame, np.arange(frame.height + 1)
    if lengths is None or len(lengths) != frame.height:
        return None
    return frame, np.append(0, np.cumsum(lengths))


def _pieces(text: Any, start: int, end: int) -> Iterator[np.ndarray]:
    """Whole lines, each piece after the line end before it."""
    while start < end:
        stop = text.find(b"\n", start + _PIECE_BYTES, end) + 1 or end
        piece = b"".join([b"\n", text[start:stop], b"\n" * (text[stop - 1] != _LF)])
        yield np.frombuffer(piece, np.uint8)
        start = stop


def _lines_of_rows(text: Any, span: tuple[int, int], sep: str, width: int) -> np.ndarray | None:
    """How many lines each row takes, if quotes are around whole cells and no cell is lacking."""
    ends, n_seps, is_open = [np.empty(0, bool)], 0, False
    for piece in _pieces(text, *span):
        is_break, is_sep, is_quote = piece == _LF, piece == ord(sep), piece == _QUOTE
        inside = _running_parity(is_quote, is_open)  # from an opening quote, up to its closing one
        is_other = ~(is_quote | is_sep | is_break | (piece == _CR))
        opens_late = is_quote[1:] & inside[1:] & is_other[:-1]
        closes_early = is_quote[:-1] & ~inside[:-1] & is_other[1:]
        if opens_late.any() or closes_early.any():
            return None
        ends.append(~inside[np.flatnonzero(is_break)[1:]])
        n_seps, is_open = n_seps + int(np.count_nonzero(is_sep & ~inside)), bool(inside[-1])
    is_end = np.concatenate(ends)
    # Between tabs a quote may be a stray, and the csv module is given LF for CRLF in a cell.
    is_doubtful = not is_end.all() and (sep == "\t" or text.find(b"\r") >= 0)
    if is_open or is_doubtful or n_seps != np.count_nonzero(is_end) * (width - 1):
        return None
    return np.diff(np.flatnonzero(is_end), prepend=-1)


def _running_parity(flags: np.ndarray, before: bool) -> np.ndarray:
    """`before ^ np.logical_xor.accumulate(flags)`, eight at a time."""
    bits = np.packbits(flags, bitorder="little")
    bits[0] ^= before
    for shift in (1, 2, 4):
        bits ^= bits * np.uint8(1 << shift)
    bits[1:] ^= np.bitwise_xor.accumulate(bits[:-1] >> 7) * np.uint8(255)
    return np.unpackbits(bits, count=len(flags), bitorder="little").view(bool)


def _sample(text: mmap.mmap, start: int, sep: str, width: int) -> list[list[str]]:
    """Rows from all through the file. A line that is only part of a row is left out."""
    rows: list[list[str]] = []
    count = max(8, min(_SAMPLE_ROWS, _SAMPLE_CELLS // width))
    for place in np.linspace(start, len(text), count, endpoint=False).astype(int).tolist():
        text.seek(text.find(b"\n", max(0, place - 1)) + 1)
        line = text.readline().decode(errors="replace")
        with contextlib.suppress(csv.Error):
            rows += csv.reader([line], delimiter=sep, skipinitialspace=True)
    return [row for row in rows if len(row) == width]


def _types(sample: list[list[str]], origin: Origin, width: int) -> list[Any]:
    types: list[Any] = [pl.String] * width
    columns = zip(origin.header.names, zip(*sample, strict=True), strict=False)
    for place, (name, cells) in enumerate(columns):
        distinct = sorted(set(cells) - {""})
        is_plain = name not in (origin.spelled or ()) and all(map(_DECIMAL.fullmatch, distinct))
        if is_plain and distinct and all(map(_WHOLE.fullmatch, distinct)):
            may_be_codes = len(set(map(len, distinct))) == 1 and len(distinct[0]) > 2
            types[place] = pl.String if may_be_codes else pl.Int64
        elif is_plain and "." in map(numbers.proven_mark, distinct):
            types[place] = pl.String if origin.options.decimal == "," else pl.Float64
        elif 0 < 2 * len(distinct) < len(cells) and not any(map(numbers.is_number, distinct)):
            types[place] = pl.Categorical
    return types
