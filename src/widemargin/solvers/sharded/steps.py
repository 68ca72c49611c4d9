"""One Newton step over shards: its direction, and how far to go along it."""

import functools

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.losses import CURVED, Loss
from widemargin.solvers.numerics import lapack
from widemargin.solvers.sharded import sums
from widemargin.solvers.sharded.sources import Source
from widemargin.solvers.sharded.sums import Point

_LOOSEST_SOLVE = 0.03  # the share of the squared residual that may remain
_MOST_PRODUCTS = 100
_LADDER = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 1.5, 2.5, 4])
_SHORT_LADDER = np.array([0, 1 / 4, 1, 2])  # where a probe takes an exponential
_MOST_LADDERS = 8


class Inverse:
    """Of each output's Hessian, or of the one that they share, or of their diagonals."""

    def __init__(self, hessians: np.ndarray, stiffness: np.ndarray, ridge: np.ndarray) -> None:
        self.is_faithful = hessians.ndim == 3
        self._factors = [
            self._factorised(hessian * scale, own)
            for hessian, scale, own in zip(hessians, stiffness, ridge, strict=False)
        ]

    def times(self, rows: np.ndarray) -> np.ndarray:
        result = np.empty_like(rows)
        for k, row in enumerate(rows):
            factor = self._factors[k % len(self._factors)]
            result[k] = row / factor if factor.ndim == 1 else lapack.solve(factor, row[None])
        return result

    def _factorised(self, matrix: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        diagonal = (matrix if matrix.ndim == 1 else matrix.diagonal()) + ridge
        diagonal[diagonal <= 0] = 1.0
        for jitter in (0.0, 1e-13, 1e-10, 1e-6) if matrix.ndim == 2 else ():
            factor = matrix.copy()
            np.fill_diagonal(factor, diagonal * (1 + jitter))
            if lapack.factorise(factor):
                return factor
            self.is_faithful = False
        return diagonal


def inner(point: Point, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each output's inner product. Joint outputs all get the sum."""
    products = np.vecdot(first, second)
    return np.full(len(products), products.sum()) if _is_joint(point) else products


def conjugate_gradients(
    source: Source,
    point: Point,
    inverse: Inverse,
    ridge: np.ndarray,
    stiffening: np.ndarray,
    gradient: np.ndarray,
    primal: np.ndarray,
    monitor: Monitor,
) -> np.ndarray:
    """Solve H d = -g, at one round for each product. The risk's Hessian is times `stiffening`."""

    def divide(rows: np.ndarray) -> np.ndarray:
        divided = inverse.times(rows)  # shifting all classes alike changes no loss
        return divided - divided.mean(axis=0) if _is_joint(point) else divided

    direction, residual = np.zeros_like(gradient), -gradient
    search = divide(residual)
    size = inner(point, residual, search)
    goal = size * np.clip(np.sqrt(np.abs(size) / primal), 1e-3, _LOOSEST_SOLVE)
    for _ in range(_MOST_PRODUCTS):
        bent = source.total(functools.partial(sums.products, point, search))
        bent = stiffening[:, None] * bent + ridge * search
        length = _finite(size / inner(point, bent, search))[:, None]
        direction += length * search
        residual -= length * bent
        divided = divide(residual)
        size, previous = inner(point, residual, divided), size
        if not (size > goal).any() or monitor.seconds_left() <= 0:
            break
        search = divided + _finite(size / previous)[:, None] * search
    return direction


def step_lengths(
    source: Source, point: Point, direction: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """For each output, nearly the best length. One round tries a whole ladder of them."""
    lines = 1 if _is_joint(point) else len(direction)
    slope, bend = (inner(point, penalty * direction, x)[:lines] for x in (point.weights, direction))
    is_dear = point.recipe.form.loss in CURVED
    ladders = np.tile(_SHORT_LADDER if is_dear else _LADDER, (lines, 1))
    for _ in range(_MOST_LADDERS):
        found = source.total(functools.partial(sums.probes, point, direction, ladders))
        values = found[..., 0] + ladders * (slope[:, None] + ladders * bend[:, None] / 2)
        slopes = found[..., 1] + slope[:, None] + ladders * bend[:, None]
        lengths = np.array(list(map(_best_length, ladders, values, slopes)))
        too_long = (slopes[:, 0] < 0) & ~(slopes[:, 1] < 0)
        if not too_long.any():
            break
        ladders[too_long] *= ladders[too_long, 1:2] / ladders[too_long, -1:]
    return np.broadcast_to(lengths, len(direction))


def _best_length(ladder: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> float:
    """Where the slope's chord crosses zero, if convexity proves that a descent."""
    rising = np.flatnonzero(~(slopes < 0))
    if not len(rising) or not rising[0]:
        return 0.0 if len(rising) else float(ladder[-1])
    low, high = rising[0] - 1, rising[0]
    share = slopes[low] / (slopes[low] - slopes[high])
    ceiling = values[low] + share * (values[high] - values[low])
    is_descent = ceiling <= values[0] + 1e-14 * abs(values[0])
    return float(ladder[low] + share * (ladder[high] - ladder[low]) if is_descent else ladder[low])


def _is_joint(point: Point) -> bool:
    return point.recipe.form.loss is Loss.MULTINOMIAL


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)
