"""Every loss, penalty, intercept and multiclass form, against CVXPY."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import widemargin as wm
from tests.solvers.linear.cases import objective, optimum, signs_of
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept, LinearProblem

C, SCALING, EPSILON = 0.7, 2.0, 0.3
NONE, PENALIZED, FREE = Intercept
PENALTIES = {"l2": (1.0, 0.0), "l1": (0.0, 1.0), "elasticnet": (0.6, 0.4), None: (0.0, 0.0)}


def product(*choices):
    return list(itertools.product(*choices))


def data(classes):
    rng = np.random.default_rng(classes)
    X = (rng.normal(size=(70, 6)) + 0.5) * (rng.random((70, 6)) < 0.7)
    scores = X @ rng.normal(size=(6, max(classes, 1))) + 2 * rng.normal(size=(70, max(classes, 1)))
    return X, scores.argmax(axis=1) if classes else scores[:, 0] + 2, rng.integers(0, 4, 70) / 2


def problems(X, y, weights, loss, intercept, pairwise=False, **terms):
    """The problems that a model claims to solve, posed from the definitions."""
    regression = y.dtype.kind == "f"
    targets = y[:, None] if regression else signs_of(y)
    if targets.shape[1] == 2 and loss is not Loss.CRAMMER_SINGER:
        targets = targets[:, 1:]
    options = {"intercept": intercept, "intercept_scaling": SCALING, "epsilon": EPSILON} | terms
    whole = LinearProblem(X, targets, C * weights[:, None], loss, **options)
    if not pairwise:
        return [whole]
    pairs = [(np.isin(y, pair), pair[0]) for pair in itertools.combinations(np.unique(y), 2)]
    return [
        replace(whole, X=X[rows], targets=targets[rows, first, None], costs=whole.costs[rows])
        for rows, first in pairs
    ]


def objective_of(model, parts):
    coef = np.atleast_2d(model.coef_)
    rows = np.column_stack([coef, np.zeros(len(coef)) + model.intercept_])
    if len(rows) < parts[0].targets.shape[1]:  # Crammer-Singer's two rows, kept as their difference
        rows = np.vstack([-rows, rows]) / 2
    return sum(
        objective(part, SimpleNamespace(coef=own[:, :-1], intercept=own[:, -1]))
        for part, own in zip(parts, np.split(rows, len(parts)), strict=True)
    )


@pytest.fixture
def check(monkeypatch):
    def check(model, X, y, weights, parts):
        best = sum(map(optimum, parts))
        # Small as they are, they also take the route of large problems, which stop at `tol`.
        for form, tol, polished in [
            (np.asarray, 1e-4, True),
            (sp.csr_array, 1e-4, True),
            (sp.csr_array, 1e-8, False),
            (np.asarray, 0.05, False),
        ]:
            if not polished:
                monkeypatch.setattr(choose, "_SMALL", 0)
                monkeypatch.setattr(choose, "_NARROW", 0)
                monkeypatch.setattr(choose, "_has_cheap_hessians", lambda problem: False)
            fitted = clone(model).set_params(tol=tol).fit(form(X), y, sample_weight=weights)
            value, certificate = objective_of(fitted, parts), fitted.certificate_
            assert certificate.converged
            assert certificate.primal == pytest.approx(value, rel=1e-9)
            if tol < 0.05:
                assert value == pytest.approx(best, rel=1e-6)
            if parts[0].l2 or parts[0].l1 or not np.isnan(certificate.gap):
                assert certificate.dual <= best * (1 + 1e-7)
                assert (value - best) / value - 1e-7 <= certificate.gap <= tol

    return check


@pytest.mark.parametrize(
    ("loss", "penalty", "intercept", "scheme"),
    product(("hinge", "squared_hinge"), ("l2", "l1"), Intercept, ("ovr",))
    + product(("hinge",), ("l2", "l1"), (NONE, FREE), ("binary", "ovo"))
    + product(("squared_hinge",), ("l2", "l1"), (PENALIZED,), ("binary", "ovo")),
)
def test_svc(check, loss, penalty, intercept, scheme):
    X, y, weights = data(2 if scheme == "binary" else 3)
    model = wm.LinearSVC(
        penalty,
        loss,
        C=C,
        multi_class="ovo" if scheme == "ovo" else "ovr",
        fit_intercept=intercept is not NONE,
        penalize_intercept=intercept is PENALIZED,
        intercept_scaling=SCALING,
    )
    l2, l1 = PENALTIES[penalty]
    parts = problems(X, y, weights, Loss[loss.upper()], intercept, scheme == "ovo", l2=l2, l1=l1)
    check(model, X, y, weights, parts)


@pytest.mark.parametrize(("classes", "intercept"), product((2, 4), (NONE, PENALIZED)))
def test_crammer_singer(check, classes, intercept):
    X, y, weights = data(classes)
    model = wm.LinearSVC(C=C, multi_class="crammer_singer", intercept_scaling=SCALING)
    model.set_params(fit_intercept=intercept is not NONE)
    check(model, X, y, weights, problems(X, y, weights, Loss.CRAMMER_SINGER, intercept))


@pytest.mark.parametrize(("penalty", "intercept", "classes"), product(PENALTIES, Intercept, (2, 3)))
def test_logistic(check, penalty, intercept, classes):
    X, y, weights = data(classes)
    l2, l1 = PENALTIES[penalty]
    model = wm.LogisticRegression(
        C=C if penalty else np.inf,
        l1_ratio=l1,
        fit_intercept=intercept is not NONE,
        solver="liblinear" if intercept is PENALIZED else "lbfgs",
        intercept_scaling=SCALING,
    )
    loss = Loss.LOGISTIC if classes == 2 else Loss.MULTINOMIAL
    costs = weights if penalty else weights / C
    check(model, X, y, weights, problems(X, y, costs, loss, intercept, l2=l2, l1=l1))


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("intercept", [NONE, PENALIZED])
def test_svr(check, loss, intercept):
    X, y, weights = data(0)
    model = wm.LinearSVR(C=C, loss=loss, epsilon=EPSILON, intercept_scaling=SCALING)
    model.set_params(fit_intercept=intercept is not NONE)
    check(model, X, y, weights, problems(X, y, weights, Loss[loss.upper()], intercept))


@pytest.mark.parametrize(
    ("alpha", "intercept", "classes"), product((0, 3), (NONE, FREE), (0, 2, 3))
)
def test_ridge(check, alpha, intercept, classes):
    X, y, weights = data(classes)
    model = (wm.RidgeClassifier if classes else wm.Ridge)(alpha, fit_intercept=intercept is FREE)
    squares = Loss.SQUARED_EPSILON_INSENSITIVE
    parts = problems(X, y, weights / C, squares, intercept, l2=2.0 * alpha, epsilon=0.0)
    check(model, X, y, weights, parts)


@pytest.mark.parametrize(("intercept", "scheme"), product((PENALIZED, FREE), ("ovr", "ovo")))
def test_hard_margin(intercept, scheme):
    rng = np.random.default_rng(0)
    y, weights = np.arange(45) % 3, rng.integers(0, 3, 45)
    X = rng.normal(size=(45, 5)) + 8 * np.eye(5)[y]
    model = wm.LinearSVC(C=np.inf, multi_class=scheme, intercept_scaling=SCALING)
    model.set_params(penalize_intercept=intercept is PENALIZED)
    parts = problems(X, y, np.where(weights, np.inf, 0), Loss.HINGE, intercept, scheme == "ovo")
    best = sum(map(optimum, parts))
    for form in (np.asarray, sp.csr_array):
        model.fit(form(X), y, sample_weight=weights)
        penalties = [replace(part, costs=np.sign(part.costs)) for part in parts]
        assert objective_of(model, penalties) == pytest.approx(best, rel=1e-6)
        assert model.certificate_.dual <= best * (1 + 1e-7)


def test_serial_numbers_are_split_at_the_midpoint():
    serials = np.array([[1012.0], [1340], [1875], [2210], [2950], [3300], [4100]])
    bills = ["old"] * 4 + ["new"] * 3
    model = wm.LinearSVC(C=np.inf, penalize_intercept=False).fit(serials, bills)
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx((2210 + 2950) / 2)
    assert model.margin_ == pytest.approx((2950 - 2210) / 2)
