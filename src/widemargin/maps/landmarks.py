"""Landmarks: how they are chosen, and how rows are compared with them, tile by tile."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from sklearn.utils import check_random_state

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator, Points, row_count
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.operands import as_matrix
from widemargin.maps.base import new_array, result_type
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.parameters import Bounds, check_choice
from widemargin.protocol.types import ArrayLike, Samples, Seed
from widemargin.runtime import blas_buffers
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.mixture.seeding import move_to_means

Choice = Annotated[
    Literal["random", "kmeans"] | ArrayLike,
    "'random' for rows of X, 'kmeans' for cluster centres, or the points themselves.",
]
Count = Annotated[int, Bounds(at_least=1), "How many points to choose, and so features to make."]

_TILE_ROWS = 256
_TILE_VALUES = 1 << 16
_ROWS_PER_CLUSTER = 20
_LEAST_SAMPLE = 5000
_SPREAD_SEEDS_UP_TO = 128  # clusters; beyond, k-means++ costs more than all the rounds


def choose_landmarks(
    name: str, choice: Choice, X: Any, count: int, random_state: Seed, threads: int
) -> tuple[Samples, np.ndarray | None]:
    """The landmarks and, if they are rows of X, their positions. `name` is the parameter's."""
    is_table = isinstance(X, np.ndarray) or sp.issparse(X)
    is_table = is_table and X.ndim == 2 and X.dtype.kind in "biuf"
    if not isinstance(choice, str):
        return _given(name, choice, X.shape[1] if is_table else None), None
    check_choice(name, choice, ("random", "kmeans"))
    rows, random = row_count(X), check_random_state(random_state)
    if count > rows:
        message = f"n_components is {count}, but X has {rows} rows, so it is cut to that."
        warnings.warn(message, stacklevel=4)
    order = random.permutation(rows)
    if choice == "random" or count >= rows:
        return take_rows(X, order[:count]), order[:count].copy()
    if not is_table:
        raise InputError(f"{name}='kmeans' needs an array of numbers. Use 'random'.")
    sample = X[np.sort(order[: max(_LEAST_SAMPLE, _ROWS_PER_CLUSTER * count)])]
    return _cluster_centres(sample, count, random, threads), None


def _given(name: str, landmarks: Samples, width: int | None) -> Samples:
    if width is None:
        landmarks = landmarks if shape_of(landmarks) else list(landmarks)
        if row_count(landmarks) == 0:
            raise InputError(f"{name} is empty.")
        return landmarks
    try:
        matrix = as_matrix(landmarks)
    except ValueError as error:
        raise InputError(
            f"{name} must be 'random', 'kmeans', or a table of finite numbers with a row for each."
        ) from error
    if matrix.shape[1] != width:
        raise InputError(f"{name} has {matrix.shape[1]} columns, but X has {width}.")
    return matrix.copy()


def _cluster_centres(X: Any, count: int, random: np.random.RandomState, threads: int) -> Matrix:
    """Not by scikit-learn's `KMeans`, whose OpenMP hangs after a fork, and sums in any order."""
    from sklearn.cluster import kmeans_plusplus

    X = X.astype(result_type(X))
    low, high = X.min(), X.max()
    exponent = np.frexp(max(-low, high))[1]  # k-means squares the values, so bring them near 1
    values = X.data if sp.issparse(X) else X
    np.ldexp(values, -exponent, out=values)
    if sp.issparse(X):  # the centres are dense, so leave out the empty columns
        used, columns = np.unique(np.append(X.indices, 0), return_inverse=True)
        width, parts = (
            X.shape[1],
            (values, columns[:-1].astype(np.int32), X.indptr.astype(np.int32)),
        )
        X = type(X)(parts, shape=(X.shape[0], len(used)))
        new_array((3 * count, len(used)), X.dtype)
    origin = 0 if sp.issparse(X) else X.mean(axis=0)  # distances cancel far from it
    X = X if sp.issparse(X) else np.subtract(X, origin, out=X)
    blas_buffers.warm_up(threads)
    with single_threaded_blas():
        if count <= _SPREAD_SEEDS_UP_TO:
            centres = kmeans_plusplus(X, count, random_state=random)[0]
        else:
            centres = to_dense(X[_distinct_first(X, random.permutation(X.shape[0]))[:count]])
        move_to_means(X, np.ones(X.shape[0]), centres, threads)
    # Rounding must not make a bin negative.
    centres = np.ldexp(centres + origin, exponent).clip(low, high)
    if not sp.issparse(X):
        return centres
    centres = sp.csr_array(centres)
    return type(X)((centres.data, used[centres.indices], centres.indptr), shape=(count, width))


class Comparison:
    """k(X, landmarks) @ mixing, without the whole block. For `Precomputed`, give positions."""

    def __init__(
        self, kernel: Kernel, landmarks: Samples, mixing: np.ndarray | None = None
    ) -> None:
        self._kernel, self._landmarks, self._mixing = kernel, landmarks, mixing
        self._prepared: dict[np.dtype, tuple[Evaluator, Points, np.ndarray | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Comparison, (self._kernel, self._landmarks, self._mixing)

    def prepared(self, dtype: DTypeLike) -> tuple[Evaluator, Points, np.ndarray | None]:
        if (dtype := np.dtype(dtype)) not in self._prepared:
            evaluator = self._kernel.bind(self._landmarks, dtype)
            if isinstance(self._kernel, Precomputed):
                points = evaluator.points(None, np.asarray(self._landmarks))
            else:
                points = evaluator.points(self._landmarks)
            with np.errstate(over="ignore"):
                mixing = None if self._mixing is None else self._mixing.astype(dtype, copy=False)
            self._prepared[dtype] = evaluator, points, mixing
        return self._prepared[dtype]

    def features(
        self,
        X: Samples,
        dtype: DTypeLike,
        threads: int,
        overflow: Callable[[Any, np.ndarray], Exception],
    ) -> np.ndarray:
        """Computed in `dtype`, except for rows that overflow it."""
        evaluator, points, _ = self.prepared(dtype)
        out = new_array((row_count(X), len(points)), result_type(X))

        def fill(rows: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                out[rows] = self.tile(X, rows, dtype)
                if np.isfinite(out[rows]).all():
                    return
                lost = rows.start + np.flatnonzero(~np.isfinite(out[rows]).all(axis=1))
                out[lost] = self.tile(X, lost, np.float64)
            if not (finite := np.isfinite(out[lost]).all(axis=1)).all():
                raise overflow(lost[finite.argmin()], out)

        size = min(evaluator.largest_tile, max(_TILE_ROWS, _TILE_VALUES // len(points)))
        if len(out) > size:
            blas_buffers.warm_up(threads)
        tiles.run_tiles(evaluator, fill, spans(len(out), size), threads)
        return out

    def tile(self, X: Samples, rows: Any, dtype: DTypeLike) -> np.ndarray:
        evaluator, points, mixing = self.prepared(dtype)
        block = evaluator.new_block(evaluator.points(X, rows), points)
        return block if mixing is None else block @ mixing


def _distinct_first(X: Matrix, order: np.ndarray) -> np.ndarray:
    """The order, with repeated rows last. Of centres that start equal, all but one stay idle."""
    keys = X @ np.random.default_rng(0).standard_normal(X.shape[1])
    is_repeat = np.ones(len(order), np.bool_)
    is_repeat[np.unique(keys[order], return_index=True)[1]] = False
    return order[np.argsort(is_repeat, kind="stable")]
