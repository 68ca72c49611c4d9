"""Trees come back from a file as they were, and a file that holds no proper trees is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier

import widemargin as wm
from tests.models.trees import naive

X, SIGNAL = naive.table()
LABELS = np.array(["low", "mid", "high"])[naive.classes_of(SIGNAL, 3)]
FOREST = wm.RandomForestClassifier(3, split="linear", max_depth=3, random_state=0)


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        wm.DecisionTreeClassifier(ccp_alpha=0.01),
        wm.DecisionTreeRegressor(min_samples_split=1000),
        wm.RandomForestRegressor(30, oob_score=True, random_state=0),
        wm.GradientBoostingClassifier(n_estimators=9, n_iter_no_change=2, random_state=0),
        wm.GradientBoostingRegressor(n_estimators=9, loss="huber"),
        wm.GradientBoostingClassifier(vector_leaves=True, categorical_features=np.arange(11) < 2),
        wm.GradientBoostingRegressor(categorical_features=[0, 4], max_bins=4, random_state=0),
        wm.GradientBoostingRegressor(n_estimators=9, monotonic_cst=[1] + [0] * 10),
        wm.AdaBoostClassifier(n_estimators=9),
        wm.AdaBoostClassifier(wm.RandomForestClassifier(2, max_depth=2), n_estimators=3),
    ],
)
def test_round_trip(model, tmp_path):
    model = clone(model).fit(X, LABELS if is_classifier(model) else SIGNAL)
    wm.save(model, tmp_path / "m.wm")
    loaded = wm.load(tmp_path / "m.wm")
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(model, method):
            assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    for name in ("feature_importances_", "class_prior_", "oob_score_", "n_estimators_"):
        assert_array_equal(getattr(loaded, name, None), getattr(model, name, None))


def put(place, value):
    def change(array):
        array = array.astype(type(value))
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("key", "change", "words"),
    [
        ("left_children", put(1, 1), "cycle"),
        ("left_children", put(0, 14), "child is out of range"),
        ("left_children", put(0, -1), "out of range"),
        ("left_children", put(0, 2**32 + 1), "out of range"),
        ("left_children", put(0, 3), "two parents"),
        ("left_children", put(0, 1.0), "holds float"),
        ("tree_sizes", put(0, 0), "do not add up"),
        ("tree_sizes", lambda sizes: sizes[:0], "do not add up"),
        ("split_features", put(0, X.shape[1]), "out of range"),
        ("split_features", put(0, -1), "out of range"),
        ("split_thresholds", lambda array: array[1:], "shape"),
        ("split_thresholds", put(0, np.nan), "NaN"),
        ("term_indices", put(-1, 3), "class .* out of range"),
        ("term_indices", put(slice(None), 99), "out of range"),
        ("term_counts", put(-1, 2**31 - 1), "shape"),
        ("term_counts", put(-1, 0), "no value"),
        ("term_amounts", put(-1, 7.0), "not probabilities"),
        ("linear_features", put(0, X.shape[1]), "out of range"),
        ("linear_scale", put(0, 0.0), "not positive"),
        ("leaf_weights", put(0, 0.0), "no weight"),
        ("width", lambda width: width + 1, "do not fit the classes"),
    ],
)
def test_a_malformed_tree_is_refused(key, change, words, tmp_path, monkeypatch):
    assert_refused(clone(FOREST).fit(X, LABELS), key, change, words, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("key", "change", "words"),
    [
        ("category_features", put(0, 4), "out of range"),
        ("category_features", put(1, 0), "out of order"),
        ("category_sizes", put(0, 1), "do not add up"),
        ("category_levels", put(0, 5), "out of order"),
        ("category_levels", put(-1, 2**31), "out of range"),
        ("category_ranks", put(0, 53), "out of range"),
        ("category_sources", put(0, 3), "out of range"),
        ("category_sources", put(0, 0), "shape"),
        ("category_means", lambda array: array[1:], "shape"),
        ("split_features", put(0, 8), "out of range"),
        ("split_thresholds", put(slice(None), 1e300), "set of levels"),
    ],
)
def test_malformed_categories_are_refused(key, change, words, tmp_path, monkeypatch):
    tree = wm.DecisionTreeRegressor(categorical_features=[0, 2, 3]).fit(*naive.categories())
    assert_refused(tree, key, change, words, tmp_path, monkeypatch)


def assert_refused(model, key, change, words, tmp_path, monkeypatch):
    state = model._export_state()
    monkeypatch.setattr(model, "_export_state", lambda: state | {key: change(state[key])})
    wm.save(model, tmp_path / "m.wm")
    with pytest.raises(wm.ModelFileError, match=words):
        wm.load(tmp_path / "m.wm")
