"""Compiled copies between tables of kernel values, which are all flat arrays."""

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item


@jit
def copy_lines(
    source: np.ndarray,
    source_starts: np.ndarray,
    target: np.ndarray,
    starts: np.ndarray,
    length: int,
) -> None:
    """Copy `length` values from each start in one table to its fellow in the other."""
    for i in range(len(starts)):
        begin, line = item(source_starts, i), target[item(starts, i) : item(starts, i) + length]
        for j in range(length):
            line[j] = item(source, begin + j)


@jit
def gather(
    table: np.ndarray, stride: int, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """out = table[rows][:, columns], but for the lines whose row is negative."""
    width = len(columns)
    for i in range(len(rows)):
        start, line = item(rows, i) * stride, out[i * width : (i + 1) * width]
        if start >= 0:
            for j in range(width):
                line[j] = item(table, start + item(columns, j))


@jit
def gather_runs(
    table: np.ndarray,
    stride: int,
    rows: np.ndarray,
    columns: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    """The same, for columns that are consecutive up to each of `ends`, as a class's rows are."""
    for i in range(len(rows)):
        begin = 0
        for end in ends:
            start = item(rows, i) * stride + item(columns, begin)
            line = out[i * len(columns) + begin : i * len(columns) + end]
            for j in range(end - begin):
                line[j] = item(table, start + j)
            begin = end
