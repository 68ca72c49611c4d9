"""Joint histograms of colour (Swain and Ballard, 1991)."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
from PIL import Image

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.vision.base import Images, ImageTransformer
from widemargin.vision.descriptors.cells import Cells, Grids, check_grids
from widemargin.vision.descriptors.parameters import Longest, Root


@declared
class ColorHistogram(ImageTransformer):
    """The share of an image's pixels in each box of colour space, for each spatial cell.

    A row sums to 1, with an equal share for each grid, and suits the histogram kernels. Along a
    row, the last channel changes fastest.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_sample_images
    >>> photos = [photo[::4, ::4] for photo in load_sample_images().images]
    >>> rows = wm.vision.ColorHistogram(bins=4).fit_transform(photos)
    >>> rows.shape, round(float(rows[0].sum()), 3)
    ((2, 64), 1.0)
    """

    bins: Annotated[
        int | tuple[int, int, int],
        Bounds(at_least=1, at_most=64, each=True),
        "Equal intervals in each channel: one number, or three.",
    ] = 8
    _: KW_ONLY
    space: Annotated[Literal["rgb", "hsv"], "The three channels."] = "rgb"
    grids: Annotated[Grids, check_grids, "The cells, as pairs of rows and columns."] = ((1, 1),)
    root: Root = False
    longest: Longest = 1024

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if np.shape(self.bins) not in ((), (3,)):
            raise InputError(f"bins must be one number or three; got {self.bins!r}.")

    def _fit(self, images: Images) -> None:
        self._cells = Cells(check_grids(self.grids))
        bins = np.full(3, self.bins, np.int64)[:, None]
        strides = np.array([bins[1] * bins[2], bins[2], [1]])
        self._offsets = np.arange(256) * bins // 256 * strides
        self._boxes = int(bins.prod())

    def _restore(self, state: SavedState) -> None:
        self._fit([])

    def _width(self) -> int:
        return self._cells.count * self._boxes

    def _describe(self, image: ImageSource) -> np.ndarray:
        pixels = read_image(image, color=True, longest=self.longest, brightness=self.brightness_)
        cells = self._cells
        if self.space == "hsv":
            pixels = np.asarray(Image.fromarray(pixels).convert("HSV"))
        y, x = ((np.arange(side) + 0.5) / side for side in pixels.shape[:2])
        counts = np.zeros((cells.pieces, self._boxes), np.int64)
        _count(pixels, self._offsets, cells.piece_at(0, y), cells.piece_at(x, 0), counts)
        shares = cells.pooled(counts) / (len(cells.sizes) * len(x) * len(y))
        return np.sqrt(shares) if self.root else shares


@jit
def _count(
    pixels: np.ndarray, offsets: np.ndarray, down: np.ndarray, across: np.ndarray, out: np.ndarray
) -> None:
    """A pixel's piece is the sum of its row's and its column's; its box, of its channels'."""
    for y in range(len(down)):
        for x in range(len(across)):
            box = 0
            for channel in range(3):
                box += offsets[channel, pixels[y, x, channel]]
            out[down[y] + across[x], box] += 1
