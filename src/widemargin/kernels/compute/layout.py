"""Dense against sparse, settled once: the form in which a kernel's loops want the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.formulas import RowMap
from widemargin.runtime.memory import require_table
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, Sparse, issparse

_SMALLER = "Use fewer rows, or fewer features"
_SAMPLE_VALUES = 1 << 16
_SPARSE_BELOW = 0.3  # share of non-zero values
_ALWAYS_DENSE_UP_TO = 24  # features
_RENUMBER_ABOVE = 1 << 16  # features
_NO_INDICES = np.empty(0, np.int32)
_NO_STARTS = np.empty(0, np.int64)


class FlatRows(NamedTuple):
    """Rows for the compiled loops: CSR arrays, or flat dense values with no indices.

    `own` is each row's similarity with itself.
    """

    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    own: np.ndarray


@dataclass(frozen=True)
class Layout:
    """Chosen from the bound data, and then applied to all rows alike.

    Attributes:
        width: The number of features that the loops see.
        terms: The mean number of values in a row.
        centre: Subtracted from every row, before rounding to the working type.
        vocabulary: For very wide sparse data, the features in use. All others become one last
            feature, which the bound data lacks.
    """

    sparse: bool
    width: int
    terms: float
    row_map: RowMap | None = None
    centre: Matrix | None = None
    vocabulary: np.ndarray | None = None

    @classmethod
    def choose(
        cls, X: Matrix, centred: bool, may_sparsify: bool, row_map: RowMap | None
    ) -> "Layout":
        sample = sample_rows(X)
        if row_map is not None:
            sample = row_map(sample.astype(np.float64))
        width, is_sparse = sample.shape[1], issparse(sample)
        if width > _ALWAYS_DENSE_UP_TO and (is_sparse or may_sparsify):
            terms = X.size / X.shape[0] if is_sparse else np.count_nonzero(sample) / len(sample)
            if terms < _SPARSE_BELOW * width:
                vocabulary = None
                if is_sparse and issparse(X) and width == X.shape[1] > _RENUMBER_ABOVE:
                    vocabulary = np.unique(X.indices)
                    width = len(vocabulary) + 1
                centre = far_centre(_as_csr(sample)) if centred else None
                return cls(True, width, terms, row_map, centre, vocabulary)
        return cls(False, width, width, row_map, far_centre(to_dense(sample)) if centred else None)

    def rows(self, X: Matrix, dtype: np.dtype, own: Callable[[np.ndarray], np.ndarray]) -> FlatRows:
        """Lay X out. `own` maps values to their own terms. X is shared if it needs no change."""
        with np.errstate(over="ignore", invalid="ignore"):  # callers look for infinities
            rows = self._sparse_rows(X, dtype, own) if self.sparse else self._dense(X, dtype, own)
        for array in rows:  # one type for Numba, whether or not the caller's arrays were writable
            array.flags.writeable = False
        return rows

    def _dense(
        self, X: Matrix, dtype: np.dtype, own: Callable[[np.ndarray], np.ndarray]
    ) -> FlatRows:
        parts = spans(X.shape[0], max(1, 4 * _SAMPLE_VALUES // self.width))
        is_plain = self.centre is None and self.row_map is None and not issparse(X)
        if not (is_plain and X.dtype == dtype and X.flags.c_contiguous):
            require_table(X.shape[0], self.width, np.dtype(dtype).itemsize, _SMALLER)
        if is_plain:
            values = np.require(X, dtype, ["C", "A", "E"])
        else:
            values = np.empty((X.shape[0], self.width), dtype)
            centre = np.zeros(self.width) if self.centre is None else self.centre
            if dtype == X.dtype and (centre.astype(dtype) == centre).all():
                centre = centre.astype(dtype)  # the same result, without a pass through float64
            for part in parts:
                tile = to_dense(X[part])
                if self.row_map is not None:
                    tile = self.row_map(tile.astype(np.float64))
                np.subtract(tile, centre, out=values[part], casting="unsafe")
        owns = np.empty(len(values), dtype)
        for part in parts:
            tile = values[part]
            owns[part] = np.vecdot(tile, tile) if own is np.square else own(tile).sum(axis=1)
        return FlatRows(values.reshape(-1), _NO_INDICES, _NO_STARTS, owns)

    def _sparse_rows(
        self, X: Sparse, dtype: np.dtype, own: Callable[[np.ndarray], np.ndarray]
    ) -> FlatRows:
        X = _as_csr(X)
        if self.row_map is not None:
            X = _as_csr(self.row_map(X if X.dtype == np.float64 else X.astype(dtype)))
        if self.centre is not None:
            X = X - self.centre[np.zeros(X.shape[0], np.intp)]
        values = np.require(X.data[: X.nnz], dtype, ["C", "A", "E"]).view()
        starts = X.indptr.astype(np.int64)
        indices = X.indices[: X.nnz]
        if self.vocabulary is not None:
            places = np.searchsorted(self.vocabulary, indices)
            known = np.append(self.vocabulary, -1)[places] == indices
            indices = np.where(known, places, self.width - 1)
        owns = np.zeros(X.shape[0], dtype)
        filled = starts[:-1] < starts[1:]
        owns[filled] = np.add.reduceat(own(values), starts[:-1][filled])
        return FlatRows(values, np.ascontiguousarray(indices, np.int32).view(), starts, owns)


def sample_rows(X: Matrix) -> Matrix:
    """Evenly spaced rows, enough to judge density and position."""
    count = X.shape[0]
    wanted = max(32, _SAMPLE_VALUES * count / max(X.size, count))
    return X[:: math.ceil(count / wanted)]


def far_centre(sample: Matrix) -> Matrix | None:
    """What to subtract from rows like these, or None where that would gain less than it costs."""
    return _sparse_centre(sample) if issparse(sample) else _dense_centre(sample)


def to_dense(X: Matrix) -> np.ndarray:
    if issparse(X):
        require_table(X.shape[0], X.shape[-1] if X.ndim == 2 else 1, X.dtype.itemsize, _SMALLER)
        return X.toarray()
    return X


def _as_csr(X: Matrix) -> Sparse:
    if issparse(X):
        return sp.csr_array(X)
    rows, columns = np.divmod(np.flatnonzero(X != 0), X.shape[1])
    starts = np.searchsorted(rows, np.arange(len(X) + 1))
    values = X[rows, columns]
    if values.dtype == np.float16:  # SciPy has no such sparse type
        values = values.astype(np.float32)
    return sp.csr_array((values, columns, starts), shape=X.shape)


def _dense_centre(sample: np.ndarray) -> np.ndarray | None:
    """The median, if it lies further from the origin than most rows do from it."""
    sample, half = sample.astype(np.float64), len(sample) // 2
    with np.errstate(over="ignore", invalid="ignore"):
        median = np.partition(sample, half, axis=0)[half].copy()
        sample -= median
        typical = np.partition(np.vecdot(sample, sample), half)[half]
        return median if median @ median > typical else None


def _sparse_centre(sample: Sparse) -> Sparse | None:
    """One sparse row with the means of the far-off features, which have few zeros to lose."""
    features, place = np.unique(sample.indices, return_inverse=True)
    values = sample.data.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = np.bincount(place, values) / sample.shape[0]
        far = mean**2 > 0.8 * np.bincount(place, values**2) / sample.shape[0]
    if not far.any():
        return None
    return sp.csr_array((mean[far], features[far], [0, far.sum()]), shape=(1, sample.shape[1]))
