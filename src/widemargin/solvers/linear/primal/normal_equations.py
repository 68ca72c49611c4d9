"""Ridge regression on tall, dense rows, with nothing stored per row.

    minimise  l2/2 |w|^2 + sum_i costs_i (y_i - <w, x_i> - b)^2 / 2

One pass over the rows sums the normal equations, and a second the residuals r and the gradient g.
The dual point is the costs times r, less its mean m if b is free. Its gap is
`sum(costs) m^2 / 2 + |g|^2 / (2 l2)`. Where rounding leaves that too large, the step is repeated,
and then newton.py takes over, which centres the columns.
"""

import numpy as np

from widemargin.runtime.threads import single_threaded_blas, spans
from widemargin.solvers.linear import duality
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal import newton
from widemargin.solvers.linear.primal.design import TILE, fold, shared_out
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.numerics import lapack
from widemargin.solvers.solution import Solution, Stop

_WIDEST = 1000  # features
_TASKS = 8  # each holds a Gram matrix
_MOST_STEPS = 3


def suits(problem: LinearProblem) -> bool:
    X = problem.X
    return (
        problem.loss is Loss.SQUARED
        and problem.l2 > 0
        and problem.costs.shape[1] == 1
        and problem.intercept is not Intercept.PENALIZED
        and isinstance(X, np.ndarray)
        and X.shape[1] <= _WIDEST
        and (X.dtype == np.float64 or X.size <= 8 * TILE)  # beyond that, float32 products pay
    )


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    solution = None
    if effort.start is None:
        with single_threaded_blas(), np.errstate(all="ignore"):
            solution = _solve(problem, effort)
    return solution or newton.solve(problem, effort)


def _solve(problem: LinearProblem, effort: Effort) -> Solution | None:
    limit = _MOST_STEPS if effort.max_iter is None else min(effort.max_iter, _MOST_STEPS)
    if not (limit and effort.monitor.tick(0.0)):
        return None
    sums, l2, features = _Sums(problem, effort.threads), problem.l2, problem.X.shape[1]
    gram, pull = sums.equations()
    # A free intercept is eliminated, which is to centre the features after the fact.
    total, free = gram[-1, -1], problem.intercept is Intercept.FREE
    centre = gram[-1, :-1] / total * free
    factor = gram[:-1, :-1] - total * np.outer(centre, centre) + l2 * np.eye(features)
    spread = factor.diagonal() / (gram.diagonal()[:-1] + l2)
    if not (spread.min() > 1e-8 and lapack.factorise(factor)):
        return None
    coef, intercept = np.zeros((len(pull), features)), np.zeros(len(pull))
    downhill, mean = pull[:, :-1] - np.outer(pull[:, -1], centre), pull[:, -1] / total * free
    for steps in range(1, limit + 1):
        change = lapack.solve(factor, downhill)
        coef += change
        intercept += mean - change @ centre
        pull, risk = sums.residuals(coef, intercept)
        downhill = pull[:, :-1] - np.outer(pull[:, -1], centre) - l2 * coef
        mean = pull[:, -1] / total * free
        primal = risk + l2 * np.vecdot(coef, coef) / 2
        gap = total * mean**2 / 2 + np.vecdot(downhill, downhill) / (2 * l2)
        aim = newton.aim_for(effort.tol) if steps == 1 else 0.9 * effort.tol
        if np.all((gap <= aim * primal) & (primal < np.inf)):
            certificate = duality.certify(primal, primal - gap, effort.tol)
            return Solution(coef, intercept, certificate, steps, Stop.CONVERGED)
        if not effort.monitor.tick(0.9):
            break
    return None


class _Sums:
    """Sums over the rows, with a last feature of ones, in tiles that stay in the cache."""

    def __init__(self, problem: LinearProblem, threads: int) -> None:
        self._problem, (rows, features) = problem, problem.X.shape
        tiles = spans(rows, max(1024, TILE // 8 // (features + problem.targets.shape[1])))
        self._plan = shared_out(tiles, _TASKS), threads if problem.X.size > TILE else 1
        self._even = problem.costs.min() == problem.costs.max()

    def equations(self) -> tuple[np.ndarray, np.ndarray]:
        """X'CX and Y'CX."""

        def part(tile: slice) -> np.ndarray:
            X, y, costs = self._tile(tile)
            scaled = X if self._even else X * np.sqrt(costs)[:, None]
            width = X.shape[1] + 1
            sums = np.empty((width + len(y), width))
            sums[: width - 1, :-1] = (costs[0] if self._even else 1.0) * (scaled.T @ scaled)
            sums[width - 1 :] = _correlate(np.vstack([costs, y * costs]), X)
            sums[: width - 1, -1] = sums[width - 1, :-1]
            return sums

        sums = fold(part, *self._plan)
        return sums[: sums.shape[1]], sums[sums.shape[1] :]

    def residuals(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """R'CX, and each output's risk."""

        def part(tile: slice) -> np.ndarray:
            X, y, costs = self._tile(tile)
            misses = y - intercept[:, None] - coef @ X.T
            duals = misses * costs
            return np.column_stack([_correlate(duals, X), np.vecdot(duals, misses) / 2])

        sums = fold(part, *self._plan)
        return sums[:, :-1], sums[:, -1]

    def _tile(self, tile: slice) -> tuple[np.ndarray, ...]:
        problem = self._problem
        X = np.ascontiguousarray(problem.X[tile], np.float64)
        return X, problem.targets[tile].T, problem.costs[tile, 0]


def _correlate(factors: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.column_stack([factors @ X, factors.sum(axis=1)])
