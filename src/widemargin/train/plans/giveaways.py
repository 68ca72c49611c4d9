"""Columns that alone all but give the answer, and so may not be known when it is needed."""

import math
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from widemargin.kernels.compute.layout import to_dense
from widemargin.readers.table import IMAGE, TEXT, Table, Texts
from widemargin.runtime.words import names_text
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY

_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 1_000_000
_MOST_COLUMNS = 500
_FEWEST_ROWS = 30
_FEWEST_CHANGES = 8  # of the label between neighbours, that chance would give
_BY_BLANKS, _BY_VALUE, _FOR_A_QUANTITY = 0.8, 0.9, 0.98
_CLEARLY = 4  # standard errors, as a table has many columns


def warn_of_giveaways(examples: Examples, roles: Mapping[str, str] | None = None) -> None:
    """`roles` has the columns of a table to look at."""
    width = examples.X.shape[1] if roles is None else len(roles)
    if width < 2 or (roles is None and width > _MOST_COLUMNS):
        return
    count = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // width, 1000))
    sample = examples.take(np.random.default_rng(0).permutation(len(examples.y))[:count])
    least = _BY_VALUE if examples.task == CLASSIFY else _FOR_A_QUANTITY
    named: dict[str, list[str]] = {"by whether it is blank": [], "by its value": []}
    by_blanks, by_value = named.values()
    for name, values, is_blank in _columns(sample, roles):
        if is_blank.any() and dependence(is_blank, sample, sample.units) >= _BY_BLANKS:
            by_blanks.append(name)
        elif values is not None and dependence(values, sample, sample.units) >= least:
            by_value.append(name)
    for how, names in named.items():
        if names:
            warnings.warn(
                f"{names_text(names)}{': each' * (len(names) > 1)} alone all but gives the answer, "
                f"{how}. If it is not known before the answer is, the score is too good: leave it "
                f"out{' with `ignore`' * (roles is not None)}.",
                stacklevel=2,
            )


def dependence(values: np.ndarray, examples: Examples, units: np.ndarray | None) -> float:
    """From 0 if the labels are unrelated to the values, to 1 if they are a function of them.

    The rows are sorted by the values, and neighbours' labels are compared with those of random
    pairs (after Chatterjee, "A new coefficient of correlation", JASA 2021). Neighbours of one unit
    are left out, since they agree whatever the column.
    """
    changes = _changes(values, examples, units)[0]
    return float(1 - changes.mean()) if len(changes) else 0.0


def rote_dependence(values: np.ndarray, examples: Examples, units: np.ndarray | None) -> float:
    """How much more the labels agree at equal values than at adjacent ones, or 0 if not clearly.

    A quantity says nearly as much about the values next to it. A name says nothing about them.
    """
    changes, is_equal = _changes(values, examples, units)
    equal, adjacent = changes[is_equal], changes[~is_equal]
    if not (len(equal) and len(adjacent)):
        return 0.0
    gain, error = adjacent.mean() - equal.mean(), math.sqrt(1 / len(equal) + 1 / len(adjacent))
    return float(gain) if gain > _CLEARLY * changes.std() * error else 0.0


def _changes(
    values: np.ndarray, examples: Examples, units: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Of the label between neighbours, as a share of chance's, and whether their values are equal.

    Both are empty if there are too few to judge by.
    """
    order = np.random.default_rng(0).permutation(len(values))
    order = order[np.argsort(values[order], kind="stable")]
    pairs = np.arange(len(order) - 1) if units is None else np.flatnonzero(np.diff(units[order]))
    if examples.task == CLASSIFY:
        codes = class_codes(examples)
        changes = np.diff(codes[order]) != 0
        by_chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    else:
        ranks = np.searchsorted(np.sort(examples.y), examples.y) / np.sqrt(len(order))
        changes, by_chance = np.diff(ranks[order]) ** 2, 2 * ranks.var()
    if len(pairs) < _FEWEST_ROWS or by_chance * len(pairs) < _FEWEST_CHANGES:
        pairs = pairs[:0]
    return changes[pairs] / by_chance, values[order[pairs]] == values[order[pairs + 1]]


def _columns(
    examples: Examples, roles: Mapping[str, str] | None
) -> Iterator[tuple[str, np.ndarray | None, np.ndarray]]:
    """Each one's name, its values unless they are free text, and its blanks."""
    X = examples.X
    if not isinstance(X, Table):
        for number, column in enumerate(to_dense(X).T, examples.index_base or 0):
            yield f"feature {number}", column, np.zeros(1, bool)
    for name, role in (roles or {}).items():
        column = examples.table.columns[name]
        if isinstance(column, Texts):
            yield name, None if role in (TEXT, IMAGE) else column.codes, column.codes < 0
        else:
            yield name, column, np.isnan(column)
