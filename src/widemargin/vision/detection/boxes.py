"""Boxes, as rows of x, y, width, height and score: choosing among them, and drawing them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import maximum_filter

from widemargin.readers.images.decoding import ImageSource, read_image

VOTING_RANGE = 0.5  # of scores, within which a window has a say in a better one's box

_COLOR = (0, 255, 64)


def peaks(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The rows and columns of the scores above a threshold that no neighbour beats."""
    above = scores > threshold
    return np.nonzero(above & (scores == maximum_filter(scores, 3)) if above.any() else above)


def suppress(boxes: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Best first, each box that shares at most `overlap` of the smaller's area with a better one.

    Measuring by the smaller box also removes the parts of an object that has been found whole.
    """
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    kept: list[np.ndarray] = []
    while len(boxes) and len(kept) < most:
        best, boxes = boxes[0].copy(), boxes[1:]
        kept.append(best)
        smaller = np.minimum(best[2] * best[3], boxes[:, 2] * boxes[:, 3])
        boxes = boxes[_shared_areas(best, boxes) / smaller <= overlap + 1e-9]
    return np.reshape(kept, (-1, 5))


def refined(kept: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each box moved to the mean of those that nearly match it in place and score.

    The score is flat near an object, so the best window alone places and sizes it poorly.
    """
    result, areas = kept.copy(), candidates[:, 2] * candidates[:, 3]
    for box in result:
        shared = _shared_areas(box, candidates)
        is_near = shared > 0.5 * (areas + box[2] * box[3] - shared)
        weights = is_near * np.maximum(VOTING_RANGE - abs(candidates[:, 4] - box[4]), 0)
        box[:4] = np.average(candidates[:, :4], axis=0, weights=weights)
    return result


def _shared_areas(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    ends = np.minimum(box[:2] + box[2:4], boxes[:, :2] + boxes[:, 2:4])
    return np.maximum(ends - np.maximum(box[:2], boxes[:, :2]), 0).prod(axis=1)


def draw_boxes(image: ImageSource, boxes: np.ndarray) -> Image.Image:
    """An RGB copy of the image, with each box and its score. The best are drawn on top."""
    picture = Image.fromarray(read_image(image, color=True))
    pen, line = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font = ImageFont.load_default(8 + 3 * line)
    for x, y, width, height, score in np.reshape(boxes, (-1, 5))[::-1]:
        left, top = max(0, round(x)), max(0, round(y))
        right = min(picture.width, round(x + width)) - 1
        bottom = min(picture.height, round(y + height)) - 1
        if left > right or top > bottom:
            continue
        pen.rectangle((left, top, right, bottom), outline=_COLOR, width=line)
        text = f"{score:.2f}"
        text_width, text_height = font.getbbox(text)[2:]
        top = top - text_height - 2 if top >= text_height + 2 else top
        pen.rectangle((left, top, left + text_width + 3, top + text_height + 2), fill=_COLOR)
        pen.text((left + 2, top), text, fill="black", font=font)
    return picture
