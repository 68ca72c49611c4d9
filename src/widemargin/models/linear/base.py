"""What the linear estimators share: running a solver, scoring, and the saved state."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.linear import parameters as common
from widemargin.models.rows import Rows
from widemargin.protocol import shared
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.estimator import (
    Certified,
    Classifier,
    KeepsMeans,
    WeightedClassifier,
    declared,
)
from widemargin.protocol.inputs import Labels, check_features
from widemargin.protocol.parameters import check_number, is_left_out
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Numbers
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_class_tables, require_memory, require_table
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.primal.design import TILE
from widemargin.solvers.linear.problem import ROUNDING_GAP, Effort, Intercept, LinearProblem
from widemargin.solvers.solution import Certificate, Solution, Stop

_WEIGHT_COPIES = 4  # the least that a solver holds
NEVER = -1e30  # the intercept of a class that has no weight


class LinearModel(KeepsMeans):
    coef_: Matrix = saved("coef", "A row of weights for each output.", shape=(..., "features"))
    intercept_: Numbers = fitted("One for each row of `coef_`.")

    def _scores(self, X: ArrayLike) -> np.ndarray:
        """X coef' + intercept, (n, outputs), in float64 whatever the type of X."""
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        columns = self.coef_.T if self.coef_.ndim == 2 else self.coef_[:, None]
        require_table(X.shape[0], columns.shape[1])
        if sp.issparse(X) or X.size <= TILE:
            return to_dense(X @ columns) + self.intercept_
        scores = np.empty((len(X), columns.shape[1]))

        def fill(tile: slice) -> None:
            scores[tile] = X[tile].astype(np.float64, copy=False) @ columns + self.intercept_

        parallel_map(fill, spans(len(X), max(TILE // X.shape[1], 16)), self._threads)
        return scores

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)


@declared
class SolvedModel(LinearModel, Certified):
    """A subclass's `fit` poses a `LinearProblem`, calls `_solve`, and shapes the attributes."""

    _: KW_ONLY
    fit_intercept: shared.FitIntercept = True
    tol: common.Tol = 1e-4
    max_iter: common.MaxIter = None
    warm_start: shared.WarmStart = False
    random_state: common.RandomState = None
    n_jobs: shared.NJobs = None
    max_time: shared.MaxTime = None
    verbose: shared.Verbose = 0

    _solver_state: object = field(default=None, init=False)

    n_iter_: int | np.ndarray = fitted("The iterations of the slowest sub-problem.")

    def _intercept(self, penalized: bool) -> dict[str, Any]:
        """The intercept's part of a `LinearProblem`."""
        if not self.fit_intercept:
            return {"intercept": Intercept.NONE}
        if not penalized:
            return {"intercept": Intercept.FREE}
        return {"intercept": Intercept.PENALIZED, "intercept_scaling": self._scaling()}

    def _scaling(self) -> float:
        """It is checked only where it is used."""
        scaling = 1 if is_left_out(self.intercept_scaling) else self.intercept_scaling
        check_number("intercept_scaling", scaling, above=0)
        return scaling + 0.0

    def _solve(
        self,
        rows: Rows,
        problem: LinearProblem,
        solver: choose.Solver = choose.solve,
        then: Callable[[Solution, Effort], None] | None = None,
    ) -> Solution:
        """`then` is further work on the solution, under the same clock."""
        seed = self.random_state or 0
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            seed = check_random_state(seed).randint(2**31 - 1)
        tol, threads = max(float(self.tol), ROUNDING_GAP), self._threads
        count = problem.targets.shape[1]
        outputs = count * (count - 1) // 2 if solver is choose.solve_pairs else count
        check_room_for_weights(outputs, self.n_features_in_)
        start = self._start(outputs)
        with self._monitored() as monitor:
            effort = Effort(tol, self.max_iter, threads, monitor, start, int(seed))
            solution = rows.solve(problem, effort, solver)
            if then is not None:
                then(solution, effort)
        self.certificate_ = solution.certificate
        self._solver_state = solution.state if self.warm_start else None
        return dataclasses.replace(
            solution, iterations=max(solution.iterations, self.max_iter != 0)
        )

    def _start(self, outputs: int) -> Solution | None:
        """The present model, if `warm_start` asks for it and it has the problem's shape."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        coef = np.array(to_dense(self.coef_), np.float64, ndmin=2)
        intercept = np.zeros(len(coef)) + vars(self).get("intercept_", 0.0) * self.fit_intercept
        if coef.shape != (outputs, self.n_features_in_) or np.any(intercept == NEVER):
            return None
        unknown = Certificate.of(np.nan, np.nan, "float64", converged=False)
        return Solution(coef, intercept, unknown, 0, Stop.CONVERGED, self._solver_state)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "intercept": np.asarray(self.intercept_, np.float64).reshape(-1),
            "scalar_intercept": np.ndim(self.intercept_) == 0,
            "iterations": np.asarray(self.n_iter_).reshape(-1),
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        outputs = 1 if self.coef_.ndim == 1 else self.coef_.shape[0]
        state.require(outputs and self._takes(outputs), "coef has the wrong number of rows")
        if state.value("scalar_intercept", bool):
            self.intercept_ = float(state.array("intercept", (1,))[0])
        else:
            self.intercept_ = state.array("intercept", (outputs,))
        iterations = state.array("iterations", (None,), "iu")
        state.require(len(iterations), "iterations is empty")
        self.n_iter_ = self._iterations(int(iterations[0]), outputs)

    def _takes(self, outputs: int) -> bool:
        return outputs == 1

    def _iterations(self, count: int, outputs: int) -> int | np.ndarray:
        """`n_iter_`, in scikit-learn's shape."""
        return count


class LinearRegressor(RegressorMixin, SolvedModel):
    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The predicted targets."""
        scores = self._scores(X)
        return scores[:, 0] if self.coef_.ndim == 1 else scores


class LinearClassifier(Classifier, LinearModel):
    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each class; with two classes, one score, positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]


class SolvedClassifier(LinearClassifier, WeightedClassifier, SolvedModel):
    """Classes without weight stay in `classes_`, but are no part of the problem."""

    def _encode(self, labels: Labels, one_for_two: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Which classes have weight, and a column of +1 and -1 for each of those."""
        self.classes_, self.class_prior_ = labels.classes, labels.frequencies
        weighted = np.bincount(labels.codes, labels.weights) > 0
        present = np.flatnonzero(weighted)
        codes = np.where(weighted[labels.codes], labels.codes, present[0])
        columns = present[1:] if len(present) == 2 and one_for_two else present
        require_class_tables(len(codes), len(columns), 3)
        signs = 2 * (columns[:, None] == codes).view(np.int8) - 1
        return present, signs.astype(np.float64).T

    def _keep(self, solution: Solution, present: np.ndarray, share: float = 1.0) -> None:
        """One row per class. Where two of many have weight, each gets `share` of their score."""
        rows = np.column_stack([solution.coef, solution.intercept])
        if len(self.classes_) == 2:
            rows = rows if len(rows) == 1 else rows[1:] - rows[:1]
        elif len(present) < len(self.classes_):
            fitted = np.vstack([-share * rows, share * rows]) if len(rows) == 1 else rows
            rows = np.zeros((len(self.classes_), rows.shape[1]))
            rows[:, -1], rows[present] = NEVER, fitted
        self.coef_, self.intercept_ = rows[:, :-1].copy(), rows[:, -1].copy()
        self.n_iter_ = self._iterations(solution.iterations, len(rows))

    def _takes(self, outputs: int) -> bool:
        return outputs == (1 if len(self.classes_) == 2 else len(self.classes_))


class SparseCoefficients:
    """For models whose L1 penalty leaves many zeros."""

    coef_: Matrix

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = to_dense(self.coef_)
        return self


def costs_of(C: float, weights: np.ndarray) -> np.ndarray:
    """C times the weights, as a column. A weight of zero wins over an infinite C."""
    with np.errstate(over="ignore"):
        costs = np.multiply(float(C), weights, out=np.zeros_like(weights), where=weights > 0)
    if not costs.any() or (np.isinf(costs).any() and np.isfinite(C)):
        raise InputError("C times the weights is too large or too small for a float; rescale them.")
    return costs[:, None]


def check_room_for_weights(outputs: int, features: int) -> None:
    """A stray index in a sparse file must not end in the kernel killing the process."""
    require_memory(
        _WEIGHT_COPIES * 8 * outputs * features,
        f"Fitting {outputs:,} output(s) on {features:,} features",
        "Drop the columns that are never used, or hash them into fewer",
    )
