"""Histograms of oriented gradients: the votes, and the normalisation of blocks.

A pixel's gradient is the difference of its two neighbours on each axis, with the border repeated;
in colour, that of the channel where it is longest. Its length is shared between the two nearest
orientations and the four nearest cell centres, in proportion to nearness. Bin k of n is centred on
(k + 1/2) / n of a half turn, or of a whole turn if signed, from the x axis towards the y axis.
Past the outermost centres the border cells take the whole vote, so the votes add up to the lengths.

Those eight shares are one vector, so a vote is one multiply-add. A band of rows between two rows of
centres keeps a slot of eight sums for each pair of columns and each pair of bins.

Dalal and Triggs, "Histograms of oriented gradients for human detection", CVPR 2005.
"""

import math
from typing import Any

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import jit
from widemargin.vision.descriptors.angles import half_turns

LANES = 8
BYTES = 4 * LANES

_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
_ROOT_LEVELS = np.sqrt(_LEVELS)
# A slot's lane is 4 * (upper bin) + 2 * (lower cell) + (right cell).
_SIDES = np.array([lane >> bit & 1 for bit in range(3) for lane in range(LANES)], np.float32)
_ROUNDER = 2.0**23  # adding it to a float32 drops the fraction
_FLOOR = 1e-6  # under a block's squared length, so that a flat block is zero


def cell_histograms(
    pixels: np.ndarray,
    grid: tuple[int, int],
    bins: int,
    signed: bool,
    root: bool,
    margin: tuple[int, int] = (0, 0),
    cell_size: int | None = None,
) -> np.ndarray:
    """Histograms of `read_image`'s pixels, cut into a grid of equal cells: rows x columns x bins.

    `root` takes the pixels' square roots first. `margin` adds rows and columns of empty cells on
    every side. With `cell_size`, cells have that side instead of being stretched over the image.
    """
    height, width = pixels.shape[:2]
    channels, (rows, columns) = pixels.size // (height * width), grid
    shape = rows + 2 * margin[0], columns + 2 * margin[1], bins
    cells = np.zeros(math.prod(shape) + LANES, np.float32)
    stride = width + 2 * LANES
    _vote(
        pixels.reshape(-1),
        (height, width, channels, rows, columns, int(bins)),
        (1 / cell_size, 1 / cell_size) if cell_size else (rows / height, columns / width),
        _ROOT_LEVELS if root else _LEVELS,
        2.0 if signed else 1.0,
        _SIDES,
        np.zeros((3 * channels + 3 + LANES) * stride, np.float32),
        np.empty(width, np.int64),
        np.zeros(columns * (bins + 1) * LANES, np.float32),
        cells[(margin[0] * shape[1] + margin[1]) * bins :],
        int(shape[1] * bins),
    )
    return cells[:-LANES].reshape(shape)


def normalised_blocks(cells: np.ndarray, side: tuple[int, int], clip: float) -> np.ndarray:
    """Each block of cells at unit length, clipped, and at unit length again.

    `cells` must come from `cell_histograms`. The result is block rows x block columns x values.
    """
    rows, columns, bins = cells.shape
    shape = rows - side[0] + 1, columns - side[1] + 1, side[0] * side[1] * bins
    blocks = np.empty(math.prod(shape) + LANES, np.float32)
    sizes = (shape[0], shape[1], int(side[0]), int(side[1] * bins), columns * bins, bins)
    _normalise(with_slack(cells), sizes, float(clip), blocks)
    blocks[-LANES:] = 0
    return blocks[:-LANES].reshape(shape)


def with_slack(result: np.ndarray) -> np.ndarray:
    """The flat memory of a result of this module, whose last vector may be loaded whole."""
    memory = result.base
    assert isinstance(memory, np.ndarray)
    assert memory.size == result.size + LANES
    return memory


@jit(inline=True)
def _place(index: int, density: float, cells: int) -> tuple[int, float]:
    """The last cell whose centre is not past this pixel, and the next cell's share of the vote."""
    position = (index + 0.5) * density - 0.5
    position = 0.0 if position < 0 else cells - 1.0 if position > cells - 1 else position
    return int(position), position - int(position)


@jit(inline=True)
def _shares(side: Any, share: Any) -> Any:
    """`share` in the lanes where `side` is 1, and the rest of 1 in the others."""
    return simd.multiply_add(side * 2 - 1, share, 1 - side)


@jit
def _vote(
    pixels: np.ndarray,
    sizes: tuple[int, ...],
    cells_per_pixel: tuple[float, float],
    levels: np.ndarray,
    period: float,
    sides: np.ndarray,
    work: np.ndarray,
    first_slots: np.ndarray,
    slots: np.ndarray,
    cells: np.ndarray,
    row_length: int,
) -> None:
    """`work` holds three recent rows of each channel, a row's votes, and the columns' shares."""
    height, width, channels, rows, columns, bins = sizes
    stride = width + 2 * LANES
    votes = 3 * channels * stride
    column_shares = votes + 3 * stride
    for x in range(width):
        column, share = _place(x, cells_per_pixel[1], columns)
        first_slots[x] = column * (bins + 1) * LANES
        simd.store(work, column_shares + x * LANES, _shares(simd.load(sides, 0, BYTES), share))
    upper_bin = simd.load(sides, 2 * LANES, BYTES)
    for y in range(-1, height):
        if y + 1 < height:
            _unpack_row(pixels, y + 1, width, channels, levels, work)
        if y < 0:
            continue
        _row_votes(work, y, sizes, period)
        row, share = _place(y, cells_per_pixel[0], rows)
        row_shares = _shares(simd.load(sides, LANES, BYTES), share)
        slope, base = (upper_bin * 2 - 1) * row_shares, (1 - upper_bin) * row_shares
        for phase in range(4):  # neighbours often share a slot, and would wait for each other
            for x in range(phase, width, 4):
                at = simd.item(first_slots, x) + int(simd.item(work, votes + x)) * LANES
                vote = simd.multiply_add(slope, simd.item(work, votes + stride + x), base)
                vote = vote * simd.item(work, votes + 2 * stride + x)
                across = simd.load(work, column_shares + x * LANES, BYTES)
                simd.store(slots, at, simd.multiply_add(vote, across, simd.load(slots, at, BYTES)))
        if y + 1 == height or _place(y + 1, cells_per_pixel[0], rows)[0] != row:
            below = row + 1 if row + 1 < rows else row
            _empty_slots(slots, columns, bins, cells, row * row_length, below * row_length)


@jit(inline=True)
def _unpack_row(
    pixels: np.ndarray, y: int, width: int, channels: int, levels: np.ndarray, work: np.ndarray
) -> None:
    for channel in range(channels):
        line = (3 * channel + y % 3) * (width + 2 * LANES) + 1
        first = y * width * channels + channel
        for x in range(width):
            work[np.uint64(line + x)] = levels[simd.item(pixels, first + x * channels)]
        work[line - 1], work[line + width] = work[line], work[line + width - 1]


@jit(inline=True)
def _row_votes(work: np.ndarray, y: int, sizes: tuple[int, ...], period: float) -> None:
    """For each pixel: the bin centre just past its angle, that bin's share, and its length."""
    height, width, channels, _, _, bins = sizes
    stride = width + 2 * LANES
    votes = 3 * channels * stride
    above = (y - 1 if y else y) % 3 * stride + 1
    below = (y + 1 if y + 1 < height else y) % 3 * stride + 1
    here = y % 3 * stride + 1
    for x in range(0, width, LANES):
        dx = dy = longest = simd.zeros(work, BYTES)
        for channel in range(channels):
            at = 3 * channel * stride + x
            across = simd.load(work, at + here + 1, BYTES) - simd.load(work, at + here - 1, BYTES)
            down = simd.load(work, at + below, BYTES) - simd.load(work, at + above, BYTES)
            square = across * across + down * down
            # Rounding must not decide between channels that tie.
            to_beat = longest * 1.0001
            dx = simd.if_less(to_beat, square, across, dx)
            dy = simd.if_less(to_beat, square, down, dy)
            longest = simd.if_less(to_beat, square, square, longest)
        position = half_turns(dx, dy, period) * (bins / period)
        nearest = (position + _ROUNDER) - _ROUNDER
        simd.store(work, votes + x, nearest)
        simd.store(work, votes + stride + x, position - nearest + 0.5)
        simd.store(work, votes + 2 * stride + x, simd.sqrt(longest))


@jit(inline=True)
def _empty_slots(
    slots: np.ndarray, columns: int, bins: int, cells: np.ndarray, above: int, below: int
) -> None:
    """Move a band's sums into the two rows of cells that start at `above` and `below`."""
    for column in range(columns):
        first = column * (bins + 1) * LANES
        last = first + bins * LANES
        around = simd.load(slots, first, BYTES) + simd.load(slots, last, BYTES)  # a circle
        simd.store(slots, first, around)
        simd.store(slots, last, around)
        left = column * bins
        right = left + bins if column + 1 < columns else left
        for k in range(bins):
            at = first + k * LANES + 4  # a bin is the upper one of a slot, and the next one's lower
            for lane, cell in enumerate((above + left, above + right, below + left, below + right)):
                both = simd.item(slots, at + lane) + simd.item(slots, at + lane + 4)
                cells[np.uint64(cell + k)] += both
        for at in range(first, last + 1, LANES):
            simd.store(slots, at, simd.zeros(slots, BYTES))


@jit(inline=True)
def _squared_length(
    cells: np.ndarray, first: int, sizes: tuple[int, ...], scale: float, clip: float
) -> float:
    _, _, height, run, row_length, _ = sizes
    squares = simd.zeros(cells, BYTES)
    for row in range(height):
        for k in range(0, run, LANES):
            values = simd.minimum(
                simd.load(cells, first + row * row_length + k, BYTES) * scale, clip
            )
            values = simd.if_less(simd.lane_numbers(values), run - k, values, 0)
            squares = simd.multiply_add(values, values, squares)
    return simd.total(squares) + _FLOOR


@jit
def _normalise(cells: np.ndarray, sizes: tuple[int, ...], clip: float, blocks: np.ndarray) -> None:
    """A block is `height` runs of `run` values. A store past a run is overwritten by the next."""
    rows, columns, height, run, row_length, bins = sizes
    at = 0
    for top in range(rows):
        for left in range(columns):
            first = top * row_length + left * bins
            scale = 1 / math.sqrt(_squared_length(cells, first, sizes, 1.0, math.inf))
            again = 1 / math.sqrt(_squared_length(cells, first, sizes, scale, clip))
            for row in range(height):
                for k in range(0, run, LANES):
                    values = simd.load(cells, first + row * row_length + k, BYTES)
                    simd.store(blocks, at + k, simd.minimum(values * scale, clip) * again)
                at += run
