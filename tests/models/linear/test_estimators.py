"""What the linear estimators promise beyond their optimum."""

import _thread
import inspect
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.models.linear.test_cases import blobs, each, models, scores
from widemargin.protocol.state import SavedState

PEERS = {
    wm.LinearSVC: svm.LinearSVC(tol=1e-12),
    wm.LinearSVR: svm.LinearSVR(tol=1e-12, loss="squared_epsilon_insensitive"),
    wm.LogisticRegression: linear_model.LogisticRegression(tol=1e-12, solver="newton-cholesky"),
    wm.Ridge: linear_model.Ridge(),
    wm.RidgeClassifier: linear_model.RidgeClassifier(),
}


def assert_same_model(ours, theirs, X):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)
    assert scores(ours, X).shape == scores(theirs, X).shape
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("ours", PEERS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_changing_the_import_is_the_whole_migration(ours, classes, fit_intercept):
    X, y = blobs(classes)
    theirs = clone(PEERS[ours]).set_params(fit_intercept=fit_intercept).fit(X, y)
    arguments = theirs.get_params()
    if arguments.get("multi_class") == "deprecated":  # scikit-learn has since removed it
        del arguments["multi_class"]
    assert_same_model(ours(**arguments).fit(X, y), theirs, X)
    own, peers = (inspect.signature(kind).parameters for kind in (ours, type(theirs)))
    for name in arguments:
        assert own[name].kind == peers[name].kind


@pytest.mark.parametrize(("alpha", "C"), [(4, 0.25), (0, np.inf)])
def test_logistic_regression_takes_the_newest_scikit_learns_arguments(alpha, C):
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    left_out = dict.fromkeys(("C", "dual", "intercept_scaling"), "deprecated")
    for solver in ("auto", "liblinear"):
        new = wm.LogisticRegression(alpha=alpha, solver=solver, **left_out).fit(X, y)
        assert_array_equal(new.coef_, wm.LogisticRegression(C=C, solver=solver).fit(X, y).coef_)
    with pytest.raises(wm.InputError, match="got both"):
        wm.LogisticRegression(alpha=alpha, C=2).fit(X, y)


def test_a_logistic_regression_pickled_without_alpha_still_clones():
    model = wm.LogisticRegression(C=2)
    del model.alpha
    assert clone(model).get_params() == wm.LogisticRegression(C=2).get_params()


@pytest.mark.parametrize(("alpha", "targets"), [(2.0, 1), (2.0, 3), (np.array([0.1, 1, 10]), 3)])
def test_ridge_takes_several_targets(alpha, targets):
    X, Y = blobs()[0], np.random.default_rng(0).normal(size=(60, targets))
    assert_same_model(wm.Ridge(alpha).fit(X, Y), linear_model.Ridge(alpha).fit(X, Y), X)


def test_ridge_classifier_takes_several_labels():
    X = blobs()[0]
    Y = (X[:, :2] > 0).astype(int)
    theirs = linear_model.RidgeClassifier(class_weight="balanced").fit(X, Y)
    assert_same_model(wm.RidgeClassifier(class_weight="balanced").fit(X, Y), theirs, X)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_positive_ridge(form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 30)) + rng.normal(size=(50, 1)), rng.normal(size=50) - 3
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(2) * np.eye(30)])
    coef, distance = nnls(stacked, np.append(y - y.mean(), np.zeros(30)))
    model = wm.Ridge(2.0, positive=True).fit(form(X), y)
    assert_allclose(model.coef_, coef, atol=1e-9)
    with pytest.warns(ConvergenceWarning):
        early = wm.Ridge(2.0, positive=True, max_iter=1).fit(form(X), y)
    assert early.coef_.min() == 0
    assert early.certificate_.dual <= distance**2 < early.certificate_.primal


@pytest.mark.parametrize("seed", range(4))
def test_positive_ridge_with_more_features_than_rows(seed):
    rng = np.random.default_rng(seed)
    model = wm.Ridge(1e-4, positive=True).fit(rng.normal(size=(60, 100)), rng.normal(size=60))
    assert model.certificate_.gap < 1e-8
    assert model.coef_.min() == 0


def test_one_vs_one_is_the_linear_kernel_machine():
    X, y = blobs(4)
    ours = wm.LinearSVC(loss="hinge", multi_class="ovo", penalize_intercept=False).fit(X, y)
    theirs = svm.SVC(kernel="linear", tol=1e-9, break_ties=True).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("penalize_intercept", [True, False])
def test_the_margin_is_the_distance_to_the_nearest_row(penalize_intercept):
    X, y = load_iris(return_X_y=True)
    model = wm.LinearSVC(C=np.inf, penalize_intercept=penalize_intercept).fit(X, y == 0)
    normal = np.append(model.coef_, model.intercept_ * penalize_intercept)
    nearest = abs(model.decision_function(X)).min() / np.linalg.norm(normal)
    assert model.margin_ == pytest.approx(nearest)
    assert not hasattr(wm.LinearSVC().fit(X, y), "margin_")


def test_a_failed_fit_keeps_the_earlier_model():
    X, y = load_iris(return_X_y=True)
    model = wm.LinearSVC(C=np.inf).fit(X, y == 0)
    with pytest.raises(wm.NotSeparableError):
        model.fit(X[:, :2], y)
    assert_array_equal(model.predict(X), y == 0)


def test_separable_classes_have_no_unpenalised_optimum():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        model = wm.LogisticRegression(penalty=None).fit(X, y == 0)
    assert model.score(X, y == 0) == 1
    assert wm.LogisticRegression(C=np.inf).fit(X, y).certificate_.converged  # only partly separable


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (wm.LinearSVC(multi_class="crammer_singer", penalty="l1"), "penalty='l1'"),
        (wm.LinearSVC(multi_class="crammer_singer", penalize_intercept=False), "penalize_interc"),
        (wm.LinearSVC(multi_class="crammer_singer", C=np.inf), "C=inf"),
        (wm.LinearSVC(penalty="l1", C=np.inf), "C=inf"),
        (wm.LinearSVC(C=0), "C must"),
        (wm.LinearSVC(loss="log"), "loss must"),
        (wm.LinearSVC(n_jobs=0), "n_jobs"),
        (wm.LinearSVR(epsilon=-1), "epsilon"),
        (wm.LinearSVR(C=np.inf), "C must"),
        (wm.LogisticRegression(l1_ratio=2), "l1_ratio"),
        (wm.LogisticRegression("elasticnet", l1_ratio=None), "l1_ratio"),
        (wm.LogisticRegression(solver="adam"), "solver"),
        (wm.Ridge(alpha=-1), "alpha"),
        (wm.Ridge(alpha=[1, 2]), "alpha has 2"),
    ],
)
def test_bad_parameters_are_refused_by_name(model, named):
    with pytest.raises(wm.InputError, match=named):
        model.fit(*blobs())


def test_an_overridden_parameter_is_announced():
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        wm.LogisticRegression("l2", l1_ratio=0.5).fit(*blobs())


@models
@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, False), (3, True)])
def test_a_saved_model_is_the_same_model(model, classes, fit_intercept, tmp_path):
    X, y = blobs(classes)
    model = clone(model).set_params(fit_intercept=fit_intercept).fit(X, y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert_array_equal(scores(loaded, X), scores(model, X))
    for name in (name for name in dir(model) if name.endswith("_") and name[0] != "_"):
        assert np.all(getattr(loaded, name, None) == getattr(model, name, None))


@models
@pytest.mark.parametrize("key", ["coef", "intercept", "iterations"])
def test_a_state_that_does_not_fit_together_is_refused(model, key):
    model = clone(model).fit(*blobs(4))
    state = model._export_state()
    with pytest.raises(wm.ModelFileError):
        model._import_state(
            SavedState(state | {key: state[key][: -1 if key != "iterations" else 0]})
        )


@each([wm.LinearSVC(penalty="l1", C=0.01), wm.LogisticRegression(l1_ratio=1, C=0.01)])
def test_sparse_coefficients_predict_and_save(model, tmp_path):
    X, y = blobs()
    expected = scores(model.fit(X, y), X)
    wm.save(model.sparsify(), tmp_path / "model.wm")
    assert 0 < model.coef_.nnz < 12
    assert_allclose(scores(wm.load(tmp_path / "model.wm"), sp.csr_array(X)), expected)
    assert_allclose(scores(model.densify(), X), expected)


@each([wm.LinearSVC(), wm.LinearSVC(loss="hinge"), wm.LogisticRegression()])
def test_a_warm_start_saves_steps_and_changes_nothing(model):
    X, y = make_classification(3000, 20, n_informative=8, n_classes=3, random_state=0)
    cold = clone(model).set_params(C=0.11).fit(X, y)
    warm = clone(model).set_params(C=0.1, warm_start=True).fit(X, y).set_params(C=0.11).fit(X, y)
    assert np.max(warm.n_iter_) < np.max(cold.n_iter_)
    assert warm.certificate_.primal == pytest.approx(cold.certificate_.primal, rel=1e-4)


@models
def test_a_warm_start_survives_other_data(model):
    model = clone(model).set_params(warm_start=True)
    X, y = blobs()
    for features, labels in [(X, y), (X, y[::-1]), (X[:40], y[:40]), (X[:, :2], y), blobs(2)]:
        cold = clone(model).fit(features, labels).certificate_.primal
        assert model.fit(features, labels).certificate_.primal == pytest.approx(cold)


@models
def test_the_time_limit_leaves_a_usable_model(model):
    X, y = load_digits(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).set_params(max_time=1e-9).fit(X[:300], y[:300])
    assert np.isfinite(scores(model, X)).all()
    assert model.certificate_.dual <= model.certificate_.primal


def test_verbose_reports_on_stderr(capsys):
    wm.LinearSVC(verbose=1).fit(*blobs())
    printed = capsys.readouterr()
    assert "LinearSVC: done" in printed.err
    assert not printed.out


@pytest.mark.usefixtures("ctrl_c")
def test_an_interrupt_ends_a_threaded_fit():
    X, y = load_digits(return_X_y=True)
    model = wm.LinearSVC(loss="hinge", C=1000, n_jobs=2).fit(X[:50], y[:50])
    X, y, before = np.tile(X, (30, 1)), np.tile(y, 30), model.coef_
    timer = threading.Timer(0.1, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        timer.cancel()
    assert model.coef_ is before
