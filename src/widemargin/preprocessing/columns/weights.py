"""A weight for each column, so that a kernel's distance follows the columns that matter.

Kernel ridge on the exponential kernel is fitted to a sample, and each column is weighted by the
root mean square of that model's slope along it. This repeats on the weighted columns. It is the
diagonal form of the recursive feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).
"""

from typing import Annotated, Self

import numpy as np
from scipy.linalg import solve
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.protocol.bases import TransformerMixin
from widemargin.protocol.estimator import MatrixEstimator, declared
from widemargin.protocol.inputs import check_features
from widemargin.protocol.state import saved
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.threads import checkpoint, single_threaded_blas

_ROUNDS = 3
_SAMPLE_ROWS = (1200, 3000)  # a third of the rows, within these: the cost is cubic
_MOST_OUTPUTS = 8
_RIDGE = 0.003


@declared
class ColumnWeights(OneToOneFeatureMixin, TransformerMixin, MatrixEstimator):
    """Multiplies each column by a weight that is learned from the labels."""

    task: Annotated[str, "'classify' or 'regress'."] = "classify"
    random_state: Annotated[int, "Seeds the sample."] = 0

    weights_: np.ndarray = saved("weights", "They keep the total variance.", shape=("features",))

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, random = check_features(self, X, reset=True), np.random.default_rng(self.random_state)
        rows = random.permutation(len(X))[: np.clip(len(X) // 3, *_SAMPLE_ROWS)]
        sample = to_dense(X[rows]).astype(np.float64)
        sample -= sample.mean(axis=0)
        targets, variances = self._targets(np.asarray(y)[rows], random), sample.var(axis=0)
        weights = np.ones(X.shape[1])
        with single_threaded_blas():
            for _ in range(_ROUNDS):
                checkpoint()
                slopes = weights * _slopes(sample * weights, targets)
                if not (total := slopes**2 @ variances) > 0:
                    break
                weights = slopes * np.sqrt(variances.sum() / total)
        self.weights_ = weights
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        return to_dense(X) * self.weights_.astype(np.result_type(X.dtype, np.float32))

    def _targets(self, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.task == "regress":
            return (y - y.mean())[:, None] / (y.std() or 1.0)
        classes, codes = np.unique(y, return_inverse=True)
        corners = np.eye(len(classes))[:, : len(classes) if len(classes) > 2 else 1]
        if len(classes) > _MOST_OUTPUTS:  # a random projection keeps the slopes' mean squares
            corners = random.normal(size=(len(classes), _MOST_OUTPUTS))
        return corners[codes] - corners[codes].mean(axis=0)


def _slopes(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The root mean square, over the rows and outputs, of the fitted model's gradient."""
    norms = (X * X).sum(axis=1)
    distances = np.sqrt((norms[:, None] + norms - 2 * X @ X.T).clip(0))
    if not (width := 2 * distances.mean()) > 0:
        return np.zeros(X.shape[1])
    gram = np.exp(distances / -width)
    # The kernel has a point at distance 0, where it has no slope.
    pulls = np.divide(gram, distances, out=np.zeros_like(gram), where=distances > 1e-6 * width)
    gram.flat[:: len(X) + 1] += _RIDGE
    coef = solve(gram, targets, assume_a="pos", overwrite_a=True, check_finite=False)
    squares = np.zeros(X.shape[1])
    for own in coef.T:
        squares += ((pulls @ (own[:, None] * X) - (pulls @ own)[:, None] * X) ** 2).mean(axis=0)
    return np.sqrt(squares)
