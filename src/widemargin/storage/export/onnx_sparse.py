"""Kernel values with sparse vectors, such as those of text, which the ONNX file keeps sparse."""

import math
from collections.abc import Callable

import numpy as np

from widemargin.kernels.standard import RBF, Exponential
from widemargin.runtime.types import issparse
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.sums import Sums

_MOST_FILLED = 0.1
_REACH = 50.0  # in kernel widths. Beyond it, the expanded squares would cancel


def sparse_block(X: Value, sums: Sums) -> Callable[[slice], Value] | None:
    """None where that does not suit. A run spreads the vectors over the columns that it uses."""
    kernel, vectors = sums.kernel, sums.vectors
    if not (isinstance(kernel, RBF | Exponential) and issparse(vectors)):
        return None
    scale = float(kernel.gamma) ** (0.5 if isinstance(kernel, RBF) else 1)
    is_sparse = 0 < vectors.nnz < _MOST_FILLED * math.prod(vectors.shape)
    if not is_sparse or scale * np.abs(vectors.data).max() > _REACH:
        return None
    is_used = X.op("Abs").op("ReduceMax", [0], keepdims=0) > 0.0
    used = X.graph.join([[0], is_used.places()], axis=0)  # the first slot takes all the others
    slots, narrow = is_used.running_count() * is_used.cast(np.int64), X.take(used)
    norms = (X * X).sum()

    def block(part: slice) -> Value:
        own = vectors[part].astype(np.float64).tocoo()
        count, places = own.shape[0], slots.take(own.col, axis=0)
        values = (places > 0).cast() * own.data
        spread = values.added_at(places * count + own.row, used.op("Size") * count)
        products = narrow @ spread.op("Reshape", [-1, count])
        squares = (norms + np.bincount(own.row, own.data**2, count) - 2.0 * products).op("Abs")
        squares = squares * scale**2
        return (squares if isinstance(kernel, RBF) else squares.op("Sqrt")).op("Neg").op("Exp")

    return block
