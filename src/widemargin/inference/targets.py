"""One model for each of several targets, as a single estimator."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.inference.intervals import intervals_of
from widemargin.protocol.abilities import can_fit, has_probabilities
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike
from widemargin.readers.table import Table


@declared
class MultiTarget(Estimator):
    """Each answer has a column for each target. A target may be classes or a quantity."""

    estimators: Annotated[Mapping[str, BaseEstimator], "A model for each target, by its name."]

    estimators_: list[BaseEstimator] = saved("estimators", "Those, fitted.")

    @classmethod
    def of(cls, fitted: Mapping[str, BaseEstimator]) -> Self:
        model = cls({name: clone(each) for name, each in fitted.items()})
        model.estimators_ = list(fitted.values())
        return model

    def fit(self, X: Table | ArrayLike, y: ArrayLike) -> Self:
        pairs = zip(self.estimators.values(), np.asarray(y).T, strict=True)
        self.estimators_ = [clone(model).fit(X, column) for model, column in pairs]
        return self

    @property
    def by_target(self) -> dict[str, BaseEstimator]:
        check_is_fitted(self)
        return dict(zip(self.estimators, self.estimators_, strict=True))

    def predict(self, X: Table | ArrayLike) -> np.ndarray:
        """Of objects, if the targets' types differ."""
        columns = [np.asarray(model.predict(X)) for model in self.by_target.values()]
        is_uniform = len({column.dtype.kind for column in columns}) == 1
        return np.column_stack([each if is_uniform else each.astype(object) for each in columns])

    @available_if(lambda self: all(map(has_probabilities, self.estimators.values())))
    def predict_proba(self, X: Table | ArrayLike) -> list[np.ndarray]:
        """An array for each target, as scikit-learn's models of several outputs give."""
        return [model.predict_proba(X) for model in self.by_target.values()]

    def predict_interval(self, X: Table | ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Of shape (rows, targets, 2)."""
        models = map(intervals_of, self.by_target.values())
        return np.stack([model.predict_interval(X, coverage) for model in models], axis=1)

    @property
    def classes_(self) -> list[np.ndarray]:
        """Those of each target."""
        return [model.classes_ for model in self.estimators_]

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        given: Any = SavedState({"names": self.estimators}).value("names", dict)
        predict = (can_fit(m) and (is_classifier(m) or is_regressor(m)) for m in self.estimators_)
        is_named = len(given) == len(self.estimators_) > 1 and all(type(n) is str for n in given)
        state.require(is_named and all(predict), "its targets and their models do not agree")
