"""One round of multiclass AdaBoost: SAMME (Zhu, Zou, Rosset and Hastie, 2009).

A member whose weighted error is e, among K classes, gets  rate * log((K - 1) (1 - e) / e)  votes,
and the weights of the rows that it got wrong are multiplied by the exponential of that. Boosting
ends at a member that is perfect, or no better than chance.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item

_LEAST_SHARE = 1e-30  # of the weight: no row is ever quite forgotten


class Round(NamedTuple):
    """A member's error and votes, and the weights for the next, or None if there is to be none."""

    error: float
    votes: float
    weights: np.ndarray | None


def judge(
    weights: np.ndarray, total: float, wrong: np.ndarray, n_classes: int, rate: float
) -> Round:
    """`wrong` marks the member's mistakes. The new weights also add up to `total`."""
    error = _sum_where(weights, wrong.view(np.uint8)) / total
    if error <= 0 or error >= 1 - 1 / n_classes - 1e-12:
        return Round(error, 1.0, None)
    votes = rate * math.log((n_classes - 1) * (1 - error) / error)
    right = math.exp(-votes)
    factors, new = np.array([right, 1]) / (error + right * (1 - error)), np.empty(len(weights))
    _scale(weights, wrong.view(np.uint8), factors, _LEAST_SHARE * total, new)
    return Round(error, votes, new)


@jit(fastmath=("reassoc",))
def _sum_where(weights: np.ndarray, flags: np.ndarray) -> float:
    total = 0.0
    for row in range(len(weights)):
        total += item(weights, row) * item(flags, row)
    return total


@jit
def _scale(
    weights: np.ndarray, flags: np.ndarray, factors: np.ndarray, least: float, new: np.ndarray
) -> None:
    for row in range(len(weights)):
        weight = item(weights, row) * item(factors, item(flags, row))
        new[row] = weight if weight > least else least
