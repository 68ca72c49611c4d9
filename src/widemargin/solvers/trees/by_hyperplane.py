"""The search for linear splits: the best single column, and then a hyperplane that may beat it.

The node's classes are put in two groups, by 2-means on their centres. A linear SVM on the drawn
columns z, standardised over the whole data, then separates the groups:

    minimise  penalty / 2 |b|^2 + 1/2 sum_i w_i max(0, 1 - s_i (b . z_i + b0))^2

by a fixed budget of nonlinear conjugate gradients, as only the direction is needed. The penalty is
the node's total variance, so that it means the same at any depth. The threshold along that
direction is chosen like that of any column.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.memory import require_memory
from widemargin.runtime.simd import item
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.trees.bins import Columns, stored_columns
from widemargin.solvers.trees.by_column import Sample, Sweep, hand_down, pack, search_node
from widemargin.solvers.trees.cuts import HEAD, best_wide_cut
from widemargin.solvers.trees.growth import (
    HYPERPLANE,
    TIE,
    UNLIMITED,
    Growth,
    Rules,
    first_bar,
    may_split,
    partition,
)

_ITERATIONS = 20
_FEWEST_ROWS = 6
_LARGEST = 1e290  # a column beyond it would overflow sums, so it takes no part in hyperplanes
_PLANES_PER_SLICE = 64
_SUMS = ("reassoc", "contract")


class Standardised(NamedTuple):
    """The columns as `(x - centre) / scale`, with 0 for a missing value."""

    values: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


class Planes(NamedTuple):
    """The hyperplanes found since the caller last emptied this, and room to find them."""

    used: np.ndarray
    nodes: np.ndarray
    lengths: np.ndarray
    thresholds: np.ndarray
    columns: np.ndarray
    coefs: np.ndarray
    values: np.ndarray
    local: np.ndarray  # the node's rows of the drawn columns, centred, then a constant
    by_row: np.ndarray
    by_column: np.ndarray
    class_centres: np.ndarray
    class_signs: np.ndarray


def standardise(X: Matrix, features: np.ndarray, weights: np.ndarray) -> Standardised:
    job = f"split='linear' on {X.shape[0]:,} rows of {len(features):,} dense columns"
    require_memory(32 * X.shape[0] * len(features), job, "Use split='axis', or fewer columns")
    values = stored_columns(X, features).toarray() if issparse(X) else X[:, features]
    values = np.ascontiguousarray(values, np.float64)
    missing = np.isnan(values)
    values[missing] = 0
    weights = weights / weights.max()
    values[:, np.abs(values).max(axis=0) > _LARGEST] = 0
    centre = np.einsum("i,ij->j", weights, values) / np.einsum("i,ij->j", weights, ~missing)
    values -= centre
    values[missing] = 0
    reach = np.maximum(np.abs(values).max(axis=0), 1e-250)  # so that no square overflows
    values /= reach
    spread = np.sqrt(np.einsum("i,ij,ij->j", weights, values, values) / weights.sum())
    spread[spread < 1e-15] = 1  # all but constant, by weight
    return Standardised((values / spread).astype(np.float32), centre, reach * spread)


def make_planes(values: np.ndarray, max_features: int, n_classes: int) -> Planes:
    n_rows, width = len(values), max_features + 1
    return Planes(
        np.zeros(1, np.int64),
        np.empty(_PLANES_PER_SLICE, np.int64),
        np.empty(_PLANES_PER_SLICE, np.int64),
        np.empty(_PLANES_PER_SLICE),
        np.empty((_PLANES_PER_SLICE, width), np.int64),
        np.empty((_PLANES_PER_SLICE, width), np.float32),
        values,
        np.empty(n_rows * width, np.float32),
        np.empty((3, n_rows)),
        np.empty((4, width), np.float32),
        np.empty((HEAD + n_classes + 4, width), np.float32),
        np.empty(HEAD + n_classes + 4),
    )


@jit(inline=True, fastmath=_SUMS)
def _dot(a: np.ndarray, start: int, b: np.ndarray, width: int) -> float:
    result = np.float32(0)
    for j in range(width):
        result += item(a, start + j) * item(b, j)
    return result  # type: ignore[return-value]


@jit(inline=True, fastmath=_SUMS)
def _add(
    into: np.ndarray, keep: float, factor: float, a: np.ndarray, start: int, width: int
) -> None:
    """`into = keep * into + factor * a[start:]`, where `keep` of 0 also forgets a NaN."""
    for j in range(width):
        old = np.float32(keep) * item(into, j) if keep else np.float32(0)
        into[np.uint64(j)] = old + np.float32(factor) * item(a, start + j)


@jit(inline=True)
def _centre_rows(
    rows: np.ndarray, drawn: np.ndarray, stride: int, sample: Sample, planes: Planes
) -> float:
    """Fill `local` and the classes' centres. Returns the total variance."""
    local, mean, width = planes.local, planes.by_column[3], len(drawn) + 1
    for j in range(width):
        mean[j] = 0
        for lane in range(HEAD, stride):
            planes.class_centres[lane, j] = 0
    for place in range(len(rows)):
        for j in range(width - 1):
            local[place * width + j] = planes.values[rows[place], np.uint64(drawn[j])]
        _add(mean, 1.0, sample.amounts[place] / sample.whole[1], local, place * width, width - 1)
    variance = 0.0
    for place in range(len(rows)):
        row, lane, weight = local[place * width :], sample.lanes[place], sample.amounts[place]
        _add(row, 1.0, -1.0, mean, 0, width - 1)
        _add(planes.class_centres[lane], 1.0, weight / sample.whole[lane], row, 0, width - 1)
        variance += weight / sample.whole[1] * _dot(row, 0, row, width - 1)
    for place in range(len(rows)):
        local[place * width + width - 1] = np.sqrt(variance / (width - 1))
    return variance


@jit(inline=True)
def _group_classes(stride: int, width: int, whole: np.ndarray, planes: Planes) -> None:
    """Give each class a sign, and leave the difference of the groups' centres in `by_column[1]`."""
    centres, signs = planes.class_centres, planes.class_signs
    axis, middle = planes.by_column[1], planes.by_column[2]
    farthest, reach = HEAD, -1.0
    for lane in range(HEAD, stride):
        distance = whole[lane] * _dot(centres[lane], 0, centres[lane], width)
        if distance > reach:
            farthest, reach = lane, distance
    _add(axis, 0.0, 1.0, centres[farthest], 0, width)
    level = 0.0
    for _ in range(5):
        positive = 0.0
        for lane in range(HEAD, stride):
            signs[lane] = 1.0 if _dot(centres[lane], 0, axis, width) > level else -1.0
            positive += whole[lane] * (signs[lane] > 0)
        for lane in range(HEAD, stride):
            group = positive if signs[lane] > 0 else whole[1] - positive
            share, keep = whole[lane] / group if group > 0 else 0.0, 1.0 * (lane > HEAD)
            _add(axis, keep, signs[lane] * share, centres[lane], 0, width)
            _add(middle, keep, share / 2, centres[lane], 0, width)
        level = _dot(middle, 0, axis, width)


@jit(inline=True)
def _fit_svm(size: int, width: int, penalty: float, sample: Sample, planes: Planes) -> None:
    """Leave the coefficients in `by_column[0]`, and the rows' scores in `by_row[0]`."""
    coef, direction, descent = planes.by_column[0], planes.by_column[1], planes.by_column[2]
    scores, slopes, signs = planes.by_row[0], planes.by_row[1], planes.by_row[2]
    local, weights, unit = planes.local, sample.amounts, 1 / sample.whole[1]
    for j in range(width):
        coef[j] = 0
    for i in range(size):
        scores[i], signs[i] = 0.0, planes.class_signs[sample.lanes[i]]
    first = previous = 0.0
    for iteration in range(_ITERATIONS):
        _add(descent, 0.0, -penalty, coef, 0, width)
        descent[width - 1] = 0
        for i in range(size):
            if signs[i] * scores[i] < 1:
                _add(
                    descent,
                    1.0,
                    unit * weights[i] * (signs[i] - scores[i]),
                    local,
                    i * width,
                    width,
                )
        norm = _dot(descent, 0, descent, width)
        if not norm > 1e-6 * first:
            break
        first = first if iteration else norm
        _add(direction, norm / previous if iteration else 0.0, 1.0, descent, 0, width)
        previous, step = norm, 0.0
        for i in range(size):
            slopes[i] = _dot(local, i * width, direction, width)
        bend = penalty * _dot(direction, 0, direction, width - 1)
        tilt = penalty * _dot(direction, 0, coef, width - 1)
        for _ in range(3):  # Newton's method along the line
            slope, curvature = tilt + step * bend, bend + 1e-30
            for i in range(size):
                score = scores[i] + step * slopes[i]
                pull = unit * weights[i] * slopes[i] * (signs[i] * score < 1)
                slope += pull * (score - signs[i])
                curvature += pull * slopes[i]
            step -= slope / curvature
        _add(coef, 1.0, step, direction, 0, width)
        for i in range(size):
            scores[i] += step * slopes[i]


@jit(inline=True)
def _try_hyperplane(
    growth: Growth,
    node: int,
    drawn: np.ndarray,
    stride: int,
    unsplit: float,
    rules: Rules,
    space: tuple[Sample, Sweep, Planes],
) -> None:
    sample, sweep, planes = space
    span, width = growth.spans[node], len(drawn)
    rows = growth.rows[span.start : span.end]
    variance = _centre_rows(rows, drawn, stride, sample, planes)
    _group_classes(stride, width, sample.whole, planes)
    _fit_svm(len(rows), width + 1, variance / len(rows), sample, planes)
    coef, scores = planes.by_column[0], planes.by_row[0]
    for place in range(len(rows)):
        level = 128 + 64 * scores[place]  # the bins cover twice the margin
        code = int(level) if 1 < level < 255 else 255 if level >= 255 else 1
        sweep.codes[place] = growth.spare_codes[rows[place]] = code
    held = pack(len(rows), np.uint8(0), stride, np.int64(1), sample, sweep)
    bar = (unsplit + span.gain) * (1 + TIE) if span.column >= 0 else first_bar(unsplit, rules)
    score, cut, _, _ = best_wide_cut(
        sweep.packed, stride, held, sample.whole, sweep.left, sweep.right, rules, bar
    )
    if cut == 0:
        return
    cut, below, above = sweep.packed_codes[cut], -np.inf, np.inf
    for place in range(len(rows)):
        if sweep.codes[place] <= cut:
            below = scores[place] if scores[place] > below else below
        else:
            above = scores[place] if scores[place] < above else above
    slot = planes.used[0]
    planes.used[0] += 1
    shift = _dot(coef, 0, planes.by_column[3], width) - coef[width] * planes.local[width]
    planes.nodes[slot], planes.lengths[slot] = node, width
    planes.thresholds[slot] = (below + above) / 2 + shift
    for j in range(width):
        planes.columns[slot, j], planes.coefs[slot, j] = drawn[j], coef[j]
    span.gain, span.column = score - unsplit, HYPERPLANE
    span.middle = partition(
        growth.rows, growth.spare_rows, span.start, span.end, growth.spare_codes, cut, np.int64(0)
    )


@jit(inline=True)
def search_hyperplanes(
    growth: Growth, columns: Columns, rules: Rules, space: tuple[Sample, Sweep, Planes]
) -> int:
    """Search the fresh nodes. The work that it reports ends the slice when `Planes` is full."""
    counters, work = growth.counters[0], 0
    for node in range(counters.fresh, counters.nodes):
        span = growth.spans[node]
        if may_split(span, rules):
            inherited, size = span.inherited, span.end - span.start
            stride, unsplit, tried = search_node(growth, span, columns, rules, space[0], space[1])
            if tried - span.inherited > 1 and size >= _FEWEST_ROWS:
                drawn = growth.order[span.inherited : tried]
                _try_hyperplane(growth, node, drawn, stride, unsplit, rules, space)
            hand_down(span, inherited, node == counters.nodes - 1, rules)
            work += _ITERATIONS * (size + 32) * rules.max_features
    return UNLIMITED if space[2].used[0] + 2 > _PLANES_PER_SLICE else work
