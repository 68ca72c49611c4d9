"""What a source of rows hands over: the cells that have a type, and the text of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from widemargin.readers.table import NUMBER, Column, Schema, Texts, kind_of
from widemargin.readers.tables import marks, numbers
from widemargin.readers.tables.options import DETECTED, TableOptions


class Split(NamedTuple):
    """A column. Each filled cell is in one of `typed` and `texts`, and missing in the other.

    Attributes:
        typed: Numbers, or dates on their own clock.
        mark: The decimal mark that `typed` was written with, if it was text.
        offsets: For dates in a time `zone`, their seconds ahead of UTC.
        unit: That of `typed`, if it held durations.
    """

    typed: np.ndarray | None = None
    texts: Texts | None = None
    mark: str | None = None
    offsets: np.ndarray | None = None
    zone: str = ""
    unit: str = ""


class Cells(Protocol):
    """Some rows of a table. Columns are asked for by position, many at once."""

    @property
    def lines(self) -> np.ndarray: ...

    def texts(self, positions: Sequence[int]) -> list[Texts]:
        """As they were written."""

    def split(self, decimals: Mapping[int, str | None], may_be_codes: bool) -> list[Split]:
        """Text that plainly spells numbers may come typed, but with no other mark than is given.

        Where digits `may_be_codes`, those with leading zeros or too many places stay text.
        """


@dataclass
class Origin:
    """Where cells come from. `header` has the names as found, and TEXT for declared categories.

    `notes` and `encoding` are complete only once the rows have been read. If `spelled` is set
    before that, all rows will be held, and only these columns are needed exactly as written.
    """

    name: str
    header: Schema
    options: TableOptions = DETECTED
    place: str = "row"
    sep: str | None = None
    notes: list[str] = field(default_factory=list)
    encoding: str | None = None
    spelled: set[str] | None = None
    is_frame: bool = False


def as_written(column: Column) -> Texts:
    """Stored numbers or dates as the text that a person would have typed."""
    if isinstance(column, Texts):
        return column
    values, codes = np.unique(column, return_inverse=True)
    if kind_of(column) == NUMBER:
        return marks.recoded(codes, [numbers.spelled(value + 0.0) for value in values.tolist()])
    texts = [str(value).replace("T", " ").removesuffix(" 00:00:00") for value in values]
    return marks.recoded(codes, [None if text == "Na " else text for text in texts])
