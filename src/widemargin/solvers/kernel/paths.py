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
from typing import NamedTuple

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.solvers.kernel import dispatch
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.kernel.stored import StoredBlock
from widemargin.solvers.solution import Certificate, Solution, Stop


class Paths(NamedTuple):
    """Solutions by fold and by C.

    Attributes:
        coef: (folds, Cs, rows).
        cleared: (folds, rows). Whether every C is known to put the row on its own side, which for a
            row that the fold holds out is its prediction, at no cost.
        precise: Whether some needed float64 kernel values.
        unfinished: The solutions that stopped short of `tol`.
    """

    coef: np.ndarray
    intercepts: np.ndarray
    cleared: np.ndarray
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
    cleared = np.ones(weights.shape, bool)
    stored = StoredBlock.if_it_pays(matrix, rows, signs, effort) if intercepts.size > 1 else None
    precise = stored is not None and stored.values.dtype == np.float64
    if stored is not None:
        effort = dataclasses.replace(effort, cache_bytes=effort.cache_bytes - stored.values.nbytes)

    for fold, weight in enumerate(weights):
        used, on_block = np.flatnonzero(weight), stored is not None
        guess, gradient = coef[max(0, fold - 1), 0], None
        for place, C in enumerate(Cs):
            growth = C / Cs[max(0, place - 1)]
            if stored is not None and on_block:
                if place == 0:
                    stored.start(weight, C, guess)
                intercept = stored.solve(C, growth, effort)
                guess, growth, on_block = stored.beta, 1.0, intercept is not None
                stored.doubt(intercept or 0.0, effort.tol, cleared[fold])
            if not on_block:  # and it stays so, since a larger C is harder still
                program = Program.classifier(matrix, rows[used], signs[used], C * weight[used])
                start = Start.near(program, guess[used], growth)
                solution = dispatch.solve(
                    program, effort, dataclasses.replace(start, gradient=gradient)
                )
                gradient = solution.state.gradient  # the next C has the same rows
                guess, intercept = np.zeros(len(rows)), solution.intercept
                guess[used] = solution.coef
                precise |= solution.certificate.precision == "float64"
                cleared[fold] = False
                unfinished += [solution] * (solution.stop is not Stop.CONVERGED)
            coef[fold, place], intercepts[fold, place] = guess, intercept
            if effort.monitor.seconds_left() <= 0:
                nothing = Certificate.of(math.nan, math.nan, "float64", converged=False)
                late = Solution(guess, intercept, nothing, 0, Stop.TIME_LIMIT)
                return Paths(coef, intercepts, cleared, precise, [late])
    return Paths(coef, intercepts, cleared, precise, unfinished)
