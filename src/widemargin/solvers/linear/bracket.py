"""The bookkeeping of solvers that work on a `Design`: best bounds so far, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import log_progress
from widemargin.runtime.threads import parallel_map, single_threaded_blas
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.lines import Design
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem, Loss
from widemargin.solvers.solution import Certificate, Solution, Stop


class DualState(NamedTuple):
    """What a warm start needs beside the weights."""

    duals: np.ndarray  # (K, n)


class Bracket:
    """One output's problem, or a joint one, with its best model and its best dual point.

    `l2` and `l1` hold the penalty of each weight, the intercept's last. Solvers `offer` what they
    have, and go on until there is a `verdict`.
    """

    def __init__(self, design: Design, problem: LinearProblem, effort: Effort) -> None:
        self.design, self.problem, self.effort = design, problem, effort
        self.targets = np.ascontiguousarray(problem.targets.T, dtype=np.float64)
        self.costs = np.ascontiguousarray(problem.costs.T, dtype=np.float64)
        self.free = problem.intercept is Intercept.FREE
        self.l2, self.l1 = (np.full(design.shape[1], float(p)) for p in (problem.l2, problem.l1))
        if problem.intercept is not Intercept.NONE:
            self.l2[-1] *= 0 if self.free else problem.intercept_scaling**-2.0
            self.l1[-1] *= 0 if self.free else 1 / problem.intercept_scaling
        self.seed = np.random.SeedSequence(effort.seed).generate_state(1, np.uint64)
        self.iterations = 0
        self.weights = np.zeros((len(self.targets), design.shape[1]))
        self.duals = np.zeros_like(self.targets)
        self.primal, self.dual = math.inf, 0.0
        self._offer_constant()
        self.first_duals = self.duals
        if (start := effort.start) is not None:
            intercept = design.ones * (start.intercept + start.coef @ design.offsets)
            weights = np.column_stack([start.coef, intercept])
            self.offer_model(weights, design.scores(weights))
            if isinstance(start.state, DualState) and start.state.duals.shape == self.duals.shape:
                self.first_duals = start.state.duals

    @property
    def gap(self) -> float:
        if self.primal == math.inf:
            return 1.0
        return max(0.0, self.primal - self.dual) / (self.primal or 1.0)

    @property
    def has_bound(self) -> bool:
        """Without a penalty, no dual point is feasible beyond doubt; `dual` is then an estimate."""
        return bool(self.problem.l1 or self.problem.l2)

    def offer_model(self, weights: np.ndarray, scores: np.ndarray) -> None:
        value = losses.objectives(self.problem, weights[:, :-1], weights[:, -1], scores.T)[0]
        # Near the optimum the objective no longer tells models apart, and the later is the better.
        if value <= self.primal * (1 + 4e-16):
            self.primal, self.weights = float(value), weights.copy()

    def offer_duals(self, duals: np.ndarray, correlations: np.ndarray | None = None) -> None:
        """`duals` meet every constraint but a free intercept's."""
        if self.free:
            duals = losses.balanced(self.problem.loss, self.targets.T, duals.T).T
        if self.free or correlations is None:
            correlations = self.design.correlations(duals)
        value = self.lower_bound(duals, correlations)
        if self.dual < value < math.inf:
            self.dual, self.duals = value, duals.copy()

    def lower_bound(self, duals: np.ndarray, correlations: np.ndarray) -> float:
        return float(losses.lower_bounds(self.problem, duals.T, correlations[:, :-1])[0])

    def in_time(self) -> bool:
        """Yield to Ctrl-C and show progress. Inner loops end early once this is False."""
        gap = self.gap
        return self.effort.monitor.tick(log_progress(1.0, gap, self.effort.tol), f"gap {gap:.1e}")

    def iterations_left(self) -> int:
        limit = self.effort.max_iter
        return 1 << 30 if limit is None else limit - self.iterations

    def verdict(self) -> Stop | None:
        in_time = self.in_time()
        if self.gap <= self.effort.tol:
            return Stop.CONVERGED
        if self.iterations_left() <= 0:
            return Stop.ITERATION_LIMIT
        return None if in_time else Stop.TIME_LIMIT

    def _offer_constant(self) -> None:
        """Wherever some constant has no loss, the middle of the targets' range has none."""
        weights = np.zeros_like(self.weights)
        counted = self.targets[0, self.costs[0] > 0]
        if self.free and len(counted) and self.problem.loss not in losses.JOINT:
            weights[0, -1] = counted.min() / 2 + counted.max() / 2
        self.offer_model(weights, np.zeros_like(self.targets) + weights[:, -1:])


def solve_outputs(
    method: Callable[[Bracket], Stop],
    design: Design,
    problem: LinearProblem,
    effort: Effort,
    kind: type[Bracket] = Bracket,
) -> Solution:
    """Run `method` on every output, in parallel, or once under a joint loss."""
    count = problem.targets.shape[1]
    groups = [slice(count)]
    if problem.loss not in losses.JOINT:
        groups = [slice(k, k + 1) for k in range(count)]
    monitors = effort.monitor.split(len(groups))
    coef, intercept = np.empty((count, design.shape[1] - 1)), np.empty(count)
    duals = np.empty((count, design.shape[0]))

    def solve_group(index: int) -> tuple[Stop, Certificate, int]:
        group = groups[index]
        costs = problem.costs if problem.costs.shape[1] == 1 else problem.costs[:, group]
        part = replace(problem, targets=problem.targets[:, group], costs=costs)
        share = replace(effort, monitor=monitors[index], start=_outputs_of(effort.start, group))
        with np.errstate(all="ignore"):  # what overflows is never the best so far
            bracket = kind(design, part, share)
            stop = method(bracket)
        coef[group], duals[group] = bracket.weights[:, :-1], bracket.duals
        intercept[group] = bracket.weights[:, -1] - coef[group] @ design.offsets
        dual = min(bracket.dual, bracket.primal) if bracket.has_bound else math.nan
        certificate = Certificate.of(bracket.primal, dual, "float64", stop is Stop.CONVERGED)
        if bracket.primal == math.inf:
            certificate = replace(certificate, gap=1.0)
        return stop, certificate, bracket.iterations

    with single_threaded_blas():
        results = parallel_map(solve_group, range(len(groups)), effort.threads)
    stops, certificates, iterations = zip(*results, strict=True)
    if problem.loss is Loss.MULTINOMIAL and problem.intercept is Intercept.FREE:
        intercept -= intercept.mean()
    stop = next((stop for stop in stops if stop is not Stop.CONVERGED), Stop.CONVERGED)
    certificate = Certificate.combined(certificates)
    return Solution(coef, intercept, certificate, max(iterations), stop, DualState(duals))


def _outputs_of(start: Solution | None, group: slice) -> Solution | None:
    if start is None:
        return None
    state = DualState(start.state.duals[group]) if isinstance(start.state, DualState) else None
    return replace(start, coef=start.coef[group], intercept=start.intercept[group], state=state)
