"""Linear support vector regression."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

from sklearn.utils import column_or_1d

from widemargin.models.linear import parameters as common
from widemargin.models.linear.base import LinearRegressor, costs_of
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.inputs import check_features, check_sample_weight, check_targets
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
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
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
