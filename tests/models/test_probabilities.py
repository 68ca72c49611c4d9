"""`probability=True`, in every form of `SVC`, `NuSVC` and `LinearSVC`."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn import model_selection, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.models.calibration import Sigmoids
from widemargin.protocol.state import SavedState

FORMS = [
    wm.SVC(gamma=0.1),
    wm.SVC(gamma=0.1, multi_class="ovr", loss="squared_hinge", penalize_intercept=True),
    wm.SVC(gamma=0.1, multi_class="crammer_singer"),
    wm.NuSVC(gamma=0.1, nu=0.55),
    wm.LinearSVC(),
    wm.LinearSVC(multi_class="ovo", penalize_intercept=False),
    wm.LinearSVC(multi_class="crammer_singer"),
]


@pytest.fixture(params=FORMS, ids=repr)
def model(request):
    return clone(request.param).set_params(probability=True)


def clusters(rows, count=3, seed=0):
    """Rows, labels, and the true posterior."""
    y = np.sort(np.arange(rows) % count)
    X = np.random.default_rng(seed).normal(size=(rows, 4)) + 1.6 * np.eye(4)[y]
    return X, y, softmax(1.6 * X[:, :count], axis=1)


QUERIES = clusters(60, seed=1)[0]


@pytest.mark.parametrize("count", [2, 3])
def test_the_log_loss_is_near_that_of_the_true_posterior(model, count):
    X, y, _ = clusters(900, count)
    X_test, y_test, posterior = clusters(3000, count, seed=1)
    found = model.fit(X, y).predict_proba(X_test)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert log_loss(y_test, found) < 1.12 * log_loss(y_test, posterior)
    np.testing.assert_allclose(model.predict_log_proba(X_test), np.log(found))
    plain = clone(model).set_params(probability=False).fit(X, y)
    np.testing.assert_array_equal(plain.decision_function(X_test), model.decision_function(X_test))


def test_a_model_that_memorises_noise_is_not_confident(model):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(90, 200)) / 6, np.arange(90) % 3
    assert model.fit(X, y).score(X, y) > 0.95
    assert model.predict_proba(X).max(axis=1).mean() < 0.75  # in-sample sigmoids would give 0.95


@pytest.mark.parametrize("count", [3, 4])
def test_a_class_of_zero_weight_has_probability_zero_and_leaves_the_rest_alone(model, count):
    X, y, _ = clusters(120, count)
    found = model.fit(X, y, y > 0).predict_proba(QUERIES)
    alone = clone(model).fit(X[y > 0], y[y > 0]).predict_proba(QUERIES)
    assert not found[:, 0].any()
    np.testing.assert_allclose(found[:, 1:], alone, atol=1e-5)


def test_class_weights_are_row_weights(model):
    X, y, _ = clusters(90)
    by_row = clone(model).fit(X, y, np.where(y == 1, 2, 1))
    model.set_params(class_weight={1: 2}).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(QUERIES), by_row.predict_proba(QUERIES))
    np.testing.assert_allclose(model.class_prior_, [0.25, 0.5, 0.25])
    unweighted = clone(model).set_params(class_weight=None).fit(X, y).predict_proba(X)
    assert model.predict_proba(X)[:, 1].mean() > unweighted[:, 1].mean() + 0.02


@pytest.mark.parametrize("per_class", [1, 3, 5])
def test_probability_rises_with_the_score_in_tiny_classes(model, per_class):
    X, y, _ = clusters(2 * per_class, 2)
    order = model.fit(X, y).decision_function(QUERIES).argsort()
    assert (np.diff(model.predict_proba(QUERIES)[order, 1]) > 0).all()
    X, y = np.eye(4)[:3].repeat(per_class, 0) * 3, np.arange(3).repeat(per_class)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X).argmax(axis=1), y)


def test_a_class_of_two_rows_among_sorted_labels_is_learnt(model):
    X, y, _ = clusters(40, 2)
    X, y = np.vstack([X, [[0, 0, 7, 0], [0, 0, 7.5, 0]]]), np.append(y, [2, 2])
    if isinstance(model, wm.NuSVC):
        model.nu = 0.18  # feasible for all the rows, but not without one of the two
    assert model.fit(X, y).predict_proba(X[-2:]).argmax(axis=1).tolist() == [2, 2]


def test_equal_rows_give_the_class_frequencies(model):
    found = model.fit(np.ones((50, 2)), np.arange(50) < 20).predict_proba([[1, 1]])
    np.testing.assert_allclose(found, [[0.6, 0.4]], atol=0.02)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("count", [2, 3])
def test_copies_give_the_probabilities_of_weights(model, count, form):
    X, y, _ = clusters(60, count)
    X[-8:] = X[:8]  # copies whose labels disagree
    copies = np.random.default_rng(0).integers(1, 5, 60)
    expected = model.fit(X, y, copies).predict_proba(QUERIES)
    model.fit(form(X.repeat(copies, axis=0)), y.repeat(copies))
    np.testing.assert_allclose(model.predict_proba(QUERIES), expected, atol=1e-4)


@pytest.mark.parametrize(
    "model", [*FORMS, wm.SVC(n_landmarks=80), wm.CostSensitiveClassifier(wm.SVC())], ids=repr
)
def test_copies_of_noise_are_not_confident(model):
    X, y = np.random.default_rng(0).normal(size=(120, 40)), np.arange(120) % 2
    name = "estimator__probability" if hasattr(model, "estimator") else "probability"
    model = clone(model).set_params(**{name: True}).fit(np.tile(X[:80], (4, 1)), np.tile(y[:80], 4))
    assert model.predict_proba(X).max(axis=1).mean() < 0.65


def test_copies_are_found_in_a_gram_matrix_and_among_objects():
    X, y, _ = clusters(60, 2)
    kernel, model = wm.kernels.RBF(0.5), wm.SVC(gamma=0.5, probability=True)
    expected = model.fit(X, y, 3).predict_proba(QUERIES)
    X, y = np.tile(X, (3, 1)), np.tile(y, 3)
    model.set_params(kernel="precomputed").fit(rbf_kernel(X, gamma=0.5), y)
    np.testing.assert_allclose(model.predict_proba(kernel(QUERIES, X)), expected, atol=1e-5)
    model.set_params(kernel=lambda a, b: kernel(np.array(a), np.array(b))).fit(X.tolist(), y)
    np.testing.assert_allclose(model.predict_proba(list(QUERIES)), expected, atol=1e-5)


@pytest.mark.parametrize("columns", [2, 3, 6])
def test_the_parity_of_a_few_bits_gets_sharp_probabilities(columns):
    patterns = np.array(list(itertools.product([0, 1], repeat=columns)))
    X = patterns[np.random.default_rng(0).integers(len(patterns), size=500)]
    model = wm.SVC(C=100, gamma=1, probability=True).fit(X, X.sum(axis=1) % 2)
    found = model.predict_proba(patterns)[:, 1]
    np.testing.assert_allclose(found, patterns.sum(axis=1) % 2, atol=0.03)


@pytest.mark.parametrize("skipped", [0, 120], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("model", [*FORMS[:3], *FORMS[4:], wm.SVC(n_landmarks=40)], ids=repr)
def test_a_tiny_c_keeps_the_shares_of_the_classes(model, count, skipped):
    X, y, _ = clusters(540, count)
    X, y = X[skipped:] + 1, y[skipped:]
    found = clone(model).set_params(C=1e-6, probability=True).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found.mean(axis=0), np.bincount(y) / len(y), atol=0.025)


def test_a_tiny_c_does_not_spare_the_folds_their_work():
    X, y = np.random.default_rng(0).normal(size=(200, 600)), np.arange(200) % 2
    model = wm.LinearSVC(C=1e-6, loss="hinge", probability=True).fit(X, y)
    assert model.score(X, y) > 0.95
    assert model.predict_proba(X).max(axis=1).mean() < 0.75


@pytest.mark.parametrize("count", [2, 3])
def test_sparse_rows_and_a_saved_model_give_the_same(model, count, tmp_path):
    X, y, _ = clusters(90, count)
    expected = model.fit(X, y).predict_proba(QUERIES)
    wm.save(model.fit(sp.csr_array(X), y), tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    np.testing.assert_allclose(loaded.predict_proba(QUERIES), expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.class_prior_, model.class_prior_)


def test_a_kernel_by_name_as_a_matrix_and_as_a_function_gives_the_same():
    X, y, _ = clusters(120)
    kernel, model = wm.kernels.RBF(0.1), wm.SVC(gamma=0.1, probability=True)
    expected = model.fit(X, y).predict_proba(QUERIES)
    model.set_params(kernel="precomputed").fit(kernel(X), y)
    np.testing.assert_allclose(model.predict_proba(kernel(QUERIES, X)), expected, atol=1e-6)
    model.set_params(kernel=lambda a, b: kernel(np.array(a), np.array(b))).fit(list(X), y)
    np.testing.assert_allclose(model.predict_proba(list(QUERIES)), expected, atol=1e-6)


def test_threads_and_the_row_cache_change_nothing_but_the_seed_does():
    X, y, _ = clusters(2400, 2)
    kernel, model = wm.kernels.RBF(0.1), wm.SVC(gamma=0.1, probability=True, n_jobs=1)
    expected = model.fit(X, y).predict_proba(QUERIES)
    np.testing.assert_array_equal(
        model.set_params(n_jobs=3).fit(X, y).predict_proba(QUERIES), expected
    )
    assert (model.set_params(random_state=5).fit(X, y).predict_proba(QUERIES) != expected).any()
    model.set_params(kernel=lambda a, b: kernel(a, b), random_state=None).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(QUERIES), expected, atol=0.01)


@pytest.mark.parametrize("count", [2, 4])
def test_libsvms_sigmoids_give_libsvms_probabilities(count):
    if "probability" not in svm.SVC().get_params():
        pytest.skip("this scikit-learn no longer has LIBSVM's probabilities")
    X, y, _ = clusters(400, count)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        peer = svm.SVC(probability=True, random_state=0, tol=1e-9).fit(X, y)
        A, B, expected = peer.probA_, peer.probB_, peer.predict_proba(QUERIES)
    model = wm.SVC(probability=True).fit(X, y)
    np.testing.assert_allclose(model.probA_, A, atol=0.4)
    np.testing.assert_allclose(model.probB_, B, atol=0.3)
    model.calibration_ = Sigmoids(A, B, np.ones(count, bool))
    # scikit-learn's copy of LIBSVM also iterates on two classes, and stops short.
    np.testing.assert_allclose(
        model.predict_proba(QUERIES), expected, atol=1e-5 if count > 2 else 6e-3
    )
    if count == 2:
        first = expit(A * model.decision_function(QUERIES) - B)
        np.testing.assert_allclose(model.predict_proba(QUERIES)[:, 0], first)


def test_a_time_limit_leaves_usable_probabilities(model):
    X, y, _ = clusters(900)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(QUERIES).sum(axis=1), 1)


def test_without_the_option_there_are_no_probabilities():
    model = wm.SVC().fit(*clusters(30)[:2])
    assert not hasattr(model, "predict_proba")
    assert not hasattr(wm.SVC(probability="deprecated"), "predict_proba")
    assert model.probA_.size == 0
    with pytest.raises(wm.InputError, match="Fit it again"):
        model.set_params(probability=True).predict_proba(QUERIES)


@pytest.mark.parametrize(
    "change",
    [{"prob_a": np.zeros(2)}, {"prob_b": np.full(3, np.nan)}, {"prob_classes": np.zeros(3, bool)}],
)
def test_a_damaged_calibration_is_refused(change):
    model = wm.SVC(probability=True).fit(*clusters(30)[:2])
    with pytest.raises(wm.ModelFileError):
        model._import_state(SavedState(model._export_state() | change))


def test_searches_score_probabilities_as_separate_fits_do():
    X, y, _ = clusters(90, 2)
    costs, svc = [[0, 1], [5, 0]], wm.SVC(probability=True)
    for model, grid, scoring in (
        (svc, {"C": [0.5, 4], "gamma": [0.1, 0.3]}, "neg_log_loss"),
        (wm.CostSensitiveClassifier(svc, costs), {"estimator__C": [0.5, 4]}, wm.cost_scorer(costs)),
    ):
        ours, plain = (
            search(model, grid, scoring=scoring, cv=3).fit(X, y).cv_results_["mean_test_score"]
            for search in (wm.GridSearchCV, model_selection.GridSearchCV)
        )
        np.testing.assert_allclose(ours, plain, atol=1e-6)


@pytest.mark.parametrize("estimator", [wm.SVC(probability=True), wm.LinearSVC(probability=True)])
def test_estimator_checks(estimator):
    reason = "the check shuffles the weighted rows, and folds are dealt by position"
    expected = {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }
    check_estimator(estimator, expected_failed_checks=expected, on_skip=None)
