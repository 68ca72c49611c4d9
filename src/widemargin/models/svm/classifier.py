"""What the kernel SVM classifiers share: labels, and the way from scores to classes."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.copies import find_copies
from widemargin.kernels.equal_rows import merged, within_classes
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models import voting
from widemargin.models.calibration import Calibrated, Calibration
from widemargin.models.rows import Rows
from widemargin.models.svm import parameters as common
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.svm.fits import Fit
from widemargin.models.svm.landmarks import LandmarkProblem, margin_guess
from widemargin.models.svm.probabilities import Calibrator
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import Labels
from widemargin.protocol.kernel_estimator import wants_landmarks
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.memory import require_class_tables, require_memory
from widemargin.runtime.progress import Monitor
from widemargin.solvers.folds import deal_folds
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import Stop

_BYTES_PER_PAIR = 500  # of its certificate and the rest, as Python objects


@declared
class SupportVectorClassifier(Calibrated, SupportVectorMachine, ABC):
    _: KW_ONLY
    class_weight: shared.ClassWeight = None
    probability: shared.Probability = False
    decision_function_shape: common.DecisionShape = "ovr"
    break_ties: common.BreakTies = True
    random_state: common.RandomState = None

    class_weight_: np.ndarray = saved("class_weight", "Each class's factor.", shape=("classes",))
    _is_pairwise: bool = saved("pairwise")
    _squared_norm: float = saved("squared_norm")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        with self._fitting(X, y, sample_weight) as (kernel, rows, monitor):
            labels = rows.labels(self.class_weight)
            solve = self._fit_on_landmarks if wants_landmarks(self) else self._fit_exactly
            fit = solve(kernel, rows, labels, monitor)
            self._is_pairwise = len(labels.classes) > 2 and self._is_one_vs_one()
            self.classes_, self.class_weight_ = labels.classes, labels.class_weight
            self.class_prior_ = labels.frequencies
            self._squared_norm = float(fit.squared_norm)
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """One score that is positive for `classes_[1]`, or one for each class or pair of them."""
        check_is_fitted(self)
        count = len(self.classes_)
        if self._is_pairwise and self.decision_function_shape == "ovr":
            return self._evaluate(X, lambda s: voting.pair_scores_to_class_scores(s, count), count)
        outputs = len(self.intercept_)
        return self._evaluate(X, lambda scores: scores[:, 0] if count == 2 else scores, outputs)

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of each row."""
        check_is_fitted(self)
        count = len(self.classes_)

        def winners(scores: np.ndarray) -> np.ndarray:
            if count == 2:
                return (scores[:, 0] > 0 if self.break_ties else scores[:, 0] >= 0).astype(np.intp)
            if not self._is_pairwise:
                return scores.argmax(axis=1)
            if self.break_ties:
                return voting.pair_scores_to_class_scores(scores, count).argmax(axis=1)
            return voting.libsvm_winners(scores, count)

        return self.classes_[self._evaluate(X, winners)]

    @property
    def margin_(self) -> float:
        """For two classes, 1 / |w|: the distance from the boundary to the margin."""
        check_is_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        return np.inf if self._squared_norm <= 0 else self._squared_norm**-0.5

    def _fit_exactly(self, kernel: Kernel, rows: Rows, labels: Labels, monitor: Monitor) -> Fit:
        count, costs = len(labels.classes), self._costs(labels.weights)
        pairwise = count > 2 and self._is_one_vs_one()
        lines = count - 1 if pairwise or count == 2 else count
        require_class_tables(len(costs), lines, 2)
        if pairwise:
            pairs, remedy = count * lines // 2, "Use multi_class='ovr', or merge rare classes"
            require_memory(_BYTES_PER_PAIR * pairs, f"Fitting {pairs:,} pairs of classes", remedy)
        guess = None
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm and np.array_equal(self.classes_, labels.classes):
            guess = self._earlier_coef((lines, len(costs)))
            if self._starts_from_landmarks(rows.X) and self._is_pairwise == pairwise:
                guess = margin_guess(self, rows.X, labels.codes, costs)
        # scikit-learn turns a two-class model round, so that its score favours the second.
        sign = -1.0 if count == 2 else 1.0

        def fit_on(matrix: KernelMatrix, effort: Effort) -> Fit:
            own = None if guess is None else sign * guess
            effort = dataclasses.replace(effort, keep_scores=self._wants_probabilities())
            fit = self._fit_classes(matrix, labels.codes, count, costs, effort, own)
            self._keep_calibration(matrix, labels, costs, fit, effort)
            return fit._replace(coef=sign * fit.coef + 0.0, intercepts=sign * fit.intercepts + 0.0)

        self._is_pairwise = pairwise
        return self._solve(
            kernel, rows, labels.sample_weight, costs, monitor, fit_on,
            labels.codes, self._has_free_intercept(),
        )  # fmt: skip

    def _fit_on_landmarks(
        self, kernel: Kernel, rows: Rows, labels: Labels, monitor: Monitor
    ) -> Fit:
        problem = LandmarkProblem(self, kernel, rows, labels.codes, labels.weights, monitor)
        fit, self.calibration_ = problem.classify(labels)
        self._keep_landmarks(problem.landmarks, rows, fit, labels.codes, 1.0)
        return fit

    @abstractmethod
    def _fit_classes(
        self,
        matrix: KernelMatrix,
        codes: np.ndarray,
        count: int,
        costs: np.ndarray,
        effort: Effort,
        guess: np.ndarray | None,
    ) -> Fit:
        """With two classes, the one output is positive for the first."""

    @abstractmethod
    def _calibrate(self, calibrator: Calibrator) -> tuple[Calibration, set[Stop]]: ...

    def _keep_calibration(
        self, matrix: KernelMatrix, labels: Labels, costs: np.ndarray, fit: Fit, effort: Effort
    ) -> None:
        """Whatever stops a fold early is added to the fit's stops."""
        self.calibration_ = None
        if self._wants_probabilities():
            codes, present = labels.codes, np.bincount(labels.codes, costs > 0) > 0
            firsts = find_copies(matrix.X, costs, matrix.kernel)
            leaders = within_classes(firsts, codes)
            costs, weights, coef = (merged(leaders, x) for x in (costs, labels.weights, fit.coef))
            folds = deal_folds(codes, costs, firsts, self._fold_seed())
            whole = fit._replace(coef=coef)
            self.calibration_, stops = self._calibrate(
                Calibrator(matrix, codes, present, costs, weights, folds, whole, effort)
            )
            fit.stops.extend(stops)

    def _probabilities(self, X: ArrayLike, calibration: Calibration) -> np.ndarray:
        return self._evaluate(X, calibration.probabilities, len(self.classes_))

    def _is_one_vs_one(self) -> bool:
        return True

    def _has_free_intercept(self) -> bool:
        return True

    def _keep_iterations(self, iterations: np.ndarray) -> None:
        self.n_iter_ = iterations

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._import_calibration(state, self._is_pairwise)
