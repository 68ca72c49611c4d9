"""Kernel neighbours against the induced distance as written, and against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from tests.kernels import naive
from widemargin import InputError, KernelNeighborsClassifier, KernelNeighborsRegressor
from widemargin import kernels as k

KERNELS = [kernel for kernel, _ in naive.TWINS.values()] + [
    2 * k.RBF(0.3).on([0, 1]) + k.Laplacian(0.2) * k.Exponential(0.5),
    3 * k.Linear().on([0]) + k.Intersection(),
    k.RBF(0.3) + k.Linear(),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_distances_are_the_induced_ones(kernel):
    X, Q = naive.rows(kernel, 600, 5), naive.rows(kernel, 20, 5, seed=1)[1:]
    squares = kernel.diagonal(Q)[:, None] + kernel.diagonal(X) - 2 * kernel(Q, X)
    distances, found = KernelNeighborsRegressor(kernel=kernel).fit(X, X[:, 0]).kneighbors(Q)
    np.testing.assert_array_equal(found, np.argsort(squares)[:, :5])
    np.testing.assert_allclose(distances**2, np.sort(squares)[:, :5].clip(0), atol=1e-12)


def test_the_nearest_row_is_not_the_one_with_the_largest_kernel_value():
    X = np.array([[1.0], [10.0]])
    for kernel in ("linear", lambda A, B: A @ B.T):
        assert KernelNeighborsClassifier(1, kernel=kernel).fit(X, [1, 10]).predict([[1.1]]) == 1
    model = KernelNeighborsClassifier(1, kernel="precomputed").fit(X @ X.T, [1, 10])
    assert model.predict(1.1 * X.T) == 1
    with pytest.raises(InputError, match="return_distance"):
        model.kneighbors(1.1 * X.T)
    with pytest.raises(InputError, match="uniform"):
        model.set_params(weights="distance").fit(X @ X.T, [1, 10])


@pytest.mark.parametrize(
    "kernel",
    [
        k.RBF(1e9),
        2 * k.RBF(1e9) + k.RBF(1e8),
        k.RBF(1e9).on([0]) * k.RBF(1e9).on([1, 2]),
        k.RBF(1e-20),
        k.Linear(),
    ],
    ids=str,
)
def test_order_survives_underflow_and_a_far_origin(kernel):
    X, Q = (naive.rows(kernel, count, 3, seed=count) for count in (100, 30))
    X, Q = X + 1e8, Q + 1e8
    found = KernelNeighborsRegressor(kernel=kernel).fit(X, X[:, 0]).kneighbors(Q)[1]
    np.testing.assert_array_equal(found, np.argsort(np.square(Q[:, None] - X).sum(axis=2))[:, :5])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_the_linear_kernel_gives_scikit_learns_neighbours(weights, form):
    X, Q = (naive.rows(k.Linear(), count, 70, density=0.2, seed=count) for count in (700, 300))
    labels, Y = np.array(["b", "a", "c"])[np.arange(700) % 3], X[:, :2] + 1
    ours = KernelNeighborsClassifier(4, kernel="linear", weights=weights).fit(form(X), labels)
    theirs = KNeighborsClassifier(4, weights=weights).fit(X, labels)
    np.testing.assert_allclose(ours.predict_proba(form(Q)), theirs.predict_proba(Q))
    np.testing.assert_array_equal(ours.predict(Q), theirs.predict(Q))
    ours = KernelNeighborsRegressor(4, kernel="linear", weights=weights).fit(form(X), Y)
    theirs = KNeighborsRegressor(4, weights=weights).fit(X, Y)
    np.testing.assert_allclose(ours.predict(Q), theirs.predict(Q))


def test_ties_and_errors():
    model = KernelNeighborsRegressor(3).fit(np.ones((1100, 2)), np.arange(1100))
    assert model.kneighbors([[0, 0]], return_distance=False).tolist() == [[0, 1, 2]]
    with pytest.raises(InputError, match="n_neighbors is 2000"):
        model.kneighbors([[0, 0]], 2000)
    with pytest.raises(InputError, match="row 1 "):
        model.predict([[0, 0], [1e200, 0]])
