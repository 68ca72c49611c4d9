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
from widemargin.kernels.compute.layout import to_dense
from widemargin.protocol.abilities import is_frame, shape_of
from widemargin.protocol.types import ArrayLike
from widemargin.readers.dataset import Dataset
from widemargin.readers.frames import as_table, column_of
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import issparse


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


def label_columns(y: Any) -> dict[str, Any]:
    """Each column of a y that has several, by its name or else its position from 1."""
    if len(shape_of(y)) == 2 and is_frame(y):
        columns = {str(name): column_of(y, place) for place, name in enumerate(y.columns)}
    else:
        rows = to_dense(y) if issparse(y) else np.asarray(y, None if shape_of(y) else object)
        columns = {str(n): each for n, each in enumerate(rows.T if rows.ndim == 2 else (), 1)}
    return columns if len(columns) > 1 else {}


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
