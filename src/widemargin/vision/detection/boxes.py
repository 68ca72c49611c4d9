"""Boxes, as rows of x, y, width, height and score: their overlaps, and choosing among them."""

import numpy as np
from scipy.ndimage import maximum_filter

VOTING_RANGE = 0.5  # of scores, within which a window has a say in a better one's box
_DEMOTION = 1.2


def peaks(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The rows and columns of the scores above a threshold that no neighbour beats."""
    above = scores > threshold
    return np.nonzero(above & (scores == maximum_filter(scores, 3)) if above.any() else above)


def suppress(boxes: np.ndarray, overlap: float, most: int, iou: float = 1.0) -> np.ndarray:
    """Best first, each box that shares at most `overlap` of the smaller's area with a better one.

    Measuring by the smaller box also removes the parts of an object that has been found whole.
    The two may not share more than `iou` of their union either.
    """
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    ends, area = boxes[:, :2] + boxes[:, 2:4], areas(boxes)
    rest, kept = np.vstack([*boxes[:, :2].T, *ends.T, area, np.arange(len(boxes))]), list[int]()
    while rest.size and len(kept) < most:
        best, rest = rest[:, :1], rest[:, 1:]
        kept.append(int(best[5, 0]))
        sides = np.maximum(np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2]), 0)
        limit = np.minimum(
            overlap * np.minimum(best[4], rest[4]), iou / (1 + iou) * (best[4] + rest[4])
        )
        rest = rest.compress(sides[0] * sides[1] <= limit * (1 + 1e-9), axis=1)
    return boxes[kept]


def demoted(boxes: np.ndarray) -> np.ndarray:
    """Best first, after a box that lies mostly in a better one, or around it, has lost some score.

    It may be a part of that object, but also a neighbour behind it, so it is not dropped.
    """
    shares = shared_areas(boxes, boxes) / np.minimum.outer(areas(boxes), areas(boxes))
    scores = boxes[:, 4] - (np.triu(shares, 1).max(axis=0, initial=0.5) - 0.5) * _DEMOTION
    return np.column_stack([boxes[:, :4], scores])[np.argsort(-scores, kind="stable")]


def refined(kept: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each box moved to the mean of those that nearly match it in place and score.

    The score is flat near an object, so the best window alone places and sizes it poorly.
    """
    result = kept.copy()
    for box in result:
        is_near = ious(box[None], candidates)[0] > 0.5
        weights = is_near * np.maximum(VOTING_RANGE - abs(candidates[:, 4] - box[4]), 0)
        box[:4] = np.average(candidates[:, :4], axis=0, weights=weights)
    return result


def areas(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2] * boxes[:, 3]


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A row for each of the first boxes, and a column for each of the second."""
    a, b = first.T[:, :, None], second.T[:, None]
    sides = np.minimum(a[:2] + a[2:4], b[:2] + b[2:4]) - np.maximum(a[:2], b[:2])
    return np.maximum(sides[0], 0) * np.maximum(sides[1], 0)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, laid out as `shared_areas`."""
    shared = shared_areas(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared)


def centres(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, :2] + boxes[:, 2:4] / 2


def around(middles: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Boxes from their centres, and their widths and heights."""
    return np.hstack([middles - sides / 2, sides])


def offsets(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What `moved` needs to turn each box into its target, at any scale."""
    shifts = (centres(targets) - centres(boxes)) / boxes[:, 2:4]
    return np.hstack([shifts, np.log(targets[:, 2:4] / boxes[:, 2:4])])


def moved(boxes: np.ndarray, by: np.ndarray) -> np.ndarray:
    return around(centres(boxes) + by[:, :2] * boxes[:, 2:4], boxes[:, 2:4] * np.exp(by[:, 2:]))


def clipped(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The part of each box, at least a pixel, inside an image of this (width, height)."""
    starts = np.clip(boxes[:, :2], 0, np.subtract(size, 1))
    return np.hstack([starts, np.clip(boxes[:, :2] + boxes[:, 2:4], starts + 1, size) - starts])
