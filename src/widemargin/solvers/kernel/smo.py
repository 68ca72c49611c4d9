"""The inner solver: two-variable steps on a working set whose kernel block is at hand.

Each step raises the variable i of smallest gradient and lowers the partner j that gains most,
(g_j - g_i)^2 / (K_ii + K_jj - 2 K_ij). Fan, Chen and Lin, "Working set selection using second order
information for training support vector machines", JMLR 2005.

The local gradient has the block's precision, for full vectors. It is held relative to the middle
of its range, so its rounding error shrinks with the violation. Variables are always float64.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.jit import borrowing, jit
from widemargin.runtime.simd import (
    aligned_empty,
    if_less,
    item,
    lane_count,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
    zeros,
)

_BYTES = 64
OVERHANG = 16  # values that a vector may read past the end of a row
ONE_GROUP = np.empty(0, np.bool_)


class LazyRows(NamedTuple):
    """A working set's block, gathered from a square table row by row, as steps come to need it.

    Attributes:
        members: Each variable's place in the table.
        starts: Where each variable's row is in the block, or -1. Last, where the next one goes.
    """

    table: np.ndarray
    diagonal: np.ndarray
    members: np.ndarray
    starts: np.ndarray


def optimise(
    block: np.ndarray,
    gradient: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_steps: int,
    second_group: np.ndarray = ONE_GROUP,
) -> int:
    """Improve `beta` in place until the violation is within `tolerance`. Returns the steps taken.

    `block` is flat, and finite for `OVERHANG` values beyond its end.
    `gradient` comes relative to the middle of its range, and is left as it was.
    Two groups take their steps in turn.
    """
    work = workspace(len(beta), block.dtype)
    return take_steps(
        block, gradient, beta, lower, upper, second_group, tolerance, max_steps, work, None, 0.0
    )


def workspace(variables: int, dtype: Any) -> np.ndarray:
    """For `take_steps` on this many variables, or fewer."""
    return aligned_empty(6 * (variables + OVERHANG), dtype)


@borrowing
@jit(inline=True)
def _row_start(block: Any, size: int, variable: int, lazy: Any) -> int:
    if lazy is None:
        return variable * size
    if item(lazy.starts, variable) < 0:
        start, padded = item(lazy.starts, size), -(-size // OVERHANG) * OVERHANG
        source, line = item(lazy.members, variable) * len(lazy.diagonal), block[start:]
        for k in range(size):
            line[k] = item(lazy.table, source + item(lazy.members, k))
        for k in range(size, padded):
            line[k] = 0
        lazy.starts[variable], lazy.starts[size] = start, start + padded
    return item(lazy.starts, variable)


@borrowing
@jit(inline=True)
def _own_value(block: Any, size: int, variable: int, lazy: Any) -> Any:
    if lazy is None:
        return item(block, variable * size + variable)
    return item(lazy.diagonal, item(lazy.members, variable))


@borrowing
@jit
def take_steps(
    block: Any,
    gradient: Any,
    beta: Any,
    lower: Any,
    upper: Any,
    second_group: Any,
    tolerance: float,
    max_steps: int,
    work: Any,
    lazy: Any,
    overshoot: float,
) -> int:
    """`optimise`, for compiled callers. With `LazyRows`, `block` is room for the rows.

    A step goes past the minimum on its line by `overshoot`, which is below 1, times the likeness of
    its two rows. That damps the zigzag among like rows, as in successive over-relaxation.
    """
    # `work` holds the gradient, the diagonal, and for each group two masks that are added to the
    # gradient: zero where a variable can rise or fall, elsewhere an infinity that loses to all.
    size, padded = len(beta), -(-len(beta) // OVERHANG) * OVERHANG
    diagonal, groups = padded, 2 if len(second_group) else 1
    for k in range(padded):
        work[k] = item(gradient, k) if k < size else 0.0
        work[diagonal + k] = _own_value(block, size, k, lazy) if k < size else 0.0
        for group in range(groups):
            member = k < size and (groups == 1 or item(second_group, k) == group)
            rise = (2 + 2 * group) * padded
            work[rise + k] = 0.0 if member and item(beta, k) < item(upper, k) else np.inf
            work[rise + padded + k] = 0.0 if member and item(beta, k) > item(lower, k) else -np.inf

    zero = zeros(work, _BYTES)
    lanes = lane_count(zero)
    flat = 1e-24 if work.itemsize == 4 else 1e-200  # stands in for no curvature
    row_i = row_j = _row_start(block, size, 0, lazy)
    step, steps = 0.0, 0
    group, resting = 0, 0
    while resting < groups and steps < max_steps:
        group = groups - 1 - group
        rise, fall = (2 + 2 * group) * padded, (3 + 2 * group) * padded

        # Apply the last step to the gradient, and find the next i.
        best, best_place, place = zero + np.inf, zero, lane_numbers(zero)
        for k in range(0, padded, lanes):
            change = load(block, row_i + k, _BYTES) - load(block, row_j + k, _BYTES)
            g = multiply_add(change, step, load(work, k, _BYTES))
            store(work, k, g)
            g = g + load(work, rise + k, _BYTES)
            best_place = if_less(g, best, place, best_place)
            best = minimum(g, best)
            place = place + lanes
        lowest = smallest(best)
        i = int(smallest(if_less(lowest, best, padded, best_place)))

        best, best_place, place, violation = zero, zero, lane_numbers(zero), zero
        own, row_i = item(work, diagonal + i), _row_start(block, size, i, lazy)
        for k in range(0, padded, lanes):
            slope = maximum(load(work, k, _BYTES) - lowest + load(work, fall + k, _BYTES), 0)
            violation = maximum(slope, violation)
            sums = load(work, diagonal + k, _BYTES) + own
            curvature = multiply_add(load(block, row_i + k, _BYTES), -2, sums)
            gain = slope * slope / maximum(curvature, flat)
            best_place = if_less(best, gain, place, best_place)
            best = maximum(gain, best)
            place = place + lanes
        highest = largest(best)
        if not (largest(violation) > tolerance and highest > 0):
            step, resting = 0.0, resting + 1
            continue
        j = int(smallest(if_less(best, highest, padded, best_place)))
        row_j = _row_start(block, size, j, lazy)

        both = (0.0 + own) + item(work, diagonal + j)
        bend, pull = both - 2.0 * item(block, row_i + j), 0.0 + (item(work, j) - lowest)
        if overshoot and 0 < bend < both:
            pull *= 1 + overshoot * (1 - bend / both)
        room_i, room_j = item(upper, i) - item(beta, i), item(beta, j) - item(lower, j)
        step = room_i if room_i < room_j else room_j
        if pull < bend * step:
            step = pull / bend
        raised, lowered = item(beta, i) + step, item(beta, j) - step
        at_top = step == room_i or raised >= item(upper, i)
        at_bottom = step == room_j or lowered <= item(lower, j)
        beta[i] = item(upper, i) if at_top else raised
        beta[j] = item(lower, j) if at_bottom else lowered
        work[rise + i], work[fall + i] = np.inf if at_top else 0.0, 0.0
        work[rise + j], work[fall + j] = 0.0, -np.inf if at_bottom else 0.0
        steps, resting = steps + 1, 0
    return steps
