"""A kernel SVM over landmarks, as a linear one on their features; and an exact fit's start from it.

Every output has a coefficient for each landmark, so one-vs-one has a line for each pair of classes
in place of LIBSVM's layout.
"""

import dataclasses
import functools
import math

import numpy as np
from sklearn.base import is_classifier

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.copies import find_copies
from widemargin.kernels.external import take_rows
from widemargin.models.calibration import Calibration
from widemargin.models.landmarks import Landmarks
from widemargin.models.linear.base import NEVER
from widemargin.models.linear.probabilities import calibrate
from widemargin.models.rows import InMemory, Rows
from widemargin.models.svm.fits import Fit
from widemargin.models.voting import class_pairs
from widemargin.protocol.inputs import Labels, seed_of
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.types import Samples
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import cache_budget
from widemargin.runtime.progress import Monitor
from widemargin.solvers.landmarks.features import Features
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_GAP_PER_TOL = 0.1
_MOST_BY_DEFAULT = 2 << 30
_MARGIN_WIDTH = 0.02  # within which a row is taken to be on the margin


class LandmarkProblem:
    """One fit of `model`, an `SVC` or an `SVR`. Its `coef` has a column for each landmark."""

    def __init__(
        self,
        model: KernelEstimator,
        kernel: Kernel,
        rows: Rows,
        y: np.ndarray,
        weights: np.ndarray,
        monitor: Monitor,
    ) -> None:
        """`y` holds class codes or targets, and `weights` includes the class weights."""
        self._model, self._rows, self._monitor = model, rows, monitor
        self._X, self._costs = rows.X, model._costs(weights)
        self._threads = threads = 1 if kernel.takes_objects else model._threads
        self.landmarks = found = Landmarks.chosen(model, kernel, rows, y, weights, threads, monitor)
        if isinstance(rows, InMemory):  # shards make their features anew in each round
            memory = cache_budget(model.cache_size, _MOST_BY_DEFAULT)
            types = np.dtype(found.precision), np.dtype(found.storage)
            self._X = Features(found.basis, rows.X, np.arange(len(y)), *types, memory, threads)[:]

    def regress(self, targets: np.ndarray) -> Fit:
        model, loss = self._model, Loss.EPSILON_INSENSITIVE
        problem = LinearProblem(
            self._X, targets[:, None], self._costs[:, None], loss, **model._tube()
        )
        effort = self._effort(min(model.tol, 1e-3), 1)  # a larger one is in y's units
        solution = self._rows.solve(problem, effort, choose.solve, self.landmarks.basis)
        return self._as_fit(solution, problem, set())

    def classify(self, labels: Labels) -> tuple[Fit, Calibration | None]:
        """With two classes, the one output is positive for the second."""
        model, count = self._model, len(labels.classes)
        present = np.bincount(labels.codes, self._costs, count) > 0
        is_pairwise = model.multi_class == "ovo" and count > 2
        problem = self._classification(labels.codes, np.flatnonzero(present), is_pairwise)
        posed, intercepts = present, np.full(count, NEVER)
        if is_pairwise:  # a class without weight always loses
            sides = present[class_pairs(count)]
            posed, intercepts = sides.all(axis=1), sides @ np.array([1.0, -1.0])
        outputs = int(posed.sum()) if is_pairwise else problem.targets.shape[1]
        effort = self._effort(model.tol, outputs)
        solver = choose.solve_pairs if is_pairwise else choose.solve
        solution = self._rows.solve(problem, effort, solver, self.landmarks.basis)
        calibration, stops = None, set[Stop]()
        if model._wants_probabilities():
            firsts = find_copies(self._rows.X, labels.weights, self.landmarks.basis.kernel)
            calibration, stops = calibrate(
                problem, solution, effort, labels, firsts, is_pairwise, seed_of(model)
            )
        fit = self._as_fit(solution, problem, stops)
        if count == 2:
            if len(fit.coef) == 2:  # Crammer-Singer has a score for each
                coef, intercepts = (x[1:] - x[:1] for x in (fit.coef, fit.intercepts))
                norm = float(np.square(solution.coef[1] - solution.coef[0]).sum())
                fit = Fit(coef, intercepts, fit.iterations[:1], *fit[3:5], norm, fit.scores)
            return fit, calibration
        coef = np.zeros((len(posed), fit.coef.shape[1]))
        signs = np.array([-1.0, 1.0]) if outputs < np.count_nonzero(posed) else np.ones(outputs)
        coef[posed], intercepts[posed] = signs[:, None] * fit.coef, signs * fit.intercepts
        iterations = posed * solution.iterations
        return Fit(coef, intercepts, iterations, *fit[3:]), calibration

    def _classification(
        self, codes: np.ndarray, present: np.ndarray, is_pairwise: bool
    ) -> LinearProblem:
        model, X = self._model, self._X
        is_joint = model.multi_class == "crammer_singer"
        if isinstance(X, Features) and (is_joint or math.isinf(model.C)):
            culprit = "multi_class='crammer_singer'" if is_joint else "C=inf"
            raise InputError(
                f"With n_landmarks, {culprit} must store the features of all rows, "
                f"{math.ceil(X.size * X.dtype.itemsize / 2**20):,} MB. Raise cache_size to that, "
                "or lower n_landmarks."
            )
        if len(present) == 2 and not (is_joint or is_pairwise):
            present = present[1:]
        loss = Loss.HINGE if model.loss == "hinge" else Loss.SQUARED_HINGE
        intercept = Intercept.FREE if model._has_free_intercept() else Intercept.PENALIZED
        return LinearProblem(
            X,
            np.where(codes[:, None] == present, 1.0, -1.0),
            self._costs[:, None],
            Loss.CRAMMER_SINGER if is_joint else loss,
            intercept=intercept if model.fit_intercept else Intercept.NONE,
        )

    def _effort(self, tol: float, outputs: int) -> Effort:
        limit = None if self._model.max_iter == -1 else int(self._model.max_iter)
        return Effort(_GAP_PER_TOL * tol, limit, self._threads, self._monitor, self._start(outputs))

    def _start(self, outputs: int) -> Solution | None:
        """Under `warm_start`, the last fit, if it had these landmarks and this kernel."""
        model, (basis, positions, *_) = self._model, self.landmarks
        if not (model.warm_start and model._is_on_landmarks() and model.kernel_ == basis.kernel):
            return None
        if model.dual_coef_.shape[0] != outputs or (model.intercept_ == NEVER).any():
            return None
        if not np.array_equal(np.sort(model.support_), np.sort(positions)):
            return None
        coef = np.empty(model.dual_coef_.shape)
        coef[:, np.argsort(positions)] = to_dense(model.dual_coef_)[:, np.argsort(model.support_)]
        intercepts = model.intercept_ * (model.fit_intercept if is_classifier(model) else True)
        return Solution(basis.weights(coef), intercepts, model.certificate_, 0, Stop.CONVERGED)

    def _as_fit(self, solution: Solution, problem: LinearProblem, stops: set[Stop]) -> Fit:
        precision = "float64" if isinstance(problem.X, Features) else self.landmarks.storage
        proof = dataclasses.replace(solution.certificate, precision=precision, problem="landmarks")
        return Fit(
            self.landmarks.basis.coefficients(solution.coef),
            np.array(solution.intercept),
            np.full(len(solution.coef), solution.iterations),
            [proof],
            [solution.stop, *stops],
            float(np.square(solution.coef[0]).sum()),
            np.empty(0),
        )


def tube_guess(misses: np.ndarray, epsilon: float, costs: np.ndarray) -> np.ndarray:
    """The coefficients by row of an exact regression whose errors were these."""
    width = _MARGIN_WIDTH * (float(np.median(np.abs(misses))) or 1.0)
    return costs * np.sign(misses) * _share((np.abs(misses) - epsilon) / width)


def margin_guess(
    model: KernelEstimator, X: Samples, codes: np.ndarray, costs: np.ndarray
) -> np.ndarray | None:
    """Likewise for a classifier, laid out as `dual_coef_`."""
    count, pairs = len(model.classes_), class_pairs(len(model.classes_))
    if math.isinf(model.C):
        return None
    coef = np.zeros((count - 1 if model._is_pairwise or count == 2 else count, len(codes)))
    for code in np.unique(codes[costs > 0]):
        rows = np.flatnonzero((codes == code) & (costs > 0))
        signs = np.where(np.arange(count)[int(count == 2) :] == code, 1.0, -1.0)
        outputs = np.arange(len(signs))
        if model._is_pairwise:
            outputs = np.flatnonzero((pairs == code).any(axis=1))
            signs = np.where(pairs[outputs, 0] == code, 1.0, -1.0)
        own = functools.partial(np.take, indices=outputs, axis=1)
        scores = model._scorer().evaluate(take_rows(X, rows), own, model._threads).T
        shortfall = 1 - signs[:, None] * scores
        if model.multi_class == "crammer_singer" and count > 2:
            rivals = np.where(signs[:, None] > 0, -np.inf, scores)
            pull = _share((1 + rivals.max(axis=0) - scores[code]) / _MARGIN_WIDTH)
            is_worst = np.arange(count)[:, None] == rivals.argmax(axis=0)
            shares = pull * (is_worst | (signs[:, None] > 0))
        elif model.loss == "squared_hinge" and model.multi_class != "crammer_singer":
            shares = 2 * np.maximum(shortfall, 0)
        else:
            shares = _share(shortfall / _MARGIN_WIDTH)
        coef[:, rows] = signs[:, None] * shares * costs[rows]
    return coef


def _share(widths: np.ndarray) -> np.ndarray:
    """Of its bound, for a row that is so many widths inside the margin."""
    return np.clip(0.5 + widths, 0, 1)
