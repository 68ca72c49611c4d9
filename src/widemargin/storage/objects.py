"""The classes that a model file may hold, and how each is taken apart and put together.

A file names a class by a key of the tables here. Nothing is ever imported by a name from a file.
"""

import dataclasses
import importlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.decision.scoring import CostScorer
from widemargin.decision.tables import without_pandas
from widemargin.decision.threshold import ThresholdClassifier
from widemargin.inference.intervals import IntervalPipeline
from widemargin.inference.targets import MultiTarget
from widemargin.kernels.catalogue import SAVEABLE
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler, FileInput
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.abilities import can_fit, feature_count, feature_names
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_number, check_scalars
from widemargin.protocol.state import Saveable, SavedState
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.limits import available_cores
from widemargin.solvers.solution import Certificate
from widemargin.storage import transformers

_ESTIMATOR_PACKAGES = ("maps", "vision")
_CONTAINERS = {Pipeline: "steps", IntervalPipeline: "steps", FeatureUnion: "transformer_list"}
_NEVER_SAVED = {"memory", "scheduler"}  # a file must not point at pickles, or at an address
_LISTED: dict[str, type] = {
    "Certificate": Certificate,
    "sklearn.FrozenEstimator": FrozenEstimator,
    "decision.CostScorer": CostScorer,
    "decision.ThresholdClassifier": ThresholdClassifier,
    "auto.FileInput": FileInput,
    "auto.ColumnScaler": ColumnScaler,
    "auto.IntervalPipeline": IntervalPipeline,
    "auto.MultiTarget": MultiTarget,
    "auto.TableEncoder": TableEncoder,
    "auto.TargetScaler": TargetScaler,
    **{f"kernels.{name}": cls for name, cls in SAVEABLE.items()},
    **{f"sklearn.{cls.__name__}": cls for cls in (Pipeline, FeatureUnion)},
}
_require = SavedState.require

Values = dict[str, Any]


def take_apart(thing: object) -> tuple[str, Values, Values | None]:
    """The class's name in a file, the constructor's arguments, and what fitting has added."""
    cls = type(thing)
    name = _name_of(thing)
    if not can_fit(thing):  # a kernel, a scorer or a certificate, which is all fields
        assert dataclasses.is_dataclass(thing)
        fields = {f.name: vars(thing)[f.name] for f in dataclasses.fields(thing) if f.init}
        return name, without_pandas(fields), {}
    given = thing.get_params(deep=False)
    parameters = without_pandas({key: given[key] for key in given if key not in _NEVER_SAVED})
    if cls is FrozenEstimator or (cls in _CONTAINERS and "errors_" not in vars(thing)):
        return name, parameters, {}
    if not _is_fitted(thing):
        return name, parameters, None
    seen = {"n_features": feature_count(thing), "feature_names": feature_names(thing)}
    seen = dict.fromkeys(seen) if cls in _CONTAINERS else seen  # which ask their first step
    state = thing._export_state() if isinstance(thing, Saveable) else transformers.export(thing)
    return name, parameters, {**seen, "state": state}


def put_together(name: str, parameters: Values, fitted: Values | None) -> object:
    """The inverse of `take_apart`. Parameters that an older file lacks take their defaults."""
    cls = _class_named(name)
    upgrade = "If a newer widemargin or scikit-learn wrote it, upgrade"
    if cls is None:
        raise ModelFileError(f"it holds {name[:80]!r}, which is not a listed class. {upgrade}")
    unknown = sorted(set(parameters) - (set(inspect.signature(cls).parameters) - _NEVER_SAVED))
    _require(not unknown, f"{name} has no parameter {unknown}. {upgrade}")
    thing = cls(**{key: _widened(value) for key, value in parameters.items()})
    check_number("n_jobs", parameters.get("n_jobs"), optional=True)  # every use reads these two
    check_scalars(thing, "verbose")
    if cls in _CONTAINERS:
        _check_container(thing)
        if fitted and cls is IntervalPipeline:
            _restore(thing, SavedState(fitted))
    elif cls is FrozenEstimator:
        check_model(thing.estimator)
    elif cls is Certificate:
        for field in dataclasses.fields(thing):
            SavedState(vars(thing)).value(field.name, field.type)  # type: ignore[arg-type]
    elif fitted and can_fit(thing):
        _restore(thing, SavedState(fitted))
    return thing


def check_model(model: BaseEstimator) -> int:
    """How many estimators a model is made of. It is refused unless all are listed and fitted."""
    _name_of(model)
    if type(model) is FrozenEstimator:
        return check_model(model.estimator)
    _require(can_fit(model), f"a {type(model).__name__} alone is not a model")
    if type(model) not in _CONTAINERS:
        _require(_is_fitted(model), f"this {type(model).__name__} is not fitted. Call fit first")
        return 1
    steps = [step for _, step in vars(model)[_CONTAINERS[type(model)]]]
    count = sum(check_model(step) for step in steps if not isinstance(step, str | None))
    for step in steps[:-1] if isinstance(model, Pipeline) else steps:
        transforms = isinstance(step, str | None) or hasattr(step, "transform")
        _require(transforms, f"a {type(step).__name__} stands where a transformer must")
    return count


def _restore(estimator: BaseEstimator, fitted: SavedState) -> None:
    n_features: int | None = fitted.value("n_features", (int, np.integer, type(None)))
    if n_features is not None:
        _require(0 <= n_features < 2**63, "the number of features is not valid")
        estimator.n_features_in_ = int(n_features)
    if fitted.value("feature_names", object) is not None:
        estimator.feature_names_in_ = fitted.array("feature_names", (n_features,), "O")
        _require(all(isinstance(n, str) for n in estimator.feature_names_in_), "a name is not text")
    for value in fitted.value("state", dict).values():
        for part in value if isinstance(value, list) else [value]:
            if can_fit(part):
                _require(check_model(part), "a pipeline has no estimator")
    state = SavedState(fitted.value("state", dict))
    if isinstance(estimator, Saveable):
        estimator._import_state(state)
        if isinstance(estimator, KernelEstimator):  # so that it may predict without that GPU
            estimator._device_at_fit = estimator.device
    else:
        transformers.restore(estimator, state)


def _widened(value: object) -> object:
    """NumPy's integers wrap round, so a buffer sized from one could be too short for its loop."""
    if isinstance(value, list | tuple):
        return type(value)(map(_widened, value))
    return int(value) if isinstance(value, np.integer) else value


def _check_container(container: Pipeline | FeatureUnion) -> None:
    steps: Sequence[tuple[object, object]] = SavedState(vars(container)).value(
        _CONTAINERS[type(container)], (list, tuple)
    )
    _require(len(steps), "a pipeline has no steps")
    is_union = type(container) is FeatureUnion
    words = ("passthrough", "drop") if is_union else ("passthrough", None)
    for name, step in steps:
        usable = can_fit(step) or (isinstance(step, str | None) and step in words)
        _require(isinstance(name, str) and usable, "a pipeline has a step that is not an estimator")
    if is_union:
        weights = container.transformer_weights
        for weight in () if weights is None else weights.values():
            is_usable = weight is None or np.isfinite(np.asarray(weight, np.float64)).all()
            _require(is_usable, "a weight is not a number")
        if container.n_jobs is not None:  # scikit-learn would start that many processes
            container.n_jobs = min(int(container.n_jobs), available_cores()) or None


def _is_fitted(estimator: BaseEstimator) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _class_named(name: str) -> type | None:
    if name in _LISTED:
        return _LISTED[name]
    if name == "auto.ImageFeatures":  # only a model of images waits for Pillow
        return importlib.import_module("widemargin.preprocessing.images.features").ImageFeatures
    if name == "auto.ImageColumn":
        return importlib.import_module("widemargin.preprocessing.images.column").ImageColumn
    package, _, short = name.rpartition(".")
    if package == "sklearn":
        return transformers.class_named(short)
    if package == "libsvm":
        from widemargin.storage.libsvm.estimators import IMPORTED

        return next((cls for cls in IMPORTED if cls.__name__ == short), None)
    if package and package not in _ESTIMATOR_PACKAGES:
        return None
    home = importlib.import_module(f"widemargin.{package}") if package else widemargin
    cls = getattr(home, short) if short in home.__all__ else None
    return cls if isinstance(cls, type) and issubclass(cls, Saveable) else None


def _name_of(thing: object) -> str:
    """The name under which this very class, not a subclass or a namesake, is listed."""
    cls = type(thing)
    own = cls.__module__.removeprefix("widemargin.").partition(".")[0]
    candidates = [name for name, listed in _LISTED.items() if listed is cls]
    own = {"preprocessing": "auto", "storage": "libsvm"}.get(own, own)  # as model files know them
    for name in (*candidates, f"{own}.{cls.__name__}", cls.__name__):
        if _class_named(name) is cls:
            return name
    if callable(thing):  # a function, or a kernel that is or wraps the user's code
        code = thing.__qualname__ if inspect.isroutine(thing) else repr(thing)[:200]
        raise ModelFileError(
            f"the callable {code} is code, which a model file never holds. Use a built-in kernel "
            "or transformer instead"
        )
    raise ModelFileError(
        f"{cls.__module__}.{cls.__qualname__} is not a class that a model file can hold. It takes "
        "widemargin's estimators, and scikit-learn's Pipeline, FeatureUnion, FrozenEstimator, "
        f"{', '.join(transformers.NAMES)}"
    )
