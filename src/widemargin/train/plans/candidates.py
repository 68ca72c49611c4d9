"""A model that may be chosen: its estimator, the steps before it, and what is left to tune."""

import dataclasses
import difflib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.models.on_device import check_device
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.abilities import has_probabilities
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_choice
from widemargin.protocol.types import Costs, KernelLike
from widemargin.readers.table import Table
from widemargin.runtime.devices import CPU, open_device
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.train.examples import Examples
from widemargin.train.families import FAMILIES, Family
from widemargin.train.plans.spaces import ignored_by_kernel, tunable
from widemargin.train.request import ModelOptions, Parameters, Resources

Steps = tuple[tuple[str, BaseEstimator], ...]


@dataclass(frozen=True)
class Candidate:
    """Nothing in it is fitted.

    Attributes:
        tuned: The names of the estimator's parameters that are to be searched.
        preprocessing: The steps before the estimator, which each fold fits for itself.
        other_preprocessing: Tried in its place, once the parameters are roughly known.
        log1p: Whether the target that it scales is log(1 + y), as RMSLE asks.
        by_probabilities: Whether it predicts from probabilities, under any `costs`.
    """

    family: str
    estimator: BaseEstimator
    tuned: tuple[str, ...] = ()
    preprocessing: Steps = ()
    other_preprocessing: tuple[Steps, ...] = ()
    scales_target: bool = False
    log1p: bool = False
    by_probabilities: bool = False
    costs: Costs = None

    @property
    def parameters(self) -> Parameters:
        return self.estimator.get_params(deep=False)

    @property
    def kernel(self) -> KernelLike | None:
        return self.estimator.kernel if isinstance(self.estimator, KernelEstimator) else None

    def settled(self, parameters: Parameters, preprocessing: Steps) -> "Candidate":
        estimator = clone(self.estimator).set_params(**parameters)
        return self.replace(
            estimator=estimator,
            preprocessing=preprocessing,
            tuned=(),
            other_preprocessing=(),
        )

    def replace(self, **changes: Any) -> "Candidate":
        return dataclasses.replace(self, **changes)


def families_tried(options: ModelOptions, suited: Sequence[str]) -> Sequence[str]:
    """Under `--model auto`, a GPU, or any parameter but the class weights, means the SVM."""
    if options.model != "auto":
        return [options.model]
    is_open = options.device == CPU and options.parameters.keys() <= {"class_weight"}
    return suited if is_open else ["svm"]


def candidate_for(
    name: str, task: str, options: ModelOptions, presets: Parameters | None = None
) -> Candidate:
    """The family's estimator, with the user's parameters. `presets` are not tuned either."""
    family, fixed = FAMILIES[name], {**(presets or {}), **options.parameters}
    for given in fixed.keys() & family.implied:
        fixed = family.implied[given] | fixed
    estimator = make_estimator(family, task, fixed, options.seed)
    if options.device != CPU:
        _check_runs_on(options.device, estimator, name)
    if options.needs_probabilities and not has_probabilities(with_probabilities(estimator)):
        raise InputError(
            f"{type(estimator).__name__} gives no probabilities, which `probability`, `costs`, "
            "`recall`, `precision`, `positive` and some metrics need. "
            'Use `model="svm"`, linear or logistic.'
        )
    names = [name for name in family.hyperparameters if name not in fixed]
    return Candidate(
        name,
        estimator,
        tuple(tunable(estimator, names)),
        scales_target=options.metric == "rmsle",
        log1p=options.metric == "rmsle",
        by_probabilities=options.needs_probabilities,
        costs=options.costs,
    )


def _check_runs_on(device: str, estimator: BaseEstimator, family: str) -> None:
    """Before the tuning, rather than after it."""
    open_device(device)
    if "device" not in estimator.get_params(deep=False):
        raise InputError(
            f'`model="{family}"` does not run on a GPU. Use svm or kernel-ridge, or drop `device`.'
        )
    check_device(clone(estimator).set_params(device=device), as_kernel(estimator.kernel))


def make_estimator(family: Family, task: str, parameters: Parameters, seed: int) -> BaseEstimator:
    """The family's estimator with these parameters, whose names are checked."""
    title = family.estimator_name(task)
    if title is None:
        raise InputError(
            f'{family.classifier} only classifies. For regression use `model="linear"` or ridge; '
            "if the labels are classes, use `AutoClassifier`."
        )
    kind = getattr(widemargin, title)
    estimator = kind(**{k: v for k, v in family.presets.items() if k in kind._declared})
    known = estimator.get_params(deep=False)
    if "C" in known:  # logistic regression has a second name for it, which tuning would not see
        known.pop("alpha", None)
    for name in parameters:
        if name not in known:
            raise InputError(f"{title} has no parameter {name!r}. {_hint(name, known, family)}")
    is_named = isinstance(parameters.get("kernel"), str | int | float)
    if is_named and isinstance(estimator, KernelEstimator):
        check_choice("kernel", parameters["kernel"], BY_NAME)
    kernel = parameters.get("kernel", known.get("kernel"))
    for name in sorted(ignored_by_kernel(kernel) & set(parameters)):
        warnings.warn(f"The {kernel} kernel has no {name}, so that has no effect.", stacklevel=2)
    seeded = {"random_state": seed} if "random_state" in known else {}
    return estimator.set_params(**{**seeded, **parameters})


def _hint(name: str, known: Parameters, family: Family) -> str:
    if name == "C" and "alpha" in known:
        return 'Use `params={"alpha": X}`, where alpha is 1 / (2 C).'
    if name in family.hyperparameters or name == "class_weight":
        return f"That goes with `{'AutoRegressor' if name == 'epsilon' else 'AutoClassifier'}`."
    if owners := [key for key, other in FAMILIES.items() if name in other.hyperparameters]:
        first = f'`model="{owners[0]}"`'
        return f"That goes with {' or '.join([first, *owners[1:]])}."
    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"It has {', '.join(known)}."


def with_probabilities(estimator: BaseEstimator) -> BaseEstimator:
    is_optional = "probability" in estimator.get_params(deep=False)
    return clone(estimator).set_params(probability=True) if is_optional else estimator


def deciding(estimator: BaseEstimator, costs: Costs) -> BaseEstimator:
    """The estimator, made to predict from its probabilities."""
    return CostSensitiveClassifier(with_probabilities(estimator), costs)


def fit_steps(preprocessing: Steps, X: Table | Matrix, y: np.ndarray) -> tuple[Steps, Matrix]:
    """Fitted copies of the steps, and what they make of X."""
    fitted = tuple((name, clone(step)) for name, step in preprocessing)
    for _, step in fitted:
        X = step.fit_transform(X, y)
    return fitted, cast(Matrix, X)


def fit_pipeline(
    candidate: Candidate, examples: Examples, resources: Resources, device: str = CPU
) -> Pipeline:
    steps, X = fit_steps(candidate.preprocessing, examples.X, examples.y)
    own = candidate.parameters
    passing = {  # these serve this fit, and are not kept
        name: value
        for name, value in {"n_jobs": resources.n_jobs, "verbose": resources.verbose}.items()
        if name in own and value
    } | ({} if device == CPU else {"device": device})
    model = clone(candidate.estimator).set_params(**passing)
    model = deciding(model, candidate.costs) if candidate.by_probabilities else model
    is_wrapped = candidate.scales_target or candidate.by_probabilities
    if candidate.scales_target:
        model = TargetScaler(model, log="log1p" if candidate.log1p else False)
    weights = {} if examples.weights is None else {"sample_weight": examples.weights}
    model.fit(X, examples.y, **weights)
    for estimator in (model.estimator, model.estimator_) if is_wrapped else (model,):
        estimator.set_params(**{name: own[name] for name in passing})
    return Pipeline([*steps, ("model", model)])
