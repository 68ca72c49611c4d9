"""The mean cost of predictions, as a score for searches."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import MetadataRequest

from widemargin.decision.tables import cost_of, cost_table, costs_by_label
from widemargin.protocol.inputs import check_sample_weight
from widemargin.protocol.types import ArrayLike, Costs, Weights


def cost_scorer(costs: Costs) -> "CostScorer":
    """A `scoring` for searches and cross-validation: minus the mean cost of `predict`.

    Higher is better, as for every scorer. Rows count by `sample_weight`.

    Parameters
    ----------
    costs : array-like or dict
        `costs[truth][prediction]`, in the order of the model's `classes_`, or by label.

    Examples
    --------
    >>> import widemargin as wm
    >>> model = wm.LinearSVC().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> wm.cost_scorer([[0, 1], [10, 0]])(model, [[0], [3]], [1, 1])
    -5.0
    """
    return CostScorer(costs)


@dataclass(frozen=True, eq=False)
class CostScorer:
    costs: Costs
    reads_output_only: ClassVar[bool] = True  # so a search need not build a model to be scored

    def __call__(
        self, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None
    ) -> float:
        return -mean_cost(y, estimator.predict(X), estimator.classes_, self.costs, sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        """Under scikit-learn's metadata routing, it always asks for the weights."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of each scorer in a dict."""
        return True


def mean_cost(
    y: ArrayLike,
    predictions: ArrayLike,
    classes: np.ndarray,
    costs: Costs,
    sample_weight: Weights = None,
) -> float:
    """`classes` gives the order of an array of costs. None is a cost of 1 for each mistake."""
    y = np.asarray(column_or_1d(y))
    weights = check_sample_weight(sample_weight, len(y))
    totals: dict[tuple[Any, Any], float] = defaultdict(float)
    for truth, prediction, weight in zip(
        y.tolist(), np.asarray(predictions).tolist(), weights.tolist(), strict=True
    ):
        totals[truth, prediction] += weight
    if costs is None:
        return sum(total for (a, b), total in totals.items() if a != b) / float(weights.sum())
    by_label = costs_by_label(costs)
    if by_label is None:
        if not set(y.tolist()) <= set(classes.tolist()):  # the training fold lacked a class
            classes = np.union1d(classes, y)
        labels, values = classes.tolist(), np.asarray(cost_table(costs, classes).values).tolist()
        rows = (dict(zip(labels, row, strict=True)) for row in values)
        by_label = dict(zip(labels, rows, strict=True))
    spent = sum(total * cost_of(by_label, *cell) for cell, total in totals.items() if total)
    return spent / float(weights.sum())
