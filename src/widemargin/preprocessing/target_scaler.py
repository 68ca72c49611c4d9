"""A regressor that learns a standardised target, so that C and epsilon have no units."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.state import SavedState


class TargetScaler(RegressorMixin, BaseEstimator):
    """Predicts `centre_ + spread_ * estimator_.predict(X)`."""

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        y = np.asarray(y, np.float64)
        self.centre_, self.spread_ = centre_and_spread(y)
        scaled = (y - self.centre_) / self.spread_
        self.estimator_ = clone(self.estimator).fit(X, scaled, **fit_params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.centre_ + self.spread_ * np.asarray(self.estimator_.predict(X), np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self.estimator.__sklearn_tags__().input_tags
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {"estimator": self.estimator_, "scaling": np.array([self.centre_, self.spread_])}

    def _import_state(self, state: SavedState) -> None:
        state.require(hasattr(self.estimator, "fit"), "it has no estimator")
        self.centre_, self.spread_ = state.array("scaling", (2,)).tolist()
        self.estimator_ = state.value("estimator", RegressorMixin)
        check_is_fitted(self.estimator_)


def centre_and_spread(y: np.ndarray) -> tuple[float, float]:
    unit = float(abs(y).max()) or 1.0  # so that 1e200 does not spoil the squares
    return unit * float((y / unit).mean()), unit * float((y / unit).std()) or 1.0
