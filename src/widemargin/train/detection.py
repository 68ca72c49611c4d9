"""From a folder of object crops and backgrounds to a detector."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widemargin.readers.annotations.folder import BACKGROUND
from widemargin.readers.annotations.folder import FORMATS as ANNOTATIONS
from widemargin.readers.images.decoding import BrokenImageError, survey_images
from widemargin.readers.images.folders import FORMATS, list_images, shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.vision.detection.detector import Detector
from widemargin.vision.layouts import refuse_boxes, refuse_masks

_LAYOUT = (
    f"--task detect needs a folder of images with their boxes ({ANNOTATIONS}), or one that holds a "
    f"folder named {BACKGROUND}, of images without the object, and one folder of crops of it"
)
_MOST_STRETCH = 1.5  # of a crop's shape against the median, before it is worth a warning


class Examples(NamedTuple):
    objects: list[str]
    backgrounds: list[str]
    label: str
    n_broken: int


def new_detector(parameters: Mapping[str, Any]) -> Detector:
    known = sorted(set(Detector().get_params()) - {"n_jobs", "verbose"})
    for name in parameters.keys() - known:
        raise InputError(f"A detector has no parameter {name!r}. It has {', '.join(known)}.")
    return Detector(**parameters)


def read_examples(folder: str, n_jobs: int | None) -> Examples:
    """The crops may also lie in the folder itself. Broken images are skipped, with a warning."""
    if Path(folder).is_file():
        raise InputError(f"{_LAYOUT}; {shown(folder)} is a file.")
    found = list_images(folder)
    groups: dict[str | None, list[str]] = {}
    for path, name in zip(found.paths, found.labels, strict=True):
        groups.setdefault(BACKGROUND if str(name).lower() == BACKGROUND else name, []).append(path)
    refuse_masks(folder)
    refuse_boxes(folder, [path for name in groups if name != BACKGROUND for path in groups[name]])
    kinds = [name for name in groups if name not in (None, BACKGROUND)]
    if BACKGROUND not in groups or len(groups) < 2 or len(kinds) > 1:
        names = shown(", ".join(filter(None, groups))[:200]) or "none"
        raise InputError(f"{_LAYOUT}. The folders of images in {shown(folder)} are: {names}.")
    loose = groups.get(None, []) if kinds else []
    for paths, why in ((loose, "in neither folder"), (found.unsupported, f"not in {FORMATS}")):
        if paths:
            warnings.warn(
                f"Left out {len(paths):,} image(s) {why}, such as {paths[0]}.", stacklevel=2
            )
    kind = kinds[0] if kinds else None
    objects, shapes = _readable(groups[kind], "crops", n_jobs)
    backgrounds, _ = _readable(groups[BACKGROUND], "backgrounds", n_jobs)
    _warn_of_odd_shapes(objects, np.array(shapes))
    n_broken = len(groups[kind]) + len(groups[BACKGROUND]) - len(objects) - len(backgrounds)
    return Examples(objects, backgrounds, kind or "object", n_broken)


def train(detector: Detector, examples: Examples) -> Detector:
    labels = [examples.label] * len(examples.objects) + [BACKGROUND] * len(examples.backgrounds)
    return detector.fit(examples.objects + examples.backgrounds, labels)


def _readable(paths: list[str], what: str, n_jobs: int | None) -> tuple[list[str], list[float]]:
    """The paths that decode, and each one's width over its height."""
    kept, shapes = [], []
    for path, facts in zip(paths, survey_images(paths, thread_count(n_jobs)), strict=True):
        if isinstance(facts, BrokenImageError):
            warnings.warn(f"Skipped {shown(path)}: {facts.reason}.", stacklevel=3)
        else:
            kept.append(path)
            shapes.append(facts.width / facts.height)
    if not kept:
        raise InputError(f"None of the {what} can be read. Replace them with {FORMATS} files.")
    return kept, shapes


def _warn_of_odd_shapes(paths: list[str], shapes: np.ndarray) -> None:
    is_odd = abs(np.log(shapes / np.median(shapes))) > np.log(_MOST_STRETCH)
    if is_odd.any():
        warnings.warn(
            f"{is_odd.sum():,} crop(s), such as {shown(paths[is_odd.argmax()])}, are far from the "
            "usual shape and are stretched to it. A detector learns one view, framed alike.",
            stacklevel=3,
        )
