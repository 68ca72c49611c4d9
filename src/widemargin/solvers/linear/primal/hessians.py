"""Factorised Hessians, `penalty + sum_i curvature_i x_i x_i'`, as exact as is worth paying for.

A factor is exact where few rows have curvature. Otherwise it is built from a sample of them, drawn
in proportion to curvature, and preconditions conjugate gradients. Each row keeps its lottery
number, so successive samples overlap and only the difference is added. A factor is renewed once
the passes spent on conjugate gradients have cost as much as renewing it would. Costs are counted
in operations, not timed, so the result is reproducible.
"""

import math

import numpy as np

from widemargin.runtime.threads import parallel_map
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import Design
from widemargin.solvers.linear.primal.risks import Risk
from widemargin.solvers.numerics import lapack

WIDEST = 10_000  # weights; beyond that, the diagonal preconditions
MOST_BYTES = 1 << 30  # for the factors of the outputs that advance together
_CALL = 3e6  # Python's share of a pass, in operations
_SAMPLE_PASSES = 2.0
_LASTING_PASSES = 24.0  # where curvature is all or nothing, a sum stays good for many steps
_CREDIT = 40.0  # passes that an outdated factor is expected to cost
_SLOW_SOLVE = 12  # passes
_FEWEST_ROWS = 2000
_TASKS = 8
_EXACT_ERROR, _USABLE_ERROR = 0.003, 0.05  # rounding error, relative to a pivot


class _Factor:
    """One Hessian. Until it is first built, its diagonal stands in for it."""

    def __init__(self, budget: float, inherited: np.ndarray | None = None) -> None:
        self.budget = budget  # rows
        self.cholesky = inherited
        self.diagonal = np.ones(1)
        self.exact = False
        self.fresh = False
        self.debt = 0.0
        self._sharp = False
        self._gram = np.empty((0, 0), np.float32)
        self._weights: np.ndarray | float = 0.0
        self._peak: np.ndarray | float = 0.0  # the largest diagonal so far, which sets the error

    def plan(self, curvature: np.ndarray, lottery: np.ndarray) -> tuple[np.ndarray, int]:
        """The rows' weights in a new factor, and how many rows it takes to get there."""
        weights = curvature
        if np.count_nonzero(curvature) > self.budget:
            top = curvature.max()
            level = top * 2.0 ** np.round(np.log2(curvature.sum() / self.budget / top))
            weights = np.where(curvature > level * lottery, np.maximum(curvature, level), 0.0)
        changed = np.count_nonzero(weights != self._weights)
        return weights, int(min(np.count_nonzero(weights), changed))

    def renew(
        self, design: Design, weights: np.ndarray, stiffness: float, ridge: np.ndarray, tasks: int
    ) -> bool:
        """Returns whether the factor is true to these weights."""
        dtype = np.promote_types(design.dtype, self._gram.dtype)
        change = weights - self._weights
        self._weights = weights.copy()
        if np.count_nonzero(change) < np.count_nonzero(weights):
            self._add(design, change, tasks)
            if self._factorise(stiffness, ridge):
                return self._sharp
        for precision in dict.fromkeys((dtype, np.dtype(np.float64))):
            self._gram, self._peak = np.zeros((design.width, design.width), precision), 0.0
            self._add(design, weights, tasks)
            if self._factorise(stiffness, ridge):
                return self._sharp
        self.cholesky = lapack.jittered_factor(self._matrix(stiffness, ridge), least=1e-12)[0]
        return False

    def divide(self, rows: np.ndarray) -> np.ndarray:
        if self.cholesky is None:
            return rows / self.diagonal
        return lapack.solve(self.cholesky, rows)

    def _add(self, design: Design, weights: np.ndarray, tasks: int) -> None:
        rows = np.flatnonzero(weights)
        design.add_gram(self._gram, rows, weights[rows], tasks)
        self._peak = np.maximum(self._peak, self._gram.diagonal())

    def _matrix(self, stiffness: float, ridge: np.ndarray) -> np.ndarray:
        matrix = self._gram * float(stiffness)
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
        diagonal += ridge
        diagonal[diagonal == 0] = 1.0
        return matrix

    def _factorise(self, stiffness: float, ridge: np.ndarray) -> bool:
        """False if rounding error swamps a pivot."""
        self.cholesky = None
        matrix = self._matrix(stiffness, ridge)
        noise = np.finfo(matrix.dtype).eps * stiffness * self._peak
        error = (noise / matrix.diagonal() ** 2).max() if lapack.factorise(matrix) else math.inf
        if error < _USABLE_ERROR:
            self.cholesky, self._sharp = matrix, error < _EXACT_ERROR
        return self.cholesky is not None


class Hessians:
    """A factor for each output. They share one at first, and for good if they must or can."""

    def __init__(self, design: Design, risk: Risk, seed: int, from_zero: bool) -> None:
        self._design, self._risk = design, risk
        outputs = len(risk.targets)
        self._lottery = np.random.default_rng(seed).random(design.rows, np.float32)
        self._constant = risk.loss is Loss.SQUARED and len(risk.costs) == 1
        too_many = 8 * outputs * design.width**2 > MOST_BYTES
        self._always_shared = self._constant or (too_many and risk.joint)
        self._shared = self._always_shared or (from_zero and outputs > 1 and design.stored > 1e5)
        self._started = False
        direct = self._constant and not design.sparse
        common = _Factor(math.inf if direct else self._budget(outputs))
        common.debt = math.inf if direct else 0.0
        self._factors = [common] * outputs
        if not self._shared:
            self._split()

    def renew(self, outputs: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Bring the factors that are due up to date. Returns which of them are exact."""
        risk, cost = self._risk, self._pass_cost(len(outputs))
        if self._shared and self._started and not self._always_shared:
            self._split()
        self._started = True
        if not self._shared:
            tasks = _TASKS // len(outputs)

            def one(place: int) -> bool:
                k = outputs[place]
                parts = risk.curvature[k], risk.stiffness[k], ridge[place]
                return self._renew(self._factors[k], *parts, cost, tasks)

            threads = self._design.threads if cost > 2 * _CALL else 1
            exact = np.array(parallel_map(one, range(len(outputs)), threads))
            return exact & (not risk.joint)
        common = self._factors[0]
        if not (
            self._constant and common.budget > self._design.rows and common.cholesky is not None
        ):
            mean = risk.stiffness[outputs] @ risk.curvature[outputs] / len(outputs)
            self._renew(common, mean, 1.0, ridge[0], cost * len(outputs), _TASKS)
        return np.full(len(outputs), common.exact and self._constant)

    def divide(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each output's row times the inverse of its factor."""
        if self._shared:
            result = self._factors[0].divide(rows).astype(np.float64)
        else:
            result = np.empty_like(rows)
            for place, k in enumerate(outputs):
                result[place] = self._factors[k].divide(rows[place : place + 1])
        if self._risk.joint:  # shifting all classes alike changes no loss, so the optimum has none
            result -= result.mean(axis=0)
        return result

    def charge(self, outputs: np.ndarray, passes: np.ndarray) -> None:
        """Record the passes of conjugate gradients that each output has just taken."""
        cost = self._pass_cost(len(outputs))
        for k, count in zip(outputs, passes, strict=True):
            factor = self._factors[k]
            factor.debt += cost * (count - 1)
            if factor.fresh and count > _SLOW_SOLVE:
                factor.budget, factor.fresh = 2 * factor.budget, False

    def patience(self, outputs: int) -> int:
        """The passes after which a solve should stop, so that its factor can be renewed."""
        renewal = self._renewal_cost(min(self._design.rows, self._budget(outputs)))
        return int(min(30 + renewal / self._pass_cost(outputs), 500))

    @np.errstate(all="ignore")
    def _renew(
        self,
        factor: _Factor,
        curvature: np.ndarray,
        stiffness: float,
        ridge: np.ndarray,
        pass_cost: float,
        tasks: int,
    ) -> bool:
        design, width = self._design, self._design.width
        factor.exact = factor.fresh = False
        if width <= WIDEST:
            weights, rows = factor.plan(curvature, self._lottery)
            if self._renewal_cost(rows) <= factor.debt + _CREDIT * pass_cost:
                faithful = factor.renew(design, weights, stiffness, ridge, tasks)
                factor.exact = faithful and (
                    weights is curvature or np.array_equal(weights, curvature)
                )
                factor.fresh, factor.debt = True, 0.0
        if factor.cholesky is None:
            diagonal = ridge + stiffness * curvature.mean() * design.squares
            factor.diagonal = np.where(diagonal > 0, diagonal, 1.0)
        return factor.exact

    def _split(self) -> None:
        self._shared = False
        budget = self._budget(len(self._factors))
        self._factors = [_Factor(budget, common.cholesky) for common in self._factors]

    def _pass_cost(self, outputs: int) -> float:
        """One output's share of a Hessian-vector product, in operations at a Gram sum's speed."""
        design = self._design
        per_value = 40 + 60 / outputs if design.sparse else 4 + 28 / outputs
        return per_value * design.stored + 300 * design.rows + _CALL

    def _renewal_cost(self, rows: float) -> float:
        return rows * self._design.row_cost + self._design.width**3 / 2

    def _budget(self, outputs: int) -> float:
        design = self._design
        lasting = self._risk.loss not in losses.CURVED and not self._shared
        passes = _LASTING_PASSES if lasting else _SAMPLE_PASSES
        return max(
            _FEWEST_ROWS, 4 * design.width, passes * self._pass_cost(outputs) / design.row_cost
        )
