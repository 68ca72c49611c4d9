"""What gradient boosting minimises. Scores have the shape (outputs, rows).

A loss gives each row a curvature h and a Newton step -g / h, which a tree then fits by least
squares weighted by h. Losses with no curvature fit the gradient, and then set each leaf anew.
Values are on the scale of scikit-learn's `train_score_`.
"""

from typing import NamedTuple

import numpy as np

_WIDEST_MARGIN = 36.0  # beyond it a probability rounds to 1
_LEAST_CURVATURE = 1e-16
# Where a row is confidently wrong the curvature vanishes, and Newton's step has no bound.
_LONGEST_LOGIT_STEP = 3.0


class Slopes(NamedTuple):
    losses: np.ndarray
    curvatures: np.ndarray
    steps: np.ndarray


class Loss:
    """In its methods, `weights` are zero for the rows that are held out."""

    outputs = 1
    damping = 1.0
    longest_step = np.inf

    def __init__(self, y: np.ndarray) -> None:
        self.y = y
        self._flat = np.ones((1, len(y)))

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        """The best constant scores."""
        raise NotImplementedError

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        raise NotImplementedError


class SquaredError(Loss):
    def baseline(self, weights: np.ndarray) -> np.ndarray:
        return self.y[:1] + np.average(self.y - self.y[0], weights=weights)

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        residuals = self.y - scores
        return Slopes(residuals[0] ** 2, self._flat, residuals)


class Pinball(Loss):
    """`factor` times the loss whose minimum is the `level` quantile."""

    def __init__(self, y: np.ndarray, level: float, factor: float = 1.0) -> None:
        super().__init__(y)
        self.level, self.factor = level, factor

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        return _quantiles(self.y, weights, self.level)

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        residuals = self.y - scores
        steps = self.factor * np.where(residuals > 0, self.level, self.level - 1)
        return Slopes((steps * residuals)[0], self._flat, steps)

    def leaf_values(
        self, leaves: np.ndarray, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The best step for each leaf, given each sampled row's leaf, counted from 0."""
        return _quantiles(residuals, weights, self.level, leaves)


class Huber(Pinball):
    """Squared up to the `level` quantile of the absolute residuals, and linear beyond."""

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        return _quantiles(self.y, weights, 0.5)

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        residuals = self.y - scores
        self._knee = _quantiles(np.abs(residuals[0]), weights, self.level)[0]
        steps = np.clip(residuals, -self._knee, self._knee)
        return Slopes((steps * (residuals - steps / 2))[0], self._flat, steps)

    def leaf_values(
        self, leaves: np.ndarray, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        medians = _quantiles(residuals, weights, 0.5, leaves)
        pulls = np.clip(residuals - medians[leaves], -self._knee, self._knee)
        return medians + np.bincount(leaves, weights * pulls) / np.bincount(leaves, weights)


class Logistic(Loss):
    """Two classes, 0 and 1. The score is the log-odds."""

    longest_step = _LONGEST_LOGIT_STEP

    def __init__(self, y: np.ndarray) -> None:
        super().__init__(y)
        self._signs = 2.0 * y[None] - 1

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        return np.diff(_log_totals(self.y, weights, 2))

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        odds = self._odds_against(scores)
        total = 1 + odds
        return Slopes(2 * np.log(total[0]), odds / (total * total), self._signs * total)

    def _odds_against(self, scores: np.ndarray) -> np.ndarray:
        margins = self._signs * scores
        np.clip(margins, -_WIDEST_MARGIN, _WIDEST_MARGIN, out=margins)
        return np.exp(np.negative(margins, out=margins), out=margins)


class Exponential(Logistic):
    """AdaBoost's loss. The score is half the log-odds."""

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        return super().baseline(weights) / 2

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        odds = self._odds_against(scores)
        return Slopes(odds[0], odds, self._signs)


class Softmax(Loss):
    """More classes, with the Hessian's diagonal and Friedman's factor for what that leaves out."""

    longest_step = _LONGEST_LOGIT_STEP

    def __init__(self, y: np.ndarray, n_classes: int) -> None:
        super().__init__(y)
        self.outputs, self.damping = n_classes, 1 - 1 / n_classes
        self._own = y, np.arange(len(y))

    def baseline(self, weights: np.ndarray) -> np.ndarray:
        logs = _log_totals(self.y, weights, self.outputs)
        return logs - logs.mean()

    def at(self, scores: np.ndarray, weights: np.ndarray) -> Slopes:
        shares = scores - scores.max(axis=0)
        np.exp(np.maximum(shares, -_WIDEST_MARGIN, out=shares), out=shares)
        shares /= shares.sum(axis=0)
        losses, curvatures = -np.log(shares[self._own]), 1 - shares
        curvatures *= shares
        curvatures += _LEAST_CURVATURE
        shares[self._own] -= 1
        shares /= curvatures
        return Slopes(losses, curvatures, np.negative(shares, out=shares))


def _log_totals(y: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """A class that a fold lacks counts as half of its lightest row."""
    totals = np.bincount(y, weights, n_classes)
    return np.log(np.where(totals > 0, totals, weights[weights > 0].min() / 2))


def _quantiles(
    values: np.ndarray, weights: np.ndarray, level: float, groups: np.ndarray | None = None
) -> np.ndarray:
    """In each group, the least value with `level` of the group's weight at or below it."""
    groups = np.zeros(len(values), np.uint8) if groups is None else groups
    order = np.argsort(values)
    small = groups.astype(np.min_scalar_type(groups.max()))  # NumPy sorts these by radix
    order = order[np.argsort(small[order], kind="stable")]
    shares = np.cumsum((weights / np.bincount(groups, weights)[groups])[order])
    ends = np.cumsum(np.bincount(groups))
    places = np.searchsorted(shares, np.arange(len(ends)) + level * (1 - 1e-9))
    return values[order[np.minimum(places, ends - 1)]]
