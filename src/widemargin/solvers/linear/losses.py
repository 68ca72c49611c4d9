"""The losses, their derivatives, and the two sides of the duality gap.

A dual point is an (n, K) array of signed coefficients a, which at the optimum is minus the costs
times the loss's slope. With v = X'a and R the penalty, every feasible a gives the lower bound

    sum_i -costs_i loss*(-a_i / costs_i) - R*(v),     where * is the convex conjugate.

A free intercept adds the constraint that each column of a sums to zero. Results have one column
per output, or a single one under a joint loss.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr, expit, softmax

from widemargin.runtime.threads import spans
from widemargin.solvers.linear.problem import Intercept, LinearProblem, Loss
from widemargin.solvers.solution import Certificate

JOINT = (Loss.MULTINOMIAL, Loss.CRAMMER_SINGER)
LOGARITHMIC = (Loss.LOGISTIC, Loss.MULTINOMIAL)
TUBE = (Loss.EPSILON_INSENSITIVE, Loss.SQUARED_EPSILON_INSENSITIVE)
REGRESSION = (Loss.SQUARED, *TUBE)
PIECEWISE_LINEAR = (Loss.HINGE, Loss.EPSILON_INSENSITIVE)
KINKED = (*PIECEWISE_LINEAR, Loss.CRAMMER_SINGER)
_PIECE = 1 << 15  # values


def values(loss: Loss, y: np.ndarray, f: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
    """Each row's loss, before its cost."""
    match loss:
        case Loss.HINGE:
            return np.maximum(0, 1 - y * f)
        case Loss.SQUARED_HINGE:
            return np.maximum(0, 1 - y * f) ** 2
        case Loss.LOGISTIC:
            return np.log1p(np.exp(-np.abs(f))) + np.maximum(0, -y * f)
        case Loss.SQUARED:
            return (y - f) ** 2 / 2
        case Loss.EPSILON_INSENSITIVE:
            return np.maximum(0, np.abs(y - f) - epsilon)
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return np.maximum(0, np.abs(y - f) - epsilon) ** 2
    own = y > 0
    excess = f - np.sum(f, axis=1, where=own, keepdims=True)
    if loss is Loss.CRAMMER_SINGER:
        return np.max(excess + ~own, axis=1, keepdims=True)
    top = excess.max(axis=1, keepdims=True)
    others = np.sum(np.exp(excess - top), axis=1, where=~own, keepdims=True)
    return top + np.log1p(others + np.expm1(-top))


def slopes(loss: Loss, y: np.ndarray, f: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
    """The derivative of a smooth loss by the score."""
    match loss:
        case Loss.SQUARED_HINGE:
            return -2 * y * np.maximum(0, 1 - y * f)
        case Loss.LOGISTIC:
            return -y * expit(-y * f)
        case Loss.SQUARED:
            return f - y
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return 2 * (f - y - np.clip(f - y, -epsilon, epsilon))
        case Loss.MULTINOMIAL:  # 1 - p would lose the digits of a confident row
            others = np.where(y > 0, 0, softmax(f, axis=1))
            return others - (y > 0) * others.sum(axis=1, keepdims=True)
    raise ValueError(f"{loss.name} has no derivative")


def curvatures(loss: Loss, y: np.ndarray, f: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
    """The second derivative of a smooth loss; for the multinomial, its diagonal."""
    match loss:
        case Loss.SQUARED_HINGE:
            return 2.0 * (y * f < 1)
        case Loss.LOGISTIC:
            return expit(f) * expit(-f)
        case Loss.SQUARED:
            return np.ones_like(f)
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return 2.0 * (np.abs(y - f) >= epsilon)
        case Loss.MULTINOMIAL:
            p = softmax(f, axis=1)
            return p * (1 - p)
    raise ValueError(f"{loss.name} has no derivative")


def dual_terms(
    loss: Loss, y: np.ndarray, costs: np.ndarray, a: np.ndarray, epsilon: float = 0.0
) -> np.ndarray:
    """Each row's `-costs loss*(-a / costs)`, for a feasible dual point."""
    if loss is Loss.CRAMMER_SINGER:
        return np.sum(a, axis=1, where=y > 0, keepdims=True)
    share = a / np.where(costs > 0, costs, 1.0)
    match loss:
        case Loss.HINGE:
            return y * a
        case Loss.SQUARED_HINGE:
            return a * (y - share / 4)
        case Loss.SQUARED:
            return a * (y - share / 2)
        case Loss.EPSILON_INSENSITIVE:
            return y * a - epsilon * np.abs(a)
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return a * (y - share / 4) - epsilon * np.abs(a)
        case Loss.LOGISTIC:
            wrong = np.clip(y * share, 0, 1)
            return costs * (entr(wrong) + _entropy_of_rest(wrong))
    wrong = np.where(y > 0, 0, np.clip(-share, 0, 1))
    rest = _entropy_of_rest(wrong.sum(axis=1, keepdims=True))
    return costs * (entr(wrong).sum(axis=1, keepdims=True) + rest)


def _entropy_of_rest(p: np.ndarray) -> np.ndarray:
    """-(1 - p) log(1 - p), exact for a tiny p too."""
    p = np.minimum(p, 1 - 2.0**-53)
    return (p - 1) * np.log1p(-p)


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
    if problem.intercept is Intercept.PENALIZED:
        coef = np.column_stack([coef, intercept / problem.intercept_scaling])
    penalty = problem.l2 / 2 * np.einsum("kd,kd->k", coef, coef)
    if problem.l1:
        penalty += problem.l1 * np.abs(coef).sum(axis=1)
    risk = _summed(lambda y, c, f: c * values(problem.loss, y, f, problem.epsilon), problem, scores)
    return risk + (penalty.sum() if problem.loss in JOINT else penalty)


def lower_bounds(problem: LinearProblem, a: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The dual value of a feasible point, given v = a'X of shape (K, d), without the intercept.

    Under a free intercept, `a` must be `balanced`. Under a pure L1 penalty it is scaled here into
    the dual ball. There must be some penalty.
    """
    joint = problem.loss in JOINT
    if problem.intercept is Intercept.PENALIZED:
        v = np.column_stack([v, problem.intercept_scaling * a.sum(axis=0)])
    if problem.l2:
        excess = np.maximum(np.abs(v) - problem.l1, 0) if problem.l1 else v
        conjugate = np.einsum("kd,kd->k", excess, excess) / (2 * problem.l2)
    else:
        a = a * (problem.l1 / np.maximum(np.abs(v).max(axis=None if joint else 1), problem.l1))
        conjugate = np.zeros(len(v))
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


def separated(problem: LinearProblem) -> Any:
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
