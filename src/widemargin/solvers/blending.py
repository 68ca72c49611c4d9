"""Weights for a mean of predictions, by ensemble selection (Caruana and others, 2004).

Each step adds one vote for the member, new or not, that then gives the least loss, and the best
step is kept. Whole votes leave most members at exactly zero, and fit little of the noise.
"""

from collections.abc import Callable, Sequence

import numpy as np

LEAST_PROBABILITY = 1e-7
_STEPS = 25  # so no weight is below 4%

Loss = Callable[[np.ndarray], float]


def greedy_weights(predictions: Sequence[np.ndarray], loss: Loss) -> np.ndarray:
    """They add up to 1. A tie goes to the earlier member, and to the fewer steps."""
    votes, total = np.zeros(len(predictions)), np.zeros_like(predictions[0], np.float64)
    best, least = np.eye(len(predictions))[0], np.inf
    for step in range(1, 1 + (_STEPS if len(predictions) > 1 else 0)):
        losses = np.nan_to_num([loss((total + each) / step) for each in predictions], nan=np.inf)
        votes[chosen := int(losses.argmin())] += 1
        total += predictions[chosen]
        if losses[chosen] < least * (1 - np.sign(least) * 1e-9):
            best, least = votes / step, losses[chosen]
    return best


def log_losses(chances: np.ndarray) -> np.ndarray:
    """Of the probabilities that were given to the true classes."""
    return -np.log(np.maximum(chances, LEAST_PROBABILITY))
