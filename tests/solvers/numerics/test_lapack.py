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
