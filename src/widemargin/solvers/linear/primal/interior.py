"""An interior-point method for one output, for when Newton's method on the pieces crawls.

That happens where the penalty is very weak, as on unscaled data: the problem is nearly a linear
program, and each Newton step finds one more active row. This method takes a few dozen steps
whatever the scale, though each costs a whole Hessian. So it works on the rows nearest to a kink,
holds the others on their side, and takes in more rows until none has crossed.

A row has one side, or two in regression, with sign s and excess e = s (y - f) - epsilon. With z the
dual variable over the cost, R the penalty, and q = 1/2 for a squared loss and 0 otherwise:

    R w = X' (costs s z),   e - q z + u - v = 0,   u z = v (1 - z) = mu -> 0

A squared loss has no upper bound on z, and no v. Mehrotra's predictor and corrector; see Ferris and
Munson, "Interior-point methods for massive support vector machines" (2002).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.solvers.linear import losses
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.numerics import lapack

_ROWS_PER_WEIGHT = 6
_FEWEST_ROWS = 2000
_MOST_STEPS = 80


class Point(NamedTuple):
    weights: np.ndarray
    duals: np.ndarray


class _Sides(NamedTuple):
    """(sides, rows) arrays, with e = offsets - signs f."""

    signs: np.ndarray
    offsets: np.ndarray
    costs: np.ndarray


def solve(
    problem: LinearProblem,
    design: Design,
    scores: np.ndarray,
    aim: float,
    go_on: Callable[[], bool],
    leave: int = 0,
) -> Point | None:
    """Start from a rough model's `scores`, and go on until at most `leave` rows have crossed.

    None if `go_on`, which is asked at each step, ends the search.
    """
    y, costs = problem.targets[:, 0], problem.costs[:, 0]
    regression = problem.loss in losses.REGRESSION
    signs = np.outer([1.0, -1.0], np.ones(len(y))) if regression else y[None]
    offsets = signs * y - (problem.epsilon if regression else 0.0)
    squared = problem.loss not in losses.PIECEWISE_LINEAR
    excess = offsets - signs * scores
    beyond, distance = excess > 0, np.abs(excess).min(axis=0)
    held = costs * np.sum(signs * beyond, axis=0)
    chosen = beyond.any(axis=0) & (costs > 0) if squared else np.zeros(len(y), bool)
    crossed, more = chosen, max(_ROWS_PER_WEIGHT * design.width, _FEWEST_ROWS)
    if len(y) < 2 * more:  # one round on all rows costs less than two on most
        more = len(y)
    while True:
        waiting = np.flatnonzero(~chosen & (costs > 0))
        chosen[waiting[np.lexsort((distance[waiting], ~crossed[waiting]))[:more]]] = True
        rows = np.flatnonzero(chosen)
        duals = np.where(chosen, 0.0, held)
        sides = _Sides(signs[:, rows], offsets[:, rows], costs[None, rows])
        rest = (
            design.correlate(duals[None])[0],
            float(np.sum((costs * beyond * offsets)[:, ~chosen])),
        )
        point = _follow_path(design.subset(rows), sides, squared, *rest, aim, go_on)
        if point is None:
            return None
        duals[rows] = point.duals
        excess = offsets - signs * design.scores(point.weights[None])
        crossed = np.any((excess > 0) != beyond, axis=0) & ~chosen & (costs > 0)
        if crossed.sum() <= leave:
            return Point(point.weights, duals)
        if crossed.sum() < len(rows):  # the model is sane, and better than the one we were given
            distance = np.minimum(distance, np.abs(excess).min(axis=0))
        more = int(np.clip(3 * crossed.sum(), len(rows) // 3, len(rows)))


@np.errstate(all="ignore")
def _follow_path(
    design: Design,
    sides: _Sides,
    squared: bool,
    pull: np.ndarray,
    constant: float,
    aim: float,
    go_on: Callable[[], bool],
) -> Point | None:
    """The rows that are held add `constant - pull'w` to the objective."""
    signs, offsets, costs = sides
    softness = 0.5 if squared else 0.0
    weights = np.zeros(design.width)
    size = float(np.abs(offsets).mean()) or 1.0
    # Each bound's room (z, then 1 - z), which moves with `along` times z, and its multiplier.
    along = np.array([1.0] if squared else [1.0, -1.0])[:, None, None]
    room = np.full((len(along), *signs.shape), size if squared else 0.5)
    price = np.maximum(-along * offsets, 0) + size
    best, least, idle = Point(weights, np.zeros(design.rows)), np.inf, 0
    for _ in range(_MOST_STEPS):
        z = room[0]
        duals = np.sum(costs * signs * z, axis=0)
        excess = offsets - signs * design.scores(weights[None])
        gradient = design.penalty * weights - pull - design.correlate(duals[None])[0]
        risk = np.sum(costs * np.maximum(excess, 0) ** (2 if squared else 1))
        primal = risk + constant + (design.penalty * weights / 2 - pull) @ weights
        gap = risk - np.sum(costs * z * (excess - softness * z / 2))
        gap += gradient @ gradient / (2 * design.penalty[0])
        centre = np.sum(costs * room * price)
        idle += 1 if centre < 0.01 * least else 0  # rounding error has taken over
        if gap < least:
            best, least, idle = Point(weights, duals), gap, 0
        if primal < 0:  # no true objective is, so rows have crossed
            return Point(weights, duals)
        if gap <= aim * primal or idle > 2 or not np.isfinite(gap):
            break
        if not go_on():
            return None

        give = 1 / (softness + np.sum(price / room, axis=0))
        hessian = np.diag(design.penalty)
        design.add_gram(hessian, np.arange(design.rows), np.sum(costs * give, axis=0), tasks=4)
        if (factor := lapack.jittered_factor(hessian)[0]) is None:
            break
        goal = np.zeros_like(room)
        for corrector in (False, True):
            push = excess - softness * z + np.sum(along * goal / room, axis=0)
            right = design.correlate(np.sum(costs * signs * give * push, axis=0)[None]) - gradient
            step = lapack.solve(factor, right)
            to_room = along * give * (push - signs * design.scores(step))
            to_price = (goal - price * to_room) / room - price
            length = 1 / max(1.0, np.max(-to_room / room) / 0.99, np.max(-to_price / price) / 0.99)
            if not corrector:
                reached = np.sum(costs * (room + length * to_room) * (price + length * to_price))
                mu = (reached / centre) ** 3 * centre / np.broadcast_to(costs, room.shape).sum()
                goal = mu - length * to_room * to_price
        weights = weights + length * step[0]
        room, price = room + length * to_room, price + length * to_price
    return best
