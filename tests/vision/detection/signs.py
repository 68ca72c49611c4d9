"""A made-up object to detect: a dark arrow sign, 24 x 36, among lines and rings."""

import numpy as np
from PIL import Image, ImageDraw


def clutter(height, width, seed):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(150, 170, (height, width), np.uint8))
    pen = ImageDraw.Draw(image)
    for _ in range(height * width // 500):
        x, y, a, b = random.integers(0, [width, height, 30, 30]).tolist()
        pen.line((x, y, x + a - 15, y + b - 15), fill=60, width=2)
        pen.ellipse((x - a, y - b, x, y), outline=220)
    return image


def add_sign(image, x, y, width, flipped=False):
    corners = np.array([(3, 9), (18, 9), (18, 2), (33, 12), (18, 22), (18, 15), (3, 15)], float)
    if flipped:
        corners[:, 0] = 35 - corners[:, 0]
    ImageDraw.Draw(image).polygon((corners * width / 36 + (x, y)).ravel().tolist(), fill=10)
    return image


def crops_and_backgrounds():
    crops = [add_sign(clutter(24, 36, k), k % 3 - 1, k // 3 % 3 - 1, 36) for k in range(18)]
    backgrounds = [clutter(70, 90, 100 + k) for k in range(4)]
    return [*map(np.asarray, crops + backgrounds)], ["sign"] * 18 + ["background"] * 4


# x, y and width: as in training; larger; smaller, so enlarged; across the border.
SIGNS = [(20, 10, 36), (80, 40, 62), (30, 75, 28), (-6, 45, 36)]
_scene = clutter(110, 160, 999)
for _sign in SIGNS:
    add_sign(_scene, *_sign)
SCENE = np.asarray(_scene)
