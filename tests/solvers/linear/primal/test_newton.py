"""The routes that only large or hard problems take: float32, samples, rescue, the Gram matrix."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from tests.solvers.linear.cases import densified, make, objective, optimum, signs_of
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal import hessians, interior, newton, small, wide
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Stop

PIECES = [
    Loss.HINGE,
    Loss.SQUARED_HINGE,
    Loss.EPSILON_INSENSITIVE,
    Loss.SQUARED_EPSILON_INSENSITIVE,
]
LOSSES = [*PIECES, Loss.LOGISTIC, Loss.MULTINOMIAL]


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(small, "_MOST_WORK", 0)


def large(loss, rows=40_000, features=110, dtype=np.float32, offset=0):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 20, (rows, features), np.uint8)
    targets = signs_of(np.argmax(X[:, :3] + 5 * rng.normal(size=(rows, 3)), axis=1))
    return LinearProblem((X + offset).astype(dtype), targets, np.full((rows, 1), 0.01), loss)


def assert_certified(problem, solution, tol):
    assert solution.stop is Stop.CONVERGED
    assert solution.certificate.gap <= tol
    assert solution.certificate.primal == pytest.approx(objective(problem, solution), rel=1e-9)


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.SQUARED_HINGE, Loss.LOGISTIC, Loss.MULTINOMIAL])
def test_float32_products_give_an_honest_certificate(loss):
    problem = large(loss)
    quick, exact = (newton.solve(problem, Effort(tol, threads=2)) for tol in (1e-4, 1e-11))
    assert_certified(problem, quick, 1e-4)
    assert_certified(problem, exact, 1e-11)
    assert quick.certificate.dual <= exact.certificate.primal
    assert exact.certificate.dual <= quick.certificate.primal


@pytest.mark.parametrize("intercept", [Intercept.FREE, Intercept.PENALIZED])
def test_float32_input_far_from_the_origin_converges(intercept):
    problem = replace(large(Loss.SQUARED_HINGE, 12_000, offset=np.int32(1e5)), intercept=intercept)
    assert_certified(problem, newton.solve(problem, Effort(1e-6)), 1e-6)


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.MULTINOMIAL, Loss.SQUARED])
def test_threads_change_no_bit(loss):
    problem = large(loss, 20_000)
    one, three = (newton.solve(problem, Effort(1e-4, threads=count)) for count in (1, 3))
    assert_array_equal(one.coef, three.coef)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_narrow_input_is_never_widened_whole(dtype):
    problem = large(Loss.SQUARED_HINGE, 60_000, 400, dtype)
    problem = replace(problem, targets=problem.targets[:, :1])
    newton.solve(densified(make(Loss.SQUARED_HINGE)), Effort(0.1))  # compiles
    tracemalloc.start()
    newton.solve(problem, Effort(1e-4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < problem.X.nbytes


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("limit", ["WIDEST", "MOST_BYTES"])
@pytest.mark.usefixtures("as_if_large")
def test_without_room_for_every_hessian_the_optimum_is_the_same(loss, limit, monkeypatch):
    monkeypatch.setattr(hessians, limit, {"WIDEST": 0, "MOST_BYTES": 8 * 9**2}[limit])
    problem = densified(make(loss, outputs=3))
    solution = newton.solve(problem, Effort(1e-8))
    assert_certified(problem, solution, 1e-8)
    assert solution.certificate.primal == pytest.approx(optimum(problem), rel=1e-6)


@pytest.mark.parametrize("loss", PIECES)
@pytest.mark.parametrize("intercept", Intercept)
def test_the_interior_point_method_takes_in_rows_until_none_has_crossed(
    loss, intercept, monkeypatch
):
    monkeypatch.setattr(interior, "_FEWEST_ROWS", 0)
    problem = densified(make(loss, intercept, n=400))
    design = Design(problem, 1)
    poor = np.random.default_rng(0).normal(size=400) * 3
    point = interior.solve(problem, design, poor, 1e-8, lambda: True)
    coef, bias = design.model(point.weights[None])
    model = replace(newton.solve(problem, Effort(1.0)), coef=coef, intercept=bias)
    assert objective(problem, model) == pytest.approx(optimum(problem), rel=1e-6)


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.SQUARED_HINGE])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.usefixtures("as_if_large")
def test_nearly_separable_unscaled_data_takes_few_steps(loss, form):
    X, y = load_digits(return_X_y=True)
    problem = LinearProblem(form(100 * X), signs_of(y)[:, [1, 3, 9]], np.ones((len(y), 1)), loss)
    assert_certified(problem, newton.solve(problem, Effort(1e-4, max_iter=120)), 1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", Intercept)
def test_the_gram_route_finds_the_optimum(loss, intercept):
    problem = densified(make(loss, intercept, n=25, d=300, outputs=3))
    problem.X[5] = problem.X[6]
    assert choose.solver_for(problem) is wide.solve
    solution = wide.solve(problem, Effort(1e-9))
    assert_certified(problem, solution, 1e-9)
    assert solution.certificate.primal == pytest.approx(optimum(problem), rel=1e-6)
    again = wide.solve(problem, Effort(1e-4, start=solution))
    assert again.iterations < solution.iterations


@pytest.mark.parametrize("loss", [Loss.HINGE, Loss.SQUARED_HINGE])
@pytest.mark.parametrize("largest", [1, 1e4, 1e9])
def test_one_huge_feature_does_not_fool_a_rounded_gram_matrix(loss, largest):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 9000)).astype(np.float32) / 100
    X[:, 0] *= 100 * largest
    problem = LinearProblem(X, np.sign(rng.normal(size=(120, 1))), np.ones((120, 1)), loss)
    assert_certified(problem, wide.solve(problem, Effort(1e-4)), 1e-4)


@pytest.mark.parametrize("shape", [(3000, 400), (60, 5000)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_ridge_agrees_with_the_normal_equations(shape, form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) * (rng.random(shape) < 0.05), rng.normal(size=(shape[0], 2)) + 9
    with single_threaded_blas():  # its threads crawl on a busy machine
        U, sizes, V = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = (y - y.mean(axis=0)).T @ U * (sizes / (sizes**2 + 1)) @ V
    problem = LinearProblem(form(X), y, np.ones((len(y), 1)), Loss.SQUARED)
    assert_allclose(choose.solve(problem, Effort(1e-6)).coef, expected, atol=1e-6)
