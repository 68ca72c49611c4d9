"""A forest's paths and samples, and boosting's monitor and out-of-bag losses."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.ensemble import _gb

import widemargin as wm
from tests.models.trees import naive
from tests.models.trees.test_saving import assert_refused, put
from widemargin.solvers.trees import boosting

X, SIGNAL = naive.table(200, missing=False)
LABELS = naive.classes_of(SIGNAL, 3)
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X)) / 2
FOREST = wm.RandomForestRegressor(4, max_depth=3, random_state=0)
BOOSTED = wm.GradientBoostingRegressor(n_estimators=6, subsample=0.6, random_state=0)


def reloaded(model, folder):
    wm.save(model, folder / "m.wm")
    return wm.load(folder / "m.wm")


@pytest.mark.parametrize("depth", [1, None])
def test_a_forests_paths_are_those_of_a_plain_walk(depth):
    forest = wm.RandomForestClassifier(3, max_depth=depth, random_state=0).fit(X, LABELS)
    blocks = [np.zeros((len(X), tree.tree_.node_count)) for tree in forest.estimators_]
    for block, tree in zip(blocks, (each.tree_ for each in forest.estimators_), strict=True):
        for visited, row in zip(block, X, strict=True):
            node = 0
            while node >= 0:
                visited[node], goes_left = 1, row[tree.feature[node]] <= tree.threshold[node]
                node = (tree.children_left if goes_left else tree.children_right)[node]
    for rows in (X, sp.csr_array(X)):
        found, starts = forest.decision_path(rows)
        assert found.format == "csr"
        assert_array_equal(found.toarray(), np.hstack(blocks))
        assert_array_equal(starts, np.cumsum([0] + [block.shape[1] for block in blocks]))


def assert_samples_fill_the_leaves(forest, y):
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        leaves = tree.apply(X[rows])
        means = np.bincount(leaves, y[rows])[leaves] / np.bincount(leaves)[leaves]
        assert_allclose(tree.predict(X[rows]), means, atol=1e-9)


@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS > 0])
def test_samples_are_the_rows_that_were_learnt(weights, tmp_path):
    forest = clone(FOREST).set_params(max_samples=70).fit(X, SIGNAL, weights)
    assert_samples_fill_the_leaves(forest, SIGNAL)
    assert np.shape(forest.estimators_samples_) == (4, 70)
    loaded = reloaded(forest, tmp_path)
    if weights is None:
        assert_array_equal(loaded.estimators_samples_, forest.estimators_samples_)
        return
    assert weights[forest.estimators_samples_].all()
    loaded.set_params(warm_start=True, n_estimators=6).fit(X, SIGNAL)
    with pytest.raises(AttributeError, match="not in the model file"):
        _ = loaded.estimators_samples_


def test_each_tree_keeps_the_sample_of_its_own_fit(tmp_path):
    forest = clone(FOREST).set_params(warm_start=True).fit(X[:90], SIGNAL[:90])
    forest.set_params(n_estimators=5, bootstrap=False).fit(X, SIGNAL)
    for model in (forest, reloaded(forest, tmp_path)):
        assert_samples_fill_the_leaves(model, SIGNAL)
        assert_array_equal(model.estimators_samples_[4], np.arange(len(X)))
    assert len(forest.set_params(warm_start=False).fit(X, SIGNAL).estimators_samples_[0]) == len(X)


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("GradientBoostingRegressor", SIGNAL),
        ("GradientBoostingClassifier", LABELS > 0),
        ("GradientBoostingClassifier", LABELS),
    ],
)
def test_out_of_bag_losses_are_scikit_learns_on_the_same_draws(name, y, monkeypatch):
    masks, subsample = [], boosting._subsample

    def recorded(listed, count, size, random, rows):
        subsample(listed, count, size, random, rows)
        masks.append(np.isin(np.arange(count), rows[:size]))

    monkeypatch.setattr(boosting, "_subsample", recorded)
    monkeypatch.setattr(_gb, "_random_sample_mask", lambda *_: masks.pop(0))
    # One column of two values leaves no choice of split, on which the two algorithms could differ.
    column, options = SIGNAL[:, None] > 1, {"n_estimators": 6, "subsample": 0.6, "random_state": 0}
    ours = getattr(wm, name)(**options).fit(column, y, WEIGHTS + 1)
    theirs = getattr(ensemble, name)(**options).fit(column, y, WEIGHTS + 1)
    for attribute in ("oob_scores_", "oob_improvement_", "oob_score_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-6)


def test_out_of_bag_losses_cover_every_round_or_are_absent(tmp_path):
    whole = clone(BOOSTED).fit(X, SIGNAL)
    model = reloaded(clone(BOOSTED).set_params(n_estimators=2).fit(X, SIGNAL), tmp_path)
    for _ in range(2):  # the second adds no round
        model.set_params(n_estimators=6, warm_start=True).fit(X, SIGNAL)
        assert_allclose(model.oob_scores_, whole.oob_scores_)
        assert_allclose(model.oob_improvement_, whole.oob_improvement_)
    for rounds, share in [(7, 1.0), (8, 0.5)]:
        model.set_params(n_estimators=rounds, subsample=share).fit(X, SIGNAL)
        assert not any(name.startswith("oob_") and hasattr(model, name) for name in dir(model))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (BOOSTED, SIGNAL),
        (wm.GradientBoostingClassifier(random_state=0), LABELS),
        (wm.GradientBoostingClassifier(subsample=0.5, vector_leaves=True, random_state=0), LABELS),
    ],
)
def test_a_monitor_sees_each_round_and_can_end_the_fit(model, y):
    method, seen = "predict_proba" if is_classifier(model) else "predict", []

    def monitor(i, so_far, _):
        assert len(so_far.estimators_) == len(so_far.train_score_) == i + 1
        seen.append(getattr(so_far, method)(X))
        return i == 3

    short = clone(model).set_params(n_estimators=4).fit(X, y)
    model = clone(model).set_params(n_estimators=2, warm_start=True).fit(X, y, monitor=monitor)
    model.set_params(n_estimators=9).fit(X, y, monitor=monitor)
    assert_allclose(seen, list(getattr(short, f"staged_{method}")(X)))
    assert_allclose(model.train_score_, short.train_score_)


def test_a_monitor_leaves_early_stopping_as_it_is():
    model = clone(BOOSTED).set_params(n_estimators=99, n_iter_no_change=3, learning_rate=0.8)
    seen, plain = [], clone(model).fit(X, SIGNAL)
    model.fit(X, SIGNAL, monitor=lambda i, so_far, _: seen.append(so_far.oob_scores_[i]))
    assert len(seen) == model.n_estimators_ + 3
    assert_array_equal(model.oob_scores_, seen[:-3])
    assert_array_equal(model.validation_score_, plain.validation_score_)
    assert_array_equal(model.predict(X), plain.predict(X))


def test_a_bad_monitor_leaves_the_earlier_model():
    model = clone(BOOSTED).fit(X, SIGNAL)
    before = model.predict(X)
    with pytest.raises(wm.InputError, match="monitor must be"):
        model.fit(X, SIGNAL, monitor=True)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, -SIGNAL, monitor=lambda i, *_: 1 / (2 - i) < 0)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("model", "key", "change", "words"),
    [
        (FOREST, "bootstraps", put((0, 0), np.uint32(0)), "out of range"),
        (FOREST, "bootstraps", lambda array: array[1:], "shape"),
        (BOOSTED, "oob_scores", lambda array: array[1:], "shape"),
        (BOOSTED, "oob_improvement", lambda _: None, "only half"),
    ],
)
def test_a_malformed_file_is_refused(model, key, change, words, tmp_path, monkeypatch):
    assert_refused(clone(model).fit(X, SIGNAL), key, change, words, tmp_path, monkeypatch)
