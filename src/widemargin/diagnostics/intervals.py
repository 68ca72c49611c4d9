"""Scores with 95% intervals, beside those of the best constant prediction.

A score's variance is the sum of the squares of each row's influence on it (the delta method), or of
each group's. That takes one pass, and needs no random numbers. A share then gets Wilson's interval
for the number of rows that would give this variance.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from widemargin.decision.ranking import roc_area
from widemargin.diagnostics.curves import Z95, log_losses, wilson
from widemargin.diagnostics.evidence import Evidence

_WIDEST_LOG_RATIO = 50


@dataclass(frozen=True)
class Score:
    name: str
    value: float
    low: float
    high: float
    baseline: float


class _Sample:
    """The rows' shares of the total weight, and their groups."""

    def __init__(self, evidence: Evidence, counted: Any = True) -> None:
        weights = np.ones(len(evidence.rows)) if evidence.weights is None else evidence.weights
        weights = weights * counted
        self.shares, self._groups = weights / weights.sum(), evidence.groups

    def error(self, influence: np.ndarray) -> float:
        pulls = self.shares * influence
        if self._groups is None:
            return float(np.linalg.norm(pulls))
        # Groups may be few, and then their spread is itself uncertain.
        freedom = max(1, len(np.unique(self._groups)) - 1)
        widening = stdtrit(freedom, 0.975) / Z95 * math.sqrt(1 + 1 / freedom)
        return float(widening * np.linalg.norm(np.bincount(self._groups, pulls)))

    def share(
        self, name: str, value: float, influence: np.ndarray, baseline: float, emphasis: np.ndarray
    ) -> Score:
        """`emphasis` is how much each row counts. It bounds the rows' worth when none is wrong."""
        value, error = float(np.clip(value, 0, 1)), self.error(influence)
        rows = value * (1 - value) / error**2 if error > 1e-12 and 0 < value < 1 else math.inf
        if rows == math.inf or self._groups is None:
            rows = min(rows, self.error(emphasis) ** -2)
        low, high = wilson(value, rows)
        return Score(name, value, float(low), float(high), float(baseline))

    def mean(self, name: str, losses: np.ndarray, baseline: float) -> Score:
        value = float(self.shares @ losses)
        reach = Z95 * self.error(losses - value)
        ends = _by_ratio(value, reach) if losses.min() >= 0 else (value - reach, value + reach)
        return Score(name, value, *ends, float(baseline))


def _by_ratio(value: float, reach: float) -> tuple[float, float]:
    """Losses have a long upper tail, so their mean is nearer to normal on a log scale."""
    ratio = math.exp(min(reach / value, _WIDEST_LOG_RATIO)) if value else 1.0
    return value / ratio, value * ratio


def scores_of(evidence: Evidence) -> list[Score]:
    """The one that matters most comes first."""
    sample = _Sample(evidence)
    if evidence.labels is None:
        return _regression(sample, evidence.truth, evidence.predicted)
    truth, predicted, scores = evidence.truth, evidence.predicted, evidence.scores
    frequencies = np.bincount(truth, sample.shares, len(evidence.labels))
    found = _agreement(sample, truth, predicted, frequencies)
    if evidence.costs is not None:
        paid = evidence.costs[truth, predicted]
        priced = _Sample(evidence, ~np.isnan(paid))
        baseline = priced.shares @ np.nan_to_num(evidence.costs[truth, cheapest_constant(evidence)])
        found.insert(0, priced.mean("mean_cost", np.nan_to_num(paid), baseline))
    if scores is None or truth.max() >= scores.shape[1]:
        return found
    if scores.shape[1] == 2 and frequencies[:2].all():
        found.append(_roc_area(sample, truth, scores[:, 1], frequencies))
    if evidence.are_probabilities:
        losses = log_losses(truth, scores)
        present = frequencies[frequencies > 0]
        found.append(sample.mean("log_loss", losses, float(-present @ np.log(present))))
    return found


def commonest_class(evidence: Evidence) -> int:
    return int(np.bincount(evidence.truth, evidence.weights).argmax())


def cheapest_constant(evidence: Evidence) -> int:
    assert evidence.costs is not None
    totals = np.bincount(evidence.truth, evidence.weights, len(evidence.costs))
    priced = ~np.isnan(evidence.costs[:, 0])
    return int(np.nanargmin(totals[priced] @ evidence.costs[priced]))


def _agreement(
    sample: _Sample, truth: np.ndarray, predicted: np.ndarray, frequencies: np.ndarray
) -> list[Score]:
    hits, occurs = 1.0 * (truth == predicted), frequencies > 0
    size, classes, commonest = len(frequencies), int(occurs.sum()), frequencies.max()
    right = np.bincount(truth, sample.shares * hits, size)
    per_row = np.divide(1, frequencies, out=np.zeros(size), where=occurs)
    recalls, emphasis = right * per_row, per_row[truth] / classes
    both = frequencies + np.bincount(predicted, sample.shares, size)
    per_both = np.divide(1, both, out=np.zeros(size), where=occurs)
    f1 = 2 * right * per_both
    on_f1 = ((2 * hits - f1[truth]) * per_both[truth] - (f1 * per_both)[predicted]) / classes
    on_recall = (hits - recalls[truth]) * emphasis
    constant_f1 = 2 * commonest / (1 + commonest) / classes
    return [
        sample.share("accuracy", right.sum(), hits - right.sum(), commonest, np.ones(len(hits))),
        sample.share(
            "balanced_accuracy", recalls.sum() / classes, on_recall, 1 / classes, emphasis
        ),
        sample.share("f1_macro", f1.sum() / classes, on_f1, constant_f1, emphasis),
    ]


def _roc_area(
    sample: _Sample, truth: np.ndarray, scores: np.ndarray, frequencies: np.ndarray
) -> Score:
    area, influence = roc_area(truth == 1, scores, sample.shares)
    return sample.share("roc_auc", area, influence, 0.5, 0.5 / frequencies[truth])


def _regression(sample: _Sample, truth: np.ndarray, predicted: np.ndarray) -> list[Score]:
    centred = truth - sample.shares @ truth
    unit = float(np.abs(centred).max()) or 1.0  # so that fourth powers stay finite
    errors, centred = (predicted - truth) / unit, centred / unit
    variance = float(sample.shares @ centred**2)
    squared = sample.mean("rmse", errors**2, variance)
    rmse = unit * np.sqrt([squared.value, squared.low, squared.high, variance])
    median = np.quantile(centred, 0.5, weights=sample.shares, method="inverted_cdf")
    absolute = sample.mean("mae", np.abs(errors), sample.shares @ np.abs(centred - median))
    mae = unit * np.array([absolute.value, absolute.low, absolute.high, absolute.baseline])
    found = [Score("rmse", *rmse.tolist()), Score("mae", *mae.tolist())]
    if np.ptp(truth) > 0 and variance > 0:
        left = squared.value / variance
        reach = Z95 * sample.error((errors**2 - left * centred**2) / variance)
        least, most = _by_ratio(left, reach)
        found.append(Score("r2", 1 - left, 1 - most, 1 - least, 0))
    return found
