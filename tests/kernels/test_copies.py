"""Copies of a row, against rows that coincide by chance."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import PolynomialFeatures, scale

from widemargin.kernels.copies import find_copies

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
