"""Which values are black and white in images that are not 8-bit, and how that is learned.

The range of such an image is not in its file: cameras of 10 to 14 bits write 16, and floats hold
anything. So a data set's images are measured together, once, and a dark one stays dark.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Range = tuple[float, float]  # black and white

WHITE = 65_535

_USUAL_WHITES = (1, 255, 1023, 4095, 16_383, WHITE)
_LEAST_USED = 1 / 8  # of a usual range; less would leave the images under 32 shades
_OVERSHOOT = 0.25  # filtered pixels stray a little outside their range
_NO_DATA = -999  # from here down, an image's least value may be a mark such as -9999
_MISSING = 1e38  # from here on a float is a mark for "no data"


class Extent(NamedTuple):
    """One image's least and greatest values; `inner` is without dead, hot and no-data pixels.

    `is_whole` says that the values are whole numbers or, if none is above 1, whole 255ths.
    """

    outer: Range
    inner: Range
    is_float: bool
    is_whole: bool

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Extent | None":
        """None if no pixel has a value."""
        colors, alpha = _split(pixels)
        values = colors.astype(np.promote_types(colors.dtype, np.float32))
        if alpha is not None:
            values[alpha == 0] = np.nan
        low, high = _least(values), _greatest(values)
        if not -_MISSING < low <= high < _MISSING:
            values[abs(values) >= _MISSING] = np.nan
            low, high = _least(values), _greatest(values)
        if np.isnan(low):
            return None
        is_float = pixels.dtype.kind == "f"
        is_whole = not is_float or _are_whole(values * 255 if 0 <= low <= high <= 1 else values)
        if low <= _NO_DATA and ((low < values) & (values < high)).any():
            values[values == low] = np.nan
        # A value counts if a neighbour reaches it too.
        pairs = (values[1:], values[:-1]), (values[:, 1:], values[:, :-1])
        darkest = _least(np.array([_least(np.maximum(*pair)) for pair in pairs]))
        brightest = _greatest(np.array([_greatest(np.minimum(*pair)) for pair in pairs]))
        inner = (darkest, brightest) if darkest <= brightest else (low, high)
        return cls((low, high), inner, is_float, is_whole)


class Brightness(NamedTuple):
    """The values of black and white, for integers of over 8 bits and for floats.

    Each is None if training saw none. The two differ only if the floats stay within about 1.
    `white` is for 16-bit pixels where no range was learned.
    """

    integers: Range | None = None
    floats: Range | None = None
    white: int = WHITE

    @classmethod
    def of(cls, extents: Iterable[Extent | None]) -> "Brightness":
        known = [extent for extent in extents if extent is not None]
        floats = _shared_range([extent for extent in known if extent.is_float])
        if floats is None or floats[1] <= 1 + _OVERSHOOT:
            return cls(_shared_range([extent for extent in known if not extent.is_float]), floats)
        both = _shared_range(known)
        return cls(both, both)

    @property
    def is_full_depth(self) -> bool:
        """Whether a 16-bit value's high byte is its shade."""
        return (self.integers or (0, self.white)) == (0, WHITE)

    def eight_bits(self, pixels: np.ndarray) -> np.ndarray:
        """Values outside the range are clipped, and NaN is black. Alpha has a range of its own."""
        colors, alpha = _split(pixels)
        if known := self._learned_for(colors):
            shades = _shades(colors, known)
        else:
            colors = np.nan_to_num(colors, posinf=0, neginf=0)
            shades = _shades(colors, self._by_convention(colors))
        return shades if alpha is None else np.dstack([shades, opacity(alpha)])

    def _learned_for(self, colors: np.ndarray) -> Range | None:
        if colors.dtype.kind != "f":
            return self.integers
        if self.floats is None and _greatest(colors) > 1 + _OVERSHOOT:
            return self.integers
        return self.floats

    def _by_convention(self, colors: np.ndarray) -> Range:
        """For a kind of pixel that training did not see, and for model files without a scale."""
        low, high = float(colors.min()), float(colors.max())
        is_16_bit = colors.dtype.kind == "u" and colors.itemsize == 2
        whites = (self.white,) if is_16_bit else (1, 255, WHITE)[colors.dtype.kind != "f" :]
        fitting = [
            (0, w) for w in whites if -_OVERSHOOT * w <= low and high <= (1 + _OVERSHOOT) * w
        ]
        found = fitting[0] if fitting and low >= -_OVERSHOOT * high else (low, high)
        if found not in ((0, 1), (0, 255), (0, whites[0])):
            warnings.warn(
                "The model has no brightness scale for images with such values, so each is scaled "
                "by itself. Train it on images like these, or convert them to 8 bits.",
                stacklevel=2,
            )
        return found


def opacity(alpha: np.ndarray) -> np.ndarray:
    """From 0 to 255. It is opaque at 1, 255 or the top of its bits, whatever the colours use."""
    top = _greatest(alpha)
    full = next((white for white in _USUAL_WHITES if top <= (1 + _OVERSHOOT) * white), top)
    return _bytes(alpha * (255 / full))


def _split(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (
        (pixels[..., :-1], pixels[..., -1]) if pixels.shape[2:] in ((2,), (4,)) else (pixels, None)
    )


def _least(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values, axis=None)) if values.size else np.nan


def _greatest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values, axis=None)) if values.size else np.nan


def _are_whole(values: np.ndarray) -> bool:
    return not (abs(np.rint(values) - values) > 1e-6 * abs(values)).any()


def _shared_range(extents: Sequence[Extent]) -> Range | None:
    """A usual range, if the images make fair use of it; otherwise just what they span."""
    if not extents:
        return None
    outer, inner = np.array([e.outer for e in extents]), np.array([e.inner for e in extents])
    is_whole = all(extent.is_whole for extent in extents)
    if is_whole and 0 <= outer.min() <= outer.max() <= 255:  # 8-bit images in a wider type
        is_shares = outer.max() <= 1 and any(extent.is_float for extent in extents)
        return (0.0, 1.0 if is_shares else 255.0) if outer.any() else None  # blanks show no scale
    reach = np.ptp(inner) or np.inf
    is_near = (inner.min() - reach <= outer) & (outer <= inner.max() + reach)
    values = np.where(is_near, outer, inner)
    low, high = float(values.min()), float(values.max())
    for white in _USUAL_WHITES if is_whole else (1, 255):
        if 0 <= low <= high <= white and (low == high or high - low >= _LEAST_USED * white):
            return 0.0, float(white)
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0))


def _shades(colors: np.ndarray, known: Range) -> np.ndarray:
    black, white = known
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(colors, black, dtype=np.promote_types(colors.dtype, np.float32))
        scaled *= 255 / (white - black or 1)
    low, high, margin = _least(scaled), _greatest(scaled), 255 * _OVERSHOOT
    problem = "have almost no contrast on it" if 0 < high - low < 0.5 else None
    if low < -margin or high > 255 + margin:
        is_value = (colors > _NO_DATA) & (colors < np.float64(_MISSING))
        is_outside = is_value & ((scaled < -margin) | (scaled > 255 + margin))
        if 2 * is_outside.sum() > is_value.sum():
            problem = "lie mostly outside that and are clipped"
    if problem:  # the words are the same for every image, so that they are shown once
        warnings.warn(
            f"The model's brightness scale runs from {black:g} to {white:g}, but some images "
            f"{problem}. Check that all images have the same unit and depth.",
            stacklevel=2,
        )
    return _bytes(scaled)


def _bytes(scaled: np.ndarray) -> np.ndarray:
    """It overwrites `scaled`. Unlike `clip`, `fmax` turns NaN into 0."""
    np.fmax(np.rint(scaled, out=scaled), 0, out=scaled)
    return np.minimum(scaled, 255, out=scaled).astype(np.uint8)
