"""The method for each kind of last step: exact for trees and linear models, and else sampled."""

import functools
from typing import Any, Literal

import narwhals as nw
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import Linear
from widemargin.models.calibration import Calibrated
from widemargin.models.linear.base import LinearModel
from widemargin.models.linear.logistic import LogisticRegression
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.trees.adaboost import AdaBoostClassifier
from widemargin.models.trees.base import TreeModel
from widemargin.models.trees.decision import Averaging
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol.abilities import is_frame
from widemargin.protocol.estimator import Estimator
from widemargin.protocol.inputs import check_features
from widemargin.reasons import backgrounds
from widemargin.reasons.additive import Additive, Players, linked, summed
from widemargin.reasons.sampling import sampled
from widemargin.reasons.trees import of_trees
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse

Unit = Literal["prediction", "probability", "score"]

_METHODS = {"prediction": "predict", "probability": "predict_proba", "score": "decision_function"}
_KERNEL_WORK = 16  # products that take as long as finishing one kernel value
_PLAIN_ROWS = 2000  # a model that holds no rows is taken to cost as much as these


def outputs(model: BaseEstimator, unit: Unit, X: Any) -> np.ndarray:
    """What is explained, as (rows, outputs). Two classes have one output, that of the second."""
    values = np.asarray(getattr(model, _METHODS[unit])(X), np.float64)
    values = values.reshape(len(values), -1)
    return of_second(values) if unit == "probability" else values


def of_second(probabilities: np.ndarray) -> np.ndarray:
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def of_estimator(
    model: BaseEstimator, unit: Unit, players: Players, background: Any, threads: int
) -> Additive:
    if not isinstance(model, Estimator):
        return _of_foreign(model, unit, players, background, threads)
    allows_nan = get_tags(model).input_tags.allow_nan
    checked = functools.partial(check_features, model, reset=False, missing=allows_nan)
    given = None if background is None else checked(background)
    found = _exact(model, unit, players, given, threads)
    found = found or _sampled(model, unit, players, given, threads)
    return Additive(found.base, lambda X: found.effects(checked(X)))


def _exact(
    model: Estimator, unit: Unit, players: Players, given: Matrix | None, threads: int
) -> Additive | None:
    if isinstance(model, TreeModel):
        is_plain = given is None and model._has_trees() and not model._trees.centres
        return _of_tree_model(model, unit, players, threads) if is_plain else None
    is_linear = isinstance(model, SupportVectorMachine) and isinstance(model.kernel_, Linear)
    if not (is_linear or isinstance(model, LinearModel)):
        return None
    is_pairwise = model._is_pairwise if is_linear else getattr(model, "_pairwise", False)
    coef = np.array(to_dense(model.coef_), np.float64, ndmin=2).T
    means = backgrounds.means_of(model, given, players)

    def effects(X: Matrix) -> np.ndarray:
        return summed((to_dense(X) - means)[:, :, None] * coef, players.owners, players.count)

    scores = Additive(means @ coef + model.intercept_, effects)
    if unit != "probability":
        return None if is_pairwise else scores
    if isinstance(model, Calibrated) and (calibration := model.calibration_):
        return linked(scores, lambda values: of_second(calibration.probabilities(values)))
    return linked(scores, _from_logits) if isinstance(model, LogisticRegression) else None


def _of_tree_model(model: TreeModel, unit: Unit, players: Players, threads: int) -> Additive:
    if isinstance(model, Averaging):
        means = of_trees(model._averaged(), players, threads)
        shares = np.eye(len(means.base)) / len(model._trees)
        return _mixed(means, of_second(shares) if unit == "probability" else shares)
    if isinstance(model, AdaBoostClassifier):
        votes = of_trees(model._voting_trees(), players, threads)
        scores = linked(votes, lambda tally: model._scores(tally).reshape(len(tally), -1))
    else:
        scores = of_trees(model._trees, players, threads)
        scores = scores._replace(base=scores.base + model._baseline)
    if not (unit == "probability" and isinstance(model, ScoredClassifier)):
        return scores

    def link(values: np.ndarray) -> np.ndarray:
        values = np.hstack([0 * values, values]) if values.shape[1] == 1 else values
        return of_second(softmax(model._logits(values), axis=1))

    return linked(scores, link)


def _mixed(inner: Additive, mix: np.ndarray) -> Additive:
    return Additive(inner.base @ mix, lambda X: inner.effects(X) @ mix)


def _from_logits(logits: np.ndarray) -> np.ndarray:
    return expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)


def _sampled(
    model: Estimator, unit: Unit, players: Players, given: Matrix | None, threads: int
) -> Additive:
    held = backgrounds.held_rows(model)
    rows, means = (held, vars(model).get("_means")) if given is None else (given, None)
    if rows is None and isinstance(model, TreeModel):
        raise _needs_background(f"A {type(model).__name__} with linear splits or other members")
    if rows is None:
        rows = backgrounds.means_of(model, None, players)[None]
    function = functools.partial(outputs, model, unit)
    return sampled(function, rows, means, _work(held, players), players, threads)


def _work(held: Matrix | None, players: Players) -> int:
    """The products of features that one order takes. It depends on the model alone."""
    count, width = (_PLAIN_ROWS, len(players.owners)) if held is None else held.shape
    if held is not None and issparse(held):
        width = held.nnz // count + 1
    return count * (width + _KERNEL_WORK) * min(players.count, width)


def _of_foreign(
    model: BaseEstimator, unit: Unit, players: Players, background: Any, threads: int
) -> Additive:
    """Another library's estimator, or steps that mix the columns. It may need a data frame."""
    if background is None:
        raise _needs_background(f"This {type(model).__name__}")
    frame = nw.from_native(background, eager_only=True) if is_frame(background) else None

    def function(cells: Any) -> np.ndarray:
        if frame is not None:
            columns = dict(zip(frame.columns, cells.T.tolist(), strict=True))
            cells = nw.from_dict(columns, backend=frame.implementation).to_native()
        return outputs(model, unit, cells)

    found = sampled(function, _cells(background), None, _work(None, players), players, threads)
    return Additive(found.base, lambda X: found.effects(_cells(X)))


def _cells(X: Any) -> Matrix:
    return X if issparse(X) else np.asarray(X)


def _needs_background(culprit: str) -> InputError:
    return InputError(
        f"{culprit} keeps nothing of its training rows to compare a row with. In Python, give "
        "some of them: wm.explain(model, X, background=rows)."
    )
