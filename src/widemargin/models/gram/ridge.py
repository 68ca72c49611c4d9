"""Kernel ridge regression, and the least-squares SVM."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.models.gram.base import GramModel, KernelSums
from widemargin.models.landmarks import Landmarks, wants_landmarks
from widemargin.models.linear.base import NEVER
from widemargin.models.on_device import check_device, predicting_device
from widemargin.models.sharded.posing import standing_in
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import (
    check_labels,
    check_sample_weight,
    check_targets,
    unchanged_on_failure,
)
from widemargin.protocol.parameters import check_flags, check_number, check_scalars, store_arguments
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_class_tables
from widemargin.runtime.progress import Monitor, monitored
from widemargin.solvers.gram import ridge
from widemargin.solvers.gram.on_device import DeviceGram, DeviceLadder
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.landmarks import ridge as landmark_ridge
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import SMALL_PROBLEM, Certificate, Solution


class Targets(NamedTuple):
    """`values` is (outputs, rows). `weights` is `sample_weight` times the class weights."""

    values: np.ndarray
    weights: np.ndarray
    sample_weight: np.ndarray
    is_flat: bool


class RidgeModel(GramModel):
    """A subclass says what its targets are and how it finds the coefficients."""

    fit_intercept: bool
    tol: float
    max_time: float | None
    verbose: bool | int
    dual_coef_: np.ndarray
    intercept_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        check_number("tol", self.tol, above=0)
        check_number("verbose", self.verbose, at_least=0, integer=True)
        check_flags(self, "fit_intercept")
        with (
            unchanged_on_failure(self),
            standing_in(self, X, y, sample_weight) as (X, y, sample_weight),
        ):
            kernel, X = self._kernel_and_samples(X)
            check_device(self, kernel)
            if kernel.definiteness is Definiteness.CONDITIONAL and not self.fit_intercept:
                raise InputError(
                    f"{kernel!r} is only conditionally positive definite, so it needs "
                    "fit_intercept=True. In place of neg_chi2, additive_chi2 needs no intercept."
                )
            targets = self._targets(y, row_count(X), sample_weight)
            if not 1e-100 < targets.weights.max() < 1e100:
                raise InputError("The largest weight must lie between 1e-100 and 1e100.")
            with monitored(type(self).__name__, self.max_time, self.verbose) as monitor:
                solve = self._fit_on_shards
                if self._shards is None:
                    kernel = kernel.resolved(X, targets.sample_weight, thread_count(self.n_jobs))
                    solve = self._fit_on_landmarks if wants_landmarks(self) else self._fit_exactly
                solution = solve(kernel, X, targets, monitor)
        warn_if_stopped(self, [solution.stop], self.certificate_)
        return self

    @property
    def X_fit_(self) -> Any:
        """The training rows, or the landmarks among them. Empty for a precomputed kernel."""
        check_is_fitted(self)
        return np.empty((0, 0)) if isinstance(self.kernel_, Precomputed) else self._rows

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        raise NotImplementedError

    def _fit_exactly(self, kernel: Kernel, X: Any, targets: Targets, monitor: Monitor) -> Solution:
        gram = self._operator(kernel, X, targets.weights, bool(self.fit_intercept))
        solution = self._solve(gram, targets, monitor)
        self._keep_rows(kernel, X)
        self._keep(targets, solution)
        self._precision = self._precision_to_predict(gram, targets, solution.coef)
        if self.fit_intercept:
            intercept = self.intercept_ - self._sums().at_origin(gram)
            self.intercept_ = float(np.squeeze(intercept)) if targets.is_flat else intercept
        return solution

    def _fit_on_landmarks(
        self, kernel: Kernel, X: Any, targets: Targets, monitor: Monitor
    ) -> Solution:
        alphas = self._alphas(len(targets.values))
        threads = 1 if kernel.takes_objects else thread_count(self.n_jobs)
        landmarks = Landmarks.chosen(
            self, kernel, X, targets.values.T, targets.weights, threads, monitor
        )
        solution = landmark_ridge.solve(
            landmarks.basis, X, targets.values, targets.weights, alphas, bool(self.fit_intercept),
            sorted({landmarks.precision, "float64"}), threads, monitor,
        )  # fmt: skip
        self._keep_landmarks(landmarks, row_count(X), targets, solution)
        return solution

    def _fit_on_shards(
        self, kernel: Kernel, X: Any, targets: Targets, monitor: Monitor
    ) -> Solution:
        """X and the targets are the shards' stand-in."""
        y, threads = targets.values.T, thread_count(self.n_jobs)
        penalty = 2 * self._alphas(len(targets.values))[0]
        landmarks = self._shards.landmarks(self, kernel, y, threads, monitor)
        intercept = Intercept.FREE if self.fit_intercept else Intercept.NONE
        costs = 2 * targets.weights[:, None]
        problem = LinearProblem(X, y, costs, Loss.SQUARED, penalty, intercept=intercept)
        solution = self._shards.solve(problem, Effort(self.tol, None, threads, monitor))
        self._keep_landmarks(landmarks, row_count(X), targets, solution)
        return solution

    def _keep_landmarks(
        self, landmarks: Landmarks, n_rows: int, targets: Targets, solution: Solution
    ) -> None:
        """`solution` holds the weights of the landmarks' features."""
        basis, coef = landmarks.basis, landmarks.basis.coefficients(solution.coef)
        self._precision = landmarks.precision_to_predict(coef, targets.values.std(axis=1))
        self._rows, self.kernel_, self._helpers = basis.landmarks, basis.kernel, {}
        if isinstance(basis.kernel, Precomputed):  # its queries have a column for every row
            self._rows, own, coef = np.arange(n_rows), coef, np.zeros((len(coef), n_rows))
            coef[:, landmarks.positions] = own
        proof = dataclasses.replace(solution.certificate, problem="landmarks")
        self._keep(targets, dataclasses.replace(solution, coef=coef, certificate=proof))

    def _solve(self, gram: GramOperator, targets: Targets, monitor: Monitor) -> Solution:
        effort = ridge.Effort(float(self.tol), self.precision, self._memory(), monitor)
        ladder = DeviceLadder if isinstance(gram, DeviceGram) else ridge.Ladder
        return ridge.solve(gram, targets.values, self._alphas(len(targets.values)), effort, ladder)

    def _alphas(self, outputs: int) -> np.ndarray:
        alphas = np.ravel(self.alpha).tolist()
        for alpha in alphas:
            check_number("alpha", alpha, at_least=0)
        if len(alphas) not in (1, outputs):
            raise InputError(f"alpha has {len(alphas)} values for {outputs} targets.")
        return np.zeros(outputs) + alphas

    def _keep(self, targets: Targets, solution: Solution) -> None:
        if not np.isfinite(solution.coef).all():
            raise InputError("The coefficients overflow. Rescale y, or raise alpha.")
        self.certificate_ = solution.certificate
        coef, intercept = self._all_outputs(solution.coef, solution.intercept)
        self.dual_coef_ = coef[0] if targets.is_flat else np.ascontiguousarray(coef.T)
        self.intercept_ = float(intercept[0]) if targets.is_flat else intercept

    def _all_outputs(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[Any, Any]:
        return coef, intercept

    def _precision_to_predict(self, gram: GramOperator, targets: Targets, coef: Any) -> str:
        is_small = gram.size <= SMALL_PROBLEM or self.kernel_.takes_objects
        if self.precision == "float64" or (self.precision == "auto" and is_small):
            return "float64"
        error = gram.matrix.rounding(np.float32).error
        sizes = np.hypot.reduce(np.abs(coef), axis=1)
        if error == np.inf or not 1e-18 < sizes.min() <= sizes.max() < 1e18:
            return "float64"
        is_enough = (error * sizes < self.tol * targets.values[:, gram.rows].std(axis=1)).all()
        return "float32" if is_enough or self.precision == "float32" else "float64"

    def _sums(self) -> KernelSums:
        coef = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        arguments = (self.kernel_, self._rows, coef, self._precision)
        return self._helper(
            f"sums on {self.device}", lambda: KernelSums(*arguments, predicting_device(self))
        )

    def _scores(self, X: Any) -> np.ndarray:
        X = self._queries(X)
        scores = self._sums()(X, thread_count(self.n_jobs)) + self.intercept_
        return scores[:, 0] if self.dual_coef_.ndim == 1 else scores

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "dual_coef": self.dual_coef_,
            "intercept": np.atleast_1d(self.intercept_),
            "certificate": self.certificate_,
            "precision": self._precision,
        }

    def _import_state(self, state: SavedState) -> None:
        check_scalars(self, "fit_intercept")
        is_flat = getattr(state.value("dual_coef", object), "ndim", None) == 1
        self.dual_coef_ = state.array("dual_coef", (None,) if is_flat else (None, None))
        intercept = state.array("intercept", self.dual_coef_.shape[1:] or (1,))
        state.require(len(intercept), "it has no outputs")
        self.intercept_ = float(intercept[0]) if is_flat else intercept
        self.certificate_ = state.value("certificate", Certificate)
        self._precision = state.value("precision", str)
        state.require(self._precision in ("float32", "float64"), "its precision is unknown")
        self._import_rows(state, len(self.dual_coef_))


class RidgeRegression(MultiOutputMixin, RegressorMixin, RidgeModel):
    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets, in the shape that y had."""
        return self._scores(X)

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        y, weights = check_targets(y, n_rows), check_sample_weight(sample_weight, n_rows)
        return Targets(y.reshape(n_rows, -1).T, weights, weights, y.ndim == 1)


class RidgeClassification(ClassifierMixin, RidgeModel):
    """Classes without weight stay in `classes_`, but are no part of the problem."""

    class_weight: Any

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; with two classes, one score, positive for the second."""
        return self._scores(X)

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        scores = self._scores(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # With no intercept, class weights cannot shift the score far from the training rows.
        tags.classifier_tags.poor_score = not self.fit_intercept
        return tags

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        labels = check_labels(y, n_rows, sample_weight, self.class_weight)
        self.classes_, is_flat = labels.classes, len(labels.classes) == 2
        self._present = np.flatnonzero(np.bincount(labels.codes, labels.weights))[int(is_flat) :]
        require_class_tables(n_rows, len(self._present), 3)
        values = np.where(self._present[:, None] == labels.codes, 1.0, -1.0)
        return Targets(values, labels.weights, labels.sample_weight, is_flat)

    def _all_outputs(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[Any, Any]:
        count = len(self.classes_)
        if count == 2:
            return coef, intercept
        all_coef, all_intercepts = np.zeros((count, coef.shape[1])), np.full(count, NEVER)
        all_coef[self._present], all_intercepts[self._present] = coef, intercept
        return all_coef, all_intercepts

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"classes": self.classes_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.classes_ = state.classes()
        outputs = () if len(self.classes_) == 2 else self.classes_.shape
        state.require(self.dual_coef_.shape[1:] == outputs, "its classes and outputs disagree")


class KernelRidge(RidgeRegression):
    """Kernel ridge regression, with scikit-learn's parameters and attributes.

    It minimises `sum(weight * (y - f(x) - b)^2) + alpha * |f|^2` for each of one or more targets.

    Parameters
    ----------
    alpha : float or array of shape (targets,), default=1
    kernel : str, Kernel or callable, default="linear"
        A name, an object from `widemargin.kernels`, "precomputed", or a function: of two batches,
        returning a block, or (slowly) of two samples, returning a number.
    gamma, degree, coef0
        For a kernel given by name. `gamma` is a number, "scale", or None or "auto" for one over
        the number of features.
    kernel_params : dict, optional
        Keyword arguments for a function.
    fit_intercept : bool, default=False
        Fit an intercept b that is not penalised.
    n_landmarks : int, optional
        Find the best model in the span of this many random rows, by one pass over all the rows and
        a direct solve, which needs no `tol` or `cache_size`. `X_fit_` is then the landmarks.
    random_state : int or RandomState, optional
        Seeds the landmarks. None is a fixed seed.
    tol : float, default=1e-6
        The residual of the linear system, relative to the targets, at which to stop.
    cache_size : float, optional
        Megabytes for kernel values and factors. By default 30% of the available memory, up to
        3 GB. What does not fit is computed again as it is needed.
    precision : {"auto", "float32", "float64"}, default="auto"
        Of the kernel values in iterations and predictions. Residuals are always in float64, and
        so are iterations that would not converge in float32.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds after which to stop, with a warning and the model so far.
    verbose : bool, default=False
        Show progress on stderr.
    device : str, default="cpu"
        "cuda" or "cuda:N" fits and predicts on a GPU, through CuPy or PyTorch. `cache_size` is
        then of its memory, and by default half of what the data leaves free.

    Attributes
    ----------
    certificate_ : Certificate
        The primal and dual objectives, their relative gap, and whether the fit converged.
    kernel_ : Kernel
        The kernel, with `gamma` worked out.
    intercept_ : float or array of shape (targets,)
    dual_coef_, X_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    random_state: Any = None
    n_landmarks: int | None = None  # for pickles of earlier releases

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        n_landmarks: int | None = None,
        random_state: Any = None,
        tol: float = 1e-6,
        cache_size: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
        device: str = "cpu",
    ) -> None:
        store_arguments(locals())


class KernelRidgeClassifier(RidgeClassification):
    """The least-squares SVM: `KernelRidge` on targets of +1 and -1, one class against the rest.

    It takes `KernelRidge`'s parameters and `class_weight`, a dict by label or "balanced". All
    classes share one factorisation or one pass over the kernel values.
    """

    random_state: Any = None
    n_landmarks: int | None = None  # for pickles of earlier releases

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        class_weight: Any = None,
        n_landmarks: int | None = None,
        random_state: Any = None,
        tol: float = 1e-6,
        cache_size: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
        device: str = "cpu",
    ) -> None:
        store_arguments(locals())
