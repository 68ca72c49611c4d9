"""Categorical columns, as the extra columns that trees split in their place.

Each gets a column of ranks, from 1 up, with NaN for a missing or unknown level. A split on it lists
the ranks that part from the missing values, as the bits of its threshold.

So free a choice among many levels would fit noise. Those get the levels' mean targets instead,
shrunk towards the mean of all (Micci-Barreca, 2001). A training row's come from other rows only.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees.bins import offsets, stored_columns

FEW_LEVELS = 32
LEVEL_BOUND = 1 << 31
_FOLDS = 5
_PRIOR_ROWS = 5.0
_MOST_STATISTICS = 8  # of one column. More targets than this are mixed at random.


class Categories(NamedTuple):
    """Encoded rows have the `n_features` columns, the ranks of `features`, and the statistics.

    Attributes:
        keys: Sorted, for each level: its column's place in `features` times LEVEL_BOUND, plus it.
        sources: For each statistic, its column's place in `features`.
        means: For each statistic in turn, a value for each of the column's levels, or NaN.
    """

    n_features: int
    features: np.ndarray
    keys: np.ndarray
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
        levels = self.keys[slice(*self.starts[source : source + 2])] % LEVEL_BOUND
        if number < 0:
            return levels[[bool(int(threshold) >> rank & 2) for rank in range(len(levels))]]
        means = self.means[slice(*self.mean_starts[number : number + 2])]
        return levels[means > threshold if missing_left else means <= threshold]

    def ranks(self, X: Matrix) -> np.ndarray:
        cells = _cells(X, self.features)
        is_level = (cells >= 0) & (cells < LEVEL_BOUND) & (cells == np.floor(cells))
        keys = _keys(np.where(is_level, cells, 0))
        places = np.searchsorted(self.keys, keys)
        is_level &= np.append(self.keys, -1)[places] == keys
        return np.where(is_level, places - self.starts[:-1] + 1, np.nan)

    def encoded(self, X: Matrix) -> Matrix:
        """Rows to predict. Those from `training_rows` are encoded already."""
        if X.shape[1] > self.n_features:
            return X
        ranks = self.ranks(X)
        if not len(self.sources):
            return _beside(X, ranks)
        places = np.nan_to_num(ranks[:, self.sources] - 1 + self.mean_starts[:-1], nan=-1)
        return _beside(X, np.hstack([ranks, np.append(self.means, np.nan)[places.astype(int)]]))


def find_categories(X: Matrix, features: np.ndarray) -> Categories:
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
    keys = np.unique(_keys(np.where(is_level, cells, 0))[is_level])
    return Categories(X.shape[1], features, keys, np.empty(0, np.int64), np.empty(0))


def training_rows(
    X: Matrix,
    categories: Categories,
    max_bins: int,
    y: np.ndarray,
    weights: np.ndarray,
    seed: int,
) -> tuple[Matrix, Categories]:
    """The encoded rows, in which the columns that must not be split are zero, and the statistics.

    `y` is class numbers, or of shape (rows, targets). Only that of rows with weight has any effect.
    """
    ranks, counts = categories.ranks(X), np.diff(categories.starts)
    many = np.flatnonzero(counts > min(FEW_LEVELS, max_bins))
    extra, tables = [ranks], [np.empty(0)]
    if len(many):
        random = np.random.default_rng(seed)
        targets, folds = _few_targets(y, random), random.permutation(len(y)) % _FOLDS
        for place in many:
            own = np.nan_to_num(ranks[:, place]).astype(np.int64)
            for target in targets.T:
                means = _level_means(own, counts[place], folds, target, weights)
                extra.append(means[np.where(weights > 0, folds, _FOLDS), own][:, None])
                tables.append(means[_FOLDS, 1:])
        ranks[:, many] = 0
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
    ranks: np.ndarray, count: int, folds: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By rank, less the mean of all: a line without each fold's rows, and a last one with all."""
    cells, shape = folds * (count + 1) + ranks, (_FOLDS + 1, count + 1)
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
