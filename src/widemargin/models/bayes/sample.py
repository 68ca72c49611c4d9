"""The training rows as every density wants them, and how a density's smoothness is chosen.

Equal rows are merged into one with their total weight, and sorted. A model therefore depends
neither on the order of the rows nor on whether weights or repeats were used, and a row that is
held out takes its copies with it.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from widemargin.kernels.compute.layout import to_dense
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Matrix

_FEW_VALUES = 64  # of a discrete feature
_WIDEST_RANGE = 1e140  # and its inverse, so that a variance neither overflows nor vanishes
_AS_GOOD = 0.02, 1e-5  # the relative and the absolute difference of losses that tie


class Density(Protocol):
    """p(x | y) for the classes that have weight, on the features that vary."""

    def log_likelihoods(self, X: np.ndarray) -> np.ndarray:
        """(rows, classes), all finite, for a tile of rows."""

    def export(self) -> dict[str, Any]: ...


class HeldOut(NamedTuple):
    """Rows to judge a density by. Each is scored without `removed` of its own weight."""

    places: np.ndarray
    codes: np.ndarray
    removed: np.ndarray
    importance: np.ndarray
    log_priors: np.ndarray

    def loss(self, log_likelihoods: np.ndarray) -> float:
        """The Brier score of the posteriors, which no single outlier can dominate."""
        errors = softmax(log_likelihoods + self.log_priors, axis=1)
        errors[np.arange(len(errors)), self.codes] -= 1
        return float(np.average(np.vecdot(errors, errors), weights=self.importance))


@dataclass(frozen=True)
class Sample:
    """Distinct rows, class after class.

    Attributes:
        columns: The features that vary, which are all that `rows` has.
        classes: The span of each class.
    """

    rows: np.ndarray
    weights: np.ndarray
    columns: np.ndarray
    classes: list[slice]

    @classmethod
    def of(cls, X: Matrix, codes: np.ndarray, weights: np.ndarray, threads: int) -> "Sample":
        """Classes without weight are left out."""
        require_memory(
            24 * X.shape[0] * X.shape[1],
            f"A dense copy of {X.shape[0]:,} x {X.shape[1]:,} values",
            "Reduce the features first, or use a linear model",
        )
        used = np.flatnonzero(weights)
        used = used[np.argsort(codes[used], kind="stable")]
        groups = np.split(used, np.flatnonzero(np.diff(codes[used])) + 1)
        parts = parallel_map(lambda own: _merged(to_dense(X[own]), weights[own]), groups, threads)
        rows, weights = (np.concatenate(each) for each in zip(*parts, strict=True))
        # Weights count rows, unless they are too small to: shares of 1 are scaled up.
        weights /= min(1.0, weights.mean())
        columns = _varying(rows)
        rows = rows if len(columns) == rows.shape[1] else rows[:, columns]
        return cls(rows, weights, columns, class_spans([len(part[1]) for part in parts]))

    @property
    def sizes(self) -> np.ndarray:
        return np.array([own.stop - own.start for own in self.classes])

    @property
    def codes(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes)), self.sizes)

    @property
    def totals(self) -> np.ndarray:
        return np.array([self.weights[own].sum() for own in self.classes])

    def means_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The class means, and each feature's deviation within classes or, if none, among them."""
        shares = self.totals / self.totals.sum()
        moments = [_moments(self.rows[own], self.weights[own]) for own in self.classes]
        means, variances = (np.array(each) for each in zip(*moments, strict=True))
        within, among = shares @ variances, _moments(means, shares)[1]
        return means, np.sqrt(np.where(within > 1e-20 * among, within, among))

    def held_out(self, most: int) -> HeldOut:
        """At most about this many rows, spread evenly over each class."""
        sizes, totals = self.sizes, self.totals
        counts = np.minimum(sizes, np.ceil(most * (sizes / sizes.sum() + 1 / len(sizes)) / 2))
        picks = [
            own.start + ((np.arange(count) + 0.5) * size / count).astype(np.intp)
            for own, size, count in zip(self.classes, sizes, counts, strict=True)
        ]
        places = np.concatenate(picks)
        codes, weights = self.codes[places], self.weights[places]
        importance = weights * (totals / np.bincount(codes, weights))[codes]
        removed = np.minimum(weights, 1) if self._is_discrete() else weights
        return HeldOut(places, codes, removed, importance, np.log(totals))

    def _is_discrete(self) -> bool:
        """Whether so few rows are possible that new ones will repeat the old."""
        possible, total = 1, self.weights.sum()
        for column in self.rows.T:
            values = len(np.unique(column))
            possible *= values
            if values > _FEW_VALUES or possible > total:
                return False
        return True


def best_choice(candidates: np.ndarray, losses: list[float], usual: float) -> Any:
    """The candidate of least loss. Of those that tie, the nearest to the usual value."""
    tied = candidates[np.array(losses) <= min(losses) * (1 + _AS_GOOD[0]) + _AS_GOOD[1]]
    return tied[np.abs(np.log(tied) - math.log(usual)).argmin()].item()


def class_spans(sizes: Any) -> list[slice]:
    ends = np.cumsum(sizes).tolist()
    return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]


def _merged(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One sort, of each row as bytes that compare as its numbers do."""
    if X.dtype != np.uint8:
        X = np.add(X, 0.0, dtype=np.float64, order="C")  # which also turns -0.0 into 0.0
        bits = X.view(np.int64)
        keys = (bits ^ (bits >> 63 | np.iinfo(np.int64).min)).astype(">i8")
    else:
        keys = np.ascontiguousarray(X)
    words = keys.view(f"S{keys.itemsize * keys.shape[1]}")[:, 0]
    _, firsts, places = np.unique(words, return_index=True, return_inverse=True)
    return X[firsts].astype(np.float64, copy=False), np.bincount(places, weights)


def _varying(rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        ranges = np.ptp(rows, axis=0)
    extreme = (ranges > _WIDEST_RANGE) | ((ranges > 0) & (ranges < 1 / _WIDEST_RANGE))
    for column in np.flatnonzero(extreme)[:1]:
        raise InputError(
            f"Feature {column} (counting from 0) spans {ranges[column]:g}, whose square is beyond "
            "the range of float64. Scale it first."
        )
    return np.flatnonzero(ranges)


def _moments(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Taken from the first row, so that a constant has a variance of exactly 0."""
    offsets, shares = rows - rows[0], weights / weights.sum()
    mean = shares @ offsets
    offsets -= mean
    return rows[0] + mean, shares @ np.square(offsets, out=offsets)
