"""What a fitted model computes: steps, then scores, then probabilities, then a decision."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

import widemargin as wm
from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.decision.threshold import ThresholdClassifier
from widemargin.inference.anatomy import steps_of
from widemargin.kernels.compute.layout import to_dense
from widemargin.models.calibration import Calibrated, Sigmoids, Softmax
from widemargin.models.gram.metric_base import MetricModel
from widemargin.models.gram.ridge import RidgeModel
from widemargin.models.linear.base import NEVER, LinearModel
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.trees.decision import Averaging
from widemargin.preprocessing.steps import FileInput
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.abilities import refitted
from widemargin.runtime.errors import ModelFileError
from widemargin.search.blend import Blend
from widemargin.solvers.gram.metric import KERNELS
from widemargin.solvers.trees.ensemble import Trees
from widemargin.storage.export.sums import MetricSums, Sums
from widemargin.storage.libsvm.estimators import ImportedModel
from widemargin.storage.libsvm.linear_model import LiblinearModel

_UNNOTICED = 1e-7  # of a score's unit
_NONE = np.empty(0)

Link = Sigmoids | Softmax | Literal["logistic", "huber", "share"] | None


@dataclass(frozen=True, eq=False)
class TreeSums:
    """Scores that are the sums of the trees' leaves, times the matrix `mix`, plus `intercepts`."""

    trees: Trees
    mix: np.ndarray
    intercepts: np.ndarray

    def stretched(self, factor: float, shift: float | np.ndarray = 0.0) -> "TreeSums":
        return replace(self, mix=factor * self.mix, intercepts=factor * self.intercepts + shift)


@dataclass(frozen=True, eq=False)
class Mean:
    """The weighted sum of whole models' probabilities or predictions, plus `intercepts`.

    With `limits`, each prediction p is first clipped to them, and made exp(p).
    """

    members: "list[Parts]"
    weights: np.ndarray
    intercepts: np.ndarray
    limits: tuple[float, float] | None = None

    def stretched(self, factor: float, shift: float | np.ndarray = 0.0) -> "Mean":
        intercepts = factor * self.intercepts + shift
        return replace(self, weights=factor * self.weights, intercepts=intercepts)


@dataclass(frozen=True, eq=False)
class Parts:
    """Two classes have one score, positive for the second. More have one per class or per pair.

    Trees that average have a score for each class, however many there are.

    Attributes:
        task: "classify", "regress" or "detect" (one class).
        classes: Empty unless it classifies.
        libsvm_ties: A tied vote goes to the first class, and a score of 0 to a pair's second.
        link: From scores to probabilities: a calibration, or None. Or each class's own
            "logistic" or "huber" value, or its score as its "share", scaled to add up to 1.
        decision: The `CostSensitiveClassifier` that decides, if the scores do not.
        head_start: Added to each class's log probability, or else its score, to decide.
        base: The number that the training file gave the first feature.
    """

    estimator: BaseEstimator
    task: str
    width: int
    scores: Sums | MetricSums | TreeSums | Mean
    classes: np.ndarray
    pairwise: bool = False
    libsvm_ties: bool = False
    link: Link = None
    steps: list[BaseEstimator] = field(default_factory=list)
    decision: CostSensitiveClassifier | None = None
    head_start: np.ndarray | None = None
    base: int = 1

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def parameter(self, name: str, default: object = None) -> object:
        return self.estimator.get_params(deep=False).get(name, default)


def take_apart(model: BaseEstimator) -> Parts:
    if refitted(model) is not model:
        return take_apart(model.best_estimator_)
    if isinstance(model, Pipeline):
        before = [inner for _, step in model.steps[:-1] for inner in steps_of(step)]
        for step in before:
            _check_fitted(step)
        parts = take_apart(model.steps[-1][1])
        from_zero = any(isinstance(step, FileInput) and step.index_base == 0 for step in before)
        steps = [step for step in before if not isinstance(step, FileInput)]
        return replace(parts, steps=steps + parts.steps, base=0 if from_zero else parts.base)
    if isinstance(model, FrozenEstimator):
        return take_apart(model.estimator)
    _check_fitted(model)
    if isinstance(model, CostSensitiveClassifier):
        parts = take_apart(model.estimator_)
        if parts.decision is not None and parts.decision.priors is not None:
            raise ModelFileError(
                "it has two CostSensitiveClassifiers. Give the priors to the outer"
            )
        return replace(parts, decision=model, head_start=None)
    if isinstance(model, ThresholdClassifier):
        return replace(take_apart(model.estimator_), head_start=model.head_start)
    if isinstance(model, TargetScaler):
        parts = take_apart(model.estimator_)
        parts = replace(parts, scores=parts.scores.stretched(model.spread_, model.centre_))
        if not model.log:
            return parts
        limits = float(np.log(model.shift_)), model.ceiling_
        mean = Mean([parts], np.ones(1), np.array([-model.shift_]), limits)
        return replace(parts, scores=mean, steps=[])
    if isinstance(model, Blend):
        used = np.flatnonzero(model.weights_)
        members = [take_apart(model.estimators_[place]) for place in used]
        mean = Mean(members, model.weights_[used], np.zeros(len(members[0].classes) or 1))
        return _parts(model, mean, "share" if is_classifier(model) else None)
    return _without_cancellation(_estimator_parts(model))


def _without_cancellation(parts: Parts) -> Parts:
    """Far from the origin, a linear kernel's vectors give way to the weights that the model uses.

    Its intercepts make up for the rounding in just those weights, so no later step may redo them.
    """
    sums = parts.scores
    if not isinstance(sums, Sums) or sums.kernel is None or not sums.is_linear:
        return parts
    if sums.cancellation() <= _UNNOTICED * sums.unit(parts.task):
        return parts
    own = parts.estimator._sums().weights if isinstance(parts.estimator, RidgeModel) else None
    return replace(parts, scores=sums.as_weights() if own is None else Sums(own.T, sums.intercepts))


def cut_at_zero(parts: Parts) -> Parts:
    """For a format without thresholds: scores that give the same labels by themselves."""
    scores, link, start = parts.scores, parts.link, parts.head_start
    if start is None or not isinstance(scores, Sums):
        return parts
    if link is None and not parts.pairwise:
        scores = scores.stretched(1, start if len(start) > 2 else np.diff(start) / 2)
    elif isinstance(link, Sigmoids) and len(start) == 2:
        scores = scores.stretched(-link.A[0], link.B + np.diff(start))
        link = Sigmoids(np.array([-1.0]), -np.diff(start), link.present)
    elif isinstance(link, Softmax):
        scores = scores.stretched(link.slope, link.offsets + start)
        link = Softmax(1.0, -start, link.present)
    else:
        raise ModelFileError(
            "it decides by a threshold that the format has no place for. Export to onnx, or train "
            "with --metric accuracy"
        )
    return replace(parts, scores=scores, link=link, head_start=None)


def _check_fitted(model: BaseEstimator) -> None:
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError) as error:
        raise ModelFileError(f"this {type(model).__name__} is not a fitted model") from error


def _estimator_parts(model: BaseEstimator) -> Parts:
    if isinstance(model, ImportedModel):
        return _imported_parts(model)
    if isinstance(model, SupportVectorMachine):
        return _machine_parts(model)
    is_multilabel = isinstance(model, wm.RidgeClassifier) and model._multilabel
    if isinstance(model, LinearModel) and not is_multilabel:
        return _linear_parts(model)
    if isinstance(model, RidgeModel):
        coef = model.dual_coef_.reshape(len(model.dual_coef_), -1).T
        intercepts = np.zeros(len(coef)) + model.intercept_
        return _parts(model, Sums(coef, intercepts, model.kernel_, model._rows))
    if isinstance(model, MetricModel):
        return _metric_parts(model)
    if isinstance(model, Averaging):
        trees = model._averaged()
        means = TreeSums(trees, np.eye(trees.width) / len(trees), np.zeros(trees.width))
        return _parts(model, means, "share" if is_classifier(model) else None)
    if isinstance(model, wm.GradientBoostingClassifier | wm.GradientBoostingRegressor):
        sums = TreeSums(model._trees, np.eye(model._trees.width), model._baseline)
        slope = 2.0 if model.loss == "exponential" else 1.0
        link = _logit_link(len(model.classes_), slope) if is_classifier(model) else None
        return _parts(model, sums, link)
    if isinstance(model, wm.AdaBoostClassifier) and model._members is None:
        return _adaboost_parts(model)
    raise ModelFileError(
        f"it is a {type(model).__name__}, and only widemargin's linear models, SVMs, kernel ridge "
        "and trees are exported. Train with --model svm"
    )


def _parts(
    model: BaseEstimator, scores: Sums | MetricSums | TreeSums | Mean, link: Link = None
) -> Parts:
    task, classes = ("classify", model.classes_) if is_classifier(model) else ("regress", _NONE)
    link = model.calibration_ if isinstance(model, Calibrated) else link
    return Parts(model, task, vars(model).get("n_features_in_", 0), scores, classes, link=link)


def _adaboost_parts(model: "wm.AdaBoostClassifier") -> Parts:
    count, rivals = len(model.classes_), model._rivals
    mix = np.eye(count) * (1 + 1 / rivals) / model._votes.sum()
    if count == 2:
        sums = TreeSums(model._voting_trees(), mix[:, 1:] - mix[:, :1], np.zeros(1))
        return _parts(model, sums, _logit_link(2))
    sums = TreeSums(model._voting_trees(), mix, np.full(count, -1 / rivals))
    return _parts(model, sums, Softmax(1 / rivals, np.zeros(count), model.class_prior_ > 0))


def _metric_parts(model: MetricModel) -> Parts:
    metric, rows, coef, intercept = model._fit
    sums = Sums(coef.T, intercept, KERNELS[model.kernel_], rows)
    if not is_classifier(model):
        scores = MetricSums(metric, sums, None, np.eye(1), np.zeros(1))
        return _parts(model, scores.stretched(model._spread, model._centre))
    present = model.class_prior_ > 0
    mix, intercepts = np.eye(len(present))[present], np.where(present, 0.0, NEVER)
    if len(present) == 2:
        mix, intercepts = np.diff(mix), np.zeros(1)
    scores = MetricSums(metric, sums, model._link, mix, intercepts)
    return _parts(model, scores, _logit_link(len(present)))


def _machine_parts(model: SupportVectorMachine) -> Parts:
    coef = to_dense(model.dual_coef_)
    sums = Sums(coef, model.intercept_, model.kernel_, model._vectors, model._per_class())
    parts = _parts(model, sums)
    task = "detect" if isinstance(model, wm.OneClassSVM) else parts.task
    libsvm_ties = not parts.parameter("break_ties", True)
    return replace(parts, task=task, pairwise=model._is_pairwise, libsvm_ties=libsvm_ties)


def _linear_parts(model: LinearModel) -> Parts:
    coef = model.coef_ if model.coef_.ndim == 2 else model.coef_[None]
    link: Link = None
    if isinstance(model, wm.LogisticRegression):
        link = _logit_link(len(model.classes_))
    elif isinstance(model, wm.SGDClassifier) and model.loss in ("log_loss", "modified_huber"):
        link = _one_against_rest(len(model.classes_)) if model.loss == "log_loss" else "huber"
    parts = _parts(model, Sums(coef, np.zeros(coef.shape[0]) + model.intercept_), link)
    return replace(parts, pairwise=isinstance(model, wm.LinearSVC) and model._pairwise)


def _logit_link(count: int, slope: float = 1.0) -> Sigmoids | Softmax:
    """That of scores which, times `slope`, are logits."""
    everyone = np.ones(count, np.bool_)
    if count == 2:
        return Sigmoids(np.array([-slope]), np.zeros(1), everyone)
    return Softmax(slope, np.zeros(count), everyone)


def _one_against_rest(count: int) -> Link:
    return _logit_link(2) if count == 2 else "logistic"


def _imported_parts(estimator: ImportedModel) -> Parts:
    model = estimator.model_
    classes = _NONE if model.labels is None else model.labels
    if (count := len(classes)) == 1:
        raise ModelFileError("it was trained on one class only")
    link: Link = None
    if isinstance(model, LiblinearModel):
        outputs = slice(1 if count == 2 else None)
        sums = Sums(model.weights.T[outputs], model.intercepts[outputs])
        link = _one_against_rest(count) if model.has_probabilities else None
    else:
        per_class = model.per_class if count > 2 else None
        sums = Sums(model.coef, -model.rho, model.kernel, model.vectors, per_class)
        if model.prob_a is not None and model.prob_b is not None:
            link = Sigmoids(model.prob_a, model.prob_b, np.ones(count, np.bool_))
    sums, pairwise = sums.stretched(-1) if count == 2 else sums, sums.per_class is not None
    parts = Parts(estimator, model.task, model.width, sums, classes, pairwise, True, link)
    return replace(parts, base=model.base)
