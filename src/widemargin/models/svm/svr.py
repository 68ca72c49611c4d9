"""Kernel support vector regression."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from sklearn.utils import column_or_1d

from widemargin.kernels.base import Kernel
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.rows import Rows
from widemargin.models.svm import parameters as common
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.svm.fits import Fit
from widemargin.models.svm.landmarks import LandmarkProblem, tube_guess
from widemargin.protocol import shared
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.kernel_estimator import TakesLandmarks, wants_landmarks
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.reductions import Guess, Reduction


class _Regressor(RegressorMixin, SupportVectorMachine, HasCost, ABC):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        with self._fitting(X, y, sample_weight) as (kernel, rows, monitor):
            y, weights = rows.targets()
            targets = y if y.ndim == 1 else column_or_1d(y, warn=True)
            if np.abs(targets).max() > 1e100:
                raise InputError("y holds a value beyond 1e100. Rescale the target.")
            solve = self._fit_on_landmarks if wants_landmarks(self) else self._fit_exactly
            fit = solve(kernel, rows, targets, weights, monitor)
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The value of each row."""
        return self._evaluate(X, lambda scores: scores[:, 0])

    def _fit_exactly(
        self, kernel: Kernel, rows: Rows, targets: np.ndarray, weights: np.ndarray, monitor: Monitor
    ) -> Fit:
        costs, tube, start = self._costs(weights), self._tube(), None
        if self._starts_from_landmarks(rows.X):
            scores = self._scorer().evaluate(rows.X, np.ravel, self._threads)
            start = tube_guess(targets - scores, tube["epsilon"], costs)[None]

        def reduce(matrix: KernelMatrix, used: np.ndarray, guess: Guess | None) -> Reduction:
            return reductions.regressor(matrix, used, targets[used], costs[used], guess, **tube)

        return self._solve(
            kernel, rows, weights, costs, monitor,
            lambda matrix, effort: self._fit_one_output(matrix, effort, costs, reduce, start),
        )  # fmt: skip

    def _fit_on_landmarks(
        self, kernel: Kernel, rows: Rows, targets: np.ndarray, weights: np.ndarray, monitor: Monitor
    ) -> Fit:
        problem = LandmarkProblem(self, kernel, rows, targets, weights, monitor)
        fit, spread = problem.regress(targets), targets[weights > 0].std()
        self._keep_landmarks(problem.landmarks, rows, fit, np.zeros(1, np.intp), spread)
        return fit

    @abstractmethod
    def _tube(self) -> dict[str, float]:
        """What sets the width within which errors are free."""


@declared
class SVR(_Regressor, TakesLandmarks):
    """Support vector regression, with scikit-learn's parameters and attributes.

    It minimises `|w|^2 / 2 + C * sum(weight * max(0, |y - f(x)| - epsilon))`. `tol` is in the
    units of y.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.SVR(C=10).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _: KW_ONLY
    C: shared.Cost = 1.0
    epsilon: shared.Epsilon = 0.1
    n_landmarks: shared.NLandmarks = None
    random_state: common.RandomState = None

    def _tube(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilon)}


@declared
class NuSVR(_Regressor):
    """`SVR` that finds its own `epsilon`, with at most a share `nu` of the rows beyond it.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.NuSVR(C=10).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _: KW_ONLY
    C: shared.Cost = 1.0
    nu: common.Nu = 0.5

    def _tube(self) -> dict[str, float]:
        return {"nu": float(self.nu)}
