"""Which of the rows below a header are data.

Training passes over empty rows and whatever looks like a note. A model is owed every row that has
the table's shape, so that its predictions line up with the file.
"""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from widemargin.readers.tables import marks, names, numbers
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.layout import Layout, Record, is_quantity
from widemargin.readers.tables.rows import Rows
from widemargin.runtime.errors import InputError

_LONGEST_FOOTER = 30
_TOTAL = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|average|mean|\u5408\u8ba1):?", re.I
)
_SUMS_CHECKED = 5


def data_rows(
    origin: Origin, layout: Layout, blocks: Iterable[Rows], every_row: bool
) -> Iterator[Rows]:
    """The blocks without repeated headers and a footer. A ragged row is refused."""
    held, repeats = None, 0
    for block in blocks:
        if not every_row:
            block = block.where(block.are_filled())
        if layout.titles:
            is_data = ~_is_header(block, layout.titles.cells)
            block, repeats = block.where(is_data), repeats + int((~is_data).sum())
        if held is not None and min(len(block.lines), len(held.lines)) <= _LONGEST_FOOTER:
            block = Rows.joined([held, block])
        elif held is not None:
            yield _checked(origin, layout, held)
        held = block
    if held is None or not len((held := _without_footer(origin, held, every_row)).lines):
        raise InputError(
            f"{origin.name} has no rows of data. If its only row is not a header, add --header "
            "none."
        )
    if repeats:
        message = f"{origin.name}: skipped {repeats:,} more of its header among the rows."
        warnings.warn(message, stacklevel=2)
    yield _checked(origin, layout, held)


def warn_skipped(origin: Origin, records: Sequence[Record], what: str) -> None:
    if records:
        cells = names.some([cell for record in records for cell in record.cells if cell], 3)
        message = f"{origin.name}: skipped {_span(origin, records)}, {what}: {cells}."
        warnings.warn(message, stacklevel=2)


def _span(origin: Origin, records: Sequence[Record]) -> str:
    first, last = records[0].line, records[-1].line
    return f"{origin.place} {first}" if first == last else f"{origin.place}s {first} to {last}"


def _is_header(block: Rows, titles: list[str]) -> np.ndarray:
    found = np.zeros(len(block.lines), bool)
    words = [(place, title) for place, title in enumerate(titles) if title][:20]
    is_parsed = any(dtype.is_numeric() for dtype in block.frame.dtypes)  # as no name could be
    if len(words) > 1 and not is_parsed and not all(is_quantity(title) for _, title in words):
        rows = block.holding(*words[-1])
        for row, (_, cells, _) in zip(rows, block.records(rows), strict=True):
            found[row] = all(cells[place].lstrip("\ufeff") == title for place, title in words)
    return found


def _checked(origin: Origin, layout: Layout, block: Rows) -> Rows:
    count, sizes = len(layout.header.names), block.sizes
    if block.frame.width > count:
        overflows = block.are_filled(count) | (sizes > layout.width)
        sizes = np.where(overflows, sizes, np.minimum(sizes, count))
    if len(ragged := np.flatnonzero(sizes != count)):
        size = int(sizes[ragged[0]])
        remedy = (
            "Put quotes around a cell that holds the separator, and name every column"
            if size > count
            else "Add the missing cells, even if blank"
        )
        raise InputError(
            f"{origin.name}, {origin.place} {block.lines[ragged[0]]}: it has {size:,} "
            f"cell{'s' * (size != 1)}, but the table has {count:,} columns. {remedy}; or set "
            "--sep or --header if they were misjudged."
        )
    return block


def _without_footer(origin: Origin, block: Rows, every_row: bool) -> Rows:
    """Totals and notes after the last row of data."""
    total, count = len(block.lines), len(origin.header.names)
    rows = range(max(1, total - _LONGEST_FOOTER), total)
    tail = dict(zip(rows, block.records(slice(rows.start, None)), strict=True))
    end = total
    while end - 1 in tail and _looks_like_footer(block, end - 1, tail[end - 1].cells, count):
        end -= 1
    start = end
    while every_row and end < total and not _is_surely_footer(block, end, tail[end].cells, count):
        end += 1
    if doubtful := [tail[row] for row in range(start, end)]:
        warnings.warn(
            f"{origin.name}: {_span(origin, doubtful)} may be empty, a total or a note, but every "
            "row with the table's columns counts as data.",
            stacklevel=2,
        )
    warn_skipped(origin, [tail[row] for row in range(end, total)], "below the data")
    return block.where(np.arange(total) < end)


def _looks_like_footer(block: Rows, row: int, cells: list[str], count: int) -> bool:
    if not (filled := [cell for cell in cells if cell]):
        return count > 1
    if is_quantity(filled[0]) or count == 1:
        return False
    if _TOTAL.fullmatch(filled[0]):
        is_rest = all(is_quantity(cell) or marks.is_no_quantity(cell) for cell in filled[1:])
        is_note = is_rest and (len(filled) < count or _sums_up(block, row, cells, (1, row)))
    elif block.sizes[row] < count:
        is_prose = " " in filled[0] or filled[0].endswith(":")
        is_note = len(filled) == 1 or (is_prose and not any(map(numbers.is_number, filled[2:])))
    else:
        is_worded = filled[0].count(" ") > 2 or ":" in filled[0]
        is_note = len(filled) == 1 and count > 2 and (is_worded or _is_apart(block, row))
    return is_note and len(block.holding(cells.index(filled[0]), filled[0])) == 1


def _is_surely_footer(block: Rows, row: int, cells: list[str], count: int) -> bool:
    is_wordy = any(" " in cell or _TOTAL.fullmatch(cell) for cell in cells)
    is_set_off = block.sizes[row] < count or (is_wordy and _is_apart(block, row))
    return any(cells) and (is_set_off or _sums_up(block, row, cells, (1,)))


def _is_apart(block: Rows, row: int) -> bool:
    steps = np.diff(block.lines[max(0, row - 2) : row + 1])
    return bool(steps[-1] > (steps[0] if row > 1 else 1))


def _sums_up(block: Rows, row: int, cells: list[str], divisors: Sequence[int]) -> bool:
    """Whether most of a row's numbers are the sums of the several above them, so divided."""
    places = [place for place, cell in enumerate(cells) if numbers.is_number(cell)][:_SUMS_CHECKED]
    matches = 0
    for place, column in zip(places, block.texts(places), strict=True):
        values = np.nan_to_num(numbers.readings([*column.values, cells[place]])[0])
        sums, own = values[:, :-1] @ column[:row].counts(), values[:, -1]
        matches += (np.isclose(sums, np.outer(divisors, own), rtol=2e-3) & (own != 0)).any()
    return row > 2 and 2 * matches > len(places)
