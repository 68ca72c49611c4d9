"""What `gamma="scale"` means. A row of weight 2 counts as two rows, and row order is immaterial."""

import math

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.builtin_evaluators import evaluator_for
from widemargin.kernels.compute.formulas import Formula
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_TILE_VALUES = 1 << 16
_DISTANCE_SAMPLE = 1000  # distinct rows


def inverse_variance(X: Matrix, weights: np.ndarray, threads: int) -> float:
    """1 / (features * variance of all the entries), as in scikit-learn."""
    count, width = X.shape
    # Moments about one of the values, rather than about zero, survive a large common offset.
    shift = 0.0 if issparse(X) and X.nnz < count * width else float(X[np.argmax(weights > 0), 0])

    def moments(part: slice) -> tuple[float, float]:
        with np.errstate(over="ignore", invalid="ignore"):
            if issparse(X):
                starts = X.indptr[part.start : part.stop + 1]
                values = np.subtract(X.data[starts[0] : starts[-1]], shift, dtype=np.float64)
                weighted = values * np.repeat(weights[part], np.diff(starts))
                return weighted.sum(), weighted @ values
            tile = np.subtract(X[part], shift, dtype=np.float64)
            return (weights[part] @ tile).sum(), weights[part] @ np.vecdot(tile, tile)

    parts = spans(count, max(1, _TILE_VALUES * count // max(X.size, 1)))
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        mean, square = np.sum(parallel_map(moments, parts, threads), axis=0) / weights.sum() / width
        return _inverse(width * (square - mean**2))


def inverse_mean_distance(distance: Formula, X: Matrix, weights: np.ndarray, threads: int) -> float:
    """1 / the mean distance between two rows drawn independently."""
    rows, weights = _representatives(X, weights)
    X, weights = X[rows], weights / weights.sum()
    evaluator = evaluator_for(distance, X, np.float64)
    points = evaluator.points(X)
    return _inverse(weights @ tiles.product(evaluator, points, points, weights, threads))


def _representatives(X: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All distinct rows with their weights, or a systematic sample in an order set by content."""
    rows = np.flatnonzero(weights)
    if len(rows) <= _DISTANCE_SAMPLE:
        return rows, weights[rows]
    _, first, group = np.unique(_fingerprints(X)[rows], return_index=True, return_inverse=True)
    rows, weights = rows[first], np.bincount(group, weights[rows])
    if len(rows) <= _DISTANCE_SAMPLE:
        return rows, weights
    marks = (np.arange(_DISTANCE_SAMPLE) + 0.5) * (weights.sum() / _DISTANCE_SAMPLE)
    chosen, times = np.unique(np.searchsorted(np.cumsum(weights), marks), return_counts=True)
    return rows[chosen], times.astype(np.float64)


def _fingerprints(X: Matrix) -> np.ndarray:
    """A fixed projection of each row, summed in one order for dense and sparse rows alike."""
    prints = np.empty(X.shape[0])
    for part in spans(X.shape[0], max(1, _TILE_VALUES * X.shape[0] // max(X.size, 1))):
        tile = X[part].tocoo() if issparse(X) else X[part]
        rows, columns = (tile.row, tile.col) if issparse(tile) else np.nonzero(tile)
        values = tile.data if issparse(tile) else tile[rows, columns]
        direction = (columns + 1.0) * (columns * math.sqrt(2) + math.pi) % 1 - 0.5
        prints[part] = np.bincount(rows, values * direction, tile.shape[0])
    return prints


def _inverse(spread: float) -> float:
    if spread <= 0:  # all rows are equal, so any width gives the same model
        return 1.0
    if not 1e-300 < spread < math.inf:
        raise InputError(
            "The features are too large or too small for gamma='scale' to be computed. "
            "Rescale them (StandardScaler, or --scale)."
        )
    return float(1 / spread)
