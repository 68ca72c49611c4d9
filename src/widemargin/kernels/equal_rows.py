"""Which rows of a matrix are equal."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import spans

_TILE_VALUES = 1 << 18


def first_equals(X: Any, rows: np.ndarray) -> np.ndarray:
    """For each row of X, the first of `rows` that equals it. Any other row gets itself.

    NaN equals NaN, unless X is sparse.
    """
    keys, firsts = _hashes(X)[rows], np.arange(X.shape[0])
    ordered = np.sort(keys)
    if (is_new := np.append(True, ordered[1:] != ordered[:-1])).all():
        return firsts
    rows = rows[np.argsort(keys)]
    leaders = np.minimum.reduceat(rows, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    rows, leaders = rows[rows != leaders], leaders[rows != leaders]
    firsts[rows] = np.where(_differ(X, rows, leaders), rows, leaders)
    return firsts


def within_classes(firsts: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, the first that is equal to it and has its class."""
    leaders = firsts.copy()
    strays = np.flatnonzero(codes[firsts] != codes)
    kinds = firsts[strays] * (codes.max() + 1) + codes[strays]
    _, places, inverse = np.unique(kinds, return_index=True, return_inverse=True)
    leaders[strays] = strays[places[inverse]]
    return leaders


def merged(leaders: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each leader gets its rows' sum, along the last axis, and the others zero."""
    if values.ndim > 1:
        return np.array([merged(leaders, line) for line in values])
    return np.bincount(leaders, values, len(values))


def _hashes(X: Any) -> np.ndarray:
    """Each row's bits, summed with a random factor for each place. Adding 0 makes -0 plain 0."""
    if sp.issparse(X):
        halves = (X.data[: X.nnz].astype(np.float64) + 0.0).view(np.uint32).reshape(-1, 2)
        terms = _scattered(X.indices[: X.nnz]) * (halves @ _scattered(np.arange(2)))
        return np.diff(np.append(np.uint64(0), terms.cumsum())[X.indptr])
    dtype = np.dtype(np.result_type(X, np.float32))
    factors = _scattered(np.arange(X.shape[1] * dtype.itemsize // 4))
    tiles = (X[rows] for rows in spans(len(X), max(1, _TILE_VALUES // X.shape[1])))
    words = (np.add(tile, 0, dtype=dtype, order="C").view(np.uint32) for tile in tiles)
    return np.concatenate([np.einsum("ij,j", each, factors) for each in words])


def _scattered(numbers: np.ndarray) -> np.ndarray:
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)


def _differ(X: Any, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    differs = np.empty(len(these), bool)
    for part in spans(len(these), max(1, _TILE_VALUES * X.shape[0] // max(1, X.size))):
        a, b = X[these[part]], X[those[part]]
        if sp.issparse(X):
            differs[part] = np.diff((a != b).indptr) > 0
        else:
            differs[part] = ((a != b) & ((a == a) | (b == b))).any(axis=1)
    return differs
