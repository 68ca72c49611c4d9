"""Boosting on all folds at once, and the one model that is made of them."""

import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, TimeSeriesSplit

import widemargin as wm
from tests.models.trees import naive
from widemargin.protocol.cross_fitting import Folded
from widemargin.solvers.trees import boosting

X, SIGNAL = naive.categories()
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X)) / 2
FOLDS = list(KFold(3).split(X))
OPTIONS = {"n_estimators": 10, "categorical_features": [0, 2, 3], "random_state": 0}
MODELS = [
    wm.GradientBoostingRegressor(max_thresholds=1, subsample=0.7, **OPTIONS),
    wm.GradientBoostingRegressor(loss="huber", **OPTIONS),
    wm.GradientBoostingClassifier(max_features=0.5, **OPTIONS),
    wm.GradientBoostingClassifier(vector_leaves=True, **OPTIONS),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def folded(model, folds=FOLDS):
    y = naive.classes_of(SIGNAL, 3) if is_classifier(model) else SIGNAL.copy()
    return Folded(X, y, WEIGHTS, folds)


def scores(model, X=X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_fold_is_a_fit_on_its_rows(n_classes):
    X, y = naive.table(600)
    kind = wm.GradientBoostingClassifier if n_classes else wm.GradientBoostingRegressor
    model, y = kind(n_estimators=10), naive.classes_of(y, n_classes) if n_classes else y
    models = model._fit_folds(Folded(sp.csr_array(X), y, WEIGHTS, FOLDS))
    for found, (train, _) in zip(models, FOLDS, strict=True):
        alone, learnt = clone(model).fit(X[train], y[train], WEIGHTS[train]), WEIGHTS[train] > 0
        assert_allclose(scores(found, X[train][learnt]), scores(alone, X[train][learnt]), atol=1e-9)
    assert not hasattr(model, "n_features_in_")


@each_model
def test_a_fold_does_not_see_its_held_out_labels(model):
    data = folded(model)
    before = model._fit_folds(data)
    for number, (_, test) in enumerate(FOLDS):
        y = data.y.copy()
        y[test] = y[test[::-1]]
        after = model._fit_folds(data._replace(y=y))
        assert_allclose(scores(after[number]), scores(before[number]), atol=1e-12)
        assert not np.allclose(scores(after[number - 1]), scores(before[number - 1]))


def test_folds_stop_together_at_their_lowest_pooled_loss():
    model = wm.GradientBoostingRegressor(learning_rate=0.4, **OPTIONS | {"n_estimators": 60})
    data, pooled = folded(model), 0
    for each, (_, test) in zip(model._fit_folds(data), FOLDS, strict=True):
        pooled += (np.array([*each.staged_predict(X[test])]) - SIGNAL[test]) ** 2 @ WEIGHTS[test]
    stopped = model.set_params(n_iter_no_change=11)._fit_folds(data)
    assert {each.n_estimators_ for each in stopped} == {pooled.argmin() + 1}
    assert 2 < pooled.argmin() < 40


@each_model
def test_the_merged_model_is_the_mean_on_any_threads(model, tmp_path, monkeypatch):
    data = folded(model)
    models = clone(model).set_params(n_jobs=1)._fit_folds(data)
    expected = np.mean([scores(each) for each in models], axis=0)
    monkeypatch.setattr(boosting, "_SHARED_ROWS", 0)
    merged = model._from_folds(clone(model).set_params(n_jobs=3)._fit_folds(data), data)
    wm.save(merged, tmp_path / "model.wm")
    assert_allclose(scores(merged), expected, atol=1e-12)
    assert_array_equal(scores(wm.load(tmp_path / "model.wm")), scores(merged))
    name = "staged_decision_function" if is_classifier(model) else "staged_predict"
    stages = [list(getattr(each, name)(X)) for each in (merged, *models)]
    assert_allclose(stages[0], np.mean(stages[1:], axis=0), atol=1e-12)
    assert_allclose(merged.feature_importances_.sum(), 1)


def test_folds_that_leave_rows_out_are_followed_by_a_fit_of_their_rounds():
    model = wm.GradientBoostingRegressor(learning_rate=0.5, n_iter_no_change=3, random_state=0)
    data = folded(model, list(TimeSeriesSplit(2).split(X[:500])))
    models = model._fit_folds(data)
    alone = clone(model).set_params(n_estimators=models[0].n_estimators_, n_iter_no_change=None)
    assert_array_equal(scores(model._from_folds(models, data)), scores(alone.fit(*data[:3])))


@pytest.mark.parametrize("vector_leaves", [False, True])
@pytest.mark.parametrize("common", [1, 3])
def test_a_fold_may_lack_a_class(common, vector_leaves):
    y = np.r_[common, naive.classes_of(SIGNAL[1:], common) if common > 1 else [0] * (len(X) - 1)]
    model = wm.GradientBoostingClassifier(vector_leaves=vector_leaves, **OPTIONS)
    lacking = model._fit_folds(Folded(X, y, None, FOLDS))[0]
    assert_array_equal(lacking.classes_, np.arange(common + 1))
    assert 0 < lacking.predict_proba(X)[0, common] < 0.01


@pytest.mark.usefixtures("ctrl_c")
def test_folds_stop_for_the_clock_and_for_ctrl_c():
    model = wm.GradientBoostingRegressor(n_estimators=10**8, max_time=1e-9)
    with pytest.warns(ConvergenceWarning, match="keeps 1 of"):
        assert {each.n_estimators_ for each in model._fit_folds(folded(model))} == {1}
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_time=600)._fit_folds(folded(model))
