"""Every loss as a smooth function of the scores, for Newton's method.

A loss with kinks is replaced by its Moreau envelope around an earlier dual point, the `anchor`:

    max over feasible a of   dual_term(a) - a f - |a - anchor|^2 / (2 sigma)

Minimising with it, then moving the anchor to the maximiser, is one step of the augmented
Lagrangian method (Rockafellar 1976). Arrays are (K, n).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from widemargin.runtime.jit import jit
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.coordinate.bounds import Bounds
from widemargin.solvers.linear.losses import Loss


class Curvature(NamedTuple):
    """Row i's Hessian is `diag(direct[:, i]) - outer(coupling[:, i], coupling[:, i])`."""

    direct: np.ndarray
    coupling: np.ndarray | None = None

    def diagonal(self) -> np.ndarray:
        if self.coupling is None:
            return self.direct
        return np.maximum(self.direct - self.coupling**2, 0)

    def times(self, change: np.ndarray) -> np.ndarray:
        if self.coupling is None:
            return self.direct * change
        return self.direct * change - self.coupling * np.einsum("kn,kn->n", self.coupling, change)

    def of_rows(self, rows: np.ndarray) -> "Curvature":
        coupling = None if self.coupling is None else self.coupling[:, rows]
        return Curvature(self.direct[:, rows], coupling)


class Box(NamedTuple):
    """A row's dual term is `y a - epsilon |a| - softness a^2 / 2`, for `low <= a <= high`."""

    targets: np.ndarray
    low: np.ndarray
    high: np.ndarray
    softness: np.ndarray
    epsilon: float

    @classmethod
    def of(cls, bounds: Bounds) -> "Box":
        """For the hinge, the epsilon-insensitive loss and their squares."""
        loss, targets, costs = bounds.problem.loss, bounds.targets[0], bounds.costs[0]
        reach, softness = costs.copy(), np.zeros(len(costs))
        if loss not in losses.KINKED:
            reach[costs > 0], softness[costs > 0] = np.inf, 0.5 / costs[costs > 0]
        if loss in losses.TUBE:
            return cls(targets.copy(), -reach, reach, softness, float(bounds.problem.epsilon))
        low, high = np.where(targets < 0, -reach, 0.0), np.where(targets > 0, reach, 0.0)
        return cls(targets.copy(), low, high, softness, 0.0)


@jit(inline=True)
def best_in_box(box: Box, row: int, score: float, anchor: float, stiffness: float) -> float:
    """The envelope's maximiser for one row, where `stiffness` is 1 / sigma."""
    pull = box.targets[row] - score + stiffness * anchor
    pull = max(pull - box.epsilon, 0.0) + min(pull + box.epsilon, 0.0)
    if pull == 0:
        return 0.0
    return min(max(pull / (box.softness[row] + stiffness), box.low[row]), box.high[row])


@jit(inline=True)
def project(point: np.ndarray, count: int, own: int, cost: float) -> None:
    """Move `point[:count]` to the nearest one that sums to 0, with all <= 0 but `own` <= `cost`.

    The common shift falls as entries reach their bounds, so no sort is needed (Michelot 1986).
    """
    shift, free = np.inf, count + 1
    while True:
        total, below = 0.0, 0
        for k in range(count):
            bound = cost if k == own else 0.0
            inside = point[k] - bound < shift
            total += point[k] if inside else bound
            below += inside
        if below >= free or below == 0:
            break
        shift, free = total / below, below
    others = 0.0
    for k in range(count):
        point[k] = 0.0 if k == own else min(point[k] - shift, 0.0)
        others -= point[k]
    if others > cost:  # by rounding
        for k in range(count):
            point[k] *= cost / others
    point[own] = min(others, cost)


class Envelope:
    """Row i has `sigma = sharpness * scale[i]`, which follows its cost as repeating it would."""

    def __init__(self, bounds: Bounds, anchor: np.ndarray, sharpness: float) -> None:
        self.loss, self.targets, self.costs = bounds.problem.loss, bounds.targets, bounds.costs
        self.kinked = self.loss in losses.KINKED
        self.anchor, self.sharpness = anchor, sharpness
        self.scale = np.where(self.costs == np.inf, 1.0, self.costs)
        if self.loss is Loss.CRAMMER_SINGER:
            self.labels = self.targets.argmax(axis=0)
        elif self.loss not in losses.CURVED:
            self.box = Box.of(bounds)

    def duals(self, scores: np.ndarray) -> np.ndarray:
        """Minus the gradient by the scores."""
        if self.loss in losses.CURVED:
            return -self.costs * losses.slopes(self.loss, self.targets.T, scores.T).T
        duals = np.empty(scores.shape)
        if self.loss is Loss.CRAMMER_SINGER:
            given = self.labels, self.costs[0], scores, self.anchor, self.sharpness
            _simplex_duals(*given, np.empty(len(duals)), duals)
        else:
            width = 1 / self.sharpness if self.kinked else 0.0
            _box_duals(self.box, scores[0], self.anchor[0], width, self.scale[0], duals[0])
        return duals

    def curvature(self, scores: np.ndarray, duals: np.ndarray) -> Curvature:
        if self.loss in losses.CURVES:
            return Curvature(self.costs * losses.curvatures(self.loss, self.targets, scores))
        if self.loss is Loss.MULTINOMIAL:
            shares = softmax(scores, axis=0)
            return Curvature(self.costs * shares, np.sqrt(self.costs) * shares)
        if self.loss is Loss.CRAMMER_SINGER:
            inside = duals < self.costs * (self.targets > 0) * (1 - 1e-12)
            count = inside.sum(axis=0)
            direct = self.peak() * (inside & (count > 1))
            return Curvature(direct, np.sqrt(direct / np.maximum(count, 1)))
        return Curvature(
            self.peak() * ((duals != 0) & (self.box.low < duals) & (duals < self.box.high))
        )

    def peak(self) -> np.ndarray:
        """Each row's curvature where it is largest, or a small multiple of that."""
        return self.scale * (self.sharpness if self.kinked else 2.0)

    def mismatch(self, duals: np.ndarray) -> float:
        """About the part of the duality gap that only moving the anchor can close."""
        if not self.kinked:
            return 0.0
        moved = np.abs(duals - self.anchor) / np.where(self.scale > 0, self.peak(), 1.0)
        return float(np.vdot(np.abs(duals) + np.abs(self.anchor), moved))


@jit
def _box_duals(
    box: Box,
    scores: np.ndarray,
    anchor: np.ndarray,
    width: float,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        stiffness = width / scale[row] if scale[row] > 0 else 1.0
        out[row] = best_in_box(box, row, scores[row], anchor[row], stiffness)


@jit
def _simplex_duals(
    labels: np.ndarray,
    costs: np.ndarray,
    scores: np.ndarray,
    anchor: np.ndarray,
    sharpness: float,
    point: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, own in enumerate(labels):
        for k in range(len(point)):
            excess = scores[k, row] - scores[own, row] + (k != own)
            point[k] = anchor[k, row] - sharpness * costs[row] * excess
        project(point, len(point), own, costs[row])
        for k in range(len(point)):
            out[k, row] = point[k]
