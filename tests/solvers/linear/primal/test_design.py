import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.problem import Intercept, LinearProblem


@pytest.mark.parametrize("intercept", Intercept)
@pytest.mark.parametrize("density", [0.03, 0.9])
@pytest.mark.parametrize("tasks", [1, 4])
def test_sums_over_sparse_rows_are_those_of_dense_ones(intercept, density, tasks):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 80)) * (random.random((20_000, 80)) < density)
    X[:, 5] += 1000  # which a free intercept centres
    ones = np.ones((len(X), 1))
    problem = LinearProblem(
        sp.csr_array(X), ones, ones, Loss.LOGISTIC, intercept=intercept, intercept_scaling=3.0
    )
    design = Design(problem, 2)
    whole = design.scores(np.eye(design.width)).T
    rows = np.flatnonzero(random.random(len(X)) < 0.9)
    factors = random.normal(size=len(X))
    total = np.zeros((design.width, design.width))
    design.add_gram(total, rows, factors[rows], tasks)
    expected = whole[rows].T @ (whole * factors[:, None])[rows]
    assert_allclose(np.triu(total), np.triu(expected), rtol=1e-9, atol=1e-7)
    assert_allclose(design.correlate(factors[None])[0], factors @ whole, rtol=1e-9, atol=1e-7)
