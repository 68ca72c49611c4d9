"""Powers of each feature, and the monomials behind the polynomial kernel. Both keep sparsity."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import scipy.sparse as sp

from widemargin.maps.base import TILE_VALUES, FeatureMap, new_array, plain, result_type, sparse_like
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, Sparse, issparse

MAX_DEGREE = 100
MAX_MONOMIALS = 2**31 - 1

_Degree = Annotated[int, Bounds(at_least=1, at_most=MAX_DEGREE), "The highest power."]


class _Monomials(FeatureMap):
    def _finite(self, result: Sparse) -> Matrix:
        if not np.isfinite(result.data).all():
            entry = np.isfinite(result.data).argmin()
            raise self._overflow(np.searchsorted(result.indptr, entry, side="right") - 1, result)
        return result


@declared
class PowerMap(_Monomials):
    """x to (1, x, x^2, ..., x^degree), each power a block of columns. It has no cross terms.

    A linear model on it is a sum of one polynomial for each feature, so it cannot learn XOR;
    `PolynomialMap` can.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.PowerMap(2).fit_transform([[2, 3]])
    array([[1., 2., 3., 4., 9.]])
    """

    degree: _Degree = 2
    _: KW_ONLY
    include_bias: Annotated[bool, "Whether a column of ones comes first."] = True

    def _transform(self, X: Matrix) -> Matrix:
        (count, width), first = X.shape, int(self.include_bias)
        if issparse(X):
            X = X.astype(result_type(X), copy=False)
            with np.errstate(over="ignore"):
                powers = [X.power(power) for power in range(1, self.degree + 1)]
            ones = type(X)(np.ones((count, first), X.dtype))
            return self._finite(sp.hstack([ones, *powers], format="csr"))

        def fill(rows: np.ndarray, out: np.ndarray) -> None:
            out[:, :first] = 1
            blocks = [out[:, start : start + width] for start in range(first, out.shape[1], width)]
            blocks[0][...] = rows
            for lower, higher in itertools.pairwise(blocks):
                np.multiply(lower, blocks[0], out=higher)

        return self._filled(X, first + int(self.degree) * width, fill)

    def _names(self, inputs: np.ndarray) -> list[str]:
        powers = [_power(name, p) for p in range(1, self.degree + 1) for name in inputs]
        return ["1", *powers] if self.include_bias else powers


@declared
class PolynomialMap(_Monomials):
    """The exact map of the polynomial kernel: inner products are `(gamma <x, z> + coef0)^degree`.

    Its columns are the monomials, weighted, of which d features have `comb(d + degree, degree)`.
    They are sorted by their last feature: 1, x0, x0^2, x1, x0 x1, x1^2, and so on.

    Examples
    --------
    >>> import widemargin as wm
    >>> Z = wm.maps.PolynomialMap(2).fit_transform([[1, 2], [3, 0]])
    >>> round(Z[0] @ Z[1])  # (1 * 3 + 2 * 0 + 1) ** 2
    16
    """

    degree: _Degree = 2
    _: KW_ONLY
    gamma: Annotated[float, Bounds(at_least=0), "The factor of the inner product."] = 1.0
    coef0: Annotated[float, Bounds(at_least=0), "0 leaves only the monomials of `degree`."] = 1.0

    def _fit(self, X: Matrix) -> None:
        self._width()

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._width()

    def _width(self) -> int:
        degree = int(self.degree)
        width = math.comb(int(self.n_features_in_) + bool(self.coef0) + degree - 1, degree)
        if width > MAX_MONOMIALS:
            raise InputError(
                f"{self.n_features_in_:,} features have over {MAX_MONOMIALS:,} monomials of degree "
                f"{degree}. Use a lower degree, or Nystroem(kernel='poly')."
            )
        return width

    def _transform(self, X: Matrix) -> Matrix:
        """The kernel is <u, v>^degree for u = (sqrt(coef0), sqrt(gamma) x), so expand u."""
        width, dtype, first = self._width(), result_type(X), int(self.coef0 > 0)
        constant, factor = math.sqrt(self.coef0), math.sqrt(self.gamma)
        counts = _monomial_counts(int(self.degree), X.shape[1] + first)
        no_columns = np.empty(0, np.int32)

        def fill(rows: np.ndarray, out: np.ndarray) -> None:
            u = np.empty((len(rows), first + rows.shape[1]), dtype)
            u[:, :first], u[:, first:] = constant, plain(rows, dtype) * factor
            starts = np.arange(len(rows) + 1) * u.shape[1]
            spare = np.empty((2, counts[-2, -1]), dtype), np.empty((2, 0), np.int32)
            _expand(u.reshape(-1), no_columns, starts, counts, *spare, out.reshape(-1), no_columns)

        if not issparse(X):
            return self._filled(X, width, fill)

        with np.errstate(over="ignore"):
            constants = type(X)(np.full((X.shape[0], first), constant, dtype))
            u = sp.hstack([constants, X.astype(dtype) * dtype.type(factor)], format="csr")
        lengths, indices = np.diff(u.indptr), u.indices.astype(np.int32, copy=False)
        ends = np.concatenate([[0], np.cumsum(counts[-1, lengths])])
        values, columns = new_array((ends[-1],), dtype), new_array((ends[-1],), np.int32)

        def fill_sparse(rows: slice) -> None:
            starts = u.indptr[rows.start : rows.stop + 1].astype(np.int64)
            shape = (2, max(1, counts[-2, lengths[rows].max()]))
            spare = np.empty(shape, dtype), np.empty(shape, np.int32)
            part = slice(ends[rows.start], ends[rows.stop])
            _expand(u.data, indices, starts, counts, *spare, values[part], columns[part])

        size = TILE_VALUES * len(lengths) // max(1, len(values))
        self._run(fill_sparse, spans(len(lengths), max(1, size)))
        return self._finite(sparse_like(X, values, columns, ends, width))

    def _names(self, inputs: np.ndarray) -> Iterator[str]:
        variables = [None] * bool(self.coef0) + list(inputs)
        downwards = itertools.combinations_with_replacement(variables[::-1], self.degree)
        for monomial in reversed(list(downwards)):
            powers = Counter(name for name in monomial[::-1] if name is not None)
            yield " ".join(_power(name, power) for name, power in powers.items()) or "1"


def _power(name: str, power: int) -> str:
    return name if power == 1 else f"{name}^{power}"


def _monomial_counts(degree: int, variables: int) -> np.ndarray:
    """At [k, j], the number of monomials of degree k in j variables."""
    counts = np.zeros((degree + 1, variables + 1), np.int64)
    counts[0] = 1
    for k in range(1, degree + 1):
        np.cumsum(counts[k - 1, 1:], out=counts[k, 1:])
    return counts


@jit
def _expand(
    u: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    spare: np.ndarray,
    spare_columns: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Each row's monomials, times the roots of their multinomial coefficients. Degree by degree:

    those that end in u_j are u_j times a prefix of the degree below, within which the power of u_j
    rises in runs. Raising it to m, at degree k, multiplies the coefficient by k / m. Dense rows
    have no `indices` and `columns`.
    """
    degree, done, sparse = len(counts) - 1, 0, len(columns) > 0
    for row in range(len(starts) - 1):
        start, length = starts[row], starts[row + 1] - starts[row]
        spare[0, 0] = 1
        if sparse:
            spare_columns[0, 0] = 0
        for k in range(1, degree + 1):
            lower, lower_columns = spare[(k - 1) % 2], spare_columns[(k - 1) % 2]
            higher = values[done:] if k == degree else spare[k % 2]
            higher_columns = columns[done:] if k == degree else spare_columns[k % 2]
            for j in range(length):
                target, source = np.uint64(counts[k, j]), np.uint64(0)
                for m in range(1, k + 1):
                    factor = u.dtype.type(u[start + j] * math.sqrt(k / m))
                    end = source + np.uint64(counts[k - m, j])
                    for i in range(source, end):
                        higher[target + i] = factor * lower[i]
                    source = end
                if sparse:
                    offset = counts[k, indices[start + j]]
                    for i in range(source):
                        higher_columns[target + i] = offset + lower_columns[i]
        done += counts[degree, length]
