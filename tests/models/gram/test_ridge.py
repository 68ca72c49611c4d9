"""Kernel ridge against scikit-learn and the normal equations, on every rung of its solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import kernel_ridge, linear_model
from sklearn.exceptions import ConvergenceWarning

from tests.kernels import naive
from widemargin import InputError, KernelRidge, KernelRidgeClassifier, kernels
from widemargin.solvers.gram import inverses, operator


def data(count=80, width=4, outputs=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.random((count, width))
    Y = np.sin(4 * X @ random.normal(size=(width, outputs))) + 3
    return X, Y + 0.1 * random.normal(size=Y.shape), random.integers(0, 4, count).astype(float)


def by_normal_equations(K, Y, alpha, weights, intercept):
    """Coefficients, intercepts and the objective."""
    count = len(K)
    system = np.block(
        [[weights[:, None] * K + alpha * np.eye(count), weights[:, None]], [np.ones(count), 0]]
    )
    sides = np.vstack([weights[:, None] * Y, np.zeros(Y.shape[1])])
    if not intercept:
        system[-1] = np.arange(count + 1) == count
    solution = np.linalg.solve(system, sides)
    a, b = solution[:-1], solution[-1]
    return a, b, (weights @ (Y - K @ a - b) ** 2).sum() + alpha * (a * (K @ a)).sum()


@pytest.fixture
def rungs(monkeypatch):
    """The inverses that a fit built."""
    seen = []
    for cls in (inverses.LowRank, inverses.Cholesky, inverses.PseudoInverse):

        def recording(self, *arguments, original=cls.__init__):
            original(self, *arguments)
            seen.append(f"{type(self).__name__}-{np.dtype(getattr(self, '_dtype', float))}")

        monkeypatch.setattr(cls, "__init__", recording)
    return seen


@pytest.mark.parametrize(
    "kernel", ["linear", "polynomial", "rbf", "laplacian", "sigmoid", "cosine", "chi2"]
)
@pytest.mark.filterwarnings("ignore:Singular matrix")
def test_matches_scikit_learn(kernel):
    X, Y, weights = data()
    theirs = kernel_ridge.KernelRidge(
        [0.01, 2], kernel=kernel, gamma=1 if kernel == "chi2" else None
    )
    ours = KernelRidge(**theirs.get_params()).fit(X, Y, weights)
    theirs.set_params(alpha=0.01).fit(X, Y[:, 0], weights)
    np.testing.assert_allclose(ours.dual_coef_[:, 0], theirs.dual_coef_, atol=1e-7)
    theirs.set_params(alpha=2).fit(X, Y[:, 1], weights)
    np.testing.assert_allclose(ours.predict(X + 0.1)[:, 1], theirs.predict(X + 0.1), atol=1e-8)
    np.testing.assert_array_equal(ours.X_fit_, theirs.X_fit_)
    assert np.isnan(ours.certificate_.gap) == (kernel == "sigmoid")


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize(
    "function",
    [lambda x, z, c: (np.dot(x, z) + c) ** 2, lambda A, B, c: (A @ B.T + c) ** 2],
    ids=["of samples", "of batches"],
)
def test_functions_take_kernel_params(function, width):
    X, Y, _ = data(30, width)
    model = KernelRidge(kernel=function, kernel_params={"c": 2}).fit(X, Y)
    twin = KernelRidge(kernel="poly", degree=2, gamma=1, coef0=2).fit(X, Y)
    np.testing.assert_allclose(model.predict(X[:5]), twin.predict(X[:5]))
    with pytest.warns(UserWarning, match="kernel_params"):
        twin.set_params(kernel_params={"c": 2}).fit(X, Y)


def test_a_function_over_objects_and_a_precomputed_matrix_agree():
    def shared(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    words, y = ["abc", "abd", "xyz", "xyw", "axe"], [1.0, 2, 5, 6, 3]
    model = KernelRidge(kernel=shared, fit_intercept=True).fit(words, y, [1, 0, 2, 1, 1])
    matrix = KernelRidge(kernel="precomputed", fit_intercept=True)
    matrix.fit(shared(words, words), y, [1, 0, 2, 1, 1])
    np.testing.assert_allclose(model.predict(["cab"]), matrix.predict(shared(["cab"], words)))
    assert model.certificate_.gap < 1e-20


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("options", "last_rung"),
    [
        ({"alpha": 0.1}, "Cholesky-float32"),
        ({"alpha": 0.1, "precision": "float64"}, "Cholesky-float64"),
        ({"alpha": 1e-5}, "Cholesky-float64"),
        ({"alpha": 0.1, "cache_size": 2}, "LowRank-float32"),
        ({"alpha": 30, "cache_size": 0.001}, "LowRank-float32"),
        ({"alpha": 1e-5, "cache_size": 4, "gamma": 0.5, "precision": "float32"}, "LowRank-float64"),
    ],
)
def test_every_route_reaches_the_optimum(options, last_rung, intercept, rungs):
    """In the last case only a float32 factor fits the budget, and it breaks down."""
    X, Y, weights = data(1600, outputs=4)
    options = {"kernel": "rbf", "gamma": 8} | options
    model = KernelRidge(fit_intercept=intercept, **options).fit(X, Y, weights)
    assert rungs[-1] == last_rung
    K, alpha = kernels.RBF(model.gamma)(X), model.alpha
    *_, optimum = by_normal_equations(K, Y, alpha, weights, intercept)
    a, used = model.dual_coef_, weights > 0
    roots = np.sqrt(weights[used, None])
    residuals = roots * (Y - K @ a - model.intercept_)[used] - alpha * a[used] / roots
    assert (
        np.linalg.norm(residuals, axis=0) <= 1e-6 * np.linalg.norm(roots * Y[used], axis=0)
    ).all()
    assert not a[~used].any()
    certificate = model.certificate_
    assert (certificate.primal, certificate.dual) == pytest.approx((optimum, optimum), rel=1e-7)
    if model.precision != "float32":
        np.testing.assert_allclose(model.predict(X), K @ a + model.intercept_, atol=1e-5)


def test_threads_do_not_change_the_result():
    X, Y, _ = data(1300)
    for options in ({}, {"cache_size": 1}):
        one, three = (KernelRidge(kernel="rbf", n_jobs=n, **options).fit(X, Y) for n in (1, 3))
        np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)


def test_kept_tiles_stay_within_the_budget(monkeypatch):
    X, Y, _ = data(1600, width=70)
    kept, tile = [], operator.GramOperator._tile

    def watching(self, *arguments):
        result = tile(self, *arguments)
        kept.append(sum(stored.nbytes for stored in list(self._kept.values())))
        return result

    monkeypatch.setattr(operator.GramOperator, "_tile", watching)
    model = KernelRidge(kernel="rbf", cache_size=5).fit(X, Y)
    assert 0 < max(kept) < 5 * 2**20
    np.testing.assert_allclose(
        model.predict(X), kernel_ridge.KernelRidge(kernel="rbf").fit(X, Y).predict(X), atol=1e-4
    )


def test_a_time_limit_warns_and_leaves_honest_bounds():
    X, Y, _ = data(700)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        stopped = KernelRidge(kernel="rbf", max_time=1e-9).fit(X, Y)
    optimum = KernelRidge(kernel="rbf").fit(X, Y).certificate_.primal
    assert stopped.certificate_.dual < optimum < stopped.certificate_.primal
    assert not stopped.certificate_.converged
    assert np.isfinite(stopped.predict(X)).all()


@pytest.mark.parametrize("count", [60, 700])
def test_neg_chi2_needs_an_intercept_and_then_is_twice_additive_chi2(count):
    X, Y, _ = data(count)
    with pytest.raises(InputError, match="additive_chi2"):
        KernelRidge(kernel="neg_chi2").fit(X, Y)
    model = KernelRidge(2, kernel="neg_chi2", fit_intercept=True).fit(X, Y)
    twin = KernelRidge(1, kernel="additive_chi2", fit_intercept=True).fit(X, Y)
    np.testing.assert_allclose(model.predict(X / 2), twin.predict(X / 2), atol=1e-4)


@pytest.mark.parametrize("intercept", [False, True])
def test_no_penalty_on_a_singular_matrix_is_least_squares(intercept):
    X, Y, weights = data()
    model = KernelRidge(0, fit_intercept=intercept).fit(X, Y, weights)
    twin = linear_model.LinearRegression(fit_intercept=intercept).fit(X, Y, weights)
    np.testing.assert_allclose(model.predict(X), twin.predict(X), atol=1e-8)
    assert model.certificate_.gap < 1e-12


def test_an_indefinite_matrix_is_solved_without_a_bound_or_refused_for_memory():
    X, Y, _ = data(600)
    K = kernels.RBF(3)(X) - 2 * kernels.RBF(0.3)(X)
    model = KernelRidge(kernel="precomputed").fit(K, Y)
    np.testing.assert_allclose(model.dual_coef_, np.linalg.solve(K + np.eye(600), Y), atol=1e-5)
    assert np.isnan(model.certificate_.gap)
    with pytest.raises(InputError, match="cache_size"):
        model.set_params(cache_size=0.5).fit(K, Y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_far_from_the_origin(kernel):
    X, Y, _ = data(600)
    X = (X + 1e8) - 1e8
    near, far = (KernelRidge(kernel=kernel, fit_intercept=True).fit(X + s, Y) for s in (0, 1e8))
    np.testing.assert_allclose(far.predict(X + 1e8), near.predict(X), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_the_scale_of_the_targets_is_immaterial(scale):
    X, Y, _ = data(600)
    plain, scaled = (KernelRidge(kernel="rbf").fit(X, Y * s) for s in (1, scale))
    np.testing.assert_allclose(scaled.predict(X) / scale, plain.predict(X), atol=1e-5)


def test_extreme_and_degenerate_sets():
    model = KernelRidge().fit([[0], [1e90]], [0, 1])
    np.testing.assert_allclose(model.predict([[0], [1e90]]), [0, 1])
    with pytest.raises(InputError, match="overflows"):
        model.fit([[0], [1e200]], [0, 1])
    assert model.X_fit_.max() == 1e90
    alike = KernelRidge(kernel="rbf", fit_intercept=True).fit(np.ones((4, 2)), [1, 1, 2, 4])
    assert alike.predict([[0, 0]]) == pytest.approx(2)
    assert not KernelRidge().fit(np.eye(3), np.zeros(3)).predict(np.eye(3)).any()


def test_an_unscaled_polynomial_warns_of_scaling():
    X, Y, _ = data()
    with pytest.warns(ConvergenceWarning, match="Scaling"):
        model = KernelRidge(kernel="poly", degree=3, gamma=4000).fit(X * 100, Y)
    assert model.score(X * 100, Y) > 0


@pytest.mark.parametrize("kernel", ["linear", "intersection"])
@pytest.mark.parametrize("form", [sp.csc_array, sp.coo_matrix])
def test_sparse_rows_give_the_dense_result(kernel, form):
    X, y = naive.rows(kernels.Intersection(), 200, 40, density=0.1), np.arange(200) % 7
    dense = KernelRidge(kernel=kernel, fit_intercept=True).fit(X, y)
    sparse = KernelRidge(kernel=kernel, fit_intercept=True).fit(form(X), y)
    np.testing.assert_allclose(sparse.predict(X), dense.predict(X))
    np.testing.assert_allclose(dense.predict(form(X)), dense.predict(X))


def test_the_model_does_not_share_the_callers_rows():
    X, Y, _ = data()
    model, queries = KernelRidge(kernel="rbf").fit(X, Y), X.copy()
    X[:] = 0
    assert model.score(queries, Y) == KernelRidge(kernel="rbf").fit(queries, Y).score(queries, Y)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_classifier_is_scikit_learns_ridge_classifier(classes):
    X, _, weights = data()
    y = np.array(["b", "c", "a"])[(X[:, 0] * classes).astype(int)]
    ours = KernelRidgeClassifier(fit_intercept=True, class_weight={"b": 3}).fit(X, y, weights)
    theirs = linear_model.RidgeClassifier(class_weight={"b": 3}).fit(X, y, weights)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_class_without_weight_is_kept_but_never_predicted():
    X, *_ = data()
    y = (X[:, 0] * 3).astype(int)
    model = KernelRidgeClassifier(kernel="rbf", gamma="scale").fit(X, y, y > 0)
    alone = KernelRidgeClassifier(kernel="rbf", gamma="scale").fit(X[y > 0], y[y > 0])
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_allclose(model.decision_function(X)[:, 2], alone.decision_function(X))
    np.testing.assert_array_equal(model.predict(X), alone.predict(X))


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"alpha": [1, 2, 3]}, {"tol": 0}, {"kernel_params": 3}, {"cache_size": 0}],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        KernelRidge(**options).fit(*data())
