"""Checks on features, labels and weights. Above here, a matrix is an array or canonical CSR."""

import contextlib
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widemargin.protocol.abilities import feature_count, feature_names
from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.protocol.means import record_means
from widemargin.protocol.types import ArrayLike, ClassWeight, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix

_FEW_CLASSES = 100  # up to here, even one row per class is taken at its word
_FEW_VALUES = 1 << 18  # up to here, a mask of the finite ones is cheaper than the general checks


class Labels(NamedTuple):
    """Classes in sorted order, each row's position among them, and the weights."""

    classes: np.ndarray
    codes: np.ndarray
    sample_weight: np.ndarray
    class_weight: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Each row's sample weight times its class weight."""
        return self.sample_weight * self.class_weight[self.codes]

    @property
    def frequencies(self) -> np.ndarray:
        """Each class's share of `weights`: what a classifier records as `class_prior_`."""
        weights = self.weights
        totals = np.bincount(self.codes, weights / weights.max(), len(self.classes))
        return totals / totals.sum()


@contextlib.contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Around a fit: bad input or Ctrl-C leaves the estimator as it was, fitted or not."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def check_features(
    estimator: BaseEstimator, X: Any, *, reset: bool, missing: bool = False
) -> Matrix:
    """A finite, numeric, two-dimensional array or CSR matrix, in the caller's own number type.

    It may be the caller's own memory, read-only or strided: never write to it. `reset` records
    the number and the names of the features at fit; otherwise X is checked against them.
    `missing` allows NaN.
    """
    finite = {"ensure_all_finite": "allow-nan" if missing else True}
    if not _is_plain(X, missing) or feature_names(estimator) is not None:
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype="numeric", **finite)
    elif reset:
        estimator.n_features_in_ = X.shape[1]
    elif X.shape[1] != feature_count(estimator):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    if not sp.issparse(X):
        if X.dtype.kind == "O":
            X = check_array(X, dtype=np.float64, **finite)
        return record_means(estimator, X) if reset else X
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if X.nnz and not 0 <= X.indices.min() <= X.indices.max() < X.shape[1]:
        raise InputError("X is not a valid sparse matrix: a column index is outside its shape.")
    return record_means(estimator, X) if reset else X


def _is_plain(X: Any, missing: bool) -> bool:
    """True of a small, clean matrix, which the general checks would pass at a model's own cost."""
    if type(X) not in (np.ndarray, sp.csr_array, sp.csr_matrix) or X.ndim != 2 or 0 in X.shape:
        return False
    return _is_clean(X if type(X) is np.ndarray else X.data, missing)


def _is_clean(values: Any, missing: bool = False) -> bool:
    if type(values) is not np.ndarray or not 0 < values.size <= _FEW_VALUES:
        return False
    if values.dtype.kind != "f":
        return values.dtype.kind in "iu"
    return bool(not np.isinf(values).any() if missing else np.isfinite(values).all())


def _as_floats(values: Any, name: str) -> np.ndarray:
    """Finite float64 numbers in a new array of one or two dimensions."""
    if _is_clean(values) and values.ndim == 1 and values.itemsize <= 8:
        return values.astype(np.float64)
    return check_array(values, ensure_2d=False, dtype=np.float64, copy=True, input_name=name)


def check_sample_weight(sample_weight: Weights, n_rows: int) -> np.ndarray:
    """One finite, non-negative float64 weight per row, not all zero, in a new array."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise InputError(f"sample_weight must not be negative, but row {row} has {weights[row]:g}.")
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to learn from.")
    return weights


def check_targets(y: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Finite float64 targets in a new array, of shape (rows,) or (rows, outputs)."""
    if y is None:
        raise InputError("This regressor requires y to be passed, but the target y is None.")
    y = _as_floats(y, "y")
    if len(y) != n_rows:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}."
        )
    return y


def check_labels(
    y: ArrayLike | None, n_rows: int, sample_weight: Weights, class_weight: ClassWeight
) -> Labels:
    """Encode class labels. At least two classes have weight; others may have none."""
    if y is None:
        raise InputError("This classifier requires y to be passed, but the target y is None.")
    if not (isinstance(y, np.ndarray) and _is_clean(y) and y.ndim == 1):
        y = np.asarray(column_or_1d(y, warn=True))
        assert_all_finite(y, input_name="y")
    if len(y) != n_rows:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}."
        )
    return weighed_labels(*_encode(y), sample_weight, class_weight)


def weighed_labels(
    classes: np.ndarray, codes: np.ndarray, sample_weight: Weights, class_weight: ClassWeight
) -> Labels:
    """As `check_labels`, for labels that are already encoded."""
    is_whole = classes.dtype.kind == "f" and np.all((classes % 1 == 0) & (abs(classes) < 2**15))
    if not (is_whole or classes.dtype.kind in "biuU"):
        check_classification_targets(np.repeat(classes, 2))
    if not len(classes):
        raise InputError("y is empty: there are 0 samples.")
    if len(classes) < 2:
        raise InputError(
            f"y holds one class only, {classes.tolist()[0]!r}; a classifier needs at least two."
        )
    sample_weight = check_sample_weight(sample_weight, len(codes))
    totals = np.bincount(codes, sample_weight, len(classes))
    per_class = _class_weights(class_weight, classes, totals)
    if np.count_nonzero(totals * per_class) < 2:
        raise InputError(
            "The weights leave one class at most with a weight above zero; "
            "a classifier needs at least two."
        )
    return Labels(classes, codes, sample_weight, per_class)


def _encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise InputError(
            "The labels in y are of mixed types, or some are missing; make them all text or all "
            "whole numbers."
        ) from error
    count = len(classes)
    if count > MAX_CLASSES or (count > _FEW_CLASSES and count > 0.9 * len(y)):
        raise InputError(
            f"y has {count:,} different labels in {len(y):,} rows, so it looks continuous, or like "
            f"an identifier. To predict a number, use regression. (The limit is {MAX_CLASSES:,} "
            "classes.)"
        )
    return classes, codes


def _class_weights(
    class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f"class_weight must be None, 'balanced' or a dict by label; got {class_weight!r}."
        )
    labels = classes.tolist()
    # A fold may lack a class, so extra keys are a mistake only if some class has no weight.
    unknown = [key for key in class_weight if key not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise InputError(f"class_weight names {unknown}, but the classes are {labels}.")
    weights = [class_weight.get(label, 1.0) for label in labels]
    if not all(isinstance(weight, Real) and 0 <= float(weight) < np.inf for weight in weights):
        raise InputError(f"class_weight must hold finite numbers from 0 up; got {class_weight!r}.")
    return np.array(weights, dtype=np.float64)


def seed_of(model: BaseEstimator) -> int:
    """None is a fixed seed."""
    try:
        return int(check_random_state(model.random_state or 0).randint(2**31 - 1))
    except ValueError as error:
        raise InputError(f"random_state is not valid: {error}") from error
