"""Linear support vector regression."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

from sklearn.utils import column_or_1d

from widemargin.models.linear import parameters as common
from widemargin.models.linear.base import LinearRegressor, costs_of
from widemargin.models.rows import rows_of
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import LinearProblem

_LOSSES = {
    "epsilon_insensitive": Loss.EPSILON_INSENSITIVE,
    "squared_epsilon_insensitive": Loss.SQUARED_EPSILON_INSENSITIVE,
}


@declared
class LinearSVR(LinearRegressor, HasCost):
    """Minimises `|w|^2 / 2 + C sum max(0, |y - f(x)| - epsilon)`, or the same with squared terms.

    The intercept is penalised, as in LIBLINEAR.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.LinearSVR(C=10).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _: KW_ONLY
    epsilon: shared.Epsilon = 0.0
    C: shared.Cost = 1.0
    loss: Annotated[
        Literal["epsilon_insensitive", "squared_epsilon_insensitive"], "What a larger error costs."
    ] = "epsilon_insensitive"
    intercept_scaling: common.InterceptScaling = 1.0
    dual: common.Dual = "auto"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and one target per row."""
        with self._checked_fit():
            rows = rows_of(self, X, y, sample_weight)
            y, weights = rows.targets()
            problem = LinearProblem(
                rows.X,
                column_or_1d(y, warn=True)[:, None],
                costs_of(self.C, weights),
                _LOSSES[self.loss],
                epsilon=float(self.epsilon),
                **self._intercept(penalized=True),
            )
            solution = self._solve(rows, problem)
            self.coef_, self.n_iter_ = solution.coef[0], solution.iterations
            self.intercept_ = solution.intercept if self.fit_intercept else 0.0
        warn_if_stopped(self, [solution.stop], solution.certificate)
        return self
