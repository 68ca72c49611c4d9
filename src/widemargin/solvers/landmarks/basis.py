"""An orthonormal basis of the span of some landmarks, and any row's coordinates in it.

With U'U = k(L, L) and W the inverse of U, a row's features are k(x, L) W. A linear model w on them
is the kernel model with coefficients W w on the landmarks, and has the same norm. U comes from a
Cholesky factorisation with pivots, which leaves out each landmark that the others span. W is
triangular, so it costs half of what the symmetric root of `maps.Nystroem` does.

Williams and Seeger, "Using the Nystroem Method to Speed Up Kernel Machines", NIPS 2000.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf, dtrtri

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator, Points, row_count
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import single_threaded_blas
from widemargin.runtime.types import Data, Index, Matrix
from widemargin.solvers.numerics import lapack

_LEAST_PIVOT = 1e-12  # the share of a landmark's squared norm that the earlier ones must leave
_INDEFINITE = 1e-3  # a share so far below zero is no rounding error
_FLOAT32_ERROR = 1e-4  # relative to the length of a row's features
_PRECISION_SAMPLE = 128


def draw_landmarks(count: int, weights: np.ndarray, seed: int) -> np.ndarray:
    """The sorted positions of up to `count` different rows, drawn in proportion to weight."""
    rows = np.flatnonzero(weights)
    if count >= len(rows):
        return rows
    waits = np.log(np.random.default_rng(seed).exponential(size=len(rows))) - np.log(weights[rows])
    return np.sort(rows[np.argpartition(waits, count)[:count]])


class Basis:
    """Rows to features, a tile at a time and on the calling thread. It can be pickled.

    Args:
        kernel: With its `gamma` worked out.
        candidates: The landmarks' rows; for a precomputed kernel, their positions.

    Attributes:
        kept: The places among the candidates of the `landmarks`, one for each feature.
        mean: The mean features of the landmarks, which are a fair centre for all rows'.
        whitening: W.
    """

    def __init__(self, kernel: Kernel, candidates: Data, gram: np.ndarray) -> None:
        self.kernel = kernel
        with single_threaded_blas():
            self.kept, self.mean, self.whitening = _factorise(gram)
        self.landmarks = take_rows(candidates, self.kept)
        self._prepared: dict[np.dtype, tuple[Evaluator, Points, np.ndarray]] = {}

    @classmethod
    def of(cls, kernel: Kernel, X: Data, positions: np.ndarray, threads: int) -> "Basis":
        """The basis that these rows of X span. X may be no more than those rows."""
        if kernel.definiteness in (Definiteness.CONDITIONAL, Definiteness.INDEFINITE):
            raise InputError(
                f"n_landmarks needs a positive definite kernel, and {kernel!r} is not."
            )
        count = len(positions)
        require_memory(32 * count**2, f"A basis of {count:,} landmarks", "Lower n_landmarks")
        rows = take_rows(X, positions)
        candidates = positions if isinstance(kernel, Precomputed) else rows
        evaluator, points = _bound(kernel, candidates, np.float64)
        own = evaluator.points(rows) if isinstance(kernel, Precomputed) else points
        gram = np.empty((len(points), len(points)))
        with np.errstate(over="ignore", invalid="ignore"):
            tiles.fill_block(evaluator, own, points, gram, threads)
        if not np.isfinite(gram).all():
            raise InputError("The kernel overflows on the landmarks. Scale the features first.")
        return cls(kernel, candidates, gram)

    def __len__(self) -> int:
        return len(self.kept)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_prepared": {}}

    def features(
        self, X: Data, rows: Index = slice(None), dtype: DTypeLike = np.float64
    ) -> np.ndarray:
        """(rows, features), for a slice or positions of X."""
        block = self.kernel_values(X, rows, dtype)
        lapack.times_triangle(block, self._in(dtype)[2])
        return block

    def kernel_values(self, X: Data, rows: Index, dtype: DTypeLike) -> np.ndarray:
        evaluator, points, _ = self._in(dtype)
        return evaluator.new_block(evaluator.points(X, rows), points)

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """The landmarks' coefficients in the models with these weights, one model to a row."""
        return weights @ self.whitening.T

    def weights(self, coefficients: np.ndarray) -> np.ndarray:
        """The inverse of `coefficients`."""
        return solve_triangular(self.whitening, coefficients.T).T

    def scores(
        self, X: Data, rows: Index, coefficients: np.ndarray, dtype: DTypeLike
    ) -> np.ndarray:
        """(models, rows), at the cost of the kernel values alone."""
        evaluator, points, _ = self._in(dtype)
        queries = evaluator.points(X, rows)
        coef = coefficients[0] if len(coefficients) == 1 else coefficients.T
        sums = np.zeros((len(queries), *coef.shape[1:]))
        tiles.add_product(evaluator, queries, points, coef, sums)
        return sums.reshape(len(queries), -1).T

    def kernel_sums(
        self, X: Data, rows: Index, factors: np.ndarray, dtype: DTypeLike
    ) -> np.ndarray:
        """factors @ k(rows, landmarks). `whitened` turns the total into factors @ features."""
        block = self.kernel_values(X, rows, dtype)
        return factors.astype(np.float64) @ block.astype(np.float64, copy=False)

    def whitened(self, kernel_sums: np.ndarray) -> np.ndarray:
        return kernel_sums @ self.whitening

    def whitened_in_place(self, kernel_values: np.ndarray) -> np.ndarray:
        lapack.times_triangle(kernel_values, self._in(kernel_values.dtype)[2])
        return kernel_values

    def rounding(self, dtype: DTypeLike) -> float:
        """About the error of one kernel value."""
        evaluator, points, _ = self._in(dtype)
        return float(evaluator.rounding(points).error)

    @single_threaded_blas()
    def suits_float32(self, X: Data) -> bool:
        """Whitening magnifies rounding, by an amount that is best measured on some rows."""
        if self.kernel.takes_objects or self.rounding(np.float32) == np.inf:
            return False
        rows = np.unique(np.linspace(0, row_count(X) - 1, _PRECISION_SAMPLE).astype(np.intp))
        with np.errstate(all="ignore"):
            exact, rough = (self.features(X, rows, dtype) for dtype in (np.float64, np.float32))
            errors, lengths = (np.linalg.norm(part, axis=1) for part in (rough - exact, exact))
            return bool(errors.max() <= _FLOAT32_ERROR * np.median(lengths))

    def _in(self, dtype: DTypeLike) -> tuple[Evaluator, Points, np.ndarray]:
        if (dtype := np.dtype(dtype)) not in self._prepared:
            with np.errstate(over="ignore"):
                whitening = self.whitening.astype(dtype, copy=False)
            self._prepared[dtype] = *_bound(self.kernel, self.landmarks, dtype), whitening
        return self._prepared[dtype]


def _bound(kernel: Kernel, landmarks: Matrix, dtype: DTypeLike) -> tuple[Evaluator, Points]:
    if isinstance(kernel, Precomputed):
        evaluator = kernel.bind(landmarks, dtype)
        return evaluator, evaluator.points(None, landmarks)
    if not kernel.takes_objects:
        landmarks = landmarks.astype(np.float64, copy=False)  # once, and not for every tile
    evaluator = kernel.bind(landmarks, dtype)
    return evaluator, evaluator.points(landmarks)


def _factorise(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The landmarks kept, the mean features, and W. `gram` is overwritten."""
    norms = np.sqrt(np.abs(gram.diagonal()))
    if not norms.any():  # every landmark is the origin, so the only model is zero
        return np.zeros(1, np.intp), np.zeros(1), np.ones((1, 1))
    norms[norms == 0] = 1.0
    gram /= norms
    gram /= norms[:, None]
    diagonal = gram.diagonal().copy()
    factor, order, rank, _ = dpstrf(gram.T, _LEAST_PIVOT, lower=True, overwrite_a=True)
    order, factor = order.astype(np.intp) - 1, np.tril(factor[:, :rank])
    if not (diagonal[order] - np.vecdot(factor, factor)).min() > -_INDEFINITE:
        raise InputError(
            "n_landmarks needs a positive definite kernel, and this one is not so on the landmarks."
        )
    factor *= norms[order, None]
    mean = factor.mean(axis=0)
    inverse = dtrtri(factor[:rank].T, lower=False, overwrite_c=True)[0]
    return order[:rank], mean, np.ascontiguousarray(inverse)
