"""What each pixel is described by: filters of a Gaussian pyramid, read off at any points.

Level k of the pyramid has every 2^k-th pixel, so wide filters cost next to nothing. At each level,
each colour channel gives its value, its slope and its two curvatures. Their sizes, averaged over a
wider area, describe texture. At the coarse levels, signed derivatives give the layout: what lies
above, below and beside. These definitions are part of the model format.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

BYTES_PER_PIXEL = 400  # at the peak of `texture_maps`
CONTEXT_LEVEL = 2  # at which the first pass is read
# How many of `texture_maps` a pass sees. The first has them without or with the layout. The second
# has the fine ones: given the wide ones too, it learns the first one's mistakes.
FIRST_WIDTHS, FINE_WIDTH = (135, 195), 51

_LEVELS = 5
_POOLED_LEVELS, _POOLINGS = 3, (2, 4)  # the finest levels, each averaged so many levels up
_CONTEXT_LEVELS = 5
_OPPONENTS = np.array([[1, 1, 1], [2, -2, 0], [1, 1, -2]], np.float32) / 3
_FLOOR = 0.01  # of a probability, before its logarithm


class Maps(NamedTuple):
    """`values` is (height, width, features), with a cell at every 2^level-th pixel."""

    level: int
    values: np.ndarray


def texture_maps(pixels: np.ndarray) -> list[Maps]:
    """Of RGB bytes."""
    planes = np.tensordot(_OPPONENTS, pixels, (1, 2))
    found: dict[int, list[np.ndarray]] = {0: [planes]}
    layout: dict[int, list[np.ndarray]] = {}
    for level in range(_LEVELS):
        planes = _blurred(planes) if level == 0 else _halved(planes)
        down, across, bends, twist = _derivatives(planes)
        slope = np.sqrt(down**2 + across**2)
        mean, half = (bends[0] + bends[1]) / 2, (bends[0] - bends[1]) / 2
        radius = np.sqrt(half**2 + twist**2)
        shape = np.concatenate([slope, mean + radius, mean - radius])
        found.setdefault(level, []).extend([planes, _compressed(shape)])
        if level >= _POOLED_LEVELS:
            layout.setdefault(level, []).extend([down, across, *bends])
            continue
        # The doubled angle makes the two sides of a line add up.
        turns = np.array([down[0] ** 2 - across[0] ** 2, 2 * down[0] * across[0]]) / (slope[0] + 1)
        pooled = np.concatenate([slope, shape[3:6].clip(0), -shape[6:].clip(None, 0), turns])
        for step in range(1, _POOLINGS[-1] + 1):
            pooled = _halved(pooled)
            if step in _POOLINGS:
                sizes, turns = np.log(pooled[:-2] + 0.1), pooled[-2:] / (pooled[0] + 1)
                coherence = np.linalg.norm(turns, axis=0, keepdims=True)
                found.setdefault(level + step, []).extend([sizes, turns, coherence])
                if level < _POOLED_LEVELS - 1 and level + step >= _POOLED_LEVELS:
                    down, across, bends, _ = _derivatives(np.concatenate([sizes[:1], turns]))
                    layout.setdefault(level + step, []).extend([down, across, *bends])
    return [_stacked(level, each[level]) for each in (found, layout) for level in sorted(each)]


def leading(maps: list[Maps], width: int) -> list[Maps]:
    """Those that have the first so many features."""
    ends = np.cumsum([each.values.shape[2] for each in maps]).tolist()
    return maps[: ends.index(width) + 1]


def context_maps(probabilities: np.ndarray) -> list[Maps]:
    """How much of each class is near, and on which side. The input is at `CONTEXT_LEVEL`."""
    planes, found = np.moveaxis(probabilities, -1, 0), []
    for step in range(_CONTEXT_LEVELS):
        planes = _halved(planes) if step else _blurred(planes)
        logs = np.log(planes + np.float32(_FLOOR))
        sides = _derivatives(logs)[:2] if step % 2 else ()
        found.append(_stacked(CONTEXT_LEVEL + step, [logs, *sides]))
    return found


def second_width(classes: int) -> int:
    return FINE_WIDTH + classes * (_CONTEXT_LEVELS + 2 * (_CONTEXT_LEVELS // 2))


def read_at(maps: list[Maps], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(points, features), by bilinear interpolation. Points are in pixels of level 0."""
    out = np.empty((len(rows), sum(each.values.shape[2] for each in maps)), np.float32)
    starts, first = np.arange(0, 4 * len(rows) + 1, 4, dtype=np.int32), 0
    for level, values in maps:
        height, width, count = values.shape
        (above, below), (up, down) = _neighbours(rows / 2**level, height)
        (before, after), (left, right) = _neighbours(columns / 2**level, width)
        above, below = above * width, below * width
        cells = np.column_stack([above + before, above + after, below + before, below + after])
        shares = np.column_stack([up * left, up * right, down * left, down * right])
        weights = sp.csr_array((shares.ravel(), cells.ravel(), starts), (len(rows), height * width))
        out[:, first : first + count] = weights @ values.reshape(-1, count)
        first += count
    return out


def _neighbours(
    places: np.ndarray, size: int
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    places = places.astype(np.float32).clip(0, size - 1)
    whole = np.floor(places)
    lower, share = whole.astype(np.int32), places - whole
    return (lower, np.minimum(lower + 1, size - 1)), (1 - share, share)


def _stacked(level: int, planes: list[np.ndarray]) -> Maps:
    return Maps(level, np.ascontiguousarray(np.moveaxis(np.concatenate(planes), 0, -1)))


def _padded(planes: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(planes, ((0, 0), (margin, margin), (margin, margin)), "symmetric")


def _blurred(planes: np.ndarray) -> np.ndarray:
    p = _padded(planes, 1)
    p = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    return (p[..., :-2] + 2 * p[..., 1:-1] + p[..., 2:]) / 16


def _halved(planes: np.ndarray) -> np.ndarray:
    """Burt and Adelson's five taps, at every other cell."""
    p = _padded(planes, 2)
    for _ in range(2):
        p = (p[:, :-4:2] + p[:, 4::2] + 4 * (p[:, 1:-3:2] + p[:, 3:-1:2]) + 6 * p[:, 2:-2:2]).mT
    return np.ascontiguousarray(p / 256)


def _derivatives(
    planes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The slopes down and across, the second derivatives along those, and the mixed one."""
    p = _padded(planes, 1)
    down, across, twice = p[:, 2:] - p[:, :-2], p[:, 1:-1, 2:] - p[:, 1:-1, :-2], 2 * planes
    bends = p[:, 2:, 1:-1] + p[:, :-2, 1:-1] - twice, p[:, 1:-1, 2:] + p[:, 1:-1, :-2] - twice
    return down[..., 1:-1] / 2, across / 2, bends, (down[..., 2:] - down[..., :-2]) / 4


def _compressed(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(values)), values)
