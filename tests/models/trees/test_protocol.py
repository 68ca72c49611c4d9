"""scikit-learn's checks, and the hard inputs that every estimator must take."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from tests.models.trees import naive

FEW = {"n_estimators": 5, "random_state": 0}
CLASSIFIERS = [
    wm.DecisionTreeClassifier(),
    wm.DecisionTreeClassifier(split="linear"),
    wm.RandomForestClassifier(**FEW),
    wm.GradientBoostingClassifier(learning_rate=0.5, **FEW),
    wm.AdaBoostClassifier(**FEW),
]
REGRESSORS = [
    wm.DecisionTreeRegressor(),
    wm.RandomForestRegressor(**FEW),
    wm.GradientBoostingRegressor(learning_rate=0.5, **FEW),
]
X, SIGNAL = naive.table()
LABELS = naive.classes_of(SIGNAL, 3)


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: repr(model)[:40])


def fitted(model, X, weights=None, rows=slice(None)):
    return clone(model).fit(X[rows], (LABELS if is_classifier(model) else SIGNAL)[rows], weights)


def scores(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@each(CLASSIFIERS + REGRESSORS)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(model):
    reason = "a bootstrap sample of repeated rows is another sample"
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    if getattr(model, "split", "") == "linear":
        reason = "only nodes of six rows or more try a hyperplane"
    expected = hasattr(model, "bootstrap") or getattr(model, "split", "") == "linear"
    check_estimator(model, expected_failed_checks=dict.fromkeys(names * expected, reason))


@each(CLASSIFIERS)
def test_a_class_without_weight_is_as_if_absent(model):
    kept = LABELS > 0
    weighted, alone = fitted(model, X, 1.0 * kept), fitted(model, X, rows=kept)
    assert_array_equal(weighted.classes_, [0, 1, 2])
    assert_allclose(weighted.class_prior_, [0, 0.5, 0.5])
    assert not weighted.predict_proba(X)[:, 0].any()
    assert_allclose(weighted.predict_proba(X)[:, 1:], alone.predict_proba(X), atol=1e-12)
    assert_array_equal(weighted.predict(X), alone.predict(X))


@each([CLASSIFIERS[0], *CLASSIFIERS[3:], *REGRESSORS[::2]])
def test_weights_equal_repeats(model):
    if is_classifier(model):
        model = clone(model).set_params(class_weight="balanced")
    counts = np.random.default_rng(0).integers(4, size=len(X))
    repeated = fitted(model, X, rows=np.repeat(np.arange(len(X)), counts))
    assert_allclose(scores(fitted(model, X, counts), X), scores(repeated, X), atol=1e-9)


@each(CLASSIFIERS)
def test_class_weights_equal_row_weights(model):
    by_class = fitted(clone(model).set_params(class_weight={1: 50}), X)
    by_row = fitted(model, X, np.where(LABELS == 1, 50, 1))
    assert_array_equal(scores(by_class, X), scores(by_row, X))
    assert_allclose(by_class.class_prior_, np.array([1, 50, 1]) / 52)


@each(CLASSIFIERS + REGRESSORS)
def test_any_container_gives_the_dense_result(model):
    dense = fitted(model, X)
    expected, unsorted = scores(dense, X), sp.csr_array(X[:, ::-1])
    indices, starts = X.shape[1] - 1 - unsorted.indices.astype(np.int64), unsorted.indptr
    unsorted = sp.csr_array((unsorted.data, indices, starts.astype(np.int64)), X.shape)
    frozen = np.asfortranarray(X, np.float32)
    for array in (unsorted.data, unsorted.indices, frozen):
        array.flags.writeable = False
    y = LABELS if is_classifier(model) else SIGNAL
    for other in (unsorted, sp.csc_matrix(X), sp.coo_array(X), frozen):
        assert_allclose(scores(clone(model).fit(other, y), X), expected, atol=1e-9)
        assert_array_equal(scores(dense, other), expected)
    assert_array_equal(scores(pickle.loads(pickle.dumps(dense)), X), expected)


@each(CLASSIFIERS + REGRESSORS)
def test_units_and_origin_do_not_matter(model):
    expected = scores(fitted(model, X), X)
    for moved in (X + 1e8, X * 2.0**300, X * 2.0**-300):
        assert_allclose(scores(fitted(model, moved), moved), expected, atol=1e-9)
    if not hasattr(model, "bootstrap"):
        heavy = fitted(model, X, np.full(len(X), 1e200))
        assert_allclose(scores(heavy, X), expected, atol=1e-9)


@each(REGRESSORS)
def test_targets_far_from_zero_or_huge(model):
    expected = fitted(model, X).predict(X)
    assert_allclose(clone(model).fit(X, SIGNAL + 1e7).predict(X) - 1e7, expected, atol=1e-6)
    assert_allclose(clone(model).fit(X, SIGNAL * 1e90).predict(X), expected * 1e90)
    with pytest.raises(wm.InputError, match="Scale it"):
        clone(model).fit(X, SIGNAL * 1e200)


@each(CLASSIFIERS)
def test_degenerate_sets(model):
    model = clone(model).set_params(**{"bootstrap": False} if hasattr(model, "bootstrap") else {})
    for same in (np.ones((4, 2)), np.full((4, 2), np.nan), sp.csr_array((4, 2))):
        assert_array_equal(model.fit(same, [0, 1, 1, 1]).predict(same), 1)
        assert not model.feature_importances_.any()
        assert_allclose(model.fit(same, [0, 1, 0, 1]).predict_proba(same).sum(axis=1), 1)
    for pair in ([[0], [1e90]], [[1e308], [-1e308]], [[1], [1 + 2e-16]], [[np.nan], [0]]):
        assert_array_equal(model.fit(pair, [1, 0]).predict(pair), [1, 0])
    assert_array_equal(model.fit(np.eye(3), list("abc")).predict(np.eye(3)), list("abc"))
    with pytest.raises(ValueError, match="infinity"):
        model.predict(np.full((1, 3), np.inf))
    with pytest.raises(wm.InputError, match="one class"):
        model.fit(X, np.ones(len(X)))
    with pytest.raises(wm.InputError, match="regression"):
        model.fit(np.zeros((50_000, 1)), np.arange(50_000))


@each(CLASSIFIERS)
def test_a_huge_feature_index_allocates_nothing_dense(model):
    y = np.arange(40) % 2
    huge = sp.csr_array((1.0 + y, np.full(40, 5 * 10**9), np.arange(41)), (40, 5 * 10**9 + 1))
    assert_array_equal(clone(model).fit(huge, y).predict(huge), y)


@each(CLASSIFIERS[2:] + REGRESSORS[1:])
def test_max_time_keeps_a_usable_model(model):
    with pytest.warns(ConvergenceWarning, match="keeps 1 of 5"):
        hurried = fitted(clone(model).set_params(max_time=1e-9), X)
    assert_array_equal(
        scores(hurried, X), scores(fitted(clone(model).set_params(n_estimators=1), X), X)
    )


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (wm.DecisionTreeRegressor(split="linear"), "only split='axis'"),
        (wm.DecisionTreeRegressor(criterion="poisson"), "criterion"),
        (wm.DecisionTreeClassifier(max_bins=256), "max_bins"),
        (wm.DecisionTreeClassifier(max_features="all"), "max_features"),
        (wm.DecisionTreeClassifier(min_samples_leaf=1.5), "min_samples_leaf"),
        (wm.RandomForestClassifier(bootstrap=False, oob_score=True), "needs bootstrap"),
        (wm.RandomForestClassifier(voting="loud"), "voting"),
        (wm.GradientBoostingClassifier(loss="exponential"), "two classes"),
        (wm.GradientBoostingRegressor(subsample=0), "subsample"),
        (wm.GradientBoostingRegressor(learning_rate=1e30), "smaller learning_rate"),
        (wm.AdaBoostClassifier(CLASSIFIERS[0], min_weight_fraction_leaf=0.1), "set .* on it"),
        (wm.AdaBoostClassifier(wm.KernelNeighborsClassifier()), "takes sample_weight"),
        (wm.AdaBoostClassifier(wm.DecisionTreeRegressor(max_depth=1)), "predicts no classes"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(model, words):
    with pytest.raises(wm.InputError, match=words):
        model.fit(X, LABELS)
    assert not hasattr(model, "n_features_in_")
