"""The facts about a fitted model that `train` and `inspect` report, as plain values."""

import dataclasses
import inspect
import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.decision.tables import cost_table
from widemargin.inference.anatomy import (
    all_parts,
    class_texts,
    cost_rule_of,
    expected_columns,
    parts_of,
    steps_of,
    threshold_rule_of,
)
from widemargin.models.linear.base import LinearModel
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler, FileInput
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.abilities import Detects, Imported, Segments, classes_of, has_probabilities
from widemargin.search.blend import Blend
from widemargin.train.families import FAMILIES
from widemargin.train.plans.spaces import ignored_by_kernel


def describe(model: BaseEstimator) -> dict[str, Any]:
    """A fact that this kind of model does not have is None."""
    *steps, last = steps_of(model)
    certificate = getattr(last, "certificate_", None)
    expected, decider = expected_columns(model), cost_rule_of(model)
    encoders = [part for part in all_parts(model) if isinstance(part, TableEncoder)]
    encoder = min(encoders, key=lambda each: each.scale == "none", default=None)  # trees' last
    scale = next((step.method for step in steps if isinstance(step, ColumnScaler)), "none")
    rule = threshold_rule_of(model)
    has_costs = decider is not None and decider.costs is not None
    classes = None if classes_of(last) is None else class_texts(model)
    n_features = last.n_features_in_ if _image_features(steps) else expected.n_features
    return {
        "model": type(last).__name__,
        "parameters": _parameters(last),
        "members": _members(last) if isinstance(last, Blend) else None,
        "log_target": _has_log_target(model),
        "steps": [type(step).__name__ for step in steps if not isinstance(step, FileInput)],
        "scale": encoder.scale if encoder else scale,
        "n_features": len(encoder.roles) if encoder else n_features,
        "features": _image_features(steps),
        "image_columns": encoder
        and {
            name: _image_features([each.features_]) for name, each in (encoder.images or {}).items()
        },
        "index_base": expected.index_base,
        "target": encoder and encoder.schema_.target,
        "columns": encoder and encoder.roles,
        "tamed": encoder and encoder.compressed_columns,
        "classes": classes,
        "probabilities": has_probabilities(last),
        **(_costs(decider, classes or []) if has_costs else {"actions": None, "costs": None}),
        "threshold": None if rule is None else rule.threshold,
        "usual_class": None if rule is None else class_texts(model)[rule.usual],
        "n_support": int(np.sum(last.n_support_)) if hasattr(last, "n_support_") else None,
        "n_trees": getattr(last, "n_estimators_", vars(last).get("n_estimators")),
        **_weight_counts(last),
        "certificate": certificate and dataclasses.asdict(certificate),
        **(_segmenter_facts(last) if isinstance(last, Segments) and not n_features else {}),
        **(_detector_facts(last) if isinstance(last, Detects) else {}),
    }


def _parameters(model: BaseEstimator) -> dict[str, object]:
    if isinstance(model, Imported):
        return model.file_parameters_
    return {} if isinstance(model, Blend) else model.get_params(deep=False)


def _members(blend: Blend) -> list[dict[str, object]]:
    members = zip(blend.names_, blend.weights_.tolist(), blend.estimators_, strict=True)
    shown = ("model", "parameters", "log_target", "n_trees", "certificate")
    return [
        {"name": name, "weight": weight} | {k: v for k, v in describe(member).items() if k in shown}
        for name, weight, member in members
        if weight
    ]


def _has_log_target(model: BaseEstimator) -> bool:
    return any(isinstance(part, TargetScaler) and bool(part.log) for part in parts_of(model))


def _detector_facts(detector: BaseEstimator) -> dict[str, object]:
    return {
        "task": "detect",
        "label": detector.label_,
        "window": dict(zip(("height", "width"), detector.window_, strict=True)),
        "cell_size": detector.cell_size_,
        "n_negatives": detector.n_negatives_,
        "n_rounds": detector.n_rounds_,
        "n_weights": detector.coef_.size,
        "n_nonzero_weights": np.count_nonzero(detector.coef_),
    }


def _segmenter_facts(segmenter: BaseEstimator) -> dict[str, object]:
    return {"task": "segment", "features": segmenter.features_, "scores": segmenter.scores_}


def _image_features(steps: list[BaseEstimator]) -> str | None:
    """As `--features` takes them."""
    parts = vars(steps[0]).get("parts") if steps else None
    return parts and "+".join(name for name, _, _ in parts)


def _costs(decider: BaseEstimator, classes: list[str]) -> dict[str, object]:
    actions, values = cost_table(decider.costs, decider.classes_)
    return {"actions": [*classes, *map(str, actions[len(classes) :])], "costs": values}


def _weight_counts(model: BaseEstimator) -> dict[str, int | None]:
    if not isinstance(model, LinearModel):
        return {"n_weights": None, "n_nonzero_weights": None}
    coef = model.coef_
    return {"n_weights": math.prod(coef.shape), "n_nonzero_weights": int((coef != 0).sum())}


def notable_parameters(model: BaseEstimator) -> dict[str, object]:
    """The last step's hyperparameters, then any other parameter that is not at a default."""
    last = steps_of(model)[-1]
    if isinstance(last, Imported | Blend):
        return _parameters(last)
    actual, signature = last.get_params(deep=False), inspect.signature(type(last)).parameters
    families = [f for f in FAMILIES.values() if type(last).__name__ in (f.classifier, f.regressor)]
    names = [name for family in families for name in family.hyperparameters if name in actual]
    presets = families[0].presets if families else {}
    for name, value in actual.items():
        default = signature[name].default
        if repr(value) not in (repr(default), repr(presets.get(name, default))):
            names.append(name)
    hidden = {"random_state", "probability", "categorical_features"}
    hidden |= ignored_by_kernel(actual.get("kernel"))
    return {name: actual[name] for name in names if name not in hidden}
