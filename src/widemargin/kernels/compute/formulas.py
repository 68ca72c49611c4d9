"""The pieces that every built-in kernel is made of:

    k(a, b) = link(sum over features of term(a_f, b_f))

A geometry has a similarity term and a distance term, related by

    distance(a, b) = similarity(a, a) + similarity(b, b) - 2 similarity(a, b).

A similarity term is zero where either value is, so sparse rows and BLAS reach a distance by that
identity. Dense loops use the distance term, which has no cancellation.

Terms take a running sum, a number from one row and a vector from many; links take a vector.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import (
    absolute,
    exp2,
    if_less,
    maximum,
    minimum,
    multiply_add,
    sqrt,
)

_LOG2_E = math.log2(math.e)


@jit(inline=True)
def product(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    return multiply_add(a, b, so_far)


@jit(inline=True)
def squared_difference(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    difference = a - b
    return multiply_add(difference, difference, so_far)


@jit(inline=True)
def least(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    return so_far + minimum(a, b)


@jit(inline=True)
def overlap(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    """The length that the intervals from 0 to a and from 0 to b share."""
    return so_far + absolute(minimum(maximum(b, min(a, 0.0)), max(a, 0.0)))


@jit(inline=True)
def absolute_difference(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    return so_far + absolute(a - b)


@jit(inline=True)
def harmonic_mean(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    """2ab / (a + b). `tiny` makes 0 / 0 come out as 0."""
    return multiply_add(a + a, b / (a + tiny + b), so_far)


@jit(inline=True)
def chi2(so_far: Any, a: Any, b: Any, tiny: Any) -> Any:
    """(a - b)^2 / (a + b)."""
    difference = a - b
    return multiply_add(difference, difference / (a + tiny + b), so_far)


@jit(inline=True)
def four_harmonic_means(so_far: Any, d0: Any, d1: Any, d2: Any, d3: Any) -> Any:
    """With d = (1/a + 1/b) / 2, the sum of 1/d over a common denominator: one division for four."""
    first, second = d0 * d1, d2 * d3
    return so_far + multiply_add(d0 + d1, second, (d2 + d3) * first) / (first * second)


@jit(inline=True)
def scaled(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    return x * scale


@jit(inline=True)
def power(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    base = multiply_add(x, scale, offset)
    result = x * 0 + 1
    for _ in range(degree):
        result = result * base
    return result


@jit(inline=True)
def tanh(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    x = multiply_add(x, scale, offset)
    small = exp2(absolute(x) * (-2 * _LOG2_E))
    return if_less(x, 0, small - 1, 1 - small) / (1 + small)


@jit(inline=True)
def decay(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    """exp(-scale x)."""
    return exp2(x * (-_LOG2_E * scale))


@jit(inline=True)
def root_decay(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    """exp(-scale sqrt(x))."""
    return exp2(sqrt(x) * (-_LOG2_E * scale))


@jit(inline=True)
def root(x: Any, scale: Any, offset: Any, degree: int) -> Any:
    return sqrt(x)


@dataclass(frozen=True)
class Geometry:
    """`own` is similarity(v, v) for each value. `cycles` is a term's cost for eight float32."""

    similarity: Any
    distance: Any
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
    link: Any = scaled
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1
    row_map: Callable[[Any], Any] | None = None

    def size_and_slope(self, own: np.ndarray) -> tuple[np.ndarray, Any]:
        """Bounds on |k| and on its derivative in the sum, among rows with each own term."""
        scale = abs(self.scale)
        if self.link is power:
            base = scale * own + abs(self.offset)
            return base**self.degree, self.degree * scale * base ** max(self.degree - 1, 0)
        if self.link in (tanh, decay, root_decay):
            return np.ones(len(own)), scale
        return scale * own * (4 if self.is_distance else 1), scale
