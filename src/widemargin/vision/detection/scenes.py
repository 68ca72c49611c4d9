"""An image from which levels and patches of any scale are cut, and a set of them with boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from widemargin.readers.images.decoding import Size, read_image
from widemargin.runtime.jit import jit
from widemargin.vision.base import ImageEstimator, Images
from widemargin.vision.detection.annotations import Annotation
from widemargin.vision.detection.boxes import areas, ious, shared_areas
from widemargin.vision.detection.scanning import Level, Window, level_cells, level_size, tints_of

Result = TypeVar("Result")

_EARLY = 1.15  # an octave is used from this much before its own scale, which limits aliasing


class Scene:
    """Keeps the image at half, a quarter and so on, so that shrinking needs no wide filter."""

    def __init__(self, pixels: np.ndarray) -> None:
        image, self._octaves = Image.fromarray(pixels), [pixels]
        self.size = image.size  # (width, height)
        while min(image.size) >= 8:
            self._octaves.append(read_image(image := image.reduce(2)))

    def level(self, window: Window, width: float) -> Level:
        size = level_size(self.size[::-1], window, width)
        cells = level_cells(read_image(self.cut(np.array([[0, 0, *self.size]]), size)[0]), window)
        down, across = (window.cell_size * self.size[1 - k] / size[k] for k in (0, 1))
        (top, left), (rows, columns) = window.margin, cells.shape[:2]
        grid, tints = (rows - 2 * top, columns - 2 * left), np.zeros((rows, columns, 4), "f4")
        colors = self.cut(np.array([[0, 0, grid[1] * across, grid[0] * down]]), grid)[0]
        tints[top:-top, left:-left] = tints_of(colors)
        return Level(window, window.blocks(cells, tints), (down, across))

    def cut(self, boxes: np.ndarray, size: Size) -> np.ndarray:
        """Boxes x height x width x channels. Past the border, the outermost pixels repeat."""
        channels = self._octaves[0].size // math.prod(self.size)
        patches = np.empty((len(boxes), size[0], size[1] * channels), np.uint8)
        places, shares = (
            np.empty((2, patches.shape[2]), np.uint32),
            np.empty(patches.shape[2], "f4"),
        )
        line = np.empty(self.size[0] * channels, np.float32)
        for patch, (x, y, width, height) in zip(patches, boxes[:, :4].tolist(), strict=True):
            shrinking = math.sqrt(width * height / math.prod(size)) * _EARLY
            number = min(int(math.log2(max(shrinking, 1))), len(self._octaves) - 1)
            image, scale = self._octaves[number], 0.5**number
            box = x * scale, y * scale, width * scale, height * scale
            _resample(image.reshape(len(image), -1), channels, box, places, shares, line, patch)
        return patches.reshape(len(boxes), *size, channels)


@jit(inline=True)
def _between(position: float, count: int) -> tuple[int, int, float]:
    """The pixels whose centres lie on either side, and the second one's share."""
    position = min(position - 0.5, count - 1.0) if position > 0.5 else 0.0
    return int(position), min(int(position) + 1, count - 1), position - int(position)


@jit
def _resample(
    image: np.ndarray,
    channels: int,
    box: tuple[float, ...],
    places: np.ndarray,
    shares: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    """Bilinear: between two rows, and then along the result. Pillow is slow on small patches."""
    rows, length = out.shape
    step = box[2] * channels / length
    for k in range(length):
        at = box[0] + (k // channels + 0.5) * step
        left, right, shares[k] = _between(at, image.shape[1] // channels)
        places[0, k], places[1, k] = left * channels + k % channels, right * channels + k % channels
    for row in range(rows):
        above, below, share = _between(box[1] + (row + 0.5) * box[3] / rows, len(image))
        for x in range(np.uint64(places[0, 0]), np.uint64(places[1, length - 1] + 1)):
            upper = np.float32(image[above, x])
            line[x] = upper + np.float32(share) * (np.float32(image[below, x]) - upper)
        for k in range(length):
            first = line[places[0, k]]
            out[row, k] = np.int32(
                first + shares[k] * (line[places[1, k]] - first) + np.float32(0.5)
            )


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
