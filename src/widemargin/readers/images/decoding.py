"""One image, from a file, a Pillow image or an array, as upright 8-bit grey or RGB pixels.

Sizes are (height, width), as in NumPy.
"""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from widemargin.readers.images.brightness import WHITE, Brightness, Extent, opacity
from widemargin.readers.images.folders import FORMATS, format_of, shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map

MAX_PIXELS = 150_000_000

ImageSource = FilePath | Image.Image | np.ndarray
Size = tuple[int, int]

# No other decoder ever sees a file: some of Pillow's start outside programs.
_DECODERS: dict[str | None, type[ImageFile.ImageFile]] = {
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
_DEEP_COLOR = re.compile("(RGB[AaX]?|LA);16([BLN])")  # layouts of which Pillow keeps high bytes
_PNG_DEPTH = 24  # the place in the file of its bits per value
_UNLEARNED = Brightness()
_GREY_MODES = ("1", "L", "LA", "La")
_LARGE = 1 << 20  # pixels; a JPEG above this is decoded at a fraction of its size, if that will do
_MOST_NAMED = 100
_NO_VALUES = "all its pixels are NaN or infinite"
_TINT = 2  # between the channels of a grey image, after lossy compression


class BrokenImageError(InputError):
    """A file cannot be read as an image. It has the file's `path` and the `reason` alone."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read the image {shown(self.path)}: {self.reason}."


class ImageFacts(NamedTuple):
    """An image's upright size, and whether any of its pixels is not grey."""

    height: int
    width: int
    color: bool


def read_image(
    source: ImageSource,
    *,
    color: bool | None = None,
    size: Size | None = None,
    longest: int | None = None,
    brightness: Brightness = _UNLEARNED,
) -> np.ndarray:
    """Contiguous, read-only uint8 pixels: height x width, or height x width x 3.

    `color` asks for RGB or for grey; None keeps what the image has. `size` stretches the image to
    that size. `longest` shrinks it, in proportion, if a side is longer. Transparent parts become
    white, and `brightness` scales pixels of over 8 bits. A file that cannot be read raises
    `BrokenImageError`.
    """
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            if not (_is_deep(image) or (_deep_layout(image) and not brightness.is_full_depth)):
                return _finish(
                    _decoded(image, max(size) if size else longest), color, size, longest
                )
            pixels = _deep_file(source, image)
    elif isinstance(source, Image.Image):
        _check_shape((source.height, source.width))
        if not _is_deep(source):
            return _finish(_plain(_upright(source)), color, size, longest)
        pixels = _deep_grey(source)
    else:
        pixels = _checked_array(source)
    if pixels.dtype != np.uint8:
        if _has_no_values(pixels):
            raise InputError(f"Cannot use an image: {_NO_VALUES}.")
        pixels = brightness.eight_bits(pixels)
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
        if _is_deep(source) or not source.has_transparency_data:
            return None
        return np.asarray(_upright(source).convert("RGBA").getchannel("A"))
    pixels = _checked_array(source)
    if pixels.shape[2:] not in ((2,), (4,)):
        return None
    return pixels[..., -1] if pixels.dtype == np.uint8 else opacity(pixels[..., -1])


def open_upright(path: FilePath) -> Image.Image:
    """A file's image in its own mode, with no conversion of its values."""
    with _opened(path) as image:
        upright = _upright(image)
        upright.format = image.format
        return upright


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


def measure_brightness(images: Sequence[ImageSource], threads: int) -> Brightness:
    """The scale that these images share. Those of 8 bits, and broken files, have no say."""
    if isinstance(images, np.ndarray) and images.dtype == np.uint8:
        return _UNLEARNED
    deep = [image for image in images if _may_be_deep(image)]
    return Brightness.of(parallel_map(_extent, deep, threads))


def _may_be_deep(source: ImageSource) -> bool:
    """By a file's first bytes: Pillow takes as long to open a small file as to decode it."""
    if isinstance(source, Image.Image):
        return _is_deep(source)
    if not isinstance(source, str | os.PathLike):
        return _checked_array(source).dtype != np.uint8
    start = b""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(source):  # noqa: PTH113  (making a Path takes longer than the rest)
            with open(source, "rb", buffering=0) as file:  # noqa: PTH123
                start = file.read(_PNG_DEPTH + 1)
    kind = format_of(start)
    return kind in ("TIFF", "PPM") or (kind == "PNG" and start[_PNG_DEPTH:] == b"\x10")


def _extent(source: ImageSource) -> Extent | None:
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(BrokenImageError), _opened(source) as image:
            if _is_deep(image) or _deep_layout(image):
                return Extent.of(_deep_file(source, image))
        return None
    return Extent.of(_deep_grey(source) if isinstance(source, Image.Image) else np.asarray(source))


def preview(
    source: ImageSource, *, color: bool | None = None, longest: int | None = None
) -> np.ndarray:
    """`read_image` on the image's own scale, for a look at it before any model is there."""
    return read_image(
        source, color=color, longest=longest, brightness=measure_brightness([source], 1)
    )


def survey_images(paths: Sequence[FilePath], threads: int) -> list[ImageFacts | BrokenImageError]:
    """Decode each file and keep only its facts, or its error. Headers do not show truncation."""

    def survey(path: FilePath) -> ImageFacts | BrokenImageError:
        try:
            size, small = image_size(path), preview(path, longest=256)
        except BrokenImageError as error:
            return BrokenImageError(error.path, error.reason)  # without the frames and their pixels
        return ImageFacts(*size, has_color(small))

    return parallel_map(survey, paths, threads)


def has_color(pixels: np.ndarray) -> bool:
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
def _opened(path: FilePath) -> Iterator[ImageFile.ImageFile]:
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
            # Pillow warns of a TIFF beyond its own limit, which is lower than ours.
            is_large = image.height * image.width > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
            with muted() if is_large else contextlib.nullcontext():
                yield image
    except (BrokenImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise errors of many kinds
        cause = error.strerror if isinstance(error, OSError) else None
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


def _decoded(image: Image.Image, side: int | None) -> Image.Image:
    if side and image.height * image.width > _LARGE:
        image.draft(None, (2 * side, 2 * side))
    return _plain(_upright(image))


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata does not spoil the pixels
        return 1


def _upright(image: Image.Image) -> Image.Image:
    """Not `ImageOps.exif_transpose`, which writes the metadata again and fails if it is damaged."""
    image.load()
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _upright_size(image: Image.Image) -> Size:
    return image.size if 5 <= _orientation(image) <= 8 else (image.height, image.width)


def _plain(image: Image.Image) -> Image.Image:
    """An 8-bit image in mode L or RGB. Pillow's own conversions drop transparency."""
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = image.convert(mode + "A")
        page = Image.new(mode, image.size, "white")
        page.paste(image.convert(mode), mask=image.getchannel("A"))
        return page
    return image if image.mode == mode else image.convert(mode)


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _has_no_values(pixels: np.ndarray) -> bool:
    return not (np.isfinite(pixels.flat[0]) or np.isfinite(pixels).any())


def _deep_file(path: FilePath, image: ImageFile.ImageFile) -> np.ndarray:
    """The values as the file holds them, upright. `image` is the file, opened but not loaded."""
    if layout := _deep_layout(image):
        return _deep_color(path, *layout)
    if _has_no_values(pixels := _deep_grey(image)):
        raise BrokenImageError(os.fspath(path), _NO_VALUES)
    return pixels


def _deep_grey(image: Image.Image) -> np.ndarray:
    """Pillow's mode I is signed and has 32 bits, whatever the file has."""
    pixels = np.asarray(_upright(image))
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return pixels.astype(np.uint16)
    if image.mode == "I" and isinstance(image, TiffImagePlugin.TiffImageFile):
        is_unsigned = image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1
        return pixels.view(np.uint32) if is_unsigned else pixels
    return pixels


def _deep_layout(image: ImageFile.ImageFile) -> tuple[str, ...] | None:
    """The channels and byte order of a 16-bit file with several channels, until it is loaded."""
    arguments = image.tile[0][3] if image.tile else None
    found = _DEEP_COLOR.fullmatch(str(arguments[0] if isinstance(arguments, tuple) else arguments))
    return found.groups() if found else None


def _deep_color(path: FilePath, channels: str, order: str) -> np.ndarray:
    """Pillow keeps each value's high byte. Told the other byte order, it gives the low one."""

    def decoded(layout: str) -> np.ndarray:
        def relaid(tile: Any) -> Any:
            arguments = (layout, *tile[3][1:]) if isinstance(tile[3], tuple) else layout
            return getattr(tile, "_make", tuple)([*tile[:3], arguments])

        with _opened(path) as image:
            image.tile = list(map(relaid, image.tile))
            return np.asarray(_upright(image))

    if channels == "LA":  # its four bytes fit Pillow's four channels
        return decoded("RGBA").view(">u2")
    is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    high, low = (decoded(f"{channels.upper()};16{o}") for o in ("BL" if is_big_endian else "LB"))
    pixels = high.astype(np.uint16) << 8 | low
    if channels == "RGBa":  # the colours were multiplied by alpha
        shares = np.maximum(pixels[..., 3:], 1) / np.float32(WHITE)
        pixels[..., :3] = np.minimum(np.rint(pixels[..., :3] / shares), WHITE)
    return pixels[..., :3] if channels == "RGBX" else pixels


def _checked_array(source: ArrayLike) -> np.ndarray:
    pixels = np.asarray(source)
    has_channels = pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4
    if pixels.dtype.kind not in "biuf" or not (pixels.ndim == 2 or has_channels):
        found = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else type(source).__name__
        raise InputError(
            "An image must be a path, a Pillow image, or an array of numbers of shape (height, "
            f"width) or (height, width, 3); got {found}."
        )
    _check_shape(pixels.shape)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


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
