"""Predictions on rows that a model never saw: all that a report is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.inference.anatomy import positive_of, threshold_rule_of
from widemargin.protocol.abilities import has_probabilities
from widemargin.readers.table import Table
from widemargin.runtime.types import Matrix


@dataclass(frozen=True, eq=False)
class Part:
    """A fitted model, and the places in the evidence of the rows that were held out from it.

    Given rows, `predict` and `score` answer as `Evidence.predicted` and `Evidence.scores` do.
    """

    places: np.ndarray
    predict: Callable[[Table | Matrix], np.ndarray]
    score: Callable[[Table | Matrix], np.ndarray | None] | None = None
    model: BaseEstimator | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Every array has one entry for each of `rows`.

    Attributes:
        X: All the data: a table, a matrix, or the paths of images.
        rows: The rows of X that were predicted.
        truth, predicted: Numbers or, to classify, places in `labels`.
        labels: The model's classes, then any other label or action. None for regression.
        scores: A column for each of the model's classes.
        costs: `costs[truth, predicted]`, over all `labels`; NaN where none was given.
        groups: A number for each row, shared by rows that are not independent.
        lines: Where each row of a matrix is in its file, if that is known.
        first_column: The number by which the file knows a matrix's first column.
        positive, threshold: Of two classes, the one that is flagged, and over which probability.
        bounds: The ends of a quantity's intervals, which are meant to have this `coverage`.
    """

    X: Table | Matrix
    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    parts: Sequence[Part] = ()
    labels: list[str] | None = None
    scores: np.ndarray | None = None
    are_probabilities: bool = False
    costs: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    lines: np.ndarray | None = None
    first_column: int = 0
    positive: int | None = None
    threshold: float | None = None
    bounds: np.ndarray | None = None
    coverage: float = 0.9

    @property
    def has_images(self) -> bool:
        return len(self.X.shape) == 1


def rule_of(model: BaseEstimator, given: float | None = None) -> dict[str, Any]:
    """The evidence's `positive` and `threshold`, if there are probabilities of two classes."""
    if len(model.classes_) != 2 or not has_probabilities(model):
        return {}
    own = threshold_rule_of(model)
    return {
        "positive": positive_of(model),
        "threshold": own.threshold if own is not None and given is None else given,
    }


def square_costs(costs: np.ndarray, size: int) -> np.ndarray:
    return np.pad(costs, [(0, size - side) for side in costs.shape], constant_values=np.nan)
