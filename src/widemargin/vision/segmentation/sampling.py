"""The pixels that a segmenter learns from, and the folds that hold them out.

Rare classes get more than their share of the sample. Each pixel's weight undoes that, so that
weighted counts estimate those of the whole images.
"""

from typing import NamedTuple

import numpy as np

FOLDS = 3

_MOST_PIXELS = 60_000_000  # that are filtered, in all the images together
_IMAGES = (100, 3000)  # within which that holds


class Sample(NamedTuple):
    """Some pixels of one image, or of several, one after another."""

    rows: np.ndarray
    columns: np.ndarray
    colors: np.ndarray
    codes: np.ndarray


def choose_images(counts: np.ndarray, area: float, seed: int) -> np.ndarray:
    """As many as there is time for, and some of every class. `counts` is (images, classes)."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(counts.any(axis=1)))
    most, has = int(np.clip(_MOST_PIXELS / area, *_IMAGES)), counts[order] > 0
    is_needed = (has & (has.cumsum(axis=0) <= FOLDS)).any(axis=1)
    return np.sort(order[is_needed | (np.arange(len(order)) < most)])


def chances_of(totals: np.ndarray, size: int) -> np.ndarray:
    """For a pixel of each class to be drawn, in a sample of about this size."""
    return np.minimum(1, size / np.sqrt(totals) / np.sqrt(totals).sum())


def draw(pixels: np.ndarray, codes: np.ndarray, chances: np.ndarray, seed: list[int]) -> Sample:
    luck = np.random.default_rng(seed).random(codes.shape, np.float32)
    rows, columns = np.nonzero(luck < np.append(chances, 0).astype(np.float32)[codes])
    return Sample(rows, columns, pixels[rows, columns], codes[rows, columns])


def image_folds(counts: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray | None:
    """Each image's fold. None if holding images out would leave too little to learn from.

    The groups are dealt out in the order of their rarest class, which spreads that over the folds.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    has = np.zeros((groups.max() + 1, counts.shape[1]), bool)
    np.logical_or.at(has, groups, counts > 0)
    is_shared = has.sum(axis=0) > 1
    if is_shared.sum() < max(2, len(is_shared) / 2):
        return None
    shuffled = np.random.default_rng(seed).permutation(len(has))
    rarest = np.argsort(has.sum(axis=0), kind="stable")
    order = shuffled[np.argsort(has[shuffled][:, rarest].argmax(axis=1), kind="stable")]
    folds = np.argsort(order) % FOLDS
    teaches = all(has[folds != fold].any(axis=0).sum() > 1 for fold in range(FOLDS))
    return folds[groups] if teaches else None


def part_folds(codes: np.ndarray) -> np.ndarray:
    """Each pixel's fold, for want of images: each class is cut into bands, from the top down."""
    folds = np.zeros(len(codes), np.intp)
    for code in np.unique(codes):
        own = np.flatnonzero(codes == code)
        folds[own] = np.arange(len(own)) * FOLDS // len(own)
    return folds
