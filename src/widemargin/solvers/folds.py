"""The folds on which a fitted margin classifier is refitted, to score rows that it has not seen.

A row beyond the margin has no part in the model, so its score is already its leave-one-out score.
Only the others, and the nearest of those beyond, are refitted and scored again.

Copies of a row are first merged into one row with the sum of their weights.
"""

import numpy as np

FOLDS = 5
_BYSTANDERS = 0.5  # rows beyond the margin that take part, for each that is not
_FEWEST_BYSTANDERS = 50  # of each class
_ROUNDING = 1e-6  # of a margin
_MOST_STRETCH = 10  # beyond, the fold's model is a constant, and its spread is rounding error


def deal_folds(
    codes: np.ndarray, weights: np.ndarray, firsts: np.ndarray, seed: int, count: int = FOLDS
) -> np.ndarray:
    """Each row's fold, stratified. It is -1, never held out, in a class too small for them all.

    `firsts` gives each row the first of its copies. Copies with different labels are still separate
    rows. They share a fold, and are dealt with the rarest of their classes.
    """
    rows = np.flatnonzero(weights)
    sizes = np.bincount(codes[rows], minlength=codes.max() + 1)[codes]
    if (firsts[rows] != rows).any():
        rows = rows[np.argsort(sizes[rows], kind="stable")]
        rows = rows[np.unique(firsts[rows], return_index=True)[1]]
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rows = rows[sizes[rows] >= count]
    folds = np.full(len(codes), -1)
    folds[firsts[rows]] = np.arange(len(rows)) % count
    return folds[firsts]


def aligned(held: np.ndarray, kept: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """A fold's scores of its `held` rows, moved to the scale of the whole model's.

    `kept` and `whole` are the two models' scores of the fold's training rows. They are alike when
    the margin sets the scale. At a small C it does not: scores shrink with the number of rows, and
    one row more or less in a class can move the intercept by more than all their spread.
    """
    both = np.array([kept.T, whole.T])  # few calls, since many classes make thousands of folds
    means = both.sum(axis=-1) / len(kept)
    both -= means[..., None]
    own, wanted = np.sqrt(np.vecdot(both, both))
    stretch = wanted / np.where(own > wanted / _MOST_STRETCH, own, np.inf)
    return means[1] + stretch * (held - means[0])


def near_rows(margins: np.ndarray, is_support: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The places of the support vectors, and of the rows most likely to become ones in a fold."""
    # Of several equal rows on the margin one may hold all the coefficient, but any can take over.
    is_near = margins <= margins[is_support].max(initial=-np.inf) + _ROUNDING
    others = np.flatnonzero(~is_near)
    others = others[np.argsort(margins[others])]
    is_near[others[: int(_BYSTANDERS * (len(margins) - len(others)))]] = True
    for code in range(codes.max() + 1):
        is_near[others[codes[others] == code][:_FEWEST_BYSTANDERS]] = True
    return np.flatnonzero(is_near)
