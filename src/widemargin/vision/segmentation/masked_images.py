"""Images with their masks, checked against each other and read as each pixel's class."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import (
    BrokenImageError,
    ImageSource,
    Size,
    read_image,
    warn_of_broken,
)
from widemargin.readers.images.masks import name_of, read_mask, text_of
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map
from widemargin.vision.base import check_images
from widemargin.vision.segmentation.inventory import Inventory, take_inventory
from widemargin.vision.segmentation.legend import IGNORED, Legend
from widemargin.vision.segmentation.strokes import are_strokes

_BLANKS = (0, 255)  # black and white
_IMAGES_LOOKED_AT, _IMAGES_COMPARED = 12, 50
_COLOR_NOISE = 25  # a variance


@dataclass(frozen=True)
class MaskedImages:
    """`sizes` are the images', which a mask in the same proportions is stretched to."""

    images: Sequence[ImageSource]
    masks: Sequence[ImageSource]
    sizes: Sequence[Size]
    brightness: Brightness
    inventory: Inventory

    @classmethod
    def of(cls, images: Any, masks: Any, brightness: Brightness, threads: int) -> "MaskedImages":
        """A pair with a broken file is named and skipped."""
        images, masks = check_images(images), check_images(masks)
        if len(images) != len(masks):
            raise InputError(f"There are {len(images):,} images, but {len(masks):,} masks.")

        def measure(place: int) -> tuple[Size, Size] | BrokenImageError:
            try:
                height, width = read_image(images[place], brightness=brightness).shape[:2]
                return (height, width), read_mask(masks[place]).places.shape
            except BrokenImageError as error:
                return BrokenImageError(error.path, error.reason)

        found = parallel_map(measure, range(len(images)), threads)
        warn_of_broken([each for each in found if isinstance(each, BrokenImageError)], "Skipped")
        sizes = {at: each for at, each in enumerate(found) if isinstance(each, tuple)}
        if not sizes:
            raise InputError("No image can be read together with its mask.")
        _check_sizes([(masks[at], *pair) for at, pair in sizes.items() if pair[0] != pair[1]])
        images, masks = ([each[at] for at in sizes] for each in (images, masks))
        inventory = take_inventory(masks, threads)
        return cls(images, masks, [pair[0] for pair in sizes.values()], brightness, inventory)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, places: np.ndarray) -> "MaskedImages":
        kept = [(self.images[at], self.masks[at], self.sizes[at]) for at in places]
        images, masks, sizes = zip(*kept, strict=True)
        return dataclasses.replace(self, images=images, masks=masks, sizes=sizes)

    def pixels(self, place: int) -> np.ndarray:
        return read_image(self.images[place], color=True, brightness=self.brightness)

    def codes(self, place: int, legend: Legend) -> np.ndarray:
        codes = legend.codes.astype(np.int16)[self.inventory.places(self.masks[place])]
        if codes.shape == self.sizes[place]:
            return codes
        sides = zip(codes.shape, self.sizes[place], strict=True)
        return codes[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))]

    def counts(self, legend: Legend, threads: int) -> np.ndarray:
        """(images, classes)"""

        def count(place: int) -> np.ndarray:
            codes = self.codes(place, legend)
            return np.bincount(codes[codes != IGNORED], minlength=len(legend.classes))

        return np.array(parallel_map(count, range(len(self)), threads))

    def number_objects(self) -> bool:
        """Whether the values count up in each mask, and say little of their pixels' colour."""
        if not self.inventory.counts_up:
            return False
        stored, by_value = self.inventory.stored, defaultdict(list)
        apart = Legend(stored, stored, np.arange(len(stored)), stored)
        for place in range(0, len(self), max(1, len(self) // _IMAGES_COMPARED)):
            values, pixels = stored[self.codes(place, apart)], self.pixels(place)
            for value in np.unique(values[(values > 0) & (values < 255)]):
                by_value[value].append(pixels[values == value].mean(axis=0))
        groups = [np.array(own) for own in by_value.values() if len(own) > 1]
        if not groups:
            return False
        within = np.average(
            [own.var(0, ddof=1).sum() for own in groups], weights=list(map(len, groups))
        )
        return bool(np.vstack(groups).var(0).sum() < 2 * within + _COLOR_NOISE)

    def without_canvas(self, legend: Legend) -> Legend:
        """Black or white is no class if it is only what some strokes left blank."""
        place, counts = int(self.inventory.counts.argmax()), self.inventory.counts
        blank, count, value = legend.codes[place], len(legend.classes), int(legend.stored[place])
        if value not in _BLANKS or blank == IGNORED or count < 3 or 2 * counts.max() < counts.sum():
            return legend
        looked_at = range(0, len(self), max(1, len(self) // _IMAGES_LOOKED_AT))
        if not are_strokes(
            ((self.pixels(i), self.codes(i, legend)) for i in looked_at), count, blank
        ):
            return legend
        warnings.warn(
            f"The masks look like strokes on a blank canvas, so {text_of(value)} is taken as not "
            'painted. If it is a class, add `unlabelled=""`.',
            stacklevel=4,
        )
        codes = np.where(legend.codes == blank, IGNORED, legend.codes - (legend.codes > blank))
        return legend._replace(codes=codes, classes=np.delete(legend.classes, blank))


def _check_sizes(unequal: Sequence[tuple[ImageSource, Size, Size]]) -> None:
    for mask, (height, width), (own_height, own_width) in unequal:
        if abs(own_height * width - own_width * height) > max(
            height + width, own_height + own_width
        ):
            is_turned = (height, width) == (own_width, own_height)
            raise InputError(
                f"{name_of(mask)} has {own_width} x {own_height} pixels, but its image has {width} "
                f"x {height}{', after any EXIF rotation' * is_turned}. Give both the same size."
            )
    if unequal:
        warnings.warn(
            f"{name_of(unequal[0][0])} is smaller or larger than its image. Stretched "
            f"{len(unequal):,} such mask(s) to fit.",
            stacklevel=5,
        )
