"""Kernel values that the user supplies: a function of two batches, or a precomputed matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute.evaluator import Evaluator, Points, Rounding
from widemargin.kernels.compute.layout import to_dense
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Data, issparse

_SIZE_SAMPLE = 16


@dataclass(frozen=True)
class FunctionKernel(Kernel):
    """`function(A, B)` returns the block. It is called from one thread, on the rows needed."""

    function: Callable[..., ArrayLike]

    definiteness = Definiteness.UNKNOWN
    takes_objects = True

    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        return _FunctionEvaluator(self.function, np.dtype(dtype))


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Each row holds a sample's kernel values with every training sample."""

    definiteness = Definiteness.UNKNOWN
    _takes_values = True

    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        return _MatrixEvaluator(np.dtype(dtype))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Rows of a matrix, a data frame or a list, in the same kind of container."""
    if isinstance(X, list):
        return [X[row] for row in rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


class _ExternalEvaluator(Evaluator):
    def rounding_by_point(self, points: Points) -> Rounding:
        """The diagonal bounds a positive semi-definite matrix. A sample speaks for any other."""
        sample = points[:: -(-len(points) // _SIZE_SAMPLE)]
        typical = np.median(np.abs(self.new_block(sample[: -(-len(sample) // 2)], sample)))
        size = np.maximum(np.abs(self.diagonal(points)), typical).astype(np.float64)
        return Rounding(size, size * float(np.finfo(self.dtype).eps)).within_range(self.dtype)


class _FunctionEvaluator(_ExternalEvaluator):
    cost = 1e4  # unknown, so taken to be dear: rows are computed on demand and kept
    concurrent = False
    largest_tile = 512

    def __init__(self, function: Callable[..., ArrayLike], dtype: np.dtype) -> None:
        self._function, self.dtype = function, dtype

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        values = self._function(take_rows(a.store, a.index), take_rows(b.store, b.index))
        values = np.asarray(to_dense(values))
        if values.shape != out.shape:
            raise InputError(
                f"The kernel function got {len(a)} and {len(b)} samples and returned shape "
                f"{values.shape}. It must return one value for each pair, in shape {out.shape}."
            )
        with np.errstate(over="ignore"):
            out[...] = values
        if not np.isfinite(values if values.dtype.kind == "f" else out).all():
            raise InputError("The kernel function returned NaN or infinity.")


class _MatrixEvaluator(_ExternalEvaluator):
    """`a` picks rows of its matrix; `b` must be training samples, and picks columns."""

    cost = 5.0

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            if issparse(a.store):
                out[...] = a.store[a.index][:, b.index].toarray()
                return
            for part in spans(len(a), 256):
                out[part] = a.store[a.index[part, None], b.index]

    def diagonal(self, points: Points) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(points.store.diagonal()[points.index], self.dtype)
