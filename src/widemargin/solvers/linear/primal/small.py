"""The Newton steps of newton.py for data that fits in the cache, where Python would be the cost.

Outputs go one at a time, and a step is a few compiled calls. Its Hessian is built afresh from the
curved rows. Under the multinomial loss, each class's block, from a sample of them, preconditions
conjugate gradients.

There are no safeguards here. An output that does not reach its aim is put back as it was, for the
general search, which also computes every certificate.
"""

import math

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import Design, Recomputed
from widemargin.solvers.linear.primal.risks import SUMS, Risk, is_time_to_tighten
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.numerics import line_search

_WIDEST = 128  # features
_MOST_WORK = 1.5e7  # operations in one Hessian
_MOST_BLOCKS = 16  # of that size, in a joint step
_MOST_STEPS = 150
_IDLE_STEPS = 8
_MOST_PASSES = 50  # of conjugate gradients
_SAMPLED = 5.0  # rows per weight


def suits(problem: LinearProblem) -> bool:
    (rows, features), outputs = problem.X.shape, problem.targets.shape[1]
    if isinstance(problem.X, Recomputed) or features > _WIDEST or not problem.l2:
        return False
    work = rows * (features + 20) ** 2
    if problem.loss is Loss.SQUARED:  # the general search has one Hessian for all outputs
        work *= outputs
    elif problem.loss is Loss.MULTINOMIAL:
        work *= max(1, outputs // _MOST_BLOCKS)
    return bool(work <= _MOST_WORK)


class Descent:
    """Works in place on a search's `risk`, and on its (K, D) `weights` and (K, n) `scores`."""

    def __init__(self, design: Design, risk: Risk, weights: np.ndarray, scores: np.ndarray) -> None:
        self._risk, self._weights, self._scores = risk, weights, scores
        self._penalty, self._rows = design.penalty, design.matrix()
        self._columns = np.ascontiguousarray(self._rows.T)
        count, width = len(weights) if risk.joint else 1, design.width
        self._gradient, self._direction = np.empty((2, count, width))
        self._moves = np.empty((count, design.rows))
        self._factors = np.empty((count, width, width))
        self._gathered = np.empty((width, design.rows))
        self._sample, self._leverage = math.inf, np.ones(design.rows)
        if risk.joint:  # a row with a rare feature is what a sample can least do without
            self._sample = _SAMPLED * width + 100
            squares = np.where(design.squares > 0, design.squares, 1.0)
            self._leverage = self._rows**2 @ (1 / squares) + 1 / design.rows

    def run(self, k: int, aim: float, enough: float, limit: int, monitor: Monitor) -> int | None:
        """The steps that took output k, or a joint loss's all, to a relative gap of `aim`.

        Where rounding stops it short, `enough` will do. None if it got to neither.
        """
        risk, part = self._risk, slice(None) if self._risk.joint else slice(k, k + 1)
        state = [self._weights[part], self._scores[part]]
        state += [risk.anchors[part], risk.stiffness[part]] if risk.smoothed else []
        before = [array.copy() for array in state]
        steps, gap = self._descend(k, part, aim, enough, min(limit, _MOST_STEPS), monitor)
        if gap <= enough:
            return steps
        for array, values in zip(state, before, strict=True):
            array[:] = values
        return None

    def _descend(
        self, k: int, part: slice, aim: float, enough: float, limit: int, monitor: Monitor
    ) -> tuple[int, float]:
        risk, gradient, direction, moves = self._risk, self._gradient, self._direction, self._moves
        weights, scores, l2 = self._weights[part], self._scores[part], float(self._penalty[0])
        slopes = self._columns, risk.duals[part], self._penalty, weights, gradient
        line = (scores, moves) if risk.joint else (scores[0], moves[0])
        least, decrement, steps, idle = math.inf, math.inf, 0, 0
        while True:
            checkpoint()
            value, slack = risk.linearise_one(k, self._scores)
            penalty, square = _gradient(*slopes)
            primal, unsolved = value + penalty, square / (2 * l2)
            if not 0 < primal < math.inf:
                return steps, math.inf
            gap = (slack + unsolved) / primal
            idle = 0 if gap < 0.8 * least or decrement > 1e-15 * primal else idle + 1
            least = min(least, gap)
            if gap <= aim or idle >= (1 if gap <= enough else _IDLE_STEPS):
                return steps, gap
            if steps >= limit or monitor.seconds_left() <= 0:
                return steps, gap
            if risk.smoothed and is_time_to_tighten(min(decrement, unsolved), slack, aim * primal):
                risk.tighten([k], self._scores)
                _gradient(*slopes)
            if not self._find_direction(k, part, primal):
                return steps, gap
            slope, bend, decrement = _along(self._penalty, weights, gradient, direction)
            length = line_search.by_newton(risk.probe(k, *line), slope, bend)
            _add(weights, length, direction)
            _add(scores, length, moves)
            decrement *= length > 0
            steps += 1

    def _find_direction(self, k: int, part: slice, primal: float) -> bool:
        """Solve H d = -g, and find how the scores move along d. False if H is singular."""
        risk, rows, factors = self._risk, self._rows, self._factors
        curved = risk.curvature[part], risk.stiffness[k], self._sample, self._leverage
        if not _factorise(rows, curved, self._penalty, self._gathered, factors):
            return False
        _divide(factors, self._gradient, -1.0, self._direction)
        _products(self._direction, rows, rows.shape[1], False, self._moves)
        if risk.joint:
            self._refine(primal)
        return True

    def _refine(self, primal: float) -> None:
        """Conjugate gradients, from the preconditioned gradient that `_direction` holds.

        The shared routine, with NumPy for its updates, would slow a fit on 150 rows by a sixth.
        """
        search, moves, residual = self._direction.copy(), self._moves.copy(), -self._gradient
        self._direction[:], self._moves[:] = 0, 0
        product, divided = np.empty((2, *search.shape))
        size = np.vdot(residual, search)
        goal = size * min(max(size / primal, 1e-8), 0.1)
        for _ in range(_MOST_PASSES):
            _gradient(
                self._columns, self._risk.bend(slice(None), moves), -self._penalty, search, product
            )
            length = -size / np.vdot(product, search)
            if not 0 < length < math.inf:
                return
            _add(self._direction, length, search)
            _add(self._moves, length, moves)
            _add(residual, length, product)
            _divide(self._factors, residual, 1.0, divided)
            size, previous = np.vdot(residual, divided), size
            if size <= goal:
                return
            search = divided + size / previous * search
            _products(search, self._rows, search.shape[1], False, moves)


@jit(fastmath=SUMS)
def _products(
    left: np.ndarray, right: np.ndarray, length: int, lower: bool | np.bool_, out: np.ndarray
) -> None:
    """out = left right', over the first `length` columns. Two rows by four, kept in registers."""
    last_left, last_right = len(left) - 1, len(right) - 1
    for j in range(0, len(right), 4):
        j1, j2, j3 = min(j + 1, last_right), min(j + 2, last_right), min(j + 3, last_right)
        p, q, r, s = right[j], right[j1], right[j2], right[j3]
        for i in range(j if lower else 0, len(left), 2):
            i1 = min(i + 1, last_left)
            a, b = left[i], left[i1]
            ap = aq = ar = as_ = bp = bq = br = bs = 0.0
            for t in range(length):
                ap, aq = ap + a[t] * p[t], aq + a[t] * q[t]
                ar, as_ = ar + a[t] * r[t], as_ + a[t] * s[t]
                bp, bq = bp + b[t] * p[t], bq + b[t] * q[t]
                br, bs = br + b[t] * r[t], bs + b[t] * s[t]
            out[i, j], out[i, j1], out[i, j2], out[i, j3] = ap, aq, ar, as_
            out[i1, j], out[i1, j1], out[i1, j2], out[i1, j3] = bp, bq, br, bs


@jit
def _gradient(
    columns: np.ndarray,
    duals: np.ndarray,
    penalty: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float]:
    """out = penalty weights - duals X. Returns the penalty's value, and |out|^2."""
    _products(duals, columns, columns.shape[1], np.bool_(False), out)
    value = square = 0.0
    for k in range(len(out)):
        for j in range(len(penalty)):
            out[k, j] = penalty[j] * weights[k, j] - out[k, j]
            value += penalty[j] * weights[k, j] * weights[k, j]
            square += out[k, j] * out[k, j]
    return value / 2, square


@jit
def _along(
    penalty: np.ndarray, weights: np.ndarray, gradient: np.ndarray, direction: np.ndarray
) -> tuple[float, float, float]:
    """The penalty's two derivatives along a Newton step, and the fall that the step promises."""
    slope = bend = fall = 0.0
    for k in range(len(weights)):
        for j in range(len(penalty)):
            slope += penalty[j] * direction[k, j] * weights[k, j]
            bend += penalty[j] * direction[k, j] * direction[k, j]
            fall -= gradient[k, j] * direction[k, j]
    return slope, bend, fall / 2


@jit
def _add(total: np.ndarray, factor: float, term: np.ndarray) -> None:
    for k in range(len(total)):
        for j in range(total.shape[1]):
            total[k, j] += factor * term[k, j]


@jit(fastmath=SUMS)
def _factorise(
    rows: np.ndarray,
    curved: tuple[np.ndarray, float, float, np.ndarray],
    penalty: np.ndarray,
    space: np.ndarray,
    out: np.ndarray,
) -> bool:
    """A lower Cholesky factor for each row of `curvature`, from about `sample` rows of the data."""
    curvature, stiffness, sample, leverage = curved
    for k in range(len(out)):
        total = owed = 0.0
        for i in range(len(rows)):
            total += curvature[k, i] * leverage[i]
        level, count, factor = total / sample, 0, out[k]
        for i in range(len(rows)):
            weight = curvature[k, i] * leverage[i]
            if weight < level:  # light rows take turns to stand for their neighbours
                owed += weight
                weight = level if owed >= level else 0.0
                owed -= weight
            if weight > 0:
                root = math.sqrt(stiffness * weight / leverage[i])
                for j in range(len(penalty)):
                    space[j, count] = root * rows[i, j]
                count += 1
        _products(space, space, count, np.bool_(True), factor)
        for i in range(len(penalty)):
            factor[i, i] += penalty[i]
            if factor[i, i] == 0:  # a free intercept, and no curved row
                factor[i, i] = stiffness
            for j in range(i + 1):
                rest = factor[i, j]
                for t in range(j):
                    rest -= factor[i, t] * factor[j, t]
                if j == i and not rest > 1e-14 * factor[i, i]:
                    return False
                factor[i, j] = rest / factor[j, j] if j < i else math.sqrt(rest)
    return True


@jit
def _divide(factors: np.ndarray, rows: np.ndarray, sign: float, out: np.ndarray) -> None:
    """Each row times the inverse of its factorised matrix. Joint outputs then lose their mean."""
    count, width = rows.shape
    for k in range(count):
        for i in range(width):
            rest = sign * rows[k, i]
            for t in range(i):
                rest -= factors[k, i, t] * out[k, t]
            out[k, i] = rest / factors[k, i, i]
        for i in range(width - 1, -1, -1):
            out[k, i] = solved = out[k, i] / factors[k, i, i]
            for t in range(i):
                out[k, t] -= factors[k, i, t] * solved
    for j in range(width if count > 1 else 0):
        mean = 0.0
        for k in range(count):
            mean += out[k, j] / count
        for k in range(count):
            out[k, j] -= mean
