"""One Newton step for several outputs: its direction, and how far to go along it."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.hessians import Hessians
from widemargin.solvers.linear.primal.risks import Probe, Risk

_LOOSEST_SOLVE = 0.1  # the share of the squared residual that may remain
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
    residual = -gradient
    search = factors.divide(outputs, residual)
    moves = design.scores(search)
    if exact.all():
        return Step(search, moves)

    step = Step(np.zeros_like(search), np.zeros_like(moves))
    size = risk.inner(residual, search)
    goal = size * np.clip(size / primal, 1e-8, _LOOSEST_SOLVE)
    passes = np.zeros(len(outputs), int)
    live = np.arange(len(outputs))
    while True:
        bent = risk.bend(outputs[live], moves)
        length = size / (risk.inner(bent, moves) + risk.inner(ridge[live] * search, search))
        length[~np.isfinite(length)] = 0.0
        for place, row in enumerate(live):
            step.direction[row] += length[place] * search[place]
            step.moves[row] += length[place] * moves[place]
        passes[live] += 1
        going = ~exact[live] & (length > 0)
        if not going.any() or passes.max() >= factors.patience(len(outputs)):
            break
        if monitor.seconds_left() <= 0:
            break
        residual -= length[:, None] * (design.correlate(bent) + ridge[live] * search)
        del bent, moves
        divided = factors.divide(outputs[live], residual)
        size, previous = risk.inner(residual, divided), size
        going &= (size > goal[live]) & (risk.inner(residual, residual) > enough[live])
        if not going.any():
            break
        search = (divided + (size / previous)[:, None] * search)[going]
        live, residual, size = live[going], residual[going], size[going]
        moves = design.scores(search)
    factors.charge(outputs, passes)
    return step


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
