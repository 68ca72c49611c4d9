"""The device path finds the CPU path's optimum."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.device.problems import blobs, scores

MODELS = {
    "two classes": (wm.SVC(C=3), 2),
    "pairs": (wm.SVC(decision_function_shape="ovo", n_jobs=2), 3),
    "rests": (wm.SVC(multi_class="ovr"), 3),
    "squared hinge": (wm.SVC(loss="squared_hinge"), 2),
    "penalised intercept": (wm.SVC(penalize_intercept=True), 2),
    "no intercept": (wm.SVC(fit_intercept=False, loss="squared_hinge"), 2),
    "little memory": (wm.SVC(cache_size=0.1), 2),
    "no cache": (wm.SVC(cache_size=0.001, C=0.3), 2),
    "float64": (wm.SVC(precision="float64"), 2),
    "linear": (wm.SVC(kernel="linear", C=0.1), 2),
    "poly": (wm.SVC(kernel="poly", degree=2, coef0=1), 2),
    "nu": (wm.NuSVC(nu=0.6), 2),
    "regression": (wm.SVR(), 2),
    "nu regression": (wm.NuSVR(nu=0.3), 2),
    "one class": (wm.OneClassSVM(nu=0.2), 2),
    "ridge": (wm.KernelRidge(0.1, kernel="rbf"), 2),
    "ridge with an intercept": (wm.KernelRidge(kernel="exponential", fit_intercept=True), 2),
    "ridge in little memory": (wm.KernelRidge(kernel="rbf", cache_size=0.5), 2),
    "ridge classes": (wm.KernelRidgeClassifier(kernel="rbf", fit_intercept=True), 3),
}


def on_both(model, X, y, **more):
    cpu = clone(model).set_params(cache_size=None)
    return cpu.fit(X, y, **more), clone(model).set_params(device="cuda").fit(X, y, **more)


def assert_same_optimum(cpu, gpu, queries, within=5e-3):
    assert gpu.certificate_.converged
    assert gpu.certificate_.dual == pytest.approx(cpu.certificate_.dual, rel=1e-5)
    np.testing.assert_allclose(scores(gpu, queries), scores(cpu, queries), atol=within)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_matches_the_cpu(device, name):
    model, classes = MODELS[name]
    X, y, target, queries = blobs(classes=classes)
    weights = np.random.default_rng(1).choice([0, 1, 2.5], len(y), p=[0.05, 0.75, 0.2])
    cpu, gpu = on_both(model, X, target if is_regressor(model) else y, sample_weight=weights)
    assert_same_optimum(cpu, gpu, queries, 1e-4 if "ridge" in name else 1e-2)


@pytest.mark.parametrize("name", ["squared hinge", "nu regression"])
def test_a_gradient_that_is_sent_whole_gives_the_same_optimum(device, name):
    model, (X, y, target, queries) = MODELS[name][0], blobs(380 if name == "squared hinge" else 190)
    model = clone(model).set_params(precision="float32")
    assert_same_optimum(*on_both(model, X, target if is_regressor(model) else y), queries, 1e-2)


@pytest.mark.parametrize("kernel", ["sigmoid", "exponential", "cosine", "angular", "hellinger"])
def test_a_cpu_model_predicts_alike_on_the_device(device, kernel):
    X, y, _, queries = (np.abs(part) for part in blobs(classes=3))
    model = wm.SVC(kernel=kernel, C=0.1, decision_function_shape="ovo").fit(X, y)
    expected = model.decision_function(queries)
    found = model.set_params(device="cuda").decision_function(queries)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_one_reversed_read_only_row_is_predicted(device):
    X, y, _, queries = blobs(100)
    model = wm.SVC().fit(X, y)
    expected = model.decision_function(queries)[-1:]
    model.set_params(device="cuda")
    for queries.flags.writeable in (True, False):
        np.testing.assert_allclose(model.decision_function(queries[::-1][:1]), expected)


def test_a_small_problem_is_exact(device):
    X, y, _, queries = blobs(150)
    assert_same_optimum(*on_both(wm.SVC(), X, y), queries, within=1e-8)


@pytest.mark.parametrize(
    "form", [sp.csr_array, lambda X: X.astype(np.uint8), lambda X: np.asfortranarray(X + 1e4)]
)
def test_any_form_of_rows_stays_in_float32(device, form):
    X, y, _, queries = (np.round(np.abs(part) * 3) for part in blobs())
    cpu, gpu = on_both(wm.SVC(), form(X), y)
    assert gpu.certificate_.precision == "float32"
    assert_same_optimum(cpu, gpu, form(queries))


def test_the_audit_catches_a_false_convergence_in_float32(device):
    X, y, _, _ = blobs(520, width=3)
    model = wm.SVC(C=1e5, gamma=1e-6, device="cuda").fit(X, y)
    assert model.certificate_.precision == "float64"
    signs, beta = 2.0 * y - 1, np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    gradient = rbf_kernel(X, gamma=1e-6) @ beta - signs
    can_rise, can_fall = beta < np.maximum(signs * 1e5, 0), beta > np.minimum(signs * 1e5, 0)
    assert gradient[can_fall].max() - gradient[can_rise].min() < 1.1e-3


@pytest.mark.parametrize("options", [{}, {"multi_class": "ovr", "penalize_intercept": True}])
def test_probabilities_match_the_cpu(device, options):
    X, y, _, queries = blobs(540, classes=3)
    cpu, gpu = on_both(wm.SVC(probability=True, **options), X, y)
    np.testing.assert_allclose(gpu.predict_proba(queries), cpu.predict_proba(queries), atol=0.02)


def test_a_warm_start_saves_steps(device):
    X, y, _, queries = blobs()
    cpu, cold = on_both(wm.SVC(C=1.1), X, y)
    warm = wm.SVC(device="cuda", warm_start=True).fit(X, y).set_params(C=1.1).fit(X, y)
    assert_same_optimum(cpu, warm, queries)
    assert warm.n_iter_[0] < cold.n_iter_[0]


@pytest.mark.parametrize(
    "model", [wm.SVC(max_time=1e-9), wm.SVC(max_iter=60), wm.KernelRidge(max_time=1e-9)], ids=repr
)
def test_a_limit_leaves_a_model_and_true_bounds(device, model):
    X, y, _, queries = blobs()
    with pytest.warns(ConvergenceWarning):
        stopped = clone(model).set_params(device="cuda").fit(X, y)
    optimum = type(model)().fit(X, y).certificate_.dual
    assert stopped.certificate_.dual < optimum < stopped.certificate_.primal
    assert np.isfinite(scores(stopped, queries)).all()


def test_overflow_is_an_error_in_fitting_and_in_predicting(device):
    X, y, _, queries = blobs()
    model = wm.SVC(kernel="poly", gamma=0.1, C=0.1, device="cuda")
    with pytest.raises(wm.InputError, match="beyond the range"):
        model.fit(X * 1e120, y)
    queries[7] = 1e120
    with pytest.raises(wm.InputError, match="Row 7"):
        model.fit(X, y).predict(queries)
