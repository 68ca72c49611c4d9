"""The linear support vector classifier."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.models.calibration import Calibrated, Calibration
from widemargin.models.linear.base import LinearClassifier, SparseCoefficients, costs_of
from widemargin.models.linear.probabilities import calibrate
from widemargin.models.voting import class_pairs, pair_scores_to_class_scores
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import Labels, check_features, check_labels
from widemargin.protocol.parameters import check_choice, check_flags, check_number
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import parallel_map, spans
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import TILE
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_LOSSES = {"hinge": Loss.HINGE, "squared_hinge": Loss.SQUARED_HINGE}


class LinearSVC(Calibrated, SparseCoefficients, LinearClassifier):
    """A linear SVM: minimises `|w|^2 / 2` (or `|w|_1`) plus `C` times the summed loss.

    Args:
        penalty: "l2", or "l1" for weights that are exactly zero.
        loss: "squared_hinge" or "hinge". Either goes with either penalty.
        dual: A hint, accepted from scikit-learn. The solver is chosen by the data's shape.
        tol: The relative duality gap at which every sub-problem stops.
        C: The cost of the loss. `inf` is the hard margin, and raises `NotSeparableError` if no
            hyperplane separates the classes.
        multi_class: "ovr" (one-vs-rest), "ovo" (one-vs-one), or "crammer_singer", which is L2
            only, ignores `loss`, and has a penalised intercept or none.
        fit_intercept: Whether there is an intercept.
        intercept_scaling: A penalised intercept is the weight of a feature with this value.
        penalize_intercept: True as in LIBLINEAR; False for a free intercept, as in `SVC`.
        class_weight: A dict by label, or "balanced". It multiplies the rows' weights.
        probability: Also fit `predict_proba`, to out-of-fold scores. It does not change `predict`.
        verbose: Show progress.
        random_state: Seeds the order, samples and folds of rows. None is a fixed seed.
        max_iter: The most Newton steps and sweeps. None is enough to converge.
        n_jobs: Threads. None is all the cores that this process may use.
        max_time: Seconds after which the best model so far is kept, with a warning.
        warm_start: Start from the previous fit.

    Attributes:
        coef_: A row of weights per class, or one row for two classes. Under one-vs-one, a row per
            pair (0, 1), (0, 2), ..., (1, 2), ..., positive for the first of the pair.
        intercept_: One per row of `coef_`.
        certificate_: Bounds on the optimum, and the gap between them.
        classes_: The labels, sorted.
        class_prior_: Each class's share of the weight, class weights included.
        calibration_, probA_, probB_: As in `SVC`.
        n_iter_: The iterations of the slowest sub-problem.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        penalize_intercept: bool = True,
        class_weight: Any = None,
        probability: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.penalize_intercept = penalize_intercept
        self.class_weight = class_weight
        self.probability = probability
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
            self._check_parameters()
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            joint = self.multi_class == "crammer_singer"
            present, targets = self._encode(labels, one_for_two=not joint)
            problem = LinearProblem(
                X,
                targets,
                costs_of(self.C, labels.weights),
                Loss.CRAMMER_SINGER if joint else _LOSSES[self.loss],
                l2=float(self.penalty == "l2"),
                l1=float(self.penalty == "l1"),
                **self._intercept(self.penalize_intercept),
            )
            self._pairwise = self.multi_class == "ovo" and len(self.classes_) > 2
            self._bias_weight = float(self.penalize_intercept / self.intercept_scaling)
            if self._pairwise and len(present) == 2:
                problem = replace(problem, targets=np.hstack([-targets, targets]))
            solution, stops = self._solve_and_calibrate(problem, labels)
            if self._pairwise:
                self._keep_pairs(solution, present)
            else:
                self._keep(solution, present)
            if not self.fit_intercept and not self.intercept_.any():
                self.intercept_ = 0.0
        warn_if_stopped(self, stops, solution.certificate)
        return self

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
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
        self, problem: LinearProblem, labels: Labels
    ) -> tuple[Solution, set[Stop]]:
        stops: set[Stop] = set()

        def then(solution: Solution, effort: Effort) -> None:
            firsts = find_copies(problem.X, labels.weights)
            self.calibration_, of_folds = calibrate(
                problem, solution, effort, labels, firsts, self._pairwise, self._fold_seed()
            )
            stops.update(of_folds)

        self.calibration_, solver = None, choose.solve_pairs if self._pairwise else choose.solve
        solution = self._solve(problem, solver, then if self.probability else None)
        return solution, stops | {solution.stop}

    def _probabilities(self, X: Any, calibration: Calibration) -> np.ndarray:
        scores = self._scores(X)
        parts = spans(len(scores), max(1, TILE // scores.shape[1]))
        threads = thread_count(self.n_jobs)
        return np.vstack(
            parallel_map(lambda p: calibration.probabilities(scores[p]), parts, threads)
        )

    def _check_parameters(self) -> None:
        check_choice("penalty", self.penalty, ("l1", "l2"))
        check_choice("loss", self.loss, _LOSSES)
        check_choice("multi_class", self.multi_class, ("ovr", "ovo", "crammer_singer"))
        check_choice("dual", self.dual, ("auto", True, False))
        check_number("C", self.C, above=0, infinite=True)
        check_number("intercept_scaling", self.intercept_scaling, above=0)
        check_flags(self, "penalize_intercept", "probability")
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

    def _export_state(self) -> dict[str, Any]:
        own = {"pairwise": self._pairwise, "bias_weight": self._bias_weight}
        return super()._export_state() | own | self._export_calibration()

    def _import_state(self, state: SavedState) -> None:
        self._pairwise = state.value("pairwise", bool)
        self._bias_weight = state.value("bias_weight", float)
        super()._import_state(state)
        self._import_calibration(state, self._pairwise)

    def _takes(self, outputs: int) -> bool:
        if self._pairwise:
            return 1 < outputs == math.comb(len(self.classes_), 2)
        return super()._takes(outputs)
