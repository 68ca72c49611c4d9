"""Pictures of a mask: its palette, an overlay on its image, and a legend."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Okabe and Ito's colours, which most people with colour blindness can tell apart.
_FIRST_COLORS = ("E69F00", "0072B2", "009E73", "CC79A7", "F0E442", "56B4E9", "D55E00")
_GOLDEN_TURN = 0.381966
_TINT = 0.55
_ROW, _SWATCH, _MARGIN, _FONT = 28, 20, 10, 16  # pixels
_LONGEST_LABEL = 80


def palette(count: int) -> np.ndarray:
    """(count, 3) bytes."""
    colors = [list(bytes.fromhex(color)) for color in _FIRST_COLORS[:count]]
    for n in range(count - len(colors)):
        hue, saturation, value = (
            0.75 + n * _GOLDEN_TURN,
            (0.9, 0.45)[n % 2],
            (0.6, 1, 0.35, 0.8, 0.5)[n % 5],
        )
        colors.append([round(255 * x) for x in colorsys.hsv_to_rgb(hue % 1, saturation, value)])
    return np.array(colors, np.uint8)


def mask_image(mask: np.ndarray, colors: np.ndarray) -> Image.Image:
    """Its pixels are the mask's numbers, and a viewer shows them in `colors`."""
    image = Image.fromarray(mask)
    image.putpalette(colors.tobytes())
    return image


def overlay_image(pixels: np.ndarray, mask: np.ndarray, colors: np.ndarray) -> Image.Image:
    """The picture in grey, so that the only colours are the labels'."""
    grey = Image.fromarray(pixels).convert("L").convert("RGB")
    return Image.blend(grey, mask_image(mask, colors).convert("RGB"), _TINT)


def legend_image(labels: Sequence[str], colors: np.ndarray) -> Image.Image:
    font = ImageFont.load_default(_FONT)
    texts = [f"{number}  {label[:_LONGEST_LABEL]}" for number, label in enumerate(labels)]
    width = _SWATCH + 3 * _MARGIN + round(max(map(font.getlength, texts)))
    image = Image.new("RGB", (width, _ROW * (len(texts) - 1) + _SWATCH + 2 * _MARGIN), "white")
    draw = ImageDraw.Draw(image)
    for row, (text, color) in enumerate(zip(texts, colors.tolist(), strict=True)):
        top = _MARGIN + row * _ROW
        draw.rectangle((_MARGIN, top, _MARGIN + _SWATCH, top + _SWATCH), tuple(color))
        draw.text((_SWATCH + 2 * _MARGIN, top), text, "black", font)
    return image
