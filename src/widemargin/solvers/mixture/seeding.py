"""Where EM starts: k-means++ (Arthur and Vassilvitskii, 2007) and Lloyd's steps, on a sample."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import checkpoint, parallel_map, spans
from widemargin.runtime.types import Matrix, issparse

_ROWS_PER_COMPONENT = 64
_FEWEST_ROWS = 4096
_TRIALS = 3  # candidates for each new centre, of which the best is kept
_LLOYD_STEPS = 10
_TILE_ROWS = 1024


def sample_rows(
    weights: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions of enough rows to place `count` centres, and weights that stand for all rows."""
    wanted = max(_FEWEST_ROWS, _ROWS_PER_COMPONENT * count)
    if np.count_nonzero(weights) <= wanted:
        return np.flatnonzero(weights), weights[weights > 0]
    rows, times = np.unique(_draw(weights, wanted, random), return_counts=True)
    return rows, times.astype(np.float64)


def clusters(
    X: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shares, means and variances of `count` clusters of centred rows.

    Each cluster gets one imagined row with the pooled variance, so that none is empty or a point.
    """
    weights = weights / weights.mean()
    centres = X[_spread_out(X, weights, count, random)]
    nearest, members = move_to_means(X, weights, centres, threads)
    sizes = members.sum(axis=1)[:, None]
    scatter = members @ np.square(X - centres[nearest])
    variances = (scatter + scatter.sum(axis=0) / len(X)) / (sizes + 1)
    return (sizes[:, 0] + 1) / (len(X) + count), centres, variances


def move_to_means(
    X: Matrix, weights: np.ndarray, centres: np.ndarray, threads: int
) -> tuple[np.ndarray, Any]:
    """Lloyd's steps, in place. Gives each row's cluster, and each cluster's weights on the rows."""
    nearest, rows = np.empty(0, np.intp), np.arange(len(weights))
    for _ in range(_LLOYD_STEPS):
        before, nearest = nearest, _nearest(X, centres, threads)
        members = sp.csr_array((weights, (nearest, rows)), shape=(len(centres), len(rows)))
        sizes, sums = members.sum(axis=1)[:, None], members @ X
        np.divide(sums.toarray() if issparse(X) else sums, sizes, out=centres, where=sizes > 0)
        if np.array_equal(before, nearest):
            break
    return nearest, members


def _spread_out(
    X: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator
) -> list[int]:
    columns, squares = np.ascontiguousarray(-2 * X.T), np.vecdot(X, X)
    chosen: list[int] = []
    distances = np.full(len(X), np.inf)
    for _ in range(count):
        checkpoint()
        odds = weights * distances if chosen else weights
        trials = _draw(odds if odds.any() else weights, _TRIALS if chosen else 1, random)
        after = (X[trials] @ columns + squares + squares[trials, None]).clip(0, distances)
        best = int(np.argmin(after @ weights))
        chosen.append(int(trials[best]))
        distances = after[best]
    return chosen


def _nearest(X: Matrix, centres: np.ndarray, threads: int) -> np.ndarray:
    halves = 0.5 * np.vecdot(centres, centres)

    def assign(part: slice) -> np.ndarray:
        scores = X[part] @ centres.T
        scores -= halves
        return scores.argmax(axis=1)

    return np.concatenate(parallel_map(assign, spans(X.shape[0], _TILE_ROWS), threads))


def _draw(odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    ends = np.cumsum(odds)
    return np.searchsorted(ends, (1 - random.random(count)) * ends[-1])
