"""Compiled copies between tables of kernel values, which are all flat arrays."""

from typing import Any

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item


@jit
def copy_lines(source: Any, source_starts: Any, target: Any, starts: Any, length: int) -> None:
    """Copy `length` values from each start in one table to its fellow in the other."""
    for i in range(len(starts)):
        begin, line = item(source_starts, i), target[item(starts, i) : item(starts, i) + length]
        for j in range(length):
            line[j] = item(source, begin + j)


@jit
def gather(table: Any, stride: int, rows: Any, columns: Any, out: Any) -> None:
    """out = table[rows][:, columns], but for the lines whose row is negative."""
    width = len(columns)
    for i in range(len(rows)):
        start, line = item(rows, i) * stride, out[i * width : (i + 1) * width]
        if start >= 0:
            for j in range(width):
                line[j] = item(table, start + item(columns, j))


@jit
def gather_runs(table: Any, stride: int, rows: Any, columns: Any, ends: Any, out: Any) -> None:
    """The same, for columns that are consecutive up to each of `ends`, as a class's rows are."""
    for i in range(len(rows)):
        begin = 0
        for end in ends:
            start = item(rows, i) * stride + item(columns, begin)
            line = out[i * len(columns) + begin : i * len(columns) + end]
            for j in range(end - begin):
                line[j] = item(table, start + j)
            begin = end
