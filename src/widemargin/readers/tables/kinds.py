"""Cells to typed columns, by one set of rules for files and data frames.

Rules apply to a column's distinct values, weighted by their rows. What a cell leaves open, such as
1,234 or 03/04/2020, is settled by an option, by its column, by the other columns, or not at all.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from widemargin.readers.table import DATE, NUMBER, TEXT, Column, Schema, Texts, kind_of
from widemargin.readers.tables import dates, marks, numbers
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError

_FEW_ODD = 0.1  # of a column's filled cells
_MANY_VALUES = 30  # more distinct numbers than this are not categories
_SAMPLE = 300
_CELLS_SHOWN = 5
_PADDED = re.compile(r"0[0-9]+")


@dataclass
class _OddCells:
    count: int = 0
    shown: list[str] = field(default_factory=list)


class Typist:
    """Types the batches of one table, and remembers what its earlier batches settled.

    Args:
        place: "line" or "row", for messages.
        sep: The separator of a text file, which hints at its decimal mark.
        model: The training table's. Its order of dates serves where this table shows none, and a
            change of unit is reported.
        labels: Columns that may hold classes, where a word among numbers is nothing odd.
    """

    def __init__(
        self,
        source: str,
        options: TableOptions = DETECTED,
        *,
        place: str = "row",
        sep: str | None = None,
        model: Schema | None = None,
        labels: Collection[str | None] = (),
    ) -> None:
        self._source, self._options, self._place, self._sep = source, options, place, sep
        self._model, self._labels = model, labels
        self._odd: dict[tuple[str, str], _OddCells] = {}
        self._is_first_batch = True
        self.units: dict[str, str] = {}
        self.decimals: dict[str, str] = {}
        self.day_first: dict[str, bool] = {}

    def convert(
        self, cells: Mapping[str, Column], lines: np.ndarray, kinds: Mapping[str, str]
    ) -> dict[str, Column]:
        """Columns of these kinds. A column that has none is given the one that fits."""
        filled = {
            name: marks.quantities(column)
            for name, column in cells.items()
            if isinstance(column, Texts) and kinds.get(name) != TEXT
        }
        likely = {name: kinds.get(name) or _likely_kind(column) for name, column in filled.items()}
        self._settle_decimals({n: c for n, c in filled.items() if likely[n] == NUMBER})
        self._settle_date_order({n: c for n, c in filled.items() if likely[n] == DATE})
        columns = {}
        for name, column in cells.items():
            if not isinstance(column, Texts):
                columns[name] = self._stored(name, column, lines, kinds.get(name))
                continue
            self._note_errors(name, column, lines)
            parsed = None
            if likely.get(name, TEXT) != TEXT:
                parsed = self._parsed(name, filled[name], lines, likely[name], name in kinds)
            columns[name] = marks.categories(column) if parsed is None else parsed
        self._is_first_batch = False
        return columns

    def decimal_of(self, name: str) -> str:
        return self._options.decimal or self.decimals.get(name, ".")

    def warn(self) -> None:
        """Report the odd cells of all the batches, once for each column."""
        for (name, outcome), odd in self._odd.items():
            more = odd.count - len(odd.shown)
            listed = ", ".join(odd.shown) + (f" and {more:,} more" if more else "")
            warnings.warn(f"{self._source}: column {name!r} {outcome}: {listed}.", stacklevel=2)
        for name, unit in self.units.items():
            if unit.isalpha():
                message = f"column {name!r} is read as numbers, without its unit {unit!r}."
                warnings.warn(f"{self._source}: {message}", stacklevel=2)

    def _stored(self, name: str, column: np.ndarray, lines: np.ndarray, kind: str | None) -> Column:
        """A column that came as numbers or dates, not as text."""
        if kind not in (None, kind_of(column)):
            return self.convert({name: as_written(column)}, lines, {name: kind})[name]
        if kind == NUMBER:
            self._note_other_unit(name, "", column, column, lines)
        if kind_of(column) == NUMBER and (infinite := np.isinf(column)).any():
            self._note(name, _as_missing(NUMBER), as_written(column[infinite]), lines[infinite])
            return np.where(infinite, np.nan, column)
        return column

    def _parsed(
        self, name: str, column: Texts, lines: np.ndarray, kind: str, is_fixed: bool
    ) -> np.ndarray | None:
        """The column as numbers or dates, or None if it turns out to be text."""
        counts = _counts(column)
        if kind == NUMBER:
            values = self._numbers(name, column.values.tolist(), counts)
        else:
            values = dates.parse_all(column.values.tolist(), self.day_first.get(name, True))
        odd = np.isnan(values)
        rows = np.append(odd, False)[column.codes]
        n_odd, n_filled = int(rows.sum()), int(counts.sum())
        if is_fixed and self._is_first_batch and n_odd > max(2, n_filled / 2):
            raise InputError(
                f"{self._source}: the model needs {kind}s in column {name!r}, but it has "
                f"{self._cells(column[rows], lines[rows])[0]} and {n_odd - 1:,} more such cells. "
                "Check that it is the right column, written as in the training table."
            )
        if n_odd and not is_fixed:
            is_varied = len(values) - odd.sum() > _MANY_VALUES
            is_few = n_odd <= max(_FEW_ODD * n_filled, n_filled > 2)
            is_mark = is_varied and odd.sum() <= 3 and n_odd < n_filled / 2  # such as "<0.1"
            is_label = name in self._labels and not is_varied
            if is_label or not (is_few or is_mark):
                self.units.pop(name, None)
                if n_odd < n_filled / 2 and not is_label:
                    outcome = f"is read as text, since these are not {kind}s"
                    self._note(name, outcome, column[rows], lines[rows])
                return None
        if n_odd:
            self._note(name, _as_missing(kind), column[rows], lines[rows])
        gap = np.array(["nan" if kind == NUMBER else "NaT"], values.dtype)
        values = np.append(values, gap)[column.codes]
        if kind == NUMBER:
            self._note_other_unit(name, self.units.get(name, ""), values, column, lines)
        return values

    def _numbers(self, name: str, cells: list[str], counts: np.ndarray) -> np.ndarray:
        """A cell in another unit than its column's is odd: 3 lb among kg, or 12 among 12%."""
        decimal = self.decimal_of(name)
        parsed = [numbers.parse(cell, decimal) for cell in cells]
        values = np.array([value for value, _ in parsed], np.float64)
        rows: Counter[str] = Counter()
        for (value, unit), count in zip(parsed, counts.tolist(), strict=True):
            rows[unit] += count * (value == value)
        if not any(rows) and name not in self.units:
            return values
        usual = self.units.setdefault(name, max(rows, key=rows.__getitem__, default=""))
        fitting = {usual} if usual == "%" else {usual, ""}
        if not usual and len(money := set(filter(numbers.is_money, rows))) == 1:
            fitting |= money
        fits = np.array([unit in fitting or value == 0 for value, unit in parsed], bool)
        return np.where(fits, values, np.nan)

    def _settle_decimals(self, columns: Mapping[str, Texts]) -> None:
        if self._options.decimal:
            return
        unclear = {}
        for name, column in columns.items():
            if name not in self.decimals:
                mark, cell = numbers.decimal_evidence(column.values)
                if mark:
                    self.decimals[name] = mark
                elif cell:
                    unclear[name] = cell
        shown = set(self.decimals.values())
        for name, cell in unclear.items():
            # 1.234 beside 987 may be thousands; where every cell has three decimals, it is not.
            is_uniform = all("." in text for text in columns[name].values)
            is_uniform &= not (self._model and name in self._model.decimal_commas)
            is_usual = "." in cell and (self._sep is None or (self._sep != ";" and is_uniform))
            if len(shown) == 1:
                self.decimals[name] = next(iter(shown))
            elif not shown and (is_usual or self._sep in (",", None)):
                self.decimals[name] = "."
                if "," in cell:
                    warnings.warn(
                        f"{self._source}: {cell!r} in column {name!r} is read as "
                        f"{cell.replace(',', '')}. If its comma marks decimals, add --decimal ,",
                        stacklevel=2,
                    )
            else:
                readings = [f"{numbers.parse(cell, mark)[0]:g}" for mark in ".,"]
                raise InputError(
                    f"{self._source}: {cell!r} in column {name!r} may be {' or '.join(readings)}. "
                    "Add --decimal . or --decimal , to say which mark comes before the decimals."
                )

    def _settle_date_order(self, columns: Mapping[str, Texts]) -> None:
        unclear = {}
        for name, column in columns.items():
            by_day, by_month, cell = dates.order_evidence(column.values)
            if self._options.date_order:
                if by_day or by_month or cell:
                    self.day_first[name] = self._options.date_order == "dmy"
            elif by_day or by_month:
                is_day_first = self.day_first.setdefault(name, bool(by_day))
                if contrary := by_month if is_day_first else by_day:
                    raise InputError(
                        f"{self._source}: column {name!r} has {contrary!r}, but its other dates "
                        f"were read {'day' if is_day_first else 'month'} first. Write them all "
                        "one way, or add --date-order dmy or --date-order mdy."
                    )
            elif cell and name not in self.day_first:
                unclear[name] = cell
        shown = set(self.day_first.values())
        for name, cell in unclear.items():
            if len(shown) == 1:
                self.day_first[name] = next(iter(shown))
            elif "." in cell[:3]:  # nobody writes the month first with points
                self.day_first[name] = True
            elif self._model and name in self._model.day_first:
                self.day_first[name] = self._model.day_first[name]
            else:
                raise InputError(
                    f"{self._source}: in column {name!r}, {cell!r} may have the day or the month "
                    "first. Add --date-order dmy or --date-order mdy, or write it as 2024-01-31."
                )

    def _note_errors(self, name: str, column: Texts, lines: np.ndarray) -> None:
        if not marks.ERROR_MARKS.isdisjoint(texts := column.values.tolist()):
            rows = np.array([*(text in marks.ERROR_MARKS for text in texts), False])[column.codes]
            outcome = "has a spreadsheet's errors, which are read as missing"
            self._note(name, outcome, column[rows], lines[rows])

    def _note_other_unit(
        self, name: str, unit: str, values: np.ndarray, cells: Column, lines: np.ndarray
    ) -> None:
        """A bare number is in training's unit. But 12% was 0.12, as a spreadsheet stores it."""
        if self._model is None or unit == (trained := self._model.units.get(name, "")):
            return
        if not (unit and trained) and "%" not in (unit, trained):
            return
        if (rows := np.abs(values) > (0 if unit else 1)).any():
            outcome = f"had the unit {trained!r} in training, and these are not converted"
            if not unit:
                outcome = "held percentages in training, so 12 is read as 1200%. Add the % sign to"
            elif not trained:
                outcome = "had no % sign in training, and 12% is read as 0.12. Check"
            self._note(name, outcome, as_written(cells[rows]), lines[rows])

    def _note(self, name: str, outcome: str, cells: Texts, lines: np.ndarray) -> None:
        odd = self._odd.setdefault((name, outcome), _OddCells())
        odd.count += len(lines)
        odd.shown = (odd.shown + self._cells(cells, lines))[:_CELLS_SHOWN]

    def _cells(self, cells: Texts, lines: np.ndarray) -> list[str]:
        pairs = zip(cells.codes[:_CELLS_SHOWN], lines, strict=False)
        return [f"{cells.values[code][:40]!r} ({self._place} {line})" for code, line in pairs]


def as_written(column: Column) -> Texts:
    """Stored numbers or dates as the text that a person would have typed."""
    if isinstance(column, Texts):
        return column
    values, codes = np.unique(column, return_inverse=True)
    if kind_of(column) == NUMBER:
        return marks.recoded(codes, [numbers.spelled(value) for value in values.tolist()])
    texts = [str(value).replace("T", " ").removesuffix(" 00:00:00") for value in values]
    return marks.recoded(codes, [None if text == "Na " else text for text in texts])


def _as_missing(kind: str) -> str:
    return f"holds {kind}s, so these cells are read as missing"


def _counts(column: Texts) -> np.ndarray:
    return np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:]


def mostly(column: Texts, test: Callable[[str], bool]) -> bool:
    """Whether at least half of a sample of the filled cells pass the test."""
    codes = column.codes[column.codes >= 0]
    sample = Counter(column.values[codes[:: len(codes) // _SAMPLE + 1]].tolist())
    return 2 * sum(count for cell, count in sample.items() if test(cell)) >= sample.total()


def _likely_kind(column: Texts) -> str:
    if mostly(column, numbers.is_number):
        return TEXT if _is_code(column) else NUMBER
    return DATE if mostly(column, dates.is_date) else TEXT


def _is_code(column: Texts) -> bool:
    """Whether digits name things: they have leading zeros, or more places than a number holds."""
    cells, counts = column.values.tolist(), _counts(column)
    is_digits = np.array([cell.isdecimal() for cell in cells], bool)
    lengths = {len(cell) for cell in column.values[is_digits]}
    padded = counts[np.array([bool(_PADDED.fullmatch(cell)) for cell in cells], bool)].sum()
    if not lengths or counts[~is_digits].sum() > max(padded, _FEW_ODD * counts.sum()):
        return False
    if min(lengths) >= len(str(numbers.LEAST_CODE)):
        return True
    return bool(padded) and (len(lengths) == 1 or padded >= 0.02 * counts.sum())
