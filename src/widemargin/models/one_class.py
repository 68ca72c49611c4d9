"""The one-class SVM, for finding rows unlike those it was trained on."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.svm_base import SupportVectorMachine
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import check_sample_weight
from widemargin.protocol.parameters import check_number
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.reductions import Guess, Reduction


class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """Novelty detection, with scikit-learn's parameters and attributes.

    It finds the smoothest region that leaves out at most a share `nu` of the training weight. The
    other parameters, and `certificate_`, are as in `SVC`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.precision = precision
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` is ignored, and a row of weight 2 counts as two rows."""
        with self._fitting(X) as (kernel, X, monitor):
            weights = self._costs(check_sample_weight(sample_weight, row_count(X)))

            def reduce(matrix: KernelMatrix, rows: np.ndarray, guess: Guess | None) -> Reduction:
                return reductions.one_class(matrix, rows, weights[rows], guess, nu=float(self.nu))

            fit = self._solve(
                kernel, X, weights, weights, monitor,
                lambda matrix, effort: self._fit_one_output(matrix, effort, weights, reduce),
                may_centre=False,
            )  # fmt: skip
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive inside the region, and negative outside."""
        return self._evaluate(X, lambda scores: scores[:, 0])

    def score_samples(self, X: Any) -> np.ndarray:
        """`decision_function` without its offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """+1 inside the region or on its edge, and -1 outside."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    @property
    def offset_(self) -> np.ndarray:
        check_is_fitted(self)
        return -self.intercept_

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("nu", self.nu, above=0, at_most=1)
