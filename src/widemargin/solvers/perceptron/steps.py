"""One step on a batch, by Adam (Kingma and Ba, ICLR 2015) or with momentum; see `network.py`.

    minimise  sum_i shares_i loss_i + penalty |W|^2 / 2

A step has two parallel parts. Tiles of the batch's rows go forward and back through every layer.
Then each tile of weights gets its gradient and, while that is in the cache, its whole update in one
pass. Tiles depend on the shapes alone, so the result does not depend on the number of threads.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.runtime import blas_buffers
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import Arrays, Matrix, issparse
from widemargin.solvers.perceptron.network import Network

_TILE_ROWS = 128
_TILE_WEIGHTS = 1 << 17
_WORTH_THREADS = 8e6  # rows times weights in one step

# The moments of a unit that is never active decay for ever, and its weights with them. Arithmetic
# on denormal numbers is many times slower, so anything this small becomes zero.
_LEAST_GRADIENT = np.float32(1e-15)
_LEAST_MOMENT = np.float32(1e-30)


class Adam(NamedTuple):
    rate: float
    beta_1: float
    beta_2: float
    epsilon: float

    def loop(self, step: int) -> tuple[Callable[..., float], list[float]]:
        """The compiled update for this step, counted from 1, and its factors."""
        rate = self.rate * math.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        return _adam, [rate, 1 - self.beta_1, 1 - self.beta_2, self.epsilon]


class Momentum(NamedTuple):
    """Gradient descent, with Nesterov's look ahead as in Sutskever et al. (ICML 2013)."""

    rate: float
    momentum: float
    looks_ahead: bool

    def loop(self, step: int) -> tuple[Callable[..., float], list[float]]:
        return _momentum, [self.rate, self.momentum, self.looks_ahead]


Rule = Adam | Momentum


class Moments:
    """What a rule keeps for each array: the weights, then the biases.

    For Adam, running means of the gradient and of its square. With momentum, the velocity and the
    last gradient's square.
    """

    def __init__(self, network: Network, rule: type = Adam) -> None:
        self.arrays = [np.zeros((2, *a.shape), a.dtype) for a in network.weights + network.biases]
        self.rule, self.steps = rule, 0


class Stepper:
    """Changes `network` and `moments` in place."""

    def __init__(self, network: Network, moments: Moments, batch_size: int, threads: int) -> None:
        self._network, self._moments = network, moments
        self._outputs, self._deltas = network.buffers(batch_size), network.buffers(batch_size)
        self._inputs: np.ndarray | None = None
        is_large = batch_size * sum(each.size for each in network.weights) > _WORTH_THREADS
        self._threads, self._tile_rows = (threads, _TILE_ROWS) if is_large else (1, batch_size)
        blas_buffers.warm_up(self._threads)
        self._tiles = [
            (layer, part)
            for layer, weights in enumerate(network.weights)
            for part in _even_spans(len(weights), max(1, _TILE_WEIGHTS // weights.shape[1]))
        ]

    def step(
        self,
        X: Matrix,
        rows: np.ndarray,
        codes: np.ndarray,
        shares: np.ndarray,
        penalty: float,
        rule: Rule,
    ) -> float:
        """Learn from these rows of X, with their codes and shares. Returns the objective before."""
        dtype, count = self._network.biases[0].dtype, len(rows)
        if is_sparse := issparse(X):
            batch = X[rows].astype(dtype, copy=False)
        else:
            if self._inputs is None:
                self._inputs = np.empty((len(self._outputs[0]), X.shape[1]), dtype)
            batch = self._inputs[:count]

        @np.errstate(over="ignore", invalid="ignore", under="ignore")
        def pass_through(part: slice) -> float:
            if not is_sparse:
                _gather(X, rows[part], batch[part])
            outputs = [each[part] for each in self._outputs]
            self._network.forward(batch[part], outputs)
            deltas = [each[part] for each in self._deltas]
            return self._network.backward(outputs, codes[part], shares[part], deltas)

        loss = sum(parallel_map(pass_through, _even_spans(count, self._tile_rows), self._threads))
        inputs = [batch.T.tocsr() if is_sparse else batch.T, *(a[:count].T for a in self._outputs)]
        return loss + penalty / 2 * self._update(inputs, penalty, rule)

    def _update(self, inputs: list[Matrix], penalty: float, rule: Rule) -> float:
        """`inputs` holds each layer's, transposed. Returns |W|^2 before the update."""
        (weights, biases, _), moments = self._network, self._moments
        moments.steps += 1
        loop, numbers = rule.loop(moments.steps)
        factors = np.array(numbers, biases[0].dtype)
        number = factors.dtype.type

        @np.errstate(over="ignore", invalid="ignore", under="ignore")
        def update(tile: tuple[int, slice]) -> float:
            layer, part = tile
            delta = self._deltas[layer][: inputs[0].shape[1]]
            if part.start == 0:
                mean, square = moments.arrays[len(weights) + layer]
                loop((biases[layer], delta.sum(axis=0), mean, square), number(0), factors)
            mean, square = moments.arrays[layer][:, part]
            arrays = (weights[layer][part], inputs[layer][part] @ delta, mean, square)
            return loop(tuple(array.reshape(-1) for array in arrays), number(penalty), factors)

        return sum(parallel_map(update, self._tiles, self._threads))


def _gather(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    if X.dtype == out.dtype and X.flags.c_contiguous and X.flags.aligned:
        X.take(rows, 0, out, "clip")  # in any other case, or mode, it makes a copy first
    else:
        out[:] = X[rows]


def _even_spans(length: int, most: int) -> list[slice]:
    return spans(length, math.ceil(length / math.ceil(length / most)))


@jit(fastmath=("reassoc", "contract", "nsz"))
def _adam(arrays: Arrays, penalty: np.floating, factors: np.ndarray) -> float:
    values, gradient, mean, square = arrays
    rate, fresh_1, fresh_2, epsilon = factors[0], factors[1], factors[2], factors[3]
    zero = rate - rate
    norm = zero
    for i in range(len(values)):
        value = values[i]
        g = gradient[i] + penalty * value
        g = zero if abs(g) < _LEAST_GRADIENT else g
        m = mean[i] + fresh_1 * (g - mean[i])
        v = square[i] + fresh_2 * (g * g - square[i])
        m = zero if abs(m) < _LEAST_MOMENT else m
        v = zero if v < _LEAST_MOMENT else v
        mean[i], square[i] = m, v
        values[i] = value - rate * m / (np.sqrt(v) + epsilon)
        norm += value * value
    return norm


@jit(fastmath=("reassoc", "contract", "nsz"))
def _momentum(arrays: Arrays, penalty: np.floating, factors: np.ndarray) -> float:
    values, gradient, velocity, square = arrays
    rate, momentum, looks_ahead = factors[0], factors[1], factors[2] != 0
    zero = rate - rate
    norm = zero
    for i in range(len(values)):
        value = values[i]
        g = gradient[i] + penalty * value
        g = zero if abs(g) < _LEAST_GRADIENT else g
        v = momentum * velocity[i] - rate * g
        v = zero if abs(v) < _LEAST_MOMENT else v
        velocity[i], square[i] = v, g * g
        values[i] = value + (momentum * v - rate * g if looks_ahead else v)
        norm += value * value
    return norm
