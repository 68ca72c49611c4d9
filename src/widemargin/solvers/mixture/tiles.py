"""A mixture's two steps on one tile of rows.

A tile is (features, rows), padded with zeros to whole vectors, so that every loop runs along the
rows whatever the number of features or components. There are two forms:

- `Expanded` uses the sufficient statistics t(x) = (1, x, x_i x_j). Every log joint is theta t(x),
  and every moment is a sum of q t(x), so each step is one matrix product. It cancels where a
  component is narrow and far from the origin; `Components.condition` says by how much.
- `Direct` takes each component's residuals. It does not cancel, and needs no d^2 statistics.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute.layout import to_dense
from widemargin.runtime import simd
from widemargin.runtime.jit import jit
from widemargin.runtime.types import Matrix

_VECTOR_BYTES = 64
_PADDING = 16  # rows
_TILE_VALUES = 1 << 17
_EXPAND_UP_TO = 32  # features of a full covariance
_MOST_CONDITION = {4: 2e5, 8: 1e7}  # by item size: log densities are within 1e-2 and 1e-9
_FARTHEST = {4: 1e12, 8: 1e120}  # standard deviations, so that no square overflows
BITS = 1 / math.log(2)


class Components(NamedTuple):
    """A mixture of standardised rows, with what both forms derive from it.

    Attributes:
        whiteners: Inverse standard deviations, or inverse Cholesky factors.
        log_peaks: The log joint of each component at its mean.
        condition: The factor by which `Expanded` magnifies rounding errors.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    whiteners: np.ndarray
    log_peaks: np.ndarray
    condition: float

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Components":
        """Raises `LinAlgError` unless every covariance is positive definite."""
        variances = diagonals(covariances)
        if not (np.isfinite(covariances).all() and (variances > 0).all()):
            raise np.linalg.LinAlgError("a variance is not a positive number")
        if covariances.ndim == 2:
            whiteners = 1 / np.sqrt(variances)
            precisions = whiteners**2
        else:
            whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
            precisions = np.square(whiteners).sum(axis=1)
        log_peaks = np.log(weights) + np.log(diagonals(whiteners) / math.sqrt(2 * math.pi)).sum(1)
        condition = float(((means**2 + variances) * precisions).sum(axis=1).max())
        return cls(weights, means, covariances, whiteners, log_peaks, condition)

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    def form(self, dtype: DTypeLike) -> "Form":
        """The quickest form that is accurate: in `dtype` if possible, and else in float64."""
        may_expand = self.is_diagonal or self.means.shape[1] <= _EXPAND_UP_TO
        for kind in (np.dtype(dtype), np.dtype(np.float64)):
            if self.condition <= _MOST_CONDITION[kind.itemsize]:
                return (Expanded if may_expand else Direct)(self, kind)
        return Direct(self, np.dtype(np.float64))

    @property
    def tile_rows(self) -> int:
        """Rows in a tile whose work stays in the second-level cache."""
        count, width = self.means.shape
        is_quadratic = not self.is_diagonal and width <= _EXPAND_UP_TO
        values = count + (width * (width + 3) // 2 if is_quadratic else 3 * width)
        return min(4096, max(512, _TILE_VALUES // values // _PADDING * _PADDING))


class Expectation(NamedTuple):
    """`posteriors` is (components, rows), times each row's weight. `rows` is for `moments`."""

    posteriors: np.ndarray
    log_densities: np.ndarray
    rows: np.ndarray


class Form(ABC):
    def __init__(self, components: Components, dtype: np.dtype) -> None:
        self.components, self.dtype = components, dtype

    def expect(self, tile: np.ndarray, weights: np.ndarray | None = None) -> Expectation:
        rows, scores = self._log2_joints(tile)
        weights = np.ones(tile.shape[1], self.dtype) if weights is None else weights
        return Expectation(scores, normalise(scores, weights), rows)

    def is_accurate_for(self, components: Components) -> bool:
        return components.condition <= _MOST_CONDITION[self.dtype.itemsize] or self.is_exact

    @property
    def is_exact(self) -> bool:
        """Whether no form is more accurate."""
        return isinstance(self, Direct) and self.dtype == np.float64

    def averages(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and covariances, from the sum of `moments` over the tiles."""
        width = self.components.means.shape[1]
        sums = sums / np.where(sums[:, :1] > 0, sums[:, :1], 1)
        first, second = sums[:, 1 : width + 1], sums[:, width + 1 :]
        if self.components.is_diagonal:
            return self._origins + first, second - first**2
        i, j = np.triu_indices(width)
        covariances = np.empty((len(sums), width, width))
        covariances[:, i, j] = covariances[:, j, i] = second - first[:, i] * first[:, j]
        return self._origins + first, covariances

    @abstractmethod
    def moments(self, found: Expectation) -> np.ndarray:
        """For each component, the sum of q t(x - origin)."""

    @property
    @abstractmethod
    def _origins(self) -> Any: ...

    @abstractmethod
    def _log2_joints(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class Expanded(Form):
    _origins = 0.0

    def __init__(self, components: Components, dtype: np.dtype) -> None:
        super().__init__(components, dtype)
        means, whiteners = components.means, components.whiteners
        if components.is_diagonal:
            linear, quadratic = whiteners**2 * means, -0.5 * whiteners**2
        else:
            precisions = whiteners.mT @ whiteners
            i, j = np.triu_indices(means.shape[1])
            linear = np.vecdot(precisions, means[:, None])
            quadratic = np.where(i == j, -0.5, -1.0) * precisions[:, i, j]
        constant = components.log_peaks - 0.5 * np.vecdot(linear, means)
        self._theta = (BITS * np.column_stack([constant, linear, quadratic])).astype(dtype)

    def _log2_joints(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(tile)
        statistics = np.empty((self._theta.shape[1], tile.shape[1]), self.dtype)
        statistics[0], statistics[1 : width + 1] = 1, tile
        products = statistics[width + 1 :]
        if self.components.is_diagonal:
            np.square(tile, out=products)
        else:
            for i in range(width):
                np.multiply(tile[i], tile[i:], out=products[: width - i])
                products = products[width - i :]
        return statistics, self._theta @ statistics

    def moments(self, found: Expectation) -> np.ndarray:
        return found.posteriors @ found.rows.T


class Direct(Form):
    def __init__(self, components: Components, dtype: np.dtype) -> None:
        super().__init__(components, dtype)
        self._means = components.means.astype(dtype)
        self._whiteners = components.whiteners.astype(dtype, copy=False)

    @property
    def _origins(self) -> np.ndarray:
        return self._means

    def _log2_joints(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.empty((len(self._means), tile.shape[1]), self.dtype)
        for score, mean, whitener in zip(scores, self._means, self._whiteners, strict=True):
            white = tile - mean[:, None]
            white = whitener[:, None] * white if whitener.ndim == 1 else whitener @ white
            np.einsum("fr,fr->r", white, white, out=score)
        scores *= -0.5 * BITS
        scores += BITS * self.components.log_peaks[:, None]
        return tile, scores

    def moments(self, found: Expectation) -> np.ndarray:
        width = len(found.rows)
        upper = None if self.components.is_diagonal else np.tri(width, dtype=bool).T
        sums = []
        for mean, roots in zip(self._means, np.sqrt(found.posteriors), strict=True):
            scaled = (found.rows - mean[:, None]) * roots
            second = np.vecdot(scaled, scaled) if upper is None else (scaled @ scaled.T)[upper]
            sums.append(np.hstack([roots @ roots, scaled @ roots, second]))
        return np.array(sums)


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """Of a stack of matrices, or of one that is stored as diagonals already."""
    return matrices if matrices.ndim == 2 else matrices.diagonal(axis1=1, axis2=2)


def as_tile(X: Matrix, centre: np.ndarray, scale: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Standardised in float64, and only then rounded."""
    count, farthest = X.shape[0], _FARTHEST[dtype.itemsize]
    tile = np.zeros((X.shape[1], count + -count % _PADDING))
    with np.errstate(over="ignore"):
        np.subtract(to_dense(X).T, centre[:, None], out=tile[:, :count], order="C")
        tile *= 1 / scale[:, None]
    return tile.clip(-farthest, farthest, out=tile).astype(dtype, copy=False)


def normalise(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Turn each column of finite base-2 logarithms into shares of its weight.

    Returns ln of each column's sum, which is all that is left of `scores` without `weights`.
    """
    tops = scores.max(axis=0)
    sums, factors = np.zeros_like(tops), tops[:0] if weights is None else weights.copy()
    _share_out(scores.reshape(-1), tops, sums, factors)
    return np.log(sums, dtype=np.float64) + np.float64(math.log(2)) * tops


@jit
def _share_out(scores: np.ndarray, tops: np.ndarray, sums: np.ndarray, factors: np.ndarray) -> None:
    count, lanes = len(tops), _VECTOR_BYTES // scores.itemsize
    for start in range(0, len(scores), count):
        for at in range(0, count, lanes):
            score = simd.load(scores, start + at, _VECTOR_BYTES)
            value = simd.exp2(score - simd.load(tops, at, _VECTOR_BYTES))
            simd.store(scores, start + at, value)
            simd.store(sums, at, value + simd.load(sums, at, _VECTOR_BYTES))
    if len(factors) == 0:
        return
    for at in range(count):
        factors[at] /= sums[at]
    for start in range(0, len(scores), count):
        for at in range(0, count, lanes):
            value = simd.load(scores, start + at, _VECTOR_BYTES)
            simd.store(scores, start + at, value * simd.load(factors, at, _VECTOR_BYTES))
