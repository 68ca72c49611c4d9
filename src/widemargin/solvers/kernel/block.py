"""The block solver, for the program and the symbols of `problem.py`.

Each round picks a working set, solves it roughly by SMO, and updates the float64 gradient from the
variables that moved (Joachims, "Making large-scale SVM learning practical", 1999; Wen and others,
"ThunderSVM", JMLR 2018). It stops when the KKT violation of all variables is within `tol`, and a
run on float32 kernel values has passed its audit; one that fails goes on in float64. If the duality
gap is then still large, the run goes on to a smaller violation.

A cold start on a cheap kernel first takes the rows in random chunks, as an online solver would.
Greedy selection from zero picks violators that lie together and undo each other's work.
"""

import dataclasses
import math
import time

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.validity import is_semidefinite_on
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import log_progress
from widemargin.solvers.kernel import audit, face, hard_margin, smo
from widemargin.solvers.kernel.problem import Effort, Point, Program, Start, part_of
from widemargin.solvers.kernel.row_cache import FEWEST_ROWS, CachedRows
from widemargin.solvers.kernel.rows import (
    ONE_TILE,
    SMALLEST_WORKING_SET,
    MappedRows,
    RecomputedRows,
    StoredRows,
    add_rows,
)
from widemargin.solvers.kernel.selection import Selector
from widemargin.solvers.kernel.shrinking import Survey, Variables
from widemargin.solvers.solution import SMALL_GAP, Certificate, Solution, Stop, tighter

_CACHE_ABOVE = 2.0  # nanoseconds for one kernel value
_USUAL_SUPPORT = 0.1  # share of the rows

_INNER_SHARE = 0.05  # a working set is solved until its violation has fallen to this share
_STEPS_PER_VARIABLE = 20  # in one round
_STEP_COST = 0.5  # nanoseconds for each variable of the working set
_IDLE_ROUNDS = 30  # without progress, after which a run has stalled
_FINISHING_ROUNDS = 12

# Closing a gap may take this many times the steps that met `tol`, and these for each variable.
_CLOSING_FACTOR, _CLOSING_STEPS = 10, 1000

# Scores below this share of p have lost too many digits in a gradient to be scaled up from it.
FAINT = 1e-8

# The first pass. Its distances are shares of the violation at zero.
_NEW_SUPPORT_PER_ROUND = 1200
_FIRST_PASS_GOAL = 0.15
_FIRST_PASS_REACH = 0.175


@dataclasses.dataclass
class SharedRows:
    """The kernel values that one run hands on to the next."""

    rows: RecomputedRows | None = None
    is_cached: bool = False


class Run:
    def __init__(
        self, program: Program, effort: Effort, start: Start | None, shared: SharedRows
    ) -> None:
        self.program, self.effort, self.shared = program, effort, shared
        count = len(program.linear)
        self.least_noise = 1e-15 * float(np.abs(program.linear).max())
        self.max_steps = max(10**7, 300 * count) if effort.max_iter is None else effort.max_iter
        self.steps = 0
        self.newton_credit = 0.0  # nanoseconds spent in SMO rounds that ran out of steps
        self.audited_noise = 0.0
        self.update_seconds, self.update_values = 0.0, 1
        self.selector: Selector | None = None
        self.may_hurry = start is None and effort.shrinking and shared.rows is None
        kept = None if shared.rows is None else shared.rows.evaluator.dtype
        self._use(first_precision(program.matrix, effort, program.hard) if kept is None else kept)
        self.variables = self._starting_variables(start or Start(np.zeros(count)))

    def solve(self) -> Solution:
        is_large = len(self.variables.beta) > 2 * SMALLEST_WORKING_SET
        is_recomputed = not (self.is_cached or isinstance(self.rows, StoredRows))
        stop = None
        if is_large and is_recomputed and self.effort.shrinking and not self.variables.beta.any():
            stop = self._first_pass()
        found = self._solution(stop or self._iterate())
        is_open = found.certificate.has_large_gap or self.program.hard
        if is_open and self.effort.close_gap and found.stop is Stop.CONVERGED:
            return self._close_gap(found)
        return found

    def _close_gap(self, found: Solution) -> Solution:
        if self.effort.max_iter is None:
            allowed = _CLOSING_FACTOR * self.steps + _CLOSING_STEPS * len(found.coef)
            self.max_steps = min(self.max_steps, allowed)
        stop = found.stop
        while True:
            violation = self.variables.survey().violation
            # A hard margin's gap is taken after its model is rescaled, and follows the violation.
            gap = 3 * violation if self.program.hard else found.certificate.gap
            if not gap >= SMALL_GAP:
                # Stopping short of a tolerance that was only a means to this gap is no failure.
                return found if stop is Stop.CONVERGED else self._solution(Stop.CONVERGED)
            if stop is not Stop.CONVERGED or not violation > 0:
                return found
            self.effort = dataclasses.replace(self.effort, tol=tighter(violation, gap))
            found = self._solution(stop := self._iterate())

    def _solution(self, stop: Stop) -> Solution:
        self.variables.bring_all_back(self.rows)
        program, beta, gradient = self.program, self.variables.beta, self.variables.true_gradient()
        intercept = program.intercept(beta, gradient)
        primal, dual = program.objectives(beta, gradient, intercept)
        if self._is_zero(max(abs(primal), abs(dual))):
            primal = dual = 0.0
        support = program.rows[program.by_row(beta) != 0]
        if not is_semidefinite_on(program.matrix, support, centred=not program.has_slack):
            dual = math.nan
        precision = f"float{8 * self.dtype.itemsize}"
        certificate = Certificate.of(primal, dual, precision, stop is Stop.CONVERGED)
        return Solution(beta, intercept, certificate, self.steps, stop, Start(beta, gradient))

    def _is_zero(self, objective: float) -> bool:
        """The nu forms have the optimum w = 0 where hulls overlap, and it has no relative gap."""
        if self.dtype != np.float64 or self.program.linear.any():
            return False
        beta = self.variables.beta
        return bool(objective <= 10 * audit.noise(self.root_errors, beta)[1] * np.abs(beta).sum())

    def _first_pass(self) -> Stop | None:
        """If a limit ends it, what it has is the model of a random subsample."""
        variables, count = self.variables, len(self.variables.beta)
        scale = variables.survey().violation
        if not scale > self.effort.tol:
            return None
        goal, reach = _FIRST_PASS_GOAL * scale, _FIRST_PASS_REACH * scale
        variables.hold_back(_random_order(self.program))
        seen, size, rounds = 0, SMALLEST_WORKING_SET, 1
        while seen < count:
            if (limit := self._limit_reached(0.3 * seen / count, scale)) is not None:
                return limit
            chunk = variables.admit(size, self.rows)
            seen += len(chunk)
            for _ in range(rounds):
                survey = variables.survey()
                if survey.violation > goal:
                    self._round(survey, goal, shrink=False)
            level = variables.survey().level
            variables.set_aside(level - reach, level + reach)
            rounds = 1 + int(np.count_nonzero(variables.beta)) // (10 * _NEW_SUPPORT_PER_ROUND)
            support_share = max(1, int(np.count_nonzero(variables.beta[chunk]))) / len(chunk)
            size = min(seen, int(rounds * _NEW_SUPPORT_PER_ROUND / support_share))
        variables.bring_all_back(self.rows)
        return None

    def _iterate(self) -> Stop:
        effort, tol = self.effort, self.effort.tol
        first, best, progress = 0.0, math.inf, 0.3 if self.steps else 0.0
        idle, finishing = 0, 0
        while True:
            survey = self.variables.survey()
            violation = survey.violation
            noise, worst_noise = audit.noise(self.root_errors, self.variables.beta)
            first = max(first, violation)
            goal = min(tol, 10 * self.least_noise + 4 * noise) if effort.finish else tol
            finishing += violation <= tol
            done = violation <= (goal if finishing <= _FINISHING_ROUNDS else tol)
            stuck = idle >= _IDLE_ROUNDS or (
                self.dtype == np.float64 and violation < noise / 100 + self.least_noise
            )

            if (done or stuck) and self.variables.is_shrunk:
                self.variables.bring_all_back(self.rows)
                best, idle = math.inf, 0
                continue
            in_doubt = done or stuck or (violation < noise and noise > 2 * self.audited_noise)
            sound = not in_doubt or self._is_sound(noise, worst_noise)
            if (not sound or (stuck and not done)) and self._may_promote():
                self._promote()
                best, idle = math.inf, 0
                continue
            if done or stuck:
                return Stop.CONVERGED if violation <= tol and sound else Stop.STALLED
            progress = max(progress, 0.95 * log_progress(first, violation, tol))
            if (limit := self._limit_reached(progress, violation)) is not None:
                met = (
                    violation <= tol
                    and not self.variables.is_shrunk
                    and self._is_sound(noise, worst_noise)
                )
                return Stop.CONVERGED if met else limit

            gained = self._round(survey, goal, effort.shrinking)
            idle = 0 if violation < best or gained else idle + 1
            best = min(best, violation)

    def _round(self, survey: Survey, goal: float, shrink: bool) -> bool:
        """Solve one working set. True if the objective fell by more than its rounding error."""
        variables, rows = self.variables, self.rows
        working = self._working_set(survey, shrink)
        gradient, beta, _, _ = point = part_of(variables.point, working)
        gradient -= survey.middle
        before, block = beta.copy(), rows.block(working)

        is_all = len(working) == len(variables.active) and (shrink or not variables.is_shrunk)
        share = 1e3 * float(np.finfo(self.dtype).eps) if is_all else _INNER_SHARE
        tolerance = max(0.9 * goal, share * survey.violation)
        most = min(_STEPS_PER_VARIABLE * max(len(working), 100), self.max_steps - self.steps)
        groups = () if self.program.second_group is None else (self.program.second_group[working],)
        steps = smo.optimise(block, point, tolerance, most, *groups)
        self.steps += steps
        if steps == most and self.steps < self.max_steps:
            self.newton_credit += steps * len(working) * _STEP_COST
            self._newton(block, point, beta - before, *groups)

        change = beta - before
        if not change.any():
            return False
        self._move(working, beta, change)
        gain = -float(change @ (gradient + variables.gradient[working] - survey.middle)) / 2
        if self.program.hard:
            hard_margin.stretch(self.program, variables, self.rounding.size)
        return gain > (1e-15 * abs(survey.violation) + self.least_noise) * float(np.abs(beta).sum())

    def _move(self, working: np.ndarray, beta: np.ndarray, change: np.ndarray) -> None:
        """Give the working set its new values, and update the gradient."""
        variables, moved = self.variables, change.nonzero()[0]
        started = time.perf_counter()
        update = self.rows.product(variables.active, working[moved], change[moved])
        self.update_seconds += time.perf_counter() - started
        self.update_values += len(update) * len(moved)
        if not np.isfinite(update).all():
            raise overflow_error()
        variables.beta[working] = beta
        variables.gradient[variables.active] += update

    def _working_set(self, survey: Survey, shrink: bool) -> np.ndarray:
        variables, rows = self.variables, self.rows
        if isinstance(rows, StoredRows):
            return variables.active
        size = rows.working_size(variables.count_unsettled(survey.level))
        if shrink and len(variables.active) > size:
            variables.set_aside(survey.low, survey.high)
        rows.restrict(variables.active)
        if len(variables.active) <= size and not self.is_cached:
            return variables.active
        self.selector = self.selector or Selector(len(variables.beta))
        return self.selector.choose(
            variables.active, variables.point, survey.low, survey.high,
            size, rows.slots, rows.admissions(),
        )  # fmt: skip

    def _newton(
        self, block: np.ndarray, point: Point, change: np.ndarray, *groups: np.ndarray
    ) -> None:
        """Descend on the free variables, once SMO has spent as long as that would take.

        The point's gradient is that from before `change`.
        """
        gradient, beta, lower, upper = point
        size, free = len(beta), int(np.count_nonzero((lower < beta) & (beta < upper)))
        if free <= face.MOST_FREE and self.newton_credit >= face.nanoseconds(free):
            self.newton_credit = 0.0
            gradient = gradient.copy()
            add_rows(block, size, np.arange(size), change, 0, gradient)
            square = block[: size * size].reshape(size, size)
            face.descend(square, (gradient, beta, lower, upper), *groups)

    def _limit_reached(self, progress: float, violation: float) -> Stop | None:
        monitor = self.effort.monitor
        monitor.tick(progress, f"KKT violation {violation:.1e}")
        if self.steps >= self.max_steps:
            return Stop.ITERATION_LIMIT
        if math.isinf(monitor.deadline) or (self.effort.must_start and self.steps == 0):
            return None
        # The intercept and the gap need every gradient, so leave the time to bring them all back.
        per_value = self.update_seconds / self.update_values
        if self.rows.is_narrowed:
            per_value = max(per_value, 1e-9 * self.rows.evaluator.cost / self.effort.threads)
        owed = self.variables.values_owed() * per_value
        return Stop.TIME_LIMIT if monitor.seconds_left() <= owed else None

    def _use(self, dtype: DTypeLike) -> None:
        """Take kernel values in this precision from now on."""
        program, budget = self.program, self.effort.cache_bytes
        evaluator, points, self.rounding = program.matrix.prepared(dtype)
        if math.isinf(self.rounding.error):
            raise overflow_error()
        self.dtype, count = evaluator.dtype, len(program.linear)
        self.root_errors = self._by_variable(program.matrix.root_errors(dtype))
        fitting_rows = budget // (count * self.dtype.itemsize)
        is_tiny = count * count * evaluator.cost <= ONE_TILE and (
            count <= max(fitting_rows, SMALLEST_WORKING_SET)
        )
        self.is_cached = (
            not is_tiny and evaluator.cost > _CACHE_ABOVE and fitting_rows >= FEWEST_ROWS
        )
        # Greedy selection starts with the outliers, and makes a poor model if it is cut short.
        least_seconds = 1e-9 * _USUAL_SUPPORT * count * count * evaluator.cost
        if (
            self.may_hurry
            and evaluator.concurrent
            and self.effort.monitor.seconds_left() < least_seconds
        ):
            self.is_cached = False
        if self.shared.rows is None:
            self.shared.is_cached = self.is_cached
            arguments = (evaluator, points[program.rows], self.effort.threads, budget, count)
            rows: RecomputedRows
            if self.is_cached:
                common = self.effort.class_rows
                source = None if common is None else common.source(evaluator, program.rows)
                rows = CachedRows(*arguments, source)
            else:
                rows = RecomputedRows(*arguments)
            if program.row_of is not None:
                rows = MappedRows(rows, program.row_of, program.ridge)
            self.shared.rows = StoredRows(rows) if is_tiny else rows
        self.rows, self.is_cached = self.shared.rows, self.shared.is_cached

    def _by_variable(self, by_row: np.ndarray) -> np.ndarray:
        own, row_of = by_row[self.program.rows], self.program.row_of
        return own if row_of is None else np.append(own, 0)[row_of]

    def _starting_variables(self, start: Start) -> Variables:
        program, beta, support = self.program, start.beta.copy(), start.beta.nonzero()[0]
        scores, straight = None, -(beta @ program.linear)
        if start.gradient is not None:
            gradient = start.gradient.copy()
            if start.gradient_at is not None:
                change = beta - start.gradient_at
                moved = change.nonzero()[0]
                gradient += self.rows.product(np.arange(len(beta)), moved, change[moved])
            if start.stretch == 1:
                return Variables(program, beta, gradient)
            scores = gradient - program.linear
        elif len(support) == 0:
            return Variables(program, beta, program.linear.copy())
        if scores is None or beta @ scores < FAINT * straight:
            scores = self.rows.product(np.arange(len(beta)), support, beta[support])
        if start.stretch > 1 and (start.stretch + 1) * (beta @ scores) < 2 * straight:
            beta, scores = program.clip(beta * start.stretch), scores * start.stretch
        return Variables(program, beta, scores + program.linear)

    def _is_sound(self, noise: float, worst_noise: float) -> bool:
        """Whether the gradient is accurate enough for `tol` to mean anything."""
        self.audited_noise, effort = noise, self.effort
        if self.dtype == np.float64:
            return noise < max(10 * effort.tol, 1e-9)
        if 10 * worst_noise < effort.tol:
            return True
        error = audit.gradient_error(self.program, self.variables, self.root_errors, effort.threads)
        return error <= effort.tol / 2

    def _may_promote(self) -> bool:
        return self.dtype == np.float32 and self.effort.precision == "auto"

    def _promote(self) -> None:
        del self.rows  # the float32 cache goes before the float64 one comes
        self.shared.rows = None
        self._use(np.float64)
        self.variables = self._starting_variables(Start(self.variables.beta))


def is_dear(matrix: KernelMatrix, effort: Effort) -> bool:
    """Whether this kernel's rows are worth keeping."""
    return matrix.evaluator(first_precision(matrix, effort)).cost > _CACHE_ABOVE


def _random_order(program: Program) -> np.ndarray:
    """Of the variables: one without a row first, and those of one row together."""
    ranks = np.random.default_rng(0).permutation(len(program.rows))
    return ranks if program.row_of is None else np.append(ranks, -1)[program.row_of].argsort()


def first_precision(matrix: KernelMatrix, effort: Effort, hard: bool = False) -> DTypeLike:
    if effort.precision != "auto":
        return effort.precision
    if effort.finish or hard or not matrix.evaluator(np.float32).concurrent:
        return np.float64
    too_coarse = 10 * matrix.rounding(np.float32).error > effort.tol
    return np.float64 if too_coarse else np.float32


def overflow_error() -> InputError:
    return InputError(
        "The kernel's values are beyond the range of floating point. Scale the features "
        "(StandardScaler, or --scale), or lower gamma or degree."
    )
