"""ROC, precision-recall and calibration curves."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from widemargin.diagnostics.curves import Curve, Reliability, class_curves, reliability
from widemargin.inference.anatomy import as_columns
from widemargin.plot import inputs, style, text
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError

_MOST_NAMED, _WORST_NAMED, _MOST_DRAWN = 6, 4, 120


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of a class that is found, against the share of other rows taken for it.

    Two classes give one curve, for the second. More give one each against the rest; of more than
    six, the four weakest are named.

    Parameters
    ----------
    y_true : array-like of shape (rows,)
        The true labels.
    y_score : array-like of shape (rows,) or (rows, classes)
        The result of `decision_function` or `predict_proba`.
    classes : array-like or None, default=None
        The label of each column, such as `model.classes_`. None is the sorted labels of `y_true`.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.roc_curve([0, 0, 1, 1], [-1.2, 0.3, 0.1, 2.0])
    >>> ax.get_legend().get_texts()[0].get_text()
    '1  (AUC 0.750)'
    """
    return _plot_curves(y_true, y_score, classes, ax, precision=False)


def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Precision against recall, which says more than ROC about a rare class.

    Two classes give one curve, for the second. More give one each against the rest; of more than
    six, the four weakest are named.

    Parameters
    ----------
    y_true : array-like of shape (rows,)
        The true labels.
    y_score : array-like of shape (rows,) or (rows, classes)
        The result of `decision_function` or `predict_proba`.
    classes : array-like or None, default=None
        The label of each column, such as `model.classes_`. None is the sorted labels of `y_true`.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.precision_recall_curve([0, 0, 1, 1], [-1.2, 0.3, 0.1, 2.0])
    >>> ax.get_legend().get_texts()[0].get_text()
    '1  (AP 0.833)'
    """
    return _plot_curves(y_true, y_score, classes, ax, precision=True)


def calibration_curve(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often a stated probability comes true, with 95% intervals.

    With two classes it is the second's probability; with more, that of each row's likeliest class.

    Parameters
    ----------
    y_true : array-like of shape (rows,)
        The true labels.
    y_proba : array-like of shape (rows,) or (rows, classes)
        The result of `predict_proba`.
    classes : array-like or None, default=None
        The label of each column, such as `model.classes_`. None is the sorted labels of `y_true`.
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
    >>> model = wm.LogisticRegression().fit(X[::2], y[::2])
    >>> ax = wm.plot.calibration_curve(y[1::2], model.predict_proba(X[1::2]))
    """
    labels, truth, chances = _scored(y_true, y_proba, classes, "y_proba")
    if chances.min() < -1e-6 or chances.max() > 1 + 1e-6:
        raise InputError("y_proba must lie between 0 and 1. Pass the result of predict_proba.")
    bins = reliability(truth, chances.clip(0, 1))
    return draw_calibration(style.axis(ax), bins, labels[: chances.shape[1]])


def _plot_curves(
    y_true: ArrayLike,
    y_score: ArrayLike,
    classes: ArrayLike | None,
    ax: Axes | None,
    precision: bool,
) -> Axes:
    labels, truth, scores = _scored(y_true, y_score, classes, "y_score")
    places = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    if not (curves := class_curves(truth, scores, places, precision=precision)):
        raise InputError("A curve needs rows of a class and rows of others, but y_true lacks one.")
    return draw_curves(style.axis(ax), curves, labels, precision=precision)


def _scored(
    y_true: ArrayLike, given: ArrayLike, classes: ArrayLike | None, name: str
) -> tuple[list[inputs.Label], np.ndarray, np.ndarray]:
    labels, (truth,) = inputs.encode(classes, inputs.column(y_true, "y_true"))
    scores = inputs.numbers(given, name)
    if scores.ndim not in (1, 2) or len(scores) != len(truth):
        raise InputError(f"{name} has shape {scores.shape}, but y_true has {len(truth):,} rows.")
    scores = as_columns(scores, probabilities=name == "y_proba")
    if scores.shape[1] != (count := len(labels if classes is None else classes)):
        raise InputError(
            f"{name} is for {scores.shape[1]:,} classes, but there are {count:,}. "
            "Give it one column for each class, and pass classes=model.classes_."
        )
    return labels, truth, scores


def draw_curves(
    ax: Axes, curves: Sequence[Curve], labels: Sequence[Hashable], *, precision: bool
) -> Axes:
    names, measure = text.shown(labels), "AP" if precision else "AUC"
    named, others = list(curves), []
    if len(curves) > _MOST_NAMED:
        ranked = sorted(curves, key=lambda curve: curve.area)
        named, others = ranked[:_WORST_NAMED], ranked[_WORST_NAMED:]
    earlier = [line for line in ax.lines if line.get_gid() == "curve"]  # models can be overlaid
    handles: list[Artist] = list(earlier)
    for turn, curve in enumerate(named, len(earlier)):
        handles += ax.plot(
            *_corners(curve, precision).T,
            color=style.COLORS[turn % len(style.COLORS)],
            linestyle=style.DASHES[turn % len(style.DASHES)],
            linewidth=1.8,
            gid="curve",
            label=f"{names[curve.place]}  ({measure} {curve.area:.3f})",
        )
    texts = [str(line.get_label()) for line in handles]
    if others:
        lines = [_corners(curve, precision) for curve in others[:_MOST_DRAWN]]
        crowd = LineCollection(lines, colors=style.GREY, alpha=0.35, linewidths=0.7, zorder=1.5)
        handles.append(ax.add_collection(crowd))
        mean = np.mean([curve.area for curve in others])
        texts.append(f"{len(others):,} others  (mean {measure} {mean:.3f})")
    if not precision or (len(curves) == 1 and not np.isnan(curves[0].share)):
        chance = [curves[0].share] * 2 if precision else [0, 1]
        handles += ax.plot([0, 1], chance, color=style.GREY, linewidth=0.8, linestyle=":")
        texts.append("Chance")
    if precision:
        _unit_square(ax, "Recall", "Precision")
    else:
        _unit_square(ax, "False positive rate", "True positive rate")
    text.legend(ax, handles, texts, loc="lower left" if precision else "lower right")
    return ax


def _corners(curve: Curve, precision: bool) -> np.ndarray:
    """Precision is drawn in steps, whose area is the average precision."""
    if precision:
        return np.column_stack([curve.x.repeat(2)[:-1], curve.y.repeat(2)[1:]])
    return np.column_stack([curve.x, curve.y])


def draw_calibration(ax: Axes, bins: Reliability, classes: Sequence[Hashable]) -> Axes:
    ideal = ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, linestyle=":")
    ax.vlines(bins.stated, bins.low, bins.high, color=style.BLUE, alpha=0.35, linewidth=2)
    line = ax.plot(bins.stated, bins.observed, "o-", color=style.BLUE, markersize=4.5)
    subject = text.shown(classes)[1] if len(classes) == 2 else "the likeliest class"
    _unit_square(ax, f"Stated probability of {subject}", "Share that came true")
    texts = [f"Off by {bins.error:.1%} on average", "Perfect"]
    text.legend(ax, [*line, *ideal], texts, loc="upper left")
    return ax


def _unit_square(ax: Axes, across: str, up: str) -> None:
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel=up)
    text.set_title(ax.xaxis, across)
    style.open_frame(ax)
