"""The pixels themselves as features."""

from typing import Any

import numpy as np

from widemargin.protocol.parameters import check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import ImageSource, Size, read_image
from widemargin.vision.base import Images, ImageTransformer, check_size, saved_size, typical_size

_LONGEST_OF_MIXED = 32


class Pixels(ImageTransformer):
    """Each image at one size, as a row of values from 0 for black to `white`.

    Args:
        size: A side or (height, width), to which images are stretched. None takes the size of the
            training images; if theirs differ, their median shape with sides of at most 32.
        color: Keep red, green and blue, instead of grey.
        white: The value of a white pixel, which weighs the pixels against other features.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        size_: The (height, width) at which images are described.
        n_features_out_: The length of a row.
    """

    def __init__(
        self,
        size: int | Size | None = None,
        *,
        color: bool = False,
        white: float = 1.0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.size = size
        self.color = color
        self.white = white
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        check_size("size", self.size, optional=True)
        check_flags(self, "color")
        check_number("white", self.white, above=0, at_most=1e30)

    def _fit(self, images: Images) -> None:
        given = check_size("size", self.size, optional=True)
        self.size_ = given or typical_size(images, _LONGEST_OF_MIXED)

    def _width(self) -> int:
        return self.size_[0] * self.size_[1] * (3 if self.color else 1)

    def _describe(self, image: ImageSource) -> np.ndarray:
        pixels = read_image(image, color=self.color, size=self.size_, brightness=self.brightness_)
        return pixels * np.float32(self.white / 255)

    def _learned(self) -> dict[str, Any]:
        return {"size": self.size_}

    def _restore(self, state: SavedState) -> None:
        self.size_ = saved_size(state, "size")
