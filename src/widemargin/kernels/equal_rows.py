"""Which rows of a matrix are equal."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import spans

_TILE_VALUES = 1 << 18
_MOST_SHARING_A_KEY = 16  # different rows; the copies of any further ones go unnoticed


def first_equals(X: Any, rows: np.ndarray) -> np.ndarray:
    """For each row of X, the first of `rows` that equals it. Any other row gets itself.

    `rows` must be in increasing order.
    """
    keys, firsts = _sorting_keys(X), np.arange(X.shape[0])
    ordered = np.sort(keys[rows])
    if not (ordered[1:] == ordered[:-1]).any():
        return firsts
    rows = rows[np.argsort(keys[rows])]
    for _ in range(_MOST_SHARING_A_KEY):
        is_new = np.append(True, keys[rows[1:]] != keys[rows[:-1]])
        leaders = np.minimum.reduceat(rows, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
        rows, leaders = rows[rows != leaders], leaders[rows != leaders]
        differs = _differ(X, rows, leaders)
        firsts[rows[~differs]] = leaders[~differs]
        if not len(rows := rows[differs]):
            break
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


def _sorting_keys(X: Any) -> np.ndarray:
    """Numbers that are equal for equal rows, and seldom otherwise."""
    count = X.shape[0]
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):  # whose columns may be too many to give each a number
            terms = np.multiply(X.data[: X.nnz], _scattered(X.indices[: X.nnz]), dtype=np.float64)
            return np.bincount(np.repeat(np.arange(count), np.diff(X.indptr)), terms, count)
        direction = _scattered(np.arange(X.shape[1])).astype(np.result_type(X, np.float32))
        parts = spans(count, max(1, _TILE_VALUES // X.shape[1]))
        return np.concatenate([np.vecdot(X[part], direction) for part in parts])


def _scattered(columns: np.ndarray) -> np.ndarray:
    mixed = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)) / 2.0**64 - 0.5


def _differ(X: Any, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    differs = np.empty(len(these), bool)
    for part in spans(len(these), max(1, _TILE_VALUES * X.shape[0] // max(1, X.size))):
        unequal = X[these[part]] != X[those[part]]
        differs[part] = np.diff(unequal.indptr) > 0 if sp.issparse(X) else unequal.any(axis=1)
    return differs
