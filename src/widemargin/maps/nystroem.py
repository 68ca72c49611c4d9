"""The Nystroem map: x to k(x, L) k(L, L)^(-1/2), for landmarks L.

It projects the kernel's own features on the span of the landmarks', so inner products are exact
wherever one side is a landmark.

Williams and Seeger, "Using the Nystroem Method to Speed Up Kernel Machines", NIPS 2000.
"""

import contextlib
import functools
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import ExpChi2
from widemargin.maps.base import FeatureMap, result_type
from widemargin.maps.landmarks import Choice, Comparison, Count, choose_landmarks
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Samples
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import single_threaded_blas
from widemargin.runtime.types import Matrix

_LEAST_EIGENVALUE = 1e-13  # these two are relative to the largest
_ROUNDING_EIGENVALUE = 1e-6  # a negative one that float32 kernel values can explain
_FLOAT32_ERROR = 1e-3  # relative to the length of a row's features
_PRECISION_SAMPLE = 64
_THREADED_FROM = 500  # landmarks; for fewer, LAPACK's threads gain nothing


@declared
class Nystroem(KernelEstimator, FeatureMap):
    """Features for any kernel, from its values at some landmarks.

    It has scikit-learn's parameters and attributes, and the same landmarks for the same seed.

    Notes
    -----
    `gamma=None` is one over the number of features, or 1 for "exp_chi2". Under `precision="auto"`,
    float32 input is computed in float32 if that moves a sample of the training rows' features by
    less than 0.1%.

    Examples
    --------
    >>> import widemargin as wm
    >>> X = [[0.0, 0.0], [1.0, 0.0]]
    >>> Z = wm.maps.Nystroem(gamma=0.5, n_components=2).fit_transform(X)
    >>> (Z @ Z.T).round(1)  # the kernel
    array([[1. , 0.6],
           [0.6, 1. ]])
    """

    kernel: shared.Kernel = "rbf"
    _: KW_ONLY
    gamma: Annotated[float | str | None, "For a kernel given by name: a number, or 'scale'."] = None
    coef0: Annotated[float | None, "The constant of 'poly' and 'sigmoid'. None is 1."] = None
    degree: Annotated[int | None, "Of the kernel named 'poly'. None is 3."] = None
    kernel_params: Annotated[shared.KernelParams, "Further arguments of the kernel."] = None
    n_components: Count = 100
    landmarks: Choice = "random"
    random_state: shared.RandomState = None
    precision: Annotated[shared.Precision, "Of the kernel values."] = "auto"

    components_: Matrix = saved(
        "landmarks", "The landmarks.", shape=("landmarks", "features"), kinds="biuf"
    )
    component_indices_: np.ndarray | None = saved(
        "positions", "Their positions in X, if they are its rows.", shape=("landmarks",), kinds="i"
    )
    normalization_: np.ndarray = saved(
        "normalization", "The inverse root of their kernel matrix.", shape=("landmarks",) * 2
    )
    _float32_suffices: bool = saved("float32_suffices")

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.kernel_params, Mapping | None):
            raise InputError(f"kernel_params must be a dict or None; got {self.kernel_params!r}.")

    def _checked_kernel(self) -> Kernel:
        kernel, extra = self.kernel, dict(self.kernel_params or {})
        if isinstance(kernel, str):
            kernel = "poly" if kernel == "polynomial" else kernel
            gamma = 1.0 if BY_NAME.get(kernel) is ExpChi2 else "auto"
            own = {"gamma": self.gamma, "coef0": self.coef0, "degree": self.degree}
            if unknown := sorted(set(extra) - set(own)):
                raise InputError(f"kernel_params may hold gamma, coef0 and degree, not {unknown}.")
            given = {k: v for source in (extra, own) for k, v in source.items() if v is not None}
            return as_kernel(kernel, **{"gamma": gamma, "coef0": 1, "degree": 3} | given)
        if isinstance(kernel, Kernel):
            return kernel.with_params(**extra) if extra else kernel
        return as_kernel(
            functools.partial(kernel, **extra) if extra and callable(kernel) else kernel
        )

    def _checked(self, X: ArrayLike, *, reset: bool) -> Matrix:
        kernel = self._checked_kernel() if reset else self.kernel_
        return self._checked_samples(kernel, X, reset=reset)

    def _fit(self, X: Samples) -> None:
        kernel, threads = self._checked_kernel(), self._threads
        is_random = isinstance(self.landmarks, str) and self.landmarks == "random"
        if isinstance(kernel, Precomputed) and not is_random:
            raise InputError("A precomputed kernel has no features, so landmarks must be 'random'.")
        self.kernel_ = kernel.resolved(X, np.ones(row_count(X)), threads)
        choice = (self.landmarks, X, self.n_components, self.random_state, threads)
        self.components_, self.component_indices_ = choose_landmarks("landmarks", *choice)
        if not kernel.takes_objects:
            kernel.check(self.components_)
        gram = self._gram_matrix(threads)
        alone = threads == 1 or len(gram) < _THREADED_FROM
        with single_threaded_blas() if alone else contextlib.nullcontext():
            self.normalization_ = _inverse_root(gram)
        self._comparison = Comparison(self.kernel_, self._landmarks(), self.normalization_)
        self._float32_suffices = self._is_float32_enough(X)

    def _landmarks(self) -> Samples:
        is_matrix = isinstance(self.kernel_, Precomputed)
        return self.component_indices_ if is_matrix else self.components_

    def _gram_matrix(self, threads: int) -> np.ndarray:
        evaluator, points, _ = Comparison(self.kernel_, self._landmarks()).prepared(np.float64)
        count = len(points)
        require_memory(32 * count**2, f"A basis of {count:,} landmarks", "Lower n_components")
        gram = np.empty((count, count))
        tiles.fill_block(evaluator, evaluator.points(self.components_), points, gram, threads)
        if not np.isfinite(gram).all():
            raise InputError("The kernel overflows on the landmarks. Scale the features first.")
        return gram

    def _is_float32_enough(self, X: Samples) -> bool:
        """The inverse root magnifies rounding, by an amount that is best measured."""
        if result_type(X) != np.float32 or self.kernel_.takes_objects:
            return False
        rows = np.unique(np.linspace(0, row_count(X) - 1, _PRECISION_SAMPLE).astype(np.intp))
        with np.errstate(all="ignore"), single_threaded_blas():
            exact, rough = (self._comparison.tile(X, rows, t) for t in (np.float64, np.float32))
            errors, lengths = (np.linalg.norm(part, axis=1) for part in (rough - exact, exact))
            return bool(errors.max() <= _FLOAT32_ERROR * np.median(lengths))

    def _transform(self, X: Samples) -> np.ndarray:
        dtype: DTypeLike = self.precision
        if dtype == "auto":
            dtype = result_type(X) if self._float32_suffices else np.float64
        return self._comparison.features(X, dtype, self._threads, self._overflow)

    def _names(self, inputs: np.ndarray) -> list[str]:
        return self._numbered(len(self.normalization_))

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(len(self.normalization_), "a map has no landmarks")
        self.kernel_.check(self.components_)
        is_matrix = isinstance(self.kernel_, Precomputed)
        if is_matrix or self.component_indices_ is not None:
            positions = state.array("positions", (None,), "i")
            is_beyond = is_matrix and positions.max() >= self.n_features_in_
            in_range = positions.min() >= 0 and not is_beyond
            state.require(in_range, "a landmark's position is out of range")
        self._comparison = Comparison(self.kernel_, self._landmarks(), self.normalization_)


def _inverse_root(gram: np.ndarray) -> np.ndarray:
    """Directions whose eigenvalue is lost in rounding are dropped, rather than magnified."""
    values, vectors = np.linalg.eigh(gram)
    sizes = np.abs(values)
    floor = _LEAST_EIGENVALUE * sizes.max()
    if values[0] >= -_ROUNDING_EIGENVALUE * sizes.max():
        floor = max(floor, -2 * values[0])
    else:
        warnings.warn(
            "The kernel is not positive semi-definite on the landmarks, so no features can "
            "reproduce it. These reproduce it with its negative eigenvalues made positive.",
            stacklevel=4,
        )
    kept = sizes > floor
    vectors = vectors[:, kept]
    return (vectors * (np.sign(values[kept]) / np.sqrt(sizes[kept]))) @ vectors.T
