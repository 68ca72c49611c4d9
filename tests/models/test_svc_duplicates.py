"""Equal rows are solved as one, and the model is that of all the rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC as LibsvmSVC

from tests import oracles
from widemargin import SVC
from widemargin.kernels import RBF, equal_rows
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.svm.duplicates import Duplicates


def repeated(classes=2):
    """Counts, so that rows repeat, with either label."""
    X, y = oracles.noisy_classes(2400, 3, classes=classes)
    weights = np.random.default_rng(0).choice([0, 0.1, 1, 1, 1, 1, 1, 3], len(y))
    return np.rint(X), y, weights


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        sp.csr_array,
        lambda X: X.astype(np.int8),
        lambda X: sp.csr_array(X.astype(np.longdouble)),
    ],
)
def test_each_row_is_led_by_the_first_that_equals_it(form):
    X, y, weights = repeated()
    found = Duplicates.among(KernelMatrix(RBF(1), form(X)), y, weights)
    first = {}
    expected = [
        first.setdefault((*row, label), place) if weight else place
        for place, (row, label, weight) in enumerate(zip(X + 0.0, y, weights, strict=True))
    ]
    np.testing.assert_array_equal(found.leaders, expected)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_rows_that_only_share_a_key_stay_apart(monkeypatch, form):
    X, y, weights = repeated()
    monkeypatch.setattr(equal_rows, "_hashes", lambda *_: X[:, 0])
    leaders = Duplicates.among(KernelMatrix(RBF(1), form(X)), y, weights).leaders
    assert (leaders != np.arange(len(y))).any()
    np.testing.assert_array_equal(X[leaders], X)
    np.testing.assert_array_equal(y[leaders], y)


def test_the_model_is_optimal_for_all_the_rows_and_as_small_as_libsvms():
    X, y, weights = repeated()
    model = SVC(C=0.3, gamma=0.5).fit(X, y, weights)
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    gram = oracles.gaussian(X, X, 0.5)
    assert oracles.kkt_violation(gram, 2.0 * y - 1, 0.3 * weights, beta) < 1.1e-3
    assert model.certificate_.dual == pytest.approx(np.abs(beta).sum() - beta @ gram @ beta / 2)
    peer = LibsvmSVC(C=0.3, gamma=0.5).fit(X, y, weights)
    assert len(model.support_) <= 1.02 * len(peer.support_)


@pytest.mark.parametrize(
    "options",
    [{"probability": True}, {"loss": "squared_hinge"}, {"multi_class": "ovr"}],
    ids=str,
)
def test_merging_changes_no_answer(monkeypatch, options):
    X, y, weights = repeated(classes=3)
    merged = SVC(C=0.2, tol=1e-5, warm_start=True, **options).fit(X, y, weights)
    cold_steps = merged.n_iter_.sum()
    assert merged.fit(X, y, weights).n_iter_.sum() < cold_steps / 10
    monkeypatch.setattr(Duplicates, "among", lambda *_: None)
    plain = SVC(C=0.2, tol=1e-5, **options).fit(X, y, weights)
    assert merged.certificate_.dual == pytest.approx(plain.certificate_.dual, rel=1e-6)
    if "loss" in options:  # which alone has one optimum for the coefficients
        np.testing.assert_allclose(merged.dual_coef_, plain.dual_coef_, atol=1e-4)
    if "probability" in options:
        np.testing.assert_allclose(merged.predict_proba(X), plain.predict_proba(X), atol=0.02)
    scores = [model._evaluate(X, lambda s: s) for model in (merged, plain)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_a_hard_margin_keeps_one_of_each_repeated_vector():
    X, y = oracles.noisy_classes(40, 3, spread=0.1)
    once, often = (SVC(C=np.inf).fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 60))
    np.testing.assert_array_equal(often.support_, once.support_)
    assert often.margin_ == pytest.approx(once.margin_, rel=1e-3)


@pytest.mark.parametrize("decades", [6, 20])
def test_rows_inside_the_margin_get_exactly_their_cost_however_unequal(decades):
    X, y, _ = repeated()
    weights = 10 ** np.random.default_rng(0).uniform(-decades, 0, len(y))
    model = SVC(gamma=0.5).fit(X, y, weights)
    alpha = np.zeros(len(y))
    alpha[model.support_] = np.abs(model.dual_coef_[0])
    inside = (2 * y - 1) * model.decision_function(X) < 0.99
    groups = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)[1].ravel()
    inside &= np.bincount(groups, weights)[groups] > 1e-6
    assert inside.sum() > 100
    np.testing.assert_array_equal(alpha[inside], weights[inside])
