import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin.solvers.numerics import lapack


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize("sides", [1, 3])
def test_a_gram_matrix_is_summed_factorised_and_solved(dtype, size, sides, monkeypatch):
    monkeypatch.setattr(lapack, "_PANEL", 0)
    rows = np.random.default_rng(0).normal(size=(3 * size, size)).astype(dtype)
    matrix = np.eye(size, dtype=dtype)
    lapack.add_gram(matrix, rows)
    lapack.add_gram(matrix, rows[:size], -1.0)
    assert lapack.factorise(matrix)
    expected = np.linalg.solve(np.eye(size) + rows[size:].T @ rows[size:], rows[:sides].T).T
    assert_allclose(lapack.solve(matrix, rows[:sides]), expected, atol=1e-5)
    assert not lapack.factorise(np.diag(np.arange(size, dtype=dtype)[::-1]))


def test_a_strided_matrix_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        lapack.add_gram(np.eye(200), np.ones((200, 400))[:, ::2])


def test_jitter_is_added_only_where_it_is_needed_and_cannot_hide_a_negative_eigenvalue():
    assert lapack.jittered_factor(np.eye(3) + 1)[1] == 0
    singular = np.ones((3, 3))
    factor, jitter = lapack.jittered_factor(singular)
    assert 0 < jitter < 1e-11
    np.testing.assert_allclose(np.triu(factor).T @ np.triu(factor), np.ones((3, 3)), rtol=1e-11)
    assert (singular == 1).all()
    assert lapack.jittered_factor(singular - 0.5 * np.eye(3))[0] is None
