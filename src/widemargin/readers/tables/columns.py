"""Cells to columns of numbers, dates and text, for files and data frames alike.

A cell that has a type keeps it. Text is parsed once for each distinct value, and then read by its
column's `Notation`, which `learn` finds and `apply` takes from a model.
"""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.readers.levels import TRUTHS
from widemargin.readers.table import (
    CATEGORY,
    DATE,
    NUMBER,
    TEXT,
    Column,
    Notation,
    Schema,
    Texts,
    kind_of,
)
from widemargin.readers.tables import dates, faults, kinds, marks, numbers, units
from widemargin.readers.tables.cells import Cells, Origin, Split, as_written
from widemargin.readers.tables.conventions import DateOrder, DecimalMark
from widemargin.runtime.errors import InputError

_LARGEST_FRACTION = 5  # a column that goes beyond it would write 12% as 12
_FEW_ROWS = 1000


class _Parsed(NamedTuple):
    """A column whose `texts` have two `readings` each, and a unit or an offset from UTC."""

    kind: str
    column: Split
    texts: Texts
    readings: np.ndarray
    suffixes: np.ndarray
    notation: Notation


class _Read(NamedTuple):
    """A column's values, and the rows of each fault."""

    values: np.ndarray
    faults: dict[str, np.ndarray]


class ColumnReader:
    """Reads the batches of one table. `places` has the position of each column that is wanted."""

    def __init__(self, origin: Origin, places: Mapping[str, int], model: Schema | None) -> None:
        self._origin, self._places, self._model = origin, places, model
        self._decimals = DecimalMark(origin, model, origin.options.decimal)
        self._order = DateOrder(origin, model, origin.options.date_order)
        self.faults = faults.Faults(origin)

    def learn(
        self, cells: Cells, types: Mapping[str, str], targets: Collection[str]
    ) -> tuple[dict[str, Column], dict[str, Notation]]:
        """The columns of a whole table, and their notations. `types` are those a user gave."""
        declared = self._origin.header.kinds
        given = {**declared, **types}
        splits = self._split(cells, [n for n in self._places if given.get(n) != TEXT], True)
        parsed = {}
        for name, split in splits.items():
            kind = given.get(name) or kinds.likely_kind(split)
            if kind == CATEGORY:
                kind = NUMBER if self._are_plain(cells, name, split) else TEXT
            if kind != TEXT:
                parsed[name] = self._parsed(cells, name, kind, split, None)
        found: dict[str, tuple[Column, Notation]] = {}
        for name, each in parsed.items():
            read = self._read(name, each)
            if name in given or self._fits(cells, name, each, read, name in targets):
                found[name] = self._noted(cells, name, each, read), self._learned(name, each, read)
            if name in given and 2 * faults.filled_count(read.values) < len(each.texts.values):
                raise InputError(
                    f"Column {name!r} cannot have the type {each.kind!r}: it holds text such as "
                    f"{each.texts.values[0]!r}."
                )
        for name, texts in self._texts(cells, splits, found).items():
            words = kinds.words_among_marks(texts, name in declared, types.get(name) == CATEGORY)
            found[name] = marks.categories(texts, words), Notation(words=words)
        columns = {name: found[name][0] for name in self._places}
        shown = {self._decimals.given, *(each.decimal for _, each in found.values())} - {None}
        notations = {}
        for name, column in columns.items():
            filled = round(faults.filled_count(column) / max(len(column), 1), 4)
            notations[name] = replace(found[name][1], filled=filled)
            if shown == {","} and kind_of(column) == NUMBER:  # 1.250 among whole numbers is 1250
                notations[name] = replace(notations[name], decimal=",")
        return columns, notations

    def apply(self, cells: Cells, schema: Schema) -> dict[str, Column]:
        """The columns of one batch."""
        splits = self._split(cells, [n for n in self._places if schema.kinds[n] != TEXT], False)
        numeric = [n for n in splits if schema.kinds[n] == NUMBER and not schema.notation(n).unit]
        found = _stored_numbers({name: splits[name] for name in numeric}, len(cells.lines))
        parsed = {
            name: self._parsed(cells, name, schema.kinds[name], split, schema.notation(name))
            for name, split in splits.items()
            if name not in found
        }
        found |= {
            name: self._noted(cells, name, each, self._read(name, each))
            for name, each in parsed.items()
        }
        for name, texts in self._texts(cells, splits, found).items():
            found[name] = marks.categories(texts, schema.notation(name).words)
        self.faults.count(found, len(cells.lines), schema)
        return {name: found[name] for name in self._places}

    def _split(self, cells: Cells, wanted: list[str], may_be_codes: bool) -> dict[str, Split]:
        decimals = {self._places[name]: self._decimals.expected(name) for name in wanted}
        return dict(zip(wanted, cells.split(decimals, may_be_codes), strict=True))

    def _texts(
        self, cells: Cells, splits: Mapping[str, Split], done: Mapping[str, object]
    ) -> dict[str, Texts]:
        """The columns that are not `done`, as written."""
        found = {n: s.texts for n, s in splits.items() if s.typed is None and s.texts is not None}
        others = [name for name in self._places if name not in done and name not in found]
        found |= zip(others, cells.texts([self._places[name] for name in others]), strict=True)
        found = {name: texts for name, texts in found.items() if name not in done}
        for name, texts in found.items():
            self._note_errors(name, texts, cells.lines)
        return found

    def _written(self, cells: Cells, name: str) -> Texts:
        return cells.texts([self._places[name]])[0]

    def _are_plain(self, cells: Cells, name: str, split: Split) -> bool:
        """Whether a category's cells lose nothing as numbers."""
        if split.typed is None or split.texts is not None or kind_of(split.typed) != NUMBER:
            return False
        written = [text.removesuffix(".0") for text in self._written(cells, name).values]
        return sorted(written) == as_written(split.typed).values.tolist()

    def _parsed(
        self, cells: Cells, name: str, kind: str, column: Split, notation: Notation | None
    ) -> _Parsed:
        if column.typed is not None and kind_of(column.typed) != kind:
            column = Split(texts=self._written(cells, name))
        typed = _NO_READINGS[0] if column.typed is None else column.typed
        texts = _NO_TEXTS if column.texts is None else marks.quantities(column.texts)
        if kind == DATE:
            is_format_1 = notation is not None and notation.filled is None
            parts = dates.parse(
                list(map(dates.on_day_zero, texts.values) if is_format_1 else texts.values)
            )
            notation = notation or _notation_of_dates(name, column, texts, parts)
            readings, suffixes = dates.readings(parts, notation.last_year), parts.offset
            self._order.observe(name, texts, readings)
            return _Parsed(kind, column, texts, readings, suffixes, notation)
        if column.mark:
            self._decimals.prove(name, column.mark, faults.filled_count(typed))
        if not len(texts.values):
            notation = notation or Notation(unit=column.unit)
            return _Parsed(kind, column, texts, _NO_READINGS, texts.values, notation)
        readings, found = numbers.readings(texts.values.tolist())
        self._decimals.observe(name, texts, readings)
        if notation is None:
            counts = texts.counts() * np.isfinite(readings).any(axis=0)
            notation = Notation(unit=kinds.usual_unit(found, counts, faults.filled_count(typed)))
        if notation.is_binary:
            truths = [TRUTHS.get(text.casefold(), np.nan) for text in texts.values]
            readings = np.where(np.isnan(readings), truths, readings)
        return _Parsed(kind, column, texts, readings, np.array(found, object), notation)

    def _read(self, name: str, parsed: _Parsed) -> _Read:
        if parsed.kind == DATE:
            return self._dates(name, parsed)
        _, column, texts, readings, found, notation = parsed
        values, rows = column.typed, {}
        if values is not None:
            converted = self._converted(values, column.unit, notation)
            rows[faults.ODD] = np.isinf(values)
            if converted is not values:
                rows[faults.OTHER_UNIT] = np.isnan(converted) & ~np.isnan(values)
            is_odd = rows[faults.ODD]
            values = np.where(is_odd, np.nan, converted) if np.count_nonzero(is_odd) else converted
        if not len(texts.values):
            return _Read(np.full(len(texts), np.nan) if values is None else values, rows)
        own = self._decimals.values(name, texts, readings)
        converted = np.empty(len(own))
        for unit in set(found):
            converted[found == unit] = self._converted(own[found == unit], unit, notation)
        for fault, is_faulty in {
            faults.ODD: np.isnan(own),
            faults.OTHER_UNIT: np.isnan(converted) & ~np.isnan(own),
            faults.NEW_UNIT: (found != "") & (abs(converted) > 0) & (not notation.unit),
        }.items():
            rows[fault] = rows.get(fault, False) | np.append(is_faulty, False)[texts.codes]
        return _Read(_merged(values, converted, texts), rows)

    def _converted(self, values: np.ndarray, unit: str, notation: Notation) -> np.ndarray:
        """In the column's unit, or NaN."""
        factor = units.factor(unit, notation.unit)
        if unit and not notation.unit:
            # Among bare numbers, a few cells with a unit are strays. A later table may add one.
            is_unclear = unit == "%" and notation.largest > _LARGEST_FRACTION
            factor = np.nan if self._model is None or is_unclear else factor
        elif not unit and np.isnan(factor):
            # A spreadsheet stores 12% as 0.12, and zero is the same in any unit.
            limit = max(1, 2 * notation.largest) if notation.unit == "%" else 0
            is_format_1 = self._model and notation.filled is None and notation.unit != "%"
            return values if is_format_1 else np.where(abs(values) <= limit, values, np.nan)
        return values if factor == 1 else values * factor

    def _dates(self, name: str, parsed: _Parsed) -> _Read:
        _, column, texts, readings, offsets, notation = parsed
        if column.typed is not None:
            if column.offsets is None or column.zone == notation.zone != "":
                return _Read(column.typed, {})
            seconds = dates.localised(dates.seconds_of(column.typed), column.offsets, notation)
            return _Read(dates.dates_of(seconds), {})
        own = dates.localised(self._order.values(name, texts, readings), offsets, notation)
        is_odd = np.append(np.isnan(own), False)[texts.codes]
        return _Read(dates.dates_of(_merged(None, own, texts)), {faults.ODD: is_odd})

    def _fits(self, cells: Cells, name: str, parsed: _Parsed, read: _Read, is_target: bool) -> bool:
        """Whether the column is of the kind that it seemed, and not text."""
        if not (len(parsed.texts.values) and any(rows.any() for rows in read.faults.values())):
            return True
        is_odd = np.logical_or.reduce(list(read.faults.values()))
        odd = self._written(cells, name)[is_odd]
        if kinds.bears_odd_cells(read.values, odd, is_target):
            return True
        if len(odd) < faults.filled_count(read.values) and not is_target:
            fault = faults.NOT_OF_KIND.format(kind=parsed.kind)
            self.faults.note(name, fault, odd, cells.lines[is_odd])
        return False

    def _learned(self, name: str, parsed: _Parsed, read: _Read) -> Notation:
        notation = replace(parsed.notation, missing=self.faults.commonest(name))
        if parsed.kind == DATE:
            return replace(notation, date_order=self._order.learned(name))
        if (unit := notation.unit).isalpha() and not parsed.column.unit:
            message = f"column {name!r} is read as numbers, without its unit {unit!r}."
            warnings.warn(f"{self._origin.name}: {message}", stacklevel=2)
        values, decimal = read.values, self._decimals.learned(name)
        if (
            decimal is None
            and parsed.column.typed is not None
            and (np.trunc(values) < values).any()
        ):
            decimal = "."  # as any program would write the stored numbers
        other = {".": ",", ",": "."}.get(str(decimal))
        is_grouped = bool(other) and any(other in text for text in parsed.texts.values)
        largest = float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))
        is_binary = not (unit or decimal) and largest <= 1 and _is_binary(values)
        return replace(
            notation, decimal=decimal, is_grouped=is_grouped, largest=largest, is_binary=is_binary
        )

    def _noted(self, cells: Cells, name: str, parsed: _Parsed, read: _Read) -> np.ndarray:
        if parsed.column.texts is not None:
            self._note_errors(name, parsed.column.texts, cells.lines)
        for fault, rows in read.faults.items():
            if np.count_nonzero(rows):  # a quarter of the cost of `any` on a few rows
                self.faults.note(name, fault, self._written(cells, name)[rows], cells.lines[rows])
        return read.values

    def _note_errors(self, name: str, column: Texts, lines: np.ndarray) -> None:
        texts = column.values.tolist()
        for mark in marks.UNREADABLE.keys() & texts:
            line, origin = lines[np.argmax(column.codes == texts.index(mark))], self._origin
            raise InputError(
                f"{origin.name}, {origin.place} {line}: column {name!r} has "
                f"{marks.UNREADABLE[mark]}."
            )
        if not marks.ERROR_MARKS.isdisjoint(texts):
            rows = np.array([*(text in marks.ERROR_MARKS for text in texts), False])[column.codes]
            self.faults.note(name, faults.ERRORS, column[rows], lines[rows])


_NO_TEXTS = Texts(np.empty(0, np.int32), np.empty(0, object))
_NO_READINGS = np.empty((2, 0))


def _stored_numbers(splits: Mapping[str, Split], n_rows: int) -> dict[str, Column]:
    """Those with no text, mark, unit or infinity, which leave nothing to read or to report."""
    bare = {
        name: split.typed
        for name, split in splits.items()
        if split.typed is not None and split.typed.dtype.kind == "f"
        if split.texts is None and not (split.mark or split.unit)
    }
    # One check for all the columns, where that copies little.
    is_clean = n_rows <= _FEW_ROWS and not np.isinf(list(bare.values())).any()
    return dict(bare) if is_clean else {}


def _merged(typed: np.ndarray | None, values: np.ndarray, texts: Texts) -> np.ndarray:
    """The `values` of the texts, row by row, among the cells that were typed."""
    parsed = np.append(values, np.nan)[texts.codes]
    return parsed if typed is None else np.where(texts.codes < 0, typed, parsed)


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _notation_of_dates(name: str, column: Split, texts: Texts, parts: dates.Parts) -> Notation:
    offsets, years = column.offsets, np.empty(0, np.int64)
    if column.typed is not None:
        years = dates.years_of(column.typed)
    elif np.isfinite(parts.offset).any():
        offsets = _merged(None, parts.offset, texts)
    seen: list[int] = []
    if offsets is not None:
        distinct, counts = np.unique(offsets[np.isfinite(offsets)], return_counts=True)
        seen = distinct[np.argsort(-counts, kind="stable")].astype(int).tolist()
    is_year_round = len(np.unique(parts.month)) > 8
    if len(seen) == 1 and seen[0] and not is_year_round:  # it may have missed summer time
        seen += [other for other in (seen[0] - 3600, seen[0] + 3600) if other]
    zone = column.zone if dates.zone_named(column.zone) else ""
    return Notation(
        last_year=dates.last_year_of(name, parts, years), zone=zone, offsets=tuple(seen)
    )
