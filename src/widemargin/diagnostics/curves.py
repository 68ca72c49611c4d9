"""How well scores rank and how true probabilities are, as curves of few points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z95 = 1.959964
_LEAST_CHANCE = 1e-15
_MOST_BINS = 10
_ROWS_PER_BIN, _FEWEST_IN_BIN = 10, 5


@dataclass(frozen=True, eq=False)
class Curve:
    """One class against the rest. `area` is exact, though the points are thinned.

    Attributes:
        place: The class's column among the scores.
        share: The class's share of the rows, or NaN for boxes.
    """

    place: int
    x: np.ndarray
    y: np.ndarray
    area: float
    share: float


@dataclass(frozen=True, eq=False)
class Reliability:
    """For each bin of rows: the mean stated probability, and the share that came true.

    Attributes:
        low, high: The 95% interval of `observed`.
        error: The mean distance between `stated` and `observed`, over the rows.
    """

    stated: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    error: float


def class_curves(
    truth: np.ndarray, scores: np.ndarray, places: Sequence[int], *, precision: bool
) -> list[Curve]:
    """ROC or precision-recall curves. A class with no rows, or with all of them, has none."""
    points = 300 if len(places) <= 10 else 60
    curves = []
    for place in places:
        is_member = truth == place
        if is_member.any() and not is_member.all():
            x, y, area = _trace(is_member, scores[:, place], precision)
            kept = _evenly_along(x, y, points)
            curves.append(Curve(int(place), x[kept], y[kept], area, float(is_member.mean())))
    return curves


def _trace(
    is_member: np.ndarray, scores: np.ndarray, precision: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    order = np.argsort(scores)[::-1]
    ranked = scores[order]
    ends = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1)  # ties go together
    hits = is_member[order].cumsum()[ends]
    recall = np.append(0, hits / hits[-1])
    if precision:
        exact = hits / (ends + 1)
        return recall, np.append(exact[0], exact), float(np.diff(recall) @ exact)
    alarms = np.append(0, (ends + 1 - hits) / (len(ranked) - hits[-1]))
    return alarms, recall, float(np.trapezoid(recall, alarms))


def _evenly_along(x: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """The points on either side of `count` even steps, so that corners and jumps survive."""
    length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    after = np.searchsorted(length, np.linspace(0, length[-1], count))
    return np.unique(np.clip(np.r_[after - 1, after, len(x) - 1], 0, len(x) - 1))


def reliability(truth: np.ndarray, probabilities: np.ndarray) -> Reliability:
    """With two classes, of the second's probability; with more, of the likeliest class's."""
    if probabilities.shape[1] == 2:
        stated, came_true = probabilities[:, 1], truth == 1
    else:
        stated, came_true = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    count = int(np.clip(len(truth) // _ROWS_PER_BIN, 2, _MOST_BINS))
    bins = np.minimum((stated * count).astype(int), count - 1)
    # A bin of a row or two would be mere noise, so it joins the nearest fuller one.
    sizes = np.bincount(bins)
    full = np.flatnonzero(sizes >= min(_FEWEST_IN_BIN, sizes.max()))
    bins = np.abs(np.arange(count)[:, None] - full).argmin(axis=1)[bins]
    rows = np.bincount(bins)
    means, observed = np.bincount(bins, stated) / rows, np.bincount(bins, came_true) / rows
    error = float(np.average(np.abs(means - observed), weights=rows))
    return Reliability(means, observed, *wilson(observed, rows), error)


def log_losses(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(truth)), truth].clip(_LEAST_CHANCE, 1))


def wilson(share: np.ndarray | float, rows: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The 95% score interval of a share, which stays honest near 0 and 1 and with few rows."""
    pull = Z95**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(share * (1 - share) * pull + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
