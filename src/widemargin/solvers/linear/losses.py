"""The losses: all that the solvers know of each one.

Targets y, scores f and dual points a (see `duality.py`) are (n, K). Results have one column per
output, or a single one under a joint loss.

The solvers take any loss in `CURVES` through these functions alone. Such a loss is convex and
smooth, and needs a case in each of them.
"""

import enum
import math

import numpy as np
from scipy.special import entr, expit, softmax

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import scalar_exp2

_LOG2_E = math.log2(math.e)


class Loss(enum.Enum):
    """With y the target and f the score."""

    HINGE = enum.auto()  # max(0, 1 - y f), for y = +1 or -1
    SQUARED_HINGE = enum.auto()  # max(0, 1 - y f)^2
    LOGISTIC = enum.auto()  # log(1 + exp(-y f))
    SQUARED = enum.auto()  # (y - f)^2 / 2, for any real y
    EPSILON_INSENSITIVE = enum.auto()  # max(0, |y - f| - epsilon)
    SQUARED_EPSILON_INSENSITIVE = enum.auto()  # max(0, |y - f| - epsilon)^2
    MULTINOMIAL = enum.auto()  # joint: log sum_k exp(f_k) - f_y, with y the +1 in the row
    CRAMMER_SINGER = enum.auto()  # joint: max_k (f_k + [k != y]) - f_y


@jit(inline=True, fastmath=("contract",))
def _log1p(x: float) -> float:
    """For x from 0 to 1, as 2 artanh(x / (2 + x)), whose series vectorises."""
    z, series = x / (2 + x), 0.0
    for power in range(33, 0, -2):
        series = series * (z * z) + 2 / power
    return z * series


@jit(inline=True)
def _logistic(y: float, f: float) -> tuple[float, float, float]:
    margin = y * f
    small = scalar_exp2(-abs(margin) * _LOG2_E)
    large = 1 / (1 + small)
    wrong = small * large if margin > 0 else large
    return _log1p(small) + max(-margin, 0.0), -y * wrong, small * large * large


# For compiled loops: one row's loss and its first two derivatives.
CURVES = {Loss.LOGISTIC: _logistic}

JOINT = (Loss.MULTINOMIAL, Loss.CRAMMER_SINGER)
CURVED = (*CURVES, Loss.MULTINOMIAL)  # not made of straight and quadratic pieces
TUBE = (Loss.EPSILON_INSENSITIVE, Loss.SQUARED_EPSILON_INSENSITIVE)
REGRESSION = (Loss.SQUARED, *TUBE)
PIECEWISE_LINEAR = (Loss.HINGE, Loss.EPSILON_INSENSITIVE)
KINKED = (*PIECEWISE_LINEAR, Loss.CRAMMER_SINGER)


def values(loss: Loss, y: np.ndarray, f: np.ndarray, epsilon: float = 0.0) -> np.ndarray:
    """Each row's loss, before its cost."""
    match loss:
        case Loss.HINGE:
            return np.maximum(0, 1 - y * f)
        case Loss.SQUARED_HINGE:
            return np.maximum(0, 1 - y * f) ** 2
        case Loss.LOGISTIC:
            return np.log1p(np.exp(-np.abs(f))) + np.maximum(0, -y * f)
        case Loss.SQUARED:
            return (y - f) ** 2 / 2
        case Loss.EPSILON_INSENSITIVE:
            return np.maximum(0, np.abs(y - f) - epsilon)
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return np.maximum(0, np.abs(y - f) - epsilon) ** 2
    own = y > 0
    excess = f - np.sum(f, axis=1, where=own, keepdims=True)
    if loss is Loss.CRAMMER_SINGER:
        return np.max(excess + ~own, axis=1, keepdims=True)
    top = excess.max(axis=1, keepdims=True)
    others = np.sum(np.exp(excess - top), axis=1, where=~own, keepdims=True)
    return top + np.log1p(others + np.expm1(-top))


def slopes(loss: Loss, y: np.ndarray, f: np.ndarray) -> np.ndarray:
    """The derivative of a curved loss by the score."""
    match loss:
        case Loss.LOGISTIC:
            return -y * expit(-y * f)
        case Loss.MULTINOMIAL:  # 1 - p would lose the digits of a confident row
            others = np.where(y > 0, 0, softmax(f, axis=1))
            return others - (y > 0) * others.sum(axis=1, keepdims=True)
    raise ValueError(f"{loss.name} is not curved")


def curvatures(loss: Loss, y: np.ndarray, f: np.ndarray) -> np.ndarray:
    """The second derivative of a loss in `CURVES`."""
    if loss is Loss.LOGISTIC:
        return expit(f) * expit(-f)
    raise ValueError(f"{loss.name} is not a curve")


def dual_terms(
    loss: Loss, y: np.ndarray, costs: np.ndarray, a: np.ndarray, epsilon: float = 0.0
) -> np.ndarray:
    """Each row's `-costs loss*(-a / costs)`, for a feasible dual point."""
    if loss is Loss.CRAMMER_SINGER:
        return np.sum(a, axis=1, where=y > 0, keepdims=True)
    share = a / np.where(costs > 0, costs, 1.0)
    match loss:
        case Loss.HINGE:
            return y * a
        case Loss.SQUARED_HINGE:
            return a * (y - share / 4)
        case Loss.SQUARED:
            return a * (y - share / 2)
        case Loss.EPSILON_INSENSITIVE:
            return y * a - epsilon * np.abs(a)
        case Loss.SQUARED_EPSILON_INSENSITIVE:
            return a * (y - share / 4) - epsilon * np.abs(a)
        case Loss.LOGISTIC:
            wrong = np.clip(y * share, 0, 1)
            return costs * (entr(wrong) + _entropy_of_rest(wrong))
    wrong = np.where(y > 0, 0, np.clip(-share, 0, 1))
    rest = _entropy_of_rest(wrong.sum(axis=1, keepdims=True))
    return costs * (entr(wrong).sum(axis=1, keepdims=True) + rest)


def _entropy_of_rest(p: np.ndarray) -> np.ndarray:
    """-(1 - p) log(1 - p), exact for a tiny p too."""
    p = np.minimum(p, 1 - 2.0**-53)
    return (p - 1) * np.log1p(-p)


def feasible(loss: Loss, y: np.ndarray, costs: np.ndarray, a: np.ndarray) -> np.ndarray:
    """A dual point near `a` that is in the domain of a curved loss's conjugate."""
    match loss:
        case Loss.LOGISTIC:
            return y * np.clip(y * a, 0, costs)
        case Loss.MULTINOMIAL:
            wrong = np.where(y > 0, 0, np.maximum(-a, 0))
            total = wrong.sum(axis=1, keepdims=True)
            wrong *= np.where(total > costs, costs / total, 1)
            return (y > 0) * wrong.sum(axis=1, keepdims=True) - wrong
    return a
