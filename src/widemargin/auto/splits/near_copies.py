"""Images that show one picture: the same, saved again, resized or slightly cropped.

Each image is shrunk to a grey thumbnail. Its nearest few, by their coarsest frequencies, are laid
over it with the shift and zoom that fit best (Lucas and Kanade, 1981). Two photographs of one kind
may then agree in outline, but only copies agree in their detail.
"""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.fft import dctn
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from widemargin.readers.brightness import Brightness
from widemargin.readers.images import ImageSource, read_image
from widemargin.runtime.threads import parallel_map, spans

_SIDE = 32  # of a thumbnail

_FREQUENCIES = 4  # along each side
_NEIGHBOURS = (2, 12)  # of each image, within which the pairs are about `_PAIRS`
_PAIRS = 16_000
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
    pairs = _candidates(pixels, threads)
    matched = parallel_map(
        lambda part: _matching(pixels, pairs[part]), spans(len(pairs), _PAIRS_AT_ONCE), threads
    )
    if not sum(map(len, matched)):
        return None
    ends = np.concatenate(matched).T
    links = sp.coo_matrix((np.ones(ends.shape[1]), ends), (len(pixels), len(pixels)))
    return np.asarray(connected_components(links, directed=False)[1])


def _candidates(pixels: np.ndarray, threads: int) -> np.ndarray:
    """Pairs of images, each once. A blank image has nothing to be recognised by."""
    images = np.flatnonzero(np.ptp(pixels, axis=(1, 2)))
    if len(images) < 2:
        return np.empty((0, 2), np.intp)
    spectra = dctn(_shrunk(pixels[images], 8), axes=(1, 2))[:, :_FREQUENCIES, :_FREQUENCIES]
    outlines = _unit(spectra.reshape(len(images), -1)[:, 1:])
    count = min(len(images), 1 + int(np.clip(_PAIRS // len(images), *_NEIGHBOURS)))
    nearest = KDTree(outlines).query(outlines, count, eps=1.0, workers=threads)[1]
    pairs = np.sort(np.column_stack([images.repeat(count), images[nearest.ravel()]]))
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def _matching(pixels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Those of the pairs that are copies."""
    warps = np.zeros((len(pairs), 2, 2), np.float32)  # down and across: a zoom and a shift
    warps[..., 0] = 1
    for side, rounds, least in _STAGES:
        first, second = (_shrunk(pixels[images], side) for images in pairs.T)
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
    terms = [middle, down * places[:, None], down, across * places, across]
    design = np.stack(terms, axis=1).reshape(count, len(terms), len(places) ** 2)
    design -= design.mean(axis=2, keepdims=True)
    normal = (design @ design.mT).astype(np.float64)
    normal += (1e-6 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-6) * np.eye(len(terms))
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
