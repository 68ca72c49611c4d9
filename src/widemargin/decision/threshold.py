"""A classifier that answers a rarer class before that class is the likeliest."""

import copy
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.decision.rule import frequencies_of
from widemargin.protocol.abilities import has_probabilities
from widemargin.protocol.bases import ClassifierMixin, MetaEstimatorMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike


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


@declared
class ThresholdClassifier(ClassifierMixin, MetaEstimatorMixin, Estimator):
    """Answers the usual class, unless the case for another passes a threshold."""

    estimator: Annotated[BaseEstimator, "With probabilities, or a score for each class."] = None
    threshold: Annotated[float, Bounds(), "For the strength that `challenges` gives."] = 0.5
    usual: Annotated[int, Bounds(at_least=0), "The place of the usual class in `classes_`."] = 0

    estimator_: ClassifierMixin = saved("estimator", "The fitted copy of `estimator`.")

    @classmethod
    def around(cls, fitted: BaseEstimator, threshold: float, usual: int) -> Self:
        model = cls(clone(fitted), threshold, usual)
        model.estimator_ = fitted
        return model

    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: Any) -> Self:
        self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        if are_probabilities := has_probabilities(self):
            scores = self.predict_proba(X)
        elif (scores := self.decision_function(X)).ndim == 1:
            scores = np.column_stack([-scores, scores])
        rivals, strengths = challenges(scores, self.usual, are_probabilities)
        return self.classes_[np.where(strengths > self.threshold, rivals, self.usual)]

    @_has("predict_proba")
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The estimator's, which the threshold does not change."""
        return np.asarray(self.estimator_.predict_proba(X))

    @_has("decision_function")
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The estimator's, which the threshold does not change."""
        return np.asarray(self.estimator_.decision_function(X))

    @property
    def classes_(self) -> np.ndarray:
        """Those of `estimator_`."""
        return np.asarray(self.estimator_.classes_)

    @property
    def class_prior_(self) -> np.ndarray | None:
        """What the probabilities assume, so that they can be corrected for other priors."""
        return frequencies_of(self.estimator_)

    @property
    def head_start(self) -> np.ndarray:
        """Added to the log probabilities, or else the scores, it makes the answer the largest."""
        lead = logit(self.threshold) if has_probabilities(self) else 2 * self.threshold
        return np.where(np.arange(len(self.classes_)) == self.usual, lead, 0.0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        return tags

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(type(self.estimator) is type(self.estimator_), "its estimators differ")
        self._check_parameters()
        check_number("usual", self.usual, at_most=len(self.classes_) - 1)
