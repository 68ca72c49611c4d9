"""Where a model's SVM has its boundary, its margin and its support vectors."""

import copy

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from widemargin.inference.anatomy import cost_rule_of, steps_of, threshold_rule_of, transformed
from widemargin.kernels.compute.layout import to_dense
from widemargin.models.voting import class_pairs
from widemargin.plot import inputs
from widemargin.protocol.abilities import has_scores
from widemargin.runtime.types import Matrix

_MOST_WITH_MARGINS = 10
_ON_THE_MARGIN = 1.01  # a linear solver stops a little short of 1


class Margins:
    """The SVM at the end of a model, if there is one."""

    def __init__(self, model: BaseEstimator) -> None:
        *self._preprocessing, last = steps_of(model)
        self._last = last.estimator if isinstance(last, FrozenEstimator) else last
        classes, self._parameters = inputs.classes_of(self._last), self._last.get_params(deep=False)
        self._classes = 0 if classes is None else len(classes)
        self._follows_scores = (cost_rule_of(model) or threshold_rule_of(model)) is None
        self._is_kernel = hasattr(self._last, "support_")
        is_linear = self._parameters.get("loss") in ("hinge", "squared_hinge")
        is_svm = self._is_kernel or is_linear
        self.has_margin = is_svm and 2 <= self._classes <= _MOST_WITH_MARGINS

    def boundary(self, X: Matrix) -> np.ndarray | None:
        """A score that changes sign between two classes, and so gives a smooth line."""
        has_score = self._follows_scores and has_scores(self._last)
        if self._classes > 2 or not has_score:
            return None
        return np.ravel(self._last.decision_function(transformed(self._preprocessing, X)))

    def depth(self, X: Matrix, classes: np.ndarray | None = None) -> np.ndarray:
        """How far each row lies on its class's side of every boundary. The margin is at 1.

        The classes default to the SVM's own answers, which costs may have overruled.
        """
        X, scheme = transformed(self._preprocessing, X), self._parameters.get("multi_class")
        if classes is None:
            classes = inputs.encode(self._last.classes_, self._last.predict(X))[1][0]
        if self._classes == 2:
            return np.ravel(self._last.decision_function(X)) * (2 * classes - 1)
        if scheme == "ovo" or (scheme is None and self._is_kernel):
            depth = np.full(len(classes), np.inf)
            for pair, scores in zip(class_pairs(self._classes), self._pairs(X).T, strict=True):
                for place, sign in zip(pair, (1, -1), strict=True):
                    np.minimum(depth, sign * scores, out=depth, where=classes == place)
            return depth
        scores = self._last.decision_function(X)
        is_own = classes[:, None] == np.arange(self._classes)
        own, rival = scores[is_own], np.where(is_own, -np.inf, scores).max(axis=1)
        return own - rival if scheme == "crammer_singer" else np.minimum(own, -rival)

    def _pairs(self, X: Matrix) -> np.ndarray:
        if not self._is_kernel:
            return np.asarray(to_dense(X @ self._last.coef_.T)) + self._last.intercept_
        pairwise = copy.copy(self._last)
        pairwise.decision_function_shape = "ovo"
        return pairwise.decision_function(X)

    def support_vectors(
        self, X: Matrix, points: np.ndarray, truth: np.ndarray | None
    ) -> np.ndarray:
        """In the plane. Behind other steps, they can be found only among the training rows."""
        if self._classes > _MOST_WITH_MARGINS:
            return points[:0]
        if not self._is_kernel:
            if not self.has_margin or truth is None or truth.max() >= self._classes:
                return points[:0]
            return points[self.depth(X, truth) <= _ON_THE_MARGIN]
        rows, vectors = self._last.support_, to_dense(self._last.support_vectors_)
        if not self._preprocessing:
            return vectors
        if not len(rows) or rows.max() >= len(points):
            return points[:0]
        found = np.asarray(to_dense(transformed(self._preprocessing, X)))[rows]
        is_same = found.shape == vectors.shape and np.allclose(found, vectors, 1e-4, 1e-5)
        return points[rows] if is_same else points[:0]
