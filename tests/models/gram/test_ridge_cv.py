"""Leave-one-out against one refit for each row."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifierCV, RidgeCV

from tests.models.gram.test_ridge import by_normal_equations, data
from widemargin import InputError, KernelRidge, KernelRidgeClassifierCV, KernelRidgeCV, kernels


def by_brute_force(K, Y, alpha, weights, intercept, sources=None):
    errors, sources = np.empty_like(Y), np.arange(len(Y)) if sources is None else sources
    for row in range(len(Y)):
        rest = sources != sources[row]
        a, b, _ = by_normal_equations(K[rest][:, rest], Y[rest], alpha, weights[rest], intercept)
        errors[row] = weights[row] * (Y[row] - K[row, rest] @ a - b) ** 2
    return errors


@pytest.mark.parametrize("count", [3, 10], ids=["factors", "eigenvectors"])
@pytest.mark.parametrize(
    ("kernel", "intercept"),
    [
        (kernels.RBF(3), False),
        (kernels.RBF(3), True),
        (kernels.NegChi2(), True),
        (kernels.Sigmoid(2, -1), False),
    ],
    ids=str,
)
def test_matches_brute_force(kernel, intercept, count):
    X, Y, weights = data(30)
    alphas = np.geomspace(10, 1e-4, count)
    model = KernelRidgeCV(alphas, kernel=kernel, fit_intercept=intercept, store_cv_results=True)
    model.fit(X, Y, weights)
    errors = np.stack([by_brute_force(kernel(X), Y, x, weights, intercept) for x in alphas], -1)
    np.testing.assert_allclose(model.cv_results_, errors, rtol=1e-5, atol=1e-12)
    assert model.alpha_ == alphas[errors.mean(axis=(0, 1)).argmin()]
    refit = KernelRidge(model.alpha_, kernel=kernel, fit_intercept=intercept).fit(X, Y, weights)
    np.testing.assert_allclose(model.predict(X), refit.predict(X), atol=1e-7)
    assert model.certificate_.primal == pytest.approx(refit.certificate_.primal)


@pytest.mark.parametrize("count", [3, 10], ids=["factors", "eigenvectors"])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_row_is_left_out_with_its_copies_whatever_their_targets(intercept, count):
    X, Y, weights = data(50)
    sources, kernel = np.random.default_rng(0).integers(25, size=50), kernels.RBF(3)
    X, alphas = X[sources], np.geomspace(10, 1e-3, count)
    model = KernelRidgeCV(alphas, kernel=kernel, fit_intercept=intercept, store_cv_results=True)
    errors = [by_brute_force(kernel(X), Y, x, weights, intercept, sources) for x in alphas]
    found = model.fit(X, Y, weights).cv_results_
    np.testing.assert_allclose(found, np.stack(errors, -1), rtol=1e-5, atol=1e-10)


def test_copies_of_noise_do_not_choose_the_least_penalty():
    X, y = np.random.default_rng(0).normal(size=(80, 8)), np.arange(80) % 2
    model = KernelRidgeClassifierCV([1e-4, 100], kernel="rbf")
    assert model.fit(np.tile(X, (3, 1)), np.tile(y, 3)).alpha_ == 100


def test_linear_kernels_match_scikit_learn():
    X, Y, _ = data(600)
    Y[:, 0] = X[:, 0]
    options = {"alphas": [0.01, 1, 100], "fit_intercept": True, "store_cv_results": True}
    pairs = [
        (KernelRidgeCV, RidgeCV, Y, {"alpha_per_target": True}),
        (KernelRidgeClassifierCV, RidgeClassifierCV, (3 * X[:, 1]).astype(int), {}),
    ]
    for our_class, their_class, y, more in pairs:
        ours, theirs = (cls(**options, **more).fit(X, y) for cls in (our_class, their_class))
        for name in ("alpha_", "best_score_", "cv_results_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


def test_limits():
    X, Y, _ = data(600)
    with pytest.raises(InputError, match="cache_size"):
        KernelRidgeCV(cache_size=1).fit(X, Y)
    for alphas in ([], [1, 0]):
        with pytest.raises(InputError, match="alphas"):
            KernelRidgeCV(alphas).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert KernelRidgeCV([100, 1], max_time=1e-9).fit(X, Y).alpha_ == 100
