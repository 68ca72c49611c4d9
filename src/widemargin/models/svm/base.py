"""What the kernel SVMs share: the course of a fit, its attributes, scores and saved state."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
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
from widemargin.models.rows import Rows, rows_of
from widemargin.models.svm import parameters as common
from widemargin.models.svm.fits import Fit, fit_outputs
from widemargin.models.svm.scores import Scorer, linear_weights
from widemargin.protocol import shared
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.estimator import Certified, HasCost, KeepsMeans, declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.state import SavedState, cache, fitted, saved
from widemargin.protocol.types import ArrayLike, Samples, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import cache_budget, require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import single_threaded_blas
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.reductions import Guess, Reduction
from widemargin.solvers.solution import SMALL_PROBLEM, Certificate


@declared
class SupportVectorMachine(KernelEstimator, Certified, KeepsMeans):
    """A subclass checks its targets, and says how to fit them on a kernel matrix."""

    _: KW_ONLY
    kernel: shared.Kernel = "rbf"
    degree: shared.Degree = 3
    gamma: shared.Gamma = "scale"
    coef0: shared.Coef0 = 0.0
    shrinking: common.Shrinking = True
    tol: common.Tol = 1e-3
    cache_size: shared.CacheSize = None
    max_iter: common.MaxIter = -1
    warm_start: common.WarmStart = False
    precision: shared.Precision = "auto"
    device: shared.Device = "cpu"
    n_jobs: shared.NJobs = None
    max_time: shared.MaxTime = None
    verbose: shared.Verbosity = False

    _is_pairwise = False  # whether `dual_coef_` is in LIBSVM's layout for three classes or more

    support_: np.ndarray = saved(
        "support", "The positions of the support vectors in X.", shape=("vectors",), kinds="i"
    )
    n_support_: np.ndarray = saved(
        "support_per_class", "The support vectors of each class.", shape=(None,), kinds="i"
    )
    dual_coef_: Matrix = saved(
        "dual_coef", "The support vectors' coefficients, as in LIBSVM.", shape=(None, "vectors")
    )
    intercept_: np.ndarray = saved("intercept", "One for each output.", shape=("outputs",))
    n_iter_: int | np.ndarray = fitted("The solver's steps: for a classifier, by output.")
    shape_fit_: tuple[int, ...] = fitted("The shape of the training data.")
    _precision: str = saved("precision", read=SavedState.precision)
    _fitted_C: float = saved("C")
    _scorers: dict[str, Scorer] = cache()  # by device

    @property
    def coef_(self) -> Matrix:
        """Each output's weights, for the linear kernel only."""
        check_is_fitted(self)
        if not isinstance(self.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return linear_weights(self._vectors, to_dense(self.dual_coef_), self._per_class())

    @property
    def support_vectors_(self) -> Samples:
        """The support vectors' rows, in float64. Empty for a precomputed kernel."""
        check_is_fitted(self)
        if isinstance(self.kernel_, Precomputed):
            return np.empty((0, 0))
        if self.kernel_.takes_objects:
            return self._vectors
        return self._vectors.astype(np.float64, copy=False)

    @property
    def fit_status_(self) -> int:
        """0 if the fit converged, and 1 if not."""
        check_is_fitted(self)
        return 0 if self.certificate_.converged else 1

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)

    @contextlib.contextmanager
    def _fitting(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: Weights
    ) -> Iterator[tuple[Kernel, Rows, Monitor]]:
        """Around a fit: gives the kernel, the checked rows and the running clock."""
        kernel = self._checked_kernel()
        check_device(self, kernel)
        blas = contextlib.nullcontext if kernel.takes_objects else single_threaded_blas
        with unchanged_on_failure(self):
            rows = rows_of(self, X, y, sample_weight, kernel)
            with self._monitored() as monitor, blas():
                yield kernel, rows, monitor

    def _solve(
        self,
        kernel: Kernel,
        rows: Rows,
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
        X, threads = rows.X, 1 if kernel.takes_objects else self._threads
        kernel = kernel.resolved(X, sample_weight, threads)
        centre = CentredLinear.centre(X) if may_centre and isinstance(kernel, Linear) else None
        matrix = training_matrix(self, kernel if centre is None else CentredLinear(centre), X)
        effort = self._effort(int(np.count_nonzero(costs)), threads, monitor)
        if isinstance(matrix, DeviceMatrix):
            budget, threads = matrix.budget(self.cache_size), min(effort.threads, MOST_THREADS)
            effort = dataclasses.replace(effort, cache_bytes=budget, threads=threads)
        fit = fit_on(matrix, effort)
        self._keep(kernel, rows, fit, np.zeros(len(costs), np.intp) if codes is None else codes)
        if centre is not None:
            self.intercept_ -= np.ravel(to_dense(self.coef_ @ centre.T))
        return fit

    def _is_on_landmarks(self) -> bool:
        return self.__sklearn_is_fitted__() and self.certificate_.problem == "landmarks"

    def _starts_from_landmarks(self, X: Samples) -> bool:
        """Whether the last fit was on landmarks, and is to guide this one by its scores on X."""
        is_wanted = self.warm_start and self._is_on_landmarks()
        return is_wanted and self.shape_fit_[1:] == shape_of(X)[1:]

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

    def _cost(self) -> float:
        return float(self.C) if isinstance(self, HasCost) else 1.0

    def _costs(self, weights: np.ndarray) -> np.ndarray:
        C, weighted = self._cost(), weights > 0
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
        factor = self._cost() / self._fitted_C if self.__sklearn_is_fitted__() else 1.0
        return factor if 0 < factor < np.inf and not self._is_on_landmarks() else 1.0

    def _keep(
        self,
        kernel: Kernel,
        rows: Rows,
        fit: Fit,
        codes: np.ndarray,
        landmarks: Landmarks | None = None,
    ) -> None:
        """`fit.coef` has a column for each of the `landmarks`, or without them for each row."""
        X, used = rows.X, np.flatnonzero(fit.coef.any(axis=0))
        if landmarks is None:
            support, own = used, codes[used]
        else:
            X = X if isinstance(kernel, Precomputed) else landmarks.basis.landmarks
            support = landmarks.positions[used]
            own = landmarks.y[used] if is_classifier(self) else np.zeros_like(used)
        order = np.lexsort((support, own))
        used, support = used[order], support[order]
        coef = np.ascontiguousarray(fit.coef[:, used])
        self.kernel_, self.shape_fit_ = kernel, rows.shape
        self.support_ = support.astype(np.int32 if self.shape_fit_[0] < 2**31 else np.int64)
        self.n_support_ = np.bincount(own, minlength=codes.max() + 1).astype(np.int32)
        self.dual_coef_ = type(X)(coef) if issparse(X) else coef
        self.intercept_ = fit.intercepts
        self.certificate_ = Certificate.combined(fit.certificates)
        self._keep_iterations(np.minimum(fit.iterations, np.iinfo(np.int32).max).astype(np.int32))
        self._vectors = support if isinstance(kernel, Precomputed) else take_rows(X, used)
        self._precision = max(part.precision for part in fit.certificates)
        self._fitted_C = self._cost()
        self._scorers = {}

    def _keep_landmarks(
        self, landmarks: Landmarks, rows: Rows, fit: Fit, codes: np.ndarray, spread: float
    ) -> None:
        self._keep(landmarks.basis.kernel, rows, fit, codes, landmarks)
        self._precision = landmarks.precision_to_predict(fit.coef, spread)

    def _keep_iterations(self, iterations: np.ndarray) -> None:
        self.n_iter_ = int(iterations[0])

    def _per_class(self) -> np.ndarray | None:
        return self.n_support_ if self._is_pairwise and not self._is_on_landmarks() else None

    def _evaluate(
        self, X: ArrayLike, finish: Callable[[np.ndarray], np.ndarray], width: int = 1
    ) -> np.ndarray:
        """Join `finish(scores)` over tiles of X: from (rows, outputs) to `width` for each row."""
        check_is_fitted(self)
        X = self._checked_samples(self.kernel_, X, reset=False)
        require_table(row_count(X), width, 16)  # the tiles, and their join
        return self._scorer().evaluate(X, finish, self._threads)

    def _scorer(self) -> Scorer:
        if (scorer := self._scorers.get(self.device)) is None:
            arrays = (self._vectors, to_dense(self.dual_coef_), self._per_class(), self.intercept_)
            scorer = Scorer(self.kernel_, *arrays, self._precision, predicting_device(self))
            self._scorers.clear()  # which frees the memory of another device
            self._scorers[self.device] = scorer
        return scorer

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "vectors": None if isinstance(self.kernel_, Precomputed) else self._vectors,
            "iterations": np.atleast_1d(self.n_iter_),
            "training_rows": int(self.shape_fit_[0]),
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        rows, width = self.shape_fit_ = state.value("training_rows", int), self.n_features_in_
        self._keep_iterations(state.array("iterations", ("outputs",), "i"))
        if isinstance(self.kernel_, Precomputed):
            state.require(rows == width, "its kernel matrix was not square")
            self._vectors = self.support_.astype(np.intp)
        else:
            self._vectors = state.array("vectors", ("vectors", width), "biuf", sparse=True)
            self.kernel_.check(self._vectors)
        counts, classes = self.n_support_.tolist(), state.lengths.get("classes", 1)
        lines = outputs = classes
        if self._is_pairwise or classes == 2:
            outputs = classes * (classes - 1) // 2
            lines = outputs if self._is_on_landmarks() else classes - 1
        found = len(counts), self.dual_coef_.shape[0], len(self.intercept_)
        state.require(found == (classes, lines, outputs), "its arrays do not fit its classes")
        adds_up = min(counts) >= 0 and sum(counts) == len(self.support_)
        state.require(adds_up, "its vector counts disagree")
        in_range = (self.support_ >= 0) & (self.support_ < rows)
        state.require(in_range.all(), "a support index is out of range")
        state.require(self._fitted_C > 0, "it has no C")
