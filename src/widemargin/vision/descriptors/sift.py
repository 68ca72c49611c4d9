"""Dense SIFT at several scales, and the array that holds an image's local descriptors."""

import functools
import math
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.protocol.parameters import check_flags, check_number, check_resources
from widemargin.protocol.state import SavedState
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource, measure_brightness, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_memory
from widemargin.vision.base import (
    brightness_state,
    check_images,
    map_images,
    saved_brightness,
    with_image_input,
)
from widemargin.vision.descriptors.sift_loops import CELLS, LENGTH, Grid, describe_grid

_MANY = 100  # images; from here it costs little to measure three of them first


class Descriptors(np.ndarray):
    """An image's local descriptors: a float32 array with a row each, and their `positions`.

    A position is the (x, y) of a patch's centre, from 0 to 1 across the image. The encoders take
    these in place of images. A slice, or the result of arithmetic, has no positions.
    """

    positions: np.ndarray | None = None

    def __new__(cls, values: Any, positions: Any) -> Self:
        self = np.asarray(values, np.float32).view(cls)
        self.positions = np.asarray(positions, np.float32)
        if self.ndim != 2 or self.positions.shape != (len(self), 2):
            raise InputError(
                "Descriptors need values of shape (n, length) and positions of shape (n, 2); "
                f"got {self.shape} and {self.positions.shape}."
            )
        return self

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.positions is None:
            return np.asarray(self).__reduce_ex__(protocol)
        return Descriptors, (np.asarray(self), self.positions)


class DenseSIFT(TransformerMixin, BaseEstimator):
    """SIFT descriptors of 128 values on a regular grid, at several scales. Colour becomes grey.

    `transform` gives a list with an array of `Descriptors` for each image, finest scale first.
    That is several MB per photograph: to get one row per image, give the images themselves to
    `BagOfWords` or `FisherVector`, which keep no descriptors.

    Args:
        step: Pixels between patches.
        cell_size: A patch is 4 x 4 cells of this many pixels.
        n_scales: Each further scale shrinks the image by the root of 2, for as long as a patch
            fits. An image that is smaller than a patch has one descriptor.
        root: RootSIFT, whose inner product is Hellinger's kernel. Either kind has unit length.
        min_contrast: A patch with a lower mean gradient, from black to white per pixel, is all
            zeros.
        longest: An image with a longer side is first shrunk to this.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.
    """

    def __init__(
        self,
        step: int = 4,
        *,
        cell_size: int = 4,
        n_scales: int = 5,
        root: bool = True,
        min_contrast: float = 0.001,
        longest: int | None = 1024,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.step = step
        self.cell_size = cell_size
        self.n_scales = n_scales
        self.root = root
        self.min_contrast = min_contrast
        self.longest = longest
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `brightness_`, the scale of images that are not 8-bit. Others need no `fit`."""
        self._check_parameters()
        self.brightness_ = measure_brightness(check_images(X), thread_count(self.n_jobs))
        return self

    def transform(self, X: Any) -> list[Descriptors]:
        """Each image's descriptors. X holds paths, Pillow images or arrays."""
        self._check_parameters()
        images = check_images(X)
        describe = functools.partial(self._describe, brightness=self._brightness())
        sample = [0, len(images) // 2, len(images) - 1] if len(images) >= _MANY else []
        least = min((describe(images[place]).nbytes for place in sample), default=0)
        job = f"Keeping the descriptors of {len(images):,} images"
        require_memory(least * len(images), job, "Give the images to an encoder, or raise step")
        return map_images(self, describe, images)

    def _brightness(self) -> Brightness:
        return getattr(self, "brightness_", Brightness())

    def _check_parameters(self) -> None:
        check_number("step", self.step, at_least=1, at_most=1024, integer=True)
        check_number("cell_size", self.cell_size, at_least=1, at_most=256, integer=True)
        check_number("n_scales", self.n_scales, at_least=1, at_most=64, integer=True)
        check_number("min_contrast", self.min_contrast, at_least=0)
        check_number("longest", self.longest, at_least=1, integer=True, optional=True)
        check_flags(self, "root")
        check_resources(self)

    def _describe(self, image: ImageSource, brightness: Brightness) -> Descriptors:
        cell, step = int(self.cell_size), int(self.step)
        grey = read_image(image, color=False, longest=self.longest, brightness=brightness)
        levels = self._pyramid(grey)
        grids = [[Grid.along(side, cell, step) for side in level.shape] for level in levels]
        ends = np.cumsum([down.patches * across.patches for down, across in grids])
        values = np.empty((ends[-1], LENGTH), np.float32)
        positions = np.empty((ends[-1], 2), np.float32)
        parts = (np.split(whole, ends[:-1]) for whole in (values, positions))
        for level, (down, across), out, places in zip(levels, grids, *parts, strict=True):
            describe_grid(level, cell, step, bool(self.root), 255.0 * self.min_contrast, out)
            places = places.reshape(down.patches, across.patches, 2)
            places[..., 0] = across.centres(cell, step) / level.shape[1]
            places[..., 1] = down.centres(cell, step)[:, None] / level.shape[0]
        return Descriptors(values, positions)

    def _pyramid(self, grey: np.ndarray) -> list[np.ndarray]:
        """Shrunk in floats, since rounding would add edges to smooth parts."""
        levels, whole = [grey], Image.fromarray(grey.astype(np.float32))
        for scale in range(1, self.n_scales):
            width, height = (round(side / math.sqrt(2) ** scale) for side in whole.size)
            if min(width, height) < CELLS * self.cell_size:
                break
            levels.append(np.asarray(whole.resize((width, height), Image.Resampling.BILINEAR)))
        return levels

    def _export_state(self) -> dict[str, Any]:
        return brightness_state(self._brightness())

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        self.brightness_ = saved_brightness(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return with_image_input(tags)
