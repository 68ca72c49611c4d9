"""What boosted classifiers share: classes and probabilities from scores, also round by round."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax, softmax

from widemargin.models.trees.base import TreeClassifier
from widemargin.protocol.types import ArrayLike


class ScoredClassifier(TreeClassifier):
    """A subclass gives `decision_function`, `staged_decision_function` and `_logits`."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score."""
        return self._winners(self.decision_function(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """A softmax of the scores. AdaBoost's ranks well, but is not calibrated."""
        return softmax(self._logits(_by_class(self.decision_function(X))), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return log_softmax(self._logits(_by_class(self.decision_function(X))), axis=1)

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        yield from map(self._winners, self.staged_decision_function(X))

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        for scores in self.staged_decision_function(X):
            yield softmax(self._logits(_by_class(scores)), axis=1)

    def _winners(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[_by_class(scores).argmax(axis=1)]


def _by_class(scores: np.ndarray) -> np.ndarray:
    """A column for each class, where two classes have one score between them."""
    return np.stack([np.zeros(len(scores)), scores], axis=1) if scores.ndim == 1 else scores
