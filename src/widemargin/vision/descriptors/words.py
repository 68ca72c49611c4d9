"""Histograms of visual words in a spatial pyramid (Lazebnik, Schmid and Ponce, 2006)."""

from typing import Any

import numpy as np

from widemargin.protocol.parameters import check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.mixture.seeding import clusters
from widemargin.vision.descriptors.cells import MOST_PER_SIDE, Cells
from widemargin.vision.descriptors.encoders import TILE, Encoder
from widemargin.vision.descriptors.sift import DenseSIFT


class BagOfWords(Encoder):
    """Each image as counts of its descriptors' nearest words, in the cells of a pyramid.

    A row holds a histogram for each cell, coarsest level first, and sums to 1. The levels are
    weighted so that the intersection kernel of two rows is the pyramid match kernel: a match that
    is first found at a level counts half as much as one at the next finer level.

    Args:
        n_words: The size of the vocabulary, which k-means finds.
        levels: The grids are 1 x 1, 2 x 2, 4 x 4 and so on. 1 gives a plain bag of words.
        root: Take square roots, which have unit length and suit a linear or Gaussian kernel.
        descriptor: A `DenseSIFT`; None is the default one. It is not used where X holds
            `Descriptors` instead of images.
        n_samples: The most descriptors that k-means sees.
        random_state: Seeds the sample and k-means.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        words_: The vocabulary, a word to a row.
        n_features_out_: The length of a row.
    """

    def __init__(
        self,
        n_words: int = 400,
        *,
        levels: int = 3,
        root: bool = False,
        descriptor: DenseSIFT | None = None,
        n_samples: int = 64_000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_words = n_words
        self.levels = levels
        self.root = root
        self.descriptor = descriptor
        self.n_samples = n_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("n_words", self.n_words, at_least=1, at_most=1 << 16, integer=True)
        most = MOST_PER_SIDE.bit_length()
        check_number("levels", self.levels, at_least=1, at_most=most, integer=True)
        check_flags(self, "root")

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

    def _learned(self) -> dict[str, Any]:
        return {"words": self.words_}

    def _restore(self, state: SavedState) -> None:
        self._use(state.array("words", (self.n_words, None)))
