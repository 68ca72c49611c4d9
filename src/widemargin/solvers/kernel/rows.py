"""Where the solver's kernel values come from: stored whole, recomputed, or cached by row.

Variables are named by their positions in the program, in increasing order.
"""

import math

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator, Points
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item
from widemargin.solvers.kernel.smo import OVERHANG

_NO_SLOTS = np.empty(0, np.int64)
SMALLEST_WORKING_SET = 512
LARGEST_WORKING_SET = 3072
ONE_TILE = 1.5e6  # nanoseconds; each further tile would lay out all the columns again


class RecomputedRows:
    """For cheap kernels, where computing a value again is as quick as fetching it from memory.

    Attributes:
        slots: Where each row is cached, or -1. Empty where rows are not cached.
        largest: The most variables that a working set may have, for its block to fit the budget.
    """

    slots = _NO_SLOTS
    is_narrowed = False

    def __init__(
        self, evaluator: Evaluator, points: Points, threads: int, budget: int, variables: int = 0
    ) -> None:
        """`variables` is their number, where it is more than that of the points."""
        self.evaluator, self.points, self.threads = evaluator, points, threads
        fitting = min(math.isqrt(budget // evaluator.dtype.itemsize), LARGEST_WORKING_SET)
        self.largest = min(variables or len(points), max(SMALLEST_WORKING_SET, fitting))
        self._buffer = aligned_empty(self.largest**2 + OVERHANG, evaluator.dtype)

    def working_size(self, unsettled: int) -> int:
        """Room for all that are free or on the wrong side, and some to balance their moves."""
        return min(max(SMALLEST_WORKING_SET, 3 * unsettled // 128 * 64), self.largest)

    def admissions(self) -> int:
        """How many rows without a slot may enter one working set."""
        return self.largest

    def restrict(self, active: np.ndarray) -> None:
        """Learn that, for now, mostly these variables will be asked about."""

    def block(self, working: np.ndarray) -> np.ndarray:
        """K[working, working], flat and with its overhang. It lasts until the next call."""
        evaluator, points, square = self.evaluator, self.points[working], self._square(len(working))
        if square.size * evaluator.cost <= ONE_TILE and evaluator.concurrent:
            evaluator.block(points, points, square)
        else:
            tiles.fill_block(evaluator, points, points, square, self.threads)
        return self._buffer

    def product(self, wanted: np.ndarray, changed: np.ndarray, change: np.ndarray) -> np.ndarray:
        """K[wanted, changed] @ change."""
        a, b = self.points[wanted], self.points[changed]
        return tiles.product(self.evaluator, a, b, change, self.threads)

    def _square(self, size: int) -> np.ndarray:
        self._buffer[size * size : size * size + OVERHANG] = 0
        return self._buffer[: size * size].reshape(size, size)


class _Wrapper(RecomputedRows):
    def __init__(self, inner: RecomputedRows) -> None:
        self._inner, self.evaluator, self.largest = inner, inner.evaluator, inner.largest


class StoredRows(_Wrapper):
    """For programs so small that they are one working set."""

    def __init__(self, inner: RecomputedRows) -> None:
        super().__init__(inner)
        self._buffer = inner.block(np.arange(self.largest))

    def block(self, working: np.ndarray) -> np.ndarray:
        return self._buffer

    def product(self, wanted: np.ndarray, changed: np.ndarray, change: np.ndarray) -> np.ndarray:
        out = np.zeros(self.largest)
        add_rows(self._buffer, len(out), changed, change, 0, out)
        return out


class MappedRows(_Wrapper):
    """The matrix of a program with `row_of` and `ridge`. Variables of one row share its values."""

    def __init__(self, inner: RecomputedRows, row_of: np.ndarray, ridge: np.ndarray | None) -> None:
        super().__init__(inner)
        self._row_of, self._ridge = row_of, ridge

    def admissions(self) -> int:
        return self._inner.admissions()

    def restrict(self, active: np.ndarray) -> None:
        if len(self._inner.slots) and len(rows := self._distinct(active)[0]):
            self._inner.restrict(rows)
            self.slots = np.append(self._inner.slots, 0)[self._row_of]
            self.is_narrowed = self._inner.is_narrowed

    def block(self, working: np.ndarray) -> np.ndarray:
        size, rows = len(working), self._row_of[working]
        block = self._inner.block(np.where(rows < 0, max(rows.max(), 0), rows))
        square = block[: size * size].reshape(size, size)
        if rows[-1] < 0:
            square[-1] = square[:, -1] = 0
        if self._ridge is not None:
            block[: size * size : size + 1] += self._ridge[working]
        return block

    def product(self, wanted: np.ndarray, changed: np.ndarray, change: np.ndarray) -> np.ndarray:
        (rows, places), (columns, column_places) = self._distinct(wanted), self._distinct(changed)
        by_row = np.zeros(len(rows) + 1)
        if len(rows) and len(columns):
            by_column = np.bincount(column_places, change)[: len(columns)]
            by_row[:-1] = self._inner.product(rows, columns, by_column)
        if self._ridge is None:
            return by_row[places]
        own = np.zeros(len(self._row_of))
        own[changed] = change * self._ridge[changed]
        return by_row[places] + own[wanted]

    def _distinct(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their rows, and each one's place among those. One without a row comes after them all."""
        rows = self._row_of[variables]
        is_new = np.diff(rows, prepend=-2) != 0
        return rows[is_new & (rows >= 0)], np.cumsum(is_new) - 1


@jit
def add_rows(
    table: np.ndarray,
    stride: int,
    rows: np.ndarray,
    weights: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """out += weights @ table[rows, first:], in float64, four rows to each pass over `out`."""
    last = len(rows) - 1
    for k in range(0, len(rows), 4):
        r0 = item(rows, k) * stride + first
        r1 = item(rows, k + 1) * stride + first if k + 1 <= last else r0
        r2 = item(rows, k + 2) * stride + first if k + 2 <= last else r0
        r3 = item(rows, k + 3) * stride + first if k + 3 <= last else r0
        w0 = item(weights, k)
        w1 = item(weights, k + 1) if k + 1 <= last else 0.0
        w2 = item(weights, k + 2) if k + 2 <= last else 0.0
        w3 = item(weights, k + 3) if k + 3 <= last else 0.0
        for j in range(len(out)):
            pair = w0 * item(table, r0 + j) + w1 * item(table, r1 + j)
            out[j] += pair + (w2 * item(table, r2 + j) + w3 * item(table, r3 + j))
