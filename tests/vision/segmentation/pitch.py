"""Patches and a frame from a made-up game of robot football."""

import numpy as np
from PIL import Image

COLORS = {"ball": (230, 120, 30), "floor": (40, 140, 50), "goal": (30, 60, 200)}
COLORS["sun"] = (240, 170, 70)
NAMES = np.array(list(COLORS))
TRUTH = np.arange(48).repeat(30).reshape(48, 30).T // 12  # four upright bands


def painted(codes, seed=0):
    pixels = np.array(list(COLORS.values()))[codes]
    noise = np.random.default_rng(seed).normal(0, 5, pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


FRAME = painted(TRUTH, seed=9)
PATCHES = [painted(np.full((20, 15 + code), code), code) for code in range(4)]


def write_patches(folder):
    for name, patch in zip(NAMES, PATCHES, strict=True):
        (folder / name).mkdir(parents=True)
        Image.fromarray(patch).save(folder / name / "patch.png")
    return folder
