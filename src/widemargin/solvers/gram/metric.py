"""A distance between rows, and the next one from the gradients of a kernel model on it.

The next metric is the mean outer product of the model's gradient at the training rows, so rows are
far apart along the directions in which the prediction changes. This is one round of the recursive
feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, Science 2024).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial.distance import pdist

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import Exponential, Laplacian, Matern
from widemargin.runtime.jit import jit
from widemargin.runtime.memory import new_array
from widemargin.runtime.threads import checkpoint, spans
from widemargin.runtime.types import Matrix

_MOST_MIXED = 320  # columns; the lighter ones only get a weight
_NEGLIGIBLE = 1e-4  # of the heaviest column's spread
_SHRINKAGE = 0.3  # of a full metric, towards its diagonal
_POWER = 0.8
_SPACING_ROWS = 200
_TILE_VALUES = 1 << 18


class Shape(NamedTuple):
    """A kernel, SciPy's name for its distance, and a good mean distance between two rows."""

    kernel: Kernel
    distance: str
    spacing: float


SHAPES = {
    "exponential": Shape(Exponential(), "euclidean", 1 / 3),
    "laplacian": Shape(Laplacian(), "cityblock", 1 / 3),
    "matern": Shape(Matern(), "euclidean", 1.5),
}


@dataclass(frozen=True, eq=False)
class Metric:
    """Maps a row to `(x[columns] - centre) * scales`, and then its first values through `mix`.

    `mix` is symmetric, and empty for a diagonal metric.
    """

    columns: np.ndarray
    centre: np.ndarray
    scales: np.ndarray
    mix: np.ndarray

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> np.ndarray:
        mapped, count = new_array((X.shape[0], len(self.columns)), dtype), len(self.mix)
        for part in spans(len(mapped), max(1, _TILE_VALUES // len(self.columns))):
            checkpoint()
            with np.errstate(over="ignore"):
                tile = (to_dense(X[part][:, self.columns]) - self.centre) * self.scales
            tile.clip(-1e15, 1e15, out=tile)  # as far as any, and its square fits in float32
            tile[:, :count] = tile[:, :count] @ self.mix
            mapped[part] = tile
        return mapped

    def times(self, factor: float) -> "Metric":
        return replace(self, scales=factor * self.scales)

    def spaced(self, X: Matrix, shape: Shape) -> "Metric":
        """Scaled so that these rows, which are in random order, lie as the kernel likes them."""
        distances = pdist(self(X[:_SPACING_ROWS]), shape.distance)
        if not distances.any():
            return self
        usual = np.median(distances[distances > 0])
        return self.times(shape.spacing / distances.clip(max=10 * usual).mean())

    def diagonal(self, width: int) -> np.ndarray:
        """Of M, where the squared length of a mapped difference d is d'M d."""
        squares, count = np.zeros(width), len(self.mix)
        squares[self.columns] = self.scales**2
        squares[self.columns[:count]] *= np.square(self.mix).sum(axis=1)
        return squares

    def block(self, columns: np.ndarray, width: int) -> np.ndarray:
        """M[columns, columns]."""
        count = len(self.mix)
        places = np.full(width, count)
        places[self.columns[:count]] = np.arange(count)
        root = np.vstack([self.scales[:count, None] * self.mix, np.zeros(count)])[places[columns]]
        block = root @ root.T
        np.fill_diagonal(block, self.diagonal(width)[columns])
        return block


def plain_metric(X: Matrix, targets: np.ndarray, most: int) -> Metric:
    """The same weight for each column, or for the `most` that vary most with the targets."""
    columns = np.arange(X.shape[1])
    if len(columns) > most:
        links = np.square(X.T @ (targets - targets.mean(axis=0))).sum(axis=1)
        columns = np.sort(np.argsort(-links, kind="stable")[:most])
    rows = to_dense(X[:, columns]).astype(np.float64)
    centre = np.median(rows[:_SPACING_ROWS], axis=0)
    size = np.abs(rows - centre).max() or 1.0
    return Metric(columns, centre, np.full(len(columns), 1 / size), np.empty((0, 0)))


def kernel_block(kernel: Kernel, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    evaluator, out = kernel.bind(B, B.dtype), np.empty((len(A), len(B)), B.dtype)
    tiles.fill_block(evaluator, evaluator.points(A), evaluator.points(B), out, 1)
    return out


def gradients(
    kernel: Kernel, rows: np.ndarray, coef: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """At each row, the gradient of its own one of the `outputs` of k(x, rows) @ coef.

    Where a term has a point, and so no slope, it is left out.
    """
    slopes, by_output = np.empty_like(rows), np.ascontiguousarray(coef.T, rows.dtype)
    by_column = np.ascontiguousarray(rows.T)
    for part in spans(len(rows), max(1, _TILE_VALUES // len(rows))):
        checkpoint()
        pulls = kernel_block(Exponential() if kernel == Matern() else kernel, rows[part], rows)
        if kernel == Exponential():
            distances = -np.log(pulls.clip(1e-30))
            pulls /= np.where(distances > 1e-5, distances, np.inf)
        pulls *= by_output[outputs[part]]
        if kernel == Laplacian():
            _signed_sums(rows[part], by_column, pulls, slopes[part])
        else:
            slopes[part] = pulls @ rows - pulls.sum(axis=1, keepdims=True) * rows[part]
    return slopes


def next_metric(
    metric: Metric, X: Matrix, slopes: np.ndarray, weights: np.ndarray, is_full: bool
) -> Metric:
    """From the `slopes` of a model at these rows, along the axes that `metric` maps them to."""
    slopes, count = slopes * np.sqrt(weights / weights.sum())[:, None], len(metric.mix)
    slopes[:, :count] = slopes[:, :count] @ metric.mix
    slopes *= metric.scales / metric.scales.max()
    sizes = np.linalg.norm(slopes, axis=0)
    spreads = sizes * replace(metric, scales=metric.scales * 0 + 1, mix=np.empty((0, 0)))(X).std(0)
    if not spreads.max() > 0:
        return metric
    kept = np.argsort(-spreads, kind="stable")[: (spreads > _NEGLIGIBLE * spreads.max()).sum()]
    mixed = kept[: _MOST_MIXED * is_full]
    units = slopes[:, mixed] / sizes[mixed]
    mix = _power((1 - _SHRINKAGE) * units.T @ units + _SHRINKAGE * np.eye(len(mixed)), 0.5)
    scales = (sizes[kept] / sizes.max()) ** (_POWER if is_full else 1) * metric.scales.max()
    return Metric(metric.columns[kept], metric.centre[kept], scales, mix)


def mean_metric(metrics: Sequence[Metric], width: int) -> Metric:
    """The one whose M is their mean, with no more columns than twice what any has."""
    squares = np.mean([each.diagonal(width) for each in metrics], axis=0)
    centre = np.zeros(width)
    for each in metrics:
        centre[each.columns] = each.centre
    count = min(np.count_nonzero(squares), 2 * max(len(each.columns) for each in metrics))
    columns = np.argsort(-squares, kind="stable")[:count]
    mixed = columns[: _MOST_MIXED * any(len(each.mix) for each in metrics)]
    block = np.mean([each.block(mixed, width) for each in metrics], axis=0)
    scales = np.sqrt(squares[columns])
    mix = _power(block / scales[: len(mixed)] / scales[: len(mixed), None], 0.5)
    return Metric(columns, centre[columns], scales, mix)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(0) ** exponent) @ vectors.T


@jit(fastmath=("reassoc",))
def _signed_sums(rows: np.ndarray, others: np.ndarray, pulls: np.ndarray, out: np.ndarray) -> None:
    """out[i, f] = the sum over j of pulls[i, j] sign(others[f, j] - rows[i, f])."""
    zero = pulls.dtype.type(0)
    for i in range(len(rows)):
        for f in range(len(others)):
            own, total = rows[i, f], zero
            for j in range(others.shape[1]):
                pull, other = pulls[i, j], others[f, j]
                total += (pull if other > own else zero) - (pull if other < own else zero)
            out[i, f] = total
