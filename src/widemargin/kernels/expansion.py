"""Sums of kernel values over stored vectors, which is how every kernel model predicts."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator, Points, row_count
from widemargin.kernels.compute.intersection_table import IntersectionTable
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import Intersection
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import checkpoint, parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Data, Index, Matrix

_TILE_COLUMNS = 1024
_MOST_SUMS = 1 << 20  # held for one tile of queries
_TABLE_QUERIES = 1024

Finish = Callable[[np.ndarray], np.ndarray]


class Expansion:
    """For each query x and each group of vectors, sum_j coef[j] k(x, vector_j).

    Each kernel value is computed once, whatever the number of columns of `coef`. The precision is
    fixed here, so that a query's result does not depend on the others in its batch. For the
    intersection kernel with many vectors, a table replaces the kernel values.

    Args:
        vectors: Their rows; for a precomputed kernel, their positions among the training rows.
        coef: One row for each vector.
        group_sizes: The vectors are in consecutive groups of these sizes, which are summed apart.
        tiled: Compute the kernel values even where a table would be quicker.
    """

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        coef: np.ndarray,
        group_sizes: Sequence[int],
        dtype: DTypeLike,
        *,
        tiled: bool = False,
    ) -> None:
        self._arguments = (kernel, vectors, coef, group_sizes)
        self._shape = (len(group_sizes), coef.shape[1])
        self._evaluator: Evaluator | None = None
        self._table: IntersectionTable | None = None
        if len(coef) == 0:
            return
        may_tabulate = type(kernel) is Intersection and not tiled
        if may_tabulate and IntersectionTable.suits(vectors, *self._shape):
            self._table = IntersectionTable(vectors, coef, group_sizes)
            return
        self._evaluator = evaluator = kernel.bind(vectors, dtype)
        is_matrix = isinstance(kernel, Precomputed)
        self._points = evaluator.points(None, vectors) if is_matrix else evaluator.points(vectors)
        self._coef = np.ascontiguousarray(coef, np.float64 if self._shape == (1, 1) else dtype)
        self._ends = np.cumsum([0, *group_sizes]).tolist()

    def evaluate(self, X: Data, finish: Finish, threads: int) -> np.ndarray:
        """Join `finish(sums)` over tiles of X, where `sums` is (groups, queries, columns)."""
        count, evaluator = row_count(X), self._evaluator
        groups, columns = self._shape
        most = max(1, _MOST_SUMS // (groups * columns))
        if self._table is not None:
            parts = spans(count, min(most, _TABLE_QUERIES))
            with single_threaded_blas():
                results = parallel_map(lambda p: finish(self._look_up(X, p)), parts, threads)
            return np.concatenate(results)
        if evaluator is None:
            sizes = [part.stop - part.start for part in spans(count, most)]
            return np.concatenate([finish(np.zeros((groups, size, columns))) for size in sizes])
        parts = tiles.row_spans(evaluator, count, evaluator.cost * len(self._points))
        if self._shape != (1, 1):
            parts = spans(count, min(parts[0].stop, most, 512))
        results = tiles.run_tiles(evaluator, lambda p: finish(self._sums(X, p)), parts, threads)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _look_up(self, X: Data, rows: slice) -> np.ndarray:
        assert self._table is not None
        sums = self._table.sums(X[rows])
        if not np.isfinite(sums).all():
            raise _overflow(rows.start + int(np.isfinite(sums).all(axis=(0, 2)).argmin()))
        return sums

    def _sums(self, X: Data, rows: Index) -> np.ndarray:
        evaluator = self._evaluator
        assert evaluator is not None
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self._unchecked_sums(evaluator, evaluator.points(X, rows))
        if not np.isfinite(sums).all():
            lost = np.flatnonzero(~np.isfinite(sums).all(axis=(0, 2)))
            positions = np.arange(row_count(X))[rows][lost]
            if evaluator.dtype == np.float64:
                raise _overflow(positions[0])
            sums[:, lost] = Expansion(*self._arguments, np.float64, tiled=True)._sums(X, positions)
        return sums

    def _unchecked_sums(self, evaluator: Evaluator, queries: Points) -> np.ndarray:
        groups, columns = self._shape
        sums = np.zeros((groups, len(queries), columns))
        if self._shape == (1, 1):
            tiles.add_product(evaluator, queries, self._points, self._coef[:, 0], sums.reshape(-1))
            return sums
        for part, block in evaluator.blocks(queries, self._points, _TILE_COLUMNS):
            checkpoint()
            add_group_sums(sums, block, part, self._coef, self._ends)
        return sums


def add_group_sums(
    sums: np.ndarray, block: np.ndarray, part: slice, coef: np.ndarray, ends: list[int]
) -> None:
    """`block` has the kernel values of a `part` of the vectors. The arrays may be a device's."""
    for group, (start, stop) in enumerate(itertools.pairwise(ends)):
        start, stop = max(start, part.start), min(stop, part.stop)
        if start < stop:
            own = block[:, start - part.start : stop - part.start]
            sums[group, ...] += own @ coef[start:stop, :]


def _overflow(row: int) -> InputError:
    return InputError(f"Row {row} (counting from 0) is so large that the kernel overflows.")
