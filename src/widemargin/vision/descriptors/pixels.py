"""The pixels themselves as features."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.vision.base import (
    FixedSizeTransformer,
    OptionalSize,
)


@declared
class Pixels(FixedSizeTransformer):
    """Each image at one size, as a row of values from 0 for black to `white`.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_digits
    >>> images = load_digits().images[:100]  # 8 x 8 pixels each
    >>> wm.vision.Pixels(4).fit_transform(images).shape
    (100, 16)
    """

    size: Annotated[
        OptionalSize,
        "A side or (height, width), to which images are stretched. None takes the size of the "
        "training images; if theirs differ, their median shape with sides of at most 32.",
    ] = None
    _: KW_ONLY
    color: Annotated[bool, "Keep red, green and blue, instead of grey."] = False
    white: Annotated[float, Bounds(above=0, at_most=1e30), "The value of a white pixel."] = 1.0

    _longest_of_mixed = 32

    def _width(self) -> int:
        return self.size_[0] * self.size_[1] * (3 if self.color else 1)

    def _describe(self, image: ImageSource) -> np.ndarray:
        pixels = read_image(image, color=self.color, size=self.size_, brightness=self.brightness_)
        return pixels * np.float32(self.white / 255)
