"""One Newton step for several outputs: its direction, and how far to go along it."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.hessians import Hessians
from widemargin.solvers.linear.primal.risks import Risk
from widemargin.solvers.numerics.conjugate_gradients import Live, Product, conjugate_gradients

_LOOSEST_SOLVE = 0.1  # the share of the squared residual that may remain
_DAMPING = 1e-12


class Step(NamedTuple):
    direction: np.ndarray
    moves: np.ndarray  # of the scores


def newton_step(
    design: Design,
    risk: Risk,
    factors: Hessians,
    outputs: np.ndarray,
    gradient: np.ndarray,
    primal: np.ndarray,
    enough: np.ndarray,
    monitor: Monitor,
) -> Step:
    """Solve H d = -g by preconditioned conjugate gradients, more tightly near the optimum.

    An output also stops when its squared residual is below `enough`.
    """
    ridge = np.tile(design.penalty, (len(outputs), 1))
    if not design.penalty.any():  # collinear features leave H singular, and nothing to stop a drift
        ridge += _DAMPING * design.gram_diagonals(risk.curvature[outputs])
    elif design.penalty[-1] == 0:  # where no row is curved, lend a free intercept one's curvature
        for place, k in enumerate(outputs):
            if not risk.curvature[k].any():
                ridge[place, -1] = risk.stiffness[k] * risk.costs.max()
    exact = factors.renew(outputs, ridge)
    if exact.all():
        direction = factors.divide(outputs, -gradient)
        return Step(direction, design.scores(direction))
    passes = np.zeros(len(outputs), int)

    def multiply(live: Live, search: np.ndarray) -> Product:
        passes[live] += 1
        moves, pressed = design.scores(search), ridge[live] * search
        bent = risk.bend(outputs[live], moves)
        # As a sum of squares, the curvature stays positive however float32 rounds the products.
        curvature = risk.inner(bent, moves) + risk.inner(pressed, search)
        return Product(design.correlate(bent) + pressed, curvature, moves)

    direction, moves, _ = conjugate_gradients(
        multiply,
        lambda live, rows: factors.divide(outputs[live], rows),
        -gradient,
        lambda size: np.clip(size / primal, 1e-8, _LOOSEST_SOLVE),
        factors.patience(len(outputs)),
        lambda: monitor.seconds_left() > 0,
        risk.inner,
        np.where(exact, np.inf, enough),
    )
    factors.charge(outputs, passes)
    return Step(direction, moves)
