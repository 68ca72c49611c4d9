import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from tests.solvers.linear.cases import REGRESSION, assert_solves, make, with_uneven_columns
from widemargin.solvers.linear.coordinate import dual_descent, quadratic_model, sparse_l2
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept
from widemargin.solvers.solution import Stop

BOXED = (Loss.HINGE, Loss.SQUARED_HINGE, *REGRESSION)
LOSSES = pytest.mark.parametrize("loss", [*BOXED, Loss.LOGISTIC, Loss.MULTINOMIAL])
INTERCEPTS = pytest.mark.parametrize("intercept", Intercept)


@LOSSES
def test_small_problems_match_cvxpy(loss):
    assert_solves(sparse_l2.solve, make(loss, l2=0.8), 1e-11)


@pytest.mark.parametrize("loss", BOXED)
@INTERCEPTS
def test_coordinate_descent_alone_solves_wide_problems(loss, intercept, monkeypatch):
    monkeypatch.delattr(dual_descent, "proximal_newton")
    assert_solves(sparse_l2.solve, make(loss, intercept, n=120, d=600, density=0.03, l2=2), 1e-7)


@LOSSES
def test_conjugate_gradients_finish_badly_scaled_problems(loss, monkeypatch):
    monkeypatch.setattr(quadratic_model, "_MOST_UNKNOWNS", 0)
    assert_solves(sparse_l2.solve, with_uneven_columns(make(loss, n=100, d=60, density=0.2)), 1e-6)


def test_outputs_have_their_own_costs():
    problem = make(Loss.HINGE, outputs=3)
    costs = problem.costs * np.where(problem.targets > 0, [1.0, 5.0, 0.2], 1.0)
    assert_solves(sparse_l2.solve, replace(problem, costs=costs), 1e-10)


@pytest.mark.parametrize("loss", [Loss.LOGISTIC, Loss.MULTINOMIAL])
def test_without_a_penalty_it_matches_scikit_learn_and_claims_no_bound(loss):
    problem = make(loss, n=300, l2=0.0)
    solution = sparse_l2.solve(problem, Effort(1e-10))
    labels = problem.targets.argmax(axis=1) if loss is Loss.MULTINOMIAL else problem.targets[:, 0]
    peer = LogisticRegression(C=np.inf, tol=1e-12, max_iter=1000)
    peer.fit(problem.X, labels, problem.costs[:, 0])
    assert_allclose(solution.coef, peer.coef_, atol=1e-4)
    assert solution.stop is Stop.CONVERGED
    assert math.isnan(solution.certificate.gap)


@pytest.mark.parametrize("loss", BOXED)
def test_a_constant_without_loss_is_found(loss):
    problem = make(loss, n=120, d=600, density=0.03)
    solution = sparse_l2.solve(replace(problem, targets=-np.ones((120, 1))), Effort(1e-10))
    assert (solution.stop, solution.certificate.primal) == (Stop.CONVERGED, 0)
