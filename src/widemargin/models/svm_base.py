"""What the kernel SVMs share: the course of a fit, its attributes, scores and saved state."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.on_device import DeviceMatrix
from widemargin.kernels.standard import CentredLinear, Linear
from widemargin.models.landmarks import Landmarks
from widemargin.models.on_device import (
    MOST_THREADS,
    check_device,
    predicting_device,
    training_matrix,
)
from widemargin.models.svm_fits import Fit, fit_outputs
from widemargin.models.svm_landmarks import LandmarkFit, LandmarkProblem
from widemargin.models.svm_scores import Scorer, linear_weights
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import cache_budget, require_table
from widemargin.runtime.progress import Monitor, monitored
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.reductions import Guess, Reduction
from widemargin.solvers.solution import SMALL_PROBLEM, Certificate


class SupportVectorMachine(KernelEstimator):
    """A subclass checks its targets, and says how to fit them on a kernel matrix."""

    tol: float
    shrinking: bool
    cache_size: float | None
    max_iter: int
    verbose: bool | int
    n_jobs: int | None
    max_time: float | None
    warm_start: bool

    _is_pairwise = False  # whether `dual_coef_` is in LIBSVM's layout for three classes or more

    @property
    def coef_(self) -> Any:
        """Each output's weights, for the linear kernel only."""
        check_is_fitted(self)
        if not isinstance(self.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return linear_weights(self._vectors, to_dense(self.dual_coef_), self._per_class())

    @property
    def support_vectors_(self) -> Any:
        """The support vectors' rows, in float64. Empty for a precomputed kernel."""
        check_is_fitted(self)
        if isinstance(self.kernel_, Precomputed):
            return np.empty((0, 0))
        if self.kernel_.takes_objects:
            return self._vectors
        return self._vectors.astype(np.float64, copy=False)

    @property
    def fit_status_(self) -> int:
        check_is_fitted(self)
        return 0 if self.certificate_.converged else 1

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_scorer_cache": []} if "_scorer_cache" in state else state

    def _check_parameters(self) -> None:
        check_number("tol", self.tol, above=0)
        check_number("max_iter", self.max_iter, at_least=-1, integer=True)
        check_number("verbose", self.verbose, at_least=0, integer=True)
        check_flags(self, "shrinking", "warm_start")

    @contextlib.contextmanager
    def _fitting(self, X: Any) -> Iterator[tuple[Kernel, Any, Monitor]]:
        """Around a fit: gives the kernel, the checked samples and the running clock."""
        self._check_parameters()
        kernel = self._checked_kernel()
        check_device(self, kernel)
        with (
            unchanged_on_failure(self),
            monitored(type(self).__name__, self.max_time, self.verbose) as monitor,
            contextlib.nullcontext() if kernel.takes_objects else single_threaded_blas(),
        ):
            yield kernel, self._checked_samples(kernel, X, reset=True), monitor

    def _solve(
        self,
        kernel: Kernel,
        X: Any,
        sample_weight: np.ndarray,
        costs: np.ndarray,
        monitor: Monitor,
        fit_on: Callable[[KernelMatrix, Effort], Fit],
        codes: np.ndarray | None = None,
        may_centre: bool = True,
    ) -> Fit:
        """Fit, and keep the result. Support vectors are ordered by their `codes`.

        `may_centre` says that the intercept is free and the coefficients sum to zero. A linear
        kernel is then centred, which spares it cancellation.
        """
        threads = 1 if kernel.takes_objects else thread_count(self.n_jobs)
        kernel = kernel.resolved(X, sample_weight, threads)
        centre = CentredLinear.centre(X) if may_centre and isinstance(kernel, Linear) else None
        matrix = training_matrix(self, kernel if centre is None else CentredLinear(centre), X)
        effort = self._effort(int(np.count_nonzero(costs)), threads, monitor)
        if isinstance(matrix, DeviceMatrix):
            budget, threads = matrix.budget(self.cache_size), min(effort.threads, MOST_THREADS)
            effort = dataclasses.replace(effort, cache_bytes=budget, threads=threads)
        fit = fit_on(matrix, effort)
        self._keep(kernel, X, fit, np.zeros(len(costs), np.intp) if codes is None else codes)
        if centre is not None:
            self.intercept_ -= np.ravel(to_dense(self.coef_ @ centre.T))
        return fit

    def _solve_on_landmarks(
        self,
        kernel: Kernel,
        X: Any,
        y: np.ndarray,
        sample_weight: np.ndarray,
        weights: np.ndarray,
        monitor: Monitor,
        solve: Callable[[LandmarkProblem], LandmarkFit],
    ) -> LandmarkFit:
        """As `_solve`. `y` holds class codes or targets, and `weights` includes class weights."""
        costs = self._costs(weights)
        threads = 1 if kernel.takes_objects else thread_count(self.n_jobs)
        if self._shards is None:
            kernel = kernel.resolved(X, sample_weight, threads)
            landmarks = Landmarks.chosen(self, kernel, X, y, weights, threads, monitor)
        else:
            landmarks = self._shards.landmarks(self, kernel, y, threads, monitor)
            kernel = landmarks.basis.kernel
        found = solve(LandmarkProblem(self, landmarks, X, costs, threads))
        has_classes = is_classifier(self)
        codes = y if has_classes else np.zeros(len(y), np.intp)
        self._keep(kernel, X, found.fit, codes, landmarks.positions)
        spread = 1.0 if has_classes else y[weights > 0].std()
        self._precision = landmarks.precision_to_predict(found.fit.coef, spread)
        return found

    def _is_on_landmarks(self) -> bool:
        return self.__sklearn_is_fitted__() and self.certificate_.problem == "landmarks"

    def _starts_from_landmarks(self, X: Any) -> bool:
        """Whether the last fit was on landmarks, and is to guide this one by its scores on X."""
        is_wanted = self.warm_start and self._is_on_landmarks()
        return is_wanted and self.shape_fit_[1:] == tuple(getattr(X, "shape", ()))[1:]

    def _fit_one_output(
        self,
        matrix: KernelMatrix,
        effort: Effort,
        costs: np.ndarray,
        reduce: Callable[[KernelMatrix, np.ndarray, Guess | None], Reduction],
        earlier: np.ndarray | None = None,
    ) -> Fit:
        rows = np.flatnonzero(costs)
        earlier = self._earlier_coef((1, len(costs))) if earlier is None else earlier
        guess = None if earlier is None else Guess(earlier[0, rows], self._growth())
        reduction, coef = reduce(matrix, rows, guess), np.zeros((1, len(costs)))
        return fit_outputs([0], lambda _: reduction, lambda _: (0, rows), coef, np.zeros(1), effort)

    def _costs(self, weights: np.ndarray) -> np.ndarray:
        """C, where the model has one, times the weights."""
        C, weighted = float(getattr(self, "C", 1)), weights > 0
        costs = np.zeros(len(weights))
        with np.errstate(over="ignore", under="ignore"):
            costs[weighted] = C * weights[weighted]
        if np.isfinite(C) and not 1e-100 < costs[weighted].min() <= costs.max() < 1e100:
            raise InputError("C times each weight must be zero, or between 1e-100 and 1e100.")
        return costs

    def _effort(self, rows: int, threads: int, monitor: Monitor) -> Effort:
        is_small = rows <= SMALL_PROBLEM
        if is_small:
            cache_bytes = 2**24 if self.cache_size is None else self.cache_size * 2**20
        else:
            cache_bytes = cache_budget(self.cache_size)
        return Effort(
            tol=float(self.tol),
            close_gap=True,
            finish=is_small and self.precision != "float32",
            precision=self.precision,
            max_iter=None if self.max_iter == -1 else int(self.max_iter),
            shrinking=bool(self.shrinking),
            cache_bytes=int(min(cache_bytes, 2**50)),
            threads=1 if is_small else threads,
            monitor=monitor,
        )

    def _earlier_coef(self, shape: tuple[int, int]) -> np.ndarray | None:
        """Under `warm_start`, the last fit's coefficients by row, if they have this shape."""
        if not (self.warm_start and self.__sklearn_is_fitted__()) or self._is_on_landmarks():
            return None
        if (self.dual_coef_.shape[0], self.shape_fit_[0]) != shape:
            return None
        coef = np.zeros(shape)
        coef[:, self.support_] = to_dense(self.dual_coef_)
        return coef

    def _growth(self) -> float:
        """The factor by which C has grown since the last fit."""
        factor = float(getattr(self, "C", 1)) / getattr(self, "_fitted_C", np.nan)
        return factor if 0 < factor < np.inf and not self._is_on_landmarks() else 1.0

    def _keep(
        self, kernel: Kernel, X: Any, fit: Fit, codes: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        """`rows` are those that `fit.coef` has columns for, if not all."""
        used = np.flatnonzero(fit.coef.any(axis=0))
        support = used if rows is None else rows[used]
        order = np.lexsort((support, codes[support]))
        support, coef = support[order], np.ascontiguousarray(fit.coef[:, used[order]])
        self.kernel_ = kernel
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(codes[support], minlength=codes.max() + 1).astype(np.int32)
        self.dual_coef_ = type(X)(coef) if sp.issparse(X) else coef
        self.intercept_ = fit.intercepts
        self.shape_fit_ = tuple(getattr(X, "shape", (len(codes),)))
        self.certificate_ = Certificate.combined(fit.certificates)
        self._keep_iterations(np.minimum(fit.iterations, np.iinfo(np.int32).max).astype(np.int32))
        self._vectors = support if isinstance(kernel, Precomputed) else take_rows(X, support)
        self._precision = max(part.precision for part in fit.certificates)
        self._fitted_C = float(getattr(self, "C", 1))
        self._scorer_cache: list[tuple[str, Scorer]] = []

    def _keep_iterations(self, iterations: np.ndarray) -> None:
        self.n_iter_: Any = int(iterations[0])

    def _per_class(self) -> np.ndarray | None:
        return self.n_support_ if self._is_pairwise and not self._is_on_landmarks() else None

    def _evaluate(
        self, X: Any, finish: Callable[[np.ndarray], np.ndarray], width: int = 1
    ) -> np.ndarray:
        """Join `finish(scores)` over tiles of X: from (rows, outputs) to `width` for each row."""
        check_is_fitted(self)
        X = self._checked_samples(self.kernel_, X, reset=False)
        require_table(row_count(X), width, 16)  # the tiles, and their join
        return self._scorer().evaluate(X, finish, thread_count(self.n_jobs))

    def _scorer(self) -> Scorer:
        if not self._scorer_cache or self._scorer_cache[0][0] != self.device:
            arrays = (self._vectors, to_dense(self.dual_coef_), self._per_class(), self.intercept_)
            scorer = Scorer(self.kernel_, *arrays, self._precision, predicting_device(self))
            self._scorer_cache[:] = [(self.device, scorer)]
        return self._scorer_cache[0][1]

    def _export_state(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel_,
            "vectors": None if isinstance(self.kernel_, Precomputed) else self._vectors,
            "support": self.support_,
            "support_per_class": self.n_support_,
            "dual_coef": self.dual_coef_,
            "intercept": self.intercept_,
            "iterations": np.atleast_1d(self.n_iter_),
            "training_rows": int(self.shape_fit_[0]),
            "certificate": self.certificate_,
            "precision": self._precision,
            "C": self._fitted_C,
        }

    def _import_state(self, state: SavedState) -> None:
        self._import_machine(state, classes=1, lines=1, outputs=1)

    def _import_machine(self, state: SavedState, classes: int, lines: int, outputs: int) -> None:
        width = getattr(self, "n_features_in_", 0)
        self.kernel_ = state.value("kernel", Kernel)
        self.shape_fit_ = (state.value("training_rows", int), width)
        self.support_ = state.array("support", (None,), "i")
        self.n_support_ = state.array("support_per_class", (classes,), "i")
        vectors = len(self.support_)
        self.certificate_ = state.value("certificate", Certificate)
        lines = outputs if self._is_on_landmarks() else lines
        self.dual_coef_ = state.array("dual_coef", (lines, vectors), sparse=True)
        self.intercept_ = state.array("intercept", (outputs,))
        self._keep_iterations(state.array("iterations", (outputs,), "i"))
        self._precision, self._fitted_C = state.value("precision", str), state.value("C", float)
        if isinstance(self.kernel_, Precomputed):
            state.require(self.shape_fit_[0] == width, "its kernel matrix was not square")
            self._vectors = self.support_.astype(np.intp)
        else:
            self._vectors = state.array("vectors", (vectors, width), "biuf", sparse=True)
            self.kernel_.check(self._vectors)
        state.require(width > 0 and self._fitted_C > 0, "it has no features, or no C")
        state.require(self._precision in ("float32", "float64"), "its precision is unknown")
        state.require(self.kernel_.is_resolved, "its kernel has no value for gamma")
        counts = self.n_support_.tolist()
        state.require(min(counts) >= 0 and sum(counts) == vectors, "its vector counts disagree")
        in_range = (self.support_ >= 0) & (self.support_ < self.shape_fit_[0])
        state.require(in_range.all(), "a support index is out of range")
        self._scorer_cache = []
