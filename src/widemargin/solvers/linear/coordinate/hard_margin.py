"""The hard margin, dense or sparse:

    minimise  l2/2 |w|^2   subject to   y_i (<w, x_i> + b) >= 1   wherever costs_i is infinite

First the squared violations are minimised without a penalty (Han 1980). That ends either with a
model that separates the rows, or with residuals a for which X'a = 0. Those name a point that lies
in both classes' hulls, which proves that no model does (Gordan's theorem).

The dual is the hinge's without an upper bound, so `dual_descent` then serves, until the relative
duality gap is `tol`. Any model that separates the rows is scaled until it is feasible, which bounds
the optimum from above. The best multiple of any dual point bounds it from below.
"""

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime.errors import NotSeparableError
from widemargin.runtime.forks import cached_property
from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.coordinate import proximal_newton
from widemargin.solvers.linear.coordinate.bounds import Bounds, solve_outputs
from widemargin.solvers.linear.coordinate.dual_descent import BoxDescent
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_TOUCHING = 1e-10  # the distance between the hulls, in each feature's root mean square
_NEED = "C=inf needs classes that a hyperplane separates"
_REMEDY = "Use a finite C, which allows rows inside the margin, or a kernel."


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    """Raises `NotSeparableError` if some output has no separating hyperplane."""
    design = LineDesign.of_rows(problem, effort.threads)
    norms = design.squared_norms()

    def widen(bounds: Bounds) -> Stop:
        if bounds.primal < math.inf:
            return BoxDescent(bounds, norms).run()
        weights = _separate(bounds)
        stop = BoxDescent(bounds, norms).run()
        if stop is not Stop.CONVERGED:
            bounds.offer_model(weights, design.scores(weights))
        return stop

    return solve_outputs(widen, design, replace(problem, loss=Loss.HINGE), effort, _Margins)


def _separate(bounds: Bounds) -> np.ndarray:
    """Weights that separate the rows, unless a limit comes first."""
    counted = (bounds.problem.costs > 0).astype(np.float64)
    problem = replace(bounds.problem, loss=Loss.SQUARED_HINGE, costs=counted, l2=0.0)
    effort = replace(bounds.effort, tol=0.0, monitor=Monitor(bounds.effort.monitor.deadline))
    violations = _Violations(bounds.design, problem, effort)
    if proximal_newton.minimise(violations, patience=40) is Stop.STALLED:
        raise NotSeparableError(
            f"{_NEED}, and rounding error hides any that does. Scale the features. {_REMEDY}"
        )
    bounds.iterations = violations.iterations
    return violations.weights


def _margin(bounds: Bounds, scores: np.ndarray) -> tuple[float, float]:
    """The least signed score once a free intercept is moved to the best place, and that move."""
    signs = bounds.targets * (bounds.costs > 0)
    above = float(np.min(scores, where=signs > 0, initial=math.inf))
    below = float(np.max(scores, where=signs < 0, initial=-math.inf))
    if bounds.free and math.isfinite(above - below):
        return (above - below) / 2, -(above + below) / 2
    return float(np.minimum(above, -below)), 0.0


class _Violations(Bounds):
    """Its gap closes when a model separates the rows; a dual point can only prove overlap."""

    def __init__(self, design: LineDesign, problem: LinearProblem, effort: Effort) -> None:
        super().__init__(design, problem, effort)
        self.has_bound = True

    def offer_model(self, weights: np.ndarray, scores: np.ndarray) -> None:
        super().offer_model(weights, scores)
        if _margin(self, scores)[0] > 0.5:  # well clear of rounding error
            self.primal, self.weights = 0.0, weights.copy()

    def lower_bound(self, duals: np.ndarray, correlations: np.ndarray) -> float:
        between = np.abs(correlations[0]) / np.abs(duals).sum()
        if self.primal > 0 and np.all(between <= _TOUCHING * self._sizes):
            raise NotSeparableError(f"{_NEED}, but these overlap. {_REMEDY}")
        return 0.0

    @cached_property
    def _sizes(self) -> np.ndarray:
        squares = self.design.correlations(self.costs / self.costs.sum(), squared=True)[0]
        return np.sqrt(np.where(squares < math.inf, squares, 0))


class _Margins(Bounds):
    def offer_model(self, weights: np.ndarray, scores: np.ndarray) -> None:
        """Until one separates the rows, the latest model is the best."""
        margin, move = _margin(self, scores)
        if margin > 0:
            feasible = weights / margin
            feasible[0, -1] += move / margin
            value = float(self.l2 @ feasible[0] ** 2) / 2
            if value <= self.primal:
                self.primal, self.weights = value, feasible
        elif self.primal == math.inf and np.isfinite(weights).all():
            self.weights = weights.copy()

    def lower_bound(self, duals: np.ndarray, correlations: np.ndarray) -> float:
        penalised = slice(-1 if self.free else None)
        between = correlations[0, penalised] / np.abs(duals).sum()
        return float(0.5 / np.sum(between**2 / self.l2[penalised]))
