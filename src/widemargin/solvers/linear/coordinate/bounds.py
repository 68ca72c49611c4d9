"""The bookkeeping of solvers that work on a `LineDesign`: best bounds so far, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import log_progress
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.parts import joined, outputs_of
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Certificate, Solution, Stop


class DualState(NamedTuple):
    """What a warm start needs beside the weights."""

    duals: np.ndarray  # (K, n)


class Bounds:
    """One output's problem, or a joint one, with its best model and its best dual point.

    `l2` and `l1` hold the penalty of each weight, the intercept's last. Solvers `offer` what they
    have, and go on until there is a `stop_reason`.
    """

    def __init__(self, design: LineDesign, problem: LinearProblem, effort: Effort) -> None:
        self.design, self.problem, self.effort = design, problem, effort
        self.targets = np.ascontiguousarray(problem.targets.T, dtype=np.float64)
        self.costs = np.ascontiguousarray(problem.costs.T, dtype=np.float64)
        self.free = problem.intercept is Intercept.FREE
        self.l2, self.l1 = (np.full(design.shape[1], float(p)) for p in (problem.l2, problem.l1))
        if problem.intercept is not Intercept.NONE:
            self.l2[-1] *= 0 if self.free else problem.intercept_scaling**-2.0
            self.l1[-1] *= 0 if self.free else 1 / problem.intercept_scaling
        self.seed = np.random.SeedSequence(effort.seed).generate_state(1, np.uint64)
        # Without a penalty no dual point is feasible beyond doubt, and `dual` is an estimate.
        self.has_bound = bool(problem.l1 or problem.l2)
        self.iterations = 0
        self.weights = np.zeros((len(self.targets), design.shape[1]))
        self.duals = np.zeros_like(self.targets)
        self.primal, self.dual = math.inf, 0.0
        self._offer_constant()
        self.constant = self.primal  # the objective of a model that has learnt nothing
        self.first_duals = self.duals
        if (start := effort.start) is not None:
            intercept = design.ones * (start.intercept + start.coef @ design.offsets)
            weights = np.column_stack([start.coef, intercept])
            self.offer_model(weights, design.scores(weights))

    @property
    def gap(self) -> float:
        if self.primal == math.inf:
            return 1.0
        return max(0.0, self.primal - self.dual) / (self.primal or 1.0)

    def offer_model(self, weights: np.ndarray, scores: np.ndarray) -> None:
        value = duality.objectives(self.problem, weights[:, :-1], weights[:, -1], scores.T)[0]
        # Near the optimum the objective no longer tells models apart, and the later is the better.
        if value <= self.primal * (1 + 4e-16):
            self.primal, self.weights = float(value), weights.copy()

    def offer_duals(self, duals: np.ndarray, correlations: np.ndarray | None = None) -> None:
        """`duals` meet every constraint but a free intercept's."""
        if self.free:
            duals = duality.balanced(self.problem.loss, self.targets.T, duals.T).T
        if self.free or correlations is None:
            correlations = self.design.correlations(duals)
        value = self.lower_bound(duals, correlations)
        if self.dual < value < math.inf:
            self.dual, self.duals = value, duals.copy()

    def lower_bound(self, duals: np.ndarray, correlations: np.ndarray) -> float:
        return float(duality.lower_bounds(self.problem, duals.T, correlations[:, :-1])[0])

    def in_time(self) -> bool:
        """Yield to Ctrl-C and show progress. Inner loops end early once this is False."""
        gap = self.gap
        return self.effort.monitor.tick(log_progress(1.0, gap, self.effort.tol), f"gap {gap:.1e}")

    def iterations_left(self) -> int:
        limit = self.effort.max_iter
        return 1 << 30 if limit is None else limit - self.iterations

    def stop_reason(self) -> Stop | None:
        in_time = self.in_time()
        if self.gap <= self.effort.tol:
            return Stop.CONVERGED
        if self.iterations_left() <= 0:
            return Stop.ITERATION_LIMIT
        return None if in_time else Stop.TIME_LIMIT

    def solution(self, stop: Stop) -> Solution:
        coef = self.weights[:, :-1].copy()
        intercept = self.weights[:, -1] - coef @ self.design.offsets
        if self.free and self.problem.loss in losses.JOINT:
            intercept -= intercept.mean()
        dual, gap = (min(self.dual, self.primal), self.gap) if self.has_bound else (math.nan,) * 2
        certificate = Certificate(self.primal, dual, gap, "float64", stop is Stop.CONVERGED)
        return Solution(coef, intercept, certificate, self.iterations, stop)

    def _offer_constant(self) -> None:
        """Wherever some constant has no loss, the middle of the targets' range has none."""
        weights = np.zeros_like(self.weights)
        counted = self.targets[0, self.costs[0] > 0]
        if self.free and len(counted) and self.problem.loss not in losses.JOINT:
            weights[0, -1] = counted.min() / 2 + counted.max() / 2
        self.offer_model(weights, np.zeros_like(self.targets) + weights[:, -1:])


def solve_outputs(
    method: Callable[[Bounds], Stop],
    design: LineDesign,
    problem: LinearProblem,
    effort: Effort,
    kind: type[Bounds] = Bounds,
) -> Solution:
    """Run `method` on every output, in parallel, or once under a joint loss."""
    groups = [slice(None)] if problem.loss in losses.JOINT else spans(problem.targets.shape[1], 1)
    monitors = effort.monitor.split(len(groups))
    duals = np.zeros(problem.targets.shape[::-1])
    coef = np.empty((len(duals), design.shape[1] - 1))
    state = effort.start and effort.start.state
    if isinstance(state, DualState) and state.duals.shape == duals.shape:
        duals[:] = state.duals

    def solve_group(index: int) -> Solution:
        group = groups[index]
        part, share = outputs_of(problem, replace(effort, monitor=monitors[index]), group)
        with np.errstate(all="ignore"):  # what overflows is never the best so far
            bounds = kind(design, part, share)
            bounds.first_duals = duals[group]
            stop = method(bounds)
        duals[group] = bounds.duals
        solution = bounds.solution(stop)
        coef[group] = solution.coef  # at once, so that wide weights are never all held twice
        return replace(solution, coef=coef[:0])

    with single_threaded_blas():
        parts = parallel_map(solve_group, range(len(groups)), effort.threads)
    return replace(joined(parts), coef=coef, state=DualState(duals))
