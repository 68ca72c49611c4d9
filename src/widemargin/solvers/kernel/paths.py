"""One two-class problem, solved for every fold and every C of a cross-validation.

The program and the symbols are those of `problem.py`. A row that a fold holds out has both bounds
at zero, so all folds share one kernel block and one gradient. Each C starts from the C before it,
scaled or not, whichever has the better objective (DeCoste and Wagstaff, "Alpha seeding for support
vector machines", KDD 2000). A fold's first C starts from the fold before it.

Every program is solved to `tol`, so a start changes the time alone. Whatever is too large for a
stored block, makes SMO crawl, or fails its float32 audit goes to the block solver.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels import tiles
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.tabulated import gather
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import aligned_empty, item
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.kernel import audit, block, smo
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.kernel.rows import add_rows
from widemargin.solvers.kernel.shrinking import Variables
from widemargin.solvers.solution import Certificate, Solution, Stop

_MOST_STORED = 6000  # rows
_GATHER_UP_TO = 0.6  # share of the rows; a larger working set runs on the whole block
_REACH = 0.1  # of the violation: a variable at a bound joins in if it is this near to leaving it
_INNER_SHARE = 0.02
_FINISHED = 1e-10  # the violation that stands for rounding error
_ROUND_WORK = 5e7  # steps times variables, so that Ctrl-C is prompt
_STEPS_PER_VARIABLE = 60  # beyond, SMO is crawling
_MOST_ROUNDS = 100


class Paths(NamedTuple):
    """Solutions by fold and by C.

    Attributes:
        coef: (folds, Cs, rows).
        precise: Whether some needed float64 kernel values.
        unfinished: The solutions that stopped short of `tol`.
    """

    coef: np.ndarray
    intercepts: np.ndarray
    precise: bool
    unfinished: list[Solution]


def solve_paths(
    matrix: KernelMatrix,
    rows: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    Cs: np.ndarray,
    effort: Effort,
) -> Paths:
    """`weights` is (folds, rows), with both signs in each fold. `Cs` must not fall."""
    coef = np.zeros((len(weights), len(Cs), len(rows)))
    intercepts, unfinished = np.zeros(coef.shape[:2]), []
    stored = _StoredBlock.if_it_pays(matrix, rows, effort) if intercepts.size > 1 else None
    precise = stored is not None and stored.values.dtype == np.float64
    if stored is not None:
        effort = dataclasses.replace(effort, cache_bytes=effort.cache_bytes - stored.values.nbytes)

    for fold, weight in enumerate(weights):
        used, on_block = np.flatnonzero(weight), stored is not None
        guess, gradient = coef[max(0, fold - 1), 0], None
        for place, C in enumerate(Cs):
            growth = C / Cs[max(0, place - 1)]
            if stored is not None and on_block:
                program = Program.classifier(matrix, rows, signs, C * weight)
                beta, gradient = stored.start(program, guess, gradient, growth)
                intercept = stored.solve(program, beta, gradient, effort)
                guess, growth, on_block = beta, 1.0, intercept is not None
            if not on_block:  # and it stays so, since a larger C is harder still
                program = Program.classifier(matrix, rows[used], signs[used], C * weight[used])
                solution = block.solve(program, effort, Start.near(program, guess[used], growth))
                guess, intercept = np.zeros(len(rows)), solution.intercept
                guess[used] = solution.coef
                precise |= solution.certificate.precision == "float64"
                unfinished += [solution] * (solution.stop is not Stop.CONVERGED)
            coef[fold, place], intercepts[fold, place] = guess, intercept
            if effort.monitor.seconds_left() <= 0:
                nothing = Certificate.of(math.nan, math.nan, "float64", converged=False)
                late = Solution(guess, intercept, nothing, 0, Stop.TIME_LIMIT)
                return Paths(coef, intercepts, precise, [late])
    return Paths(coef, intercepts, precise, unfinished)


class _StoredBlock:
    """A solver with little set-up, for the many programs on one block of kernel values."""

    @classmethod
    def if_it_pays(
        cls, matrix: KernelMatrix, rows: np.ndarray, effort: Effort
    ) -> "_StoredBlock | None":
        if len(rows) > _MOST_STORED:
            return None
        wide = effort.finish or effort.precision == "float64"
        if not wide and effort.precision == "auto":
            wide = not 10 * matrix.prepared(np.float32).rounding.error <= effort.tol
        dtype = np.dtype(np.float64 if wide else np.float32)
        fits = (1 + _GATHER_UP_TO**2) * len(rows) ** 2 * dtype.itemsize <= effort.cache_bytes
        if fits and math.isfinite(matrix.prepared(dtype).rounding.error):
            return cls(matrix, rows, dtype, effort.threads)
        return None

    def __init__(self, matrix: KernelMatrix, rows: np.ndarray, dtype: Any, threads: int) -> None:
        evaluator, points, _ = matrix.prepared(dtype)
        self._root_errors = matrix.root_errors(dtype)[rows]
        self._worst_error = float(self._root_errors.max()) ** 2
        count, points = len(rows), points[rows]
        self.values = aligned_empty(count**2 + smo.OVERHANG, dtype)
        self.values[count**2 :] = 0
        square = self.values[: count**2].reshape(count, count)
        tiles.fill_block(evaluator, points, points, square, threads)
        self._most_gathered = int(_GATHER_UP_TO * count)
        self._part = aligned_empty(self._most_gathered**2 + smo.OVERHANG, dtype)
        self._working, self._local = np.empty(count, np.int64), np.empty((4, count))
        self._least_share = 1e3 * float(np.finfo(dtype).eps)

    def start(
        self, program: Program, guess: np.ndarray, gradient: np.ndarray | None, growth: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A feasible point and its gradient: from another fold, or else from the last C."""
        if gradient is not None:
            _stretch(guess, gradient, program.linear, program.lower, program.upper, growth)
            return guess, gradient
        beta, gradient = Start.near(program, guess).beta, program.linear.copy()
        support = beta.nonzero()[0]
        add_rows(self.values, len(beta), support, beta[support], 0, gradient)
        return beta, gradient

    def solve(
        self, program: Program, beta: np.ndarray, gradient: np.ndarray, effort: Effort
    ) -> float | None:
        """Improve `beta` in place. Returns the intercept, or None for a program too hard."""
        goal = min(effort.tol, _FINISHED) if effort.finish else effort.tol
        working, local, steps = self._working, self._local, 0
        for _ in range(_MOST_ROUNDS):
            checkpoint()
            size, violation, level = _choose(
                self.values, gradient, beta, program.lower, program.upper,
                goal, self._most_gathered, working, local, self._part,
            )  # fmt: skip
            if violation <= goal:
                return -level if self._is_sound(program, beta, gradient, effort) else None
            allowed = _STEPS_PER_VARIABLE * max(len(beta), 100) - steps
            if allowed <= 0 or not math.isfinite(violation):
                return None
            is_whole = size == len(beta)
            share = self._least_share if is_whole else _INNER_SHARE
            slopes, values, lower, upper = local[:, :size]
            steps += smo.optimise(
                self.values if is_whole else self._part,
                slopes,
                values,
                lower,
                upper,
                max(0.9 * goal, share * violation),
                min(allowed, int(_ROUND_WORK / size)),
            )
            _update(self.values, gradient, beta, working[:size], values)
        return None

    def _is_sound(
        self, program: Program, beta: np.ndarray, gradient: np.ndarray, effort: Effort
    ) -> bool:
        if 10 * self._worst_error * math.sqrt(beta @ beta) < effort.tol:
            return True
        if 10 * audit.noise(self._root_errors, beta)[1] < effort.tol:
            return True
        if self.values.dtype == np.float64:
            return False
        variables = Variables(program, beta, gradient)
        error = audit.gradient_error(program, variables, self._root_errors, effort.threads)
        return error <= effort.tol / 2


@jit
def _stretch(beta: Any, gradient: Any, linear: Any, lower: Any, upper: Any, growth: float) -> None:
    """Scale the point by `growth`, as its bounds have been, if that lowers the objective."""
    quadratic, straight = 0.0, 0.0
    for i in range(len(beta)):
        quadratic += beta[i] * (gradient[i] - linear[i])
        straight += beta[i] * linear[i]
    if (growth + 1) * quadratic < -2 * straight:
        for i in range(len(beta)):
            value, slack = growth * beta[i], 1e-14 * (upper[i] - lower[i])
            value = upper[i] if value >= upper[i] - slack else value
            beta[i] = lower[i] if value <= lower[i] + slack else value
            gradient[i] = growth * (gradient[i] - linear[i]) + linear[i]


@jit
def _choose(
    values: Any,
    gradient: Any,
    beta: Any,
    lower: Any,
    upper: Any,
    goal: float,
    most_gathered: int,
    working: Any,
    local: Any,
    part: Any,
) -> tuple[int, float, float]:
    """The working set's size, the violation, and minus the intercept.

    `working` gets the set, `local` its gradient, variables and bounds, and `part` its block.
    """
    count, largest = len(beta), 0.0
    for i in range(count):
        largest = abs(beta[i]) if abs(beta[i]) > largest else largest
    # A variable that rounding left just off its bound must not pass for free and set the intercept.
    slack = 1e-12 * largest
    low, high, total, free = np.inf, -np.inf, 0.0, 0
    for i in range(count):
        g = gradient[i]
        can_rise, can_fall = beta[i] < upper[i] - slack, beta[i] > lower[i] + slack
        rising, falling = g if can_rise else np.inf, g if can_fall else -np.inf
        low = rising if rising < low else low
        high = falling if falling > high else high
        total += g if can_rise & can_fall else 0.0 * g  # which lets a NaN through
        free += can_rise & can_fall
    level = total / free if free else (low + high) / 2 + total
    violation = high - low + 0.0 * level
    if not violation > goal:
        return 0, violation, level

    size, reach = 0, _REACH * violation
    for i in range(count):
        rises = (beta[i] < upper[i]) & (gradient[i] < level + reach)
        falls = (beta[i] > lower[i]) & (gradient[i] > level - reach)
        working[size] = i
        size += rises | falls
    if size > most_gathered:
        size = count
        for i in range(count):
            working[i] = i
    else:
        gather(values, count, working[:size], working[:size], part)
        for k in range(smo.OVERHANG):
            part[size * size + k] = 0
    for k in range(size):
        i = item(working, k)
        local[0, k], local[1, k] = item(gradient, i) - (low + high) / 2, item(beta, i)
        local[2, k], local[3, k] = item(lower, i), item(upper, i)
    return size, violation, level


@jit
def _update(values: Any, gradient: Any, beta: Any, working: Any, solved: Any) -> None:
    """Take the working set's new variables. `working` and `solved` are used up."""
    moved = 0
    for k in range(len(working)):
        i, value = working[k], solved[k]
        if value != beta[i]:
            working[moved], solved[moved] = i, value - beta[i]
            beta[i] = value
            moved += 1
    add_rows(values, len(beta), working[:moved], solved[:moved], 0, gradient)
