"""Wide dense rows packed once, for the many thin products that a solver makes with them.

BLAS packs its operands anew in every call, which for a hundred rows against thousands costs a
quarter of the time. Here each vector of points becomes a panel, feature by feature, and six rows at
a time are streamed past it with their sums in registers (Goto and van de Geijn, "Anatomy of
high-performance matrix multiplication", ACM TOMS 2008). A value is summed in one order, whatever
else is computed with it.
"""

import functools
from collections.abc import Callable

import numpy as np

from widemargin.kernels.compute.formulas import Constants, Link
from widemargin.runtime.compiling.processors import target
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import (
    item,
    lane_count,
    load,
    maximum,
    multiply_add,
    prefetch,
    store,
    zeros,
)

ROWS_ABREAST = 6
_DEPTH = 256  # features in one pass, so that their part of a panel stays in the first-level cache


@functools.cache
def vector_bytes() -> int:
    """Two registers, so that twelve sums are in flight."""
    return 128 if target().has("avx512f") else 64


@jit
def pack(values: np.ndarray, rows: np.ndarray, width: int, lanes: int, panels: np.ndarray) -> None:
    """The last panel is filled up with the last row."""
    for begin in range(0, width, _DEPTH):
        for place in range(len(panels) // width):
            source = item(rows, place if place < len(rows) else len(rows) - 1) * width
            target = (place - place % lanes) * width + place % lanes
            for feature in range(begin, begin + _DEPTH if begin + _DEPTH < width else width):
                panels[target + feature * lanes] = item(values, source + feature)


@functools.cache
def packed_loop(link: Link, expanded: bool, size: int) -> Callable[..., None]:
    """The loop for one link, and for vectors of `size` bytes."""

    @jit
    def loop(
        values: np.ndarray,
        own: np.ndarray,
        rows: np.ndarray,
        panels: np.ndarray,
        panel_own: np.ndarray,
        width: int,
        first: int,
        stop: int,
        constants: Constants,
        sums: np.ndarray,
        table: np.ndarray,
        starts: np.ndarray,
    ) -> None:
        """table[starts[i] + j] = k(rows[i], point j), for j from `first`, which starts a panel.

        `rows` is filled up to a multiple of six, and `sums` has a vector for each.
        """
        scale, offset, degree, _ = constants
        zero = zeros(panels, size)
        lanes = lane_count(zero)
        step = -(-width // -(-width // _DEPTH))
        stride = -(-lanes * ROWS_ABREAST // len(rows))
        for column in range(first, stop, lanes):
            for begin in range(0, width, step):
                depth = step if begin + step < width else width - begin
                panel = column * width + begin * lanes
                ahead = panel + depth * lanes  # the next pass is fetched all through this one
                for i in range(0, len(rows), ROWS_ABREAST):
                    r0, r1 = item(rows, i) * width + begin, item(rows, i + 1) * width + begin
                    r2, r3 = item(rows, i + 2) * width + begin, item(rows, i + 3) * width + begin
                    r4, r5 = item(rows, i + 4) * width + begin, item(rows, i + 5) * width + begin
                    x0 = x1 = x2 = x3 = x4 = x5 = zero
                    for feature in range(depth):
                        prefetch(panels, ahead)
                        ahead += stride
                        b = load(panels, panel + feature * lanes, size)
                        x0 = multiply_add(b, item(values, r0 + feature), x0)
                        x1 = multiply_add(b, item(values, r1 + feature), x1)
                        x2 = multiply_add(b, item(values, r2 + feature), x2)
                        x3 = multiply_add(b, item(values, r3 + feature), x3)
                        x4 = multiply_add(b, item(values, r4 + feature), x4)
                        x5 = multiply_add(b, item(values, r5 + feature), x5)
                    at = i * lanes
                    for x in (x0, x1, x2, x3, x4, x5):
                        store(sums, at, x + load(sums, at, size) if begin else x)
                        at += lanes

            for i in range(len(starts)):
                x, at = load(sums, i * lanes, size), item(starts, i) + column
                if expanded:
                    both = load(panel_own, column, size) + item(own, item(rows, i))
                    x = maximum(0, multiply_add(x, -2, both))
                x = link(x, scale, offset, degree)
                if column + lanes <= stop:
                    store(table, at, x)
                else:
                    store(sums, i * lanes, x)
                    for lane in range(stop - column):
                        table[at + lane] = item(sums, i * lanes + lane)

    return loop
