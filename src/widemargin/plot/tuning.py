"""The scores of a search over hyperparameters."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Rectangle
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from widemargin.plot import style, text
from widemargin.runtime.errors import InputError

Setting = Mapping[str, object]
_UNSET = "\N{EN DASH}"
_SHADES = ListedColormap(style.BLUES(np.linspace(0.08, 1, 256)))  # the palest is not blank


def tuning_heatmap(
    search: BaseEstimator,
    *,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The cross-validated score for each value of two parameters, with the choice outlined.

    A cell holds the best score over any other parameters. Of a search in rounds, the one with most
    candidates is drawn.

    Parameters
    ----------
    search : estimator
        A fitted `GridSearchCV`, `AutoClassifier` or `AutoRegressor`.
    x, y : str or None, default=None
        The parameters across and up. None takes those with the most values.
    metric : str or None, default=None
        One of several that the search scored. None is the one that it chose by.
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
    >>> search = wm.GridSearchCV(wm.SVC(), {"C": [1, 10], "gamma": [0.01, 0.1, 1]}).fit(X, y)
    >>> ax = wm.plot.tuning_heatmap(search)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('gamma', 'C')
    """
    search = search.estimator if isinstance(search, FrozenEstimator) else search
    results = getattr(search, "cv_results_", None)
    if results is None or not len(results["params"]):
        raise InputError("tuning_heatmap needs a fitted search that has tried some parameters.")
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = metric or (search.refit if search.get_params().get("refit") in metrics else metrics[0])
    if metric not in metrics:
        raise InputError(f"The search has no metric {metric!r}. It has: {', '.join(metrics)}.")
    settings, scores = results["params"], np.asarray(results[f"mean_test_{metric}"], float)
    if "n_resources" in results:  # scores on different numbers of rows do not compare
        sizes = np.asarray(results["n_resources"])
        kept = np.flatnonzero(sizes == Counter(sizes.tolist()).most_common(1)[0][0])
        settings, scores = [settings[place] for place in kept], scores[kept]
    chosen = vars(search).get("best_params_")
    return draw_tuning(ax, settings, scores, chosen, f"Mean {metric}", x=x, y=y)


def draw_tuning(
    ax: Axes | None,
    settings: Sequence[Setting],
    scores: np.ndarray,
    chosen: Setting | None,
    measure: str,
    *,
    x: str | None = None,
    y: str | None = None,
    higher_is_better: bool = True,
) -> Axes:
    if not np.isfinite(scores).any():
        raise InputError("No candidate of this search has a score.")
    x, y = axes_of(settings, x, y)
    across, up = _values(settings, x), _values(settings, y)
    sign = 1 if higher_is_better else -1
    merit = np.full((len(up), len(across)), np.nan)
    for setting, score in zip(settings, np.where(np.isinf(scores), np.nan, scores), strict=True):
        cell = up.index(_value(setting, y)), across.index(_value(setting, x))
        merit[cell] = np.fmax(merit[cell], sign * score)
    ax = style.axis(ax, *inches_for(len(across), len(up)))
    worst, middle, high = np.nanquantile(merit, [0, 0.5, 1])
    low = max(worst, high - 3 * (high - middle))  # hopeless corners would flatten the rest
    low = low if low < high else worst
    colors = _SHADES(Normalize(low if low < high else high - 1, high, clip=True)(merit))
    colors[np.isnan(merit)] = 0
    ax.imshow(colors, origin="lower", aspect="auto", interpolation="none")
    style.no_frame(ax)
    _write_scores(ax, sign * merit, colors, higher_is_better, (sign * low, sign * high))
    _name_values(ax, x, across, y, up)
    if chosen is not None and _value(chosen, x) in across and _value(chosen, y) in up:
        corner = across.index(_value(chosen, x)) - 0.5, up.index(_value(chosen, y)) - 0.5
        outline = Rectangle(corner, 1, 1, fill=False, zorder=4, clip_on=False)
        ax.add_patch(outline).set(edgecolor=style.COLORS[1], linewidth=2.5)
    ax.set_title(measure, loc="left", fontsize="medium")
    return ax


def inches_for(columns: int, rows: int) -> tuple[float, float]:
    return float(np.clip(1.2 + 0.55 * columns, 5.2, 9)), min(1.2 + 0.4 * rows, 7)


def axes_of(settings: Sequence[Setting], x: str | None, y: str | None) -> tuple[str, str | None]:
    sizes = {name: 0 for setting in settings for name in setting}
    sizes = {name: len(_values(settings, name)) for name in sizes}
    for name in (x, y):
        if name is not None and name not in sizes:
            raise InputError(f"The search has no parameter {name!r}. It has: {', '.join(sizes)}.")
    if not sizes or (x is not None and x == y):
        raise InputError("A heat map needs a search over parameters, and x different from y.")
    free = sorted((name for name in sizes if name not in (x, y)), key=lambda name: -sizes[name])
    if x is None and not free:
        return str(y), None
    x = x or free.pop(0)
    return x, y or next((name for name in free if sizes[name] > 1), None)


def _value(setting: Setting, name: str | None) -> float | str:
    value = _UNSET if name is None else setting.get(name, _UNSET)
    if isinstance(value, Real) and not isinstance(value, bool) and value == value:
        return float(value)
    return str(value)


def _values(settings: Sequence[Setting], name: str | None) -> list[float | str]:
    """Numbers in order, then the other values as they came."""
    values = dict.fromkeys(_value(setting, name) for setting in settings)
    return sorted(
        values, key=lambda value: (isinstance(value, str), isinstance(value, str) or value)
    )


def _name_values(
    ax: Axes, x: str, across: list[float | str], y: str | None, up: list[float | str]
) -> None:
    width, height = style.size_in_points(ax)
    for axis, name, values, room in ((ax.xaxis, x, across, width), (ax.yaxis, y, up, height)):
        if name is None:
            axis.set_ticks([])
            continue
        names = text.shown(v if isinstance(v, str) else _short(v) for v in values)
        step = math.ceil(11 * len(names) / room)
        is_tight = axis is ax.xaxis and 5.6 * max(map(len, names)) * len(names) > room
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
        text.set_names(axis, range(0, len(names), step), names[::step], fontsize="small", **slant)
        text.set_title(axis, text.shown([name], 40)[0])


def _short(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _write_scores(
    ax: Axes,
    scores: np.ndarray,
    colors: np.ndarray,
    higher_is_better: bool,
    ends: tuple[float, float],
) -> None:
    """In the cells if they fit, and otherwise as a colour bar."""
    cells = np.argwhere(np.isfinite(scores))
    typical = float(np.nanmedian(np.abs(scores)))
    digits = max(0, 3 - math.floor(math.log10(typical) + 1e-9) - (typical < 1)) if typical else 3
    texts = [f"{scores[row, place]:.{digits}f}" for row, place in cells]
    texts = [each if len(each) <= 7 else f"{float(each):.2g}" for each in texts]
    width, height = style.size_in_points(ax) / np.array(scores.shape[::-1])
    points = min(9, 0.8 * height, 1.55 * width / max(map(len, texts)))
    if points < 5:
        shades = _SHADES if higher_is_better else _SHADES.reversed()
        ax.figure.colorbar(ScalarMappable(Normalize(min(ends), max(ends)), shades), ax=ax)
        return
    for (row, place), each in zip(cells, texts, strict=True):
        ink = style.ink_on(colors[row, place])
        text.write(ax, place, row, each, color=ink, fontsize=points, in_layout=False)
