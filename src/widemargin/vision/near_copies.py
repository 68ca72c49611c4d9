"""Images that show one picture: the same, saved again, resized, mirrored or slightly cropped.

Each image is shrunk to a grey thumbnail. Its nearest few, by their coarsest frequencies, are laid
over it with the shift and zoom that fit best (Lucas and Kanade, 1981). Two photographs of one kind
may then agree in outline, but only copies agree in their detail.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp
from scipy.fft import dctn
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.threads import parallel_map, spans

_SIDE = 32  # of a thumbnail

_FREQUENCIES = 4  # along each side
_NEIGHBOURS = (2, 12)  # of each image, within which the pairs are about `_PAIRS`
_PAIRS = 16_000
_TURNED_REACH = 0.7  # of the distance to the last upright neighbour, which few strangers are within
_PAIRS_AT_ONCE = 512
_BLUR = 0.7  # pixels
_MARGIN = 1 / 8  # of each side, which a crop may have taken
_STAGES = ((16, 3, 0.7), (32, 2, 0.9))  # a side, its rounds, and the least correlation of detail


def find_near_copies(
    images: Sequence[ImageSource], brightness: Brightness, threads: int
) -> np.ndarray | None:
    """A number for each image, which its copies share. None if there are no copies."""
    thumbnail = functools.partial(
        read_image, color=False, size=(_SIDE, _SIDE), brightness=brightness
    )
    pixels = np.array(parallel_map(thumbnail, images, threads))
    jobs = [
        (turned, pairs[part])
        for turned, pairs in _candidates(pixels, threads)
        for part in spans(len(pairs), _PAIRS_AT_ONCE)
    ]
    matched = parallel_map(lambda job: _matching(pixels, *job), jobs, threads)
    if not sum(map(len, matched)):
        return None
    ends = np.concatenate(matched).T
    links = sp.coo_matrix((np.ones(ends.shape[1]), ends), (len(pixels), len(pixels)))
    return np.asarray(connected_components(links, directed=False)[1])


def _candidates(pixels: np.ndarray, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The images in each of the eight orientations, with pairs of an upright one and one of those.

    A blank image has nothing to be recognised by.
    """
    images = np.flatnonzero(np.ptp(pixels, axis=(1, 2)))
    if len(images) < 2:
        return
    small = _shrunk(pixels[images], 8)
    tree = KDTree(_outlines(small))
    count = min(len(images), 1 + int(np.clip(_PAIRS // len(images), *_NEIGHBOURS)))
    reach, nearest = tree.query(tree.data, count, eps=1.0, workers=threads)
    pairs = np.sort(np.column_stack([images.repeat(count), images[nearest.ravel()]]))
    yield pixels, np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    for turned, own in zip(_turns(pixels), _turns(small), strict=True):
        distances, nearest = tree.query(_outlines(own), eps=1.0, workers=threads)
        is_near = (distances <= _TURNED_REACH * reach[:, -1]) & (images[nearest] != images)
        yield turned, np.column_stack([images[nearest], images])[is_near]


def _turns(pixels: np.ndarray) -> list[np.ndarray]:
    """Views of the seven other ways to mirror the images and turn them by right angles."""
    return [np.rot90(side, k, (1, 2)) for side in (pixels, pixels.mT) for k in range(4)][1:]


def _outlines(small: np.ndarray) -> np.ndarray:
    spectra = dctn(small, axes=(1, 2))[:, :_FREQUENCIES, :_FREQUENCIES]
    return _unit(spectra.reshape(len(small), -1)[:, 1:])


def _matching(pixels: np.ndarray, turned: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Those of the pairs that are copies."""
    warps = np.zeros((len(pairs), 2, 2), np.float32)  # down and across: a zoom and a shift
    warps[..., 0] = 1
    for side, rounds, least in _STAGES:
        first, second = _shrunk(pixels[pairs[:, 0]], side), _shrunk(turned[pairs[:, 1]], side)
        warps, likeness = _aligned(first, second, warps, rounds)
        pairs, warps = pairs[likeness >= least], warps[likeness >= least]
    return pairs


def _aligned(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The warps that lay the second images over the first, and the correlation of their slopes."""
    count, side, _ = first.shape
    inner = slice(round(_MARGIN * side), side - round(_MARGIN * side))
    grid = (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5
    places, middle = grid[inner], first[:, inner, inner]
    down, across = (slopes[:, inner, inner] * side for slopes in np.gradient(first, axis=(1, 2)))
    objective = [middle, down * places[:, None], down, across * places, across]
    design = np.stack(objective, axis=1).reshape(count, len(objective), len(places) ** 2)
    design -= design.mean(axis=2, keepdims=True)
    normal = (design @ design.mT).astype(np.float64)
    normal += (1e-6 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-6) * np.eye(
        len(objective)
    )
    inverse = np.linalg.inv(normal).astype(np.float32)

    def warped() -> np.ndarray:
        sources = (warps[..., :1] * places + warps[..., 1:]).clip(grid[0], grid[-1])
        shares = np.maximum(1 - side * np.abs(sources[..., None] - grid), 0)
        return shares[:, 0] @ second @ shares[:, 1].mT

    for _ in range(rounds):
        fit = (inverse @ (design @ warped().reshape(count, design.shape[2], 1)))[..., 0]
        step = (fit[:, 1:] / np.maximum(fit[:, :1], 0.1)).reshape(count, 2, 2)
        warps = warps - warps[..., :1] * step.clip(-_MARGIN, _MARGIN)
    return warps, np.vecdot(_detail(middle), _detail(warped()))


def _detail(images: np.ndarray) -> np.ndarray:
    slopes = np.concatenate([np.diff(images, axis=1), np.diff(images, axis=2).mT], axis=1)
    slopes -= slopes.mean(axis=2, keepdims=True)
    return _unit(slopes.reshape(len(images), slopes.shape[1] * slopes.shape[2]))


def _shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """Blurred too, or a shift of half a pixel would change a fine texture."""
    if side == _SIDE:
        return pixels.astype(np.float32)
    offsets = (np.arange(_SIDE) + 0.5) * side / _SIDE - (np.arange(side) + 0.5)[:, None]
    means = np.exp(-0.5 * (offsets / _BLUR) ** 2, dtype=np.float32)
    means /= means.sum(axis=1, keepdims=True)
    return means @ pixels @ means.T


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
