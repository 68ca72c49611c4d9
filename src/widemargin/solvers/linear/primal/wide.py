"""Dense problems with far more features than rows, through the Gram matrix.

Under an L2 penalty the optimal weights lie in the span of the rows. A pivoted Cholesky factor,
X X' = L L', holds the rows' coordinates in an orthonormal basis of that span, so the problem on L
is the same problem with at most n features. Newton's method solves it, and one more pass over X
gives the weights and a float64 certificate for the original. If that falls short, the Gram matrix
is computed again in float64; if features of very different sizes defeat that too, Newton's method
finishes on X itself. Without a penalty, a Gram matrix cannot tell rows that are dependent from
rows that rounding made so, and only a perfect fit is taken on trust.

Chapelle, "Training a support vector machine in the primal" (2007).
"""

import dataclasses

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.primal import newton
from widemargin.solvers.linear.primal.design import TILE, fold, require_finite, shared_out
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Solution, Stop

MOST_ROWS = 4096  # a larger pivoted factorisation would keep Ctrl-C waiting
_OPERATIONS_PER_TILE = 1e10  # about a fifth of a second
_FLOAT32_GAP = 1e-10


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    large = problem.X.size > 2 * TILE
    precisions: list[DTypeLike] = [np.float64]
    if large and problem.l2 and effort.tol >= _FLOAT32_GAP:
        precisions.insert(0, np.float32)
    steps, solution = 0, None
    with single_threaded_blas(), np.errstate(all="ignore"):
        for dtype in precisions:
            gram = _gram(problem, effort, dtype)
            if dtype == np.float32 and not 1e-25 < gram.diagonal().max() < 1e25:
                continue
            require_finite(gram)
            solution = _solve_in_span(problem, _resumed(effort, solution, steps), gram)
            steps += solution.iterations
            if solution.stop is not Stop.STALLED:
                break
    assert solution is not None
    if not (problem.l2 or problem.loss in losses.REGRESSION):
        unfinished = solution.certificate.primal > 2 * duality.separated(problem)
    else:
        unfinished = solution.certificate.gap > _FLOAT32_GAP
    if solution.stop is Stop.STALLED and unfinished:
        solution = newton.solve(problem, _resumed(effort, solution, steps))
        steps += solution.iterations
    return dataclasses.replace(solution, iterations=steps)


def _resumed(effort: Effort, solution: Solution | None, steps: int) -> Effort:
    left = None if effort.max_iter is None else effort.max_iter - steps
    return dataclasses.replace(effort, start=solution or effort.start, max_iter=left)


def _columns(
    problem: LinearProblem, tile: slice, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray]:
    """Some columns and their centre, which a free intercept lets us subtract."""
    block = problem.X[:, tile]
    if problem.intercept is not Intercept.FREE:
        return block.astype(dtype, copy=False), np.zeros(block.shape[1])
    centre = block.mean(axis=0, dtype=np.float64)
    return np.subtract(block, centre, out=np.empty(block.shape, dtype), casting="unsafe"), centre


def _gram(problem: LinearProblem, effort: Effort, dtype: DTypeLike) -> np.ndarray:
    rows, features = problem.X.shape

    def part(tile: slice) -> np.ndarray:
        block = _columns(problem, tile, dtype)[0]
        return block @ block.T

    tiles = spans(features, int(min(_OPERATIONS_PER_TILE / rows**2, 4096)))
    tasks = shared_out(tiles, max(2, features // (5 * rows)))
    gram = np.zeros((rows, rows))
    for wave in spans(len(tasks), effort.threads):  # each task's sum is as large as the whole
        for own in parallel_map(lambda task: fold(part, [task], 1), tasks[wave], effort.threads):
            gram += own
    return gram


def _solve_in_span(problem: LinearProblem, effort: Effort, gram: np.ndarray) -> Solution:
    rows, features = problem.X.shape
    factor, pivots, rank, _ = dpstrf(gram.T, lower=True, overwrite_a=True)
    if rank == 0:  # every row is zero
        return newton.solve(problem, effort)
    coordinates = np.empty((rows, rank))
    coordinates[pivots - 1] = np.tril(factor[:, :rank])
    basis = pivots[:rank] - 1
    tasks = shared_out(spans(features, max(TILE // rows, 64)), 16)

    if (start := effort.start) is not None:

        def project(tile: slice) -> np.ndarray:
            block, centre = _columns(problem, tile, np.float64)
            return np.vstack([block @ start.coef[:, tile].T, start.coef[:, tile] @ centre])

        known = fold(project, tasks, effort.threads)
        coef = solve_triangular(coordinates[basis], known[basis], lower=True).T
        moved = dataclasses.replace(start, coef=coef, intercept=start.intercept + known[-1])
        effort = dataclasses.replace(effort, start=moved)
    duals = np.zeros(problem.targets.shape)
    reduced = newton.solve(dataclasses.replace(problem, X=coordinates), effort, duals)

    mix = np.zeros_like(duals)
    mix[basis] = solve_triangular(coordinates[basis], reduced.coef.T, lower=True, trans="T")
    both = np.hstack([mix, duals]).T
    products = np.empty((len(both), features))
    coef, pull = np.split(products, 2)

    def expand(tile: slice) -> np.ndarray:
        block, centre = _columns(problem, tile, np.float64)
        products[:, tile] = both @ block
        return np.vstack([block @ coef[:, tile].T, coef[:, tile] @ centre])

    sums = fold(expand, tasks, effort.threads)
    intercept = reduced.intercept - sums[-1]
    primal = duality.objectives(problem, coef, intercept, sums[:-1] + reduced.intercept)
    if problem.l2:
        dual, perfect = duality.lower_bounds(problem, duals, pull), duality.negligible(problem)
    else:  # a Gram matrix keeps half of the digits
        dual, perfect = np.zeros_like(primal), duality.negligible(problem, error=1e-8)
    certificate = duality.certify(primal, np.where(primal <= perfect, primal, dual), effort.tol)
    failure = Stop.STALLED if reduced.stop is Stop.CONVERGED else reduced.stop
    stop = Stop.CONVERGED if certificate.converged else failure
    return Solution(coef.copy(), intercept, certificate, reduced.iterations, stop, reduced.state)
