"""Text that reads two ways: 1.250 by its decimal mark, and 03/04/2020 by its order.

A cell that reads one way only is read so, and is evidence. In training, one that reads both ways
follows the option, its own column, the other columns, and last what is usual. A model reads it as
in training, and evidence against that is an error, so that a few neighbours never change a row's
value. Only a table that was rewritten throughout is followed, with a warning.
"""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict

import numpy as np

from widemargin.readers.table import Notation, Schema, Texts
from widemargin.readers.tables import dates, numbers
from widemargin.readers.tables.cells import Origin
from widemargin.runtime.errors import InputError

_FEW_CELLS = 10


class Convention(ABC):
    """One of two `answers` for each column of a table, across its batches."""

    answers: tuple[str, str]
    flag: str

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
        # A column that is written as it was in training says nothing new.
        news = [c for c in self._proofs if not trained or self._shown(c) != self._trained(c)]
        if shown is None and len(found := set(map(self._shown, news)) - {None}) == 1:
            shown = found.pop()
        if trained and shown not in (None, trained) and name not in self._chosen:
            against = sum(self._proofs[column][str(shown)] for column in news)
            if against > _FEW_CELLS and trained not in self._proofs.get(name, ()):
                self._chosen[name] = str(shown)
                self._warn(
                    name, "is not written as in training, and is read as the other cells are"
                )
        answer = self._chosen.get(name) or (
            (trained or shown) if shown else self._usual(name, texts)
        )
        if answer is None or shown not in (None, answer):
            as_trained = ", and the table is not written as in training" * bool(trained)
            raise InputError(
                f"{self._origin.name}: {self._open[name]!r} in column {name!r} may "
                f"{self._doubt(self._open[name])}{as_trained}. {self._remedy()}"
            )
        self._chosen[name] = answer

    def _warn(self, name: str, message: str) -> None:
        cell = f"{self._open[name]!r} in column {name!r}"
        warnings.warn(f"{self._origin.name}: {cell} {message}.", stacklevel=2)

    def _remedy(self) -> str:
        if self._origin.is_frame:
            return "Convert the column from text first."
        return (
            f"Add {' or '.join(f'{self.flag} {answer}' for answer in self.answers)} to settle it."
        )

    @abstractmethod
    def _trained(self, name: str) -> str | None: ...

    @abstractmethod
    def _usual(self, name: str, texts: Texts) -> str | None:
        """The answer where the table shows none, or None to ask."""

    @abstractmethod
    def _doubt(self, cell: str) -> str: ...


class DecimalMark(Convention):
    answers, flag = numbers.MARKS, "--decimal"

    def _trained(self, name: str) -> str | None:
        """Semicolons go with decimal commas, so a file that gained or lost them is judged anew."""
        if self._model is None:
            return None
        mark, before, now = self._model.notation(name).decimal, self._model.sep, self._origin.sep
        if mark == ",":
            return None if (before, now) == (";", ",") else mark
        return None if now == ";" and (before != ";" or not mark) else "."

    def _usual(self, name: str, texts: Texts) -> str | None:
        cell, sep, trained = self._open[name], self._origin.sep, self._trained(name)
        notation = self._model.notation(name) if self._model else Notation()
        is_familiar = notation.is_grouped or str(notation.decimal) in cell
        if trained and (is_familiar or trained in map(self._shown, self._proofs)):
            return trained
        # 1.234 beside 987 may be thousands; where every cell has three decimals, it is not.
        is_uniform = all("." in text for text in texts.values)
        if notation.decimal == ",":
            answer = trained if sep == ";" else None
        elif sep == ";":
            answer = "." if notation.decimal and (trained or is_uniform) else None
        else:
            answer = "." if sep in (",", None) or is_uniform or (trained and "." in cell) else None
        if answer and ("," in cell or notation.filled is not None):
            doubt = f"may {self._doubt(cell)}, and is read as {numbers.parse(cell, answer)[0]:g}"
            self._warn(name, f"{doubt}. {self._remedy()[:-1]}")
        return answer

    def _doubt(self, cell: str) -> str:
        return "be " + " or ".join(f"{numbers.parse(cell, mark)[0]:g}" for mark in self.answers)


class DateOrder(Convention):
    answers, flag = dates.ORDERS, "--date-order"

    def _settle(self, name: str, texts: Texts) -> None:
        if len(self._proofs.get(name, ())) > 1:
            raise InputError(
                f"{self._origin.name}: column {name!r} has some dates with the day first and some "
                f"with the month. Write them all one way. {self._remedy()}"
            )
        super()._settle(name, texts)

    def _trained(self, name: str) -> str | None:
        order = self._model.notation(name).date_order if self._model else None
        return None if order == "mdy" and self._has_points(name) else order

    def _usual(self, name: str, texts: Texts) -> str | None:
        was_month_first = self._model and self._model.notation(name).date_order == "mdy"
        return self._trained(name) or (
            "dmy" if self._has_points(name) and not was_month_first else None
        )

    def _has_points(self, name: str) -> bool:
        """Hardly anybody writes the month first with points."""
        return "." in self._open.get(name, "")[:3]

    def _doubt(self, cell: str) -> str:
        return "have the day or the month first"
