"""Dual coordinate descent, one row at a time (Hsieh and others 2008).

    maximise  sum_i dual_term_i(a_i) - |X'a|^2 / (2 l2),     with w = X'a / l2

It is the fastest way to solve a well-conditioned problem and a hopeless one otherwise, so
`proximal_newton` takes over when the duality gap stalls.

Rows that have settled at a bound are dropped until the gap is next measured. The others are visited
in proportion to how far they last were from optimal, since a few slow rows hold most of the gap.

The intercept is the multiplier of a constraint on sum(a). It follows each change of a at a small
`rate`, and is corrected after every sweep: the method of multipliers. That allows a free
intercept, and spares a penalised one the stiffness of a feature that every row shares.
"""

import abc
import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.types import Arrays
from widemargin.solvers.linear.coordinate import proximal_newton
from widemargin.solvers.linear.coordinate.bounds import Bounds
from widemargin.solvers.linear.coordinate.envelopes import Box, best_in_box
from widemargin.solvers.linear.coordinate.lines import (
    SUMS,
    Lines,
    add,
    dot,
    length,
    prefetch,
    shuffle,
)
from widemargin.solvers.linear.coordinate.quadratic_model import factorisation_cost
from widemargin.solvers.linear.losses import KINKED
from widemargin.solvers.solution import Stop

ROW_COST = 16  # of a visit, beside the row's entries
SETTLED = -1.0
_SMALL = 2e6  # a factorisation that costs less than this is the better start
_SLICE_ENTRIES = 1 << 25
_SLOWEST_PACE = 0.05


class Coupling(NamedTuple):
    """How the weights follow the dual point."""

    stiffness: np.ndarray  # the change of a row's score per unit of its own dual
    inverse_l2: float
    rate: float
    intercept_l2: float


class Schedule(NamedTuple):
    """Which rows to visit. A visit notes the row's `violation`, or `SETTLED`, and its `slack`."""

    rows: np.ndarray  # the first `counts[0]` are not settled
    due: np.ndarray  # the first `counts[1]` are still to come in this sweep
    counts: np.ndarray
    credit: np.ndarray
    violation: np.ndarray  # in units of score
    slack: np.ndarray  # the row's share of the duality gap
    reach: np.ndarray  # one number: the typical violation, or how far scores may yet move
    seed: np.ndarray


class Budget(NamedTuple):
    """Sweeps, their cost in entries, and the estimated gap: as limits, or as what came of them."""

    sweeps: int
    cost: int
    gap: float


@jit(inline=True)
def next_row(schedule: Schedule, lines: Lines) -> int:
    schedule.counts[1] -= 1
    after = schedule.due[max(schedule.counts[1] - 1, 0)]
    prefetch(lines.values, lines.indices, lines.starts[after], lines.stops[after])
    return schedule.due[schedule.counts[1]]


@jit(internal=True)
def plan_sweep(schedule: Schedule, linear_terms: float) -> float:
    """Returns the estimated relative gap: the optimum is at least half of `linear_terms`."""
    kept, visits, violators, squares, slack = 0, 0, 0, 0.0, 0.0
    for slot in range(schedule.counts[0]):
        row = schedule.rows[slot]
        violation = schedule.violation[row]
        if violation == SETTLED:
            continue
        schedule.rows[kept] = row
        kept += 1
        violators += violation > 0
        squares += violation**2
        slack += schedule.slack[row]
        pace = _SLOWEST_PACE + violation / schedule.reach[0]
        schedule.credit[row] += pace if pace < 1 and schedule.reach[0] < np.inf else 1.0
        if schedule.credit[row] >= 1:
            schedule.credit[row] -= 1
            schedule.due[visits] = row
            visits += 1
    shuffle(schedule.due, visits, schedule.seed)
    schedule.counts[0], schedule.counts[1] = kept, visits
    schedule.reach[0] = math.sqrt(squares / max(violators, 1))
    return 2 * slack / linear_terms if linear_terms > 0 else 0.0


class Descent(abc.ABC):
    """The loop around the sweeps. Subclasses say what a sweep is."""

    def __init__(self, bounds: Bounds, squared_norms: np.ndarray, duals: np.ndarray) -> None:
        self.bounds, self.duals = bounds, duals
        stiffness = squared_norms / bounds.problem.l2
        rate = bounds.design.ones / (bounds.l2[-1] + 20 / (np.median(stiffness) or 1.0))
        self.coupling = Coupling(stiffness + rate, 1 / bounds.problem.l2, rate, bounds.l2[-1])
        self.intercepts = bounds.weights[:, -1].copy()
        self.reach = np.array([math.inf])

    @abc.abstractmethod
    def unsettled(self, scores: np.ndarray) -> np.ndarray:
        """Prepare to sweep from `self.weights`, and say which rows may move."""

    @abc.abstractmethod
    def sweep(self, schedule: Schedule, limits: Budget) -> Budget:
        """Go on until any of the limits is met."""

    def run(self) -> Stop:
        bounds, design = self.bounds, self.bounds.design
        newton = factorisation_cost(design.shape[0], bounds.weights.size)
        one_pass = (design.entries + ROW_COST * design.shape[0]) * len(self.duals)
        # What may be spent on dividing the gap by ten, for Newton not to be the cheaper.
        steps = 30 if bounds.problem.loss in KINKED else 5
        patience = steps * min(newton / 5, 10 * one_pass) if newton > _SMALL else 0
        spent, milestone, scores = 0, 1.0, self._measure()
        while (stop := bounds.stop_reason()) is None:
            if spent >= patience:
                return proximal_newton.minimise(bounds, bounds.duals)
            schedule = self._schedule(self.unsettled(scores))
            estimate, allowance = math.inf, spent + max(patience / 4, one_pass)
            goal = max(0.7 * bounds.effort.tol, 0.003 * bounds.gap)
            while estimate > goal and spent < allowance and not bounds.stop_reason():
                budget = int(min(_SLICE_ENTRIES, allowance - spent)) + 1
                done = self.sweep(schedule, Budget(bounds.iterations_left(), budget, goal))
                bounds.iterations += done.sweeps
                spent, estimate = spent + done.cost, done.gap
            scores = self._measure()
            spent += one_pass
            if bounds.gap < milestone / 10:
                spent, milestone = 0, bounds.gap
        return stop

    def _schedule(self, unsettled: np.ndarray) -> Schedule:
        """Its first sweep visits every row that may move."""
        rows, seed = np.flatnonzero(unsettled), self.bounds.seed
        due = np.random.default_rng(seed).permutation(rows)
        credit, violation, slack = np.zeros((3, len(unsettled)))
        return Schedule(
            rows, due, np.full(2, len(rows)), credit, violation, slack, self.reach, seed
        )

    def _measure(self) -> np.ndarray:
        """Rebuild the weights from the dual point, offer both, and return the scores."""
        bounds, design = self.bounds, self.bounds.design
        if not self.duals.any():
            self.weights = np.zeros(bounds.weights.shape)
            return np.zeros(self.duals.shape) + self.intercepts[:, None]
        self.weights = design.correlations(self.duals)
        bounds.offer_duals(self.duals, self.weights)
        self.weights *= self.coupling.inverse_l2
        self.weights[:, -1] = self.intercepts
        scores = design.scores(self.weights)
        bounds.offer_model(self.weights, scores)
        return scores


class BoxDescent(Descent):
    """For the hinge, the epsilon-insensitive loss and their squares."""

    def __init__(self, bounds: Bounds, squared_norms: np.ndarray) -> None:
        self.box = Box.of(bounds)
        super().__init__(
            bounds, squared_norms, bounds.first_duals.clip(self.box.low, self.box.high)
        )
        if bounds.effort.start is None:  # at the best constant, most of a large class never moves
            costs = np.where(bounds.costs < math.inf, bounds.costs, 1.0)[0]
            mean = costs @ bounds.targets[0] / (costs.sum() + bounds.l2[-1] / 2)
            self.intercepts[0] = bounds.design.ones * mean

    def unsettled(self, scores: np.ndarray) -> np.ndarray:
        moving = np.empty(scores.shape[1], np.bool_)
        _mark_moving(self.box, scores[0], self.duals[0], self.reach[0], moving)
        return moving

    def sweep(self, schedule: Schedule, limits: Budget) -> Budget:
        lines, state = self.bounds.design.lines, (self.duals[0], self.weights[0], self.intercepts)
        return _sweep_rows(lines, self.box, self.coupling, schedule, limits, state)


@jit(inline=True)
def _is_settled(box: Box, row: int, score: float, dual: float, reach: float) -> bool:
    """Whether a row would stay put even were its score off by `reach` either way."""
    if best_in_box(box, row, score - reach, dual, 1.0) != dual:
        return False
    return best_in_box(box, row, score + reach, dual, 1.0) == dual


@jit
def _mark_moving(
    box: Box, scores: np.ndarray, duals: np.ndarray, reach: float, moving: np.ndarray
) -> None:
    for row in range(len(scores)):
        moving[row] = not _is_settled(box, row, scores[row], duals[row], reach)


@jit(fastmath=SUMS)
def _sweep_rows(
    lines: Lines, box: Box, coupling: Coupling, schedule: Schedule, limits: Budget, state: Arrays
) -> Budget:
    duals, weights, intercepts = state
    made, cost, total, value = 0, 0, 0.0, 0.0
    for row in range(len(duals)):
        total += duals[row]
        value += duals[row] * box.targets[row] - box.epsilon * abs(duals[row])
    while True:
        while schedule.counts[1]:
            if cost >= limits.cost:
                return Budget(made, cost, np.inf)
            row, reach = next_row(schedule, lines), schedule.reach[0]
            old, stiffness, softness = duals[row], coupling.stiffness[row], box.softness[row]
            score = dot(lines, row, weights) + intercepts[0]
            new = duals[row] = best_in_box(box, row, score, old, stiffness)
            cost += length(lines, row) + ROW_COST
            if new == old:
                schedule.violation[row] = (
                    SETTLED if _is_settled(box, row, score, old, reach) else 0.0
                )
                schedule.slack[row] = 0.0
                continue
            add(lines, row, (new - old) * coupling.inverse_l2, weights)
            intercepts[0] += coupling.rate * (new - old)
            total += new - old
            value += (new - old) * box.targets[row] - box.epsilon * (abs(new) - abs(old))
            violation = schedule.violation[row] = abs(new - old) * (stiffness + softness)
            if softness > 0:
                schedule.slack[row] = violation**2 / (2 * softness)
            else:
                room = (box.high[row] if new > old else box.low[row]) - old
                schedule.slack[row] = violation * (abs(room) if abs(room) < np.inf else abs(new))
        intercepts[0] += coupling.rate * (total - coupling.intercept_l2 * intercepts[0])
        made, cost = made + 1, cost + 2 * schedule.counts[0] + ROW_COST
        gap = plan_sweep(schedule, value)
        if made >= limits.sweeps or not gap > limits.gap:
            return Budget(made, cost, gap)
