"""Improved Fisher vectors (Perronnin, Sanchez and Mensink, 2010)."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.mixture.em import fit_mixture
from widemargin.vision.descriptors.cells import Cells, Grids, check_grids
from widemargin.vision.descriptors.encoders import TILE, Encoder
from widemargin.vision.descriptors.fisher_loops import Gradients

_EXTRA_VARIANCE = 0.01  # of each dimension's own: blank patches would make a component a point
_MOST_STEPS = 30
_LEAST_GAIN = 0.01  # in log-likelihood per descriptor


@declared
class FisherVector(Encoder):
    """Each image as the gradient of its descriptors' log-likelihood under a Gaussian mixture.

    For each spatial cell a row holds the mean gradient by every component's mean, then by every
    component's deviation. By default the cells are the whole image, then its top, middle and
    bottom. Each value z becomes sign(z) |z|^power, which damps repeated texture. The rows suit a
    linear model.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_sample_images
    >>> photos = [photo[::4, ::4] for photo in load_sample_images().images]
    >>> fisher = wm.vision.FisherVector(4, n_dimensions=8)
    >>> fisher.fit_transform(photos).shape  # 4 cells x 2 x 4 components x (8 + 2) values
    (2, 320)
    """

    n_components: Annotated[int, Bounds(at_least=1, at_most=4096), "Diagonal Gaussians."] = 128
    _: KW_ONLY
    n_dimensions: Annotated[
        int | None, Bounds(at_least=1), "The most that PCA keeps. None only centres descriptors."
    ] = 78
    position: Annotated[bool, "Append each patch's x and y, from -0.5 to 0.5, after PCA."] = True
    grids: Annotated[Grids, check_grids, "Cells, as pairs of rows and columns."] = ((1, 1), (3, 1))
    power: Annotated[float, Bounds(above=0, at_most=1), "The exponent of each value."] = 0.5
    normalize: Annotated[bool, "Scale cells, then the row, to length 1. Grids weigh alike."] = True

    centre_: np.ndarray = saved("centre", "The mean descriptor.", shape=("length",))
    axes_: np.ndarray = saved("axes", "PCA is `(x - centre_) @ axes_.T`.", shape=(None, "length"))
    weights_: np.ndarray = saved("weights", "The components' weights.", shape=("k",))
    means_: np.ndarray = saved("means", "Their means.", shape=("k", "reduced"))
    variances_: np.ndarray = saved("variances", "Their variances.", shape=("k", "reduced"))

    def _learn(self, values: np.ndarray, positions: np.ndarray, seed: int, threads: int) -> None:
        self.centre_ = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.axes_ = np.eye(values.shape[1], dtype=np.float32)
        if self.n_dimensions is not None:
            self.axes_ = _principal_axes(values - self.centre_, self.n_dimensions)
        points = self._points(values, positions)
        variances = points.var(axis=0, dtype=np.float64)
        extra = _EXTRA_VARIANCE * np.maximum(variances, 1e-4 * variances.mean() or 1.0)
        mixture = fit_mixture(
            points,
            self.n_components,
            extra_variance=extra,
            dtype=np.float32,
            tol=_LEAST_GAIN,
            max_iter=_MOST_STEPS,
            seed=seed,
            threads=threads,
        ).mixture
        self._use(mixture.weights, mixture.means, mixture.variances)

    def _use(self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
        self.weights_, self.means_, self.variances_ = weights, means, variances
        self._gradients = Gradients(weights, means, variances)
        self._cells = Cells(check_grids(self.grids))

    def _points(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        reduced = (values - self.centre_) @ self.axes_.T
        return np.hstack([reduced, positions - 0.5]) if self.position else reduced

    def _encode(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        cells, gradients = self._cells, self._gradients
        pieces, sums = cells.piece_at(*positions.T), gradients.start(cells.pieces)
        for tile in spans(len(values), TILE):
            checkpoint()
            gradients.add(self._points(values[tile], positions[tile]), pieces[tile], sums)
        rows = gradients.finish(cells.pooled(sums)).reshape(cells.count, -1)
        rows /= cells.pooled(np.bincount(pieces, minlength=cells.pieces)).clip(1)[:, None]
        rows = np.copysign(np.abs(rows) ** float(self.power), rows)
        if self.normalize:
            shares = np.repeat(len(cells.sizes) * cells.sizes, cells.sizes)
            rows /= np.sqrt(np.vecdot(rows, rows) * shares).clip(1e-30)[:, None]
            rows /= max(np.linalg.norm(rows), 1e-30)  # less than 1 only if a cell is empty
        return rows

    def _width(self) -> int:
        return self._cells.count * 2 * self.means_.size

    @property
    def _descriptor_length(self) -> int:
        return len(self.centre_)

    def _restore(self, state: SavedState) -> None:
        self.centre_, self.axes_ = self.centre_.astype(np.float32), self.axes_.astype(np.float32)
        weights, means, variances = self.weights_, self.means_, self.variances_
        shape = self.n_components, len(self.axes_) + 2 * self.position
        state.require(means.shape == shape, "the mixture's shape does not fit the parameters")
        is_positive = variances.size and weights.min() > 0 and variances.min() > 0
        state.require(is_positive, "the mixture has a weight or a variance that is not positive")
        self._use(weights, np.ascontiguousarray(means), np.ascontiguousarray(variances))


def _principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Each points towards its largest entry, since LAPACK builds differ in the signs."""
    tiles = (centred[tile].astype(np.float64) for tile in spans(len(centred), 8 * TILE))
    axes = np.linalg.eigh(sum(tile.T @ tile for tile in tiles))[1].T[::-1][:count]
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1)
    return np.ascontiguousarray(axes * np.sign(largest), np.float32)
