"""Newton's method in the primal, with nothing kept for any row.

    minimise  P(w) = l2/2 |w|^2 + sum_i costs_i loss(y_i, <w, x_i>)

The weights are the whole state, and stay with the caller. A step is one round of sums for the
gradient and the Hessian, and one for the line search. Where the Hessian is too dear, a sample of it
or its diagonal preconditions conjugate gradients. Least squares takes one step.

The method of multipliers would need a number for each row, so a kink is only smoothed, ever less.
The step after each stiffening is a prediction, in which every row stays on its piece.

Each round of derivatives gives the true primal value and a dual point a, in float64, and the search
stops on their gap. A free intercept needs a to sum to zero, so groups of rows are scaled down. A
row's dual term is concave and zero at zero, so it keeps at least that share of its value.

Chapelle, "Training a support vector machine in the primal" (2007).
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import log_progress
from widemargin.runtime.threads import single_threaded_blas, spans
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.parts import joined
from widemargin.solvers.linear.primal.design import require_finite
from widemargin.solvers.linear.primal.risks import Risk
from widemargin.solvers.linear.problem import Effort, Intercept
from widemargin.solvers.sharded import steps, sums
from widemargin.solvers.sharded.sources import Source
from widemargin.solvers.sharded.sums import Derivatives, Point, Recipe
from widemargin.solvers.solution import Solution, Stop

WIDEST = 5000  # features, up to which a whole Hessian is summed

_DEFAULT_STEPS = 1000
_HESSIAN_BYTES = 1 << 26  # in one sum, unless a single Hessian is larger
_WIDEST_SPARSE = 1000  # unless there is a kink, on which conjugate gradients alone would crawl
_CHEAP_WIDTH = 200  # a Hessian of all rows at this width costs a few passes
_ROWS_PER_WEIGHT = 20
_MOST_OUTPUTS = 64
_STIFFENING = 3.0
_MOST_STIFFENING = 1e12
_INNER_SHARE = 1e-3  # of the slack; stiffening any sooner leaves rows to be found one by one
_IDLE_STEPS = 4
_RIDGE_GAP = 1e-10  # the error of the weights is the root of the gap


class Outline(NamedTuple):
    """What is known of all the rows beforehand. In regression, the targets' mean and deviation."""

    rows: int
    is_sparse: bool
    level: np.ndarray
    spread: np.ndarray


def solve(source: Source, recipe: Recipe, outline: Outline, effort: Effort) -> Solution:
    """For an L2 penalty above zero, finite costs, and any loss but Crammer and Singer's."""
    count, size = recipe.form.targets.shape[1], 8 * recipe.width**2
    full = recipe.width <= (_WIDEST_SPARSE if outline.is_sparse else WIDEST) + 1
    full = full or recipe.basis is not None or recipe.form.loss in losses.PIECEWISE_LINEAR
    together = count
    if recipe.form.loss is Loss.MULTINOMIAL:
        full = full and count * size <= 4 * _HESSIAN_BYTES
    elif not recipe.shares_hessian:
        together = int(np.clip(_HESSIAN_BYTES // size if full else count, 1, _MOST_OUTPUTS))
    groups, solutions = spans(count, together), []
    with single_threaded_blas(), np.errstate(all="ignore"):
        for group, monitor in zip(groups, effort.monitor.split(len(groups)), strict=True):
            share = dataclasses.replace(effort, monitor=monitor)
            outputs = np.arange(count)[group]
            solutions.append(_Search(source, recipe, outline, share, outputs, full).run())
    return joined(solutions)


class _Search:
    """Its arrays have a row for each output. Joint outputs repeat the figures that they share."""

    def __init__(
        self,
        source: Source,
        recipe: Recipe,
        outline: Outline,
        effort: Effort,
        outputs: np.ndarray,
        full: bool,
    ) -> None:
        self.source, self.recipe, self.effort = source, recipe, effort
        self.outputs, self.full = outputs, full
        form, count, width = recipe.form, len(outputs), recipe.width
        self.joint, self.free = form.loss is Loss.MULTINOMIAL, form.intercept is Intercept.FREE
        self.penalty = np.append(np.full(width - 1, form.l2), 0.0 if self.free else form.l2)
        self.weights = self._first_weights(outline)
        self.best = self.weights.copy()
        self.upper, self.lower = np.full(count, math.inf), np.zeros(count)
        self.stiffness = Risk(form, 1).stiffness[outputs]
        self.floor = np.zeros(count)  # the objective of an exact fit, which has no relative gap
        if form.loss in losses.REGRESSION:
            level, spread = outline.level[outputs], outline.spread[outputs]
            errors = losses.values(form.loss, 1e-13 * np.hypot(level, spread), np.zeros(1))
            self.floor = outline.rows * form.costs.max() * errors
            if form.loss is Loss.EPSILON_INSENSITIVE:
                self.stiffness = 0.5 / np.where(spread > 0, spread, 1.0)
        self.stiffest = self.stiffness * _MOST_STIFFENING
        self.decrement = np.full(count, math.inf)  # the fall that the last step promised
        self.curved = np.full(count, float(outline.rows))
        self.sample = max(_ROWS_PER_WEIGHT * width, outline.rows * (_CHEAP_WIDTH / width) ** 2)
        self.sample = math.inf if outline.is_sparse else self.sample
        self.idle = np.zeros(count, int)
        self.inverse: steps.Inverse | None = None  # kept where the Hessian is constant

    def run(self) -> Solution:
        effort, taken, live = self.effort, 0, np.arange(len(self.outputs))
        aim = min(effort.tol, _RIDGE_GAP) if self.recipe.shares_hessian else effort.tol
        limit = _DEFAULT_STEPS if effort.max_iter is None else effort.max_iter
        stop = Stop.STALLED
        while True:
            strides = np.ceil(self.curved[live] / self.sample).clip(1)
            if self.recipe.shares_hessian:
                strides[:] = 1
            wanted = strides if self.inverse is None else None
            task = functools.partial(sums.derivatives, self._point(live), wanted, self.full)
            found: Derivatives = self.source.total(task)
            gaps = self._record(live, found)
            going = ~(gaps <= aim) & (self.idle[live] < _IDLE_STEPS)
            if not going.any():
                break
            worst = float(gaps[going].max())
            if not effort.monitor.tick(log_progress(1.0, worst, aim), f"gap {worst:.1e}"):
                stop = Stop.TIME_LIMIT
                break
            if taken >= limit:
                stop = Stop.ITERATION_LIMIT
                break
            live = live[going]
            self._step(live, found, going, bool((strides[going] == 1).all()), aim)
            taken += 1
        shown = slice(1 if self.joint else None)
        certificate = duality.certify(self.upper[shown], self.lower[shown], effort.tol)
        coef, intercept = self.best[:, :-1], self.recipe.constant * self.best[:, -1]
        if self.recipe.centre is not None:
            intercept = intercept - coef @ self.recipe.centre
        stop = Stop.CONVERGED if certificate.converged else stop
        return Solution(coef.copy(), intercept, certificate, taken, stop)

    def _first_weights(self, outline: Outline) -> np.ndarray:
        recipe, start = self.recipe, self.effort.start
        weights = np.zeros((len(self.outputs), recipe.width))
        if start is not None:
            weights[:, :-1] = coef = start.coef[self.outputs]
            moved = 0.0 if recipe.centre is None else coef @ recipe.centre
            weights[:, -1] = (start.intercept[self.outputs] + moved) / (recipe.constant or 1.0)
        elif recipe.form.loss in losses.REGRESSION and self.free:
            weights[:, -1] = outline.level[self.outputs]
        return weights - weights.mean(axis=0) if self.joint else weights

    def _point(self, live: np.ndarray) -> Point:
        return Point(self.recipe, self.outputs[live], self.weights[live], self.stiffness[live])

    def _record(self, live: np.ndarray, found: Derivatives) -> np.ndarray:
        """Keep the best model and the best bound. Returns the relative gaps between them."""
        point, before = self._point(live), (self.upper - self.lower)[live]
        primal = found.risk + steps.inner(point, self.penalty * point.weights, point.weights) / 2
        require_finite(np.minimum(primal, self.upper[live]))
        better = live[primal <= self.upper[live] * (1 + 1e-15)]
        self.best[better] = self.weights[better]
        self.upper[live] = np.fmin(primal, self.upper[live])
        shares = self._balance(found) if self.free else np.ones((1, 1))
        pull = np.sum(shares[..., None] * found.pulls, axis=0) * (self.penalty > 0)
        dual = np.sum(shares * found.terms, axis=0)
        dual = dual - steps.inner(point, pull, pull) / (2 * self.recipe.form.l2)
        self.lower[live] = np.fmax(self.lower[live], np.where(dual < math.inf, dual, 0.0))
        self.lower = np.where(self.upper <= self.floor, self.upper, self.lower)
        self.curved[live] = found.curved
        is_busy = (self.upper - self.lower)[live] < 0.8 * before
        is_busy |= self.decrement[live] > 1e-15 * primal
        self.idle[live] = np.where(is_busy, 0, self.idle[live] + 1)
        return duality.relative_gaps(self.upper[live], self.lower[live])

    def _balance(self, found: Derivatives) -> np.ndarray:
        """The share of each group's dual that can stay."""
        totals = found.pulls[..., -1]
        kept = duality.balanced(self.recipe.form.loss, np.eye(len(totals)), totals)
        shares = np.nan_to_num(kept / totals)
        return shares.diagonal()[:, None] if self.joint else shares

    def _step(
        self, live: np.ndarray, found: Derivatives, going: np.ndarray, is_whole: bool, aim: float
    ) -> None:
        point, primal, slack = self._point(live), self.upper[live], found.slack[going]
        gradient = self.penalty * point.weights - found.pulls.sum(axis=0)[going]
        left = steps.inner(point, gradient, gradient) / (2 * self.recipe.form.l2)
        due = np.minimum(self.decrement[live], left) <= _INNER_SHARE * slack
        due &= (slack > 0.5 * aim * primal) & (point.stiffness < self.stiffest[live])
        stiffening = np.where(due, _STIFFENING, 1.0)
        gradient -= (stiffening - 1)[:, None] * found.curved_pull[going]
        self.stiffness[live] *= stiffening

        ridge = np.tile(self.penalty, (len(live), 1))
        if self.free:  # where no row is curved, lend the intercept one's curvature
            lent = self.stiffness[live] * self.recipe.form.costs.max()
            ridge[:, -1] = np.where(found.curved[going] > 0, 0.0, lent)
        if self.recipe.shares_hessian:
            inverse = self.inverse or steps.Inverse(found.hessians, point.stiffness, ridge)
            self.inverse = inverse
        else:
            inverse = steps.Inverse(found.hessians[going], self.stiffness[live], ridge)
        if inverse.is_faithful and is_whole and not self.joint:
            direction = inverse.times(-gradient)
        else:
            system = point, inverse, ridge, stiffening, gradient
            direction = steps.newton_direction(self.source, *system, primal, self.effort.monitor)
        lengths = np.ones(len(live))
        if self.recipe.form.loss is not Loss.SQUARED:
            lengths = steps.step_lengths(self.source, self._point(live), direction, self.penalty)
        self.weights[live] += np.nan_to_num(lengths[:, None] * direction)
        promised = -steps.inner(point, gradient, direction) / 2
        self.decrement[live] = np.where(due, math.inf, np.where(lengths > 0, promised, 0.0))
