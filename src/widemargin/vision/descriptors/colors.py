"""Joint histograms of colour (Swain and Ballard, 1991)."""

import math
from typing import Any

import numpy as np
from PIL import Image

from widemargin.protocol.parameters import check_choice, check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.vision.base import Images, ImageTransformer
from widemargin.vision.descriptors.cells import Cells, Grids, check_grids

_MOST_BINS = 64  # per channel


class ColorHistogram(ImageTransformer):
    """The share of an image's pixels in each box of colour space, for each spatial cell.

    A row sums to 1, with an equal share for each grid, and suits the histogram kernels.

    Args:
        bins: Equal intervals in each channel: one number, or three. Along a row, the last channel
            changes fastest.
        space: "rgb" or "hsv".
        grids: The cells, as pairs of rows and columns; by default only the whole image.
        root: Take square roots, which have unit length and suit a linear or Gaussian kernel.
        longest: An image with a longer side is first shrunk to this.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        n_features_out_: The length of a row.
    """

    def __init__(
        self,
        bins: int | tuple[int, int, int] = 8,
        *,
        space: str = "rgb",
        grids: Grids = ((1, 1),),
        root: bool = False,
        longest: int | None = 1024,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.bins = bins
        self.space = space
        self.grids = grids
        self.root = root
        self.longest = longest
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        if len(self._bins()) != 3:
            raise InputError(f"bins must be one number or three; got {self.bins!r}.")
        for count in self._bins():
            check_number("bins", count, at_least=1, at_most=_MOST_BINS, integer=True)
        check_choice("space", self.space, ("rgb", "hsv"))
        check_number("longest", self.longest, at_least=1, integer=True, optional=True)
        check_flags(self, "root")
        check_grids(self.grids)

    def _bins(self) -> tuple[Any, ...]:
        return tuple(self.bins) if isinstance(self.bins, tuple | list) else (self.bins,) * 3

    def _fit(self, images: Images) -> None:
        self._cells = Cells(check_grids(self.grids))
        bins = np.array(self._bins(), np.int64)[:, None]
        strides = np.array([bins[1] * bins[2], bins[2], [1]])
        self._offsets = np.arange(256) * bins // 256 * strides
        self._boxes = math.prod(map(int, self._bins()))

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
