"""Text that reads two ways: 1.250 by its decimal mark, and 03/04/2020 by its order.

A cell that reads one way only is read so, and is evidence. One that reads both ways follows the
option or, if it is written as in a model's training table, that table. Evidence against the
training table is an error, so that a few neighbours never change a row's value; only a column that
was rewritten throughout is followed, with a warning. Any other such cell follows its own column,
the other columns, and last what is usual.
"""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict

import numpy as np

from widemargin.readers.table import Schema, Texts
from widemargin.readers.tables import dates, numbers
from widemargin.readers.tables.cells import Origin
from widemargin.runtime.errors import InputError

_FEW_CELLS = 10


class Convention(ABC):
    """One of two `answers` for each column of a table, across its batches."""

    answers: tuple[str, str]

    def __init__(self, origin: Origin, model: Schema | None, given: str | None) -> None:
        self._origin, self._model, self.given = origin, model, given
        self._proofs: dict[str, Counter[str]] = defaultdict(Counter)
        self._open: dict[str, str] = {}  # a cell that reads both ways
        self._chosen: dict[str, str] = {}

    def observe(self, name: str, texts: Texts, readings: np.ndarray) -> None:
        """`readings` has the values of the texts under each answer."""
        fits, counts = np.isfinite(readings), texts.counts()
        for answer, is_proof in zip(self.answers, fits & ~fits[::-1], strict=True):
            self.prove(name, answer, int(counts[is_proof].sum()))
        for cell in texts.values[fits.all(axis=0) & (readings[0] != readings[1])][:1]:
            self._open.setdefault(name, cell)

    def prove(self, name: str, answer: str, count: int) -> None:
        if count:
            self._proofs[name][answer] += count

    def values(self, name: str, texts: Texts, readings: np.ndarray) -> np.ndarray:
        """To be called once all the batch's columns have been observed."""
        if self.given:
            return readings[self.answers.index(self.given)]
        self._settle(name, texts)
        chosen, other = readings[:: -1 if self._chosen.get(name) == self.answers[1] else 1]
        return np.asarray(np.where(np.isnan(chosen), other, chosen))

    def learned(self, name: str) -> str | None:
        if name in self._open or name in self._proofs:
            return self.given or self._chosen.get(name) or self._shown(name)
        return None

    def expected(self, name: str) -> str | None:
        return self.given or self._chosen.get(name) or self._trained(name)

    def _shown(self, name: str) -> str | None:
        first, second = (self._proofs.get(name, Counter())[answer] for answer in self.answers)
        return None if first == second else self.answers[first < second]

    def _settle(self, name: str, texts: Texts) -> None:
        if name not in self._open:
            return
        trained, shown = self._trained(name), self._shown(name)
        if shown is None:  # a column that is written as it was in training says nothing new
            others = [c for c in self._proofs if not trained or self._shown(c) != self._trained(c)]
            found = set(map(self._shown, others)) - {None}
            shown = found.pop() if len(found) == 1 else None
        elif trained not in (None, shown) and self._is_rewritten(name, texts):
            self._chosen[name] = shown
            warnings.warn(
                f"{self._origin.name}: column {name!r} is not written as in training. Its other "
                f"cells show how to read {self._open[name]!r}.",
                stacklevel=2,
            )
        answer = self.expected(name) or shown or self._usual(name, texts)
        if answer is None or shown not in (None, answer):
            as_trained = ", and the table is not written as in training" * bool(trained)
            raise InputError(
                f"{self._origin.name}: {self._open[name]!r} in column {name!r} may "
                + self._question(self._open[name]).format(as_trained)
            )
        self._chosen[name] = answer

    def _is_rewritten(self, name: str, texts: Texts) -> bool:
        proofs = self._proofs[name]
        is_clear = len(proofs) == 1 and proofs.total() > max(_FEW_CELLS, len(texts) / 4)
        return is_clear and name not in self._chosen

    @abstractmethod
    def _trained(self, name: str) -> str | None: ...

    @abstractmethod
    def _usual(self, name: str, texts: Texts) -> str | None:
        """The answer where nothing shows one, or None to ask."""

    @abstractmethod
    def _question(self, cell: str) -> str: ...


class DecimalMark(Convention):
    answers = numbers.MARKS

    def _trained(self, name: str) -> str | None:
        if self._model is None:
            return None
        notation, cell = self._model.notation(name), self._open.get(name)
        is_familiar = cell is None or notation.is_grouped or str(notation.decimal) in cell
        # Semicolons go with decimal commas, so a file that gained or lost them is judged anew.
        before, now = self._model.sep, self._origin.sep
        has_changed = (
            now == ";" != before if notation.decimal == "." else (before, now) == (";", ",")
        )
        return notation.decimal if is_familiar and not has_changed else None

    def _usual(self, name: str, texts: Texts) -> str | None:
        cell, sep = self._open[name], self._origin.sep
        trained = self._model.notation(name).decimal if self._model else None
        # 1.234 beside 987 may be thousands; where every cell has three decimals, it is not.
        is_uniform = (sep != ";" or trained == ".") and all("." in text for text in texts.values)
        if trained == "," or not (sep in (",", None) or is_uniform):
            return None
        if "," in cell or (self._model and self._model.notation(name).filled is not None):
            warnings.warn(
                f"{self._origin.name}: {cell!r} in column {name!r} is read as "
                f"{numbers.parse(cell, '.')[0]:g}. If it is {numbers.parse(cell, ',')[0]:g}, add "
                "--decimal ,",
                stacklevel=2,
            )
        return "."

    def _question(self, cell: str) -> str:
        values = " or ".join(f"{numbers.parse(cell, mark)[0]:g}" for mark in self.answers)
        return f"be {values}{{}}. Add --decimal . or --decimal , to name the mark before decimals."


class DateOrder(Convention):
    answers = dates.ORDERS

    def _settle(self, name: str, texts: Texts) -> None:
        if len(self._proofs.get(name, ())) > 1:
            raise InputError(
                f"{self._origin.name}: column {name!r} has some dates with the day first and some "
                "with the month. Write them all one way, or add --date-order dmy or mdy."
            )
        super()._settle(name, texts)

    def _trained(self, name: str) -> str | None:
        order = self._model.notation(name).date_order if self._model else None
        return None if order == "mdy" and self._has_points(name) else order

    def _usual(self, name: str, texts: Texts) -> str | None:
        was_month_first = self._model and self._model.notation(name).date_order == "mdy"
        return "dmy" if self._has_points(name) and not was_month_first else None

    def _has_points(self, name: str) -> bool:
        """Hardly anybody writes the month first with points."""
        return "." in self._open.get(name, "")[:3]

    def _question(self, cell: str) -> str:
        return (
            "have the day or the month first{}. Add --date-order dmy or --date-order mdy, or "
            "write it as 2024-01-31."
        )
