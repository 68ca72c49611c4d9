"""The look that all plots share. It is set on each artist, never in Matplotlib's settings."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from widemargin.runtime.errors import InputError

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#c9bd22", "#555555")
MARKERS = ("o", "^", "s", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
BLUE, ORANGE = COLORS[0], COLORS[5]
INK, GREY, FAINT = "#1f2933", "#7b8794", "#cbd2d9"
BLUES = LinearSegmentedColormap.from_list("blues", ["#f1f7fc", "#8ec3e6", BLUE, "#083a5e"])
ORANGES = LinearSegmentedColormap.from_list("oranges", ["#fde3c8", "#f5a04c", ORANGE, "#8a3800"])


def axis(ax: Axes | None, width: float = 5.2, height: float = 4.2) -> Axes:
    """The caller's axis, or that of a new figure of this many inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib axis, not {type(ax).__name__}.")
    return ax


def open_frame(ax: Axes, grid: Literal["x", "y", "both"] = "both") -> None:
    """Two spines, and a faint grid."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, axis=grid, color=GREY, alpha=0.18, linewidth=0.6)
    ax.set_axisbelow(True)


def no_frame(ax: Axes) -> None:
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.grid(False)


def size_in_points(ax: Axes) -> tuple[float, float]:
    """The axis's width and height before the figure is laid out."""
    scale = 72 / ax.figure.dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def ink_on(background: tuple[float, ...] | np.ndarray) -> str:
    """A colour for text that can be read on this one."""
    return "white" if np.dot(background[:3], (0.299, 0.587, 0.114)) < 0.55 else INK
