"""What the four solvers that share this method, and its bookkeeping, must all do."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

from tests.solvers.linear.cases import make, objective, signs_of
from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.coordinate import crammer_singer, l1, line_design, sparse_l2
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept
from widemargin.solvers.solution import Stop

L1 = {"l1": 1.0, "l2": 0.0}
KINDS = {
    "hinge": (sparse_l2, Loss.HINGE, {}),
    "squared hinge": (sparse_l2, Loss.SQUARED_HINGE, {}),
    "multinomial": (sparse_l2, Loss.MULTINOMIAL, {}),
    "l1 hinge": (l1, Loss.HINGE, L1),
    "l1 logistic": (l1, Loss.LOGISTIC, L1),
    "l1 multinomial": (l1, Loss.MULTINOMIAL, L1),
    "crammer-singer": (crammer_singer, Loss.CRAMMER_SINGER, {"intercept": Intercept.PENALIZED}),
}


@pytest.fixture(params=KINDS)
def kind(request):
    """A solver, and a maker of problems for it."""
    module, loss, options = KINDS[request.param]
    return module.solve, lambda **more: make(loss, **options | more)


def large(maker):
    return maker(n=300, d=600, density=0.03, outputs=3)


def test_weights_act_as_repeated_rows(kind):
    solve, maker = kind
    problem = maker(n=80, d=5, seed=2)
    rows = np.repeat(np.arange(80), np.round(problem.costs[:, 0] / 0.7).astype(int))
    costs = np.full((len(rows), 1), 0.7)
    repeated = replace(problem, X=problem.X[rows], targets=problem.targets[rows], costs=costs)
    first, second = solve(problem, Effort(1e-13)), solve(repeated, Effort(1e-13))
    assert_allclose(first.coef, second.coef, atol=1e-8)
    assert_allclose(first.intercept, second.intercept, atol=1e-8)


@pytest.mark.parametrize(("cost", "tol"), [(1.0, 1e-8), (1e4, 1e-4)])
def test_unscaled_data_converges(kind, cost, tol):
    solve, maker = kind
    X, y = load_breast_cancer(return_X_y=True)
    problem = maker()
    targets = signs_of(y)[:, -problem.targets.shape[1] :]
    costs = np.full((len(y), 1), cost)
    problem = replace(problem, X=type(problem.X)(X), targets=targets, costs=costs)
    solution = solve(problem, Effort(tol))
    assert solution.stop is Stop.CONVERGED
    assert solution.certificate.primal == pytest.approx(objective(problem, solution), rel=1e-7)


@pytest.mark.parametrize("scale", [1e-300, 1e-90, 1e90, 1e300])
def test_extreme_magnitudes_end_with_a_finite_model_and_a_true_report(kind, scale):
    solve, maker = kind
    problem = large(maker) if scale > 1e200 else maker()
    problem = replace(problem, X=problem.X * scale)
    solution = solve(problem, Effort(1e-4))
    assert np.isfinite(solution.coef).all()
    assert solution.iterations < 1000
    assert solution.certificate.primal == pytest.approx(objective(problem, solution))
    assert solution.certificate.converged == (solution.certificate.gap <= 1e-4)
    assert solution.certificate.converged or scale > 1


def test_an_unreachable_tolerance_ends_promptly(kind):
    solve, maker = kind
    solution = solve(maker(), Effort(-1.0))
    assert solution.stop is Stop.STALLED
    assert solution.certificate.gap < 1e-12
    assert solution.iterations < 100


def test_limits_stop_it_with_valid_bounds(kind):
    solve, maker = kind
    problem = large(maker)
    best = solve(problem, Effort(1e-6)).certificate
    for effort, stop in (
        (Effort(1e-9, max_iter=2), Stop.ITERATION_LIMIT),
        (Effort(1e-9, monitor=Monitor(deadline=0)), Stop.TIME_LIMIT),
    ):
        solution = solve(problem, effort)
        assert (solution.stop, solution.certificate.converged) == (stop, False)
        assert solution.iterations <= 2
        assert solution.certificate.primal == pytest.approx(objective(problem, solution))
        assert solution.certificate.dual <= best.primal


def test_an_interrupt_passes_through(kind):
    def interrupt(fraction, note):
        if fraction > 0:
            raise KeyboardInterrupt

    solve, maker = kind
    with pytest.raises(KeyboardInterrupt):
        solve(large(maker), Effort(1e-6, threads=2, monitor=Monitor(report=interrupt)))


def test_threads_change_nothing(kind, monkeypatch):
    monkeypatch.setattr(line_design, "_TASK_PRODUCTS", 8000)
    solve, maker = kind
    alone, together = (solve(large(maker), Effort(1e-3, threads=count)) for count in (1, 3))
    assert_array_equal(alone.coef, together.coef)
    assert alone.certificate == together.certificate


def test_a_warm_start_saves_work_and_finds_the_same_optimum(kind):
    solve, maker = kind
    problem = large(maker)
    cold = solve(problem, Effort(1e-6))
    assert solve(problem, Effort(1e-4, start=cold)).iterations <= cold.iterations / 4
    cheaper = replace(problem, costs=problem.costs / 2)
    expected = solve(cheaper, Effort(1e-6)).certificate.primal
    for start in (cold, replace(cold, state=None)):
        warm = solve(cheaper, Effort(1e-6, start=start))
        assert warm.certificate.primal == pytest.approx(expected, rel=1e-6)


def test_sparse_data_stays_sparse(kind):
    solve, maker = kind
    problem = large(maker)
    problem.X.resize(300, 100_000)
    solve(problem, Effort(0.1))
    tracemalloc.start()
    solve(problem, Effort(1e-3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * 3 * 100_000  # weight-sized vectors; the dense data would be 100
