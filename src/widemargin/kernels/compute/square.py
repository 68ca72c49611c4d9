"""The kernel values among some points, held whole, for compiled code to read by row.

Where they decay with tabulated distances, a row is made when it is first asked for. Most rows of a
solved problem never are, since only those of its support vectors move the gradient.
"""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.compute import formulas, tiles
from widemargin.kernels.compute.evaluator import Distances, Evaluator, Points
from widemargin.kernels.compute.loops import LINK_BYTES
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item, lane_count, load, store, zeros


class Square(NamedTuple):
    """Row i starts at `values[i * stride]`, and may be read for a vector beyond its end."""

    values: np.ndarray
    stride: int
    diagonal: np.ndarray
    is_made: np.ndarray
    source: Distances

    @classmethod
    def of(cls, evaluator: Evaluator, points: Points, threads: int) -> "Square":
        count, dtype = len(points), evaluator.dtype
        lanes = LINK_BYTES // dtype.itemsize
        if (source := evaluator.distances(points)) is not None:
            stride = -(-count // lanes) * lanes
            values = aligned_empty(count * stride, dtype)
            return cls(values, stride, np.ones(count, dtype), np.zeros(count, bool), source)
        values = aligned_empty(count**2 + lanes, dtype)
        values[count**2 :] = 0
        whole = values[: count**2].reshape(count, count)
        tiles.fill_block(evaluator, points, points, whole, threads)
        source = Distances(np.empty(0, dtype), 0, np.empty(0, np.int64), np.empty(0, np.int64), 0.0)
        return cls(values, count, whole.diagonal().copy(), np.ones(count, bool), source)


@jit(internal=True)
def row_start(square: Square, row: int) -> int:
    """Where the row is in `values`, once it is made."""
    start = row * square.stride
    if item(square.is_made, row):
        return start
    table, stride, places, ends, scale = square.source
    begin = 0
    for end in ends:
        first = item(places, row) * stride + item(places, begin)
        run = square.values[start + begin : start + end]
        for k in range(end - begin):
            run[k] = item(table, first + k)
        begin = end
    for k in range(start + begin, start + square.stride):
        square.values[k] = 0
    for k in range(start, start + square.stride, lane_count(zeros(table, LINK_BYTES))):
        store(square.values, k, formulas.decay(load(square.values, k, LINK_BYTES), scale, 0.0, 1))
    square.is_made[row] = True
    return start
