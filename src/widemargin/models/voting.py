"""From one-vs-one scores to classes.

Pairs are in LIBSVM's order, (0, 1), (0, 2), ..., (1, 2), ...; a positive score favours the first.
"""

import numpy as np

from widemargin.runtime.jit import jit


def class_pairs(n_classes: int) -> np.ndarray:
    """The pairs, as rows of (first, second)."""
    return np.argwhere(np.arange(n_classes)[:, None] < np.arange(n_classes))


def pair_scores_to_class_scores(pair_scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's votes, plus its summed scores squeezed into (-1/3, 1/3) to break ties."""
    votes, sums = _tally(pair_scores, n_classes, zero_favours_first=True)
    return votes + sums / (3 * (np.abs(sums) + 1))


def libsvm_votes(pair_scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's votes, where a score of 0 goes to the second of a pair."""
    return _tally(pair_scores, n_classes, zero_favours_first=False)[0]


def libsvm_winners(pair_scores: np.ndarray, n_classes: int) -> np.ndarray:
    """The class with most votes, and the first of them in a tie."""
    return libsvm_votes(pair_scores, n_classes).argmax(axis=1)


def _tally(
    pair_scores: np.ndarray, n_classes: int, zero_favours_first: bool
) -> tuple[np.ndarray, np.ndarray]:
    if pair_scores.shape[1] != n_classes * (n_classes - 1) // 2:
        raise ValueError(f"{pair_scores.shape[1]} scores are not the pairs of {n_classes} classes")
    votes, sums = np.zeros((2, len(pair_scores), n_classes))
    _count(np.ascontiguousarray(pair_scores, np.float64), zero_favours_first, votes, sums)
    return votes, sums


@jit
def _count(
    scores: np.ndarray, zero_favours_first: bool, votes: np.ndarray, sums: np.ndarray
) -> None:
    n_classes = votes.shape[1]
    for row in range(len(scores)):
        pair = 0
        for first in range(n_classes):
            wins, total = 0.0, 0.0
            for second in range(first + 1, n_classes):
                score = scores[row, pair]
                won = 1.0 if (score > 0) | (zero_favours_first & (score == 0)) else 0.0
                wins += won
                total += score
                votes[row, second] += 1 - won
                sums[row, second] -= score
                pair += 1
            votes[row, first] += wins
            sums[row, first] += total
