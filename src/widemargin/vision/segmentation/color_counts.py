"""Patches, or rows of R, G and B, as the weight of each class in each cell of the colour cube."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from widemargin.protocol.inputs import check_labels
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import BrokenImageError, read_image, read_opacity
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import issparse
from widemargin.vision.base import check_images

MAX_LABELS = 256  # a mask has one byte for each pixel

_CHANNELS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
_PATCHES_AT_ONCE = 32
_OPAQUE = 250  # alpha; below, a pixel's colour is partly the background's

Name = TypeVar("Name")


class ColorCounts(NamedTuple):
    """One row for each class and cell that has weight. `colors` are the cells' centres."""

    colors: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def count_rows(rows: np.ndarray, y: ArrayLike, sample_weight: Weights, levels: int) -> ColorCounts:
    """`rows` are bytes of R, G and B."""
    classes, codes, weights, _ = check_labels(y, len(rows), sample_weight, None)
    counts = _no_counts(classes, levels)
    np.add.at(counts.reshape(-1), codes * levels**3 + cells_of(rows, levels), weights)
    return _listed(counts, classes, levels)


def count_patches(
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: Weights,
    levels: int,
    brightness: Brightness,
    threads: int,
) -> ColorCounts:
    """Each pixel has its patch's label and weight. Transparent ones and broken files have none."""
    patches = check_images(X)
    classes, codes, weights, _ = check_labels(y, len(patches), sample_weight, None)
    counts = _no_counts(classes, levels)

    def count(place: int) -> str | tuple[np.ndarray, np.ndarray]:
        try:
            pixels = read_image(patches[place], color=True, brightness=brightness)
            opacity = read_opacity(patches[place])
        except BrokenImageError as error:
            return f"{error} It is skipped."
        rows = pixels.reshape(-1, 3) if opacity is None else pixels[opacity >= _OPAQUE]
        return np.unique(cells_of(rows, levels), return_counts=True)

    for batch in spans(len(patches), _PATCHES_AT_ONCE):
        places = range(batch.start, batch.stop)
        for place, found in zip(places, parallel_map(count, places, threads), strict=True):
            if isinstance(found, str):
                warnings.warn(found, stacklevel=4)
            else:
                counts[codes[place], found[0]] += weights[place] * found[1]
    for label in classes[~counts.any(axis=1) & (np.bincount(codes, weights) > 0)].tolist()[:1]:
        raise InputError(
            f"The class {label!r} has no pixels: its patches are all broken or transparent."
        )
    return _listed(counts, classes, levels)


def cells_of(rows: np.ndarray, levels: int) -> np.ndarray:
    red, green, blue = (rows // (256 // levels)).T
    return (red.astype(np.int32) * levels + green) * levels + blue


def centres_of(cells: np.ndarray, levels: int) -> np.ndarray:
    side = 256 // levels
    places = np.column_stack(np.unravel_index(cells, (levels,) * 3))
    return (places * side + side // 2).astype(np.uint8)


def color_columns(names: Sequence[Name]) -> dict[str, Name] | None:
    """The column of "r", "g" and "b", in the table's order, if the names leave no doubt."""
    for split in (lambda name: [name.strip()], re.compile("[a-z]+").findall):
        found = [
            (_CHANNELS[word], name)
            for name in names
            for word in split(str(name).lower())
            if word in _CHANNELS
        ]
        if len(found) == len(dict(found)) == len({name for _, name in found}) == 3:
            return dict(found)
    return None


def as_rgb(values: ArrayLike, order: str, usually_bytes: bool = False) -> np.ndarray:
    """Rows in this order of channels as bytes of R, G and B. Floats up to 1 are shares of 255.

    Rows of only 0 and 1 could be either, so `usually_bytes` decides.
    """
    rows = values.toarray() if issparse(values) else np.asarray(values)
    try:
        rows = rows if rows.dtype.kind in "iuf" else rows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Colours must be numbers ({error}).") from error
    if rows.ndim != 2 or rows.shape[1] != 3 or not len(rows):
        raise InputError(f"Colours need rows of R, G and B; got shape {rows.shape}.")
    if rows.dtype != np.uint8:
        for row, column in np.argwhere(~is_color_value(rows))[:1]:
            raise InputError(
                f"Colours go from 0 to 255, but row {row}, column {column} (counting from 0) is "
                f"{rows[row, column]:g}."
            )
        if rows.dtype.kind == "f":
            are_shares = rows.max() <= 1 and not (usually_bytes and np.isin(rows, (0, 1)).all())
            rows = np.rint(rows * 255 if are_shares else rows)
        rows = rows.astype(np.uint8)
    return rows if order == "rgb" else rows[:, [order.index(channel) for channel in "rgb"]]


def is_color_value(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 255)


def _no_counts(classes: np.ndarray, levels: int) -> np.ndarray:
    check_table_size(len(classes), levels)
    return np.zeros((len(classes), levels**3))


def check_table_size(n_labels: int, levels: int) -> None:
    if n_labels > MAX_LABELS:
        raise InputError(f"There are {n_labels:,} labels, but a mask can hold {MAX_LABELS}.")
    what = f"A table of {levels**3:,} colours for {n_labels} classes"
    require_memory(8 * n_labels * levels**3, what, "Use fewer levels")


def _listed(counts: np.ndarray, classes: np.ndarray, levels: int) -> ColorCounts:
    is_listed = counts > 0
    is_listed[~is_listed.any(axis=1), 0] = True  # a class of no weight keeps its place
    codes, cells = np.nonzero(is_listed)
    return ColorCounts(centres_of(cells, levels), classes[codes], counts[codes, cells])
