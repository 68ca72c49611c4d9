"""The search for deep trees: a node draws columns, and sums a histogram for one at a time.

Its cost follows the node, not the data. Only the bins that the node's rows touch are swept, only
the classes that it holds get a lane, rows with a column's usual code are not summed, and columns
that were constant higher up are not read again.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item, load, store, zeros
from widemargin.runtime.threads import spans
from widemargin.solvers.trees.bins import CATEGORY, Columns
from widemargin.solvers.trees.bits import differing, lowest_bit
from widemargin.solvers.trees.cuts import HEAD, best_cut, best_wide_cut, bounded, entropy_score
from widemargin.solvers.trees.grouping import GROUPS, Histogram, place_cut, regroup
from widemargin.solvers.trees.growth import (
    TIE,
    UNLIMITED,
    Growth,
    Rules,
    chance_of,
    draw,
    first_bar,
    may_split,
    tying,
)

_CACHED_BYTES = 1 << 18
_SMALL_CELLS = 1 << 19  # so few codes stay in the cache in any order


class Sample(NamedTuple):
    """A node's rows, gathered once for all its columns, and indexed by their place in the node."""

    heads: np.ndarray
    lanes: np.ndarray  # where in a bin a row's `amounts` go
    amounts: np.ndarray
    whole: np.ndarray  # the sum of all bins
    lane_of_class: np.ndarray
    place_of_row: np.ndarray


class Sweep(NamedTuple):
    """One column of one node: its codes, and the bins that they touch."""

    by_row: np.ndarray  # `Columns.spread` transposed, or empty
    codes: np.ndarray
    histogram: np.ndarray  # all zero between uses, like `touched`
    touched: np.ndarray
    packed: np.ndarray
    packed_codes: np.ndarray
    left: np.ndarray
    right: np.ndarray
    groups: np.ndarray
    regrouped: np.ndarray


def row_major(columns: Columns, max_leaves: int) -> np.ndarray:
    """The codes row by row, if trees will have small nodes: all theirs then stay in the cache."""
    if max_leaves <= 64 or columns.spread.size <= _SMALL_CELLS:
        return np.empty((0, 0), np.uint8)
    by_row = np.empty(columns.spread.shape[::-1], np.uint8)
    for part in spans(len(by_row), 256):
        by_row[part] = columns.spread[:, part].T
    return by_row


def workspace(
    by_row: np.ndarray, n_rows: int, n_classes: int, n_targets: int
) -> tuple[Sample, Sweep]:
    stride = HEAD + (max(n_classes, n_targets) + 3) // 4 * 4
    histogram, packed, regrouped = (aligned_empty(256 * stride, np.float64) for _ in range(3))
    histogram[:] = 0
    whole, left, right = (aligned_empty(stride, np.float64) for _ in range(3))
    lanes, place_of_row = np.zeros((2, n_rows), np.uint32)
    heads = aligned_empty(HEAD * n_rows, np.float64).reshape(n_rows, HEAD)
    amounts = np.empty(n_rows * max(1, n_targets))
    sample = Sample(heads, lanes, amounts, whole, np.zeros(n_classes, np.int64), place_of_row)
    codes, touched = np.empty(n_rows + 64, np.uint8), np.zeros(256, np.uint8)
    spare = np.zeros(257, int), left, right, np.zeros(1, GROUPS), regrouped
    return sample, Sweep(by_row, codes, histogram, touched, packed, *spare)


@jit(inline=True)
def gather(
    growth: Growth, span: np.record, rules: Rules, sample: Sample
) -> tuple[int, float, float]:
    """Fill `sample`. Returns a bin's length, the node's score, and that of a perfect split."""
    rows, targets, whole = growth.rows, growth.targets, sample.whole
    heads, lane_of_class = sample.heads, sample.lane_of_class
    n_targets = targets.shape[1]
    for lane in range(len(whole)):
        whole[lane] = 0.0
    for label in range(growth.n_classes):
        lane_of_class[label] = 0
    used, all_weight, perfect = HEAD + n_targets, 0.0, 0.0
    origin = rows[span.start]  # targets are measured from one of their own, so no digits cancel
    size, all_sum = span.end - span.start, 0.0
    shift = targets[origin, 0] if n_targets == 1 and not rules.newton else 0.0
    for step in range(size):
        place, row = np.uint64(step), item(rows, span.start + step)
        weight, amount = growth.weights[row], 0.0
        if n_targets == 1:
            target = item(targets, row) - shift
            amount = weight * target
            perfect += amount * target
        elif n_targets == 0:
            label = growth.labels[row]
            if lane_of_class[label] == 0:
                lane_of_class[label] = used
                used += 1
            sample.lanes[place], sample.amounts[place] = lane_of_class[label], weight
            whole[np.uint64(lane_of_class[label])] += weight
            perfect += weight
        else:
            sample.lanes[place] = HEAD
            for k in range(n_targets):
                target = targets[row, k] - (0.0 if rules.newton else targets[origin, k])
                sample.amounts[step * n_targets + k] = weight * target
                whole[HEAD + k] += weight * target
                perfect += weight * target * target
        heads[place, 0], heads[place, 1], heads[place, 2], heads[place, 3] = (
            1.0,
            weight,
            amount,
            0.0,
        )
        sample.place_of_row[row] = step
        all_weight += weight
        all_sum += amount
    whole[0], whole[1], whole[2] = size, all_weight, all_sum
    whole[HEAD] += all_sum
    stride = HEAD if n_targets == 1 else (used + 3) & ~3
    if rules.entropy:
        return stride, entropy_score(whole, stride, all_weight), all_weight * stride
    if rules.monotonic:
        return stride, bounded(all_sum, all_weight + rules.l2, span)[1], perfect
    squares = 0.0
    for lane in range(HEAD, used):
        squares += whole[lane] * whole[lane]
    return stride, squares / (all_weight + rules.l2), perfect


@jit(inline=True)
def _read(
    columns: Columns, column: int, rows: np.ndarray, span: np.record, sample: Sample, sweep: Sweep
) -> None:
    """Copy the node's codes to `sweep.codes`, from wherever that is quickest."""
    codes, start, size = sweep.codes, span.start, span.end - span.start
    first, last = item(columns.list_starts, column), item(columns.list_starts, column + 1)
    home = item(columns.spread_at, column)
    if home < 0 or 0 < 3 * (last - first) < size:
        usual = item(columns.usual, column)
        for place in range(size):
            codes[np.uint64(place)] = usual
        for at in range(first, last):
            row = item(columns.list_rows, at)
            place = item(sample.place_of_row, row)  # stale, unless the node has the row there
            if place < size and item(rows, start + place) == row:
                codes[np.uint64(place)] = item(columns.list_codes, at)
        return
    source, base, step = columns.spread, home * columns.spread.shape[1], 1
    if 0 < size * sweep.by_row.shape[1] <= _CACHED_BYTES:
        source, base, step = sweep.by_row, home, sweep.by_row.shape[1]
    for place in range(size):
        codes[np.uint64(place)] = item(source, base + step * item(rows, start + place))


@jit(inline=True)
def pack(
    size: int,
    usual: int | np.integer,
    stride: int,
    n_amounts: int | np.integer,
    sample: Sample,
    sweep: Sweep,
) -> int:
    """Sum the histogram, and move bin 0 and the bins with rows to `packed`. Says how many.

    It says 0 if all rows have the usual code.
    """
    histogram, touched, codes, count = sweep.histogram, sweep.touched, sweep.packed_codes, 0
    for first in range(0, size, 64):
        bits = differing(sweep.codes, first, usual)
        if size - first < 64:
            bits &= (1 << (size - first)) - 1
        while bits:
            place = first + lowest_bit(bits)
            code = item(sweep.codes, place)
            at, touched[code] = code * stride, 1
            store(histogram, at, load(histogram, at, 32) + load(sample.heads, HEAD * place, 32))
            if stride > HEAD:
                at += item(sample.lanes, place)
                histogram[np.uint64(at)] += item(sample.amounts, place * n_amounts)
                for k in range(1, n_amounts):
                    histogram[np.uint64(at + k)] += item(sample.amounts, place * n_amounts + k)
            count += 1
            bits &= bits - 1
    if count == 0:
        return 0
    touched[usual] = has_usual = count < size
    touched[0] = 1
    held = usual_at = 0
    for word in range(4):
        bits = differing(touched, 64 * word, 0)
        while bits:
            codes[np.uint64(held)] = code = 64 * word + lowest_bit(bits)
            usual_at += held * (code == usual)
            touched[np.uint64(code)] = 0
            held += 1
            bits &= bits - 1
    for lane in range(0, stride, 4):
        rest = load(sample.whole, lane, 32)
        for kept in range(held):
            at = item(codes, kept) * stride + lane
            sums = load(histogram, at, 32)
            store(histogram, at, zeros(histogram, 32))
            store(sweep.packed, kept * stride + lane, sums)
            rest = rest - sums
        if has_usual:
            store(sweep.packed, usual_at * stride + lane, rest)
    codes[held] = 0
    return held


@jit(inline=True)
def _best_of(
    histogram: Histogram,
    kind: int,
    chance: float,
    bar: float,
    rules: Rules,
    sweep: Sweep,
    span: np.record,
) -> float:
    """Put the column's best cut in `span` and return its score, or -inf if none beats `bar`."""
    bins, first, held, stride, whole = histogram
    regroups = (kind == CATEGORY) | (rules.max_thresholds < UNLIMITED)
    if regroups:
        bins = sweep.regrouped
        held = regroup(histogram, kind, rules, chance, sweep.groups[0], bins)
    if stride == HEAD:
        score, cut, missing_left, pivot = best_cut(bins, first, held, whole, rules, bar, span, kind)
    else:
        score, cut, missing_left, pivot = best_wide_cut(
            bins, int(stride), held, whole, sweep.left, sweep.right, rules, bar
        )
    if not cut:
        return -np.inf
    span.below, span.above = sweep.packed_codes[cut], sweep.packed_codes[cut + 1]
    span.missing_left, span.pivot = missing_left, pivot
    if regroups:
        place_cut(sweep.groups[0], cut, kind, sweep.packed_codes, span)
    return score


@jit(inline=True)
def search_node(
    growth: Growth, span: np.record, columns: Columns, rules: Rules, sample: Sample, sweep: Sweep
) -> tuple[int, float, int]:
    """Put the best split in `span`, and the columns found constant at the front of `order`.

    Returns a bin's length, the node's score, and the end of the tried columns in `order`: those
    from `span.inherited` up to there vary. It is 0 if the node needs no better split.
    """
    stride, unsplit, perfect = gather(growth, span, rules, sample)
    perfect *= 1 - TIE
    if unsplit >= perfect:
        return stride, unsplit, 0
    order, n_amounts = growth.order, growth.targets.shape[1] + (growth.n_classes > 0)
    constant = tried = undrawn = span.inherited
    drawn, best = 0, 0.0
    # As in scikit-learn, constant columns count as drawn, but one that varies is always found.
    while tried < len(order) and (drawn < rules.max_features or tried == constant):
        drawn += 1
        pick = tried
        if rules.shuffle:
            pick += draw(growth.counters[0], len(order) - tried + undrawn)
            if pick >= len(order):
                undrawn -= 1
                continue
        column = order[pick]
        order[pick], order[tried] = order[tried], column
        tried += 1
        _read(columns, column, growth.rows, span, sample, sweep)
        held = pack(span.end - span.start, columns.usual[column], stride, n_amounts, sample, sweep)
        if held + (sweep.packed[0] > 0) < 3:
            order[tried - 1], order[constant] = order[constant], column
            constant += 1
            continue
        bar = first_bar(unsplit, rules)
        if span.column >= 0:
            wins_ties = (column < span.column) & (not rules.shuffle)
            bar = tying(best) if wins_ties else best * (1 + TIE)
        histogram = Histogram(sweep.packed, np.int64(0), held, stride, sample.whole)
        chance = chance_of(growth.counters[0], span, column)
        score = _best_of(histogram, columns.kinds[column], chance, bar, rules, sweep, span)
        if score > -np.inf:
            best, span.gain, span.column = score, score - unsplit, column
            if rules.shuffle & (best >= perfect):
                break
    span.inherited = constant
    return stride, unsplit, tried * (best < perfect)


@jit(inline=True)
def hand_down(span: np.record, inherited: int, is_last: bool, rules: Rules) -> None:
    """A node's constant columns stay at the front of `order` only if it is the next to be split."""
    if rules.max_leaves < UNLIMITED or not is_last:
        span.inherited = inherited


@jit(inline=True)
def search_columns(
    growth: Growth, columns: Columns, rules: Rules, space: tuple[Sample, Sweep]
) -> int:
    """Search the fresh nodes, and say about how many entries that read."""
    counters, work = growth.counters[0], 0
    for node in range(counters.fresh, counters.nodes):
        span = growth.spans[node]
        if may_split(span, rules):
            inherited = span.inherited
            search_node(growth, span, columns, rules, space[0], space[1])
            hand_down(span, inherited, node == counters.nodes - 1, rules)
            work += (span.end - span.start + 32) * rules.max_features
    return work
