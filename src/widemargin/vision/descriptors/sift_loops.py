"""SIFT descriptors on a regular grid of one grey image.

Each pixel votes with its gradient's magnitude for the two nearest of 8 directions. A cell sums the
votes under a tent twice its own width, and a descriptor is 4 x 4 cells, weighted by a Gaussian at
their centres. It is scaled to unit length, clipped at 0.2 and scaled again; RootSIFT is the square
root of the clipped values over their sum.

The 8 directions are the lanes of one vector. Cells are computed once, on the coarsest lattice that
holds those of every descriptor, so overlapping descriptors share them.

Lowe (2004); the cell weights are from Vedaldi and Fulkerson's VLFeat; Arandjelovic and Zisserman,
"Three things everyone should know to improve object retrieval" (2012).
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import jit
from widemargin.vision.descriptors.angles import half_turns

DIRECTIONS, CELLS = 8, 4
LENGTH = CELLS * CELLS * DIRECTIONS
CLIP = 0.2

_VECTOR = 4 * DIRECTIONS  # bytes
_WHOLE = 4 * LENGTH
_FALL_OFF = np.exp(-((np.arange(CELLS) - (CELLS - 1) / 2) ** 2) / (2 * (CELLS / 2) ** 2))
_WINDOW = np.outer(_FALL_OFF, _FALL_OFF).astype(np.float32).ravel()


class Grid(NamedTuple):
    """Patches along one axis: as many as fit, centred; or one that sticks out at both ends."""

    first: int
    patches: int

    @classmethod
    def along(cls, pixels: int, cell: int, step: int) -> "Grid":
        room = pixels - CELLS * cell
        steps = max(0, room // step)
        return cls((room - steps * step) // 2, steps + 1)

    def centres(self, cell: int, step: int) -> np.ndarray:
        return self.first + CELLS * cell / 2 + step * np.arange(self.patches)


def describe_grid(
    grey: np.ndarray, cell: int, step: int, root: bool, min_contrast: float, out: np.ndarray
) -> None:
    """Fill `out`, which is float32 and has a row for each patch, in reading order."""
    down, across = (Grid.along(pixels, cell, step) for pixels in grey.shape)
    spacing = math.gcd(cell, step)
    shape = [((g.patches - 1) * step + (CELLS - 1) * cell) // spacing + 1 for g in (down, across)]
    cells = np.zeros((*shape, DIRECTIONS), np.float32)
    reach = cell // 2  # of a tent, beyond its cell's first pixel
    tent = 1 - np.abs(np.arange(2 * cell) - reach - (cell - 1) / 2) / cell

    height, width = grey.shape
    padded = np.zeros((height + 2, width + 2 + DIRECTIONS), np.float32)
    padded[1:-1, 1 : width + 1] = grey
    padded[1:-1, 0], padded[1:-1, width + 1] = grey[:, 0], grey[:, -1]
    padded[0], padded[-1] = padded[1], padded[-2]
    margin = CELLS * cell  # no tent reaches further outside the image
    votes = np.zeros((width + 2 * margin, DIRECTIONS), np.float32)
    polar = np.empty((2, width + DIRECTIONS), np.float32)
    weights = (tent / cell).astype(np.float32)
    _pool(padded, down.first - reach, across.first - reach, spacing, weights, polar, votes, cells)
    least = max(min_contrast, 1e-12) * float(_WINDOW.sum())
    _assemble(cells, step // spacing, cell // spacing, across.patches, root, least, _WINDOW, out)


@jit(inline=True)
def _gradients(padded: np.ndarray, y: int, width: int, polar: np.ndarray) -> None:
    """The magnitudes of one row, and the directions from 0 to 8, turning from x towards y."""
    stride = padded.shape[1]
    for x in range(0, width, DIRECTIONS):
        at = (y + 1) * stride + x + 1
        dx = simd.load(padded, at + 1, _VECTOR) - simd.load(padded, at - 1, _VECTOR)
        dy = simd.load(padded, at + stride, _VECTOR) - simd.load(padded, at - stride, _VECTOR)
        simd.store(polar, x, simd.sqrt(dx * dx + dy * dy) * 0.5)
        simd.store(polar, polar.shape[1] + x, half_turns(dx, dy, 2.0) * (DIRECTIONS / 2))


@jit
def _pool(
    padded: np.ndarray,
    top: int,
    left: int,
    spacing: int,
    tent: np.ndarray,
    polar: np.ndarray,
    votes: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Add each row's votes to the cells. The first cell's tent starts at pixel (`top`, `left`)."""
    rows, columns, _ = cells.shape
    width, taps = polar.shape[1] - DIRECTIONS, len(tent)
    margin = (len(votes) - width) // 2
    nothing = simd.zeros(votes, _VECTOR)
    directions = simd.lane_numbers(nothing)
    for y in range(len(padded) - 2):
        _gradients(padded, y, width, polar)
        for x in range(width):
            apart = simd.absolute(directions - simd.item(polar, polar.shape[1] + x))
            share = simd.maximum(simd.absolute(apart - 4) - 3, 0)
            simd.store(votes, (margin + x) * DIRECTIONS, share * simd.item(polar, x))
        first, last = max(0, (y - top - taps) // spacing + 1), min(rows - 1, (y - top) // spacing)
        for column in range(columns):
            start = (margin + left + column * spacing) * DIRECTIONS
            even = odd = nothing
            for tap in range(0, taps, 2):
                at = start + tap * DIRECTIONS
                even = simd.multiply_add(simd.load(votes, at, _VECTOR), simd.item(tent, tap), even)
                beside = simd.load(votes, at + DIRECTIONS, _VECTOR)
                odd = simd.multiply_add(beside, simd.item(tent, tap + 1), odd)
            for row in range(first, last + 1):
                at = (row * columns + column) * DIRECTIONS
                weight = simd.item(tent, y - top - row * spacing)
                so_far = simd.load(cells, at, _VECTOR)
                simd.store(cells, at, simd.multiply_add(even + odd, weight, so_far))


@jit
def _assemble(
    cells: np.ndarray,
    step: int,
    cell: int,
    across: int,
    root: bool,
    least: float,
    window: np.ndarray,
    out: np.ndarray,
) -> None:
    """`step` and `cell` count lattice points. Patches whose votes sum to under `least` are zero."""
    columns = cells.shape[1]
    for patch in range(len(out)):
        corner = patch // across * step * columns + patch % across * step
        for place in range(CELLS * CELLS):
            at = (corner + (place // CELLS * columns + place % CELLS) * cell) * DIRECTIONS
            weighted = simd.load(cells, at, _VECTOR) * simd.item(window, place)
            simd.store(out, patch * LENGTH + place * DIRECTIONS, weighted)
        values = simd.load(out, patch * LENGTH, _WHOLE)
        if simd.total(values) < least:
            values = simd.zeros(out, _WHOLE)
        else:
            values = simd.minimum(values, CLIP * math.sqrt(simd.total(values * values)))
            if root:
                values = simd.sqrt(values * (1 / simd.total(values)))
            else:
                values = values * (1 / math.sqrt(simd.total(values * values)))
        simd.store(out, patch * LENGTH, values)
