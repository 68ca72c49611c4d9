import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.datasets import make_blobs, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin.solvers.linear.coordinate import stochastic

X, Y = make_classification(2000, 12, n_informative=6, flip_y=0.1, random_state=0)
X *= np.abs(X) > 0.5
BLOBS, KINDS = make_blobs(300, 4, centers=3, random_state=0)
SAMPLES_ROWS = "a weighted row is one long step, and repeated rows are several short ones"


def sgd(*args, **options):
    return wm.SGDClassifier(*args, **{"random_state": 0} | options)


def weights_of(model):
    return np.column_stack([model.coef_, model.intercept_])


@parametrize_with_checks(
    [sgd(), sgd("log_loss", penalty="elasticnet")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": SAMPLES_ROWS,
        "check_sample_weight_equivalence_on_sparse_data": SAMPLES_ROWS,
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def objective(model, loss, alpha, l1_ratio, weights):
    z, w = (2 * Y - 1) * model.decision_function(X), model.coef_
    hinge = np.maximum(0, 1 - z)
    losses = {"hinge": hinge, "squared_hinge": hinge**2, "log_loss": np.logaddexp(0, -z)}[loss]
    penalty = (1 - l1_ratio) * np.sum(w**2) / 2 + l1_ratio * np.abs(w).sum()
    return np.average(losses, weights=weights) + alpha * penalty


@pytest.mark.parametrize("alpha", [1e-6, 1e-2])
@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [("hinge", 0), ("squared_hinge", 0), ("log_loss", 0), ("log_loss", 0.5)]
)
def test_the_defaults_come_within_two_percent_of_the_optimum(loss, l1_ratio, alpha):
    weights = np.random.default_rng(0).integers(0, 4, len(Y)) * 10.0
    C = 1 / (alpha * weights.sum())
    batch = wm.LinearSVC(loss=loss, C=C, penalize_intercept=False)
    batch = wm.LogisticRegression(C=C, l1_ratio=l1_ratio) if loss == "log_loss" else batch
    model = sgd(loss, alpha=alpha, penalty="elasticnet", l1_ratio=l1_ratio)
    ours, best = (
        objective(m.fit(X, Y, weights), loss, alpha, l1_ratio, weights) for m in (model, batch)
    )
    assert ours < 1.02 * best


@pytest.mark.parametrize("loss", stochastic.LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": "constant", "average": False},
        {"learning_rate": "invscaling", "average": False, "alpha": 20},
        {"learning_rate": "constant", "average": False, "penalty": "elasticnet", "alpha": 0.05},
        {"learning_rate": "invscaling", "average": 100, "alpha": 0},
    ],
)
def test_a_given_rate_takes_scikit_learns_steps(loss, options):
    ours, theirs = (
        kind(loss, shuffle=False, max_iter=2, tol=None, eta0=1e-3, **options).fit(BLOBS, KINDS)
        for kind in (wm.SGDClassifier, linear_model.SGDClassifier)
    )
    np.testing.assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-9)
    assert (ours.t_, ours.n_iter_) == (theirs.t_, theirs.n_iter_)
    if hasattr(theirs, "predict_proba"):
        np.testing.assert_allclose(
            ours.predict_proba(BLOBS), theirs.predict_proba(BLOBS), atol=1e-8
        )


@pytest.mark.parametrize("average", ["auto", True])
def test_the_lazy_average_is_the_average_of_the_iterates(average):
    options = {"alpha": 3.0, "learning_rate": "constant", "eta0": 0.1, "shuffle": False}
    stepper = sgd(average=False, **options)
    iterates = [weights_of(stepper.partial_fit(X[[i]], Y[[i]], [0, 1])) for i in range(80)]
    shares = np.arange(1, 81) ** (2 if average == "auto" else 0)
    model = sgd(average=average, **options).partial_fit(X[:80], Y[:80], [0, 1])
    np.testing.assert_allclose(weights_of(model), np.average(iterates, 0, shares), atol=1e-11)


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"penalty": "l1", "average": True}])
def test_batches_slices_and_sparsity_change_nothing(options, monkeypatch):
    options = {"alpha": 0.01, "shuffle": False, "loss": "log_loss"} | options
    whole, stream = sgd(max_iter=1, tol=None, **options).fit(X, Y), sgd(**options)
    monkeypatch.setattr(stochastic, "_SLICE_PRODUCTS", 500)
    for rows in np.split(np.arange(len(Y)), [1, 300, 1500]):
        stream.partial_fit(sp.csc_array(X[rows]), Y[rows], classes=[1, 0])
    np.testing.assert_allclose(weights_of(stream), weights_of(whole), atol=1e-10)


@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_a_loaded_model_goes_on_as_if_it_had_never_stopped(tmp_path, penalty):
    model = sgd(penalty=penalty, random_state=None).partial_fit(BLOBS[:2], KINDS[:2], [0, 1, 2])
    wm.save(model, tmp_path / "model.wm")
    first, second = (m.partial_fit(BLOBS, KINDS) for m in (model, wm.load(tmp_path / "model.wm")))
    assert np.array_equal(weights_of(first), weights_of(second))
    assert first.score(BLOBS, KINDS) > 0.95


def test_threads_change_nothing():
    one, two = (sgd(n_jobs=n).fit(X, np.arange(len(Y)) % 2 + Y) for n in (1, 2))
    assert np.array_equal(weights_of(one), weights_of(two))


@pytest.mark.parametrize("scale", [1e-6, 1e90])
def test_the_rate_follows_the_scale_of_the_data(scale):
    plain, scaled = (
        sgd("log_loss", alpha=1e-4 * s**2 * (scale < 1)).fit(X * s, Y) for s in (1, scale)
    )
    np.testing.assert_allclose(scaled.decision_function(X * scale), plain.decision_function(X))


def test_an_l1_penalty_leaves_exact_zeros():
    noise = np.random.default_rng(0).normal(size=(len(Y), 40))
    model = sgd(penalty="l1", alpha=0.05).fit(np.column_stack([2 * Y - 1, noise]), Y)
    assert model.coef_[0, 0] > 0.5
    assert np.mean(model.coef_ == 0) > 0.5


def test_the_intercept_is_free():
    model = sgd("log_loss", alpha=1e6, tol=None, max_iter=200).fit(X[:25], np.arange(25) >= 5)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.8, abs=0.01)


def test_rows_and_classes_of_weight_zero_are_absent():
    kept = KINDS > 0
    options = {"loss": "log_loss", "tol": None, "max_iter": 3}
    model, alone = (
        sgd(**options).fit(BLOBS, KINDS, kept),
        sgd(**options).fit(BLOBS[kept], KINDS[kept]),
    )
    probabilities = model.predict_proba(BLOBS)
    assert not probabilities[:, 0].any()
    np.testing.assert_allclose(probabilities[:, 1:], alone.predict_proba(BLOBS), atol=1e-12)


def test_class_weights_are_row_weights():
    by_class, by_row = sgd(class_weight={1: 5}).fit(X, Y), sgd().fit(X, Y, 1 + 4 * Y)
    assert np.array_equal(weights_of(by_class), weights_of(by_row))


def test_learning_goes_on_from_weights_that_the_user_sets():
    model = sgd(learning_rate="constant", eta0=1e-12).partial_fit(X, Y, [0, 1])
    model.coef_ = np.ones((1, 12))
    np.testing.assert_allclose(model.partial_fit(X, Y).coef_, 1, atol=1e-6)


def test_a_warm_start_goes_on():
    warm, cold = (
        sgd(warm_start=w, max_iter=2, tol=None).fit(X, Y).fit(X, Y) for w in (True, False)
    )
    assert (warm.t_, cold.t_) == (8001, 4001)


def test_a_warm_start_on_several_classes_goes_on_as_a_batch_does():
    model = sgd(warm_start=True, max_iter=1, tol=None)
    twin = sgd(max_iter=1, tol=None).fit(BLOBS, KINDS).partial_fit(BLOBS, KINDS)
    assert np.array_equal(weights_of(model.fit(BLOBS, KINDS).fit(BLOBS, KINDS)), weights_of(twin))


def test_a_class_that_comes_late_gets_no_intercept_unless_asked():
    model = sgd(fit_intercept=False).fit(BLOBS, KINDS, KINDS < 2)
    model.coef_ = model.coef_ / 2
    assert not model.partial_fit(BLOBS, KINDS).intercept_.any()


def test_the_adaptive_rate_beats_the_constant_one():
    fits = (sgd(learning_rate=r, eta0=1, average=False).fit(X, Y) for r in ("adaptive", "constant"))
    adaptive, constant = (objective(model, "hinge", 1e-4, 0, None) for model in fits)
    assert adaptive < 0.7 * constant


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"max_time": 1e-9}])
def test_a_limit_gives_a_warning_and_a_usable_model(limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = sgd(**limit).fit(BLOBS, KINDS)
    assert model.n_iter_ <= 2
    assert model.score(BLOBS, KINDS) > 0.9


@pytest.mark.parametrize(
    ("options", "batch", "cause"),
    [
        ({}, (X[:2], [0, 7]), "7, which is not among"),
        ({}, (X[:2], [0, 1], [0, 1, 2]), "cannot change"),
        ({}, (X[:2], [0]), "2 rows"),
        ({}, (X * 1e200, Y), "too large"),
        ({"class_weight": "balanced"}, (X, Y), "dict by label"),
        ({"average": "yes"}, (X, Y), "average"),
        ({"loss": "squared_hinge", "learning_rate": "constant", "eta0": 9}, (X, Y), "overflowed"),
    ],
)
def test_a_refused_batch_changes_nothing(options, batch, cause):
    model, twin = (sgd().partial_fit(X, Y, [0, 1]) for _ in range(2))
    with pytest.raises(wm.InputError, match=cause):
        model.set_params(**options).partial_fit(*batch)
    model.set_params(**twin.get_params())
    assert np.array_equal(weights_of(model.partial_fit(X, Y)), weights_of(twin.partial_fit(X, Y)))
