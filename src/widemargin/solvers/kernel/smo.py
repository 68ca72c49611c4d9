"""The inner solver: two-variable steps on a working set whose kernel block is at hand.

Each step raises the variable i of smallest gradient and lowers the partner j that gains most,
(g_j - g_i)^2 / (K_ii + K_jj - 2 K_ij). Fan, Chen and Lin, "Working set selection using second order
information for training support vector machines", JMLR 2005.

The local gradient has the block's precision, for full vectors. It is held relative to the middle
of its range, so its rounding error shrinks with the violation. Variables are always float64.
"""

from typing import Any

import numpy as np

from widemargin.runtime.jit import jit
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


def optimise(
    block: np.ndarray,
    gradient: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> int:
    """Improve `beta` in place until the violation is within `tolerance`. Returns the steps taken.

    `block` is flat, and finite for `OVERHANG` values beyond its end.
    `gradient` comes relative to the middle of its range, and is left as it was.
    """
    padded = -(-len(beta) // OVERHANG) * OVERHANG
    work = aligned_empty(4 * padded, block.dtype)
    flat = 1e-24 if block.dtype == np.float32 else 1e-200  # stands in for no curvature
    return _steps(block, gradient, beta, lower, upper, tolerance, max_steps, flat, work)


@jit
def _steps(
    block: Any,
    gradient: Any,
    beta: Any,
    lower: Any,
    upper: Any,
    tolerance: float,
    max_steps: int,
    flat: float,
    work: Any,
) -> int:
    # `work` holds the gradient, the diagonal, and two masks that are added to the gradient: zero
    # where a variable can rise or fall, and an infinity that loses every comparison elsewhere.
    size, padded = len(beta), len(work) // 4
    diagonal, rise, fall = padded, 2 * padded, 3 * padded
    for k in range(padded):
        real = k < size
        work[k] = item(gradient, k) if real else 0.0
        work[diagonal + k] = item(block, k * size + k) if real else 0.0
        work[rise + k] = 0.0 if real and item(beta, k) < item(upper, k) else np.inf
        work[fall + k] = 0.0 if real and item(beta, k) > item(lower, k) else -np.inf

    zero = zeros(work, _BYTES)
    lanes = lane_count(zero)
    i, j, step, steps = 0, 0, 0.0, 0
    while True:
        # Apply the last step to the gradient, and find the next i.
        best, best_place, place = zero + np.inf, zero, lane_numbers(zero)
        for k in range(0, padded, lanes):
            change = load(block, i * size + k, _BYTES) - load(block, j * size + k, _BYTES)
            g = multiply_add(change, step, load(work, k, _BYTES))
            store(work, k, g)
            g = g + load(work, rise + k, _BYTES)
            best_place = if_less(g, best, place, best_place)
            best = minimum(g, best)
            place = place + lanes
        lowest = smallest(best)
        i = int(smallest(if_less(lowest, best, padded, best_place)))

        best, best_place, place, violation = zero, zero, lane_numbers(zero), zero
        own = item(work, diagonal + i)
        for k in range(0, padded, lanes):
            slope = maximum(load(work, k, _BYTES) - lowest + load(work, fall + k, _BYTES), 0)
            violation = maximum(slope, violation)
            sums = load(work, diagonal + k, _BYTES) + own
            curvature = multiply_add(load(block, i * size + k, _BYTES), -2, sums)
            gain = slope * slope / maximum(curvature, flat)
            best_place = if_less(best, gain, place, best_place)
            best = maximum(gain, best)
            place = place + lanes
        highest = largest(best)
        if not (largest(violation) > tolerance and highest > 0) or steps >= max_steps:
            return steps
        j = int(smallest(if_less(best, highest, padded, best_place)))

        bend = (0.0 + own) + item(work, diagonal + j) - 2.0 * item(block, i * size + j)
        room_i, room_j = item(upper, i) - item(beta, i), item(beta, j) - item(lower, j)
        step = room_i if room_i < room_j else room_j
        if item(work, j) - lowest < bend * step:
            step = (item(work, j) - lowest) / bend
        raised, lowered = item(beta, i) + step, item(beta, j) - step
        at_top = step == room_i or raised >= item(upper, i)
        at_bottom = step == room_j or lowered <= item(lower, j)
        beta[i] = item(upper, i) if at_top else raised
        beta[j] = item(lower, j) if at_bottom else lowered
        work[rise + i], work[fall + i] = np.inf if at_top else 0.0, 0.0
        work[rise + j], work[fall + j] = 0.0, -np.inf if at_bottom else 0.0
        steps += 1
