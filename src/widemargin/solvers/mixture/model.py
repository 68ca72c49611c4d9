"""A Gaussian mixture as a value: p(x) = sum_k weights[k] N(x; means[k], covariances[k])."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.mixture.tiles import Components, Expectation, Form, as_tile, diagonals


class Mixture:
    """Immutable, and safe to share between threads.

    Args:
        weights: (components,), positive, with a sum of 1.
        means: (components, features).
        covariances: Variances in the shape of `means`, or (components, features, features).

    Raises:
        ValueError: If these are not such a mixture. They may come from a file.
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        self.weights, self.means, self.covariances = map(_frozen, (weights, means, covariances))
        shape = self.means.shape
        fits = len(shape) == 2 and 0 not in shape and self.weights.shape == shape[:1]
        if not fits or self.covariances.shape not in (shape, (*shape, shape[1])):
            raise ValueError("a mixture's weights, means and covariances do not fit each other")
        if not ((self.weights > 0).all() and abs(self.weights.sum() - 1) < 1e-5):
            raise ValueError("a mixture's weights must be positive and add up to 1")
        with np.errstate(all="ignore"):
            self._centre = self.weights @ self.means
            offsets = self.means - self._centre
            self._scale = scale = np.sqrt(self.weights @ (offsets**2 + self.variances))
            squares = scale**2 if self.is_diagonal else np.outer(scale, scale)
            self._components = Components.of(
                self.weights, offsets / scale, self.covariances / squares
            )
        if not np.isfinite(self._components.condition):
            raise ValueError("a mixture's covariance is singular")
        self._forms: dict[np.dtype, Form] = {}

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    @property
    def variances(self) -> np.ndarray:
        return diagonals(self.covariances)

    @property
    def n_parameters(self) -> int:
        count, width = self.means.shape
        return count * (1 + width + (width if self.is_diagonal else width * (width + 1) // 2)) - 1

    def rescaled(self, centre: np.ndarray, scale: np.ndarray) -> "Mixture":
        """The mixture of `centre + scale * x`."""
        squares = scale**2 if self.is_diagonal else np.outer(scale, scale)
        return Mixture(self.weights, centre + scale * self.means, squares * self.covariances)

    def log_density(self, X: Matrix, threads: int = 1, dtype: DTypeLike = np.float64) -> np.ndarray:
        """ln p(x) for each row, as float64. `dtype` is used for the tiles where it is accurate."""
        out = np.empty(X.shape[0])
        self._fill(X, out, lambda found: found.log_densities, dtype, threads)
        return out - np.log(self._scale).sum()

    def posteriors(self, X: Matrix, threads: int = 1, dtype: DTypeLike = np.float64) -> np.ndarray:
        """p(k | x) as (rows, components) of `dtype`. Its transpose is C-contiguous."""
        out = np.empty((len(self.weights), X.shape[0]), dtype)
        self._fill(X, out, lambda found: found.posteriors, dtype, threads)
        return out.T

    def __reduce__(self) -> tuple[object, ...]:
        return Mixture, (self.weights, self.means, self.covariances)

    def __repr__(self) -> str:
        kind = "diagonal" if self.is_diagonal else "full"
        return f"<Mixture of {len(self.means)} {kind} Gaussians in {self.means.shape[1]} features>"

    def _fill(
        self,
        X: Matrix,
        out: np.ndarray,
        pick: Callable[[Expectation], np.ndarray],
        dtype: DTypeLike,
        threads: int,
    ) -> None:
        if (dtype := np.dtype(dtype)) not in self._forms:
            self._forms[dtype] = self._components.form(dtype)
        form = self._forms[dtype]

        def fill(part: slice) -> None:
            found = form.expect(as_tile(X[part], self._centre, self._scale, form.dtype))
            out[..., part] = pick(found)[..., : part.stop - part.start]

        with single_threaded_blas():
            parallel_map(fill, spans(X.shape[0], self._components.tile_rows), threads)


def _frozen(values: ArrayLike) -> np.ndarray:
    array = np.array(values, np.float64, order="C")
    array.flags.writeable = False
    return array
