"""The rows that a model got most wrong."""

import numpy as np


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
    """The rows farthest from their true value, and that value minus the prediction."""
    errors = truth - predicted
    rows = np.argsort(-np.abs(errors), kind="stable")[:count]
    rows = rows[errors[rows] != 0]
    return rows, errors[rows]
