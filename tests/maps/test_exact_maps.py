import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.kernels.compute.layout import to_dense
from widemargin.maps.circle import cosines_and_sines

X = np.random.default_rng(0).normal(size=(30, 5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosines_and_sines_are_right_to_rounding(dtype):
    turns = np.linspace(-3, 3, 4004, dtype=dtype).reshape(4, -1)
    out = np.empty((4, 2001), dtype)
    cosines_and_sines(turns, out)
    angles = 2 * np.pi * (turns - np.rint(turns)).astype(np.float64)
    expected = np.hstack([np.cos(angles), np.sin(angles)])[:, :-1]
    assert np.abs(out - expected).max() < 8 * np.finfo(dtype).eps


def test_polar_coordinates():
    points = np.array([[3, 4], [-1, -0.0], [0, -2], [0, 0], [3e200, -4e200]])
    angle = np.arctan2(4, 3)
    expected = [[5, angle], [1, np.pi], [2, -np.pi / 2], [0, 0], [5e200, -angle]]
    np.testing.assert_allclose(wm.maps.PolarMap().fit_transform(points), expected)


def test_spherical_coordinates_lead_back_to_the_point():
    radius, angles = np.hsplit(wm.maps.PolarMap().fit_transform(X), [1])
    lengths = np.cumprod(np.hstack([radius, np.sin(angles)]), axis=1)
    np.testing.assert_allclose(lengths * np.hstack([np.cos(angles), np.ones((30, 1))]), X)


def test_rings_are_separable_in_polar_coordinates():
    rings, y = make_circles(100, noise=0.03, factor=0.5, random_state=0)
    assert make_pipeline(wm.maps.PolarMap(), wm.Ridge()).fit(rings, y).score(rings, y) > 0.9


def test_the_angle_map_gives_the_angular_kernel():
    features = wm.maps.AngleMap(360).fit_transform(np.degrees(X) + 720)
    np.testing.assert_allclose(features @ features.T, np.cos(X[:, None] - X).sum(axis=2))


def test_powers_come_in_blocks():
    model = wm.maps.PowerMap(3).fit([[2, -3]])
    assert model.transform([[2, -3]]).tolist() == [[1, 2, -3, 4, 9, 8, -27]]
    assert model.get_feature_names_out(["a", "b"])[:4].tolist() == ["1", "a", "b", "a^2"]
    without = wm.maps.PowerMap(include_bias=False).fit_transform(sp.csr_array([[2, 0]]))
    assert without.toarray().tolist() == [[2, 0, 4, 0]]


def test_only_cross_terms_solve_xor():
    corners, y = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]
    maps = (wm.maps.PowerMap(), wm.maps.PolynomialMap())
    scores = [make_pipeline(m, wm.Ridge(1e-6)).fit(corners, y).score(corners, y) for m in maps]
    assert scores == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("coef0", [0, 2.5])
@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_the_polynomial_map_gives_the_polynomial_kernel(form, degree, coef0):
    rows = X * (X > -0.3)
    rows[0] = 0
    model = wm.maps.PolynomialMap(degree, gamma=0.7, coef0=coef0)
    features = to_dense(model.fit_transform(form(rows)))
    expected = (0.7 * rows @ rows.T + coef0) ** degree
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-10)


def test_monomials_are_what_their_names_say():
    primes = {"a": 2, "b": 3, "c": 5}
    model = wm.maps.PolynomialMap(3).fit(np.ones((1, 3)))
    ones, values = model.transform([[1, 1, 1], list(primes.values())])
    names = model.get_feature_names_out(list(primes))
    expected = [eval(name.replace("^", "**").replace(" ", "*"), dict(primes)) for name in names]
    np.testing.assert_allclose(values / ones, expected)


def test_wide_sparse_rows_have_few_monomials():
    rows = sp.csr_array(([2.0, 3.0], [5, 59_999], [0, 2]), shape=(1, 60_000))
    features = wm.maps.PolynomialMap().fit_transform(rows)
    assert (features.nnz, features.indices[-1]) == (6, features.shape[1] - 1)
    with pytest.raises(wm.InputError, match="lower degree"):
        wm.maps.PolynomialMap(3).fit(rows)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", [wm.maps.PowerMap(), wm.maps.PolynomialMap()])
def test_an_overflow_names_its_row(model, form):
    with pytest.raises(wm.InputError, match=r"Row 1 .* overflows float32"):
        model.fit_transform(form(np.float32([[1, 2], [1e30, 0]])))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1000, 1), (0, 1e30), (0, 1e-30)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_to_given_prototypes(dtype, shift, scale):
    rows = (X * scale + shift).astype(dtype)
    distances = wm.maps.PrototypeDistanceMap(rows[:4]).fit_transform(rows)
    np.testing.assert_allclose(distances, cdist(rows, rows[:4]), rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_kmeans_prototypes_are_the_means_of_the_clusters(form):
    rows, y = make_blobs(90, centers=[[0, 0], [50, 0], [0, 50]], random_state=0)
    rows = np.insert(rows, 1, 0, axis=1)
    model = wm.maps.PrototypeDistanceMap(n_components=3, random_state=0).fit(form(rows))
    means = [rows[y == k].mean(axis=0) for k in range(3)]
    assert cdist(means, to_dense(model.prototypes_)).min(axis=1).max() < 1e-9
