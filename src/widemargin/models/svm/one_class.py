"""The one-class SVM, for finding rows unlike those it was trained on."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.svm import parameters as common
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.protocol.bases import OutlierMixin
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import check_sample_weight
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.reductions import Guess, Reduction


@declared
class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """Novelty detection, with scikit-learn's parameters and attributes.

    It finds the smoothest region that leaves out at most a share `nu` of the training weight.

    Examples
    --------
    >>> import widemargin as wm
    >>> model = wm.OneClassSVM(nu=0.5, gamma=0.1).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [30]])
    array([ 1, -1])
    """

    _: KW_ONLY
    nu: common.Nu = 0.5

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: Weights = None) -> Self:
        """Fit the model. `y` is ignored, and a row of weight 2 counts as two rows."""
        with self._fitting(X, y, sample_weight) as (kernel, rows, monitor):
            weights = self._costs(check_sample_weight(sample_weight, rows.shape[0]))

            def reduce(matrix: KernelMatrix, used: np.ndarray, guess: Guess | None) -> Reduction:
                return reductions.one_class(matrix, used, weights[used], guess, nu=float(self.nu))

            fit = self._solve(
                kernel, rows, weights, weights, monitor,
                lambda matrix, effort: self._fit_one_output(matrix, effort, weights, reduce),
                may_centre=False,
            )  # fmt: skip
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Positive inside the region, and negative outside."""
        return self._evaluate(X, lambda scores: scores[:, 0])

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """`decision_function` without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """+1 inside the region or on its edge, and -1 outside."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    @property
    def offset_(self) -> np.ndarray:
        """What `decision_function` takes from `score_samples`."""
        check_is_fitted(self)
        return -self.intercept_
