"""The scores of linear models and kernel machines, as ONNX."""

import functools
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import RBF, Exponential, Laplacian, Matern, Polynomial, Sigmoid
from widemargin.models.voting import class_pairs
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.gram.link import SOFTNESS, Link
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.onnx_sparse import sparse_block
from widemargin.storage.export.sums import MetricSums, Sums

_KERNELS = (RBF, Exponential, Laplacian, Matern, Polynomial, Sigmoid)
_BLOCK_VECTORS = 512  # the runtime holds rows x this many kernel values, not rows x all
_BLOCK_DIFFERENCES = 4096  # likewise, of the Manhattan distance's terms
# How far a column may reach, in kernel widths, before its square's rounding shows: as 1e-8 in a
# Gaussian kernel, and as 1e-6 in an exponential one, which takes its root.
_GAUSSIAN_REACH, _EXPONENTIAL_REACH = 3000.0, 50.0

Block = Callable[[slice], Value]


def sums_of(X: Value, sums: Sums | MetricSums) -> Value:
    """(rows, outputs)."""
    if isinstance(sums, MetricSums):
        return _metric_sums(X, sums)
    if sums.is_linear:
        width = (sums.coef if sums.kernel is None else sums.vectors).shape[1]
        X.graph.check_room(width * len(sums.intercepts))
        return X @ to_dense(sums.as_weights().coef).T + sums.intercepts
    block = sparse_block(X, sums) or _kernel_block(X, sums.kernel, sums.vectors)
    size = _BLOCK_VECTORS
    if isinstance(sums.kernel, Laplacian):
        size = min(size, max(16, _BLOCK_DIFFERENCES // sums.vectors.shape[1]))

    def total(start: int, stop: int) -> Value:
        parts = [slice(start + s.start, start + s.stop) for s in spans(stop - start, size)]
        if not parts:
            return X.take([0]) * np.zeros(len(sums.coef))
        return functools.reduce(operator.add, (block(p) @ sums.coef[:, p].T for p in parts))

    if sums.per_class is None:
        return total(0, sums.coef.shape[1]) + sums.intercepts
    ends = itertools.accumulate(sums.per_class.tolist(), initial=0)
    by_class = X.graph.join([total(*span) for span in itertools.pairwise(ends)])
    (first, second), rivals = class_pairs(len(sums.per_class)).T, len(sums.coef)
    both = by_class.take(first * rivals + second - 1) + by_class.take(second * rivals + first)
    return both + sums.intercepts


def _metric_sums(X: Value, sums: MetricSums) -> Value:
    metric = sums.metric
    mapped = (X.take(metric.columns) - metric.centre) * metric.scales
    if count := len(metric.mix):
        places = np.arange(len(metric.columns))
        mixed = mapped.take(places[:count]) @ metric.mix
        mapped = (
            X.graph.join([mixed, mapped.take(places[count:])]) if count < len(places) else mixed
        )
    scores = sums_of(mapped, sums.sums)
    return (_logits(scores, sums.link) if sums.link else scores) @ sums.mix + sums.intercepts


def _logits(scores: Value, link: Link) -> Value:
    shares = scores.graph.join([1.0 - scores, scores]) if len(link.offsets) == 2 else scores
    ratios = shares / SOFTNESS
    logs = (ratios + (ratios * ratios + 1.0).op("Sqrt")).op("Log")  # Asinh takes no float64
    logits = logs * link.slopes[0] + shares * link.slopes[1] + link.offsets
    return logits + logs @ link.mix if link.mix.size else logits


def _kernel_block(X: Value, kernel: Kernel | None, vectors: Matrix) -> Block:
    if type(kernel) is Precomputed:
        return lambda part: X.take(vectors[part])
    if not isinstance(kernel, _KERNELS) or type(kernel) not in _KERNELS:
        raise ModelFileError(
            f"its kernel is {kernel!r}, and only the linear, polynomial, Gaussian, exponential, "
            "Laplacian and sigmoid kernels are exported. Train with one of those, such as "
            "--kernel rbf"
        )
    X.graph.check_room(math.prod(vectors.shape))
    vectors = to_dense(vectors).astype(np.float64)
    if isinstance(kernel, RBF):
        squares = _negated_squares(X, vectors, math.sqrt(float(kernel.gamma)), _GAUSSIAN_REACH)
        return lambda part: squares(part).op("Exp")
    if isinstance(kernel, Exponential):
        squares = _negated_squares(X, vectors, float(kernel.gamma), _EXPONENTIAL_REACH)
        return lambda part: squares(part).op("Abs").op("Sqrt").op("Neg").op("Exp")
    if isinstance(kernel, Laplacian):
        rows, rate = X.op("Unsqueeze", [1]), -float(kernel.gamma)
        return lambda part: ((rows - vectors[part]).op("ReduceL1", [2], keepdims=0) * rate).op(
            "Exp"
        )
    if isinstance(kernel, Matern):
        squares = _negated_squares(X, vectors, 1.0, _GAUSSIAN_REACH)
        return lambda part: _matern(squares(part).op("Abs").op("Sqrt"))

    def block(part: slice) -> Value:
        inner = X @ (kernel.gamma * vectors[part].T) + kernel.coef0
        return inner.op("Tanh") if isinstance(kernel, Sigmoid) else _power(inner, kernel.degree)

    return block


def _matern(distances: Value) -> Value:
    return (distances + 1.0) * distances.op("Neg").op("Exp")


def _power(base: Value, degree: int) -> Value:
    """By squaring, which is far quicker than the runtime's Pow."""
    if degree < 2:
        return base if degree else base * 0.0 + 1.0
    half = _power(base * base, degree // 2)
    return half * base if degree % 2 else half


def _negated_squares(X: Value, vectors: np.ndarray, scale: float, reach: float) -> Block:
    """-|x - v|^2 of centred rows times `scale`, as one product: [x, |x|^2, 1] by [2 v, -1, -|v|^2].

    That cancels in a column whose values go beyond `reach`, so it gets plain differences.
    """
    centre = np.median(vectors, axis=0) if len(vectors) else np.zeros(vectors.shape[1])
    X, vectors = (X - centre) * scale, (vectors - centre) * scale
    is_wide = np.abs(vectors).max(axis=0, initial=0) > reach
    wide = {column: X.take([column]) for column in np.flatnonzero(is_wide).tolist()}
    near = X * np.where(is_wide, 0.0, 1.0) if wide else X
    norms = (near * near).sum()
    rows = X.graph.join([near, norms, norms * 0.0 + 1.0])

    def block(part: slice) -> Value:
        own = np.where(is_wide, 0.0, vectors[part])
        exponent = rows @ np.vstack([2 * own.T, -np.ones(len(own)), -np.vecdot(own, own)])
        for column, values in wide.items():
            difference = values - vectors[part, column]
            exponent = exponent - difference * difference
        return exponent

    return block
