"""Checks on what the public plots are given."""

from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.abilities import classes_of, is_frame, shape_of
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse

Label = str | float


def column(values: ArrayLike, name: str, rows: int | None = None) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not len(array):
        raise InputError(f"{name} must hold one value for each row, but has shape {array.shape}.")
    if rows not in (None, len(array)):
        raise InputError(f"{name} has {len(array):,} values, but there are {rows:,} rows.")
    return array


def numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Leave those rows out.")
    return array


def rows_of(X: ArrayLike) -> Matrix:
    """X as something with a shape, whose rows can be picked."""
    return X.tocsr() if issparse(X) else X if shape_of(X) else np.asarray(X)


def encode(classes: ArrayLike | None, *columns: np.ndarray) -> tuple[list[Label], list[np.ndarray]]:
    """The labels, with any that `classes` lacks after them, and each column's places in them."""
    found = [_distinct(values) for values in columns]
    labels = [] if classes is None else column(classes, "classes").tolist()
    if len(set(labels)) < len(labels):
        raise InputError("classes names a label twice.")
    others = {label for values, _ in found for label in values}.difference(labels)
    sets = [labels, *(values for values, _ in found)]
    if not set.intersection(*({isinstance(v, str) for v in values} for values in sets if values)):
        raise InputError("Some labels are text and others are numbers. Convert them to one kind.")
    labels += sorted(others, key=lambda label: (isinstance(label, str), label))
    places = {label: place for place, label in enumerate(labels)}
    return labels, [np.array([places[label] for label in values])[rows] for values, rows in found]


def _distinct(values: np.ndarray) -> tuple[list[Label], np.ndarray]:
    if values.dtype.kind == "O":  # numbered classes may stand beside an action such as "review"
        places: dict[Label, int] = {}
        rows = np.array([places.setdefault(label, len(places)) for label in values.tolist()])
        distinct = list(places)
    else:
        found, rows = np.unique(values, return_inverse=True)
        distinct = found.tolist()
    if any(v is None or type(v).__name__ == "NAType" or v != v for v in distinct):
        raise InputError("Some labels are missing. Leave those rows out.")
    return distinct, rows


def targets(model: BaseEstimator, y: ArrayLike, rows: int) -> tuple[np.ndarray, bool]:
    """A regressor's y as numbers, or a classifier's as places; and whether it is a classifier."""
    check_is_fitted(model)
    if (classes := classes_of(model)) is not None:
        return encode(classes, column(y, "y", rows))[1][0], True
    return column(numbers(y, "y"), "y", rows), False


def feature_names(X: Matrix, given: Sequence[str] | None) -> list[Hashable]:
    if given is None and is_frame(X):
        return list(getattr(X, "column_names", X.columns))  # Arrow's `columns` are the values
    if given is None:
        return [f"x{place}" for place in range(X.shape[1])]
    if len(given) != X.shape[1]:
        raise InputError(f"There are {len(given):,} feature_names for {X.shape[1]:,} columns.")
    return list(given)
