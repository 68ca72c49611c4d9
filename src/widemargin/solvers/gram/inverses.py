"""Three approximations to the inverse of M + alpha I, from the cheapest to the surest.

Each maps rows of residuals to rows of corrections. `LowRank` is the randomly pivoted Cholesky
preconditioner of Diaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized preconditioning
for kernel ridge regression" (2023), built a block of pivots at a time.
"""

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from widemargin.runtime.threads import parallel_map, spans
from widemargin.solvers.gram.eigen import eigenpairs
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.numerics import lapack

PIVOTS = 128
_COLUMNS = 2048  # of the low-rank factor, for one task

GoOn = Callable[[], bool]


class PartialCholesky:
    """A factor F that can grow, with M = F'F + R. `left` is the diagonal of R."""

    def __init__(self, gram: GramOperator, most: int, dtype: DTypeLike) -> None:
        self._gram, self._dtype = gram, dtype
        self._factor = np.empty((most, gram.size), dtype)  # pages are claimed as it grows
        self.left = np.maximum(gram.diagonal(), 0)
        self._noise = 64 * np.finfo(dtype).eps * self.left.max()
        self._random = np.random.default_rng(0)
        self.rank = 0

    def extended(self, rank: int, alpha: float, go_on: GoOn) -> np.ndarray:
        """F, of this rank, or of less if R is then small beside alpha."""
        while self.rank < rank and self.left.sum() > alpha and go_on():
            if not self._add_pivots(min(PIVOTS, rank - self.rank)):
                break
        return self._factor[: self.rank]

    def _add_pivots(self, count: int) -> bool:
        gram, known = self._gram, self._factor[: self.rank]
        pivots = np.unique(self._random.choice(gram.size, count, p=self.left / self.left.sum()))
        corner = gram.block(pivots, pivots, self._dtype) - known[:, pivots].T @ known[:, pivots]
        # A pivot that the others of its block nearly explain would only magnify rounding.
        least = max(self._noise, 1e-3 * corner.diagonal().max())
        if corner.diagonal().max() <= least:
            return False
        upper, order, count, _ = scipy.linalg.lapack.dpstrf(corner, tol=least)
        pivots = pivots[order[:count] - 1]
        inverse = np.linalg.inv(np.triu(upper[:count, :count])).T.astype(self._dtype)
        explained = np.ascontiguousarray(known[:, pivots].T)

        def fill(part: slice) -> None:
            new = inverse @ (gram.block(pivots, part, self._dtype) - explained @ known[:, part])
            self._factor[self.rank : self.rank + count, part] = new
            self.left[part] = np.maximum(self.left[part] - np.einsum("ij,ij->j", new, new), 0)

        gram.run(fill, spans(gram.size, _COLUMNS // 2), self._dtype)
        self.rank += count
        return True


class LowRank(PartialCholesky):
    """(F'F + shift I)^-1."""

    def __init__(self, gram: GramOperator, alpha: float, most: int, dtype: DTypeLike) -> None:
        super().__init__(gram, most, dtype)
        self._alpha = alpha
        self._inner = np.zeros((0, 0))  # F F', in its lower triangle

    def grow(self, rank: int, go_on: GoOn) -> bool:
        """Up to this rank, or until M is used up. False if the result cannot be used."""
        known, factor = len(self._inner), self.extended(rank, self._alpha, go_on)
        if not go_on():
            return False
        self._inner = np.pad(self._inner, (0, self.rank - known))

        def fill(part: slice) -> None:
            new = slice(known + part.start, known + part.stop)
            self._inner[new, : new.stop] = factor[new] @ factor[: new.stop].T

        parallel_map(fill, spans(self.rank - known, PIVOTS)[::-1], self._gram.threads)
        # Any shift up to the norm of what is left conditions as well as alpha, and rounds better.
        self._shift = self._alpha + self.left.mean()
        self._core = self._inner.T.copy()
        self._core.flat[:: self.rank + 1] += self._shift
        return self.rank == 0 or lapack.factorise(self._core)

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        if self.rank == 0:
            return residuals / self._shift
        factor, solve = self._factor[: self.rank], functools.partial(lapack.solve, self._core)
        return (residuals - spanned(factor, residuals, solve, self._gram.threads)) / self._shift


def spanned(
    factor: np.ndarray, rows: np.ndarray, solve: Callable[[np.ndarray], np.ndarray], threads: int
) -> np.ndarray:
    """solve(rows F') F, with the products in F's type."""
    narrow, parts = rows.astype(factor.dtype), spans(factor.shape[1], _COLUMNS)
    sums = parallel_map(lambda part: narrow[:, part] @ factor[:, part].T, parts, threads)
    coef = solve(np.array(sums, np.float64).sum(axis=0)).astype(factor.dtype)
    return np.hstack(parallel_map(lambda part: coef @ factor[:, part], parts, threads))


class Cholesky:
    """A left-looking factorisation by panels of rows, which holds one triangle and no copy of M."""

    def __init__(self, gram: GramOperator, alpha: float, dtype: DTypeLike) -> None:
        self._gram, self._alpha, self._dtype = gram, alpha, dtype
        self._below = [np.empty((p.stop - p.start, p.start), dtype) for p in gram.panels]
        self._corners: list[np.ndarray] = []

    def factorise(self, go_on: GoOn) -> bool:
        """False if it was stopped, or if the matrix is not positive definite in this type."""
        gram, count = self._gram, len(self._below)
        is_definite = gram.run(self._add_corner, [0], self._dtype)[0]
        for column in range(count - 1):
            if not (is_definite and go_on()):
                return False
            fill = functools.partial(self._fill, column)
            is_definite = all(gram.run(fill, range(column + 1, count), self._dtype))
        return is_definite

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        x = residuals.astype(self._dtype)
        steps = list(zip(self._gram.panels, self._below, self._corners, strict=True))
        with np.errstate(over="ignore", invalid="ignore"):
            for panel, below, corner in steps:
                own = np.ascontiguousarray(x[:, panel] - x[:, : panel.start] @ below.T)
                lapack.solve_half(corner, own)
                x[:, panel] = own
            for panel, below, corner in reversed(steps):
                own = x[:, panel].copy()
                lapack.solve_half(corner, own, transposed=True)
                x[:, panel] = own
                x[:, : panel.start] -= own @ below
        return np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)

    def _fill(self, column: int, row: int) -> bool:
        """One tile of the factor. The first of a column goes on to the next corner."""
        tile = self._reduced(row, column)
        lapack.solve_half(self._corners[column], tile)
        self._below[row][:, self._gram.panels[column]] = tile
        return row > column + 1 or self._add_corner(row)

    def _add_corner(self, row: int) -> bool:
        corner = self._reduced(row, row)
        corner.flat[:: len(corner) + 1] += self._alpha
        self._corners.append(corner)
        return lapack.factorise(corner) and bool(np.isfinite(corner.diagonal()).all())

    def _reduced(self, row: int, column: int) -> np.ndarray:
        rows, columns = self._gram.panels[row], self._gram.panels[column]
        with np.errstate(over="ignore", invalid="ignore"):
            tile = self._gram.block(rows, columns, self._dtype)
            if column:
                tile -= self._below[row][:, : columns.start] @ self._below[column].T
        return tile


class PseudoInverse:
    """From all the eigenvectors, for a matrix that is singular or indefinite."""

    def __init__(self, gram: GramOperator, alpha: float) -> None:
        values, vectors = eigenpairs(gram.dense().T)
        noise = 8 * np.finfo(float).eps * np.sqrt(gram.size) * np.abs(values).max()
        usable = np.abs(values + alpha) > noise
        self._values, self._vectors = values[usable] + alpha, vectors[:, usable]

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        return (residuals @ self._vectors / self._values) @ self._vectors.T

    def reachable(self, residuals: np.ndarray) -> np.ndarray:
        """The part of each residual that some correction could remove."""
        return residuals @ self._vectors @ self._vectors.T
