"""The HOG descriptor as a transformer, and its picture."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
from PIL import Image
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.readers.images.decoding import ImageSource, Size, read_image
from widemargin.runtime.errors import InputError
from widemargin.vision.base import (
    FixedSizeTransformer,
    OptionalSize,
)
from widemargin.vision.descriptors.hog_loops import cell_histograms, normalised_blocks


@declared
class HOG(FixedSizeTransformer):
    """Histograms of oriented gradients, after Dalal and Triggs.

    Each pixel's gradient votes with its length, interpolated between two orientations and four
    cells. Where `cell_size` does not divide the image, cells are stretched a little, so that every
    pixel counts. Every block of neighbouring cells is then scaled to unit length, clipped and
    scaled again. Blocks overlap, one cell apart. A row is laid out as (block row, block column,
    cell row, cell column, orientation).

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_digits
    >>> images = load_digits().images[:100]  # 8 x 8 pixels each
    >>> wm.vision.HOG(cell_size=4).fit_transform(images).shape  # 2 x 2 cells of 9 bins
    (100, 36)
    """

    size: Annotated[
        OptionalSize,
        "A side or (height, width), to which images are stretched. None takes the size of the "
        "training images; if theirs differ, their median shape with sides of at most 128.",
    ] = None
    _: KW_ONLY
    cell_size: Annotated[int, Bounds(at_least=1), "A cell's side in pixels."] = 8
    orientations: Annotated[int, Bounds(at_least=1, at_most=360), "Bins of the histogram."] = 9
    block_size: Annotated[int, Bounds(at_least=1), "A block's side in cells."] = 2
    signed: Annotated[bool, "Spread the bins over 360 degrees instead of 180."] = False
    clip: Annotated[float, Bounds(at_least=0.01, at_most=1), "1 is plain L2 scaling."] = 0.2
    sqrt: Annotated[bool, "Take the pixels' square roots first, which evens out lighting."] = False
    color: Annotated[bool, "Take each gradient from its strongest channel, not from grey."] = True

    _longest_of_mixed = 128

    def histograms(self, image: ImageSource) -> np.ndarray:
        """One image's votes before normalisation, as cell rows x cell columns x orientations.

        Pixels run from 0 to 1, and the votes add up to the lengths of their gradients.
        """
        check_is_fitted(self)
        self._check_parameters()
        return self._cells(image)

    def glyphs(self, image: ImageSource, *, glyph_size: int = 21) -> Image.Image:
        """One image's descriptor as a picture: in each cell, a stroke along each edge direction."""
        return self.draw(self.transform([image])[0], glyph_size=glyph_size)

    def draw(self, row: np.ndarray, *, glyph_size: int = 21) -> Image.Image:
        """The glyphs of a row of features, or of the positive part of a linear model's weights."""
        check_is_fitted(self)
        check_number("glyph_size", glyph_size, at_least=3, at_most=200, integer=True)
        if np.size(row) != self._width():
            raise InputError(f"The row must have {self._width():,} values; got {np.size(row):,}.")
        (rows, columns), (height, width) = self._blocks(), self._block()
        blocks = np.reshape(row, (rows, columns, height, width, -1))
        cells, counts = np.zeros((*self._grid(), self.orientations)), np.zeros((*self._grid(), 1))
        for y, x in np.ndindex(height, width):
            cells[y : y + rows, x : x + columns] += blocks[:, :, y, x]
            counts[y : y + rows, x : x + columns] += 1
        # Squared, or else the clipped blocks would look evenly grey.
        return _picture(np.maximum(cells / counts, 0) ** 2, self.signed, glyph_size)

    def _grid(self) -> Size:
        rows, columns = (max(1, int(side / self.cell_size + 0.5)) for side in self.size_)
        return rows, columns

    def _block(self) -> Size:
        rows, columns = self._grid()
        return min(rows, int(self.block_size)), min(columns, int(self.block_size))

    def _blocks(self) -> Size:
        (rows, columns), (height, width) = self._grid(), self._block()
        return rows - height + 1, columns - width + 1

    def _width(self) -> int:
        (rows, columns), (height, width) = self._blocks(), self._block()
        return rows * columns * height * width * int(self.orientations)

    def _cells(self, image: ImageSource) -> np.ndarray:
        color = None if self.color else False
        pixels = read_image(image, color=color, size=self.size_, brightness=self.brightness_)
        return cell_histograms(pixels, self._grid(), int(self.orientations), self.signed, self.sqrt)

    def _describe(self, image: ImageSource) -> np.ndarray:
        return normalised_blocks(self._cells(image), self._block(), self.clip)


def _picture(cells: np.ndarray, signed: bool, side: int) -> Image.Image:
    """Each stroke is as bright as its value, and lies across the gradient."""
    bins = cells.shape[2]
    angles = (np.arange(bins) + 0.5) / bins * np.pi * (2 if signed else 1)
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    picture = np.zeros((*cells.shape[:2], side, side), np.float32)
    for k, angle in enumerate(angles):
        off_line = abs(x * np.cos(angle) + y * np.sin(angle))
        stroke = np.clip(1.1 - off_line, 0, 1) * np.clip(side / 2 - np.hypot(x, y), 0, 1)
        np.maximum(picture, cells[:, :, k, None, None] * stroke, out=picture)
    picture = picture.transpose(0, 2, 1, 3).reshape(len(cells) * side, -1)
    return Image.fromarray((picture * (255 / (picture.max() or 1))).astype(np.uint8))
