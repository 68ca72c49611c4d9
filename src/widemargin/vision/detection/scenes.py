"""An image from which levels and patches of any scale are cut, and a set of them with boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from widemargin.readers.images.decoding import Size, read_image
from widemargin.vision.base import ImageEstimator, Images
from widemargin.vision.detection.annotations import Annotation
from widemargin.vision.detection.boxes import areas, ious, shared_areas
from widemargin.vision.detection.scanning import Level, Window, level_of

Result = TypeVar("Result")


class Scene:
    """Keeps the image at half, a quarter and so on, so that shrinking costs little."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._octaves = [Image.fromarray(pixels)]
        self.size = self._octaves[0].size  # (width, height)
        while min(self._octaves[-1].size) >= 32:
            self._octaves.append(self._octaves[-1].reduce(2))

    def level(self, window: Window, width: float) -> Level:
        image, factor = self._octave(width / (window.inner[1] * window.cell_size))
        level = level_of(image, window, width / factor)
        return level._replace(pitch=(level.pitch[0] * factor, level.pitch[1] * factor))

    def patch(self, box: Sequence[float], size: Size) -> Image.Image:
        """A box stretched to `size`. Past the border, the outermost pixels are repeated."""
        image, factor = self._octave(min(box[2] / size[1], box[3] / size[0]))
        x, y, width, height = (value / factor for value in box)
        if min(x, y, image.width - x - width, image.height - y - height) < 0:
            columns = np.arange(math.floor(x), x + width + 1, dtype=int).clip(0, image.width - 1)
            rows = np.arange(math.floor(y), y + height + 1, dtype=int).clip(0, image.height - 1)
            inside = np.asarray(image.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))
            image = Image.fromarray(inside.take(rows - rows[0], 0).take(columns - columns[0], 1))
            x, y = x % 1, y % 1
        return image.resize(size[::-1], Image.Resampling.BILINEAR, (x, y, x + width, y + height))

    def _octave(self, shrinking: float) -> tuple[Image.Image, int]:
        number = min(int(math.log2(max(shrinking, 1))), len(self._octaves) - 1)
        return self._octaves[number], 2**number


@dataclass(frozen=True)
class Scenes:
    """Images with the boxes of one class. Each is decoded when it is needed, and then let go.

    Attributes:
        owner: Lends its brightness scale, its threads and its progress bar.
        sizes, truths: Of all the images, of which those at `places` belong to this set.
    """

    owner: ImageEstimator
    images: Images
    sizes: Sequence[Size]
    color: bool
    label: str
    truths: Sequence[Annotation]
    places: np.ndarray

    def objects(self, place: int) -> np.ndarray:
        return self.truths[place].boxes[self.truths[place].counted]

    def all_objects(self) -> np.ndarray:
        return np.vstack(list(map(self.objects, self.places)))

    def sample(self, most: int, seed: int = 0) -> list[int]:
        """Up to `most` places, two thirds of them with the class if there are so many."""
        order = np.random.default_rng(seed).permutation(self.places).tolist()
        first = [place for place in order if len(self.objects(place))][: -(-2 * most // 3)]
        return list(dict.fromkeys(first + order))[:most]

    def map(
        self, task: Callable[[int, Scene], Result], places: Sequence[int], title: str
    ) -> list[Result]:
        def run(place: int) -> Result:
            image, brightness = self.images[place], self.owner.brightness_
            return task(place, Scene(read_image(image, color=self.color, brightness=brightness)))

        return self.owner._map(run, places, f"{self.label}: {title}")


def is_clear(boxes: np.ndarray, truth: Annotation, iou: float) -> np.ndarray:
    """Which boxes overlap every true one by less than `iou`, and do not lie in a crowd."""
    in_crowd = shared_areas(boxes, truth.boxes[truth.crowd]).sum(axis=1) > areas(boxes) / 2
    return (ious(boxes, truth.boxes) < iou).all(axis=1) & ~in_crowd
