"""Rows with far more features than there are rows, as coordinates in the space that they span.

A pivoted Cholesky factor of the Gram matrix, X X' = L L', has the inner products and distances of
X in at most n columns. Models that see nothing else are tuned on L, and a linear one is fitted on
it too: its weights v stand for w = X_b' L_b^-T v, where b are the pivot rows.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans

_MOST_ROWS = 8192  # the factorisation cannot be interrupted
_TILE = 256
_NOISE = 2e-6  # of a float32 product, relative to the longest row's square


class Span:
    """X is float32, and is kept. `coordinates` has a row for each of its rows."""

    @staticmethod
    def pays(rows: int, features: int) -> bool:
        return rows <= _MOST_ROWS and features > 2 * rows

    def __init__(self, X: np.ndarray, threads: int, monitor: Monitor) -> None:
        self._X, self._threads = X, threads
        gram = _lower_gram(X, threads, monitor)
        largest = gram.diagonal().max()
        with single_threaded_blas():
            factor, pivots, rank, _ = dpstrf(gram, _NOISE * largest, lower=True, overwrite_a=True)
        self._basis = pivots[:rank] - 1
        self.coordinates = np.zeros((len(X), max(1, rank)), np.float32)
        for place, row in enumerate(pivots - 1):
            known = min(place + 1, rank)
            self.coordinates[row, :known] = factor[place, :known]

    def lift(self, model: Any) -> None:
        """Make a linear model that was fitted on the coordinates take the rows themselves."""
        model.n_features_in_ = self._X.shape[1]
        if hasattr(model, "estimator_"):
            self.lift(model.estimator_)
            return
        model.coef_ = self._weights(np.atleast_2d(model.coef_)).reshape(*model.coef_.shape[:-1], -1)
        model.certificate_ = dataclasses.replace(model.certificate_, precision="float32")

    def _weights(self, coef: np.ndarray) -> np.ndarray:
        X, basis = self._X, self._basis
        mix, weights = np.zeros((len(coef), len(X))), np.empty((len(coef), X.shape[1]))

        def expand(columns: slice) -> None:
            weights[:, columns] = mix @ X[:, columns].astype(np.float64)

        with single_threaded_blas():
            if len(basis):
                triangle = self.coordinates[basis]
                mix[:, basis] = solve_triangular(triangle, coef.T, lower=True, trans="T").T
            parallel_map(expand, spans(X.shape[1], _TILE), self._threads)
        return weights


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
