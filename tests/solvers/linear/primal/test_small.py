"""The two short cuts, against the general search that stands behind them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.solvers.linear.cases import densified, make, objective
from widemargin.runtime.progress import Monitor, clock
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal import newton, normal_equations, small
from widemargin.solvers.linear.problem import Effort, Intercept
from widemargin.solvers.solution import Stop

LOSSES = [loss for loss in Loss if loss is not Loss.CRAMMER_SINGER]


def general(problem, effort):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small, "_MOST_WORK", 0)
        return newton.solve(problem, effort)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", Intercept)
def test_small_problems_reach_the_optimum_unaided(loss, intercept, monkeypatch):
    problem = make(loss, intercept, n=301, outputs=3)
    expected = general(problem, Effort(1e-11))
    monkeypatch.delattr(newton, "Hessians")
    solution = newton.solve(problem, Effort(1e-11))
    assert solution.certificate.gap <= 1e-11
    assert solution.certificate.primal == pytest.approx(expected.certificate.primal, rel=1e-10)
    assert_allclose(solution.coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.SQUARED_HINGE, Loss.MULTINOMIAL])
def test_an_attempt_that_fails_leaves_no_trace(loss, monkeypatch):
    problem = densified(make(loss, outputs=3))
    monkeypatch.setattr(small, "_MOST_STEPS", 1)
    solution, expected = (solve(problem, Effort(1e-9)) for solve in (newton.solve, general))
    assert_array_equal(solution.coef, expected.coef)
    assert solution.iterations == expected.iterations


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.SQUARED_HINGE])
def test_the_general_search_finishes_the_outputs_that_are_left(loss, monkeypatch):
    problem, run = densified(make(loss, outputs=3)), small.Descent.run
    monkeypatch.setattr(small.Descent, "run", lambda d, k, *rest: None if k else run(d, k, *rest))
    solution = newton.solve(problem, Effort(1e-9))
    assert solution.stop is Stop.CONVERGED
    best = general(problem, Effort(1e-9)).certificate.primal
    assert objective(problem, solution) == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize("loss", [Loss.SQUARED_HINGE, Loss.MULTINOMIAL])
def test_a_slow_attempt_leaves_time_for_the_general_search(loss, monkeypatch):
    problem, find = densified(make(loss, outputs=3)), small.Descent._find_direction

    def taking_a_minute(*arguments):
        monkeypatch.setattr(clock, "compiling", clock.compiling - 60)
        return find(*arguments)

    monkeypatch.setattr(small.Descent, "_find_direction", taking_a_minute)
    solution = newton.solve(problem, Effort(1e-9, monitor=Monitor(clock() + 170)))
    assert solution.stop is Stop.CONVERGED


@pytest.mark.parametrize("intercept", [Intercept.FREE, Intercept.NONE])
@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("offset", [0, 100, 1e8])
def test_the_normal_equations_agree_with_least_squares(intercept, even, offset, monkeypatch):
    problem = densified(make(Loss.SQUARED, intercept, n=2500, d=70, outputs=2, l2=0.5))
    costs, free = problem.costs * (not even) + 0.3 * even, intercept is Intercept.FREE
    rows = np.column_stack([problem.X, np.full(2500, free)]) * np.sqrt(costs)
    rows = np.vstack([rows, np.sqrt(0.5) * np.eye(70, 71)])
    targets = np.vstack([problem.targets * np.sqrt(costs), np.zeros((70, 2))])
    expected = np.linalg.lstsq(rows, targets)[0]
    if offset < 1e8:
        monkeypatch.delattr(newton, "solve")
    problem = replace(problem, X=problem.X + offset * free, costs=costs)
    solution = normal_equations.solve(problem, Effort(1e-13))
    assert_allclose(solution.coef, expected[:-1].T, atol=1e-7)
    optimum = np.sum((rows @ expected - targets) ** 2) / 2
    assert solution.certificate.primal == pytest.approx(optimum, rel=1e-7)
    scores = problem.X @ solution.coef.T + solution.intercept
    assert_allclose(scores * np.sqrt(costs), rows[:2500] @ expected, atol=1e-5)
