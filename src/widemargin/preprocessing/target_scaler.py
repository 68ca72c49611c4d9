"""A regressor that learns a standardised target, so that C and epsilon have no units."""

from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.abilities import can_fit
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.state import SavedState
from widemargin.runtime.types import Matrix


@declared
class TargetScaler(RegressorMixin, Estimator):
    """Predicts `centre_ + spread_ * estimator_.predict(X)`."""

    estimator: Annotated[BaseEstimator, "A regressor."] = None

    def fit(self, X: Matrix, y: np.ndarray, **fit_params: object) -> Self:
        y = np.asarray(y, np.float64)
        self.centre_, self.spread_ = centre_and_spread(y)
        scaled = (y - self.centre_) / self.spread_
        self.estimator_ = clone(self.estimator).fit(X, scaled, **fit_params)
        return self

    def predict(self, X: Matrix) -> np.ndarray:
        check_is_fitted(self)
        return self.centre_ + self.spread_ * np.asarray(self.estimator_.predict(X), np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self.estimator.__sklearn_tags__().input_tags
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {"estimator": self.estimator_, "scaling": np.array([self.centre_, self.spread_])}

    def _import_state(self, state: SavedState) -> None:
        state.require(can_fit(self.estimator), "it has no estimator")
        self.centre_, self.spread_ = state.array("scaling", (2,)).tolist()
        self.estimator_ = state.value("estimator", BaseEstimator)
        state.require(is_regressor(self.estimator_), "its estimator is no regressor")
        check_is_fitted(self.estimator_)


def centre_and_spread(y: np.ndarray) -> tuple[float, float]:
    unit = float(abs(y).max()) or 1.0  # so that 1e200 does not spoil the squares
    return unit * float((y / unit).mean()), unit * float((y / unit).std()) or 1.0
