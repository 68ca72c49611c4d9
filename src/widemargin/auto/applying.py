"""Any fitted model, from `train` or from Python, applied to the rows of a file."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from widemargin.auto.steps import ColumnScaler, FileInput
from widemargin.readers.dataset import Expected
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import spans

_BATCH_ROWS = 1 << 16
_BATCH_VALUES = 1 << 25  # of a batch that is made dense


def steps_of(model: Any) -> list[Any]:
    """The estimators that a row passes through, in order."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [] if model is None or isinstance(model, str) else [model]
    return [inner for _, step in model.steps for inner in steps_of(step)]


def expected_columns(model: Any) -> Expected:
    n_features = getattr(steps_of(model)[0], "n_features_in_", None)
    return Expected(n_features, _conventions(model).index_base)


def class_texts(model: Any) -> list[str]:
    """The classes, as the training file wrote them."""
    spellings = _conventions(model).spellings or {}
    return [spellings.get(label, str(label)) for label in model.classes_.tolist()]


def check_predictor(model: Any) -> None:
    if not (is_classifier(model) or is_regressor(model)):
        last = type(steps_of(model)[-1]).__name__
        raise InputError(
            f"This model ends with {last}, not a classifier or a regressor. Use it from Python."
        )


def predict_values(model: Any, X: Any, n_jobs: int | None, monitor: Monitor) -> np.ndarray:
    """One prediction for each row. Sets the model's `n_jobs`."""
    for step in steps_of(model):
        if hasattr(step, "n_jobs"):
            step.n_jobs = n_jobs
    parts = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        for rows, batch in _batches(model, X):
            if (values := model.predict(batch)).size > len(values):
                raise InputError("This model gives each row several labels. Use it from Python.")
            parts.append(values.ravel())
            monitor.tick(rows.stop / X.shape[0])
    return np.concatenate(parts)


def predict_classes(model: Any, X: Any, n_jobs: int | None, monitor: Monitor) -> np.ndarray:
    """Each row's position in `model.classes_`."""
    labels, order = predict_values(model, X, n_jobs, monitor), np.argsort(model.classes_)
    return order[np.searchsorted(model.classes_, labels, sorter=order)]


def _batches(model: Any, X: Any) -> Iterator[tuple[slice, Any]]:
    """Rows in the form that the model takes, few enough that making them dense is harmless."""
    steps = steps_of(model)
    needs_dense = not all(get_tags(step).input_tags.sparse for step in steps)
    makes_dense = any(isinstance(step, ColumnScaler) and step.method != "maxabs" for step in steps)
    size = _BATCH_ROWS
    if needs_dense or makes_dense or not sp.issparse(X):
        size = min(size, max(1, _BATCH_VALUES // X.shape[1]))
    for rows in spans(X.shape[0], size):
        yield rows, X[rows].toarray() if needs_dense and sp.issparse(X) else X[rows]


def _conventions(model: Any) -> FileInput:
    first = steps_of(model)[0]
    return first if isinstance(first, FileInput) else FileInput()
