"""Kernel ridge regression in the span of some landmarks, from one pass over the rows.

    minimise  sum_i s_i (y_i - <w, x_i> - b)^2 + alpha |w|^2,     x_i the features of row i

The pass adds up the moments of x and y. Tiles may be in float32, and the totals are in float64.
Moments of separate rows add, and they serve every alpha. The normal equations are then solved by a
Cholesky factor. With g their residual, the duality gap is |g|^2 / alpha.

Moments square the features' condition number, which a few wild rows can take beyond float64. Then
a second pass keeps the triangle of a QR factorisation of the rows instead (`_solve_by_qr`).

Whitening a row costs as much as adding it to the moments, and serves only to keep rounding from
swamping the small directions. Where a sample shows that taking out the leading directions does
that, only they are taken out, and the totals are whitened once (`_Shortcut`).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtpqrt

from widemargin.kernels.compute.evaluator import row_count
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint, parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Data, Index
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.linear.primal.design import require_finite
from widemargin.solvers.numerics import lapack
from widemargin.solvers.solution import Certificate, Solution, Stop

_TILE_ROWS = 1024
_WIDENED_ROWS = 64  # at a time, so that they stay in the cache
_TILES_IN_A_SUM = 4  # before it is added to the float64 total
_FLOAT32_NOISE = 1e-7  # in a moment, relative to the diagonal
_PIVOT_NOISE = 2e-2  # the most that is allowed; the objective suffers its square
_SAMPLE_NOISE = 3e-3  # likewise, but judged beforehand, with room for error
_OBJECTIVE_NOISE = 1e-3
_LEADING = 8  # one direction in so many
_SHORTCUT_FROM = 1000, 16  # landmarks, and rows for each
_SAMPLE_ROWS = 256
_QR_PANEL = 32
_LEAST_SINGULAR = 1e-14  # relative to the largest singular value


@dataclass
class Moments:
    """Weighted sums over rows, of features less `Basis.mean`. `gram` is an upper triangle.

    `noise` is about the rounding error in each entry of its diagonal.
    """

    weight: float
    features: np.ndarray
    targets: np.ndarray
    squares: np.ndarray  # of the targets
    cross: np.ndarray  # (outputs, features)
    gram: np.ndarray
    noise: np.ndarray

    @classmethod
    def empty(cls, width: int, outputs: int, dtype: DTypeLike = np.float64) -> "Moments":
        cross, gram = np.zeros((outputs, width)), np.zeros((width, width), dtype)
        features, noise = np.zeros((2, width))
        return cls(0.0, features, np.zeros(outputs), np.zeros(outputs), cross, gram, noise)

    def __iadd__(self, other: "Moments") -> "Moments":
        for name, value in vars(other).items():
            vars(self)[name] += value
        return self

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, centred: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """One tile. Its `centred` features are overwritten."""
        weighted = np.vstack([weights, weights * targets])
        parts = spans(len(centred), _WIDENED_ROWS)
        sums = np.zeros((len(weighted), centred.shape[1]))
        for part in parts:
            sums += weighted[:, part] @ centred[part].astype(np.float64, copy=False)
        self.weight += weights.sum()
        self.features += sums[0]
        self.targets += weighted[1:].sum(axis=1)
        self.squares += np.vecdot(weighted[1:], targets)
        self.cross += sums[1:]
        if (weights != 1).any():
            centred *= np.sqrt(weights).astype(centred.dtype)[:, None]
        lapack.add_gram(self.gram, centred)
        if centred.dtype == np.float32:
            self.noise = _FLOAT32_NOISE * self.gram.diagonal().astype(np.float64)


class _Shortcut:
    """Rows in the leading features, and what those leave of the other kernel values."""

    def __init__(self, basis: Basis) -> None:
        self._basis, lead = basis, len(basis) // _LEADING
        self._rest = np.ascontiguousarray(basis.whitening[lead:, lead:])
        first = np.vstack([basis.whitening[:lead], basis.mean])
        first[:, lead:] = solve_triangular(self._rest, first[:, lead:].T, "T").T
        self._lead, self._first, self.mean = lead, first[:-1].astype(np.float32), first[-1]

    @classmethod
    def if_sound(cls, basis: Basis, X: Data, count: int, dtype: DTypeLike) -> "_Shortcut | None":
        """For so many rows in this type."""
        fewest, per_landmark = _SHORTCUT_FROM
        if np.dtype(dtype) != np.float32 or not fewest <= len(basis) <= count / per_landmark:
            return None
        shortcut, rows = cls(basis), slice(None, None, -(-row_count(X) // _SAMPLE_ROWS))
        sample = shortcut.features(X, rows, dtype) - shortcut.mean
        noise = shortcut._spread(_FLOAT32_NOISE * np.square(sample).mean(axis=0))
        shortcut._whiten(sample, 1)
        return shortcut if (noise <= _SAMPLE_NOISE * sample.var(axis=0)).all() else None

    def features(self, X: Data, rows: Index, dtype: DTypeLike) -> np.ndarray:
        block = self._basis.kernel_values(X, rows, dtype)
        leading = block[:, : self._lead] @ self._first
        block[:, : self._lead] = 0
        block += leading
        return block

    def finish(self, moments: Moments, threads: int) -> None:
        """Make them the moments of the true features."""
        moments.gram += np.triu(moments.gram, 1).T
        for sums in (moments.features[None], moments.cross, moments.gram, moments.gram.T):
            self._whiten(sums, threads)
        moments.noise = self._spread(moments.noise)

    def _whiten(self, rows: np.ndarray, threads: int) -> None:
        def whiten(part: slice) -> None:
            rest = rows[part, self._lead :].copy()
            lapack.times_triangle(rest, self._rest)
            rows[part, self._lead :] = rest

        parallel_map(whiten, spans(len(rows), _SAMPLE_ROWS), threads)

    def _spread(self, noise: np.ndarray) -> np.ndarray:
        return np.append(noise[: self._lead], noise[self._lead :] @ np.square(self._rest))


@single_threaded_blas()
@np.errstate(over="ignore", invalid="ignore")
def moments_of(
    basis: Basis,
    X: Data,
    targets: np.ndarray,
    weights: np.ndarray,
    dtype: DTypeLike,
    threads: int,
    monitor: Monitor,
) -> tuple[Moments, bool]:
    """The moments, and whether there was time for all the rows. `targets` is (outputs, rows)."""
    rows = np.flatnonzero(weights)
    shortcut = _Shortcut.if_sound(basis, X, len(rows), dtype)
    source = shortcut or basis
    mean, tiles = source.mean.astype(dtype), spans(len(rows), _TILE_ROWS)
    order = np.random.default_rng(0).permutation(len(tiles))  # a pass cut short is a fair sample
    runs = [order[run] for run in spans(len(tiles), _TILES_IN_A_SUM)]

    @np.errstate(over="ignore", invalid="ignore")
    def of_run(run: np.ndarray) -> Moments:
        part = Moments.empty(len(basis), len(targets), dtype)
        for own in (rows[tiles[place]] for place in run):
            checkpoint()
            features = source.features(X, own, dtype)
            features -= mean
            part.add(features, targets[:, own], weights[own])
        return part

    total, done = Moments.empty(len(basis), len(targets)), 0
    for wave in spans(len(runs), threads):
        if not monitor.tick(done / len(runs), "summing") and done:
            break
        for part in parallel_map(of_run, runs[wave], threads):
            total += part
        done = wave.stop
    if shortcut:
        shortcut.finish(total, threads)
    return total, done == len(runs)


def solve(
    basis: Basis,
    X: Data,
    targets: np.ndarray,
    weights: np.ndarray,
    alphas: np.ndarray,
    has_intercept: bool,
    precisions: list[str],
    threads: int,
    monitor: Monitor,
) -> Solution:
    """Each output has its own alpha. The next of `precisions` is tried if rounding spoils one."""
    unit = float(weights.max())
    offsets = targets @ (weights / weights.sum()) * has_intercept
    targets = targets - offsets[:, None] if has_intercept else targets
    for precision in precisions:
        moments, whole = moments_of(basis, X, targets, weights / unit, precision, threads, monitor)
        if precision != precisions[-1] and not np.isfinite(moments.gram).all():
            continue
        found = solve_moments(moments, basis.mean, alphas / unit, has_intercept, precision)
        if found.certificate.converged or not whole:
            break
    else:
        triangle = _triangle_of(basis, X, targets, weights / unit, threads, monitor)
        whole = triangle is not None
        if triangle is not None:
            found = _solve_by_qr(triangle, alphas / unit, has_intercept)
    proof = found.certificate
    proof = Certificate(
        unit * proof.primal, unit * proof.dual, proof.gap, precision, proof.converged
    )
    if not whole:
        proof = Certificate(math.nan, math.nan, math.nan, precision, False)
    stop = found.stop if whole else Stop.TIME_LIMIT
    return Solution(found.coef, found.intercept + offsets, proof, 1, stop)


@single_threaded_blas()
def solve_moments(
    moments: Moments, origin: np.ndarray, alphas: np.ndarray, has_intercept: bool, precision: str
) -> Solution:
    """The weights of the features. It has stalled if the moments' `precision` was too low."""
    for sums in (moments.gram, moments.cross, moments.squares):
        require_finite(sums)
    mean, level = moments.features / moments.weight, moments.targets / moments.weight
    gram = np.triu(moments.gram)
    gram += np.triu(gram, 1).T
    gram -= np.outer(moments.features, mean)
    sides, squares = moments.cross - np.outer(moments.targets, mean), moments.squares
    mean += origin
    if has_intercept:
        squares = squares - moments.targets * level
    else:
        gram += np.outer(moments.weight * mean, mean)
        sides += np.outer(moments.targets, mean)

    coef, noise, is_sound = np.empty_like(sides), moments.noise, True
    for alpha in np.unique(alphas):
        coef[alphas == alpha], pivots = _divide(sides[alphas == alpha], gram, alpha)
        is_sound &= bool((noise < _PIVOT_NOISE * pivots).all())
    residuals = sides - coef @ gram - alphas[:, None] * coef
    primals = np.maximum(squares - np.vecdot(coef, sides + residuals), 0)
    is_sound &= bool((np.square(coef) @ noise <= _OBJECTIVE_NOISE * primals).all())
    gaps = np.vecdot(residuals, residuals) / np.where(alphas > 0, alphas, np.nan)
    duals = np.maximum(primals - gaps, 0)
    parts = [
        Certificate.of(*pair, precision, is_sound) for pair in zip(primals, duals, strict=True)
    ]
    intercepts = level - coef @ mean if has_intercept else np.zeros(len(coef))
    stop = Stop.CONVERGED if is_sound else Stop.STALLED
    return Solution(coef, intercepts, Certificate.combined(parts), 1, stop)


@single_threaded_blas()
def _triangle_of(
    basis: Basis, X: Data, targets: np.ndarray, weights: np.ndarray, threads: int, monitor: Monitor
) -> np.ndarray | None:
    """R, where the weighted rows [1, features, targets] are QR. None if the time runs out."""
    rows, width = np.flatnonzero(weights), 1 + len(basis) + len(targets)
    tiles = spans(len(rows), _TILE_ROWS)

    def weighted(tile: slice) -> np.ndarray:
        own = rows[tile]
        block = np.column_stack([np.ones(len(own)), basis.features(X, own), targets[:, own].T])
        return block * np.sqrt(weights[own])[:, None]

    triangle = np.zeros((width, width), order="F")
    for wave in spans(len(tiles), threads):
        if not monitor.tick(wave.start / len(tiles), "factorising"):
            return None
        for block in parallel_map(weighted, tiles[wave], threads):
            triangle = dtpqrt(0, min(width, _QR_PANEL), triangle, block, overwrite_a=True)[0]
    return triangle


@single_threaded_blas()
def _solve_by_qr(triangle: np.ndarray, alphas: np.ndarray, has_intercept: bool) -> Solution:
    """With g the residual of the normal equations H w = c, the optimum is g' H^-1 g lower."""
    outputs = len(alphas)
    rest = triangle[int(has_intercept) :, 1:]  # a free intercept fits the first row exactly
    design, sides = rest[:, :-outputs], rest[:, -outputs:]
    left, values, right = np.linalg.svd(design, full_matrices=False)
    values = values[:, None]
    bends = np.where(values > _LEAST_SINGULAR * values[0], values**2 + alphas, np.inf)
    coef = right.T @ (values / bends * (left.T @ sides))
    misses = sides - design @ coef
    primals = np.square(misses).sum(axis=0) + alphas * np.square(coef).sum(axis=0)
    residuals = values * (left.T @ misses) - alphas * (right @ coef)
    gaps = (np.square(residuals) / (values**2 + np.where(alphas > 0, alphas, np.nan))).sum(axis=0)
    parts = [
        Certificate.of(primal, dual, "float64", True)
        for primal, dual in zip(primals, np.maximum(primals - gaps, 0), strict=True)
    ]
    ones = triangle[0] / triangle[0, 0] * has_intercept
    intercepts = ones[-outputs:] - ones[1:-outputs] @ coef
    return Solution(coef.T, intercepts, Certificate.combined(parts), 2, Stop.CONVERGED)


def _divide(sides: np.ndarray, gram: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """The solutions, and the pivots. A singular system has no pivots, and gets the shortest."""
    factor = gram.copy()
    factor.reshape(-1)[:: len(gram) + 1] += alpha
    diagonal = factor.diagonal().copy()
    if lapack.factorise(factor) and (factor.diagonal() ** 2 > 1e-13 * diagonal).all():
        return lapack.solve(factor, sides), factor.diagonal() ** 2
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-14 * values[-1]
    vectors = vectors[:, kept]
    return (sides @ vectors / (values[kept] + alpha)) @ vectors.T, np.zeros(len(gram))
