"""Newton's method for any loss and penalty of `problem.py`, from products with the data alone.

Each round takes the dual point a = -gradient of the loss, which gives the duality gap to stop on,
then a Newton step and a line search. Under L1 the step is a proximal one (Lee, Sun and Saunders
2014) over a working set: the weights that are not zero, and the worst violators among the rest.
A loss with kinks is smoothed as in `envelopes.py`, more sharply each time that the smooth problem
is solved well enough: the semismooth Newton augmented Lagrangian method (Yan and Li 2020).
"""

import math
from collections.abc import Callable

import numpy as np

from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.coordinate.bounds import Bounds
from widemargin.solvers.linear.coordinate.envelopes import Curvature, Envelope
from widemargin.solvers.linear.coordinate.quadratic_model import Model, Stepper
from widemargin.solvers.numerics import line_search
from widemargin.solvers.solution import Stop

_MOST_ROUNDS = 5000
_NEGLIGIBLE = 1e-14  # a share of the objective that rounding hides
_FIRST_UNKNOWNS = 64


def minimise(bounds: Bounds, anchor: np.ndarray | None = None, patience: int = 6) -> Stop:
    """Go on from the bounds' best model. Its design is by columns under L1, else by rows.

    It stalls after `patience` rounds that change neither the objective nor the gap.
    """
    return _Newton(bounds, bounds.first_duals if anchor is None else anchor).run(patience)


class _Newton:
    def __init__(self, bounds: Bounds, anchor: np.ndarray) -> None:
        self.bounds, self.design, self.problem = bounds, bounds.design, bounds.problem
        self.envelope = Envelope(bounds, anchor, 1.0)
        if self.envelope.kinked:
            self.envelope.sharpness = self._first_sharpness()
        self.sharpest = self.envelope.sharpness * 1e18
        self.constant = bounds.constant if bounds.constant < math.inf else 0.0
        self.stepper = Stepper(bounds)
        self.weights = bounds.weights.copy()
        self.scores = self.design.scores(self.weights)
        self.damping = 1e-4
        self.decrease, self.length = math.inf, 1.0  # of the last step

    def run(self, patience: int) -> Stop:
        bounds, envelope = self.bounds, self.envelope
        take_step = self._sparse_step if self.problem.l1 else self._smooth_step
        idle, steps, last_gap, last_mismatch = 0, 0, math.inf, math.inf
        for _ in range(_MOST_ROUNDS):
            duals = envelope.duals(self.scores)
            correlations = self.design.correlations(duals)
            self._offer(duals, correlations)
            if stop := bounds.stop_reason():
                return stop
            gradient, mismatch = bounds.l2 * self.weights - correlations, envelope.mismatch(duals)
            size = bounds.primal
            if envelope.kinked:  # at a large cost, the smoothed objective is far below the true one
                size = min(size, np.abs(duals).sum() * np.abs(bounds.targets).max())
            size += _NEGLIGIBLE * self.constant
            stuck = not self.decrease > _NEGLIGIBLE * size
            # The mismatch prices a violation at its dual, and the objective at its cost.
            share = np.abs(duals).max() / bounds.costs.max() if bounds.costs.max() < math.inf else 1
            too_smooth = mismatch > max(1e-3 * share * bounds.gap, _NEGLIGIBLE) * size
            too_smooth &= envelope.sharpness < self.sharpest
            if bounds.gap < 0.7 * last_gap:
                idle, last_gap = 0, bounds.gap
            elif stuck and not too_smooth and (idle := idle + 1) == patience:
                return Stop.STALLED
            if envelope.kinked and steps and (stuck or self._inner_gap(gradient) <= mismatch):
                if too_smooth and mismatch > 0.1 * last_mismatch:
                    envelope.sharpness *= 10 if steps <= 3 else 3
                envelope.anchor, steps, last_mismatch = duals, 0, mismatch
                duals = envelope.duals(self.scores)
                gradient = bounds.l2 * self.weights - self.design.correlations(duals)
            take_step(envelope.curvature(self.scores, duals), gradient, duals)
            bounds.iterations += 1
            steps += 1
        return Stop.STALLED

    def _offer(self, duals: np.ndarray, correlations: np.ndarray) -> None:
        bounds = self.bounds
        bounds.offer_model(self.weights, self.scores)
        if bounds.has_bound:
            bounds.offer_duals(duals, correlations)
        elif bounds.primal <= duality.separated(self.problem):
            bounds.dual = bounds.primal  # the classes are separated, and the infimum is zero
        else:  # the Newton decrement, with room for an inexact step
            bounds.dual = max(0.0, bounds.primal - 100 * self.decrease)

    def _first_sharpness(self) -> float:
        """The kink is rounded over about a unit of margin; more, if that is badly conditioned."""
        sharpness = 1.0
        if self.problem.loss in losses.TUBE:
            sharpness /= float(np.std(self.bounds.targets)) or 1.0
        if self.problem.l1:
            return sharpness
        stiffness = np.mean(self.envelope.scale * self.design.squared_norms()) / self.problem.l2
        if self.bounds.costs.max() == math.inf:
            return 10 / (stiffness or 1.0)
        return max(min(sharpness, 10 / stiffness), 1e-9 * sharpness)

    def _violations(self, gradient: np.ndarray) -> np.ndarray:
        """Each weight's distance from optimality; negative for a zero with room to spare."""
        l1, weights = self.bounds.l1, self.weights
        return np.abs(gradient + l1 * np.sign(weights)) - l1 * (weights == 0)

    def _inner_gap(self, gradient: np.ndarray) -> float:
        """About the duality gap of the smoothed problem."""
        violations = np.maximum(self._violations(gradient), 0)
        gap = 0.0
        if self.bounds.free:
            gap, violations = violations[0, -1] * (1 + abs(self.weights[0, -1])), violations[:, :-1]
        if self.problem.l2:
            return gap + np.vdot(violations, violations) / (2 * self.problem.l2)
        return gap + self.bounds.primal * violations.max() / self.problem.l1

    def _smooth_step(self, curvature: Curvature, gradient: np.ndarray, duals: np.ndarray) -> None:
        accuracy = min(0.1, self.bounds.gap**0.25) if self.bounds.has_bound else 0.01
        step = self.stepper.smooth_step(curvature, gradient, self.envelope.peak().max(), accuracy)
        if len(step) > 1:  # a joint loss does not see what all classes share
            step -= step.mean(axis=0)
        ridge = self.bounds.l2 * step
        slope = self._slope(
            duals, self.design.scores(step), np.vdot(gradient, step), np.vdot(ridge, step)
        )
        self._search(slope, longest=1e12)
        if self.length:
            self.weights += self.length * step
            self.scores = self.design.scores(self.weights)

    def _sparse_step(self, curvature: Curvature, gradient: np.ndarray, duals: np.ndarray) -> None:
        violations = self._violations(gradient)
        outputs, columns = self._working_set(violations)
        if not len(columns):
            self.decrease = 0.0
            return
        distinct, places = np.unique(columns, return_inverse=True)
        design = self.design.with_columns(distinct)
        l1, l2, old = (
            self.bounds.l1[columns],
            self.bounds.l2[columns],
            self.weights[outputs, columns],
        )
        # Few rows may have curvature, so a step is also held back as if all of them had a little.
        peaks = design.correlations(self.envelope.peak(), squared=True)[0, places]
        model = Model(
            outputs, places, old, gradient[outputs, columns], l2 + self.damping * peaks, l1
        )
        new = self.stepper.sparse_step(design, curvature, model, 0.05 * violations.max())

        def scores_of(values: np.ndarray) -> np.ndarray:
            weights = np.zeros((len(gradient), len(distinct)))
            weights[outputs, places] = values
            return design.scores(weights)

        step = new - old
        chord = l1 @ (np.abs(new) - np.abs(old))  # which bounds the L1 term from above
        slope = self._slope(duals, scores_of(step), model.gradient @ step + chord, l2 @ step**2)
        self._search(slope, longest=1.0)
        if self.length:
            self.weights[outputs, columns] = new if self.length == 1 else old + self.length * step
            self.scores = scores_of(self.weights[outputs, columns])
        change = 0.1 if self.length in (0, 1) else min(0.5 / self.length, 100)
        least = 1e-15 * self.bounds.primal / self.constant  # curvature falls with the loss
        self.damping = min(max(self.damping * change, least), 1.0)

    def _working_set(self, violations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The support, and at most as many violators again."""
        support = np.flatnonzero(self.weights)
        others = np.flatnonzero((violations > 0) & (self.weights == 0))
        if len(others) > (room := max(len(support), _FIRST_UNKNOWNS)):
            others = others[np.argpartition(violations.ravel()[others], -room)[-room:]]
        return np.divmod(np.sort(np.concatenate([support, others])), violations.shape[1])

    def _slope(
        self, duals: np.ndarray, change: np.ndarray, first: float, ridge: float
    ) -> Callable[[float], float]:
        """The objective's derivative along a step, which keeps more digits than its value."""

        def slope(length: float) -> float:
            if length == 0:
                return first
            moved = self.envelope.duals(self.scores + length * change)
            return first + length * ridge - np.vdot(moved - duals, change)

        return slope

    def _search(self, slope: Callable[[float], float], longest: float) -> None:
        first = slope(0.0)
        self.length = line_search.by_slope(slope, longest) if -math.inf < first < 0 else 0.0
        self.decrease = -first * max(self.length, 1.0) if self.length else 0.0
