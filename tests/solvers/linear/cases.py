"""Small linear problems, and their optima by CVXPY."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp

from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem

JOINT = (Loss.MULTINOMIAL, Loss.CRAMMER_SINGER)
REGRESSION = (Loss.EPSILON_INSENSITIVE, Loss.SQUARED_EPSILON_INSENSITIVE)


def make(loss, intercept=Intercept.FREE, *, n=60, d=8, outputs=None, density=0.5, seed=0, **more):
    """Noisy CSR data with unequal costs, some of them zero, an empty row and an empty column."""
    rng = np.random.default_rng(seed)
    outputs = outputs or (3 if loss in JOINT else 1)
    X = (rng.normal(size=(n, d)) + 0.5) * (rng.random((n, d)) < density)
    X[3], X[:, 1] = 0, 0
    X /= np.sqrt(max(1, d * density / 4))
    scores = X @ rng.normal(size=(d, outputs)) + 0.7 * rng.normal(size=(n, outputs))
    if loss in REGRESSION:
        targets = scores + 2
    elif outputs == 1:
        targets = np.sign(scores + 0.3)
    else:
        targets = signs_of(scores.argmax(axis=1))
    costs = 0.7 * rng.integers(0, 4, (n, 1))
    options = {"intercept": intercept, "intercept_scaling": 2.0, "epsilon": 0.3} | more
    return LinearProblem(sp.csr_array(X), targets, costs, loss, **options)


def signs_of(labels):
    return np.where(labels[:, None] == np.unique(labels), 1.0, -1.0)


def densified(problem):
    return replace(problem, X=problem.X.toarray())


def objective(problem, solution):
    """The primal value, straight from the definitions."""
    X = problem.X.toarray() if sp.issparse(problem.X) else problem.X
    y, w = problem.targets, solution.coef
    f = X.astype(np.float64) @ w.T + solution.intercept
    if problem.intercept is Intercept.PENALIZED:
        w = np.column_stack([w, solution.intercept / problem.intercept_scaling])
    own = np.sum(f * (y > 0), axis=1, keepdims=True)
    hinge, outside = np.maximum(0, 1 - y * f), np.maximum(0, np.abs(y - f) - problem.epsilon)
    terms = {
        Loss.HINGE: hinge,
        Loss.SQUARED_HINGE: hinge**2,
        Loss.LOGISTIC: np.logaddexp(0, -y * f),
        Loss.EPSILON_INSENSITIVE: outside,
        Loss.SQUARED_EPSILON_INSENSITIVE: outside**2,
        Loss.MULTINOMIAL: logsumexp(f, axis=1, keepdims=True) - own,
        Loss.CRAMMER_SINGER: np.max(f + (y < 0), axis=1, keepdims=True) - own,
    }[problem.loss]
    penalty = problem.l2 / 2 * np.sum(w**2) + problem.l1 * np.abs(w).sum()
    return penalty + np.sum(problem.costs * terms)


def optimum(problem):
    """Infinite costs are constraints on the margin."""
    y = problem.targets
    w, b = cp.Variable((problem.X.shape[1], y.shape[1])), cp.Variable((1, y.shape[1]))
    f = problem.X @ w
    if problem.intercept is not Intercept.NONE:
        f = f + np.ones((len(y), 1)) @ b
    squares, sizes = cp.sum_squares(w), cp.sum(cp.abs(w))
    if problem.intercept is Intercept.PENALIZED:
        squares += cp.sum_squares(b) / problem.intercept_scaling**2
        sizes += cp.sum(cp.abs(b)) / problem.intercept_scaling
    total, constraints = problem.l2 / 2 * squares + problem.l1 * sizes, []
    margins, own = cp.multiply(y, f), cp.sum(cp.multiply(y > 0, f), axis=1, keepdims=True)
    outside = cp.pos(cp.abs(y - f) - problem.epsilon)
    if np.isinf(problem.costs).any():
        constraints = [margins[np.broadcast_to(problem.costs > 0, y.shape)] >= 1]
    else:
        terms = {
            Loss.HINGE: cp.pos(1 - margins),
            Loss.SQUARED_HINGE: cp.square(cp.pos(1 - margins)),
            Loss.LOGISTIC: cp.logistic(-margins),
            Loss.EPSILON_INSENSITIVE: outside,
            Loss.SQUARED_EPSILON_INSENSITIVE: cp.square(outside),
            Loss.MULTINOMIAL: cp.log_sum_exp(f, axis=1, keepdims=True) - own,
            Loss.CRAMMER_SINGER: cp.max(f + (y < 0), axis=1, keepdims=True) - own,
        }[problem.loss]
        total += cp.sum(cp.multiply(np.broadcast_to(problem.costs, terms.shape), terms))
    return cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL, canon_backend="SCIPY")


def with_uneven_columns(problem):
    scales = np.geomspace(0.1, 100, problem.X.shape[1])
    return replace(problem, X=sp.csr_array(problem.X.multiply(scales)))


def assert_solves(solve, problem, tight, dense_too=False):
    """The optimum is reached, and the certificate brackets it at a loose tolerance too."""
    expected = optimum(problem)
    for form in (problem, densified(problem)) if dense_too else (problem,):
        for tol in (0.05, tight):
            solution = solve(form, Effort(tol))
            certificate = solution.certificate
            assert certificate.converged
            assert certificate.gap <= tol
            assert certificate.primal == pytest.approx(objective(problem, solution), rel=1e-11)
            assert certificate.dual <= expected * (1 + 1e-7)
            assert -1e-6 <= 1 - expected / certificate.primal <= certificate.gap + 1e-7
            assert problem.intercept is not Intercept.NONE or not solution.intercept.any()
