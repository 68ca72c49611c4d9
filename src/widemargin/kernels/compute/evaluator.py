"""A kernel at work: bound to a data set and a precision, it computes one tile on one thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.compute.copying import copy_lines
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Data, Index, Matrix, issparse

_TILE_VALUES = 1 << 17  # a tile of float32 that stays in the second-level cache
_DIAGONAL_ROWS = 16


class Points:
    """Some rows of a prepared data set. Indexing copies no features."""

    __slots__ = ("index", "store")

    def __init__(self, store: Any, index: np.ndarray) -> None:
        self.store = store
        self.index = index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Index) -> "Points":
        return Points(self.store, self.index[which])


class Rounding(NamedTuple):
    """Estimates of the largest kernel value and of the rounding error in one.

    For a set of points these are numbers. By point they are arrays, and the geometric mean of two
    points' entries stands for the value between them.
    """

    size: Any
    error: Any

    def within_range(self, dtype: np.dtype, *magnitudes: float) -> "Rounding":
        """With infinite errors if the type lacks the range for the sizes or the `magnitudes`."""
        usable = np.isfinite(self.error).all() and (
            dtype == np.float64 or all(1e-18 < x < 1e18 for x in (np.max(self.size), *magnitudes))
        )
        return self if usable else Rounding(self.size, np.full(np.shape(self.size), np.inf))

    def largest(self) -> "Rounding":
        return Rounding(float(np.max(self.size)), float(np.max(self.error)))


class Distances(NamedTuple):
    """Points whose kernel is exp(-scale d), with each d in a flat square table.

    `places` are their rows and columns there, and are consecutive up to each of `ends`.
    """

    table: np.ndarray
    stride: int
    places: np.ndarray
    ends: np.ndarray
    scale: float


class Evaluator(ABC):
    """Computes kernel values between points, of which one side must come from the bound data.

    Attributes:
        dtype: The type of the values.
        cost: Roughly the nanoseconds that one value takes. It sizes tiles and picks strategies.
        concurrent: Whether several threads may call it at once.
        largest_tile: The most rows that either side of a tile should have.
        repeatable: Whether `columns` gives the same bits for a value, whatever is asked with it.
        symmetric: Whether k(x, z) is sure to be k(z, x). A user's values may not be.
        column_bytes: What `columns` holds for each point.
    """

    dtype: np.dtype
    cost: float
    concurrent = True
    largest_tile = 1024
    repeatable = False
    symmetric = False
    column_bytes = 0

    def points(self, X: Data, rows: Index = slice(None)) -> Points:
        """Some rows of X (a slice or positions), in whatever form `block` works on."""
        return Points(
            X, np.arange(*rows.indices(row_count(X))) if isinstance(rows, slice) else rows
        )

    def columns(self, points: Points) -> "Columns":
        """The same points, laid out for many rows to be computed against them."""
        return Columns(self, points)

    def distances(self, points: Points) -> Distances | None:
        """The table from which these points' kernel values decay, if there is one."""
        return None

    @abstractmethod
    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        """Write k(a, b) to the C-contiguous `out`."""

    def new_block(self, a: Points, b: Points) -> np.ndarray:
        out = np.empty((len(a), len(b)), self.dtype)
        self.block(a, b, out)
        return out

    def blocks(self, a: Points, b: Points, most: int) -> Iterator[tuple[slice, np.ndarray]]:
        """k(a, b[part]) for parts of at most so many points. Each lasts until the next."""
        for part in spans(len(b), most):
            yield part, self.new_block(a, b[part])

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        """Add k(a, b) @ coef, for a vector or a matrix of coefficients, to the float64 `out`."""
        coef = coef.astype(self.dtype, copy=False)
        for part, block in self.blocks(a, b, max(512, _TILE_VALUES // max(1, len(a)))):
            out += block @ coef[part]

    def diagonal(self, points: Points) -> np.ndarray:
        """k(x, x) for each point."""
        parts = [points[part] for part in spans(len(points), _DIAGONAL_ROWS)]
        return np.concatenate([self.new_block(part, part).diagonal() for part in parts])

    @abstractmethod
    def rounding_by_point(self, points: Points) -> Rounding:
        """The errors are infinite if the type cannot serve."""

    def rounding(self, points: Points) -> Rounding:
        return self.rounding_by_point(points).largest()


class Columns:
    """Points against which many rows will be computed, a few at a time."""

    def __init__(self, evaluator: Evaluator, points: Points) -> None:
        self.evaluator, self.points = evaluator, points

    def write(self, rows: Points, part: slice, table: np.ndarray, starts: np.ndarray) -> None:
        """table[starts[i] + j] = k(rows[i], points[j]), for each j in a part from `row_spans`."""
        block = self.evaluator.new_block(rows, self.points[part])
        lines = np.arange(0, block.size, block.shape[1])
        copy_lines(block.reshape(-1), lines, table, starts + part.start, block.shape[1])


class PreparingEvaluator(Evaluator):
    """One that converts the rows once, as their points are made."""

    def points(self, X: Matrix, rows: Index = slice(None)) -> Points:
        X = X if isinstance(rows, slice) and rows == slice(None) else X[rows]
        return Points(self.prepare(X), np.arange(X.shape[0]))

    @abstractmethod
    def prepare(self, X: Matrix) -> object: ...


class TileByTile(Evaluator):
    """Prepares rows only as a tile needs them, so that narrow input is never widened whole."""

    largest_tile = 512

    def __init__(self, inner: Evaluator) -> None:
        self._inner = inner
        self.dtype, self.cost, self.symmetric = inner.dtype, inner.cost, inner.symmetric

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        for columns in spans(len(b), self.largest_tile):
            ready = self._ready(b[columns])
            for rows in spans(len(a), self.largest_tile):
                out[rows, columns] = self._inner.new_block(self._ready(a[rows]), ready)

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        for rows in spans(len(a), self.largest_tile):
            ready = self._ready(a[rows])
            for part in spans(len(b), self.largest_tile):
                self._inner.add_product(ready, self._ready(b[part]), coef[part], out[rows])

    def diagonal(self, points: Points) -> np.ndarray:
        parts = spans(len(points), self.largest_tile)
        return np.concatenate([self._inner.diagonal(self._ready(points[p])) for p in parts])

    def rounding_by_point(self, points: Points) -> Rounding:
        parts = spans(len(points), self.largest_tile)
        found = [self._inner.rounding_by_point(self._ready(points[part])) for part in parts]
        return Rounding(*np.concatenate(found, axis=1))

    def _ready(self, points: Points) -> Points:
        return self._inner.points(points.store, points.index)


def row_count(X: Data) -> int:
    return int(X.shape[0]) if issparse(X) else len(X)
