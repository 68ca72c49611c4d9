"""Random features for kernels that depend on x - z alone.

Such a kernel is the mean of cos(<w, x - z>) over its spectrum, so a cosine and a sine for each
random w estimate it without bias. The exponential chi-squared kernel is the Gaussian kernel of the
homogeneous chi-squared map.

Rahimi and Recht, "Random Features for Large-Scale Kernel Machines", NIPS 2007.
"""

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.standard import RBF, ExpChi2, Exponential, Laplacian
from widemargin.maps import histograms
from widemargin.maps.base import TILE_VALUES, FeatureMap, new_array, plain, result_type
from widemargin.maps.circle import cosines_and_sines
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike
from widemargin.runtime import blas_buffers
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse

_KERNELS = (RBF, Laplacian, Exponential, ExpChi2)
_PRODUCT_ROWS = 256  # enough for BLAS to run at full speed
_SPARSE_BELOW = 0.05  # share of non-zero values


@declared
class RandomFourierFeatures(KernelEstimator, FeatureMap):
    """Random cosines and sines, whose inner products estimate a kernel.

    With `t = X @ random_weights_ + random_offset_`, the features are `cos(t)`, then `sin(t)`, times
    `sqrt(2 / n_components)`. An odd number of features lacks the last sine. The error falls as
    `1 / sqrt(n_components)`.

    Examples
    --------
    >>> import widemargin as wm
    >>> X = [[0.0, 0.0], [1.0, 0.0]]
    >>> waves = wm.maps.RandomFourierFeatures(gamma=0.5, n_components=5000, random_state=0)
    >>> Z = waves.fit_transform(X)
    >>> (Z @ Z.T).round(1)  # the kernel
    array([[1. , 0.6],
           [0.6, 1. ]])
    """

    kernel: Annotated[
        str | Kernel, "'rbf', 'laplacian', 'exponential' or 'exp_chi2', or such a kernel object."
    ] = "rbf"
    _: KW_ONLY
    gamma: shared.Gamma = "scale"
    n_components: Annotated[int, Bounds(at_least=1), "The number of features."] = 100
    order: Annotated[
        int,
        Bounds(at_least=1, at_most=histograms.MAX_ORDER),
        "For 'exp_chi2', the order of the `HomogeneousKernelMap` that comes first.",
    ] = 3
    random_state: shared.RandomState = None

    random_weights_: np.ndarray = saved("weights", "The frequencies.", shape=(None, "waves"))
    random_offset_: np.ndarray = saved("offset", "A phase for each frequency.", shape=("waves",))
    _n_features_out: int = saved("width")

    def _checked_kernel(self) -> Kernel:
        kernel = as_kernel(self.kernel, gamma=self.gamma, degree=1, coef0=0)
        if type(kernel) not in _KERNELS:
            raise InputError(
                "Random features exist for the rbf, laplacian, exponential and exp_chi2 kernels, "
                f"but not for {self.kernel!r}. Nystroem takes any kernel."
            )
        return kernel

    def _checked(self, X: ArrayLike, *, reset: bool) -> Matrix:
        kernel = self._checked_kernel() if reset else self.kernel_
        return self._checked_samples(kernel, X, reset=reset)

    def _fit(self, X: Matrix) -> None:
        threads = self._threads
        self.kernel_ = self._checked_kernel().resolved(X, np.ones(X.shape[0]), threads)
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

    def _transform(self, X: Matrix) -> np.ndarray:
        dtype = result_type(X)
        with np.errstate(over="ignore"):  # the result is checked
            weights = self.random_weights_.astype(dtype, copy=False)
        phases = self.random_offset_.astype(dtype)
        stays_sparse = issparse(X) and X.nnz < _SPARSE_BELOW * math.prod(X.shape)

        def fill(rows: Matrix, out: np.ndarray) -> None:
            rows = rows.astype(dtype) if stays_sparse else plain(rows, dtype)
            turns = self._lifted(rows) @ weights
            turns += phases
            turns *= 1 / math.tau
            cosines_and_sines(turns, out, math.sqrt(2 / out.shape[1]))

        if X.shape[0] > _PRODUCT_ROWS:
            blas_buffers.warm_up(self._threads)
        return self._filled(X, self._n_features_out, fill, _PRODUCT_ROWS)

    def _lifted(self, rows: Matrix) -> Matrix:
        """The rows in the space where the kernel depends on their difference alone."""
        if self._spectrum is None:
            return rows
        values = rows.data if issparse(rows) else rows.reshape(-1)
        count = 2 * len(self._spectrum[1]) - 1
        lifted = np.empty((len(values), count), rows.dtype)
        for part in spans(len(values), TILE_VALUES // count):
            histograms.expand(values[part], *self._spectrum, lifted[part])
        if issparse(rows):
            return sp.bsr_array((lifted[:, None], rows.indices, rows.indptr),
                                (rows.shape[0], rows.shape[1] * count)).tocsr()  # fmt: skip
        return lifted.reshape(len(rows), -1)

    def _names(self, inputs: np.ndarray) -> list[str]:
        return self._numbered(self._n_features_out)

    def _export_state(self) -> dict[str, Any]:
        spectrum = zip(("step", "amplitudes"), self._spectrum or (), strict=False)
        return super()._export_state() | dict(spectrum)

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        lifts = isinstance(state.value("kernel", _KERNELS), ExpChi2)
        self._spectrum = histograms.saved_spectrum(state) if lifts else None
        fits = self._n_features_out > 0 and self.random_weights_.shape == self._weights_shape()
        state.require(fits, "its weights do not fit its features")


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
