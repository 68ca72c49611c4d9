"""A data set and a few choices to a fitted pipeline: file conventions, scaling, estimator."""

import difflib
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.auto.description import ignored_by_kernel
from widemargin.auto.evaluation import quantities
from widemargin.auto.families import DEFAULT_FAMILY, FAMILIES, METRICS, Family
from widemargin.auto.spaces import tunable
from widemargin.auto.steps import ColumnScaler, FileInput
from widemargin.auto.tuning import Terms, Tuning, tune
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.models.svr import SVR
from widemargin.protocol.inputs import MAX_CLASSES, check_labels
from widemargin.protocol.parameters import check_choice
from widemargin.readers.dataset import Dataset
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored

_DENSE_ENOUGH = 0.25  # the share of non-zero values from which a dense copy costs little more
_NARROW = 100  # up to this many columns, a dense copy is small however many values are zero
_FEW_LABELS = 30  # up to this many whole numbers are taken for classes
_SHARE_OF_SINGLES = 0.1


@dataclass(frozen=True)
class Request:
    """The options of `widemargin train`. `parameters` are the estimator's, and are not tuned."""

    model: str = "auto"
    task: str = "auto"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    scale: str = "auto"
    folds: int = 5
    metric: str | None = None
    time_limit: float = 60.0
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool = False


class Trained(NamedTuple):
    pipeline: Pipeline
    task: str
    tuning: Tuning | None


def family_named(name: str) -> Family:
    return FAMILIES[DEFAULT_FAMILY if name == "auto" else name]


def choose_task(data: Dataset, task: str) -> str:
    """Settle "auto". Classes repeat, but many of a quantity's values occur once."""
    if task != "auto":
        return task
    if data.y.dtype.kind not in "iuf":
        return "classify"
    values, counts = np.unique(data.y, return_counts=True)
    is_varied = len(values) > _FEW_LABELS and np.mean(counts == 1) > _SHARE_OF_SINGLES
    is_quantity = is_varied or len(values) > MAX_CLASSES or (values != np.rint(values)).any()
    return "regress" if is_quantity else "classify"


def make_estimator(family: Family, task: str, parameters: Mapping[str, Any], seed: int) -> Any:
    """The family's estimator with these parameters, whose names are checked."""
    title = family.classifier if task == "classify" else family.regressor
    if title is None:
        raise InputError(
            f"{family.classifier} only classifies. For regression use --model linear or ridge; "
            "if the labels are classes, add --task classify."
        )
    estimator = getattr(widemargin, title)(**family.presets)
    known = estimator.get_params(deep=False)
    if isinstance(limit := parameters.get("max_iter"), float) and limit.is_integer():
        parameters = {**parameters, "max_iter": int(limit)}  # typed as 1e6
    for name in parameters:
        if name not in known:
            raise InputError(f"{title} has no parameter {name!r}. {_hint(name, known, family)}")
    if "kernel" in parameters:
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
        return f"That goes with --task {'regress' if name == 'epsilon' else 'classify'}."
    if owners := [key for key, other in FAMILIES.items() if name in other.hyperparameters]:
        return f"That goes with --model {' or '.join(owners)}."
    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"It has {', '.join(known)}."


def train(data: Dataset, request: Request) -> Trained:
    """Tune the hyperparameters that were not given, and fit the whole pipeline on all the rows."""
    task, family = choose_task(data, request.task), family_named(request.model)
    estimator = make_estimator(family, task, request.parameters, request.seed)
    metric = _choose_metric(request, task, data)
    if task == "classify":
        y, written = _class_labels(data), data.spellings.items()
        spellings = {int(label): text for label, text in written if text != str(int(label))}
    else:
        y, spellings = quantities(data), {}
    scale = choose_scaling(data.X, getattr(estimator, "kernel", None), request.scale)
    steps = [] if scale == "none" else [("scale", ColumnScaler(scale))]
    steps.append(("model", estimator))

    tuning = None
    names = [name for name in family.hyperparameters if name not in request.parameters]
    if names := tunable(estimator, names):
        _prepare(estimator, data.X, y, request.parameters)
        with monitored("Tuning", request.time_limit, request.verbose) as monitor:
            rows, threads = family.tuning_rows[task == "regress"], thread_count(request.n_jobs)
            terms = Terms(metric, request.folds, rows, request.seed, threads, monitor)
            tuning = tune(Pipeline(steps) if steps[:-1] else estimator, names, data.X, y, terms)
        estimator.set_params(**tuning.chosen if tuning else {})

    pipeline = Pipeline([("input", FileInput(data.index_base, spellings or None)), *steps])
    own = estimator.get_params(deep=False)
    passing = {  # these serve this fit, and are not kept
        name: value
        for name, value in {"n_jobs": request.n_jobs, "verbose": request.verbose}.items()
        if name in own and value
    }
    estimator.set_params(**passing)
    pipeline.fit(data.X, y)
    estimator.set_params(**{name: own[name] for name in passing})
    return Trained(pipeline, task, tuning)


def _choose_metric(request: Request, task: str, data: Dataset) -> str:
    metric, suited = request.metric, [name for name, m in METRICS.items() if m.task == task]
    if metric is None:
        is_balanced = request.parameters.get("class_weight") == "balanced"
        return "balanced_accuracy" if is_balanced else suited[0]
    if metric not in suited:
        raise InputError(
            f"--metric {metric} does not go with --task {task}, which has {', '.join(suited)}."
        )
    if metric == "roc_auc" and len(np.unique(data.y)) > 2:
        raise InputError("--metric roc_auc is for two classes. Use balanced_accuracy or f1_macro.")
    return metric


def _prepare(estimator: Any, X: Any, y: np.ndarray, given: Mapping[str, Any]) -> None:
    """Refuse now, by the file's own row numbers, what would make every fit of a search fail."""
    if is_classifier(estimator):
        check_labels(y, len(y), None, given.get("class_weight"))
    if hasattr(estimator, "kernel"):
        probe = clone(estimator)
        probe._checked_samples(probe._checked_kernel(), X, reset=True)
    if isinstance(estimator, SVR) and "tol" not in given and 1e-250 < y.std() < 1e250:
        estimator.tol *= 10.0 ** round(math.log10(y.std()))  # it is in the target's units


def choose_scaling(X: Any, kernel: Any, scale: str) -> str:
    """Settle "auto", and refuse a scaling that would spoil the kernel's input."""
    if kernel == "precomputed":
        if scale not in ("auto", "none"):
            raise InputError("A precomputed kernel matrix cannot be scaled. Use --scale none.")
        return "none"
    if kernel == "angular":
        if scale not in ("auto", "none"):
            warnings.warn("Scaled angles no longer repeat every full turn.", stacklevel=2)
        return "none" if scale == "auto" else scale
    histogram = kernel is not None and as_kernel(kernel).needs_nonnegative
    if histogram and scale in ("standard", "minmax"):
        raise InputError(
            f"--scale {scale} makes values negative, which the {kernel} kernel cannot take. "
            "Use --scale maxabs or none."
        )
    if scale != "auto":
        return scale
    values = X.data if sp.issparse(X) else X
    if _already_scaled(values):
        return "none"
    sparse = X.shape[1] > _NARROW and np.count_nonzero(values) < _DENSE_ENOUGH * np.prod(X.shape)
    return "maxabs" if histogram or sparse else "standard"


def _already_scaled(values: np.ndarray) -> bool:
    """Values that fill a fair part of [-1, 1] are indicators, frequencies or someone's scaling."""
    largest = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    return largest == 0 or 0.1 <= largest <= 1 + 1e-6


def _class_labels(data: Dataset) -> np.ndarray:
    """A text file's whole numbers become integers, so that its class 3 is never shown as 3.0."""
    y = data.y
    if y.dtype.kind != "f":
        return y
    odd = (y != np.rint(y)) | (np.abs(y.astype(np.float64)) >= 2.0**53)
    if odd.any():
        row = int(np.argmax(odd))
        raise InputError(
            f"{data.name}: row {row + 1} has the label {y[row]}, but a class must be a whole "
            "number of at most 15 digits. Number the classes or, if the labels measure a "
            "quantity, use --task regress."
        )
    return y.astype(np.int64) if data.spellings else y
