"""Learn five colours from patches of one frame, and label every pixel of another."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch, Rectangle
from PIL import Image, ImageDraw

import widemargin as wm

random = np.random.default_rng(0)
colors = {
    "ball": (225, 110, 30),
    "goal": (50, 80, 190),
    "grass": (60, 135, 70),
    "line": (225, 228, 220),
    "wall": (140, 125, 125),
}


def frame(ball, goal):
    """A pitch under uneven light, with a camera's noise, and each pixel's place in `colors`."""
    truth = Image.new("L", (120, 90), 2)
    pen = ImageDraw.Draw(truth)
    pen.rectangle((0, 0, 120, 28), fill=4)
    pen.rectangle((goal, 8, goal + 44, 34), fill=1)
    pen.line((0, 56, 120, 46), fill=3, width=7)
    pen.ellipse((ball, 60, ball + 22, 82), fill=0)
    light = 0.85 + 0.15 * np.sin(np.arange(120) / 7 + ball)[:, None]
    pixels = np.array(list(colors.values()))[truth] * light + random.normal(0, 6, (90, 120, 3))
    return pixels.clip(0, 255).astype(np.uint8), np.asarray(truth)


(first, _), (second, truth) = frame(ball=15, goal=65), frame(ball=80, goal=15)
boxes = [(19, 64, 15, 15), (69, 14, 36, 14), (60, 64, 44, 14), (44, 50, 30, 4), (8, 8, 44, 14)]
patches = [first[y : y + height, x : x + width] for x, y, width, height in boxes]

model = wm.vision.PixelClassifier("gaussian", priors="uniform").fit(patches, list(colors))
mask = model.segment(second)

figure, axes = plt.subplots(1, 3, figsize=(10, 2.5), layout="constrained")
panels = {
    "Training patches": first,
    "A new frame": second,
    f"Its labels: {np.mean(mask == truth):.1%} right": model.colors_[mask],
}
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    ax.imshow(image, interpolation="nearest")
    ax.set(title=title, xticks=[], yticks=[])
for x, y, width, height in boxes:
    axes[0].add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, color="yellow"))
keys = [Patch(color=color / 255) for color in model.colors_]
figure.legend(keys, model.actions_, loc="outside right center")
plt.show()
