"""The search for boosting's small trees: histograms of all columns, summed row by row.

Only the smaller child of a split is summed; the larger is what then remains of the parent's
histogram. A row holds just the slots of its unusual codes, so a one-hot group costs one addition.
Columns are grouped in panels whose bins fit the cache, and threads take a panel each.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item, load, multiply_add, prefetch, store, zeros
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.trees.bins import CATEGORY, Columns, offsets
from widemargin.solvers.trees.cuts import HEAD, best_cut, bounded
from widemargin.solvers.trees.grouping import GROUPS, Histogram, place_cut, regroup
from widemargin.solvers.trees.growth import (
    NO_SPLIT,
    SPAN,
    TIE,
    UNLIMITED,
    Growth,
    Rules,
    chance_of,
    draw,
    first_bar,
    may_split,
)

WANTS_THREADS = -1
_PANEL_SLOTS = 2048
_PANEL_ENTRIES = (
    12  # a row's share of a panel, below which the loop over it costs more than it does
)
_POOL_BYTES = 1 << 28
_AHEAD = 8  # rows
_PLAN = np.dtype(
    [(name, "i8") for name in ("free", "small", "subtracts", "surveyed", "share_from")]
)


class Panels(NamedTuple):
    """Panel `p` has the columns from `firsts[p]`, and row `i`'s entries from `starts[p, i]`."""

    firsts: np.ndarray
    starts: np.ndarray
    entries: np.ndarray  # slots


class Pool(NamedTuple):
    """Histograms. A node that waits to be split keeps its own, in `inherited`, while they last."""

    histograms: np.ndarray
    wholes: np.ndarray  # by histogram and panel
    alive: np.ndarray  # by histogram and column: whether enough rows are unusual for a split
    free: np.ndarray
    drawn: np.ndarray  # by fresh node and column
    found: np.ndarray  # by fresh node and panel
    units: np.ndarray
    plan: np.ndarray
    groups: np.ndarray  # by panel, like `regrouped`
    regrouped: np.ndarray
    codes: np.ndarray


def make_panels(columns: Columns, n_rows: int, threads: int) -> Panels:
    lengths = np.diff(columns.list_starts)
    all_listed = bool(lengths.all())
    lengths = np.where(lengths > 0, lengths, n_rows)
    count = min(columns.starts[-1] / _PANEL_SLOTS, lengths.sum() / n_rows / _PANEL_ENTRIES)
    cost = offsets(lengths) + 8 * columns.starts
    firsts = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], max(1, round(count)) + 1)))

    def transposed(panel: int) -> tuple[np.ndarray, np.ndarray]:
        part = slice(firsts[panel], firsts[panel + 1])
        bases = columns.starts[part].astype(np.uint32)
        if all_listed:
            starts = columns.list_starts[part.start : part.stop + 1]
            own = slice(starts[0], starts[-1])
            slots = np.repeat(bases, lengths[part]) + columns.list_codes[own]
            listed = (slots, columns.list_rows[own], starts - starts[0])
            rows = sp.csc_array(listed, (n_rows, len(bases))).tocsr()
            return rows.indptr.astype(np.int64), rows.data
        codes = np.ascontiguousarray(columns.spread[part].T)
        unusual = codes != columns.usual[part]
        return offsets(np.count_nonzero(unusual, axis=1)), (codes + bases)[unusual]

    starts, entries = zip(*parallel_map(transposed, range(len(firsts) - 1), threads), strict=True)
    shifts = offsets([len(part) for part in entries])[:-1, None]
    return Panels(firsts, np.array(starts) + shifts, np.concatenate(entries))


def make_pool(columns: Columns, panels: Panels, max_leaves: int) -> Pool:
    length, n_panels = HEAD * int(columns.starts[-1]), len(panels.starts)
    count = max(3, min(max_leaves + 2, _POOL_BYTES // (8 * length)))
    return Pool(
        aligned_empty(count * length, np.float64).reshape(count, length),
        np.zeros((count, n_panels, HEAD)),
        np.ones((count, len(columns.usual)), np.bool_),
        np.arange(count),
        np.ones((2, len(columns.usual)), np.bool_),
        np.zeros((2, n_panels), SPAN),
        np.eye(HEAD),
        np.zeros(1, _PLAN),
        np.zeros(n_panels, GROUPS),
        np.empty((n_panels, 256 * HEAD)),
        np.arange(256),
    )


@jit(inline=True)
def _sum_rows(
    growth: Growth,
    span: np.record,
    starts: np.ndarray,
    entries: np.ndarray,
    units: np.ndarray,
    bins: np.ndarray,
) -> tuple[float, float]:
    rows, whole = growth.rows, zeros(bins, 32)
    one, by_weight, by_sum = load(units, 0, 32), load(units, 4, 32), load(units, 8, 32)
    for at in range(span.start, span.end):
        if at + _AHEAD < span.end:
            prefetch(entries, item(starts, item(rows, at + _AHEAD)))
        row = item(rows, at)
        weight = item(growth.weights, row)
        head = multiply_add(by_weight, weight, one)
        head = multiply_add(by_sum, weight * item(growth.targets, row), head)
        whole = whole + head
        for entry in range(item(starts, row), item(starts, row + 1)):
            slot = HEAD * item(entries, entry)
            store(bins, slot, load(bins, slot, 32) + head)
    return whole


@jit
def survey(
    growth: Growth, columns: Columns, rules: Rules, panels: Panels, pool: Pool, panel: int
) -> None:
    """Make one panel's histograms for the fresh nodes, and find the best split of each in it."""
    counters, plan = growth.counters[0], pool.plan[0]
    first, last = panels.firsts[panel], panels.firsts[panel + 1]
    small = growth.spans[counters.fresh + plan.small].inherited
    parent = growth.spans[counters.nodes - 1 - plan.small].inherited
    for turn in range(counters.nodes - counters.fresh):
        child = turn ^ plan.small
        span, found = growth.spans[counters.fresh + child], pool.found[child, panel]
        bins, alive = pool.histograms[span.inherited], pool.alive[span.inherited]
        whole, subtracts = pool.wholes[span.inherited, panel], turn & plan.subtracts
        if subtracts:
            store(whole, 0, load(whole, 0, 32) - load(pool.wholes[small, panel], 0, 32))
        else:
            for column in range(first, last):
                alive[column] = pool.alive[parent, column] | (plan.subtracts == 0)
            for slot in range(columns.starts[first], columns.starts[last]):
                store(bins, HEAD * slot, zeros(bins, 32))
            sums = _sum_rows(growth, span, panels.starts[panel], panels.entries, pool.units, bins)
            store(whole, 0, sums)
        unsplit = whole[2] * whole[2] / (whole[1] + rules.l2)
        if rules.monotonic:
            unsplit = bounded(whole[2], whole[1] + rules.l2, span)[1]
        bar, found.column, sibling = first_bar(unsplit, rules), NO_SPLIT, pool.histograms[small]
        for column in range(first, last):
            if not alive[column]:
                continue
            start, end = HEAD * columns.starts[column], HEAD * columns.starts[column + 1]
            usual = start + HEAD * columns.usual[column]
            if subtracts:
                for at in range(start, end, HEAD):
                    store(bins, at, load(bins, at, 32) - load(sibling, at, 32))
            else:
                rest = load(whole, 0, 32)
                for at in range(start, end, HEAD):
                    rest = rest - load(bins, at, 32)
                store(bins, usual, rest)
            alive[column] = whole[0] - bins[usual] >= rules.min_leaf
            if not (alive[column] & pool.drawn[child, column] & may_split(span, rules)):
                continue
            swept, count, kind = bins, (end - start) >> 2, columns.kinds[column]
            regroups = (kind == CATEGORY) | (rules.max_thresholds < UNLIMITED)
            if regroups:
                histogram = Histogram(bins, start, count, np.int64(HEAD), whole)
                swept, start, chance = pool.regrouped[panel], 0, chance_of(counters, span, column)
                count = regroup(histogram, kind, rules, chance, pool.groups[panel], swept)
            score, cut, missing_left, pivot = best_cut(
                swept, start, count, whole, rules, bar, span, kind
            )
            if cut:
                bar, found.gain, found.column = score * (1 + TIE), score - unsplit, column
                found.missing_left, found.pivot, above = missing_left, pivot, cut + 1
                while above < count and swept[start + HEAD * above] == 0:
                    above += 1
                found.below, found.above = cut, above * (above < count)
                if regroups:
                    place_cut(pool.groups[panel], cut, kind, pool.codes, found)


@jit(inline=True)
def _prepare(growth: Growth, rules: Rules, pool: Pool) -> int:
    """Give the fresh nodes their histograms and columns. Says how many rows will be summed."""
    counters, plan, order = growth.counters[0], pool.plan[0], growth.order
    first, last = growth.spans[counters.fresh], growth.spans[counters.nodes - 1]
    if counters.fresh == 0:
        plan.free, first.inherited = len(pool.free), -1
        for place in range(plan.free):
            pool.free[place] = plan.free - 1 - place
    plan.small = last.end - last.start < first.end - first.start
    plan.subtracts, size = first.inherited >= 0, 0
    for child in range(counters.nodes - counters.fresh):
        span = growth.spans[counters.fresh + child]
        if child == plan.small or not plan.subtracts:
            plan.free -= 1
            span.inherited = pool.free[plan.free]
            size += span.end - span.start
        for place in range(len(order) * (rules.max_features < len(order))):
            pick = place + draw(counters, len(order) - place)
            order[pick], order[place] = order[place], order[pick]
            pool.drawn[child, order[place]] = place < rules.max_features
    return size


@jit(inline=True)
def search_panels(
    growth: Growth, columns: Columns, rules: Rules, space: tuple[Panels, Pool]
) -> int:
    """Search the fresh nodes, and say about how many entries that read.

    A large job returns WANTS_THREADS instead. The caller surveys the panels and calls again.
    """
    panels, pool = space
    counters, plan, work = growth.counters[0], pool.plan[0], 0
    first, last = growth.spans[counters.fresh], growth.spans[counters.nodes - 1]
    if not plan.surveyed:
        if not (may_split(first, rules) | may_split(last, rules)):
            if counters.fresh > 0 and first.inherited >= 0:
                pool.free[plan.free] = first.inherited
                plan.free += 1
            return 0
        work = _prepare(growth, rules, pool) * len(panels.entries) // len(growth.rows)
        work += pool.histograms.shape[1]
        if work >= plan.share_from:
            plan.surveyed = True
            return WANTS_THREADS
        for panel in range(len(panels.starts)):
            survey(growth, columns, rules, panels, pool, panel)
    plan.surveyed = False
    for child in range(counters.nodes - counters.fresh):
        span = growth.spans[counters.fresh + child]
        for panel in range(len(panels.starts)):
            found = pool.found[child, panel]
            if found.column >= 0 and found.gain > span.gain * (1 + 100 * TIE):
                span.gain, span.column, span.below = found.gain, found.column, found.below
                span.above, span.missing_left = found.above, found.missing_left
                span.pivot = found.pivot
        if span.column == NO_SPLIT or plan.free < 2:
            pool.free[plan.free], span.inherited = span.inherited, -1
            plan.free += 1
    return work
