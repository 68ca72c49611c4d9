"""The linear support vector classifier."""

import math
from dataclasses import KW_ONLY, replace
from typing import Annotated, Literal, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.models.calibration import Calibrated, Calibration
from widemargin.models.linear import parameters as common
from widemargin.models.linear.base import SolvedClassifier, SparseCoefficients, costs_of
from widemargin.models.linear.probabilities import calibrate
from widemargin.models.rows import Rows, rows_of
from widemargin.models.voting import class_pairs, pair_scores_to_class_scores
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.inputs import Labels
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map, spans
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import TILE
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_LOSSES = {"hinge": Loss.HINGE, "squared_hinge": Loss.SQUARED_HINGE}


@declared
class LinearSVC(Calibrated, SparseCoefficients, SolvedClassifier, HasCost):
    """A linear SVM: minimises `|w|^2 / 2` (or `|w|_1`) plus `C` times the summed loss.

    Notes
    -----
    Either loss goes with either penalty. `C=inf` raises `NotSeparableError` if no hyperplane
    separates the classes. "crammer_singer" is L2 only, ignores `loss`, and has a penalised
    intercept or none.

    `coef_` has a row for each class, or one row for two classes. Under one-vs-one it has a row for
    each pair (0, 1), (0, 2), ..., (1, 2), ..., which is positive for the first of the pair.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.LinearSVC().fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    >>> model.coef_.shape
    (3, 4)
    """

    penalty: Annotated[Literal["l1", "l2"], "'l1' makes some weights exactly zero."] = "l2"
    loss: shared.HingeLoss = "squared_hinge"
    _: KW_ONLY
    dual: common.Dual = "auto"
    C: shared.CostOrHardMargin = 1.0
    multi_class: shared.MultiClass = "ovr"
    intercept_scaling: common.InterceptScaling = 1
    penalize_intercept: shared.PenalizeIntercept = True
    class_weight: shared.ClassWeight = None
    probability: shared.Probability = False

    _pairwise: bool = saved("pairwise")
    _bias_weight: float = saved("bias_weight")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._checked_fit():
            rows = rows_of(self, X, y, sample_weight)
            labels = rows.labels(self.class_weight)
            joint = self.multi_class == "crammer_singer"
            present, targets = self._encode(labels, one_for_two=not joint)
            problem = LinearProblem(
                rows.X,
                targets,
                costs_of(self.C, labels.weights),
                Loss.CRAMMER_SINGER if joint else _LOSSES[self.loss],
                l2=float(self.penalty == "l2"),
                l1=float(self.penalty == "l1"),
                **self._intercept(self.penalize_intercept),
            )
            self._pairwise = self.multi_class == "ovo" and len(self.classes_) > 2
            self._bias_weight = float(self.penalize_intercept / self._scaling())
            if self._pairwise and len(present) == 2:
                problem = replace(problem, targets=np.hstack([-targets, targets]))
            solution, stops = self._solve_and_calibrate(rows, problem, labels)
            if self._pairwise:
                self._keep_pairs(solution, present)
            else:
                self._keep(solution, present)
            if not self.fit_intercept and not self.intercept_.any():
                self.intercept_ = 0.0
        warn_if_stopped(self, stops, solution.certificate)
        return self

    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each class; with two classes, one score, positive for the second.

        Under one-vs-one it is the class's votes, with ties broken by the summed scores.
        """
        scores = super().decision_function(X)
        return pair_scores_to_class_scores(scores, len(self.classes_)) if self._pairwise else scores

    @property
    def margin_(self) -> float:
        """With two classes, `1 / |w|`. A penalised intercept counts as one of the weights."""
        check_is_fitted(self)
        if len(self.classes_) > 2:
            raise AttributeError("margin_ exists only for two classes.")
        weights = self.coef_.data if sp.issparse(self.coef_) else self.coef_
        norm = math.hypot(np.linalg.norm(weights), self._bias_weight * np.sum(self.intercept_))
        return 1 / norm if norm else math.inf

    def _solve_and_calibrate(
        self, rows: Rows, problem: LinearProblem, labels: Labels
    ) -> tuple[Solution, set[Stop]]:
        stops: set[Stop] = set()

        def then(solution: Solution, effort: Effort) -> None:
            firsts = find_copies(problem.X, labels.weights)
            self.calibration_, of_folds = calibrate(
                problem, solution, effort, labels, firsts, self._pairwise, self._fold_seed()
            )
            stops.update(of_folds)

        self.calibration_, solver = None, choose.solve_pairs if self._pairwise else choose.solve
        solution = self._solve(rows, problem, solver, then if self._wants_probabilities() else None)
        return solution, stops | {solution.stop}

    def _probabilities(self, X: ArrayLike, calibration: Calibration) -> np.ndarray:
        scores = self._scores(X)
        parts = spans(len(scores), max(1, TILE // scores.shape[1]))
        threads = self._threads
        return np.vstack(
            parallel_map(lambda p: calibration.probabilities(scores[p]), parts, threads)
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.multi_class == "crammer_singer":
            refused = {
                "penalty='l1'": self.penalty == "l1",
                "penalize_intercept=False": self.fit_intercept and not self.penalize_intercept,
                "C=inf": math.isinf(self.C),
            }
            if clash := next((name for name, given in refused.items() if given), None):
                raise InputError(
                    f"multi_class='crammer_singer' does not support {clash}; use 'ovr' or 'ovo'."
                )
        if math.isinf(self.C) and self.penalty == "l1":
            raise InputError("C=inf does not support penalty='l1'; use 'l2', or a finite C.")

    def _keep_pairs(self, solution: Solution, present: np.ndarray) -> None:
        """A class without weight loses each of its pairs."""
        weighted = np.isin(class_pairs(len(self.classes_)), present)
        fitted = weighted.all(axis=1)
        self.coef_ = np.zeros((len(weighted), solution.coef.shape[1]))
        self.intercept_ = weighted @ np.array([1.0, -1.0])
        self.coef_[fitted], self.intercept_[fitted] = solution.coef, solution.intercept
        self.n_iter_ = solution.iterations

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._import_calibration(state, self._pairwise)

    def _takes(self, outputs: int) -> bool:
        if self._pairwise:
            return 1 < outputs == math.comb(len(self.classes_), 2)
        return super()._takes(outputs)
