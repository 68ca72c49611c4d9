from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from tests.solvers.linear.cases import assert_solves, densified, make
from widemargin.solvers.linear.coordinate import l1, quadratic_model
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept

FORMS = pytest.mark.parametrize(
    ("loss", "l2"),
    [(loss, 0.0) for loss in (Loss.HINGE, Loss.SQUARED_HINGE, Loss.LOGISTIC, Loss.MULTINOMIAL)]
    + [(Loss.LOGISTIC, 0.4), (Loss.MULTINOMIAL, 0.4)],
)


@FORMS
def test_small_problems_match_cvxpy(loss, l2):
    assert_solves(l1.solve, make(loss, l1=0.6, l2=l2), 1e-10, dense_too=True)


@FORMS
def test_coordinate_descent_alone_solves_wide_problems(loss, l2, monkeypatch):
    monkeypatch.setattr(quadratic_model, "_MOST_UNKNOWNS", 0)
    assert_solves(l1.solve, make(loss, n=100, d=300, density=0.05, l1=0.6, l2=l2), 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_hinge_has_the_simplex_method_s_zeros(seed):
    problem = make(Loss.HINGE, Intercept.NONE, n=150, d=40, seed=seed, l1=3.0, l2=0.0)
    Z = sp.csr_array(problem.X.multiply(problem.targets))
    prices = np.concatenate([np.full(80, problem.l1), problem.costs[:, 0]])
    vertex = linprog(prices, sp.hstack([-Z, Z, -sp.eye(150)]), -np.ones(150)).x
    expected = vertex[:40] - vertex[40:80]
    coef = l1.solve(problem, Effort(1e-10)).coef[0]
    assert 0 < np.count_nonzero(expected) < 39
    assert_array_equal(coef != 0, expected != 0)
    assert_allclose(coef, expected, atol=1e-6)


def test_a_strong_penalty_leaves_only_the_free_intercept():
    problem = make(Loss.LOGISTIC, l1=1e7, l2=0.0)
    solution = l1.solve(problem, Effort(1e-12))
    odds = problem.costs[problem.targets > 0].sum() / problem.costs[problem.targets < 0].sum()
    assert not solution.coef.any()
    assert_allclose(solution.intercept, np.log(odds), atol=1e-6)


def test_a_far_origin_changes_only_the_free_intercept():
    problem = densified(make(Loss.SQUARED_HINGE, l1=1.0, l2=0.0))
    near, far = (l1.solve(replace(problem, X=problem.X + s), Effort(1e-10)) for s in (0, 1e8))
    assert far.certificate.converged
    assert_allclose(far.coef, near.coef, atol=1e-6)
    assert_allclose(far.intercept + 1e8 * far.coef.sum(), near.intercept, atol=1e-5)
