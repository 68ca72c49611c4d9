"""Boxes, as rows of x, y, width, height and score: choosing among them, and drawing them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import maximum_filter

from widemargin.readers.images import ImageSource, read_image

_COLOR = (0, 255, 64)


def peaks(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The rows and columns of the scores above a threshold that no neighbour beats."""
    above = scores > threshold
    return np.nonzero(above & (scores == maximum_filter(scores, 3)) if above.any() else above)


def suppress(boxes: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Best first, each box that shares at most `overlap` of the smaller's area with a better one.

    Measuring by the smaller box also removes the parts of an object that has been found whole.
    """
    boxes, kept = boxes[np.argsort(-boxes[:, 4], kind="stable")], []
    while len(boxes) and len(kept) < most:
        best, boxes = boxes[0].copy(), boxes[1:]
        kept.append(best)
        ends = np.minimum(best[:2] + best[2:4], boxes[:, :2] + boxes[:, 2:4])
        shared = np.maximum(ends - np.maximum(best[:2], boxes[:, :2]), 0).prod(axis=1)
        smaller = np.minimum(best[2] * best[3], boxes[:, 2] * boxes[:, 3])
        boxes = boxes[shared / smaller <= overlap + 1e-9]
    return np.reshape(kept, (-1, 5))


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
