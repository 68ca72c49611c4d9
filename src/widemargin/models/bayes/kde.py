"""A kernel density estimate for each class: p(x | y) = sum_i w_i N(x; x_i, h^2) / sum_i w_i.

Sums are taken in log space, so a row far from all others still goes to the nearest class. The
automatic h is a multiple of each feature's deviation within classes, the same for all classes.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from widemargin.models.bayes.sample import HeldOut, Sample, best_choice, class_spans
from widemargin.protocol.state import SavedState
from widemargin.runtime.threads import checkpoint, parallel_map, spans
from widemargin.solvers.mixture.tiles import BITS, as_tile, normalise

_TILE_ROWS = 256
_EXPAND_UP_TO = 1e7  # squared bandwidths from the centre; beyond, |x|^2 - 2 x z + |z|^2 cancels
_FACTORS = 2.0 ** np.arange(-5, 1.5, 0.5)  # of Scott's rule
_HELD_OUT_PAIRS = 3e7
_NOTHING = -1e300  # a finite logarithm of 0


class KernelDensities:
    def __init__(
        self, rows: np.ndarray, weights: np.ndarray, sizes: np.ndarray, bandwidth: np.ndarray
    ) -> None:
        self._saved = {"rows": rows, "weights": weights, "sizes": sizes, "bandwidth": bandwidth}
        self.bandwidth, self._classes = bandwidth, class_spans(sizes)
        self._centre = np.median(rows[:: 1 + len(rows) // 1000], axis=0)
        self._rows = np.ascontiguousarray(self._as_tile(rows).T[: len(rows)])
        self._squares = np.vecdot(self._rows, self._rows)
        self._weights = weights
        self._totals = np.array([weights[own].sum() for own in self._classes])
        self._log_volume = np.log(math.sqrt(2 * math.pi) * bandwidth).sum()

    @classmethod
    def fit(cls, sample: Sample, bandwidth: np.ndarray | None, threads: int) -> "KernelDensities":
        if bandwidth is None:
            count, width = sample.rows.shape
            usual = sample.means_and_scale()[1] * sample.sizes.mean() ** (-1 / (width + 4))
            held = sample.held_out(int(np.clip(_HELD_OUT_PAIRS / count, 500, 4000)))
            trial = cls(sample.rows, sample.weights, sample.sizes, usual)
            found = parallel_map(
                lambda part: trial._held_out(held, part), spans(len(held.places), 128), threads
            )
            losses = [held.loss(each) for each in np.concatenate(found, axis=1)]
            bandwidth = usual * best_choice(_FACTORS, losses, 1.0)
        return cls(sample.rows, sample.weights, sample.sizes, bandwidth)

    def log_likelihoods(self, X: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), len(self._classes)))
        for part in spans(len(X), _TILE_ROWS):
            tile = self._as_tile(X[part])
            sums = np.full((len(self._classes), tile.shape[1]), _NOTHING)
            for code, _, scores in self._blocks(tile, np.log2(self._weights)):
                np.logaddexp(sums[code], normalise(scores), out=sums[code])
            out[part] = sums.T[: part.stop - part.start]
        return out - np.log(self._totals) - self._log_volume

    def _held_out(self, held: HeldOut, part: slice) -> np.ndarray:
        """Log likelihoods up to a constant, (factors, rows, classes)."""
        places, codes, removed = held.places[part], held.codes[part], held.removed[part]
        tile = self._as_tile(self._saved["rows"][places])
        sums = np.full((len(_FACTORS), len(self._classes), tile.shape[1]), _NOTHING)
        with np.errstate(divide="ignore"):
            kept = np.log2(self._weights[places] - removed).clip(_NOTHING)
        for code, span, scores in self._blocks(tile, np.zeros(len(self._rows))):
            inside = np.flatnonzero((span.start <= places) & (places < span.stop))
            log_weights = np.log2(self._weights[span])[:, None]
            for factor, total in zip(_FACTORS, sums[:, code], strict=True):
                scaled = scores * factor**-2
                scaled += log_weights
                scaled[places[inside] - span.start, inside] = kept[inside]
                np.logaddexp(total, normalise(scaled), out=total)
        totals = np.tile(self._totals, (len(places), 1))
        totals[np.arange(len(places)), codes] -= removed
        return sums.mT[:, : len(places)] - np.log(totals.clip(1e-300))

    def _as_tile(self, X: np.ndarray) -> np.ndarray:
        return as_tile(X, self._centre, self.bandwidth, np.dtype(np.float64))

    def _blocks(self, tile: np.ndarray, offsets: np.ndarray) -> Iterator[tuple[int, slice, Any]]:
        """Each block's class and rows, and log2 of its kernel values plus those rows' offsets."""
        queries = np.vstack([BITS * tile, np.ones(tile.shape[1]), np.square(tile).sum(axis=0)])
        for code, own in enumerate(self._classes):
            for start in range(own.start, own.stop, _TILE_ROWS):
                checkpoint()
                span = slice(start, min(start + _TILE_ROWS, own.stop))
                rows, squares = self._rows[span], self._squares[span]
                if squares.max() <= _EXPAND_UP_TO:
                    ends = offsets[span] - BITS / 2 * squares, np.full(len(rows), -BITS / 2)
                    yield code, span, np.column_stack([rows, *ends]) @ queries
                else:
                    distances = cdist(rows, tile.T, "sqeuclidean")
                    yield code, span, offsets[span, None] - BITS / 2 * distances

    def export(self) -> dict[str, Any]:
        return self._saved

    @classmethod
    def restore(cls, state: SavedState, n_classes: int, width: int) -> "KernelDensities":
        rows = state.array("rows", (None, width)).astype(np.float64)
        weights = state.array("weights", (len(rows),)).astype(np.float64)
        sizes = state.array("sizes", (n_classes,), "i")
        bandwidth = state.array("bandwidth", (width,)).astype(np.float64)
        state.require(sum(sizes.tolist()) == len(rows), "its classes do not add up to its rows")
        positive = all(array.min() > 0 for array in (sizes, weights, bandwidth))
        state.require(positive, "a size, weight or bandwidth is not positive")
        return cls(rows, weights, sizes, bandwidth)
