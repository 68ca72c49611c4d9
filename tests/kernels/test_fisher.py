import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

import widemargin as wm
from widemargin.kernels import Fisher

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
Y = X[:, 0] * X[:, 1] > 0
WEIGHTS = np.array([0.3, 0.7])
MEANS, DEVIATIONS = RANDOM.normal(size=(2, 3)), RANDOM.uniform(0.5, 2, (2, 3))
KERNEL = Fisher(WEIGHTS, MEANS, DEVIATIONS**2)


def test_matches_numerical_gradients():
    def log_density(theta):
        means, deviations = theta.reshape(2, 2, 3)
        return logsumexp(norm.logpdf(X[:, None], means, deviations).sum(2), axis=1, b=WEIGHTS)

    theta = np.ravel([MEANS, DEVIATIONS])
    steps = 1e-5 * np.eye(len(theta))
    gradients = np.array([log_density(theta + h) - log_density(theta - h) for h in steps]).T / 2e-5
    information = np.ravel([factor * WEIGHTS[:, None] / DEVIATIONS**2 for factor in (1, 2)])
    assert_allclose(KERNEL.scores(X), gradients / np.sqrt(information), atol=1e-7)
    assert_allclose(KERNEL(X), gradients / information @ gradients.T, atol=1e-6)


def test_atypical_points_are_not_suppressed():
    assert_allclose(Fisher([1], [[0]], [[1]], means_only=True).diagonal([[1], [3]]), [1, 9])
    wide = Fisher([1], np.zeros((1, 2000)), np.ones((1, 2000)))  # p(x) underflows
    assert_allclose(wide(np.ones((1, 2000), np.float32)), [[2000]])


def test_sparse_rows_and_sparse_scores():
    kernel = Fisher(np.ones(8), 30 * np.eye(8), np.ones((8, 8)))
    rows = np.diag(np.arange(28.0, 36))[np.arange(20) % 8]
    scores = kernel.scores(rows)
    assert np.count_nonzero(scores) < 0.2 * scores.size
    for form in (np.array, sp.csr_array):
        assert_allclose(kernel(form(rows), rows[:5]), scores @ scores[:5].T)


def test_from_mixture():
    theirs = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
    assert Fisher.from_mixture(theirs) == Fisher(
        theirs.weights_, theirs.means_, theirs.covariances_
    )
    assert Fisher.from_mixture(theirs) != KERNEL
    round_ = GaussianMixture(3, covariance_type="spherical", random_state=0).fit(X)
    assert_array_equal(Fisher.from_mixture(round_).variances[:, 2], round_.covariances_)
    ours = wm.BayesClassifier("mixture", covariance="diagonal", n_components=2).fit(X, Y)
    assert_array_equal(Fisher.from_mixture(ours.mixtures_[0]).means, ours.mixtures_[0].means)
    for kind in ("full", "tied"):  # three components of three features: "tied" has the right shape
        with pytest.raises(wm.InputError, match="diagonal"):
            Fisher.from_mixture(GaussianMixture(3, covariance_type=kind, random_state=0).fit(X))
    with pytest.raises(wm.InputError, match="fitted"):
        Fisher.from_mixture(GaussianMixture())


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda kernel: wm.SVC(kernel=kernel, tol=1e-8), "decision_function"),
        (lambda kernel: wm.KernelRidge(kernel=kernel), "predict"),
        (lambda kernel: wm.KernelNeighborsRegressor(kernel=kernel), "predict"),
    ],
)
def test_is_the_linear_kernel_on_its_scores_in_a_model(make, method):
    found = getattr(make(KERNEL).fit(X, Y), method)(X + 0.1)
    linear = make("linear").fit(KERNEL.scores(X), Y)
    assert_allclose(found, getattr(linear, method)(KERNEL.scores(X + 0.1)), atol=1e-5)


def test_composes_and_saves(tmp_path):
    rows, kernel = np.hstack([X, X]), 2 * KERNEL.on([3, 4, 5]) + wm.kernels.RBF()
    assert_allclose(kernel(rows), 2 * KERNEL(X) + wm.kernels.RBF()(rows))
    model = wm.SVC(kernel=kernel).fit(rows, Y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert loaded.kernel == kernel
    assert_array_equal(loaded.decision_function(rows), model.decision_function(rows))


def test_bad_input_is_named():
    for kernel in (KERNEL, KERNEL.on([0, 1])):
        with pytest.raises(wm.InputError, match="3 features, but the data has 2"):
            kernel(X[:, :2])
    with pytest.raises(wm.InputError, match="above 0"):
        Fisher([1], [[0]], [[0]])
    with pytest.raises(wm.InputError, match="shape"):
        Fisher([1], [0], [1])
