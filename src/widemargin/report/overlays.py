"""A segmenter's page: its scores by class, and pictures of its best and its worst images."""

import base64
import io
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from widemargin.report import page, segmentation, tables
from widemargin.report.page import Run
from widemargin.runtime.threads import parallel_map
from widemargin.vision.segmentation import drawing, scores
from widemargin.vision.segmentation.legend import Legend
from widemargin.vision.segmentation.masked_images import MaskedImages

_LONGEST = 420  # pixels
_WORST = 4
_WRONG = np.array([213, 94, 0], np.uint8)


class Example(NamedTuple):
    """`pictures` are data URIs of the image, its mask, the answer and the mistakes."""

    rank: str
    name: str
    score: float
    pictures: list[str]


def render(
    run: Run,
    models: Sequence[Any],
    data: MaskedImages,
    legend: Legend,
    tally: scores.Tally,
    threads: int,
) -> str:
    """Each image is shown as its own one of the `models` labels it."""
    colors, own = drawing.palette(len(tally.labels)), models[0].colors_
    colors[: len(own)] = own

    def example(entry: tuple[int, str]) -> Example:
        at, rank = entry
        pixels, truth = data.pixels(at), data.codes(at, legend)
        pictures = _pictures(pixels, truth, models[at].segment(pixels), colors)
        return Example(rank, PurePath(str(data.images[at])).name, tally.by_image[at], pictures)

    confusion = tally.confusion
    return page.fill(
        "segmenter.html",
        run,
        figures=segmentation.figures(tally.labels, confusion),
        classes=segmentation.class_rows(tally.labels, confusion),
        colors=[f"#{color.tobytes().hex()}" for color in colors],
        confusions=tables.frequent_confusions(confusion.round().astype(np.int64), tally.labels),
        examples=parallel_map(example, list(_chosen(tally.by_image).items()), threads),
    )


def _chosen(by_image: np.ndarray) -> dict[int, str]:
    order = np.argsort(by_image, kind="stable")[: np.isfinite(by_image).sum()].tolist()
    chosen = {order[len(order) // 2]: "Typical"}
    for at, rank in [(order[-1], "The best"), *((at, "Among the worst") for at in order[:_WORST])]:
        chosen.setdefault(at, rank)
    return chosen


def _pictures(
    pixels: np.ndarray, truth: np.ndarray, found: np.ndarray, colors: np.ndarray
) -> list[str]:
    """What has no label stays grey."""
    grey = np.asarray(Image.fromarray(pixels).convert("L").convert("RGB"))
    painted, answered = (
        np.asarray(drawing.overlay_image(pixels, mask.astype(np.uint8), colors))
        for mask in (truth.clip(0), found)
    )
    is_wrong = (truth >= 0) & (truth != found)
    return [
        _uri(pixels),
        _uri(np.where((truth >= 0)[..., None], painted, grey)),
        _uri(answered),
        _uri(np.where(is_wrong[..., None], _WRONG, grey // 3 + 160)),
    ]


def _uri(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LONGEST, _LONGEST))
    image.save(file, "jpeg", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
