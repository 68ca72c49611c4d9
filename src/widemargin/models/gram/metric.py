"""Kernel ridge that learns its distance, for classes and for numbers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.utils import column_or_1d

from widemargin.models.gram.metric_base import MetricModel
from widemargin.models.linear.base import NEVER
from widemargin.protocol import shared
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.estimator import WeightedClassifier, declared
from widemargin.protocol.inputs import (
    check_features,
    check_labels,
    check_sample_weight,
    check_targets,
)
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.solvers.gram.link import Link, fit_link
from widemargin.solvers.gram.metric_search import Task


@declared
class MetricKernelRegressor(RegressorMixin, MetricModel):
    """Kernel ridge regression, with a distance that is learned from the model's own gradients.

    Columns, or directions, along which the prediction changes little count for little. Held-out
    rows choose the number of rounds, the kernel's width and the penalty. Standardise the columns.

    Examples
    --------
    >>> import numpy as np
    >>> import widemargin as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> model = wm.MetricKernelRegressor().fit(X, np.sin(2 * X[:, 3]))
    >>> int(model.feature_importances_.argmax())
    3
    """

    _centre: float = saved("target_centre")
    _spread: float = saved("target_spread")

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The predicted targets."""
        return self._scores(self._queries(X))[:, 0] * self._spread + self._centre

    def _task(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights) -> Task:
        X = check_features(self, X, reset=True)
        values = column_or_1d(check_targets(y, X.shape[0]), warn=True)
        weights = _around_one(check_sample_weight(sample_weight, len(values)))
        self._centre = float(values @ (weights / weights.sum()))
        misses = (values - self._centre) * np.sqrt(weights / weights.sum())
        self._spread = float(np.hypot.reduce(np.abs(misses))) or 1.0
        return Task(X, (values - self._centre) / self._spread, weights)

    def _import_state(self, state: SavedState) -> None:
        state.lengths["outputs"] = 1
        super()._import_state(state)
        state.require(np.isfinite([self._centre, self._spread]).all(), "its unit is not finite")


@declared
class MetricKernelClassifier(WeightedClassifier, MetricModel):
    """`MetricKernelRegressor` on an indicator of each class, calibrated on held-out rows.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.MetricKernelClassifier(metric="full").fit(X, y)
    >>> model.predict_proba(X[[0, 60, 120]]).argmax(axis=1)
    array([0, 1, 2])
    """

    _: KW_ONLY
    class_weight: shared.ClassWeight = None

    _link: Link = fitted()  # of the classes that have weight
    _pooled_link: Link = fitted()  # in a fold's model, that of all the folds' held-out rows

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class."""
        places = self._logits(X).argmax(axis=1)
        return self.classes_[places]

    @by_partition
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    @by_partition
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        logs = log_softmax(self._logits(X), axis=1)
        return np.where(self.class_prior_ > 0, logs, -np.inf)

    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A logit for each class; with two classes, the log-odds of the second."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def _logits(self, X: ArrayLike) -> np.ndarray:
        scores = self._scores(self._queries(X))
        logits = np.full((len(scores), len(self.classes_)), NEVER)
        logits[:, self.class_prior_ > 0] = self._link(scores)
        return logits

    def _task(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights) -> Task:
        X = check_features(self, X, reset=True)
        labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
        self.classes_, self.class_prior_ = labels.classes, labels.frequencies
        places = np.cumsum(self.class_prior_ > 0) - 1
        return Task(X, places[labels.codes].clip(0), _around_one(labels.weights), places[-1] + 1)

    def _calibrate(self, models: list[Self], held: list[Task]) -> None:
        """A link that mixes classes has many numbers, so a fold's comes from the other folds."""
        none = np.empty((0, len(models[0]._fit.intercept)))
        parts = [
            (model._scores(rows.X) if len(rows.y) else none, rows.y, rows.weights)
            for model, rows in zip(models, held, strict=True)
        ]

        def link_without(fold: int | None) -> Link:
            others = [part for place, part in enumerate(parts) if place != fold]
            return fit_link(*map(np.concatenate, zip(*others, strict=True)))[0]

        pooled = link_without(None)
        for fold, model in enumerate(models):
            model._link = link_without(fold) if pooled.mix.size and len(models) > 1 else pooled
            model._pooled_link = pooled

    def _inherit(self, models: Sequence[Self]) -> None:
        self._link = models[0]._pooled_link

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {f"link_{k}": v for k, v in vars(self._link).items()}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        count = int(np.count_nonzero(state.shares("class_prior")))
        is_whole = count > 1 and len(self._fit.intercept) == (count if count > 2 else 1)
        state.require(is_whole, "its classes and outputs disagree")
        mix = state.array("link_mix", (None, None))
        state.require(mix.shape in ((0, 0), (count, count)), "its classes and link disagree")
        slopes, offsets = state.array("link_slopes", (2,)), state.array("link_offsets", (count,))
        self._link = Link(slopes, offsets, mix)


def _around_one(weights: np.ndarray) -> np.ndarray:
    """Those that are not zero average 1."""
    weights = weights / weights.max()
    return weights * (np.count_nonzero(weights) / weights.sum())
