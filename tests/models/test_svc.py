"""SVC as a drop-in: against scikit-learn's, and under its protocol."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests import oracles
from tests.kernels import naive
from widemargin import SVC, InputError, kernels


@parametrize_with_checks([SVC(), SVC(kernel="linear"), SVC(kernel="precomputed")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_parameter_of_scikit_learn_is_taken():
    X, y = oracles.noisy_classes(30)
    assert SVC(**svm.SVC().get_params()).fit(X, y).score(X, y) > 0.5


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_attributes_match_scikit_learn_in_shape_and_sign(kernel, classes):
    X, y = oracles.noisy_classes(120, classes=classes)
    y = np.array(["d", "b", "c", "a"])[y]
    options = {"kernel": kernel, "C": 2, "coef0": 1, "class_weight": {"b": 3}, "tol": 1e-8}
    ours, theirs = SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "class_weight_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    for name in ("dual_coef_", "intercept_", *(["coef_"] if kernel == "linear" else [])):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3)
    assert hasattr(ours, "coef_") == (kernel == "linear")
    assert (ours.shape_fit_, ours.fit_status_) == (theirs.shape_fit_, 0)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for shape in ("ovr", "ovo"):
        scores = [
            m.set_params(decision_function_shape=shape).decision_function(X) for m in (ours, theirs)
        ]
        np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("width", [64, 128])
def test_a_float32_fit_on_digits_agrees_with_libsvm(width):
    X, y = load_digits(return_X_y=True)
    X = np.tile(X, width // 64)
    options = {"C": 10, "decision_function_shape": "ovo", "break_ties": False}
    ours, theirs = (kind(**options).fit(X[:1200], y[:1200]) for kind in (SVC, svm.SVC))
    assert ours.certificate_.precision == "float32"
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=3e-3)
    assert np.mean(ours.predict(X) == theirs.predict(X)) > 0.998


@pytest.mark.parametrize("name", sorted(set(naive.TWINS) - {"sigmoid"}))
def test_every_kernel_gives_the_model_of_its_gram_matrix(name):
    kernel, twin = naive.TWINS[name]
    X = naive.rows(kernel, 70, 6, 0.8)
    y = (X[:, 0] > X[:, 1]).astype(int) + (X[:, 2] > 0.5)
    gram = naive.block(twin, X, X[:50])
    options = {"decision_function_shape": "ovo", "tol": 1e-9}
    expected = (
        svm.SVC(kernel="precomputed", **options).fit(gram[:50], y[:50]).decision_function(gram)
    )
    by_name = SVC(kernel=name, **kernel.get_params(), **options)
    for model, data in ((SVC(kernel=kernel, gamma=99, **options), X), (by_name, X)):
        model.fit(data[:50], y[:50])
        np.testing.assert_allclose(model.decision_function(data), expected, atol=1e-4)
        assert model.certificate_.gap < 1e-9
    model = SVC(kernel="precomputed", **options).fit(gram[:50], y[:50])
    np.testing.assert_allclose(model.decision_function(gram), expected, atol=1e-4)
    assert model.certificate_.gap < 1e-9


def test_an_indefinite_kernel_has_no_gap():
    X, y = oracles.noisy_classes(100)
    kernel = kernels.Sigmoid(0.5, 0.3)
    for model, data in ((SVC(kernel=kernel), X), (SVC(kernel="precomputed"), kernel(X))):
        model.fit(data, y)
        assert np.isnan(model.certificate_.gap)
        assert oracles.model_violation(model, kernel(X), y) < 1e-3


def test_margin_is_half_the_width_of_the_street():
    model = SVC(kernel="linear", C=100).fit([[0, 0], [-1, 5], [3, 0], [9, 9]], [0, 0, 1, 1])
    assert model.margin_ == pytest.approx(1.5)
    assert not hasattr(SVC().fit(*oracles.noisy_classes(30, classes=3)), "margin_")


def test_a_function_is_asked_only_for_the_rows_needed():
    X, y = oracles.noisy_classes(3000, spread=0.4)
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return oracles.gaussian(A, B, 0.2)

    model = SVC(kernel=kernel).fit(X, y)
    assert max(sizes) < 3000**2 / 50
    assert sum(sizes) < 3000**2 / 4
    sizes.clear()
    scores = model.decision_function(X[:700])
    assert sum(sizes) == 700 * len(model.support_)
    np.testing.assert_allclose(
        scores, SVC(gamma=0.2).fit(X, y).decision_function(X[:700]), atol=3e-3
    )


def test_a_function_takes_lists_of_any_objects():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    words, y = ["abc", "abd", "bca", "xyz", "xyw", "zyx", "mn", "nmo"], [0, 0, 0, 1, 1, 1, 2, 2]
    for container in (list, tuple, np.array, pd.Series):
        model = SVC(kernel=shared_letters).fit(container(words), y)
        assert model.predict(container(["cab", "wxy", "om"])).tolist() == [0, 1, 2]


def test_a_function_gets_tables_in_the_callers_own_form():
    X, y = oracles.noisy_classes(40)
    expected = SVC(kernel="linear").fit(X, y).decision_function(X)
    for data in (X, pd.DataFrame(X), sp.csr_array(X)):
        model = SVC(kernel=lambda A, B: A @ B.T).fit(data, y)
        np.testing.assert_allclose(model.decision_function(data), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda A, B: 1.0, "shape"), (lambda A, B: np.full((len(A), len(B)), np.nan), "NaN")],
)
def test_a_faulty_function_is_named(kernel, message):
    with pytest.raises(InputError, match=f"kernel function .*{message}"):
        SVC(kernel=kernel).fit(*oracles.noisy_classes(20))


def test_a_search_varies_the_parameters_of_a_kernel_object():
    X, y = oracles.noisy_classes(90)
    pipeline = make_pipeline(StandardScaler(), SVC(kernel=kernels.RBF() + 0 * kernels.Linear()))
    search = GridSearchCV(pipeline, {"svc__kernel__left__gamma": [0.1, 300]}).fit(X, y)
    expected = [
        cross_val_score(make_pipeline(StandardScaler(), SVC(gamma=gamma)), X, y).mean()
        for gamma in (0.1, 300)
    ]
    assert expected[0] > expected[1]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)
    with pytest.raises(InputError, match="kernel object"):
        SVC().set_params(kernel__gamma=1)


def test_a_sparse_fit_has_sparse_attributes_as_in_scikit_learn():
    X, y = oracles.noisy_classes(60, classes=3)
    ours, theirs = (k(kernel="linear", tol=1e-8).fit(sp.csr_matrix(X), y) for k in (SVC, svm.SVC))
    for name in ("dual_coef_", "support_vectors_", "coef_"):
        arrays = (getattr(model, name).toarray() for model in (ours, theirs))
        np.testing.assert_allclose(*arrays, atol=1e-3)


def test_warm_start_reaches_the_same_model_in_fewer_steps():
    X, y = oracles.noisy_classes(1500, classes=3)
    warm = SVC(warm_start=True).fit(X, y).set_params(C=1.2).fit(X, y)
    cold = clone(warm).fit(X, y)
    assert warm.n_iter_.sum() < cold.n_iter_.sum()
    assert warm.certificate_.dual == pytest.approx(cold.certificate_.dual, rel=1e-6)
    shuffled = np.random.default_rng(0).permutation(y)  # the old solution no longer fits at all
    expected = clone(warm).fit(X, shuffled).certificate_.dual
    assert warm.fit(X, shuffled).certificate_.dual == pytest.approx(expected, rel=1e-6)


def test_a_used_model_pickles():
    X, y = oracles.noisy_classes(700, classes=3)
    model = SVC().fit(X, y)
    scores = model.decision_function(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), scores)


def test_a_failed_fit_changes_nothing():
    X, y = oracles.noisy_classes(40)
    fresh, fitted = SVC(), SVC().fit(X, y)
    expected = fitted.predict(X)
    for model in (fresh, fitted):
        with pytest.raises(InputError):
            model.fit(X[:, :2], np.zeros(40))
    np.testing.assert_array_equal(fitted.predict(X), expected)
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.parametrize(
    "parameters",
    [
        {"C": 0},
        {"C": "1"},
        {"kernel": "gaussian"},
        {"kernel": kernels.RBF},
        {"gamma": -1},
        {"degree": -1},
        {"tol": 0},
        {"cache_size": -5},
        {"max_iter": 1.5},
        {"n_jobs": 0},
        {"max_time": 0},
        {"precision": "half"},
        {"shrinking": "yes"},
        {"probability": "yes"},
        {"class_weight": "even"},
        {"class_weight": {7: 2}},
        {"decision_function_shape": "ova"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_refused_by_name(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        SVC(**parameters).fit(*oracles.noisy_classes(20))
