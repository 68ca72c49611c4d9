"""What the two models with a learned metric share: fitting on folds, and saving."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.models.gram import parameters as common
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.cross_fitting import FitsFolds, Folded
from widemargin.protocol.estimator import Certified, declared
from widemargin.protocol.inputs import check_features, seed_of
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, cache, fitted, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.memory import require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas
from widemargin.runtime.types import Matrix
from widemargin.solvers.folds import FOLDS, deal_folds
from widemargin.solvers.gram.metric import KernelName, Metric, mean_metric
from widemargin.solvers.gram.metric_ridge import Effort, Scorer, solve, usual_landmarks
from widemargin.solvers.gram.metric_search import (
    JUDGED_ROWS,
    SAMPLE_ROWS,
    Fit,
    Fold,
    Search,
    Task,
    fit_sample,
    slopes_of,
    updated_metric,
)
from widemargin.solvers.solution import Certificate, Stop

_FOLD_ROWS = 8000  # that `fit` gives a fold, whose model serves only to calibrate
_QUICK_ROWS = 500
_WIDE = 500  # columns; beyond, only the kernel that BLAS can compute is tried
_SEARCH_SHARE = 0.5  # of `max_time`
_UNPROVEN = Certificate(math.nan, math.nan, math.nan, "float32", False)


@declared
class MetricModel(Certified, FitsFolds):
    """A subclass says what its targets are, and what it makes of the scores."""

    metric: Annotated[
        Literal["diagonal", "full"], "A weight for each column, or a matrix that also mixes them."
    ] = "diagonal"
    _: KW_ONLY
    kernel: Annotated[
        Literal["auto", "exponential", "laplacian", "matern"],
        "exp(-r) of the Euclidean or of the Manhattan distance r, or the smoother (1 + r) exp(-r). "
        "'auto' tries two, or for over 500 columns takes the last.",
    ] = "auto"
    alpha: Annotated[
        float | None,
        Bounds(above=0),
        "The penalty, against weights that average 1. None chooses it on held-out rows.",
    ] = None
    max_rounds: Annotated[int, Bounds(at_least=0), "The most updates of the metric."] = 6
    n_landmarks: Annotated[
        shared.NLandmarks,
        "Find the best model in the span of this many rows. None takes all of up to 30,000 rows, "
        "and from 1,000 to 2,500 of more.",
    ] = None
    max_time: shared.MaxTime = None
    n_jobs: shared.NJobs = None
    random_state: common.RandomState = None
    verbose: shared.Verbosity = False

    feature_importances_: np.ndarray = saved(
        "importances", "Each column's share of slope times spread.", shape=("features",)
    )
    kernel_: KernelName = saved("kernel", "The kernel's name.")
    alpha_: float = saved("alpha", "The penalty.")
    n_rounds_: int = saved("rounds", "How often the metric was updated.")
    _fit: Fit = fitted()
    _stop: Stop = fitted()
    _proposal: Metric = fitted()  # of a fold's model, for that of all the rows
    _scorer: dict[str, Scorer] = cache()

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the model. Only the ratios of the weights matter."""
        with self._checked_fit(), self._monitored() as monitor, single_threaded_blas():
            task = self._task(X, y, sample_weight)
            models = self._fold_models(task, self._own_folds(task), _share(monitor, 0.7))
            self._join(models, task, monitor)
        warn_if_stopped(self, [self._stop, *(each._stop for each in models)], self.certificate_)
        return self

    @property
    def metric_(self) -> np.ndarray:
        """The matrix M, or its diagonal if `metric="diagonal"`. A distance is sqrt(d'M d).

        For the Laplacian kernel, it is the sum of the sizes of d's entries, times a root of M.
        """
        check_is_fitted(self)
        metric, width = self._fit.metric, self.n_features_in_
        if self.metric == "diagonal":
            return metric.diagonal(width)
        require_table(width, width, remedy="Use feature_importances_")
        matrix = np.zeros((width, width))
        matrix[np.ix_(metric.columns, metric.columns)] = metric.block(metric.columns, width)
        return matrix

    @property
    def _was_hurried(self) -> bool:
        return self._stop is Stop.TIME_LIMIT

    def _fit_folds(self, data: Folded) -> list[Self]:
        self._check_parameters()
        with self._monitored() as monitor, single_threaded_blas():
            model = clone(self)
            return model._fold_models(
                model._task(data.X, data.y, data.weights), data.folds, monitor
            )

    def _from_folds(self, models: Sequence[Self], data: Folded) -> Self:
        with self._monitored() as monitor, single_threaded_blas():
            model = clone(self)
            model._join(models, model._task(data.X, data.y, data.weights), monitor)
        return model

    def _task(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights) -> Task:
        """Check the input, and keep what turns scores into predictions."""
        raise NotImplementedError

    def _calibrate(self, models: list[Self], held: list[Task]) -> None:
        """Finish each fold's model, given the rows that it held out."""

    def _inherit(self, models: Sequence[Self]) -> None:
        """Take over what `_calibrate` found."""

    def _own_folds(self, task: Task) -> list[Fold]:
        """No more of them than it takes to hold out enough rows. Copies stay together."""
        strata = task.y if task.classes else np.zeros(len(task.y), np.intp)
        firsts, seed = find_copies(task.X, task.weights), seed_of(self)
        places = deal_folds(strata, task.weights, firsts, seed)
        if places.max() < 0:  # every class is tiny
            places = deal_folds(0 * strata, task.weights, firsts, seed)
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(task.weights))
        count = min(places.max() + 1, math.ceil(FOLDS * JUDGED_ROWS / len(rows)))
        folds = [
            (rows[places[rows] != fold][:_FOLD_ROWS], rows[places[rows] == fold][:_FOLD_ROWS])
            for fold in range(count)
        ]
        return [fold for fold in folds if len(fold[0])] or [(rows[:_FOLD_ROWS], rows[:0])]

    def _fold_models(self, task: Task, folds: Sequence[Fold], monitor: Monitor) -> list[Self]:
        random = np.random.default_rng(seed_of(self))
        folds = [
            (_shuffled(train, task, random), random.permutation(test[task.weights[test] > 0]))
            for train, test in folds
        ]
        is_full = self.metric == "full"
        search = Search(task, folds, is_full, self._threads, _share(monitor, _SEARCH_SHARE))
        choice, metrics = search.best(self._kernels(), self.max_rounds, self.alpha)
        self.kernel_, self.alpha_ = choice.kernel, float(choice.alpha)
        self.n_rounds_ = len(choice.rounds)
        models, monitors = [copy.copy(self) for _ in folds], monitor.split(len(folds))

        def finish(fold: int) -> None:
            model, rows = models[fold], task.take(folds[fold][0])
            so_far = choice.fits[fold] if fold < len(choice.fits) else None
            fit = model._solve(rows, metrics[fold], so_far, monitors[fold])
            model._stop = Stop.TIME_LIMIT if search.was_stopped else model._stop
            model._proposal = fit.metric
            # With more rows than the search had, one more round is better informed.
            if choice.rounds and len(fit.rows) > SAMPLE_ROWS and monitor.seconds_left() > 0:
                sample = rows.take(slice(SAMPLE_ROWS))
                model._proposal = updated_metric(fit, sample, choice.kernel, is_full)

        parallel_map(finish, range(len(folds)), self._threads)
        self._calibrate(models, [task.take(test) for _, test in folds])
        return models

    def _kernels(self) -> list[KernelName]:
        if self.kernel != "auto":
            return [self.kernel]
        if self.n_features_in_ > _WIDE:
            return ["matern"]
        return ["exponential" if self.metric == "full" else "laplacian", "matern"]

    def _join(self, models: Sequence[Self], task: Task, monitor: Monitor) -> None:
        first, random = models[0], np.random.default_rng(seed_of(self))
        self.kernel_, self.alpha_, self.n_rounds_ = first.kernel_, first.alpha_, first.n_rounds_
        metric = mean_metric([each._proposal for each in models], self.n_features_in_)
        rows = task.take(_shuffled(np.arange(len(task.y)), task, random))
        self._solve(rows, metric, first._fit, monitor)
        self._inherit(models)

    def _solve(self, task: Task, metric: Metric, so_far: Fit | None, monitor: Monitor) -> Fit:
        """On rows in random order. If the time is too short, it keeps the fit so far."""
        fit, self.certificate_, self._stop = so_far, _UNPROVEN, Stop.TIME_LIMIT
        if monitor.seconds_left() > 0:
            count = self.n_landmarks or usual_landmarks(len(task.y), self.max_time)
            effort = Effort(count, seed_of(self), self._threads, monitor)
            new, found = solve(task, self.kernel_, metric, self.alpha_, effort)
            if not (found.stop is Stop.TIME_LIMIT and found.certificate.has_large_gap):
                fit, self.certificate_, self._stop = new, found.certificate, found.stop
        sample = task.take(slice(_QUICK_ROWS))
        self._fit = fit = fit or fit_sample(sample, self.kernel_, metric, self.alpha_)
        effects = fit.metric.effects(sample.X, slopes_of(fit, sample, self.kernel_))
        self.feature_importances_, self._scorer = np.zeros(self.n_features_in_), {}
        self.feature_importances_[fit.metric.columns] = effects / (effects.sum() or 1.0)
        return fit

    def _queries(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return check_features(self, X, reset=False)

    def _scores(self, X: Matrix) -> np.ndarray:
        if not self._scorer:
            self._scorer["host"] = Scorer(self.kernel_, self._fit)
        return self._scorer["host"](X, self._threads)

    def _export_state(self) -> dict[str, Any]:
        arrays = self._fit._asdict()
        return super()._export_state() | vars(arrays.pop("metric")) | arrays

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        rows, coef = state.array("rows", ("rows", "kept")), state.array("coef", ("rows", "outputs"))
        state.require(rows.size, "it has no rows")
        columns, mix = state.array("columns", ("kept",), "i"), state.array("mix", ("mixed",) * 2)
        is_known = 0 <= columns.min() <= columns.max() < self.n_features_in_
        state.require(is_known and len(mix) <= len(columns), "its metric has unknown columns")
        centre, scales = (state.array(key, ("kept",)) for key in ("centre", "scales"))
        metric = Metric(columns, centre, scales, mix)
        self._fit = Fit(metric, rows, coef, state.array("intercept", ("outputs",)))


def _share(monitor: Monitor, share: float) -> Monitor:
    """One with this share of the time that is left."""
    left = monitor.seconds_left()
    spared = (1 - share) * left if 0 < left < math.inf else 0.0
    return dataclasses.replace(monitor, deadline=monitor.deadline - spared)


def _shuffled(rows: np.ndarray, task: Task, random: np.random.Generator) -> np.ndarray:
    return random.permutation(rows[task.weights[rows] > 0])
