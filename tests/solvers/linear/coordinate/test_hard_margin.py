from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from tests.solvers.linear.cases import densified, make, optimum
from widemargin import NotSeparableError
from widemargin.solvers.linear.coordinate import hard_margin
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Stop

INTERCEPTS = pytest.mark.parametrize("intercept", Intercept)


def posed(X, y, intercept=Intercept.FREE):
    costs = np.full((len(y), 1), np.inf)
    return LinearProblem(X, np.array(y, float)[:, None], costs, Loss.HINGE, intercept=intercept)


def hardened(problem):
    """Empty rows are ignored too, since without an intercept nothing separates them."""
    counted = (problem.costs > 0) & (np.diff(problem.X.indptr) > 0)[:, None]
    return replace(problem, costs=np.where(counted, np.inf, 0))


def margins(problem, solution):
    return problem.targets * (problem.X @ solution.coef.T + solution.intercept)


@INTERCEPTS
@pytest.mark.parametrize(("n", "d", "density"), [(30, 25, 0.6), (120, 600, 0.03)])
def test_it_matches_cvxpy(intercept, n, d, density):
    problem = hardened(make(Loss.HINGE, intercept, n=n, d=d, density=density, outputs=3))
    expected = optimum(problem)
    for form in (problem, densified(problem)):
        for tol in (1e-2, 1e-10):
            solution = hard_margin.solve(form, Effort(tol))
            assert solution.stop is Stop.CONVERGED
            assert margins(problem, solution)[problem.costs[:, 0] > 0].min() >= 1 - 1e-12
            assert solution.certificate.dual <= expected * (1 + 1e-7)
            assert solution.certificate.primal == pytest.approx(expected, rel=max(tol, 1e-6))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e12, 1), (0, 1e-90), (0, 1e90)])
def test_on_a_line_the_boundary_is_the_midpoint(offset, unit):
    X = offset + unit * np.array([[3.0], [40], [61], [62], [900]])
    solution = hard_margin.solve(posed(X, [-1, -1, -1, 1, 1]), Effort(1e-10))
    assert_allclose(solution.coef, 2 / unit)
    assert_allclose(-solution.intercept / solution.coef[0], offset + 61.5 * unit, rtol=1e-12)


def test_a_margin_of_a_hundred_millionth_of_the_radius_is_found():
    X, y = load_breast_cancer(return_X_y=True)
    problem = posed(X, 2 * y - 1)
    solution = hard_margin.solve(problem, Effort(1e-6))
    assert solution.stop is Stop.CONVERGED
    assert margins(problem, solution).min() >= 1 - 1e-6


@INTERCEPTS
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0], [1], [2]], [1, -1, 1]),
        ([[0, 0], [1, 1], [0, 1], [1, 0]], [1, 1, -1, -1]),
        ([[5, 5], [5, 5]], [1, -1]),
        ([[0, 0], [0, 0]], [1, -1]),
        ([[0, 0], [2, 0], [1, 0], [1, 1]], [1, 1, -1, -1]),  # the hulls only touch
    ],
)
def test_overlapping_classes_are_refused(X, y, intercept):
    with pytest.raises(NotSeparableError, match="finite C"):
        hard_margin.solve(posed(np.array(X, float), y, intercept), Effort(1e-4, max_iter=100))


@INTERCEPTS
def test_one_conflicting_duplicate_in_wide_data_is_found_and_can_be_ignored(intercept):
    X = sp.random_array((500, 5000), density=0.004, format="csr", random_state=0)[[*range(500), 7]]
    y = np.resize([1, -1], 501)
    problem = posed(X, y, intercept)
    with pytest.raises(NotSeparableError, match="overlap"):
        hard_margin.solve(problem, Effort(1e-4))
    problem.costs[-1] = 0
    assert hard_margin.solve(problem, Effort(1e-4)).stop is Stop.CONVERGED


def test_a_limit_is_not_taken_for_overlap():
    X, y = load_breast_cancer(return_X_y=True)
    solution = hard_margin.solve(posed(X, 2 * y - 1), Effort(1e-4, max_iter=2))
    assert (solution.stop, solution.certificate.gap) == (Stop.ITERATION_LIMIT, 1)
