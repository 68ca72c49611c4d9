"""A lower bound for a smooth loss with no penalty.

A dual point must then satisfy X'a = 0. The slopes at a model miss that by the gradient, but the
slopes after a linearised Newton step meet it, up to the error of the solve and to clipping into
the loss's domain. What is left, r = X'a, is charged at 2 |w| |r|. So the bound holds for all
weights up to twice the size of the model's, with each feature measured by its own scale.
"""

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessians import Hessians
from widemargin.solvers.linear.newton_step import newton_step
from widemargin.solvers.linear.problem import Loss
from widemargin.solvers.linear.risks import Risk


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
    duals = _feasible(risk, risk.duals - risk.bend(every, step.moves))
    scale = np.sqrt(np.where(design.squares > 0, design.squares, 1.0))
    left, size = design.correlate(duals) / scale, weights * scale
    charge = 2 * np.sqrt(risk.inner(left, left) * risk.inner(size, size))
    terms = losses.dual_terms(risk.loss, risk.targets.T, risk.costs.T, duals.T)
    return terms.sum(axis=0) - charge[: terms.shape[1]]


def _feasible(risk: Risk, duals: np.ndarray) -> np.ndarray:
    if risk.loss is Loss.LOGISTIC:
        return risk.targets * np.clip(risk.targets * duals, 0, risk.costs)
    if risk.loss is Loss.MULTINOMIAL:
        wrong = np.where(risk.targets > 0, 0, np.maximum(-duals, 0))
        total = wrong.sum(axis=0)
        wrong *= np.where(total > risk.costs, risk.costs / total, 1)
        return (risk.targets > 0) * wrong.sum(axis=0) - wrong
    return duals
