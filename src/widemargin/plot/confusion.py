"""The confusion matrix."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes

from widemargin.plot import inputs, style, text
from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError

MOST_CLASSES = 120
_MOST_CONFUSED = 40
_MOST_WITH_COUNTS = 40
_SMALLEST_TYPE = 5.0


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """True classes down, predictions across. Right answers are blue, and mistakes orange.

    A cell's shade is its share of the true class, and its number the count. Of more than 120
    classes, the 40 with the most mistakes are drawn.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (rows,)
        The true and the predicted labels.
    classes : array-like or None, default=None
        The order of the classes. None sorts them.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.confusion_matrix(["cat", "dog", "dog"], ["cat", "dog", "cat"])
    """
    truth = inputs.column(y_true, "y_true")
    labels, codes = inputs.encode(classes, truth, inputs.column(y_pred, "y_pred", len(truth)))
    if (size := len(labels)) > MAX_CLASSES:
        raise InputError(f"{size:,} different labels are not classes. Try plot.residuals.")
    counts = np.bincount(codes[0] * size + codes[1], minlength=size**2).reshape(size, size)
    return draw_confusion(style.axis(ax, *inches_for(labels)), counts, labels)


def inches_for(labels: Sequence[Hashable]) -> tuple[float, float]:
    """A figure in which every class has a name."""
    size = len(labels) if len(labels) <= MOST_CLASSES else _MOST_CONFUSED
    cells = float(np.interp(size, [4, 10, 26, 100, 120], [2.9, 3.9, 6.6, 9.6, 11]))
    names = 0.065 * max(map(text.columns_of, text.shown(labels)))
    return cells + 0.6 + names, cells + 0.6 + (names if names * size > cells else 0)


def draw_confusion(ax: Axes, counts: np.ndarray, labels: Sequence[Hashable]) -> Axes:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names, note = text.shown(labels), ""
    if len(labels) > MOST_CLASSES:
        kept = _most_confused(counts)
        counts, shares = counts[np.ix_(kept, kept)], shares[np.ix_(kept, kept)]
        names = [names[place] for place in kept]
        note = f" (the {len(kept)} most confused of {len(labels):,} classes)"
    # The root lifts rare mistakes, which are what one looks for.
    colors = style.ORANGES(np.sqrt(shares))
    np.einsum("iic->ic", colors)[:] = style.BLUES(shares.diagonal())
    colors[counts == 0] = (0.972, 0.976, 0.98, 1)
    ax.imshow(colors, interpolation="none")
    is_true = np.flatnonzero(counts.any(axis=1))  # an action such as "review" needs no row
    rows = is_true[-1] + 1 if len(is_true) else len(names)
    style.no_frame(ax)
    size = len(names)
    cell = min(style.size_in_points(ax)) / size
    if cell >= _SMALLEST_TYPE:
        borders, width = np.arange(size - 1) + 0.5, min(1.5, cell / 14)
        ax.hlines(borders, -0.5, size - 0.5, color="white", linewidth=width)
        ax.vlines(borders, -0.5, size - 0.5, color="white", linewidth=width)
    _name_classes(ax, names, cell)
    if size <= _MOST_WITH_COUNTS:
        _write_counts(ax, counts, colors, cell)
    ax.set(xlabel=f"Predicted{note}", ylabel="True", ylim=(rows - 0.5, -0.5))
    return ax


def _most_confused(counts: np.ndarray) -> np.ndarray:
    """The classes of the largest cells off the diagonal, so that both of each pair are there."""
    truth, predicted = np.nonzero(counts - np.diag(counts.diagonal()))
    order = np.argsort(-counts[truth, predicted], kind="stable")
    places = [*np.column_stack([truth, predicted])[order].ravel().tolist(), *range(len(counts))]
    return np.sort(list(dict.fromkeys(places))[:_MOST_CONFUSED])


def _name_classes(ax: Axes, names: list[str], cell: float) -> None:
    step = math.ceil(_SMALLEST_TYPE / cell)  # on a small axis, only every so many
    places, points = range(0, len(names), step), min(9.5, max(_SMALLEST_TYPE, cell * step))
    across: dict[str, str | float] = {}
    if 0.62 * points * max(map(text.columns_of, names)) > cell * step:
        across = {"ha": "right", "rotation_mode": "anchor", "rotation": 40}
        if cell <= 2 * points:
            across |= {"rotation": 90, "va": "center"}
    text.set_names(ax.xaxis, places, names[::step], fontsize=points, **across)
    text.set_names(ax.yaxis, places, names[::step], fontsize=points)


def _write_counts(ax: Axes, counts: np.ndarray, colors: np.ndarray, cell: float) -> None:
    points = min(11, 0.55 * cell, 1.35 * cell / len(f"{counts.max():,}"))
    if points >= _SMALLEST_TYPE:
        for row, place in np.argwhere(counts):
            look = {"color": style.ink_on(colors[row, place]), "fontsize": points}
            text.write(ax, place, row, f"{counts[row, place]:,}", in_layout=False, **look)
