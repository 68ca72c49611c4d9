"""The facts about a fitted model that `train` and `inspect` report, as plain values."""

import dataclasses
import inspect
import math
from typing import Any

import numpy as np

from widemargin.auto.applying import class_texts, expected_columns, steps_of
from widemargin.auto.families import FAMILIES
from widemargin.auto.steps import ColumnScaler, FileInput
from widemargin.kernels.catalogue import BY_NAME
from widemargin.models.linear.base import LinearModel


def describe(model: Any) -> dict[str, Any]:
    """A fact that this kind of model does not have is None."""
    *front, last = steps_of(model)
    certificate = getattr(last, "certificate_", None)
    expected = expected_columns(model)
    return {
        "model": type(last).__name__,
        "parameters": last.get_params(deep=False),
        "steps": [type(step).__name__ for step in front if not isinstance(step, FileInput)],
        "scale": next((step.method for step in front if isinstance(step, ColumnScaler)), "none"),
        "n_features": expected.n_features,
        "index_base": expected.index_base,
        "classes": class_texts(model) if hasattr(last, "classes_") else None,
        "n_support": int(np.sum(last.n_support_)) if hasattr(last, "n_support_") else None,
        **_weight_counts(last),
        "certificate": certificate and dataclasses.asdict(certificate),
    }


def _weight_counts(model: Any) -> dict[str, int | None]:
    if not isinstance(model, LinearModel):
        return {"n_weights": None, "n_nonzero_weights": None}
    coef = model.coef_
    return {"n_weights": math.prod(coef.shape), "n_nonzero_weights": int((coef != 0).sum())}


def notable_parameters(model: Any) -> dict[str, Any]:
    """The last step's hyperparameters, then any other parameter that is not at its default."""
    last = steps_of(model)[-1]
    actual, signature = last.get_params(deep=False), inspect.signature(type(last)).parameters
    families = [f for f in FAMILIES.values() if type(last).__name__ in (f.classifier, f.regressor)]
    names = [name for family in families for name in family.hyperparameters if name in actual]
    names += [name for name in actual if repr(actual[name]) != repr(signature[name].default)]
    hidden = {"random_state", *ignored_by_kernel(actual.get("kernel"))}
    return {name: actual[name] for name in names if name not in hidden}


def ignored_by_kernel(kernel: Any) -> set[str]:
    """Which of an estimator's kernel parameters have no effect with this kernel."""
    if kernel is None:
        return set()
    cls = BY_NAME.get(kernel) if isinstance(kernel, str) else None
    used = {field.name for field in dataclasses.fields(cls)} if cls else set()
    return {"gamma", "degree", "coef0"} - used
