"""KernelPCA against scikit-learn's."""

import numpy as np
import pytest
from sklearn import decomposition
from sklearn.exceptions import NotFittedError

from widemargin import InputError, KernelPCA


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 4)) * [1, 2, 3, 0.5] + 1


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (60, {}),
        (60, {"kernel": "cosine", "n_components": 6, "remove_zero_eig": True}),
        (60, {"kernel": "poly", "n_components": 5, "eigen_solver": "arpack"}),
        (60, {"kernel": "sigmoid", "gamma": 0.01, "n_components": 3}),
        (700, {"kernel": "rbf", "n_components": 12}),
        (700, {"kernel": "rbf", "n_components": 12, "eigen_solver": "dense"}),
        (700, {"n_components": 3}),
    ],
)
def test_matches_scikit_learn(count, options):
    X, Q = rows(count), rows(9, seed=1)
    theirs = decomposition.KernelPCA(fit_inverse_transform=True, **options)
    ours = KernelPCA(**theirs.get_params())
    np.testing.assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-7)
    for name in ("eigenvalues_", "eigenvectors_", "X_fit_", "X_transformed_fit_", "gamma_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7)
    Z = ours.transform(Q)
    np.testing.assert_allclose(Z, theirs.transform(Q), atol=1e-7)
    np.testing.assert_allclose(ours.inverse_transform(Z), theirs.inverse_transform(Z), atol=1e-4)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@pytest.mark.parametrize("count", [40, 600])
def test_components_beyond_the_rank_are_zero_even_far_from_the_origin(count):
    X = (rows(count) + 1e8) - 1e8
    Z = KernelPCA(7).fit(X + 1e8).transform(X + 1e8)
    np.testing.assert_allclose(abs(Z[:, :4]), abs(decomposition.PCA().fit_transform(X)), atol=1e-6)
    assert not Z[:, 4:].any()


def test_a_precomputed_matrix_is_left_alone():
    X = rows(50)
    K = X @ X.T
    model = KernelPCA(2, kernel="precomputed", copy_X=False).fit(K)
    np.testing.assert_array_equal(K, X @ X.T)
    np.testing.assert_allclose(model.transform(K[:5]), KernelPCA(2).fit_transform(X)[:5])


@pytest.mark.parametrize("count", [30, 600])
def test_degenerate_spectra(count):
    assert KernelPCA(kernel="rbf").fit(np.ones((30, 2))).transform([[1, 2]]).shape == (1, 0)
    assert not KernelPCA(2, kernel="rbf").fit_transform(np.ones((count, 2))).any()
    np.testing.assert_allclose(
        KernelPCA(3, kernel="rbf", gamma=1e9).fit(rows(count)).eigenvalues_, 1
    )


def test_errors():
    X = rows(30)
    with pytest.raises(InputError, match="negative eigenvalues"):
        KernelPCA(kernel="precomputed").fit(-X @ X.T)
    with pytest.raises(InputError, match="histograms"):
        KernelPCA(kernel="chi2", fit_inverse_transform=True).fit(abs(X))
    with pytest.raises(NotFittedError, match="fit_inverse_transform"):
        KernelPCA(2).fit(X).inverse_transform(X[:, :2])
