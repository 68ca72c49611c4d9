"""What the second stage sees of a box: it is stretched to one size, with its surroundings."""

import math

import numpy as np
from PIL import Image

from widemargin.readers.images.decoding import Size, read_image
from widemargin.vision.descriptors.hog_loops import cell_histograms, normalised_blocks
from widemargin.vision.detection import boxes
from widemargin.vision.detection.scanning import CLIP, ORIENTATIONS, slack_zeros, tints_of
from widemargin.vision.detection.scenes import Scene

LEVELS = 5  # of each colour channel, in a histogram
_RINGS = (0.35, 0.65, 0.95)  # of half the patch's side
COLORS = (len(_RINGS) + 1) * LEVELS**3
_CELL, _CELLS = 6, 64  # a cell's side, and how many cover the object
_CONTEXT = 1  # cells


def grid_for(objects: np.ndarray) -> Size:
    """Even numbers of cells, in the proportions of these boxes."""
    width = math.sqrt(_CELLS * np.clip(np.median(objects[:, 2] / objects[:, 3]), 1 / 4, 4))
    return 2 * (round(_CELLS / width / 2) + _CONTEXT), 2 * (round(width / 2) + _CONTEXT)


def cut(scene: Scene, found: np.ndarray, grid: Size) -> np.ndarray:
    """One array of images, from at least one box."""
    sides = found[:, 2:4] * np.divide(grid, np.subtract(grid, 2 * _CONTEXT))[::-1]
    size, wider = (grid[0] * _CELL, grid[1] * _CELL), boxes.around(boxes.centres(found), sides)
    return scene.cut(wider, size)


def layouts(patches: np.ndarray) -> np.ndarray:
    """Fine HOG blocks, coarse ones that tell dark on light from light on dark, and cells' tints."""
    count, rows, columns = len(patches), patches.shape[1] // _CELL, patches.shape[2] // _CELL
    grid, bins = (rows, columns), 2 * ORIENTATIONS
    signed = np.array([cell_histograms(read_image(x), grid, bins, True, True) for x in patches])
    fine = signed[..., :ORIENTATIONS] + signed[..., ORIENTATIONS:]
    coarse = signed[:, ::2] + signed[:, 1::2]
    tints = tints_of(np.atleast_3d(np.asarray(_strip(patches).reduce(_CELL)))).reshape(count, -1)
    return np.hstack([_blocks(fine), _blocks(coarse[:, :, ::2] + coarse[:, :, 1::2]), tints])


def layout_width(grid: Size) -> int:
    return layouts(np.zeros((1, grid[0] * _CELL, grid[1] * _CELL, 1), np.uint8)).shape[1]


def channels(patches: np.ndarray) -> np.ndarray:
    """Brightness and two colour differences, at every other pixel."""
    few = patches[:, ::2, ::2]
    return np.asarray(_strip(few).convert("YCbCr")).reshape(*few.shape[:3], 3)


def colors(patches: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The roots of histograms of rings about the centre. `cuts` part each channel into levels."""
    values = channels(patches)
    y, x = (np.linspace(-1, 1, side) for side in values.shape[1:3])
    rings = np.searchsorted(_RINGS, np.hypot(y[:, None], x))
    codes = np.arange(len(values))[:, None, None] * (len(_RINGS) + 1) + rings
    for channel, own in enumerate(cuts):
        codes = codes * LEVELS + np.searchsorted(own, np.arange(256))[values[..., channel]]
    counts = np.bincount(codes.ravel(), minlength=len(values) * COLORS)
    shares = counts.reshape(len(values), -1, LEVELS**3) / np.bincount(rings.ravel())[:, None]
    return np.sqrt(shares, dtype=np.float32).reshape(len(values), COLORS)


def _strip(patches: np.ndarray) -> Image.Image:
    return Image.fromarray(read_image(patches.reshape(-1, *patches.shape[2:])))


def _blocks(cells: np.ndarray) -> np.ndarray:
    """All the patches' at once, one below another. The blocks that straddle two are dropped."""
    count, rows, columns, bins = cells.shape
    strip = slack_zeros((count * rows + 1, columns, bins))
    strip[:-1] = cells.reshape(-1, columns, bins)
    blocks = normalised_blocks(strip, (2, 2), CLIP)
    return blocks.reshape(count, rows, -1)[:, :-1].reshape(count, -1)
