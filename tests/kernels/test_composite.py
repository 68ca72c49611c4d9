import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from tests.kernels import naive
from widemargin import InputError
from widemargin.kernels import RBF, Intersection, Linear, NegChi2, Sigmoid
from widemargin.kernels.base import Definiteness
from widemargin.kernels.compute import tiles

X = naive.rows(Intersection(), 40, 6, 0.8)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_algebra_on_kernels_is_algebra_on_blocks(container):
    kernel = np.float64(2) * RBF(0.5).on([4, 0]) * Linear() + Intersection().on(slice(2, None)) * 3
    expected = 2 * RBF(0.5)(X[:, [4, 0]]) * (X @ X.T) + 3 * Intersection()(X[:, 2:])
    data = container(X)
    np.testing.assert_allclose(kernel(data), expected, atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(data), np.diag(expected), atol=1e-12)
    evaluator, coef = kernel.bind(data, np.float64), np.arange(40.0)
    points = evaluator.points(data)
    np.testing.assert_allclose(tiles.product(evaluator, points, points, coef, 1), expected @ coef)


@pytest.mark.parametrize(
    "columns", [[4, 5], range(4, 6), slice(-2, None), np.arange(6) > 3, (-2, -1)]
)
def test_columns_may_be_named_in_any_usual_way(columns):
    np.testing.assert_array_equal(Linear().on(columns)(X), Linear()(X[:, 4:]))


@pytest.mark.parametrize("columns", [[6], [], ["age"], [0.5], slice(9, 12)])
def test_impossible_columns_are_refused(columns):
    with pytest.raises(InputError, match=r"[Cc]olumns"):
        Linear().on(columns)(X)


def test_scale_is_worked_out_on_the_chosen_columns():
    np.testing.assert_allclose(
        RBF("scale").on([1, 2])(X), RBF(1 / (2 * X[:, 1:3].var()))(X[:, 1:3])
    )


def test_kernels_are_immutable_values():
    kernel = RBF(1.0) + 2 * Linear().on([0])
    changed = kernel.with_params(left__gamma=3, right__factor=5)
    assert changed == RBF(3.0) + 5 * Linear().on([0])
    assert kernel == pickle.loads(pickle.dumps(kernel)) != changed
    assert len({kernel, changed, sum([RBF(1.0), 2 * Linear().on([0])])}) == 2
    assert RBF() + Linear() != RBF() * Linear()
    with pytest.raises(AttributeError):
        kernel.left = Linear()
    with pytest.raises(InputError, match="left__gamma"):
        kernel.with_params(gamma=1)


def test_a_combination_knows_when_it_is_not_positive_definite():
    assert (RBF() * Linear()).definiteness is Definiteness.POSITIVE
    assert (RBF() + NegChi2()).definiteness is Definiteness.CONDITIONAL
    assert (RBF() * NegChi2()).definiteness is Definiteness.INDEFINITE
    assert (RBF() + Sigmoid()).definiteness is Definiteness.INDEFINITE
    with pytest.raises(InputError, match="factor"):
        -1 * RBF()
