import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests import oracles
from widemargin import SVC, SVR, InputError, KernelRidge, KernelRidgeClassifier
from widemargin.models import landmarks
from widemargin.solvers.landmarks import ridge
from widemargin.solvers.landmarks.basis import Basis

X, CLASSES = oracles.noisy_classes(150, 4, classes=3)
AMOUNTS, WEIGHTS = np.sin(X[:, 0]) + CLASSES / 2, np.arange(len(X)) % 3
QUERIES = X[::5] + 0.1
RBF = {"kernel": "rbf", "gamma": 0.3}
MACHINES = [
    SVC(C=3, decision_function_shape="ovo", **RBF),
    SVC(C=3, multi_class="ovr", loss="squared_hinge", penalize_intercept=True, **RBF),
    SVC(C=3, multi_class="crammer_singer", **RBF),
    SVC(C=3, fit_intercept=False, multi_class="ovr", class_weight="balanced", **RBF),
    SVR(C=3, **RBF),
]
RIDGES = [KernelRidge(0.3, **RBF), KernelRidgeClassifier(0.3, fit_intercept=True, **RBF)]


def fitted(model, X=X, y=CLASSES, weights=None, **changes):
    y = AMOUNTS if isinstance(model, SVR | KernelRidge) and y is CLASSES else y
    return clone(model).set_params(**changes).fit(X, y, weights)


def scores(model, queries=QUERIES):
    return getattr(model, "decision_function", model.predict)(queries)


@parametrize_with_checks([SVC(n_landmarks=100), KernelRidge(n_landmarks=100, **RBF)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("labels", [CLASSES, CLASSES == 1], ids=["three", "two"])
@pytest.mark.parametrize("model", MACHINES + RIDGES, ids=repr)
def test_with_every_row_a_landmark_it_is_the_exact_model(model, labels):
    exact = fitted(model, X, labels, WEIGHTS)
    found = fitted(model, X, labels, WEIGHTS, n_landmarks=1000)
    assert (exact.certificate_.problem, found.certificate_.problem) == ("exact", "landmarks")
    assert found.certificate_.primal == pytest.approx(exact.certificate_.primal, rel=1e-4)
    assert_allclose(scores(found), scores(exact), atol=5e-3)
    if hasattr(exact, "margin_"):
        assert found.margin_ == pytest.approx(exact.margin_, rel=1e-3)


@pytest.mark.parametrize("model", MACHINES + RIDGES, ids=repr)
def test_classes_without_weight_are_never_predicted(model):
    weights = 1.0 * (CLASSES != 1)
    exact, found = (fitted(model, weights=weights, n_landmarks=n) for n in (None, 1000))
    assert_allclose(found.predict(QUERIES), exact.predict(QUERIES), atol=5e-3)


def test_it_is_the_exact_model_of_the_projected_kernel():
    model = fitted(SVC(C=3, **RBF), y=CLASSES == 1, n_landmarks=12)
    assert_array_equal(model.support_vectors_, X[model.support_])
    block = rbf_kernel(X, model.support_vectors_, gamma=0.3)
    gram = block @ np.linalg.solve(block[model.support_], block.T)
    expected = SVC(C=3, kernel="precomputed").fit(gram, CLASSES == 1)
    assert_allclose(model.decision_function(X), expected.decision_function(gram), atol=1e-5)
    assert model.certificate_.dual == pytest.approx(expected.certificate_.dual)


@pytest.mark.parametrize(("precision", "error"), [("float64", 1e-9), ("float32", 1e-4)])
def test_ridge_solves_its_normal_equations(precision, error, monkeypatch):
    monkeypatch.setattr(ridge, "_TILE_ROWS", 16)
    y, alphas = np.column_stack([AMOUNTS, CLASSES]), [0.1, 2.0]
    model = fitted(RIDGES[0], X, y, WEIGHTS, alpha=alphas, n_landmarks=12, precision=precision)
    block, gram = rbf_kernel(X, model.X_fit_, gamma=0.3), rbf_kernel(model.X_fit_, gamma=0.3)
    objective = 0
    for alpha, target, coef in zip(alphas, y.T, model.dual_coef_.T, strict=True):
        weighted = block.T * WEIGHTS
        expected = np.linalg.solve(weighted @ block + alpha * gram, weighted @ target)
        assert_allclose(coef, expected, atol=error)
        objective += WEIGHTS @ (target - block @ expected) ** 2 + alpha * expected @ gram @ expected
    assert model.certificate_.precision == precision
    assert model.certificate_.primal == pytest.approx(objective, rel=error)


def test_ridge_whitens_only_the_totals_where_that_is_sound(monkeypatch):
    monkeypatch.setattr(ridge, "_SHORTCUT_FROM", (1, 1))
    monkeypatch.setattr(landmarks, "_FLOAT32_FROM", 0)
    rows, y = oracles.noisy_classes(2000, 10, classes=3)
    model = clone(RIDGES[1]).set_params(n_landmarks=96, gamma=0.1)
    found, expected = (fitted(model, rows, y, precision=each) for each in ("auto", "float64"))
    assert found.certificate_.precision == "float32"
    assert_allclose(scores(found, rows), scores(expected, rows), atol=1e-4)
    with_a_twin = np.vstack([found.X_fit_, found.X_fit_[-1] + 1e-3])
    for points, is_sound in ((found.X_fit_, True), (with_a_twin, False)):
        basis = Basis.of(found.kernel_, points, np.arange(len(points)), 1)
        assert bool(ridge._Shortcut.if_sound(basis, rows, len(rows), "float32")) == is_sound


def test_ridge_leaves_float32_when_the_fit_is_finer_than_its_rounding(monkeypatch):
    monkeypatch.setattr(landmarks, "_FLOAT32_FROM", 0)
    model = KernelRidge(1e-9, n_landmarks=20).fit(X, X @ [1.0, 2.0, 3.0, 4.0])
    assert model.certificate_.precision == "float64"
    assert_allclose(model.predict(QUERIES), QUERIES @ [1.0, 2.0, 3.0, 4.0], atol=1e-7)


@pytest.mark.parametrize("model", [MACHINES[0], MACHINES[-1], RIDGES[1]], ids=repr)
def test_the_form_of_the_rows_is_immaterial(model):
    rows, queries = (np.rint(20 * each + 128).clip(0, 255) for each in (X, QUERIES))
    model = clone(model).set_params(n_landmarks=20, gamma=1e-3)
    expected = scores(fitted(model, rows), queries)
    for change in (np.uint8, sp.csr_matrix, lambda rows: rows + 1e7):
        assert_allclose(scores(fitted(model, change(rows)), change(queries)), expected, atol=1e-5)
    gram, block = (rbf_kernel(each, rows, gamma=1e-3) for each in (rows, queries))
    assert_allclose(scores(fitted(model, gram, kernel="precomputed"), block), expected, atol=1e-5)
    by_function = fitted(model, list(rows), kernel=lambda A, B: rbf_kernel(A, B, gamma=1e-3))
    assert_allclose(scores(by_function, list(queries)), expected, atol=1e-5)


@pytest.mark.parametrize("model", [MACHINES[0], MACHINES[1], MACHINES[-1]], ids=repr)
def test_memory_and_threads_do_not_change_the_optimum(model, monkeypatch):
    monkeypatch.setattr(landmarks, "_FLOAT32_FROM", 0)
    rows, y = oracles.noisy_classes(3000, 4, classes=3)
    model = clone(model).set_params(n_landmarks=40, tol=1e-4)
    stored = fitted(model, rows, y)
    one, two = (fitted(model, rows, y, cache_size=0.01, n_jobs=jobs) for jobs in (1, 2))
    assert (stored.certificate_.precision, one.certificate_.precision) == ("float32", "float64")
    assert one.certificate_.primal == pytest.approx(stored.certificate_.primal, rel=2e-5)
    assert_array_equal(one.dual_coef_, two.dual_coef_)


@pytest.mark.parametrize("labels", [CLASSES, CLASSES == 1], ids=["three", "two"])
@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_an_exact_fit_starts_from_landmarks(model, labels):
    warm = fitted(model, y=labels, n_landmarks=60, warm_start=True).set_params(n_landmarks=None)
    warm.fit(X, AMOUNTS if isinstance(model, SVR) and labels is CLASSES else labels)
    assert warm.certificate_.problem == "exact"
    assert_allclose(scores(warm), scores(fitted(model, y=labels)), atol=5e-3)


def test_that_start_is_nearer_than_none():
    rows, y = oracles.noisy_classes(2000, 3)
    warm = SVC(n_landmarks=60, warm_start=True).fit(rows, y).set_params(n_landmarks=None)
    assert warm.fit(rows, y).n_iter_[0] < SVC().fit(rows, y).n_iter_[0]


@pytest.mark.parametrize("labels", [CLASSES, CLASSES == 1], ids=["three", "two"])
@pytest.mark.parametrize("model", MACHINES[:3], ids=repr)
def test_probabilities_follow_the_exact_ones_and_are_saved(model, labels, tmp_path):
    exact, found = (fitted(model, y=labels, probability=True, n_landmarks=n) for n in (None, 80))
    wm.save(found, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert loaded.certificate_ == found.certificate_
    assert_array_equal(loaded.predict_proba(X), found.predict_proba(X))
    assert np.abs(found.predict_proba(X) - exact.predict_proba(X)).mean() < 0.05


def test_a_search_scores_as_separate_fits_do():
    model, grid = SVC(**RBF), {"C": [0.3, 3, 30], "n_landmarks": [5, 30, None]}
    found, expected = (
        search(model, grid, cv=2).fit(X, CLASSES).cv_results_["mean_test_score"]
        for search in (wm.GridSearchCV, GridSearchCV)
    )
    assert_allclose(found, expected)


def test_the_seed_picks_the_landmarks():
    first, again, other = (fitted(RIDGES[0], n_landmarks=9, random_state=s) for s in (1, 1, 2))
    assert_array_equal(first.X_fit_, again.X_fit_)
    assert not np.array_equal(first.X_fit_, other.X_fit_)


def test_a_pass_cut_short_gives_a_model_and_no_proof(monkeypatch):
    monkeypatch.setattr(ridge, "_TILE_ROWS", 16)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = fitted(RIDGES[0], n_landmarks=20, max_time=1e-9, n_jobs=1)
    assert np.isnan(model.certificate_.gap)
    assert model.score(X, AMOUNTS) > 0.3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_landmarks": 0}, "n_landmarks"),
        ({"n_landmarks": 2.5}, "n_landmarks"),
        ({"kernel": "sigmoid"}, "positive definite"),
        ({"kernel": lambda A, B: np.tanh(A @ B.T)}, "positive definite"),
        ({"multi_class": "crammer_singer", "cache_size": 0.01}, "crammer_singer.*cache_size"),
        ({"C": np.inf, "cache_size": 0.01}, "C=inf.*cache_size"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        fitted(SVC(n_landmarks=20), *oracles.noisy_classes(1100), **changes)
