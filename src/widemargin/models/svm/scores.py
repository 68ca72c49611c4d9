"""The scores of a fitted kernel SVM."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.on_device import expansion_on
from widemargin.kernels.standard import Linear
from widemargin.models.voting import class_pairs
from widemargin.runtime.devices import Device
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.runtime.memory import require_table
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_TILE_VALUES = 1 << 18


class Scorer:
    """`coef` is (outputs, vectors), unless `per_class` gives a one-vs-one model's vector counts.

    Then it is (classes - 1, vectors), for vectors in the order of their classes.
    """

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        coef: np.ndarray,
        per_class: np.ndarray | None,
        intercepts: np.ndarray,
        dtype: DTypeLike,
        device: Device | None = None,
    ) -> None:
        self._intercepts, self._weights = np.array(intercepts, np.float64), None
        if isinstance(kernel, Linear):
            dtype = np.float64  # the fit may have been centred, and these vectors are not
            if len(intercepts) * vectors.shape[1] <= max(_TILE_VALUES, 8 * vectors.size):
                self._weights = to_dense(linear_weights(vectors, coef, per_class)).T.copy()
                return
        groups = [coef.shape[1]] if per_class is None else per_class.tolist()
        self._expansion = expansion_on(device, kernel, vectors, coef.T, groups, dtype)

    def evaluate(
        self, X: Matrix, finish: Callable[[np.ndarray], np.ndarray], threads: int
    ) -> np.ndarray:
        """Join `finish(scores)` over tiles of X, where `scores` is (queries, outputs)."""
        if self._weights is None:
            return self._expansion.evaluate(X, lambda sums: finish(self._scores(sums)), threads)

        def tile(part: slice) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                scores = X[part] @ self._weights + self._intercepts
            if not np.isfinite(scores).all():
                raise InputError("X is so large that the scores overflow.")
            return finish(scores)

        per_row = X.size // X.shape[0] + len(self._intercepts)
        parts = spans(X.shape[0], max(1, _TILE_VALUES // per_row))
        with single_threaded_blas():
            return np.concatenate(parallel_map(tile, parts, threads))

    def _scores(self, sums: np.ndarray) -> np.ndarray:
        if len(sums) == 1:
            return sums[0] + self._intercepts
        scores = np.empty((sums.shape[1], len(self._intercepts)))
        _join_classes(sums, self._intercepts, scores)
        return scores


def linear_weights(vectors: Matrix, coef: np.ndarray, per_class: np.ndarray | None) -> Matrix:
    """Each output's weights under the linear kernel, in float64, and sparse if `vectors` is."""
    by_output = sp.csc_array(coef) if per_class is None else _by_pair(coef, per_class)
    outputs, count = by_output.shape
    if issparse(vectors):
        # Multiply over the features in use: SciPy's product allocates for every column there is.
        features, columns = np.unique(vectors.indices, return_inverse=True)
        shape = (count, max(1, len(features)))
        compact = by_output.tocsr() @ sp.csr_array((vectors.data, columns, vectors.indptr), shape)
        compact.sort_indices()
        arrays = (compact.data, features[compact.indices], compact.indptr)
        return type(vectors)(arrays, (outputs, vectors.shape[1]))
    require_table(outputs, vectors.shape[1], 16, "Use dual_coef_, or fit with multi_class='ovr'")
    weights = np.zeros((outputs, vectors.shape[1]))
    for part in spans(count, max(1, _TILE_VALUES // vectors.shape[1])):
        weights += by_output[:, part] @ vectors[part].astype(np.float64)
    return weights


def _by_pair(coef: np.ndarray, per_class: np.ndarray) -> sp.csc_array:
    pairs = class_pairs(len(per_class))
    owners = np.repeat(np.arange(len(per_class)), per_class)
    pair_of = np.zeros((len(per_class), len(per_class)), np.intp)
    pair_of[pairs[:, 0], pairs[:, 1]] = pair_of[pairs[:, 1], pairs[:, 0]] = np.arange(len(pairs))
    lines, used = coef.nonzero()
    rivals = lines + (lines >= owners[used])
    places = (pair_of[owners[used], rivals], used)
    return sp.csc_array((coef[lines, used], places), (len(pairs), len(owners)))


@jit
def _join_classes(sums: np.ndarray, intercepts: np.ndarray, scores: np.ndarray) -> None:
    """A pair's score is what each of its classes' vectors contribute against the other."""
    for row in range(len(scores)):
        pair = 0
        for first in range(len(sums)):
            for second in range(first + 1, len(sums)):
                both = sums[first, row, second - 1] + sums[second, row, first]
                scores[row, pair] = both + intercepts[pair]
                pair += 1
