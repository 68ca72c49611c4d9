"""What the maps share: scikit-learn's protocol, and filling a result by tiles on the pool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.operands import has_few_digits
from widemargin.protocol import shared
from widemargin.protocol.bases import TransformerMixin
from widemargin.protocol.estimator import KeepsMeans, declared
from widemargin.protocol.inputs import check_features
from widemargin.protocol.state import SavedState
from widemargin.protocol.types import ArrayLike
from widemargin.runtime import memory
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, Sparse

TILE_VALUES = 1 << 17  # of a result; a tile stays in the second-level cache


@declared
class FeatureMap(TransformerMixin, KeepsMeans, ABC):
    """A subclass gives `_transform` and `_names`; if it learns, also `_fit` and its fields."""

    _: KW_ONLY
    n_jobs: shared.NJobs = None

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters, and learn what the map needs from X. y is ignored."""
        with self._checked_fit():
            self._fit(self._checked(X, reset=True))
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """The features of each row: float32 if X is, and float64 otherwise."""
        check_is_fitted(self)
        self._check_parameters()  # they may have been set since, and compiled loops trust them
        return self._transform(self._checked(X, reset=False))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """A name for each column of the result."""
        check_is_fitted(self)
        inputs = np.empty(0, object)
        if "n_features_in_" in vars(self):  # a kernel function may take objects instead
            inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(list(self._names(inputs)), object)

    @abstractmethod
    def _transform(self, X: Matrix) -> Matrix: ...

    @abstractmethod
    def _names(self, inputs: np.ndarray) -> Iterable[str]: ...

    def _checked(self, X: ArrayLike, *, reset: bool) -> Matrix:
        return check_features(self, X, reset=reset)

    def _fit(self, X: Matrix) -> None:
        return

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._check_parameters()

    def _numbered(self, count: int) -> list[str]:
        return [f"{type(self).__name__.lower()}{index}" for index in range(count)]

    def _filled(
        self, X: Matrix, width: int, fill: Callable[..., None], least_rows: int = 1
    ) -> np.ndarray:
        """A dense result, of which `fill(rows, out)` writes each tile."""
        out = new_array((X.shape[0], width), result_type(X))

        def tile(rows: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                fill(X[rows], out[rows])
            if not np.isfinite(out[rows]).all():
                raise self._overflow(rows.start + np.isfinite(out[rows]).all(axis=1).argmin(), out)

        size = max(least_rows, TILE_VALUES // max(width, X.shape[1]))
        self._run(tile, spans(len(out), size))
        return out

    def _run(self, task: Callable[[slice], None], tiles: list[slice]) -> None:
        with single_threaded_blas():
            parallel_map(task, tiles, self._threads)

    def _overflow(self, row: int | np.integer, out: np.ndarray) -> InputError:
        return InputError(
            f"Row {row} (counting from 0) is so large that {type(self).__name__} overflows "
            f"{out.dtype}. Scale the features first."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def result_type(X: Matrix) -> np.dtype:
    return np.dtype(np.float32 if hasattr(X, "dtype") and has_few_digits(X) else np.float64)


def new_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.empty`, unless filling it would exhaust the memory."""
    return memory.new_array(shape, dtype, "Make fewer features, or pass fewer rows at a time")


def plain(X: Matrix, dtype: DTypeLike) -> np.ndarray:
    """Dense, contiguous and read-only, so that a loop compiles once for each float type."""
    values = np.require(to_dense(X), dtype, ["C", "A", "E"]).view()
    values.flags.writeable = False
    return values


def sparse_like(
    X: Sparse, values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int
) -> Matrix:
    """A CSR result of the caller's own class, with 32-bit indices if those are enough."""
    index_type = np.int32 if max(width, len(values)) < 2**31 else np.int64
    parts = (values, columns.astype(index_type, copy=False), starts.astype(index_type))
    return type(X)(parts, shape=(X.shape[0], width))
