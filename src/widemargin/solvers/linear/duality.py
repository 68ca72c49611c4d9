"""The two sides of the duality gap.

A dual point is an (n, K) array of signed coefficients a, which at the optimum is minus the costs
times the loss's slope. With v = X'a and R the penalty, every feasible a gives the lower bound

    sum_i -costs_i loss*(-a_i / costs_i) - R*(v),     where * is the convex conjugate.

A free intercept adds the constraint that each column of a sums to zero. Results have one column
per output, or a single one under a joint loss.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.runtime.threads import spans
from widemargin.solvers.linear.losses import JOINT, REGRESSION, Loss, dual_terms, values
from widemargin.solvers.linear.problem import Intercept, LinearProblem
from widemargin.solvers.solution import Certificate

_PIECE = 1 << 15  # values


def balanced(loss: Loss, y: np.ndarray, a: np.ndarray) -> np.ndarray:
    """A feasible dual point with its rows scaled down until every column sums to zero."""
    if loss in JOINT:
        own = y > 0
        flow = own.T.astype(np.float64) @ a  # a Markov chain's generator; balance is stationarity
        outflow = np.diag(flow).copy()
        outflow[outflow <= 0] = 1.0
        system = np.vstack([(flow / outflow[:, None]).T, np.diag(flow) > 0])
        factors = np.linalg.lstsq(system, np.eye(len(system))[-1])[0].clip(0) / outflow
        return a * (own @ (factors / (factors.max() or 1.0)))[:, None]
    up, down = np.maximum(a, 0).sum(axis=0), np.maximum(-a, 0).sum(axis=0)
    common = np.minimum(up, down)
    return a * np.where(a > 0, common / np.where(up, up, 1), common / np.where(down, down, 1))


def objectives(
    problem: LinearProblem, coef: np.ndarray, intercept: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The primal value of a model, given its (n, K) scores."""
    last = intercept / problem.intercept_scaling if problem.intercept is Intercept.PENALIZED else 0
    penalty = problem.l2 / 2 * (np.einsum("kd,kd->k", coef, coef) + last * last)
    if problem.l1:
        penalty += problem.l1 * (np.abs(coef).sum(axis=1) + np.abs(last))
    risk = _summed(lambda y, c, f: c * values(problem.loss, y, f, problem.epsilon), problem, scores)
    return risk + (penalty.sum() if problem.loss in JOINT else penalty)


def lower_bounds(problem: LinearProblem, a: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The dual value of a feasible point, given v = a'X of shape (K, d), without the intercept.

    Under a free intercept, `a` must be `balanced`. Under a pure L1 penalty it is scaled here into
    the dual ball. There must be some penalty.
    """
    joint = problem.loss in JOINT
    parts = [v]  # not joined, since a wide v is dear to copy
    if problem.intercept is Intercept.PENALIZED:
        parts.append(problem.intercept_scaling * a.sum(axis=0)[:, None])
    conjugate = np.zeros(len(v))
    if problem.l2:
        for part in parts:
            excess = np.maximum(np.abs(part) - problem.l1, 0) if problem.l1 else part
            conjugate += np.vecdot(excess, excess) / (2 * problem.l2)
    else:
        largest = np.max([np.abs(part).max(axis=1) for part in parts], axis=0)
        a = a * (problem.l1 / np.maximum(largest.max() if joint else largest, problem.l1))
    terms = _summed(lambda y, c, a: dual_terms(problem.loss, y, c, a, problem.epsilon), problem, a)
    return terms - (conjugate.sum() if joint else conjugate)


def _summed(terms: Callable[..., np.ndarray], problem: LinearProblem, x: np.ndarray) -> Any:
    """The sum over rows of `terms(targets, costs, x)`, in pieces that stay in the cache."""
    pieces = spans(len(x), max(_PIECE // x.shape[1], 256))
    return sum(terms(problem.targets[i], problem.costs[i], x[i]).sum(axis=0) for i in pieces)


def negligible(problem: LinearProblem, error: float = 1e-13) -> np.ndarray:
    """For each output, the objective of an exact fit, up to rounding. It has no relative gap."""
    if problem.loss not in REGRESSION:
        return np.zeros(1 if problem.loss in JOINT else problem.targets.shape[1])
    errors = values(problem.loss, error * problem.targets, np.zeros(1))
    return np.sum(problem.costs * errors, axis=0)


def separated(problem: LinearProblem) -> float:
    """The objective that is taken for zero where nothing is penalised and no optimum exists."""
    return 1e-8 * problem.costs[problem.costs > 0].min()


def relative_gaps(primal: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """No objective is negative, so zero is always a bound."""
    return np.maximum(primal - np.maximum(dual, 0), 0) / np.where(primal > 0, primal, 1.0)


def certify(
    primal: np.ndarray, dual: np.ndarray, tol: float, precision: str = "float64"
) -> Certificate:
    """One certificate from the primal and dual values of the outputs."""
    gap = float(np.max(relative_gaps(primal, dual)))
    bound = float(np.clip(dual, 0, primal).sum())
    return Certificate(float(primal.sum()), bound, gap, precision, gap <= tol)
