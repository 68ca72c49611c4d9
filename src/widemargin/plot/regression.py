"""A regressor's errors. A residual is the true value minus the prediction."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import EngFormatter, MaxNLocator

from widemargin.plot import inputs, style, text
from widemargin.protocol.types import ArrayLike

_MOST_POINTS = 1500
_CELLS = 90
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9d1ec", style.BLUE, "#06263d"])


def predicted_vs_true(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Predictions against true values. Many rows are drawn as a density.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (rows,)
        The true values and the predictions.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.predicted_vs_true([1.0, 2.0, 3.0, 4.0], [1.2, 1.9, 3.3, 3.6])
    """
    truth, predicted = _checked(y_true, y_pred)
    ax = style.axis(ax)
    both = _span(np.concatenate([truth, predicted]))
    _cloud(ax, truth, predicted, both, both)
    line = ax.plot(both, both, color=style.GREY, linewidth=1, linestyle="--")
    text.legend(ax, line, ["Perfect"], loc="upper left")
    return _finish(ax, "True value", "Prediction")


def residuals(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """True minus predicted values against the prediction, with their local mean.

    A trend shows a bias, and a funnel shows errors that grow with the value.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (rows,)
        The true values and the predictions.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.residuals([1.0, 2.0, 3.0, 4.0], [1.2, 1.9, 3.3, 3.6])
    """
    truth, predicted = _checked(y_true, y_pred)
    ax, errors = style.axis(ax), truth - predicted
    _cloud(ax, predicted, errors, _span(predicted), _span(np.append(errors, 0)))
    ax.axhline(0, color=style.GREY, linewidth=1, linestyle="--")
    if (count := min(15, len(errors) // 20)) >= 3:
        groups = np.array_split(np.argsort(predicted, kind="stable"), count)
        means = np.array([(predicted[rows].mean(), errors[rows].mean()) for rows in groups])
        line = ax.plot(*means.T, color=style.COLORS[1], linewidth=2)
        text.legend(ax, line, ["Local mean"], loc="upper right")
    return _finish(ax, "Prediction", "True value minus prediction")


def residual_histogram(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The distribution of true minus predicted values, with the range that holds 90% of them.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (rows,)
        The true values and the predictions.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> ax = wm.plot.residual_histogram([1.0, 2.0, 3.0, 4.0], [1.2, 1.9, 3.3, 3.6])
    """
    truth, predicted = _checked(y_true, y_pred)
    ax, errors = style.axis(ax), truth - predicted
    least, low, high, most = np.quantile(errors, [0.001, 0.05, 0.95, 0.999], method="nearest")
    span = _span(np.array([least, most, 0]))  # a few wild rows would squeeze the rest into one bar
    bins = int(np.clip(np.sqrt(len(errors)), 5, 60))
    ax.stairs(*np.histogram(errors.clip(*span), bins, span), fill=True, color=style.BLUE, zorder=2)
    band = ax.axvspan(low, high, color=style.COLORS[4], alpha=0.18, linewidth=0)
    ax.axvline(0, color=style.GREY, linewidth=1, linestyle="--", zorder=3)
    text.legend(ax, [band], ["90% of rows"], loc="upper right")
    return _finish(ax, "True value minus prediction", "Rows")


def _checked(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    truth = inputs.column(inputs.numbers(y_true, "y_true"), "y_true")
    return truth, inputs.column(inputs.numbers(y_pred, "y_pred"), "y_pred", len(truth))


def _span(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    room = max(0.04 * (high - low), 1e-9 * abs(high)) if high > low else max(1, 0.04 * abs(high))
    return low - room, high + room


def _cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, across: tuple[float, float], up: tuple[float, float]
) -> None:
    if len(x) <= _MOST_POINTS:
        alpha = float(np.interp(len(x), [50, _MOST_POINTS], [0.8, 0.35]))
        ax.plot(x, y, "o", color=style.BLUE, markersize=4, markeredgewidth=0, alpha=alpha)
    else:
        counts = np.histogram2d(y, x, _CELLS, [up, across])[0]
        ax.imshow(
            _DENSITY(LogNorm(1, max(2, counts.max()))(counts)),  # empty cells stay clear
            origin="lower", extent=(*across, *up), aspect="auto", interpolation="none", zorder=1,
        )  # fmt: skip
    ax.set(xlim=across, ylim=up)


def _finish(ax: Axes, across: str, up: str) -> Axes:
    ax.set(xlabel=across, ylabel=up)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        low, high = axis.get_view_interval()
        if 1e4 <= (largest := max(abs(low), abs(high))) < 1e9 and high - low > largest / 100:
            axis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    style.open_frame(ax)
    return ax
