import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin.solvers.blending import greedy_weights

X, Y = make_classification(240, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
FOLDS = KFold(3, shuffle=True, random_state=0)


@parametrize_with_checks(
    [
        wm.BlendClassifier([wm.LogisticRegression(), wm.LogisticRegression(C=0.1)], cv=2),
        wm.BlendRegressor([("a", wm.Ridge()), ("b", wm.Ridge(alpha=10))], cv=2),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_greedy_weights_find_a_known_mixture():
    parts = np.random.default_rng(0).normal(size=(4, 500))
    truth = np.array([0.6, 0.0, 0.4, 0.0]) @ parts
    weights = greedy_weights(list(parts), lambda mean: np.mean((mean - truth) ** 2))
    np.testing.assert_allclose(weights, [0.6, 0, 0.4, 0])


def test_weights_are_near_the_best_for_scikit_learn_s_held_out_probabilities():
    members = [wm.LogisticRegression(), wm.BayesClassifier(), wm.SVC(probability=True)]
    blend = wm.BlendClassifier(members, cv=FOLDS).fit(X, Y)
    held = np.array([cross_val_predict(m, X, Y, cv=FOLDS, method="predict_proba") for m in members])
    grid = [np.array(w) / 10 for w in itertools.product(range(11), repeat=3) if sum(w) == 10]
    best = min(log_loss(Y, np.tensordot(w, held, 1)) for w in grid)
    assert log_loss(Y, np.tensordot(blend.weights_, held, 1)) <= best * 1.001
    whole = np.array([clone(m).fit(X, Y).predict_proba(X) for m in members])
    np.testing.assert_allclose(blend.predict_proba(X), np.tensordot(blend.weights_, whole, 1))


def test_a_member_that_only_learns_by_heart_gets_little_weight():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = x[:, 0] + np.random.default_rng(1).normal(size=300)
    blend = wm.BlendRegressor([wm.DecisionTreeRegressor(), wm.Ridge(), DummyRegressor()]).fit(x, y)
    assert blend.weights_[1] > 0.8


def test_groups_reach_the_splitter():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    x, y = random.normal(size=(60, 3))[groups], random.integers(2, size=60)[groups]
    members = [wm.DecisionTreeClassifier(), DummyClassifier()]
    assert wm.BlendClassifier(members).fit(x, y).weights_[0] > 0.9
    assert wm.BlendClassifier(members, cv=GroupKFold()).fit(x, y, groups=groups).weights_[0] < 0.4


def test_frames_weights_pipelines_and_the_model_file(tmp_path):
    x, y = make_friedman1(150, random_state=0)
    frame, weights = pd.DataFrame(x).add_prefix("c"), np.arange(150) % 3 + 0.5
    members = [make_pipeline(StandardScaler(), wm.SVR(C=10)), wm.GradientBoostingRegressor()]
    blend = wm.BlendRegressor(members, cv=3).fit(frame, y, sample_weight=weights)
    assert not np.allclose(blend.predict(frame), clone(blend).fit(frame, y).predict(frame))
    wm.save(blend, tmp_path / "blend.wm")
    loaded = wm.load(tmp_path / "blend.wm")
    np.testing.assert_array_equal(loaded.predict(frame), blend.predict(frame))
    assert loaded.feature_names_in_.tolist() == list(frame)


@pytest.mark.parametrize("cv", [3, FOLDS])
def test_a_class_of_one_row(cv):
    y = np.where(np.arange(len(Y)) == 0, 7, Y)
    members = [wm.LogisticRegression(), wm.GradientBoostingClassifier()]
    blend = wm.BlendClassifier(members, cv=cv).fit(X, y)
    assert len(wm.BlendClassifier(members[:1]).fit(X, y == 7).classes_) == 2
    np.testing.assert_allclose(blend.predict_proba(X).sum(axis=1), 1)
    assert blend.classes_.tolist() == [0, 1, 2, 7]


@pytest.mark.parametrize(
    ("members", "cause"), [([], "list of estimators"), ([wm.SVC()], "SVC has no predict_proba")]
)
def test_refusals(members, cause):
    with pytest.raises(wm.InputError, match=cause):
        wm.BlendClassifier(members).fit(X, Y)
