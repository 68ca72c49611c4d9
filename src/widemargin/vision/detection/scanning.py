"""A sliding window: HOG blocks at each level of an image pyramid, and a linear score at each place.

A level is named by the width of the objects that fill the window there, in the image's own pixels.
Its cells are surrounded by empty ones, so that a window may cross the image's border.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from widemargin.readers.images.decoding import MAX_PIXELS, ImageSource, Size, read_image
from widemargin.runtime import simd
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.vision.descriptors.hog_loops import (
    BYTES,
    LANES,
    cell_histograms,
    normalised_blocks,
    with_slack,
)

# Dalal and Triggs's descriptor. A saved detector's weights depend on these.
ORIENTATIONS, BLOCK, CLIP = 9, 2, 0.2

_OUTSIDE = 0.2  # of a window's side, which may lie past the border
_MOST_LEVEL_PIXELS = 4 * MAX_PIXELS


@dataclass(frozen=True)
class Window:
    """A grid of cells of `cell_size` pixels, over an object whose crops have `crop_size`."""

    grid: Size
    cell_size: int
    crop_size: Size

    @property
    def size(self) -> Size:
        return self.grid[0] * self.cell_size, self.grid[1] * self.cell_size

    @property
    def margin(self) -> Size:
        return round(self.grid[0] * _OUTSIDE), round(self.grid[1] * _OUTSIDE)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a window's features: block rows, block columns, values."""
        return self.grid[0] - BLOCK + 1, self.grid[1] - BLOCK + 1, BLOCK * BLOCK * ORIENTATIONS

    def box_size(self, width: float) -> tuple[float, float]:
        return width * self.crop_size[0] / self.crop_size[1], width

    def widest(self, image: Size) -> float:
        """The widest object that an image can hold, with the margins."""
        inside = [
            1 - 2 * margin / side for margin, side in zip(self.margin, self.grid, strict=True)
        ]
        return min(image[0] / inside[0] / self.box_size(1)[0], image[1] / inside[1])

    def crop_cells(self, crop: ImageSource) -> np.ndarray:
        return cell_histograms(
            read_image(crop, size=self.size), self.grid, ORIENTATIONS, False, True
        )

    def blocks(self, cells: np.ndarray) -> np.ndarray:
        return normalised_blocks(cells, (BLOCK, BLOCK), CLIP)

    def symmetric(self, features: np.ndarray) -> np.ndarray:
        """The mean of a window's features and its mirror image's, which are a permutation."""
        cells = features.reshape(*self.shape[:2], BLOCK, BLOCK, ORIENTATIONS)
        return ((cells + cells[:, ::-1, :, ::-1, ::-1]) / 2).reshape(features.shape)


class Level(NamedTuple):
    """The blocks of one level, and the (height, width) of its cells in the image's own pixels."""

    window: Window
    blocks: np.ndarray
    pitch: tuple[float, float]

    def scores(self, weights: np.ndarray, intercept: float) -> np.ndarray:
        """The score of the window at each place. `weights` comes from `padded`."""
        (rows, columns, depth), (height, width, _) = self.blocks.shape, self.window.shape
        scores = np.empty((rows - height + 1, columns - width + 1), np.float32)
        assert weights.shape == (height, _whole_vectors(width * depth))
        _correlate(with_slack(self.blocks), columns * depth, depth, weights, intercept, scores)
        return scores

    def features(self, row: int, column: int) -> np.ndarray:
        height, width, _ = self.window.shape
        return self.blocks[row : row + height, column : column + width].flatten()

    def boxes(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The x, y, width and height of the windows at these places."""
        (down, across), window = self.pitch, self.window
        boxes = np.empty((len(rows), 4))
        boxes[:, 0] = (columns - window.margin[1]) * across
        boxes[:, 1] = (rows - window.margin[0]) * down
        boxes[:, 2:] = window.grid[1] * across, window.grid[0] * down
        return boxes


def level_of(image: Image.Image, window: Window, width: float) -> Level:
    """The level at which objects of this width fill the window."""
    height, width = window.box_size(width)
    size = (
        max(1, round(image.height * window.size[0] / height)),
        max(1, round(image.width * window.size[1] / width)),
    )
    if math.prod(size) > _MOST_LEVEL_PIXELS:
        raise InputError(
            f"To find objects {width:.0f} pixels wide, this image would be enlarged to "
            f"{size[1]:,} x {size[0]:,} pixels. Look for wider objects, or use a smaller image."
        )
    pixels = read_image(image.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=3))
    cell = window.cell_size
    rows, columns = (
        max(int(side / cell + 0.5), cells - 2 * margin)
        for side, cells, margin in zip(size, window.grid, window.margin, strict=True)
    )
    cells = cell_histograms(pixels, (rows, columns), ORIENTATIONS, False, True, window.margin, cell)
    pitch = cell * image.height / size[0], cell * image.width / size[1]
    return Level(window, window.blocks(cells), pitch)


def widths_between(least: float, most: float, step: float, anchor: float) -> list[float]:
    """The widths in a range that are `anchor` times a whole power of `step`."""
    first, last = (math.log(bound / anchor, step) for bound in (least, most))
    return [anchor * step**k for k in range(math.ceil(first - 1e-9), math.floor(last + 1e-9) + 1)]


def padded(weights: np.ndarray, window: Window) -> np.ndarray:
    """Each block row's weights, with zeros up to a whole number of vectors."""
    rows = weights.reshape(window.shape[0], -1)
    result = np.zeros((len(rows), _whole_vectors(rows.shape[1])), np.float32)
    result[:, : rows.shape[1]] = rows
    return result


def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


@jit
def _correlate(
    blocks: np.ndarray,
    row_length: int,
    depth: int,
    weights: np.ndarray,
    intercept: float,
    scores: np.ndarray,
) -> None:
    """Four neighbouring windows at a time share each load of the weights."""
    height, run = weights.shape
    last = scores.shape[1] - 1
    for top in range(scores.shape[0]):
        for a in range(0, last + 1, 4):
            b = a + 1 if a + 1 < last else last
            c = a + 2 if a + 2 < last else last
            d = a + 3 if a + 3 < last else last
            sum_a = sum_b = sum_c = sum_d = simd.zeros(blocks, BYTES)
            for row in range(height):
                for k in range(0, run, LANES):
                    w, at = simd.load(weights, row * run + k, BYTES), (top + row) * row_length + k
                    sum_a = simd.multiply_add(w, simd.load(blocks, at + a * depth, BYTES), sum_a)
                    sum_b = simd.multiply_add(w, simd.load(blocks, at + b * depth, BYTES), sum_b)
                    sum_c = simd.multiply_add(w, simd.load(blocks, at + c * depth, BYTES), sum_c)
                    sum_d = simd.multiply_add(w, simd.load(blocks, at + d * depth, BYTES), sum_d)
            scores[top, a] = simd.total(sum_a) + intercept
            scores[top, b] = simd.total(sum_b) + intercept
            scores[top, c] = simd.total(sum_c) + intercept
            scores[top, d] = simd.total(sum_d) + intercept
