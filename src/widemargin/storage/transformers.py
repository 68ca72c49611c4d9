"""The scikit-learn transformers that a model file holds, by their public fitted attributes."""

import importlib
from collections.abc import Mapping
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.protocol.parameters import check_choice, check_flag, check_number
from widemargin.protocol.state import SavedState

# Class -> its module, and the shape of each attribute: d is the number of features, k any other
# length that they share, "" a number, and "*" a number or an array of d.
_TABLE = {
    "Binarizer": ("preprocessing", {}),
    "FunctionTransformer": ("preprocessing", {}),  # with no function: a union's "passthrough"
    "MaxAbsScaler": ("preprocessing", {"scale_": "d", "max_abs_": "d", "n_samples_seen_": ""}),
    "MinMaxScaler": (
        "preprocessing",
        dict.fromkeys(("min_", "scale_", "data_min_", "data_max_", "data_range_"), "d")
        | {"n_samples_seen_": ""},
    ),
    "Normalizer": ("preprocessing", {}),
    "PCA": (
        "decomposition",
        {"components_": "kd", "mean_": "d", "n_components_": "", "n_samples_": ""}
        | dict.fromkeys(("explained_variance_", "explained_variance_ratio_"), "k")
        | {"singular_values_": "k", "noise_variance_": ""},
    ),
    "QuantileTransformer": (
        "preprocessing",
        {"quantiles_": "kd", "references_": "k", "n_quantiles_": ""},
    ),
    "RobustScaler": ("preprocessing", {"center_": "d", "scale_": "d"}),
    "StandardScaler": (
        "preprocessing",
        {"mean_": "d", "var_": "d", "scale_": "d", "n_samples_seen_": "*"},
    ),
    "TfidfTransformer": ("feature_extraction.text", {"idf_": "d"}),
    "TruncatedSVD": (
        "decomposition",
        {"components_": "kd", "singular_values_": "k"}
        | dict.fromkeys(("explained_variance_", "explained_variance_ratio_"), "k"),
    ),
    "VarianceThreshold": ("feature_selection", {"variances_": "d"}),
}
# Attributes that are None, or absent, unless one of these parameters is true.
_SWITCHES = {
    ("RobustScaler", "center_"): ("with_centering",),
    ("RobustScaler", "scale_"): ("with_scaling",),
    ("StandardScaler", "mean_"): ("with_mean", "with_std"),
    ("StandardScaler", "var_"): ("with_std",),
    ("StandardScaler", "scale_"): ("with_std",),
    ("TfidfTransformer", "idf_"): ("use_idf",),
}
# Of the parameters that `transform` reads, those that are neither flags nor numbers.
_CHOICES = {
    "feature_names_out": (None, "one-to-one"),
    "func": (None,),
    "inverse_func": (None,),
    "norm": ("l1", "l2", "max", None),
    "output_distribution": ("uniform", "normal"),
}

NAMES = tuple(name for name in _TABLE if name != "FunctionTransformer")


def class_named(name: str) -> type | None:
    if name not in _TABLE:
        return None
    return getattr(importlib.import_module(f"sklearn.{_TABLE[name][0]}"), name)


def export(transformer: BaseEstimator) -> dict[str, object]:
    shapes = _TABLE[type(transformer).__name__][1]
    return {key: vars(transformer)[key] for key in shapes if key in vars(transformer)}


def restore(transformer: BaseEstimator, state: SavedState) -> None:
    name, parameters = type(transformer).__name__, transformer.get_params(deep=False)
    _check_parameters(parameters, type(transformer)().get_params())
    lengths = {"d": vars(transformer).get("n_features_in_", -1)}
    for key, shape in _TABLE[name][1].items():
        switches = _SWITCHES.get((name, key))
        if switches and not any(parameters[switch] for switch in switches):
            if key in state:
                setattr(transformer, key, None)
            continue
        value = state.value(key, object)
        if shape == "*":
            shape = "" if isinstance(value, Real) else "d"
        if shape:  # not `state.array`: a column with no values has NaN statistics
            fits = (
                isinstance(value, np.ndarray)
                and (value.ndim == len(shape) and value.dtype.kind in "iuf")
                and value.shape == tuple(map(lengths.setdefault, shape, value.shape))
            )
        else:
            fits = isinstance(value, Real)
        state.require(fits, f"{name}'s {key} has the wrong shape or type")
        setattr(transformer, key, value)


def _check_parameters(parameters: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    """Those that `transform` reads. scikit-learn checks them only in `fit`."""
    for name, value in parameters.items():
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif isinstance(defaults[name], bool):
            check_flag(name, value)
        elif name == "threshold":
            check_number(name, value)
        elif name == "feature_range":
            is_pair = (
                isinstance(value, tuple)
                and len(value) == 2
                and all(isinstance(x, Real) for x in value)
            )
            SavedState.require(is_pair, "feature_range is not a pair of numbers")
