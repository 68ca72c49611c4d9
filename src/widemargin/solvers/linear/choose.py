"""Which solver a linear problem goes to, by its loss, its penalty and the shape of its data."""

import dataclasses
from collections.abc import Callable
from itertools import combinations

import numpy as np

from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import issparse
from widemargin.solvers.linear.coordinate import crammer_singer, hard_margin, l1, sparse_l2
from widemargin.solvers.linear.losses import KINKED, Loss
from widemargin.solvers.linear.parts import joined, start_of
from widemargin.solvers.linear.primal import newton, nonnegative, normal_equations, wide
from widemargin.solvers.linear.problem import ROUNDING_GAP, Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

Solver = Callable[[LinearProblem, Effort], Solution]

_SMALL = 100_000  # rows times features times outputs
_NARROW = 256  # features, up to which a Hessian costs little


def solver_for(problem: LinearProblem) -> Solver:
    rows, features = problem.X.shape
    if np.isinf(problem.costs).any():
        return hard_margin.solve
    if problem.nonnegative:
        return nonnegative.solve
    if problem.l1:
        return l1.solve
    if problem.loss is Loss.CRAMMER_SINGER:
        return crammer_singer.solve
    if issparse(problem.X):
        direct = problem.loss is Loss.SQUARED or _has_cheap_hessians(problem)
        return newton.solve if direct else sparse_l2.solve
    if rows <= wide.MOST_ROWS and features > max(1.5 * rows, _NARROW):
        return wide.solve
    return normal_equations.solve if normal_equations.suits(problem) else newton.solve


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    """Solve to `effort.tol`, and further where that costs next to nothing."""
    return _solve_towards(_goal(problem, effort.tol), problem, effort)


def solve_pairs(problem: LinearProblem, effort: Effort) -> Solution:
    """One-vs-one: an output for each pair of a one-vs-rest problem's, positive for the first."""
    members = (problem.targets > 0).T
    pairs = list(combinations(range(len(members)), 2))
    goal, monitors = _goal(problem, effort.tol), effort.monitor.split(len(pairs))
    # Each pair copies its rows, so K/2 pairs at once hold about one copy of the data.
    # Small pairs are mostly Python, which threads only slow down.
    large = 2 * problem.X.size / len(members) > _SMALL
    side_by_side = effort.threads if large and len(members) >= 2 * effort.threads else 1

    def one(place: int) -> Solution:
        first, second = pairs[place]
        rows = np.flatnonzero(members[first] | members[second])
        targets, costs = problem.targets[rows, first, None], problem.costs[rows]
        pair = dataclasses.replace(problem, X=problem.X[rows], targets=targets, costs=costs)
        share = dataclasses.replace(
            effort, monitor=monitors[place], start=start_of(effort.start, [place])
        )
        return dataclasses.replace(_solve_towards(goal, pair, share), state=None)

    return joined(parallel_map(one, range(len(pairs)), side_by_side))


def _has_cheap_hessians(problem: LinearProblem) -> bool:
    """Of sparse rows. A kink needs many more of them than a smooth loss does."""
    features, outputs = problem.X.shape[1], problem.targets.shape[1]
    are_smaller_than_data = outputs * features**2 <= problem.X.size
    return features <= _NARROW or (are_smaller_than_data and problem.loss not in KINKED)


def _small(problem: LinearProblem) -> bool:
    rows, features = problem.X.shape
    return bool(rows * features * problem.targets.shape[1] <= _SMALL)


def _goal(problem: LinearProblem, tol: float) -> float:
    """Ridge is expected to be exact; the error of its weights goes as the root of the gap."""
    if _small(problem):
        return min(tol, ROUNDING_GAP)
    if problem.loss is not Loss.SQUARED:
        return tol
    if issparse(problem.X):
        return min(tol, max(tol**2, ROUNDING_GAP))
    return min(tol, max(tol / 100 if problem.X.dtype == np.float32 else 0, ROUNDING_GAP))


def _solve_towards(goal: float, problem: LinearProblem, effort: Effort) -> Solution:
    solution = solver_for(problem)(problem, dataclasses.replace(effort, tol=goal))
    # With a tiny C, or tiny features, all that weights can gain is less than the goal.
    is_idle = not (problem.l1 or solution.coef.any(axis=1).all())
    if is_idle and ROUNDING_GAP < solution.certificate.gap <= goal:
        solution = solver_for(problem)(problem, dataclasses.replace(effort, tol=ROUNDING_GAP))
    if solution.certificate.converged or not solution.certificate.gap <= effort.tol:
        return solution
    certificate = dataclasses.replace(solution.certificate, converged=True)
    return dataclasses.replace(solution, certificate=certificate, stop=Stop.CONVERGED)
