"""A data set and a few choices to a fitted pipeline: file conventions, scaling, estimator."""

import difflib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.auto.description import ignored_by_kernel
from widemargin.auto.families import DEFAULT_FAMILY, FAMILIES, Family
from widemargin.auto.steps import ColumnScaler, FileInput
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.protocol.parameters import check_choice
from widemargin.readers.dataset import Dataset
from widemargin.runtime.errors import InputError

_DENSE_ENOUGH = 0.25  # the share of non-zero values from which a dense copy costs little more
_NARROW = 100  # up to this many columns, a dense copy is small however many values are zero


def family_named(name: str) -> Family:
    return FAMILIES[DEFAULT_FAMILY if name == "auto" else name]


def make_estimator(family: Family, parameters: Mapping[str, Any], seed: int) -> Any:
    """The family's estimator with these parameters, whose names are checked."""
    estimator = getattr(widemargin, family.estimator)()
    known = estimator.get_params(deep=False)
    for name in parameters:
        if name not in known:
            hint = _hint(name, known)
            raise InputError(f"{family.estimator} has no parameter {name!r}. {hint}")
    if "kernel" in parameters:
        check_choice("kernel", parameters["kernel"], BY_NAME)
    kernel = parameters.get("kernel", known.get("kernel"))
    for name in sorted(ignored_by_kernel(kernel) & set(parameters)):
        warnings.warn(f"The {kernel} kernel has no {name}, so that has no effect.", stacklevel=2)
    seeded = {"random_state": seed} if "random_state" in known else {}
    return estimator.set_params(**{**seeded, **parameters})


def _hint(name: str, known: Mapping[str, Any]) -> str:
    if name == "C" and "alpha" in known:
        return "Use --param alpha=X, where alpha is 1 / (2 C)."
    if owners := [key for key, family in FAMILIES.items() if name in family.hyperparameters]:
        return f"That goes with --model {' or '.join(owners)}."
    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"It has {', '.join(known)}."


def train(
    data: Dataset, estimator: Any, scale: str, n_jobs: int | None = None, verbose: bool = False
) -> Pipeline:
    """Fit the whole pipeline. `n_jobs` and `verbose` serve this fit, and are not kept."""
    y = _class_labels(data)
    spellings = {
        int(label): text for label, text in data.spellings.items() if text != str(int(label))
    }
    steps = [("input", FileInput(data.index_base, spellings or None))]
    scale = choose_scaling(data.X, getattr(estimator, "kernel", None), scale)
    if scale != "none":
        steps.append(("scale", ColumnScaler(scale)))
    pipeline = Pipeline([*steps, ("model", estimator)])
    own = estimator.get_params(deep=False)
    passing = {
        name: value
        for name, value in {"n_jobs": n_jobs, "verbose": verbose}.items()
        if name in own and value
    }
    estimator.set_params(**passing)
    pipeline.fit(data.X, y)
    estimator.set_params(**{name: own[name] for name in passing})
    return pipeline


def choose_scaling(X: Any, kernel: Any, scale: str) -> str:
    """Settle "auto", and refuse a scaling that would spoil the kernel's input."""
    if kernel == "precomputed":
        if scale not in ("auto", "none"):
            raise InputError("A precomputed kernel matrix cannot be scaled. Use --scale none.")
        return "none"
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
            "number of at most 15 digits. Number the classes; labels that measure a quantity need "
            "regression, not a classifier."
        )
    return y.astype(np.int64) if data.spellings else y
