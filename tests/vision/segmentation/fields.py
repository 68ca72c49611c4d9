"""Made-up fields. Soil is brown, and two plants share their greens but differ in their leaves."""

from pathlib import Path

import numpy as np
from PIL import Image

NAMES = ["soil", "crop", "weed"]
PAINTS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)
QUICK = {"n_samples": 3000}


def field(seed, by_color=False, shape=(48, 64)):
    """An image and its classes. `by_color` gives the weed a colour of its own."""
    random, (y, x) = np.random.default_rng(seed), np.indices(shape)
    mask = np.zeros(shape, np.uint8)
    for code, left in zip((1, 2), random.permutation([0.25, 0.75]), strict=True):
        centre = np.array([random.uniform(0.3, 0.7), left + random.uniform(-0.05, 0.05)]) * shape
        mask[np.hypot(y - centre[0], x - centre[1]) < shape[1] * (0.22 - 0.02 * code)] = code
    colors = np.array([(120, 80, 50), (60, 150, 60), (70, 90, 200) if by_color else (60, 150, 60)])
    leaves = np.choose(mask, [0, y // 2 % 2 - 0.5, x // 2 % 2 - 0.5]) * 50
    pixels = colors[mask] + leaves[..., None] + random.normal(0, 6, (*shape, 3))
    return pixels.clip(0, 255).astype(np.uint8), mask


def fields(count, start=0, **options):
    images, masks = zip(*(field(start + n, **options) for n in range(count)), strict=True)
    return list(images), list(masks)


def write(folder, images, masks, image="images/{}.png", mask="masks/{}.png"):
    """A mask is an array or a Pillow image."""
    for number, pair in enumerate(zip(images, masks, strict=True)):
        for pattern, each in zip((image, mask), pair, strict=True):
            path = Path(folder, pattern.format(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            (each if isinstance(each, Image.Image) else Image.fromarray(each)).save(path)


def indexed(mask, palette=PAINTS):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image
