"""What an object from any library can do.

scikit-learn's `available_if` hides a method from one instance, which `isinstance` with a protocol
does not notice. So the instance is asked, and only here. What our own estimators can do is told
by their base classes.
"""

from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.protocol.types import ArrayLike


class Frame(Protocol):
    """Of pandas, Polars or Dask."""

    def __getitem__(self, key: Any, /) -> Any: ...
    def __getattr__(self, name: str) -> Any: ...


def is_frame(X: object) -> TypeGuard[Frame]:
    return hasattr(X, "columns")


def is_pandas(X: object) -> TypeGuard[Frame]:
    """A frame or a series."""
    return hasattr(X, "iloc")


def shape_of(X: ArrayLike) -> tuple[int, ...]:
    """Empty for a list, which may hold anything."""
    return tuple(getattr(X, "shape", ()))


def can_fit(model: object) -> TypeGuard[BaseEstimator]:
    return hasattr(model, "fit")


def has_tags(model: object) -> TypeGuard[BaseEstimator]:
    return hasattr(model, "__sklearn_tags__")


def has_probabilities(model: object) -> bool:
    return hasattr(model, "predict_proba")


def has_scores(model: object) -> bool:
    return hasattr(model, "decision_function")


def classes_of(model: object) -> np.ndarray | None:
    return getattr(model, "classes_", None)


def feature_count(model: object) -> int | None:
    return getattr(model, "n_features_in_", None)


def feature_names(model: object) -> np.ndarray | None:
    return getattr(model, "feature_names_in_", None)


def refitted(model: BaseEstimator) -> BaseEstimator:
    """The model that a search or an auto model chose. Any other is itself."""
    return getattr(model, "best_estimator_", model)


@runtime_checkable
class Detects(Protocol):
    def detect(self, image: Any) -> np.ndarray: ...


@runtime_checkable
class Segments(Protocol):
    def segment(self, image: Any) -> np.ndarray: ...


@runtime_checkable
class Imported(Protocol):
    """From a file of LIBSVM or LIBLINEAR."""

    min_features_: int
    index_base_: int

    @property
    def file_parameters_(self) -> dict[str, object]: ...
