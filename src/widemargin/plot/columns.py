"""Which columns a model relies on."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.decision import ranking
from widemargin.diagnostics.importance import HeldOut, Importance, measure_importance
from widemargin.inference.anatomy import class_scores, steps_of
from widemargin.plot import inputs, style, text
from widemargin.protocol.parameters import check_number
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.search.folds import take

_SAMPLE_ROWS = 2000  # which show whether a class is rarely predicted


def column_importance(
    model: BaseEstimator,
    X: Matrix | ArrayLike,
    y: ArrayLike,
    *,
    feature_names: Sequence[str] | None = None,
    count: int = 15,
    max_time: float = 30.0,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The accuracy lost, or the absolute error gained, when each column of X is shuffled.

    If a class is rare, or rarely predicted, it is the ROC AUC lost. Each bar has a 95% interval.
    Of over 200 columns, it tries the 100 that are most related to y.

    Parameters
    ----------
    model : estimator
        A fitted classifier, regressor or pipeline.
    X, y : array-like
        Rows that the model was not fitted on, and their true values.
    feature_names : list of str or None, default=None
        A name for each column. None takes those of a data frame.
    count : int, default=15
        How many of the most useful columns are drawn.
    max_time : float, default=30.0
        It uses as many rows as this many seconds allow, up to 10,000.
    random_state : int, default=0
        Seeds the shuffles.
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
    >>> ax = wm.plot.column_importance(model, X[1::2], y[1::2])
    """
    check_number("count", count, at_least=1, integer=True)
    check_number("max_time", max_time, above=0)
    X = inputs.rows_of(X)
    if len(X.shape) != 2 or X.shape[0] < 2:
        raise InputError(f"X must have columns and at least two rows, but has shape {X.shape}.")
    names = inputs.feature_names(X, feature_names)
    truth, classifies = inputs.targets(model, y, X.shape[0])
    ranked = _ranked_classes(model, X, truth) if classifies else None

    def loss(batch: Matrix, rows: np.ndarray) -> np.ndarray:
        if ranked is not None:
            scores = np.asarray(class_scores(model, batch)[0])
            return ranking.ranking_loss(truth[rows], scores, ranked, np.ones(len(rows)))
        predicted = np.ravel(model.predict(batch))
        if classifies:
            return 1.0 * (inputs.encode(model.classes_, predicted)[1][0] != truth[rows])
        return np.abs(predicted - truth[rows])

    parts = [HeldOut(np.arange(len(truth)), loss)]
    found = measure_importance(X, truth, parts, max_time, random_state, ranks=ranked is not None)
    if found is None:
        raise InputError(f"Shuffling every column once takes over {max_time:g} s. Raise max_time.")
    ax = style.axis(ax, *inches_for(min(count, len(found.columns))))
    if ranked is not None:
        return draw_importance(ax, found, names, "ROC AUC lost", count, percent=False)
    measure = "Accuracy lost" if classifies else "Mean absolute error added"
    return draw_importance(ax, found, names, measure, count, percent=classifies)


def learned_importance(
    model: BaseEstimator,
    *,
    feature_names: Sequence[str] | None = None,
    count: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """A model's own `feature_importances_`, such as those of a learned metric. It needs no rows.

    Parameters
    ----------
    model : estimator
        A fitted metric kernel or tree model, alone or at the end of a pipeline.
    feature_names : list of str or None, default=None
        A name for each of its features. None takes those of a data frame, or of the earlier steps.
    count : int, default=15
        How many of the most important features are drawn.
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
    >>> ax = wm.plot.learned_importance(wm.MetricKernelClassifier().fit(X, y))
    """
    check_number("count", count, at_least=1, integer=True)
    steps = steps_of(model)
    check_is_fitted(steps[-1])
    if (shares := getattr(steps[-1], "feature_importances_", None)) is None:
        raise InputError(f"A {type(steps[-1]).__name__} learns none. Use column_importance.")
    given = _names_after(steps) if feature_names is None else feature_names
    names = inputs.feature_names(shares[None], given)
    order = np.argsort(-shares, kind="stable")[:count]
    ax = style.axis(ax, *inches_for(len(order)))
    _draw_bars(ax, shares[order], [names[c] for c in order], style.BLUE, percent=True)
    ax.set_xlabel("Share of the learned importance")
    return ax


def _names_after(steps: list[BaseEstimator]) -> list[str] | None:
    """Of the last step's features, as far as the steps know them."""
    names = getattr(steps[-1], "feature_names_in_", None)
    for step in steps[:-1] if names is None else []:
        rename = getattr(step, "get_feature_names_out", None)
        names = rename(names) if rename else None
    return None if names is None else list(names)


def _ranked_classes(model: BaseEstimator, X: Matrix, truth: np.ndarray) -> np.ndarray | None:
    """Those whose AUC to measure, if accuracy would not do and the model has scores."""
    size = len(model.classes_)
    sample = take(X, np.random.default_rng(0).permutation(len(truth))[:_SAMPLE_ROWS])
    predicted = inputs.encode(model.classes_, np.ravel(model.predict(sample)))[1][0]
    counts = [np.bincount(places, minlength=size)[:size] for places in (truth, predicted)]
    if ranking.needs_ranking(*counts) and class_scores(model, sample)[0] is not None:
        return ranking.main_classes(counts[0])
    return None


def inches_for(bars: int) -> tuple[float, float]:
    return 5.2, 1.0 + 0.26 * max(bars, 4)


def draw_importance(
    ax: Axes,
    found: Importance,
    names: Sequence[Hashable],
    measure: str,
    count: int,
    *,
    percent: bool,
) -> Axes:
    rises, margins = found.rises[:count], found.margins[:count]
    colors = [style.BLUE if is_clear else style.FAINT for is_clear in rises > margins]
    _draw_bars(ax, rises, [names[c] for c in found.columns[:count]], colors, percent=percent)
    ax.hlines(range(len(rises)), rises - margins, rises + margins, color=style.INK, linewidth=1)
    ax.set_xlabel(f"{measure} when shuffled")
    if not (rises.any() or margins.any()):
        ax.set_xlim(0, 0.01 if percent else 1)
    return ax


def _draw_bars(
    ax: Axes, values: np.ndarray, names: list[Hashable], colors: str | list[str], *, percent: bool
) -> None:
    places = np.arange(len(values))
    ax.barh(places, values, 0.68, color=colors)
    text.set_names(ax.yaxis, places, text.shown(names, 28))
    ax.set_ylim(len(values) - 0.4, -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if percent:
        ax.xaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 8):g}%")
    style.open_frame(ax, "x")
    ax.tick_params(axis="y", length=0)
