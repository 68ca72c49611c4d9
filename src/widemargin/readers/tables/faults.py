"""What was amiss in a table's columns, gathered over its batches and told once."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from widemargin.readers.table import Column, Notation, Schema, Texts
from widemargin.readers.tables import kinds, names
from widemargin.readers.tables.cells import Origin, as_written

ODD = "holds {kind}s, so these cells are read as missing"
OTHER_UNIT = "has {unit}, so these cells are read as missing"
NOT_OF_KIND = "is read as text, since these are not {kind}s"
ERRORS = "has a spreadsheet's errors, which are read as missing"
NEW_UNIT = "had no unit in training, so 12% is read as 0.12, and 12 kg as 12"

_SHOWN = 5
_MARKS_KEPT = 5
_CHANCE = 0.001


@dataclass
class _Cells:
    count: int = 0
    shown: list[str] = field(default_factory=list)
    commonest: Counter[str] = field(default_factory=Counter)

    def unusual(self, notation: Notation) -> int:
        """How many are not the marks that the training table had too."""
        return self.count - sum(self.commonest[mark] for mark in notation.missing)

    def __str__(self) -> str:
        more = self.count - len(self.shown)
        return ", ".join(self.shown) + (f" and {more:,} more" if more else "")


class Faults:
    """Cells that could not be read, and for a model, columns that are not as they were."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._rows = origin, 0
        self._cells: dict[tuple[str, str], _Cells] = defaultdict(_Cells)
        self._filled: dict[str, int] = defaultdict(int)
        self._unknown: Counter[str] = Counter()
        self._strangers: dict[str, list[str]] = defaultdict(list)

    def note(self, name: str, fault: str, cells: Texts, lines: np.ndarray) -> None:
        if len(lines):
            found, place = self._cells[name, fault], self._origin.place
            found.count += len(lines)
            pairs = zip(cells.codes[: _SHOWN - len(found.shown)], lines, strict=False)
            found.shown += [f"{cells.values[code][:40]!r} ({place} {n})" for code, n in pairs]
            counts = cells.counts()
            for code in np.argsort(-counts, kind="stable")[:_MARKS_KEPT]:
                found.commonest[cells.values[code]] += int(counts[code])
            found.commonest = Counter(dict((+found.commonest).most_common(2 * _MARKS_KEPT)))

    def commonest(self, name: str) -> tuple[str, ...]:
        """Of the cells that were read as missing."""
        found = self._cells.get((name, ODD), _Cells()).commonest
        return tuple(text for text, _ in found.most_common(_MARKS_KEPT))

    def count(self, columns: dict[str, Column], n_rows: int, model: Schema) -> None:
        self._rows += n_rows
        for name, column in columns.items():
            self._filled[name] += filled_count(column)
            if levels := model.levels.get(name):
                texts = as_written(column)
                if not any(news := [levels.find(text) < 0 for text in texts.values.tolist()]):
                    continue
                counts, is_new = texts.counts(), np.array(news)
                self._unknown[name] += int(counts[is_new].sum())
                seen = [*self._strangers[name], *texts.values[is_new & (counts > 0)][:_SHOWN]]
                self._strangers[name] = list(dict.fromkeys(seen))[:_SHOWN]

    def broken(self, schema: Schema) -> str | None:
        """Names a column that mostly cannot be read, is in another unit, or was recoded."""
        source = self._origin.name
        for (name, fault), cells in self._cells.items():
            if fault == ODD and cells.unusual(schema.notation(name)) > max(2, self._filled[name]):
                return (
                    f"{source}: the model needs {schema.kinds[name]}s in column {name!r}, but it "
                    f"has {cells}. Check that it is the right column, written as in training."
                )
            if fault == OTHER_UNIT and cells.count > kinds.FEW_ODD * (
                cells.count + self._filled[name]
            ):
                return (
                    f"{source}: column {name!r} had {_unit(schema, name)} in training, but has "
                    f"{cells}. Write it as in training."
                )
        for name, strangers in self._strangers.items():
            levels = schema.levels[name]
            is_recoded = len(strangers) > 1 and self._unknown[name] == self._filled[name]
            if is_recoded and levels.is_closed and not self._origin.options.allow_unknown:
                return (
                    f"{source}: column {name!r} seems recoded. It has {names.some(strangers)}, "
                    f"where training had {names.some(list(filter(None, levels.names)))}. Spell "
                    "them as in training or, if they are all new, add `allow_unknown=True`."
                )
        return None

    def warn(self, schema: Schema) -> None:
        for (name, fault), cells in self._cells.items():
            told = fault.format(kind=schema.kinds[name], unit=_unit(schema, name))
            self._warn(name, f"{told}: {cells}.")
        for name, filled in self._filled.items():
            if filled == self._rows > 0 and name not in self._unknown:
                continue
            usual, unknown = schema.notation(name).filled, self._unknown.get(name)
            is_blank = not filled if usual is None else _is_emptier(filled, self._rows, usual)
            if is_blank and name != schema.target and (name, ODD) not in self._cells:
                before = "" if usual is None else f", against {1 - usual:.0%} in training"
                self._warn(name, f"is blank in {self._share(self._rows - filled)}{before}.")
            if unknown and (schema.levels[name].is_closed or 2 * unknown > filled):
                self._warn(
                    name,
                    f"has values that the model does not know in {self._share(unknown)}, such as "
                    f"{names.some(self._strangers[name])}. They count as none of its levels.",
                )

    def _share(self, count: int) -> str:
        return f"{count:,} of {self._rows:,} rows ({100 * count / self._rows:.3g}%)"

    def _warn(self, name: str, message: str) -> None:
        warnings.warn(f"{self._origin.name}: column {name!r} {message}", stacklevel=3)


def filled_count(column: Column) -> int:
    if isinstance(column, Texts):
        return int(np.count_nonzero(column.codes + 1))
    return len(column) - int(np.count_nonzero(np.isnan(column)))


def _is_emptier(filled: int, n_rows: int, usual: float) -> bool:
    """By half, and by more than chance: one row may well lack what is often blank."""
    return filled + 0.25 <= usual * n_rows / 2 and (1 - usual) ** (n_rows - filled) < _CHANCE


def _unit(schema: Schema, name: str) -> str:
    unit = schema.notation(name).unit
    return f"the unit {unit!r}" if unit else "no unit"
