"""Least squares with an L2 penalty, for regression and for classification."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from widemargin.models.linear.base import LinearClassifier, LinearModel, LinearRegressor, costs_of
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import (
    check_features,
    check_labels,
    check_sample_weight,
    check_targets,
)
from widemargin.protocol.parameters import check_choice, check_flags, check_number
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.parts import joined, outputs_of
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class _LeastSquares(LinearModel):
    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start

    def _least_squares(self, X: Any, targets: np.ndarray, weights: np.ndarray) -> Solution:
        check_choice("solver", self.solver, _SOLVERS)
        check_flags(self, "copy_X", "positive")
        alphas = np.ravel(self.alpha).tolist()
        for alpha in alphas:
            check_number("alpha", alpha, at_least=0)
        if len(alphas) not in (1, targets.shape[1]):
            raise InputError(f"alpha has {len(alphas)} values for {targets.shape[1]} targets.")
        problem = LinearProblem(
            X,
            targets,
            costs_of(2.0, weights),
            Loss.SQUARED,
            l2=2.0 * alphas[0],
            nonnegative=bool(self.positive),
            **self._intercept(penalized=False),
        )
        self.solver_ = "sparse_cg" if sp.issparse(X) else "cholesky"
        if len(set(alphas)) == 1:
            return self._solve(problem)
        return self._solve(problem, functools.partial(_solve_each, alphas))

    def _shape_attributes(self) -> None:
        """As in scikit-learn, a single output has flat weights."""
        if len(self.coef_) == 1:
            self.coef_ = self.coef_[0]
        if not self.fit_intercept and not self.intercept_.any():
            self.intercept_ = 0.0

    def _iterations(self, count: int, outputs: int) -> Any:
        return np.full(outputs, count, np.int32)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"solver": self.solver_}

    def _import_state(self, state: SavedState) -> None:
        self.solver_ = state.value("solver", str)
        super()._import_state(state)


def _solve_each(alphas: list[float], problem: LinearProblem, effort: Effort) -> Solution:
    solutions = []
    for k, monitor in enumerate(effort.monitor.split(len(alphas))):
        part, share = outputs_of(problem, dataclasses.replace(effort, monitor=monitor), [k])
        solutions.append(choose.solve(dataclasses.replace(part, l2=2.0 * alphas[k]), share))
    return joined(solutions)


class Ridge(_LeastSquares, LinearRegressor):
    """Minimises `sum (y - f(x))^2 + alpha |w|^2`, with a free intercept, for one or more targets.

    Args:
        alpha: The penalty, or one for each target. 0 is plain least squares.
        tol: The largest relative duality gap that counts as converged. The solver aims well below
            it, at little cost, because the error of the weights is the root of the gap.
        positive: Keep the weights at or above zero.
        solver: A hint, accepted from scikit-learn. So is `copy_X`: X is never written to.

    The other parameters, and the attributes `coef_`, `intercept_`, `certificate_` and `n_iter_`,
    are as in `LinearSVC`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and targets y, of shape (n,) or (n, targets)."""
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
            X = check_features(self, X, reset=True)
            y = check_targets(y, X.shape[0])
            weights = check_sample_weight(sample_weight, len(y))
            solution = self._least_squares(X, y.reshape(len(y), -1), weights)
            self.coef_ = solution.coef
            self.intercept_ = solution.intercept if y.ndim == 2 else solution.intercept[0]
            self.n_iter_ = self._iterations(solution.iterations, len(solution.coef))
            self._shape_attributes()
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self

    def _takes(self, outputs: int) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RidgeClassifier(_LeastSquares, LinearClassifier):
    """The least-squares SVM: `Ridge` on targets of +1 and -1, one class against the rest.

    It takes `Ridge`'s parameters and `class_weight`. y may also be a multilabel indicator matrix.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        super().__init__(
            alpha,
            fit_intercept=fit_intercept,
            copy_X=copy_X,
            max_iter=max_iter,
            tol=tol,
            solver=solver,
            positive=positive,
            random_state=random_state,
            verbose=verbose,
            n_jobs=n_jobs,
            max_time=max_time,
            warm_start=warm_start,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
            X = check_features(self, X, reset=True)
            self._multilabel = y is not None and bool(is_multilabel(y))
            if self._multilabel:
                solution = self._fit_indicators(X, y, sample_weight)
            else:
                labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
                present, targets = self._encode(labels)
                solution = self._least_squares(X, targets, labels.weights)
                self._keep(solution, present)
            self._shape_attributes()
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score, or an indicator matrix after a multilabel fit."""
        if getattr(self, "_multilabel", False):
            return (self.decision_function(X) > 0).astype(np.int64)
        return super().predict(X)

    def _fit_indicators(self, X: Any, y: Any, sample_weight: Any) -> Solution:
        chosen = (y.toarray() if sp.issparse(y) else np.asarray(y)) > 0
        if len(chosen) != X.shape[0]:
            raise InputError(f"X has {X.shape[0]} rows, but y has {len(chosen)}.")
        weights = check_sample_weight(sample_weight, len(chosen))
        if self.class_weight is not None:
            weights *= compute_sample_weight(self.class_weight, chosen.astype(np.int64))
        solution = self._least_squares(X, np.where(chosen, 1.0, -1.0), weights)
        self.classes_ = np.arange(chosen.shape[1])
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.n_iter_ = self._iterations(solution.iterations, len(solution.coef))
        return solution

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"multilabel": self._multilabel}

    def _import_state(self, state: SavedState) -> None:
        self._multilabel = state.value("multilabel", bool)
        super()._import_state(state)

    def _takes(self, outputs: int) -> bool:
        return outputs == len(self.classes_) if self._multilabel else super()._takes(outputs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
