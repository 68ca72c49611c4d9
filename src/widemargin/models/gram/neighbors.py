"""Nearest neighbours in a kernel's feature space."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.induced import NeighbourSearch
from widemargin.models.gram import parameters as common
from widemargin.models.gram.base import GramModel
from widemargin.protocol.bases import MultiOutputMixin, RegressorMixin
from widemargin.protocol.estimator import Classifier, declared
from widemargin.protocol.inputs import check_labels, check_targets
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Samples
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table
from widemargin.runtime.types import Matrix

Nearest = tuple[np.ndarray | None, np.ndarray]  # distances, if wanted, and positions

_NO_DISTANCES = (
    "A precomputed kernel does not give k(x, x) for a query, so its neighbours can be ranked but "
    "their distances are unknown. Use {}, or pass the kernel as a function."
)


@declared
class KernelNeighbors(GramModel):
    n_neighbors: Annotated[int, Bounds(at_least=1), "How many rows vote."] = 5
    _: KW_ONLY
    kernel: common.Kernel = "rbf"
    gamma: common.Gamma = "scale"
    weights: Annotated[
        Literal["uniform", "distance"], "'distance' weights a neighbour by one over its distance."
    ] = "uniform"

    precision = "float64"
    _y: np.ndarray = fitted()

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep the rows and their targets."""
        with self._checked_fit():
            kernel, rows = self._kernel_and_rows(X)
            X = rows.X
            is_matrix, count = isinstance(kernel, Precomputed), row_count(X)
            if is_matrix and self.weights == "distance":
                raise InputError(_NO_DISTANCES.format("weights='uniform'"))
            self._keep_targets(y, count)
            self._diagonal = cast(Matrix, X).diagonal().astype(float) if is_matrix else None
            self._keep_rows(kernel.resolved(X, np.ones(count), self._threads), X)
        return self

    def kneighbors(
        self, X: ArrayLike, n_neighbors: int | None = None, return_distance: bool = True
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
        result = search.nearest(X, int(count), return_distance, self._threads)
        return result if return_distance else result[1]

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        check_is_fitted(self)
        return len(self._y)

    def _keep_targets(self, y: ArrayLike, n_rows: int) -> None:
        raise NotImplementedError

    def _nearest(self, X: Samples) -> Nearest:
        if self.weights == "uniform":
            return None, self.kneighbors(X, return_distance=False)
        return self.kneighbors(X)

    def _votes(self, nearest: Nearest) -> tuple[np.ndarray, np.ndarray]:
        """The first neighbours' targets and weights. Any at distance zero share all the weight."""
        found = nearest[1][:, : self.n_neighbors]
        weights = np.ones(found.shape)
        if nearest[0] is not None and self.weights == "distance":
            distances = nearest[0][:, : self.n_neighbors]
            np.divide(distances[:, :1], distances, weights, where=distances > 0)
        return self._y[found], weights

    def _average(self, nearest: Nearest) -> np.ndarray:
        """Of the votes: the classes' shares, or the mean target."""
        raise NotImplementedError

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"diagonal": self._diagonal}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        is_matrix = isinstance(self.kernel_, Precomputed)
        self._diagonal = state.array("diagonal", (len(self._y),)) if is_matrix else None


@declared
class KernelNeighborsClassifier(Classifier, KernelNeighbors):
    """A vote among the nearest rows, by the distance `sqrt(k(x, x) + k(z, z) - 2 k(x, z))`.

    Of equally distant rows the earlier is taken, and a tied vote goes to the first class. The
    Gaussian kernel ranks rows as the Euclidean distance does, whatever its gamma.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.KernelNeighborsClassifier(3, kernel="laplacian").fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _y: np.ndarray = saved("targets", shape=("rows",), kinds="i")

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the vote."""
        return self._average(self._nearest(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the most votes."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    @property
    def class_prior_(self) -> np.ndarray:
        """Each class's share of the training rows."""
        check_is_fitted(self)
        return np.bincount(self._y, minlength=len(self.classes_)) / len(self._y)

    def _average(self, nearest: Nearest) -> np.ndarray:
        codes, weights = self._votes(nearest)
        shape = (len(codes), len(self.classes_))
        require_table(*shape, 16)
        cells = codes + shape[1] * np.arange(len(codes))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), shape[0] * shape[1]).reshape(shape)
        return votes / votes.sum(axis=1, keepdims=True)

    def _keep_targets(self, y: ArrayLike, n_rows: int) -> None:
        self.classes_, self._y, *_ = check_labels(y, n_rows, None, None)

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        in_range = (self._y >= 0) & (self._y < len(self.classes_))
        state.require(in_range.all(), "a row's class is out of range")


@declared
class KernelNeighborsRegressor(MultiOutputMixin, RegressorMixin, KernelNeighbors):
    """The mean target of the nearest rows in a kernel's feature space, for one or more targets.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.KernelNeighborsRegressor(3).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _y: np.ndarray = saved("targets", shape=("rows", ...))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The predicted targets, in the shape that y had."""
        return self._average(self._nearest(X))

    def _average(self, nearest: Nearest) -> np.ndarray:
        targets, weights = self._votes(nearest)
        return np.einsum("qn,qn...->q...", weights / weights.sum(axis=1, keepdims=True), targets)

    def _keep_targets(self, y: ArrayLike, n_rows: int) -> None:
        self._y = check_targets(y, n_rows)
