"""The values that a set of masks was painted with, whatever was done to the files since."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from widemargin.readers.images import masks
from widemargin.readers.images.decoding import ImageSource
from widemargin.readers.images.masks import COLOR, TRANSPARENT, Mask, read_mask
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map

SAME_PAINT = 48  # the distance between colours within which JPEG may have moved one
SMALL_NUMBERS = 64  # below this, values count classes, and are not meant to be seen

_THIN = 0.25  # a value of which a smaller share lies inside an area is that of an edge
_MANY_THIN = 24
_LEVEL = 24  # the range of a few neighbouring pixels that is taken for JPEG's noise
_SPECK = 0.002  # of the level pixels outside the largest class
_MOST_TALLIED = 512  # values of one mask
_MOST_WITH_GAPS = 0.05  # of masks that count objects, since one may be hidden or deleted


class Inventory(NamedTuple):
    """`stored` and `shown` differ only for indexed masks that share one palette.

    Attributes:
        counts: The pixels of each value.
        by_index: Whether a mask's indices tell its values apart, or else its colours.
        is_blurred: Whether there are shades between the values, as from JPEG or smooth edges.
        counts_up: Whether each mask has the numbers from 1 to some n, as if they counted objects.
    """

    stored: np.ndarray
    shown: np.ndarray
    counts: np.ndarray
    by_index: bool = False
    is_blurred: bool = False
    counts_up: bool = False

    def places(self, source: ImageSource) -> np.ndarray:
        """For each pixel of one of the masks, the place of its value."""
        mask = read_mask(source)
        own = mask.stored if self.by_index else _colors(mask)
        if not self.is_blurred:
            return np.searchsorted(self.stored, own).astype(np.int16)[mask.places]
        paints = self.stored[self.stored != TRANSPARENT]
        nearest = KDTree(masks.colors_of(paints)).query(masks.colors_of(own))[1]
        return np.where(own == TRANSPARENT, len(paints), nearest).astype(np.int16)[mask.places]


class _Tally(NamedTuple):
    stored: list[int]
    shown: list[int]
    counts: list[int]
    is_blurred: bool


def take_inventory(sources: Sequence[ImageSource], threads: int) -> Inventory:
    tallies = parallel_map(lambda source: _tally(read_mask(source)), sources, threads)
    for source, tally in zip(sources, tallies, strict=True):
        if tally.is_blurred:
            return _of_blurred(sources, masks.name_of(source), threads)
    pairs = Counter[tuple[int, int]]()
    for tally in tallies:
        pairs.update(dict(zip(zip(*tally[:2], strict=True), tally.counts, strict=True)))
    stored, shown = np.array(sorted(pairs)).T
    counts = np.array([pairs[pair] for pair in sorted(pairs)])
    indices, colors = np.unique(stored), np.unique(shown)
    # A program that shrinks files gives each a palette of its own, and turns greys into indices.
    are_greys = (shown < COLOR).all() and 255 not in indices
    by_index = len(indices) < len(colors) or (len(indices) == len(pairs) and not are_greys)
    values, places = np.unique(stored if by_index else shown, return_inverse=True)
    shown = shown if by_index and len(values) == len(pairs) else values
    counts = np.bincount(places, counts).astype(np.int64)
    counts_up = _count_up([tally.stored if by_index else tally.shown for tally in tallies])
    return Inventory(values, shown, counts, by_index, counts_up=counts_up)


def _colors(mask: Mask) -> np.ndarray:
    """A palette that shows two indices alike, as one that was left black, says nothing."""
    opaque = mask.shown[mask.shown != TRANSPARENT]
    return mask.shown if len(np.unique(opaque)) == len(opaque) else mask.stored


def _tally(mask: Mask) -> _Tally:
    if _is_blurred(mask):
        return _Tally([], [], [], is_blurred=True)
    counts = np.bincount(mask.places.ravel())
    return _Tally(mask.stored.tolist(), _colors(mask).tolist(), counts.tolist(), is_blurred=False)


def _is_blurred(mask: Mask) -> bool:
    places, values = mask.places, mask.stored
    if mask.is_lossy or len(values) < 5 or not (values[values != 255] >= SMALL_NUMBERS).any():
        return mask.is_lossy
    inner = places[1:, 1:]
    inside = inner[(inner == places[:-1, 1:]) & (inner == places[1:, :-1])]
    shares = np.bincount(inside, minlength=len(values)) / np.bincount(places.ravel())
    thin, solid = np.count_nonzero(shares < _THIN), np.count_nonzero(shares >= _THIN)
    return bool(thin > solid and (solid > 1 or thin > _MANY_THIN))


def _count_up(values: Sequence[list[int]]) -> bool:
    """To several different n. Masks of classes would leave gaps. 255 may mark outlines."""
    numbers = [own for each in values if (own := [value for value in each if 0 < value < 255])]
    gaps = sum(max(own) > len(own) for own in numbers)
    return len(set(map(len, numbers))) > 2 and gaps <= _MOST_WITH_GAPS * len(numbers)


def _of_blurred(sources: Sequence[ImageSource], example: str, threads: int) -> Inventory:
    """The paints are the commonest colours of level areas, each with those near it."""
    total = Counter[int]()
    for own in parallel_map(lambda source: _level_values(read_mask(source)), sources, threads):
        total.update(own)
    clear, paints = total.pop(TRANSPARENT, 0), dict[int, int]()
    values, counts = np.array(total.most_common(), np.int64).reshape(-1, 2).T
    colors = masks.colors_of(values)
    while len(counts):
        is_near = np.linalg.norm(colors - colors[0], axis=1) <= SAME_PAINT
        paints[_rounded(colors[0])] = int(counts[is_near].sum())
        colors, counts = colors[~is_near], counts[~is_near]
    least = _SPECK * (sum(paints.values()) - max(paints.values(), default=0))
    found = {value: count for value, count in sorted(paints.items()) if count > least}
    if len(found) + bool(clear) < 2 and len(total) != 1:
        raise InputError(
            f"{example} has shades that run into each other, as in a photograph or a JPEG file, "
            "and no two classes stand out. Save the masks as PNG, with one value for each class."
        )
    found |= {TRANSPARENT: clear} if clear else {}
    values = np.array(list(found))
    return Inventory(values, values, np.array(list(found.values())), is_blurred=True)


def _level_values(mask: Mask) -> dict[int, int]:
    colors = masks.colors_of(mask.shown).astype(np.uint8)[mask.places]
    ranges = ndimage.morphological_gradient(colors, (5, 5, 1)).max(axis=2)
    counts = np.bincount(mask.places[ranges <= _LEVEL], minlength=len(mask.shown))
    kept = np.argsort(-counts, kind="stable")[: min(_MOST_TALLIED, np.count_nonzero(counts))]
    return dict(zip(mask.shown[kept].tolist(), counts[kept].tolist(), strict=True))


def _rounded(color: np.ndarray) -> int:
    """JPEG gives back #fe0000 for #ff0000."""
    usual = np.array([0, 128, 255])
    nearest = usual[np.abs(color[:, None] - usual).argmin(axis=1)]
    return int(masks.of_colors(np.where(np.abs(nearest - color) <= _LEVEL // 3, nearest, color)))
