"""Newton's method in the primal, for every loss with an L2 penalty or none.

    minimise  P(w) = l2/2 |w|^2 + sum_i costs_i loss(y_i, <w, x_i>)

All outputs advance together, so that a pass over the rows is one matrix product, and each leaves
when it is done. A step solves H d = -g, by a Cholesky factor of H where that is exact and by
conjugate gradients otherwise (hessians.py), then searches the line on stored scores. A loss with a
kink is smoothed, ever less, by the method of multipliers (risks.py). An output whose steps keep
being cut short goes to an interior-point method (interior.py). A small problem first tries the
same steps without the bookkeeping (small.py).

With a the dual point that the loss's slope gives, the duality gap is |g|^2 / (2 l2) plus the slack
of the smoothing. That figure steers the search, in float32 products on large problems. The
certificate is then computed afresh in float64, and where it disagrees the search goes on.

Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs"
(2005). Lin, Weng and Keerthi, "Trust region Newton method for logistic regression" (2008).
"""

import dataclasses
import math

import numpy as np

from widemargin.runtime.progress import Monitor, clock, log_progress
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import issparse
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.parts import joined, outputs_of
from widemargin.solvers.linear.primal import hessians, interior, small, unpenalised
from widemargin.solvers.linear.primal.design import TILE, Design, design_of, require_finite
from widemargin.solvers.linear.primal.hessians import Hessians
from widemargin.solvers.linear.primal.newton_step import Step, newton_step
from widemargin.solvers.linear.primal.risks import Risk, SoftmaxRisk, is_time_to_tighten
from widemargin.solvers.linear.problem import ROUNDING_GAP, Effort, Intercept, LinearProblem
from widemargin.solvers.numerics import line_search
from widemargin.solvers.solution import Solution, Stop

_DEFAULT_STEPS = 1000
_MOST_OUTPUTS = 64
_SAMPLE_RATIO = 8
_SAMPLE_STEPS = 5
_SHORT = 0.25  # of a Newton step
_SHORT_STEPS = 10.0  # after which an output is said to crawl
_IDLE_STEPS = 4
_IDLE_TIGHTENINGS = 8
_SMALL_SHARE = 0.25  # of the time that is left
_FINEST, _FINEST_UNPENALISED = 1e-20, 1e-11  # estimated gaps


def solve(problem: LinearProblem, effort: Effort, duals: np.ndarray | None = None) -> Solution:
    """`duals`, if given, receives the (n, K) dual point behind the certificate."""
    if issparse(problem.X) and small.suits(problem):
        problem = dataclasses.replace(problem, X=problem.X.toarray())
    outputs, width = problem.targets.shape[1], problem.X.shape[1] + 1
    together = outputs
    if problem.loss not in (Loss.MULTINOMIAL, Loss.SQUARED):
        room = hessians.MOST_BYTES // (8 * width**2) if width <= hessians.WIDEST else outputs
        together = min(room, _MOST_OUTPUTS)
    groups = spans(outputs, math.ceil(outputs / math.ceil(outputs / together)))
    with single_threaded_blas(), np.errstate(all="ignore"):
        design = design_of(problem, effort.threads)
        if effort.start is None:
            effort = dataclasses.replace(effort, start=_rough_start(problem, effort, design))
        solutions = []
        for group, monitor in zip(groups, effort.monitor.split(len(groups)), strict=True):
            part = outputs_of(problem, dataclasses.replace(effort, monitor=monitor), group)
            solutions.append(
                _Search(*part, design, None if duals is None else duals[:, group]).run()
            )
    return joined(solutions)


def aim_for(tol: float) -> float:
    """Under a smooth loss. The weights' error is the root of the gap, and a last step is cheap."""
    return _FINEST if tol <= ROUNDING_GAP else 0.9 * tol


def _rough_start(problem: LinearProblem, effort: Effort, design: Design) -> Solution | None:
    """A few steps on a sample of the rows, in place of the first and dearest ones on them all."""
    count = design.rows // _SAMPLE_RATIO
    worthwhile = count >= 4 * design.width and design.stored > 8 * TILE
    if not (worthwhile and problem.l2 and problem.loss is not Loss.SQUARED):
        return None
    rows = np.sort(np.random.default_rng(effort.seed).choice(design.rows, count, replace=False))
    if not problem.costs[rows].any(axis=0).all():
        return None
    costs = math.sqrt(_SAMPLE_RATIO) * problem.costs[rows]  # at full weight, a sample overfits
    sample = dataclasses.replace(
        problem, X=problem.X[rows], targets=problem.targets[rows], costs=costs
    )
    steps = _SAMPLE_STEPS if effort.max_iter is None else min(_SAMPLE_STEPS, effort.max_iter)
    quietly = Monitor(effort.monitor.deadline)
    return solve(sample, dataclasses.replace(effort, tol=0.1, max_iter=steps, monitor=quietly))


class _Search:
    def __init__(
        self, problem: LinearProblem, effort: Effort, design: Design, duals: np.ndarray | None
    ) -> None:
        self.problem, self.effort, self.exact = problem, effort, design
        start, count = effort.start, problem.targets.shape[1]
        kind = SoftmaxRisk if problem.loss is Loss.MULTINOMIAL else Risk
        self.risk = kind(problem, effort.threads, start.state if start else None)
        self.weights = np.zeros((count, design.width))
        if start is not None:
            self.weights = design.weights(start.coef, start.intercept)
        elif problem.loss in losses.REGRESSION and problem.intercept is Intercept.FREE:
            self.weights[:, -1] = np.average(problem.targets, 0, problem.costs.sum(axis=1))
        if self.risk.joint:
            self.weights -= self.weights.mean(axis=0)
        self.scores = np.zeros(self.risk.targets.shape)
        if self.weights.any():
            self.scores = design.scores(self.weights)
        # Under smoothing neither side of the gap improves at every step, so the best are kept.
        self.best_weights, self.best_duals = self.weights, self.risk.duals
        if self.risk.smoothed:
            self.best_weights, self.best_duals = self.weights.copy(), self.risk.duals.copy()
        self.steps = self.small_steps = 0
        self.limit = _DEFAULT_STEPS if effort.max_iter is None else effort.max_iter
        self.dual = np.zeros(1 if self.risk.joint else count)  # the best bound, and its point
        self.dual_point = duals
        pieces = problem.loss not in (*losses.CURVED, Loss.SQUARED)
        rescuable = pieces and problem.l2 and design.width <= hessians.WIDEST
        # A rescue is dearer on wider data.
        self.short_steps = _SHORT_STEPS + design.width / 40 if rescuable else math.inf
        self.short_steps_left = np.full(count, self.short_steps)
        self.rescued = np.zeros(count, bool)
        self.floor = np.broadcast_to(duality.negligible(problem), count)
        if not problem.l2 and problem.loss not in losses.REGRESSION:  # separable: no optimum
            self.floor = self.floor + duality.separated(problem)

    def run(self) -> Solution:
        tol, finest = self.effort.tol, _FINEST if self.problem.l2 else _FINEST_UNPENALISED
        aim = max(0.9 * tol if self.risk.smoothed else aim_for(tol), finest)
        solved = self._solve_small(aim) if small.suits(self.problem) else 0
        pending = np.arange(solved, len(self.weights))
        if not len(pending):
            primal = self._bounds(None)
            if not len(pending := self._uncertified(primal)):
                return self._solution(primal, Stop.CONVERGED)
        design = self.exact.prepared(np.float32 if self._suits_float32() else np.float64)
        factors = Hessians(design, self.risk, self.effort.seed, not self.weights[:, :-1].any())
        while True:
            before = self.steps
            stop = self._descend(design, factors, pending, aim)
            crawling = np.flatnonzero(self.short_steps_left <= 0)
            if rescue := len(crawling) and stop in (Stop.CONVERGED, Stop.STALLED):
                self._rescue(crawling, aim)
            primal = self._bounds(factors)
            pending = self._uncertified(primal)
            if not len(pending) or stop in (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT):
                break
            if rescue:
                continue
            if design.dtype == np.float32 and (stop is Stop.STALLED or aim < 0.5 * tol):
                del design, factors  # with their copy of the data
                design = self.exact.prepared(np.float64)
                factors = Hessians(design, self.risk, self.effort.seed, from_zero=False)
            elif stop is Stop.STALLED or aim <= finest or np.all(primal <= self.floor):
                stop = Stop.STALLED
                break
            else:
                aim *= 0.1 if self.steps > before else 0.01
        return self._solution(primal, stop)

    def _solve_small(self, aim: float) -> int:
        """Returns how many outputs it solved, up to the first that was too hard."""
        descent = small.Descent(self.exact, self.risk, self.weights, self.scores)
        enough, count = max(aim, 0.9 * self.effort.tol), len(self.dual)
        # Cut short, it leaves outputs untouched. The general search needs time to advance them all.
        seconds = _SMALL_SHARE * self.effort.monitor.seconds_left()
        monitor = dataclasses.replace(self.effort.monitor, deadline=clock() + seconds)
        for k in range(count):
            monitor.tick(k / count)
            if (steps := descent.run(k, aim, enough, self.limit, monitor)) is None:
                return k
            self.small_steps = max(self.small_steps, steps)
            self.best_weights[k], self.best_duals[k] = self.weights[k], self.risk.duals[k]
        return len(self.weights)

    def _uncertified(self, primal: np.ndarray) -> np.ndarray:
        proved = duality.relative_gaps(primal, self.dual) <= self.effort.tol
        return np.flatnonzero(~proved.repeat(len(self.weights) // len(proved)))

    def _solution(self, primal: np.ndarray, stop: Stop) -> Solution:
        require_finite(primal)
        certificate = duality.certify(primal, self.dual, self.effort.tol)
        stop = Stop.CONVERGED if certificate.converged else stop
        state = self.risk.anchors if self.risk.smoothed else None
        model = self.exact.model(self.best_weights)
        return Solution(*model, certificate, max(self.steps, self.small_steps), stop, state)

    def _suits_float32(self) -> bool:
        design = self.exact
        sizes = design.squares[design.squares > 0] / design.rows * self.problem.costs.max()
        large = design.stored > 2 * TILE and not design.sparse and self.problem.l2
        return bool(large and self.effort.tol >= 1e-10 and np.all(abs(np.log10(sizes)) < 16))

    def _descend(self, design: Design, factors: Hessians, live: np.ndarray, aim: float) -> Stop:
        """Step until the estimated gap of every output in `live` is below `aim`, or it is stuck."""
        risk, l2, monitor = self.risk, self.problem.l2, self.effort.monitor
        pull, progress = _Correlations(design, risk), _Progress(len(self.weights), design.dtype)
        decrement = np.full(len(self.weights), math.inf)  # the fall that the last step promised
        stop = Stop.CONVERGED
        while True:
            values, slack = risk.linearise(live, self.scores)
            weights = self.weights[live]
            gradient = design.penalty * weights - pull.of(live)
            primal = values + risk.inner(design.penalty * weights, weights) / 2
            gap = slack + risk.inner(gradient, gradient) / (2 * l2) if l2 else decrement[live]
            if risk.smoothed:
                decrement[live] = np.minimum(decrement[live], gap - slack)
                gap = self._keep_best(live, primal, primal - gap, progress)
            done = (gap <= aim * primal) | (primal <= self.floor[live])
            stuck = progress.stuck(live, primal, gap, decrement[live]) & ~done
            if stuck.any():
                stop = Stop.STALLED
            self.short_steps_left[live[done]] = math.inf
            going = ~(done | stuck) & (self.short_steps_left[live] > 0)
            if not going.any():
                return stop
            live, primal, slack, gradient = (x[going] for x in (live, primal, slack, gradient))
            worst = min(float((gap[going] / primal).max()), 1.0)
            if not monitor.tick(log_progress(1.0, worst, aim), f"gap {worst:.1e}"):
                return Stop.TIME_LIMIT
            if self.steps >= self.limit:
                return Stop.ITERATION_LIMIT

            due = is_time_to_tighten(decrement[live], slack, aim * primal)
            if due.any():
                risk.tighten(live[due], self.scores)
                progress.tightened(live[due], slack[due] / primal[due])
                gradient[due] = design.penalty * self.weights[live[due]] - pull.of(live[due])
            enough = 0.5 * l2 * aim * primal
            step = newton_step(design, risk, factors, live, gradient, primal, enough, monitor)
            self._advance(live, step)
            decrement[live] = -risk.inner(gradient, step.direction) / 2
            self.steps += 1
            del step

    def _keep_best(
        self, live: np.ndarray, primal: np.ndarray, dual: np.ndarray, progress: "_Progress"
    ) -> np.ndarray:
        """Returns the gap between the best points so far."""
        for k, upper, lower in zip(live, primal, dual, strict=True):
            if upper <= progress.upper[k] * (1 + 1e-15):
                progress.upper[k], self.best_weights[k] = upper, self.weights[k]
            if lower >= progress.lower[k]:
                progress.lower[k], self.best_duals[k] = lower, self.risk.duals[k]
        return progress.upper[live] - progress.lower[live]

    def _advance(self, live: np.ndarray, step: Step) -> None:
        """Search the line and move."""
        risk = self.risk
        pressed = self.exact.penalty * step.direction
        slopes = risk.inner(pressed, self.weights[live]).tolist()
        bends = risk.inner(pressed, step.direction).tolist()

        def one(place: int) -> None:
            part, k = (slice(None),) * 2 if risk.joint else (place, live[place])
            probe = risk.probe(live[place], self.scores[k], step.moves[part])
            length = line_search.by_newton(probe, slopes[place], bends[place])
            self.short_steps_left[k] -= length < _SHORT
            if length:
                self.weights[k] += length * step.direction[part]
                self.scores[k] += length * step.moves[part]

        parallel_map(one, range(1 if risk.joint else len(live)), risk.threads)

    def _rescue(self, outputs: np.ndarray, aim: float) -> None:
        """Hand these outputs to the interior-point method.

        The first time, it leaves the last few rows for Newton's method to find. There is no third.
        """
        leave = np.where(self.rescued, 0, self.exact.width // 20)
        self.short_steps_left[outputs] = np.where(self.rescued[outputs], math.inf, self.short_steps)
        self.rescued[outputs] = True

        def one(k: int) -> int:
            steps = self.steps

            def go_on() -> bool:
                nonlocal steps
                steps += 1
                return steps <= self.limit and self.effort.monitor.tick(0.5, "interior point")

            problem = outputs_of(self.problem, self.effort, [k])[0]
            point = interior.solve(problem, self.exact, self.scores[k], aim, go_on, leave[k])
            if point is not None:
                self.best_weights[k], self.best_duals[k] = point
                if self.risk.smoothed:
                    self.risk.anchor_at(k, point.duals)
            return min(steps, self.limit)

        # Each holds a copy of some rows, so only a few go side by side.
        threads = min(self.effort.threads, 2) if self.exact.stored > TILE // 8 else 1
        self.steps = max(parallel_map(one, outputs.tolist(), threads))

    def _bounds(self, factors: Hessians | None) -> np.ndarray:
        """The primal values, and any better dual values, from scratch in float64."""
        problem, design = self.problem, self.exact
        self.weights[:] = self.best_weights
        del self.scores
        self.scores = design.scores(self.weights)
        primal = duality.objectives(problem, *design.model(self.weights), self.scores.T)
        duals = self.best_duals.T
        if problem.l2 or factors is None:
            if problem.intercept is Intercept.FREE:
                duals = duality.balanced(problem.loss, problem.targets, duals)
            pull = design.correlate(duals.T)[:, : design.features]
            dual = duality.lower_bounds(problem, duals, pull)
        else:
            model = self.weights, self.scores
            dual = unpenalised.lower_bounds(design, self.risk, factors, *model, self.effort.monitor)
            self.dual[:] = 0.0  # an earlier bound held only for weights near that model's size
        if problem.loss in losses.REGRESSION:
            dual = np.where(primal <= self.floor, primal, dual)
        better = (dual >= self.dual) & (dual < math.inf)
        self.dual = np.where(better, dual, self.dual)
        if self.dual_point is not None:
            np.copyto(self.dual_point, duals, where=better)
        return primal


class _Correlations:
    """X'a. In float32 it is kept up to date by the change in a, which is small and mostly zero."""

    def __init__(self, design: Design, risk: Risk) -> None:
        self._design, self._risk = design, risk
        self._total = np.zeros((len(risk.duals), design.width))
        self._counted = np.zeros(risk.duals.shape if design.dtype == np.float32 else 0, np.float32)

    def of(self, outputs: np.ndarray) -> np.ndarray:
        duals = self._risk.duals
        if self._design.dtype != np.float32:
            return self._design.correlate(duals if len(outputs) == len(duals) else duals[outputs])
        change = np.empty((len(outputs), self._design.rows), np.float32)
        for place, k in enumerate(outputs):
            rounded = duals[k].astype(np.float32)
            change[place], self._counted[k] = rounded - self._counted[k], rounded
        self._total[outputs] += self._design.correlate(change)
        return self._total[outputs]


class _Progress:
    """Each output's best bounds, and whether it has stopped making progress."""

    def __init__(self, outputs: int, dtype: np.dtype) -> None:
        self.upper, self.lower = np.full(outputs, math.inf), np.full(outputs, -math.inf)
        self._rounding = 1e-10 if dtype == np.float32 else 1e-15
        self._least_gap = [math.inf] * outputs
        self._idle_steps, self._idle_tightenings = [0] * outputs, [0.0] * outputs

    def stuck(self, live: np.ndarray, *figures: np.ndarray) -> np.ndarray:
        """Record a step, given the primal values, the gaps and the decrements."""
        return np.array(list(map(self._stuck, live.tolist(), *(x.tolist() for x in figures))))

    def tightened(self, outputs: np.ndarray, slacks: np.ndarray) -> None:
        for k, slack in zip(outputs, slacks, strict=True):
            self._idle_steps[k] = 0
            # A large slack is no rounding error: the smoothing may only be far too soft as yet.
            self._idle_tightenings[k] += 1.0 if slack < 1e-6 else 0.25

    def _stuck(self, k: int, primal: float, gap: float, decrement: float) -> bool:
        if not math.isfinite(primal) or math.isnan(gap):
            return True
        if gap < 0.8 * self._least_gap[k]:
            self._least_gap[k], self._idle_steps[k], self._idle_tightenings[k] = gap, 0, 0
        elif math.inf > decrement > self._rounding * primal:
            self._idle_steps[k] = 0
        else:
            self._idle_steps[k] += 1
        return self._idle_steps[k] >= _IDLE_STEPS or self._idle_tightenings[k] > _IDLE_TIGHTENINGS
