"""Taking a problem apart by output, and putting solutions together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Certificate, Solution, Stop


def outputs_of(problem: LinearProblem, effort: Effort, chosen: Any) -> tuple[LinearProblem, Effort]:
    """The problem of some outputs alone, with their share of the starting point."""
    targets = problem.targets[:, chosen]
    if targets.shape == problem.targets.shape:
        return problem, effort
    costs = problem.costs[:, chosen] if problem.costs.shape[1] > 1 else problem.costs
    return (
        dataclasses.replace(problem, targets=targets, costs=costs),
        dataclasses.replace(effort, start=start_of(effort.start, chosen)),
    )


def start_of(start: Solution | None, chosen: Any) -> Solution | None:
    if start is None:
        return None
    coef, intercept = start.coef[chosen], start.intercept[chosen]
    return dataclasses.replace(start, coef=coef, intercept=intercept, state=None)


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
