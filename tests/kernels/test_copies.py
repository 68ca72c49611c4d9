"""Copies of a row, against rows that coincide by chance."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import PolynomialFeatures, scale

from widemargin.kernels.copies import beyond_chance, find_copies
from widemargin.kernels.equal_rows import first_equals

RANDOM = np.random.default_rng(0)
FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])


def bits(rows, columns):
    return RANDOM.integers(2, size=(rows, columns))


def one_hot(rows, *levels):
    return np.hstack([np.eye(count)[RANDOM.integers(count, size=rows)] for count in levels])


COPIED = {
    "measurements": RANDOM.normal(size=(30, 2)),
    "one-measurement": RANDOM.normal(size=(100, 1)),
    "timestamps": np.column_stack([np.full(100, 1.7e9), RANDOM.normal(size=100)]),
    "ten-bits": bits(150, 10),
    "words": 1.0 * (RANDOM.random((40, 300)) < 0.03),
    "categories": one_hot(100, 5, 8, 4, 6),
}
BY_CHANCE = {
    "three-bits": bits(40, 3),
    "ten-bits": bits(1500, 10),
    "products-of-bits": PolynomialFeatures().fit_transform(bits(300, 3)),
    "ratings": RANDOM.integers(1, 6, size=(600, 3)),
    "rare-events": 1 * (RANDOM.random((1000, 12)) < 0.1),
    "scaled-categories": scale(one_hot(600, 2, 3, 4, 2, 3)),
    "one-category": one_hot(400, 100),
}


@FORMS
@pytest.mark.parametrize("X", COPIED.values(), ids=COPIED)
def test_each_copy_is_given_the_first_with_weight(X, form):
    X, weights, seen = np.tile(X, (4, 1)), np.arange(4 * len(X)) >= 3, {}
    expected = [seen.setdefault(tuple(X[i]), i) if weights[i] else i for i in range(len(X))]
    np.testing.assert_array_equal(find_copies(form(X), weights), expected)


@FORMS
@pytest.mark.parametrize("X", BY_CHANCE.values(), ids=BY_CHANCE)
def test_rows_of_few_possible_patterns_are_no_copies(X, form):
    np.testing.assert_array_equal(find_copies(form(X), np.ones(len(X))), np.arange(len(X)))


def test_objects_need_not_be_hashable_or_picklable():
    items = [{"a": 1}, "b", lambda: 0, {"a": 1}, lambda: 0, "b"]
    assert find_copies(items, np.ones(6)).tolist() == [0, 1, 2, 0, 4, 1]


MATRICES = pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, np.float32])


def copies_in(X):
    rows = np.arange(X.shape[0])
    return beyond_chance(X, first_equals(X, rows), rows)


def draws(kind, rows, width, random):
    if kind == "real":
        return random.normal(size=(rows, width))
    if kind == "one-hot":
        return np.eye(4)[random.integers(0, 4, (rows, width))].reshape(rows, -1)
    if kind == "related":
        return 1.0 * (random.normal(size=(rows, 1)) + 0.4 * random.normal(size=(rows, width)) > 0)
    if kind == "skewed":
        return 1.0 * (random.random((rows, width)) < 0.1)
    return 1.0 * random.integers(0, kind, (rows, width))


@MATRICES
@pytest.mark.parametrize(
    ("kind", "rows", "width", "times"),
    [
        ("real", 200, 10, 3),
        ("real", 5, 10, 4),
        ("real", 30, 3, 50),
        ("real", 100, 1, 2),
        (2, 100, 24, 2),
        (10, 300, 5, 3),
    ],
)
def test_copies_are_found_at_any_size_and_share(form, kind, rows, width, times):
    random = np.random.default_rng(0)
    distinct = np.unique(draws(kind, rows, width, random), axis=0)
    origins = random.permutation(np.arange(len(distinct)).repeat(times))
    copies = copies_in(form(distinct[origins]))
    np.testing.assert_array_equal(copies[:, None] == copies, origins[:, None] == origins)


@MATRICES
@pytest.mark.parametrize(
    ("kind", "rows", "width"),
    [
        (2, 400, 3),
        (2, 20, 3),
        (2, 800, 8),
        (30, 100, 1),
        (30, 1000, 2),
        ("one-hot", 100, 3),
        ("related", 3000, 12),
        ("skewed", 2000, 10),
    ],
)
def test_rows_that_are_equal_by_chance_are_no_copies(form, kind, rows, width):
    X = draws(kind, rows, width, np.random.default_rng(0))
    assert len(np.unique(X, axis=0)) < rows
    assert (copies_in(form(X)) == np.arange(rows)).all()


def test_one_copy_among_many_rows_is_found_whatever_its_gaps_and_signs_of_zero():
    X = np.random.default_rng(0).normal(size=(3000, 5))
    X[5, :2] = np.nan, 0.0
    X[900] = X[5]
    X[900, 1] = -0.0
    copies = copies_in(X)
    assert (copies[900], len(set(copies))) == (copies[5], 2999)
