"""L-BFGS on all rows at once (Liu and Nocedal, 1989), for the network of `network.py`.

    minimise  (sum_i w_i loss_i + alpha |W|^2 / 2) / sum_i w_i

It works in float64, which its line search needs, and stops when no derivative exceeds `tol`. Rows
are added up in an order that depends on their number alone.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize

from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint, parallel_map, single_threaded_blas, spans
from widemargin.solvers.perceptron.epochs import OVERFLOW, History, TrainingSet
from widemargin.solvers.perceptron.network import Network
from widemargin.solvers.solution import Stop

_TILE_ROWS = 512
_MOST_SHARDS = 8
_LARGEST_SLOPE = 1e19  # as in the steps on batches, where its square must fit float32


@single_threaded_blas()
def descend(
    network: Network,
    data: TrainingSet,
    alpha: float,
    tol: float,
    limits: tuple[int, int],
    threads: int,
    monitor: Monitor,
) -> History:
    """`limits` are the most iterations, and the most evaluations of the objective."""
    objective, history = _Objective(network, data, alpha, threads), History(network)

    def watch(intermediate_result: Any) -> None:
        history.losses.append(loss := float(intermediate_result.fun))
        if not monitor.tick(len(history.losses) / limits[0], f"loss {loss:.4g}"):
            history.stop = Stop.TIME_LIMIT
            raise StopIteration

    options = {"maxiter": limits[0], "maxfun": limits[1], "gtol": tol}
    found = minimize(
        objective, _flat(network), method="L-BFGS-B", jac=True, callback=watch, options=options
    )
    if history.stop is not Stop.TIME_LIMIT and found.status != 1:
        history.stop = Stop.CONVERGED  # or no step gains anything, as at a kink of relu
    history.network, history.losses = objective.at(found.x).copy(), history.losses or [found.fun]
    history.rows_seen = len(history.losses) * len(data.train)
    return history


class _Objective:
    """The value and the gradient, of all weights and then all biases as one vector."""

    def __init__(self, network: Network, data: TrainingSet, alpha: float, threads: int) -> None:
        self._like, self._data, self._threads = network, data, threads
        total = data.weights.sum()
        self._shares, self._penalty = data.weights / total, min(alpha / total, 1e10)
        tiles = [data.train[part] for part in spans(len(data.train), _TILE_ROWS)]
        self._shards = [tiles[own] for own in spans(len(tiles), -(-len(tiles) // _MOST_SHARDS))]

    def at(self, vector: np.ndarray) -> Network:
        """A network of views into the vector."""
        like, layers = self._like.weights + self._like.biases, len(self._like.weights)
        pieces = np.split(vector, np.cumsum([array.size for array in like[:-1]]))
        arrays = [piece.reshape(array.shape) for piece, array in zip(pieces, like, strict=True)]
        return Network(arrays[:layers], arrays[layers:], self._like.activation)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        network = self.at(vector)
        sums = parallel_map(lambda tiles: self._sums(network, tiles), self._shards, self._threads)
        losses, gradients = zip(*sums, strict=True)
        loss, gradient = float(np.sum(losses)), np.sum(gradients, axis=0)
        if not (math.isfinite(loss) and np.abs(gradient).max() < _LARGEST_SLOPE):
            raise InputError(OVERFLOW)
        weights = vector[: sum(array.size for array in network.weights)]
        gradient[: len(weights)] += self._penalty * weights
        return loss + self._penalty / 2 * (weights @ weights), gradient

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def _sums(self, network: Network, tiles: list[np.ndarray]) -> tuple[float, np.ndarray]:
        loss, gradient = 0.0, np.zeros(sum(a.size for a in network.weights + network.biases))
        of_weights, of_biases, _ = self.at(gradient)
        for rows in tiles:
            checkpoint()
            X = self._data.X[rows].astype(np.float64, copy=False)
            outputs, deltas = network.buffers(len(rows)), network.buffers(len(rows))
            network.forward(X, outputs)
            loss += network.backward(outputs, self._data.codes[rows], self._shares[rows], deltas)
            for layer, inputs in enumerate([X, *outputs[:-1]]):
                of_weights[layer] += inputs.T @ deltas[layer]
                of_biases[layer] += deltas[layer].sum(axis=0)
        return loss, gradient


def _flat(network: Network) -> np.ndarray:
    return np.concatenate(network.weights + network.biases, axis=None, dtype=np.float64)
