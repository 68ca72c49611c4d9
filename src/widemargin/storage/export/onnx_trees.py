"""The scores of trees, as ONNX: all rows go down a group of trees together, a level at a time.

ONNX's own tree operator has float32 thresholds and sums at this opset, so it is not used.
"""

import functools
import operator

import numpy as np

from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.threads import spans
from widemargin.solvers.trees.categories import LEVEL_BOUND, Categories
from widemargin.solvers.trees.ensemble import Trees
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.parts import TreeSums

_GROUP_TREES = 32


def tree_sums_of(X: Value, sums: TreeSums) -> Value:
    """(rows, outputs)."""
    nodes = sums.trees.nodes
    if nodes["n_terms"][nodes["left"] > 0].any():
        raise ModelFileError("its trees split on hyperplanes. Train with split='axis'")
    X = _encoded(X, sums.trees.categories) if sums.trees.categories else X
    groups = (sums.trees.part(s.start, s.stop) for s in spans(len(sums.trees), _GROUP_TREES))
    totals = (_values(_leaves(X, trees), trees) for trees in groups)
    return functools.reduce(operator.add, totals) @ sums.mix + sums.intercepts


def _encoded(X: Value, categories: Categories) -> Value:
    """As `Categories.encoded`, by a binary search. A missing level has the rank 0."""
    graph, cells, starts = X.graph, X.take(categories.features), categories.starts
    is_level = (cells >= 0.0).op("And", cells < float(LEVEL_BOUND))
    is_level = is_level.op("And", cells.op("Equal", cells.op("Floor")))
    wanted = is_level.where(cells + float(LEVEL_BOUND) * np.arange(len(starts) - 1), -1.0)
    steps = len(categories.keys).bit_length()
    keys = graph.constant(np.r_[categories.keys, np.full(2**steps - starts[-1], np.inf)])
    places = is_level.cast(np.int64) * 0
    for step in reversed(range(steps)):
        is_beyond = keys.take(places + (2**step - 1), axis=0) < wanted
        places = places + is_beyond.cast(np.int64) * 2**step
    is_known = keys.take(places, axis=0).op("Equal", wanted)
    places = is_known.where(places, -1)
    ranks = graph.constant(np.append(categories.ranks, 0.0)).take(places, axis=0)
    if not len(categories.sources):
        return graph.join([X, ranks])
    own = places.take(categories.sources)
    places = (own < 0).where(-1, own + (categories.mean_starts[:-1] - starts[categories.sources]))
    means = graph.constant(np.append(categories.means, np.nan))
    return graph.join([X, ranks, means.take(places, axis=0)])


def _leaves(X: Value, trees: Trees) -> Value:
    """(rows, trees). A leaf is its own left child, and nothing goes right there."""
    graph, nodes, roots = X.graph, trees.nodes, trees.roots[:-1]
    is_split = nodes["left"] > 0
    lefts = np.where(is_split, nodes["left"] + roots.repeat(trees.sizes), np.arange(len(nodes)))
    feature = graph.constant(nodes["feature"] * is_split)
    threshold = graph.constant(np.where(is_split, nodes["threshold"], np.inf))
    missing_right = graph.constant(is_split & ~nodes["missing_left"])

    def descend(at: Value) -> tuple[Value, Value]:
        values = X.op("GatherElements", feature.take(at, axis=0), axis=1)
        is_missing = values.op("Equal", values).op("Not")
        bound = threshold.take(at, axis=0)
        goes_right = (values > bound).op("Or", is_missing.op("And", missing_right.take(at, axis=0)))
        if trees.categories:
            is_set = graph.constant(trees.categories.are_ranks(nodes["feature"])).take(at, axis=0)
            bits, ranks = (is_set.where(x, 0.0).cast(np.uint64) for x in (bound, values))
            bit = bits.op("BitShift", ranks, direction="RIGHT").cast(np.int64).op("Mod", 2)
            parts = (bit > 0).op("Xor", missing_right.take(at, axis=0))
            goes_right = is_set.op("And", parts).op("Or", is_set.op("Not").op("And", goes_right))
        below = graph.constant(lefts).take(at, axis=0) + goes_right.cast(np.int64)
        return below, (below - at).op("ReduceSum", keepdims=0) > 0

    start = (X.take([0]) > np.inf).cast(np.int64) + roots
    return graph.repeat(start, descend, int(trees.sizes.max()), np.int64)


def _values(leaves: Value, trees: Trees) -> Value:
    """(rows, scores), summed over the trees."""
    graph, owners = leaves.graph, trees.owners
    tree_of = np.arange(len(trees)).repeat(trees.sizes)[owners]
    feeds = np.zeros((len(trees), trees.width))
    feeds[tree_of, trees.indices] = 1
    if feeds.sum(axis=1).max() <= 1:  # as in boosting, each tree adds to one score
        amounts = np.bincount(owners, trees.amounts, len(trees.nodes))
        return graph.constant(amounts).take(leaves, axis=0) @ feeds
    places = np.cumsum(trees.nodes["left"] == 0) - 1
    graph.check_room((places[-1] + 1) * trees.width)
    table = np.zeros((places[-1] + 1, trees.width))
    table[places[owners], trees.indices] = trees.amounts
    rows = graph.constant(places).take(leaves, axis=0)
    return graph.constant(table).take(rows, axis=0).sum(keep=False)
