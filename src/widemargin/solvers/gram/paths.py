"""Kernel ridge for every fold and every alpha of a search, in the symbols of `ridge.py`.

A row that a fold holds out has no weight, so all the systems share K. Conjugate gradients advance
them together, with one pass over the kernel values for each step, and one partial Cholesky factor
of K preconditions them all. Systems that would be solved sooner alone are left to the caller.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.threads import parallel_map
from widemargin.solvers.gram.inverses import PIVOTS, PartialCholesky
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.gram.ridge import Effort
from widemargin.solvers.numerics import lapack
from widemargin.solvers.numerics.conjugate_gradients import Live, Product, conjugate_gradients
from widemargin.solvers.solution import SMALL_GAP, SMALL_PROBLEM

# Costs are in operations of a matrix product.
_VALUE, _CALL = 40, 2e7  # to fetch or compute a kernel value; Python's share of a step
_STEPS_PER_FIT = 10  # a fit of its own makes as many calls as this many steps
_FEWEST_STEPS = 10
_ARRAYS = 12  # of the systems' size, at one time
_FINISHED = 1e-10  # the residual that stands for rounding error


class FoldProblem(NamedTuple):
    """`targets` is (outputs, rows). Both are for all the rows of the matrix."""

    targets: np.ndarray
    weights: np.ndarray


@np.errstate(all="ignore")  # a system that overflows stays unsolved
def solve_paths(
    gram: GramOperator, folds: list[FoldProblem], alphas: np.ndarray, centred: bool, effort: Effort
) -> dict[tuple[int, int], np.ndarray]:
    """The (outputs, rows) scores of each fit that was solved, by the places of its fold and alpha.

    `gram` is unweighted. `centred` gives each fit a free intercept.
    """
    size, trained = gram.size, max(np.count_nonzero(fold.weights) for fold in folds)
    count = len(alphas) * sum(len(fold.targets) for fold in folds)
    alone = trained**3 / 3 + _VALUE * trained**2 + _STEPS_PER_FIT * _CALL  # one fit

    def steps_for(operations: float, systems: int) -> int:
        return int(operations / (size**2 * (2 * systems + _VALUE) + _CALL))

    fits, room = len(folds) * len(alphas), effort.memory / 8 - _ARRAYS * count * size
    is_small = trained <= SMALL_PROBLEM
    most = int(
        min(size if is_small else size / 3, max(room, 0) / 4 / size, abs(room / 2 / fits) ** 0.5)
    )
    if most < min(PIVOTS, size) or steps_for(fits * alone, count) < 2 * _FEWEST_STEPS:
        return {}
    gram.keep(np.float64, 8 * room / 4)
    systems = _Systems(
        gram, folds, alphas, centred, min(effort.tol, _FINISHED) if is_small else effort.tol
    )
    factor, rank = PartialCholesky(gram, most, np.float64), min(most, 8 * math.isqrt(size))
    while len(live := systems.unsolved()) and effort.monitor.seconds_left() > 0:
        rows = factor.extended(rank, systems.alphas[live].min(), lambda: True)
        left = len(np.unique(systems.fits[live]))
        steps, following = steps_for(left * alone, len(live)), min(2 * rank, most)
        if not (is_last := len(rows) < rank or following < 1.5 * rank):
            growth = following**2 * ((1 + len(folds)) * size + left * following / 3)
            steps, rank = min(steps, steps_for(growth, len(live))), following
        systems.improve(live, rows, factor.left, max(steps, _FEWEST_STEPS), effort)
        if is_last:
            break
    return systems.scores()


class _Systems:
    """One for each output of each fit, with its right-hand side scaled to length 1."""

    def __init__(
        self,
        gram: GramOperator,
        folds: list[FoldProblem],
        alphas: np.ndarray,
        centred: bool,
        tol: float,
    ) -> None:
        self._gram, self._tol, self._path = gram, tol, alphas
        outputs = np.repeat([len(fold.targets) for fold in folds], len(alphas))
        self.fits = np.arange(len(outputs)).repeat(outputs)
        self._folds, self.alphas = self.fits // len(alphas), alphas[self.fits % len(alphas)]
        self._roots = np.sqrt([fold.weights for fold in folds])
        self._units = centred * self._roots / np.linalg.norm(self._roots, axis=1, keepdims=True)
        self._targets = np.vstack([np.tile(fold.targets, (len(alphas), 1)) for fold in folds])
        everything = np.arange(len(self.fits))
        sides = self._projected(everything, self._targets * self._roots[self._folds])
        self._scales = np.linalg.norm(sides, axis=1, keepdims=True)
        self._sides = sides / np.where(self._scales, self._scales, 1)
        self._u, self._sums = np.zeros((2, *sides.shape))
        self._residuals = self._sides.copy()

    def unsolved(self) -> np.ndarray:
        gaps = np.vecdot(self._residuals, self._residuals)
        duals = self.alphas * np.vecdot(self._u, self._sides)
        return np.flatnonzero(~(gaps <= np.minimum(self._tol**2, SMALL_GAP * duals)))

    def improve(
        self, live: np.ndarray, factor: np.ndarray, left: np.ndarray, steps: int, effort: Effort
    ) -> None:
        """`factor` and `left` are those of a `PartialCholesky`."""
        left = np.square(self._roots) @ left / np.count_nonzero(self._roots, axis=1)
        shifts, cores = self.alphas + left[self._folds], {}

        def factorise(fold: int) -> None:
            inner = self._inner(fold, factor)
            for system in live[self._folds[live] == fold].tolist():
                if self.fits[system] not in cores:
                    matrix = inner + shifts[system] * np.eye(len(inner))
                    cores[self.fits[system]] = lapack.jittered_factor(matrix)[0]

        def precondition(which: Live, residuals: np.ndarray) -> np.ndarray:
            own = live[which]
            roots, fits = self._roots[self._folds[own]], self.fits[own]
            coef = (residuals * roots) @ factor.T
            for fit in np.unique(fits):
                coef[fits == fit] = lapack.solve(cores[fit], coef[fits == fit])
            return self._projected(own, residuals - (coef @ factor) * roots) / shifts[own, None]

        def multiply(which: Live, search: np.ndarray) -> Product:
            image = self._times(live[which], search)[0]
            return Product(image, np.vecdot(search, image))

        parallel_map(factorise, np.unique(self._folds[live]).tolist(), self._gram.threads)
        if not len(factor) or any(core is None for core in cores.values()):
            return
        self._u[live] += conjugate_gradients(
            multiply, precondition, self._residuals[live], lambda _: 0.0, steps,
            lambda: effort.monitor.seconds_left() > 0, np.vecdot,
            np.full(len(live), self._tol**2 / 2),
        ).x  # fmt: skip
        image, self._sums[live] = self._times(live, self._u[live])
        self._residuals[live] = self._sides[live] - image

    def scores(self) -> dict[tuple[int, int], np.ndarray]:
        sums = self._sums * self._scales
        sums += np.vecdot(self._targets - sums, self._units[self._folds] ** 2)[:, None]
        solved = np.setdiff1d(self.fits, self.fits[self.unsolved()]).tolist()
        return {divmod(fit, len(self._path)): sums[self.fits == fit] for fit in solved}

    def _times(self, systems: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(M + alpha I) u, and K S u."""
        roots = self._roots[self._folds[systems]]
        sums = self._gram.product(u * roots, np.float64)
        return self._projected(systems, sums * roots) + self.alphas[systems, None] * u, sums

    def _projected(self, systems: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if not self._units.any():
            return vectors
        units = self._units[self._folds[systems]]
        return vectors - np.vecdot(vectors, units)[:, None] * units

    def _inner(self, fold: int, factor: np.ndarray) -> np.ndarray:
        """F F' for the fold's M, in its upper triangle."""
        rows = np.flatnonzero(self._roots[fold])
        own = factor.T[rows] * self._roots[fold, rows, None]
        if (unit := self._units[fold, rows]).any():
            own -= np.outer(unit, unit @ own)
        inner = np.zeros((len(factor), len(factor)))
        lapack.add_gram(inner, np.ascontiguousarray(own))
        return inner
