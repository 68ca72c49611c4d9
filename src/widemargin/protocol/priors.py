"""Priors as users give them, and the checks that they share with costs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.protocol.abilities import is_pandas
from widemargin.protocol.types import Priors
from widemargin.runtime.errors import InputError


def prior_values(priors: Any, classes: np.ndarray) -> np.ndarray:
    """Shares that add up to 1, from "uniform", or from shares or counts in order or by label."""
    labels = classes.tolist()
    if isinstance(priors, str) and priors == "uniform":
        priors = np.ones(len(labels))
    elif isinstance(priors, Mapping) or is_pandas(priors):
        by_label = dict(priors.items())
        require_every_class("priors has no value", by_label, labels)
        priors = [by_label[label] for label in labels]
    values = as_numbers("priors", priors, "None, 'uniform', a list of numbers or a dict by label")
    if values.shape != (len(labels),):
        raise InputError(
            f"priors has shape {values.shape}, but needs one number for each of the "
            f"{len(labels)} classes, {listed(labels)}."
        )
    for place in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
        raise InputError(
            f"priors must be finite and not negative, but class {labels[place]!r} has "
            f"{values[place]:g}."
        )
    if not values.any():
        raise InputError("priors are all zero; at least one class must be possible.")
    values /= values.max()
    return values / values.sum()


def possible_priors(priors: Priors, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The priors, or with None the frequencies, shared among the classes that had weight."""
    values = counts if priors is None else prior_values(priors, classes) * (counts > 0)
    if not values.any():
        raise InputError("priors leave only classes that had no weight in training.")
    return values / values.sum()


def as_numbers(name: str, given: object, wanted: str) -> np.ndarray:
    try:
        return np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be {wanted}; got {given!r:.200}.") from error


def require_every_class(lack: str, by_label: Mapping[Any, Any], labels: list[Any]) -> None:
    if missing := [label for label in labels if label not in by_label]:
        raise InputError(
            f"{lack} for class {listed(missing)}; it names {listed(list(by_label)) or 'none'}."
        )


def listed(labels: list[Any]) -> str:
    return ", ".join(map(repr, labels[:20])) + ", ..." * (len(labels) > 20)
