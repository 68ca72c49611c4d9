"""The steps that `widemargin train` puts in front of an estimator for a matrix."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.protocol.bases import TransformerMixin
from widemargin.protocol.estimator import MatrixEstimator, declared
from widemargin.protocol.inputs import check_features
from widemargin.protocol.state import SavedState, saved
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse

_TILE_VALUES = 1 << 18


class _Step(OneToOneFeatureMixin, TransformerMixin, MatrixEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@declared
class FileInput(_Step):
    """Passes rows through unchanged, and remembers the conventions of the training file."""

    index_base: Annotated[int | None, "The number of its first feature, if it has one."] = None
    spellings: Annotated[Mapping[int, str] | None, "Each class as it wrote it, such as +1."] = None

    def fit(self, X: Matrix, y: object = None) -> Self:
        check_features(self, X, reset=True)
        return self

    def transform(self, X: Matrix) -> Matrix:
        check_is_fitted(self)
        return check_features(self, X, reset=False)

    def _import_state(self, state: SavedState) -> None:
        state.require(self.index_base in (None, 0, 1), "the index base is not 0 or 1")
        texts = {} if self.spellings is None else self.spellings
        state.require(all(isinstance(text, str) for text in texts.values()), "a label is not text")


@declared
class ColumnScaler(_Step):
    """Maps each column x to (x - centre) / spread. Zeros that sparse input omits are values too.

    A column with no spread in training becomes 0, as in LIBSVM's svm-scale.
    "minmax" maps the training range to [-1, 1], and "standard" gives mean 0 and variance 1; both
    give dense output. "maxabs" divides by the largest magnitude, so sparse input stays sparse.
    """

    method: Annotated[Literal["standard", "minmax", "maxabs"], "The scaling."] = "standard"

    columns_: np.ndarray = saved(
        "columns", "Those with a spread: very wide data has few.", shape=("kept",), kinds="i"
    )
    centre_: np.ndarray = saved("centre", "One for each of those.", shape=("kept",))
    spread_: np.ndarray = saved("spread", "One for each of those.", shape=("kept",))

    def fit(self, X: Matrix, y: object = None) -> Self:
        self._check_parameters()
        X = check_features(self, X, reset=True)
        if issparse(X):
            columns, indices = np.unique(X.indices, return_inverse=True)
            parts = (X.data.astype(np.float64), indices, X.indptr)
            X = sp.csr_matrix(parts, shape=(X.shape[0], len(columns)))
        else:
            columns = np.arange(X.shape[1])
        low, high = _range(X)
        if self.method == "maxabs":
            centre, spread = np.zeros(len(columns)), np.maximum(-low, high)
        elif self.method == "minmax":
            centre, spread = low / 2 + high / 2, high / 2 - low / 2
        else:
            self._check_room(X.shape[0], np.float32)
            centre, spread = _mean_and_deviation(X, low, high)
        varies = spread > 1e-15 * np.maximum(abs(low), abs(high))  # beyond the values' rounding
        self.columns_ = columns[varies].astype(np.int64)
        self.centre_, self.spread_ = centre[varies], spread[varies]
        return self

    def transform(self, X: Matrix) -> Matrix:
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        dtype = np.result_type(X.dtype, np.float32)  # float32 for bytes and short integers too
        if issparse(X) and self.method == "maxabs":
            place = np.searchsorted(self.columns_, X.indices)
            known = np.append(self.columns_, -1)[place] == X.indices
            data = (known * X.data / np.append(self.spread_, 1.0)[place]).astype(dtype)
            return type(X)((data, X.indices.copy(), X.indptr.copy()), shape=X.shape)
        self._check_room(X.shape[0], dtype)
        centre, spread = np.zeros(X.shape[1]), np.full(X.shape[1], np.inf)
        centre[self.columns_], spread[self.columns_] = self.centre_, self.spread_
        scaled = np.empty(X.shape, dtype)
        for rows in _tiles(X):
            scaled[rows] = (_dense(X[rows]) - centre) / spread
        return scaled

    def _check_room(self, n_rows: int, dtype: DTypeLike) -> None:
        size = (n_rows * np.dtype(dtype).itemsize + 32) * self.n_features_in_
        require_memory(
            2 * size,  # a model copies it
            f"{self.method} scaling makes the data dense, and for {n_rows:,} rows of "
            f"{self.n_features_in_:,} features that",
            'Use `scale="maxabs"`, which keeps sparse data sparse',
        )

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        super()._import_state(state)
        fence = np.concatenate([[-1], self.columns_, [self.n_features_in_]])
        state.require((fence[:-1] < fence[1:]).all(), "the scaled columns are not valid")
        state.require((self.spread_ > 0).all(), "a column's spread is not positive")


def _range(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    if issparse(X):
        X = X.tocsc()
    return _dense(X.min(axis=0)).ravel(), _dense(X.max(axis=0)).ravel()


def _mean_and_deviation(
    X: Matrix, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In units of each column's range, so that neither an offset nor 1e200 spoils the squares."""
    unit = np.where(high > low, high - low, 1.0)
    tiles, n_rows = _tiles(X), X.shape[0]
    mean = sum(((_dense(X[rows]) - low) / unit).sum(axis=0) for rows in tiles) / n_rows
    squares = sum((((_dense(X[rows]) - low) / unit - mean) ** 2).sum(axis=0) for rows in tiles)
    return low + unit * mean, unit * np.sqrt(squares / n_rows)


def _tiles(X: Matrix) -> list[slice]:
    return spans(X.shape[0], max(1, _TILE_VALUES // max(1, X.shape[1])))


def _dense(X: Matrix) -> np.ndarray:
    return np.asarray(to_dense(X), dtype=np.float64)
