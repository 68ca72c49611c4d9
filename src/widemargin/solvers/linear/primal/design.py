"""The design matrix, as the sums over rows that a primal solver asks for.

Weights are (K, D): a row per output, the intercept last if there is one. Whatever belongs to the
rows of X is (K, n). Each sum runs over fixed tiles in a fixed order, so it does not depend on the
thread count, and a tile is converted only when it is read.
"""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.runtime.threads import Result, checkpoint, parallel_map, spans
from widemargin.runtime.types import Matrix, Sparse, issparse
from widemargin.solvers.linear.problem import Intercept, LinearProblem
from widemargin.solvers.numerics import lapack

TILE = 1 << 19  # values
_MOST_TASKS = 64
_SCATTER = 30  # operations of a matrix product in the time of adding to one scattered entry
_SPARSE_CALL = 3e8  # operations
_add_in_float64 = functools.partial(np.add, dtype=np.float64)


class Design:
    """The rows of a problem, multiplied in float64.

    Under a free intercept, columns that lie far from the origin are centred, which changes nothing
    but the rounding error. Of sparse columns, only those without zeros can be.
    """

    def __init__(self, problem: LinearProblem, threads: int) -> None:
        self.threads = threads
        self.dtype: np.dtype = np.dtype(np.float64)
        self.sparse = issparse(problem.X)
        self.features: int = problem.X.shape[1]
        free = problem.intercept is Intercept.FREE
        self._constant = 1.0 if free else problem.intercept_scaling
        self.width = self.features + (problem.intercept is not Intercept.NONE)
        self.penalty = np.full(self.width, float(problem.l2))
        if free:
            self.penalty[-1] = 0.0

        self._lay_out(problem.X, problem.targets.shape[1])
        self.row_cost = _row_cost(problem.X, self.width)
        self._centre: np.ndarray | None = None  # of the weights' coordinates
        self._shift: np.ndarray | None = None  # what a tile of _X still has to lose
        totals, squares = self._sum(self._moments)
        if free and (centre := self._far_centre(totals / self.rows, squares)).any():
            self._centre = self._shift = centre
            squares = self._sum(self._moments)[1]
        require_finite(squares)
        self.squares = np.append(squares, self.rows * self._constant**2)[: self.width]

    def prepared(self, dtype: DTypeLike) -> Self:
        """The same rows for many passes in `dtype`: converted once, if one copy has room."""
        other = copy.copy(self)
        other.dtype = np.dtype(dtype)
        X = self._X
        if self.sparse or (X.dtype == dtype and X.flags.c_contiguous and self._shift is None):
            return other
        if other.dtype.itemsize <= X.itemsize or X.size <= TILE:
            whole = np.empty(X.shape, dtype)
            self._each(lambda tile: np.copyto(whole[tile], other._tile(tile)))
            other._X, other._shift = whole, None
        return other

    def matrix(self) -> np.ndarray:
        """A few dense rows as one (n, D) array, in the coordinates of the weights."""
        whole = np.full((self.rows, self.width), self._constant, np.float64)
        whole[:, : self.features] = self._convert(self._X)
        return whole

    def weights(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        if self._centre is not None:
            intercept = intercept + coef @ self._centre
        return np.column_stack([coef, intercept / self._constant])[:, : self.width].copy()

    def model(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts, for the caller's own features."""
        coef, intercept = weights[:, : self.features].copy(), self._offsets(weights)
        return coef, intercept if self._centre is None else intercept - coef @ self._centre

    def subset(self, rows: np.ndarray) -> Self:
        """Some of the rows, for one output with the same weights."""
        other = copy.copy(self)
        other._lay_out(self._X if len(rows) == self.rows else self._X[rows], 1)
        return other

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """W X'."""
        coef = np.asarray(
            weights[:, : self.features], self.dtype, order="F" if self.sparse else "C"
        )
        offsets = self._offsets(weights)[:, None]
        result = np.empty((len(weights), self.rows))

        def fill(tile: slice) -> None:
            block = self._tile(tile)
            np.add((block @ coef.T).T if self.sparse else coef @ block.T, offsets, result[:, tile])

        self._each(fill)
        return result

    def correlate(self, factors: np.ndarray) -> np.ndarray:
        """A X: for each output, the sum of the rows times their factors."""

        def part(tile: slice) -> np.ndarray:
            block = factors[:, tile].astype(self.dtype, copy=False)
            if self.stored > TILE and not self.sparse and self.features >= 32:
                used = np.flatnonzero(block.any(axis=0))
                if len(used) < block.shape[1] // 2:
                    return block[:, used] @ self._convert(self._X[tile][used])
            return _times(block, self._tile(tile))

        result = np.empty((len(factors), self.width))
        result[:, : self.features] = self._sum(part)
        if self.width > self.features:
            result[:, -1] = self._constant * factors.sum(axis=1, dtype=np.float64)
        return result

    def gram_diagonals(self, factors: np.ndarray) -> np.ndarray:
        """`correlate`, with the entries of X squared."""
        features = self._sum(lambda tile: factors[:, tile] @ self._tile(tile) ** 2)
        return np.column_stack([features, self._constant**2 * factors.sum(axis=1)])[:, : self.width]

    def add_gram(
        self, total: np.ndarray, rows: np.ndarray, factors: np.ndarray, tasks: int = 1
    ) -> None:
        """Add the sum of `factors` x x' over some rows to the upper triangle of `total`."""
        count = int(len(rows) * self.row_cost / _dense_row_cost(self.width))  # as dense rows
        tasks = min(tasks, count // (2 * self.width), 4 * count * self.width // TILE)
        if tasks > 1:

            def part(span: slice) -> np.ndarray:
                subtotal = np.zeros_like(total)
                self.add_gram(subtotal, rows[span], factors[span])
                return subtotal

            parts = spans(len(rows), -(-len(rows) // (tasks - tasks % 2)))
            for subtotal in parallel_map(part, parts, self.threads):
                total += subtotal
            return
        if self.row_cost < _dense_row_cost(self.width):
            for span in spans(len(rows), int(_SPARSE_CALL / self.row_cost) + 1):
                checkpoint()
                some: Sparse = self._convert(self._X[rows[span]])
                entries = some.data, some.indices.astype(np.uint32), some.indptr.astype(np.int64)
                last = float(self._constant * (self.width > self.features))
                _add_sparse_gram(total, *entries, factors[span], last)
            return
        for sign in (1.0, -1.0):
            chosen = np.flatnonzero(sign * factors > 0)
            for span in spans(len(chosen), max(256, TILE // 4 // self.width)):
                checkpoint()
                block = self._convert(self._X[rows[chosen[span]]])
                scaled = np.empty((block.shape[0], self.width), total.dtype)
                scaled[:, : self.features] = block.toarray() if issparse(block) else block
                scaled[:, self.features :] = self._constant
                scaled *= np.sqrt(sign * factors[chosen[span], None]).astype(total.dtype)
                lapack.add_gram(total, scaled, sign)

    def _lay_out(self, X: Matrix, outputs: int) -> None:
        self._X: Any = X  # a subclass may hold a `Recomputed`
        self.rows: int = X.shape[0]
        self.stored: int = X.size  # of a sparse matrix, its entries
        values = max(TILE, (8 if self.sparse else 64) * self.features)
        tiles = spans(self.rows, min(max(values * self.rows // max(self.stored, 1), 1), 1 << 14))
        self._tasks = shared_out(tiles, 1 + self.rows // (8 * outputs))
        self._blocks = {tile.start: _sparse_rows(X, tile) for tile in tiles} if self.sparse else {}

    def _offsets(self, weights: np.ndarray) -> np.ndarray:
        return self._constant * weights[:, self.features :].sum(axis=1)

    def _tile(self, tile: slice) -> Matrix:
        return self._convert(self._blocks[tile.start] if self.sparse else self._X[tile])

    def _convert(self, block: Matrix) -> Matrix:
        if self._shift is not None and issparse(block):
            values = block.data - self._shift[block.indices]
            block = sp.csr_array((values, block.indices, block.indptr), block.shape)
        elif self._shift is not None:
            block = block - self._shift
        return block.astype(self.dtype, copy=False)

    def _each(self, visit: Callable[[slice], None]) -> None:
        fold(visit, self._tasks, self.threads, lambda first, second: None)

    def _sum(self, part: Callable[[slice], np.ndarray]) -> np.ndarray:
        return fold(part, self._tasks, self.threads)

    def _far_centre(self, means: np.ndarray, squares: np.ndarray) -> np.ndarray:
        far = means * means > 0.99 * squares / self.rows
        if not self.sparse:
            return means * far.any()
        far &= np.abs(means) > 1  # a column of ones is not worth a subtraction in every pass
        if far.any():
            far &= np.bincount(self._X.indices, minlength=self.features) == self.rows
        return means * far

    def _moments(self, tile: slice) -> np.ndarray:
        block = self._tile(tile)
        ones = np.ones(block.shape[0])
        if issparse(block):
            squares = np.bincount(block.indices, block.data**2, self.features)
        else:
            squares = np.einsum("ij,ij->j", block, block)
        return np.array([ones @ block, squares])


class Recomputed(ABC):
    """An X that is not stored. It has `shape`, `size` and `dtype`, and gives rows by index."""

    @abstractmethod
    def design(self, problem: LinearProblem, threads: int) -> Design: ...


def design_of(problem: LinearProblem, threads: int) -> Design:
    return (problem.X.design if isinstance(problem.X, Recomputed) else Design)(problem, threads)


def _row_cost(X: Matrix, width: int) -> float:
    """Of adding a row to a Hessian, in operations at a matrix product's speed."""
    if not issparse(X):
        return _dense_row_cost(width)
    lengths = np.diff(X.indptr) + 10.0
    return min(_SCATTER * float(lengths @ lengths) / (2 * len(lengths)), _dense_row_cost(width))


def _dense_row_cost(width: int) -> float:
    return (width + 60.0) ** 2


@jit
def _add_sparse_gram(
    total: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    factors: np.ndarray,
    last: float,
) -> None:
    """Each row has increasing indices, and the value `last` in the last column."""
    for row in range(len(factors)):
        stop = item(starts, row + 1)
        for entry in range(item(starts, row), stop):
            line, scale = total[item(indices, entry)], item(factors, row) * item(values, entry)
            for other in range(entry, stop):
                line[item(indices, other)] += scale * item(values, other)
            line[-1] += scale * last
        total[-1, -1] += item(factors, row) * last * last


def _sparse_rows(X: Sparse, tile: slice) -> Sparse:
    """`X[tile]` on X's own indices, which SciPy would copy. That leaves room to widen float32."""
    block = sp.csr_array((tile.stop - tile.start, X.shape[1]))
    first, last = X.indptr[tile.start], X.indptr[tile.stop]
    block.data, block.indices = X.data[first:last], X.indices[first:last]
    block.indptr = X.indptr[tile.start : tile.stop + 1] - first
    if X.dtype.itemsize >= 4:
        block.data = block.data.astype(np.float64, copy=False)
    return block


def _times(factors: np.ndarray, block: Matrix) -> np.ndarray:
    """`factors @ block`. SciPy would copy sparse rows in transposing them, as they are a view."""
    if not issparse(block):
        return factors @ block
    turned = sp.csc_array(block.shape[::-1])
    turned.data, turned.indices, turned.indptr = block.data, block.indices, block.indptr
    return (turned @ factors.T).T


def shared_out(tiles: list[slice], tasks: int) -> list[list[slice]]:
    """Runs of tiles for at most this many tasks, each of which holds one partial sum."""
    return [tiles[run] for run in spans(len(tiles), -(-len(tiles) // min(tasks, _MOST_TASKS)))]


def fold(
    visit: Callable[[slice], Result],
    tasks: list[list[slice]],
    threads: int,
    join: Callable[..., Result] = _add_in_float64,
) -> Result:
    """Visit every tile and join the results in order: by default, into a float64 sum."""

    @np.errstate(all="ignore")  # an overflow shows in the result, where it is dealt with
    def task(tiles: list[slice]) -> Result:
        result = visit(tiles[0])
        for tile in tiles[1:]:
            checkpoint()
            result = join(result, visit(tile))
        return result

    return functools.reduce(join, parallel_map(task, tasks, threads))


def require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            "The features, the targets or C are so large that their products overflow. "
            "Scale them, for example with StandardScaler."
        )
