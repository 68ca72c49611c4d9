"""Ridge regression with weights that must not be negative.

    minimise  P(w) = w'H w / 2 - c'w + constant,   w >= 0

H and c are sums over the rows. Block principal pivoting guesses which weights are positive, solves
for those, and swaps every guess that proves wrong; if that stops helping, a slower and surer method
takes over. With g the gradient and m >= 0 multipliers on the zero weights, the duality gap is
(g - m)' H^-1 (g - m) / 2.

Kim and Park, "Fast nonnegative matrix factorization: an active-set-like method" (2011).
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.linear import duality
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.hessians import WIDEST
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.numerics import lapack
from widemargin.solvers.solution import Solution, Stop

_JITTER = 1e-12
_CHANCES = 5


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    if problem.X.shape[1] > WIDEST:
        raise InputError(
            f"positive=True supports at most {WIDEST:,} features; X has {problem.X.shape[1]:,}."
        )
    costs = problem.costs.T
    with single_threaded_blas(), np.errstate(all="ignore"):
        design = Design(problem, effort.threads)
        hessian = np.diag(design.penalty)
        design.add_gram(hessian, np.arange(design.rows), costs[0], tasks=8)
        hessian = np.triu(hessian) + np.triu(hessian, 1).T
        hessian += np.diag(np.where(hessian.diagonal(), _JITTER * hessian.diagonal(), 1.0))
        bounded = np.arange(design.width) < design.features
        pulls = design.correlate(costs * problem.targets.T)
        found, steps, stops = zip(
            *(_pivot(hessian, c, bounded, effort) for c in pulls), strict=True
        )

        weights = np.array(found)
        scores = design.scores(weights)
        gradient = design.penalty * weights + design.correlate(costs * (scores - problem.targets.T))
        gradient[bounded & (weights == 0) & (gradient > 0)] = 0.0
        coef, intercept = design.model(weights)
        primal = duality.objectives(problem, coef, intercept, scores.T)
        gaps = np.vecdot(gradient, _divide(hessian, gradient)) / 2
    dual = np.where(primal <= duality.negligible(problem), primal, primal - gaps)
    certificate = duality.certify(primal, dual, effort.tol)
    stop = next((stop for stop in stops if stop is not Stop.CONVERGED), Stop.STALLED)
    stop = Stop.CONVERGED if certificate.converged else stop
    return Solution(coef, intercept, certificate, max(steps), stop)


def _pivot(
    hessian: np.ndarray, pull: np.ndarray, bounded: np.ndarray, effort: Effort
) -> tuple[np.ndarray, int, Stop]:
    free = np.ones(len(pull), bool)
    fewest, chances, steps = len(pull) + 1, _CHANCES, 0
    limit = np.inf if effort.max_iter is None else effort.max_iter
    stop = None
    while stop is None:
        steps += 1
        weights = np.zeros(len(pull))
        if free.any():
            weights[free] = _divide(hessian[np.ix_(free, free)], pull[None, free])[0]
        descends = hessian @ weights - pull < -1e-12 * abs(pull)
        wrong = np.flatnonzero(bounded & np.where(free, weights < 0, descends))
        fewest, chances = (len(wrong), _CHANCES) if len(wrong) < fewest else (fewest, chances - 1)
        free[wrong] ^= True
        if not len(wrong):
            stop = Stop.CONVERGED
        elif chances < 0:
            weights, stop = _one_at_a_time(hessian, pull, bounded), Stop.CONVERGED
        elif steps >= limit:
            stop = Stop.ITERATION_LIMIT
        elif not effort.monitor.tick(1 - fewest / len(pull)):
            stop = Stop.TIME_LIMIT
    return np.where(bounded, weights.clip(0), weights), steps, stop


def _one_at_a_time(hessian: np.ndarray, pull: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    """Lawson and Hanson's method, which cannot cycle. Reversal puts the intercept first."""
    factor = cholesky(hessian[::-1, ::-1])
    right = solve_triangular(factor, pull[::-1], trans="T")
    free = np.count_nonzero(~bounded)
    weights = nnls(factor[free:, free:], right[free:], maxiter=100 * len(pull))[0]
    intercept = (right[:free] - factor[:free, free:] @ weights) / factor[0, 0]
    return np.append(intercept, weights)[::-1]


def _divide(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    factor = matrix.copy()
    if lapack.factorise(factor):
        return lapack.solve(factor, rows)
    return np.linalg.lstsq(matrix, rows.T)[0].T
