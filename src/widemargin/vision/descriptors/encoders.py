"""What the encoders share: where an image's descriptors come from, and a sample to learn from."""

from abc import abstractmethod
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
from sklearn.utils import check_random_state

from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import single_threaded_blas
from widemargin.vision.base import Images, ImageTransformer
from widemargin.vision.descriptors.sift import DenseSIFT, Descriptors

TILE = 512  # descriptors at a time, so that their scores stay in the cache

_FEWEST_PER_IMAGE = 128
_LARGEST = 1e15  # so that a square fits a float32


Extractor = Annotated[
    DenseSIFT | None,
    "What describes the images, unless X holds `Descriptors`. None is the default.",
]
NSamples = Annotated[int, Bounds(at_least=1), "The most descriptors that `fit` learns from."]


@declared
class Encoder(ImageTransformer):
    """Pools the local descriptors of an image into one row, by a model of descriptors."""

    _: KW_ONLY
    descriptor: Extractor = None
    n_samples: NSamples = 64_000
    random_state: shared.RandomState = 0

    @abstractmethod
    def _learn(self, values: np.ndarray, positions: np.ndarray, seed: int, threads: int) -> None:
        """Fit the model to a sample."""

    @abstractmethod
    def _encode(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray: ...

    @property
    @abstractmethod
    def _descriptor_length(self) -> int: ...

    def _check_parameters(self) -> None:
        if not isinstance(self.descriptor, DenseSIFT | None):
            raise InputError(
                f"descriptor must be a DenseSIFT or None; got {self.descriptor!r}. To encode "
                "descriptors of your own, give a list of widemargin.vision.Descriptors as X."
            )
        (self.descriptor or DenseSIFT())._check_parameters()
        super()._check_parameters()

    def _measure(self, images: Images) -> Brightness:
        return super()._measure([image for image in images if not isinstance(image, Descriptors)])

    def _fit(self, images: Images) -> None:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        count = min(len(images), max(1, self.n_samples // _FEWEST_PER_IMAGE))
        chosen = np.sort(np.random.default_rng(seed).choice(len(images), count, replace=False))

        def sample(index: int) -> np.ndarray:
            values, positions = self._local(images[index])
            kept = np.random.default_rng([seed, index]).permutation(len(values))
            kept = kept[: self.n_samples // count]
            return np.hstack([values[kept], positions[kept]])

        samples = self._map(sample, chosen.tolist(), "Sampling descriptors")
        if len({part.shape[1] for part in samples}) > 1:
            raise InputError("The images' descriptors differ in length.")
        rows = np.concatenate(samples)
        if not len(rows):
            raise InputError("The images have no descriptors to learn from.")
        with single_threaded_blas():
            self._learn(rows[:, :-2], rows[:, -2:], seed, self._threads)

    def _describe(self, image: ImageSource) -> np.ndarray:
        values, positions = self._local(image)
        if values.shape[1] != self._descriptor_length:
            raise InputError(
                f"These descriptors have {values.shape[1]} values each, but "
                f"{type(self).__name__} was fitted on ones of {self._descriptor_length}."
            )
        return self._encode(values, positions)

    def _local(self, image: ImageSource) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(image, Descriptors):
            image = (self.descriptor or DenseSIFT())._describe(image, self.brightness_)
        elif _parts(image)[1].shape != (len(image), 2):  # compiled loops trust it
            raise InputError(
                "These descriptors have lost their positions. Make a part of them as "
                "Descriptors(all[rows], all.positions[rows])."
            )
        elif not all(np.abs(part).max(initial=0) < _LARGEST for part in _parts(image)):
            raise InputError(f"A descriptor holds NaN, or a value beyond {_LARGEST:g}.")
        return _parts(image)


def _parts(descriptors: Descriptors) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(descriptors), np.asarray(descriptors.positions)
