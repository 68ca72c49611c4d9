import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import xlogy
from sklearn.kernel_approximation import AdditiveChi2Sampler

import widemargin as wm

X = np.random.default_rng(0).dirichlet(np.ones(20), 80)
A, B = X[:, None], X[None]
GRAMS = {
    "chi2": (2 * A * B / (A + B)).sum(axis=2),
    "intersection": np.minimum(A, B).sum(axis=2),
    "jensen_shannon": (xlogy(A, 1 + B / A) + xlogy(B, 1 + A / B)).sum(axis=2) / np.log(4),
}


def error(kernel, order, scale=1.0, dtype=np.float64, **options):
    model = wm.maps.HomogeneousKernelMap(kernel, order, **options)
    features = model.fit_transform((X * scale).astype(dtype)).astype(np.float64) / np.sqrt(scale)
    return np.linalg.norm(features @ features.T - GRAMS[kernel]) / np.linalg.norm(GRAMS[kernel])


@pytest.mark.parametrize(
    ("kernel", "order", "bound"),
    [
        ("chi2", 1, 0.04),
        ("chi2", 3, 0.01),
        ("intersection", 1, 0.12),
        ("intersection", 3, 0.06),
        ("jensen_shannon", 1, 0.04),
        ("jensen_shannon", 3, 0.01),
    ],
)
def test_inner_products_are_near_the_kernel(kernel, order, bound):
    assert error(kernel, order) < bound


@pytest.mark.parametrize(
    ("kernel", "bound"), [("chi2", 1e-8), ("intersection", 0.01), ("jensen_shannon", 1e-8)]
)
def test_fine_sampling_converges_to_the_kernel(kernel, bound):
    assert error(kernel, 100, step=0.1) < bound


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e6, np.float32), (1e-30, np.float32), (1e36, np.float32), (1e300, float), (1e-300, float)],
)
def test_the_magnitude_is_immaterial(scale, dtype):
    assert error("chi2", 2, scale, dtype) == pytest.approx(error("chi2", 2), rel=1e-3)


def test_it_is_scikit_learns_sampler_at_the_same_step():
    ours = wm.maps.HomogeneousKernelMap(wm.kernels.AdditiveChi2(), 2, step=0.4).fit_transform(X)
    theirs = AdditiveChi2Sampler(sample_steps=3).fit_transform(X)
    np.testing.assert_allclose(ours.reshape(80, 20, 5), theirs.reshape(80, 5, 20).mT, atol=1e-14)


def test_the_square_root_gives_the_hellinger_kernel():
    features = wm.maps.HellingerMap().fit_transform(X)
    np.testing.assert_allclose(features @ features.T, np.sqrt(A * B).sum(axis=2))


def test_empty_bins_add_nothing():
    features = wm.maps.HomogeneousKernelMap().fit_transform([[0, 300], [0, 0]])
    assert np.flatnonzero(features).tolist() == [3, 4, 5]


def test_a_huge_sparse_index_is_kept():
    rows = sp.csr_array(([4.0], [5_000_000_000], [0, 1]), shape=(1, 5_000_000_001))
    features = wm.maps.HomogeneousKernelMap().fit_transform(rows)
    assert features.indices.tolist() == [15_000_000_000 + j for j in range(3)]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", [wm.maps.HellingerMap(), wm.maps.HomogeneousKernelMap()])
def test_a_negative_value_is_refused_with_its_position(model, form):
    with pytest.raises(wm.InputError, match="row 1, column 0"):
        model.fit(np.eye(2)).transform(form(np.array([[1, 0], [-2, 1]])))
