import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.solvers.mixture.em import fit_mixture
from widemargin.solvers.mixture.model import Mixture
from widemargin.solvers.solution import Stop

# Diagonal; full and expanded; full and too wide to expand.
SHAPES = pytest.mark.parametrize(("width", "diagonal"), [(5, True), (3, False), (35, False)])


def blobs(count, width, spread=2.0):
    random = np.random.default_rng(0)
    centres = random.normal(size=(3, width)) * spread / np.sqrt(width)
    X = centres[np.arange(count) % 3] + random.normal(size=(count, width))
    return X @ (np.eye(width) + random.normal(size=(width, width)) / width)


def log_joints(mixture, X):
    parts = zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts])


@SHAPES
def test_densities_and_posteriors_match_scipy(width, diagonal):
    X = blobs(700, width)
    mixture = fit_mixture(X, 3, diagonal=diagonal).mixture
    expected = log_joints(mixture, X)
    assert_allclose(mixture.log_density(X), logsumexp(expected, axis=1), atol=1e-9)
    assert_allclose(mixture.posteriors(X), softmax(expected, axis=1), atol=1e-9)
    assert_allclose(mixture.posteriors(X, 2, np.float32), softmax(expected, axis=1), atol=1e-4)


@SHAPES
def test_steps_match_scikit_learn(width, diagonal):
    X = blobs(700, width)
    start = fit_mixture(X, 3, diagonal=diagonal, max_iter=0).mixture
    ours = fit_mixture(X, start, extra_variance=0.01, tol=0, max_iter=5)
    peer = GaussianMixture(
        3,
        covariance_type="diag" if diagonal else "full",
        tol=0,
        reg_covar=0.01,
        max_iter=5,
        init_params="random",
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=1 / start.covariances if diagonal else np.linalg.inv(start.covariances),
    )
    with warnings.catch_warnings(action="ignore"):
        peer.fit(X)
    assert ours.stop is Stop.ITERATION_LIMIT
    assert_allclose(ours.mixture.means, peer.means_, atol=1e-9)
    assert_allclose(ours.mixture.covariances, peer.covariances_, atol=1e-9)
    assert_allclose(ours.log_likelihoods[-1], peer.lower_bound_, atol=1e-9)
    bic = ours.mixture.n_parameters * np.log(len(X)) - 2 * ours.mixture.log_density(X).sum()
    assert_allclose(bic, peer.bic(X))


@SHAPES
def test_likelihood_never_falls(width, diagonal):
    weights = np.random.default_rng(1).uniform(0, 2, 900)
    fit = fit_mixture(
        blobs(900, width), 4, weights, diagonal=diagonal, extra_variance=0, tol=0, max_iter=30
    )
    gains = np.diff(fit.log_likelihoods)
    assert gains.min() > -1e-12
    assert gains.sum() > 0.01


def test_weights_are_repeats():
    X, times = blobs(300, 3), np.arange(300) % 4
    X[times == 0] = 1e200
    start = fit_mixture(X, 3, times, diagonal=False, max_iter=0).mixture
    weighted = fit_mixture(X, start, times)
    repeated = fit_mixture(X.repeat(times, axis=0), start)
    assert_allclose(weighted.log_likelihoods, repeated.log_likelihoods)
    assert_allclose(weighted.mixture.covariances, repeated.mixture.covariances)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_change_nothing_and_a_shift_only_moves_the_means(dtype):
    X = blobs(20_000, 5)
    one, three = (fit_mixture(X, 4, dtype=dtype, threads=n).mixture for n in (1, 3))
    assert_array_equal(one.covariances, three.covariances)
    far = fit_mixture(X + 1e8, 4, dtype=dtype).mixture
    assert_allclose(far.log_density(X + 1e8, dtype=dtype), one.log_density(X), atol=1e-3)


@pytest.mark.parametrize(("diagonal", "gap"), list(itertools.product([True, False], [1e3, 1e7])))
def test_narrow_distant_components_keep_their_accuracy(diagonal, gap):
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[200:] += gap
    fit = fit_mixture(X, 2, diagonal=diagonal, extra_variance=0, dtype=np.float32)
    variances = fit.mixture.variances[np.argsort(fit.mixture.means[:, 0])]
    assert_allclose(variances, [X[:200].var(axis=0), X[200:].var(axis=0)], rtol=1e-6)
    expected = logsumexp(log_joints(fit.mixture, X), axis=1)
    assert_allclose(fit.mixture.log_density(X, dtype=np.float32), expected, atol=1e-6)


def test_seeding_finds_every_separate_cluster():
    grid = 20.0 * np.array(list(itertools.product(range(4), repeat=2)))
    X = grid.repeat(500, axis=0) + np.random.default_rng(0).normal(size=(8000, 2))
    assert_allclose(fit_mixture(X, 16).mixture.weights, 1 / 16, atol=1e-3)


@pytest.mark.parametrize("diagonal", [True, False])
def test_fewer_distinct_rows_than_components(diagonal):
    X = np.array([[0.0, 5.0], [1.0, 5.0]]).repeat(10, axis=0)
    mixture = fit_mixture(X, 5, diagonal=diagonal, dtype=np.float32).mixture
    assert np.isfinite(mixture.log_density(np.array([[0, 5], [1e300, -1e300]]))).all()
    with pytest.raises(InputError, match="collapsed"):
        fit_mixture(X, 5, diagonal=diagonal, extra_variance=0)


def test_time_limit():
    fit = fit_mixture(blobs(300, 3), 3, monitor=Monitor(deadline=0))
    assert (fit.stop, len(fit.log_likelihoods)) == (Stop.TIME_LIMIT, 1)


@pytest.mark.parametrize(
    "arrays",
    [
        ([1], [[0, 0]], [[1]]),
        ([0.5], [[0]], [[1]]),
        ([1], [[0]], [[0]]),
        ([1], [[np.nan]], [[1]]),
        ([1], [[0, 0]], [[[1, 2], [2, 1]]]),
    ],
)
def test_what_is_not_a_mixture_is_refused(arrays):
    with pytest.raises(ValueError, match=r"mixture|positive"):
        Mixture(*arrays)
