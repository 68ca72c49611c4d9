"""Random features and Nystroem, against exact Gram matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import kernel_approximation
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.maps import Nystroem, RandomFourierFeatures

X = np.random.default_rng(0).random((200, 4))
GRAMS = {
    "rbf": rbf_kernel(X, gamma=2),
    "laplacian": np.exp(-2 * cdist(X, X, "cityblock")),
    "exponential": np.exp(-2 * cdist(X, X)),
    "exp_chi2": chi2_kernel(X, gamma=2),
}


def gram(model, rows=X):
    features = model.fit_transform(rows).astype(np.float64)
    return features @ features.T


def error(model, exact, rows=X):
    return np.sqrt(np.mean((gram(model, rows) - exact) ** 2))


@pytest.mark.parametrize("kernel", GRAMS)
@pytest.mark.parametrize("size", [64, 1024])
def test_random_features_err_by_the_root_of_their_number(kernel, size):
    """A cosine and sine pair has a variance of at most 1/2, so the error is under 1/sqrt(size)."""
    models = (
        RandomFourierFeatures(kernel, gamma=2, n_components=size, random_state=seed)
        for seed in range(8)
    )
    assert 0.7 < np.mean([error(model, GRAMS[kernel]) for model in models]) * size**0.5 < 1.1


def test_an_odd_number_of_random_features_is_unbiased():
    models = (RandomFourierFeatures(gamma=2, n_components=1, random_state=s) for s in range(600))
    mean = np.mean([gram(model, X[:4]) for model in models], axis=0)
    np.testing.assert_allclose(mean, GRAMS["rbf"][:4, :4], atol=0.12)


def test_random_features_are_what_their_attributes_say():
    model = RandomFourierFeatures(n_components=5, random_state=0).fit(X)
    angles = X @ model.random_weights_ + model.random_offset_
    expected = np.hstack([np.cos(angles), np.sin(angles)])[:, :5] * np.sqrt(2 / 5)
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-13)
    assert model.kernel_.gamma == pytest.approx(1 / (4 * X.var()))


@pytest.mark.parametrize("kind", [Nystroem, RandomFourierFeatures])
@pytest.mark.parametrize(("shift", "dtype"), [(1e8, np.float64), (1000, np.float32)])
def test_a_shift_changes_nothing_but_rounding(kind, shift, dtype):
    model = kind(gamma=2, n_components=50, random_state=0)
    assert error(model, gram(model), (X + shift).astype(dtype)) < 2e-4


@pytest.mark.parametrize("kind", [Nystroem, RandomFourierFeatures])
def test_a_search_reaches_the_kernels_parameters(kind):
    y = np.sin(6 * X[:, 0])
    pipeline = make_pipeline(kind(wm.kernels.RBF(), n_components=60, random_state=0), wm.Ridge())
    grid = {f"{kind.__name__.lower()}__kernel__gamma": [1e-6, 2.0, 1e6]}
    assert GridSearchCV(pipeline, grid, cv=2).fit(X, y).best_estimator_[0].kernel_.gamma == 2


@pytest.mark.filterwarnings("ignore:The kernel is not positive")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "chi2"},
        {"kernel": "laplacian", "kernel_params": {"gamma": 3}},
        {"kernel": "polynomial", "degree": 4, "coef0": 2},
        {"kernel": "sigmoid", "gamma": 1},
    ],
)
def test_nystroem_is_scikit_learns(options):
    ours, theirs = (
        kind(n_components=12, random_state=3, **options).fit(X)
        for kind in (Nystroem, kernel_approximation.Nystroem)
    )
    assert np.array_equal(ours.component_indices_, theirs.component_indices_)
    assert np.array_equal(ours.components_, theirs.components_)
    np.testing.assert_allclose(ours.normalization_, theirs.normalization_, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-8)


def test_nystroem_follows_the_spectrum_and_kmeans_helps():
    squares = np.linalg.eigvalsh(GRAMS["rbf"])[::-1] ** 2
    for size in (10, 30, 90):
        random, kmeans = (
            error(Nystroem(gamma=2, n_components=size, landmarks=how, random_state=0), GRAMS["rbf"])
            for how in ("random", "kmeans")
        )
        best = np.sqrt(squares[size:].sum()) / len(X)
        assert best < kmeans < random
        assert kmeans < 8 * best


@pytest.mark.parametrize(
    "kernel",
    [wm.kernels.Linear(), wm.kernels.RBF(1e-4), wm.kernels.RBF().on([0]) + wm.kernels.Angular()],
)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_landmarks_are_reproduced_though_their_matrix_is_singular(kernel, dtype, bound):
    rows = X.astype(dtype)
    model = Nystroem(kernel, landmarks=np.vstack([rows[:30], rows[:30]]))
    np.testing.assert_allclose(gram(model, rows)[:30], kernel(rows[:30], rows), atol=bound)


def test_nystroem_takes_a_function_of_objects():
    def shared_letters(A, B, scale):
        return scale * np.array([[len(set(a) & set(b)) for b in B] for a in A])

    words = ["wide", "margin", "kernel", "map", "dual"]
    model = Nystroem(shared_letters, kernel_params={"scale": 2}, n_components=5)
    np.testing.assert_allclose(gram(model, words), shared_letters(words, words, 2), atol=1e-12)
    assert len(model.get_feature_names_out()) == 5
    assert model.set_params(landmarks=("wide", "map")).fit_transform(words).shape == (5, 2)
    with pytest.raises(wm.InputError, match="array of numbers"):
        model.set_params(landmarks="kmeans", n_components=2).fit(words)


def test_nystroem_takes_a_precomputed_matrix():
    few = {"n_components": 20, "random_state": 0}
    features = Nystroem("precomputed", **few).fit(GRAMS["rbf"]).transform(GRAMS["rbf"][:7])
    np.testing.assert_allclose(features, Nystroem(gamma=2, **few).fit_transform(X)[:7], atol=1e-10)


def test_nystroem_warns_of_what_it_cannot_do():
    with pytest.warns(UserWarning, match="not positive semi-definite"):
        Nystroem("neg_chi2", n_components=5).fit(X)
    with pytest.warns(UserWarning, match="X has 200 rows"):
        assert Nystroem(n_components=300).fit_transform(X).shape == (200, 200)


def test_equal_rows_give_finite_features():
    for value in (0.0, 3.0):
        rows = np.full((20, 3), value)
        model = Nystroem("linear", landmarks="kmeans", n_components=4)
        np.testing.assert_allclose(gram(model, rows), rows @ rows.T)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_many_kmeans_landmarks_are_not_spent_on_equal_rows(form):
    rows = np.random.default_rng(0).random((2000, 5))
    rows[:1600] = 0
    model = Nystroem(landmarks="kmeans", n_components=200, random_state=0).fit(form(rows))
    centres = sp.csr_array(model.components_).toarray()
    assert len(np.unique(centres.round(9), axis=0)) == 200
