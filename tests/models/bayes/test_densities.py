"""Each density against an independent one, and each automatic choice against brute force."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity

import widemargin as wm
from widemargin.models.bayes import gaussians, histogram

X, Y = load_wine(return_X_y=True)
WEIGHTS = np.random.default_rng(0).uniform(1, 3, len(Y))


def chequerboard(count, seed):
    rows = np.random.default_rng(seed).uniform(0, 8, (count, 2))
    return rows, rows.astype(int).sum(axis=1) % 2


@pytest.mark.parametrize("shrinkage", [0, 0.3])
def test_full_gaussian_matches_scipy(shrinkage):
    model = wm.BayesClassifier(shrinkage=shrinkage).fit(X, Y, WEIGHTS)
    scatters = [np.cov(X[c == Y].T, aweights=WEIGHTS[c == Y], bias=True) for c in range(3)]
    within = np.diag(np.average(scatters, 0, np.bincount(Y, WEIGHTS)).diagonal())
    for c, found in enumerate(model.log_likelihood(X).T):
        mean = np.average(X[c == Y], 0, WEIGHTS[c == Y])
        covariance = (1 - shrinkage) * scatters[c] + shrinkage * within
        assert_allclose(found, multivariate_normal(mean, covariance).logpdf(X), atol=1e-6)


@pytest.mark.parametrize(
    ("covariance", "peer"),
    [("diagonal", GaussianNB(var_smoothing=0)), ("shared", LinearDiscriminantAnalysis("lsqr"))],
)
def test_simpler_gaussians_match_scikit_learn(covariance, peer):
    model = wm.BayesClassifier(covariance=covariance, shrinkage=0).fit(X, Y)
    assert_allclose(model.predict_proba(X), peer.fit(X, Y).predict_proba(X), atol=1e-8)


def test_the_determinant_decides():
    model = wm.BayesClassifier(shrinkage=0).fit([[-1], [1], [-3], [3]], [0, 0, 1, 1])
    assert_allclose(np.exp(model.log_likelihood([[0.5]])), [[0.352, 0.131]], atol=1e-3)


@pytest.mark.parametrize("diagonal", [True, False])
def test_leave_one_out_likelihood_matches_refitting(diagonal):
    rows, weights = np.random.default_rng(0).normal(size=(12, 4)), WEIGHTS[:12]

    def moments(kept):
        scatter = np.cov(rows[kept].T, aweights=weights[kept], bias=True)
        return np.average(rows[kept], 0, weights[kept]), scatter.diagonal() if diagonal else scatter

    mean, scatter = moments(np.arange(12))
    shares = weights / weights.sum()
    found = gaussians._held_out_losses(scatter, rows - mean, shares, shares)
    for (place, share), row in itertools.product(enumerate(gaussians._SHRINKAGES), range(12)):
        mean, scatter = moments(np.arange(12) != row)
        covariance = (1 - share) * scatter + share * (1 if diagonal else np.eye(4))
        expected = -2 * multivariate_normal(mean, covariance).logpdf(rows[row])
        assert_allclose(found[place, row] + 4 * np.log(2 * np.pi), expected)


def test_shrinkage_grows_as_rows_get_scarce():
    random = np.random.default_rng(0)
    rows, labels = (
        random.normal(size=(4000, 20)) @ random.normal(size=(20, 20)),
        np.arange(4000) % 2,
    )
    few, many = (wm.BayesClassifier().fit(rows[:n], labels[:n]).shrinkage_[0] for n in (44, 4000))
    assert few >= 0.01
    assert many <= 1e-4


@pytest.mark.parametrize("bandwidth", [1e-3, 30.0])  # too narrow to expand the distances, and not
def test_kde_matches_scikit_learn(bandwidth):
    model = wm.BayesClassifier("kde", bandwidth=bandwidth).fit(X, Y, WEIGHTS)
    for c in range(3):
        peer = KernelDensity(bandwidth=bandwidth, leaf_size=1000)
        peer.fit(X[c == Y], sample_weight=WEIGHTS[c == Y])
        queries = X + 0.3 * bandwidth
        found = model.log_likelihood(queries)[:, c]
        assert_allclose(found, peer.score_samples(queries), rtol=1e-12, atol=1e-6)


def test_kde_counts_the_prior_once():
    values = np.linspace(0, 1, 1000)[:, None]
    model = wm.BayesClassifier("kde", bandwidth=0.1).fit(values, np.arange(1000) % 10 == 0)
    assert_allclose(model.predict_proba([[0.5]]), [[0.9, 0.1]], atol=1e-6)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_bic_finds_the_sizes_and_the_density_matches_scipy(covariance):
    centres = np.array([[0, 0], [8, 0], [0, 8], [8, 8]]).repeat(300, axis=0)
    rows, labels = centres + np.random.default_rng(0).normal(size=(1200, 2)), np.arange(1200) >= 900
    model = wm.BayesClassifier("mixture", covariance=covariance).fit(rows, labels)
    assert model.n_components_.tolist() == [3, 1]
    mixture = model.mixtures_[0]
    parts = zip(mixture.means, mixture.covariances, strict=True)
    logs = np.column_stack([multivariate_normal(*part).logpdf(rows) for part in parts])
    assert_allclose(model.log_likelihood(rows)[:, 0], logsumexp(logs, 1, mixture.weights))
    assert_allclose(mixture.variances, 1, atol=0.25)


def test_a_barely_smoothed_histogram_is_numpys():
    rows, labels = np.random.default_rng(0).random((3000, 2)) ** 2, np.arange(3000) % 2
    edges = [np.linspace(column.min(), column.max(), 6) for column in rows.T]
    centres = np.array(list(itertools.product(*[(e[1:] + e[:-1]) / 2 for e in edges])))
    model = wm.BayesClassifier("histogram", bins=5, smoothing=1e-9)
    expected = np.histogramdd(rows[::2], edges, density=True)[0]
    assert_allclose(np.exp(model.fit(rows, labels).log_likelihood(centres)[:, 0]), expected.ravel())
    alone = [np.histogram(rows[::2, f], edges[f], density=True)[0] for f in range(2)]
    model.set_params(per_feature=True).fit(rows, labels)
    assert_allclose(np.exp(model.log_likelihood(centres)[:, 0]), np.outer(*alone).ravel())


@pytest.mark.parametrize(("width", "bins"), [(1, 7), (2, 16), (2, 11), (5, 3)])
def test_a_smoothed_histogram_adds_up_to_one_and_is_never_zero(width, bins):
    rows = np.random.default_rng(0).integers(0, bins, (12, width))
    rows[:2] = [[0], [bins - 1]]
    model = wm.BayesClassifier("histogram", bins=bins, smoothing=3).fit(rows, np.arange(12) % 2)
    masses = np.exp(model.log_likelihood(list(itertools.product(range(bins), repeat=width))))
    assert_allclose(masses.sum(axis=0), 1)
    assert masses.min() > 0


def test_the_table_of_all_cells_is_the_sparse_histogram(monkeypatch):
    model = wm.BayesClassifier("histogram", bins=11, smoothing=0.3)
    expected = model.fit(X[:, :3], Y, WEIGHTS).log_likelihood(X[:, :3] + 0.2)
    monkeypatch.setattr(histogram, "_MOST_TABULATED", 0)
    assert_allclose(model.fit(X[:, :3], Y, WEIGHTS).log_likelihood(X[:, :3] + 0.2), expected)


def test_an_empty_cell_goes_to_the_class_nearby():
    rows = np.r_[np.linspace(0, 1, 900), np.linspace(9, 10, 100)][:, None]
    model = wm.BayesClassifier("histogram", bins=64).fit(rows, rows[:, 0] > 5)
    assert model.predict([[-50], [2], [8], [50]]).tolist() == [False, False, True, True]


@pytest.mark.parametrize(("density", "choice"), [("histogram", "bins_"), ("kde", "bandwidth_")])
def test_copies_do_not_mislead_the_automatic_choice(density, choice):
    rows, labels = chequerboard(1500, 0)
    plain = wm.BayesClassifier(density).fit(rows, labels)
    copied = wm.BayesClassifier(density).fit(rows.repeat(5, axis=0), labels.repeat(5))
    assert_allclose(getattr(copied, choice), getattr(plain, choice))
    assert copied.score(*chequerboard(1000, 1)) > 0.85


@pytest.mark.parametrize("density", ["histogram", "kde"])
def test_repeats_of_discrete_values_are_evidence(density):
    values = np.arange(1000)[:, None] % 10
    assert wm.BayesClassifier(density).fit(values, values[:, 0] % 2).score(values, values % 2) == 1


@pytest.mark.parametrize("options", [{}, {"bins": 256}, {"per_feature": True}])
def test_bytes_are_classified_as_numbers_are(options):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (9000, 3), np.uint8)
    labels = np.array(["a", "b", "c"])[pixels.argmax(axis=1)]
    model = wm.BayesClassifier("histogram", **options).fit(pixels[:2000], labels[:2000])
    for priors in (None, [0, 1, 5]):
        model.set_params(priors=priors)
        for batch in (pixels[:5000], pixels[::-1]):
            assert_array_equal(model.predict(batch), model.predict(batch.astype(float)))


def test_a_joint_histogram_of_many_features_warns():
    with pytest.warns(UserWarning, match="per_feature=True"):
        wm.BayesClassifier("histogram").fit(X, Y)


@pytest.mark.parametrize("per_feature", [False, True])
def test_a_wild_value_does_not_put_all_other_rows_into_one_bin(per_feature):
    y = np.arange(400) % 2
    rows = np.random.default_rng(0).normal(size=(400, 2)) + 4 * y[:, None]
    rows[0], rows[1] = 1e6, -99999
    model = wm.BayesClassifier("histogram", per_feature=per_feature).fit(rows[:200], y[:200])
    assert model.score(rows[200:], y[200:]) > 0.95
