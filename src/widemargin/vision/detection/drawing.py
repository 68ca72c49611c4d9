"""Boxes drawn on their image."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from widemargin.readers.images.decoding import ImageSource, read_image

# Bright enough to stand out in a photograph, and to carry black text.
_COLORS = ("#00ff40", "#ffb000", "#40d0ff", "#ff80e0", "#ffff40", "#ff7060", "#b0a0ff", "#ffffff")


def draw_boxes(
    image: ImageSource,
    boxes: np.ndarray,
    texts: Sequence[str],
    colors: Sequence[int],
    line: int = 0,
) -> Image.Image:
    """An RGB copy of the image, with each box and its text. The first are drawn on top."""
    picture = Image.fromarray(read_image(image, color=True))
    pen, line = ImageDraw.Draw(picture), line or max(1, round(max(picture.size) / 400))
    font = ImageFont.load_default(8 + 3 * line)
    for (x, y, width, height), text, number in [*zip(boxes, texts, colors, strict=True)][::-1]:
        color = _COLORS[number % len(_COLORS)]
        left, top = max(0, round(x)), max(0, round(y))
        right = min(picture.width, round(x + width)) - 1
        bottom = min(picture.height, round(y + height)) - 1
        if left > right or top > bottom:
            continue
        pen.rectangle((left, top, right, bottom), outline=color, width=line)
        if not text:
            continue
        text_width, text_height = font.getbbox(text)[2:]
        top = top - text_height - 2 if top >= text_height + 2 else top
        pen.rectangle((left, top, left + text_width + 3, top + text_height + 2), fill=color)
        pen.text((left + 2, top), text, fill="black", font=font)
    return picture
