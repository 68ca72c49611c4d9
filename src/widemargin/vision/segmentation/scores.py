"""Scores of a segmentation, from the counts of pixels with true classes down and answers across."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, spans
from widemargin.vision.segmentation.legend import Legend
from widemargin.vision.segmentation.masked_images import MaskedImages

_IMAGES_AT_ONCE = 64


def confusion_of(
    truth: np.ndarray, answers: np.ndarray, size: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """(size, size). A pixel whose truth is negative has no label, and is not counted."""
    cells = (np.maximum(truth, -1).astype(np.int32) + 1) * size + answers
    return np.bincount(cells.ravel(), weights, (size + 1) * size)[size:].reshape(size, size)


def iou_of(confusion: np.ndarray) -> np.ndarray:
    """Each class's intersection over union. NaN for one that is neither there nor answered."""
    right = confusion.diagonal()
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - right
    return np.divide(right, union, out=np.full(len(right), np.nan), where=union > 0)


def mean_iou(confusion: np.ndarray) -> float:
    return float(np.nanmean(iou_of(confusion)))


def baseline_iou(confusion: np.ndarray) -> float:
    """The mean IoU with no model: of one answer for all, or of guesses in the classes' shares."""
    shares = confusion.sum(axis=1) / confusion.sum()
    shares = shares[shares > 0]
    return float(max(shares.max() / len(shares), np.mean(shares / (2 - shares))))


class Tally(NamedTuple):
    """The pixels of some images, by the classes of their masks.

    Attributes:
        by_image: Each image's mean IoU, or NaN if none of its pixels has a label.
    """

    labels: list[str]
    confusion: np.ndarray
    by_image: np.ndarray


def tally(
    models: Sequence[Any],
    data: MaskedImages,
    legend: Legend,
    threads: int,
    monitor: Monitor | None = None,
) -> Tally:
    """Each image is labelled by its own one of the `models`, whose classes open the legend."""
    if len(models[0].actions_) > len(models[0].classes_):
        raise InputError("IoU is for classes, but this model's costs add other answers.")
    labels, size = [str(label) for label in legend.classes.tolist()], len(legend.classes)

    def count(at: int) -> np.ndarray:
        (monitor or Monitor()).tick(at / len(data))
        return confusion_of(data.codes(at, legend), models[at].segment(data.pixels(at)), size)

    total, by_image = np.zeros((size, size), np.int64), list[float]()
    for batch in spans(len(data), _IMAGES_AT_ONCE):
        for own in parallel_map(count, range(batch.start, batch.stop), threads):
            total += own
            by_image.append(mean_iou(own) if own.any() else np.nan)
    if not total.any():
        raise InputError("No pixel of these masks has a label, so there is nothing to score.")
    return Tally(labels, total, np.array(by_image))
