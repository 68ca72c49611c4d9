"""The rows that a model got most wrong."""

import math

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from widemargin.diagnostics.mistakes import largest_errors, surest_mistakes
from widemargin.inference.anatomy import class_scores
from widemargin.plot import inputs, style, text
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.parameters import check_number
from widemargin.protocol.types import ArrayLike
from widemargin.readers.images.decoding import measure_brightness, read_image
from widemargin.runtime.errors import InputError
from widemargin.vision.base import Images, check_images

_LONGEST = 512  # pixels
_CAPTION = 0.42  # of a picture's height


def worst_mistakes(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    *,
    images: Images | None = None,
    count: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """A classifier's most confident mistakes, or a regressor's largest errors.

    Each is a bar, named by its row of X, from 0.

    Parameters
    ----------
    model : estimator
        A fitted classifier, regressor or pipeline.
    X, y : array-like
        Rows and their true values.
    images : list or None, default=None
        A path, a Pillow image or an array for each row, to draw in place of its bar.
    count : int, default=12
        The most rows to draw.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.SVC().fit(X[::2], y[::2])
    >>> ax = wm.plot.worst_mistakes(model, X[1::2], y[1::2])
    """
    check_number("count", count, at_least=1, integer=True)
    size = (shape_of(X) or (len(X),))[0]
    images = None if images is None else check_images(images)
    if images is not None and len(images) != size:
        raise InputError(f"There are {len(images):,} images for {size:,} rows.")
    truth, classifies = inputs.targets(model, y, size)
    predicted = inputs.column(model.predict(X), "The prediction", size)
    if classifies:
        labels, (truth, predicted) = inputs.encode(model.classes_, inputs.column(y, "y"), predicted)
        scores, are_chances = class_scores(model, X)
        rows, sizes = surest_mistakes(truth, predicted, scores, are_chances, count)
        names = text.shown(labels, 16)
        pairs = [(names[truth[row]], names[predicted[row]]) for row in rows]
        measure = f"{'Probability' if are_chances else 'Score lead'} of the wrong class"
    else:
        rows, sizes = largest_errors(truth, predicted, count)
        pairs = [(f"{truth[row]:.6g}", f"{predicted[row]:.6g}") for row in rows]
        measure = "True value minus prediction"
    if not len(rows):
        ax = style.axis(ax, 5.2, 1.5)
        text.write(ax, 0.5, 0.5, "No mistakes", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    if images is not None:
        return _draw_pictures(ax, [images[row] for row in rows.tolist()], pairs)
    ax = style.axis(ax, 6.4, 1.0 + 0.28 * max(len(rows), 4))
    ax.barh(range(len(rows)), np.nan_to_num(sizes), 0.68, color=style.ORANGE)
    names = [f"Row {row}: {a}, predicted {b}" for row, (a, b) in zip(rows, pairs, strict=True)]
    text.set_names(ax.yaxis, range(len(rows)), names, fontsize="small")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=measure)
    style.open_frame(ax, "x")
    ax.tick_params(axis="y", length=0)
    return ax


def _draw_pictures(ax: Axes | None, images: Images, pairs: list[tuple[str, str]]) -> Axes:
    across = min(len(images), math.ceil(math.sqrt(1.3 * len(images))))
    down, height = math.ceil(len(images) / across), 1 + _CAPTION
    ax = style.axis(ax, 1.5 * across, 1.4 * height * down)
    width_points, height_points = style.size_in_points(ax)
    side = min(width_points / across, height_points / (down * height))
    longest = max(text.columns_of(name) for pair in pairs for name in pair) + 2
    points = min(9, side * min(0.15, 1.7 / longest))
    brightness = measure_brightness(images, 1)
    for place, (image, (truth, predicted)) in enumerate(zip(images, pairs, strict=True)):
        pixels = read_image(image, longest=_LONGEST, brightness=brightness)
        x, y = place % across + 0.5, place // across * height + 0.5
        half_height, half_width = 0.45 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        extent = (x - half_width, x + half_width, y + half_height, y - half_height)
        ax.imshow(pixels, cmap="gray", extent=extent)
        text.write(ax, x, y + 0.57, truth, fontsize=points)
        text.write(ax, x, y + 0.73, f"→ {predicted}", fontsize=points, color=style.ORANGE)
    ax.set(xlim=(0, across), ylim=(down * height, 0))
    ax.set_axis_off()
    return ax
