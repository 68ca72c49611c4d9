"""Rows with far more features than there are rows, as coordinates in the space that they span.

A pivoted Cholesky factor of the Gram matrix, X X' = L L', has the inner products and distances of
X in at most n columns. Models that see nothing else are tuned on L. It is exact only to float32,
so the last fit, which gives the certificate, is on X. With at least twice as many features as rows,
the Gram matrix in float64 is never larger than X.
"""

import numpy as np
from scipy.linalg.lapack import dpstrf

from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans

_MOST_ROWS = 8192  # the factorisation cannot be interrupted
_TILE = 256
_NOISE = 2e-6  # of a float32 product, relative to the longest row's square


def pays(rows: int, features: int) -> bool:
    return rows <= _MOST_ROWS and features > 2 * rows


def coordinates_of(X: np.ndarray, threads: int, monitor: Monitor) -> np.ndarray:
    """L, with a row for each row of X. Both are float32."""
    gram = _lower_gram(X, threads, monitor)
    largest = gram.diagonal().max()
    with single_threaded_blas():
        factor, pivots, rank, _ = dpstrf(gram, _NOISE * largest, lower=True, overwrite_a=True)
    coordinates = np.zeros((len(X), max(1, rank)), np.float32)
    for place, row in enumerate(pivots - 1):
        known = min(place + 1, rank)
        coordinates[row, :known] = factor[place, :known]
    return coordinates


def _lower_gram(X: np.ndarray, threads: int, monitor: Monitor) -> np.ndarray:
    gram, tiles = np.zeros((len(X), len(X)), order="F"), spans(len(X), _TILE)
    pairs = [(rows, columns) for place, rows in enumerate(tiles) for columns in tiles[: place + 1]]

    def fill(number: int) -> None:
        rows, columns = pairs[number]
        gram[rows, columns] = X[rows] @ X[columns].T
        monitor.tick(number / len(pairs))

    with single_threaded_blas():
        parallel_map(fill, range(len(pairs)), threads)
    return gram
