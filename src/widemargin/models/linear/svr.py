"""Linear support vector regression."""

from typing import Any, Self

from sklearn.utils import column_or_1d

from widemargin.models.linear.base import LinearRegressor, costs_of
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import check_features, check_sample_weight, check_targets
from widemargin.protocol.parameters import check_choice, check_number
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import LinearProblem

_LOSSES = {
    "epsilon_insensitive": Loss.EPSILON_INSENSITIVE,
    "squared_epsilon_insensitive": Loss.SQUARED_EPSILON_INSENSITIVE,
}


class LinearSVR(LinearRegressor):
    """Minimises `|w|^2 / 2 + C sum max(0, |y - f(x)| - epsilon)`, or the same with squared terms.

    Args:
        epsilon: Errors up to this size cost nothing.
        loss: "epsilon_insensitive" or "squared_epsilon_insensitive".
        intercept_scaling: The intercept is penalised as the weight of a feature with this value.

    The other parameters, and the attributes `coef_`, `intercept_`, `certificate_` and `n_iter_`,
    are as in `LinearSVC`.
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and one target per row."""
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
            check_choice("loss", self.loss, _LOSSES)
            check_choice("dual", self.dual, ("auto", True, False))
            check_number("C", self.C, above=0)
            check_number("epsilon", self.epsilon, at_least=0)
            X = check_features(self, X, reset=True)
            y = column_or_1d(check_targets(y, X.shape[0]), warn=True)
            problem = LinearProblem(
                X,
                y[:, None],
                costs_of(self.C, check_sample_weight(sample_weight, len(y))),
                _LOSSES[self.loss],
                epsilon=float(self.epsilon),
                **self._intercept(penalized=True),
            )
            solution = self._solve(problem)
            self.coef_, self.n_iter_ = solution.coef[0], solution.iterations
            self.intercept_ = solution.intercept if self.fit_intercept else 0.0
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self
