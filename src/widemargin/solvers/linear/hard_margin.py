"""The hard margin, dense or sparse:

    minimise  l2/2 |w|^2   subject to   y_i (<w, x_i> + b) >= 1   wherever costs_i is infinite

Its dual is the hinge's without an upper bound, so `dual_descent` serves. Only the bounds differ.
Any model that separates the rows is scaled until it is feasible, which bounds the optimum from
above. Any dual point a names a point in each class's hull; their distance |X'a| / sum |a| bounds
the margin (Bennett and Bredensteiner 2000). The solver stops when the two bounds agree to `tol`,
or when that distance vanishes in every feature, relative to the feature's own size.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from widemargin.runtime.errors import NotSeparableError
from widemargin.solvers.linear.bracket import Bracket, solve_outputs
from widemargin.solvers.linear.dual_descent import BoxDescent
from widemargin.solvers.linear.lines import Design
from widemargin.solvers.linear.problem import Effort, LinearProblem, Loss
from widemargin.solvers.solution import Solution, Stop

_TOUCHING = 1e-10  # of a feature's root mean square
_REMEDY = "Use a finite C, which allows rows inside the margin, or a kernel."


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    """Raises `NotSeparableError` if some output has no separating hyperplane."""
    design = Design.of_rows(problem, effort.threads)
    norms = design.squared_norms()

    def separate(bracket: Bracket) -> Stop:
        stop = BoxDescent(bracket, norms).run()
        if stop is Stop.STALLED and bracket.primal == math.inf:
            raise NotSeparableError(
                "C=inf needs classes that a hyperplane separates, and none was found within "
                f"rounding error. Scaling the features may reveal one. {_REMEDY}"
            )
        return stop

    return solve_outputs(separate, design, replace(problem, loss=Loss.HINGE), effort, _Margins)


class _Margins(Bracket):
    def offer_model(self, weights: np.ndarray, scores: np.ndarray) -> None:
        """Until one separates the rows, the latest model is the best."""
        signs = self.targets * (self.costs > 0)
        above = np.min(scores, where=signs > 0, initial=math.inf)
        below = np.max(scores, where=signs < 0, initial=-math.inf)
        margin, feasible = min(above, -below), weights.copy()
        if self.free and math.isfinite(above - below):
            margin = (above - below) / 2
            feasible[0, -1] -= (above + below) / 2
        if margin > 0:
            feasible /= margin
            value = float(self.l2 @ feasible[0] ** 2) / 2
            if value <= self.primal:
                self.primal, self.weights = value, feasible
        elif self.primal == math.inf and np.isfinite(weights).all():
            self.weights = weights.copy()

    def lower_bound(self, duals: np.ndarray, correlations: np.ndarray) -> float:
        """The dual value at the best multiple of `duals`."""
        mass = np.abs(duals).sum()
        if not 0 < mass < math.inf:
            return 0.0
        penalised = slice(-1 if self.free else None)
        between = correlations[0, penalised] / mass
        if self.primal == math.inf and np.all(
            np.abs(between) <= _TOUCHING * self._sizes[penalised]
        ):
            raise NotSeparableError(
                f"C=inf needs classes that a hyperplane separates, but these overlap. {_REMEDY}"
            )
        return float(0.5 / np.sum(between**2 / self.l2[penalised]))

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        counted = self.costs > 0
        squares = self.design.correlations(counted / counted.sum(), squared=True)[0]
        return np.sqrt(np.where(squares < math.inf, squares, 0))
