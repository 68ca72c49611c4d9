"""One Newton step for several outputs: its direction, and how far to go along it."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.hessians import Hessians
from widemargin.solvers.linear.primal.risks import Probe, Risk
from widemargin.solvers.numerics.conjugate_gradients import Live, Product, conjugate_gradients

_DAMPING = 1e-12
_MOST_PROBES = 60
_LONGEST_STEP = 16.0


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
        lambda size: forcing(size, primal),
        factors.patience(len(outputs)),
        lambda: monitor.seconds_left() > 0,
        risk.inner,
        np.where(exact, np.inf, enough),
    )
    factors.charge(outputs, passes)
    return Step(direction, moves)


def forcing(size: np.ndarray, primal: np.ndarray | float) -> np.ndarray:
    """The share of the squared residual that a solve may leave, which falls near the optimum."""
    return np.minimum(np.maximum(size / primal, 1e-8), 0.1)


def line_search(probe: Probe, slope: float, bend: float) -> float:
    """A t that nearly minimises `risk(t) + slope t + bend t^2 / 2`.

    Newton's method on the derivative, inside a bracket of its root.
    """
    start, first, _ = probe(0.0)
    first += slope
    if not -math.inf < first < 0:
        return 0.0
    low, high, t = 0.0, math.inf, 1.0
    for _ in range(_MOST_PROBES):
        value, derivative, second = probe(t)
        drop = start - value - t * (slope + t * bend / 2)
        derivative += slope + t * bend
        if abs(derivative) <= -0.02 * first and drop >= -1e-14 * abs(start):
            return t
        if derivative < 0:
            low = t
        else:
            high = t
        if low >= min(_LONGEST_STEP, 0.999 * high):
            break
        t -= derivative / (second + bend or math.nan)
        if not low < t < min(high, _LONGEST_STEP):
            t = 4 * low if high == math.inf else (low + high) / 2 if low else high / 8
    return low
