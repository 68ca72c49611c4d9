"""Where a table starts among the first rows of a file: below titles, with or without a header."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from widemargin.readers.table import Schema
from widemargin.readers.tables import dates, marks, names, numbers, units
from widemargin.readers.tables.options import TableOptions
from widemargin.runtime.errors import InputError

SAMPLE_ROWS = 200
_MOST_TYPED_COLUMNS = 200  # that are looked at to tell a header from data
_DIGIT = re.compile(r"\d")
_RULER = re.compile(r"[-:=+ ]+")


class Record(NamedTuple):
    """A row that is not blank: where it starts, and its stripped cells."""

    line: int
    cells: list[str]
    n_lines: int = 1


@dataclass(frozen=True)
class Layout:
    """The columns, and the line where the data starts.

    Attributes:
        width: The cells that a row has, counting blank ones after the last column.
        titles: The header's cells as written, if there is one.
        above: The rows before the table. `between` has those between the header and the data.
    """

    header: Schema
    width: int
    start: int
    titles: Record | None
    above: list[Record]
    between: list[Record]


def is_quantity(cell: str) -> bool:
    """Also one beyond what an instrument detects, such as <0.1."""
    if not _DIGIT.search(cell):
        return cell.lower() in ("true", "false")
    return numbers.is_number(cell.lstrip("<>=~\u2264\u2265 ")) or dates.is_date(cell)


def usual_width(records: Sequence[Record]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it. Titles have one, and lose."""
    widths = Counter(len(record.cells) for record in records)
    wide = [(count, width) for width, count in widths.items() if width > 1]
    count, width = max(wide, default=(widths[1], 1))
    return width, count


def names_row(records: Sequence[Record], model: Schema | None) -> int | None:
    """The first row that holds most of a model's column names."""
    if model is None or not model.has_header:
        return None
    wanted = {names.loose(name) for name in model.kinds if name != model.target}
    wanted = {name for name in wanted if not numbers.is_number(name)}
    for place, record in enumerate(records):
        if 2 * len(wanted.intersection(map(names.loose, record.cells))) > len(wanted):
            return place
    return None


def find_layout(
    source: str, records: Sequence[Record], options: TableOptions, model: Schema | None
) -> Layout:
    if not records:
        raise InputError(f"{source} is empty. Check the path, or export the table again.")
    place = names_row(records, model) if options.header is None else None
    if isinstance(options.header, int):
        place = next((i for i, r in enumerate(records) if r.line == options.header), None)
        if place is None:
            raise InputError(f"--header {options.header}: {source} has nothing in that row.")
    body = _Body(records if place is None else records[place + 1 :] or records[place:])
    if place is None and options.header is None:
        place = _header_row(source, records, body, model)
    if place is None:
        # A model is owed a prediction for each row that has all the cells.
        is_data = [not body.is_title(r) or (model and len(r.cells) == body.width) for r in records]
        first = next((place for place, verdict in enumerate(is_data) if verdict), 0)
        count = body.used_width
        if model and len(model.names) - body.width in (0, 1):
            count = body.width
        header = Schema(names.positions(count), {}, has_header=False)
        start = records[first].line if first else 1
        return Layout(header, body.width, start, None, list(records[:first]), [])
    titles = _titles(records[place].cells, body)
    below = records[place + 1 : min(place + 3, len(records) - 1)]
    between = list(itertools.takewhile(lambda row: body.is_caption(row, model is None), below))
    last = [records[place], *between][-1]
    return Layout(
        Schema(names.unique_names(titles), {}),
        max(body.width, len(titles)),
        last.line + last.n_lines,
        Record(records[place].line, titles),
        list(records[:place]),
        between,
    )


class _Body:
    """What the rows of data look like, judged without the first rows, which may be anything."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.width = usual_width(records)[0]
        self.rows = [record.cells for record in records if len(record.cells) == self.width]
        later = self.rows[len(self.rows) // 2 :]
        filled = [any(column) for column in zip(*later, strict=True)]
        self.n_filled = sum(filled)
        self.used_width = max(
            (place + 1 for row in self.rows for place, cell in enumerate(row) if cell), default=1
        )
        places = range(self.width)
        half = _MOST_TYPED_COLUMNS // 2
        self.typed = []
        for place in sorted({*places[:half], *places[-half:]}):
            cells = [row[place] for row in later[:30] if not marks.is_no_quantity(row[place])]
            if 2 * sum(map(is_quantity, cells)) > len(cells):
                self.typed.append(place)

    def census(self, cells: list[str]) -> tuple[int, int]:
        """How many words, and how many quantities, a row has in the columns of quantities."""
        cells = [""] * (len(cells) == self.width - 1 and self.used_width == self.width) + cells
        filled = [cells[place] for place in self.typed if place < len(cells)]
        verdicts = [is_quantity(cell) for cell in filled if not marks.is_no_quantity(cell)]
        return verdicts.count(False), verdicts.count(True)

    def is_wide(self, record: Record) -> bool:
        filled = sum(map(bool, record.cells))
        is_aligned = self.used_width - 1 <= len(record.cells) or filled >= self.n_filled
        return is_aligned and (filled >= self.n_filled or filled > max(1, self.n_filled / 2))

    def is_title(self, record: Record) -> bool:
        cells = [cell for cell in record.cells if cell]
        if len(record.cells) < self.used_width:
            return len(cells) < 3 or not self.census(record.cells)[1]
        if len(record.cells) > self.width:
            return not any(map(is_quantity, cells))
        return len(cells) == 1 and self.n_filled > 2 and " " in cells[0]

    def is_caption(self, record: Record, may_be_any_words: bool) -> bool:
        """A row of units or a ruled line, below the header."""
        cells = [cell for cell in record.cells if cell]
        if all(map(_RULER.fullmatch, cells)) and len("".join(cells)) > 2 * len(cells):
            return True
        words, quantities = self.census(record.cells)
        if not words or quantities or self.recurrences(record.cells):
            return False
        is_worded = may_be_any_words and (words > 1 or words == len(cells))
        is_mark = len(set(cells)) == 1 and not cells[0].isalpha()  # n/d, (blank)
        return is_worded or (2 * sum(map(units.is_unit, cells)) >= words and not is_mark)

    def recurrences(self, cells: list[str]) -> int:
        """How many of a row's words occur in their columns again."""
        others = [row for row in self.rows if row != cells]
        return sum(
            any(row[place] == cell for row in others)
            for place, cell in enumerate(cells[: min(self.width, _MOST_TYPED_COLUMNS)])
            if not marks.is_no_quantity(cell) and not numbers.is_number(cell)
        )


def _header_row(
    source: str, records: Sequence[Record], body: _Body, model: Schema | None
) -> int | None:
    wide = [place for place, record in enumerate(records) if body.is_wide(record)]
    if not wide:
        return None
    if not body.typed:
        cells = records[wide[0]].cells
        columns = itertools.islice(zip(*body.rows, strict=True), _MOST_TYPED_COLUMNS)
        repeating = sum(2 * len(set(column)) <= len(column) for column in columns)
        if model and (
            len(wide) == 1 or _fits(cells, model) or not (model.has_header or model.levels)
        ):
            return None
        return None if 2 * body.recurrences(cells) >= max(repeating, 1) else wide[0]

    def is_words(place: int) -> bool:
        words, quantities = body.census(records[place].cells)
        return words > quantities and words >= body.recurrences(records[place].cells)

    # Export details such as "Rows,344" can look like data, but a blank line follows them.
    if not is_words(wide[0]) or body.width <= 2:
        apart = [p for p in wide[1:20] if records[p].line > records[p - 1].line + 1]
        first = next(filter(is_words, [p for p in apart if p < len(records) - 1]), 0)
        wide = [place for place in wide if place >= first]
    if leading := list(itertools.takewhile(is_words, wide[:4])):
        return max(leading, key=lambda place: len(set(records[place].cells) - {""}))
    return wide[0] if _is_header_of_numbers(source, records[wide[0]], body) else None


def _fits(cells: Sequence[str], model: Schema) -> bool:
    """Whether a row has one of a model's levels."""
    return any(levels.find(cell) >= 0 for levels in model.levels.values() for cell in cells if cell)


def _is_header_of_numbers(source: str, record: Record, body: _Body) -> bool:
    """Whether a first row that is mostly numbers holds names, such as 0, 1, 2 or years."""
    if len(record.cells) != body.width or body.recurrences(record.cells):
        return False

    def steps(cells: list[str]) -> set[float]:
        values = [numbers.parse(cells[place], ".")[0] for place in body.typed]
        values = [value for value in values if value == value]
        return {round(b - a, 6) for a, b in itertools.pairwise(values)} or {0.0}

    def is_series(cells: list[str]) -> bool:
        found = steps(cells)
        is_long = len(body.typed) > 8  # such as wavelengths, which need not be evenly spaced
        return (len(found) == 1 or is_long) and (min(found) > 0 or max(found) < 0)

    words, quantities = body.census(record.cells)
    others = [row for row in body.rows if row is not record.cells]
    is_regular = quantities > 2 and is_series(record.cells) and not any(map(is_series, others))
    if is_regular and (words or quantities > 4 or record.cells[body.typed[0]] == "0"):
        return True
    if is_regular or words:
        raise InputError(
            f"{source}: row {record.line} may be column names or data: {names.some(record.cells)}. "
            f"Add --header {record.line} or --header none."
        )
    return False


def _titles(cells: list[str], body: _Body) -> list[str]:
    """A name for each column that holds anything."""
    if cells[0] == "#" and len(cells) == body.width + 1:  # NumPy writes its header as a comment
        cells = cells[1:]
    elif cells[0].startswith("# ") and not cells[0].startswith("# of"):
        cells = [cells[0][2:], *cells[1:]]
    if len(cells) == body.width - 1 and body.used_width == body.width:
        is_named = len({row[0] for row in body.rows}) == len(body.rows)
        if is_named:  # R leaves the row names without a title
            cells = ["", *cells]
    count = max(place + 1 for place, cell in enumerate(cells) if cell)
    return cells[: max(count, body.used_width)]
