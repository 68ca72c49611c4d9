"""The folds on which a fitted margin classifier is refitted, to score rows that it has not seen.

A row beyond the margin has no part in the model, so its score is already its leave-one-out score.
Only the others, and the nearest of those beyond, are refitted and scored again.
"""

import numpy as np

FOLDS = 5
_BYSTANDERS = 0.5  # rows beyond the margin that take part, for each that is not
_FEWEST_BYSTANDERS = 50  # of each class


def deal_folds(codes: np.ndarray, weights: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """Each row's fold, stratified. It is -1, never held out, in a class too small for them all."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rows = rows[np.bincount(codes[rows])[codes[rows]] >= count]
    folds = np.full(len(codes), -1)
    folds[rows] = np.arange(len(rows)) % count
    return folds


def near_rows(margins: np.ndarray, is_support: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The places of the support vectors, and of the rows most likely to become ones in a fold."""
    is_near, others = is_support.copy(), np.flatnonzero(~is_support)
    others = others[np.argsort(margins[others])]
    is_near[others[: int(_BYSTANDERS * (len(margins) - len(others)))]] = True
    for code in range(codes.max() + 1):
        is_near[others[codes[others] == code][:_FEWEST_BYSTANDERS]] = True
    return np.flatnonzero(is_near)
