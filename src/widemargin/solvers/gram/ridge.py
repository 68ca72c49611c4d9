"""Kernel ridge regression, for several outputs at once.

    minimise  sum_i w_i (y_i - f(x_i) - b)^2 + alpha |f|^2,     f = sum_i a_i k(x_i, .)

With s = sqrt(w), M = S K S and a = S u, this is the system (M + alpha I) u = S y. A free intercept
b centres M and y. The duality gap is the squared norm of the residual, and the solver stops when
that norm is at most `tol` |S y| for every output, with kernel values in float64. With a tiny alpha
the gap can be large even then, and it goes on.

It climbs a ladder of ever better and dearer inverses (`inverses.py`), each of which preconditions
conjugate gradients: low ranks that double, a Cholesky factor in float32, one in float64, and the
eigenvectors. Rungs that do not fit the memory budget are left out, and so are the low ones where
the factor is cheap. It moves up when the iterations still to come would cost more than the next
rung. Costs are counted and not timed, so that a fit can be repeated exactly.

Iterations use float32 kernel values while that works, and the residual is replaced in float64
each time that it has fallen a thousandfold.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Definiteness
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.validity import is_semidefinite_on
from widemargin.runtime.progress import Monitor, log_progress
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.gram.inverses import PIVOTS, Cholesky, LowRank, PseudoInverse
from widemargin.solvers.gram.operator import GramOperator, require_budget
from widemargin.solvers.solution import SMALL_PROBLEM, Certificate, Solution, Stop, tighter

_FLOP = 0.005  # nanoseconds for one operation of a matrix product, per byte of its type
_FETCH = 0.15  # nanoseconds per byte, to stream a matrix from memory
_USUAL_ITERATIONS = 25
_REFRESH = 1e-3
_LAST_DIGIT = 1e-15  # of the targets; a residual so small is no loss
_PATIENCE = 500  # iterations in which the residual must halve, on the last rung

Inverse = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Effort:
    tol: float
    precision: str
    memory: float  # bytes
    monitor: Monitor = field(default_factory=Monitor)


def solve(
    gram: GramOperator,
    targets: np.ndarray,
    alphas: np.ndarray,
    effort: Effort,
    ladder: "type[Ladder] | None" = None,
) -> Solution:
    """`targets` and the coefficients are (outputs, rows of X). Each output has its own alpha.

    `ladder` is a subclass of `Ladder`, with other rungs.
    """
    distinct = np.unique(alphas)
    fits = [RidgeFit(gram, targets[alphas == alpha], float(alpha)) for alpha in distinct]
    stops = [
        _climb(ladder or Ladder, fit, effort, monitor)
        for fit, monitor in zip(fits, effort.monitor.split(len(fits)), strict=True)
    ]
    stop = max(stops, key=lambda stop: stop is not Stop.CONVERGED)
    return joined(fits, [alphas == alpha for alpha in distinct], effort.tol, stop)


def _climb(ladder: "type[Ladder]", fit: "RidgeFit", effort: Effort, monitor: Monitor) -> Stop:
    stop = ladder(fit, effort, monitor).climb()
    while stop is Stop.CONVERGED:
        proof = Certificate.combined(fit.certificates(effort.tol, is_convex=True))
        if not (proof.has_large_gap and fit.is_convex()):
            break
        closer = dataclasses.replace(effort, tol=tighter(fit.error, proof.gap))
        if (further := ladder(fit, closer, monitor).climb()) is not Stop.CONVERGED:
            return stop if further is Stop.STALLED else further
    return stop


class RidgeFit:
    """The system for one alpha, with each right-hand side scaled to length 1, and its iterate."""

    def __init__(self, gram: GramOperator, targets: np.ndarray, alpha: float) -> None:
        self.gram, self.alpha, self.iterations = gram, alpha, 0
        targets = targets[:, gram.rows]
        self.offsets = np.zeros(len(targets))
        if gram.centred:
            self.offsets = targets[:, 0] + (targets - targets[:, :1]) @ gram.shares
        sides = gram.project((targets - self.offsets[:, None]) * gram.roots)
        self.scales = np.hypot.reduce(np.abs(sides), axis=1)
        self.sides = sides / np.where(self.scales, self.scales, 1)[:, None]
        self.restart()

    def restart(self) -> None:
        self.u, self.residuals = np.zeros_like(self.sides), self.sides.copy()
        self.unreachable = np.zeros_like(self.sides)  # of a singular system's residuals

    def times(self, vectors: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        return self.gram.product(vectors, dtype) + self.alpha * vectors

    def refresh(self) -> float:
        self.residuals = self.sides - self.times(self.u, np.float64)
        return self.error

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.residuals - self.unreachable, axis=1).max())

    def is_convex(self) -> bool:
        return is_semidefinite_on(self.gram.matrix, self.gram.rows, self.gram.centred)

    def certificates(self, tol: float, is_convex: bool) -> list[Certificate]:
        alpha, u, residuals = self.alpha, self.u, self.residuals
        misses = residuals + alpha * u
        primals = np.vecdot(misses, misses) + alpha * np.vecdot(u, self.sides - misses)
        gaps = np.square(residuals - self.unreachable).sum(axis=1)
        gaps[gaps <= _LAST_DIGIT**2] = 0
        # Without a penalty the optimum may be zero, so the gap is relative to the empty model.
        relative = gaps / np.where(primals * alpha, np.abs(primals), 1)
        bound = 1.0 if is_convex else math.nan
        with np.errstate(over="ignore", invalid="ignore"):
            figures = [primals * self.scales**2, bound * (primals - gaps) * self.scales**2]
        rows = np.column_stack([*figures, bound * relative]).tolist()
        is_solved = self.error <= tol
        return [Certificate(p, d, gap, "float64", is_solved) for p, d, gap in rows]


def joined(fits: list[RidgeFit], outputs: list[np.ndarray], tol: float, stop: Stop) -> Solution:
    """One solution from fits to the outputs that each mask picks."""
    gram = fits[0].gram
    coef, intercept = np.zeros((len(outputs[0]), gram.size)), np.zeros(len(outputs[0]))
    for fit, chosen in zip(fits, outputs, strict=True):
        coef[chosen] = gram.project(fit.u) * gram.roots * fit.scales[:, None]
        if gram.centred:
            intercept[chosen] = fit.offsets - coef[chosen] @ gram.means
    is_convex = fits[0].is_convex()
    parts = [part for fit in fits for part in fit.certificates(tol, is_convex)]
    all_rows = np.zeros((len(coef), row_count(gram.matrix.X)))
    all_rows[:, gram.rows] = coef
    iterations = max(fit.iterations for fit in fits)
    return Solution(all_rows, intercept, Certificate.combined(parts), iterations, stop)


class Ladder:
    def __init__(self, fit: RidgeFit, effort: Effort, monitor: Monitor) -> None:
        self._fit, self._gram, self._tol, self._monitor = fit, fit.gram, effort.tol, monitor
        gram, is_small = fit.gram, fit.gram.size <= SMALL_PROBLEM
        self._memory = math.inf if is_small else effort.memory
        self._is_function = gram.matrix.kernel.takes_objects
        self._is_indefinite = gram.matrix.kernel.definiteness is Definiteness.INDEFINITE
        self._dtype: DTypeLike = np.float64
        if effort.precision != "float64" and not (is_small or self._is_function):
            most = fit.alpha * (0.25 if effort.precision == "auto" else 4)
            if gram.error(np.float32) < most and fit.alpha < 1e18:
                self._dtype = np.float32
        self._tile_bytes = 0.0

    def climb(self) -> Stop:
        gram = self._gram
        # A function's values may be very dear, so they are kept from the start.
        gram.keep(np.float64, self._memory / 2 if self._is_function else 0)
        for rung in self._rungs():
            if self._is_open():
                rung()
        gram.keep(np.float64, 0)
        if self._fit.error <= self._tol:
            return Stop.CONVERGED
        return Stop.STALLED if self._go_on() else Stop.TIME_LIMIT

    def _rungs(self) -> list[Callable[[], None]]:
        rungs = [self._low_ranks, self._factors, self._eigenvectors]
        if self._factor_cost(self._dtype) < self._factor_cost(np.float64) == math.inf:
            rungs.insert(2, self._low_ranks)  # in earnest, if the only factor that fits has failed
        return rungs

    def _low_ranks(self) -> None:
        gram, alpha, size = self._gram, self._fit.alpha, self._gram.size
        factor_cost = self._factor_cost(self._dtype)
        if factor_cost < math.inf and (
            alpha == 0
            or self._is_indefinite
            or self._is_function
            or factor_cost < _USUAL_ITERATIONS * self._product_cost(self._dtype)
        ):
            return
        # Applying the preconditioner cancels digits, as many as the trace has over alpha.
        is_mild = self._dtype == np.float32 and gram.diagonal().sum() < 1e6 * alpha
        dtype = np.dtype(np.float32 if is_mild else np.float64)
        most = int(min(size // 4, self._memory / 2 / (dtype.itemsize * size + 6 * size)))
        per_square = 2 * size * _FLOP * dtype.itemsize
        rank = min(
            most, max(PIVOTS, int((4 * self._product_cost(self._dtype) / per_square) ** 0.5))
        )
        inverse = LowRank(gram, max(alpha, 1e-12 * gram.diagonal().max(), 1e-300), most, dtype)
        with single_threaded_blas():
            while self._is_open() and inverse.grow(rank, self._go_on):
                self._tile_bytes = self._memory - rank * (size * dtype.itemsize + 24 * rank)
                following = min(2 * rank, most)
                growth_cost = per_square * (following**2 - rank**2)
                is_last = inverse.rank < rank or following < 1.5 * rank
                is_last = is_last or growth_cost > factor_cost / 4
                applying = 2 * _FETCH * dtype.itemsize * size * inverse.rank
                next_cost = factor_cost if is_last else 2 * growth_cost
                step_cost = self._product_cost(self._dtype) + applying
                steps_left = self._iterate(inverse, next_cost / step_cost)
                if is_last or steps_left * step_cost > factor_cost / 2:
                    return
                rank = following

    def _factors(self) -> None:
        gram = self._gram
        for dtype in dict.fromkeys([self._dtype, np.float64]):
            if not self._is_open() or self._factor_cost(dtype) == math.inf:
                return
            self._dtype = np.float64
            self._tile_bytes = (self._memory - gram.triangle_bytes(dtype)) * self._is_function
            gram.keep(np.float64, self._tile_bytes)
            inverse = Cholesky(gram, self._fit.alpha, dtype)
            if inverse.factorise(self._go_on):
                self._refine(inverse)
                if self._is_open():
                    self._iterate(inverse, _USUAL_ITERATIONS)
            elif dtype == np.float64:
                self._is_indefinite = True
            del inverse

    def _eigenvectors(self) -> None:
        fit, needed = self._fit, 24 * self._gram.size**2
        if self._is_indefinite:
            require_budget("A singular or indefinite kernel matrix", needed, self._memory)
        if needed > self._memory:
            return
        self._gram.keep(np.float64, (self._memory - needed) * self._is_function)
        inverse = PseudoInverse(self._gram, fit.alpha)
        fit.restart()
        if fit.alpha == 0:  # plain least squares, whose residual need not vanish
            fit.unreachable = fit.sides - inverse.reachable(fit.sides)
        self._refine(inverse)

    def _refine(self, inverse: Inverse) -> None:
        """Plain iterative refinement, while it is quick: one product a step, and none to check."""
        fit = self._fit
        while True:
            before, u, residuals = fit.error, fit.u, fit.residuals
            with single_threaded_blas():
                fit.u = u + self._gram.project(inverse(residuals))
            fit.iterations += 1
            if fit.refresh() > before:
                fit.u, fit.residuals = u, residuals
            if fit.error > before / 30 or not self._is_open():
                return

    def _iterate(self, inverse: Inverse, worth: float) -> float:
        """Conjugate gradients, until done, stuck, or over `worth` more iterations seem needed.

        Returns how many more seem needed, or 0 if the residual has not begun to fall.
        """
        fit, gram = self._fit, self._gram
        first = checked = best = fit.error
        halved, halved_at, is_fresh = first, 0, True
        directions, last, last_fit = np.zeros_like(fit.u), fit.residuals, np.ones(len(fit.u))
        gram.keep(self._dtype, self._tile_bytes)
        step, done = 0, 0.0
        while self._go_on():
            step += 1
            fit.iterations += 1
            corrections = gram.project(inverse(fit.residuals))
            # Polak and Ribiere's form tolerates the rounding in a float32 preconditioner.
            turn = _ratio(np.vecdot(corrections, fit.residuals - last), last_fit)
            directions = corrections + np.maximum(turn, 0) * directions
            last, last_fit = fit.residuals, np.vecdot(corrections, fit.residuals)
            images = fit.times(directions, self._dtype)
            curvatures = np.vecdot(directions, images)
            lengths = _ratio(np.vecdot(directions, fit.residuals), curvatures)
            fit.u, fit.residuals = fit.u + lengths * directions, fit.residuals - lengths * images
            is_stuck, is_fresh = bool((curvatures < 0).any()), False
            is_overdue = self._dtype == np.float32 and step > halved_at + _PATIENCE // 5
            if is_stuck or is_overdue or fit.error < max(0.9 * self._tol, _REFRESH * checked):
                believed, is_fresh = fit.error, True
                if fit.refresh() <= self._tol:
                    return 0
                if is_stuck or fit.error > checked / 2:
                    if self._dtype == np.float64:
                        self._is_indefinite |= is_stuck
                        break
                    self._dtype = np.float64
                    gram.keep(np.float64, self._tile_bytes)
                if is_stuck or fit.error > 2 * believed:
                    directions[:] = 0
                checked = best = halved = fit.error
                halved_at = step
            best = min(best, fit.error)
            if best < halved / 2:
                halved, halved_at = best, step
            done = log_progress(first, best, self._tol)
            is_slow = step >= max(6, worth / 4) and step * (1 - done) > worth * done
            if is_slow or step > halved_at + _PATIENCE:
                break
        if not is_fresh:
            fit.refresh()
        return step * (1 - done) / done if done else 0

    def _product_cost(self, dtype: DTypeLike) -> float:
        gram, width = self._gram, np.dtype(dtype).itemsize
        value = gram.cost(dtype)
        if gram.triangle_bytes(dtype) < self._memory:
            value = min(value, _FETCH * width)
        return gram.size**2 / 2 * (value + 4 * (3 + len(self._fit.u)) * _FLOP * width)

    def _factor_cost(self, dtype: DTypeLike) -> float:
        if self._gram.triangle_bytes(dtype) > self._memory:
            return math.inf
        return self._gram.size**3 / 3 * _FLOP * np.dtype(dtype).itemsize

    def _is_open(self) -> bool:
        return self._fit.error > self._tol and self._go_on()

    def _go_on(self) -> bool:
        error = self._fit.error
        return self._monitor.tick(log_progress(1.0, error, self._tol), f"residual {error:.1e}")


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """As a column, with zero for the outputs that have nothing left to do."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)[:, None]
