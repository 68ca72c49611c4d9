"""A distance between rows, and the next one from the gradients of a kernel model on it.

The next metric is the mean outer product of the model's gradient at the training rows, so rows are
far apart along the directions in which the prediction changes. This is one round of the recursive
feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, Science 2024).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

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
_NEGLIGIBLE = 1e-4  # of the greatest effect of a column
_FLAT = 1e-10  # an effect so small is rounding error
_SHRINKAGE = 0.5  # of a full metric, towards its diagonal
_POWER = 0.85  # of the slopes; below 1, so that one noisy round does not lose a column
_SPACING_ROWS = _GRADIENT_ROWS = 256
_TILE_VALUES = 1 << 18
_UNMIXED = np.empty((0, 0))


KernelName = Literal["exponential", "laplacian", "matern"]
KERNELS: dict[KernelName, Kernel] = {
    "exponential": Exponential(),
    "laplacian": Laplacian(),
    "matern": Matern(),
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

    def spacing(self, X: Matrix, kernel: KernelName) -> float:
        """The mean distance between rows that are in random order. No outlier counts for much."""
        distance = "cityblock" if kernel == "laplacian" else "euclidean"
        distances = pdist(self(X[:_SPACING_ROWS]), distance)
        if not distances.any():
            return 1.0
        return distances.clip(max=10 * np.median(distances[distances > 0])).mean()

    def effects(self, X: Matrix, slopes: np.ndarray) -> np.ndarray:
        """How far each of `columns` moves a model that has these slopes along the scaled ones."""
        return np.linalg.norm(slopes, axis=0) * replace(self, mix=_UNMIXED)(X).std(axis=0)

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
    return Metric(columns, centre, np.full(len(columns), 1 / size), _UNMIXED)


def kernel_block(kernel: KernelName, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    evaluator, out = KERNELS[kernel].bind(B, B.dtype), np.empty((len(A), len(B)), B.dtype)
    tiles.fill_block(evaluator, evaluator.points(A), evaluator.points(B), out, 1)
    return out


def gradients(
    kernel: KernelName, places: np.ndarray, rows: np.ndarray, coef: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """At each of `places`, the gradient of its own one of the `outputs` of k(x, rows) @ coef.

    A term that comes to a point there has no slope, and is left out.
    """
    slopes, by_output = np.empty_like(places), np.ascontiguousarray(coef.T, rows.dtype)
    by_column = np.ascontiguousarray(rows.T)
    for part in spans(len(places), _GRADIENT_ROWS):
        pulls = kernel_block("exponential" if kernel == "matern" else kernel, places[part], rows)
        if kernel == "exponential":
            distances = -np.log(pulls.clip(1e-30))
            pulls /= np.where(distances > 1e-5, distances, np.inf)
        pulls *= by_output[outputs[part]]
        if kernel == "laplacian":
            _signed_sums(places[part], by_column, pulls, slopes[part])
        else:
            slopes[part] = pulls @ rows - pulls.sum(axis=1, keepdims=True) * places[part]
    return slopes


def next_metric(metric: Metric, X: Matrix, slopes: np.ndarray, is_full: bool) -> Metric:
    """Up to a factor, from a model's `slopes` at these rows along the metric's scaled columns."""
    lengths, effects = np.linalg.norm(slopes, axis=0), metric.effects(X, slopes)
    if not effects.max() > _FLAT:
        return metric
    kept = np.argsort(-effects, kind="stable")[: (effects > _NEGLIGIBLE * effects.max()).sum()]
    mixed = kept[: _MOST_MIXED * is_full]
    units = slopes[:, mixed] / lengths[mixed]
    mix = _root((1 - _SHRINKAGE) * units.T @ units + _SHRINKAGE * np.eye(len(mixed)))
    sizes = (lengths * metric.scales)[kept]
    scales = (sizes / sizes.max()) ** _POWER * metric.scales.max()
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
    mix = _root(block / scales[: len(mixed)] / scales[: len(mixed), None])
    return Metric(columns, centre[columns], scales, mix)


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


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
