"""Choosing the working set: the worst violators at both ends, and the free variables just used.

Candidates are ordered by a counting sort of their gradients, in one pass and with no comparisons.
"""

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.solvers.kernel.problem import Point

_BINS = 2048


class Selector:
    """Keeps the scratch space and the last working set of one program."""

    def __init__(self, count: int) -> None:
        self._links = np.empty(2 * count + 2 * _BINS, np.int32)
        self._taken = np.zeros(count, np.bool_)
        self._last = np.empty(0, np.int64)

    def choose(
        self,
        active: np.ndarray,
        point: Point,
        low: float,
        high: float,
        size: int,
        slots: np.ndarray,
        most_uncached: int,
    ) -> np.ndarray:
        """A negative slot is an uncached row."""
        chosen = np.empty(size, np.int64)
        count = _choose(
            active, point, low, high, slots, most_uncached,
            self._last, self._links, self._taken, chosen,
        )  # fmt: skip
        self._last = chosen[:count]
        return np.sort(self._last)


@jit
def _choose(
    active: np.ndarray,
    point: Point,
    low: float,
    high: float,
    slots: np.ndarray,
    most_uncached: int,
    last: np.ndarray,
    links: np.ndarray,
    taken: np.ndarray,
    chosen: np.ndarray,
) -> int:
    gradient, beta, lower, upper = point
    # Each side has a linked list per bin: `links` holds each variable's successor on the rising
    # side, then on the falling side, then the heads of the bins, worst first.
    n = len(gradient)
    heads = 2 * n
    for k in range(2 * _BINS):
        links[heads + k] = -1
    per_unit = _BINS / (high - low)
    for k in range(len(active)):
        i = item(active, k)
        g, value = item(gradient, i), item(beta, i)
        rising = (g - low) * per_unit if value < item(upper, i) else np.inf
        falling = (high - g) * per_unit if value > item(lower, i) else np.inf
        if 0 <= rising < _BINS:
            head = heads + int(rising)
            links[i], links[head] = item(links, head), i
        if 0 <= falling < _BINS:
            head = heads + _BINS + int(falling)
            links[n + i], links[head] = item(links, head), i

    count, turn, kept_last = 0, 0, False
    rising_bin, falling_bin = 0, 0
    while count < len(chosen):
        exhausted = rising_bin == _BINS and falling_bin == _BINS
        if not kept_last and (2 * count >= len(chosen) or exhausted):
            kept_last = True
            for k in range(len(last)):
                i = item(last, k)
                free = item(lower, i) < item(beta, i) < item(upper, i)
                if free and count < len(chosen) and not item(taken, i):
                    chosen[count], taken[i] = i, True
                    count += 1
            continue
        if exhausted:
            break
        side, turn = turn, 1 - turn
        place = falling_bin if side else rising_bin
        while place < _BINS:
            head = heads + side * _BINS + place
            i = item(links, head)
            if i < 0:
                place += 1
                continue
            links[head] = item(links, side * n + i)
            uncached = len(slots) > 0 and item(slots, i) < 0
            if not item(taken, i) and (most_uncached > 0 or not uncached):
                most_uncached -= uncached
                chosen[count], taken[i] = i, True
                count += 1
                break
        rising_bin, falling_bin = (rising_bin, place) if side else (place, falling_bin)

    for k in range(count):
        taken[item(chosen, k)] = False
    return count
