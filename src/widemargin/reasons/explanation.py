"""`explain`, and its result in the form that the shap package draws."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.inference.anatomy import by_target, expected_columns
from widemargin.kernels.compute.layout import to_dense
from widemargin.protocol.types import ArrayLike
from widemargin.readers.table import Column, Table, Texts
from widemargin.readers.tables.options import TableOptions
from widemargin.reasons.explainer import Explainer
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table

_SHOWN = 30  # characters of a text


@dataclass(frozen=True, eq=False)
class Explanation:
    """`explain` describes the fields. `explanation[rows]` takes some rows, or one."""

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    data: np.ndarray
    display_data: np.ndarray
    output_names: list[str] | str | None
    unit: str

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        by_row = ("values", "base_values", "data", "display_data")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})


def explain(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    target: str | None = None,
    unit: Literal["auto", "probability", "score", "prediction"] = "auto",
    background: ArrayLike | None = None,
    words: bool = True,
    n_jobs: int | None = None,
) -> Explanation:
    """How much each column of X moved each row's prediction from a base value.

    The effects are Shapley values: exact for the scores of trees and linear models, and estimated
    for other models. A row's effects and base value add up to its prediction.

    Parameters
    ----------
    model : estimator
        A fitted classifier, regressor, blend or pipeline.
    X : array-like
        The rows, as `predict` takes them.
    target : str or None, default=None
        Which to explain, if the model was trained on several named targets.
    unit : {"auto", "probability", "score", "prediction"}, default="auto"
        Whether to explain `predict_proba`, `decision_function`, or a regressor's `predict`. "auto"
        prefers the probability for a model from `train` or `AutoClassifier`, and otherwise the
        score, as shap does.
    background : array-like or None, default=None
        Rows to compare with, in place of what the model keeps from its training. With them, trees
        are sampled too. Another library's estimator needs them, as may steps that mix columns.
    words : bool, default=True
        Whether each word of free text gets an effect, named as in "review: awful". What no word of
        the row accounts for is then "review: (the rest)".
    n_jobs : int or None, default=None
        The number of threads. None takes all cores.

    Returns
    -------
    Explanation
        If shap is installed, it is a `shap.Explanation`, which that package's plots take. `values`
        is (rows, columns), and `base_values` has a number for each row. With two classes they are
        those of the second. More classes or targets add a last axis to both. It also has
        `feature_names`, the classes as `output_names`, the `unit`, and the rows themselves: as
        numbers in `data`, and as plots show them in `display_data`.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0, 0], [0, 2], [2, 0], [2, 2]], [0, 2, 6, 8]
    >>> found = wm.explain(wm.Ridge(alpha=1e-9).fit(X, y), [[2, 0]])
    >>> found.base_values.round(3), found.values.round(3)
    (array([4.]), array([[ 3., -1.]]))
    """
    if target not in (models := by_target(model)):
        allowed = " or ".join(map(repr, models))
        raise InputError(f"For this model, target must be {allowed}; got {target!r}.")
    options = TableOptions(allow_unknown=getattr(model, "allow_unknown", False))
    explainer = Explainer(models[target], X, unit, background, words, n_jobs, options)
    count, width, base = explainer.X.shape[0], len(explainer.columns), explainer.base
    remedy = "Explain fewer rows at a time or, for free text, set words=False"
    require_table(count, width, 16 * len(base) + 40, remedy)
    pieces = list(explainer.pieces())
    said = [own for piece in pieces for own in piece.words]
    places = {word: at for at, word in enumerate(sorted({w for own in said for w in own}), width)}
    require_table(count, width + len(places), 8 * len(base) + 40, remedy)
    values = np.zeros((count, width + len(places), len(base)))
    data, shown = np.zeros(values.shape[:2]), np.zeros(values.shape[:2], object)
    data[:, :width], shown[:, :width] = _cells(explainer)
    for row, effects in enumerate(each for piece in pieces for each in piece.effects):
        own = [places[word] for word in said[row]]
        values[row, [*range(width), *own]] = effects[: width + len(own)]
        data[row, own] = shown[row, own] = 1
    bases, names = np.tile(base, (count, 1)), [*explainer.columns, *places]
    classes: list[str] | str | None = explainer.classes or None
    if len(base) == 1:
        values, bases, classes = values[:, :, 0], bases[:, 0], classes and classes[0]
    return _for_shap(Explanation(values, bases, names, data, shown, classes, explainer.unit))


def _cells(explainer: Explainer) -> tuple[np.ndarray, np.ndarray]:
    """As numbers, which colour a plot, and as they are shown."""
    X, schema = explainer.X, expected_columns(explainer.model).schema
    if isinstance(X, Table) and schema is not None:
        numbers, shown = zip(*(_column(X.columns[name]) for name in schema.kinds), strict=True)
        return np.array(numbers).T, np.array(shown, object).T
    cells = np.asarray(to_dense(X))
    return cells if cells.dtype.kind in "biuf" else np.full(cells.shape, np.nan), cells


def _column(column: Column) -> tuple[np.ndarray, list[object]]:
    if isinstance(column, Texts):
        texts = [text or "" for text in column.tolist()]
        ranks = np.unique(np.array(texts, object), return_inverse=True)[1]
        return ranks, [text[:_SHOWN] + "…" * (len(text) > _SHOWN) for text in texts]
    if column.dtype.kind != "M":
        return column, column.tolist()
    days = (column - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return days, [str(date).removesuffix("T00:00:00") for date in column]


def _for_shap(found: Explanation) -> Any:
    """Its plots refuse any class but its own."""
    try:
        import shap
    except ImportError:
        return found
    theirs = shap.Explanation(**{key: vars(found)[key] for key in vars(found) if key != "unit"})
    theirs.unit = found.unit
    return theirs
