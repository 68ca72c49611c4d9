"""Dense SIFT at several scales, and the array that holds an image's local descriptors."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Annotated, Any, Self, SupportsIndex

import numpy as np
from PIL import Image
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState
from widemargin.protocol.types import ArrayLike
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.vision.base import (
    ImageEstimator,
    check_images,
)
from widemargin.vision.descriptors.parameters import Longest
from widemargin.vision.descriptors.sift_loops import CELLS, LENGTH, Grid, describe_grid

_MANY = 100  # images; from here it costs little to measure three of them first


class Descriptors(np.ndarray):
    """An image's local descriptors: a float32 array with a row each, and their `positions`.

    The encoders take these in place of images. A slice, or the result of arithmetic, has no
    positions.

    Parameters
    ----------
    values : array-like of shape (n, length)
        One descriptor in each row.
    positions : array-like of shape (n, 2)
        The (x, y) of each patch's centre, from 0 to 1 across the image.

    Attributes
    ----------
    positions : ndarray or None
        The same, as float32.

    Examples
    --------
    >>> import widemargin as wm
    >>> image = wm.vision.Descriptors([[0, 1], [0, 1], [0, 1], [1, 0]], [[0.5, 0.5]] * 4)
    >>> words = wm.vision.BagOfWords(2, levels=1).fit([image])
    >>> sorted(words.transform([image])[0].tolist())
    [0.25, 0.75]
    """

    positions: np.ndarray | None = None

    def __new__(cls, values: ArrayLike, positions: ArrayLike) -> Self:
        self = np.asarray(values, np.float32).view(cls)
        self.positions = np.asarray(positions, np.float32)
        if self.ndim != 2 or self.positions.shape != (len(self), 2):
            raise InputError(
                "Descriptors need values of shape (n, length) and positions of shape (n, 2); "
                f"got {self.shape} and {self.positions.shape}."
            )
        return self

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        if self.positions is None:
            return np.asarray(self).__reduce_ex__(protocol)
        return Descriptors, (np.asarray(self), self.positions)


@declared
class DenseSIFT(TransformerMixin, ImageEstimator):
    """SIFT descriptors of 128 values on a regular grid, at several scales. Colour becomes grey.

    `transform` gives a list with an array of `Descriptors` for each image, finest scale first.
    That is several MB per photograph: to get one row per image, give the images themselves to
    `BagOfWords` or `FisherVector`, which keep no descriptors.

    Each further scale shrinks the image by the root of 2, for as long as a patch fits. An image
    that is smaller than a patch has one descriptor. A descriptor has unit length, or is all zeros.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_sample_images
    >>> photos = [photo[::4, ::4] for photo in load_sample_images().images]
    >>> first, second = wm.vision.DenseSIFT(step=16, n_scales=1).transform(photos)
    >>> first.shape, first.positions.shape
    ((60, 128), (60, 2))
    """

    step: Annotated[int, Bounds(at_least=1, at_most=1024), "Pixels between patches."] = 4
    _: KW_ONLY
    cell_size: Annotated[int, Bounds(at_least=1, at_most=256), "A quarter of a patch's side."] = 4
    n_scales: Annotated[int, Bounds(at_least=1, at_most=64), "The most sizes of an image."] = 5
    root: Annotated[bool, "RootSIFT, whose inner product is Hellinger's kernel."] = True
    min_contrast: Annotated[
        float,
        Bounds(at_least=0),
        "A patch with a lower mean gradient, from black to white per pixel, is all zeros.",
    ] = 0.001
    longest: Longest = 1024

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn `brightness_`, the scale of images that are not 8-bit. Others need no `fit`."""
        self._check_parameters()
        self.brightness_ = self._measure(check_images(X))
        return self

    def transform(self, X: ArrayLike) -> list[Descriptors]:
        """Each image's descriptors. X holds paths, Pillow images or arrays."""
        self._check_parameters()
        images = check_images(X)
        describe = functools.partial(self._describe, brightness=self._brightness())
        sample = [0, len(images) // 2, len(images) - 1] if len(images) >= _MANY else []
        least = min((describe(images[place]).nbytes for place in sample), default=0)
        job = f"Keeping the descriptors of {len(images):,} images"
        require_memory(least * len(images), job, "Give the images to an encoder, or raise step")
        return self._map(describe, images)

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

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        super()._import_state(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags
