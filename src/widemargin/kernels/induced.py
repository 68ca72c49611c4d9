"""Nearest neighbours under the distance that a kernel induces.

    d(x, z)^2 = k(x, x) + k(z, z) - 2 k(x, z)

As written, that loses the order of far points where a narrow Gaussian underflows, and of all points
where the rows are far from the origin. So rows are ranked by a key that orders them as d does:

- for an inner product or an additive kernel, the distance itself, summed over the features;
- for kernels that decay with a distance, and their sums and products, -log k;
- for any other, k(z, z) - 2 k(x, z).
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Composite, Kernel, OnColumns, Product, Scaled, Sum
from widemargin.kernels.compute import formulas, tiles
from widemargin.kernels.compute.builtin_evaluators import evaluator_for
from widemargin.kernels.compute.combination import PartsEvaluator
from widemargin.kernels.compute.evaluator import (
    Evaluator,
    Points,
    Rounding,
    row_count,
)
from widemargin.kernels.compute.formulas import Formula
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import FormulaKernel
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint, spans
from widemargin.runtime.types import Data, Matrix

_QUERIES, _COLUMNS = 256, 512  # a tile


class NeighbourSearch:
    """`rows` are the training rows or, for a precomputed kernel, their positions.

    `diagonal` is k(z, z) for each, and is needed for a precomputed kernel only.
    """

    def __init__(self, kernel: Kernel, rows: Matrix, diagonal: np.ndarray | None = None) -> None:
        self._own: np.ndarray | None = None
        self._peak = None
        if (keys := _squared_distance(kernel)) is None and (decay := _decay(kernel)) is not None:
            keys, self._peak = decay
        self._evaluator = evaluator = (keys or kernel).bind(rows, np.float64)
        is_matrix = isinstance(kernel, Precomputed)
        self._points = evaluator.points(None, rows) if is_matrix else evaluator.points(rows)
        if keys is None:
            own = evaluator.diagonal(self._points) if diagonal is None else diagonal
            self._least_own = own.min()  # taken out, so that a constant cannot swamp small values
            self._own = own - self._least_own

    def nearest(
        self, X: Data, count: int, with_distances: bool, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances (or else keys) and positions, nearest first. Ties go to the earlier row."""
        evaluator, size = self._evaluator, row_count(X)
        keys, found = np.full((size, count), np.inf), np.full((size, count), -1, np.int64)

        def search(part: slice) -> None:
            queries = evaluator.points(X, part)
            for columns in spans(len(self._points), _COLUMNS):
                checkpoint()
                block = evaluator.new_block(queries, self._points[columns])
                if self._own is not None:
                    block *= -2
                    block += self._own[columns]
                _keep_least(block, columns.start, keys[part], found[part])
            if with_distances:
                keys[part] = np.sqrt(np.maximum(self._squares(keys[part], queries), 0))

        def quietly(part: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                search(part)

        tiles.run_tiles(evaluator, quietly, spans(size, _QUERIES), threads)
        if len(lost := np.flatnonzero(~np.isfinite(keys).all(axis=1) | (found[:, -1] < 0))):
            raise InputError(
                f"The distances from row {lost[0]} (counting from 0) overflow. Rescale the data."
            )
        return keys, found

    def _squares(self, keys: np.ndarray, queries: Points) -> np.ndarray:
        if self._peak is not None:
            return -2 * self._peak * np.expm1(-keys)
        if self._own is None:
            return keys
        return keys + self._least_own + self._evaluator.diagonal(queries)[:, None]


@dataclasses.dataclass(frozen=True)
class _Key(Kernel):
    formula: Formula

    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        return evaluator_for(self.formula, X, dtype)


def _squared_distance(kernel: Kernel) -> Kernel | None:
    """d^2 as a kernel, if it is a sum over the features."""
    if isinstance(kernel, FormulaKernel):
        formula = kernel.formula
        if formula.link is not formulas.scaled:
            return None
        scale = -2 * formula.scale if formula.is_distance else formula.scale
        return _Key(dataclasses.replace(formula, is_distance=True, scale=scale))
    if isinstance(kernel, Sum | Scaled | OnColumns):
        parts = {name: _squared_distance(part) for name, part in kernel.parts.items()}
        return None if None in parts.values() else kernel.with_params(**parts)
    return None


class _Decay(NamedTuple):
    """k = peak * exp(-key)"""

    key: Kernel
    peak: float


def _decay(kernel: Kernel) -> _Decay | None:
    if isinstance(kernel, FormulaKernel):
        formula = kernel.formula
        if formula.link is formulas.decay:
            return _Decay(_Key(dataclasses.replace(formula, link=formulas.scaled)), 1.0)
        if formula.link is formulas.root_decay:
            return _Decay(formula.scale * _Key(dataclasses.replace(formula, link=formulas.root)), 1)
        return None
    if not isinstance(kernel, Composite):
        return None
    parts = [decay for part in kernel.parts.values() if (decay := _decay(part)) is not None]
    if len(parts) < len(kernel.parts):
        return None
    if isinstance(kernel, Scaled) and kernel.factor > 0:
        return _Decay(parts[0].key, kernel.factor * parts[0].peak)
    if isinstance(kernel, OnColumns):
        return _Decay(kernel.with_params(kernel=parts[0].key), parts[0].peak)
    if isinstance(kernel, Product):
        return _Decay(parts[0].key + parts[1].key, parts[0].peak * parts[1].peak)
    if isinstance(kernel, Sum):
        return _Decay(_Mixture(tuple(parts)), parts[0].peak + parts[1].peak)
    return None


@dataclasses.dataclass(frozen=True)
class _Mixture(Kernel):
    """The key of a sum of two decaying kernels."""

    parts: tuple[_Decay, ...]

    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        total = sum(part.peak for part in self.parts)
        shares = [part.peak / total for part in self.parts]
        return _MixtureEvaluator([part.key.bind(X, dtype) for part in self.parts], shares)


class _MixtureEvaluator(PartsEvaluator):
    def __init__(self, parts: list[Evaluator], shares: list[float]) -> None:
        super().__init__(parts)
        self._shares = shares

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        first, second = (part.new_block(*points) for part, *points in self._split(a, b))
        farther_share = np.where(first > second, *self._shares)
        excess = np.log1p(farther_share * np.expm1(-np.abs(first - second)))
        out[...] = np.minimum(first, second) - excess

    def rounding_by_point(self, points: Points) -> Rounding:
        """Unbounded, as keys are only ever wanted in float64."""
        return Rounding(*np.full((2, len(points)), np.inf))


@jit
def _keep_least(block: np.ndarray, first: int, keys: np.ndarray, found: np.ndarray) -> None:
    """Merge each row of `block`, whose columns count from `first`, into its sorted best so far."""
    last = keys.shape[1] - 1
    for row in range(len(block)):
        worst = keys[row, last]
        for column in range(block.shape[1]):
            key = block[row, column]
            if key < worst:
                place = last
                while place > 0 and key < keys[row, place - 1]:
                    keys[row, place] = keys[row, place - 1]
                    found[row, place] = found[row, place - 1]
                    place -= 1
                keys[row, place] = key
                found[row, place] = first + column
                worst = keys[row, last]
