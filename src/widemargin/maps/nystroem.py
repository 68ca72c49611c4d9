"""The Nystroem map: x to k(x, L) k(L, L)^(-1/2), for landmarks L.

It projects the kernel's own features on the span of the landmarks', so inner products are exact
wherever one side is a landmark.

Williams and Seeger, "Using the Nystroem Method to Speed Up Kernel Machines", NIPS 2000.
"""

import contextlib
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import ExpChi2
from widemargin.maps.base import FeatureMap, result_type
from widemargin.maps.landmarks import Comparison, choose_landmarks
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_choice, check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import single_threaded_blas

_LEAST_EIGENVALUE = 1e-13  # these two are relative to the largest
_ROUNDING_EIGENVALUE = 1e-6  # a negative one that float32 kernel values can explain
_FLOAT32_ERROR = 1e-3  # relative to the length of a row's features
_PRECISION_SAMPLE = 64
_THREADED_FROM = 500  # landmarks; for fewer, LAPACK's threads gain nothing


class Nystroem(KernelEstimator, FeatureMap):
    """Features for any kernel, from its values at some landmarks.

    It has scikit-learn's parameters and attributes, and the same landmarks for the same seed.

    Args:
        kernel: A name, an object from `widemargin.kernels`, "precomputed", or a function
            `f(A, B)` that returns a block. A function also takes lists of any objects.
        gamma, coef0, degree: For a kernel given by name. None is one over the number of features
            (1 for "exp_chi2"), 1, and 3. `gamma` may also be "scale".
        kernel_params: Further keyword arguments of a named kernel or a function.
        n_components: The number of landmarks to choose, which is the number of features.
        landmarks: "random" for rows of X, "kmeans" for cluster centres, or the landmarks
            themselves, in which case `n_components` is ignored.
        random_state: Seeds the choice.
        n_jobs: Threads. None is all the cores that this process may use.
        precision: "float32", "float64" or "auto", which computes float32 input in float32 if
            that moves a sample of the training rows' features by less than 0.1%.

    Attributes:
        components_: The landmarks.
        component_indices_: Their positions in X, or None if they are not its rows.
        normalization_: The inverse square root of their kernel matrix.
        kernel_: The kernel, with `gamma` worked out.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str | None = None,
        coef0: float | None = None,
        degree: int | None = None,
        kernel_params: Mapping[str, Any] | None = None,
        n_components: int = 100,
        landmarks: Any = "random",
        random_state: Any = None,
        n_jobs: int | None = None,
        precision: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.landmarks = landmarks
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.precision = precision

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, at_least=1, integer=True)
        check_choice("precision", self.precision, ("auto", "float32", "float64"))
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

    def _checked(self, X: Any, *, reset: bool) -> Any:
        kernel = self._checked_kernel() if reset else self.kernel_
        return self._checked_samples(kernel, X, reset=reset)

    def _fit(self, X: Any) -> None:
        kernel, threads = self._checked_kernel(), thread_count(self.n_jobs)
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

    def _landmarks(self) -> Any:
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

    def _is_float32_enough(self, X: Any) -> bool:
        """The inverse root magnifies rounding, by an amount that is best measured."""
        if result_type(X) != np.float32 or self.kernel_.takes_objects:
            return False
        rows = np.unique(np.linspace(0, row_count(X) - 1, _PRECISION_SAMPLE).astype(np.intp))
        with np.errstate(all="ignore"), single_threaded_blas():
            exact, rough = (self._comparison.tile(X, rows, t) for t in (np.float64, np.float32))
            errors, lengths = (np.linalg.norm(part, axis=1) for part in (rough - exact, exact))
            return bool(errors.max() <= _FLOAT32_ERROR * np.median(lengths))

    def _transform(self, X: Any) -> np.ndarray:
        dtype: Any = self.precision
        if dtype == "auto":
            dtype = result_type(X) if self._float32_suffices else np.float64
        return self._comparison.features(X, dtype, thread_count(self.n_jobs), self._overflow)

    def _names(self, inputs: Any) -> list[str]:
        return self._numbered(len(self.normalization_))

    def _export_state(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel_,
            "landmarks": self.components_,
            "positions": self.component_indices_,
            "normalization": self.normalization_,
            "float32_suffices": self._float32_suffices,
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.kernel_ = state.value("kernel", Kernel)
        state.require(self.kernel_.is_resolved, "its kernel has no value for gamma")
        width = self.n_features_in_
        self.components_ = state.array("landmarks", (None, width), "biuf", sparse=True)
        count = self.components_.shape[0]
        state.require(count, "a map has no landmarks")
        self.kernel_.check(self.components_)
        self.component_indices_ = None
        is_matrix = isinstance(self.kernel_, Precomputed)
        if is_matrix or state.value("positions", object) is not None:
            self.component_indices_ = positions = state.array("positions", (count,), "i")
            in_range = positions.min() >= 0 and not (is_matrix and positions.max() >= width)
            state.require(in_range, "a landmark's position is out of range")
        self.normalization_ = state.array("normalization", (count, count))
        self._float32_suffices = state.value("float32_suffices", bool)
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
