"""Binned trees find a feature's tails and small clusters as well as exact trees do."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import tree
from sklearn.metrics import f1_score, mean_squared_error

import widemargin as wm

ROWS, FEW = 12_000, 12  # a bin of equal counts would hold 47 rows
# The ranges that the common class fills, and those of a few rows each of the other classes.
LAYOUTS = {
    "upper tail": ([(0, 100)], [(5000, 9000)]),
    "lower tail": ([(0, 100)], [(-9000, -5000)]),
    "both tails": ([(0, 100)], [(-900, -500), (5000, 9000)]),
    "tail without a gap": ([(0, 100)], [(100, 1000)]),
    "cluster in a gap": ([(0, 100), (1000, 1100)], [(500, 501)]),
    "several clusters": ([(0, 100)], [(start, start + 10) for start in range(1000, 1400, 60)]),
    "beside a dominant value": ([(0, 0), (5, 100)], [(0.001, 0.002)]),
    "beside sentinels": ([(0, 100), (1e30, 1e30), (-1e30, -1e30)], [(5000, 9000)]),
    "under far larger values": ([(0, 100), (200, 300), (1e9, 1e12)], [(150, 151)]),
}
SEEDED = {"random_state": 0}
CLASSIFIERS = [
    wm.DecisionTreeClassifier(),
    wm.RandomForestClassifier(9, **SEEDED),
    wm.GradientBoostingClassifier(n_estimators=15, learning_rate=0.3),
    wm.AdaBoostClassifier(),
]


def drawn(layout, seed, few=FEW):
    random, (common, rare) = np.random.default_rng(seed), LAYOUTS[layout]
    parts = [random.uniform(*ends, ROWS // len(common)) for ends in common]
    parts += [random.uniform(*ends, few) for ends in rare]
    labels = [0] * len(common) + [1 + number % 3 for number in range(len(rare))]
    return np.concatenate(parts)[:, None], np.repeat(labels, [len(part) for part in parts])


def rare_score(model, X, y):
    return f1_score(y, model.predict(X), labels=np.unique(y)[1:], average="macro")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rare_classes_are_found_wherever_they_lie(layout):
    train, test = drawn(layout, 0), drawn(layout, 1, few=40)
    exact = rare_score(tree.DecisionTreeClassifier().fit(*train), *test)
    assert exact > 0.9
    for model in CLASSIFIERS:
        assert rare_score(model.fit(*train), *test) > exact - 0.05, model


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_tails_are_found_among_zeros_missing_values_and_weights(form):
    (X, y), test = drawn("both tails", 0), drawn("both tails", 1)
    X[:4000], X[4000:6000], weights = 0, np.nan, np.arange(len(y)) % 4
    for model in CLASSIFIERS:
        assert rare_score(model.fit(form(X), y, weights), *test) == 1, model


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("shape", ["uniform", "normal", "lognormal"])
def test_the_last_rows_of_a_smooth_feature_are_told_from_the_rest(shape, sign):
    X = sign * getattr(np.random.default_rng(0), shape)(size=(ROWS, 1))
    y = X[:, 0] >= np.sort(X[:, 0])[-FEW]
    assert np.sum(wm.DecisionTreeClassifier().fit(X, y).predict(X) != y) <= 2


@pytest.mark.parametrize(("shape", "settings"), [("lognormal", (0, 1.5)), ("pareto", (2,))])
def test_a_target_that_follows_a_heavy_tail(shape, settings):
    random = np.random.default_rng(0)
    X, X_test = getattr(random, shape)(*settings, (2, ROWS, 1))
    X_test = X_test[X_test[:, 0] < X.max()]  # no tree can follow it further
    y = X[:, 0] * random.normal(1, 0.1, ROWS)

    def error(model):
        return mean_squared_error(X_test[:, 0], model.fit(X, y).predict(X_test))

    exact = error(tree.DecisionTreeRegressor())
    assert error(wm.DecisionTreeRegressor()) < 1.2 * exact
    assert error(wm.GradientBoostingRegressor()) < 1.2 * exact
    assert error(wm.RandomForestRegressor(20, **SEEDED)) < 1.5 * exact
