"""Random features for kernels that depend on x - z alone.

Such a kernel is the mean of cos(<w, x - z>) over its spectrum, so a cosine and a sine for each
random w estimate it without bias. The exponential chi-squared kernel is the Gaussian kernel of the
homogeneous chi-squared map.

Rahimi and Recht, "Random Features for Large-Scale Kernel Machines", NIPS 2007.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.standard import RBF, ExpChi2, Exponential, Laplacian
from widemargin.maps import histograms
from widemargin.maps.base import TILE_VALUES, FeatureMap, new_array, plain, result_type
from widemargin.maps.circle import cosines_and_sines
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime import blas_buffers
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import spans

_KERNELS = (RBF, Laplacian, Exponential, ExpChi2)
_PRODUCT_ROWS = 256  # enough for BLAS to run at full speed
_SPARSE_BELOW = 0.05  # share of non-zero values


class RandomFourierFeatures(KernelEstimator, FeatureMap):
    """Random cosines and sines, whose inner products estimate a kernel.

    The error falls as `1 / sqrt(n_components)`.

    Args:
        kernel: "rbf", "laplacian", "exponential" or "exp_chi2", or such a kernel object.
        gamma: For a kernel given by name: a number, "scale" or "auto", as in `SVC`.
        n_components: The number of features.
        order: For "exp_chi2", the order of the `HomogeneousKernelMap` that comes first.
        random_state: Seeds the frequencies.
        n_jobs: Threads. None is all the cores that this process may use.

    Attributes:
        kernel_: The kernel, with `gamma` worked out.
        random_weights_, random_offset_: A column and a phase for each frequency. With
            `t = X @ random_weights_ + random_offset_`, the features are `cos(t)`, then `sin(t)`,
            times `sqrt(2 / n_components)`. An odd number of features lacks the last sine.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str = "scale",
        n_components: int = 100,
        order: int = 3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.order = order
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, at_least=1, integer=True)
        check_number("order", self.order, at_least=1, at_most=histograms.MAX_ORDER, integer=True)

    def _checked_kernel(self) -> Kernel:
        kernel = as_kernel(self.kernel, gamma=self.gamma, degree=1, coef0=0)
        if type(kernel) not in _KERNELS:
            raise InputError(
                "Random features exist for the rbf, laplacian, exponential and exp_chi2 kernels, "
                f"but not for {self.kernel!r}. Nystroem takes any kernel."
            )
        return kernel

    def _checked(self, X: Any, *, reset: bool) -> Any:
        kernel = self._checked_kernel() if reset else self.kernel_
        return self._checked_samples(kernel, X, reset=reset)

    def _fit(self, X: Any) -> None:
        threads = thread_count(self.n_jobs)
        self.kernel_: Any = self._checked_kernel().resolved(X, np.ones(X.shape[0]), threads)
        self._n_features_out = int(self.n_components)
        self._spectrum = None
        if isinstance(self.kernel_, ExpChi2):
            self._spectrum = histograms.sampled_spectrum("additive_chi2", self.order, None)
        random = check_random_state(self.random_state)
        generator = np.random.default_rng(random.randint(2**31, size=4))
        weights = _frequencies(self.kernel_, self._weights_shape(), generator)
        self.random_weights_ = weights.astype(result_type(X), copy=False)
        self.random_offset_ = math.tau * generator.random(weights.shape[1:])

    def _weights_shape(self) -> tuple[int, int]:
        per_value = 2 * len(self._spectrum[1]) - 1 if self._spectrum else 1
        return self.n_features_in_ * per_value, (self._n_features_out + 1) // 2

    def _transform(self, X: Any) -> np.ndarray:
        dtype = result_type(X)
        with np.errstate(over="ignore"):  # the result is checked
            weights = self.random_weights_.astype(dtype, copy=False)
        phases = self.random_offset_.astype(dtype)
        stays_sparse = sp.issparse(X) and X.nnz < _SPARSE_BELOW * math.prod(X.shape)

        def fill(rows: Any, out: np.ndarray) -> None:
            rows = rows.astype(dtype) if stays_sparse else plain(rows, dtype)
            turns = self._lifted(rows) @ weights
            turns += phases
            turns *= 1 / math.tau
            cosines_and_sines(turns, out, math.sqrt(2 / out.shape[1]))

        if X.shape[0] > _PRODUCT_ROWS:
            blas_buffers.warm_up(thread_count(self.n_jobs))
        return self._filled(X, self._n_features_out, fill, _PRODUCT_ROWS)

    def _lifted(self, rows: Any) -> Any:
        """The rows in the space where the kernel depends on their difference alone."""
        if self._spectrum is None:
            return rows
        values = rows.data if sp.issparse(rows) else rows.reshape(-1)
        count = 2 * len(self._spectrum[1]) - 1
        lifted = np.empty((len(values), count), rows.dtype)
        for part in spans(len(values), TILE_VALUES // count):
            histograms.expand(values[part], *self._spectrum, lifted[part])
        if sp.issparse(rows):
            return sp.bsr_array((lifted[:, None], rows.indices, rows.indptr),
                                (rows.shape[0], rows.shape[1] * count)).tocsr()  # fmt: skip
        return lifted.reshape(len(rows), -1)

    def _names(self, inputs: Any) -> list[str]:
        return self._numbered(self._n_features_out)

    def _export_state(self) -> dict[str, Any]:
        state = {
            "kernel": self.kernel_,
            "width": self._n_features_out,
            "weights": self.random_weights_,
            "offset": self.random_offset_,
        }
        return state | dict(zip(("step", "amplitudes"), self._spectrum or (), strict=False))

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.kernel_, self._n_features_out = (
            state.value("kernel", _KERNELS),
            state.value("width", int),
        )
        state.require(self._n_features_out > 0, "a map has no features")
        lifts = isinstance(self.kernel_, ExpChi2)
        self._spectrum = histograms.saved_spectrum(state) if lifts else None
        self.random_weights_ = state.array("weights", self._weights_shape())
        self.random_offset_ = state.array("offset", self._weights_shape()[1:])


def _frequencies(kernel: Any, shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Columns drawn from the kernel's spectrum: Gaussian, or Cauchy for an unsquared distance."""
    weights = random.standard_normal(out=new_array(shape, np.float64))
    if isinstance(kernel, RBF | ExpChi2):
        weights *= math.sqrt(2 * float(kernel.gamma))
    else:  # one divisor for each entry gives the Manhattan distance; one for each column, Euclid's
        divisors = random.standard_normal(shape if isinstance(kernel, Laplacian) else shape[1])
        weights *= kernel.gamma
        weights /= divisors
    return weights
