"""A matrix as compiled loops read it: a list of lines, either its rows or its columns.

They keep the input's own number type, and all sums are taken in float64. A dense matrix is one
whose lines need no indices, so each loop is written once.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import jit

SUMS = ("reassoc", "contract")
_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)
_AHEAD = 256  # entries of the next line to prefetch

Entry = int | np.integer  # unsigned, where it indexes


class Lines(NamedTuple):
    """Line i is `values[starts[i]:stops[i]]`, at those `indices`, or at 0, 1, ... if None."""

    values: np.ndarray
    indices: Any
    starts: np.ndarray
    stops: np.ndarray

    def chosen(self, which: np.ndarray) -> "Lines":
        return Lines(self.values, self.indices, self.starts[which], self.stops[which])

    def entries(self) -> int:
        return int(self.stops.sum() - self.starts.sum())


@jit(inline=True)
def prefetch(values: np.ndarray, indices: np.ndarray | None, start: Entry, stop: Entry) -> None:
    """Start loading the head of a line. The processor cannot foresee a random order."""
    first = np.int64(start)
    for entry in range(first, min(np.int64(stop), first + _AHEAD), 16):
        simd.prefetch(values, entry)
        if indices is not None:
            simd.prefetch(indices, entry)


@jit(inline=True)
def position(indices: np.ndarray | None, start: Entry, entry: Entry) -> Entry:
    """Where along its line an entry lies."""
    if indices is None:
        return entry - start
    return np.uint64(indices[entry])


@jit(inline=True)
def length(lines: Lines, line: int) -> Any:
    return np.int64(lines.stops[line] - lines.starts[line])


@jit(inline=True, fastmath=SUMS)
def dot(lines: Lines, line: int, vector: np.ndarray) -> float:
    return _dot(lines.values, lines.indices, lines.starts[line], lines.stops[line], vector)


@jit(inline=True, fastmath=SUMS)
def _dot(
    values: np.ndarray, indices: np.ndarray | None, start: Entry, stop: Entry, vector: np.ndarray
) -> float:
    if indices is not None:
        return _sparse_dot(values, indices, start, stop, vector)
    total = 0.0
    for entry in range(start, stop):
        total += values[entry] * vector[entry - start]
    return total


@jit(inline=True, fastmath=("contract",))
def _sparse_dot(
    values: np.ndarray, indices: np.ndarray, start: Entry, stop: Entry, vector: np.ndarray
) -> float:
    """Split by hand. Free to reorder, LLVM would use gathers, which take up to thrice as long."""
    first = second = third = fourth = 0.0
    while start + _FOUR <= stop:
        first += values[start] * vector[indices[start]]
        second += values[start + _ONE] * vector[indices[start + _ONE]]
        third += values[start + _TWO] * vector[indices[start + _TWO]]
        fourth += values[start + _THREE] * vector[indices[start + _THREE]]
        start += _FOUR
    for entry in range(start, stop):
        first += values[entry] * vector[indices[entry]]
    return (first + second) + (third + fourth)


@jit(inline=True, fastmath=SUMS)
def add(lines: Lines, line: int, factor: float, vector: np.ndarray) -> None:
    start = lines.starts[line]
    for entry in range(start, lines.stops[line]):
        vector[position(lines.indices, start, entry)] += factor * lines.values[entry]


@jit(inline=True)
def shuffle(items: np.ndarray, count: int, seed: np.ndarray) -> None:
    """Permute `items[:count]` with a linear congruential generator, whose state is `seed[0]`."""
    state = seed[0]
    for last in range(count - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        items[last], items[other] = items[other], items[last]
    seed[0] = state
