import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, log_softmax
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.protocol.state import SavedState
from widemargin.solvers.perceptron.network import Network
from widemargin.solvers.perceptron.steps import Adam, Moments, Stepper

pytestmark = pytest.mark.filterwarnings("ignore:.*(still improving|Maximum iterations)")

RANDOM = np.random.default_rng(0)
Y = np.arange(120) % 3
X = (RANDOM.normal(size=(120, 5)) + 2 * np.eye(5)[Y]).astype(np.float32)
WEIGHTS = RANDOM.uniform(0.5, 2, 120)
NAIVE = {"relu": lambda z: z.clip(0), "tanh": np.tanh, "logistic": expit, "identity": lambda z: z}


def mlp(**parameters):
    defaults = {"hidden_layer_sizes": (8,), "max_iter": 30, "learning_rate_init": 0.02}
    return wm.MLPClassifier(**defaults | {"random_state": 0} | parameters)


@pytest.mark.parametrize("activation", NAIVE)
@pytest.mark.parametrize(("outputs", "form"), [(1, np.asarray), (3, sp.csr_array)])
def test_gradients_match_finite_differences(activation, outputs, form):
    codes, shares, penalty = Y % max(outputs, 2), WEIGHTS / WEIGHTS.sum(), 0.1
    network = Network.random([5, 4, 3, outputs], activation, np.random.default_rng(1))
    exact, moments = network.copy(np.float64), Moments(network)

    def objective():
        z = X @ exact.weights[0] + exact.biases[0]
        for weights, bias in zip(exact.weights[1:], exact.biases[1:], strict=True):
            z = NAIVE[activation](z) @ weights + bias
        logs = log_softmax(np.hstack([0 * z, z]) if outputs == 1 else z, axis=1)
        squares = sum(np.square(weights).sum() for weights in exact.weights)
        return penalty / 2 * squares - shares @ logs[np.arange(120), codes]

    rule = Adam(rate=0.01, beta_1=0, beta_2=0.9, epsilon=1e-8)  # the first moment is the gradient
    loss = Stepper(network, moments, 120, 1).step(
        form(X), np.arange(120), codes, shares, penalty, rule
    )
    assert loss == pytest.approx(objective(), rel=1e-6)
    for array, (gradient, _) in zip(exact.weights + exact.biases, moments.arrays, strict=True):
        for place in np.ndindex(array.shape):
            array[place] += 1e-7
            above = objective()
            array[place] -= 2e-7
            assert gradient[place] == pytest.approx((above - objective()) / 2e-7, abs=1e-6)
            array[place] += 1e-7


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (2, {}),
        (3, {}),
        (2, {"solver": "sgd", "learning_rate": "adaptive"}),
        (3, {"solver": "sgd", "momentum": 0.5, "nesterovs_momentum": False}),
        (3, {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.1}),
    ],
)
def test_it_takes_scikit_learns_steps_and_stops_where_that_does(count, options):
    options = options | {"batch_size": 50, "shuffle": False, "alpha": 0.1, "tol": 0.02}
    options |= {"random_state": 0}
    ours, peer = (
        library.MLPClassifier((8, 6), learning_rate_init=0.02, **options).fit(X, Y % count)
        for library in (wm, neural_network)
    )
    np.testing.assert_allclose(ours.loss_curve_, peer.loss_curve_, rtol=1e-3)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-3)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(peer, name)


@pytest.mark.parametrize(("count", "form"), [(2, np.asarray), (3, sp.csr_array)])
def test_lbfgs_reaches_scikit_learns_optimum_on_any_number_of_threads(count, form):
    rows, y = np.tile(X, (5, 1)).astype(float), np.tile(Y, 5) % count
    weights = np.tile(np.rint(2 * WEIGHTS), 5)
    copies = np.repeat(np.arange(len(y)), weights.astype(int))  # scikit-learn 1.6 takes no weights
    options = {"solver": "lbfgs", "alpha": 40, "tol": 1e-5, "max_iter": 999, "random_state": 0}
    peer = neural_network.MLPClassifier(3, "tanh", **options).fit(rows[copies], y[copies])
    one, two = (
        wm.MLPClassifier(3, "tanh", n_jobs=n, **options).fit(form(rows), y, weights) for n in (1, 2)
    )
    assert one.loss_ == pytest.approx(peer.loss_, rel=1e-5)
    np.testing.assert_allclose(one.predict_proba(rows), peer.predict_proba(rows), atol=1e-2)
    np.testing.assert_array_equal(one.coefs_[0], two.coefs_[0])


def test_lbfgs_keeps_its_limits_and_gives_way_to_adam_where_batches_are_needed():
    for name, value in (("max_iter", 2), ("max_fun", 2), ("max_time", 1e-9)):
        with pytest.warns(ConvergenceWarning, match=name):
            assert mlp(solver="lbfgs", **{name: value}).fit(X, Y).n_iter_ <= 2
    hinted, plain = (mlp(solver=name, early_stopping=True).fit(X, Y) for name in ("lbfgs", "adam"))
    assert hinted.loss_curve_ == plain.loss_curve_
    assert mlp(solver="lbfgs").fit(X, Y).partial_fit(X, Y).score(X, Y) > 0.8


def test_tiles_threads_and_sparse_rows_change_nothing():
    wide = np.random.default_rng(0).random((400, 700), np.float32)
    wide[wide < 0.9], y = 0, np.arange(400) % 3
    options = {"hidden_layer_sizes": 200, "max_iter": 2, "shuffle": False, "random_state": 0}
    one, three = (wm.MLPClassifier(n_jobs=n, **options).fit(wide, y) for n in (1, 3))
    np.testing.assert_array_equal(one.coefs_[0], three.coefs_[0])
    for other in (
        wm.MLPClassifier(**options).fit(sp.coo_array(wide), y),
        neural_network.MLPClassifier(**options).fit(wide, y),
    ):
        found = other.predict_proba(sp.csc_array(wide))
        np.testing.assert_allclose(found, one.predict_proba(wide), atol=1e-3)


def test_weights_are_repeats_within_one_batch_and_class_weights_are_row_weights():
    counts = np.arange(120) % 4
    repeated = mlp(alpha=1, batch_size=999).fit(X.repeat(counts, 0), Y.repeat(counts))
    weighted = mlp(alpha=1, batch_size=999).fit(X, Y, counts)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-4)
    by_class, by_row = mlp(class_weight={1: 2}).fit(X, Y), mlp().fit(X, Y, 1 + (Y == 1))
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))
    np.testing.assert_allclose(by_class.class_prior_, [0.25, 0.5, 0.25])


@pytest.mark.parametrize("count", [3, 4])
def test_a_class_of_zero_weight_has_probability_zero_until_it_gets_some(count):
    y = np.where(np.arange(120) < 90, Y, count - 1)
    model = mlp(warm_start=True).fit(X, y, y > 0)
    alone = mlp().fit(X[y > 0], y[y > 0]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), np.insert(alone, 0, 0, 1), atol=1e-6)
    assert (model.fit(X, y).predict(X) == 0).any()
    assert not model.fit(X, y, y != 1).predict_proba(X)[:, 1].any()


def test_early_stopping_keeps_the_best_epoch():
    model = mlp(early_stopping=True, validation_fraction=0.3, max_iter=200).fit(X, Y)
    best = int(np.argmax(model.validation_scores_)) + 1
    assert (model.n_iter_, model.t_) == (best + 11, 84 * model.n_iter_)
    shorter = mlp(early_stopping=True, validation_fraction=0.3, max_iter=best).fit(X, Y)
    np.testing.assert_array_equal(shorter.predict_proba(X), model.predict_proba(X))
    with pytest.raises(wm.InputError, match="leaves none"):
        model.fit(X[:3], Y[:3])


def test_batches_and_warm_starts_go_on_as_one_fit_would():
    whole, stream = mlp(shuffle=False, max_iter=4).fit(X, Y), mlp(shuffle=False)
    for _ in range(4):
        stream.partial_fit(X, Y, classes=[0, 1, 2])
    warm = mlp(shuffle=False, max_iter=2, warm_start=True).fit(X, Y).fit(X, Y)
    assert whole.loss_curve_ == stream.loss_curve_ == warm.loss_curve_


def test_an_adaptive_rate_goes_on_to_a_lower_loss():
    options = {
        "learning_rate_init": 0.3,
        "batch_size": 30,
        "max_iter": 500,
        "alpha": 1,
        "tol": 1e-3,
    }
    constant, adaptive = (
        mlp(learning_rate=r, **options).fit(X, Y) for r in ("constant", "adaptive")
    )
    assert adaptive.loss_ < constant.best_loss_


def test_dead_units_leave_no_denormal_numbers():
    rows = np.hstack([X, np.zeros((120, 1), np.float32)])
    options = {"batch_size": 10, "max_iter": 150, "n_iter_no_change": np.inf, "warm_start": True}
    model = mlp(alpha=0.01, **options).fit(rows, Y)
    for array in model.coefs_ + model._moments.arrays:
        assert np.abs(array[array != 0]).min() > np.finfo(np.float32).tiny


def test_limits_warn_and_leave_a_usable_model():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert mlp(max_iter=2).fit(X, Y).n_iter_ == 2
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = mlp(max_time=1e-9, batch_size=10).fit(X, Y)
    assert model.t_ == 10
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("size", [1e30, 1e90])
def test_extreme_magnitudes_are_a_prompt_error_that_leaves_the_model_alone(size, solver):
    model = mlp(solver=solver, warm_start=True).fit(X, Y)
    expected = model.predict_proba(X)
    with pytest.raises(wm.InputError, match="Scale the features"):
        model.fit(size * X.astype(float), Y)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_equal_rows_give_the_class_frequencies():
    model = mlp(max_iter=300, tol=0).fit(np.ones((50, 2)), np.arange(50) < 20)
    np.testing.assert_allclose(model.predict_proba([[1, 1]]), [[0.6, 0.4]], atol=0.01)


def test_a_huge_feature_index_is_refused_before_any_allocation():
    rows = sp.csr_array(([1.0, 1.0], [0, 5 * 10**9], [0, 1, 2]))
    with pytest.raises(wm.InputError, match="GB"):
        wm.MLPClassifier().fit(rows, [0, 1])


@pytest.mark.parametrize(
    "parameters",
    [{"hidden_layer_sizes": (3, 0)}, {"activation": "gelu"}, {"batch_size": 0}, {"beta_2": 1}],
)
def test_bad_parameters_are_refused_by_name(parameters):
    with pytest.raises(wm.InputError, match=next(iter(parameters))):
        mlp(**parameters).fit(X, Y)


def test_it_saves_and_loads_and_refuses_layers_that_do_not_fit(tmp_path):
    model = mlp(hidden_layer_sizes=(6, 4), activation="tanh").fit(X, Y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.partial_fit(X, Y).loss_curve_ == model.partial_fit(X, Y).loss_curve_
    state = model._export_state()
    for layers in ([], state["layers"][:2], state["layers"][::-1], [7]):
        with pytest.raises(wm.ModelFileError):
            loaded._import_state(SavedState(state | {"layers": layers}))


def test_estimator_checks():
    reason = "float32 sums over rows in another order differ by more than 1e-7"
    expected = {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }
    model = mlp(max_iter=12, learning_rate_init=0.05)
    check_estimator(model, expected_failed_checks=expected, on_skip=None)
