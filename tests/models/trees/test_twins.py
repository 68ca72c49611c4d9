"""On columns with few distinct values, binning loses nothing: the results are exact."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree

import widemargin as wm
from tests.models.trees import naive
from widemargin.solvers.trees import bins, by_column, by_panel, grower

X, SIGNAL = naive.table()
# Their sums are exact, or scikit-learn would go on to split pure nodes.
WEIGHTS = np.random.default_rng(1).integers(200, 2000, len(X)) / 1024
QUERIES = naive.table(seed=1)[0] + np.random.default_rng(2).normal(0, 0.3, X.shape)
QUERIES[::9, 1] = np.nan  # a column that had no missing values


@pytest.fixture(params=["plain", "large", "sparse"])
def form(request, monkeypatch):
    """The same rows, sent down the routes that large data and very sparse data take."""
    if request.param == "large":
        monkeypatch.setattr(by_panel, "_PANEL_SLOTS", 16)
        monkeypatch.setattr(by_panel, "_PANEL_ENTRIES", 1)
        monkeypatch.setattr(by_panel, "_POOL_BYTES", 0)
        monkeypatch.setattr(grower, "_SHARED_WORK", 1)
        monkeypatch.setattr(by_column, "_SMALL_CELLS", 0)
        monkeypatch.setattr(bins, "_BLOCK_CELLS", 1)
    if request.param == "sparse":
        monkeypatch.setattr(bins, "_SPREAD_CELLS", 0)
        monkeypatch.setattr(bins, "_SPREAD_SHARE", 0.5)
        return sp.csr_array
    return np.asarray


@pytest.mark.parametrize(("n_classes", "criterion"), [(2, "gini"), (6, "gini"), (3, "entropy")])
def test_classification_tree(form, n_classes, criterion):
    y = naive.classes_of(SIGNAL, n_classes)
    score = naive.squares if criterion == "gini" else naive.entropy
    expected = naive.tree(X, np.eye(n_classes)[y], WEIGHTS, QUERIES, score=score)[len(X) :]
    model = wm.DecisionTreeClassifier(criterion=criterion).fit(form(X), y, WEIGHTS)
    assert_allclose(model.predict_proba(form(QUERIES)), expected, atol=1e-12)


@pytest.mark.parametrize("outputs", [1, 5])
def test_regression_tree_best_first(form, outputs):
    Y = np.column_stack([np.cos(k * SIGNAL) for k in range(1, outputs + 1)])
    expected = naive.tree(X, Y, WEIGHTS, QUERIES, leaves=20, min_leaf=3)[len(X) :]
    model = wm.DecisionTreeRegressor(max_leaf_nodes=20, min_samples_leaf=3)
    model.fit(form(X), Y, WEIGHTS)
    assert_allclose(model.predict(form(QUERIES)), expected.squeeze(), atol=1e-12)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_gradient_boosting(form, n_classes):
    y = naive.classes_of(SIGNAL, n_classes) if n_classes else SIGNAL
    limits = {"leaves": 7, "min_leaf": 5, "l2": 0.5}
    expected = naive.gradient_boosting(X, y, WEIGHTS, QUERIES, n_classes, 3, 0.3, **limits)
    kind = wm.GradientBoostingClassifier if n_classes else wm.GradientBoostingRegressor
    model = kind(n_estimators=3, learning_rate=0.3, max_depth=None, max_leaf_nodes=7, n_jobs=3)
    model.set_params(min_samples_leaf=5, l2_regularization=0.5).fit(form(X), y, WEIGHTS)
    scores = getattr(model, "decision_function", model.predict)(form(QUERIES))
    assert_allclose(scores, expected.squeeze(), atol=1e-10)


@pytest.mark.parametrize(("n_classes", "depth"), [(2, 1), (4, 2)])
def test_adaboost(form, n_classes, depth):
    y = naive.classes_of(SIGNAL, n_classes)
    votes, expected = naive.adaboost(X, y, WEIGHTS, QUERIES, 10, depth)
    model = wm.AdaBoostClassifier(wm.DecisionTreeClassifier(max_depth=depth), n_estimators=10)
    model.fit(form(X), y, WEIGHTS)
    assert_allclose(model.estimator_weights_, votes)
    assert_array_equal(model.predict(form(QUERIES)), expected)


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3},
        {"min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.015},
        {"ccp_alpha": 0.02},
    ],
    ids=lambda limits: next(iter(limits)),
)
@pytest.mark.parametrize("kind", ["two", "gini", "entropy", "squared_error"])
def test_limits_and_attributes_mean_what_scikit_learns_do(kind, limits):
    X, y = naive.table(missing=False)
    name = "DecisionTreeRegressor" if kind == "squared_error" else "DecisionTreeClassifier"
    y = y if kind == "squared_error" else naive.classes_of(y, 2 if kind == "two" else 3)
    options = {"criterion": kind.replace("two", "gini"), "min_samples_leaf": 8, **limits}
    ours, theirs = (getattr(m, name)(**options).fit(X, y, WEIGHTS) for m in (wm, tree))
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    paths = [model.decision_path(X) for model in (ours, theirs)]
    for part in ("impurity", "n_node_samples", "weighted_n_node_samples", "value"):
        values = (getattr(m.tree_, part).reshape(m.tree_.node_count, -1) for m in (ours, theirs))
        assert_allclose(paths[0] @ next(values), paths[1] @ next(values), atol=1e-9)
    ours, theirs = (m.cost_complexity_pruning_path(X, y, WEIGHTS) for m in (ours, theirs))
    last = np.diff(theirs.ccp_alphas, append=np.inf) > 1e-12  # of the branches that go together
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas[last], atol=1e-12)
    assert_allclose(ours.impurities, theirs.impurities[last], atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_adaboost_scores_are_scikit_learns(n_classes):
    X, signal = naive.table(missing=False)
    y, options = naive.classes_of(signal, n_classes), {"n_estimators": 8, "learning_rate": 0.7}
    theirs = ensemble.AdaBoostClassifier(**options).fit(X, y, WEIGHTS)
    for member in (None, tree.DecisionTreeClassifier(max_depth=1)):
        ours = wm.AdaBoostClassifier(member, **options).fit(X, y, WEIGHTS)
        assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
        assert_allclose(ours.feature_importances_, theirs.feature_importances_)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
        assert_allclose(list(ours.staged_score(X, y)), list(theirs.staged_score(X, y)))
        stages = (list(model.staged_decision_function(X)) for model in (ours, theirs))
        assert_allclose(*stages, atol=1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_regression_losses_are_scikit_learns(loss):
    X, y = naive.table(missing=False)
    options = {"loss": loss, "alpha": 0.8, "n_estimators": 5, "max_depth": 1}
    ours, theirs = (
        module.GradientBoostingRegressor(**options).fit(X, y, WEIGHTS) for module in (wm, ensemble)
    )
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    if loss != "huber":  # whose knee is taken after the round here, and before it there
        assert_allclose(ours.train_score_, theirs.train_score_)
