"""The kernel multiclass SVM of Crammer and Singer, JMLR 2001.

    minimise  tr(A' (K + c) A) / 2 - <A, Y>   subject to   A <= costs Y,  each row of A sums to zero

Y is the one-hot labels, class k's score is sum_i A_ik (k(x_i, x) + c), and c is 1 for a penalised
intercept or 0 for none. G = (K + c) A - Y is the gradient. A row's violation is its largest G less
the smallest among the classes that can rise, and the solver stops when all are within `tol`,
or within less if that leaves a large duality gap.

Each round solves a working set by steps between two classes of one row. One tile of kernel values
then updates the gradient of every class.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute import tiles
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.validity import is_semidefinite_on
from widemargin.runtime.jit import jit
from widemargin.runtime.progress import log_progress
from widemargin.runtime.simd import item
from widemargin.solvers.kernel import audit
from widemargin.solvers.kernel.block import first_precision, overflow_error
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.reductions import Guess
from widemargin.solvers.kernel.rows import SMALLEST_WORKING_SET, RecomputedRows
from widemargin.solvers.solution import Certificate, Solution, Stop, tighter

_INNER_SHARE = 0.05
_WORK_PER_ROUND = 2e8  # steps times the size of the working set
_FINISHING_STEPS = 300_000
_IDLE_ROUNDS = 30
_RESIDUE = 1e-13  # of a row's earlier size: what rounding leaves when it returns to zero


def solve(
    matrix: KernelMatrix,
    rows: np.ndarray,
    codes: np.ndarray,
    costs: np.ndarray,
    constant: float,
    effort: Effort,
    guess: Guess | None = None,
) -> Solution:
    """`codes` counts from 0, with no class empty. The solution's `coef` is A, and `state` is G."""
    labels = np.eye(codes.max() + 1)[codes]
    upper = costs[:, None] * labels
    coef = np.zeros_like(labels)
    if guess is not None:  # keep the pulls away from the other classes, as far as the bound allows
        coef = np.minimum(guess.coef, 0) * (1 - labels)
        coef *= (costs / np.maximum(-coef.sum(axis=1), costs))[:, None]
        coef += np.minimum(-coef.sum(axis=1, keepdims=True) * labels, upper)
    run = _Run(matrix, rows, labels, upper, constant, effort, coef)
    dtype = first_precision(matrix, effort)
    while True:
        stop = run.iterate(dtype)
        if stop is Stop.STALLED and effort.precision == "auto" and run.dtype == np.float32:
            stop = run.iterate(dtype := np.float64)
        coef[np.abs(coef).max(axis=1) <= _RESIDUE * np.minimum(costs, coef.max())] = 0
        proof = run.certificate(stop)
        if not (effort.close_gap and stop is Stop.CONVERGED and proof.has_large_gap):
            return Solution(coef, constant * coef.sum(axis=0), proof, run.steps, stop, run.gradient)
        run.effort = dataclasses.replace(effort, tol=tighter(run.effort.tol, proof.gap))


class _Run:
    def __init__(
        self,
        matrix: KernelMatrix,
        rows: np.ndarray,
        labels: np.ndarray,
        upper: np.ndarray,
        constant: float,
        effort: Effort,
        coef: np.ndarray,
    ) -> None:
        self.matrix, self.rows, self.labels, self.upper = matrix, rows, labels, upper
        self.constant, self.effort, self.coef = constant, effort, coef
        default = max(3 * 10**7, 1000 * len(rows))
        self.max_steps = default if effort.max_iter is None else effort.max_iter
        self.steps = 0

    def iterate(self, dtype: DTypeLike) -> Stop:
        effort, tol = self.effort, self.effort.tol
        evaluator, points, rounding = self.matrix.prepared(dtype)
        if math.isinf(rounding.error):
            raise overflow_error()
        self.dtype, self.gradient = evaluator.dtype, -self.labels
        self.source = RecomputedRows(
            evaluator, points[self.rows], effort.threads, effort.cache_bytes
        )
        self.root_errors = self.matrix.root_errors(dtype)[self.rows]
        self._update(np.arange(len(self.rows)), self.coef)
        first, best, idle, most_steps = 0.0, math.inf, 0, self.max_steps
        while True:
            highest = self.gradient.max(axis=1)
            violations = highest - np.where(self.coef < self.upper, self.gradient, np.inf).min(1)
            worst = float(violations.max())
            noise, _ = audit.noise(self.root_errors, np.linalg.norm(self.coef, axis=1))
            goal = min(tol, 1e-14 + 4 * noise) if effort.finish else tol
            if worst <= tol:
                most_steps = min(most_steps, self.steps + _FINISHING_STEPS)
            objective = float(np.vdot(self.coef, self.gradient - self.labels))
            idle, best = (0, objective) if objective < best else (idle + 1, best)
            first = max(first, worst)
            in_time = effort.monitor.tick(log_progress(first, worst, tol))
            if worst <= max(goal, noise / 100) or idle > _IDLE_ROUNDS:
                return Stop.CONVERGED if worst <= tol and self._is_sound() else Stop.STALLED
            if self.steps >= most_steps or not in_time:
                if worst <= tol and self._is_sound():
                    return Stop.CONVERGED
                return Stop.ITERATION_LIMIT if in_time else Stop.TIME_LIMIT
            self._round(violations, worst, goal, most_steps)

    def certificate(self, stop: Stop) -> Certificate:
        coef, gradient = self.coef, self.gradient
        half_norm = float(np.vdot(coef, gradient + self.labels)) / 2
        losses = float(np.vdot(self.upper, gradient.max(axis=1, keepdims=True) - gradient))
        dual = float(np.vdot(coef, self.labels)) - half_norm
        if not is_semidefinite_on(self.matrix, self.rows[coef.any(axis=1)], centred=False):
            dual = math.nan
        return Certificate.of(half_norm + losses, dual, self.dtype.name, stop is Stop.CONVERGED)

    def _round(self, violations: np.ndarray, worst: float, goal: float, most_steps: int) -> None:
        working = self._working_set(violations, worst)
        share = 1e-4 if len(working) == len(violations) else _INNER_SHARE
        coef, gradient = self.coef[working], np.ascontiguousarray(self.gradient[working].T)
        most = min(int(_WORK_PER_ROUND / max(len(working), 1000)), most_steps - self.steps)
        self.steps += _sweeps(
            self.source.block(working), self.constant, gradient, coef, self.upper[working],
            max(0.9 * goal, share * worst), most,
        )  # fmt: skip
        self._update(working, coef - self.coef[working])
        self.coef[working] = coef

    def _working_set(self, violations: np.ndarray, worst: float) -> np.ndarray:
        """The violators and the rows with a free class, or an even sample with the worst in it."""
        count, largest = len(violations), self.source.largest
        if count <= min(largest, 2 * SMALLEST_WORKING_SET):
            return np.arange(count)
        is_free = (self.coef < self.upper).sum(axis=1) > 1
        candidates = np.flatnonzero(is_free | (violations > 0))
        if len(candidates) <= largest:
            return candidates
        # Random weights spread the set out: the worst violators alone would undo each other's work.
        luck = np.random.default_rng(self.steps).random(len(candidates))
        priority = (violations[candidates] + 0.1 * worst * is_free[candidates]) * luck
        priority[violations[candidates].argmax()] = np.inf
        return np.sort(candidates[np.argpartition(-priority, largest - 1)[:largest]])

    def _update(self, rows: np.ndarray, change: np.ndarray) -> None:
        moved = change.any(axis=1)
        if moved.any():
            source, change = self.source, change[moved]
            columns = source.points[rows[moved]]
            update = tiles.product(source.evaluator, source.points, columns, change, source.threads)
            if not np.isfinite(update).all():
                raise overflow_error()
            self.gradient = self.gradient + update + self.constant * change.sum(axis=0)

    def _is_sound(self) -> bool:
        tol, sizes = self.effort.tol, np.linalg.norm(self.coef, axis=1)
        noise, worst_noise = audit.noise(self.root_errors, sizes)
        if self.dtype == np.float64 or 10 * worst_noise < tol:
            return noise < max(10 * tol, 1e-9)
        support, sample = sizes.nonzero()[0], audit.telling_rows(self.root_errors, sizes, sizes > 0)
        exact = self.matrix.exact_product(
            self.rows[sample], self.rows[support], self.coef[support], self.effort.threads
        )
        exact += self.constant * self.coef.sum(axis=0) - self.labels[sample]
        return audit.largest_error((exact - self.gradient[sample]).ravel()) <= tol / 2


@jit
def _sweeps(
    block: np.ndarray,
    constant: float,
    gradient: np.ndarray,
    coef: np.ndarray,
    upper: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> int:
    """`gradient` is (classes, rows). Each sweep takes only rows near the last one's worst."""
    classes, size = gradient.shape
    steps, threshold, stride = 0, np.inf, 1
    while True:
        worst = 0.0
        stride += 1 if stride < size else 1 - size  # a new order each sweep, which is much faster
        while math.gcd(stride, size) != 1:
            stride += 1
        i = 0
        for _ in range(size):
            i = (i + stride) % size
            rising, falling, low, high = 0, 0, np.inf, -np.inf
            for k in range(classes):
                g = item(gradient, k * size + i)
                if g > high:
                    falling, high = k, g
                if g < low and coef[i, k] < upper[i, k]:
                    rising, low = k, g
            worst = high - low if high - low > worst else worst
            if not high - low > threshold:
                continue
            if steps >= max_steps:
                return steps
            step, bend = upper[i, rising] - coef[i, rising], 2 * (block[i * size + i] + constant)
            if high - low < bend * step:
                step = (high - low) / bend
                coef[i, rising] += step
            else:
                coef[i, rising] = upper[i, rising]
            coef[i, falling] -= step
            up, down = gradient[rising], gradient[falling]
            for j in range(size):
                change = step * (item(block, i * size + j) + constant)
                up[j] += change
                down[j] -= change
            steps += 1
        if not worst > tolerance:
            return steps
        threshold = 0.25 * worst if 0.25 * worst > tolerance else tolerance
