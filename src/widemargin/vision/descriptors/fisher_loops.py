"""The gradient of a diagonal Gaussian mixture's log-likelihood, summed over sets of points.

With weights p, posteriors q and standardised residuals r = (x - mean) / deviation, component k has

    u_k = sum_t q_tk r_tk / sqrt(p_k)              by its mean
    v_k = sum_t q_tk (r_tk^2 - 1) / sqrt(2 p_k)    by its deviation

which are the gradients of log p(x), not of p(x), scaled by a diagonal Fisher information. One BLAS
product gives the log-densities. Few components matter to a point, so the sums visit only those.

Sanchez, Perronnin, Mensink and Verbeek, "Image classification with the Fisher vector" (2013).
"""

import math

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import jit

_LANES = 8
_VECTOR = 4 * _LANES  # bytes
_NEGLIGIBLE = 1e-4  # of the likeliest component's density
_NEVER = -1e30


class Gradients:
    """A mixture laid out for the loop: components and dimensions are padded to whole vectors."""

    def __init__(self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
        self._shape = means.shape
        padding = [(0, -length % _LANES) for length in means.shape]
        self._means = np.pad(means, padding).astype(np.float32)
        self._inverses = np.pad(variances**-0.5, padding).astype(np.float32)
        self._scales = (1 / np.sqrt(np.outer(weights, [1, 2])))[..., None].astype(np.float32)

        constants = np.log(weights) - 0.5 * (np.log(variances) + means**2 / variances).sum(axis=1)
        terms = [np.pad(term, padding) for term in (means / variances, -0.5 / variances)]
        self._terms = np.ascontiguousarray(np.hstack(terms).T / math.log(2), np.float32)
        self._constants = np.full(len(self._means), _NEVER, np.float32)
        self._constants[: len(weights)] = constants / math.log(2)

    def start(self, sets: int) -> np.ndarray:
        """Empty sums for so many sets."""
        count, width = self._means.shape
        return np.zeros((sets, count, 2, width), np.float32)

    def add(self, points: np.ndarray, sets: np.ndarray, sums: np.ndarray) -> None:
        """Add each point to the sums of its set, which `sets` numbers."""
        powers = np.zeros((len(points), 2, self._means.shape[1]), np.float32)
        powers[:, 0, : self._shape[1]] = points
        np.square(powers[:, 0], out=powers[:, 1])
        logs = powers.reshape(len(points), -1) @ self._terms
        likely = np.empty(len(self._means), np.int64)
        _add(powers, logs, self._constants, self._means, self._inverses, sets, likely, sums)

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """(sets, 2, components, dimensions): every u_k, then every v_k."""
        count, width = self._shape
        return (sums[:, :count, :, :width] * self._scales).transpose(0, 2, 1, 3)


@jit
def _add(
    powers: np.ndarray,
    logs: np.ndarray,
    constants: np.ndarray,
    means: np.ndarray,
    inverses: np.ndarray,
    sets: np.ndarray,
    likely: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`logs` plus `constants` are the joint densities' logarithms to base 2. It is overwritten."""
    count, width = means.shape
    for point in range(len(powers)):
        row = point * count
        top = simd.zeros(logs, _VECTOR) + _NEVER
        for k in range(0, count, _LANES):
            joint = simd.load(logs, row + k, _VECTOR) + simd.load(constants, k, _VECTOR)
            simd.store(logs, row + k, joint)
            top = simd.maximum(top, joint)
        highest, total = simd.largest(top), simd.zeros(logs, _VECTOR)
        for k in range(0, count, _LANES):
            density = simd.exp2(simd.load(logs, row + k, _VECTOR) - highest)
            simd.store(logs, row + k, density)
            total = total + density
        found = np.uint64(0)
        for k in range(count):  # without a branch, which could not be predicted
            likely[found] = k
            found += np.uint64(simd.item(logs, row + k) > _NEGLIGIBLE)
        for place in range(found):
            k = likely[place]
            posterior = simd.item(logs, row + k) / simd.total(total)
            start = (sets[point] * count + k) * 2 * width
            for j in range(0, width, _LANES):
                x = simd.load(powers, point * 2 * width + j, _VECTOR)
                mean = simd.load(means, k * width + j, _VECTOR)
                residual = (x - mean) * simd.load(inverses, k * width + j, _VECTOR)
                _accumulate(sums, start + j, residual, posterior)
                _accumulate(sums, start + width + j, residual * residual - 1, posterior)


@jit(inline=True)
def _accumulate(sums: np.ndarray, at: int, vector: np.ndarray, weight: float) -> None:
    simd.store(sums, at, simd.multiply_add(vector, weight, simd.load(sums, at, _VECTOR)))
