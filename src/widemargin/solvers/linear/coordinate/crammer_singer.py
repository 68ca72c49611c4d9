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

from widemargin.runtime import simd
from widemargin.runtime.jit import jit
from widemargin.runtime.types import Arrays
from widemargin.solvers.linear.coordinate.bounds import Bounds, solve_outputs
from widemargin.solvers.linear.coordinate.dual_descent import (
    ROW_COST,
    SETTLED,
    Budget,
    Coupling,
    Descent,
    Schedule,
    next_row,
    plan_sweep,
)
from widemargin.solvers.linear.coordinate.envelopes import project
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.coordinate.lines import SUMS, Lines, add, dot, length
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution

_CACHE_LINE = 64


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    design = LineDesign.of_rows(problem, effort.threads)
    return solve_outputs(lambda bounds: _ClassDescent(bounds).run(), design, problem, effort)


class _ActiveClasses(NamedTuple):
    """Row i is swept over `classes[i, :counts[i]]`: its own, then others in increasing order."""

    classes: np.ndarray
    counts: np.ndarray


class _ClassDescent(Descent):
    """Sweeps work on a `table` of the weights: by class for dense rows, and by feature for sparse.

    Sparse sweeps wait on memory, so there one cache line serves many classes, in float32 if safe.
    """

    def __init__(self, bounds: Bounds) -> None:
        self.own = bounds.targets > 0
        duals = np.where(self.own, 0, np.minimum(bounds.first_duals, 0))
        duals -= self.own * duals.sum(axis=0)
        mass = duals.max(axis=0)
        duals *= np.minimum(1, bounds.costs / np.where(mass > 0, mass, 1))
        super().__init__(bounds, bounds.design.squared_norms(), np.asfortranarray(duals))

    def unsettled(self, scores: np.ndarray) -> np.ndarray:
        raised, used = scores + ~self.own, self.duals != 0
        level = np.min(raised, axis=0, where=used | self.own & ~used.any(axis=0), initial=math.inf)
        chosen = used | self.own | (raised >= level - self.reach)
        rank = np.ascontiguousarray((2 - self.own - chosen.astype(np.int8)).T)
        classes = np.argsort(rank, axis=1, kind="stable").astype(np.int32)
        self.active = _ActiveClasses(classes, chosen.sum(axis=0))
        self.table = self.weights
        if self.bounds.design.lines.indices is not None:
            single = self.bounds.effort.tol >= 1e-6 and 1e-9 < self.coupling.stiffness.max() < 1e9
            self.table = _by_feature(self.weights, np.dtype(np.float32 if single else np.float64))
        return (self.active.counts > 1) & (self.bounds.costs[0] > 0)

    def sweep(self, schedule: Schedule, limits: Budget) -> Budget:
        lines, state = self.bounds.design.lines, (self.duals.T, self.table, self.intercepts)
        costs = self.bounds.costs[0]
        size = len(state[2])
        work = *np.zeros((3, size)), np.zeros(size + _CACHE_LINE, state[1].dtype)
        given = lines, costs, self.coupling, self.active, schedule, limits
        return _sweep_classes(*given, state, work)


def _by_feature(weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The transpose, with each row padded to whole cache lines."""
    classes, features = weights.shape
    width = classes + -classes % (_CACHE_LINE // dtype.itemsize)
    table = simd.aligned_empty(features * width, dtype).reshape(features, width)
    table[:, :classes], table[:, classes:] = weights.T, 0
    return table


@jit(inline=True, fastmath=SUMS)
def _score(
    lines: Lines,
    indices: np.ndarray | None,
    row: int,
    classes: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out[k]` to the row's product with the weights of class k, for `classes` at least."""
    if indices is None:
        for k in classes:
            out[k] = dot(lines, row, table[k])
        return
    width, lanes, done = table.shape[1], simd.lane_count(simd.zeros(table, _CACHE_LINE)), -1
    for k in classes:
        first = k - k % lanes
        if first == done or (done >= 0 and first == classes[0] - classes[0] % lanes):
            continue
        total, done = simd.zeros(table, _CACHE_LINE), first
        for entry in range(lines.starts[row], lines.stops[row]):
            block = simd.load(table, np.int64(indices[entry]) * width + first, _CACHE_LINE)
            total = total + block * lines.values[entry]
        simd.store(out, first, total)


@jit(inline=True, fastmath=SUMS)
def _move(
    lines: Lines,
    indices: np.ndarray | None,
    row: int,
    classes: np.ndarray,
    table: np.ndarray,
    by: np.ndarray,
) -> None:
    """Add `by[k]` times the row to the weights of class k. It is zero outside `classes`."""
    if indices is None:
        for k in classes:
            if by[k] != 0:
                add(lines, row, by[k], table[k])
        return
    width = table.shape[1]
    for k in classes:
        if by[k] == 0:
            continue
        nothing = simd.zeros(table, _CACHE_LINE)
        first = k - k % simd.lane_count(nothing)
        factors = simd.load(by, first, _CACHE_LINE)
        simd.store(by, first, nothing)
        for entry in range(lines.starts[row], lines.stops[row]):
            place = np.int64(indices[entry]) * width + first
            block = simd.load(table, place, _CACHE_LINE)
            simd.store(table, place, block + factors * lines.values[entry])


@jit(fastmath=SUMS)
def _sweep_classes(
    lines: Lines,
    costs: np.ndarray,
    coupling: Coupling,
    active: _ActiveClasses,
    schedule: Schedule,
    limits: Budget,
    state: Arrays,
    work: Arrays,
) -> Budget:
    """`duals` is (n, K). An unused class is dropped from a row once it is `reach` behind."""
    duals, table, intercepts = state
    made, spent, value, size = 0, 0, 0.0, len(intercepts)
    point, raised, totals, by_class = work  # all zeros
    for row in range(len(costs)):
        for k in range(size):
            totals[k] += duals[row, k]
            value += max(duals[row, k], 0.0)
    while True:
        while schedule.counts[1]:
            if spent >= limits.cost:
                return Budget(made, spent, np.inf)
            row, reach = next_row(schedule, lines), schedule.reach[0]
            count, cost = active.counts[row], costs[row]
            classes = active.classes[row, :count]
            step = min(1 / coupling.stiffness[row], 1e6 * cost)  # an empty row has no stiffness
            spent += count * (length(lines, row) + ROW_COST)
            _score(lines, lines.indices, row, classes, table, by_class)
            top, slack = -np.inf, 0.0
            for m, k in enumerate(classes):
                raised[m] = by_class[k] + intercepts[k] + (m > 0)
                point[m] = duals[row, k] - step * (raised[m] - raised[0])
                top = max(top, raised[m])
            project(point, count, 0, cost)
            value += point[0] - duals[row, classes[0]]
            level = raised[0] if point[0] < cost else np.inf
            by_class[:] = 0
            for m, k in enumerate(classes):
                slack += (cost * (m == 0) - duals[row, k]) * (top - raised[m])
                move, duals[row, k] = point[m] - duals[row, k], point[m]
                by_class[k] = move * coupling.inverse_l2
                intercepts[k] += coupling.rate * move
                totals[k] += move
                if point[m] < 0:
                    level = min(level, raised[m])
            _move(lines, lines.indices, row, classes, table, by_class)
            kept = 1
            for m in range(1, count):
                if point[m] < 0 or raised[m] >= level - reach:
                    classes[kept] = classes[m]
                    kept += 1
            at_corner = (
                kept == 2 and point[0] == cost and raised[0] < level - reach and top == level
            )
            active.counts[row], schedule.slack[row] = kept, slack
            schedule.violation[row] = SETTLED if kept == 1 or at_corner else top - level
        for k in range(size):
            intercepts[k] += coupling.rate * (totals[k] - coupling.intercept_l2 * intercepts[k])
        made, spent = made + 1, spent + 2 * schedule.counts[0] + ROW_COST
        gap = plan_sweep(schedule, value)
        if made >= limits.sweeps or not gap > limits.gap:
            return Budget(made, spent, gap)
