import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracles
from widemargin.kernels import RBF, Linear
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.progress import Monitor
from widemargin.solvers.kernel import dispatch, face, row_cache
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.solution import Stop


def pose(count, width, C=1.0, seed=0):
    X, y = oracles.noisy_classes(count, width, seed=seed)
    signs, costs = 2.0 * y - 1, C * np.random.default_rng(seed).uniform(0.5, 2, count)
    program = Program.classifier(KernelMatrix(RBF(1 / width), X), np.arange(count), signs, costs)
    return program, (oracles.gaussian(X, X, 1 / width), signs, costs)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(2, 60), st.integers(1, 8), st.sampled_from([0.01, 1, 100]), st.integers(0, 99))
def test_the_optimum_is_that_of_a_generic_solver(count, width, C, seed):
    program, truth = pose(count, width, C, seed)
    certificate = dispatch.solve(program, Effort(finish=True)).certificate
    assert certificate.dual == pytest.approx(oracles.dual_optimum(*truth), rel=1e-6)
    assert certificate.gap < 1e-9


@pytest.mark.parametrize("max_iter", [0, 3, 30])
def test_an_unfinished_certificate_still_brackets_the_optimum(max_iter):
    program, (gram, signs, costs) = pose(120, 4, C=5)
    solution = dispatch.solve(program, Effort(max_iter=max_iter, precision="float64"))
    assert (solution.stop, solution.iterations) == (Stop.ITERATION_LIMIT, max_iter)
    beta, certificate = solution.coef, solution.certificate
    hinge = np.maximum(0, 1 - signs * (gram @ beta + solution.intercept))
    assert certificate.primal == pytest.approx(beta @ gram @ beta / 2 + costs @ hinge)
    assert certificate.dual < oracles.dual_optimum(gram, signs, costs) < certificate.primal


STRATEGIES = {
    "recomputed": (5, {}),
    "recomputed, small blocks": (5, {"cache_bytes": 1}),
    "recomputed, no shrinking": (5, {"shrinking": False}),
    "cached": (90, {}),
    "cached, evicting": (90, {"cache_bytes": 3 << 20}),
    "cached, a few rows": (90, {"cache_bytes": 200_000}),
    "cached, float64": (90, {"cache_bytes": 6 << 20, "precision": "float64"}),
    "too small a cache": (90, {"cache_bytes": 1}),
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_source_of_rows_reaches_the_tolerance(strategy):
    width, options = STRATEGIES[strategy]
    program, truth = pose(2500, width, C=3)
    solution = dispatch.solve(program, Effort(threads=2, **options))
    assert solution.stop is Stop.CONVERGED
    assert oracles.kkt_violation(*truth, solution.coef) < 1.1e-3
    gradient = truth[0] @ solution.coef - truth[1]
    np.testing.assert_allclose(solution.state.gradient, gradient, atol=2e-4)


@pytest.mark.parametrize("width", [5, 90])
def test_the_solution_does_not_depend_on_the_threads(width):
    program, _ = pose(2500, width)
    one, three = (dispatch.solve(program, Effort(threads=threads)) for threads in (1, 3))
    np.testing.assert_array_equal(one.coef, three.coef)


def test_the_cache_serves_right_rows_as_it_evicts_narrows_and_starts_over():
    program, (gram, _, _) = pose(400, 90)
    evaluator, points, _ = program.matrix.prepared(np.float64)
    cache = row_cache.CachedRows(evaluator, points, 1, 2 * 30 * 400 * 8)
    random, active, narrowed = np.random.default_rng(0), np.arange(400), []
    for keep in (400, 400, 250, 250, 100, 60, 400, 300):
        active = np.sort(random.permutation(active if keep <= len(active) else 400)[:keep])
        cache.restrict(active)
        narrowed.append(cache.is_narrowed)
        working = np.sort(random.permutation(active)[:50])
        square = cache.block(working)[:2500].reshape(50, 50)
        np.testing.assert_allclose(square, gram[np.ix_(working, working)], atol=1e-12)
        for wanted in (active, np.arange(400)):
            change = random.normal(size=50)
            expected = gram[np.ix_(wanted, working)] @ change
            np.testing.assert_allclose(cache.product(wanted, working, change), expected, atol=1e-11)
    assert narrowed[4]
    assert not narrowed[6]


def test_a_run_stopped_by_the_clock_resumes_to_the_optimum():
    program, truth = pose(2500, 5)
    stopped = dispatch.solve(program, Effort(monitor=Monitor(deadline=0)))
    assert stopped.stop is Stop.TIME_LIMIT
    assert not stopped.certificate.converged
    partial = dispatch.solve(program, Effort(max_iter=400), stopped.state)
    assert oracles.kkt_violation(*truth, partial.coef) > 0.1
    assert (
        oracles.kkt_violation(*truth, dispatch.solve(program, Effort(), partial.state).coef)
        < 1.1e-3
    )


@pytest.mark.parametrize("growth", [0.7, 1.0, 1.3])
def test_a_warm_start_is_feasible_and_saves_steps(growth):
    program, (gram, signs, costs) = pose(1500, 5)
    first = dispatch.solve(program, Effort())
    wider = dataclasses.replace(program, lower=growth * program.lower, upper=growth * program.upper)
    warm = dispatch.solve(wider, Effort(), Start.near(wider, first.coef, growth))
    assert oracles.kkt_violation(gram, signs, growth * costs, warm.coef) < 1.1e-3
    assert warm.iterations < dispatch.solve(wider, Effort()).iterations


def test_newton_steps_find_the_minimum_of_a_singular_face():
    random = np.random.default_rng(0)
    X, signs = random.normal(size=(40, 3)) * [1, 30, 1000], np.tile([1.0, -1.0], 20)
    program = Program.classifier(KernelMatrix(Linear(), X), np.arange(40), signs, np.ones(40))
    gram, beta = X @ X.T, signs / 2

    def objective():
        return beta @ gram @ beta / 2 - signs @ beta

    before = objective()
    face.descend(gram, (gram @ beta - signs, beta, program.lower, program.upper))
    free = (program.lower < beta) & (beta < program.upper)
    assert objective() < before
    assert abs(beta.sum()) < 1e-9
    assert free.sum() <= 4
    assert np.ptp((gram @ beta - signs)[free]) < 1e-4


def test_progress_is_reported_as_it_goes():
    seen = []
    dispatch.solve(
        pose(2500, 5)[0], Effort(monitor=Monitor(report=lambda done, _: seen.append(done)))
    )
    assert len(seen) > 3
    assert seen == sorted(seen)
    assert 0 <= seen[0] < seen[-1] <= 1
