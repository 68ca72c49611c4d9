"""The multiclass hinge of Crammer and Singer (2001), dense or sparse:

    minimise  l2/2 sum_k |w_k|^2 + sum_i costs_i max_k (f_ik + [k != y_i] - f_iy)

In the dual, each row has K coefficients that sum to zero: its own class's is at most its cost, and
the others are at most zero. A sweep solves for one row at a time by a projection (Keerthi and
others 2008), over the few classes that compete for it. `dual_descent` runs the sweeps until the
relative duality gap is `tol`, or hands over to Newton's method. The intercept is never free.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.solvers.linear.bracket import Bracket, solve_outputs
from widemargin.solvers.linear.lines import SUMS, Design, Lines, add, dot, shuffle
from widemargin.solvers.linear.dual_descent import Coupling, Descent
from widemargin.solvers.linear.envelopes import project
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    design = Design.of_rows(problem, effort.threads)
    return solve_outputs(lambda bracket: _RowDescent(bracket).run(), design, problem, effort)


class _Rivals(NamedTuple):
    """Row i is swept over `classes[i, :counts[i]]`, of which the first is its own."""

    classes: np.ndarray
    counts: np.ndarray


class _RowDescent(Descent):
    def __init__(self, bracket: Bracket) -> None:
        self.own = bracket.targets > 0
        duals = np.where(self.own, 0, np.minimum(bracket.first_duals, 0))
        duals -= self.own * duals.sum(axis=0)
        mass = duals.max(axis=0)
        duals *= np.minimum(1, bracket.costs / np.where(mass > 0, mass, 1))
        super().__init__(bracket, bracket.design.squared_norms(), duals)

    def select(self, scores: np.ndarray) -> None:
        raised = scores + ~self.own
        used = self.duals != 0
        level = np.min(
            raised, axis=0, where=used | (self.own & ~used.any(axis=0)), initial=math.inf
        )
        chosen = used | self.own | (raised >= level - self.bracket.gap)
        rank = np.ascontiguousarray((2 - self.own - chosen.astype(np.int8)).T)
        classes = np.argsort(rank, axis=1, kind="stable").astype(np.int32)
        self.rivals = _Rivals(classes, chosen.sum(axis=0))
        self.rows = np.flatnonzero((self.rivals.counts > 1) & (self.bracket.costs[0] > 0))
        self.reach = math.inf

    def sweep(self, goal: float, sweeps: int, budget: int) -> tuple[int, int, float]:
        bracket = self.bracket
        made, entries, gap, self.reach = _sweep_classes(
            bracket.design.lines, bracket.costs[0], self.coupling, self.rows, self.rivals,
            self.reach, goal, sweeps, budget, bracket.seed, self.duals, self.weights,
        )  # fmt: skip
        return made, entries, gap


@jit(fastmath=SUMS)
def _sweep_classes(
    lines: Lines,
    costs: np.ndarray,
    coupling: Coupling,
    rows: np.ndarray,
    rivals: _Rivals,
    reach: float,
    goal: float,
    sweeps: int,
    budget: int,
    seed: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int, float, float]:
    """A class is dropped from a row if it is unused, and more than `reach` short of competing."""
    made, entries, gap, value = 0, 0, np.inf, 0.0
    point, raised, totals = np.empty(len(duals)), np.empty(len(duals)), np.empty(len(duals))
    for k in range(len(duals)):
        totals[k] = duals[k].sum()
    for row in range(len(costs)):
        value += duals[rivals.classes[row, 0], row]
    while made < sweeps and entries < budget and gap > goal:
        shuffle(rows, len(rows), seed)
        gap, squares, visited = 0.0, 0.0, 0
        for row in rows:
            classes, count, cost = rivals.classes[row], rivals.counts[row], costs[row]
            if count == 1:
                continue
            step = min(1 / coupling.stiffness[row], 1e6 * cost)
            top, slack = -np.inf, 0.0
            for m in range(count):
                k = classes[m]
                raised[m] = dot(lines, row, weights[k]) + weights[k, -1] + (m > 0)
                point[m] = duals[k, row] - step * (raised[m] - raised[0])
                top = max(top, raised[m])
            entries += count * (np.int64(lines.stops[row] - lines.starts[row]) + 8)
            project(point, count, 0, cost)
            value += point[0] - duals[classes[0], row]
            level = raised[0] if point[0] < cost else np.inf
            for m in range(count):
                k = classes[m]
                slack += (cost * (m == 0) - duals[k, row]) * (top - raised[m])
                move = point[m] - duals[k, row]
                if move != 0:
                    add(lines, row, move * coupling.inverse_l2, weights[k])
                    weights[k, -1] += coupling.rate * move
                    totals[k] += move
                    duals[k, row] = point[m]
                if point[m] < 0:
                    level = min(level, raised[m])
            kept = 1
            for m in range(1, count):
                if point[m] < 0 or raised[m] >= level - reach:
                    classes[kept] = classes[m]
                    kept += 1
            rivals.counts[row] = kept
            gap += slack
            squares += (top - level) ** 2
            visited += 1
        for k in range(len(duals)):
            weights[k, -1] += coupling.rate * (totals[k] - coupling.intercept_l2 * weights[k, -1])
        gap = 2 * gap / value if value > 0 else 0.0  # the optimum is at least half of `value`
        reach, made, entries = np.sqrt(squares / max(visited, 1)), made + 1, entries + len(rows)
    return made, entries, gap, reach
