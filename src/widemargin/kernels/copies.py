"""The training rows that are copies of one another, and so must be held out together.

Rows that coincide because few patterns are possible are no copies: new rows will repeat them too.
The two are told apart by the chance that a new row, with each feature drawn on its own, matches a
training row. Without copies, that is about the share of the training rows that have an equal.
"""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Kernel
from widemargin.kernels.equal_rows import first_equals
from widemargin.kernels.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.layout import to_dense
from widemargin.runtime.threads import spans

_BY_CHANCE = 0.5  # of the share of rows with an equal; features are seldom quite independent
_FEW_VALUES = 64  # of a discrete feature
_FEW_PATTERNS, _OFTEN = 16, 10  # so few, so often on average, are categories in any encoding
_TILE_VALUES = 1 << 18


def find_copies(X: Any, weights: np.ndarray, kernel: Kernel | None = None) -> np.ndarray:
    """For each row, the first of its copies that has weight. A row with no weight has none."""
    rows, alone = np.flatnonzero(weights), np.arange(row_count(X))
    if hasattr(X, "columns") and np.asarray(X).dtype.kind in "biuf":
        X = np.asarray(X)
    has_features = sp.issparse(X) or (
        isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
    )
    if isinstance(kernel, Precomputed):
        firsts, has_features = _first_at_no_distance(X, rows), False
    else:
        firsts = first_equals(X, rows) if has_features else _first_equal_objects(X, rows)
    counts = np.bincount(firsts[rows])
    distinct = np.flatnonzero(counts)
    if len(distinct) == len(rows) or len(distinct) <= min(_FEW_PATTERNS, len(rows) / _OFTEN):
        return alone
    return alone if has_features and _match_by_chance(X, distinct, counts[distinct]) else firsts


def _match_by_chance(X: Any, distinct: np.ndarray, counts: np.ndarray) -> bool:
    shares = counts / counts.sum()
    least, chances = _BY_CHANCE * shares[counts > 1].sum(), np.ones(len(distinct))
    for codes in _variables(X, distinct):
        if codes is None:
            return False
        chances *= np.bincount(codes, shares)[codes]
        if chances.sum() < least:
            return False
    return True


def _variables(X: Any, rows: np.ndarray) -> Iterator[np.ndarray | None]:
    """Each feature's values as codes, or None if it has many. A one-hot run is one feature."""
    run, levels = np.zeros(len(rows), np.intp), 0
    for column in _columns(X, rows):
        raised = np.flatnonzero(column > column.min())
        if (column[raised] != column.max()).any():
            values, codes = np.unique(column, return_inverse=True)
            yield codes if len(values) <= _FEW_VALUES else None
        elif len(raised):
            if run[raised].any():
                yield run
                run, levels = np.zeros(len(rows), np.intp), 0
            levels += 1
            run[raised] = levels
    yield run


def _columns(X: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    if not sp.issparse(X):
        yield from (X[rows, column] for column in range(X.shape[1]))
        return
    entries = X[rows].tocoo()  # and not CSC, since the columns may be too many to list
    order = np.argsort(entries.col)
    for places in np.split(order, np.flatnonzero(np.diff(entries.col[order])) + 1):
        yield np.bincount(entries.row[places], entries.data[places].astype(np.float64), len(rows))


def _first_at_no_distance(gram: Any, rows: np.ndarray) -> np.ndarray:
    """A Gram matrix's rows for two copies can differ by rounding, so they are not compared."""
    firsts, diagonal = np.arange(gram.shape[0]), gram.diagonal()[rows].astype(np.float64)
    slack = 16 * np.finfo(np.result_type(gram.dtype, np.float32)).eps * np.abs(diagonal)
    for part in spans(len(rows), max(1, _TILE_VALUES // len(rows))):
        block, earlier = to_dense(gram[rows[part]][:, rows[: part.stop]]), diagonal[: part.stop]
        is_same = np.abs(block - diagonal[part, None]) <= slack[part, None]
        is_same &= np.abs(block - earlier) <= slack[part, None]
        firsts[rows[part]] = rows[is_same.argmax(axis=1)]
    while (firsts != firsts[firsts]).any():
        firsts = firsts[firsts]
    return firsts


def _first_equal_objects(X: Any, rows: np.ndarray) -> np.ndarray:
    items = np.asarray(X).tolist() if hasattr(X, "columns") else X
    firsts, seen = np.arange(len(items)), dict[bytes | int, int]()
    for row in rows.tolist():
        try:  # which also serves lists, arrays and others that cannot be hashed
            key: bytes | int = pickle.dumps(items[row])
        except (pickle.PicklingError, TypeError, AttributeError):
            key = id(items[row])
        firsts[row] = seen.setdefault(key, row)
    return firsts
