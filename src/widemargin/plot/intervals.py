"""A regressor's intervals, and how often they hold."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from widemargin.diagnostics.curves import wilson
from widemargin.plot import style, text

_SHOWN = 70
_PARTS = ("Lowest", "Second", "Third", "Highest")


def draw_intervals(truth: np.ndarray, predicted: np.ndarray, bounds: np.ndarray, ax: Axes) -> None:
    order = np.argsort(predicted, kind="stable")
    count = min(_SHOWN, len(order))
    rows, places = order[((np.arange(count) + 0.5) * len(order) / count).astype(int)], range(count)
    ax.vlines(places, bounds[rows, 0], bounds[rows, 1], style.COLORS[4], linewidth=2.5, alpha=0.6)
    colors = np.where(_inside(truth, bounds)[rows], style.INK, style.ORANGE).tolist()
    ax.scatter(places, truth[rows], 11, colors, zorder=3, linewidths=0)
    ax.set(xticks=[], xlabel="Rows, in order of their prediction", ylabel="True value")
    if 1e4 <= np.abs(bounds[rows]).max() < 1e15:
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    style.open_frame(ax, "y")


def draw_coverage(
    truth: np.ndarray, predicted: np.ndarray, bounds: np.ndarray, aim: float, ax: Axes
) -> None:
    ordered = _inside(truth, bounds)[np.argsort(predicted, kind="stable")]
    parts = [ordered, *(np.array_split(ordered, 4) if len(ordered) >= 4 else ())]
    shares, sizes = np.array([(part.mean(), len(part)) for part in parts]).T
    low, high = wilson(shares, sizes)
    names = [f"{n}\n{s:.1%}" for n, s in zip(("All", *_PARTS), shares, strict=False)]
    ax.errorbar(names, shares, (shares - low, high - shares), fmt="o", color=style.BLUE)
    line = ax.axhline(aim, color=style.GREY, linewidth=1, linestyle="--")
    text.legend(ax, [line], ["Aim"], loc="lower right")
    ax.set(ylim=(max(0, min(low.min(), aim) - 0.15), 1.01), xlabel="Quarter of the predictions")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.margins(x=0.1)
    style.open_frame(ax, "y")


def _inside(truth: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (bounds[:, 0] <= truth) & (truth <= bounds[:, 1])
