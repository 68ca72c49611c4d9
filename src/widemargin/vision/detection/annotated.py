"""Training from annotated images: a cascade for each class, scored on images that it never saw."""

import dataclasses
import os
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widemargin.readers.images.decoding import (
    ImageSource,
    Size,
    has_color,
    image_size,
    preview,
    read_image,
)
from widemargin.runtime.errors import InputError
from widemargin.vision.base import ImageEstimator, Images
from widemargin.vision.descriptors.backbone import Backbone
from widemargin.vision.detection import boxes
from widemargin.vision.detection.annotations import Annotation
from widemargin.vision.detection.cascade import Cascade, train_cascade
from widemargin.vision.detection.proposals import Settings
from widemargin.vision.detection.scenes import Scenes
from widemargin.vision.detection.scoring import ClassScore, Scores, score_class
from widemargin.vision.near_copies import find_near_copies

USELESS = 0.3  # an AP at an overlap of 0.5

_HELD_OUT, _MOST_HELD_OUT, _RUNS = 0.2, 200, 4
_MOST_COPIES = 10
_VARIANT = re.compile(r"(.+)\.rf\.[0-9a-f]+\.\w+")  # Roboflow's augmented copies of one image


class Trained(NamedTuple):
    cascades: dict[str, Cascade]
    color: bool
    held_out: Scores


def train(
    owner: ImageEstimator,
    images: Images,
    annotations: Sequence[Annotation],
    settings: Settings,
    network: Backbone | None,
) -> Trained:
    labels = sorted({label for each in annotations for label in each.labels[each.counted].tolist()})
    if not labels:
        raise InputError("The annotations have no box to learn from, besides difficult or crowd.")
    sizes, colors, thumbnails = zip(*owner._map(_facts, images, "Reading"), strict=True)
    annotations = list(map(_inside, annotations, sizes))
    is_held = _held_out(_groups(owner, images, thumbnails), annotations, labels)
    seen, unseen = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    cascades, scores = {}, {}
    for label in labels:
        truths = [each.only(label) for each in annotations]
        scenes = Scenes(owner, images, sizes, any(colors), label, truths, seen)
        cascade, found = train_cascade(scenes, unseen, settings, network)
        by_place = dict(zip(unseen.tolist(), found, strict=True))
        offset = score_class(by_place, truths).best_threshold() or 0.0
        for own in found:
            own[:, 4] -= offset
        cascades[label] = dataclasses.replace(cascade, offset=offset)
        scores[label] = score_class(by_place, truths)
    _warn(scores)
    return Trained(cascades, any(colors), Scores(len(unseen), scores))


def _warn(scores: dict[str, ClassScore]) -> None:
    if unscored := [label for label, each in scores.items() if not len(each.objects)]:
        warnings.warn(
            f"No held-out image has {', '.join(unscored)}, so it is not known how well that is "
            "found. Annotate more images.",
            stacklevel=5,
        )
    if useless := [f"{k} ({each.ap50:.2f})" for k, each in scores.items() if each.ap50 < USELESS]:
        warnings.warn(
            f"The detector is useless for {', '.join(useless)}, whose AP on held-out images is "
            f"below {USELESS}. Check that the boxes lie on the objects and that every object has "
            "one, and annotate more images. Objects of many poses may need a backbone.",
            stacklevel=5,
        )


def _facts(image: ImageSource) -> tuple[Size, bool, np.ndarray]:
    small = preview(image, longest=256)
    return image_size(image), has_color(small), read_image(small, color=False, size=(32, 32))


def _inside(truth: Annotation, size: Size) -> Annotation:
    """A detector's boxes end at the border, so the true ones must too."""
    inside = boxes.clipped(truth.boxes, size[::-1])
    return Annotation(inside, truth.labels, truth.difficult, truth.crowd)


def _groups(owner: ImageEstimator, images: Images, thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each image, in their order, which its copies share."""
    places, first = np.arange(len(images)), dict[object, int]()
    copies = find_near_copies(thumbnails, owner.brightness_, owner._threads)
    copies = places if copies is None else copies
    # So many are no copies but frames of a fixed camera, which the runs keep apart.
    is_frame = np.bincount(copies)[copies] > max(_MOST_COPIES, _HELD_OUT * len(images))
    links = []
    for place, image in enumerate(images):
        look = thumbnails[place].tobytes() if is_frame[place] else copies[place]
        links.append((place, first.setdefault(look, place)))
        if isinstance(image, str | os.PathLike) and (variant := _VARIANT.fullmatch(str(image))):
            links.append((place, first.setdefault(variant[1], place)))
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(images), len(images)))
    return connected_components(graph, directed=False)[1]


def _held_out(groups: np.ndarray, annotations: list[Annotation], labels: list[str]) -> np.ndarray:
    """A few runs of images, and not single ones, since neighbours may be frames of one video."""
    count, share = groups.max() + 1, min(_HELD_OUT, _MOST_HELD_OUT / len(groups))
    runs = np.clip(int(count * share), 1, _RUNS)
    is_held = groups * runs / count % 1 >= 1 - share - 1e-9
    for label in labels:
        has = np.array([label in each.labels[each.counted] for each in annotations])
        if 2 * (has & is_held).sum() > has.sum():  # too little of it would be left to learn from
            is_held &= ~np.isin(groups, groups[has])
    return is_held
