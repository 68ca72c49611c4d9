"""Histograms of visual words in a spatial pyramid (Lazebnik, Schmid and Ponce, 2006)."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.mixture.seeding import clusters
from widemargin.vision.descriptors.cells import MOST_PER_SIDE, Cells
from widemargin.vision.descriptors.encoders import TILE, Encoder
from widemargin.vision.descriptors.parameters import Root


@declared
class BagOfWords(Encoder):
    """Each image as counts of its descriptors' nearest words, in the cells of a pyramid.

    A row holds a histogram for each cell, coarsest level first, and sums to 1. The levels are
    weighted so that the intersection kernel of two rows is the pyramid match kernel: a match that
    is first found at a level counts half as much as one at the next finer level.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_sample_images
    >>> photos = [photo[::4, ::4] for photo in load_sample_images().images]
    >>> words = wm.vision.BagOfWords(20, levels=2)
    >>> words.fit_transform(photos).shape  # 1 + 4 cells of 20 words
    (2, 100)
    """

    n_words: Annotated[int, Bounds(at_least=1, at_most=1 << 16), "The vocabulary's size."] = 400
    _: KW_ONLY
    levels: Annotated[
        int,
        Bounds(at_least=1, at_most=MOST_PER_SIDE.bit_length()),
        "The grids are 1 x 1, 2 x 2, 4 x 4 and so on. 1 gives a plain bag of words.",
    ] = 3
    root: Root = False

    words_: np.ndarray = saved("words", "The centres that k-means found.", shape=(None, None))

    def _learn(self, values: np.ndarray, positions: np.ndarray, seed: int, threads: int) -> None:
        centre, random = values.mean(axis=0, dtype=np.float64), np.random.default_rng(seed)
        centred, weights = values - centre.astype(np.float32), np.ones(len(values), np.float32)
        self._use(clusters(centred, weights, self.n_words, random, threads)[1] + centre)

    def _use(self, words: np.ndarray) -> None:
        self.words_ = words.astype(np.float32)
        self._cells = Cells(tuple((2**level, 2**level) for level in range(self.levels)))
        by_level = 2.0 ** (np.maximum(np.arange(self.levels), 1) - self.levels)
        self._weights = np.repeat(by_level, self._cells.sizes)[:, None]
        # The nearest word has the largest x.w - |w|^2 / 2, also when both are measured from c.
        centre = self.words_.mean(axis=0, dtype=np.float64)
        offsets = self.words_ - centre
        self._columns = np.ascontiguousarray(offsets.T, np.float32)
        self._halves = (np.vecdot(offsets, offsets) / 2 + offsets @ centre).astype(np.float32)

    def _encode(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        bins = self._cells.piece_at(*positions.T) * len(self.words_)
        for tile in spans(len(values), TILE):
            checkpoint()
            scores = values[tile] @ self._columns
            scores -= self._halves
            bins[tile] += scores.argmax(axis=1)
        counts = np.bincount(bins, minlength=self._cells.pieces * len(self.words_))
        by_cell = self._cells.pooled(counts.reshape(self._cells.pieces, -1))
        shares = by_cell * (self._weights / max(1, len(values)))
        return np.sqrt(shares) if self.root else shares

    def _width(self) -> int:
        return self._cells.count * len(self.words_)

    @property
    def _descriptor_length(self) -> int:
        return self.words_.shape[1]

    def _restore(self, state: SavedState) -> None:
        state.require(len(self.words_) == self.n_words, "it does not have n_words words")
        self._use(self.words_)
