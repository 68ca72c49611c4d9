"""One mask, from a file, a Pillow image or an array, as the value that each pixel was given.

A value is one integer: a number, which is also what a shade of grey is; `COLOR` plus 0xRRGGBB; or
`TRANSPARENT`. An indexed image has two for each pixel: its index, and the colour that it shows.
"""

import os
import re
from numbers import Integral
from typing import NamedTuple

import numpy as np
from PIL import Image

from widemargin.readers.images.decoding import ImageSource, open_upright
from widemargin.readers.images.folders import shown
from widemargin.runtime.errors import InputError

COLOR, TRANSPARENT = 1 << 40, 1 << 41

_GREY = 0x010101
_SHIFTS = np.array([16, 8, 0])
_HEX = re.compile("#[0-9a-f]{6}")
_NUMBER = re.compile("-?[0-9]{1,10}")


class Mask(NamedTuple):
    """`places` has the image's shape, and each pixel's place in `stored` and in `shown`."""

    places: np.ndarray
    stored: np.ndarray
    shown: np.ndarray
    is_lossy: bool


def read_mask(source: ImageSource) -> Mask:
    """NaN counts as -1. A file that cannot be read raises `BrokenImageError`."""
    image = open_upright(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(image, Image.Image):
        places, values = _listed(_values(np.asarray(image), "A mask"))
        return Mask(places, values, values, is_lossy=False)
    if image.mode == "P":
        places, indices = _listed(np.asarray(image))
        entries = image.crop((0, 0, len(indices), 1))  # it keeps the palette and its transparency
        entries.putdata(indices.tolist())
        return Mask(places, indices, _values(np.asarray(entries.convert("RGBA")), "")[0], False)
    is_lossy = image.format in ("JPEG", "MPO")
    if image.mode[0] not in "IF":
        is_grey = image.mode in ("1", "L")
        image = image.convert("RGBA" if image.has_transparency_data else "L" if is_grey else "RGB")
    places, values = _listed(_values(np.asarray(image), name_of(source)))
    return Mask(places, values, values, is_lossy)


def name_of(source: ImageSource) -> str:
    return shown(source) if isinstance(source, str | os.PathLike) else "A mask"


def value_of(given: object) -> int:
    """From a number, (red, green, blue), or text such as "3", "#ff0000" or "transparent"."""
    if isinstance(given, Integral):
        return int(given)
    if isinstance(given, tuple | list) and len(given) == 3 and set(given) <= set(range(256)):
        return int(of_colors(np.array(given)))
    text = str(given).strip().lower()
    if _HEX.fullmatch(text):
        return value_of(tuple(bytes.fromhex(text[1:])))
    if text == "transparent" or _NUMBER.fullmatch(text):
        return TRANSPARENT if text == "transparent" else int(text)
    raise InputError(
        f"A mask's value is a number, a colour such as #ff0000, or transparent; got {given!r}."
    )


def text_of(value: int, as_color: bool = False) -> str:
    """The inverse of `value_of`. `as_color` spells a grey as a colour."""
    if value == TRANSPARENT:
        return "transparent"
    if value >= COLOR or (as_color and 0 <= value < 256):
        return f"#{colors_of(np.array(value)).astype(np.uint8).tobytes().hex()}"
    return str(value)


def of_colors(colors: np.ndarray) -> np.ndarray:
    """The values of colours, whose last axis is red, green and blue."""
    red, green, blue = np.moveaxis(colors, -1, 0)
    packed = red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue
    return np.where((red == green) & (red == blue), red, COLOR + packed)


def colors_of(values: np.ndarray) -> np.ndarray:
    """The inverse of `of_colors`. Transparent is black."""
    packed = np.where(values >= COLOR, values, values.clip(0, 255) * _GREY)
    return packed[..., None] >> _SHIFTS & 255


def _values(pixels: np.ndarray, name: str) -> np.ndarray:
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    has_channels = pixels.shape[2:] in ((3,), (4,))
    if pixels.dtype.kind not in "biuf" or not pixels.size or not (pixels.ndim == 2 or has_channels):
        raise InputError(
            "A mask must be a path, a Pillow image, or an array of whole numbers of shape (height, "
            f"width) or (height, width, 3); got {pixels.dtype} of shape {pixels.shape}."
        )
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels * (255 if has_channels and pixels.max() <= 1 else 1), nan=-1)
        if np.abs(pixels - np.rint(pixels)).max() > 1e-3:
            raise InputError(f"{name} holds fractions, but each class must be a whole number.")
        pixels = np.rint(pixels)
    if np.abs([float(pixels.min()), float(pixels.max())]).max() >= (256 if has_channels else COLOR):
        raise InputError(f"{name} has values that are too large for a class or a colour.")
    if not has_channels:
        return pixels.astype(np.int64)
    values = of_colors(pixels[..., :3].astype(np.uint8))
    if pixels.shape[2] == 4:  # paint may be translucent, and a brush fades out at its edge
        alpha = pixels[..., 3]
        values[alpha <= alpha.max() // 2] = TRANSPARENT
    return values


def _listed(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique`, but it sorts only one pixel of each run."""
    flat = values.reshape(-1)
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    distinct, places = np.unique(flat[starts], return_inverse=True)
    by_pixel = places.astype(np.int32).repeat(np.diff(starts, append=len(flat)))
    return by_pixel.reshape(values.shape), distinct.astype(np.int64)
