"""Numbers, values and pictures as the page shows them."""

import base64
import io
import math
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from widemargin.plot import text
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import BrokenImageError, read_image

NOTHING = "\N{EN DASH}"
_THUMBNAIL_PIXELS = 224
_SMALL_PIXELS = 64  # up to here, single pixels show, and JPEG would smear them


class Measure(NamedTuple):
    title: str
    is_percent: bool = False
    higher_is_better: bool = True


MEASURES = {
    "accuracy": Measure("Accuracy", is_percent=True),
    "balanced_accuracy": Measure("Balanced accuracy", is_percent=True),
    "f1_macro": Measure("Macro F1"),
    "f1": Measure("F1"),
    "roc_auc": Measure("ROC AUC"),
    "average_precision": Measure("Average precision"),
    "rmsle": Measure("RMSLE", higher_is_better=False),
    "log_loss": Measure("Log loss", higher_is_better=False),
    "mean_cost": Measure("Mean cost", higher_is_better=False),
    "rmse": Measure("RMSE", higher_is_better=False),
    "mae": Measure("Mean absolute error", higher_is_better=False),
    "r2": Measure("R²"),
}


def measured(value: float, name: str) -> str:
    if name in ("f1", "f1_macro", "roc_auc", "average_precision", "r2") and abs(value) < 100:
        return f"{value:.3f}"
    return percent(value) if MEASURES[name].is_percent else number(value)


def percent(share: float) -> str:
    """Never 0% or 100% unless it is exactly that."""
    if math.isnan(share):
        return NOTHING
    if min(share, 1 - share) < 1e-12:
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return NOTHING
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


def value(cell: Any, width: int = 60) -> str:
    """A cell of the user's data, or a label."""
    if cell is None:
        return NOTHING
    if isinstance(cell, np.datetime64):
        return str(cell).removesuffix("T00:00:00").replace("T", " ")
    if isinstance(cell, str):
        return text.shortened(text.visible(cell), width)
    return number(float(cell), 6)


def last_parts(path: str) -> str:
    """An image's class folder and name."""
    return "/".join(PurePath(path).parts[-2:])


def thumbnail(path: str, brightness: Brightness) -> str | None:
    """A data URI, of pixels alone: none of the file's metadata. None if it cannot be read."""
    try:
        pixels = read_image(path, longest=_THUMBNAIL_PIXELS, brightness=brightness)
    except BrokenImageError:
        return None
    kind, file = "png" if max(pixels.shape) <= _SMALL_PIXELS else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
