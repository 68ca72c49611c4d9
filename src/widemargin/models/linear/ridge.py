"""Least squares with an L2 penalty, for regression and for classification."""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel
from sklearn.utils.validation import check_is_fitted

from widemargin.models.linear.base import LinearRegressor, SolvedClassifier, SolvedModel, costs_of
from widemargin.models.rows import InMemory, Rows, rows_of
from widemargin.protocol import shared
from widemargin.protocol.bases import MultiOutputMixin
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import check_sample_weight
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import issparse
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.parts import joined, outputs_of
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution

_Solver = Annotated[
    Literal["auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"],
    "A hint. The solver is chosen by the data's shape.",
]
_Positive = Annotated[bool, "Keep the weights at or above zero."]


@declared
class _LeastSquares(SolvedModel):
    alpha: shared.Alphas = 1.0
    _: KW_ONLY
    positive: _Positive = False
    solver: _Solver = "auto"
    copy_X: shared.CopyX = True

    solver_: str = saved("solver", "scikit-learn's name for the nearest method.")

    def _least_squares(self, rows: Rows, targets: np.ndarray, weights: np.ndarray) -> Solution:
        alphas = np.asarray(self.alpha).ravel().tolist()
        if len(alphas) not in (1, targets.shape[1]):
            raise InputError(f"alpha has {len(alphas)} values for {targets.shape[1]} targets.")
        problem = LinearProblem(
            rows.X,
            targets,
            costs_of(2.0, weights),
            Loss.SQUARED,
            l2=2.0 * alphas[0],
            nonnegative=bool(self.positive),
            **self._intercept(penalized=False),
        )
        self.solver_ = "sparse_cg" if rows.is_sparse else "cholesky"
        if len(set(alphas)) == 1:
            return self._solve(rows, problem)
        return self._solve(rows, problem, functools.partial(_solve_each, alphas))

    def _shape_attributes(self) -> None:
        """As in scikit-learn, a single output has flat weights."""
        if len(self.coef_) == 1:
            self.coef_ = self.coef_[0]
        if not self.fit_intercept and not self.intercept_.any():
            self.intercept_ = 0.0

    def _iterations(self, count: int, outputs: int) -> np.ndarray:
        return np.full(outputs, count, np.int32)


def _solve_each(alphas: list[float], problem: LinearProblem, effort: Effort) -> Solution:
    solutions = []
    for k, monitor in enumerate(effort.monitor.split(len(alphas))):
        part, share = outputs_of(problem, dataclasses.replace(effort, monitor=monitor), [k])
        solutions.append(choose.solve(dataclasses.replace(part, l2=2.0 * alphas[k]), share))
    return joined(solutions)


@declared
class Ridge(MultiOutputMixin, _LeastSquares, LinearRegressor):
    """Minimises `sum (y - f(x))^2 + alpha |w|^2`, with a free intercept, for one or more targets.

    `alpha=0` is plain least squares. The solver aims well below `tol`, at little cost, because the
    error of the weights is the root of the gap.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.Ridge(alpha=0.1).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and targets y, of shape (n,) or (n, targets)."""
        with self._checked_fit():
            rows = rows_of(self, X, y, sample_weight)
            y, weights = rows.targets()
            solution = self._least_squares(rows, y.reshape(len(y), -1), weights)
            self.coef_ = solution.coef
            self.intercept_ = solution.intercept if y.ndim == 2 else solution.intercept[0]
            self.n_iter_ = self._iterations(solution.iterations, len(solution.coef))
            self._shape_attributes()
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self

    def _takes(self, outputs: int) -> bool:
        return True


@declared
class RidgeClassifier(_LeastSquares, SolvedClassifier):
    """The least-squares SVM: `Ridge` on targets of +1 and -1, one class against the rest.

    y may also be a multilabel indicator matrix.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.RidgeClassifier().fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    class_weight: shared.ClassWeight = None

    _multilabel: bool = saved("multilabel")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._checked_fit():
            rows = rows_of(self, X, y, sample_weight)
            may_be_matrix = isinstance(rows, InMemory) and y is not None
            self._multilabel = may_be_matrix and bool(is_multilabel(y))
            if self._multilabel:
                solution = self._fit_indicators(rows, y, sample_weight)
            else:
                labels = rows.labels(self.class_weight)
                present, targets = self._encode(labels)
                solution = self._least_squares(rows, targets, labels.weights)
                self._keep(solution, present)
            self._shape_attributes()
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score, or an indicator matrix after a multilabel fit."""
        check_is_fitted(self)
        if self._multilabel:
            return (self.decision_function(X) > 0).astype(np.int64)
        return super().predict(X)

    def _fit_indicators(self, rows: Rows, y: ArrayLike, sample_weight: Weights) -> Solution:
        chosen = (y.toarray() if issparse(y) else np.asarray(y)) > 0
        if len(chosen) != rows.shape[0]:
            raise InputError(f"X has {rows.shape[0]} rows, but y has {len(chosen)}.")
        weights = check_sample_weight(sample_weight, len(chosen))
        if self.class_weight is not None:
            weights *= compute_sample_weight(self.class_weight, chosen.astype(np.int64))
        solution = self._least_squares(rows, np.where(chosen, 1.0, -1.0), weights)
        self.classes_ = np.arange(chosen.shape[1])
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.n_iter_ = self._iterations(solution.iterations, len(solution.coef))
        return solution

    def _takes(self, outputs: int) -> bool:
        return outputs == len(self.classes_) if self._multilabel else super()._takes(outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
