"""A model that may be chosen: its estimator, the steps before it, and what is left to tune."""

import dataclasses
import difflib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

import widemargin
from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.models.on_device import check_device
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.parameters import check_choice
from widemargin.report.description import ignored_by_kernel
from widemargin.runtime.devices import CPU, open_device
from widemargin.runtime.errors import InputError
from widemargin.train.families import FAMILIES, REGRESS, Family
from widemargin.train.plans.spaces import tunable
from widemargin.train.request import Request

Steps = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Contender:
    """Nothing in it is fitted.

    Attributes:
        tuned: The names of the estimator's parameters that are to be searched.
        front: The steps before the estimator, which each fold fits for itself.
        other_fronts: Tried in place of `front`, once the parameters are roughly known.
        additions: Steps that are tried after the best front.
        by_probabilities: Whether it predicts from probabilities, even if none were asked for.
    """

    family: str
    estimator: Any
    tuned: tuple[str, ...] = ()
    front: Steps = ()
    other_fronts: tuple[Steps, ...] = ()
    additions: Steps = ()
    scales_target: bool = False
    by_probabilities: bool = False

    def settled(self, parameters: Mapping[str, Any], front: Steps) -> "Contender":
        estimator = clone(self.estimator).set_params(**parameters)
        return self.replace(
            estimator=estimator, front=front, tuned=(), other_fronts=(), additions=()
        )

    def replace(self, **changes: Any) -> "Contender":
        return dataclasses.replace(self, **changes)


def families_tried(request: Request, suited: Sequence[str]) -> Sequence[str]:
    """Under `--model auto`, a GPU, or any parameter but the class weights, means the SVM."""
    if request.model != "auto":
        return [request.model]
    is_open = request.device == CPU and request.parameters.keys() <= {"class_weight"}
    return suited if is_open else ["svm"]


def contender_for(
    name: str, task: str, request: Request, presets: Mapping[str, Any] | None = None
) -> Contender:
    """The family's estimator, with the user's parameters. `presets` are not tuned either."""
    family, fixed = FAMILIES[name], {**(presets or {}), **request.parameters}
    for given in fixed.keys() & family.implied:
        fixed = family.implied[given] | fixed
    estimator = make_estimator(family, task, fixed, request.seed)
    if request.device != CPU:
        _check_runs_on(request.device, estimator, name)
    if request.needs_probabilities and not hasattr(with_probabilities(estimator), "predict_proba"):
        raise InputError(
            f"{type(estimator).__name__} gives no probabilities, which --probability, --costs and "
            "their metrics need. Use --model svm, linear or logistic."
        )
    names = [name for name in family.hyperparameters if name not in fixed]
    return Contender(name, estimator, tuple(tunable(estimator, names)))


def _check_runs_on(device: str, estimator: Any, family: str) -> None:
    """Before the tuning, rather than after it."""
    open_device(device)
    if "device" not in estimator.get_params(deep=False):
        raise InputError(
            f"--model {family} does not run on a GPU. Use svm or kernel-ridge, or drop --device."
        )
    check_device(clone(estimator).set_params(device=device), as_kernel(estimator.kernel))


def make_estimator(family: Family, task: str, parameters: Mapping[str, Any], seed: int) -> Any:
    """The family's estimator with these parameters, whose names are checked."""
    title = family.estimator_name(task)
    if title is None:
        raise InputError(
            f"{family.classifier} only classifies. For regression use --model linear or ridge; "
            "if the labels are classes, add --task classify."
        )
    estimator = getattr(widemargin, title)(**family.presets)
    known = estimator.get_params(deep=False)
    if "C" in known:  # logistic regression has a second name for it, which tuning would not see
        known.pop("alpha", None)
    for name in parameters:
        if name not in known:
            raise InputError(f"{title} has no parameter {name!r}. {_hint(name, known, family)}")
    if isinstance(parameters.get("kernel"), str | int | float):
        check_choice("kernel", parameters["kernel"], BY_NAME)
    kernel = parameters.get("kernel", known.get("kernel"))
    for name in sorted(ignored_by_kernel(kernel) & set(parameters)):
        warnings.warn(f"The {kernel} kernel has no {name}, so that has no effect.", stacklevel=2)
    seeded = {"random_state": seed} if "random_state" in known else {}
    return estimator.set_params(**{**seeded, **parameters})


def _hint(name: str, known: Mapping[str, Any], family: Family) -> str:
    if name == "C" and "alpha" in known:
        return "Use --param alpha=X, where alpha is 1 / (2 C)."
    if name in family.hyperparameters or name == "class_weight":
        return f"That goes with --task {REGRESS if name == 'epsilon' else 'classify'}."
    if owners := [key for key, other in FAMILIES.items() if name in other.hyperparameters]:
        return f"That goes with --model {' or '.join(owners)}."
    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"It has {', '.join(known)}."


def takes_weights(contender: Contender) -> bool:
    return bool(has_fit_parameter(contender.estimator, "sample_weight"))


def with_probabilities(estimator: Any) -> Any:
    is_optional = "probability" in estimator.get_params(deep=False)
    return clone(estimator).set_params(probability=True) if is_optional else estimator


def deciding(estimator: Any, costs: Any) -> Any:
    """The estimator, made to predict from its probabilities."""
    return CostSensitiveClassifier(with_probabilities(estimator), costs)


def fit_front(front: Steps, X: Any, y: np.ndarray) -> tuple[Steps, Any]:
    """Fitted copies of the steps, and what they make of X."""
    fitted = tuple((name, clone(step)) for name, step in front)
    for _, step in fitted:
        X = step.fit_transform(X, y)
    return fitted, X


def fit_pipeline(
    contender: Contender, X: Any, y: np.ndarray, weights: np.ndarray | None, request: Request
) -> Pipeline:
    front, X = fit_front(contender.front, X, y)
    own = contender.estimator.get_params(deep=False)
    passing: dict[str, Any] = {  # these serve this fit, and are not kept
        name: value
        for name, value in {"n_jobs": request.n_jobs, "verbose": request.verbose}.items()
        if name in own and value
    }
    if request.device != CPU:
        passing["device"] = request.device
    model = clone(contender.estimator).set_params(**passing)
    decides = request.needs_probabilities or contender.by_probabilities
    model = deciding(model, request.costs) if decides else model
    is_wrapped = contender.scales_target or decides
    model = TargetScaler(model) if contender.scales_target else model
    model.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
    for estimator in (model.estimator, model.estimator_) if is_wrapped else (model,):
        estimator.set_params(**{name: own[name] for name in passing})
    return Pipeline([*front, ("model", model)])
