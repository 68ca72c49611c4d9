import pytest

from tests.solvers.linear.cases import assert_solves, make, with_uneven_columns
from widemargin.solvers.linear.coordinate import crammer_singer, dual_descent
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept

INTERCEPTS = pytest.mark.parametrize("intercept", [Intercept.NONE, Intercept.PENALIZED])


@INTERCEPTS
@pytest.mark.parametrize("classes", [2, 5])
def test_small_problems_match_cvxpy(intercept, classes):
    problem = make(Loss.CRAMMER_SINGER, intercept, outputs=classes, l2=0.8)
    assert_solves(crammer_singer.solve, problem, 1e-11, dense_too=True)


@INTERCEPTS
@pytest.mark.parametrize("tol", [1e-5, 1e-8], ids=["float32 table", "float64 table"])
def test_sweeps_alone_solve_more_classes_than_a_cache_line_holds(intercept, tol, monkeypatch):
    monkeypatch.delattr(dual_descent, "proximal_newton")
    problem = make(Loss.CRAMMER_SINGER, intercept, n=90, d=200, density=0.03, outputs=20, l2=2)
    assert problem.targets.shape[1] > 16
    assert_solves(crammer_singer.solve, problem, tol, dense_too=True)


def test_newton_finishes_what_sweeps_cannot():
    problem = make(Loss.CRAMMER_SINGER, Intercept.PENALIZED, n=150, d=40, outputs=6)
    assert_solves(crammer_singer.solve, with_uneven_columns(problem), 1e-7)
