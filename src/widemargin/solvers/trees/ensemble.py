"""Grown trees, in flat arrays. One tree, a forest and a boosted sum are all held this way."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.forks import cached_property
from widemargin.solvers.trees.bins import offsets
from widemargin.solvers.trees.categories import Categories

# A row goes to the child `left`, counted from the tree's root, if its `feature` is at most
# `threshold`, and otherwise to `left + 1`. Children come after their parent, and a leaf's `left`
# is 0. `impurity` is the weighted impurity that a split removes or that a leaf keeps. Only leaves
# have a `weight` and a `count` of rows. `n_terms` counts a leaf's values, or a hyperplane's
# coefficients; it is 0 for a split on one feature.
NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("impurity", "f8"),
        ("weight", "f8"),
        ("feature", "i8"),
        ("left", "i4"),
        ("count", "i4"),
        ("n_terms", "i4"),
        ("missing_left", "?"),
    ],
    align=True,
)
ANY_NUMBER = float(np.finfo(np.float64).max)  # the threshold that parts numbers from missing values


class Centres(NamedTuple):
    """What hyperplanes measure each of the sorted `features` from, and its standard deviation."""

    features: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Trees:
    """Trees whose leaves add to `width` scores.

    Attributes:
        sizes: The number of nodes of each tree.
        nodes: `NODE` records, one tree after another.
        indices, amounts: The nodes' terms, in order. A leaf adds `amount` to score `index`, so a
            pure leaf is one term however many classes there are. A hyperplane compares its
            threshold with the sum of `amount * (x - centre) / scale` over the `index`-th of the
            `centres`, leaving out missing values.
        categories: If there are any, a node's `feature` is a column of the rows that they encode.
    """

    width: int
    sizes: np.ndarray
    nodes: np.ndarray
    indices: np.ndarray
    amounts: np.ndarray
    centres: Centres | None = None
    categories: Categories | None = None

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        arrays = ((part.sizes, part.indices, part.amounts) for part in parts)
        sizes, indices, amounts = map(np.concatenate, zip(*arrays, strict=True))
        raw = np.dtype((np.void, NODE.itemsize))  # records are copied field by field, slowly
        nodes = np.concatenate([part.nodes.view(raw) for part in parts]).view(NODE)
        return cls(
            parts[0].width, sizes, nodes, indices, amounts, parts[0].centres, parts[0].categories
        )

    @classmethod
    def averaged(cls, parts: Sequence["Trees"], stage: int) -> "Trees":
        """The mean of sums of equally many trees, which take turns to give `stage` trees.

        Each keeps its own statistics of the categories, whose levels they must share.
        """
        whole = cls.joined(parts)
        nodes, categories = whole.nodes, whole.categories
        if categories:
            shifts = len(categories.sources) * np.arange(len(parts))
            shifts = shifts.repeat([len(part.nodes) for part in parts])
            nodes["feature"] += shifts * (nodes["feature"] >= categories.first_statistic)
            means = np.concatenate([part.categories.means for part in parts if part.categories])
            sources = np.tile(categories.sources, len(parts))
            categories = categories._replace(sources=sources, means=means)
        for name in ("impurity", "weight"):  # they only describe, and a file then keeps 4 bytes
            if 1e-30 < nodes[name].max() < 1e30 and nodes[name][nodes[name] > 0].min() > 1e-37:
                nodes[name] = nodes[name].astype(np.float32)
        order = np.arange(len(whole)).reshape(len(parts), -1, stage).swapaxes(0, 1).ravel()
        moved = _runs(whole.roots, order)
        terms = _runs(whole.term_starts[whole.roots], order)
        arrays = nodes[moved], whole.indices[terms], whole.amounts[terms] / len(parts)
        return cls(whole.width, whole.sizes[order], *arrays, None, categories)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getstate__(self) -> dict[str, object]:
        return vars(dataclasses.replace(self))  # the fields, without what is cached

    @cached_property
    def roots(self) -> np.ndarray:
        return offsets(self.sizes)

    @cached_property
    def term_starts(self) -> np.ndarray:
        return offsets(self.nodes["n_terms"])

    @cached_property
    def prepared(self) -> dict[Any, Any]:
        """Where prediction keeps what it derives from the trees."""
        return {}

    @property
    def owners(self) -> np.ndarray:
        """The node of each term."""
        return np.repeat(np.arange(len(self.nodes)), self.nodes["n_terms"])

    @property
    def features(self) -> np.ndarray:
        """The caller's feature that each node splits."""
        columns = self.nodes["feature"]
        return self.categories.origins(columns) if self.categories else columns

    def part(self, first: int, last: int) -> "Trees":
        """The trees from `first` up to `last`, in the same memory."""
        start, end = self.roots[first], self.roots[last]
        terms = slice(self.term_starts[start], self.term_starts[end])
        arrays = self.nodes[start:end], self.indices[terms], self.amounts[terms]
        return Trees(self.width, self.sizes[first:last], *arrays, self.centres, self.categories)

    def voting(self, votes: np.ndarray | float = 1.0) -> "Trees":
        """Trees whose leaves give their tree's `votes` to their first highest score alone."""
        owners, is_leaf = self.owners, self.nodes["left"] == 0
        highest = np.zeros(len(self.nodes))
        np.maximum.at(highest, owners, self.amounts)
        tops = np.flatnonzero(is_leaf[owners] & (self.amounts >= highest[owners] * (1 - 1e-11)))
        tops = tops[np.diff(owners[tops], prepend=-1) > 0]
        kept, amounts, nodes = ~is_leaf[owners], self.amounts.copy(), self.nodes.copy()
        kept[tops] = True
        amounts[tops] = np.repeat(np.broadcast_to(votes, len(self)), self.sizes)[owners[tops]]
        nodes["n_terms"][is_leaf] = 1
        return dataclasses.replace(
            self, nodes=nodes, indices=self.indices[kept], amounts=amounts[kept]
        )

    def importances(self, n_features: int, tree_weights: np.ndarray | None = None) -> np.ndarray:
        """Each feature's share of the impurity removed. A hyperplane's goes by |coefficient|.

        With `tree_weights`, shares are taken within each tree and then averaged.
        """
        nodes, owners = self.nodes, self.owners
        gains = nodes["impurity"] * (nodes["left"] > 0)
        if tree_weights is not None:
            totals = np.add.reduceat(gains, self.roots[:-1])
            gains = gains * np.repeat(tree_weights / np.where(totals > 0, totals, 1), self.sizes)
        shares = np.bincount(self.features, gains * (nodes["n_terms"] == 0), n_features)
        if self.centres is not None:
            planar = nodes["left"][owners] > 0
            owners, sizes = owners[planar], np.abs(self.amounts[planar])
            sizes = sizes / np.maximum(np.bincount(owners, sizes), 1e-300)[owners]
            features = self.centres.features[self.indices[planar]]
            shares += np.bincount(features, gains[owners] * sizes, n_features)
        return shares / (shares.sum() or 1.0)


def _runs(starts: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The places of consecutive runs, when the runs are taken in this order."""
    lengths = np.diff(starts)[order]
    return np.arange(starts[-1]) + (starts[order] - offsets(lengths)[:-1]).repeat(lengths)


def levels(left: np.ndarray) -> list[np.ndarray]:
    """The nodes of one tree at each depth, from the root down."""
    found = [np.zeros(1, np.int64)]
    while len(children := (lefts := left[found[-1]])[lefts > 0]):
        found.append(np.stack([children, children + 1], axis=1).ravel())
    return found


def paths(left: np.ndarray, leaves: np.ndarray) -> sp.csr_matrix:
    """Rows by the nodes of one tree, with 1 from the root down to each row's leaf."""
    parents, splits = np.zeros(len(left), np.intp), np.flatnonzero(left)
    parents[left[splits]] = parents[left[splits] + 1] = splits
    visits = [np.stack([np.arange(len(leaves)), leaves])]
    while (below := visits[-1][:, visits[-1][1] > 0]).size:
        visits.append(np.stack([below[0], parents[below[1]]]))
    cells = np.hstack(visits)
    return sp.csr_matrix((np.ones(cells.shape[1], np.intp), tuple(cells)), (len(leaves), len(left)))


def summed_upwards(left: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each node of one tree, the sum of `own` over itself and all the nodes below it."""
    sums = own.copy()
    for level in reversed(levels(left)):
        splits = level[left[level] > 0]
        sums[splits] += sums[left[splits]] + sums[left[splits] + 1]
    return sums
