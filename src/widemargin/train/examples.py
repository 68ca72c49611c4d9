"""The rows to learn from: features, labels, weights, and what folds must respect."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin.readers.dataset import Dataset
from widemargin.readers.images.folders import numbers_of
from widemargin.readers.table import DATE, NUMBER, Column, Table, Texts, kind_of
from widemargin.readers.tables.names import resolve_column
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.train import labels
from widemargin.train.families import CLASSIFY, REGRESS
from widemargin.train.request import OFF, DataOptions

if TYPE_CHECKING:
    from widemargin.readers.out_of_core.parts import Parts


@dataclass(frozen=True)
class Overflow:
    """All the rows of data of which only a sample is in memory."""

    parts: "Parts"
    sample: Dataset
    rows: int
    memory: float

    @property
    def reason(self) -> str:
        return f"{self.parts.name} would not fit in {self.memory / 1e9:.3g} GB of memory"


@dataclass(frozen=True)
class Examples:
    """`X` is a matrix, a `Table` of the features alone, or an array of images or their paths.

    Attributes:
        weights: Positive, with mean 1, so that their units do not move the best C.
        copies: Rows of one number are one example, which no fold both learns and is scored on.
        groups: Rows of one number stay in one fold.
        times: A fold learns from earlier rows only.
        skipped: How many rows of the file were left out, by reason.
        set_aside: The columns that are not features, each with the reason.
        index_base, spellings: The conventions of a LIBSVM file.
        describe_anew: For few images: X of a fold's training and test rows, from descriptors that
            have learned from the former alone.
        overflow: All the rows, if these are a sample.
    """

    name: str
    X: Table | Matrix
    y: np.ndarray
    task: str
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)
    index_base: int | None = None
    spellings: dict[int, str] = field(default_factory=dict)
    describe_anew: Callable[[np.ndarray, np.ndarray], tuple[Matrix, Matrix]] | None = None
    overflow: Overflow | None = None

    @property
    def n_rows(self) -> int:
        """Those that the final fit learns from."""
        if self.overflow is None:
            return len(self.y)
        return int(self.overflow.rows - sum(self.skipped.values()))

    @property
    def table(self) -> Table:
        assert isinstance(self.X, Table)
        return self.X

    @property
    def matrix(self) -> Matrix:
        assert not isinstance(self.X, Table)
        return self.X

    def take(self, rows: np.ndarray) -> "Examples":
        by_row, own = ("X", "y", "weights", "copies", "groups", "times"), vars(self)
        taken = {name: own[name][rows] for name in by_row if own[name] is not None}
        return dataclasses.replace(self, **taken)

    @property
    def units(self) -> np.ndarray | None:
        """A number that rows share if they are not independent of each other."""
        return self.copies if self.groups is None else self.groups

    @property
    def has_images(self) -> bool:
        return isinstance(self.X, np.ndarray) and self.X.ndim != 2

    @property
    def classes(self) -> dict[str, Any]:
        """Each class, by its text in the file."""
        found = np.unique(self.y).tolist()
        return {self.spellings.get(label, str(label)): label for label in found}


def examples_of(data: Dataset, options: DataOptions, weights: np.ndarray | None = None) -> Examples:
    """`data.y` holds the labels, unless they are a table's target column."""
    if isinstance(data.X, Table):
        return _from_table(data, options, weights)
    for option, value in _column_options(options).items():
        if value:
            raise InputError(
                f"`{option}` is for a table's columns, but {data.name} is not a table."
            )
    task = labels.task_of(data.y) if options.task == "auto" else options.task
    spellings = {}
    if (
        task == REGRESS and data.y.dtype.kind in "UO" and data.X.ndim != 2
    ):  # images, by their folders
        y = np.array(numbers_of(data.name, list(map(str, data.y))))
    elif task == REGRESS:
        y = labels.quantities(data.name, data.y)
    else:
        y = labels.whole_numbers(data.name, data.y) if data.y.dtype.kind == "f" else data.y
        y = y if data.spellings else data.y
        spellings = {int(k): text for k, text in data.spellings.items() if text != str(int(k))}
    found = Examples(data.name, data.X, y, task, index_base=data.index_base, spellings=spellings)
    if data.queries is not None and options.group != OFF:
        found = dataclasses.replace(found, groups=np.unique(data.queries, return_inverse=True)[1])
    return _weighted(found, weights)


def _column_options(options: DataOptions) -> dict[str, object]:
    return {
        "weight": options.weight,
        "group": options.group != OFF and options.group,
        "time_order": options.time_order != OFF and options.time_order,
        "types": options.types,
        "unlabelled": options.unlabelled,
    }


def _from_table(data: Dataset, options: DataOptions, weights: np.ndarray | None) -> Examples:
    table: Table = data.X
    target = table.schema.target
    if len(data.y):
        task, y, is_labelled = options.task, data.y, np.ones(len(table), bool)
    else:
        task, y, is_labelled = labels.read_target(table, options.task, options.unlabelled)
    skipped = {}
    if not is_labelled.all():
        skipped["without a label"] = int(np.count_nonzero(~is_labelled))
        table, weights = table[is_labelled], None if weights is None else weights[is_labelled]
    set_aside: dict[str, str] = {}

    def column_for(option: str, text: str) -> tuple[str, Column]:
        name = resolve_column(table.schema, text, f"`{option}`")
        if name == target or name not in table.columns:
            state = "the target" if name == target else "ignored"
            raise InputError(f"`{option}` cannot be {name!r}: that column is {state}.")
        # A date has more to tell than its order: the season, or the day of the week.
        if option != "time_order" or kind_of(table.columns[name]) != DATE:
            set_aside[name] = f"`{option}`"
        return name, table.columns[name]

    groups = times = None
    if options.weight is not None:
        own = column_weights(*column_for("weight", options.weight), table.lines)
        weights = own if weights is None else own * weights
    if options.group is not None and options.group != OFF:
        groups = group_numbers(column_for("group", options.group)[1])
    if options.time_order is not None and options.time_order != OFF:
        times = _times(*column_for("time_order", options.time_order), table.lines)
    features = {k: v for k, v in table.columns.items() if k != target and k not in set_aside}
    schema = dataclasses.replace(table.schema, unlabelled=tuple(options.unlabelled or ()))
    X = dataclasses.replace(table, columns=features, schema=schema, written={})
    found = Examples(
        data.name, X, y, task, groups=groups, times=times, skipped=skipped, set_aside=set_aside
    )
    return _weighted(found, weights)


def _weighted(examples: Examples, weights: np.ndarray | None) -> Examples:
    if weights is None:
        return examples
    if not weights.any():
        raise InputError("Every weight is zero, so there is nothing to learn from.")
    weights = weights / weights.max()
    examples = dataclasses.replace(examples, weights=weights / weights[weights > 0].mean())
    if weights.all():
        return examples
    skipped = examples.skipped | {"with weight 0": int(np.count_nonzero(weights == 0))}
    return dataclasses.replace(examples.take(np.flatnonzero(weights)), skipped=skipped)


def column_weights(name: str, column: Column, lines: np.ndarray) -> np.ndarray:
    if isinstance(column, Texts) or kind_of(column) != NUMBER:
        raise InputError(f"--weight needs numbers, but column {name!r} holds {kind_of(column)}.")
    for row in np.flatnonzero(~(np.isfinite(column) & (column >= 0)))[:1]:
        found = "no number" if np.isnan(column[row]) else f"{column[row]:g}"
        raise InputError(
            f"--weight needs a number from 0 up, but line {lines[row]} has {found} in {name!r}."
        )
    return column


def group_numbers(column: Column) -> np.ndarray:
    """A row whose group is missing is a group of its own."""
    values = column.codes if isinstance(column, Texts) else column
    is_missing = values < 0 if isinstance(column, Texts) else np.isnan(values)
    groups = np.unique(values, return_inverse=True)[1]
    return np.where(is_missing, len(groups) + np.arange(len(groups)), groups)


def _times(name: str, column: Column, lines: np.ndarray) -> np.ndarray:
    if isinstance(column, Texts):
        sample = next(filter(None, column[:1000].tolist()), "")
        raise InputError(
            f"--time-order needs dates or numbers, but column {name!r} has text such as {sample!r}."
        )
    for row in np.flatnonzero(np.isnan(column))[:1]:
        raise InputError(f"--time-order needs every row's time, but line {lines[row]} has none.")
    return np.unique(column, return_inverse=True)[1]


def class_codes(examples: Examples) -> np.ndarray:
    """Each row's class as a number from 0. Quantities are all of class 0."""
    if examples.task != CLASSIFY:
        return np.zeros(len(examples.y), np.intp)
    return np.unique(examples.y, return_inverse=True)[1]
