"""Evaluators made of other evaluators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin.kernels.compute.evaluator import Evaluator, Points, PreparingEvaluator, Rounding
from widemargin.runtime.types import Matrix, issparse


def select_columns(X: Matrix, positions: np.ndarray) -> Matrix:
    if (np.diff(positions) == 1).all():
        return X[:, positions[0] : positions[-1] + 1]
    return X[:, positions].sorted_indices() if issparse(X) else X[:, positions]


class PartsEvaluator(PreparingEvaluator):
    """Its points are those of each part, on the given columns."""

    def __init__(self, parts: Sequence[Evaluator], columns: np.ndarray | None = None) -> None:
        self._parts, self._columns, self.dtype = parts, columns, parts[0].dtype
        self.cost = sum(part.cost for part in parts)
        self.largest_tile = min(part.largest_tile for part in parts)

    def prepare(self, X: Matrix) -> list[object]:
        X = X if self._columns is None else select_columns(X, self._columns)
        return [part.points(X).store for part in self._parts]

    def _split(self, *points: Points) -> list[Any]:
        """Each part, with its own view of the points."""
        return [
            (part, *(Points(p.store[place], p.index) for p in points))
            for place, part in enumerate(self._parts)
        ]


class Combination(PartsEvaluator):
    """`factor` times the parts' values joined by `join`."""

    def __init__(
        self,
        parts: Sequence[Evaluator],
        join: np.ufunc,
        columns: np.ndarray | None = None,
        factor: float = 1.0,
    ) -> None:
        super().__init__(parts, columns)
        self._join, self._factor = join, factor

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        (first, *first_points), *others = self._split(a, b)
        first.block(*first_points, out)
        with np.errstate(over="ignore", invalid="ignore"):
            for part, *points in others:
                self._join(out, part.new_block(*points), out=out)
            if self._factor != 1:
                out *= self._factor

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        if self._join is not np.add:
            super().add_product(a, b, coef, out)
            return
        for part, *points in self._split(a, b):
            part.add_product(*points, self._factor * coef, out)

    def diagonal(self, points: Points) -> np.ndarray:
        diagonals = [part.diagonal(own) for part, own in self._split(points)]
        return self._factor * self._join.reduce(diagonals)

    def rounding_by_point(self, points: Points) -> Rounding:
        (size, error), *others = (part.rounding_by_point(own) for part, own in self._split(points))
        with np.errstate(over="ignore", invalid="ignore"):
            for other in others:
                if self._join is np.add:
                    size, error = size + other.size, error + other.error
                else:
                    size, error = size * other.size, error * other.size + other.error * size
            return Rounding(self._factor * size, self._factor * error).within_range(self.dtype)
