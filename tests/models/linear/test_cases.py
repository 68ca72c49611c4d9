"""Inputs that break other libraries, in every linear estimator that they can reach."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_predict

import widemargin as wm

CLASSIFIERS = [
    wm.LinearSVC(),
    wm.LinearSVC(loss="hinge", penalize_intercept=False),
    wm.LinearSVC(multi_class="ovo"),
    wm.LinearSVC(multi_class="crammer_singer"),
    wm.LinearSVC(penalty="l1"),
    wm.LogisticRegression(),
    wm.LogisticRegression(l1_ratio=0.5),
    wm.RidgeClassifier(),
]
REGRESSORS = [wm.Ridge(), wm.LinearSVR(), wm.LinearSVR(loss="squared_epsilon_insensitive")]
FREE_INTERCEPT = [CLASSIFIERS[1], CLASSIFIERS[5], CLASSIFIERS[6], CLASSIFIERS[7], REGRESSORS[0]]


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda m: "".join(repr(m).split()))


classifiers, models = each(CLASSIFIERS), each(CLASSIFIERS + REGRESSORS)


def blobs(classes=3, rows=60):
    return make_blobs(rows, 4, centers=classes, cluster_std=4, random_state=0)


def scores(model, X, method=None):
    return getattr(model, method or "decision_function", model.predict)(X)


@classifiers
@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight_is_left_out(model, classes):
    X, y = blobs(classes)
    weighted = clone(model).fit(X, y, sample_weight=y > 0)
    alone = clone(model).fit(X[y > 0], y[y > 0])
    assert_array_equal(weighted.classes_, range(classes))
    assert_array_equal(weighted.predict(X), alone.predict(X))
    assert weighted.certificate_.primal == pytest.approx(alone.certificate_.primal)
    assert np.isfinite(weighted.decision_function(X)).all()
    if hasattr(model, "predict_proba"):
        assert not weighted.predict_proba(X)[:, 0].any()
        assert_allclose(weighted.predict_proba(X)[:, 1:], alone.predict_proba(X), atol=1e-7)


@models
def test_weights_are_repeats(model):
    X, y = blobs()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    model = clone(model)
    if "class_weight" in model.get_params():
        model.set_params(class_weight="balanced")
    weighted = scores(model.fit(X, y, sample_weight=counts), X)
    repeated = scores(model.fit(X.repeat(counts, axis=0), y.repeat(counts)), X)
    assert_allclose(weighted, repeated, atol=1e-6)


@each([*CLASSIFIERS[:2], *FREE_INTERCEPT[1::3], wm.Ridge(alpha=0), wm.LinearSVR()])
@pytest.mark.parametrize("width", [4, 400])
def test_a_row_without_weight_may_hold_anything(model, width):
    X, y = make_blobs(60, width, cluster_std=20, random_state=0)
    junk, label = np.full((1, width), 1e200), 0 if hasattr(model, "class_weight") else 1e30
    found = clone(model).fit(np.vstack([X, junk]), np.append(y, label), np.arange(61) < 60)
    assert_allclose(scores(found, X), scores(clone(model).fit(X, y), X), atol=1e-6)


@classifiers
def test_class_weights_are_row_weights(model):
    X, y = blobs()
    by_class = clone(model).set_params(class_weight={1: 50}).fit(X, y)
    by_row = clone(model).fit(X, y, sample_weight=np.where(y == 1, 50, 1))
    assert_allclose(scores(by_class, X), scores(by_row, X))


@pytest.mark.parametrize("per_class", [1, 3])
def test_probability_rises_with_the_score_in_tiny_classes(per_class):
    X = np.arange(2.0 * per_class)[:, None]
    model = wm.LogisticRegression().fit(X, np.repeat([0, 1], per_class))
    assert np.all(np.diff(model.predict_proba(X)[:, 1]) > 0)


def test_huge_scores_give_probabilities():
    X, y = blobs()
    model = wm.LogisticRegression().fit(X, y)
    assert_allclose(model.predict_proba(1e10 * X).sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(1e10 * X)).all()


@classifiers
def test_sorted_rows_with_a_rare_class_cross_validate(model):
    y = np.repeat([0, 1, 2], [10, 10, 2])
    X = np.eye(3)[y] * 5
    assert_array_equal(cross_val_predict(model, X, y, cv=2), y)


@classifiers
def test_predict_is_the_argmax_even_where_votes_tie(model):
    rng = np.random.default_rng(0)
    model = clone(model).fit(rng.normal(size=(40, 2)), rng.choice(list("wxyz"), 40))
    queries = rng.normal(size=(2000, 2))
    assert_array_equal(model.predict(queries), model.classes_[scores(model, queries).argmax(1)])


@classifiers
def test_the_sign_does_not_depend_on_row_order(model):
    X, y = np.array([[-3.0], [3.0]]), np.array([0, 1])
    forwards, backwards = (scores(clone(model).fit(X[::s], y[::s]), X) for s in (1, -1))
    assert forwards[0] < 0 < forwards[1]
    assert_allclose(forwards, backwards)


@models
@pytest.mark.parametrize("size", [1e-300, 1e90, 1e200])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_extreme_magnitudes_end_in_a_finite_model_or_an_error(model, size, form):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            outcome = clone(model).fit(form([[0.0], [size]]), [0, 1])
        except wm.InputError as error:
            outcome = error
    if isinstance(outcome, Exception):
        assert size > 1
        assert "scale" in str(outcome).lower()
    else:
        assert np.isfinite(outcome.coef_).all()
        assert np.isfinite(outcome.intercept_).all()


@models
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_the_defaults_converge_on_unscaled_data(model, load):
    assert clone(model).fit(*load(return_X_y=True)).certificate_.gap <= 1e-4


@each(FREE_INTERCEPT)
@pytest.mark.parametrize(("shift", "dtype"), [(1e8, np.float64), (1000, np.float32)])
def test_a_free_intercept_absorbs_a_shift(model, shift, dtype):
    X, y = blobs()
    far = (X + shift).astype(dtype)
    near = far.astype(np.float64) - shift
    expected, found = (clone(model).fit(features, y) for features in (near, far))
    method = "predict_proba" if hasattr(model, "predict_proba") else None
    assert_allclose(scores(found, far, method), scores(expected, near, method), atol=1e-5)


@each([wm.Ridge(positive=True), wm.Ridge(alpha=0), wm.LogisticRegression(C=np.inf)])
@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_matrix])
def test_a_far_column_of_a_sparse_matrix_is_not_lost(model, form):
    rng = np.random.default_rng(0)
    X, shift = rng.integers(-3, 4, (200, 3)), np.array([1e9, 0, 0])
    y = (X.sum(axis=1) + 3 * rng.normal(size=200) > 0).astype(int)
    near, far = clone(model).fit(X, y), clone(model).fit(form(X + shift), y)
    assert_allclose(scores(far, X + shift), scores(near, X), atol=1e-5)


def test_a_sentinel_value_does_not_end_an_unpenalised_fit_early():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 40))
    y = 2 * X[:, 0] + rng.logistic(size=3000) > 0
    X[0, 0], y[0] = 999_999_999, True  # far on its own side, so it costs nothing
    found, expected = (wm.LogisticRegression(C=np.inf).fit(X[i:], y[i:]) for i in (0, 1))
    assert found.certificate_.dual <= expected.certificate_.primal * (1 + 1e-12)
    assert found.certificate_.primal == pytest.approx(expected.certificate_.primal, rel=1e-4)


def test_wide_least_squares_sees_past_a_huge_column():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 300)), rng.normal(size=30)
    assert_allclose(wm.Ridge(alpha=0).fit(X, y).coef_, np.linalg.pinv(X - X.mean(0), 1e-10) @ y)
    X[:, 0] *= 1e10
    assert_allclose(wm.Ridge(alpha=0).fit(X, y).predict(X), y, atol=1e-6)
    X[1] = X[0]
    assert wm.Ridge(alpha=0).fit(X, y).certificate_.dual == pytest.approx((y[0] - y[1]) ** 2 / 2)


@each([*CLASSIFIERS[:-1], wm.LinearSVR()])
def test_the_iteration_limit_holds_and_warns(model):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        model = clone(model).set_params(max_iter=2, C=100, tol=1e-12).fit(X, y)
    assert caught[0].filename == __file__
    assert np.max(model.n_iter_) <= 2
    assert not model.certificate_.converged


def test_a_free_intercept_keeps_the_prior_under_a_strong_penalty():
    X, y = np.random.default_rng(0).normal(size=(25, 3)), np.repeat([0, 1], [5, 20])
    free = wm.LogisticRegression(C=1e-7).fit(X, y)
    penalised = wm.LogisticRegression(C=1e-7, solver="liblinear").fit(X, y)
    assert_allclose(free.predict_proba(X)[:, 1], 0.8, atol=1e-4)
    assert_allclose(penalised.predict_proba(X)[:, 1], 0.5, atol=1e-4)


@classifiers
def test_a_number_taken_for_classes_is_refused(model):
    with pytest.raises(wm.InputError, match="regression"):
        clone(model).fit(np.zeros((50_000, 1)), np.arange(50_000))


def awkward_matrices(X):
    wide_indices, unsorted, frozen = (sp.csr_array(X) for _ in range(3))
    wide_indices.indices = wide_indices.indices.astype(np.int64)
    wide_indices.indptr = wide_indices.indptr.astype(np.int64)
    for first, last in zip(unsorted.indptr, unsorted.indptr[1:], strict=False):
        for array in (unsorted.data, unsorted.indices):
            array[first:last] = array[first:last][::-1].copy()
    unsorted = sp.csr_array((unsorted.data, unsorted.indices, unsorted.indptr), X.shape)
    for array in (frozen.data, frozen.indices, frozen.indptr):
        array.flags.writeable = False
    return wide_indices, unsorted, frozen, sp.csc_matrix(X), sp.coo_array(X)


@models
@pytest.mark.parametrize("empty_columns", [0, 300])
def test_any_sparse_matrix_gives_the_dense_result(model, empty_columns):
    X, y = blobs()
    X = np.hstack([X * (abs(X) > 2), np.zeros((len(X), empty_columns))])
    dense = clone(model).fit(X, y)
    for matrix in awkward_matrices(X):
        before = matrix.data.copy()
        assert_allclose(scores(clone(model).fit(matrix, y), X), scores(dense, X), atol=1e-5)
        assert_allclose(scores(dense, matrix), scores(dense, X), atol=1e-12)
        assert_array_equal(matrix.data, before)


@models
def test_a_huge_index_is_refused_before_allocating(model):
    X = sp.csr_array(([1.0, 1.0], [0, 5_000_000_000_000], [0, 1, 2]), (2, 5_000_000_000_001))
    with pytest.raises(wm.InputError, match="5,000,000,000,001 features"):
        clone(model).fit(X, [0, 1])


@classifiers
@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize("width", [2, 400])
def test_equal_rows_give_the_majority(model, value, width):
    X, y = np.full((12, width), value), np.repeat([0, 1], [3, 9])
    assert_array_equal(clone(model).fit(X, y).predict(X), 1)


@each(REGRESSORS)
def test_a_constant_target_is_fitted(model):
    X = blobs()[0]
    assert_allclose(clone(model).fit(X, np.zeros(len(X))).predict(X), 0)
    assert_allclose(clone(model).fit(X, np.full(len(X), 0.1)).predict(X), 0.1, atol=0.01)


def test_a_nearly_exact_fit_of_large_targets_converges():
    rng = np.random.default_rng(0)
    X = 1000 * rng.normal(size=(500, 5))
    y = X @ rng.normal(size=5) * 1000 + 0.01 * rng.normal(size=500)
    assert wm.LinearSVR(C=100).fit(X, y).certificate_.converged


@each([wm.Ridge(alpha=0), wm.LogisticRegression(C=np.inf)])
def test_collinear_features_need_no_penalty(model):
    X, y = blobs(rows=600)
    doubled = np.hstack([X, X, np.ones((600, 1))]) * 1000
    found = clone(model).fit(doubled, y)
    assert_allclose(scores(found, doubled), scores(clone(model).fit(X, y), X), atol=1e-6)
    assert_allclose(found.coef_[..., :4], found.coef_[..., 4:8], rtol=0.01, atol=1e-6)


@classifiers
def test_opposite_duplicates_cancel(model):
    X = blobs()[0]
    model = clone(model).fit(np.vstack([X, X]), np.repeat([0, 1], len(X)))
    assert_allclose(model.coef_, 0, atol=1e-6)


@models
def test_unusable_data_is_named(model):
    X, y = blobs()
    bad = [(X[:0], y[:0], "0 sample"), (X * np.nan, y, "NaN"), (abs(X) * np.inf, y, "infinity")]
    bad += [(X, y * np.nan, "NaN"), (X, y[1:], "inconsistent")]
    if hasattr(model, "class_weight"):
        bad.append((X, 0 * y, "one class"))
    for features, labels, cause in bad:
        with pytest.raises(ValueError, match=cause):
            clone(model).fit(features, labels)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
@pytest.mark.parametrize("wild", [1e12, 1e20, 1e60])
def test_one_wild_value_gets_no_false_certificate_without_a_penalty(cuts, wild):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = np.digitize(X @ [2, 1, -1] + rng.logistic(size=200), cuts)
    X[0, 0], y[0] = wild, y.max()  # the best model of the other rows gets this one right for free
    optimum = wm.LogisticRegression(C=np.inf).fit(X[1:], y[1:]).certificate_.primal
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        certificate = wm.LogisticRegression(C=np.inf).fit(X, y).certificate_
    assert certificate.dual <= optimum * (1 + 1e-9)
    assert certificate.converged != bool(caught)
