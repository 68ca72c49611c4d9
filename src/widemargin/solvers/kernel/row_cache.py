"""Kernel rows kept within a byte budget, for kernels that are dear to compute.

A row is computed only once its variable has moved. Rows span the cache's columns: all variables at
first. Under memory pressure the columns narrow to the active variables, so that more rows fit.
"""

import functools
from collections.abc import Callable

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.copying import gather
from widemargin.kernels.compute.evaluator import Columns, Evaluator, Points
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.runtime.threads import parallel_map, spans
from widemargin.solvers.kernel.rows import RecomputedRows, add_rows

FEWEST_ROWS = 16  # a smaller cache is not worth keeping
_READ_VALUES = 1 << 20  # cached values that one task adds up
_SHORTEST_READ = 2048  # values in a row; memory is slow to start on each
_MOST_AT_ONCE = 256  # new rows in one pass
_NARROW_AT = 0.7  # share of the columns still active
_LARGEST_BLOCK = 4 << 20  # bytes; gathering a larger one from the rows costs more than it saves

RowSource = Callable[[Points, np.ndarray, np.ndarray, int], None]  # as `tiles.write_rows`


class CachedRows(RecomputedRows):
    def __init__(
        self,
        evaluator: Evaluator,
        points: Points,
        threads: int,
        budget: int,
        variables: int = 0,
        source: RowSource | None = None,
    ) -> None:
        """`source` gives rows against all the points, if the caller has a cheaper way to them."""
        super().__init__(evaluator, points, threads, min(budget // 8, _LARGEST_BLOCK), variables)
        count, budget = len(points), max(budget - self._buffer.nbytes, budget // 2)
        laid_out = evaluator.column_bytes * count
        self._lays_out = laid_out <= budget // 4
        budget -= laid_out * self._lays_out
        # Untouched pages cost nothing, so memory grows only with the rows that are stored.
        self._table = np.empty(
            min(count * count, budget // evaluator.dtype.itemsize), evaluator.dtype
        )
        self.slots = np.empty(count, np.int64)
        self._clock, self._filled = 0, 0
        self._start_over(np.arange(count), source)

    def admissions(self) -> int:
        """Few at a time, since a violator found early often ends up no support vector."""
        return min(max(128, self._filled // 8), _MOST_AT_ONCE, 16 + len(self.points) // 12)

    def restrict(self, active: np.ndarray) -> None:
        places = self._places[active]
        if places.min() < 0:
            self._start_over(active)
        elif self._filled == len(self._owners) and len(active) < _NARROW_AT * len(self._columns):
            self._narrow(active, places)

    def block(self, working: np.ndarray) -> np.ndarray:
        size, slots, places = len(working), self.slots[working], self._places[working]
        if places.min() < 0:
            return super().block(working)
        square, evaluator = self._square(size), self.evaluator
        stride, buffer = len(self._columns), self._buffer
        parallel_map(
            lambda part: gather(
                self._table, stride, slots[part], places, buffer[part.start * size :]
            ),
            spans(size, max(1, 2 * _READ_VALUES // stride)),
            self.threads,
        )
        missing = np.flatnonzero(slots < 0)
        if len(missing):
            points = self.points[working[missing]]
            others = points if evaluator.symmetric else self.points[working]
            fresh = np.empty((len(points), len(others)), evaluator.dtype)
            tiles.fill_block(evaluator, points, others, fresh, self.threads)
            if evaluator.symmetric:
                _complete(self._buffer, size, missing, fresh.reshape(-1))
            else:
                square[missing] = fresh
        self._clock += 1
        self._last_used[slots[slots >= 0]] = self._clock
        return self._buffer

    def product(self, wanted: np.ndarray, changed: np.ndarray, change: np.ndarray) -> np.ndarray:
        places = self._places[wanted]
        if places.min() < 0:
            return super().product(wanted, changed, change)
        out = np.zeros(len(self._columns))
        missing = self.slots[changed] < 0
        self._clock += 1
        self._add(changed[~missing], change[~missing], out)
        changed, change = changed[missing], change[missing]
        for part in spans(len(changed), min(_MOST_AT_ONCE, len(self._owners))):
            rows = changed[part]
            self._make_room(rows)
            starts = self.slots[rows] * len(self._columns)
            self._source(self.points[rows], self._table, starts, self.threads)
            self._add(rows, change[part], out)
        return out[places]

    def _add(self, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
        """out += weights @ K[rows, columns], for rows that are cached."""
        if len(rows) == 0:
            return
        slots, stride = self.slots[rows], len(self._columns)
        self._last_used[slots] = self._clock
        parallel_map(
            lambda part: add_rows(self._table, stride, slots, weights, part.start, out[part]),
            spans(stride, max(_SHORTEST_READ, _READ_VALUES // len(rows))),
            self.threads,
        )

    def _make_room(self, rows: np.ndarray) -> None:
        """Give these rows the slots that are empty, or else the least recently used."""
        if self._filled + len(rows) <= len(self._owners):
            slots = np.arange(self._filled, self._filled + len(rows))
        else:
            slots = np.argsort(self._last_used, kind="stable")[: len(rows)]
            evicted = self._owners[slots]
            self.slots[evicted[evicted >= 0]] = -1
        self._filled = min(self._filled + len(rows), len(self._owners))
        self._owners[slots], self.slots[rows] = rows, slots

    def _start_over(self, columns: np.ndarray, source: RowSource | None = None) -> None:
        self._columns, self.is_narrowed = columns, len(columns) < len(self.points)
        if source is None:
            evaluator, points = self.evaluator, self.points[columns]
            ready = evaluator.columns(points) if self._lays_out else Columns(evaluator, points)
            source = functools.partial(tiles.write_rows, ready)
        self._source = source
        self._places = np.full(len(self.points), -1)
        self._places[columns] = np.arange(len(columns))
        capacity = min(len(self.points), len(self._table) // len(columns))
        self._owners = np.full(capacity, -1)
        self._last_used = np.full(capacity, -1)
        self._filled = 0
        self.slots[:] = -1

    def _narrow(self, active: np.ndarray, places: np.ndarray) -> None:
        """Keep the active rows and columns. Values only move down, so no copy is needed."""
        kept = np.flatnonzero(np.isin(self._owners, active))
        owners, last_used = self._owners[kept], self._last_used[kept]
        gather(self._table, len(self._columns), kept, places, self._table)
        del self._source  # before its successor is made
        self._start_over(active)
        self._make_room(owners)
        self._last_used[: len(kept)] = last_used


@jit
def _complete(block: np.ndarray, size: int, missing: np.ndarray, among: np.ndarray) -> None:
    """Fill the missing rows from the others' columns, and from their values among themselves."""
    for j in range(size):
        for k in range(len(missing)):
            block[item(missing, k) * size + j] = item(block, j * size + item(missing, k))
    for k in range(len(missing)):
        for j in range(len(missing)):
            block[item(missing, k) * size + item(missing, j)] = item(among, k * len(missing) + j)
