import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.auto.splits.copies import find_copies

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, np.float32])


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


@FORMS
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
    copies = find_copies(form(distinct[origins]))
    np.testing.assert_array_equal(copies[:, None] == copies, origins[:, None] == origins)


@FORMS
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
    assert find_copies(form(X)) is None


def test_one_copy_among_many_rows_is_found_whatever_its_gaps_and_signs_of_zero():
    X = np.random.default_rng(0).normal(size=(3000, 5))
    X[5, :2] = np.nan, 0.0
    X[900] = X[5]
    X[900, 1] = -0.0
    copies = find_copies(X)
    assert (copies[900], len(set(copies))) == (copies[5], 2999)
