"""One image, from a file, a Pillow image or an array, as upright 8-bit grey or RGB pixels.

Sizes are (height, width), as in NumPy.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from widemargin.readers.image_folders import FORMATS, format_of, shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.threads import parallel_map

MAX_PIXELS = 150_000_000
WHITE = 65_535  # of 16-bit pixels, unless fewer of their bits are known to be in use

ImageSource = FilePath | Image.Image | np.ndarray
Size = tuple[int, int]

# No other decoder ever sees a file: some of Pillow's start outside programs.
_DECODERS: dict[str | None, Any] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "PPM": PpmImagePlugin.PpmImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OTHER_BYTES = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B"}
_OTHER_BYTES["RGB;16N"] = "RGB;16B" if sys.byteorder == "little" else "RGB;16L"
_GREY_MODES = ("1", "L", "LA", "La")
_LARGE = 1 << 20  # pixels; a JPEG above this is decoded at a fraction of its size, if that will do
_MOST_NAMED = 100
_TINT = 2  # between the channels of a grey image, after lossy compression
_OVERSHOOT = 0.25  # filtered pixels stray a little outside their range


class BrokenImageError(InputError):
    """A file cannot be read as an image. It has the file's `path` and the `reason` alone."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read the image {shown(self.path)}: {self.reason}."


class ImageFacts(NamedTuple):
    """An image's upright size, whether any of its pixels is not grey, and its `least_white`."""

    height: int
    width: int
    color: bool
    white: int = 0


def read_image(
    source: ImageSource,
    *,
    color: bool | None = None,
    size: Size | None = None,
    longest: int | None = None,
    white: int = WHITE,
) -> np.ndarray:
    """Contiguous, read-only uint8 pixels: height x width, or height x width x 3.

    `color` asks for RGB or for grey; None keeps what the image has. `size` stretches the image to
    that size. `longest` shrinks it, in proportion, if a side is longer. Transparent parts become
    white, as does the 16-bit value `white`. A file that cannot be read raises `BrokenImageError`.
    """
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            if white != WHITE and _has_deep_color(image):
                pixels = _deep_color(source, image)
                return read_image(pixels, color=color, size=size, longest=longest, white=white)
            plain = _decoded(image, max(size) if size else longest, white)
            return _finish(plain, color, size, longest)
    if isinstance(source, Image.Image):
        _check_shape((source.height, source.width))
        return _finish(_plain(_upright(source), white), color, size, longest)
    pixels = _eight_bits(_checked_array(source), white)
    is_grey, is_rgb = pixels.ndim == 2, pixels.shape[2:] == (3,)
    is_ready = is_grey or is_rgb if color is None else is_rgb if color else is_grey
    if is_ready and _wanted_size(pixels.shape, size, longest) == pixels.shape[:2]:
        return _frozen(pixels)
    return _finish(_plain(Image.fromarray(np.ascontiguousarray(pixels))), color, size, longest)


def read_opacity(source: ImageSource) -> np.ndarray | None:
    """The alpha of each pixel of `read_image`, from 0 to 255. None if the image has none."""
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            return read_opacity(image)
    if isinstance(source, Image.Image):
        if source.mode[0] in "IF" or not source.has_transparency_data:
            return None
        return np.asarray(_upright(source).convert("RGBA").getchannel("A"))
    pixels = _checked_array(source)
    return _eight_bits(pixels)[..., -1] if pixels.shape[2:] in ((2,), (4,)) else None


def image_size(source: ImageSource) -> Size:
    """The size that `read_image` gives, from a file's header alone where the format allows."""
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            if image.format == "TIFF":  # Pillow turns these itself, some versions only on loading
                image.load()
            return _upright_size(image)
    if isinstance(source, Image.Image):
        return _upright_size(source)
    height, width = _checked_array(source).shape[:2]
    return height, width


def least_white(source: ImageSource) -> int:
    """The top of the least usual depth that holds a 16-bit image's values. 0 for other images.

    Cameras of 10 to 14 bits write such files, which do not say so.
    """
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            if _has_deep_color(image):  # its high bytes are enough to tell
                return least_white(np.asarray(image).astype(np.uint16) << 8)
            return least_white(image)
    if isinstance(source, Image.Image) and source.mode[0] != "I":
        return 0
    pixels = _deep_pixels(source) if isinstance(source, Image.Image) else np.asarray(source)
    if not _is_16_bit(pixels):
        return 0
    bits = max(8, int(pixels.max()).bit_length())
    return (1 << bits + bits % 2) - 1


def survey_images(paths: Sequence[FilePath], threads: int) -> list[ImageFacts | BrokenImageError]:
    """Decode each file and keep only its facts, or its error. Headers do not show truncation."""

    def survey(path: FilePath) -> ImageFacts | BrokenImageError:
        try:
            size, white = image_size(path), least_white(path)
            small = read_image(path, longest=256, white=white or WHITE)
        except BrokenImageError as error:
            return BrokenImageError(error.path, error.reason)  # without the frames and their pixels
        return ImageFacts(*size, _has_color(small), white)

    return parallel_map(survey, paths, threads)


def _has_color(pixels: np.ndarray) -> bool:
    if pixels.ndim == 2:
        return False
    return bool(np.abs(pixels[..., 1:] - pixels[..., :1].astype(np.int16)).max() > _TINT)


def warn_of_broken(surveyed: Sequence[ImageFacts | BrokenImageError], outcome: str) -> None:
    """Name the broken images. `outcome` says what became of them, as in "Skipped"."""
    broken = [each for each in surveyed if isinstance(each, BrokenImageError)]
    for error in broken[:_MOST_NAMED]:
        warnings.warn(f"{outcome} {shown(error.path)}: {error.reason}.", stacklevel=3)
    if len(broken) > _MOST_NAMED:
        warnings.warn(f"{outcome} {len(broken) - _MOST_NAMED:,} more broken images.", stacklevel=3)


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[Image.Image]:
    """The image with only its header read. Any failure inside the block is blamed on the file."""
    name = os.fspath(path)
    try:
        if Path(name).exists() and not Path(name).is_file():
            raise BrokenImageError(name, "it is a folder or a device, not a file")
        with Path(name).open("rb") as file:
            start = file.read(12)
            decoder = _DECODERS.get(format_of(start))
            if decoder is None:
                raise BrokenImageError(name, f"it is not {FORMATS}" if start else "it is empty")
            file.seek(0)
            image = decoder(file)
            if problem := _size_problem(image.height, image.width):
                raise BrokenImageError(name, problem)
            yield image
    except (BrokenImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise errors of many kinds
        cause = getattr(error, "strerror", None)
        cause = cause or f"it is damaged or cut short ({shown(str(error)[:100])})"
        raise BrokenImageError(name, cause) from error


def _size_problem(height: int, width: int) -> str | None:
    if height * width > MAX_PIXELS:
        return (
            f"it has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Shrink it first"
        )
    return None if height and width else "it has no pixels"


def _check_shape(shape: tuple[int, ...]) -> None:
    if problem := _size_problem(*shape[:2]):
        raise InputError(f"Cannot use an image: {problem}.")


def _decoded(image: Image.Image, side: int | None, white: int) -> Image.Image:
    if side and image.height * image.width > _LARGE:
        image.draft(None, (2 * side, 2 * side))
    image.load()
    return _plain(_upright(image), white)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata does not spoil the pixels
        return 1


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _upright_size(image: Image.Image) -> Size:
    return image.size if 5 <= _orientation(image) <= 8 else (image.height, image.width)


def _plain(image: Image.Image, white: int = WHITE) -> Image.Image:
    """In mode L or RGB. Pillow's own conversions clip deep pixels and drop transparency."""
    if image.mode[0] in "IF":
        return Image.fromarray(_eight_bits(_deep_pixels(image), white))
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = image.convert(mode + "A")
        page = Image.new(mode, image.size, "white")
        page.paste(image.convert(mode), mask=image.getchannel("A"))
        return page
    return image if image.mode == mode else image.convert(mode)


def _deep_pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "I" and image.format in ("PNG", "PPM"):  # how Pillow opens their 16 bits
        return np.asarray(image).astype(np.uint16)
    return np.nan_to_num(np.asarray(image), posinf=0, neginf=0)


def _raw_mode(tile: Any) -> str:
    """How the file lays out the pixels of one of Pillow's tiles."""
    return str(tile[3][0] if isinstance(tile[3], tuple) else tile[3])


def _has_deep_color(image: Any) -> bool:
    """Of a file that is not yet loaded."""
    return bool(image.tile) and all(_raw_mode(tile) in _OTHER_BYTES for tile in image.tile)


def _deep_color(path: FilePath, image: Any) -> np.ndarray:
    """Pillow keeps each value's high byte. Told the other byte order, it gives the low one."""

    def swapped(tile: Any) -> Any:
        mode = _OTHER_BYTES[_raw_mode(tile)]
        arguments = (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode
        return getattr(tile, "_make", tuple)([*tile[:3], arguments])

    image.tile = list(map(swapped, image.tile))
    return read_image(path).astype(np.uint16) << 8 | np.asarray(_upright(image))


def _is_16_bit(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.itemsize == 2


def _checked_array(source: Any) -> np.ndarray:
    pixels = np.asarray(source)
    has_channels = pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4
    if pixels.dtype.kind not in "biuf" or not (pixels.ndim == 2 or has_channels):
        found = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else type(source).__name__
        raise InputError(
            "An image must be a path, a Pillow image, or an array of numbers of shape (height, "
            f"width) or (height, width, 3); got {found}."
        )
    _check_shape(pixels.shape)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _eight_bits(pixels: np.ndarray, white: int = WHITE) -> np.ndarray:
    """`white` is for 16-bit pixels. For others it is 1, 255 or 65,535, whichever first fits.

    Values that fit none, such as standardised ones, are stretched from black to white.
    """
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise InputError("An image holds NaN or infinity. Replace those pixels first.")
    whites: tuple[int, ...] = (255, 65535) if pixels.dtype.kind in "iu" else (1, 255, 65535)
    if _is_16_bit(pixels):
        whites = (white,)
    spans = [(0, w) for w in whites if -_OVERSHOOT * w <= low and high <= (1 + _OVERSHOOT) * w]
    black, top = spans[0] if spans and low >= -_OVERSHOOT * high else (low, high)
    scaled = np.subtract(pixels, black, dtype=np.promote_types(pixels.dtype, np.float32))
    scaled *= 255 / (top - black or 1)
    return np.clip(np.rint(scaled, out=scaled), 0, 255, out=scaled).astype(np.uint8)


def _wanted_size(shape: tuple[int, ...], size: Size | None, longest: int | None) -> Size:
    height, width = size or shape[:2]
    if longest is None or max(height, width) <= longest:
        return height, width
    scale = longest / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _finish(
    image: Image.Image, color: bool | None, size: Size | None, longest: int | None
) -> np.ndarray:
    if color is not None and not color and image.mode != "L":
        image = image.convert("L")
    height, width = _wanted_size((image.height, image.width), size, longest)
    if (width, height) != image.size:
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    if color and image.mode != "RGB":
        image = image.convert("RGB")
    return _frozen(np.asarray(image))


def _frozen(pixels: np.ndarray) -> np.ndarray:
    """One layout and one writability, so that a loop over pixels compiles once."""
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view
