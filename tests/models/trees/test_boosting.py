"""Monotonic constraints, random thresholds and vector leaves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import widemargin as wm
from tests.models.trees import naive

X, SIGNAL = naive.table(600)
DIRECTIONS = [1, -1, 1] + [0] * 8


def test_monotonic_stumps_are_scikit_learns():
    X, y = naive.table(600, missing=False)
    options = {"monotonic_cst": [-1, 1, -1] * 3 + [1, -1], "min_samples_leaf": 15, "max_depth": 1}
    ours = wm.GradientBoostingRegressor(n_estimators=30, **options).fit(X, y)
    theirs = HistGradientBoostingRegressor(max_iter=30, **options).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


@pytest.mark.parametrize("depth", [4, 7])  # by panel, and by column
def test_a_monotonic_tree_makes_the_best_splits_within_its_bounds(depth):
    X, y = naive.table(600, missing=False)
    model = wm.GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=depth)
    model.set_params(monotonic_cst=DIRECTIONS).fit(X, y)
    assert_allclose(model.predict(X), naive.monotonic_tree(X, y, DIRECTIONS, depth), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_depth": None, "l2_regularization": 2}, {"max_thresholds": 1, "subsample": 0.5}],
)
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "exponential"])
def test_scores_follow_the_constraints_everywhere(loss, options):
    is_number = loss == "squared_error"
    kind = wm.GradientBoostingRegressor if is_number else wm.GradientBoostingClassifier
    model = kind(loss=loss, n_estimators=20, monotonic_cst=DIRECTIONS, random_state=0, **options)
    model.set_params(categorical_features=[3]).fit(X, SIGNAL if is_number else SIGNAL > 0)
    for column in range(3):
        grid = np.repeat(X[:60, None], 14, axis=1)
        grid[..., column] = np.arange(-5, 9)
        scores = getattr(model, "decision_function", model.predict)(grid.reshape(-1, X.shape[1]))
        assert (DIRECTIONS[column] * np.diff(scores.reshape(60, 14))).min() > -1e-12


def test_constraints_by_name():
    frame, model = pd.DataFrame(X).add_prefix("x"), wm.GradientBoostingRegressor(n_estimators=3)
    named = clone(model).set_params(monotonic_cst={"x1": -1, "x0": 1, "x2": 1}).fit(frame, SIGNAL)
    listed = model.set_params(monotonic_cst=DIRECTIONS).fit(X, SIGNAL)
    assert_array_equal(named.predict(frame), listed.predict(X))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"monotonic_cst": [1]}, "each of the 11"),
        ({"monotonic_cst": [2] * 11}, "1, -1 or 0"),
        ({"monotonic_cst": {"x": 1}}, "no column of that name"),
        ({"monotonic_cst": DIRECTIONS, "categorical_features": [0]}, "no order"),
        ({"monotonic_cst": DIRECTIONS, "loss": "huber"}, "squared_error"),
    ],
)
def test_constraints_that_cannot_be_kept_are_refused(options, words):
    with pytest.raises(wm.InputError, match=words):
        wm.GradientBoostingRegressor(**options).fit(X, SIGNAL)


@pytest.mark.parametrize("depth", [3, None])
def test_as_many_thresholds_as_there_are_is_the_full_search(depth):
    model = wm.GradientBoostingRegressor(n_estimators=5, max_depth=depth, min_samples_leaf=3)
    expected = model.fit(X, SIGNAL).predict(X + 0.3)
    assert_allclose(model.set_params(max_thresholds=11).fit(X, SIGNAL).predict(X + 0.3), expected)


def test_one_threshold_is_drawn_evenly():
    x = np.arange(9.0)
    model = wm.GradientBoostingRegressor(n_estimators=400, max_depth=1, learning_rate=0)
    model.set_params(max_thresholds=1, random_state=0).fit(x[:, None], x)
    cuts = np.bincount((model.apply(x[:, None]) == 1).sum(axis=0))
    assert_allclose(cuts[1:], np.full(8, 50), atol=20)


def test_a_subsample_is_of_the_exact_size_and_even():
    y, model = np.eye(10)[3], wm.GradientBoostingRegressor(learning_rate=1e-9, subsample=0.3)
    model.set_params(n_estimators=400, random_state=0).fit(np.zeros((10, 1)), y)
    assert {tree.tree_.n_node_samples[0] for tree in model.estimators_[:, 0]} == {3}
    assert 90 < sum(tree.tree_.value[0, 0, 0] > 0 for tree in model.estimators_[:, 0]) < 150


def test_vector_leaves_are_newton_steps_in_the_best_tree():
    y, weights = naive.classes_of(SIGNAL, 5), np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = wm.GradientBoostingClassifier(vector_leaves=True, n_estimators=3, learning_rate=0.5)
    model.set_params(l2_regularization=2.0, max_depth=2).fit(X, y, weights)
    scores, leaves = np.tile(np.log(np.bincount(y, weights)), (len(X), 1)), model.apply(X)
    for number, shares in enumerate(model.staged_predict_proba(X)):
        p = softmax(scores, axis=1)
        pulls, bends = np.eye(5)[y] - p, p * (1 - p)
        h = (bends.sum(axis=1) + np.average(bends.sum(axis=1), weights=weights)) / 4
        best = naive.tree(X, pulls / h[:, None], weights * h, X[:0], 2, l2=2.0, newton=True)
        for value in np.unique(best, axis=0):
            own = (best == value).all(axis=1)
            assert len(set(leaves[own, number, 0])) == 1
            scores[own] += (
                0.5 * 0.8 * (weights @ (pulls * own[:, None])) / (weights * own @ bends + 2)
            )
        assert_allclose(shares, softmax(scores, axis=1), atol=1e-9)
        assert_allclose(model.train_score_[number], log_loss(y, shares, sample_weight=weights))
    added = sum(tree.predict(X) for tree in model.estimators_[:, 0])
    assert_allclose(np.ptp(model.decision_function(X) - added, axis=0), 0, atol=1e-12)


def test_vector_leaves_learn_many_classes_with_few_terms():
    X, y = make_blobs(1200, 6, centers=40, random_state=0)
    model = wm.GradientBoostingClassifier(vector_leaves=True, l2_regularization=1, random_state=0)
    model.set_params(max_depth=4, max_thresholds=1).fit(X[:900], y[:900], y[:900] != 7)
    assert model.score(X[900:], y[900:]) > 0.9
    assert not model.predict_proba(X)[:, 7].any()
    assert np.count_nonzero(model.estimators_[0, 0].predict(X), axis=1).max() < 20
