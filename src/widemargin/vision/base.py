"""What the estimators of images share: the forms of X, brightness, threads, and sizes."""

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from PIL import Image
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.maps.base import new_array
from widemargin.protocol import shared
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_threads
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike
from widemargin.readers.images.brightness import Brightness, Range
from widemargin.readers.images.decoding import (
    MAX_PIXELS,
    ImageSource,
    Size,
    image_size,
    measure_brightness,
)
from widemargin.runtime import blas_buffers
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import issparse

Item = TypeVar("Item")
Result = TypeVar("Result")
Images = Sequence[ImageSource]

_MOST_PER_TASK = 64
_SIZES_SAMPLED = 256
_RANGES = ("integer_range", "float_range")  # the keys of a `Brightness` in a model file


@declared
class ImageEstimator(Estimator):
    """Reads images on the scale that `fit` learned. Each thread holds one image at a time."""

    _: KW_ONLY
    n_jobs: shared.NJobs = None
    verbose: shared.Verbose = False

    brightness_: Brightness = fitted("The scale of images that are not 8-bit.")

    def _measure(self, images: Images) -> Brightness:
        return measure_brightness(images, self._threads)

    def _map(
        self, task: Callable[[Item], Result], items: Sequence[Item], title: str = ""
    ) -> list[Result]:
        """`[task(item) for item in items]` under `n_jobs` and `verbose`."""
        threads, done = self._threads, itertools.count(1)
        tasks = spans(len(items), max(1, min(_MOST_PER_TASK, len(items) // (16 * threads))))
        title = title or type(self).__name__
        if len(tasks) > 1:
            blas_buffers.warm_up(threads)
        with monitored(title, None, self.verbose) as monitor, single_threaded_blas():

            def run(span: slice) -> list[Result]:
                results = []
                for index in range(span.start, span.stop):
                    results.append(task(items[index]))
                    monitor.tick(next(done) / len(items))
                return results

            return list(itertools.chain.from_iterable(parallel_map(run, tasks, threads)))

    def _brightness(self) -> Brightness:
        """For `DenseSIFT`, which needs no fit."""
        return vars(self).get("brightness_", Brightness())

    def _export_state(self) -> dict[str, Any]:
        ranges = zip(_RANGES, self._brightness(), strict=False)
        arrays = {key: np.array(ends, np.float64) for key, ends in ranges if ends}
        return super()._export_state() | arrays

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.brightness_ = saved_brightness(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


@declared
class ImageTransformer(TransformerMixin, ImageEstimator, ABC):
    """A subclass gives `_width` and `_describe`; if it learns, also `_fit` and its fields."""

    _: KW_ONLY
    # Only `fit` checks it, so a model that was given 2.0 afterwards still loads.
    n_jobs: Annotated[int | None, "Threads. None is all the cores that may be used."] = None

    n_features_out_: int = fitted("The length of a row.")

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters, and learn what is needed from the images. y is ignored.

        X is a sequence of paths, Pillow images or arrays, of any sizes, or one array of shape
        (images, height, width) or (images, height, width, 3).
        """
        check_threads(self.n_jobs)
        self._check_parameters()
        images = check_images(X)
        return self._fit_on_scale(images, self._measure(images))

    def _fit_on_scale(self, images: Images, brightness: Brightness) -> Self:
        with unchanged_on_failure(self):
            self.brightness_ = brightness
            self._fit(images)
            self.n_features_out_ = self._width()
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """A float32 row for each image. A file that cannot be read raises an error naming it."""
        check_is_fitted(self)
        self._check_parameters()  # they may have been set since, and compiled loops trust them
        images = check_images(X)
        out = new_array((len(images), self._width()), np.float32)
        self._fill(images, out)
        return out

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """A name for each column of the result."""
        check_is_fitted(self)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self._width())], object)

    @abstractmethod
    def _width(self) -> int:
        """The length of a row, once `_fit` or `_import_state` has run."""

    @abstractmethod
    def _describe(self, image: ImageSource) -> np.ndarray:
        """Decode one image, with `read_image` and `brightness_`, to features in any shape."""

    def _fill(self, images: Images, out: np.ndarray) -> None:
        def fill(row: int) -> None:
            out[row] = self._describe(images[row]).reshape(-1)

        self._map(fill, range(len(images)))

    def _fit(self, images: Images) -> None:
        return

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        super()._import_state(state)
        self._restore(state)
        self.n_features_out_ = self._width()

    def _restore(self, state: SavedState) -> None:
        """Check that the loaded fields agree, and work out what follows from them."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def check_images(X: Any) -> Images:
    """X as something to index by position. Each image is checked when it is read."""
    if isinstance(X, str | os.PathLike | Image.Image):
        raise InputError(
            "X must be a sequence of images. Put a single image in a list; for a folder, use "
            "widemargin.vision.load_image_folder."
        )
    if issparse(X) or not isinstance(X, Sized) or isinstance(X, dict | set | bytes):
        raise InputError(f"X must be a list or an array of images; got {type(X).__name__}.")
    if hasattr(X, "__array__"):
        X = np.asarray(X)
        if X.dtype.kind in "OUT" and X.shape[1:] == (1,):  # a table's column of paths
            X = X[:, 0]
        elif X.dtype.kind in "biuf" and (X.ndim < 3 or X.shape[2:] == (3,)):
            raise InputError(
                f"X has shape {X.shape}, but images need (images, height, width) or (images, "
                "height, width, 3). Reshape flat rows, or put a single image in a list."
            )
    if not len(X):
        raise InputError("X holds no images.")
    return X


def check_size(name: str, size: object) -> Size | None:
    """A side, or (height, width), as a pair."""
    if size is None:
        return None
    pair = tuple(size) if isinstance(size, tuple | list | np.ndarray) else (size, size)
    if len(pair) == 2 and all(isinstance(side, Integral) and int(side) > 0 for side in pair):
        height, width = map(int, pair)
        if height * width <= MAX_PIXELS:
            return height, width
    raise InputError(
        f"{name} must be a number of pixels or (height, width), above 0 and of at most "
        f"{MAX_PIXELS:,} pixels in all; got {size!r}."
    )


def saved_size(state: SavedState, key: str) -> Size:
    size = check_size(key, state.value(key, (tuple, list)))
    assert size is not None
    return size


def saved_brightness(state: SavedState) -> Brightness:
    def saved_range(key: str) -> Range | None:
        if key not in state:
            return None
        black, white = state.array(key, (2,)).tolist()
        state.require(black < white, f"{key} does not rise")
        return black, white

    return Brightness(saved_range(_RANGES[0]), saved_range(_RANGES[1]))


def typical_size(images: Images, longest: int) -> Size:
    """The size that the images share; or else their median, shrunk to sides of `longest`."""
    sample = np.linspace(0, len(images) - 1, min(len(images), _SIZES_SAMPLED)).astype(int)
    sizes = np.array([image_size(images[index]) for index in sample])
    median = np.median(sizes, axis=0)
    if (sizes != sizes[0]).any():
        median *= min(1, longest / median.max())
    return max(1, round(median[0])), max(1, round(median[1]))


OptionalSize = Annotated[int | Size | None, functools.partial(check_size, "size")]


class FixedSizeTransformer(ImageTransformer):
    """Stretches every image to one size."""

    _longest_of_mixed: ClassVar[int]

    size_: Size = saved("size", "The (height, width) that images are read at.", read=saved_size)

    def _fit(self, images: Images) -> None:
        self.size_ = check_size("size", self.size) or typical_size(images, self._longest_of_mixed)
