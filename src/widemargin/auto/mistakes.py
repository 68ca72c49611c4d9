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
    are_probabilities: bool,
    count: int,
    costs: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Wrong rows, the dearest and then the surest first, and how sure the model was of each.

    That is the wrong class's probability, or its score's lead over the true class's. It is NaN
    where a label has no score.
    """
    rows = np.flatnonzero(truth != predicted)

    def score_of(places: np.ndarray) -> np.ndarray:
        if scores is None:
            return np.full(len(rows), np.nan)
        is_scored = places < scores.shape[1]
        return np.where(is_scored, scores[rows, places * is_scored], np.nan)

    sureness = score_of(predicted[rows]) - (0 if are_probabilities else score_of(truth[rows]))
    dearness = np.zeros(len(rows)) if costs is None else costs[truth[rows], predicted[rows]]
    order = np.lexsort((-sureness, -dearness))[:count]
    return rows[order], sureness[order]


def largest_errors(
    truth: np.ndarray, predicted: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows farthest from their true value, and the prediction minus that value."""
    errors = predicted - truth
    rows = np.argsort(-np.abs(errors), kind="stable")[:count]
    rows = rows[errors[rows] != 0]
    return rows, errors[rows]
