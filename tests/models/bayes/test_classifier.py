import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin.protocol.state import SavedState

X, Y = load_iris(return_X_y=True)
KINDS = [
    {},
    {"covariance": "diagonal"},
    {"covariance": "shared"},
    {"density": "histogram"},
    {"density": "histogram", "per_feature": True},
    {"density": "kde"},
    {"density": "mixture"},
    {"density": "mixture", "covariance": "diagonal", "n_components": 2},
]


@pytest.fixture(params=KINDS, ids=lambda kind: "-".join(map(str, kind.values())) or "full")
def model(request):
    return wm.BayesClassifier(**request.param)


@pytest.mark.filterwarnings("ignore:A joint histogram")
@parametrize_with_checks(
    [wm.BayesClassifier(d) for d in ("gaussian", "histogram", "kde", "mixture")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_sun_wins_by_likelihood_and_never_under_a_prior_of_zero(model):
    colours = {"floor": [40, 140, 50], "goal": [200, 200, 40], "ball": [230, 120, 30]}
    colours["sun"] = [230, 150, 60]
    labels = np.repeat(list(colours), 300)
    noise = np.random.default_rng(0).normal(0, 6, (1200, 3))
    pixels = np.repeat(list(colours.values()), 300, axis=0) + noise
    assert model.set_params(priors="uniform").fit(pixels, labels).predict([colours["sun"]]) == "sun"
    model.set_params(priors={"floor": 0.6, "goal": 0.3, "ball": 0.1, "sun": 0})
    assert model.density == "histogram" or model.predict([colours["sun"]]) == "ball"
    assert "sun" not in model.predict(pixels)
    assert not model.predict_proba(pixels)[:, 3].any()
    assert_allclose(model.class_prior_, [0.1, 0.6, 0.3, 0])


def test_priors_are_those_of_the_cost_wrapper(model):
    wrapped = wm.CostSensitiveClassifier(model, priors=[1, 0, 3]).fit(X[20:], Y[20:])
    model.set_params(priors=[1, 0, 3]).fit(X[20:], Y[20:])
    assert_allclose(wrapped.predict_proba(X), model.predict_proba(X), atol=1e-12)


def test_class_weights_multiply_the_frequencies():
    model = wm.BayesClassifier(class_weight={0: 2, 2: 0}).fit(X, Y)
    assert_allclose(model.class_prior_, [2 / 3, 1 / 3, 0])


def test_a_class_of_zero_weight_is_as_if_absent(model):
    alone = model.fit(X[50:], Y[50:]).predict_proba(X)
    model.set_params(priors="uniform").fit(X, Y, Y > 0)
    assert model.classes_.tolist() == [0, 1, 2]
    assert_allclose(model.predict_proba(X), np.column_stack([np.zeros(150), alone]))


def test_weights_are_repeats_in_any_order(model):
    times = np.arange(150) % 4
    weighted = model.fit(X, Y, times).log_likelihood(X)
    model.fit(X.repeat(times, axis=0)[::-1], Y.repeat(times)[::-1])
    assert_array_equal(model.log_likelihood(X), weighted)


def test_units_origin_threads_and_storage_change_nothing(model):
    rows = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    expected = model.set_params(n_jobs=1).fit(rows, Y).predict_proba(rows)
    model.set_params(n_jobs=3).fit(sp.csc_array(rows), Y)
    assert_array_equal(model.predict_proba(sp.coo_array(rows)), expected)
    for moved in (rows * [1e-90, 1, 1e3, 1e90], rows + 1e8):
        assert_allclose(model.fit(moved, Y).predict_proba(moved), expected, atol=1e-4)


def test_singular_covariances_give_finite_probabilities(model):
    rows = np.column_stack([np.where(Y == 0, 0.1, X[:, 0]), X[:, 2:], X[:, 3], np.full(150, 7)])
    assert model.fit(rows, Y).score(rows, Y) > 0.9
    assert model.features_used_.tolist() == [0, 1, 2, 3]
    for queries in (rows + 1, rows * 1e300):
        assert np.isfinite(model.log_likelihood(queries)).all()
        assert_allclose(model.predict_proba(queries).sum(axis=1), 1)


@pytest.mark.parametrize("size", [1, 3])
def test_tiny_classes(model, size):
    rows = np.r_[np.arange(size), 10 + np.arange(size)][:, None]
    chances = model.fit(rows, np.repeat([0, 1], size)).predict_proba(rows)[:, 1]
    assert chances[:size].max() < 0.5 < chances[size:].min()


def test_rows_that_say_nothing_give_the_priors(model):
    assert_allclose(
        model.fit(np.ones((4, 2)), [0, 1, 1, 1]).predict_proba([[5, 1]]), [[0.25, 0.75]]
    )
    model.fit(np.vstack([X, X]), np.repeat([0, 1], 150))
    assert_allclose(model.predict_proba(X), 0.5)


def test_saves_and_loads(model, tmp_path):
    wm.save(model.set_params(priors={0: 1, 1: 2, 2: 3}).fit(X, Y, Y > 0), tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert_array_equal(loaded.predict_joint_log_proba(X), model.predict_joint_log_proba(X))


@pytest.mark.parametrize(
    ("density", "path", "value"),
    [
        ("gaussian", ["features_used"], np.array([0, 1, 2, 4])),
        ("gaussian", ["class_count"], np.array([0.0, 1, 1])),
        ("gaussian", ["gaussians", "mixtures", 0, "covariances"], -np.ones((1, 4))),
        ("histogram", ["histogram", "bins"], 1),
        ("histogram", ["histogram", "high"], np.zeros(4)),
        ("kde", ["kde", "sizes"], np.array([1, 1, 1])),
        ("kde", ["kde", "bandwidth"], np.zeros(4)),
    ],
)
def test_a_damaged_state_is_refused(density, path, value):
    model = wm.BayesClassifier(density).fit(X, Y)
    state = holder = model._export_state()
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    with pytest.raises(wm.ModelFileError):
        model._import_state(SavedState(state))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 3}, "needs density='mixture'"),
        ({"density": "kde", "per_feature": True}, "needs density='histogram'"),
        ({"density": "mixture", "covariance": "shared"}, "not 'shared'"),
        ({"density": "histogram", "bins": 0}, "bins must be 'auto' or a whole number"),
        ({"density": "kde", "bandwidth": [1, 2]}, "each of the 4 features"),
        ({"priors": {0: 1, 1: 1}}, "no value for class 2"),
        ({"priors": "uniform", "class_weight": "balanced"}, "give one"),
        ({"shrinkage": 0}, "singular"),
    ],
)
def test_bad_parameters_are_named(options, message):
    model = wm.BayesClassifier(**options)
    with pytest.raises(wm.InputError, match=message):
        model.fit(X * (Y > 0)[:, None], Y)
    assert not hasattr(model, "classes_")


def test_a_range_whose_square_overflows_is_refused():
    with pytest.raises(wm.InputError, match=r"Feature 1 .* Scale it"):
        wm.BayesClassifier().fit(X * [1, 1e200, 1, 1], Y)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_stopping_early_warns(limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = wm.BayesClassifier("mixture", n_components=2, **limit).fit(X, Y)
    assert model.n_iter_ == 1
