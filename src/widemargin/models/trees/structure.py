"""One tree as people and scikit-learn's tools read it: an array entry for every node, or rules."""

import sys
from collections.abc import Sequence

import numpy as np

from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.forks import cached_property
from widemargin.solvers.trees.ensemble import ANY_NUMBER, Trees, levels, summed_upwards

_LEAF, _UNDEFINED, _HYPERPLANE = -1, -2, -3


class Structure:
    """A fitted tree's `tree_`, with the attributes of scikit-learn's. Node 0 is the root.

    Attributes:
        children_left, children_right: -1 at a leaf.
        feature, threshold: A row goes left if that feature is at most the threshold. `feature` is
            -2 at a leaf, and -3 at a linear split, which `hyperplane` describes. `threshold` is NaN
            at a split of a category, which `levels` describes.
        missing_go_to_left: Where a missing value goes.
        value: Class shares, of shape (nodes, 1, classes), or means, of shape (nodes, outputs, 1).
        impurity, n_node_samples, weighted_n_node_samples, node_count, n_leaves, max_depth
    """

    def __init__(self, tree: Trees, n_features: int, is_classifier: bool) -> None:
        self._tree, self._is_classifier = tree, is_classifier
        nodes, left = tree.nodes, tree.nodes["left"].astype(np.intp)
        self.n_features, self.n_outputs = n_features, 1 if is_classifier else tree.width
        self.n_classes = np.full(self.n_outputs, tree.width if is_classifier else 1)
        self.node_count, self.n_leaves = len(nodes), (len(nodes) + 1) // 2
        self.max_depth = len(levels(left)) - 1
        self.children_left = np.where(left > 0, left, _LEAF)
        self.children_right = np.where(left > 0, left + 1, _LEAF)
        features = np.where(nodes["n_terms"] > 0, _HYPERPLANE, tree.features)
        self.feature = np.where(left > 0, features, _UNDEFINED)
        self.threshold = np.where(left > 0, nodes["threshold"], _UNDEFINED)
        self.threshold[self.threshold == ANY_NUMBER] = np.inf
        self.threshold[nodes["feature"] >= n_features] = np.nan
        self.missing_go_to_left = nodes["missing_left"].astype(np.uint8)
        own = np.stack([nodes["count"], nodes["weight"], nodes["impurity"]], axis=1)
        counts, self.weighted_n_node_samples, impurities = summed_upwards(left, own).T
        self.n_node_samples = counts.astype(np.intp)
        self.impurity = impurities / self.weighted_n_node_samples

    @cached_property
    def value(self) -> np.ndarray:
        tree, left = self._tree, self._tree.nodes["left"]
        own, in_leaf = np.zeros((self.node_count, tree.width)), left[tree.owners] == 0
        own[tree.owners[in_leaf], tree.indices[in_leaf]] = tree.amounts[in_leaf]
        sums = summed_upwards(left, own * tree.nodes["weight"][:, None])
        values = np.where(left[:, None] > 0, sums / self.weighted_n_node_samples[:, None], own)
        return values[:, None, :] if self._is_classifier else values[:, :, None]

    def hyperplane(self, node: int) -> tuple[np.ndarray, np.ndarray, float]:
        """A split as features, coefficients and a threshold, with the most telling feature first.

        A row goes left if `x[features] @ coefficients <= threshold`. In a linear split a missing
        value counts as its feature's mean.
        """
        tree = self._tree
        if tree.centres is None or self.feature[node] != _HYPERPLANE:
            return self.feature[node : node + 1], np.ones(1), float(self.threshold[node])
        terms = np.arange(*tree.term_starts[node : node + 2])
        terms = terms[np.argsort(-np.abs(tree.amounts[terms]), kind="stable")]
        features, centre, scale = (part[tree.indices[terms]] for part in tree.centres)
        coefs = tree.amounts[terms] / scale
        size = abs(coefs[0]) or 1.0
        return features, coefs / size, float(self.threshold[node] + coefs @ centre) / size

    def levels(self, node: int) -> np.ndarray:
        """The levels that a split of a category sends the other way than missing values."""
        column, threshold, side = self._tree.nodes[["feature", "threshold", "missing_left"]][node]
        if self._tree.categories is None or column < self.n_features:
            raise InputError(f"Node {node} does not split a category.")
        return self._tree.categories.listed(column, threshold, side)

    def conditions(
        self, node: int, names: Sequence[str] | None, digits: int, most_terms: int, gap: str = " "
    ) -> tuple[str, str]:
        """In words, what sends a row to the left child, and what sends it to the right one."""
        features, coefs, threshold = self.hyperplane(node)
        words = [f"x[{j}]" if names is None else str(names[j]) for j in features[:most_terms]]
        if np.isnan(threshold):
            listed = [str(level) for level in self.levels(node)]
            if len(listed) > 2 * most_terms:
                listed[most_terms:] = [f"{len(listed) - most_terms} more"]
            inside, outside = (f"{words[0]} {x} {{{', '.join(listed)}}}" for x in ("in", "not in"))
            return (outside, inside) if self.missing_go_to_left[node] else (inside, outside)
        if threshold == np.inf:
            return f"{words[0]} is known", f"{words[0]} is missing"
        terms = [_term(coef, word, digits) for coef, word in zip(coefs, words, strict=False)]
        if len(features) > most_terms:
            terms.append(f"+ {len(features) - most_terms} more")
        total, bound = gap.join(terms).removeprefix("+ "), rounded(threshold, digits)
        return f"{total} <= {bound}", f"{total} > {bound}"

    def outcome(self, node: int, classes: ArrayLike | None, digits: int) -> str:
        """What the node would predict."""
        values = self.value[node].ravel()
        if classes is None:
            return ", ".join(rounded(value, digits) for value in values)
        return f"{classes[int(values.argmax())]} ({values.max():.0%})"

    def rules(
        self,
        names: Sequence[str] | None,
        classes: ArrayLike | None,
        max_depth: int | None,
        digits: int,
        show_missing: bool,
    ) -> str:
        lines, pending = [], [(0, 0, "always")]
        while pending:
            node, depth, test = pending.pop()
            indent, left = "    " * (depth - 1), int(self.children_left[node])
            if left == _LEAF or depth == max_depth:
                count = int(self.n_node_samples[node])
                note = f"{count:,} row{'s' * (count != 1)}{', split further' * (left != _LEAF)}"
                lines.append(f"{indent}{test}: {self.outcome(node, classes, digits)}  [{note}]")
                continue
            if depth:
                lines.append(f"{indent}{test}:")
            tests = list(self.conditions(node, names, digits, sys.maxsize))
            if show_missing and self.feature[node] >= 0 and self.threshold[node] < np.inf:
                tests[0 if self.missing_go_to_left[node] else 1] += " or missing"
            pending += [(left + side, depth + 1, f"if {tests[side]}") for side in (1, 0)]
        return "\n".join(lines)


def rounded(number: float, digits: int) -> str:
    """To `digits` significant digits, but with all of the whole part, as a year or price needs."""
    if 10**digits <= 10 * abs(number) < 1e16:
        return f"{number:.1f}".removesuffix(".0")
    return f"{number:.{digits}g}"


def _term(coef: float, name: str, digits: int) -> str:
    factor = "" if abs(coef) == 1 else f"{abs(coef):.{digits}g} * "
    return f"{'-' if coef < 0 else '+'} {factor}{name}"
