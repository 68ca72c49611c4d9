import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_regressor

import widemargin as wm
from tests.reasons import brute_force
from widemargin.reasons import estimators
from widemargin.reasons.additive import Players
from widemargin.reasons.trees import of_trees

RANDOM = np.random.default_rng(0)
X = RANDOM.normal([0, 1, -1, 0, 2], size=(300, 5))
Y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] * X[:, 0] * X[:, 2] / 2
TWO, THREE = Y > 0, np.digitize(Y, [-0.7, 0.7])

MIXED = np.column_stack([X[:, :3], RANDOM.integers(6, size=300), RANDOM.integers(40, size=300)])
MIXED_Y = Y + MIXED[:, 3] % 2 + MIXED[:, 4] % 3
MIXED[RANDOM.random(MIXED.shape) < 0.08] = np.nan
LEVELS = {"categorical_features": [3, 4], "random_state": 0}


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("owners", [[0, 1, 2, 3, 4], [0, 1, 0, 2, 1]])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (wm.DecisionTreeRegressor(max_leaf_nodes=40, **LEVELS), False),
        (wm.RandomForestClassifier(2, max_depth=4, **LEVELS), True),
        (wm.GradientBoostingRegressor(n_estimators=4, **LEVELS), False),
        (wm.GradientBoostingClassifier(n_estimators=2, **LEVELS), True),
        (wm.GradientBoostingClassifier(n_estimators=4, vector_leaves=True, **LEVELS), True),
    ],
)
def test_trees_are_exact_with_gaps_categories_and_groups(model, classes, owners):
    y = np.digitize(MIXED_Y, [1, 2.5]) if classes else MIXED_Y
    trees, owners = clone(model).fit(MIXED, y)._trees, np.array(owners)
    rows = np.vstack([MIXED[:2], [np.nan, 0, np.nan, np.nan, 99]])
    found = of_trees(trees, Players(owners.max() + 1, owners, owners < 0, 0 * owners), 1)
    for row, effects in zip(rows, found.effects(rows), strict=True):
        base, wanted = brute_force.down_trees(trees, row, owners)
        np.testing.assert_allclose(found.base, base, atol=1e-12)
        np.testing.assert_allclose(effects, wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.Ridge(), Y),
        (wm.Ridge(), np.column_stack([Y, X[:, 4]])),
        (wm.LogisticRegression(), TWO),
        (wm.LogisticRegression(), THREE),
        (wm.SVC(kernel="linear"), TWO),
    ],
)
def test_linear_models_are_exact_against_the_training_rows(model, y):
    model = clone(model).fit(X, y)
    function = model.predict if is_regressor(model) else model.decision_function
    base, wanted = brute_force.against_rows(function, X[0], X)
    found = wm.explain(model, X[:1])
    np.testing.assert_allclose(found.base_values[0], base, atol=1e-9)
    np.testing.assert_allclose(found.values[0], wanted, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "y", "within"),
    [
        (wm.KernelRidge(kernel="rbf", gamma=0.1), Y, 0.1),
        (wm.MetricKernelRegressor(random_state=0, max_rounds=1), Y, 0.1),
        (wm.MetricKernelRegressor("full", random_state=0, max_rounds=1), Y, 0.1),
        (wm.SVR(), Y, 0.1),
        (wm.SVC(), TWO, 0.2),  # its support vectors are no fair sample
    ],
)
def test_kernel_models_come_near_brute_force_on_all_the_training_rows(model, y, within):
    model = clone(model).fit(X, y)
    function = model.predict if is_regressor(model) else model.decision_function
    wanted = [brute_force.against_rows(function, row, X)[1] for row in X[:8]]
    assert error(wm.explain(model, X[:8]).values, wanted) < within


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "exponential"])
def test_the_path_for_wide_rows_comes_near_brute_force(monkeypatch, kernel, form):
    monkeypatch.setattr(estimators, "_MOST_SAMPLED", 0)
    model = wm.KernelRidge(kernel=kernel, gamma=0.1).fit(form(X), Y)
    wanted = [brute_force.against_rows(model.predict, row, X[:16])[1] for row in X[10:20]]
    found = estimators.of_estimator(model, "prediction", Players.each_alone(5), form(X[:16]), 1)
    effects = found.effects(form(X[10:20]))[:, :, 0]
    np.testing.assert_allclose(effects.sum(axis=1) + found.base, model.predict(X[10:20]), atol=1e-6)
    assert error(effects, wanted) < 0.15


def test_a_background_replaces_what_the_model_kept():
    for model in (wm.Ridge(), wm.SVR(), wm.GradientBoostingRegressor(n_estimators=20)):
        model.fit(X, Y)
        base, wanted = brute_force.against_rows(model.predict, X[0], X[5:9])
        found = wm.explain(model, X[:1], background=X[5:9])
        assert found.base_values[0] == pytest.approx(base)
        assert error(found.values[0], wanted) < 0.05


@pytest.mark.parametrize("y", [TWO, THREE])
@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (wm.LogisticRegression(), "probability"),
        (wm.LinearSVC(probability=True), "probability"),
        (wm.LinearSVC(multi_class="ovo"), "score"),
        (wm.SVC(probability=True), "probability"),
        (wm.SVC(), "score"),
        (wm.KernelRidgeClassifier(kernel="rbf"), "score"),
        (wm.AdaBoostClassifier(n_estimators=8), "score"),
        (wm.AdaBoostClassifier(n_estimators=8), "probability"),
        (wm.RandomForestClassifier(5, voting="hard", random_state=0), "probability"),
        (wm.GradientBoostingClassifier(n_estimators=8), "probability"),
    ],
)
def test_each_link_arrives_at_the_model_s_own_outputs(monkeypatch, model, unit, y):
    """Without the last correction for rounding, which would hide a wrong link."""
    monkeypatch.setattr(estimators, "_MOST_SAMPLED", 0)
    model = clone(model).fit(X, y)
    found = estimators.of_estimator(model, unit, Players.each_alone(5), None, 1)
    total = found.base + found.effects(X[:20]).sum(axis=1)
    np.testing.assert_allclose(total, estimators.outputs(model, unit, X[:20]), atol=1e-5)


def test_effects_on_probabilities_come_near_their_own_shapley_values():
    model = wm.LogisticRegression().fit(X, THREE)
    means = X.mean(axis=0)[None]
    wanted = [brute_force.against_rows(model.predict_proba, row, means)[1] for row in X[:20]]
    assert error(wm.explain(model, X[:20], unit="probability").values, wanted) < 0.1
