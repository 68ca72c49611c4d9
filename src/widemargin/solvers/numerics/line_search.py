"""How far to go along a descent direction of a convex function.

What a trial costs decides the method. `by_newton` is for a function that gives its value and two
derivatives in one pass, and `by_slope` for one that gives only its slope. `on_grid` is for sums
over shards, where many trials in one pass cost little more than one.
"""

import math
from collections.abc import Callable

import numpy as np

Probe = Callable[[float], tuple[float, float, float]]  # the value and two derivatives

_MOST_PROBES = 60
_LONGEST_STEP = 16.0


def by_newton(probe: Probe, slope: float, bend: float) -> float:
    """A t that nearly minimises `probe(t) + slope t + bend t^2 / 2`.

    Newton's method on the derivative, inside a bracket of its root.
    """
    start, first, _ = probe(0.0)
    first += slope
    if not -math.inf < first < 0:
        return 0.0
    low, high, t = 0.0, math.inf, 1.0
    for _ in range(_MOST_PROBES):
        value, derivative, second = probe(t)
        drop = start - value - t * (slope + t * bend / 2)
        derivative += slope + t * bend
        if abs(derivative) <= -0.02 * first and drop >= -1e-14 * abs(start):
            return t
        if derivative < 0:
            low = t
        else:
            high = t
        if low >= min(_LONGEST_STEP, 0.999 * high):
            break
        t -= derivative / (second + bend or math.nan)
        if not low < t < min(high, _LONGEST_STEP):
            t = 4 * low if high == math.inf else (low + high) / 2 if low else high / 8
    return low


def by_slope(slope: Callable[[float], float], longest: float) -> float:
    """A step length that lowers a convex function, given its derivative: 1, if that will do."""
    first = slope(0.0)
    low, at_low, high, at_high = 0.0, first, 1.0, slope(1.0)
    if 0 < at_high < -first and at_high + slope(0.5) < 0.01 * first:
        return 1.0
    while at_high < 0.3 * first and high < longest:
        low, at_low, high, at_high = high, at_high, 4 * high, slope(4 * high)
    if at_high <= 0:
        return high
    for attempt in range(_MOST_PROBES):
        length = low + (high - low) * at_low / (at_low - at_high)
        if attempt % 2 or not low < length < high:  # secants crawl where the slope turns sharply
            length = math.sqrt(low * high) if low else high / 8
        value = slope(length)
        if 0.1 * first <= value <= -1e-3 * first:
            return length
        if value < 0:
            low, at_low = length, value
        else:
            high, at_high = length, value
    return low


def on_grid(lengths: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> float:
    """Where the slope's chord crosses zero, if convexity proves that a descent."""
    rising = np.flatnonzero(~(slopes < 0))
    if not len(rising) or not rising[0]:
        return 0.0 if len(rising) else float(lengths[-1])
    low, high = rising[0] - 1, rising[0]
    share = slopes[low] / (slopes[low] - slopes[high])
    ceiling = values[low] + share * (values[high] - values[low])
    is_descent = ceiling <= values[0] + 1e-14 * abs(values[0])
    return float(
        lengths[low] + share * (lengths[high] - lengths[low]) if is_descent else lengths[low]
    )
