"""Blocks and products of any size, cut into tiles for the thread pool.

Tiles depend on the shapes alone, so results do not depend on the number of threads.
"""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from widemargin.kernels.compute.evaluator import Columns, Evaluator, Points
from widemargin.runtime.threads import (
    Item,
    Result,
    checkpoint,
    parallel_map,
    single_threaded_blas,
    spans,
)

_SHORTEST_TASK = 150e3  # nanoseconds; handing a task to a thread takes about a third of this
_LONGEST_TASK = 30e6  # so that Ctrl-C is prompt
_GRAIN = 128  # rows; a whole number of panels


def run_tiles(
    evaluator: Evaluator, task: Callable[[Item], Result], tiles: Sequence[Item], threads: int
) -> list[Result]:
    """`parallel_map`, except that a user's function runs on one thread and keeps BLAS's."""
    with single_threaded_blas() if evaluator.concurrent else contextlib.nullcontext():
        return parallel_map(task, tiles, threads if evaluator.concurrent else 1)


def row_spans(evaluator: Evaluator, rows: int, nanoseconds_per_row: float) -> list[slice]:
    """Nearly equal spans: enough of them to share out, but none too short to be worth a thread."""
    worth = rows * nanoseconds_per_row / _SHORTEST_TASK
    count = max(
        math.ceil(rows / evaluator.largest_tile), 2 ** int(math.log2(max(1, min(worth, 4))))
    )
    return spans(rows, _GRAIN * max(1, math.ceil(rows / count / _GRAIN)))


def column_spans(evaluator: Evaluator, rows: int, columns: int) -> list[slice]:
    """Spans of columns such that a tile with this many rows is done before Ctrl-C seems slow."""
    most = _LONGEST_TASK / (evaluator.cost * max(1, rows))
    return spans(columns, _GRAIN * max(2, int(most / _GRAIN)))


def fill_block(evaluator: Evaluator, a: Points, b: Points, out: np.ndarray, threads: int) -> None:
    """Write k(a, b) to `out`, which may be a strided view or of another float type."""
    tiles = [
        (rows, columns)
        for rows in row_spans(evaluator, len(a), evaluator.cost * len(b))
        for columns in column_spans(evaluator, rows.stop - rows.start, len(b))
    ]

    def fill(tile: tuple[slice, slice]) -> None:
        target = out[tile]
        if target.flags.c_contiguous and target.dtype == evaluator.dtype:
            evaluator.block(a[tile[0]], b[tile[1]], target)
        else:
            target[...] = evaluator.new_block(a[tile[0]], b[tile[1]])

    run_tiles(evaluator, fill, tiles, threads)


def fill_gram(evaluator: Evaluator, points: Points, out: np.ndarray, threads: int) -> None:
    """Write k(points, points) to `out` from one triangle, so that it is exactly symmetric."""
    # A side that is a power of two would make the transposition evict its own cache lines.
    parts = spans(len(points), 192 if len(points) < 4096 else 448)

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        block = evaluator.new_block(points[rows], points[columns])
        if rows == columns:
            block = np.triu(block) + np.triu(block, 1).T
            np.fill_diagonal(block, evaluator.diagonal(points[rows]))
        out[rows, columns] = block
        out[columns, rows] = block.T

    tiles = [(rows, columns) for i, rows in enumerate(parts) for columns in parts[i:]]
    run_tiles(evaluator, fill, tiles, threads)


def write_rows(
    columns: Columns, rows: Points, table: np.ndarray, starts: np.ndarray, threads: int
) -> None:
    """Write k(rows, columns) into a flat table, each row from its own start."""
    evaluator = columns.evaluator
    parts = row_spans(evaluator, len(columns.points), evaluator.cost * len(rows))
    run_tiles(evaluator, lambda part: columns.write(rows, part, table, starts), parts, threads)


def product(
    evaluator: Evaluator, a: Points, b: Points, coef: np.ndarray, threads: int
) -> np.ndarray:
    """k(a, b) @ coef in float64, without ever holding the block."""
    out = np.zeros((len(a), *coef.shape[1:]))
    parts = row_spans(evaluator, len(a), evaluator.cost * len(b))
    run_tiles(evaluator, lambda p: add_product(evaluator, a[p], b, coef, out[p]), parts, threads)
    return out


def add_product(
    evaluator: Evaluator, a: Points, b: Points, coef: np.ndarray, out: np.ndarray
) -> None:
    """One task's share of a product: a tile of rows against all of b."""
    for part in column_spans(evaluator, len(a), len(b)):
        checkpoint()
        evaluator.add_product(a, b[part], coef[part], out)
