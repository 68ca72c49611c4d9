"""Exact Shapley values of trees. A column that is left out sends a row down both branches.

It goes in proportion to the training weight, so no background is needed (Lundberg et al., 2020).
On a leaf's path, let z be the share of the weight that a player's splits let through, and o be 1 if
they let the row through, or else 0. The player's effect is the leaf's value, times o - z, times the
integral over [0, 1] of the other players' factors z (1 - t) + o t. That is a polynomial, which a
few of Gauss's points integrate exactly. Products are passed down the tree, and their sums back up
(Yu et al., Linear TreeShap, 2022). The innermost loops run over a block of rows.
"""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.compute.layout import to_dense
from widemargin.reasons.additive import Additive, Players
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint, parallel_map, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees.bins import stored_columns
from widemargin.solvers.trees.ensemble import Trees

_BLOCK_ROWS = 64
_MOST_POINTS = 32  # exact for twice as many players on one path, and very close beyond
_SLICE_NODES = 1 << 17  # between looks at Ctrl-C


class _Nodes(NamedTuple):
    """`player`, `share` and `earlier` are of the branch that leads to the node."""

    left: np.ndarray  # among all the nodes; 0 for a leaf
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    is_rank: np.ndarray
    player: np.ndarray
    share: np.ndarray  # z
    earlier: np.ndarray  # the depth of the player's last branch above, or 0
    term_starts: np.ndarray
    indices: np.ndarray
    amounts: np.ndarray


class _Stack(NamedTuple):
    """By depth."""

    node: np.ndarray
    visits: np.ndarray
    passes: np.ndarray  # o, by row
    products: np.ndarray  # by point and row
    sums: np.ndarray


def of_trees(trees: Trees, players: Players, threads: int) -> Additive:
    """Of the sum of the trees, which must have no linear splits."""
    used, columns = np.unique(trees.nodes["feature"], return_inverse=True)
    nodes, reach, depth, met = _laid_out(trees, columns, players.owners[trees.features])
    points = np.minimum(np.maximum.reduceat(met, trees.roots[:-1]) // 2 + 1, _MOST_POINTS)
    rules = np.zeros((2, points.max() + 1, points.max()))
    for count in np.unique(points):
        places, weights = np.polynomial.legendre.leggauss(count)
        rules[:, count, :count] = (places + 1) / 2, weights / 2
    tree_of = np.repeat(np.arange(len(trees)), trees.sizes)[trees.owners]
    tree, output = np.divmod(np.unique(tree_of * trees.width + nodes.indices), trees.width)
    walks = np.column_stack([trees.roots[tree], output, points[tree]])
    slices = spans(len(walks), max(1, _SLICE_NODES // int(trees.sizes.max())))

    def of_block(X: Matrix) -> np.ndarray:
        X = trees.categories.encoded(X) if trees.categories else X
        X = X[:, used] if isinstance(X, np.ndarray) else to_dense(stored_columns(X, used))
        cells, shape = np.array(X.T, np.float64, order="C"), (depth + 1, points.max(), len(X))
        passes, (products, sums) = np.ones((depth + 1, len(X))), np.ones((2, *shape))
        node, visits = np.zeros((2, depth + 1), np.int64)
        stack = _Stack(node, visits, passes, products, sums)
        found = np.zeros((trees.width, players.count, len(X)))
        for part in slices:
            checkpoint()
            _add_effects(nodes, walks[part], rules, cells, stack, found)
        return found.T

    def effects(X: Matrix) -> np.ndarray:
        blocks = [X[rows] for rows in spans(X.shape[0], _BLOCK_ROWS)]
        return np.concatenate(parallel_map(of_block, blocks, threads))

    base = np.bincount(nodes.indices, nodes.amounts * reach[trees.owners], trees.width)
    return Additive(base, effects)


def _laid_out(
    trees: Trees, columns: np.ndarray, split_players: np.ndarray
) -> tuple[_Nodes, np.ndarray, int, np.ndarray]:
    """Also each node's share of its tree's weight, the greatest depth, and the players above it."""
    given, count = trees.nodes, len(trees.nodes)
    left = np.where(given["left"] > 0, given["left"] + trees.roots[:-1].repeat(trees.sizes), 0)
    levels = [trees.roots[:-1]]
    parent, player = np.zeros(count, np.int64), np.full(count, -1)
    while len(splits := levels[-1][left[levels[-1]] > 0]):
        levels.append(np.append(left[splits], left[splits] + 1))
        parent[levels[-1]] = np.tile(splits, 2)
        player[levels[-1]] = split_players[parent[levels[-1]]]
    weight = np.where(left > 0, 0.0, given["weight"])
    for level in levels[:0:-1]:
        np.add.at(weight, parent[level], weight[level])
    share, (earlier, met) = np.ones(count), np.zeros((2, count), np.int64)
    for depth, level in enumerate(levels[1:], 1):
        share[level] = weight[level] / weight[parent[level]]
        below, above = level, parent[level]
        for height in range(depth - 1, 0, -1):
            is_same = player[above] == player[below]
            earlier[below[is_same]] = height
            share[below[is_same]] *= share[above[is_same]]
            below, above = below[~is_same], parent[above[~is_same]]
        met[level] = met[parent[level]] + (earlier[level] == 0)
    is_rank = trees.categories.are_ranks(given["feature"]) if trees.categories else left < 0
    splits = np.array(given["threshold"]), np.array(given["missing_left"]), is_rank
    terms = trees.term_starts, trees.indices.astype(np.int64), np.array(trees.amounts, np.float64)
    nodes = _Nodes(left, columns, *splits, player, share, earlier, *terms)
    return nodes, weight / weight[levels[0]].repeat(trees.sizes), len(levels) - 1, met


@jit(fastmath=["contract"])
def _add_effects(
    nodes: _Nodes,
    walks: np.ndarray,
    rules: np.ndarray,
    cells: np.ndarray,
    stack: _Stack,
    found: np.ndarray,
) -> None:
    """A walk is a root, an output and a number of points. `rules` has their places and weights."""
    rows = cells.shape[1]
    for walk in range(len(walks)):
        output, points = walks[walk, 1], walks[walk, 2]
        depth, stack.node[0], stack.visits[0] = 0, walks[walk, 0], 0
        while True:
            node, side = stack.node[depth], stack.visits[depth]
            goes_down = nodes.left[node] > 0 and side < 2
            if goes_down:
                stack.visits[depth] += 1
                depth += 1
                stack.node[depth], stack.visits[depth] = nodes.left[node] + side, 0
                _split(nodes, cells, stack, depth, side)
                node = stack.node[depth]
            elif depth == 0:
                break
            value = 0.0
            for term in range(nodes.term_starts[node], nodes.term_starts[node + 1]):
                value += nodes.amounts[term] if nodes.indices[term] == output else 0.0
            now, before = stack.passes[depth], stack.passes[nodes.earlier[node]]
            z, last_z = nodes.share[node], nodes.share[stack.node[nodes.earlier[node]]]
            effects = found[output, nodes.player[node]]
            for point in range(points):
                t, weight = rules[0, points, point], rules[1, points, point]
                # The factor of this branch takes the place of that of the player's last.
                factor, by_last = z * (1 - t) + t, 1 / (last_z * (1 - t) + t)
                sums = stack.sums[depth, point]
                if goes_down:
                    products, above = stack.products[depth, point], stack.products[depth - 1, point]
                    passed, stopped, lost = factor * by_last, (factor - t) * by_last, z / last_z
                    for row in range(rows):
                        ratio = stopped if before[row] else lost
                        product = above[row] * (passed if now[row] else ratio)
                        products[row], sums[row] = product, value * product
                else:
                    above, undone = stack.sums[depth - 1, point], (1 - last_z) * by_last
                    passed = weight * ((1 - z) / factor - undone)
                    stopped = weight * (-1 / (1 - t) - undone)
                    for row in range(rows):
                        slope = stopped * before[row]
                        effects[row] += sums[row] * (passed if now[row] else slope)
                        above[row] += sums[row]
            depth -= not goes_down


@jit(inline=True)
def _split(nodes: _Nodes, cells: np.ndarray, stack: _Stack, depth: int, side: int) -> None:
    """Mark the rows that all of the player's splits let through to the node at this depth."""
    split, now = stack.node[depth - 1], stack.passes[depth]
    before, values = stack.passes[nodes.earlier[stack.node[depth]]], cells[nodes.column[split]]
    threshold, missing_right = nodes.threshold[split], not nodes.missing_left[split]
    if nodes.is_rank[split]:
        for row in range(len(now)):
            rank = np.int64(values[row] if values[row] > 0 else 0.0)
            is_listed = (np.int64(threshold) >> (rank & 63)) & 1
            now[row] = before[row] * ((is_listed ^ missing_right) == side)
    else:
        for row in range(len(now)):
            right = (values[row] > threshold) | (np.isnan(values[row]) & missing_right)
            now[row] = before[row] * (right == side)
