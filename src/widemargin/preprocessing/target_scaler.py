"""A regressor that learns a standardised target, so that C and epsilon have no units."""

import copy
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.abilities import can_fit
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.state import SavedState
from widemargin.runtime.types import Matrix

_SHIFT = 0.1  # of the median positive target, so that a zero has a logarithm near the others
_BEYOND = 1.0  # the largest logarithm; further out, a straight line in the logarithm explodes


@declared
class TargetScaler(RegressorMixin, Estimator):
    """Predicts `z = centre_ + spread_ * estimator_.predict(X)`.

    With `log`, it predicts `exp(min(z, ceiling_)) - shift_`, or 0 if that is less.
    """

    estimator: Annotated[BaseEstimator, "A regressor."] = None
    log: Annotated[
        bool | Literal["log1p"],
        "Learn the logarithm of a target that is 0 or more. 'log1p' takes log(1 + y) as it is.",
    ] = False

    def fit(self, X: Matrix, y: np.ndarray, **fit_params: Any) -> Self:
        y = np.asarray(y, np.float64)
        self.estimator_ = clone(self.estimator).fit(X, self.measure(y).scaled(y), **fit_params)
        if self.log:
            self.correct_bias(self.estimator_.predict(X), y, fit_params.get("sample_weight"))
        return self

    def predict(self, X: Matrix) -> np.ndarray:
        check_is_fitted(self)
        return self.unscaled(self.estimator_.predict(X))

    def measure(self, y: np.ndarray) -> Self:
        """Learn the scale alone."""
        if self.log:
            self.shift_ = 1.0 if self.log == "log1p" else _SHIFT * float(np.median(y[y > 0]))
            y = np.log(y + self.shift_)
            self.ceiling_ = float(y.max()) + _BEYOND
        self.centre_, self.spread_ = centre_and_spread(y)
        self._learned_centre = self.centre_
        return self

    def scaled(self, y: np.ndarray) -> np.ndarray:
        return ((np.log(y + self.shift_) if self.log else y) - self._learned_centre) / self.spread_

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        z = self.centre_ + self.spread_ * np.asarray(values, np.float64)
        if not self.log:
            return z
        return np.maximum(np.exp(np.minimum(z, self.ceiling_)) - self.shift_, 0)

    def correct_bias(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        """The mean of logarithms is below that of the mean. This makes the totals agree."""
        if self.log is True:
            means = np.average([y, self.unscaled(values)], axis=1, weights=weights) + self.shift_
            self.centre_ += float(np.log(means[0] / means[1]))

    def around(self, fitted: BaseEstimator) -> Self:
        """A copy for an estimator that has learned the `scaled` target."""
        model = copy.copy(self)
        model.estimator, model.estimator_ = clone(fitted), fitted
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self.estimator.__sklearn_tags__().input_tags
        return tags

    def _export_state(self) -> dict[str, Any]:
        state = {"estimator": self.estimator_, "scaling": np.array([self.centre_, self.spread_])}
        return state | ({"log": np.array([self.shift_, self.ceiling_])} if self.log else {})

    def _import_state(self, state: SavedState) -> None:
        state.require(can_fit(self.estimator), "it has no estimator")
        self.centre_, self.spread_ = state.array("scaling", (2,)).tolist()
        super()._import_state(state)
        if self.log:
            self.shift_, self.ceiling_ = state.array("log", (2,)).tolist()
            state.require(self.shift_ > 0, "its shift is not positive")
        self.estimator_ = state.value("estimator", BaseEstimator)
        state.require(is_regressor(self.estimator_), "its estimator is no regressor")
        check_is_fitted(self.estimator_)


def centre_and_spread(y: np.ndarray) -> tuple[float, float]:
    unit = float(abs(y).max()) or 1.0  # so that 1e200 does not spoil the squares
    return unit * float((y / unit).mean()), unit * float((y / unit).std()) or 1.0
