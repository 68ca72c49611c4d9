"""Categorical columns, as the extra columns that trees split in their place.

Each gets a column of ranks, from 1 up, with NaN for a missing or unknown level. A split on it lists
the ranks that part from the missing values, as the bits of its threshold.

So free a choice among many rare levels would fit noise. Of many, only the common ones have a rank,
and all get their mean targets, shrunk towards the mean of all (Micci-Barreca, 2001). A training
row's means come from other rows only.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees.bins import offsets, stored_columns

MOST_RANKS = 52  # the bits of a float
LEVEL_BOUND = 1 << 31
_FEW_LEVELS, _COMMON_ROWS = 32, 30
_FOLDS = 5
_PRIOR_ROWS = 5.0
_MOST_STATISTICS = 8  # of one column. More targets than this are mixed at random.


class Categories(NamedTuple):
    """Encoded rows have the `n_features` columns, the ranks of `features`, and the statistics.

    Attributes:
        keys: Sorted, for each level: its column's place in `features` times LEVEL_BOUND, plus it.
        ranks: For each level, or 0 if it has none.
        sources: For each statistic, its column's place in `features`.
        means: For each statistic in turn, a value for each of the column's levels, or NaN.
    """

    n_features: int
    features: np.ndarray
    keys: np.ndarray
    ranks: np.ndarray
    sources: np.ndarray
    means: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        """Where each column's keys start, and where the last one's end."""
        return np.searchsorted(self.keys, LEVEL_BOUND * np.arange(len(self.features) + 1))

    @property
    def mean_starts(self) -> np.ndarray:
        return offsets(np.diff(self.starts)[self.sources])

    @property
    def first_statistic(self) -> int:
        return self.n_features + len(self.features)

    @property
    def width(self) -> int:
        return self.first_statistic + len(self.sources)

    def are_ranks(self, columns: np.ndarray) -> np.ndarray:
        return (self.n_features <= columns) & (columns < self.first_statistic)

    def origins(self, columns: np.ndarray) -> np.ndarray:
        """The caller's feature behind each of these columns of the encoded rows."""
        extra = columns - self.n_features
        behind = np.append(self.features, self.features[self.sources])
        return np.where(extra < 0, columns, behind[np.maximum(extra, 0)])

    def listed(self, column: int, threshold: float, missing_left: bool) -> np.ndarray:
        """The levels that a split on an extra column parts from the missing values."""
        number = column - self.first_statistic
        source = column - self.n_features if number < 0 else self.sources[number]
        own = slice(*self.starts[source : source + 2])
        levels = self.keys[own] % LEVEL_BOUND
        if number < 0:
            return levels[int(threshold) >> self.ranks[own] & 1 > 0]
        means = self.means[slice(*self.mean_starts[number : number + 2])]
        return levels[means > threshold if missing_left else means <= threshold]

    def places(self, X: Matrix) -> np.ndarray:
        """Each cell's place among the keys, or -1."""
        cells = _cells(X, self.features)
        is_level = (cells >= 0) & (cells < LEVEL_BOUND) & (cells == np.floor(cells))
        keys = _keys(np.where(is_level, cells, 0))
        places = np.searchsorted(self.keys, keys)
        return np.where(is_level & (np.append(self.keys, -1)[places] == keys), places, -1)

    def ranks_at(self, places: np.ndarray) -> np.ndarray:
        ranks = np.append(self.ranks, 0)[places]
        return np.where(ranks > 0, ranks, np.nan)

    def encoded(self, X: Matrix) -> Matrix:
        """Rows to predict. Those from `training_rows` are encoded already."""
        if X.shape[1] > self.n_features:
            return X
        places = self.places(X)
        extra = self.ranks_at(places)
        if len(self.sources):
            own, shifts = places[:, self.sources], self.mean_starts[:-1] - self.starts[self.sources]
            means = np.append(self.means, np.nan)[np.where(own < 0, -1, own + shifts)]
            extra = np.hstack([extra, means])
        return _beside(X, extra)


def find_categories(X: Matrix, features: np.ndarray, max_bins: int) -> Categories:
    """The levels of these sorted columns, with no statistics yet."""
    cells = _cells(X, features)
    is_level = cells >= 0
    wrong = is_level & ((cells >= LEVEL_BOUND) | (cells != np.floor(cells)))
    if wrong.any():
        row, place = np.argwhere(wrong)[0]
        raise InputError(
            f"Column {features[place]} is in categorical_features, but holds {cells[row, place]:g}."
            " Number its levels from 0, with NaN for a missing one."
        )
    keys, counts = np.unique(_keys(np.where(is_level, cells, 0))[is_level], return_counts=True)
    ranks = np.zeros(len(keys), np.int64)
    found = Categories(X.shape[1], features, keys, ranks, np.empty(0, np.int64), np.empty(0))
    for start, end in itertools.pairwise(found.starts):
        ranked = np.arange(start, end)
        if end - start > min(_FEW_LEVELS, max_bins):
            ranked = ranked[np.argsort(-counts[ranked], kind="stable")][: min(MOST_RANKS, max_bins)]
            ranked = ranked[counts[ranked] >= _COMMON_ROWS]
        ranks[ranked] = 1 + np.arange(len(ranked))
    return found


def training_rows(
    X: Matrix,
    categories: Categories,
    y: np.ndarray,
    weights: np.ndarray,
    seed: int,
) -> tuple[Matrix, Categories]:
    """The encoded rows, with zeros where the levels were, and the categories with statistics.

    `y` is class numbers, or of shape (rows, targets). Only that of rows with weight has any effect.
    """
    places, starts = categories.places(X), categories.starts
    counts = np.diff(starts)
    many = np.union1d(
        np.flatnonzero(counts > _FEW_LEVELS), categories.keys[categories.ranks == 0] // LEVEL_BOUND
    )
    extra, tables = [categories.ranks_at(places)], []
    if len(many):
        random = np.random.default_rng(seed)
        targets, folds = _few_targets(y, random), random.permutation(len(y)) % _FOLDS
        for place in many:
            own = np.maximum(places[:, place] - starts[place] + 1, 0)
            for target in targets.T:
                means = _level_means(own, counts[place], folds, target, weights)
                extra.append(means[np.where(weights > 0, folds, _FOLDS), own][:, None])
                tables.append(means[_FOLDS, 1:])
        sources = many.repeat(targets.shape[1])
        categories = categories._replace(sources=sources, means=np.concatenate(tables))
    rows = _beside(X, np.hstack(extra))
    if isinstance(rows, np.ndarray):
        rows[:, categories.features] = 0
    else:
        rows.data[np.isin(rows.indices, categories.features)] = 0
        rows.eliminate_zeros()
    return rows, categories


def _few_targets(y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    width = y.shape[1] if y.ndim == 2 else y.max() + 1
    is_few = width <= _MOST_STATISTICS
    mix = np.eye(width) if is_few else random.normal(size=(width, _MOST_STATISTICS))
    return y @ mix if y.ndim == 2 else mix[y, int(width == 2) :]


def _level_means(
    levels: np.ndarray, count: int, folds: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By level, from 1, less the mean of all: a line without each fold, and one with all rows."""
    cells, shape = folds * (count + 1) + levels, (_FOLDS + 1, count + 1)
    amounts = weights * (target - np.average(target, weights=weights))
    sums, held = (np.bincount(cells, a, np.prod(shape)).reshape(shape) for a in (amounts, weights))
    sums, held = sums.sum(axis=0) - sums, held.sum(axis=0) - held
    held[:, 0] = 0
    return np.where(held > 0, sums / (held + _PRIOR_ROWS * weights[weights > 0].mean()), np.nan)


def _cells(X: Matrix, features: np.ndarray) -> np.ndarray:
    cells = X[:, features] if isinstance(X, np.ndarray) else stored_columns(X, features).toarray()
    return cells.astype(np.float64)


def _keys(levels: np.ndarray) -> np.ndarray:
    return levels.astype(np.int64) + LEVEL_BOUND * np.arange(levels.shape[1])


def _beside(X: Matrix, extra: np.ndarray) -> Matrix:
    if isinstance(X, np.ndarray):
        return np.hstack([X, extra])
    return sp.hstack([X, sp.csr_array(extra)], format="csr")
