"""Equal rows of one class, solved as one row with the sum of their costs.

The optimum is the same, and the work falls with the square of the rows. Tables of categories or
counts often repeat a quarter of their rows, and pixels far more.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.external import Precomputed
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.svm_fits import Fit
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import spans

_FEWEST_ROWS = 2000
_FEWEST_REPEATS = 0.02  # share of the rows
_TILE_VALUES = 1 << 18


class Duplicates(NamedTuple):
    """`leaders` gives each row the first that equals it. A row without cost leads itself."""

    leaders: np.ndarray
    costs: np.ndarray

    @classmethod
    def among(
        cls, matrix: KernelMatrix, codes: np.ndarray, costs: np.ndarray
    ) -> "Duplicates | None":
        """None where there are too few to matter."""
        X, kernel, rows = matrix.X, matrix.kernel, np.flatnonzero(costs)
        if len(rows) < _FEWEST_ROWS or kernel.takes_objects or isinstance(kernel, Precomputed):
            return None
        keys = _sorting_keys(X, codes)
        rows = rows[np.argsort(keys[rows])]
        repeats = np.flatnonzero(keys[rows[1:]] == keys[rows[:-1]]) + 1
        if len(repeats) < _FEWEST_REPEATS * len(rows):
            return None
        these, those = rows[repeats], rows[repeats - 1]
        is_first = np.ones(len(rows), bool)
        is_first[repeats] = (codes[these] != codes[those]) | _differ(X, these, those)
        leaders = np.arange(len(codes))
        leaders[rows] = np.minimum.reduceat(rows, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
        return cls(leaders, costs)

    def merged(self, values: np.ndarray) -> np.ndarray:
        """Each leader gets its rows' sum, along the last axis, and the others zero."""
        if values.ndim > 1:
            return np.array([self.merged(line) for line in values])
        return np.bincount(self.leaders, values, len(values))

    def spread(self, fit: Fit, evenly: bool) -> Fit:
        """A fit of the leaders as one of all the rows.

        Unless `evenly`, which the squared hinge needs, rows are filled in turn up to their costs.
        That leaves the fewest support vectors.
        """
        if evenly:
            shares = np.zeros(len(self.costs))
            np.divide(
                self.costs, self.merged(self.costs)[self.leaders], shares, where=self.costs > 0
            )
            coef = fit.coef[:, self.leaders] * shares
        else:
            coef, bounds = np.zeros_like(fit.coef), self.merged(self.costs)
            for totals, line in zip(fit.coef, coef, strict=True):
                # A full leader fills all its rows, whatever the rounding of their sum has lost.
                left = np.where(np.abs(totals) >= bounds, np.inf, np.abs(totals))
                _fill_in_turn(left, self.leaders, self.costs, line)
                line *= np.sign(totals)[self.leaders]
        scores = fit.scores[:, self.leaders] if fit.scores.size else fit.scores
        return fit._replace(coef=coef, scores=scores)


def _sorting_keys(X: Any, codes: np.ndarray) -> np.ndarray:
    """Numbers that are equal for equal rows of one class, and seldom otherwise."""
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):  # whose columns may be too many to give each a number
            terms = np.multiply(X.data[: X.nnz], _scattered(X.indices[: X.nnz]), dtype=np.float64)
            sums = np.bincount(
                np.repeat(np.arange(len(codes)), np.diff(X.indptr)), terms, len(codes)
            )
        else:
            direction = _scattered(np.arange(X.shape[1])).astype(np.result_type(X, np.float32))
            parts = spans(len(X), max(1, _TILE_VALUES // X.shape[1]))
            sums = np.concatenate([np.vecdot(X[part], direction) for part in parts])
        return sums + (np.abs(sums) + 1.0) * (1e-9 * codes)


def _scattered(columns: np.ndarray) -> np.ndarray:
    mixed = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)) / 2.0**64 - 0.5


def _differ(X: Any, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    parts = spans(len(these), max(1, _TILE_VALUES * X.shape[0] // max(1, X.size)))
    unequal = (X[these[part]] != X[those[part]] for part in parts)
    return np.concatenate([np.diff(u.indptr) > 0 if sp.issparse(u) else u.any(1) for u in unequal])


@jit
def _fill_in_turn(left: Any, leaders: Any, costs: Any, out: Any) -> None:
    for i in range(len(out)):
        wanted = left[leaders[i]]
        out[i] = costs[i] if wanted >= costs[i] * (1 - 1e-12) else wanted
        left[leaders[i]] = wanted - out[i] if wanted - out[i] > 1e-12 * out[i] else 0.0
