"""Named, typed columns: what a table file or a data frame becomes. It needs NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

NUMBER, DATE, TEXT = "number", "date", "text"


@dataclass(frozen=True, eq=False)
class Texts:
    """A column of text. Row i holds `values[codes[i]]`, or nothing if its code is -1."""

    codes: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Texts":
        return Texts(self.codes[rows], self.values)

    def tolist(self) -> list[str | None]:
        return np.append(self.values, np.array([None]))[self.codes].tolist()


# Numbers are float64, with NaN where missing. Dates are datetime64[s], with NaT.
Column = np.ndarray | Texts


def kind_of(column: Column) -> str:
    if isinstance(column, Texts):
        return TEXT
    return DATE if column.dtype.kind == "M" else NUMBER


@dataclass(frozen=True)
class Schema:
    """What a model remembers of its training table, so that no later table is guessed at.

    Attributes:
        names: Every column, in order. Without a header they are positions: "1", "2", ...
        kinds: The kind of each column that the model uses.
        day_first: For dates written as 03/04/2020, whether the day came first.
        units: For numbers that were written with one, such as "%" or "kg".
        decimal_commas: The columns whose numbers were written as 1,5.
        unlabelled: The marks that the user named as standing for no label.
        code_page: That of a text file, if it was a Latin one that could be taken for cp1252.
    """

    names: tuple[str, ...]
    kinds: Mapping[str, str]
    target: str | None = None
    has_header: bool = True
    day_first: Mapping[str, bool] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    decimal_commas: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()
    code_page: str | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. `table[rows]` takes a slice, a mask or row numbers.

    Attributes:
        lines: Where each row starts in its file, from 1; in a data frame, its position.
        schema: Its `kinds` cover `columns`.
        written: Some columns again, as the file spelled them. Only a blank cell is missing.
    """

    columns: Mapping[str, Column]
    lines: np.ndarray
    schema: Schema
    written: Mapping[str, Texts] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines), len(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> "Table":
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            lines=self.lines[rows],
            written={name: column[rows] for name, column in self.written.items()},
        )
