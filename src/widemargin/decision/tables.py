"""Costs as users give them, checked and laid out in the order of the classes."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from widemargin.protocol.abilities import is_frame, is_pandas
from widemargin.protocol.priors import as_numbers, listed, require_every_class
from widemargin.protocol.types import Costs
from widemargin.runtime.errors import InputError

_NESTED = "nested dicts, costs[truth][prediction]"


class CostTable(NamedTuple):
    """`values[i, j]` is the cost of `actions[j]` for a row of class i. None stands for 0/1 costs.

    The actions are the classes, in order, and then any other predictions that the costs name.
    """

    actions: np.ndarray
    values: np.ndarray | None


def cost_table(costs: Costs, classes: np.ndarray) -> CostTable:
    """From None, a square array, nested dicts, or a pandas frame indexed by the true label.

    In dicts, a right answer that is left out costs 0. Rows of other labels are passed over, since
    a fold may lack a class.
    """
    if costs is None:
        return CostTable(classes, None)
    labels, by_label = classes.tolist(), costs_by_label(costs)
    if by_label is None:
        values = as_numbers("costs", costs, f"a square array of numbers, or {_NESTED}")
        if values.shape != (len(labels),) * 2:
            raise InputError(
                f"costs has shape {values.shape}, but needs a row and a column for each of the "
                f"{len(labels)} classes, {listed(labels)}. To add a prediction such as 'review', "
                f"use {_NESTED}."
            )
        for truth, prediction in np.argwhere(~np.isfinite(values))[:1]:
            raise _bad_cost(labels[truth], labels[prediction], float(values[truth, prediction]))
        return CostTable(classes, values)
    require_every_class("costs has no row", by_label, labels)
    actions = list(dict.fromkeys([*labels, *(key for each in labels for key in by_label[each])]))
    rows = [[cost_of(by_label, truth, action) for action in actions] for truth in labels]
    return CostTable(_extended(classes, actions[len(labels) :]), np.array(rows, np.float64))


def costs_by_label(costs: Any) -> Mapping[Any, Mapping[Any, Any]] | None:
    """The costs as nested dicts, or None if they go by position."""
    if is_frame(costs) and is_pandas(costs):
        costs = costs.to_dict("index")
    if not isinstance(costs, Mapping):
        return None
    for truth, row in costs.items():
        if not isinstance(row, Mapping):
            raise InputError(f"costs[{truth!r}] must be a dict by prediction; got {row!r}.")
    return costs


def without_pandas(parameters: dict[str, Any]) -> dict[str, Any]:
    """A frame of `costs` or a series of `priors` as the dicts that they stand for, to be saved."""
    plain = dict(parameters)
    if is_frame(plain.get("costs")):
        plain["costs"] = costs_by_label(plain["costs"]) or np.asarray(plain["costs"])
    if isinstance(plain.get("priors"), Mapping) or is_pandas(plain.get("priors")):
        plain["priors"] = dict(plain["priors"].items())
    return plain


def cost_of(costs: Mapping[Any, Mapping[Any, Any]], truth: object, prediction: object) -> float:
    require_every_class("costs has no row", costs, [truth])
    if prediction not in costs[truth] and prediction != truth:
        raise InputError(
            f"costs does not say what it costs to predict {prediction!r} when the truth is "
            f"{truth!r}. Every row needs every class, and every other prediction."
        )
    cost = costs[truth].get(prediction, 0.0)
    if not (isinstance(cost, Real) and math.isfinite(cost)):
        raise _bad_cost(truth, prediction, cost)
    return float(cost)


def _bad_cost(truth: object, prediction: object, cost: object) -> InputError:
    return InputError(
        f"costs must be finite numbers, but predicting {prediction!r} when the truth is {truth!r} "
        f"costs {cost!r}. To rule a prediction out, give it a large cost."
    )


def _extended(classes: np.ndarray, extras: list[Any]) -> np.ndarray:
    """NumPy would turn the class 1 into "1" beside "review", so unlike labels become objects."""
    if not extras:
        return classes
    like = {"U": str, "i": int, "u": int, "f": Real}.get(classes.dtype.kind)
    if like is not None and all(isinstance(extra, like) for extra in extras):
        return np.array([*classes.tolist(), *extras])
    return np.fromiter([*classes.tolist(), *extras], object)
