from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

from tests.kernels import naive
from widemargin import InputError, kernels
from widemargin.kernels import on_device, standard
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.formulas import EUCLIDEAN, Formula
from widemargin.runtime.jit import jit

# Narrow and wide dense rows, and sparse ones, reach different loops. No size is a whole panel.
LAYOUTS = {"narrow": (7, 1.0), "wide": (203, 0.8), "sparse": (150, 0.1)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", naive.TWINS)
def test_blocks_diagonals_and_products_match_the_naive_twin(name, layout):
    kernel, twin = naive.TWINS[name]
    A, B = (
        naive.rows(kernel, 11, *LAYOUTS[layout]),
        naive.rows(kernel, 75, *LAYOUTS[layout], seed=1),
    )
    expected = naive.block(twin, A, B)
    close = {"rtol": 1e-11, "atol": 1e-11}
    for left, right in ((A, B), (sp.csr_array(A), B), (A, sp.csc_matrix(B))):
        np.testing.assert_allclose(kernel(left, right), expected, **close)
    np.testing.assert_allclose(kernel.diagonal(A), np.diag(naive.block(twin, A, A)), **close)
    evaluator, coef = kernel.bind(B, np.float64), np.linspace(-1, 2, len(B))
    product = tiles.product(evaluator, evaluator.points(A), evaluator.points(B), coef, 1)
    np.testing.assert_allclose(product, expected @ coef, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["poly", "rbf", "sigmoid", "exponential", "exp_chi2"])
def test_float32_stays_float32_and_is_accurate(name, layout):
    kernel, twin = naive.TWINS[name]
    A = naive.rows(kernel, 70, *LAYOUTS[layout]).astype(np.float32)
    gram, expected = kernel(A), naive.block(twin, A, A)
    assert gram.dtype == np.float32
    np.testing.assert_array_equal(gram, gram.T)
    np.testing.assert_allclose(gram, expected, atol=3e-6 * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 60), (np.float64, 600)])
def test_the_exponential_is_accurate_over_its_range(dtype, reach):
    x = np.linspace(0, reach, 5001).astype(dtype)
    evaluator = kernels.Laplacian(1.0).bind(np.zeros((1, 1), dtype), dtype)
    values = evaluator.new_block(evaluator.points(x[:, None]), evaluator.points(np.zeros((1, 1))))
    relative = np.abs(values[:, 0] / np.exp(-x.astype(float)) - 1)
    assert (relative < 2 * np.finfo(dtype).eps * (1 + x)).all()
    assert kernels.RBF(1.0)([[0.0]], [[1e3], [1e200]]).tolist() == [[0, 0]]


def test_names_agree_with_scikit_learn():
    X = naive.rows(kernels.ExpChi2(), 30, 9, 0.7)
    np.testing.assert_allclose(kernels.ExpChi2(0.7)(X), pairwise.chi2_kernel(X, gamma=0.7))
    np.testing.assert_allclose(kernels.NegChi2()(X), pairwise.additive_chi2_kernel(X))
    np.testing.assert_allclose(kernels.Laplacian(0.7)(X), pairwise.laplacian_kernel(X, gamma=0.7))


def test_results_do_not_depend_on_the_threads():
    X = naive.rows(kernels.RBF(), 900, 100).astype(np.float32)
    kernel = kernels.RBF(0.02)
    np.testing.assert_array_equal(kernel(X, n_jobs=1), kernel(X, n_jobs=3))
    np.testing.assert_array_equal(kernel(X, X[:500], n_jobs=1), kernel(X, X[:500], n_jobs=3))


@pytest.mark.parametrize("width", [4, 100])
def test_the_gaussian_is_unmoved_by_a_large_shift(width):
    X = naive.rows(kernels.RBF(), 40, width)
    np.testing.assert_allclose(kernels.RBF(0.05)(X + 1e8), kernels.RBF(0.05)(X), atol=1e-7)


def test_a_far_column_among_sparse_ones_is_centred():
    X = naive.rows(kernels.RBF(), 60, 100, 0.05)
    shifted = X + 1e8 * (np.arange(100) == 3)
    np.testing.assert_allclose(
        kernels.RBF(0.3)(sp.csr_array(shifted)), kernels.RBF(0.3)(X), atol=1e-7
    )


def test_huge_feature_indices_need_no_dense_room():
    def matrix(columns):
        return sp.csr_array(([1.0, 2.0, 3.0], columns, [0, 2, 3]), shape=(2, 5 * 10**9 + 1))

    A, B = matrix([7, 5 * 10**9, 11]), matrix([7, 9, 5 * 10**9])
    np.testing.assert_allclose(kernels.RBF(0.1)(A, B), np.exp(-0.1 * np.array([[8, 2], [14, 18]])))


@pytest.mark.parametrize("name", ["intersection", "additive_chi2", "neg_chi2", "hellinger"])
@pytest.mark.parametrize("magnitude", [1e-120, 1e-29, 1e4, 1e29, 1e120])
def test_histogram_kernels_are_homogeneous_at_any_magnitude(name, magnitude):
    kernel = naive.TWINS[name][0]
    X = naive.rows(kernel, 20, 41, 0.6)
    np.testing.assert_allclose(kernel(X * magnitude) / magnitude, kernel(X), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_a_negative_entry_is_refused_with_its_position(container):
    X = np.ones((4, 5))
    X[2, 3] = -0.5
    for kernel in (kernels.Intersection(), kernels.RBF() + kernels.ExpChi2().on([1, 3])):
        with pytest.raises(InputError, match=r"row 2, column 3 .* is -0.5"):
            kernel(container(X))
    assert kernels.ExpChi2().on([0, 1])(container(X)).shape == (4, 4)


@pytest.mark.parametrize(
    ("A", "B", "message"),
    [
        ([1.0, 2.0], None, "one row per sample"),
        ([[np.nan]], None, "NaN"),
        ([["a"]], None, "table of numbers"),
        ([[1.0, 2.0]], [[1.0]], "same length"),
    ],
)
def test_bad_operands_are_refused(A, B, message):
    with pytest.raises(InputError, match=message):
        kernels.RBF()(A, B)


@pytest.mark.parametrize(
    "parameters", [{"gamma": -1}, {"gamma": "big"}, {"degree": 1.5}, {"coef0": np.inf}]
)
def test_bad_parameters_are_refused_by_name(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        kernels.Polynomial(**parameters)


def scale(kind, X, weights=None):
    weights = np.ones(X.shape[0]) if weights is None else weights
    return kind("scale").resolved(X, weights, 1).gamma


def test_scale_is_the_inverse_variance_or_mean_distance():
    X = naive.rows(kernels.RBF(), 80, 30, 0.2)
    for form in (X, sp.csr_array(X)):
        assert scale(kernels.RBF, form) == pytest.approx(1 / (30 * X.var()))
        assert scale(kernels.Laplacian, form) == pytest.approx(1 / cdist(X, X, "cityblock").mean())
        assert scale(kernels.Exponential, form) == pytest.approx(1 / cdist(X, X).mean())
    assert scale(kernels.RBF, X + 1e8) == pytest.approx(scale(kernels.RBF, X))


@pytest.mark.parametrize("count", [60, 900, 2500])
@pytest.mark.parametrize("kind", [kernels.RBF, kernels.Laplacian])
def test_scale_takes_weights_for_repeats_in_any_order(kind, count):
    random = np.random.default_rng(0)
    X, weights = random.random((count, 4)), random.integers(0, 4, count)
    repeated = random.permutation(np.repeat(X, weights, axis=0))
    assert scale(kind, X, weights.astype(float)) == pytest.approx(scale(kind, repeated), rel=1e-10)


@jit(inline=True)
def cauchy(x, scale, offset, degree):
    return 1 / (1 + x * scale)


@dataclass(frozen=True)
class Cauchy(standard.FormulaKernel):
    formula = Formula(EUCLIDEAN, is_distance=True, link=cauchy, scale=0.3)


def test_a_new_link_needs_no_other_code_and_is_kept_off_the_gpu():
    A = naive.rows(Cauchy(), 30, 7)
    np.testing.assert_allclose(Cauchy()(A), 1 / (1 + 0.3 * cdist(A, A, "sqeuclidean")))
    with pytest.raises(InputError, match="does not run on a GPU"):
        on_device.check_device_kernel(Cauchy())
