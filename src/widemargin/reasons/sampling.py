"""Shapley values of any function, from a sample of orders (Strumbelj and Kononenko, 2014).

A background row turns into the row to explain, one player at a time, and each player is credited
with the change in the outputs. Every order is also taken backwards, which cancels much error.
All rows get the same orders and background, so a row's effects do not depend on its batch.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.layout import to_dense
from widemargin.reasons.additive import Additive, Function, Players
from widemargin.reasons.backgrounds import typical_rows
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_ROW_WORK = 1e8  # products of features, for one row
_PAIRS = (4, 8, 16, 32, 64, 128)  # of orders
_CENTRING_ROWS, _CENTRING_WORK = 64, 4e10
_TILE_VALUES = 1 << 20


def sampled(
    function: Function,
    rows: Matrix,
    means: np.ndarray | None,
    order_work: int,
    players: Players,
    threads: int,
) -> Additive:
    """Against a background of `rows`, with as many orders as a fixed amount of work allows."""
    pairs = max(n for n in _PAIRS if n == _PAIRS[0] or 2 * n * order_work <= _ROW_WORK)
    background = typical_rows(rows, pairs, function, players, means)
    found = _along_orders(function, background, pairs, players, threads)
    count = min(_CENTRING_ROWS, int(_CENTRING_WORK / (2 * pairs * order_work)))
    if min(count, rows.shape[0]) <= len(background):
        return found
    # True effects average zero over the background, so the mean of these is error: about half.
    typical = typical_rows(rows, count, function, players, means)
    error = found.effects(sp.csr_array(typical) if issparse(rows) else typical).mean(axis=0)
    return Additive(found.base + error.sum(axis=0), lambda X: found.effects(X) - error)


def _along_orders(
    function: Function, background: np.ndarray, pairs: int, players: Players, threads: int
) -> Additive:
    with muted():
        at_start = function(background)
    starts = np.arange(len(background)).repeat(2 * (pairs // len(background)))
    keys = np.random.default_rng(0).random((len(starts), players.count), np.float32)
    keys[1::2] = -keys[::2]
    is_filled = (background != 0).any(axis=0)

    def of_row(X: Matrix) -> np.ndarray:
        row = to_dense(X)[0]
        features = np.flatnonzero(is_filled | (row != 0) | (not issparse(X)))
        present, owners = np.unique(players.owners[features], return_inverse=True)
        own, others = row[features], background[:, features][starts]
        ranked = keys[:, present].argsort(axis=1, kind="stable")
        turns = ranked.argsort(axis=1)[:, owners]
        # A step that changes nothing is skipped, as are most of those of a category.
        changes, differs = np.zeros(ranked.shape, bool), own != others
        changes[differs.nonzero()[0], turns[differs]] = True
        order, turn = changes.nonzero()
        values = np.empty((len(order), at_start.shape[1]))
        for part in spans(len(order), max(1, _TILE_VALUES // max(1, len(features)))):
            mixed = np.where(turns[order[part]] <= turn[part, None], own, others[order[part]])
            mixed = _widened(mixed, features, len(row)) if issparse(X) else mixed
            with muted():  # as that the rows have no column names
                values[part] = function(mixed)
        is_first = np.diff(order, prepend=-1) > 0
        before = np.where(is_first[:, None], at_start[starts[order]], np.roll(values, 1, axis=0))
        found = np.zeros((players.count, at_start.shape[1]))
        np.add.at(found, present[ranked[order, turn]], (values - before) / len(starts))
        return found

    def effects(X: Matrix) -> np.ndarray:
        with single_threaded_blas():
            return np.array(
                parallel_map(lambda i: of_row(X[i : i + 1]), range(X.shape[0]), threads)
            )

    return Additive(at_start.mean(axis=0), effects)


def _widened(values: np.ndarray, features: np.ndarray, width: int) -> Matrix:
    narrow = sp.csr_array(values)
    parts = narrow.data, features[narrow.indices].astype(narrow.indices.dtype), narrow.indptr
    return sp.csr_array(parts, (len(values), width))
