"""The other problems of the block solver, against LIBSVM and a generic solver on the primal."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests import oracles
from widemargin import SVC, SVR, InputError, NotSeparableError, NuSVC, NuSVR, OneClassSVM

INTERCEPTS = {
    "free": {},
    "penalised": {"penalize_intercept": True},
    "none": {"fit_intercept": False},
}
MODELS = [
    NuSVC(nu=0.3),
    SVR(),
    NuSVR(nu=0.43),
    OneClassSVM(),
    SVC(multi_class="ovr", loss="squared_hinge", penalize_intercept=True),
    SVC(multi_class="crammer_singer"),
]


def expected_failures(model):
    reason = "class weights of 1e7 to 1 make any usual nu infeasible, which is refused"
    return {"check_class_weight_classifiers": reason} if isinstance(model, NuSVC) else {}


@parametrize_with_checks(MODELS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def data_for(model, count, width=5):
    X, y = oracles.noisy_classes(count, width, classes=3)
    return X, np.sin(X[:, 0]) + y / 2 if isinstance(model, SVR | NuSVR) else y


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


# Small and exact; recomputed float32 rows with shrinking; cached rows.
SIZES = [(150, 5), (1800, 5), (1200, 90)]


@pytest.mark.parametrize(("count", "width"), SIZES)
@pytest.mark.parametrize("kind", [NuSVC, SVR, NuSVR, OneClassSVM])
def test_the_model_is_libsvms(kind, count, width):
    X, y = data_for(kind(), count, width)
    weights = np.random.default_rng(0).uniform(0.5, 2, count)
    options = {"gamma": 1 / width} | ({"decision_function_shape": "ovo"} if kind is NuSVC else {})
    ours = kind(**options).fit(X, y, sample_weight=weights)
    theirs = getattr(svm, kind.__name__)(tol=1e-7, **options).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(
        scores(ours, X), scores(theirs, X), atol=5e-3 if count > 500 else 5e-5
    )
    assert 0 <= ours.certificate_.gap < (1e-3 if count > 500 else 1e-9)
    if count <= 500:
        for name in ("support_", "n_support_", "dual_coef_", "intercept_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3)
        assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
        assert set(theirs.get_params()) <= set(ours.get_params())


def features(X, gamma):
    """Explicit features of the Gaussian kernel on these rows."""
    values, vectors = np.linalg.eigh(oracles.gaussian(X, X, gamma))
    return vectors * np.sqrt(values.clip(0))


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "hard"])
def test_each_loss_and_intercept_has_the_primal_optimum(loss, intercept):
    X, y = oracles.noisy_classes(50, 3)
    weights, phi = np.random.default_rng(0).integers(1, 4, 50), features(X, 1.0)
    w, b = cp.Variable(50), cp.Variable()
    slack = 1 - cp.multiply(2 * y - 1, phi @ w + b)
    objective = cp.sum_squares(w) / 2 + (cp.square(b) / 2 if intercept == "penalised" else 0)
    constraints = [b == 0] if intercept == "none" else []
    if loss == "hard":
        options, constraints = {"C": np.inf}, [*constraints, slack <= 0]
    else:
        options = {"C": 2, "loss": loss}
        objective += 2 * weights @ (cp.pos(slack) if loss == "hinge" else cp.square(cp.pos(slack)))
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
    model = SVC(gamma=1.0, **options, **INTERCEPTS[intercept]).fit(X, y, sample_weight=weights)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-6)
    assert model.certificate_.dual == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), phi @ w.value + b.value, atol=1e-3)
    assert model.margin_ == pytest.approx(1 / np.linalg.norm(w.value), rel=1e-4)


@pytest.mark.parametrize(("count", "width"), SIZES[1:])
@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_large_fit_has_the_objectives_that_it_claims(loss, intercept, count, width):
    X, y = oracles.noisy_classes(count, width)
    model = SVC(gamma=1 / width, loss=loss, cache_size=3, **INTERCEPTS[intercept]).fit(X, y)
    beta, b, gram = model.dual_coef_[0], model.intercept_[0], oracles.gaussian(X, X, 1 / width)
    f = gram[:, model.support_] @ beta
    half_norm = (beta @ f[model.support_] + (b * b if intercept == "penalised" else 0)) / 2
    slack = np.maximum(0, 1 - (2 * y - 1) * (f + b))
    primal = half_norm + (slack if loss == "hinge" else slack**2).sum()
    dual = abs(beta).sum() - half_norm - (0 if loss == "hinge" else beta @ beta / 4)
    assert (model.certificate_.primal, model.certificate_.dual) == pytest.approx(
        (primal, dual), 1e-5
    )
    assert primal - dual < 1e-3 * primal
    assert intercept == "free" or b == pytest.approx(beta.sum() * (intercept == "penalised"))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_crammer_singer_has_the_primal_optimum(fit_intercept, classes):
    X, y = oracles.noisy_classes(40, 3, classes)
    weights, labels = np.random.default_rng(0).integers(0, 3, 40), np.eye(classes)[y]
    phi = np.c_[features(X, 0.5), np.full(40, float(fit_intercept))]
    W = cp.Variable((41, classes))
    losses = cp.max(phi @ W + 1 - labels, axis=1) - cp.sum(cp.multiply(phi @ W, labels), axis=1)
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + 3 * weights @ losses)).solve(
        cp.CLARABEL
    )
    model = SVC(C=3, gamma=0.5, multi_class="crammer_singer", fit_intercept=fit_intercept)
    certificate = model.fit(X, y, sample_weight=weights).certificate_
    assert (certificate.primal, certificate.dual) == pytest.approx((optimum, optimum), rel=1e-6)
    expected = phi @ (W.value @ [-1, 1] if classes == 2 else W.value)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-3)
    if classes == 2:
        assert model.margin_ == pytest.approx(1 / np.linalg.norm(W.value[:40] @ [-1, 1]), rel=1e-3)


def test_a_large_crammer_singer_fit_closes_its_gap():
    X, y = oracles.noisy_classes(2500, classes=4)
    model = SVC(gamma=0.2, multi_class="crammer_singer", cache_size=2).fit(X, y)
    A, labels = model.dual_coef_.T, np.eye(4)[y]
    F = (oracles.gaussian(X, model.support_vectors_, 0.2) + 1) @ A
    half_norm = np.vdot(A, F[model.support_]) / 2
    primal = half_norm + ((F + 1 - labels).max(axis=1) - (F * labels).sum(axis=1)).sum()
    assert (labels[model.support_] >= A).all()
    assert abs(A.sum(axis=1)).max() < 1e-9
    assert primal - (np.vdot(A, labels[model.support_]) - half_norm) < 1e-3 * primal


@pytest.mark.parametrize(("count", "width"), SIZES)
def test_one_vs_rest_is_the_plain_wrapper(count, width):
    X, y = oracles.noisy_classes(count, width, classes=4)
    ours, plain = SVC(multi_class="ovr").fit(X, y), OneVsRestClassifier(svm.SVC(tol=1e-6)).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), plain.decision_function(X), atol=3e-3)


def test_one_vs_rest_computes_a_row_once_for_all_classes():
    X, y = oracles.noisy_classes(900, classes=8, spread=3)
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return oracles.gaussian(A, B, 0.05)

    SVC(kernel=kernel, multi_class="ovr").fit(X, y)
    assert sum(sizes) < 3 * 900**2


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
def test_a_class_without_weight_is_never_predicted(multi_class):
    X, y = oracles.noisy_classes(120, classes=4)
    model = SVC(multi_class=multi_class).fit(X, y, sample_weight=y != 1)
    alone = SVC(multi_class=multi_class).fit(X[y != 1], y[y != 1])
    np.testing.assert_array_equal(model.predict(9 * X), alone.predict(9 * X))


def test_the_hard_margin_of_a_large_separable_set():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    y = X[:, 0] > 0
    X[:, 0] += np.where(y, 0.05, -0.05)
    model = SVC(kernel="linear", C=np.inf).fit(X + 1000, y)
    assert (np.where(y, 1, -1) * model.decision_function(X + 1000)).min() == pytest.approx(1)
    assert 0.05 <= model.margin_ < 0.06
    assert model.certificate_.gap < 2e-3


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize(
    ("kernel", "X", "y"),
    [
        ("linear", [[0], [1], [2]], [0, 1, 0]),
        ("linear", [[0], [0]], [0, 1]),
        ("linear", *oracles.noisy_classes(3000)),
        ("poly", *oracles.noisy_classes(400, 2)),
        ("rbf", [[0], [1], [1], [5]], [0, 1, 0, 1]),
    ],
)
def test_overlapping_classes_have_no_hard_margin(kernel, X, y, intercept):
    with pytest.raises(NotSeparableError, match="finite C"):
        SVC(kernel=kernel, C=np.inf, **INTERCEPTS[intercept]).fit(X, y)


def test_class_weights_are_row_weights_for_nu():
    X, y = oracles.noisy_classes(100)
    by_class = NuSVC(nu=0.03, gamma=0.2, class_weight={1: 50}).fit(X, y)
    by_row = NuSVC(nu=0.03, gamma=0.2).fit(X, y, sample_weight=np.where(y, 50, 1))
    np.testing.assert_allclose(by_class.decision_function(X), by_row.decision_function(X))
    with pytest.raises(InputError, match=r"infeasible.*0\.0392"):
        NuSVC(nu=0.5, class_weight={1: 50}).fit(X, y)


@pytest.mark.parametrize("model", [NuSVC(nu=1), NuSVR(nu=1), OneClassSVM(nu=1)], ids=repr)
def test_nu_of_one_gives_a_finite_model(model):
    X, y = data_for(model, 30)
    assert np.isfinite(scores(model.fit(X, y), X)).all()


@pytest.mark.parametrize("count", [40, 1500])
def test_regression_follows_a_shifted_or_constant_target(count):
    X, y = data_for(SVR(), count)
    np.testing.assert_allclose(
        SVR().fit(X, y + 1e9).predict(X) - 1e9, SVR().fit(X, y).predict(X), atol=3e-3
    )
    for kind in (SVR, NuSVR):
        np.testing.assert_allclose(kind().fit(X, np.full(count, 7.0)).predict(X), 7)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_warm_start_sparse_input_and_the_model_file_change_nothing(model, tmp_path):
    X, y = data_for(model, 200)
    expected = scores(clone(model).fit(X, y), X)
    warm = clone(model).set_params(warm_start=True, gamma=3).fit(X, y[::-1])
    warm.set_params(gamma="scale").fit(sp.csr_array(X), y)
    np.testing.assert_allclose(scores(warm, X), expected, atol=1e-7)
    wm.save(warm, tmp_path / "model.wm")
    np.testing.assert_array_equal(scores(wm.load(tmp_path / "model.wm"), X), scores(warm, X))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_linear_weights_give_the_scores(model):
    X, y = data_for(model, 60)
    model = clone(model).set_params(kernel="linear")
    if isinstance(model, NuSVC):
        model.set_params(nu=0.8, decision_function_shape="ovo")
    model.fit(X + 3, y)
    gram = (X + 3) @ (X + 3).T
    expected = scores(clone(model).set_params(kernel="precomputed").fit(gram, y), gram)
    np.testing.assert_allclose(
        ((X + 3) @ model.coef_.T + model.intercept_).squeeze(), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "neg_chi2", "fit_intercept": False}, "additive_chi2"),
        ({"kernel": "neg_chi2", "multi_class": "crammer_singer"}, "free intercept"),
        ({"kernel": "sigmoid", "loss": "squared_hinge"}, "indefinite"),
        ({"C": np.inf, "multi_class": "crammer_singer"}, "C=inf"),
        ({"multi_class": "ovr", "decision_function_shape": "ovo"}, "decision_function_shape"),
    ],
)
def test_an_unsupported_combination_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        SVC(**options).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("form", "is_convex"),
    [
        ({}, True),
        ({"fit_intercept": False}, False),
        ({"penalize_intercept": True}, False),
        ({"multi_class": "crammer_singer"}, False),
    ],
)
def test_a_conditionally_positive_matrix_has_a_gap_only_with_a_free_intercept(form, is_convex):
    points = np.random.default_rng(0).normal(size=(40, 2))
    minus_distances = -np.linalg.norm(points[:, None] - points, axis=2)
    model = wm.SVC(kernel="precomputed", **form).fit(minus_distances, points[:, 0] > 0)
    assert np.isfinite(model.certificate_.gap) == is_convex


def test_crammer_singer_keeps_no_support_vector_for_a_rounding_error():
    random = np.random.default_rng(0)
    y = np.arange(300) % 4
    X = random.normal(size=(300, 2)) + 2 * np.c_[y % 2, y // 2]
    model = wm.SVC(multi_class="crammer_singer", C=10).fit(X, y)
    assert np.abs(model.dual_coef_).max(axis=0).min() > 1e-9
