"""Scorers for tuning. They have a value on a fold that lacks some classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.decision.ranking import roc_area
from widemargin.decision.tradeoff import Tradeoff
from widemargin.inference.anatomy import class_scores
from widemargin.runtime.types import Matrix

_LEAST_PROBABILITY = 1e-15


def mean_auc(is_of_class: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> float:
    """The mean AUC of each class against the rest. The arrays have a column for each class."""
    shares = np.ones(len(scores)) if weights is None else weights
    by_class = list(zip(is_of_class.T, scores.T, strict=True))
    areas = [
        roc_area(truth, own, shares / shares.sum())[0]
        for truth, own in (by_class[1:] if len(by_class) == 2 else by_class)
        if 0 < np.count_nonzero(truth) < len(truth)
    ]
    return float(np.mean(areas)) if areas else np.nan


def mean_average_precision(
    is_of_class: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, positive: int | None
) -> float:
    """That of the class in the column `positive`, or else the mean over the classes."""
    places = np.flatnonzero(is_of_class.any(axis=0)).tolist()
    curves = [
        Tradeoff.of(is_of_class[:, place], scores[:, place], weights)
        for place in places
        if positive in (None, place)
    ]
    areas = [np.diff(curve.recall, prepend=0) @ curve.precision for curve in curves]
    return float(np.mean(areas)) if areas else np.nan


def rmsle(y: np.ndarray, predicted: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """A prediction below zero counts as zero, where scikit-learn's would refuse it."""
    misses = np.log1p(np.maximum(predicted, 0)) - np.log1p(y)
    return float(np.sqrt(np.average(misses**2, weights=sample_weight)))


@dataclass(frozen=True)
class RankingScorer:
    """`metric` is "roc_auc", "average_precision" or "log_loss". Higher is better."""

    metric: str
    positive: object = None
    reads_output_only: ClassVar[bool] = True  # so a search need not build a model to be scored

    def __call__(
        self,
        model: BaseEstimator,
        X: Matrix,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
    ) -> float:
        scores = class_scores(model, X)[0]
        assert scores is not None
        is_of_class = np.asarray(y)[:, None] == model.classes_
        if self.metric == "roc_auc":
            return mean_auc(is_of_class, scores, sample_weight)
        if self.metric == "average_precision":
            place = None if self.positive is None else model.classes_.tolist().index(self.positive)
            return mean_average_precision(is_of_class, scores, sample_weight, place)
        chances = np.maximum((scores * is_of_class).sum(axis=1), _LEAST_PROBABILITY)
        return float(np.average(np.log(chances), weights=sample_weight))
