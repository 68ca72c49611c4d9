"""Inputs that are known to break SVM libraries."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

from tests import oracles
from widemargin import SVC, InputError


def scores(model, X):
    return model.set_params(decision_function_shape="ovo").decision_function(X)


def test_a_class_without_weight_leaves_the_others_as_if_alone():
    X, y = oracles.noisy_classes(90, classes=3)
    model = SVC().fit(X, y, sample_weight=y > 0)
    alone = SVC().fit(X[y > 0], y[y > 0])
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.n_support_.tolist() == [0, *alone.n_support_]
    np.testing.assert_array_equal(X[model.support_], alone.support_vectors_)
    for rule in (True, False):
        np.testing.assert_array_equal(
            model.set_params(break_ties=rule).predict(X), alone.predict(X)
        )
    np.testing.assert_allclose(-scores(model, X)[:, 2], alone.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_weights_are_repeats(kernel):
    X, y = oracles.noisy_classes(80, classes=3)
    weights = np.random.default_rng(0).integers(0, 4, 80)
    weighted = SVC(kernel=kernel, class_weight="balanced").fit(X, y, sample_weight=weights)
    repeated = SVC(kernel=kernel, class_weight="balanced").fit(
        X.repeat(weights, 0), y.repeat(weights)
    )
    np.testing.assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_with_no_free_vector_the_intercept_is_the_midpoint(seed):
    X, y = oracles.noisy_classes(30, seed=seed)
    random, weights = np.random.default_rng(seed), np.zeros(30)
    weights[y == 0], weights[y == 1] = 0.3, random.permutation(np.tile([0.1, 0.3, 0.5], 5))
    model = SVC(C=0.01, gamma=0.2).fit(X, y, sample_weight=weights)
    bare = model.decision_function(X) - model.intercept_
    assert model.intercept_[0] == pytest.approx(-(bare[y == 1].max() + bare[y == 0].min()) / 2)


def test_class_weights_are_row_weights():
    X, y = oracles.noisy_classes(90, classes=3)
    by_class = SVC(gamma=0.2, class_weight={1: 50}).fit(X, y)
    by_row = SVC(gamma=0.2).fit(X, y, sample_weight=np.where(y == 1, 50, 1))
    np.testing.assert_allclose(scores(by_class, X), scores(by_row, X), atol=1e-9)


@pytest.mark.parametrize("per_class", [1, 3])
def test_tiny_classes_are_learnt(per_class):
    y = np.repeat(np.arange(4), per_class)
    X = 10.0 * y[:, None] + np.random.default_rng(0).random((len(y), 2))
    np.testing.assert_array_equal(SVC(gamma=0.1).fit(X, y).predict(X), y)


def test_rows_sorted_by_label_get_stratified_folds():
    assert cross_val_score(SVC(), *load_iris(return_X_y=True), cv=3).min() > 0.9


def test_tied_votes_go_to_the_highest_score_or_follow_libsvm():
    random = np.random.default_rng(0)
    X, y, queries = random.random((40, 2)), np.arange(40) % 4, random.random((2000, 2))
    model = SVC(C=100).fit(X, y)
    by_score = model.predict(queries)
    np.testing.assert_array_equal(by_score, model.decision_function(queries).argmax(axis=1))
    np.testing.assert_array_equal(
        model.set_params(decision_function_shape="ovo").predict(queries), by_score
    )
    by_order = model.set_params(break_ties=False).predict(queries)
    assert (by_order != by_score).any()
    np.testing.assert_array_equal(by_order, svm.SVC(C=100, tol=1e-9).fit(X, y).predict(queries))


def test_row_order_does_not_change_the_sign():
    for order in ([0, 1], [1, 0]):
        model = SVC(kernel="linear").fit(np.array([[0.0], [2.0]])[order], order)
        assert model.decision_function([[0], [1], [2]]).tolist() == [-1, 0, 1]
        assert model.predict([[1]]) == 0


UNSCALED = {
    "iris": (*load_iris(return_X_y=True), {"degree": 7, "gamma": 4000}),
    "two rows": (np.array([[8e4, 0], [8e4, 1]]), np.array([0, 1]), {"gamma": 0.5}),
}


@pytest.mark.parametrize("case", UNSCALED)
def test_an_unscaled_polynomial_is_right_or_names_scaling(case):
    X, y, options = UNSCALED[case]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = SVC(kernel="poly", **options).fit(X, y)
    assert all("Scaling" in str(warning.message) for warning in caught)
    assert bool(caught) != model.certificate_.converged
    assert caught or model.score(X, y) == 1


@pytest.mark.parametrize("magnitude", [1e90, 1e-90])
def test_extreme_magnitudes_give_a_right_model(magnitude):
    X = np.array([[0], [magnitude]])
    assert SVC().fit(X, [0, 1]).predict(X).tolist() == [0, 1]
    weight = SVC(kernel="linear").fit(X, [0, 1]).coef_[0, 0]
    assert weight == pytest.approx(min(2 / magnitude, magnitude))


@pytest.mark.parametrize(
    "options", [{"kernel": "poly", "gamma": 1}, {"kernel": "linear", "gamma": 1}, {}]
)
def test_overflow_is_a_prompt_error(options):
    with pytest.raises(InputError, match="cale"):
        SVC(**options).fit([[0], [1e200]], [0, 1])


def test_a_query_beyond_float32_is_answered_in_float64():
    X, y = oracles.noisy_classes(700)
    model = SVC(kernel="poly").fit(X, y)
    assert model.certificate_.precision == "float32"
    huge = X[:2] * [[1], [1e20]]
    gram = (model.kernel_.gamma * huge @ model.support_vectors_.T) ** 3
    expected = gram @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(huge), expected, rtol=1e-3)


@pytest.mark.parametrize(("count", "width"), [(100, 3), (900, 3), (900, 80)])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_large_shift_changes_no_score(kernel, count, width):
    X, y = oracles.noisy_classes(count, width)
    near, far = (SVC(kernel=kernel, tol=1e-4).fit(X + shift, y) for shift in (0, 1e8))
    np.testing.assert_allclose(far.decision_function(X + 1e8), near.decision_function(X), atol=2e-3)


def float32_traps():
    X, y = oracles.noisy_classes(1200)
    yield "far from the origin", (X + 1000).astype(np.float32), y, {"gamma": 0.2}
    X32 = X.astype(np.float32)
    twice = np.vstack([X32[:400]] * 2), np.r_[y[:400], y[:300], 1 - y[300:400]]
    yield "conflicting duplicates", *twice, {"gamma": 0.2, "C": 1e5}
    yield "flat kernel", X32, y, {"gamma": 1e-6, "C": 1e5}
    X, y = load_breast_cancer(return_X_y=True)
    yield "unscaled linear", X.astype(np.float32), y, {"kernel": "linear"}


@pytest.mark.parametrize("trap", list(float32_traps()), ids=lambda trap: trap[0])
def test_float32_never_converges_falsely(trap):
    _, X, y, options = trap
    model, X = SVC(**options).fit(X, y), X.astype(float)
    gram = oracles.gaussian(X, X, options["gamma"]) if "gamma" in options else X @ X.T
    assert oracles.model_violation(model, gram, y) < 2 * model.tol


@pytest.mark.parametrize("offset", [3, 20])
@pytest.mark.parametrize("density", [1, 0.1])
def test_an_error_in_a_few_far_rows_is_not_missed(density, offset):
    X, y = oracles.noisy_classes(2000, 100)
    random = np.random.default_rng(0)
    X *= random.random(X.shape) < density
    X[1:7], y[1:7] = offset + 0.03 * random.normal(size=(6, 100)), [0, 1] * 3
    model = SVC(C=1000, gamma=0.01).fit(X, y)
    assert oracles.model_violation(model, oracles.gaussian(X, X, 0.01), y) < 2e-3


def test_a_few_large_entries_of_a_precomputed_kernel_are_not_missed():
    X, y = oracles.noisy_classes(1000)
    X = np.c_[X, np.zeros(1000)]
    X[1:7, 5], y[1:7] = 1e4, [0, 1] * 3
    assert oracles.model_violation(SVC(kernel="precomputed").fit(X @ X.T, y), X @ X.T, y) < 2e-3


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "width", "value"), [("rbf", 100, 1e9), ("poly", 5, 999), ("linear", 5, 1e7)]
)
def test_one_wild_cell_spoils_nothing(kernel, width, value, weight):
    X, y = oracles.noisy_classes(1000, width)
    clean = SVC(kernel=kernel, gamma=1 / width).fit(X[1:], y[1:]).score(X[1:], y[1:])
    X[0, 0] = value
    model = SVC(kernel=kernel, gamma=1 / width).fit(X, y, np.r_[weight, np.ones(999)])
    assert model.certificate_.converged
    assert weight or model.score(X[1:], y[1:]) == pytest.approx(clean, abs=0.003)


def test_a_huge_gamma_leaves_the_diagonal_at_one():
    X, y = oracles.noisy_classes(700, 100)
    assert oracles.model_violation(SVC(gamma=1e10).fit(X, y), np.eye(700), y) < 1e-3


def test_forced_float32_warns_where_it_is_too_coarse():
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = SVC(gamma=1e-6, C=1e5, precision="float32").fit(*oracles.noisy_classes(1200))
    assert (model.certificate_.precision, model.certificate_.converged) == ("float32", False)


def test_the_iteration_limit_is_kept_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model = SVC(max_iter=2).fit(*oracles.noisy_classes(90, classes=3))
    assert model.n_iter_.tolist() == [2, 2, 2]
    assert model.fit_status_ == 1


@pytest.mark.parametrize("y", [np.arange(50_000), np.linspace(0, 1, 50_000)])
def test_a_number_taken_for_classes_suggests_regression(y):
    with pytest.raises(InputError, match="regression"):
        SVC().fit(np.zeros((50_000, 1)), y)


def sparse_forms(X):
    csr = sp.csr_matrix(X)
    wide = csr.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    mirrored = sp.csr_array(X[:, ::-1])
    unsorted = sp.csr_array(
        (mirrored.data, X.shape[1] - 1 - mirrored.indices, mirrored.indptr), X.shape
    )
    halves = sp.csr_array((csr.data.repeat(2) / 2, csr.indices.repeat(2), csr.indptr * 2), X.shape)
    for form in (csr, wide, unsorted, halves, sp.csc_array(X)):
        for array in (form.data, form.indices, form.indptr):
            array.flags.writeable = False
        yield form
    yield from (sp.coo_array(X), sp.lil_matrix(X))


@pytest.mark.parametrize("density", [0.1, 0.7])
def test_any_sparse_matrix_gives_the_dense_result(density):
    X, y = oracles.noisy_classes(80, 60, classes=3)
    X *= np.random.default_rng(0).random(X.shape) < density
    dense = SVC().fit(X, y)
    for form in sparse_forms(X):
        model = SVC().fit(form, y)
        for found in (scores(model, form), scores(model, X), scores(dense, form)):
            np.testing.assert_allclose(found, scores(dense, X), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "intersection"])
def test_a_huge_index_needs_no_dense_room(kernel):
    X = sp.csr_array(([1.0, 1, 1, 1], [0, 0, 5 * 10**9, 5 * 10**9], range(5)), (4, 5 * 10**9 + 1))
    assert SVC(kernel=kernel).fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ">f8", np.longdouble])
@pytest.mark.parametrize("width", [5, 70])
def test_any_number_type_and_memory_order_gives_the_same_model(dtype, width):
    X, y = oracles.noisy_classes(60, width)
    X = (0 if width == 5 else 1) < X
    expected = SVC().fit(X.astype(float), y).decision_function(X.astype(float))
    X = np.asfortranarray(X.astype(dtype))
    X.flags.writeable = False
    np.testing.assert_allclose(SVC().fit(X, y).decision_function(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    "kernel", ["hellinger", "intersection", "additive_chi2", "neg_chi2", "chi2"]
)
def test_histogram_edges(kernel):
    X = np.array([[900, 0, 0], [700, 5, 0], [0, 0, 0], [3, 800, 0], [0, 600, 0]], np.int32)
    y = [0, 0, 0, 1, 1]
    model = SVC(kernel=kernel, C=100).fit(X, y)
    assert model.predict(X).tolist() == y
    without_empty_bin = SVC(kernel=kernel, C=100).fit(X[:, :2], y)
    np.testing.assert_allclose(
        model.decision_function(X), without_empty_bin.decision_function(X[:, :2])
    )
    X[3, 2] = -1
    for call in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(InputError, match="row 3, column 2"):
            call(X)


@pytest.mark.parametrize("count", [10, 2000])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
def test_equal_rows_give_the_majority(kernel, count):
    X, y = np.ones((count, 3)), np.arange(count) % 10 < 7
    assert SVC(kernel=kernel).fit(X, y).predict(X).all()


def test_duplicates_with_opposite_labels_cancel():
    model = SVC(C=10).fit([[0], [0], [-3], [3]], [0, 1, 0, 1])
    np.testing.assert_allclose(model.decision_function([[-3], [0], [3]]), [-1, 0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([[0], [1]], [1, 1], None, "one class"),
        ([[0], [1]], [0, 1], [0, 1], "one class"),
        ([[0], [1]], [0, 1], [1, -1], "negative"),
        (np.empty((0, 2)), [], None, "0 sample"),
        ([[0], [np.nan]], [0, 1], None, "NaN"),
        ([[0], [np.inf]], [0, 1], None, "infinity"),
        ([[0], [1]], [0, np.nan], None, "NaN"),
        ([[0], [1]], ["a", None], None, "missing"),
        ([[0], [1]], [0, 1, 1], None, "inconsistent"),
    ],
)
def test_degenerate_sets_name_the_cause(X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        SVC().fit(X, y, sample_weight=weights)
