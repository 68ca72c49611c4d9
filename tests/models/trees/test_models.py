"""What each model offers beyond its predictions."""

import pickle
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import widemargin as wm
from tests.models.trees import naive
from widemargin.solvers.trees.boosting import hold_out

X, SIGNAL = naive.table(600)
LABELS = naive.classes_of(SIGNAL, 3)


def oblique(rows, seed):
    X = np.random.default_rng(seed).normal(size=(rows, 6)) * [1, 10, 100, 1, 1, 1] + 50
    return X, np.digitize((X - 50) @ [1, -0.1, 0.01, 1, 0, 0], [-1, 1])


def test_linear_splits_beat_axis_splits_on_an_oblique_boundary():
    train, test = oblique(1500, 0), oblique(1500, 1)
    axis, linear = (
        wm.DecisionTreeClassifier(split=split, max_depth=2).fit(*train)
        for split in ("axis", "linear")
    )
    assert linear.score(*test) > 0.97 > 0.7 > axis.score(*test)
    features, coefs, threshold = linear.tree_.hyperplane(0)
    assert set(features[:4]) == {0, 1, 2, 3}
    went_left = linear.decision_path(test[0])[:, [1]].toarray()[:, 0]
    assert_array_equal(test[0][:, features] @ coefs <= threshold, went_left)
    assert linear.feature_importances_[:4].sum() > 0.95


@pytest.mark.parametrize("limit", [{}, {"max_leaf_nodes": 50}, {"ccp_alpha": 0.002}])
def test_rows_are_predicted_in_the_leaves_that_linear_splits_gave_them(limit):
    X, signal = naive.table(2000)
    X += np.random.default_rng(0).normal(0, 0.1, X.shape)
    model = wm.DecisionTreeClassifier(split="linear", **limit).fit(X, naive.classes_of(signal, 5))
    tree, is_leaf = model.tree_, model.tree_.children_left < 0
    assert np.sum(tree.feature == -3) > (5 if limit else 64)  # more than one slice holds
    assert_array_equal(np.bincount(model.apply(X)), tree.n_node_samples * is_leaf)


def test_linear_splits_on_extreme_columns_can_be_saved(tmp_path):
    X, y = oblique(300, 0)
    X *= [1e280, 1, 1e-280, 1, 5e-324, 1]
    X[:3, 5] = 1.7e308, 1.7e308, -1.7e308
    model = wm.DecisionTreeClassifier(split="linear").fit(X, y, np.full(300, 1e19))
    wm.save(model, tmp_path / "tree.wm")
    assert_array_equal(wm.load(tmp_path / "tree.wm").predict(X), y)


def test_rules():
    X, y = load_iris(return_X_y=True)
    model = wm.DecisionTreeClassifier(max_depth=3).fit(X, np.array(["se", "ve", "vi"])[y])
    assert model.rules(["a", "b", "length", "width"], max_depth=2).splitlines() == [
        "if length <= 2.45: se (100%)  [50 rows]",
        "if length > 2.45:",
        "    if width <= 1.75: ve (91%)  [54 rows, split further]",
        "    if width > 1.75: vi (98%)  [46 rows, split further]",
    ]
    gaps = wm.DecisionTreeRegressor().fit([[np.nan], [20_001], [20_002]], [0.5, 123_456, 7])
    assert gaps.rules(show_missing=True).splitlines() == [
        "if x[0] <= 20001.5: 123456  [1 row]",
        "if x[0] > 20001.5 or missing:",
        "    if x[0] is known: 7  [1 row]",
        "    if x[0] is missing: 0.5  [1 row]",
    ]


@pytest.mark.parametrize(
    "model",
    [
        wm.RandomForestClassifier(8, oob_score=False, random_state=1),
        wm.RandomForestClassifier(8, split="linear", max_depth=4, random_state=1),
        wm.GradientBoostingClassifier(
            n_estimators=8, subsample=0.5, max_features=5, random_state=1
        ),
    ],
)
def test_threads_and_warm_starts_change_nothing(model):
    X, signal = naive.table(2500)
    y = naive.classes_of(signal, 3)
    expected = clone(model).set_params(n_jobs=1).fit(X, y).predict_proba(X)
    assert_array_equal(clone(model).set_params(n_jobs=4).fit(X, y).predict_proba(X), expected)
    grown = clone(model).set_params(n_estimators=3, warm_start=True).fit(X, y)
    assert_allclose(grown.set_params(n_estimators=8).fit(X, y).predict_proba(X), expected)
    assert_allclose(grown.fit(X, y).predict_proba(X[:1]), expected[:1])
    with pytest.raises(wm.InputError, match="same classes"):
        grown.fit(X, y + 1)
    assert not np.allclose(
        clone(model).set_params(random_state=2).fit(X, y).predict_proba(X), expected
    )


def test_a_forest_is_the_mean_or_the_vote_of_its_trees():
    forest = wm.RandomForestClassifier(9, min_samples_leaf=8, random_state=0).fit(X, LABELS)
    shares = np.array([tree.predict_proba(X) for tree in forest.estimators_])
    assert_allclose(forest.predict_proba(X), shares.mean(axis=0))
    votes = np.eye(3)[shares.argmax(axis=2)].mean(axis=0)
    assert_allclose(forest.set_params(voting="hard").predict_proba(X), votes)
    assert_array_equal(forest.predict(X), votes.argmax(axis=1))
    assert_array_equal(forest.apply(X)[:, 4], forest.estimators_[4].apply(X))
    importances = [tree.feature_importances_ for tree in forest.estimators_]
    assert_allclose(forest.feature_importances_, np.mean(importances, axis=0))


def test_the_out_of_bag_score_estimates_the_test_score():
    X_test, y_test = naive.table(3000, seed=5)
    forest = wm.RandomForestRegressor(60, oob_score=True, random_state=0).fit(X, SIGNAL)
    assert abs(forest.oob_score_ - forest.score(X_test, y_test)) < 0.06
    assert forest.score(X, SIGNAL) > forest.oob_score_ + 0.1
    noise = np.random.default_rng(0).integers(2, size=len(X))
    forest = wm.RandomForestClassifier(60, oob_score=True, random_state=0)
    assert 0.42 < forest.fit(X, noise, np.arange(len(X)) % 4 > 0).oob_score_ < 0.58
    assert_allclose(forest.oob_decision_function_.sum(axis=1), 1)
    with pytest.warns(UserWarning, match="drawn by every tree"):
        forest.set_params(n_estimators=2).fit(X, noise)
    assert 0.3 < np.isnan(forest.oob_decision_function_).mean() < 0.5  # 0.63 squared


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_warm_start_without_a_fixed_seed_keeps_unseen_rows_unseen(is_saved, tmp_path):
    def grown_further(model, y):
        model.set_params(warm_start=True).fit(X, y)
        if is_saved:
            wm.save(model, tmp_path / "model.wm")
            model = wm.load(tmp_path / "model.wm")
        return model.set_params(n_estimators=model.n_estimators + 1).fit(X, y)

    noise = np.random.default_rng(0).normal(size=len(X))
    assert grown_further(wm.RandomForestClassifier(40, oob_score=True), noise > 0).oob_score_ < 0.7
    memorising = {"n_estimators": 1, "learning_rate": 1, "max_depth": None, "n_iter_no_change": 1}
    model = grown_further(wm.GradientBoostingRegressor(**memorising), noise)
    assert model.validation_score_[1] > 0.8 * model.validation_score_[0]


def reopened(model, way, folder):
    if way == "pickle":
        return pickle.loads(pickle.dumps(model))
    wm.save(model, folder / "model.wm")
    return wm.load(folder / "model.wm")


ORDER = np.random.default_rng(0).permutation(len(X))
OTHER_ROWS = {
    "shuffled": (X[ORDER], LABELS[ORDER]),
    "more": (np.r_[X[:50], X], np.r_[LABELS[:50], LABELS]),
    "fewer": (X[1:], LABELS[1:]),
    "reweighted": (X, LABELS, 1.0 + ORDER % 3),
    "some without weight": (X, LABELS, ORDER > 9),
}
JUDGED = {
    "oob_score": wm.RandomForestClassifier(30, oob_score=True, warm_start=True, random_state=0),
    "early stopping": wm.GradientBoostingClassifier(
        n_estimators=5, n_iter_no_change=3, subsample=0.8, warm_start=True, random_state=0
    ),
}


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.parametrize("judge", JUDGED)
def test_a_warm_fit_never_judges_trees_on_rows_that_they_learnt(judge, way, tmp_path):
    model = reopened(clone(JUDGED[judge]).fit(X, LABELS), way, tmp_path)
    before = model.predict_proba(X)
    model.n_estimators += 2
    for rows in OTHER_ROWS.values():
        with pytest.raises(wm.InputError, match=f"With warm_start, {judge}"):
            model.fit(*rows)
        assert_array_equal(model.predict_proba(X), before)
    at_once = clone(model).fit(X, LABELS)
    assert_allclose(model.fit(X, LABELS).predict_proba(X), at_once.predict_proba(X))


@pytest.mark.parametrize(
    ("judge", "off", "resized"),
    [
        ("oob_score", {"oob_score": False}, {"max_samples": 0.5}),
        ("early stopping", {"n_iter_no_change": None}, {"validation_fraction": 0.3}),
    ],
)
def test_other_rows_may_be_learnt_unjudged_but_are_not_forgotten(judge, off, resized):
    model, on = clone(JUDGED[judge]).fit(X, LABELS), JUDGED[judge].get_params()
    with pytest.raises(wm.InputError, match=judge):
        model.set_params(**resized).fit(X, LABELS)
    model.set_params(**on | off | {"n_estimators": 32}).fit(*OTHER_ROWS["shuffled"])
    assert len(model.estimators_) == 32
    for rows in ((X, LABELS), OTHER_ROWS["shuffled"]):
        with pytest.raises(wm.InputError, match=judge):
            model.set_params(**on | {"n_estimators": 34}).fit(*rows)


def test_a_warm_fit_on_new_labels_is_scored_out_of_bag_but_not_stopped_early():
    forest, boosted = (clone(model).fit(X, LABELS) for model in JUDGED.values())
    assert forest.set_params(n_estimators=60).fit(X, LABELS[ORDER]).oob_score_ < 0.42
    with pytest.raises(wm.InputError, match="early stopping"):  # it holds out rows by class
        boosted.set_params(n_estimators=9).fit(X, LABELS[ORDER])


@pytest.mark.parametrize(
    "options",
    [{"split": "linear"}, {"ccp_alpha": 0.01}, {"class_weight": "balanced_subsample"}],
    ids=lambda options: next(iter(options)),
)
def test_a_warm_out_of_bag_score_on_the_same_rows_is_that_of_one_fit(options):
    rows = sp.csr_array(X + np.random.default_rng(0).normal(0, 0.3, X.shape), dtype=np.float32)
    forest, weights = clone(JUDGED["oob_score"]).set_params(**options), ORDER % 10 > 0
    forest.fit(rows, LABELS, weights).set_params(n_estimators=33).fit(rows, LABELS, weights)
    assert forest.oob_score_ == clone(forest).fit(rows, LABELS, weights).oob_score_


def test_early_stopping_does_not_depend_on_the_unit_of_the_target():
    model = wm.GradientBoostingRegressor(n_iter_no_change=3, random_state=0)
    expected = model.fit(X, SIGNAL).predict(X)
    assert_allclose(model.fit(X, SIGNAL / 1024).predict(X) * 1024, expected)


def test_the_bootstrap_follows_weights_and_max_samples():
    forest = wm.RandomForestClassifier(40, max_depth=1, max_samples=0.5, random_state=0)
    y = np.quantile(SIGNAL, 0.9) < SIGNAL
    for class_weight in ({True: 9}, "balanced_subsample"):
        trees = [
            t.tree_ for t in forest.set_params(class_weight=class_weight).fit(X, y).estimators_
        ]
        assert_allclose([tree.weighted_n_node_samples[0] for tree in trees], 300)
        assert_allclose(np.mean([tree.value[0, 0] for tree in trees], axis=0), 0.5, atol=0.02)
        assert_allclose(forest.class_prior_, 0.5)


@pytest.mark.parametrize("max_features", [None, 1])
def test_early_stopping_keeps_the_round_with_the_lowest_held_out_loss(max_features):
    """Rows that a tree was not grown on must reach the same leaves by code as by value."""
    smooth = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
    model = wm.GradientBoostingClassifier(n_estimators=500, learning_rate=0.3, random_state=0)
    model.set_params(n_iter_no_change=5, validation_fraction=0.25, subsample=0.7, max_bins=16)
    model.set_params(max_features=max_features).fit(smooth, LABELS)
    assert 3 < model.n_estimators_ == model.validation_score_.argmin() + 1 < 100
    assert model.estimators_.shape == model.apply(smooth).shape[1:] == (model.n_estimators_, 3)
    held = hold_out(LABELS, 0.25, model._seeds(1)[0])
    assert_array_equal(np.bincount(LABELS[held]), 50)
    for rows, recorded in ((held, model.validation_score_), (~held, model.train_score_)):
        stages = model.staged_predict_proba(smooth[rows])
        assert_allclose([log_loss(LABELS[rows], shares) for shares in stages], recorded)
    assert_array_equal(list(model.staged_predict(smooth))[-1], model.predict(smooth))
    added = sum(tree.predict(smooth) for tree in model.estimators_[:, 2])
    assert np.ptp(model.decision_function(smooth)[:, 2] - added) < 1e-12


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_boosted_probabilities_reach_the_frequencies(loss):
    groups, y = np.repeat([[0], [1]], 10, axis=0), np.r_[np.arange(10) < 2, np.arange(10) < 7]
    model = wm.GradientBoostingClassifier(loss=loss, learning_rate=0.5).fit(groups, y)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.7], atol=1e-5)


def test_boosted_linear_classifiers_bend_the_boundary():
    X, y = make_circles(600, noise=0.08, factor=0.4, random_state=0)
    stump = wm.DecisionTreeClassifier(max_depth=1, split="linear")
    assert stump.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) < 0.72
    assert wm.AdaBoostClassifier(stump).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


@pytest.mark.usefixtures("ctrl_c")
def test_a_large_tree_stops_for_the_clock_and_for_ctrl_c():
    random = np.random.default_rng(0)
    X, y = random.integers(9, size=(20_000, 100), dtype=np.uint8), random.integers(2, size=20_000)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        partial = wm.DecisionTreeClassifier(max_time=1e-9).fit(X, y)
    assert 0.5 < partial.score(X, y) < 0.99
    forest = wm.RandomForestClassifier(100_000, n_jobs=2, max_time=600)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        forest.fit(X, y)
    assert not hasattr(forest, "classes_")


def noise_with_copies(times):
    random = np.random.default_rng(0)
    return np.tile(random.normal(size=(200, 8)), (times, 1)), np.tile(np.arange(200) % 2, times)


def test_a_row_is_not_out_of_bag_for_a_tree_that_drew_its_copy():
    model = wm.RandomForestClassifier(oob_score=True, random_state=0).fit(*noise_with_copies(2))
    assert model.oob_score_ < 0.62


@pytest.mark.parametrize("kind", [wm.GradientBoostingClassifier, wm.GradientBoostingRegressor])
def test_early_stopping_is_not_misled_by_copies(kind):
    model = kind(n_estimators=200, n_iter_no_change=5, random_state=0).fit(*noise_with_copies(4))
    assert model.n_estimators_ < 30
