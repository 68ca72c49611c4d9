"""Nearest neighbours in a kernel's feature space."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.induced import NeighbourSearch
from widemargin.models.gram.base import GramModel
from widemargin.protocol.inputs import check_labels, check_targets, unchanged_on_failure
from widemargin.protocol.parameters import (
    check_choice,
    check_number,
    check_scalars,
    store_arguments,
)
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_table

_NO_DISTANCES = (
    "A precomputed kernel does not give k(x, x) for a query, so its neighbours can be ranked but "
    "their distances are unknown. Use {}, or pass the kernel as a function."
)


class _Neighbors(GramModel):
    precision = "float64"
    n_neighbors: int
    weights: str
    _y: np.ndarray

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        kernel: Any = "rbf",
        gamma: float | str | None = "scale",
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        weights: str = "uniform",
        n_jobs: int | None = None,
    ) -> None:
        store_arguments(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the rows and their targets."""
        check_number("n_neighbors", self.n_neighbors, at_least=1, integer=True)
        check_choice("weights", self.weights, ("uniform", "distance"))
        with unchanged_on_failure(self):
            kernel, X = self._kernel_and_samples(X)
            is_matrix, count = isinstance(kernel, Precomputed), row_count(X)
            if is_matrix and self.weights == "distance":
                raise InputError(_NO_DISTANCES.format("weights='uniform'"))
            self._keep_targets(y, count)
            self._diagonal = X.diagonal().astype(np.float64) if is_matrix else None
            self._keep_rows(kernel.resolved(X, np.ones(count), thread_count(self.n_jobs)), X)
        return self

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each row's neighbours, nearest first: their distances and their positions."""
        X = self._queries(X)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        check_number("n_neighbors", count, at_least=1, integer=True)
        if count > len(self._y):
            raise InputError(
                f"n_neighbors is {count}, but the model was fitted on n_samples = {len(self._y)}."
            )
        if return_distance and isinstance(self.kernel_, Precomputed):
            raise InputError(_NO_DISTANCES.format("return_distance=False"))
        require_table(row_count(X), count, 32)
        search = self._helper(
            "search", lambda: NeighbourSearch(self.kernel_, self._rows, self._diagonal)
        )
        result = search.nearest(X, int(count), return_distance, thread_count(self.n_jobs))
        return result if return_distance else result[1]

    @property
    def n_samples_fit_(self) -> int:
        check_is_fitted(self)
        return len(self._y)

    def _keep_targets(self, y: Any, n_rows: int) -> None:
        raise NotImplementedError

    def _votes(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' targets and weights. Any at distance zero share all the weight."""
        if self.weights == "uniform":
            found = self.kneighbors(X, return_distance=False)
            return self._y[found], np.ones(found.shape)
        distances, found = self.kneighbors(X)
        weights = np.ones(found.shape)
        return self._y[found], np.divide(distances[:, :1], distances, weights, where=distances > 0)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"targets": self._y, "diagonal": self._diagonal}

    def _import_state(self, state: SavedState) -> None:
        check_scalars(self, "weights")
        self._import_rows(state, len(self._y))
        is_matrix = isinstance(self.kernel_, Precomputed)
        self._diagonal = state.array("diagonal", (len(self._y),)) if is_matrix else None


class KernelNeighborsClassifier(ClassifierMixin, _Neighbors):
    """A vote among the nearest rows, by the distance `sqrt(k(x, x) + k(z, z) - 2 k(x, z))`.

    Of equally distant rows the earlier is taken, and a tied vote goes to the first class.

    Parameters
    ----------
    n_neighbors : int, default=5
    kernel, gamma, degree, coef0, kernel_params
        As in `KernelRidge`, but by default "rbf" with `gamma="scale"`. The Gaussian kernel ranks
        rows as the Euclidean distance does, whatever its gamma.
    weights : {"uniform", "distance"}, default="uniform"
        "distance" weights each neighbour by one over its distance.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with `gamma` worked out.
    classes_, n_samples_fit_, n_features_in_, feature_names_in_
        As in scikit-learn's `KNeighborsClassifier`.
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote."""
        codes, weights = self._votes(X)
        shape = (len(codes), len(self.classes_))
        require_table(*shape, 16)
        cells = codes + shape[1] * np.arange(len(codes))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), shape[0] * shape[1]).reshape(shape)
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    @property
    def class_prior_(self) -> np.ndarray:
        """Each class's share of the training rows."""
        check_is_fitted(self)
        return np.bincount(self._y, minlength=len(self.classes_)) / len(self._y)

    def _keep_targets(self, y: Any, n_rows: int) -> None:
        self.classes_, self._y, *_ = check_labels(y, n_rows, None, None)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"classes": self.classes_}

    def _import_state(self, state: SavedState) -> None:
        self.classes_, self._y = state.classes(), state.array("targets", (None,), "i")
        in_range = (self._y >= 0) & (self._y < len(self.classes_))
        state.require(in_range.all(), "a row's class is out of range")
        super()._import_state(state)


class KernelNeighborsRegressor(MultiOutputMixin, RegressorMixin, _Neighbors):
    """The mean target of the nearest rows in a kernel's feature space, for one or more targets.

    The parameters and attributes are as in `KernelNeighborsClassifier`.
    """

    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets, in the shape that y had."""
        targets, weights = self._votes(X)
        return np.einsum("qn,qn...->q...", weights / weights.sum(axis=1, keepdims=True), targets)

    def _keep_targets(self, y: Any, n_rows: int) -> None:
        self._y = check_targets(y, n_rows)

    def _import_state(self, state: SavedState) -> None:
        is_flat = getattr(state.value("targets", object), "ndim", None) == 1
        self._y = state.array("targets", (None,) if is_flat else (None, None))
        super()._import_state(state)
