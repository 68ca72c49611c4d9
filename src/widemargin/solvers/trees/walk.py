"""Prediction: rows go down the trees.

A block of rows goes down one tree together, a level at a time and without a branch, so that the
processor overlaps their loads. Trees are added in order, so the sums do not depend on the threads.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.jit import borrowing, jit
from widemargin.runtime.simd import item, prefetch
from widemargin.runtime.threads import parallel_map, spans
from widemargin.solvers.trees.bins import stored_columns
from widemargin.solvers.trees.ensemble import Trees

# `feature` is doubled, plus one if missing values go right. It is -1 for a hyperplane.
# A leaf of one term has its index and amount as `feature` and `threshold`, which saves three cache
# misses. Other leaves have a `feature` of -1.
_STEP = np.dtype([("threshold", "f8"), ("left", "u4"), ("feature", "i4")])
_BLOCK_ROWS = 256
_BLOCK_CELLS = 1 << 18
_TASK_WALKS = 1 << 17  # rows times trees
_NO_SCORES, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int64)


class _Map(NamedTuple):
    roots: np.ndarray
    steps: np.ndarray
    term_starts: np.ndarray
    indices: np.ndarray
    amounts: np.ndarray
    centres: np.ndarray  # by term


def add_scores(trees: Trees, X: Any, scores: np.ndarray, threads: int) -> np.ndarray:
    """Add the values of each row's leaves to `scores`, of shape (rows, width), and return it."""
    _walk_all(*_prepare(trees, X), 0, len(trees), scores, _NO_LEAVES, threads)
    return scores


def staged_scores(
    trees: Trees, X: Any, scores: np.ndarray, stage: int, threads: int
) -> Iterator[np.ndarray]:
    """Like `add_scores`, with a copy of the scores after every `stage` trees."""
    layout, X = _prepare(trees, X)
    X = X if sp.issparse(X) else np.require(X, np.float64, ["C", "W"])
    for first in range(0, len(trees), stage):
        _walk_all(layout, X, first, first + stage, scores, _NO_LEAVES, threads)
        yield scores.copy()


def find_leaves(trees: Trees, X: Any, threads: int) -> np.ndarray:
    """Each row's leaf in each tree, counted from that tree's root."""
    leaves = np.empty((X.shape[0], len(trees)), np.int64)
    _walk_all(*_prepare(trees, X), 0, len(trees), _NO_SCORES, leaves, threads)
    return leaves


def _prepare(trees: Trees, X: Any) -> tuple[_Map, Any]:
    """The trees laid out for walking, and the rows: of sparse ones, only the features in use."""
    is_sparse = not isinstance(X, np.ndarray)
    if is_sparse not in trees.prepared:
        trees.prepared[is_sparse] = _lay_out(trees, is_sparse)
    layout, used = trees.prepared[is_sparse]
    return layout, stored_columns(X, used) if is_sparse else X


def _lay_out(trees: Trees, is_sparse: bool) -> tuple[_Map, np.ndarray | None]:
    nodes, used = trees.nodes, None
    features, is_split = nodes["feature"], nodes["left"] > 0
    indices, amounts, centres = trees.indices.astype(np.int64), np.array(trees.amounts), np.zeros(0)
    if is_sparse:
        used = np.union1d(features, trees.centres.features if trees.centres else 0)
        features = np.searchsorted(used, features)
    if trees.centres:
        planar, centres = is_split[trees.owners], np.zeros(len(indices))
        own, centres[planar], scale = (part[indices[planar]] for part in trees.centres)
        indices[planar] = own if used is None else np.searchsorted(used, own)
        amounts[planar] /= scale
    steps = np.empty(len(nodes), _STEP)
    steps["threshold"] = nodes["threshold"]
    steps["left"] = (nodes["left"] + np.repeat(trees.roots[:-1], trees.sizes)) * is_split
    steps["feature"] = np.where(nodes["n_terms"] > 0, -1, 2 * features + ~nodes["missing_left"])
    plain = np.flatnonzero(~is_split & (nodes["n_terms"] == 1))
    terms = trees.term_starts[plain]
    steps["feature"][plain], steps["threshold"][plain] = indices[terms], amounts[terms]
    return _Map(trees.roots, steps, trees.term_starts, indices, amounts, centres), used


def _walk_all(
    layout: _Map, X: Any, first: int, last: int, scores: Any, leaves: Any, threads: int
) -> None:
    n_rows, width = X.shape

    def walk_part(part: slice) -> None:
        rows = X if n_rows == part.stop - part.start else X[part]
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        if not (rows.dtype == np.float64 and rows.flags.c_contiguous and rows.flags.writeable):
            rows = np.array(rows, np.float64, order="C")
        spare = np.empty((2, _BLOCK_ROWS), np.uint32)
        _walk(*layout, rows, first, last, scores[part], leaves[part], spare)

    size = max(16, min(max(_BLOCK_ROWS, _TASK_WALKS // (last - first)), _BLOCK_CELLS // width))
    if n_rows <= size:
        walk_part(slice(0, n_rows))
    else:
        parallel_map(walk_part, spans(n_rows, size), threads)


@borrowing
@jit
def _walk(
    roots: Any,
    steps: Any,
    term_starts: Any,
    indices: Any,
    amounts: Any,
    centres: Any,
    X: Any,
    first: int,
    last: int,
    scores: Any,
    leaves: Any,
    spare: Any,
) -> None:
    moving, ends, width = spare[0], spare[1], X.shape[1]
    for start in range(0, len(X), _BLOCK_ROWS):
        size = len(X) - start if len(X) - start < _BLOCK_ROWS else _BLOCK_ROWS
        for tree in range(first, last):
            root = item(roots, tree)
            for row in range(size):
                moving[row], ends[row] = row, root
            count = size * (steps[root].left > 0)
            while count:
                for at in range(count):
                    row = item(moving, at)
                    node = ends[row]
                    step, base = steps[node], (start + row) * width
                    if step.feature >= 0:
                        value = item(X, base + (step.feature >> 1))
                    else:
                        value = 0.0
                        for term in range(term_starts[node], term_starts[node + 1]):
                            x = item(X, base + item(indices, term)) - item(centres, term)
                            value += item(amounts, term) * x if x == x else 0.0
                    right = (value > step.threshold) | ((value != value) & step.feature & 1)
                    ends[row] = step.left + right
                    prefetch(steps, step.left + right)
                # A pass of its own: loads would wait behind stores whose addresses are not known.
                kept = 0
                for at in range(count):
                    moving[np.uint64(kept)] = row = item(moving, at)
                    kept += steps[ends[row]].left > 0
                count = kept
            for row in range(size * (len(leaves) > 0)):
                leaves[start + row, tree] = ends[row] - root
            for row in range(size * (len(scores) > 0)):
                leaf, own = item(ends, row), np.uint64(start + row)
                step = steps[np.uint64(leaf)]
                if step.feature >= 0:
                    scores[own, np.uint64(step.feature)] += step.threshold
                    continue
                for term in range(item(term_starts, leaf), item(term_starts, leaf + 1)):
                    scores[own, np.uint64(item(indices, term))] += item(amounts, term)
