"""The rows that a model got most wrong."""

import copy
from typing import Any

import numpy as np

from widemargin.auto.applying import steps_of


def as_columns(scores: np.ndarray, *, probabilities: bool = False) -> np.ndarray:
    """A column for each class, also where two classes share one score."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    scores = scores.ravel()
    return np.column_stack([1 - scores if probabilities else -scores, scores])


def class_scores(model: Any, X: Any) -> tuple[np.ndarray | None, bool]:
    """Each row's score for each class, if the model has any, and whether they are probabilities."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X)), True
    if not hasattr(model, "decision_function"):
        return None, False
    *front, last = steps_of(model)
    if getattr(last, "decision_function_shape", "ovr") != "ovr":
        model, X = copy.copy(last), transformed(front, X)
        model.decision_function_shape = "ovr"
    return as_columns(np.asarray(model.decision_function(X))), False


def transformed(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def surest_mistakes(
    truth: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray | None,
    count: int,
    costs: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Wrong rows, by how far the predicted class's score leads the true one's, and that lead.

    The lead is NaN without scores, and for a label that has none. Those rows come last. With
    `costs`, the dearest mistakes come first.
    """
    rows = np.flatnonzero(truth != predicted)
    lead = np.full(len(rows), np.nan)
    if scores is not None:
        scored = np.maximum(truth[rows], predicted[rows]) < scores.shape[1]
        known = rows[scored]
        lead[scored] = scores[known, predicted[known]] - scores[known, truth[known]]
    dearness = np.zeros(len(rows)) if costs is None else costs[truth[rows], predicted[rows]]
    order = np.lexsort((-lead, -dearness))[:count]
    return rows[order], lead[order]


def largest_errors(
    truth: np.ndarray, predicted: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows farthest from their true value, and the prediction minus that value."""
    errors = predicted - truth
    rows = np.argsort(-np.abs(errors), kind="stable")[:count]
    rows = rows[errors[rows] != 0]
    return rows, errors[rows]
