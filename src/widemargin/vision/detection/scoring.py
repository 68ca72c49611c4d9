"""Average precision (AP) as COCO defines it.

In each image, a class's best 100 boxes take turns. Each takes the free true box that it overlaps
most, if by enough. AP is the mean, over 101 recalls, of the best precision at that recall or above.
A box on a difficult object or inside a crowd counts neither way.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.vision.detection import boxes
from widemargin.vision.detection.annotations import Annotation

MOST_BOXES = 100
RECALLS = np.linspace(0, 1, 101)
_IOUS = np.linspace(0.5, 0.95, 10)
_WRONG, _IGNORED = -1, -2  # in place of a true box's number


@dataclass(frozen=True)
class ClassScore:
    """Everything but `ap` is at an overlap of 0.5. With no objects, the APs are NaN.

    Attributes:
        ap: The mean over overlaps from 0.5 to 0.95.
        curve: The precision at each of `RECALLS`.
        objects: Rows of x, y, width, height, the score that it was found with or -inf, and image.
        alarms: The same for the false boxes.
    """

    ap50: float
    ap: float
    curve: np.ndarray
    objects: np.ndarray
    alarms: np.ndarray

    def at(self, threshold: float) -> tuple[float, float]:
        """Precision and recall."""
        right, wrong = (int(np.sum(x[:, 4] > threshold)) for x in (self.objects, self.alarms))
        return _share(right, right + wrong), _share(right, len(self.objects))

    def best_threshold(self) -> float | None:
        """The middle of the thresholds whose F1 is within 2% of the best. None if none is found."""
        hits, alarms = np.sort(self.objects[:, 4]), np.sort(self.alarms[:, 4])
        tried = np.linspace(-1, 1, 201)
        right, wrong = (len(x) - np.searchsorted(x, tried, "right") for x in (hits, alarms))
        if not right.any():
            return None
        f1 = right / (right + wrong + len(hits))
        return float(np.median(tried[f1 >= 0.98 * f1.max()]))


@dataclass(frozen=True)
class Scores:
    """`ap50` and `ap` are means over the classes that have objects."""

    n_images: int
    classes: dict[str, ClassScore]

    @property
    def ap50(self) -> float:
        return _mean([each.ap50 for each in self.classes.values()])

    @property
    def ap(self) -> float:
        return _mean([each.ap for each in self.classes.values()])


def score_class(found: Mapping[int, np.ndarray], truths: Sequence[Annotation]) -> ClassScore:
    """`found` has the boxes of some images, best first, by their places among `truths`."""
    rows, outcomes, objects = (
        [np.empty((0, 6))],
        [np.empty((len(_IOUS), 0), int)],
        [np.empty((0, 6))],
    )
    for place, own in found.items():
        own, truth = own[:MOST_BOXES], truths[place]
        outcomes.append(matched := _matched(own, truth))
        rows.append(np.column_stack([own[:, :5], np.full(len(own), place)]))
        scores = np.full(len(truth.boxes), -np.inf)
        scores[matched[0, matched[0] >= 0]] = own[matched[0] >= 0, 4]
        objects.append(
            np.column_stack([truth.boxes, scores, np.full(len(scores), place)])[truth.counted]
        )
    ranked, true = np.vstack(rows), np.vstack(objects)
    order = np.argsort(-ranked[:, 4], kind="stable")
    ranked, ranks = ranked[order], np.hstack(outcomes)[:, order]
    curves = np.array([_curve(each[each != _IGNORED] >= 0, len(true)) for each in ranks])
    ap50, ap = float(curves[0].mean()), float(curves.mean())
    return ClassScore(ap50, ap, curves[0], true, ranked[ranks[0] == _WRONG])


def _matched(found: np.ndarray, truth: Annotation) -> np.ndarray:
    """For each overlap and box, the number of the true box that it takes."""
    in_crowd = boxes.shared_areas(found, truth.boxes) / boxes.areas(found)[:, None]
    overlaps = np.where(truth.crowd, in_crowd, boxes.ious(found, truth.boxes))
    matched, counted = np.full((len(_IOUS), len(found)), _WRONG), truth.counted
    is_free = np.ones((len(_IOUS), len(counted)), bool)
    for box in np.flatnonzero((overlaps >= _IOUS[0]).any(axis=1)):
        # An object that counts comes before any that does not, and the last wins a tie.
        merits = (is_free & (overlaps[box] >= _IOUS[:, None])) * (overlaps[box] + 2 * counted)
        levels = np.flatnonzero(merits.any(axis=1))
        best = len(counted) - 1 - merits[levels, ::-1].argmax(axis=1)
        is_free[levels, best] = truth.crowd[best]
        matched[levels, box] = np.where(counted[best], best, _IGNORED)
    return matched


def _curve(is_right: np.ndarray, n_objects: int) -> np.ndarray:
    if not n_objects:
        return np.full(len(RECALLS), np.nan)
    right = is_right.cumsum()
    precision = np.append(right / np.arange(1, len(right) + 1), 0)
    return np.maximum.accumulate(precision[::-1])[::-1][np.searchsorted(right / n_objects, RECALLS)]


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def _mean(values: list[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan
