"""Cosines and sines together, in a loop that vectorises.

Angles are in turns, so that reducing one to [-1/2, 1/2] is exact. Taylor series then give the
cosine and sine of half of it, and the double-angle formulas finish.
"""

import math
from typing import Any

import numpy as np

from widemargin.runtime.jit import jit

_SERIES = {
    np.dtype(kind): tuple(
        tuple(kind((-1) ** (n // 2) * math.pi**n / math.factorial(n)) for n in range(top, -1, -2))
        for top in (degree, degree + 1)
    )
    for kind, degree in ((np.float32, 12), (np.float64, 20))
}


def cosines_and_sines(turns: np.ndarray, out: np.ndarray, scale: float = 1.0) -> None:
    """Write `scale * [cos(2 pi turns), sin(2 pi turns)]` to `out`, which may lack the last sine."""
    even, odd = _SERIES[out.dtype]
    _fill(turns, even, odd, out.dtype.type(scale), out)


@jit(inline=True, fastmath=["contract"])
def _polynomial(terms: Any, x: Any) -> Any:
    value = terms[0]
    for term in terms[1:]:
        value = value * x + term
    return value


@jit(inline=True, fastmath=["contract"])
def _on_circle(turn: Any, even: Any, odd: Any, scale: Any) -> tuple[Any, Any]:
    rest = turn - np.rint(turn)
    cos, sin = _polynomial(even, rest * rest), rest * _polynomial(odd, rest * rest)
    return scale * (cos - sin) * (cos + sin), scale * (sin + sin) * cos


@jit(fastmath=["contract"])
def _fill(turns: np.ndarray, even: Any, odd: Any, scale: Any, out: np.ndarray) -> None:
    count = turns.shape[1]
    for row in range(len(turns)):
        angles, cosines, sines = turns[row], out[row, :count], out[row, count:]
        for i in range(len(sines)):
            cosines[i], sines[i] = _on_circle(angles[i], even, odd, scale)
        if len(sines) < count:
            cosines[-1] = _on_circle(angles[-1], even, odd, scale)[0]
