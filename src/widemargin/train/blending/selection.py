"""The members' weights, from their held-out predictions alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widemargin.solvers.blending import greedy_weights, log_losses
from widemargin.train.tuning.scorers import mean_auc, mean_average_precision, rmsle
from widemargin.train.tuning.search import is_behind

_PARTS = 20  # of the rows, whose losses show the noise
_CLEAR_LEAD = 1.0  # standard errors
_TIE_BREAK = 1e-6  # of the log loss, for metrics that move in steps


@dataclass(frozen=True)
class Criterion:
    """A metric as a loss on some held-out rows: lower is better, and 0 is faultless.

    `truth` holds class numbers or targets, and `costs[truth, action]` is for "mean_cost".
    """

    metric: str
    truth: np.ndarray
    weights: np.ndarray
    costs: np.ndarray | None = None
    positive: int | None = None

    def on(self, rows: np.ndarray | slice) -> Self:
        return replace(self, truth=self.truth[rows], weights=self.weights[rows])

    def evidence(self, predictions: np.ndarray) -> np.ndarray:
        """What the loss needs of the probabilities or values. It may be averaged in their place."""
        if predictions.ndim == 1:
            return predictions - self.truth
        return self._chances(predictions) if self.metric == "log_loss" else predictions

    def __call__(self, evidence: np.ndarray) -> float:
        if evidence.ndim == 2:
            doubt = self._mean(log_losses(self._chances(evidence)))
            return self._shortfall(evidence) + _TIE_BREAK * doubt
        if self.metric == "log_loss":
            return self._mean(log_losses(evidence))
        if self.metric == "mae":
            return self._mean(np.abs(evidence))
        if self.metric == "rmsle":
            return rmsle(self.truth, self.truth + evidence, self.weights)
        return self._mean(evidence**2) ** 0.5

    def _shortfall(self, probabilities: np.ndarray) -> float:
        truth, weights, count = self.truth, self.weights, probabilities.shape[1]
        if self.metric == "roc_auc":
            return 1 - mean_auc(truth[:, None] == np.arange(count), probabilities, weights)
        if self.metric == "average_precision":
            is_of_class = truth[:, None] == np.arange(count)
            return 1 - mean_average_precision(is_of_class, probabilities, weights, self.positive)
        if self.metric == "mean_cost" and self.costs is not None:
            return self._mean(self.costs[truth, (probabilities @ self.costs).argmin(axis=1)])
        answers = probabilities.argmax(axis=1)
        if self.metric == "accuracy":
            return self._mean(answers != truth)
        hits = np.bincount(truth, weights * (answers == truth), count)
        sizes = np.bincount(truth, weights, count)
        if self.metric == "f1_macro":
            sizes = (sizes + np.bincount(answers, weights, count)) / 2
        return 1 - float(np.mean(hits[sizes > 0] / sizes[sizes > 0]))

    def _chances(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(self.truth)), self.truth]

    def _mean(self, values: np.ndarray) -> float:
        return float((self.weights * values).sum() / (self.weights.sum() or 1.0))


def weigh(evidence: Sequence[np.ndarray], criterion: Criterion, single: bool) -> np.ndarray:
    """All for the best member, unless a blend is allowed and beats it by more than noise."""
    best = int(np.nan_to_num([criterion(each) for each in evidence], nan=np.inf).argmin())
    alone = np.eye(len(evidence))[best]
    if single or len(criterion.truth) < 2 * _PARTS:
        return alone
    weights = greedy_weights(evidence, criterion)
    mean = np.sum([w * each for w, each in zip(weights, evidence, strict=True) if w], axis=0)
    parts = [slice(start, None, _PARTS) for start in range(_PARTS)]
    losses = [
        np.array([criterion.on(part)(each[part]) for part in parts])
        for each in (mean, evidence[best])
    ]
    return weights if is_behind(losses[0], losses[1], _CLEAR_LEAD) else alone
