"""Shapley values of any function, from a sample of orders (Strumbelj and Kononenko, 2014).

A background row turns into the row to explain, one player at a time, and each player is credited
with the change in the outputs. Every order is also taken backwards, which cancels much error.
All rows get the same orders and background, so a row's effects do not depend on its batch.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.layout import to_dense
from widemargin.reasons.additive import Additive, Function, Players
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_TILE_VALUES = 1 << 20


def sampled(
    function: Function, background: np.ndarray, orders: int, players: Players, threads: int
) -> Additive:
    """Each row of `background` starts equally many orders: about `orders` in all."""
    with muted():
        at_start = function(background)
    starts = np.arange(len(background)).repeat(max(1, orders // len(background)))
    keys = np.random.default_rng(0).random((len(starts), players.count), np.float32)
    keys[1::2] = -keys[: len(keys) - 1 : 2]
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
            with muted():  # as that the rows have no column names
                values[part] = function(_widened(mixed, features, X) if issparse(X) else mixed)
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


def _widened(values: np.ndarray, features: np.ndarray, like: Matrix) -> Matrix:
    narrow = sp.csr_array(values)
    parts = narrow.data, features[narrow.indices].astype(like.indices.dtype), narrow.indptr
    return sp.csr_array(parts, (len(values), like.shape[1]))
