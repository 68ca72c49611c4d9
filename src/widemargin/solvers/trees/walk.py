"""Prediction: rows go down the trees.

A block of rows goes down one tree together, a level at a time and without a branch, so that the
processor overlaps their loads. A row that has arrived marks time at its leaf until enough others
have, and they leave together. Trees are added in order, so the sums do not depend on the threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item, prefetch
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.trees.bins import stored_columns
from widemargin.solvers.trees.bits import differing, lowest_bit
from widemargin.solvers.trees.ensemble import Trees

# `feature` is doubled, plus one if missing values go right. It is -1 for a hyperplane.
# A leaf's `left` is negative, so the greater of a node and its child keeps a row there. A leaf of
# one term has `_TERMS - 1 - index` in it and the amount as `threshold`, which saves three cache
# misses.
_STEP = np.dtype([("threshold", "f8"), ("left", "i4"), ("feature", "i4")])
_TERMS = -1  # the `left` of a leaf of several terms
_LEVELS = 4  # between looks at which rows have arrived
_BLOCK_ROWS = 512
_ROW_TREES = 16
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
    first_rank: int  # the columns that hold the ranks of categories
    n_ranks: int


class _Block(NamedTuple):
    """The rows that are still going down one tree, the node of each, and a flag for each."""

    rows: np.ndarray
    nodes: np.ndarray
    moving: np.ndarray


def add_scores(trees: Trees, X: Matrix, scores: np.ndarray, threads: int) -> np.ndarray:
    """Add the values of each row's leaves to `scores`, of shape (rows, width), and return it."""
    _walk_all(*_prepare(trees, X), 0, len(trees), scores, _NO_LEAVES, threads)
    return scores


def staged_scores(
    trees: Trees, X: Matrix, scores: np.ndarray, stage: int, threads: int
) -> Iterator[np.ndarray]:
    """Like `add_scores`, with a copy of the scores after every `stage` trees."""
    layout, X = _prepare(trees, X)
    X = X if issparse(X) else np.require(X, np.float64, ["C", "W"])
    for first in range(0, len(trees), stage):
        _walk_all(layout, X, first, first + stage, scores, _NO_LEAVES, threads)
        yield scores.copy()


def find_leaves(trees: Trees, X: Matrix, threads: int) -> np.ndarray:
    """Each row's leaf in each tree, counted from that tree's root."""
    leaves = np.empty((X.shape[0], len(trees)), np.int64)
    _walk_all(*_prepare(trees, X), 0, len(trees), _NO_SCORES, leaves, threads)
    return leaves


def _prepare(trees: Trees, X: Matrix) -> tuple[_Map, Matrix]:
    """The trees laid out for walking, and the rows: of sparse ones, only the features in use."""
    is_sparse = not isinstance(X, np.ndarray)
    if is_sparse not in trees.prepared:
        trees.prepared[is_sparse] = _lay_out(trees, is_sparse)
    layout, used = trees.prepared[is_sparse]
    X = trees.categories.encoded(X) if trees.categories else X
    return layout, stored_columns(X, used) if is_sparse else X


def _lay_out(trees: Trees, is_sparse: bool) -> tuple[_Map, np.ndarray | None]:
    nodes, used = trees.nodes, None
    features = np.empty(0, np.int64)
    indices, amounts, centres = trees.indices.astype(np.int64), np.array(trees.amounts), np.zeros(0)
    if is_sparse:
        used = np.union1d(nodes["feature"], trees.centres.features if trees.centres else 0)
        features = np.searchsorted(used, nodes["feature"])
    if trees.centres:
        planar, centres = (nodes["left"] > 0)[trees.owners], np.zeros(len(indices))
        own, centres[planar], scale = (part[indices[planar]] for part in trees.centres)
        indices[planar] = own if used is None else np.searchsorted(used, own)
        amounts[planar] /= scale
    steps = np.empty(len(nodes), _STEP)
    fixed = nodes.view()
    fixed.flags.writeable = False  # one type for Numba, whether the trees were grown or loaded
    _fill_steps(fixed, features, trees.term_starts, indices, amounts, steps)
    ranks = (
        (trees.categories.n_features, trees.categories.first_statistic)
        if trees.categories
        else (0, 0)
    )
    first, last = map(int, ranks if used is None else np.searchsorted(used, ranks))
    arrays = trees.roots, steps, trees.term_starts, indices, amounts, centres
    return _Map(*arrays, first, last - first), used


@jit
def _fill_steps(
    nodes: np.ndarray,
    features: np.ndarray,
    term_starts: np.ndarray,
    indices: np.ndarray,
    amounts: np.ndarray,
    steps: np.ndarray,
) -> None:
    """`features`, unless it is empty, replaces the nodes' own."""
    for k in range(len(nodes)):
        node, step = nodes[k], steps[k]
        step.threshold, step.left, step.feature = node.threshold, _TERMS, 0
        if node.left > 0:
            feature = features[k] if len(features) else node.feature
            step.left = node.left
            step.feature = -1 if node.n_terms > 0 else 2 * feature + (not node.missing_left)
        elif node.n_terms == 1:
            step.left, step.threshold = (
                _TERMS - 1 - indices[term_starts[k]],
                amounts[term_starts[k]],
            )


def _walk_all(
    layout: _Map,
    X: Matrix,
    first: int,
    last: int,
    scores: np.ndarray,
    leaves: np.ndarray,
    threads: int,
) -> None:
    n_rows, width = X.shape

    def walk_part(part: slice) -> None:
        rows = X if n_rows == part.stop - part.start else X[part]
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        if not (rows.dtype == np.float64 and rows.flags.c_contiguous and rows.flags.writeable):
            rows = np.array(rows, np.float64, order="C")
        block = _Block(*(np.empty(_BLOCK_ROWS, kind) for kind in ("u4", "u4", "u1")))
        _walk(layout, rows, first, last, scores[part], leaves[part], block)

    size = max(16, min(max(_BLOCK_ROWS, _TASK_WALKS // (last - first)), _BLOCK_CELLS // width))
    if n_rows <= size:
        walk_part(slice(0, n_rows))
    else:
        parallel_map(walk_part, spans(n_rows, size), threads)


@jit
def _walk(
    layout: _Map,
    X: np.ndarray,
    first: int,
    last: int,
    scores: np.ndarray,
    leaves: np.ndarray,
    block: _Block,
) -> None:
    if len(X) == len(scores) == 1:
        _walk_row(layout, X, first, last, scores, block.nodes)
        return
    for start in range(0, len(X), _BLOCK_ROWS):
        for tree in range(first, last):
            root, count = item(layout.roots, tree), min(len(X) - start, _BLOCK_ROWS)
            n_splits = (item(layout.roots, tree + 1) - root) // 2
            for at in range(count):
                block.rows[at], block.nodes[at] = start + at, 0
            while count:
                for _ in range(min(_LEVELS, n_splits)):
                    if len(layout.centres) + layout.n_ranks:
                        _descend(layout, root, X, block, count, True)
                    else:
                        _descend(layout, root, X, block, count, False)
                count = _settle(layout, tree, block, count, scores, leaves)


@jit(inline=True)
def _descend(
    layout: _Map, root: int, X: np.ndarray, block: _Block, count: int, is_mixed: bool
) -> None:
    """One level. `is_mixed` is a constant, so that the usual loop keeps to its registers."""
    for at in range(count):
        base = block.rows[at] * X.shape[1]
        block.nodes[at] = _next_node(layout, root, block.nodes[at], X, base, is_mixed)


@jit(inline=True)
def _next_node(
    layout: _Map, root: int, node: int, X: np.ndarray, base: int | np.integer, is_mixed: bool
) -> int:
    steps = layout.steps[np.uint64(root) :]
    step = steps[node]
    prefetch(steps, step.left)
    if is_mixed and step.feature < 0:
        value = 0.0
        for term in range(layout.term_starts[root + node], layout.term_starts[root + node + 1]):
            x = item(X, base + item(layout.indices, term)) - item(layout.centres, term)
            value += item(layout.amounts, term) * x if x == x else 0.0
    else:
        value = item(X, base + (np.uint32(step.feature) >> 1))
    right = (value > step.threshold) | ((value != value) & step.feature & 1)
    if is_mixed and layout.n_ranks:
        is_rank = np.uint64((step.feature >> 1) - layout.first_rank) < np.uint64(layout.n_ranks)
        bits, rank = step.threshold if is_rank else 0.0, value if is_rank & (value > 0) else 0.0
        is_listed = np.int64(bits) >> (np.int64(rank) & 63)
        right = (is_listed ^ step.feature) & 1 if is_rank else right
    return max(np.int64(node), step.left + right)  # type: ignore[return-value]


@jit(inline=True)
def _walk_row(
    layout: _Map, X: np.ndarray, first: int, last: int, scores: np.ndarray, nodes: np.ndarray
) -> None:
    """One row goes down several trees together."""
    for start in range(first, last, _ROW_TREES):
        count, moved = min(last - start, _ROW_TREES), True
        for at in range(count):
            nodes[at] = 0
        while moved:
            moved = False
            for at in range(count):
                node = _next_node(
                    layout, item(layout.roots, start + at), nodes[at], X, np.int64(0), True
                )
                moved |= node != nodes[at]
                nodes[at] = node
        for at in range(count):
            _add_leaf(layout, item(layout.roots, start + at) + nodes[at], scores, np.uint32(0))


@jit(inline=True)
def _settle(
    layout: _Map, tree: int, block: _Block, count: int, scores: np.ndarray, leaves: np.ndarray
) -> int:
    """Record the rows that are at a leaf, move the others to the front, and count those."""
    rows, nodes, root, kept = block.rows, block.nodes, item(layout.roots, tree), 0
    for at in range(count):
        block.moving[at] = layout.steps[np.uint64(root + nodes[at])].left > 0
    # By bits in a register: loads would wait behind stores whose addresses come from loads.
    for word in range(0, count, 64):
        present = (1 << (count - word)) - 1 if count - word < 64 else -1
        moving = differing(block.moving, word, 0) & present
        arrived = present ^ moving
        while arrived:
            at, arrived = word + lowest_bit(arrived), arrived & (arrived - 1)
            if len(leaves):
                leaves[item(rows, at), tree] = item(nodes, at)
            else:
                _add_leaf(layout, root + item(nodes, at), scores, item(rows, at))
        while moving:
            at, moving = word + lowest_bit(moving), moving & (moving - 1)
            rows[np.uint64(kept)], nodes[np.uint64(kept)] = item(rows, at), item(nodes, at)
            kept += 1
    return kept


@jit(inline=True)
def _add_leaf(layout: _Map, leaf: int, scores: np.ndarray, row: int | np.integer) -> None:
    step, own = layout.steps[np.uint64(leaf)], np.uint64(row)
    if step.left != _TERMS:
        scores[own, np.uint64(_TERMS - 1 - step.left)] += step.threshold
        return
    for term in range(item(layout.term_starts, leaf), item(layout.term_starts, leaf + 1)):
        scores[own, np.uint64(item(layout.indices, term))] += item(layout.amounts, term)
