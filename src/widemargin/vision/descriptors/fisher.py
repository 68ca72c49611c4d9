"""Improved Fisher vectors (Perronnin, Sanchez and Mensink, 2010)."""

from typing import Any

import numpy as np

from widemargin.protocol.parameters import check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.mixture.em import fit_mixture
from widemargin.vision.descriptors.cells import Cells, Grids, check_grids
from widemargin.vision.descriptors.encoders import TILE, Encoder
from widemargin.vision.descriptors.fisher_loops import Gradients
from widemargin.vision.descriptors.sift import DenseSIFT

_EXTRA_VARIANCE = 0.01  # of each dimension's own: blank patches would make a component a point
_MOST_STEPS = 30
_LEAST_GAIN = 0.01  # in log-likelihood per descriptor


class FisherVector(Encoder):
    """Each image as the gradient of its descriptors' log-likelihood under a Gaussian mixture.

    For each spatial cell a row holds the mean gradient by every component's mean, then by every
    component's deviation. The rows suit a linear model.

    Args:
        n_components: Gaussians, with diagonal covariances.
        n_dimensions: PCA reduces the descriptors to at most this many values. None only centres
            them.
        position: Append each patch's x and y, from -0.5 to 0.5, to its reduced descriptor.
        grids: The cells, as pairs of rows and columns. The default is the whole image, then its
            top, middle and bottom.
        power: Each value z becomes sign(z) |z|^power, which damps repeated texture.
        normalize: Scale each cell to unit length, and then the row, with an equal share for each
            grid.
        descriptor: A `DenseSIFT`; None is the default one. It is not used where X holds
            `Descriptors` instead of images.
        n_samples: The most descriptors that PCA and the mixture see.
        random_state: Seeds the sample and the mixture.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        centre_, axes_: A descriptor x is reduced to `(x - centre_) @ axes_.T`.
        weights_, means_, variances_: The mixture.
        n_features_out_: The length of a row.
    """

    def __init__(
        self,
        n_components: int = 128,
        *,
        n_dimensions: int | None = 78,
        position: bool = True,
        grids: Grids = ((1, 1), (3, 1)),
        power: float = 0.5,
        normalize: bool = True,
        descriptor: DenseSIFT | None = None,
        n_samples: int = 64_000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.n_dimensions = n_dimensions
        self.position = position
        self.grids = grids
        self.power = power
        self.normalize = normalize
        self.descriptor = descriptor
        self.n_samples = n_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("n_components", self.n_components, at_least=1, at_most=4096, integer=True)
        check_number("n_dimensions", self.n_dimensions, at_least=1, integer=True, optional=True)
        check_number("power", self.power, above=0, at_most=1)
        check_flags(self, "position", "normalize")
        check_grids(self.grids)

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

    def _learned(self) -> dict[str, Any]:
        names = ("centre", "axes", "weights", "means", "variances")
        return {name: getattr(self, f"{name}_") for name in names}

    def _restore(self, state: SavedState) -> None:
        self.centre_ = state.array("centre", (None,)).astype(np.float32)
        self.axes_ = state.array("axes", (None, len(self.centre_))).astype(np.float32)
        shape = self.n_components, len(self.axes_) + 2 * self.position
        weights, variances = state.array("weights", shape[:1]), state.array("variances", shape)
        is_positive = variances.size and weights.min() > 0 and variances.min() > 0
        state.require(is_positive, "the mixture has a weight or a variance that is not positive")
        means = state.array("means", shape)
        self._use(weights, np.ascontiguousarray(means), np.ascontiguousarray(variances))


def _principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Each points towards its largest entry, since LAPACK builds differ in the signs."""
    tiles = (centred[tile].astype(np.float64) for tile in spans(len(centred), 8 * TILE))
    axes = np.linalg.eigh(sum(tile.T @ tile for tile in tiles))[1].T[::-1][:count]
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1)
    return np.ascontiguousarray(axes * np.sign(largest), np.float32)
