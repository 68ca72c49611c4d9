"""A two-class solver with little set-up, for the many programs on one block of kernel values.

The program and the symbols are those of `problem.py`. A round takes the variables that are free or
near to moving, and solves for them by SMO, which gathers the rows of those that do move. All of a
program's rounds run in one compiled call, so that threads seldom meet at Python's lock.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute.square import Square, row_start
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item
from widemargin.runtime.threads import checkpoint
from widemargin.runtime.types import Arrays
from widemargin.solvers.kernel import audit, smo
from widemargin.solvers.kernel.block import FAINT
from widemargin.solvers.kernel.problem import Effort, Point, Program, extremes
from widemargin.solvers.kernel.rows import add_rows
from widemargin.solvers.kernel.shrinking import Variables
from widemargin.solvers.kernel.smo import OVERHANG, Adaptive, LazyRows, take_steps

MOST_ROWS = 6000
_GATHER_UP_TO = 0.6  # share of the rows; a larger working set runs on the whole block
_REACH = 0.1  # of the violation: a variable at a bound joins in if it is this near to leaving it
_INNER_SHARE = 0.02
_STEPS = Adaptive(overshoot=0.5, unlike=0.25)
_FINISHED = 1e-10  # the violation that stands for rounding error
_CALL_WORK = 5e7  # steps times variables, so that Ctrl-C is prompt
_STEPS_PER_VARIABLE = 60  # beyond, SMO is crawling
_MOST_ROUNDS = 100
_FEWEST_AUDITS = 2
_LARGEST_TERM = 1e9  # of a start's scores; a larger one leaves its rounding error in the gradient


class StoredBlock:
    """`start` sets the rows' weights, and each `solve` goes on from the last, in `beta`."""

    @classmethod
    def if_it_pays(
        cls, matrix: KernelMatrix, rows: np.ndarray, signs: np.ndarray, effort: Effort
    ) -> "StoredBlock | None":
        if len(rows) > MOST_ROWS:
            return None
        wide = effort.finish or effort.precision == "float64"
        if not wide and effort.precision == "auto":
            wide = not 10 * matrix.rounding(np.float32).error <= effort.tol
        dtype = np.dtype(np.float64 if wide else np.float32)
        fits = (1 + _GATHER_UP_TO**2) * len(rows) ** 2 * dtype.itemsize <= effort.cache_bytes
        if fits and math.isfinite(matrix.rounding(dtype).error):
            return cls(matrix, rows, signs, dtype, effort.threads)
        return None

    def __init__(
        self,
        matrix: KernelMatrix,
        rows: np.ndarray,
        signs: np.ndarray,
        dtype: DTypeLike,
        threads: int,
    ) -> None:
        self._matrix, self._rows, self._signs = matrix, rows, signs
        evaluator, points, _ = matrix.prepared(dtype)
        self._root_errors = matrix.root_errors(dtype)[rows]
        self.square, count = Square.of(evaluator, points[rows], threads), len(rows)
        self.values, gathered = self.square.values, int(_GATHER_UP_TO * count)
        self._scratch = (
            np.empty(count, np.int64),
            np.empty(count + 1, np.int64),
            np.empty((4, count)),
            aligned_empty(gathered * (gathered + OVERHANG), dtype),
            smo.workspace(count, dtype),
            smo.ONE_GROUP,
        )
        self._lower, self._upper = np.empty(count), np.empty(count)
        self._anchor = np.zeros(count), -signs  # the last first solution, and its gradient
        self._least_share = 1e3 * float(np.finfo(dtype).eps)
        # All programs meet the same rounded values, so audits show how far the guess overstates.
        self._audited: list[float] = []
        self._error_per_noise = 1.0

    def start(self, weights: np.ndarray, C: float, guess: np.ndarray) -> None:
        """From a feasible point near `guess`, for the first C that is to come."""
        self._weights, self._is_first = np.ascontiguousarray(weights), True
        known, gradient = self._anchor
        if np.abs(self.square.diagonal * (np.abs(guess) + np.abs(known))).max() > _LARGEST_TERM:
            guess = known = np.zeros(len(guess))
            gradient = -self._signs
        self.beta, self._gradient = guess.copy(), gradient.copy()
        _set_bounds(self._lower, self._upper, self._signs, self._weights, C)
        _make_feasible((gradient, self.beta, self._lower, self._upper))
        change = self.beta - known
        moved = change.nonzero()[0]
        _add(self.square, moved, change[moved], self._gradient)

    def solve(self, C: float, growth: float, effort: Effort) -> float | None:
        """The intercept, or None for a program too hard. C is `growth` times the last."""
        point = (self._gradient, self.beta, self._lower, self._upper)
        _widen(point, self._signs, self._weights, C, growth)
        goal = min(effort.tol, _FINISHED) if effort.finish else effort.tol
        steps, rounds = _STEPS_PER_VARIABLE * max(len(self.beta), 100), _MOST_ROUNDS
        while steps > 0 and rounds > 0:
            checkpoint()
            violation, level, steps, rounds = _improve(
                self.square, point, goal, self._least_share, steps, rounds, self._scratch
            )
            if violation <= goal:
                if self._is_first:
                    self._anchor, self._is_first = (self.beta.copy(), self._gradient.copy()), False
                return -level if self._is_sound(C, effort) else None
        return None

    def sums(self) -> np.ndarray:
        """The model's scores, less its intercept, at all rows, with weight or without."""
        return self._gradient + self._signs

    def doubt(self, intercept: float, least: float, cleared: np.ndarray) -> None:
        """Unmark the rows, with weight or without, whose margin is not above `least`."""
        _doubt(self._gradient, self._signs, intercept, least, cleared)

    def _program(self, C: float) -> Program:
        return Program.classifier(self._matrix, self._rows, self._signs, C * self._weights)

    def _is_sound(self, C: float, effort: Effort) -> bool:
        noise = audit.noise(self._root_errors, self.beta)[1]
        if 10 * noise * self._error_per_noise < effort.tol:
            return True
        if self.values.dtype == np.float64:
            return False
        program = self._program(C)
        variables = Variables(program, self.beta, self._gradient)
        error = audit.gradient_error(program, variables, self._root_errors, effort.threads)
        self._audited.append(error / noise)
        if len(self._audited) >= _FEWEST_AUDITS:
            self._error_per_noise = min(1.0, max(self._audited))
        return error <= effort.tol / 2


@jit
def _add(square: Square, rows: np.ndarray, weights: np.ndarray, gradient: np.ndarray) -> None:
    for row in rows:
        row_start(square, row)
    add_rows(square.values, square.stride, rows, weights, 0, gradient)


@jit
def _doubt(
    gradient: np.ndarray, signs: np.ndarray, intercept: float, least: float, cleared: np.ndarray
) -> None:
    for i in range(len(signs)):
        cleared[i] &= item(signs, i) * (item(gradient, i) + intercept) + 1 > least


@jit
def _set_bounds(
    lower: np.ndarray, upper: np.ndarray, signs: np.ndarray, weights: np.ndarray, C: float
) -> None:
    for i in range(len(signs)):
        bound = signs[i] * (C * weights[i])
        lower[i], upper[i] = bound if bound < 0 else 0.0, bound if bound > 0 else 0.0


@jit
def _make_feasible(point: Point) -> None:
    """Clip, and bring the sum to zero by moving the few variables that most want to go that way.

    Scaling would take all of one sign off their bounds, and each would need a step to go back.
    """
    gradient, beta, lower, upper = point
    excess, size = 0.0, 0.0
    for i in range(len(beta)):
        beta[i] = min(max(beta[i], lower[i]), upper[i])
        excess, size = excess + beta[i], size + abs(beta[i])
    way, bounds = (-1.0, lower) if excess > 0 else (1.0, upper)
    while -way * excess > 1e-14 * size:
        best, least = -1, np.inf
        for i in range(len(beta)):
            if way * item(gradient, i) < least and item(beta, i) != item(bounds, i):
                best, least = i, way * item(gradient, i)
        if best < 0:
            return
        if abs(excess) < abs(bounds[best] - beta[best]):
            beta[best] -= excess
            return
        excess, beta[best] = excess + (bounds[best] - beta[best]), bounds[best]


@jit
def _widen(point: Point, signs: np.ndarray, weights: np.ndarray, C: float, growth: float) -> None:
    """Set the bounds for C, and scale the point by `growth` too if that lowers the objective."""
    gradient, beta, lower, upper = point
    _set_bounds(lower, upper, signs, weights, C)
    quadratic, straight = 0.0, 0.0
    for i in range(len(beta)):
        quadratic += beta[i] * (gradient[i] + signs[i])
        straight += beta[i] * signs[i]
    if growth > 1 and quadratic > FAINT * straight and (growth + 1) * quadratic < 2 * straight:
        for i in range(len(beta)):
            value, slack = growth * beta[i], 1e-14 * (upper[i] - lower[i])
            value = upper[i] if value >= upper[i] - slack else value
            beta[i] = lower[i] if value <= lower[i] + slack else value
            gradient[i] = growth * (gradient[i] + signs[i]) - signs[i]


@jit
def _improve(
    square: Square,
    point: Point,
    goal: float,
    least_share: float,
    steps: int,
    rounds: int,
    scratch: Arrays,
) -> tuple[float, float, int, int]:
    """Rounds, for a while. Gives the violation, minus the intercept, and the steps and rounds left.

    `working` is for the set, `local` for its gradient, variables and bounds, `part` for its rows,
    and `starts` for where those are.
    """
    working, starts, local, part, work, one_group = scratch
    gradient, beta, lower, upper = point
    count, credit = len(beta), _CALL_WORK
    while True:
        low, high, level = extremes(point)
        violation = high - low + 0.0 * level
        if not (violation > goal and violation < np.inf):
            return violation, level, 0, 0
        if credit <= 0 or steps <= 0 or rounds <= 0:
            return violation, level, steps, rounds

        size, reach = 0, _REACH * violation
        for i in range(count):
            rises = (item(beta, i) < item(upper, i)) & (item(gradient, i) < level + reach)
            falls = (item(beta, i) > item(lower, i)) & (item(gradient, i) > level - reach)
            working[size] = i
            size += rises | falls
        block, share = part, _INNER_SHARE
        if size == count or size * (size + OVERHANG) > len(part):
            block, share, size = square.values, least_share, count
            for i in range(count):
                working[i] = i
        else:
            for k in range(size + 1):
                starts[k] = -1 if k < size else 0
        for k in range(size):
            i = item(working, k)
            local[0, k], local[1, k] = item(gradient, i) - (low + high) / 2, item(beta, i)
            local[2, k], local[3, k] = item(lower, i), item(upper, i)

        solved, most = local[1, :size], int(_CALL_WORK / size)
        tolerance = 0.9 * goal if 0.9 * goal > share * violation else share * violation
        taken = take_steps(
            block, (local[0, :size], solved, local[2, :size], local[3, :size]), one_group,
            tolerance, steps if steps < most else most, work,
            LazyRows(square, working, starts), _STEPS,
        )  # fmt: skip
        moved = 0
        for k in range(size):
            i, value = item(working, k), item(solved, k)
            if value != item(beta, i):
                working[moved], solved[moved] = i, value - item(beta, i)
                beta[i] = value
                moved += 1
        _add(square, working[:moved], solved[:moved], gradient)
        steps, rounds, credit = steps - taken, rounds - 1, credit - taken * size - moved * count
