"""Named, typed columns: what a table file or a data frame becomes. It needs NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widemargin.readers.levels import Levels

NUMBER, DATE, TEXT = "number", "date", "text"
CATEGORY = "category"  # no kind, but a type that a user may give: cells are then only names
IMAGE = "image"  # another such type: cells of text are paths


@dataclass(frozen=True, eq=False)
class Texts:
    """A column of text. Row i holds `values[codes[i]]`, or nothing if its code is -1.

    `memo` keeps what is slow to work out from the values, for all the slices of the column.
    """

    codes: np.ndarray
    values: np.ndarray
    memo: dict[object, Any] = field(default_factory=dict, repr=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Texts":
        return Texts(self.codes[rows], self.values, memo=self.memo)

    def tolist(self) -> list[str | None]:
        return np.append(self.values, np.array([None]))[self.codes].tolist()

    def counts(self) -> np.ndarray:
        """How many rows hold each of the values."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]


# Numbers are float64, with NaN where missing. Dates are datetime64[s] in local time, with NaT.
Column = np.ndarray | Texts


def kind_of(column: Column) -> str:
    if isinstance(column, Texts):
        return TEXT
    return DATE if column.dtype.kind == "M" else NUMBER


@dataclass(frozen=True)
class Notation:
    """How a column's text is read. Its fields are part of the model format.

    Attributes:
        decimal: "." or ",", for 1.250. None if the training table did not show it.
        is_grouped: Whether the other mark stood between thousands.
        unit: Such as "%" or "kg". That of 14:30 is ":".
        largest: The size of the largest number, which tells a fraction from a percentage.
        is_binary: Whether the numbers were all 0 or 1, so that "no" and "yes" are those too.
        date_order: "dmy" or "mdy", for 03/04/2020. None if the training table did not show it.
        last_year: The latest year that two digits stand for.
        zone: The name of the dates' time zone, if they had one.
        offsets: Their seconds ahead of UTC, the commonest first.
        words: Marks of a missing cell, such as "None", that are values in this column.
        missing: Further cells that had no value in it, such as "<0.1".
        filled: The share of the cells that had a value. Format 1 did not record it.
        is_image: Whether the cells are paths of images.
    """

    decimal: str | None = None
    is_grouped: bool = False
    unit: str = ""
    largest: float = 0.0
    is_binary: bool = False
    date_order: str | None = None
    last_year: int = 2068
    zone: str = ""
    offsets: tuple[int, ...] = ()
    words: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    filled: float | None = None
    is_image: bool = False


@dataclass(frozen=True)
class Schema:
    """What is learned once from the training table, and then applied to every other.

    Attributes:
        names: Every column, in order. Without a header they are positions: "1", "2", ...
        kinds: The kind of each column that the model uses.
        levels: Those of the columns that the model takes as categories.
        unlabelled: The marks that the user named as standing for no label.
        sep: The separator of a text file.
        encoding: That of a text file, if it was not Unicode.
    """

    names: tuple[str, ...]
    kinds: Mapping[str, str]
    target: str | None = None
    has_header: bool = True
    notations: Mapping[str, Notation] = field(default_factory=dict)
    levels: Mapping[str, Levels] = field(default_factory=dict)
    unlabelled: tuple[str, ...] = ()
    sep: str | None = None
    encoding: str | None = None

    def notation(self, name: str) -> Notation:
        return self.notations.get(name, _PLAIN)

    @property
    def images(self) -> list[str]:
        """The columns in use that hold paths of images."""
        return [name for name in self.kinds if self.notation(name).is_image]


_PLAIN = Notation()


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
