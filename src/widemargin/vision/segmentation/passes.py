"""Perceptrons that label pixels in one or two passes over an image.

The first sees all the filters. The second sees the fine ones, and how much of each class the first
has found nearby, which Tu and Bai call auto-context.
"""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.special import softmax

from widemargin.models.perceptron import MLPClassifier
from widemargin.runtime.memory import require_memory
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.vision.segmentation import filters
from widemargin.vision.segmentation.filters import CONTEXT_LEVEL, FINE_WIDTH, Maps

_HIDDEN = (64, 32)
_BATCH, _FEWEST_STEPS = 256, 200
_SCHEDULE = ((2e-3, 4), (4e-4, 1), (1e-4, 1))  # a learning rate, and its epochs
_PENALTY = 0.3
_NEVER = 1e30  # in place of the size of an absent class, which then never wins
_TILE = 8192  # pixels


def fit_pass(X: np.ndarray, codes: np.ndarray, count: int, seed: int) -> MLPClassifier:
    """For `count` classes, as if each were as common as any other. X is overwritten."""
    centre, spread = X.mean(axis=0, dtype=np.float64).astype(np.float32), X.std(axis=0)
    spread = np.where(spread > 1e-3, spread, np.inf)  # as the colour of grey images
    X -= centre
    X /= spread
    sizes = np.bincount(codes, minlength=count)
    if len(absent := np.flatnonzero(sizes == 0)):  # a row keeps the place of each
        X, codes = np.pad(X, ((0, len(absent)), (0, 0))), np.append(codes, absent)
    repeats = math.ceil(_FEWEST_STEPS / math.ceil(len(X) / _BATCH) / _SCHEDULE[0][1])
    network = MLPClassifier(_HIDDEN, alpha=_PENALTY, batch_size=_BATCH, random_state=seed, n_jobs=1)
    network.set_params(warm_start=True, n_iter_no_change=math.inf)
    with muted():
        for rate, epochs in _SCHEDULE:
            network.set_params(learning_rate_init=rate, max_iter=epochs * repeats).fit(X, codes)
    network.coefs_[0] /= spread[:, None]
    network.intercepts_[0] -= centre @ network.coefs_[0]
    shifts = np.log(np.where(sizes, sizes, _NEVER), dtype=np.float32)
    network.intercepts_[-1] -= shifts if count > 2 else shifts[1] - shifts[0]
    return network


def shrunk(pixels: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return pixels
    size = tuple(max(1, round(side * scale)) for side in pixels.shape[1::-1])
    return np.asarray(Image.fromarray(pixels).resize((size[0], size[1]), Image.Resampling.BILINEAR))


def moved(places: np.ndarray, before: int, after: int) -> np.ndarray:
    """Rows or columns, after that side of their image has changed its length."""
    return (places + 0.5) * (after / before) - 0.5


def texture_of(small: np.ndarray) -> list[Maps]:
    height, width = small.shape[:2]
    what = f"Filtering an image of {width:,} x {height:,} pixels"
    require_memory(filters.BYTES_PER_PIXEL * height * width, what, "Cut it into smaller ones")
    return filters.texture_maps(small)


def context_of(
    texture: list[Maps], first: MLPClassifier, shares: np.ndarray, threads: int = 1
) -> list[Maps]:
    """`shares` are those of the classes' pixels in training."""
    logs = _on_grid(texture, first, CONTEXT_LEVEL, threads) + np.log(shares, dtype=np.float32) / 2
    return filters.context_maps(softmax(logs, axis=2))


def log_likelihoods(
    small: np.ndarray, networks: Sequence[MLPClassifier], shares: np.ndarray, threads: int
) -> np.ndarray:
    """(height, width, classes), up to a term for each pixel."""
    with single_threaded_blas():
        maps = texture_of(small)
        if len(networks) > 1:
            maps = filters.leading(maps, FINE_WIDTH) + context_of(
                maps, networks[0], shares, threads
            )
        return _on_grid(maps, networks[-1], 0, threads)


def _on_grid(maps: list[Maps], network: MLPClassifier, level: int, threads: int) -> np.ndarray:
    height, width = (math.ceil(side / 2**level) for side in maps[0].values.shape[:2])
    maps = filters.leading(maps, network.n_features_in_)
    out = np.empty((height * width, len(network.classes_)), np.float32)

    def fill(part: slice) -> None:
        rows, columns = np.divmod(np.arange(part.start, part.stop), width)
        out[part] = network._logits(filters.read_at(maps, rows << level, columns << level))

    parallel_map(fill, spans(len(out), _TILE), threads)
    return out.reshape(height, width, -1)
