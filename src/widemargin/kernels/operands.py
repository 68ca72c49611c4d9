"""Checks on the arrays and numbers that are handed to a kernel directly."""

import math
from numbers import Real

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, Sparse, issparse


class NegativeValueError(InputError):
    def __init__(self, kernel_name: str, row: int, column: int, value: float) -> None:
        super().__init__(kernel_name, row, column, value)
        self.kernel_name, self.row, self.column, self.value = kernel_name, row, column, value

    def at_column(self, column: int) -> "NegativeValueError":
        return NegativeValueError(self.kernel_name, self.row, column, self.value)

    def __str__(self) -> str:
        return (
            f"Negative values in data: the {self.kernel_name} kernel compares histograms, but row "
            f"{self.row}, column {self.column} (counting from 0) is {self.value:g}. Use counts or "
            "frequencies, or another kernel."
        )


def as_matrix(X: ArrayLike | Sparse) -> Matrix:
    """A finite array or canonical CSR matrix with at least one row and one column."""
    if issparse(X):
        X = sp.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        if X.nnz and not 0 <= X.indices.min() <= X.indices.max() < X.shape[-1]:
            raise InputError("The sparse matrix has a column index outside its shape.")
    else:
        X = np.asarray(X)
        if X.dtype.kind == "O":
            X = X.astype(np.float64)
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise InputError(
            f"A kernel takes a table of numbers with one row per sample; got shape {X.shape} "
            f"and type {X.dtype}."
        )
    values = X.data if issparse(X) else X
    if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        raise InputError("The data holds NaN or infinity, on which no kernel is defined.")
    return X


def has_few_digits(X: Matrix) -> bool:
    return X.dtype in (np.float32, np.float16)


def check_nonnegative(X: Matrix, kernel_name: str) -> None:
    values = X.data if issparse(X) else X
    if values.size == 0 or values.min() >= 0:
        return
    first = int(np.argmax(values < 0))
    if issparse(X):
        row, column = int(np.searchsorted(X.indptr, first, side="right")) - 1, int(X.indices[first])
    else:
        row, column = divmod(first, X.shape[1])
    raise NegativeValueError(kernel_name, row, column, float(X[row, column]))


def plain_number(name: str, value: object, at_least: float = -math.inf) -> float:
    if isinstance(value, Real) and math.isfinite(value) and float(value) >= at_least:
        return float(value)
    bound = f" of at least {at_least:g}" if math.isfinite(at_least) else ""
    raise InputError(f"{name} must be a finite number{bound}; got {value!r}.")
