"""The scores of trees, as ONNX: all rows go down a group of trees together, a level at a time.

ONNX's own tree operator has float32 thresholds and sums at this opset, so it is not used.
"""

import functools
import operator

import numpy as np

from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.threads import spans
from widemargin.solvers.trees.ensemble import Trees
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.parts import TreeSums

_GROUP_TREES = 32


def tree_sums_of(X: Value, sums: TreeSums) -> Value:
    """(rows, outputs)."""
    nodes = sums.trees.nodes
    if nodes["n_terms"][nodes["left"] > 0].any():
        raise ModelFileError("its trees split on hyperplanes. Train with split='axis'")
    groups = (sums.trees.part(s.start, s.stop) for s in spans(len(sums.trees), _GROUP_TREES))
    totals = (_values(_leaves(X, trees), trees) for trees in groups)
    return functools.reduce(operator.add, totals) @ sums.mix + sums.intercepts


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
        is_beyond = values > threshold.take(at, axis=0)
        goes_right = is_beyond.op("Or", is_missing.op("And", missing_right.take(at, axis=0)))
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
