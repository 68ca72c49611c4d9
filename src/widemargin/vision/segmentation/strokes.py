"""Telling strokes on a blank canvas from masks whose blank parts are the background.

An outline follows an edge in the image, so the pixels just outside it differ from those inside. A
stroke stops anywhere, so the pixels beside it look like its own.
"""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from widemargin.vision.segmentation.color_counts import cells_of

_LEVELS = 8  # of each colour channel
_NEAR, _FAR = 3, 9  # sides of the squares between which a pixel is beside the paint
# Of the distance to the class that differs most: how far one class at least, and every class, may
# be from what is beside it. A stroke along a thin object has some background beside it.
_SAME, _ALIKE = 0.25, 0.6
_DISTINCT = 0.3  # the distance below which colours tell nothing


def are_strokes(pairs: Iterable[tuple[np.ndarray, np.ndarray]], count: int, blank: int) -> bool:
    """Of images with their pixels' classes, of which there are `count`."""
    inside, beside = np.zeros((2, count, _LEVELS**3))
    for pixels, codes in pairs:
        cells = cells_of(pixels.reshape(-1, 3), _LEVELS).reshape(codes.shape)
        paint = np.where(codes == blank, -1, codes)
        near, far = (ndimage.maximum_filter(paint, side) for side in (_NEAR, _FAR))
        is_beside = (near < 0) & (far >= 0) & (codes == blank)
        np.add.at(inside, (paint[paint >= 0], cells[paint >= 0]), 1)
        np.add.at(beside, (far[is_beside], cells[is_beside]), 1)
    is_seen = beside.any(axis=1) & inside.any(axis=1)
    if is_seen.sum() < 2:
        return False
    inside, beside = (each[is_seen] / each[is_seen].sum(1)[:, None] for each in (inside, beside))
    farthest = np.array([np.abs(inside - own).sum(axis=1).max() for own in inside]) / 2
    changes = np.abs(inside - beside).sum(axis=1) / 2
    are_alike = (changes < _SAME * farthest).any() and (changes < _ALIKE * farthest).all()
    return bool(are_alike and farthest.min() > _DISTINCT)
