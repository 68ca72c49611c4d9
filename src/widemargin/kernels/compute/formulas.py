"""The pieces that every built-in kernel is made of:

    k(a, b) = link(sum over features of term(a_f, b_f))

A geometry has a similarity term and a distance term, related by

    distance(a, b) = similarity(a, a) + similarity(b, b) - 2 similarity(a, b).

A similarity term is zero where either value is, so sparse rows and BLAS reach a distance by that
identity. Dense loops use the distance term, which has no cancellation.

Terms take a running sum, a number from one row and a vector from many; links take a vector.
A link other than `scaled`, `root` and `power` must lie within [-1, 1], with a slope of about
`scale` at most, because the rounding error of float32 is estimated from that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import (
    Vector,
    absolute,
    exp2,
    if_less,
    maximum,
    minimum,
    multiply_add,
    sqrt,
)
from widemargin.runtime.types import Matrix

_LOG2_E = math.log2(math.e)

Term = Callable[..., Vector]
Link = Callable[[Vector, float, float, int], Vector]
RowMap = Callable[[Matrix], Matrix]
Constants = tuple[float, float, int, np.floating]  # scale, offset, degree, tiny


@jit(inline=True)
def product(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    return multiply_add(a, b, so_far)


@jit(inline=True)
def squared_difference(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    difference = a - b
    return multiply_add(difference, difference, so_far)


@jit(inline=True)
def least(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    return so_far + minimum(a, b)


@jit(inline=True)
def overlap(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    """The length that the intervals from 0 to a and from 0 to b share."""
    return so_far + absolute(minimum(maximum(b, min(a, 0.0)), max(a, 0.0)))


@jit(inline=True)
def absolute_difference(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    return so_far + absolute(a - b)


@jit(inline=True)
def harmonic_mean(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    """2ab / (a + b). `tiny` makes 0 / 0 come out as 0."""
    return multiply_add(a + a, b / (a + tiny + b), so_far)


@jit(inline=True)
def chi2(so_far: Vector, a: float, b: Vector, tiny: float) -> Vector:
    """(a - b)^2 / (a + b)."""
    difference = a - b
    return multiply_add(difference, difference / (a + tiny + b), so_far)


@jit(inline=True)
def four_harmonic_means(so_far: Vector, d0: Vector, d1: Vector, d2: Vector, d3: Vector) -> Vector:
    """With d = (1/a + 1/b) / 2, the sum of 1/d over a common denominator: one division for four."""
    first, second = d0 * d1, d2 * d3
    return so_far + multiply_add(d0 + d1, second, (d2 + d3) * first) / (first * second)


@jit(inline=True)
def scaled(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    return x * scale


@jit(inline=True)
def power(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    base = multiply_add(x, scale, offset)
    result = x * 0 + 1
    for _ in range(degree):
        result = result * base
    return result


@jit(inline=True)
def tanh(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    x = multiply_add(x, scale, offset)
    small = exp2(absolute(x) * (-2 * _LOG2_E))
    return if_less(x, 0, small - 1, 1 - small) / (1 + small)


@jit(inline=True)
def decay(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    """exp(-scale x)."""
    return exp2(x * (-_LOG2_E * scale))


@jit(inline=True)
def root_decay(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    """exp(-scale sqrt(x))."""
    return exp2(sqrt(x) * (-_LOG2_E * scale))


@jit(inline=True)
def smooth_decay(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    """(1 + r) exp(-r), where r = sqrt(scale x)."""
    r = minimum(sqrt(x * scale), 1e3)  # infinity times zero would be NaN
    return (1 + r) * exp2(r * -_LOG2_E)


@jit(inline=True)
def root(x: Vector, scale: float, offset: float, degree: int) -> Vector:
    return sqrt(x)


@dataclass(frozen=True)
class Geometry:
    """`own` is similarity(v, v) for each value. `cycles` is a term's cost for eight float32."""

    similarity: Term
    distance: Term
    own: Callable[[np.ndarray], np.ndarray]
    cycles: float
    shift_invariant: bool = False


EUCLIDEAN = Geometry(product, squared_difference, np.square, 0.6, shift_invariant=True)
MANHATTAN = Geometry(overlap, absolute_difference, np.abs, 0.9, shift_invariant=True)
INTERSECTION = Geometry(least, absolute_difference, np.abs, 0.6)
CHI2 = Geometry(harmonic_mean, chi2, np.abs, 3.5)


@dataclass(frozen=True)
class Formula:
    """A kernel as `link` of a geometry's distance or similarity.

    `row_map` is applied to the rows first. It takes a float array or CSR matrix, and copies it.
    """

    geometry: Geometry
    is_distance: bool = False
    link: Link = scaled
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1
    row_map: RowMap | None = None

    def size_and_slope(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Bounds on |k| and on its derivative in the sum, among rows with each own term."""
        scale = abs(self.scale)
        if self.link is power:
            base = scale * own + abs(self.offset)
            return base**self.degree, self.degree * scale * base ** max(self.degree - 1, 0)
        if self.link in (scaled, root):
            return scale * own * (4 if self.is_distance else 1), scale
        return np.ones(len(own)), scale

    def constants(self, dtype: np.dtype) -> Constants:
        return float(self.scale), float(self.offset), int(self.degree), np.finfo(dtype).tiny
