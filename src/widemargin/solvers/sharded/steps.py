"""One Newton step over shards: its direction, and how far to go along it."""

import functools

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.solvers.linear.losses import CURVED, Loss
from widemargin.solvers.numerics import lapack, line_search
from widemargin.solvers.numerics.conjugate_gradients import Live, Product, conjugate_gradients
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

    def times(self, rows: np.ndarray, live: Live = slice(None)) -> np.ndarray:
        """`live` says whose rows they are."""
        result, count = np.empty_like(rows), len(self._factors)
        for place, k in enumerate(np.arange(count)[live] if count > 1 else [0] * len(rows)):
            factor, row = self._factors[k], rows[place]
            result[place] = row / factor if factor.ndim == 1 else lapack.solve(factor, row[None])
        return result

    def _factorised(self, matrix: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        diagonal = (matrix if matrix.ndim == 1 else matrix.diagonal()) + ridge
        diagonal[diagonal <= 0] = 1.0
        if matrix.ndim == 1:
            return diagonal
        np.fill_diagonal(matrix, diagonal)
        factor, jitter = lapack.jittered_factor(matrix)
        self.is_faithful &= not jitter
        return diagonal if factor is None else factor


def inner(point: Point, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each output's inner product. Joint outputs all get the sum."""
    products = np.vecdot(first, second)
    return np.full(len(products), products.sum()) if _is_joint(point) else products


def newton_direction(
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

    def multiply(live: Live, search: np.ndarray) -> Product:
        own = Point(point.recipe, point.outputs[live], point.weights[live], point.stiffness[live])
        bent = source.total(functools.partial(sums.products, own, search))
        image = stiffening[live, None] * bent + ridge[live] * search
        return Product(image, inner(point, image, search))

    def precondition(live: Live, rows: np.ndarray) -> np.ndarray:
        divided = inverse.times(rows, live)  # shifting all classes alike changes no loss
        return divided - divided.mean(axis=0) if _is_joint(point) else divided

    return conjugate_gradients(
        multiply,
        precondition,
        -gradient,
        lambda size: np.clip(np.sqrt(np.abs(size) / primal), 1e-3, _LOOSEST_SOLVE),
        _MOST_PRODUCTS,
        lambda: monitor.seconds_left() > 0,
        functools.partial(inner, point),
    ).x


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
        lengths = np.array(list(map(line_search.on_grid, ladders, values, slopes)))
        too_long = (slopes[:, 0] < 0) & ~(slopes[:, 1] < 0)
        if not too_long.any():
            break
        ladders[too_long] *= ladders[too_long, 1:2] / ladders[too_long, -1:]
    return np.broadcast_to(lengths, len(direction))


def _is_joint(point: Point) -> bool:
    return point.recipe.form.loss is Loss.MULTINOMIAL
