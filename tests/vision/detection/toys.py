"""Made-up scenes: red balls among blue ones, which are no objects, and bars that lie or stand."""

import numpy as np
from PIL import ImageDraw

from tests.vision.detection.signs import clutter
from widemargin.vision import Annotation

RED, BLUE = (200, 60, 60), (60, 60, 200)
_THINGS = [("ball", 28, 28, RED), (None, 28, 28, BLUE), ("bar", 38, 14, 0), ("bar", 14, 38, 0)]


def toy_scene(seed):
    random = np.random.default_rng(seed)
    image, boxes, labels = clutter(70, 200, seed).convert("RGB"), [], []
    pen = ImageDraw.Draw(image)
    for slot, (label, *sides, color) in zip(random.permutation(4), _THINGS, strict=True):
        width, height = np.rint(np.multiply(sides, random.uniform(0.8, 1.2))).tolist()
        x, y = 50 * slot + random.integers(50 - width), random.integers(70 - height)
        (pen.ellipse if color else pen.rectangle)((x, y, x + width - 1, y + height - 1), color)
        if label:
            boxes.append((x, y, width, height))
            labels.append(label)
    return np.asarray(image), Annotation(boxes, labels)


def toy_scenes(seeds):
    return tuple(map(list, zip(*map(toy_scene, seeds), strict=True)))
