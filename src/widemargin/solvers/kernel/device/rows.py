"""One program's kernel values on the device, and its cache of rows.

The array API cannot assign through an array of positions, so the cache is a ring: new rows are
written side by side, over the oldest. The host keeps the list of what is where.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin.kernels.on_device import Resident
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.kernel.rows import SMALLEST_WORKING_SET, RecomputedRows
from widemargin.solvers.kernel.smo import OVERHANG

# Rounds fall steeply as the working set nears the number of free variables. Pinned memory comes in
# powers of two, which this block and its overhang just fit.
LARGEST_WORKING_SET = 4032


class DeviceRows(RecomputedRows):
    def __init__(self, resident: Resident, rows: np.ndarray, budget: int, variables: int) -> None:
        self.evaluator: Any = resident.kernel
        self._kernel, self._device = resident.kernel, resident.kernel.device
        self._rows, dtype, count = resident.subset(rows), resident.kernel.dtype, len(rows)
        fitting = max(SMALLEST_WORKING_SET, math.isqrt(budget // (16 * dtype.itemsize)))
        self.largest = min(variables, fitting, LARGEST_WORKING_SET)
        self._buffer = self._device.host_buffer(self.largest**2 + OVERHANG, dtype)
        self._tile_rows = self._kernel.tile_rows(count, budget)
        copied = 0 if self._rows is resident.rows else self._kernel.width
        capacity = int(np.clip(0.75 * budget // (count * dtype.itemsize) - copied, 0, count))
        self._table = self._device.empty((capacity, count), dtype)
        self._slots, self._owners, self._next = np.full(count, -1), np.full(capacity, -1), 0

    def block(self, working: np.ndarray) -> np.ndarray:
        device = self._device
        points = device.take(self._rows, device.upload(working))
        device.download(self._kernel.block(points, points), self._square(len(working)))
        return self._buffer

    def scores(self, changed: np.ndarray, change: np.ndarray) -> Any:
        """change @ K[changed, :], left on the device. No row is named twice.

        The sums are in float64: in float32 their error outgrows that of the values themselves.
        """
        return functools.reduce(operator.iadd, self._tile_scores(changed, change))

    def _tile_scores(self, changed: np.ndarray, change: np.ndarray) -> Iterator[Any]:
        device, is_new = self._device, self._slots[changed] < 0
        old, new = changed[~is_new], changed[is_new]
        places = device.upload(np.concatenate([self._slots[old], new]))
        weights = np.concatenate([change[~is_new], change[is_new]])
        weights = device.upload(weights.astype(device.widest))
        for part in spans(len(old), self._tile_rows):  # before any of them is overwritten
            yield weights[part] @ device.cast(device.take(self._table, places[part]), device.widest)
        for part in spans(len(new), self._tile_rows):
            checkpoint()
            own = slice(len(old) + part.start, len(old) + part.stop)
            tile = self._kernel.block(device.take(self._rows, places[own]), self._rows)
            self._keep(new[part], tile)
            yield weights[own] @ device.cast(tile, device.widest)

    def _keep(self, rows: np.ndarray, tile: Any) -> None:
        count = min(len(rows), len(self._owners))
        if count == 0:
            return
        start = self._next if self._next + count <= len(self._owners) else 0
        self._next = start + count
        evicted = self._owners[start : self._next]
        self._slots[evicted[evicted >= 0]] = -1
        self._owners[start : self._next] = rows[:count]
        self._slots[rows[:count]] = np.arange(start, self._next)
        self._table[start : self._next, :] = tile[:count, :]
