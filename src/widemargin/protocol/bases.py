"""scikit-learn's base classes, with types.

scikit-learn has none, and mypy lets a dataclass with an untyped base take any arguments at all. So
a declared estimator takes its bases from here.
"""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from widemargin.protocol.types import ArrayLike, Weights

if TYPE_CHECKING:

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...
        def __getstate__(self) -> dict[str, Any]: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    class _Scores(BaseEstimator):
        def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> float: ...

    class TransformerMixin(BaseEstimator):
        def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray | Any: ...

    class ClassifierMixin(_Scores): ...

    class RegressorMixin(_Scores): ...

    class ClassNamePrefixFeaturesOutMixin: ...

    class MetaEstimatorMixin: ...

    class MultiOutputMixin: ...

    class OutlierMixin: ...

else:
    from sklearn.base import (  # noqa: F401
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        MetaEstimatorMixin,
        MultiOutputMixin,
        OutlierMixin,
        RegressorMixin,
        TransformerMixin,
    )
