"""The prediction of least expected cost, under new class frequencies.

With p the posterior and costs[truth][prediction], the risks are p @ costs. If the frequencies
change from q to r, and each class's rows look as before, the posterior goes as p r / q.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from widemargin.decision.tables import CostTable, cost_table
from widemargin.protocol.abilities import refitted
from widemargin.protocol.priors import prior_values
from widemargin.protocol.types import Costs, Priors
from widemargin.runtime.errors import InputError


class Decisions(NamedTuple):
    """`chosen` holds each row's place in `actions`: the classes, and then any other predictions."""

    probabilities: np.ndarray
    chosen: np.ndarray
    actions: np.ndarray


def decide(
    probabilities: np.ndarray,
    classes: np.ndarray,
    costs: Costs = None,
    priors: Priors = None,
    frequencies: np.ndarray | None = None,
) -> Decisions:
    """Correct the probabilities from `frequencies` to `priors`, and choose the cheapest action.

    `costs` and `priors` are as in `CostSensitiveClassifier`. A tie goes to the earlier action.
    """
    table = cost_table(costs, classes)
    if priors is not None:
        with np.errstate(divide="ignore"):
            logs = np.log(probabilities)
        probabilities = corrected(logs, prior_values(priors, classes), frequencies)
    risks = -probabilities if table.values is None else expected_costs(probabilities, table)
    return Decisions(probabilities, risks.argmin(axis=1), table.actions)


def expected_costs(probabilities: np.ndarray, table: CostTable) -> np.ndarray:
    return 1 - probabilities if table.values is None else probabilities @ table.values


def corrected(logs: np.ndarray, priors: np.ndarray, frequencies: np.ndarray | None) -> np.ndarray:
    """Probabilities under `priors`, from the logarithms of those under `frequencies`.

    A class that had no weight in training stays impossible. A row that gives no chance to any class
    that is still possible tells nothing about those, and gets their priors.
    """
    if frequencies is None:
        raise InputError(
            "This model does not record the class frequencies that it was trained with, so it "
            "cannot be corrected for new priors. Train it again."
        )
    possible = (priors > 0) & (frequencies > 0)
    if not possible.any():
        raise InputError("priors leave only classes that had no weight in training.")
    logs = np.asarray(logs, np.float64)[:, possible] + np.log(priors[possible])
    logs -= np.log(frequencies[possible])
    logs[np.isneginf(logs).all(axis=1)] = np.log(priors[possible])
    probabilities = np.zeros((len(logs), len(priors)))
    probabilities[:, possible] = softmax(logs, axis=1)
    return probabilities


def final_classifier(model: BaseEstimator) -> BaseEstimator:
    """What gives the probabilities, inside pipelines and searches."""
    while not hasattr(model, "class_prior_"):
        if refitted(model) is not model:
            model = refitted(model)
        elif hasattr(model, "steps"):  # a frozen pipeline too
            model = model.steps[-1][1]
        else:
            break
    return model


def frequencies_of(model: BaseEstimator) -> np.ndarray | None:
    """The class frequencies that a fitted model's probabilities assume, if it records them."""
    final = final_classifier(model)
    if hasattr(final, "class_log_prior_"):  # scikit-learn's naive Bayes for counts
        return np.exp(final.class_log_prior_)
    known = getattr(final, "class_prior_", getattr(final, "priors_", None))
    return None if known is None else np.asarray(known, np.float64)
