"""The matrix M = S K S of the rows that have weight, where S holds the weights' square roots.

If it is centred, the weighted mean is first taken from every point in feature space. That equals
projecting s, the diagonal of S, out of both sides. Vectors are rows: an array is (count, size).
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute import tiles
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import TooLargeError, in_words, require_memory
from widemargin.runtime.threads import Item, Result, checkpoint, spans
from widemargin.runtime.types import Index

PANEL = 512  # rows; a multiple of every vector width, and enough for BLAS to reach its speed
_LANES = 16  # partial sums of a product: fixed, so that it does not depend on the threads
_WORTH_KEEPING = 1.0  # nanoseconds; a cheaper value is as quick to compute as to fetch


class GramOperator:
    """Gives M's blocks and products in either precision, from the tiles of one triangle.

    Attributes:
        rows: The positions in X of the rows with weight.
        means: If centred, each row's weighted mean kernel value.
    """

    def __init__(
        self, matrix: KernelMatrix, weights: np.ndarray, centred: bool, threads: int
    ) -> None:
        self.matrix, self.centred, self.threads = matrix, centred, threads
        self.rows = np.flatnonzero(weights)
        self.size = len(self.rows)
        self.roots = np.sqrt(weights[self.rows])
        self.shares = weights[self.rows] / weights.sum()
        self.panels = spans(self.size, PANEL)
        self._is_weighted = bool((self.roots != 1).any())
        self._unit = np.sqrt(self.shares)
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._kept_type: np.dtype = np.dtype(np.float64)
        self._kept_rows = 0
        self._means: np.ndarray | None = None

    @property
    def means(self) -> np.ndarray:
        if self._means is None:
            self._means = self._kernel_product(self.shares[None], np.float64)[0]
        return self._means

    def cost(self, dtype: DTypeLike) -> float:
        """Roughly the nanoseconds that one kernel value takes."""
        return self.matrix.evaluator(dtype).cost

    def error(self, dtype: DTypeLike) -> float:
        """An estimate of the norm of the rounding error in M; infinite if the type cannot serve."""
        if dtype == np.float32 and not 1e-5 < self.roots.max() < 1e5:
            return np.inf
        errors = self.matrix.root_errors(dtype)[self.rows] * self.roots
        return 2 * float(errors.max()) * float(np.hypot.reduce(errors))

    def triangle_bytes(self, dtype: DTypeLike) -> int:
        return np.dtype(dtype).itemsize * self.size * (self.size + min(self.size, PANEL)) // 2

    def keep(self, dtype: DTypeLike, most_bytes: float) -> None:
        """From now on store the tiles of this type, as far as they fit and are worth it."""
        dtype = np.dtype(dtype)
        most_bytes = most_bytes if self.cost(dtype) > _WORTH_KEEPING else 0
        sizes = np.cumsum([(p.stop - p.start) * p.stop * dtype.itemsize for p in self.panels])
        self._kept_rows = PANEL * int(np.searchsorted(sizes, most_bytes, side="right"))
        self._kept = {
            place: tile
            for place, tile in self._kept.items()
            if dtype == self._kept_type and place[0] < self._kept_rows
        }
        self._kept_type = dtype

    def run(
        self, task: Callable[[Item], Result], items: Sequence[Item], dtype: DTypeLike
    ) -> list[Result]:
        """Share out tasks that call `block`."""
        if self.centred:
            _ = self.means  # once, and not in each task
        return tiles.run_tiles(self.matrix.evaluator(dtype), task, items, self.threads)

    def block(self, rows: Index, columns: Index, dtype: DTypeLike) -> np.ndarray:
        """M[rows, columns] in a new array. Each is one of `panels`, or positions."""
        block = self._tile(rows, columns, dtype)
        block = block if block.flags.writeable else block.copy()
        if self.centred:
            block -= self.means[rows, None].astype(dtype)
            block -= (self.means[columns] - self.shares @ self.means).astype(dtype)
        if self._is_weighted:
            block *= self.roots[rows, None].astype(dtype)
            block *= self.roots[columns].astype(dtype)
        return block

    def diagonal(self) -> np.ndarray:
        evaluator, points, _ = self.matrix.prepared(np.float64)
        diagonal = evaluator.diagonal(points[self.rows])
        if self.centred:
            diagonal = diagonal - 2 * self.means + self.shares @ self.means
        return finite(diagonal * self.roots**2)

    def dense(self) -> np.ndarray:
        """All of M, in float64."""
        out = np.empty((self.size, self.size))

        def fill(tile: tuple[slice, slice]) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                out[tile] = block = finite(self.block(*tile, np.float64))
            out[tile[::-1]] = block.T

        panels = self.panels
        self.run(fill, [(p, q) for i, p in enumerate(panels) for q in panels[: i + 1]], np.float64)
        return out

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Without their part along s, if M is centred."""
        return vectors - np.outer(vectors @ self._unit, self._unit) if self.centred else vectors

    def product(self, vectors: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """vectors @ M in float64, from kernel values of the given type."""
        coef = self.project(vectors) * self.roots
        return self.project(self._kernel_product(coef, dtype) * self.roots)

    def _kernel_product(self, coef: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        scale = np.abs(coef).max(axis=1, keepdims=True)
        coef = (coef / np.where(scale, scale, 1)).astype(dtype)

        def add_up(lane: int) -> np.ndarray:
            total = np.zeros(coef.shape)
            for rows in self.panels[::-1][lane::_LANES]:
                for columns in self.panels[: rows.start // PANEL + 1]:
                    checkpoint()
                    tile = self._tile(rows, columns, dtype)
                    with np.errstate(over="ignore", invalid="ignore"):
                        total[:, columns] += coef[:, rows] @ tile
                        if rows != columns:
                            total[:, rows] += coef[:, columns] @ tile.T
            return total

        lanes = range(min(_LANES, len(self.panels)))
        parts = tiles.run_tiles(self.matrix.evaluator(dtype), add_up, lanes, self.threads)
        with np.errstate(over="ignore", invalid="ignore"):
            return finite(sum(parts) * scale)

    def _tile(self, rows: Index, columns: Index, dtype: DTypeLike) -> np.ndarray:
        """Kernel values, which are read-only if they are kept."""
        place = None
        if isinstance(rows, slice) and isinstance(columns, slice) and dtype == self._kept_type:
            place = (rows.start, columns.start) if rows.start < self._kept_rows else None
        if place and (tile := self._kept.get(place)) is not None:
            return tile
        evaluator, points, _ = self.matrix.prepared(dtype)
        tile = evaluator.new_block(points[self.rows[rows]], points[self.rows[columns]])
        if place:
            tile.flags.writeable = False
            self._kept[place] = tile
        return tile


def require_budget(task: str, needed: float, budget: float) -> None:
    """Of the free memory, and then of the share of it that the fit was given."""
    require_memory(needed, task, "Use fewer rows")
    if needed > budget:
        raise TooLargeError(
            f"{task} needs {in_words(needed)} of memory, but the budget is {in_words(budget)}. "
            "Raise cache_size, or use fewer rows."
        )


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(
            "The kernel overflows on this data. Rescale the features (StandardScaler, or --scale)."
        )
    return values
