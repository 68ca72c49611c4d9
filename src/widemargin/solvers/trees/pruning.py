"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

The pruned tree is the smallest subtree that minimises  mean impurity + alpha * leaves.
"""

import heapq

import numpy as np

from widemargin.solvers.trees.ensemble import Trees, levels


def pruned(tree: Trees, alpha: float) -> Trees:
    """One tree, without the branches that gain less than `alpha` for each of their splits."""
    if alpha == 0:
        return tree
    left, by_depth = tree.nodes["left"], levels(tree.nodes["left"])
    price = alpha * tree.nodes["weight"].sum() * (1 + 1e-9)
    profits, homes = np.zeros(len(left)), np.arange(len(left))
    for level in reversed(by_depth):
        splits = level[left[level] > 0]
        below = profits[left[splits]] + profits[left[splits] + 1]
        profits[splits] = np.maximum(tree.nodes["impurity"][splits] - price + below, 0)
    for level in by_depth:
        cut = level[(left[level] > 0) & ((profits[level] == 0) | (homes[level] != level))]
        homes[left[cut]] = homes[left[cut] + 1] = homes[cut]
    return _merged(tree, homes, profits > 0)


def _merged(tree: Trees, homes: np.ndarray, stays_split: np.ndarray) -> Trees:
    """The tree in which each node has been merged into its home: itself, or one above it."""
    old, owners = tree.nodes, tree.owners
    kept = homes == np.arange(len(old))
    numbers = (np.cumsum(kept) - 1)[homes]
    nodes = old[kept]
    nodes["left"] = numbers[nodes["left"]] * stays_split[kept]
    for name in ("impurity", "weight", "count"):
        nodes[name] = np.bincount(numbers, old[name])
    in_leaf, in_plane = old["left"][owners] == 0, (kept & stays_split)[owners]
    shares = old["weight"] / np.maximum(nodes["weight"][numbers], 1e-300)
    amounts = tree.amounts * np.where(in_leaf, shares[owners], 1)
    used, stride = in_leaf | in_plane, int(tree.indices.max()) + 1
    keys, places = np.unique((numbers[owners] * stride + tree.indices)[used], return_inverse=True)
    nodes["n_terms"] = np.bincount(keys // stride, minlength=len(nodes))
    terms = (keys % stride).astype(np.int32), np.bincount(places, amounts[used])
    return Trees(tree.width, np.array([len(nodes)]), nodes, *terms, tree.centres, tree.categories)


def pruning_path(tree: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Every alpha at which a branch goes, from 0 up, and the mean impurity that is then left.

    From the leaves up, each node keeps a heap of the branches below it, strongest first. One that
    is stronger than the node itself goes only when the node does, so the two are merged.
    """
    left, gains = tree.nodes["left"], tree.nodes["impurity"] / tree.nodes["weight"].sum()
    heaps: list[list[tuple[float, float, int]]] = [[] for _ in left]
    for node in np.flatnonzero(left)[::-1]:
        smaller, heap = sorted(heaps[left[node] : left[node] + 2], key=len)
        for branch in smaller:
            heapq.heappush(heap, branch)
        gain, splits = gains[node], 1
        while heap and -heap[0][0] >= gain / splits:
            _, more_gain, more_splits = heapq.heappop(heap)
            gain, splits = gain + more_gain, splits + more_splits
        heapq.heappush(heap, (-gain / splits, gain, splits))
        heaps[node] = heap
    branches = np.array([(0.0, gains[left == 0].sum(), 0), *sorted(heaps[0], reverse=True)])
    alphas, impurities = np.abs(branches[:, 0]), np.cumsum(branches[:, 1])
    last = np.diff(alphas, append=np.inf) > 1e-12 * impurities[-1]  # of those that go together
    return alphas[last], impurities[last]
