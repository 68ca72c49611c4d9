"""A histogram for each class, of all features jointly or of each alone. Only full cells are kept.

An empty cell needs a probability too. So each histogram is smoothed towards the one with bins
twice as wide, and so on up to a single bin. For a cell of the finest grid, at level l:

    P_l = (count_l / cells_l + a P_(l+1)) / (n + a)

where count_l is the class's weight in the block of cells_l cells around it, n the class's total
weight, and a the `smoothing`. The P_0 add up to 1, and a row unlike any seen goes to the class that
comes nearest. The automatic number of bins is a power of two, so that one pass from the top level
down gives the leave-one-out loss of them all.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.models.bayes.sample import HeldOut, Sample, best_choice
from widemargin.protocol.state import SavedState
from widemargin.runtime.threads import checkpoint, parallel_map

MAX_BINS = 1 << 16
_CANDIDATES = 2 ** np.arange(1, 11)
_HELD_OUT_VALUES = 2_000_000  # rows x classes x histograms
_MOST_TABULATED = 1 << 22  # cells x classes x histograms
_KEY_FEATURES = 4  # whose bins fit one integer
_FEW_DIMENSIONS = 8
_WILD = 10  # times the range of the middle 98% of a feature, beyond that range


class Grid(NamedTuple):
    """`bins` equal bins on each feature. A value outside them counts as in the nearest."""

    low: np.ndarray
    high: np.ndarray
    bins: int

    @classmethod
    def around(cls, rows: np.ndarray, bins: int) -> "Grid":
        margin = 0.5 * (rows == np.round(rows)).all(axis=0)  # a whole number stands for a unit
        return cls(rows.min(axis=0) - margin, rows.max(axis=0) + margin, bins)

    def without_wild_values(self, rows: np.ndarray) -> "Grid":
        """One mistyped value would otherwise leave all the others in a single bin."""
        skipped = math.ceil(len(rows) / 100) if len(rows) > 20 else 0
        low, high = np.partition(rows, (skipped, -1 - skipped), axis=0)[[skipped, -1 - skipped]]
        reach = np.where(high > low, _WILD * (high - low), np.inf)
        return Grid(
            np.maximum(self.low, low - reach), np.minimum(self.high, high + reach), self.bins
        )

    def cells(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            places = (X - self.low) / (self.high - self.low) * self.bins
        return places.clip(0, self.bins - 1).astype(np.uint16)


class _Level(NamedTuple):
    """Each class's weight in the full blocks of 2^shift cells a side, in the order of `keys`."""

    shift: int
    keys: np.ndarray
    examples: np.ndarray  # a cell of each block
    counts: Any

    def counts_at(self, cells: np.ndarray) -> np.ndarray:
        keys = _keys(cells >> self.shift)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.counts[places].toarray() * (self.keys[places] == keys)[:, None]


class _Counts:
    """One histogram for each class, at every level. `cells` may repeat."""

    def __init__(self, cells: np.ndarray, counts: Any, bins: int, smoothing: float) -> None:
        self._bins, self._smoothing, self._totals = bins, smoothing, counts.sum(axis=0)
        self.levels: list[_Level] = []
        for shift in range(max(1, (bins - 1).bit_length())):
            keys, firsts, places = np.unique(
                _keys(cells >> shift), return_index=True, return_inverse=True
            )
            old = counts.tocoo()
            shape = len(keys), counts.shape[1]
            cells, counts = (
                cells[firsts],
                sp.csr_array((old.data, (places[old.row], old.col)), shape),
            )
            counts.sum_duplicates()  # SciPy 1.13.0 leaves them apart
            self.levels.append(_Level(shift, keys, cells, counts))
            if shift == 0:
                self.cells, self.counts = cells, counts

    def log_probabilities(self, cells: np.ndarray, removed: Any = 0.0) -> Iterator[np.ndarray]:
        """ln P_l for (rows, classes), from the top level down, without the `removed` weights."""
        logs: Any = -cells.shape[1] * math.log(self._bins)
        log_totals = np.log(np.maximum(self._totals - removed, 0) + self._smoothing)
        for level in reversed(self.levels):
            checkpoint()
            counts = level.counts_at(cells) - removed
            seen = np.log(counts, where=counts > 1e-9 * removed, out=np.full(counts.shape, -np.inf))
            seen -= self._log_block_sizes(cells, level.shift)[:, None]
            logs = np.logaddexp(seen, logs + math.log(self._smoothing)) - log_totals
            yield logs

    def finest(self, cells: np.ndarray) -> np.ndarray:
        *_, logs = self.log_probabilities(cells)
        return logs

    def table(self) -> np.ndarray:
        """`finest` for every cell, with an axis for each feature and one for the classes."""
        width = self.cells.shape[1]
        logs = np.full((1,) * width + self._totals.shape, -width * math.log(self._bins))
        for level in reversed(self.levels):
            parents = np.arange(((self._bins - 1) >> level.shift) + 1) // 2
            for axis in reversed(range(width)):
                logs = logs.take(parents, axis)
            logs += math.log(self._smoothing)
            counts = level.counts.tocoo()
            cells = level.examples[counts.row]
            full = (*(cells >> level.shift).T, counts.col)
            seen = np.log(counts.data) - self._log_block_sizes(cells, level.shift)
            logs[full] = np.logaddexp(seen, logs[full])
            logs -= np.log(self._totals + self._smoothing)
        return logs

    def _log_block_sizes(self, cells: np.ndarray, shift: int) -> np.ndarray:
        side = 1 << shift
        if self._bins % side == 0:
            return np.full(len(cells), cells.shape[1] * math.log(side))
        sides = np.minimum(side, self._bins - cells.astype(np.int64) // side * side)
        return np.log(sides).sum(axis=1)  # the last block on each side is short


class Histograms:
    """`parts` has one joint histogram, or one for each feature."""

    def __init__(self, grid: Grid, parts: list[_Counts], smoothing: float) -> None:
        self.grid, self._parts, self._smoothing = grid, parts, smoothing
        self._log_volume = np.log((grid.high - grid.low) / grid.bins).sum()
        width, n_classes = parts[0].cells.shape[1], parts[0].counts.shape[1]
        size = len(parts) * grid.bins**width * n_classes
        is_small = width <= _KEY_FEATURES and size <= _MOST_TABULATED
        self._tables = [part.table() for part in parts] if is_small else []

    @classmethod
    def fit(
        cls, sample: Sample, bins: Any, per_feature: bool, smoothing: float, threads: int
    ) -> "Histograms":
        """`bins` is a number, or a word for the automatic choice."""
        count, width = sample.rows.shape
        grid = Grid.around(sample.rows, int(_CANDIDATES[-1] if isinstance(bins, str) else bins))
        grid = grid.without_wild_values(sample.rows) if isinstance(bins, str) else grid
        counts = sp.csr_array((sample.weights, sample.codes, np.arange(count + 1)))
        groups = _groups(width if per_feature else 1)

        def counted(grid: Grid) -> list[_Counts]:
            cells = grid.cells(sample.rows)
            return parallel_map(
                lambda own: _Counts(cells[:, own], counts, grid.bins, smoothing), groups, threads
            )

        parts = counted(grid)
        if (
            not per_feature
            and width > _FEW_DIMENSIONS
            and len(parts[0].levels[-1].keys) > count / 2
        ):
            warnings.warn(
                f"A joint histogram of {width} features has about one row in each cell, so it "
                "says little about new rows. Use per_feature=True, or another density.",
                stacklevel=4,
            )
        if isinstance(bins, str):
            most = _HELD_OUT_VALUES // (len(sample.classes) * len(groups))
            held = sample.held_out(int(np.clip(most, 1000, 50_000)))
            losses = _held_out_losses(parts, grid.cells(sample.rows[held.places]), held)
            usual = 2.5 * count ** (1 / (2 + width // len(groups)))  # Scott's rule
            grid = grid._replace(bins=best_choice(_CANDIDATES, losses, usual))
            parts = counted(grid)
        return cls(grid, parts, smoothing)

    def log_likelihoods(self, X: np.ndarray) -> np.ndarray:
        cells, groups = self.grid.cells(X), _groups(len(self._parts))
        if self._tables:
            tables = zip(self._tables, groups, strict=True)
            return sum((table[*cells[:, own].T] for table, own in tables), -self._log_volume)
        _, firsts, places = np.unique(_keys(cells), return_index=True, return_inverse=True)
        pairs = zip(self._parts, groups, strict=True)
        terms = (part.finest(cells[firsts, own]) for part, own in pairs)
        return sum(terms, -self._log_volume)[places]

    def export(self) -> dict[str, Any]:
        parts = [{"cells": part.cells, "counts": part.counts} for part in self._parts]
        return self.grid._asdict() | {"smoothing": self._smoothing, "histograms": parts}

    @classmethod
    def restore(cls, state: SavedState, n_classes: int, width: int) -> "Histograms":
        low, high = state.array("low", (width,)), state.array("high", (width,))
        bins: int = state.value("bins", int)
        smoothing: float = state.value("smoothing", float)
        valid = (low < high).all() and 1 <= bins <= MAX_BINS and 0 < smoothing < math.inf
        state.require(valid, "its bins or its smoothing are not valid")
        saved = state.value("histograms", list)
        fits = len(saved) in (1, width) and all(isinstance(each, dict) for each in saved)
        state.require(fits, "it needs one histogram, or one for each feature")
        parts = []
        for part in map(SavedState, saved):
            cells = part.array("cells", (None, width // len(saved)), "u")
            counts = sp.csr_array(part.array("counts", (len(cells), n_classes), sparse=True))
            valid = counts.nnz and cells.max() < bins and counts.data.min() > 0
            state.require(valid, "a histogram has a cell or a count that is not valid")
            parts.append(_Counts(cells.astype(np.uint16), counts, bins, smoothing))
        return cls(Grid(low, high, bins), parts, smoothing)


def _held_out_losses(parts: list[_Counts], cells: np.ndarray, held: HeldOut) -> list[float]:
    removed = np.zeros((len(cells), len(held.log_priors)))
    removed[np.arange(len(cells)), held.codes] = held.removed
    sums = np.zeros((len(_CANDIDATES), *removed.shape))
    for part, own in zip(parts, _groups(len(parts)), strict=True):
        for total, logs in zip(sums, part.log_probabilities(cells[:, own], removed), strict=True):
            total += logs
    return [held.loss(total) for total in sums]


def _groups(count: int) -> list[slice]:
    """The columns of each of `count` histograms."""
    return [slice(None)] if count == 1 else [slice(i, i + 1) for i in range(count)]


def _keys(cells: np.ndarray) -> np.ndarray:
    """One sortable value for each cell: an integer if that has room, and otherwise its bytes."""
    width = cells.shape[1]
    if width > _KEY_FEATURES:
        return np.ascontiguousarray(cells).view(f"S{2 * width}")[:, 0]
    keys = cells[:, 0].astype(np.uint64)
    for column in cells.T[1:]:
        keys = keys << 16 | column
    return keys
