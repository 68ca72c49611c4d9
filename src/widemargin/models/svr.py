"""Kernel support vector regression."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.landmarks import wants_landmarks
from widemargin.models.sharded.posing import standing_in
from widemargin.models.svm_base import SupportVectorMachine
from widemargin.models.svm_fits import Fit
from widemargin.models.svm_landmarks import tube_guess
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import check_sample_weight, check_targets
from widemargin.protocol.parameters import check_number
from widemargin.protocol.partitions import by_partition
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import Monitor
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.reductions import Guess, Reduction


class _Regressor(RegressorMixin, SupportVectorMachine, ABC):
    C: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        with (
            standing_in(self, X, y, sample_weight) as (X, y, sample_weight),
            self._fitting(X) as (kernel, X, monitor),
        ):
            targets = _checked_targets(y, row_count(X))
            weights = check_sample_weight(sample_weight, len(targets))
            solve = self._fit_on_landmarks if wants_landmarks(self) else self._fit_exactly
            fit = solve(kernel, X, targets, weights, monitor)
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """The value of each row."""
        return self._evaluate(X, lambda scores: scores[:, 0])

    def _fit_exactly(
        self, kernel: Kernel, X: Any, targets: np.ndarray, weights: np.ndarray, monitor: Monitor
    ) -> Fit:
        costs, tube, start = self._costs(weights), self._tube(), None
        if self._starts_from_landmarks(X):
            scores = self._scorer().evaluate(X, np.ravel, thread_count(self.n_jobs))
            start = tube_guess(targets - scores, tube["epsilon"], costs)[None]

        def reduce(matrix: KernelMatrix, rows: np.ndarray, guess: Guess | None) -> Reduction:
            return reductions.regressor(matrix, rows, targets[rows], costs[rows], guess, **tube)

        return self._solve(
            kernel, X, weights, costs, monitor,
            lambda matrix, effort: self._fit_one_output(matrix, effort, costs, reduce, start),
        )  # fmt: skip

    def _fit_on_landmarks(
        self, kernel: Kernel, X: Any, targets: np.ndarray, weights: np.ndarray, monitor: Monitor
    ) -> Fit:
        return self._solve_on_landmarks(
            kernel, X, targets, weights, weights, monitor,
            lambda problem: problem.regress(targets, monitor),
        ).fit  # fmt: skip

    @abstractmethod
    def _tube(self) -> dict[str, float]:
        """What sets the width within which errors are free."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("C", self.C, above=0)


class SVR(_Regressor):
    """Support vector regression, with scikit-learn's parameters and attributes.

    It minimises `|w|^2 / 2 + C * sum(weight * max(0, |y - f(x)| - epsilon))`. `epsilon` and `tol`
    are in the units of y. The other parameters, `n_landmarks` among them, and `certificate_` are
    as in `SVC`.
    """

    random_state: Any = None
    n_landmarks: int | None = None  # for pickles of earlier releases

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_landmarks: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.precision = precision
        self.device = device

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("epsilon", self.epsilon, at_least=0)

    def _tube(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilon)}


class NuSVR(_Regressor):
    """`SVR` that finds its own `epsilon`, with at most a share `nu` of the rows beyond it."""

    def __init__(
        self,
        *,
        C: float = 1.0,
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
        self.C = C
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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("nu", self.nu, above=0, at_most=1)

    def _tube(self) -> dict[str, float]:
        return {"nu": float(self.nu)}


def _checked_targets(y: Any, n_rows: int) -> np.ndarray:
    y = column_or_1d(check_targets(y, n_rows), warn=True)
    if np.abs(y).max() > 1e100:
        raise InputError("y holds a value beyond 1e100. Rescale the target.")
    return y
