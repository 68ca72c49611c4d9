"""Passing weights to an estimator that may be a pipeline."""

import sklearn
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter


def weight_parameters(model: BaseEstimator, prefix: str = "") -> list[str]:
    """The names under which `fit` takes weights. The last step is never passed over."""
    if not isinstance(model, Pipeline) or sklearn.get_config()["enable_metadata_routing"]:
        return [f"{prefix}sample_weight"]
    *earlier, (last_name, last) = model.steps
    names = [
        f"{prefix}{name}__sample_weight"
        for name, step in earlier
        if has_fit_parameter(step, "sample_weight")
    ]
    return names + weight_parameters(last, f"{prefix}{last_name}__")
