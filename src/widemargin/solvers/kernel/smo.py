"""The inner solver: two-variable steps on a working set whose kernel block is at hand.

Each step raises the variable i of smallest gradient and lowers the partner j that gains most,
(g_j - g_i)^2 / (K_ii + K_jj - 2 K_ij). Fan, Chen and Lin, "Working set selection using second order
information for training support vector machines", JMLR 2005.

The local gradient has the block's precision, for full vectors. It is held relative to the middle
of its range, so its rounding error shrinks with the violation. Variables are always float64.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute.square import Square, row_start
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import (
    Vector,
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
from widemargin.solvers.kernel.problem import Point

_BYTES = 64
OVERHANG = 16  # values that a vector may read past the end of a row
_CHECK_EVERY = 8  # steps, of which one looks for the best partner in any case
ONE_GROUP = np.empty(0, np.bool_)


class LazyRows(NamedTuple):
    """A working set's block, gathered from a square row by row, as steps come to need it.

    Attributes:
        members: Each variable's place in the square. If all are members, the block is the square.
        starts: Where each variable's row is in the block, or -1. Last, where the next one goes.
    """

    square: Square
    members: np.ndarray
    starts: np.ndarray


class Adaptive(NamedTuple):
    """Steps that suit the likeness of their two rows, 2 K_ij / (K_ii + K_jj).

    Attributes:
        overshoot: A step goes past the minimum on its line by this share, times the likeness. That
            damps the zigzag among like rows, as in successive over-relaxation. It is below 1.
        unlike: While the likeness of recent best partners is below this, as under a narrow kernel,
            most steps take the worst violator for j. It is nearly as good, and saves a pass.
    """

    overshoot: float
    unlike: float


def optimise(
    block: np.ndarray,
    point: Point,
    tolerance: float,
    max_steps: int,
    second_group: np.ndarray = ONE_GROUP,
) -> int:
    """Improve `beta` in place until the violation is within `tolerance`. Returns the steps taken.

    `block` is flat, and finite for `OVERHANG` values beyond its end.
    `gradient` comes relative to the middle of its range, and is left as it was.
    Two groups take their steps in turn.
    """
    work = workspace(len(point[0]), block.dtype)
    return _take_plain_steps(block, point, second_group, tolerance, max_steps, work)


@jit
def _take_plain_steps(
    block: np.ndarray,
    point: Point,
    second_group: np.ndarray,
    tolerance: float,
    max_steps: int,
    work: np.ndarray,
) -> int:
    return take_steps(block, point, second_group, tolerance, max_steps, work, None, None)


def workspace(variables: int, dtype: DTypeLike) -> np.ndarray:
    """For `take_steps` on this many variables, or fewer."""
    return aligned_empty(6 * (variables + OVERHANG), dtype)


@jit(inline=True)
def _row_start(block: np.ndarray, size: int, variable: int, lazy: LazyRows | None) -> int:
    if lazy is None:
        return variable * size
    if size == len(lazy.square.diagonal):
        return row_start(lazy.square, variable)
    if item(lazy.starts, variable) < 0:
        start, padded = item(lazy.starts, size), -(-size // OVERHANG) * OVERHANG
        source, line = row_start(lazy.square, item(lazy.members, variable)), block[start:]
        for k in range(size):
            line[k] = item(lazy.square.values, source + item(lazy.members, k))
        for k in range(size, padded):
            line[k] = 0
        lazy.starts[variable], lazy.starts[size] = start, start + padded
    return item(lazy.starts, variable)


@jit(inline=True)
def _own_value(block: np.ndarray, size: int, variable: int, lazy: LazyRows | None) -> float:
    if lazy is None:
        return item(block, variable * size + variable)
    return item(lazy.square.diagonal, item(lazy.members, variable))


@jit(internal=True)
def take_steps(
    block: np.ndarray,
    point: Point,
    second_group: np.ndarray,
    tolerance: float,
    max_steps: int,
    work: np.ndarray,
    lazy: LazyRows | None,
    adaptive: Adaptive | None,
) -> int:
    """`optimise`, for compiled callers.

    `lazy` is None, or `LazyRows`, for which `block` is the room. `adaptive` is None or `Adaptive`.
    """
    gradient, beta, lower, upper = point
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

    row_i = row_j = _row_start(block, size, 0, lazy)
    step, steps, recent_likeness = 0.0, 0, 1.0
    group, resting = 0, 0
    while resting < groups and steps < max_steps:
        group = groups - 1 - group
        rise, fall = (2 + 2 * group) * padded, (3 + 2 * group) * padded
        is_quick = False
        if adaptive is not None:
            is_quick = recent_likeness < adaptive.unlike and steps % _CHECK_EVERY != 0
        if adaptive is not None and is_quick:
            i, lowest, j, violation = _update_for_both(
                block, row_i, row_j, step, work, padded, rise
            )
            row_i = _row_start(block, size, i, lazy)
        else:
            i, lowest = _update(block, row_i, row_j, step, work, padded, rise)
            row_i = _row_start(block, size, i, lazy)
            j, violation = _best_partner(block, row_i, i, lowest, work, padded, fall)
        if not violation > tolerance:
            step, resting = 0.0, resting + 1
            continue
        row_j = _row_start(block, size, j, lazy)

        both = (0.0 + item(work, diagonal + i)) + item(work, diagonal + j)
        bend, pull = both - 2.0 * item(block, row_i + j), 0.0 + (item(work, j) - lowest)
        if adaptive is not None:
            likeness = 1.0 if bend <= 0 else 1 - bend / both if bend < both else 0.0
            pull *= 1 + adaptive.overshoot * likeness
            if not is_quick:
                recent_likeness += (likeness - recent_likeness) / 8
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


@jit(inline=True)
def _update(
    block: np.ndarray, row_i: int, row_j: int, step: float, work: np.ndarray, padded: int, rise: int
) -> tuple[int, float]:
    """Apply the last step to the gradient. Gives the next i, and its gradient."""
    zero = zeros(work, _BYTES)
    best, best_place, place = zero + np.inf, zero, lane_numbers(zero)
    for k in range(0, padded, lane_count(zero)):
        g = _moved_gradient(block, row_i, row_j, step, work, k) + load(work, rise + k, _BYTES)
        best_place = if_less(g, best, place, best_place)
        best = minimum(g, best)
        place = place + lane_count(zero)
    lowest = smallest(best)
    return int(smallest(if_less(lowest, best, padded, best_place))), lowest


@jit(inline=True)
def _update_for_both(
    block: np.ndarray, row_i: int, row_j: int, step: float, work: np.ndarray, padded: int, rise: int
) -> tuple[int, float, int, float]:
    """The same, and then the worst violator among those that can fall, and the violation."""
    zero = zeros(work, _BYTES)
    low, low_place, high, high_place = zero + np.inf, zero, zero - np.inf, zero
    place = lane_numbers(zero)
    for k in range(0, padded, lane_count(zero)):
        g = _moved_gradient(block, row_i, row_j, step, work, k)
        rising, falling = (
            g + load(work, rise + k, _BYTES),
            g + load(work, rise + padded + k, _BYTES),
        )
        low_place, low = if_less(rising, low, place, low_place), minimum(rising, low)
        high_place, high = if_less(high, falling, place, high_place), maximum(falling, high)
        place = place + lane_count(zero)
    lowest, highest = smallest(low), largest(high)
    i = int(smallest(if_less(lowest, low, padded, low_place)))
    return i, lowest, int(smallest(if_less(high, highest, padded, high_place))), highest - lowest


@jit(inline=True)
def _moved_gradient(
    block: np.ndarray, row_i: int, row_j: int, step: float, work: np.ndarray, k: int
) -> Vector:
    change = load(block, row_i + k, _BYTES) - load(block, row_j + k, _BYTES)
    g = multiply_add(change, step, load(work, k, _BYTES))
    store(work, k, g)
    return g


@jit(inline=True)
def _best_partner(
    block: np.ndarray, row_i: int, i: int, lowest: float, work: np.ndarray, padded: int, fall: int
) -> tuple[int, float]:
    """The j that gains most, and the violation, which is zero if none gains."""
    zero, own = zeros(work, _BYTES), item(work, padded + i)
    flat = 1e-24 if work.itemsize == 4 else 1e-200  # stands in for no curvature
    best, best_place, place, violation = zero, zero, lane_numbers(zero), zero
    for k in range(0, padded, lane_count(zero)):
        slope = maximum(load(work, k, _BYTES) - lowest + load(work, fall + k, _BYTES), 0)
        violation = maximum(slope, violation)
        sums = load(work, padded + k, _BYTES) + own
        curvature = multiply_add(load(block, row_i + k, _BYTES), -2, sums)
        gain = slope * slope / maximum(curvature, flat)
        best_place = if_less(best, gain, place, best_place)
        best = maximum(gain, best)
        place = place + lane_count(zero)
    highest = largest(best)
    if not highest > 0:
        return 0, largest(zero)
    return int(smallest(if_less(best, highest, padded, best_place))), largest(violation)
