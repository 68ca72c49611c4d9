"""Kernel ridge for every fold and every alpha of a search, in the symbols of `ridge.py`.

A row that a fold holds out has no weight, so all the systems share K. Conjugate gradients advance
them together, with one pass over the kernel values for each step, and one partial Cholesky factor
of K preconditions them all. Systems that would be solved sooner alone are left to the caller.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.runtime.threads import parallel_map
from widemargin.solvers.gram.inverses import PIVOTS, PartialCholesky, spanned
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
_MOST_CANCELLED = 4e6  # the trace over the shift, in float32
_REFRESH = 3e-4  # the fall of a float32 residual, after which it is replaced
_NEARLY_EXACT = 300  # what the factor leaves of the trace, over alpha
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
    fitting = min(max(room, 0) / 4 / size, math.sqrt(max(room, 0) / 2 / fits))  # factor; cores
    most = int(min(size if is_small else size / 3, fitting))
    if most < min(PIVOTS, size) or steps_for(fits * alone, count) < 2 * _FEWEST_STEPS:
        return {}
    tol = min(effort.tol, _FINISHED) if is_small else effort.tol
    systems = _Systems(gram, folds, alphas, centred, tol)
    factor, rank = PartialCholesky(gram, most, np.float64), min(most, 8 * math.isqrt(size))
    while len(live := systems.unsolved()) and effort.monitor.seconds_left() > 0:
        rows = factor.extended(rank, systems.alphas[live].min(), lambda: True)
        left = len(np.unique(systems.fits[live]))
        steps, following = steps_for(left * alone, len(live)), min(2 * rank, most)
        if not (is_last := len(rows) < rank or following < 1.4 * rank):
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
        gram, weights = self._gram, np.square(self._roots)
        shifts = self.alphas + (weights @ left / np.count_nonzero(weights, axis=1))[self._folds]
        # As in `ridge.Ladder`. Where the factor is all but exact, float32 would only add steps.
        is_mild = (
            left.sum() / _NEARLY_EXACT
            > self.alphas[live].min()
            > 4 * weights.max() * gram.error(np.float32)
            and (weights @ gram.diagonal()).max() < _MOST_CANCELLED * shifts[live].min()
            and self._tol > _FINISHED
        )
        factor = factor.astype(np.float32 if is_mild else np.float64, copy=False)
        gram.keep(factor.dtype, effort.memory / 4)
        if not len(factor) or (cores := self._cores(live, factor, shifts)) is None:
            return

        def precondition(which: Live, residuals: np.ndarray) -> np.ndarray:
            own = live[which]
            roots, fits = self._roots[self._folds[own]], self.fits[own]

            def solve(rows: np.ndarray) -> np.ndarray:
                return np.vstack([lapack.solve(cores[k], rows[fits == k]) for k in np.unique(fits)])

            explained = spanned(factor, residuals * roots, solve, gram.threads) * roots
            return self._projected(own, residuals - explained) / shifts[own, None]

        def multiply(which: Live, search: np.ndarray) -> Product:
            nonlocal steps
            steps -= 1
            image = self._times(live[which], search, factor.dtype)[0]
            return Product(image, np.vecdot(search, image))

        while len(live) and steps > 0 and effort.monitor.seconds_left() > 0:
            residuals = self._residuals[live]
            enough = is_mild * _REFRESH**2 * np.vecdot(residuals, residuals) + self._tol**2 / 2
            self._u[live] += conjugate_gradients(
                multiply, precondition, residuals, lambda _: 0.0, steps,
                lambda: effort.monitor.seconds_left() > 0, np.vecdot, enough,
            ).x  # fmt: skip
            image, self._sums[live] = self._times(live, self._u[live], np.float64)
            self._residuals[live] = self._sides[live] - image
            live = self.unsolved()

    def scores(self) -> dict[tuple[int, int], np.ndarray]:
        sums = self._sums * self._scales
        sums += np.vecdot(self._targets - sums, self._units[self._folds] ** 2)[:, None]
        solved = np.setdiff1d(self.fits, self.fits[self.unsolved()]).tolist()
        return {divmod(fit, len(self._path)): sums[self.fits == fit] for fit in solved}

    def _times(
        self, systems: np.ndarray, u: np.ndarray, dtype: DTypeLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """(M + alpha I) u, and K S u."""
        roots = self._roots[self._folds[systems]]
        sums = self._gram.product(u * roots, dtype)
        return self._projected(systems, sums * roots) + self.alphas[systems, None] * u, sums

    def _projected(self, systems: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if not self._units.any():
            return vectors
        units = self._units[self._folds[systems]]
        return vectors - np.vecdot(vectors, units)[:, None] * units

    def _cores(
        self, live: np.ndarray, factor: np.ndarray, shifts: np.ndarray
    ) -> dict[int, np.ndarray] | None:
        """Each fit's Cholesky factor of F F' + shift I, with F scaled and centred as its M is."""
        cores: dict[int, Any] = {}

        def factorise(fold: int) -> None:
            rows = np.flatnonzero(self._roots[fold])
            own = by_row[rows] * self._roots[fold, rows, None].astype(factor.dtype)
            if (unit := self._units[fold, rows].astype(factor.dtype)).any():
                own -= np.outer(unit, unit @ own)
            lapack.add_gram(inner := np.zeros((len(factor),) * 2, factor.dtype), own)
            diagonal, systems = inner.diagonal().copy(), live[self._folds[live] == fold]
            for fit, shift in dict(zip(self.fits[systems], shifts[systems], strict=True)).items():
                np.fill_diagonal(inner, diagonal + shift)
                cores[fit] = lapack.jittered_factor(inner)[0]

        by_row = np.ascontiguousarray(factor.T)
        parallel_map(factorise, np.unique(self._folds[live]).tolist(), self._gram.threads)
        return None if any(core is None for core in cores.values()) else cores
