"""Kernel ridge regression, and the least-squares SVM."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.external import Precomputed
from widemargin.models.gram import parameters as common
from widemargin.models.gram.base import GramModel, KernelSums
from widemargin.models.landmarks import Landmarks
from widemargin.models.linear.base import NEVER
from widemargin.models.on_device import check_device, predicting_device
from widemargin.models.rows import InMemory, Rows
from widemargin.protocol import shared
from widemargin.protocol.bases import MultiOutputMixin, RegressorMixin
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import Certified, Classifier, declared
from widemargin.protocol.kernel_estimator import TakesLandmarks, wants_landmarks
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Samples, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_class_tables
from widemargin.runtime.progress import Monitor
from widemargin.solvers.gram import ridge
from widemargin.solvers.gram.on_device import DeviceGram, DeviceLadder
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.landmarks import ridge as landmark_ridge
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import SMALL_PROBLEM, Solution


class Targets(NamedTuple):
    """`values` is (outputs, rows). `weights` is `sample_weight` times the class weights."""

    values: np.ndarray
    weights: np.ndarray
    sample_weight: np.ndarray
    is_flat: bool


@declared
class RidgeModel(GramModel, Certified):
    """A subclass says what its targets are and how it finds the coefficients."""

    _: KW_ONLY
    fit_intercept: shared.FitIntercept = False
    tol: common.Tol = 1e-6
    cache_size: common.CacheSize = None
    precision: shared.Precision = "auto"
    max_time: shared.MaxTime = None
    verbose: shared.Verbosity = False

    dual_coef_: np.ndarray = saved("dual_coef", "A row for each of `X_fit_`.", shape=("rows", ...))
    intercept_: np.ndarray | float = fitted("One for each output.")
    _precision: str = saved("precision", read=SavedState.precision)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        with self._checked_fit():
            kernel, rows = self._kernel_and_rows(X, y, sample_weight)
            check_device(self, kernel)
            if kernel.definiteness is Definiteness.CONDITIONAL and not self.fit_intercept:
                raise InputError(
                    f"{kernel!r} is only conditionally positive definite, so it needs "
                    "fit_intercept=True. In place of neg_chi2, additive_chi2 needs no intercept."
                )
            targets = self._targets(rows)
            if not 1e-100 < targets.weights.max() < 1e100:
                raise InputError("The largest weight must lie between 1e-100 and 1e100.")
            solve = self._fit_on_landmarks if wants_landmarks(self) else self._fit_exactly
            with self._monitored() as monitor:
                solution = solve(kernel, rows, targets, monitor)
        warn_if_stopped(self, [solution.stop], self.certificate_)
        return self

    @property
    def X_fit_(self) -> Samples:
        """The training rows, or the landmarks among them. Empty for a precomputed kernel."""
        check_is_fitted(self)
        return np.empty((0, 0)) if isinstance(self.kernel_, Precomputed) else self._rows

    def _targets(self, rows: Rows) -> Targets:
        raise NotImplementedError

    def _fit_exactly(
        self, kernel: Kernel, rows: Rows, targets: Targets, monitor: Monitor
    ) -> Solution:
        kernel = kernel.resolved(rows.X, targets.sample_weight, self._threads)
        gram = self._operator(kernel, rows.X, targets.weights, bool(self.fit_intercept))
        solution = self._solve(gram, targets, monitor)
        self._keep_rows(kernel, rows.X)
        self._keep(targets, solution)
        self._precision = self._precision_to_predict(gram, targets, solution.coef)
        if self.fit_intercept:
            intercept = self.intercept_ - self._sums().at_origin(gram)
            self.intercept_ = float(np.squeeze(intercept)) if targets.is_flat else intercept
        return solution

    def _fit_on_landmarks(
        self, kernel: Kernel, rows: Rows, targets: Targets, monitor: Monitor
    ) -> Solution:
        values, weights, is_free = targets.values, targets.weights, bool(self.fit_intercept)
        alphas, threads = self._alphas(len(values)), 1 if kernel.takes_objects else self._threads
        landmarks = Landmarks.chosen(self, kernel, rows, values.T, weights, threads, monitor)
        if isinstance(rows, InMemory):  # where one pass and a direct solve will do
            solution = landmark_ridge.solve(
                landmarks.basis, rows.X, values, weights, alphas, is_free,
                sorted({landmarks.precision, "float64"}), threads, monitor,
            )  # fmt: skip
        else:
            costs, intercept = 2 * weights[:, None], Intercept.FREE if is_free else Intercept.NONE
            problem = LinearProblem(
                rows.X, values.T, costs, Loss.SQUARED, 2 * alphas[0], intercept=intercept
            )
            effort = Effort(self.tol, None, threads, monitor)
            solution = rows.solve(problem, effort, choose.solve, landmarks.basis)
        basis, coef = landmarks.basis, landmarks.basis.coefficients(solution.coef)
        self._precision = landmarks.precision_to_predict(coef, values.std(axis=1))
        self._rows, self.kernel_, self._helpers = basis.landmarks, basis.kernel, {}
        if isinstance(basis.kernel, Precomputed):  # its queries have a column for every row
            n_rows = len(weights)
            self._rows, own, coef = np.arange(n_rows), coef, np.zeros((len(coef), n_rows))
            coef[:, landmarks.positions] = own
        proof = dataclasses.replace(solution.certificate, problem="landmarks")
        self._keep(targets, dataclasses.replace(solution, coef=coef, certificate=proof))
        return solution

    def _solve(self, gram: GramOperator, targets: Targets, monitor: Monitor) -> Solution:
        effort = ridge.Effort(float(self.tol), self.precision, self._memory(), monitor)
        ladder = DeviceLadder if isinstance(gram, DeviceGram) else ridge.Ladder
        return ridge.solve(gram, targets.values, self._alphas(len(targets.values)), effort, ladder)

    def _alphas(self, outputs: int) -> np.ndarray:
        alphas = np.ravel(self.alpha).tolist()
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

    def _all_outputs(
        self, coef: np.ndarray, intercept: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return coef, intercept

    def _precision_to_predict(self, gram: GramOperator, targets: Targets, coef: np.ndarray) -> str:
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

    def _scores(self, X: ArrayLike) -> np.ndarray:
        X = self._queries(X)
        scores = self._sums()(X, self._threads) + self.intercept_
        return scores[:, 0] if self.dual_coef_.ndim == 1 else scores

    def _not_on_gpu(self, kernel: Kernel) -> dict[str, bool]:
        is_indefinite = kernel.definiteness is Definiteness.INDEFINITE
        return {
            "alpha=0": 0 in np.ravel(self.alpha).tolist(),
            f"Ridge on the indefinite kernel {kernel!r}": is_indefinite,
        }

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"intercept": np.atleast_1d(self.intercept_)}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        intercept = state.array("intercept", self.dual_coef_.shape[1:] or (1,))
        state.require(len(intercept), "it has no outputs")
        self.intercept_ = float(intercept[0]) if self.dual_coef_.ndim == 1 else intercept


class RidgeRegression(MultiOutputMixin, RegressorMixin, RidgeModel):
    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The predicted targets, in the shape that y had."""
        return self._scores(X)

    def _targets(self, rows: Rows) -> Targets:
        y, weights = rows.targets()
        return Targets(y.reshape(len(y), -1).T, weights, weights, y.ndim == 1)


class RidgeClassification(Classifier, RidgeModel):
    """Classes without weight stay in `classes_`, but are no part of the problem."""

    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each class; with two classes, one score, positive for the second."""
        return self._scores(X)

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score."""
        return self._winners(self._scores(X))

    def _winners(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # With no intercept, class weights cannot shift the score far from the training rows.
        tags.classifier_tags.poor_score = not self.fit_intercept
        return tags

    def _targets(self, rows: Rows) -> Targets:
        labels = rows.labels(self.class_weight)
        self.classes_, is_flat = labels.classes, len(labels.classes) == 2
        self._present = np.flatnonzero(np.bincount(labels.codes, labels.weights))[int(is_flat) :]
        require_class_tables(len(labels.codes), len(self._present), 3)
        values = np.where(self._present[:, None] == labels.codes, 1.0, -1.0)
        return Targets(values, labels.weights, labels.sample_weight, is_flat)

    def _all_outputs(
        self, coef: np.ndarray, intercept: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.classes_)
        if count == 2:
            return coef, intercept
        all_coef, all_intercepts = np.zeros((count, coef.shape[1])), np.full(count, NEVER)
        all_coef[self._present], all_intercepts[self._present] = coef, intercept
        return all_coef, all_intercepts

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        outputs = () if len(self.classes_) == 2 else self.classes_.shape
        state.require(self.dual_coef_.shape[1:] == outputs, "its classes and outputs disagree")


@declared
class KernelRidge(RidgeRegression, TakesLandmarks):
    """Kernel ridge regression, with scikit-learn's parameters and attributes.

    It minimises `sum(weight * (y - f(x) - b)^2) + alpha * |f|^2` for each of one or more targets.
    The intercept b is not penalised.

    Notes
    -----
    Landmarks are random rows. A fit on them is one pass over all the rows and a direct solve, which
    needs no `tol` or `cache_size`.

    Whatever the `precision`, residuals are in float64, and so are iterations that would not
    converge in float32.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.KernelRidge(alpha=0.01, kernel="rbf").fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    alpha: shared.Alphas = 1
    _: KW_ONLY
    n_landmarks: shared.NLandmarks = None
    random_state: common.RandomState = None
    device: shared.Device = "cpu"


@declared
class KernelRidgeClassifier(RidgeClassification, TakesLandmarks):
    """The least-squares SVM: `KernelRidge` on targets of +1 and -1, one class against the rest.

    All classes share one factorisation or one pass over the kernel values.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.KernelRidgeClassifier(kernel="rbf").fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    alpha: shared.Alphas = 1
    _: KW_ONLY
    class_weight: shared.ClassWeight = None
    n_landmarks: shared.NLandmarks = None
    random_state: common.RandomState = None
    device: shared.Device = "cpu"
