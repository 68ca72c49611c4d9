"""Effects along a path, for kernels of the Euclidean distance on many features.

Sampling would take a prediction for each feature. But the squared distance to a vector is a sum
over the features. As a background row turns into the row, the kernel's change is shared among the
features as that of the distance is. Shapley values come to this as each share grows small (Aumann
and Shapley, 1974).
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import RBF, Exponential
from widemargin.reasons.additive import Additive, Players, summed
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_TILE_VALUES = 1 << 20
_NEAR = 1e-9  # of two distances, whose secant would be rounding


def along_distances(
    kernel: RBF | Exponential,
    vectors: Matrix,
    coef: np.ndarray,
    background: np.ndarray,
    players: Players,
    threads: int,
) -> Additive:
    """Of the sums of kernel values times `coef`, which is (vectors, outputs)."""
    gamma, power = float(kernel.gamma), 1.0 if isinstance(kernel, RBF) else 0.5
    centre = 0.0 if issparse(vectors) else background.mean(axis=0, dtype=np.float64)
    vectors = sp.csr_array(vectors, dtype=np.float64) if issparse(vectors) else vectors - centre
    starts, lengths = background - centre, (vectors * vectors).sum(axis=1)
    filled = np.flatnonzero(starts.any(axis=0))
    starts, at_filled = starts if len(filled) else starts[:1], vectors[:, filled]

    def seen_from(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and kernel values, as (rows, vectors)."""
        products = (vectors @ rows.T).T
        squares = (np.square(rows).sum(axis=1)[:, None] + lengths - 2 * products).clip(0)
        return squares, np.exp(-gamma * squares**power)

    start_squares, start_values = seen_from(starts.astype(np.float64))

    def of_tile(X: Matrix) -> np.ndarray:
        rows = to_dense(X).astype(np.float64) - centre
        (squares, values), found = seen_from(rows), np.zeros((coef.shape[1], *rows.shape))
        tangents = -gamma * power * values * squares.clip(_NEAR) ** (power - 1)
        mean_slopes = np.zeros_like(values)

        def add(
            slopes: np.ndarray, at: np.ndarray, part: Matrix, features: np.ndarray | slice
        ) -> None:
            """Each feature's (at - vector)^2, less the vector's own square, times the slopes."""
            for sums, own in zip(found, coef.T, strict=True):
                pulls = slopes * own
                sums[:, features] += at * (at * pulls.sum(axis=1)[:, None] - 2 * (pulls @ part))

        for start, before, was in zip(starts, start_squares, start_values, strict=True):
            moves = squares - before
            slopes = np.divide(
                values - was, moves, tangents.copy(), where=abs(moves) > _NEAR * before
            )
            add(-slopes / len(starts), start[filled], at_filled, filled)
            mean_slopes += slopes / len(starts)
        add(mean_slopes, rows, vectors, slice(None))
        return summed(found.transpose(1, 2, 0), players.owners, players.count)

    def effects(X: Matrix) -> np.ndarray:
        tiles = [X[rows] for rows in spans(X.shape[0], 1 + _TILE_VALUES // max(vectors.shape))]
        with single_threaded_blas():
            return np.concatenate(parallel_map(of_tile, tiles, threads))

    return Additive(start_values.mean(axis=0) @ coef, effects)
