"""The method for each kind of last step: exact for trees and linear models, else approximate."""

import copy
import functools
from typing import Any, Literal

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import RBF, Exponential, Linear
from widemargin.models.calibration import Calibrated
from widemargin.models.gram.base import KernelSums
from widemargin.models.gram.metric_base import MetricModel
from widemargin.models.gram.ridge import RidgeModel
from widemargin.models.linear.base import LinearModel
from widemargin.models.linear.logistic import LogisticRegression
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.svm.scores import linear_weights
from widemargin.models.trees.adaboost import AdaBoostClassifier
from widemargin.models.trees.base import TreeModel
from widemargin.models.trees.decision import Averaging
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.models.voting import pair_scores_to_class_scores
from widemargin.protocol.estimator import Estimator
from widemargin.protocol.inputs import check_features
from widemargin.reasons import backgrounds
from widemargin.reasons.additive import Additive, Players, linked, summed
from widemargin.reasons.distances import along_distances
from widemargin.reasons.sampling import sampled
from widemargin.reasons.trees import of_trees
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.gram.metric import KERNELS

Unit = Literal["prediction", "probability", "score"]

_METHODS = {"prediction": "predict", "probability": "predict_proba", "score": "decision_function"}
_MOST_SAMPLED = 64  # players, if there is a path to take instead
_PATHS = 16
_LARGEST_IN_FLOAT32 = 1e4  # coefficients, which then move a standardised score by 0.001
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
    found = None
    if isinstance(model, TreeModel):
        if given is None and model._has_trees() and not model._trees.centres:
            found = _of_tree_model(model, unit, players, threads)
    elif scores := _linear(model, players, given) or _radial(model, players, given, threads):
        found = _in_unit(model, unit, scores)
    base, effects = found or _sampled(model, unit, players, given, threads)
    return Additive(base, lambda X: effects(checked(X)))


def _linear(model: Estimator, players: Players, given: Matrix | None) -> Additive | None:
    has_weights = isinstance(model, SupportVectorMachine) and isinstance(model.kernel_, Linear)
    if not (has_weights or isinstance(model, LinearModel)):
        return None
    coef = np.array(to_dense(model.coef_), np.float64, ndmin=2).T
    means = backgrounds.means_of(model, given, players)

    def effects(X: Matrix) -> np.ndarray:
        return summed((to_dense(X) - means)[:, :, None] * coef, players.owners, players.count)

    return Additive(means @ coef + model.intercept_, effects)


def _radial(
    model: Estimator, players: Players, given: Matrix | None, threads: int
) -> Additive | None:
    """The scores of a kernel machine with too many players to sample."""
    if not isinstance(model, SupportVectorMachine | RidgeModel) or players.count <= _MOST_SAMPLED:
        return None
    vectors = backgrounds.held_rows(model)
    if vectors is None or not isinstance(model.kernel_, RBF | Exponential):
        return None
    if isinstance(model, RidgeModel):
        coef = model.dual_coef_.reshape(vectors.shape[0], -1)
    else:
        each = sp.eye_array(vectors.shape[0], format="csr")
        coef = to_dense(linear_weights(each, to_dense(model.dual_coef_), model._per_class())).T
    rows, means = (vectors, vars(model).get("_means")) if given is None else (given, None)
    typical = backgrounds.typical_rows(rows, _PATHS, None, players, means)
    sums = along_distances(model.kernel_, vectors, coef, typical, players, threads)
    return sums._replace(base=sums.base + model.intercept_)


def _in_unit(model: Estimator, unit: Unit, scores: Additive) -> Additive | None:
    """From the scores of a linear model or a kernel machine, which may be those of pairs."""
    if unit != "probability":
        is_pairwise = getattr(model, "_is_pairwise", False) or getattr(model, "_pairwise", False)
        if not is_pairwise or getattr(model, "decision_function_shape", "ovr") != "ovr":
            return scores
        count = len(model.classes_)  # a vote has no slope, so it is smoothed over the margin
        return linked(scores, lambda pairs: pair_scores_to_class_scores(pairs, count), 1.0)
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
    function = functools.partial(outputs, _quicker(model), unit)
    return sampled(function, rows, means, _work(held, players), players, threads)


def _quicker(model: Estimator) -> Estimator:
    """A metric kernel in float32, whose rounding is far below the error of sampling."""
    if not isinstance(model, MetricModel) or np.linalg.norm(model._coef) > _LARGEST_IN_FLOAT32:
        return model
    twin, rows = copy.copy(model), model._rows.astype(np.float32)
    twin._sums = {"host": KernelSums(KERNELS[model.kernel_], rows, model._coef, np.float32)}
    return twin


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
    frame = nw.from_native(background, eager_only=True, pass_through=True)

    def function(cells: Any) -> np.ndarray:
        if isinstance(frame, nw.DataFrame):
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
