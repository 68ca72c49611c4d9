"""Which descriptors suit a set of images, and their settings for its sizes and the memory."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.preprocessing.choices import BACKBONE
from widemargin.preprocessing.images.features import ImageFeatures
from widemargin.readers.images.decoding import ImageFacts, Size
from widemargin.vision import (
    HOG,
    Backbone,
    BagOfWords,
    ColorHistogram,
    DenseSIFT,
    FisherVector,
    Pixels,
)
from widemargin.vision.base import ImageTransformer

HISTOGRAMS = {"bow", "color"}
SIGNED = {"fisher", BACKBONE}

_THUMBNAIL, _CROP = 48 * 48, 128 * 128  # pixels, up to which an image is of that kind
_LONGEST, _LONGEST_FOR_NETWORKS = 400, 1024
_COLOR_SHARE = 0.2  # of the images, from which colour is worth its features
_ALIGNED_SHARE = 0.8
_DESCRIPTORS_PER_COMPONENT = 500  # to fit a mixture on
_IMPORTANCE = {BACKBONE: 2.0, "fisher": 1.0, "bow": 1.0, "hog": 0.35, "color": 0.25, "pixels": 0.15}
_BANDS, _WHOLE = ((1, 1), (3, 1)), ((1, 1),)
_FISHER_DIMENSIONS = 80
_ROOM_FOR_MORE = 10_000  # columns
_FISHER_SIZES = ((128, _BANDS), (64, _BANDS), (32, _BANDS), (32, _WHOLE), (16, _WHOLE), (8, _WHOLE))
_BAG_SIZES = ((400, 3), (200, 3), (200, 2), (100, 2))  # words and levels


class Collection(NamedTuple):
    """`size` is the median, and `is_aligned` says that most images have one shape."""

    n_images: int
    size: Size
    is_uniform: bool
    is_aligned: bool
    has_color: bool

    @classmethod
    def of(cls, facts: Sequence[ImageFacts]) -> "Collection":
        heights, widths, colors = np.array(facts).T
        shapes = Counter(np.rint(8 * np.log2(heights / widths)).tolist())
        return cls(
            len(facts),
            (round(np.median(heights)), round(np.median(widths))),
            bool(np.ptp(heights) == np.ptp(widths) == 0),
            max(shapes.values()) >= _ALIGNED_SHARE * len(facts),
            bool(colors.mean() >= _COLOR_SHARE),
        )

    @property
    def area(self) -> int:
        return math.prod(self.size)

    def shrunk(self, area: int) -> Size:
        scale = min(1.0, math.sqrt(area / self.area))
        return max(1, round(self.size[0] * scale)), max(1, round(self.size[1] * scale))


def suited_features(images: Collection, signed: bool) -> list[str]:
    """Thumbnails are compared place by place, and photographs by their textures. Crops get both.

    Without `signed`, the kernel takes no negative values.
    """
    texture = "fisher" if signed else "bow"
    if images.area <= _THUMBNAIL:
        names = ["hog", "pixels"]
    else:
        names = ["hog", texture] if images.area <= _CROP and images.is_aligned else [texture]
    return names + ["color"] * images.has_color


def worth_trying(usual: Sequence[str], images: Collection, most_width: int) -> list[str]:
    """With the quick ones that see what textures miss: outlines, and the brightness of grey."""
    if "fisher" not in usual or most_width < _ROOM_FOR_MORE:
        return list(usual)
    return ["hog", "fisher", "color" if images.has_color else "pixels"]


def features_for(
    names: Sequence[str], images: Collection, most_width: int, as_histograms: bool, seed: int
) -> ImageFeatures:
    """The encoders shrink to stay within `most_width` columns each, as far as they can."""
    root = not as_histograms

    def transformer(kind: str, argument: str) -> ImageTransformer:
        if kind == "pixels":
            return Pixels(images.shrunk(_THUMBNAIL), color=images.has_color)
        if kind == "hog":
            return _hog(images)
        if kind == "color":
            grids = _BANDS if images.area > _THUMBNAIL else _WHOLE
            return ColorHistogram(6, grids=grids, root=root, longest=_LONGEST)
        if kind == "bow":
            return _bag(images, most_width).set_params(root=root, random_state=seed)
        if kind == "fisher":
            return _fisher(images, most_width).set_params(random_state=seed)
        return Backbone(argument) if argument else Backbone()

    kinds = [name.partition(":")[0] for name in names]
    parts = [
        (name, transformer(kind, name[len(kind) + 1 :]), _IMPORTANCE[kind])
        for name, kind in zip(names, kinds, strict=True)
    ]
    longest = _LONGEST_FOR_NETWORKS if BACKBONE in kinds else _LONGEST
    return ImageFeatures(parts, longest=longest, balance=not as_histograms)


def _hog(images: Collection) -> HOG:
    size = images.shrunk(_CROP)
    cell = int(np.clip(round(math.sqrt(math.prod(size)) / 10), 2, 8))
    if images.area > _THUMBNAIL:
        return HOG(size, cell_size=cell)
    return HOG(size, cell_size=cell, orientations=10, signed=True, clip=1.0, sqrt=True)


def _sift(images: Collection, widest_step: int) -> tuple[DenseSIFT, int]:
    """Smaller images get closer patches. Also about how many descriptors all the images have."""
    step = int(np.clip(2 * round(math.sqrt(images.area) / 85), 2, widest_step))
    sift = DenseSIFT(step, cell_size=2 if images.area <= _THUMBNAIL else 4, longest=_LONGEST)
    return sift, 2 * images.n_images * min(images.area, _LONGEST**2) // step**2


def _fisher(images: Collection, most_width: int) -> FisherVector:
    sift, descriptors = _sift(images, 6)  # as accurate as 4, in half the time
    for components, grids in _FISHER_SIZES:
        width = 2 * _FISHER_DIMENSIONS * components * sum(map(math.prod, grids))
        if width <= most_width and 4 * _DESCRIPTORS_PER_COMPONENT * components <= descriptors:
            break
    return FisherVector(
        components,
        n_dimensions=_FISHER_DIMENSIONS - 2,
        grids=grids,
        descriptor=sift,
        n_samples=_DESCRIPTORS_PER_COMPONENT * max(32, components),
    )


def _bag(images: Collection, most_width: int) -> BagOfWords:
    sift, descriptors = _sift(images, 4)
    for words, levels in _BAG_SIZES:
        if words * (4**levels - 1) // 3 <= most_width and 500 * words <= descriptors:
            break
    return BagOfWords(words, levels=levels, descriptor=sift, n_samples=160 * words)
