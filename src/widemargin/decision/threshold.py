"""A classifier that answers a rarer class before that class is the likeliest."""

import copy
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.decision.rule import frequencies_of
from widemargin.protocol.parameters import check_number
from widemargin.protocol.state import SavedState


def challenges(
    scores: np.ndarray, usual: int, are_probabilities: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class other than the usual one, and the strength of the case for it.

    That is its share of the two classes' probability, or else half the lead of its score. With
    two classes, it is the rarer one's probability or score.
    """
    others = np.delete(np.arange(scores.shape[1]), usual)
    rivals, best = others[scores[:, others].argmax(axis=1)], scores[:, others].max(axis=1)
    if are_probabilities:
        return rivals, best / (best + scores[:, usual])
    return rivals, (best - scores[:, usual]) / 2


def _has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class ThresholdClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Answers the usual class, unless the case for another passes a threshold.

    Args:
        estimator: A classifier with probabilities, or with a score for each class.
        threshold: For the strength that `challenges` gives.
        usual: The place of the usual class in `classes_`.
    """

    def __init__(self, estimator: Any = None, threshold: float = 0.5, usual: int = 0) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.usual = usual

    @classmethod
    def around(cls, fitted: Any, threshold: float, usual: int) -> Self:
        model = cls(clone(fitted), threshold, usual)
        model.estimator_ = fitted
        return model

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if are_probabilities := hasattr(self, "predict_proba"):
            scores = self.predict_proba(X)
        elif (scores := self.decision_function(X)).ndim == 1:
            scores = np.column_stack([-scores, scores])
        rivals, strengths = challenges(scores, self.usual, are_probabilities)
        return self.classes_[np.where(strengths > self.threshold, rivals, self.usual)]

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """The estimator's, which the threshold does not change."""
        return np.asarray(self.estimator_.predict_proba(X))

    @_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """The estimator's, which the threshold does not change."""
        return np.asarray(self.estimator_.decision_function(X))

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator_.classes_)

    @property
    def class_prior_(self) -> np.ndarray | None:
        """What the probabilities assume, so that they can be corrected for other priors."""
        return frequencies_of(self.estimator_)

    @property
    def head_start(self) -> np.ndarray:
        """Added to the log probabilities, or else the scores, it makes the answer the largest."""
        lead = logit(self.threshold) if hasattr(self, "predict_proba") else 2 * self.threshold
        return np.where(np.arange(len(self.classes_)) == self.usual, lead, 0.0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {"estimator": self.estimator_}

    def _import_state(self, state: SavedState) -> None:
        self.estimator_ = state.value("estimator", ClassifierMixin)
        state.require(type(self.estimator) is type(self.estimator_), "its estimators differ")
        check_number("threshold", self.threshold)
        check_number("usual", self.usual, at_least=0, at_most=len(self.classes_) - 1, integer=True)
