"""The oracle is the kernel's own float64 matrix, which reads no table."""

import numba
import numpy as np
import pytest

from widemargin.kernels import RBF, Laplacian, Polynomial
from widemargin.kernels.compute import square as square_module
from widemargin.kernels.compute.square import Square
from widemargin.kernels.tabulated import Table, Tabulated
from widemargin.runtime.simd import aligned_empty

row_start = numba.njit(lambda held, row: square_module.row_start(held, row))

ROWS = {
    "one": [7],
    "a whole vector": range(16),
    "runs": [*range(3, 30), *range(50, 52), *range(60, 90)],
    "scattered": np.random.default_rng(1).permutation(90)[:37],
}


def square_of(kernel, rows, order):
    X = np.random.default_rng(0).normal(size=(90, 6)).astype(np.float32)
    table = Table(kernel, X, order, threads=1)
    evaluator = Tabulated(kernel, table).bind(table.row_numbers(), np.float32)
    points = evaluator.points(table.row_numbers())[np.array(rows)]
    return Square.of(evaluator, points, threads=1), kernel(X[rows].astype(np.float64))


@pytest.mark.parametrize("order", [np.arange(90), np.arange(90)[::-1]], ids=["same", "reversed"])
@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("kernel", [RBF(0.3), Laplacian(0.2), Polynomial(2, 0.1, 1.0)], ids=repr)
def test_rows_are_the_kernels_in_any_order_of_asking(kernel, rows, order, monkeypatch):
    def poisoned(count, dtype):
        values = aligned_empty(count, dtype)
        values[:] = np.nan
        return values

    monkeypatch.setattr("widemargin.kernels.compute.square.aligned_empty", poisoned)
    square, expected = square_of(kernel, list(rows), order)
    count = len(expected)
    np.testing.assert_allclose(square.diagonal, expected.diagonal(), rtol=1e-5)
    for row in np.random.default_rng(2).integers(count, size=2 * count):
        read = square.values[row_start(square, row) :][: -(-count // 16) * 16]
        np.testing.assert_allclose(read[:count], expected[row], rtol=1e-5, atol=1e-6)
        assert len(read) % 16 == 0
        assert np.isfinite(read).all()


def test_a_row_of_a_decaying_kernel_is_made_only_when_asked_for():
    square, _ = square_of(RBF(0.3), list(range(40)), np.arange(90))
    row_start(square, 5)
    assert square.is_made.nonzero()[0].tolist() == [5]
