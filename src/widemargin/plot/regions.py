"""A classifier's decisions over a plane, with an SVM's margin and support vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from scipy.ndimage import distance_transform_edt, gaussian_filter
from sklearn.base import BaseEstimator, is_outlier_detector
from sklearn.utils.validation import check_is_fitted

from widemargin.inference.anatomy import steps_of
from widemargin.kernels.compute.layout import to_dense
from widemargin.plot import inputs, style, text
from widemargin.plot.margins import Margins
from widemargin.protocol.parameters import check_number
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix

_MOST_POINTS = 5000
_MOST_IN_LEGEND = len(style.COLORS)


def decision_regions(
    model: BaseEstimator,
    X: Matrix | ArrayLike,
    y: ArrayLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """What a fitted classifier or pipeline predicts over the plane of two columns.

    For an SVM of up to ten classes, the margin is dashed and the support vectors are ringed. Pass
    the training rows to see those of a pipeline or of a `LinearSVC`.

    Parameters
    ----------
    model : estimator
        A classifier, a `OneClassSVM` or a pipeline, fitted on two columns.
    X : array-like of shape (rows, 2)
        The rows to draw. They also set the limits of the picture.
    y : array-like or None, default=None
        Their labels, which colour them.
    feature_names : list of str or None, default=None
        A name for each column. None takes those of a data frame.
    resolution : int, default=400
        The number of predictions along each side.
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
    >>> model = wm.SVC().fit(X[:, :2], y)
    >>> ax = wm.plot.decision_regions(model, X[:, :2], y, resolution=100)
    """
    check_is_fitted(model)
    check_number("resolution", resolution, at_least=2, integer=True)
    X = inputs.rows_of(X)
    if len(X.shape) != 2 or X.shape[1] != 2 or not X.shape[0]:
        raise InputError(
            f"Decision regions need rows of two columns, but X has shape {X.shape}. "
            "Fit a model on two of the columns, or on two principal components."
        )
    classes = inputs.classes_of(model)
    if classes is None and not is_outlier_detector(steps_of(model)[-1]):
        raise InputError("Decision regions need a classifier or a OneClassSVM.")
    titles = text.shown(inputs.feature_names(X, feature_names), 40)
    points = _points(X)
    low, high = _window(model, X, points)
    across, up = np.linspace(low, high, resolution).T
    grid = _like(X, np.column_stack([each.ravel() for each in np.meshgrid(across, up)]))
    given = [] if y is None else [inputs.column(y, "y", len(points))]
    labels, (winners, *truth) = inputs.encode(classes, np.ravel(model.predict(grid)), *given)

    # Only on a figure of our own is there sure to be room beside the axis.
    corner = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if ax is None else {"loc": "best"}
    ax = style.axis(ax, 6.6, 4.6)
    margins = Margins(model)
    _draw_regions(ax, across, up, winners.reshape(resolution, -1), margins.boundary(grid))
    entries = _draw_rows(ax, points, truth[0] if truth else None, text.shown(labels))
    if len(labels) > _MOST_IN_LEGEND:
        _name_regions(ax, across, up, winners.reshape(resolution, -1), text.shown(labels, 12))
        entries = []
    if margins.has_margin:
        depth = margins.depth(grid).reshape(resolution, -1)
        entries += _draw_margin(ax, across, up, depth)
    entries += _draw_rings(ax, margins.support_vectors(X, points, truth[0] if truth else None))
    ax.set(xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))
    text.set_title(ax.xaxis, titles[0])
    text.set_title(ax.yaxis, titles[1])
    if entries:
        handles, texts = zip(*entries, strict=True)
        text.legend(ax, handles, texts, **corner)
    return ax


def _points(X: Matrix) -> np.ndarray:
    """A row with a missing value is not drawn, but a pipeline may well take it."""
    try:
        points = np.asarray(to_dense(X), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Decision regions need two columns of numbers: {error}") from error
    if not np.isfinite(points).any(axis=0).all():
        raise InputError("A column of X has no finite value.")
    return points


def _window(model: BaseEstimator, X: Matrix, points: np.ndarray) -> np.ndarray:
    """The lowest and the highest corner of the picture."""
    known = np.where(np.isfinite(points), points, np.nan)
    low, high = np.nanmin(known, axis=0), np.nanmax(known, axis=0)
    room = np.where(high > low, 0.08 * (high - low), np.maximum(1, 0.08 * np.abs(high)))
    corners = np.array([low - room, high + room])
    try:
        model.predict(_like(X, corners))
    except ValueError:  # histogram kernels refuse negative values
        corners[0] = np.maximum(corners[0], np.minimum(low, 0))
    return corners


def _like(X: Matrix, grid: np.ndarray) -> Matrix:
    """The grid as a data frame with X's names, if X is one."""
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return grid
    import narwhals

    frame = narwhals.from_native(X, eager_only=True)
    columns = dict(zip(frame.columns, grid.T, strict=True))
    return narwhals.from_dict(columns, backend=frame.implementation).to_native()


def _draw_regions(
    ax: Axes, across: np.ndarray, up: np.ndarray, winners: np.ndarray, scores: np.ndarray | None
) -> None:
    tints = to_rgba_array(style.COLORS, alpha=0.2)[winners % len(style.COLORS)]
    extent = (across[0], across[-1], up[0], up[-1])
    ax.imshow(tints, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    ax.grid(False)
    if len(present := np.unique(winners)) < 2:
        return
    if scores is not None and np.mean((scores > 0) == (winners.ravel() == present[1])) > 0.9999:
        fields = [scores.reshape(winners.shape)]
    else:
        fields = [gaussian_filter((winners == place) - 0.5, 0.8) for place in present]
    for field in fields:
        if field.min() < 0 < field.max():
            ax.contour(across, up, field, [0], colors=style.INK, linewidths=1)


def _draw_rows(
    ax: Axes, points: np.ndarray, truth: np.ndarray | None, names: list[str]
) -> list[tuple[Artist, str]]:
    rows = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    area = float(np.interp(len(rows), [100, 2000], [26, 7]))
    look: dict[str, Any] = {"s": area, "edgecolors": "white", "linewidths": 0.4, "zorder": 3}
    if truth is None:
        ax.scatter(*points[rows].T, color=style.GREY, **look)
    entries: list[tuple[Artist, str]] = []
    for place, name in enumerate(names):
        color = style.COLORS[place % len(style.COLORS)]
        if truth is None or place not in truth:
            entries.append((Patch(color=color, alpha=0.3), name))
            continue
        own, marker = points[rows[truth[rows] == place]], style.MARKERS[place % len(style.MARKERS)]
        entries.append((ax.scatter(*own.T, color=color, marker=marker, **look), name))
    return entries


def _name_regions(
    ax: Axes, across: np.ndarray, up: np.ndarray, winners: np.ndarray, names: list[str]
) -> None:
    """Each name goes where its region is widest."""
    look = {"color": style.INK, "path_effects": [withStroke(linewidth=2.5, foreground="white")]}
    points = float(np.interp(len(names), [10, 100], [9, 6]))
    for place in np.unique(winners):
        room = distance_transform_edt(np.pad(winners == place, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(room.argmax(), room.shape)
        text.write(ax, across[column], up[row], names[place], fontsize=points, zorder=5, **look)


def _draw_margin(
    ax: Axes, across: np.ndarray, up: np.ndarray, depth: np.ndarray
) -> list[tuple[Artist, str]]:
    if not depth.min() < 1 < depth.max():
        return []
    ax.contour(across, up, depth, [1], colors=style.INK, linewidths=0.7, linestyles="--")
    return [(Line2D([], [], color=style.INK, linewidth=0.7, linestyle="--"), "Margin")]


def _draw_rings(ax: Axes, vectors: np.ndarray) -> list[tuple[Artist, str]]:
    if not len(vectors):
        return []
    area, width = (np.interp(len(vectors), [30, 600], ends) for ends in ([90, 30], [0.8, 0.35]))
    rings = ax.scatter(vectors[:, 0], vectors[:, 1], s=area, gid="support vectors", zorder=4)
    rings.set(facecolor="none", edgecolor=style.INK, linewidth=width)
    return [(rings, f"{len(vectors):,} support vectors")]
