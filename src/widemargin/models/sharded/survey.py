"""The first round over shards: it checks every row, and sums what posing a problem takes."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.linear.primal.design import TILE
from widemargin.solvers.sharded.sources import Shard, Source


@dataclass(frozen=True)
class Moments:
    """Of each column, in a form that adds without cancelling (Chan, Golub and LeVeque, 1979)."""

    weight: float
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray) -> "Moments":
        total = float(weights.sum())
        mean = weights @ X / (total or 1.0)
        if issparse(X):
            return cls(total, mean, (weights @ X.power(2, np.float64) - total * mean**2).clip(0))
        deviations = X - mean
        return cls(total, mean, weights @ np.square(deviations, out=deviations))

    def __add__(self, other: "Moments") -> "Moments":
        total, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (total or 1.0)
        scatter = self.scatter + other.scatter + self.weight * share * step**2
        return Moments(total, self.mean + share * step, scatter)

    @property
    def variance(self) -> np.ndarray:
        return self.scatter / self.weight


@dataclass(frozen=True)
class Survey:
    """All moments and totals are weighted.

    Attributes:
        rows: By the shard's number, how many rows it has.
        stored: The values that the rows hold, which for sparse ones omits the zeros.
        classes: Each label's weight. In regression it is empty, and there are `targets`.
    """

    rows: dict[int, int]
    stored: int
    features: Moments
    classes: dict[Any, float]
    targets: Moments
    label_type: np.dtype

    def __add__(self, other: "Survey") -> "Survey":
        labels = self.classes.keys() | other.classes.keys()
        _check_count(len(labels))
        return Survey(
            self.rows | other.rows,
            self.stored + other.stored,
            self.features + other.features,
            {k: self.classes.get(k, 0.0) + other.classes.get(k, 0.0) for k in labels},
            self.targets + other.targets,
            np.promote_types(self.label_type, other.label_type),
        )

    @property
    def n_rows(self) -> int:
        return sum(self.rows.values())

    @property
    def is_sparse(self) -> bool:
        return self.stored < self.n_rows * len(self.features.mean) / 2


def survey(source: Source, classifies: bool) -> Survey:
    found: Survey | None = source.total(functools.partial(_of_shard, classifies))
    if found is None or not len(found.features.mean):
        raise InputError("X has no rows, or no columns.")
    if not found.features.weight:
        raise InputError("Every sample weight is zero, so there is nothing to learn from.")
    return found


def _of_shard(classifies: bool, shard: Shard) -> Survey:
    number, X, y, weights = shard
    count, where = X.shape[0], f"in shard {number}"
    weights = np.ones(count) if weights is None else weights
    if y.shape[:1] != (count,) or weights.shape != (count,):
        raise InputError(
            f"X has {count:,} rows {where}, but y or sample_weight has another number. Give them "
            "all the same partitions."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError(f"sample_weight must be finite and not negative, and is not so {where}.")
    tiles = spans(count, count if issparse(X) else max(TILE // max(X.shape[1], 1), 16))
    features = functools.reduce(Moments.__add__, (Moments.of(X[t], weights[t]) for t in tiles))
    if not np.isfinite(features.mean).all():
        raise InputError(f"X contains NaN or infinity {where}. Fill in or drop those rows.")
    if classifies:
        classes, targets = _class_totals(y, weights, where), np.zeros((count, 0))
    else:
        classes, targets = {}, y.reshape(count, -1).astype(np.float64)
        if not np.isfinite(targets).all():
            raise InputError(f"y contains NaN or infinity {where}. Drop those rows.")
    stored = X.nnz if issparse(X) else X.size
    return Survey({number: count}, stored, features, classes, Moments.of(targets, weights), y.dtype)


def _class_totals(y: np.ndarray, weights: np.ndarray, where: str) -> dict[Any, float]:
    if y.ndim != 1:
        raise InputError(f"With shards, y must be one label for each row; it is {y.ndim}-D.")
    unusable = f"Some labels {where} are missing, or of mixed types. Drop those rows."
    try:
        classes, codes = np.unique(y, return_inverse=True)
        labels = classes.tolist()
        if any(label is None or label != label for label in labels):
            raise InputError(unusable)
    except TypeError as error:
        raise InputError(unusable) from error
    _check_count(len(labels))
    return dict(zip(labels, np.bincount(codes, weights).tolist(), strict=True))


def _check_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(
            f"y has more than {MAX_CLASSES:,} different labels, so it looks continuous, or like an "
            "identifier. To predict a number, use regression."
        )
