"""A model's predictions against a file's labels."""

import contextlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from widemargin.auto.applying import class_texts
from widemargin.protocol.inputs import MAX_CLASSES
from widemargin.readers.dataset import Dataset
from widemargin.runtime.errors import InputError


@dataclass(frozen=True)
class Truth:
    """Each row's position in `labels`: the model's classes, then any that it never saw."""

    labels: list[str]
    codes: np.ndarray


@dataclass(frozen=True)
class Scores:
    """`confusion[i][j]` counts the rows of true label `labels[i]` predicted as `labels[j]`."""

    n: int
    accuracy: float
    balanced_accuracy: float
    labels: list[str]
    confusion: list[list[int]]


@dataclass(frozen=True)
class Errors:
    """`r2` is NaN where the true values do not vary."""

    n: int
    rmse: float
    mae: float
    r2: float


def quantities(data: Dataset) -> np.ndarray:
    """The file's labels, as the targets of a regression."""
    if data.y.dtype.kind not in "biuf":
        raise InputError(
            f"{data.name} has labels such as {str(data.y[0])!r}, but regression needs numbers."
        )
    return data.y.astype(np.float64)


def measure_errors(truth: np.ndarray, predictions: np.ndarray) -> Errors:
    misses = predictions - truth
    rmse = float(np.sqrt(np.mean(misses**2)))
    r2 = 1 - (rmse / float(truth.std())) ** 2 if np.ptp(truth) > 0 else math.nan
    return Errors(len(truth), rmse, float(np.abs(misses).mean()), r2)


def match_labels(model: Any, data: Dataset, renames: Sequence[tuple[str, str]] = ()) -> Truth:
    """Find the file's labels among the model's classes, after each rename from old to new."""
    values, rows = np.unique(data.y, return_inverse=True)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"{data.name} has {len(values):,} different labels, so they are not classes."
        )
    texts = [data.spellings.get(value, str(value)) for value in values.tolist()]
    found = list(texts)
    for old, new in renames:
        if (place := _Index(texts).find(old)) is None:
            warnings.warn(f"{data.name} has no label {old!r} to map.", stacklevel=2)
        else:
            found[place] = new
    classes = class_texts(model)
    index = _Index(classes)
    unseen = list(dict.fromkeys(text for text in found if index.find(text) is None))
    remedy = f"The model's classes are {_some(classes)}. Rename with --map-label OLD NEW."
    if set(unseen) == set(found):
        raise InputError(f"No label of {data.name} is a class: it has {_some(unseen)}. {remedy}")
    if unseen:
        message = f"{data.name} has labels that the model never saw: {_some(unseen)}."
        warnings.warn(f"{message} Their rows count as wrong. {remedy}", stacklevel=2)
    index = _Index(classes + unseen)
    return Truth(classes + unseen, np.array([index.find(text) for text in found])[rows])


def score(truth: Truth, predictions: np.ndarray) -> Scores:
    """Balanced accuracy is the mean recall of the labels that occur."""
    size = len(truth.labels)
    confusion = np.bincount(truth.codes * size + predictions, minlength=size**2).reshape(size, size)
    totals, right = confusion.sum(axis=1), confusion.diagonal()
    return Scores(
        n=len(predictions),
        accuracy=float(right.sum() / len(predictions)),
        balanced_accuracy=float(np.mean(right[totals > 0] / totals[totals > 0])),
        labels=truth.labels,
        confusion=confusion.tolist(),
    )


class _Index:
    """Finds a label by its text or, failing that, as a number: 1, +1 and 1.0 are one label."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._places: dict[Any, int] = {}
        for place, label in enumerate(labels):
            self._places[label] = place
            self._places.setdefault(_as_number(label), place)

    def find(self, label: str) -> int | None:
        return self._places.get(label, self._places.get(_as_number(label)))


def _as_number(label: str) -> Decimal | str:
    with contextlib.suppress(InvalidOperation):
        if (number := Decimal({"True": "1", "False": "0"}.get(label, label))).is_finite():
            return number
    return label


def _some(labels: Sequence[str], most: int = 8) -> str:
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more
