"""Grows one tree greedily, on binned features (CART: Breiman, Friedman, Olshen and Stone, 1984).

Each round searches the newest nodes for their best splits, takes one node that has a split, and
parts its rows between two children. It takes the newest, or under a limit on leaves the one that
gains most. Growth stops when no node has a split that the `Rules` allow. `cuts.py` has the score.

The loop is compiled with one of three searches: `by_column`, `by_panel` or `by_hyperplane`. It
returns to Python every so often, for Ctrl-C and the clock.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.runtime.simd import item
from widemargin.runtime.threads import checkpoint, parallel_map
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees import by_column, by_hyperplane, by_panel
from widemargin.solvers.trees.bins import CATEGORY, MAX_BINS, Columns, bin_columns
from widemargin.solvers.trees.categories import Categories
from widemargin.solvers.trees.ensemble import ANY_NUMBER, NODE, Centres, Trees
from widemargin.solvers.trees.growth import (
    COUNTERS,
    NO_SPLIT,
    SPAN,
    UNLIMITED,
    Growth,
    Rules,
    partition,
)

_DONE, _PAUSED, _WANTS_THREADS = range(3)
_SLICE_WORK = 1 << 25
_SHARED_WORK = 1 << 19  # less than this is done before another thread has woken up
_NO_LABELS = np.empty(0, np.uint32)


class Grown(NamedTuple):
    """A tree, the leaf of each row that it was given, and whether it was grown to the end."""

    tree: Trees
    leaves: np.ndarray
    finished: bool


class _Workspace(NamedTuple):
    growth: Growth
    waiting: np.ndarray
    search: Any


class Grower:
    """Bins the rows once, and then grows any number of trees on them, from any number of threads.

    Args:
        X: An array or a CSR matrix. NaN is a missing value.
        rules: `max_features` counts among all of X's columns.
        labels: Each row's class, from 0 to `width - 1`. Without them, trees learn `width` targets.
        linear_weights: If given, splits may be hyperplanes, over columns standardised by these.
        categories: Those by which X has been encoded.
        directions: For each feature, 1 or -1 if a Newton step may only rise or fall with it, or 0.
    """

    def __init__(
        self,
        X: Matrix,
        rules: Rules,
        width: int,
        labels: np.ndarray | None = None,
        linear_weights: np.ndarray | None = None,
        max_bins: int = MAX_BINS,
        threads: int = 1,
        categories: Categories | None = None,
        directions: np.ndarray | None = None,
    ) -> None:
        self.n_rows, self._width, self._threads = X.shape[0], width, threads
        self._columns = columns = bin_columns(X, max_bins, rules.min_leaf, threads)
        self._categories, features = categories, columns.features
        n_features = categories.n_features if categories else X.shape[1]
        if directions is not None:
            columns.kinds[features < n_features] = directions[features[features < n_features]]
        if categories:
            columns.kinds[categories.are_ranks(features)] = CATEGORY
        self._labels = _NO_LABELS if labels is None else labels.astype(np.uint32)
        self._max_leaves = min(rules.max_leaves, 2 ** min(rules.max_depth, 31), self.n_rows)
        self._spare: list[_Workspace] = []
        self._all_rows = np.arange(self.n_rows, dtype=np.uint32), self.n_rows

        n_columns, is_linear = len(columns.features), linear_weights is not None
        self._targets, self._n_classes, self._gain_unit = self._pose(rules.entropy, is_linear)
        drawn = math.ceil(min(rules.max_features, n_features) * n_columns / n_features)
        drawn = min(n_columns, max(drawn, 2 if is_linear else 1))
        is_stump = self._targets.shape[1] == 1 and rules.max_depth == 1  # nothing follows a tie
        self._rules = rules._replace(
            max_features=drawn,
            min_gain=rules.min_gain / self._gain_unit,
            shuffle=rules.shuffle or drawn < n_columns,
            newton=rules.newton or (is_stump and drawn == n_columns),
            monotonic=bool((abs(columns.kinds) == 1).any()),
        )
        self._choose_search(X, linear_weights)

    @property
    def is_supervised(self) -> bool:
        """Whether some of its columns were made from targets."""
        return bool(self._categories and len(self._categories.sources))

    def _pose(self, entropy: bool, is_linear: bool) -> tuple[np.ndarray, int, float]:
        """The targets that stand for the labels, or else their classes; and a gain's impurity."""
        no_targets = np.empty((self.n_rows, 0))
        if not len(self._labels):
            return no_targets, 0, 1 / self._width
        if self._width > 2 or entropy or is_linear:
            return no_targets, self._width, 1 / math.log(2) if entropy else 1.0
        # The Gini index of two classes is twice the variance of either's indicator.
        return self._labels[:, None].astype(np.float64), 0, 2.0

    def _choose_search(self, X: Matrix, linear_weights: np.ndarray | None) -> None:
        columns, rules = self._columns, self._rules
        self._panels: by_panel.Panels | None = None
        self._standardised: np.ndarray | None = None
        self._centres: Centres | None = None
        self._search: Callable[..., int] = by_column.search_columns
        is_small = self._max_leaves <= max(64, self.n_rows // 32)
        is_newton = rules.newton and (self._width == 1 or len(self._labels) > 0)
        if is_newton and is_small and 0 < len(columns.features) <= 8 * rules.max_features:
            self._panels = by_panel.make_panels(columns, self.n_rows, self._threads)
            self._search = by_panel.search_panels
            return
        self._by_row = by_column.row_major(columns, self._max_leaves)
        if linear_weights is not None:
            values, centre, scale = by_hyperplane.standardise(X, columns.features, linear_weights)
            self._standardised, self._centres = values, Centres(columns.features, centre, scale)
            self._search = by_hyperplane.search_hyperplanes

    def grow(
        self,
        weights: np.ndarray,
        targets: np.ndarray | None = None,
        *,
        rows: tuple[np.ndarray, int] | None = None,
        seed: int = 0,
        monitor: Monitor | None = None,
    ) -> Grown:
        """One tree. `weights` and `targets`, of shape (rows, width), are contiguous float64.

        It learns from all rows, or with `rows=(listed, count)` from the first `count` of those
        listed, which must have weight. The others listed are only led to their leaves.
        """
        try:
            space = self._spare.pop()
        except IndexError:
            space = self._new_workspace()
        targets = self._targets if targets is None else targets
        growth = space.growth._replace(weights=weights, targets=targets)
        listed, count = rows or self._all_rows
        growth.rows[: len(listed)] = listed
        growth.order[:] = np.arange(len(growth.order))
        growth.counters[0] = (seed, 1, 0, 0)
        growth.spans[0] = (
            0,
            -np.inf,
            np.inf,
            0,
            0,
            0,
            count,
            count,
            len(listed),
            0,
            NO_SPLIT,
            0,
            0,
            0,
            0,
        )
        nodes = np.zeros(len(growth.spans), NODE)
        finished, planes = self._run(growth, space, nodes, monitor)
        tree, leaves = self._finish(growth, nodes[: growth.counters["nodes"][0]], planes)
        self._spare.append(space)
        return Grown(tree, leaves, finished)

    def _new_workspace(self) -> _Workspace:
        n_rows, n_nodes = self.n_rows, 2 * self._max_leaves
        search: Any
        if self._panels is not None:
            pool = by_panel.make_pool(self._columns, self._panels, self._max_leaves)
            is_shared = self._threads > 1 and len(self._panels.starts) > 1
            pool.plan["share_from"] = _SHARED_WORK if is_shared else _SLICE_WORK
            search = (self._panels, pool)
        else:
            n_targets = self._targets.shape[1] if len(self._labels) else self._width
            search = by_column.workspace(self._by_row, n_rows, self._n_classes, n_targets)
        if self._standardised is not None:
            drawn = self._rules.max_features
            search += (by_hyperplane.make_planes(self._standardised, drawn, self._width),)
        growth = Growth(
            np.empty(0),
            self._targets,
            self._labels,
            self._n_classes,
            np.zeros(1, COUNTERS),
            np.empty(n_nodes, SPAN),
            np.empty(n_rows, np.uint32),
            np.empty(2 * n_rows, np.uint32),
            np.empty(n_rows, np.uint8),
            np.empty(len(self._columns.features), np.int64),
        )
        return _Workspace(growth, np.empty(n_nodes, np.int64), search)

    def _run(
        self, growth: Growth, space: _Workspace, nodes: np.ndarray, monitor: Monitor | None
    ) -> tuple[bool, list[tuple[np.ndarray, ...]]]:
        """Call the compiled loop until it is done or the time is up. Collects the hyperplanes."""
        advance, found = _loop_with(self._search), []
        given = growth, self._columns, self._rules
        while True:
            status = advance(*given, space.search, space.waiting, nodes)
            if self._standardised is not None:
                planes = space.search[2]
                found.append(tuple(part[: planes.used[0]].copy() for part in planes[1:6]))
                planes.used[0] = 0
            if status == _DONE:
                return True, found
            checkpoint()
            if status == _WANTS_THREADS:
                survey = functools.partial(by_panel.survey, *given, *space.search)
                parallel_map(survey, range(len(space.search[0].starts)), self._threads)
            elif monitor and not monitor.tick(_settled(growth, space.waiting)):
                return False, found

    def _finish(
        self, growth: Growth, nodes: np.ndarray, planes: list[tuple[np.ndarray, ...]]
    ) -> tuple[Trees, np.ndarray]:
        nodes = nodes.view(np.uint8).copy().view(NODE)
        nodes["impurity"] *= self._gain_unit
        most = (len(nodes) + 1) // 2 * self._width
        most = min(most, self.n_rows) if len(self._labels) else most
        indices, amounts = np.empty(most, np.int32), np.empty(most)
        leaves, sums = np.zeros(self.n_rows, np.int64), np.zeros(self._width)
        used = _fill_leaves(growth, self._rules, nodes, leaves, indices, amounts, sums)
        indices, amounts = indices[:used].copy(), amounts[:used].copy()
        if planes:
            indices, amounts = _add_planes(nodes, indices, amounts, planes)
        sizes = np.array([len(nodes)])
        arrays = sizes, nodes, indices, amounts
        return Trees(self._width, *arrays, self._centres, self._categories), leaves


def _settled(growth: Growth, waiting: np.ndarray) -> float:
    """The share of the rows that have reached their leaves."""
    counters = growth.counters[0]
    spans = growth.spans[np.r_[waiting[: counters["open"]], counters["fresh"] : counters["nodes"]]]
    return float(1 - (spans["end"] - spans["start"]).sum() / growth.spans["end"][0])


def _add_planes(
    nodes: np.ndarray, indices: np.ndarray, amounts: np.ndarray, found: list[tuple[np.ndarray, ...]]
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the terms of the hyperplanes that were used with those of the leaves."""
    parts = [np.concatenate(part) for part in zip(*found, strict=True)]
    owners, lengths, thresholds, columns, coefs = (p[nodes["left"][parts[0]] > 0] for p in parts)
    places = np.repeat(np.cumsum(nodes["n_terms"])[owners], lengths)
    nodes["n_terms"][owners], nodes["threshold"][owners] = lengths, thresholds
    filled = np.arange(columns.shape[1]) < lengths[:, None]
    return np.insert(indices, places, columns[filled]), np.insert(amounts, places, coefs[filled])


@jit(inline=True)
def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@jit(inline=True)
def _place_threshold(columns: Columns, span: np.record) -> tuple[float, int]:
    """Midway across the node's gap but inside no bin, and the last code that is below it."""
    if span.above == 0:
        return ANY_NUMBER, MAX_BINS
    low, high, base = columns.low, columns.high, columns.starts[span.column]
    slot = base + span.below
    threshold = _between(high[slot], low[base + span.above])
    while item(low, slot + 1) <= threshold:
        slot += 1
    if high[slot] > threshold:
        threshold = _between(high[slot], low[slot + 1])
    return threshold, slot - base


@jit(inline=True)
def _split(growth: Growth, columns: Columns, span: np.record, node: np.record) -> None:
    """Part the node's rows, and add its two children."""
    counters, rows, column = growth.counters[0], growth.rows, span.column
    left, right = growth.spans[counters.nodes], growth.spans[counters.nodes + 1]
    node.left, node.impurity = counters.nodes, span.gain * (span.gain > 0)
    idle_middle = span.idle_start
    left.low, left.high = right.low, right.high = span.low, span.high
    if column >= 0:
        kind = columns.kinds[column]
        if kind == CATEGORY:
            node.threshold, cut = span.below, 1
        else:
            node.threshold, cut = _place_threshold(columns, span)
        if kind == 1:
            left.high = right.low = span.pivot
        elif kind == -1:
            left.low = right.high = span.pivot
        node.feature, node.missing_left = columns.features[column], span.missing_left
        codes = growth.spare_codes
        if columns.spread_at[column] >= 0:
            codes = columns.spread[columns.spread_at[column]]
        for is_idle in range(2):
            start, end = (span.idle_start, span.idle_end) if is_idle else (span.start, span.end)
            if columns.spread_at[column] < 0 and start < end:
                for at in range(start, end):
                    codes[item(rows, at)] = columns.usual[column]
                for at in range(columns.list_starts[column], columns.list_starts[column + 1]):
                    codes[item(columns.list_rows, at)] = item(columns.list_codes, at)
            sides = growth.spare_codes if kind == CATEGORY else codes
            for at in range(start, end if kind == CATEGORY else start):
                is_listed = span.below >> item(codes, item(rows, at)) & 1
                sides[item(rows, at)] = 1 + (is_listed == span.missing_left)
            idle_middle = partition(
                rows, growth.spare_rows, start, end, sides, cut, span.missing_left
            )
            span.middle = span.middle if is_idle else idle_middle
    left.start, left.end, right.start, right.end = span.start, span.middle, span.middle, span.end
    left.idle_start, left.idle_end = span.idle_start, idle_middle
    right.idle_start, right.idle_end = idle_middle, span.idle_end
    left.depth = right.depth = span.depth + 1
    left.inherited = right.inherited = span.inherited
    left.column = right.column = NO_SPLIT
    left.gain = right.gain = 0.0
    counters.nodes += 2


@functools.cache
def _loop_with(search: Callable[..., int]) -> Callable[..., int]:
    @jit
    def advance(
        growth: Growth,
        columns: Columns,
        rules: Rules,
        space: Any,
        waiting: np.ndarray,
        nodes: np.ndarray,
    ) -> int:
        counters, spans, work = growth.counters[0], growth.spans, 0
        while counters.nodes < 2 * rules.max_leaves - 1:
            if work >= _SLICE_WORK:
                return _PAUSED
            cost = search(growth, columns, rules, space)
            if cost < 0:
                return _WANTS_THREADS
            work += cost
            for node in range(counters.fresh, counters.nodes):
                waiting[counters.open] = node
                counters.open += spans[node].column != NO_SPLIT
            counters.fresh = counters.nodes
            if counters.open == 0:
                break
            counters.open -= 1
            node = waiting[counters.open]
            for place in range(counters.open * (rules.max_leaves < UNLIMITED)):
                lead = spans[waiting[place]].gain - spans[node].gain
                is_tie = abs(lead) <= 1e-9 * spans[node].gain
                if waiting[place] < node if is_tie else lead > 0:
                    waiting[place], node = node, waiting[place]
                work += 4
            _split(growth, columns, spans[node], nodes[node])
        return _DONE

    return advance


@jit
def _fill_leaves(
    growth: Growth,
    rules: Rules,
    nodes: np.ndarray,
    leaves: np.ndarray,
    indices: np.ndarray,
    amounts: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Give each leaf its class shares or its means, and each row its leaf. Counts the terms."""
    rows, weights, targets, used = growth.rows, growth.weights, growth.targets, 0
    for leaf in range(len(nodes)):
        node, span, first = nodes[leaf], growth.spans[leaf], used
        if node.left:
            continue
        for at in range(span.idle_start, span.idle_end):
            leaves[item(rows, at)] = leaf
        weight = impurity = 0.0
        for at in range(span.start, span.end):
            row = item(rows, at)
            leaves[row] = leaf
            weight += weights[row]
            if len(growth.labels):
                sums[growth.labels[row]] += weights[row]
        for k in range(len(sums)):
            if len(growth.labels):
                if sums[k] == 0:
                    continue
                value, sums[k] = sums[k] / weight, 0.0
                impurity += weight * value * (-math.log2(value) if rules.entropy else 1 - value)
            else:
                origin = 0.0 if rules.newton else targets[rows[span.start], k]
                moment = squares = 0.0
                for at in range(span.start, span.end):
                    row = item(rows, at)
                    target = item(targets, row * len(sums) + k) - origin
                    moment += weights[row] * target
                    squares += weights[row] * target * target
                value = min(max(origin + moment / (weight + rules.l2), span.low), span.high)
                impurity += (squares - moment * (value - origin)) / len(sums)
            indices[used], amounts[used] = k, value
            used += 1
        node.weight, node.count, node.n_terms = weight, span.end - span.start, used - first
        node.impurity = impurity if impurity > 0 else 0.0
    return used
