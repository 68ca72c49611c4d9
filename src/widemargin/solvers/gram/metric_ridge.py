"""Kernel ridge on all the rows for a metric that is settled, and the scores of such a fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.kernels.expansion import Expansion
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.jit import jit
from widemargin.runtime.memory import cache_budget, require_class_tables, require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import single_threaded_blas
from widemargin.runtime.types import Matrix
from widemargin.solvers.gram import ridge
from widemargin.solvers.gram.metric import KERNELS, KernelName, Metric
from widemargin.solvers.gram.metric_search import Fit, Task
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.landmarks import ridge as landmark_ridge
from widemargin.solvers.landmarks.basis import Basis, draw_landmarks
from widemargin.solvers.solution import SMALL_PROBLEM, Solution

_MOST_EXACT = 30_000  # rows
_LANDMARKS, _LANDMARK_WORK = (1000, 2500), 2e11  # rows times landmarks squared
_BASIS_RATE = 1e9  # landmarks cubed, for each second of a time limit: a basis cannot be stopped
_TOL = 1e-2  # a closer solve predicts no better
_MEMORY = 1 << 30  # bytes
_FEW_QUERIES = 4


class Effort(NamedTuple):
    landmarks: int | None
    seed: int
    threads: int
    monitor: Monitor


def usual_landmarks(rows: int, max_time: float | None) -> int | None:
    """None if so many rows can be solved exactly."""
    if rows <= _MOST_EXACT:
        return None
    count = np.clip(math.sqrt(_LANDMARK_WORK / rows), *_LANDMARKS)
    return math.ceil(min(count, (_BASIS_RATE * (max_time or math.inf)) ** (1 / 3)))


def solve(
    task: Task, kernel: KernelName, metric: Metric, alpha: float, effort: Effort
) -> tuple[Fit, Solution]:
    """The intercept is the targets' mean, or on landmarks is free."""
    require_class_tables(len(task.y), task.classes, 3)
    rows = metric(task.X, np.float64 if len(task.y) <= SMALL_PROBLEM else np.float32)
    targets, weights, (count, seed, threads, monitor) = task.targets().T, task.weights, effort
    alphas = np.full(len(targets), alpha)
    if count is None:
        gram = GramOperator(KernelMatrix(KERNELS[kernel], rows), weights, False, threads)
        mean, memory = np.average(targets, 1, weights), cache_budget(None, _MEMORY)
        targets -= mean[:, None]
        found = ridge.solve(gram, targets, alphas, ridge.Effort(_TOL, "float32", memory, monitor))
        return Fit(metric, rows, np.ascontiguousarray(found.coef.T, rows.dtype), mean), found
    basis = Basis.of(KERNELS[kernel], rows, draw_landmarks(count, weights, seed), threads)
    precisions = ["float32"] * basis.suits_float32(rows) + ["float64"]
    found = landmark_ridge.solve(
        basis, rows, targets, weights, alphas, True, precisions, threads, monitor
    )
    fit = Fit(metric, basis.landmarks, basis.coefficients(found.coef).T.copy(), found.intercept)
    return fit, replace(found, certificate=replace(found.certificate, problem="landmarks"))


class Scorer:
    """A fit's scores, in float64 whatever its rows are kept in."""

    def __init__(self, kernel: KernelName, fit: Fit) -> None:
        rows, self._coef = fit.rows.astype(np.float64), fit.coef.astype(np.float64)
        self._kernel, self._fit, self._by_column = kernel, fit, np.ascontiguousarray(fit.rows.T)
        self._expansion = Expansion(KERNELS[kernel], rows, self._coef, [len(rows)], np.float64)

    @single_threaded_blas()
    def __call__(self, X: Matrix, threads: int) -> np.ndarray:
        require_table(X.shape[0], self._coef.shape[1], 32)  # with the link's copies
        mapped, intercept = self._fit.metric(X), self._fit.intercept
        if len(mapped) > _FEW_QUERIES:
            return self._expansion.evaluate(mapped, lambda sums: sums[0] + intercept, threads)
        # The engine would transpose all the rows for these few.
        sums, is_manhattan = np.zeros((len(mapped), len(self._coef))), self._kernel == "laplacian"
        _add_differences(mapped, self._by_column, is_manhattan, sums)
        distances = sums if is_manhattan else np.sqrt(sums)
        values = np.exp(-distances) * (1 + distances if self._kernel == "matern" else 1)
        return values @ self._coef + intercept


@jit
def _add_differences(rows: np.ndarray, others: np.ndarray, is_plain: bool, out: np.ndarray) -> None:
    """To out[i, j], the sizes of rows[i, f] - others[f, j] if `is_plain`, or else their squares."""
    for i in range(len(rows)):
        for f in range(len(others)):
            own = rows[i, f]
            for j in range(others.shape[1]):
                size = abs(own - others[f, j])
                out[i, j] += size if is_plain else size * size
