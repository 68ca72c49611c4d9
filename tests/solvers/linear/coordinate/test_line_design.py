from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tests.solvers.linear.cases import make
from widemargin.solvers.linear.coordinate import line_design
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept

LAYOUTS = pytest.mark.parametrize("layout", [LineDesign.of_rows, LineDesign.of_columns])
FORMS = pytest.mark.parametrize("form", [sp.csr_array, np.asfortranarray])


def assert_acts_as(design, X):
    rng = np.random.default_rng(0)
    weights, duals = rng.normal(size=(3, X.shape[1])), rng.normal(size=(3, X.shape[0]))
    for squared, entries in ((False, X), (True, X**2)):
        assert_allclose(design.scores(weights, squared), weights @ entries.T, atol=1e-9)
        assert_allclose(design.correlations(duals, squared), duals @ entries, atol=1e-9)
    rows, columns = np.array([2, 3, 17, 59]), np.array([1, 2, 5, X.shape[1] - 1])
    assert_array_equal(design.tile(rows, columns), X[np.ix_(rows, columns)])


@LAYOUTS
@FORMS
@pytest.mark.parametrize("intercept", [Intercept.NONE, Intercept.PENALIZED])
def test_products_in_many_slices_match_numpy(layout, form, intercept, monkeypatch):
    monkeypatch.setattr(line_design, "_TASK_PRODUCTS", 50)
    monkeypatch.setattr(line_design, "_SLICE_PRODUCTS", 100)
    problem = make(Loss.HINGE, intercept)
    X = problem.X.toarray()
    design = layout(replace(problem, X=form(X)), 2)
    assert_acts_as(design, np.column_stack([X, np.full(len(X), intercept is not Intercept.NONE)]))


@pytest.mark.parametrize(
    ("dtype", "stored"), [("f4", "f4"), ("f2", "f4"), (">f8", "f8"), ("u1", "u1"), ("?", "u1")]
)
def test_narrow_types_stay_narrow_and_sum_in_float64(dtype, stored):
    problem = make(Loss.HINGE)
    X = np.abs(50 * problem.X.toarray()).astype(dtype)
    design = LineDesign.of_rows(replace(problem, X=X), 1)
    assert design.lines.values.dtype == stored
    assert np.shares_memory(design.lines.values, X) == (dtype == stored)
    assert_acts_as(design, np.column_stack([X.astype(np.float64), np.ones(len(X))]))


@LAYOUTS
@FORMS
def test_a_far_column_is_moved_exactly_and_the_input_is_untouched(layout, form):
    problem = make(Loss.HINGE)
    X = problem.X.toarray()
    X[:, 2] -= 1e9
    given = form(X.copy())
    design = layout(replace(problem, X=given), 1)
    assert_array_equal(np.flatnonzero(design.offsets), [2])
    assert_acts_as(design, np.column_stack([X - design.offsets, np.ones(len(X))]))
    assert_array_equal(sp.csr_array(given).toarray(), X)
