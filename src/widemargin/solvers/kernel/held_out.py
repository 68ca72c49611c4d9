"""Out-of-fold scores of a solved classifier, for a fraction of what separate fits would cost.

The program and the symbols are those of `problem.py`. A held-out row has both bounds at zero, so
the folds share their kernel values, and that row's gradient gives its score. Each fold starts from
the whole model, with its gradient, less the held-out rows. Its scores are then put on the whole
model's scale.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.on_device import DeviceMatrix
from widemargin.solvers.folds import FOLDS, aligned
from widemargin.solvers.kernel import crammer_singer, dispatch
from widemargin.solvers.kernel.block import SharedRows
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.kernel.reductions import Guess
from widemargin.solvers.kernel.stored import StoredBlock
from widemargin.solvers.solution import Stop

_TOLERANCE = 0.1  # of the margin, or of the scores' spread if that is less
_MOST_STORED = 1024  # rows; beyond, the block solver's set-up no longer counts


class HeldOut(NamedTuple):
    """Rows that no fold reached in time keep the score that they had in training."""

    scores: np.ndarray
    stops: set[Stop]


def binary_scores(
    program: Program,
    coef: np.ndarray,
    intercept: float,
    scores: np.ndarray,
    folds: np.ndarray,
    effort: Effort,
) -> HeldOut:
    """`coef`, `intercept` and `scores` are the solved model's, on the program's rows."""
    count, effort = len(coef), _loosened(effort, scores)
    beta, gradient = program.clip(_padded(program, coef)), program.linear.copy()
    gradient[:count] += scores - intercept
    if program.ridge is not None:
        gradient += program.ridge * beta
    shared = SharedRows()
    result, stored = HeldOut(scores.copy(), set()), _stored_block(program, effort)
    for fold in range(FOLDS):
        held = folds == fold
        if not beta[:count][held].any():
            continue
        if effort.monitor.seconds_left() <= 0:
            result.stops.add(Stop.TIME_LIMIT)
            break
        if stored is not None:
            stored.start((program.upper - program.lower) * ~held, 1.0, beta)
            if stored.solve(1.0, 1.0, effort) is not None:
                sums = stored.sums()
                result.scores[held] = aligned(sums[held], sums[~held], scores[~held])
                result.stops.add(Stop.CONVERGED)
                continue
            stored = None  # the other folds are as hard
        lower, upper, start = program.lower.copy(), program.upper.copy(), beta.copy()
        lower[:count][held] = upper[:count][held] = start[:count][held] = 0
        if program.has_slack:
            start[-1] = -start[:-1].sum()
        else:
            _balance(start, gradient)
        own = dataclasses.replace(program, lower=lower, upper=upper)
        solution = dispatch.solve(own, effort, Start(start, gradient, gradient_at=beta), shared)
        sums = solution.state.gradient - program.linear
        if program.ridge is not None:
            sums -= program.ridge * solution.coef
        result.scores[held] = aligned(sums[:count][held], sums[:count][~held], scores[~held])
        result.stops.add(solution.stop)
    return result


def joint_scores(
    matrix: KernelMatrix,
    rows: np.ndarray,
    codes: np.ndarray,
    costs: np.ndarray,
    constant: float,
    coef: np.ndarray,
    scores: np.ndarray,
    folds: np.ndarray,
    effort: Effort,
) -> HeldOut:
    """For Crammer-Singer: the arguments are its solver's, with its solution and (rows, classes)."""
    result, effort = HeldOut(scores.copy(), set()), _loosened(effort, scores)
    for fold in range(FOLDS):
        held = folds == fold
        if not coef[held].any():
            continue
        if effort.monitor.seconds_left() <= 0:
            result.stops.add(Stop.TIME_LIMIT)
            break
        solution = crammer_singer.solve(
            matrix, rows[~held], codes[~held], costs[~held], constant, effort, Guess(coef[~held])
        )
        evaluator, points, _ = matrix.prepared(solution.certificate.precision)
        used = solution.coef.any(axis=1)
        queries, vectors = points[rows[held]], points[rows[~held][used]]
        sums = tiles.product(evaluator, queries, vectors, solution.coef[used], effort.threads)
        kept = solution.state + np.eye(coef.shape[1])[codes[~held]]
        result.scores[held] = aligned(sums + solution.intercept, kept, scores[~held])
        result.stops.add(solution.stop)
    return result


def _stored_block(program: Program, effort: Effort) -> StoredBlock | None:
    """For a small program of the plain hinge. Many classes make hundreds of those."""
    is_plain = program.row_of is None and not program.hard and effort.max_iter is None
    if not is_plain or len(program.rows) > _MOST_STORED or isinstance(program.matrix, DeviceMatrix):
        return None
    if effort.monitor.seconds_left() <= 0:  # no fold would use the block
        return None
    return StoredBlock.if_it_pays(program.matrix, program.rows, -program.linear, effort)


def _loosened(effort: Effort, scores: np.ndarray) -> Effort:
    """A score need be no more exact than the choice of folds makes it."""
    spread = float(np.mean(scores.std(axis=0)))
    tol = max(effort.tol, _TOLERANCE * min(1.0, spread))
    return dataclasses.replace(effort, tol=tol, close_gap=False)


def _padded(program: Program, coef: np.ndarray) -> np.ndarray:
    return np.append(coef, -coef.sum()) if program.has_slack else coef


def _balance(beta: np.ndarray, gradient: np.ndarray) -> None:
    """Make the sum zero, at the expense of the heavier side's least needed variables."""
    excess = float(beta.sum())
    sign = 1.0 if excess > 0 else -1.0
    heavier = np.flatnonzero(sign * beta > 0)
    heavier = heavier[np.argsort(-sign * gradient[heavier])]
    sizes = sign * beta[heavier]
    beta[heavier] = sign * np.minimum(np.maximum(np.cumsum(sizes) - abs(excess), 0), sizes)
