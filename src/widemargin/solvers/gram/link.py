"""From least-squares scores of classes to the logits of their probabilities.

A score s estimates its class's probability, but strays below 0 and above 1. asinh(s / softness) is
its logarithm where it is well above 0, and goes on smoothly below. The logits are a multiple of
that, a multiple of s, and an offset. With few classes, each also draws on the others' scores, since
least squares masks a class that lies between two others.

The fit minimises the weighted log loss by L-BFGS, against the targets of `calibration.py`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from widemargin.runtime.threads import checkpoint

SOFTNESS = 0.07
FEW_CLASSES = 32  # beyond, a fit is dear, and has too few rows for offsets
_MOST_MIXED = 12  # classes
_MIX_PENALTY, _OFFSET_PENALTY, _SLOPE_PENALTY = 1.0, 1.0, 0.01  # in rows
_MOST_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Link:
    """`slopes` are those of the asinh and of the score. `mix` is empty for many classes."""

    slopes: np.ndarray
    offsets: np.ndarray
    mix: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        shares = _by_class(scores)
        return self._logits(shares, np.arcsinh(shares / SOFTNESS))

    def _logits(self, shares: np.ndarray, logs: np.ndarray) -> np.ndarray:
        logits = self.slopes[0] * logs + self.slopes[1] * shares + self.offsets
        return logits + logs @ self.mix if self.mix.size else logits


def fit_link(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[Link, float]:
    """Also its mean loss. With two classes, `scores` has one column, for the second."""
    count = max(scores.shape[1], 2)
    step = 1 + len(codes) * count // _MOST_VALUES
    doubt = 0.5 / (np.bincount(codes)[codes[::step], None] + 1)
    shares, codes, weights = _by_class(scores[::step]), codes[::step], weights[::step]
    logs, mixed = np.arcsinh(shares / SOFTNESS), count if 2 < count <= _MOST_MIXED else 0
    targets = np.where(codes[:, None] == np.arange(count), 1 - doubt, doubt / (count - 1))
    weights = weights[:, None] * (weights.sum() / (weights @ weights or 1.0))
    penalties = np.repeat([_SLOPE_PENALTY, _OFFSET_PENALTY, _MIX_PENALTY], [2, count, mixed**2])
    start = np.append(1.0, np.zeros(len(penalties) - 1))
    total = max(weights.sum(), 1.0)

    def link_at(point: np.ndarray) -> Link:
        return Link(point[:2], point[2 : 2 + count], point[2 + count :].reshape(mixed, mixed))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        found = log_softmax(link_at(point)._logits(shares, logs), axis=1)
        errors, pull = weights * (np.exp(found) - targets), penalties * (point - start)
        slopes = [np.vdot(errors, logs), np.vdot(errors, shares)]
        gradient = np.r_[slopes, errors.sum(axis=0), (logs[:, :mixed].T @ errors).ravel()]
        loss = pull @ (point - start) / 2 - np.vdot(weights * targets, found)
        return loss / total, (gradient + pull) / total

    bounds = [(0, None)] * 2 + [(None, None) if count <= FEW_CLASSES else (0, 0)] * (len(start) - 2)
    options = {"maxiter": 60, "ftol": 1e-6}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return link_at(best.x), float(best.fun)


def _by_class(scores: np.ndarray) -> np.ndarray:
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
