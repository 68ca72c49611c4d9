"""Splits on categories, against every subset of the levels and by invariance."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingRegressor

import widemargin as wm
from tests.models.trees import naive
from widemargin.solvers.trees import bins, by_panel, grower

X, SIGNAL = naive.categories()
QUERIES = naive.categories(seed=1)[0]
OPTIONS = {"categorical_features": [0, 2, 3], "random_state": 0}
MODELS = [
    wm.DecisionTreeClassifier(max_depth=5, **OPTIONS),
    wm.DecisionTreeRegressor(ccp_alpha=0.01, **OPTIONS),
    wm.RandomForestClassifier(5, voting="hard", **OPTIONS),
    wm.GradientBoostingRegressor(n_estimators=9, max_thresholds=2, subsample=0.7, **OPTIONS),
    wm.GradientBoostingClassifier(n_estimators=9, **OPTIONS),
    wm.GradientBoostingClassifier(n_estimators=9, vector_leaves=True, **OPTIONS),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def fitted(model, X=X):
    return clone(model).fit(X, naive.classes_of(SIGNAL, 3) if is_classifier(model) else SIGNAL)


def scores(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["tree", "boosting", "gini", "entropy"])
def test_a_stump_finds_the_best_of_all_subsets(kind, seed):
    random = np.random.default_rng(seed)
    levels, weights = random.integers(-1, 7, 150), random.uniform(0.5, 2, 150)
    y = random.normal(size=8)[levels] + random.normal(size=150)
    options = {"max_depth": 1, "categorical_features": [0]}
    if kind == "tree":
        model = wm.DecisionTreeRegressor(**options)
    elif kind == "boosting":
        model = wm.GradientBoostingRegressor(n_estimators=1, category_smoothing=0, **options)
    else:
        model, y = wm.DecisionTreeClassifier(criterion=kind, **options), 1 * (y > np.median(y))
    Y = np.eye(2)[y] if is_classifier(model) else y[:, None]
    score = naive.entropy if kind == "entropy" else naive.squares

    def merit(left):
        return score(Y[left], weights[left]) + score(Y[~left], weights[~left])

    subsets = (s for size in range(1, 8) for s in itertools.combinations(range(-1, 7), size))
    leaves = model.fit(levels[:, None], y, weights).apply(levels[:, None]).ravel()
    assert_allclose(merit(leaves == 1), max(merit(np.isin(levels, s)) for s in subsets))


def test_boosting_on_common_levels_is_scikit_learns():
    X, y = naive.categories(3000)
    X = np.nan_to_num(X[:, :3]).round().clip(0)
    options = {"max_depth": 2, "categorical_features": [0, 2], "min_samples_leaf": 20}
    theirs = HistGradientBoostingRegressor(max_iter=1, **options).fit(X, y)
    ours = wm.GradientBoostingRegressor(n_estimators=1, category_smoothing=0, **options).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


def test_smoothing_keeps_a_rare_level_from_the_end_of_the_order():
    levels, y = np.repeat([0, 1, 2], [40, 40, 1])[:, None], np.repeat([0, 1, 9.0], [40, 40, 1])
    model = wm.GradientBoostingRegressor(n_estimators=1, max_depth=1, categorical_features=[0])
    for smoothing, leaves in ((0, [1, 1, 2]), (1000, [1, 2, 2])):
        model.set_params(category_smoothing=smoothing).fit(levels, y)
        assert_array_equal(model.apply([[0], [1], [2]])[:, 0], leaves)


@each_model
def test_the_numbers_of_the_levels_and_the_container_do_not_matter(model, monkeypatch):
    def renumbered(X):
        X = X.copy()
        X[:, [0, 2, 3]] = np.where(X[:, [0, 2, 3]] >= 0, 1000 * X[:, [0, 2, 3]] + 7, -3)
        return X

    expected = scores(fitted(model), QUERIES)
    assert_array_equal(scores(fitted(model, renumbered(X)), renumbered(QUERIES)), expected)
    monkeypatch.setattr(bins, "_SPREAD_CELLS", 0)
    monkeypatch.setattr(bins, "_SPREAD_SHARE", 2)
    sparse = sp.csr_array(X)
    assert_allclose(scores(fitted(model, sparse), sp.csr_array(QUERIES)), expected, atol=1e-9)
    assert_array_equal(sparse.toarray(), X)


@each_model
def test_what_is_no_known_level_is_missing(model):
    model, rows = fitted(model), QUERIES.copy()
    rows[:, [0, 2, 3]] = np.nan
    expected = scores(model, rows)
    for cell in (-1, 999, 0.5, 2**31 + 1, 1e300):
        rows[:, [0, 2, 3]] = cell
        assert_array_equal(scores(model, rows), expected)
    assert model.feature_importances_.shape == (X.shape[1],)
    assert model.feature_importances_[[0, 3]].all()


@each_model
def test_one_row_and_threads_change_nothing(model, monkeypatch):
    expected = scores(fitted(clone(model).set_params(n_jobs=1)), QUERIES[:20])
    monkeypatch.setattr(by_panel, "_PANEL_SLOTS", 16)
    monkeypatch.setattr(by_panel, "_PANEL_ENTRIES", 1)
    monkeypatch.setattr(grower, "_SHARED_WORK", 1)
    model = fitted(clone(model).set_params(n_jobs=3))
    assert_array_equal([scores(model, row[None])[0] for row in QUERIES[:20]], expected)


@each_model
def test_columns_without_levels_and_a_huge_width(model, tmp_path):
    empty = fitted(model, np.where(np.arange(4) == 1, X, np.nan))
    wm.save(empty, tmp_path / "model.wm")
    assert_array_equal(scores(wm.load(tmp_path / "model.wm"), X), scores(empty, X))
    wide = sp.csr_array(X)
    wide = sp.csr_array(
        (wide.data, wide.indices.astype(np.int64), wide.indptr), (len(X), 5 * 10**9)
    )
    assert np.isfinite(scores(fitted(model, wide), wide)).all()


def test_the_common_levels_of_many_are_parted_freely():
    """These levels all have the same mean, so only a set can tell their slopes."""
    levels = np.r_[np.arange(40).repeat(40), np.arange(40, 500)]
    x, slopes = np.resize([-1.0, 1.0], len(levels)), np.random.default_rng(0).choice([-1, 1], 500)
    X, y = np.column_stack([levels, x]), (slopes[levels] + 1) * x
    tree = wm.DecisionTreeRegressor(categorical_features=[0], max_depth=2, random_state=0)
    assert tree.fit(X, y).score(X[:1600], y[:1600]) > 0.9


def test_rows_are_predicted_in_the_leaves_that_they_were_given():
    model = wm.DecisionTreeRegressor(categorical_features=[0, 2]).fit(X[:, :3], SIGNAL)
    counts = model.tree_.n_node_samples * (model.tree_.children_left < 0)
    assert_array_equal(np.bincount(model.apply(X[:, :3])), counts)


def test_many_levels_are_learnt_but_not_by_heart():
    random = np.random.default_rng(0)
    effects, levels = random.normal(size=300), random.integers(300, size=(6000, 1))
    y, test = effects[levels[:, 0]] + random.normal(size=6000), np.arange(300)[:, None]
    model = wm.GradientBoostingRegressor(categorical_features=[0], random_state=0)
    assert model.fit(levels, y).score(test, effects) > 0.88
    noise = random.normal(size=6000)
    pairs = np.arange(6000)[:, None] // 2
    assert model.fit(pairs, noise).train_score_[-1] > 0.9
    forest = wm.RandomForestClassifier(30, categorical_features=[0], oob_score=True, random_state=0)
    assert forest.set_params(max_depth=4).fit(pairs, noise > 0).oob_score_ < 0.55


@pytest.mark.parametrize("column", [0, 3])
def test_a_split_lists_the_levels_that_part_from_the_missing_ones(column):
    tree = wm.DecisionTreeRegressor(max_depth=1, categorical_features=[0], random_state=0)
    tree.fit(X[:, [column]], SIGNAL)
    every = np.r_[-1, np.arange(100)]
    leaves = tree.apply(every[:, None])
    assert_array_equal(tree.tree_.levels(0), every[leaves != leaves[0]])
    assert tree.tree_.feature[0] == 0


def test_rules_name_the_levels():
    frame = pd.DataFrame({"size": 0.0, "colour": [3, 5, 5, 5, 8, np.nan]})
    for chosen in (["colour"], [1], [False, True], np.array(["colour"], object)):
        tree = wm.DecisionTreeClassifier(categorical_features=chosen).fit(frame, list("baaaba"))
        assert tree.rules().splitlines() == [
            "if colour not in {3, 8}: a (100%)  [4 rows]",
            "if colour in {3, 8}: b (100%)  [2 rows]",
        ]
    with pytest.raises(wm.InputError, match="does not split a category"):
        tree.tree_.levels(1)


@pytest.mark.parametrize("model", MODELS[2:], ids=lambda model: type(model).__name__)
def test_a_warm_start_needs_the_same_categories(model):
    grown = fitted(clone(model).set_params(n_estimators=2, warm_start=True))
    y = naive.classes_of(SIGNAL, 3) if is_classifier(model) else SIGNAL
    grown.set_params(n_estimators=model.n_estimators).fit(X, y)
    assert_allclose(scores(grown, QUERIES), scores(fitted(model), QUERIES), atol=1e-9)
    with pytest.raises(wm.InputError, match="warm_start"):
        grown.fit(X[1:], y[1:])
    with pytest.raises(wm.InputError, match="warm_start"):
        grown.set_params(categorical_features=None).fit(X, y)


def test_adaboost_takes_trees_with_categories():
    levels = np.arange(12)[:, None] % 6
    stump = wm.DecisionTreeClassifier(max_depth=1, categorical_features=[0])
    y = levels[:, 0] % 2
    assert wm.AdaBoostClassifier(stump, n_estimators=1).fit(levels, y).score(levels, y) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"categorical_features": [1]}, "Column 1 .* holds"),
        ({"categorical_features": [9]}, "from 0 to 3"),
        ({"categorical_features": [True]}, "a boolean for each"),
        ({"categorical_features": "all"}, "must list columns"),
        ({"categorical_features": ["colour"]}, "no column of that name"),
        ({"categorical_features": [0], "split": "linear"}, "one-hot"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(wm.InputError, match=words):
        wm.DecisionTreeClassifier(**options).fit(X, SIGNAL > 0)
