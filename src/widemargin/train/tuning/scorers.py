"""Scorers of ranking, for tuning. They have a value on a fold that lacks some classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.decision.ranking import roc_area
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


@dataclass(frozen=True)
class RankingScorer:
    """`metric` is "roc_auc" or "log_loss". As for every scorer, higher is better."""

    metric: str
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
        chances = np.maximum((scores * is_of_class).sum(axis=1), _LEAST_PROBABILITY)
        return float(np.average(np.log(chances), weights=sample_weight))
