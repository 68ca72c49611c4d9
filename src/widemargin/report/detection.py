"""The page of a detector: its scores, precision against recall, and its worst mistakes."""

import base64
import io
import math
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from widemargin import __version__
from widemargin.diagnostics.curves import Curve
from widemargin.plot.curves import draw_curves
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import read_image
from widemargin.report.page import Run, _environment
from widemargin.report.svg import chart
from widemargin.vision.detection import boxes
from widemargin.vision.detection.drawing import draw_boxes
from widemargin.vision.detection.scenes import Scene
from widemargin.vision.detection.scoring import RECALLS, Scores

_MOST_PICTURES = 10  # of each kind
_PIXELS, _ZOOM_OUT = 240, 1.8
_MISSED, _FALSE = 2, 1  # among the colours of `draw_boxes`


class Mistake(NamedTuple):
    label: str
    score: float
    name: str
    picture: str


def detection_page(run: Run, scores: Scores, images: Sequence[str], threshold: float) -> str:
    """The scores refer to `images` by their places."""
    classes = {label: each for label, each in scores.classes.items() if len(each.objects)}
    misses = {label: _worst(each.objects, 1, threshold) for label, each in scores.classes.items()}
    alarms = {label: _worst(each.alarms, -1, threshold) for label, each in scores.classes.items()}
    curves = [
        Curve(place, RECALLS, each.curve, each.ap50, math.nan)
        for place, each in enumerate(classes.values())
    ]
    draw = partial(draw_curves, curves=curves, labels=list(classes), precision=True)
    return (
        _environment()
        .get_template("detection.html")
        .render(
            run=run,
            name=PurePath(run.data_name).name or run.data_name,
            version=__version__,
            found=None,
            search=None,
            scores=scores,
            threshold=threshold,
            chart=curves and chart("Precision against recall", (5.2, 3.9), draw),
            n_misses=sum(map(len, misses.values())),
            n_alarms=sum(map(len, alarms.values())),
            misses=_pictures(misses, images, _MISSED, run.brightness),
            alarms=_pictures(alarms, images, _FALSE, run.brightness),
        )
    )


def _worst(rows: np.ndarray, sign: int, threshold: float) -> np.ndarray:
    """With a sign of 1, the rows that the threshold drops, lowest first; with -1, the others."""
    rows = rows[(rows[:, 4] > threshold) == (sign < 0)]
    return rows[np.lexsort((-boxes.areas(rows), sign * rows[:, 4]))]


def _pictures(
    worst: dict[str, np.ndarray], images: Sequence[str], color: int, brightness: Brightness
) -> list[Mistake]:
    """The classes take turns, or the commonest would fill the page."""
    turns = [(k, label) for k in range(_MOST_PICTURES) for label in worst if k < len(worst[label])]
    mistakes = []
    for rank, label in turns[:_MOST_PICTURES]:
        box = worst[label][rank, None]
        path = images[int(box[0, 5])]
        pixels = read_image(path, brightness=brightness)
        side, size = _ZOOM_OUT * box[0, 2:4].max(), np.array(pixels.shape[1::-1])
        sides = np.minimum(side, size)
        corner = np.clip(boxes.centres(box)[0] - sides / 2, 0, size - sides)
        scale = _PIXELS / sides.max()
        width, height = np.ceil(sides * scale).astype(int).tolist()
        patch = Scene(pixels).cut(np.array([[*corner, *sides]]), (height, width))[0]
        file, inside = io.BytesIO(), (box[:, :4] - [*corner, 0, 0]) * scale
        draw_boxes(patch, inside, [""], [color], line=3).save(file, "jpeg", quality=85)
        picture = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        mistakes.append(Mistake(label, box[0, 4], PurePath(path).name, picture))
    return mistakes
