"""Changes of coordinates: points to a radius and angles, and angles to points on a circle."""

import math
from typing import Annotated

import numpy as np

from widemargin.maps.base import FeatureMap, plain
from widemargin.maps.circle import cosines_and_sines
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.runtime.types import Matrix


@declared
class PolarMap(FeatureMap):
    """(x, y) to (radius, angle), in which a circle about the origin is a straight line.

    The angle is `atan2(y, x)`, so it jumps from pi to -pi on the negative x axis. More columns
    give spherical coordinates: the radius, then for each column but the last two the angle, from
    0 to pi, between its axis and the row from that column on, then the angle of the last two.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.PolarMap().fit_transform([[3, 4]]).round(2)
    array([[5.  , 0.93]])
    """

    def _transform(self, X: Matrix) -> np.ndarray:
        def fill(rows: Matrix, out: np.ndarray) -> None:
            x = plain(rows, out.dtype) + 0  # -0.0 would turn an angle of pi into -pi
            lengths = np.hypot.accumulate(x[:, ::-1], axis=1)[:, ::-1]  # the last keeps its sign
            out[:, 0] = np.abs(lengths[:, 0])
            np.arctan2(lengths[:, 1:], x[:, :-1], out=out[:, 1:])

        return self._filled(X, X.shape[1], fill)

    def _names(self, inputs: np.ndarray) -> list[str]:
        return ["radius", *(f"angle({name})" for name in inputs[:-1])]


@declared
class AngleMap(FeatureMap):
    """Each angle to a point on the unit circle: all the cosines, then all the sines.

    Inner products of the result are the `Angular` kernel, `sum cos(x - z)`.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.AngleMap(period=24).fit_transform([[4]]).round(2)
    array([[0.5 , 0.87]])
    """

    period: Annotated[float, Bounds(above=0), "A full turn, such as 360 or 24 hours."] = math.tau

    def _transform(self, X: Matrix) -> np.ndarray:
        def fill(rows: Matrix, out: np.ndarray) -> None:
            turns = plain(rows, np.float64) / float(self.period)
            cosines_and_sines((turns - np.rint(turns)).astype(out.dtype, copy=False), out)

        return self._filled(X, 2 * X.shape[1], fill)

    def _names(self, inputs: np.ndarray) -> list[str]:
        return [f"{function}({name})" for function in ("cos", "sin") for name in inputs]
