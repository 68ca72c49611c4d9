"""How well scores rank the classes, which still tells something where accuracy does not."""

import numpy as np

_RARE = 0.4  # of an even share
_FEWEST_ROWS = 10  # of one class among several, before it counts as rare and not as a stray


def main_classes(counts: np.ndarray) -> np.ndarray:
    """The places of the classes with enough rows to judge, or else of all that occur."""
    enough = np.flatnonzero(counts >= _FEWEST_ROWS)
    return enough if len(enough) > 1 else np.flatnonzero(counts)


def needs_ranking(true_counts: np.ndarray, predicted_counts: np.ndarray) -> bool:
    """Whether accuracy would hardly notice the loss of a class: it is rare, or rarely predicted."""
    places = main_classes(true_counts)
    sizes = true_counts[places], predicted_counts[places]
    return len(places) > 1 and any(each.min() <= _RARE * each.mean() for each in sizes)


def areas(members: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The ROC AUC and the average precision, from the scores of a class's rows and of the rest."""
    members, others = np.sort(members), np.sort(others)
    below = np.searchsorted(others, members)
    beaten = (below.mean() + np.searchsorted(others, members, "right").mean()) / 2  # ties are half
    hits = len(members) - np.searchsorted(members, members)
    return float(beaten / len(others)), float(np.mean(hits / (hits + len(others) - below)))


def roc_area(
    is_member: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[float, np.ndarray]:
    """The area under the ROC curve, and each row's influence on it. `shares` sum to 1.

    By DeLong's method, the influence comes from the share of the other class that a row beats.
    """
    levels, ranks = np.unique(scores, return_inverse=True)
    emphasis = 1 / np.where(is_member, shares[is_member].sum(), shares[~is_member].sum())
    others, members = (
        np.bincount(ranks, shares * emphasis * rows, len(levels))
        for rows in (~is_member, is_member)
    )
    others_below, members_above = others.cumsum() - others / 2, 1 - members.cumsum() + members / 2
    area = float(members @ others_below)
    beaten = np.where(is_member, others_below[ranks], members_above[ranks])
    return area, (beaten - area) * emphasis


def ranking_loss(
    truth: np.ndarray, scores: np.ndarray, places: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A loss for each row, with the mean and the sampling error of 1 - AUC.

    That is the mean AUC of the classes at `places`, each against the rest. It is NaN if the rows
    are all of one class.
    """
    shares, present = weights / weights.sum(), np.unique(truth)
    places = np.intersect1d(places, present)
    if len(present) < 2 or not len(places):
        return np.full(len(truth), np.nan)
    found = (roc_area(truth == place, scores[:, place], shares) for place in places)
    return 1 - np.mean([area + len(truth) * shares * pull for area, pull in found], axis=0)
