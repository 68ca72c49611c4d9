"""Dual coordinate descent with shrinking, one row at a time (Hsieh and others 2008).

    maximise  sum_i dual_term_i(a_i) - |X'a|^2 / (2 l2),     with w = X'a / l2

It is the fastest way to solve a well-conditioned problem and a hopeless one otherwise, so
`proximal_newton` takes over when the duality gap stalls.

The intercept is the multiplier of a constraint on sum(a). It follows each change of a at a small
`rate`, and is corrected after every sweep: the method of multipliers. That allows a free
intercept, and spares a penalised one the stiffness of a feature that every row shares.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.solvers.linear import proximal_newton
from widemargin.solvers.linear.bracket import Bracket
from widemargin.solvers.linear.lines import SUMS, Lines, add, dot, shuffle
from widemargin.solvers.linear.envelopes import KINKED, Box, best_in_box
from widemargin.solvers.linear.quadratic_model import factorisation_cost
from widemargin.solvers.solution import Stop

_SMALL = 2e6  # a factorisation that costs less than this is the better start
_SLICE_ENTRIES = 1 << 25


class Coupling(NamedTuple):
    """How the weights follow the dual point."""

    stiffness: np.ndarray  # the change of a row's score per unit of its own dual
    inverse_l2: float
    rate: float
    intercept_l2: float


class Descent:
    """The loop around the sweeps. Subclasses say what a sweep is."""

    def __init__(self, bracket: Bracket, squared_norms: np.ndarray, duals: np.ndarray) -> None:
        self.bracket, self.duals = bracket, duals
        stiffness = squared_norms / bracket.problem.l2
        rate = bracket.design.ones / (bracket.l2[-1] + 20 / (np.median(stiffness) or 1.0))
        self.coupling = Coupling(stiffness + rate, 1 / bracket.problem.l2, rate, bracket.l2[-1])
        self.weights = bracket.design.correlations(duals) / bracket.problem.l2
        self.weights[:, -1] = bracket.weights[:, -1]

    def select(self, scores: np.ndarray) -> None:
        """Choose what to sweep, given exact scores."""
        raise NotImplementedError

    def sweep(self, goal: float, sweeps: int, budget: int) -> tuple[int, int, float]:
        """Until the estimated gap is `goal`. Returns sweeps made, entries read, and that gap."""
        raise NotImplementedError

    def run(self) -> Stop:
        bracket, design = self.bracket, self.bracket.design
        newton = factorisation_cost(design.shape[0], self.weights.size)
        one_pass = design.entries * len(self.weights)
        # What may be spent on dividing the gap by ten: about the cost of solving by Newton.
        steps = 30 if bracket.problem.loss in KINKED else 5
        patience = steps * min(newton, 10 * one_pass) if newton > _SMALL else 0
        spent, milestone, scores = 0, 1.0, design.scores(self.weights)
        while (stop := bracket.verdict()) is None:
            if spent >= patience:
                return proximal_newton.minimise(bracket, self.duals)
            self.select(scores)
            estimate, allowance = math.inf, spent + max(patience / 4, one_pass)
            goal = max(0.5 * bracket.effort.tol, 0.01 * bracket.gap)
            while estimate > goal and spent < allowance and not bracket.verdict():
                budget = int(min(_SLICE_ENTRIES, allowance - spent)) + 1
                sweeps, entries, estimate = self.sweep(goal, bracket.iterations_left(), budget)
                bracket.iterations += sweeps
                spent += entries
            scores = design.scores(self.weights)
            bracket.offer_model(self.weights, scores)
            bracket.offer_duals(self.duals)
            spent += one_pass
            if bracket.gap < milestone / 10:
                spent, milestone = 0, bracket.gap
        return stop


class BoxDescent(Descent):
    """For the hinge, the epsilon-insensitive loss and their squares."""

    def __init__(self, bracket: Bracket, squared_norms: np.ndarray) -> None:
        self.box = Box.of(bracket)
        super().__init__(
            bracket, squared_norms, bracket.first_duals.clip(self.box.low, self.box.high)
        )

    def select(self, scores: np.ndarray) -> None:
        self.rows = np.flatnonzero(self.box.low < self.box.high)
        self.reach = math.inf

    def sweep(self, goal: float, sweeps: int, budget: int) -> tuple[int, int, float]:
        bracket = self.bracket
        made, entries, gap, active, self.reach = _sweep_rows(
            bracket.design.lines, self.box, self.coupling, self.rows, self.reach, goal,
            sweeps, budget, bracket.seed, self.duals[0], self.weights[0],
        )  # fmt: skip
        self.rows = self.rows[:active]
        return made, entries, gap


@jit(fastmath=SUMS)
def _sweep_rows(
    lines: Lines,
    box: Box,
    coupling: Coupling,
    rows: np.ndarray,
    reach: float,
    goal: float,
    sweeps: int,
    budget: int,
    seed: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int, float, int, float]:
    """A row is dropped if it would stay put even were its score off by `reach` either way."""
    active, made, entries, gap = len(rows), 0, 0, np.inf
    intercept, total, value = weights[-1], duals.sum(), 0.0
    for row in range(len(duals)):
        value += duals[row] * box.targets[row] - box.epsilon * abs(duals[row])
    while made < sweeps and entries < budget and gap > goal:
        shuffle(rows, active, seed)
        kept, gap, squares, moved = 0, 0.0, 0.0, 0
        for slot in range(active):
            row = rows[slot]
            old, stiffness = duals[row], coupling.stiffness[row]
            score = dot(lines, row, weights) + intercept
            entries += np.int64(lines.stops[row] - lines.starts[row]) + 8
            new = best_in_box(box, row, score, old, stiffness)
            if new != old:
                add(lines, row, (new - old) * coupling.inverse_l2, weights)
                duals[row] = new
                intercept += coupling.rate * (new - old)
                total += new - old
                value += (new - old) * box.targets[row] - box.epsilon * (abs(new) - abs(old))
                violation = abs(new - old) * (stiffness + box.softness[row])
                squares += violation**2
                moved += 1
                if box.softness[row] > 0:
                    gap += violation**2 / (2 * box.softness[row])
                else:
                    gap += violation * min(box.high[row] - box.low[row], max(abs(old), abs(new)))
            elif (
                best_in_box(box, row, score - reach, old, stiffness) == old
                and best_in_box(box, row, score + reach, old, stiffness) == old
            ):
                continue
            rows[kept] = row
            kept += 1
        intercept += coupling.rate * (total - coupling.intercept_l2 * intercept)
        gap = 2 * gap / value if value > 0 else 0.0  # the optimum is at least half of `value`
        active, reach, made = kept, np.sqrt(squares / max(moved, 1)), made + 1
    weights[-1] = intercept
    return made, entries, gap, active, reach
