"""The direction of a vector of gradients, for the HOG and SIFT loops."""

import math
from typing import Any

from widemargin.runtime import simd
from widemargin.runtime.jit import jit

# atan(t) / (pi t) in powers of t^2, to 1e-5 radians on [0, 1] (Abramowitz and Stegun, 4.4.47).
_ATAN = tuple(c / math.pi for c in (0.9998660, -0.3302995, 0.1801410, -0.0851330, 0.0208351))


@jit(inline=True)
def half_turns(dx: Any, dy: Any, period: float) -> Any:
    """The angle from x towards y, from 0 to `period`: 2, or 1 if opposites are alike."""
    across, down = simd.absolute(dx), simd.absolute(dy)
    t = simd.minimum(across, down) / simd.maximum(simd.maximum(across, down), 1e-20)
    square = t * t
    series = simd.multiply_add(square, _ATAN[4], _ATAN[3])
    series = simd.multiply_add(simd.multiply_add(series, square, _ATAN[2]), square, _ATAN[1])
    angle = simd.multiply_add(series, square, _ATAN[0]) * t
    angle = simd.if_less(across, down, 0.5 - angle, angle)
    angle = simd.if_less(dx, 0, 1 - angle, angle)
    return simd.if_less(dy, 0, period - angle, angle)
