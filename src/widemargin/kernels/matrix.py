"""A training set's kernel matrix, which is never formed, in either precision."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator, Points, Rounding
from widemargin.runtime.types import Matrix


class Prepared(NamedTuple):
    evaluator: Evaluator
    points: Points
    rounding: Rounding


class KernelMatrix:
    """Sub-problems on any threads share one, so that the rows are prepared once per precision."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel, self.X = kernel, X
        self._evaluators: dict[np.dtype, Evaluator] = {}
        self._prepared: dict[np.dtype, Prepared] = {}
        self._root_errors: dict[np.dtype, np.ndarray] = {}
        self._lock = threading.RLock()

    def evaluator(self, dtype: DTypeLike) -> Evaluator:
        with self._lock:
            if (dtype := np.dtype(dtype)) not in self._evaluators:
                self._evaluators[dtype] = self.kernel.bind(self.X, dtype)
            return self._evaluators[dtype]

    def prepared(self, dtype: DTypeLike) -> Prepared:
        with self._lock:
            if (dtype := np.dtype(dtype)) not in self._prepared:
                evaluator = self.evaluator(dtype)
                points = evaluator.points(self.X)
                rounding = evaluator.rounding_by_point(points)
                self._root_errors[dtype] = np.sqrt(rounding.error, dtype=np.float64)
                self._prepared[dtype] = Prepared(evaluator, points, rounding.largest())
            return self._prepared[dtype]

    def rounding(self, dtype: DTypeLike) -> Rounding:
        return self.prepared(dtype).rounding

    def root_errors(self, dtype: DTypeLike) -> np.ndarray:
        """For each row a number r, such that the rounding error in K_ij is about r_i r_j."""
        self.prepared(dtype)
        return self._root_errors[np.dtype(dtype)]

    def exact_product(
        self, rows: np.ndarray, columns: np.ndarray, coef: np.ndarray, threads: int
    ) -> np.ndarray:
        """K[rows, columns] @ coef in float64, preparing those rows alone."""
        evaluator = self.evaluator(np.float64)
        a, b = (evaluator.points(self.X, which) for which in (rows, columns))
        return tiles.product(evaluator, a, b, coef, threads)
