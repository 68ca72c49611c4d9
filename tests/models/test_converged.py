"""`converged` means a small duality gap, in every model that has a certificate."""

import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import PolynomialFeatures

import widemargin as wm
from tests import oracles
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.solvers.solution import Certificate, Stop

X = np.random.default_rng(1).normal(size=(600, 4))
TARGETS = X[:, 0] + X[:, 1]


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(C=1e5),
        wm.SVC(C=1e8, penalize_intercept=True),
        wm.SVC(C=1e4, multi_class="crammer_singer"),
        wm.SVC(C=np.inf, tol=0.5),
        wm.SVC(tol=1.5),
        wm.SVC(n_landmarks=200, tol=5),
        wm.NuSVC(nu=0.005),
        wm.SVR(C=1e4),
        wm.OneClassSVM(kernel="linear"),
        wm.KernelRidge(1e-3, kernel="rbf", tol=0.1, cache_size=0.5),
    ],
    ids=repr,
)
def test_a_fit_goes_on_until_its_gap_is_small(model):
    model = clone(model).fit(X, TARGETS if is_regressor(model) else TARGETS > 0)
    assert model.certificate_.converged
    assert model.certificate_.gap < 0.05


def test_the_gap_at_a_large_c_holds_when_computed_afresh():
    signs = np.sign(TARGETS)
    model = wm.SVC(C=1e5, gamma=0.2).fit(X, signs)
    beta, gram = model.dual_coef_[0], oracles.gaussian(X, X[model.support_], 0.2)
    half_norm = beta @ gram[model.support_] @ beta / 2
    losses = np.maximum(0, 1 - signs * (gram @ beta + model.intercept_))
    assert np.abs(beta).sum() - half_norm > 0.95 * (half_norm + 1e5 * losses.sum())


def test_a_fit_that_cannot_close_its_gap_says_so():
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = wm.SVC(C=1e9, precision="float32").fit(X, TARGETS > 0)
    assert not model.certificate_.converged


def test_a_large_gap_overrules_any_solver():
    certificate = Certificate.of(1.0, 0.9, "float64", converged=True)
    assert not certificate.converged
    with pytest.warns(ConvergenceWarning, match="gap is 0.1"):
        warn_if_stopped(wm.SVC(), [Stop.CONVERGED], certificate)
    assert Certificate.of(1.0, np.nan, "float64", converged=True).converged


@pytest.mark.parametrize("intercept", [False, True])
def test_landmark_ridge_with_a_few_wild_rows_is_the_polynomial_least_squares(intercept):
    random = np.random.default_rng(0)
    wild, weights = random.normal(size=(1500, 3)), random.integers(0, 3, 1500)
    Y = wild[:, :2] * wild[:, 1:] + random.normal(size=(1500, 2)) / 4 + 3
    wild[::300] *= 2000
    model = wm.KernelRidge([1e-4, 1e-3], kernel="poly", n_landmarks=30, fit_intercept=intercept)
    assert model.fit(wild, Y, weights).certificate_.converged
    design, roots = PolynomialFeatures(3).fit_transform(wild), np.sqrt(weights)[:, None]
    expected = design @ np.linalg.lstsq(design * roots, Y * roots, rcond=1e-15)[0]
    np.testing.assert_allclose(model.predict(wild[1:300]), expected[1:300], atol=0.01)


@pytest.mark.parametrize("model", [wm.LinearSVC(), wm.LogisticRegression()], ids=repr)
def test_weights_are_learnt_even_if_they_gain_less_than_tol(model):
    tiny = 1e-5 * np.random.default_rng(0).normal(size=(1000, 150))
    y = tiny[:, 0] > np.median(tiny[:, 0])
    assert clone(model).fit(tiny, y).score(tiny, y) > 0.85


def test_a_loose_tol_still_gives_a_linear_model_a_small_gap():
    wide = np.random.default_rng(0).normal(size=(1000, 150))
    certificate = wm.LinearSVC(tol=0.9).fit(wide, wide[:, 0] > 0).certificate_
    assert certificate.converged
    assert certificate.gap < 0.05
