"""The labels that `fit` is given, in their own type, and which of them are missing."""

import datetime
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import narwhals as nw
import numpy as np
from sklearn.utils import column_or_1d

from widemargin.inference.matching import is_marked
from widemargin.protocol.types import ArrayLike
from widemargin.readers.dataset import Dataset
from widemargin.readers.frames import as_table
from widemargin.runtime.errors import InputError


def as_labels(y: Any) -> np.ndarray:
    """In their own type. NumPy would make floats of integers or truths that have a gap."""
    found = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(found, nw.DataFrame) and found.shape[1] == 1:
        column_or_1d(np.empty((0, 1)), warn=True)  # scikit-learn's warning of a column
        found = found[:, 0]
    if isinstance(found, nw.Series):
        y = found.to_list() if found.null_count() else np.asarray(found.to_native())
    if isinstance(y, list | tuple) and any(map(_is_no_label, y)):
        y = np.array(y, object)
    y = column_or_1d(y, warn=True)
    return y if y.dtype.kind != "O" or is_missing(y).any() else _narrowed(y)


def as_quantities(y: np.ndarray) -> np.ndarray:
    """Durations and dates in seconds, as a table's columns have them."""
    if y.dtype.kind in "mM" or isinstance(y[0], datetime.date | datetime.timedelta):
        [y] = cast(list[np.ndarray], as_table({"y": y}).columns.values())
        return y.astype(np.int64) if y.dtype.kind == "M" else y
    return y


def _is_no_label(label: object) -> bool:
    is_gap = label is None or type(label).__name__ in ("NAType", "NaTType")
    return is_gap or (isinstance(label, Real) and label != label)


def _narrowed(y: np.ndarray) -> np.ndarray:
    """Objects that are all truths or all numbers, as such."""
    is_plain = all(isinstance(label, Real | np.bool_) for label in y)
    return np.array(y.tolist()) if is_plain else y


def is_copy(column: ArrayLike, y: ArrayLike) -> bool:
    first, second = (as_labels(each) for each in (column, y))
    known = ~is_missing(second)
    is_aligned = first.shape == second.shape and not is_missing(first)[known].any()
    return is_aligned and first[known].tolist() == second[known].tolist()


def is_missing(y: np.ndarray, marks: Sequence[str] = ()) -> np.ndarray:
    if marks:
        return is_missing(y) | is_marked(y.tolist(), marks)
    if y.dtype.kind != "O":
        return np.isnan(y) if y.dtype.kind in "fmM" else np.zeros(len(y), bool)
    return np.array(list(map(_is_no_label, y.tolist())), bool)


def labelled(data: Dataset, is_labelled: np.ndarray) -> Dataset:
    if not is_labelled.any():
        raise InputError("Input y contains NaN, None or a mark in every row, so there is no label.")
    warnings.warn(f"Skipped {np.count_nonzero(~is_labelled):,} rows without a label.", stacklevel=3)
    y = data.y[is_labelled]
    return Dataset(data.name, data.X[is_labelled], _narrowed(y) if y.dtype.kind == "O" else y)
