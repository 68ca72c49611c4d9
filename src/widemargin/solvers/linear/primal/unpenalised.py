"""A lower bound for a smooth loss with no penalty.

A dual point must then satisfy X'a = 0. The slopes at a model miss that by the gradient, but the
slopes after a linearised Newton step meet it, up to the error of the solve and to clipping into
the loss's domain. What is left, r = X'a, is charged at 2 |w| |r|. So the bound holds for all
weights up to twice the size of the model's, with each feature measured by its own scale.

One wild value would set its feature's scale, and hide all that the other rows could gain from it.
So the log loss is also charged by the scales of the rows that are still in play.
"""

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.hessians import Hessians
from widemargin.solvers.linear.primal.newton_step import newton_step
from widemargin.solvers.linear.primal.risks import Risk

_SETTLED = 1e-8  # the chance of a wrong label


def lower_bounds(
    design: Design,
    risk: Risk,
    factors: Hessians,
    weights: np.ndarray,
    scores: np.ndarray,
    monitor: Monitor,
) -> np.ndarray:
    every = np.arange(len(weights))
    primal = risk.linearise(every, scores)[0]
    gradient = -design.correlate(risk.duals)
    step = newton_step(design, risk, factors, every, gradient, primal, 0 * primal, monitor)
    duals = risk.duals - risk.bend(every, step.moves)
    duals = losses.feasible(risk.loss, risk.targets.T, risk.costs.T, duals.T).T
    left = design.correlate(duals)

    def charge_by(squares: np.ndarray, least_size: float) -> np.ndarray:
        size = np.maximum(risk.inner(weights * squares, weights), least_size)
        return 2 * np.sqrt(risk.inner(left / squares, left) * size)

    squares = np.where(design.squares > 0, design.squares, 1.0)
    charge = charge_by(squares, 0.0)
    if risk.loss not in losses.REGRESSION:
        in_play = abs(duals) > _SETTLED * risk.costs
        own = design.gram_diagonals(in_play.astype(np.float64))
        charge = np.maximum(charge, charge_by(np.where(own > 0, own, squares), in_play.sum()))
    terms = losses.dual_terms(risk.loss, risk.targets.T, risk.costs.T, duals.T)
    return terms.sum(axis=0) - charge[: terms.shape[1]]
