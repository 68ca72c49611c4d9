"""Taking a problem apart by output or by row, and putting solutions together."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from widemargin.runtime.types import Index, issparse
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Certificate, Solution, Stop

_CHEAP_COPY = 1 << 19  # values


def outputs_of(
    problem: LinearProblem, effort: Effort, chosen: Index | list[int]
) -> tuple[LinearProblem, Effort]:
    """The problem of some outputs alone, with their share of the starting point."""
    targets = problem.targets[:, chosen]
    if targets.shape == problem.targets.shape:
        return problem, effort
    costs = problem.costs[:, chosen] if problem.costs.shape[1] > 1 else problem.costs
    return (
        dataclasses.replace(problem, targets=targets, costs=costs),
        dataclasses.replace(effort, start=start_of(effort.start, chosen)),
    )


def start_of(start: Solution | None, chosen: Index | list[int]) -> Solution | None:
    if start is None:
        return None
    coef, intercept = start.coef[chosen], start.intercept[chosen]
    return dataclasses.replace(start, coef=coef, intercept=intercept, state=None)


def without_idle_rows(problem: LinearProblem) -> LinearProblem:
    """Rows that cost nothing would still sway the centres and scales that solvers work with.

    Leaving them out takes a copy, so large data keeps them where they look like the other rows.
    """
    X, counted = problem.X, problem.costs.max(axis=1) > 0
    if counted.all():
        return problem
    if X.size > _CHEAP_COPY:
        rows = counted[:, None]
        entries = (X.data, counted.repeat(np.diff(X.indptr))) if issparse(X) else (X, rows)
        if _alike(*entries) and _alike(problem.targets, rows):
            return problem
    return dataclasses.replace(
        problem, X=X[counted], targets=problem.targets[counted], costs=problem.costs[counted]
    )


@np.errstate(over="ignore")
def _alike(values: np.ndarray, counted: np.ndarray) -> bool:
    """Whether no column's range is more than ten times that of its counted values."""
    low, high = values.min(axis=0), values.max(axis=0)
    least = values.min(axis=0, where=counted, initial=high.max())
    most = values.max(axis=0, where=counted, initial=low.min())
    whole, own = np.subtract([high, most], [low, least], dtype=np.float64)
    return bool(np.all(whole / 10 <= own))


def joined(parts: Sequence[Solution]) -> Solution:
    """One solution with the outputs of all, in order."""
    if len(parts) == 1:
        return parts[0]
    stops = {part.stop for part in parts}
    worst_first = (Stop.TIME_LIMIT, Stop.ITERATION_LIMIT, Stop.STALLED, Stop.CONVERGED)
    return Solution(
        np.vstack([part.coef for part in parts]),
        np.concatenate([part.intercept for part in parts]),
        Certificate.combined([part.certificate for part in parts]),
        max(part.iterations for part in parts),
        next(stop for stop in worst_first if stop in stops),
    )
