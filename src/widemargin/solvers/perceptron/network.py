"""A multilayer perceptron, and the derivatives of its log loss by backpropagation.

Layer l computes z_l = a_l W_l + b_l, with a_0 = x and a_(l+1) = activation(z_l). The last z holds a
logit for each class, or for the second of two. With delta_l the loss's derivative by z_l, the
gradient is a_l' delta_l for W_l, and delta_l's column sums for b_l (Rumelhart, Hinton and Williams,
Nature 1986).
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.runtime import blas_buffers
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_TILE_ROWS = 512
_LEAST_LOGIT = -30.0  # below the largest; a smaller probability would breed denormal numbers


class Activation(NamedTuple):
    """`apply` works in place. `slope` takes the activated values."""

    apply: Callable[[np.ndarray], Any]
    slope: Callable[[np.ndarray], Any]


def _logistic(z: np.ndarray) -> None:
    """By way of tanh, which is vectorised and neither overflows nor underflows."""
    z *= 0.5
    np.tanh(z, out=z)
    z += 1
    z *= 0.5


ACTIVATIONS = {
    "relu": Activation(lambda z: np.maximum(z, 0, out=z), lambda a: a > 0),
    "tanh": Activation(lambda z: np.tanh(z, out=z), lambda a: 1 - a * a),
    "logistic": Activation(_logistic, lambda a: a * (1 - a)),
    "identity": Activation(lambda z: z, lambda a: 1),
}


class Network(NamedTuple):
    """`weights[l]` is (inputs, outputs), in C order."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str

    @classmethod
    def random(
        cls,
        widths: Sequence[int],
        activation: str,
        random: np.random.RandomState | np.random.Generator,
    ) -> "Network":
        """Glorot and Bengio's uniform start (AISTATS 2010), in float32."""
        network = cls([], [], activation)
        for inputs, outputs in pairwise(widths):
            bound = math.sqrt((2 if activation == "logistic" else 6) / (inputs + outputs))
            network.weights.append(random.uniform(-bound, bound, (inputs, outputs)).astype("f4"))
            network.biases.append(random.uniform(-bound, bound, outputs).astype("f4"))
        return network

    def copy(self, dtype: DTypeLike = np.float32) -> "Network":
        weights, biases = ([np.array(a, dtype, order="C") for a in part] for part in self[:2])
        return Network(weights, biases, self.activation)

    def buffers(self, rows: int) -> list[np.ndarray]:
        """Room for each layer's output."""
        return [np.empty((rows, len(bias)), bias.dtype) for bias in self.biases]

    def forward(self, X: Matrix, outputs: list[np.ndarray]) -> None:
        """Fill `outputs` with each hidden layer's activations, and then the logits."""
        for weights, bias, out in zip(self.weights, self.biases, outputs, strict=True):
            if isinstance(X, np.ndarray):
                np.matmul(X, weights, out=out)
                out += bias
            else:
                np.add(X @ weights, bias, out=out)
            if out is not outputs[-1]:
                ACTIVATIONS[self.activation].apply(out)
            X = out

    def backward(
        self,
        outputs: list[np.ndarray],
        codes: np.ndarray,
        shares: np.ndarray,
        deltas: list[np.ndarray],
    ) -> float:
        """After `forward`: fill `deltas`, and return the loss, with row i weighing `shares[i]`."""
        loss = _log_loss(outputs[-1], codes, shares, deltas[-1])
        for layer in range(len(deltas) - 2, -1, -1):
            np.matmul(deltas[layer + 1], self.weights[layer + 1].T, out=deltas[layer])
            deltas[layer] *= ACTIVATIONS[self.activation].slope(outputs[layer])
        return loss

    def logits(self, X: Matrix, threads: int, rows: np.ndarray | None = None) -> np.ndarray:
        """One for each class, in float64, for all of X or for these rows. They may overflow."""
        dtype = self.biases[0].dtype

        def tile(part: slice) -> np.ndarray:
            outputs = self.buffers(part.stop - part.start)
            with np.errstate(over="ignore", invalid="ignore"):
                block = X[part if rows is None else rows[part]]
                self.forward(block.astype(dtype, copy=issparse(block)), outputs)
            return outputs[-1]

        parts = spans(X.shape[0] if rows is None else len(rows), _TILE_ROWS)
        if len(parts) > 1:
            blas_buffers.warm_up(threads)
        with single_threaded_blas():
            logits = np.concatenate(parallel_map(tile, parts, threads), dtype=np.float64)
        return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


@jit
def _log_loss(
    logits: np.ndarray, codes: np.ndarray, shares: np.ndarray, delta: np.ndarray
) -> float:
    """A single logit stands beside the first class's, which is 0."""
    loss, width = 0.0, logits.shape[1]
    unseen = 1 if width == 1 else 0
    for i in range(len(logits)):
        top = 0.0 if unseen else -np.inf
        for k in range(width):
            top = logits[i, k] if logits[i, k] > top else top
        total = math.exp(-top) if unseen else 0.0
        for k in range(width):
            below = logits[i, k] - top
            delta[i, k] = 0.0 if below < _LEAST_LOGIT else math.exp(below)
            total += delta[i, k]
        own = codes[i] - unseen
        for k in range(width):
            delta[i, k] = shares[i] * (delta[i, k] / total - (k == own))
        loss += shares[i] * (math.log(total) + top - (logits[i, own] if own >= 0 else 0.0))
    return loss
