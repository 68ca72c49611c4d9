"""Fits any estimator to each fold and then to all the rows, by its own way if it has one."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, clone

from widemargin.protocol.cross_fitting import FitsFolds, Folded
from widemargin.protocol.estimator import takes
from widemargin.protocol.pipelines import weight_parameters
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.search.folds import take

_NO_LIMIT = Monitor()


def fit_folds(
    estimator: BaseEstimator, data: Folded, threads: int, monitor: Monitor = _NO_LIMIT
) -> list[BaseEstimator | None]:
    """A model for each fold, or None where the deadline came first.

    Only the first fold's may be one that the deadline cut short.
    """
    if isinstance(estimator, FitsFolds):
        return list(_within(estimator, monitor)._fit_folds(data))

    def fit(fold: tuple[np.ndarray, np.ndarray]) -> BaseEstimator | None:
        is_first = fold is data.folds[0]
        if monitor.seconds_left() <= 0 and not is_first:
            return None
        X, y, weights = (take(each, fold[0]) for each in (data.X, data.y, data.weights))
        model = _fitted(_within(estimator, monitor), X, y, weights)
        return model if is_first or monitor.seconds_left() > 0 else None

    return parallel_map(fit, data.folds, threads)


def fit_whole(
    estimator: BaseEstimator, models: Sequence[BaseEstimator], data: Folded
) -> BaseEstimator:
    """The model of all the rows, given those of the folds."""
    if isinstance(estimator, FitsFolds):
        return estimator._from_folds(models, data)
    return _fitted(clone(estimator), data.X, data.y, data.weights)


def probabilities_over(classes: np.ndarray, model: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """A class that the model never saw gets no chance."""
    own = np.asarray(model.predict_proba(X))
    if own.shape[1] == len(classes):
        return own
    found = np.zeros((len(own), len(classes)))
    found[:, np.searchsorted(classes, model.classes_)] = own
    return found


def _within(estimator: BaseEstimator, monitor: Monitor) -> BaseEstimator:
    model, seconds = clone(estimator), max(monitor.seconds_left(), 1e-3)
    is_limited = seconds < np.inf and takes(model, "max_time")
    return model.set_params(max_time=seconds) if is_limited else model


def _fitted(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, weights: np.ndarray | None
) -> BaseEstimator:
    model.fit(X, y, **({} if weights is None else dict.fromkeys(weight_parameters(model), weights)))
    return model
