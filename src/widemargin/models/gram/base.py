"""What the models that keep every training row share: their kernel, and sums over those rows."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.external import FunctionKernel, Precomputed, take_rows
from widemargin.kernels.on_device import DeviceMatrix, expansion_on
from widemargin.kernels.standard import CentredLinear, Linear, Polynomial
from widemargin.models.gram import parameters as common
from widemargin.models.on_device import training_matrix
from widemargin.models.rows import Rows, rows_of
from widemargin.protocol import shared
from widemargin.protocol.abilities import is_frame, shape_of
from widemargin.protocol.estimator import declared
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.state import SavedState, cache, fitted
from widemargin.protocol.types import ArrayLike, Samples, Weights
from widemargin.runtime.devices import Device
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory
from widemargin.runtime.memory import cache_budget, require_table
from widemargin.runtime.threads import single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.gram.on_device import DeviceGram
from widemargin.solvers.gram.operator import GramOperator

Similarity = Callable[..., Any]  # of two batches, or of two samples
Helper = TypeVar("Helper")

_MOST_BY_DEFAULT = 3 << 30
_TILE_VALUES = 1 << 18


@declared
class GramModel(KernelEstimator):
    """Reads its kernel's parameters as scikit-learn's `KernelRidge` and `KernelPCA` do."""

    _: KW_ONLY
    kernel: common.Kernel = "linear"
    gamma: common.Gamma = None
    degree: shared.Degree = 3
    coef0: shared.Coef0 = 1
    kernel_params: shared.KernelParams = None
    n_jobs: shared.NJobs = None

    _rows: Matrix = fitted()  # the training rows; for a precomputed kernel, their positions
    _helpers: dict[str, Any] = cache()

    def __sklearn_is_fitted__(self) -> bool:
        return "kernel_" in vars(self)

    def _kernel_and_rows(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: Weights = None
    ) -> tuple[Kernel, Rows]:
        """Check both at fit. `gamma` may still be a word."""
        name, gamma = self.kernel, "auto" if self.gamma is None else self.gamma
        if isinstance(name, str):
            Polynomial(self.degree, gamma, self.coef0)  # checked even where they go unused
            name = "poly" if name == "polynomial" else name
        kernel = as_kernel(name, gamma=gamma, degree=self.degree, coef0=self.coef0)
        if not isinstance(self.kernel_params, dict | None):
            raise InputError(f"kernel_params must be a dict or None; got {self.kernel_params!r}.")
        rows = rows_of(self, X, y, sample_weight, kernel)
        if isinstance(kernel, FunctionKernel):
            function = functools.partial(kernel.function, **(self.kernel_params or {}))
            return FunctionKernel(_on_batches(function, rows.X)), rows
        if self.kernel_params:
            message = "kernel_params applies only to a function; use gamma, degree and coef0."
            warnings.warn(message, stacklevel=3)
        return kernel, rows

    def _operator(
        self, kernel: Kernel, X: Samples, weights: np.ndarray, centred: bool
    ) -> GramOperator:
        """Where the model centres anyway, a centred linear kernel is spared cancellation."""
        centre = CentredLinear.centre(X) if centred and isinstance(kernel, Linear) else None
        matrix = training_matrix(self, kernel if centre is None else CentredLinear(centre), X)
        threads = self._threads
        if isinstance(matrix, DeviceMatrix):
            return DeviceGram(matrix, weights, centred, threads, matrix.budget(self.cache_size))
        return GramOperator(matrix, weights, centred, threads)

    def _memory(self, must_fit: bool = False) -> float:
        """The budget in bytes. The default is modest, unless the method cannot do with less."""
        if must_fit:
            return available_memory() if self.cache_size is None else self.cache_size * 2**20
        return cache_budget(self.cache_size, _MOST_BY_DEFAULT)

    def _keep_rows(self, kernel: Kernel, X: Samples) -> None:
        """A copy, so that the caller may go on to change X."""
        everything = np.arange(row_count(X))
        self._rows = everything if isinstance(kernel, Precomputed) else take_rows(X, everything)
        self.kernel_, self._helpers = kernel, {}

    def _queries(self, X: ArrayLike) -> Samples:
        check_is_fitted(self)
        return self._checked_samples(self.kernel_, X, reset=False)

    def _helper(self, name: str, make: Callable[[], Helper]) -> Helper:
        if name not in self._helpers:
            self._helpers[name] = make()
        return self._helpers[name]

    def _export_state(self) -> dict[str, Any]:
        rows = None if isinstance(self.kernel_, Precomputed) else self._rows
        return super()._export_state() | {"rows": rows}

    def _import_state(self, state: SavedState) -> None:
        """A subclass saves a field with the length "rows"."""
        super()._import_state(state)
        count, width = state.lengths["rows"], self.n_features_in_
        state.require(count > 0, "it has no rows")
        if isinstance(self.kernel_, Precomputed):
            state.require(count == width, "its kernel matrix was not square")
            self._rows = np.arange(count)
        else:
            self._rows = state.array("rows", (count, width), "biuf", sparse=True)
            self.kernel_.check(self._rows)


class KernelSums:
    """x -> sum_j coef[j] k(x, rows[j]), for a matrix of coefficients with one row for each row."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Matrix,
        coef: np.ndarray,
        dtype: DTypeLike,
        device: Device | None = None,
    ) -> None:
        self.weights, self._width = None, coef.shape[1]
        is_linear = isinstance(kernel, Linear)
        if is_linear and coef.shape[1] * rows.shape[1] <= max(_TILE_VALUES, 8 * rows.size):
            self.weights = np.zeros((rows.shape[1], coef.shape[1]))
            with single_threaded_blas():
                for part in _row_tiles(rows):
                    self.weights += rows[part].T @ coef[part]
            return
        used = np.flatnonzero(coef.any(axis=1))
        rows = rows if len(used) == len(coef) else take_rows(rows, used)
        dtype = np.float64 if is_linear else dtype
        self._expansion = expansion_on(device, kernel, rows, coef[used], [len(used)], dtype)

    def __call__(self, X: Samples, threads: int) -> np.ndarray:
        require_table(row_count(X), self._width, 16)  # the tiles, and their join
        if self.weights is None:
            return self._expansion.evaluate(X, lambda sums: sums[0], threads)
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            sums = np.concatenate([X[part] @ self.weights for part in _row_tiles(X)])
        if not np.isfinite(sums).all():
            raise InputError("X is so large that the scores overflow.")
        return sums

    def at_origin(self, gram: GramOperator) -> np.ndarray | float:
        """What to take from intercepts that were fitted with `gram`'s kernel in place of ours."""
        kernel = gram.matrix.kernel
        if not isinstance(kernel, CentredLinear):
            return 0.0
        return self(kernel.origin.reshape(1, -1), 1)[0]


def _row_tiles(X: Matrix) -> list[slice]:
    count = X.shape[0]
    return spans(count, count if issparse(X) else max(1, _TILE_VALUES // X.shape[1]))


def _on_batches(function: Similarity, X: Samples) -> Similarity:
    """Our functions take two batches, and scikit-learn's two samples. Try it to see which."""
    # Such that no product of two samples can pass for a block.
    shape = (2, 4 if shape_of(X)[-1:] == (3,) else 3)
    A, B = (take_rows(X, np.arange(size) % row_count(X)) for size in shape)
    if _result_shape(function, A, B) == shape:
        return function
    if _result_shape(function, _samples(A)[0], _samples(B)[0]) in ((), (1, 1)):
        return functools.partial(_pair_by_pair, function)
    return function  # if it is neither, its own error is the most useful


def _result_shape(function: Similarity, a: object, b: object) -> tuple[int, ...] | None:
    try:
        return np.shape(to_dense(function(a, b)))
    except Exception:
        return None


def _samples(batch: Samples) -> list[Any]:
    if issparse(batch):
        return [batch[[row]] for row in range(batch.shape[0])]
    return list(batch.to_numpy() if is_frame(batch) else batch)


def _pair_by_pair(function: Similarity, A: Samples, B: Samples) -> np.ndarray:
    left, right = _samples(A), _samples(B)
    values = [to_dense(function(a, b)) for a in left for b in right]
    return np.reshape(values, (len(left), len(right)))
