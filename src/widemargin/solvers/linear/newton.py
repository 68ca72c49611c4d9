"""Newton's method in the primal, for every loss with an L2 penalty or none.

    minimise  P(w) = l2/2 |w|^2 + sum_i costs_i loss(y_i, <w, x_i>)

All outputs advance together, so that a pass over the rows is one matrix product, and each leaves
when it is done. A step solves H d = -g, by a Cholesky factor of H where that is exact and by
conjugate gradients otherwise (hessians.py), then searches the line on stored scores. A loss with a
kink is smoothed, ever less, by the method of multipliers (risks.py).

With a the dual point that the loss's slope gives, the duality gap is |g|^2 / (2 l2) plus the slack
of the smoothing. That figure steers the search, in float32 products on large problems. The
certificate is then computed afresh in float64, and where it disagrees the search goes on.

Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs"
(2005). Lin, Weng and Keerthi, "Trust region Newton method for logistic regression" (2008).
"""

import dataclasses
import math

import numpy as np

from widemargin.runtime.progress import Monitor, log_progress
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.solvers.linear import hessians, interior, losses
from widemargin.solvers.linear.design import TILE, Design, require_finite
from widemargin.solvers.linear.hessians import Hessians
from widemargin.solvers.linear.newton_step import Step, line_search, newton_step
from widemargin.solvers.linear.parts import joined, outputs_of
from widemargin.solvers.linear.problem import ROUNDING_GAP, Effort, Intercept, LinearProblem, Loss
from widemargin.solvers.linear.risks import Risk, SoftmaxRisk
from widemargin.solvers.solution import Solution, Stop

_DEFAULT_STEPS = 1000
_MOST_OUTPUTS = 64
_SAMPLE_RATIO = 8
_SAMPLE_STEPS = 5
_SHORT = 0.25
_SHORT_STEPS = 10.0
_IDLE_STEPS = 4
_IDLE_TIGHTENINGS = 8
_INNER_SHARE = 0.1


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    return solve_with_duals(problem, effort)[0]


def solve_with_duals(problem: LinearProblem, effort: Effort) -> tuple[Solution, np.ndarray]:
    """The solution, and the (n, K) dual point behind its certificate."""
    outputs, width = problem.targets.shape[1], problem.X.shape[1] + 1
    together = outputs
    if problem.loss not in (Loss.MULTINOMIAL, Loss.SQUARED):
        room = hessians.MOST_BYTES // (8 * width**2) if width <= hessians.WIDEST else outputs
        together = min(room, _MOST_OUTPUTS)
    groups = spans(outputs, math.ceil(outputs / math.ceil(outputs / together)))
    with single_threaded_blas(), np.errstate(all="ignore"):
        design = Design(problem, effort.threads)
        if effort.start is None:
            effort = dataclasses.replace(effort, start=_rough_start(problem, effort, design))
        results = [
            _Search(*outputs_of(problem, dataclasses.replace(effort, monitor=m), g), design).run()
            for g, m in zip(groups, effort.monitor.split(len(groups)), strict=True)
        ]
    return joined([solution for solution, _ in results]), np.hstack([a for _, a in results])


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
    quietly = Monitor(effort.monitor.deadline)
    return solve(sample, Effort(0.1, _SAMPLE_STEPS, effort.threads, quietly, seed=effort.seed))


class _Search:
    def __init__(self, problem: LinearProblem, effort: Effort, design: Design) -> None:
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
        self.steps = 0
        self.limit = _DEFAULT_STEPS if effort.max_iter is None else effort.max_iter
        self.dual = np.zeros(1 if self.risk.joint else count)  # the best bound, and its point
        self.dual_point = np.zeros(problem.targets.shape)
        pieces = problem.loss not in (Loss.LOGISTIC, Loss.MULTINOMIAL, Loss.SQUARED)
        rescuable = pieces and problem.l2 and design.width <= hessians.WIDEST
        allowed = _SHORT_STEPS + design.width / 40  # a rescue is dearer on wider data
        self.short_steps_left = np.full(count, allowed if rescuable else math.inf)
        self.floor = np.broadcast_to(losses.negligible(problem), count)
        if not problem.l2 and problem.loss not in losses.REGRESSION:  # separable: no optimum
            self.floor = self.floor + 1e-8 * problem.costs[problem.costs > 0].min()

    def run(self) -> tuple[Solution, np.ndarray]:
        tol, aim = self.effort.tol, 0.9 * self.effort.tol
        if tol <= ROUNDING_GAP and self.problem.l2 and not self.risk.smoothed:
            aim = 1e-20  # the weights' error is the root of the gap, and one more step is cheap
        pending = np.arange(len(self.weights))
        design = self.exact.prepared(np.float32 if self._suits_float32() else np.float64)
        factors = Hessians(design, self.risk, self.effort.seed, not self.weights[:, :-1].any())
        while True:
            before = self.steps
            stop = self._descend(design, factors, pending, aim)
            crawling = np.flatnonzero(self.short_steps_left <= 0)
            if len(crawling) and stop in (Stop.CONVERGED, Stop.STALLED):
                self._rescue(crawling, aim)
                stop = Stop.CONVERGED
            primal = self._bounds(factors)
            gaps = losses.relative_gaps(primal, self.dual)
            pending = np.flatnonzero(np.broadcast_to(~(gaps <= tol), len(self.weights)))
            if not len(pending) or stop in (Stop.ITERATION_LIMIT, Stop.TIME_LIMIT):
                break
            if design.dtype == np.float32 and (stop is Stop.STALLED or aim < 0.5 * tol):
                del design, factors  # with their copy of the data
                design = self.exact.prepared(np.float64)
                factors = Hessians(design, self.risk, self.effort.seed, from_zero=False)
            elif stop is Stop.STALLED or aim < 1e-18 or np.all(primal <= self.floor):
                stop = Stop.STALLED
                break
            else:
                aim *= 0.1 if self.steps > before else 0.01
        require_finite(primal)
        certificate = losses.certify(primal, self.dual, tol)
        stop = Stop.CONVERGED if certificate.converged else stop
        state = self.risk.anchors if self.risk.smoothed else None
        model = self.exact.model(self.best_weights)
        return Solution(*model, certificate, self.steps, stop, state), self.dual_point

    def _suits_float32(self) -> bool:
        design = self.exact
        sizes = design.squares[design.squares > 0] / design.rows * self.problem.costs.max()
        large = design.stored > 2 * TILE and not design.sparse
        return bool(large and self.effort.tol >= 1e-10 and np.all(abs(np.log10(sizes)) < 16))

    def _descend(self, design: Design, factors: Hessians, live: np.ndarray, aim: float) -> Stop:
        """Step until the estimated gap of every output in `live` is below `aim`."""
        risk, l2, count = self.risk, self.problem.l2, len(self.weights)
        monitor = self.effort.monitor
        rounding = 4 * np.finfo(design.dtype).eps ** (1.5 if design.dtype == np.float32 else 1)
        counted, pull = np.zeros_like(risk.duals), np.zeros_like(self.weights)  # a, and X'a
        upper, lower = np.full(count, math.inf), np.full(count, -math.inf)
        decrease, record = upper.copy(), upper.copy()
        idle, idle_tightenings = np.zeros(count, int), np.zeros(count, int)
        stop = Stop.CONVERGED

        def correlate(outputs: np.ndarray) -> None:
            duals = risk.duals[outputs]
            if design.dtype == np.float32:  # a small change has a small error, and has many zeros
                pull[outputs] += design.correlate(duals - counted[outputs])
                counted[outputs] = duals
            else:
                pull[outputs] = design.correlate(duals)

        while True:
            values, slack = risk.linearise(live, self.scores)
            correlate(live)
            weights = self.weights[live]
            gradient = design.penalty * weights - pull[live]
            primal = values + risk.inner(design.penalty * weights, weights) / 2
            gap = slack + risk.inner(gradient, gradient) / (2 * l2) if l2 else decrease[live]
            if risk.smoothed:
                decrease[live] = np.minimum(decrease[live], gap - slack)
                self._keep_best(live, primal, primal - gap, upper, lower)
                gap = upper[live] - lower[live]
            improved = gap < 0.8 * record[live]
            record[live[improved]], idle_tightenings[live[improved]] = gap[improved], 0
            idle[live] = np.where(
                improved | (decrease[live] > rounding * primal), 0, idle[live] + 1
            )
            done = (gap <= aim * primal) | (primal <= self.floor[live])
            stuck = (idle[live] >= _IDLE_STEPS) | (idle_tightenings[live] > _IDLE_TIGHTENINGS)
            stuck |= ~np.isfinite(primal) | np.isnan(gap)
            if np.any(stuck & ~done):
                stop = Stop.STALLED
            self.short_steps_left[live[done]] = math.inf
            going = ~(done | stuck | (self.short_steps_left[live] <= 0))
            if not going.any():
                return stop
            live, primal, slack, gap = live[going], primal[going], slack[going], gap[going]
            worst = min(float(np.max(gap / primal)), 1.0)
            if not monitor.tick(log_progress(1.0, worst, aim), f"gap {worst:.1e}"):
                return Stop.TIME_LIMIT
            if self.steps >= self.limit:
                return Stop.ITERATION_LIMIT

            if risk.smoothed:
                settled = decrease[live] <= _INNER_SHARE * slack
                due = live[settled & (slack > 0.5 * aim * primal)]
                if len(due):
                    risk.tighten(due, self.scores)
                    correlate(due)
                    idle[due], idle_tightenings[due] = 0, idle_tightenings[due] + 1
            gradient = design.penalty * self.weights[live] - pull[live]
            enough = 0.5 * l2 * aim * primal
            step = newton_step(design, risk, factors, live, gradient, primal, enough, monitor)
            self._advance(live, step)
            decrease[live] = -risk.inner(gradient, step.direction) / 2
            self.steps += 1

    def _keep_best(
        self,
        live: np.ndarray,
        primal: np.ndarray,
        dual: np.ndarray,
        upper: np.ndarray,
        lower: np.ndarray,
    ) -> None:
        for k, high, low in zip(live, primal, dual, strict=True):
            if high <= upper[k] * (1 + 1e-15):
                upper[k], self.best_weights[k] = high, self.weights[k]
            if low >= lower[k]:
                lower[k], self.best_duals[k] = low, self.risk.duals[k]

    def _advance(self, live: np.ndarray, step: Step) -> None:
        """Search the line and move."""
        risk = self.risk
        pressed = self.exact.penalty * step.direction
        slopes = risk.inner(pressed, self.weights[live]).tolist()
        bends = risk.inner(pressed, step.direction).tolist()

        def one(place: int) -> None:
            part, k = (slice(None),) * 2 if risk.joint else (place, live[place])
            probe = risk.probe(k, self.scores[k], step.moves[part])
            length = line_search(probe, slopes[place], bends[place])
            self.short_steps_left[k] -= length < _SHORT
            if length:
                self.weights[k] += length * step.direction[part]
                self.scores[k] += length * step.moves[part]

        parallel_map(one, range(1 if risk.joint else len(live)), risk.threads)

    def _rescue(self, outputs: np.ndarray, aim: float) -> None:
        """Hand these outputs to the interior-point method, once."""
        self.short_steps_left[outputs] = math.inf

        def one(k: int) -> int:
            steps = self.steps

            def go_on() -> bool:
                nonlocal steps
                steps += 1
                return steps <= self.limit and self.effort.monitor.tick(0.5, "interior point")

            problem = outputs_of(self.problem, self.effort, [k])[0]
            point = interior.solve(problem, self.exact, self.scores[k], aim, go_on)
            if point is not None:
                self.best_weights[k], self.best_duals[k] = point
                if self.risk.smoothed:
                    self.risk.anchor_at(k, point.duals)
            return min(steps, self.limit)

        # Each holds a copy of some rows, so only a few go side by side.
        threads = min(self.effort.threads, 2) if self.exact.stored > TILE // 8 else 1
        self.steps = max(parallel_map(one, outputs.tolist(), threads))

    def _bounds(self, factors: Hessians) -> np.ndarray:
        """The primal values, and any better dual values, from scratch in float64."""
        problem, design, risk = self.problem, self.exact, self.risk
        every = np.arange(len(self.weights))
        coef, intercept = design.model(self.best_weights)
        self.weights[:] = self.best_weights
        self.scores = design.scores(self.weights)
        primal = losses.objectives(problem, coef, intercept, self.scores.T)
        if not problem.l2:
            risk.linearise(every, self.scores)
            duals = self._stationary_duals(factors, np.broadcast_to(primal, len(every)))
            dual = self._bound_without_penalty(duals)
        else:
            duals = self.best_duals.T
            if problem.intercept is Intercept.FREE:
                duals = losses.balanced(problem.loss, problem.targets, duals)
            dual = losses.lower_bounds(
                problem, duals, design.correlate(duals.T)[:, : design.features]
            )
        if problem.loss in losses.REGRESSION:
            dual = np.where(primal <= self.floor, primal, dual)
        better = (dual >= self.dual) & (dual < math.inf)
        self.dual = np.where(better, dual, self.dual)
        np.copyto(self.dual_point, duals, where=better)
        return primal

    def _stationary_duals(self, factors: Hessians, primal: np.ndarray) -> np.ndarray:
        """With no penalty a dual point needs X'a = 0, as the one after a linearised step has."""
        risk, every = self.risk, np.arange(len(self.weights))
        gradient = -self.exact.correlate(risk.duals)
        enough, monitor = np.zeros(len(every)), self.effort.monitor
        step = newton_step(self.exact, risk, factors, every, gradient, primal, enough, monitor)
        duals = risk.duals - risk.bend(every, step.moves)
        if risk.loss is Loss.LOGISTIC:
            duals = risk.targets * np.clip(risk.targets * duals, 0, risk.costs)
        elif risk.joint:
            wrong = np.where(risk.targets > 0, 0, np.maximum(-duals, 0))
            total = wrong.sum(axis=0)
            wrong *= np.where(total > risk.costs, risk.costs / total, 1)
            duals = (risk.targets > 0) * wrong.sum(axis=0) - wrong
        return duals.T

    def _bound_without_penalty(self, duals: np.ndarray) -> np.ndarray:
        """What is left of X'a is charged for, so this bounds all weights up to twice our size."""
        problem, risk = self.problem, self.risk
        scale = np.sqrt(np.where(self.exact.squares > 0, self.exact.squares, 1.0))
        left, size = self.exact.correlate(duals.T) / scale, self.weights * scale
        charge = 2 * np.sqrt(risk.inner(left, left) * risk.inner(size, size))
        terms = losses.dual_terms(problem.loss, problem.targets, problem.costs, duals)
        return terms.sum(axis=0) - charge[: terms.shape[1]]
