"""Input that is not in memory: telling it from an array, and predicting on it piece by piece."""

import functools
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol.abilities import is_frame
from widemargin.runtime.cluster import is_dask
from widemargin.runtime.disk import DiskArray, release_pages, shared_map
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory
from widemargin.solvers.sharded.sources import Source, as_shard, partitioned, shard_spans, sliced

Method = TypeVar("Method", bound=Callable[..., Any])

LARGE_MAP = 1 << 28  # bytes; a smaller memory map is an array like any other


def is_elsewhere(X: Any) -> bool:
    """Whether X cannot be taken as an array."""
    return isinstance(X, DiskArray) or is_dask(X)


def is_large_map(X: Any) -> bool:
    if shared_map(X) is None or X.ndim != 2:
        return False
    return bool(X.nbytes > min(LARGE_MAP, available_memory() // 4))


def source_of(X: Any, y: Any, weights: Any, threads: int) -> Source:
    """The shards of X, each with its rows of y and of the weights."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if len(X.shape) != 2:
        raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
    if np.isscalar(weights):
        raise InputError("With shards, sample_weight needs a number for each row.")
    if is_dask(X):
        return partitioned(_delayed_shards(X, y, weights), threads)
    y, weights = (_sliceable(len(X), *pair) for pair in (("y", y), ("sample_weight", weights)))
    return sliced(X, y, weights, threads)


def like(X: Any, rows: Any) -> Any:
    """Rows of X's width, under its column names if it has any."""
    return type(X._meta)(rows, columns=X.columns) if is_frame(X) else rows


def by_partition(method: Method) -> Method:
    """For a method that answers row by row. Dask input gets a lazy answer of the same kind."""
    # By its full name, or a subclass that extends the method would have its part done twice.
    name = f"{method.__module__}:{method.__qualname__}"

    @functools.wraps(method)
    def answer(self: BaseEstimator, X: Any, *more: Any, **named: Any) -> Any:
        if (type(X) is np.ndarray and X.base is None) or not (is_elsewhere(X) or is_large_map(X)):
            return method(self, X, *more, **named)
        check_is_fitted(self)
        if len(X.shape) != 2:
            raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
        one = functools.partial(_answer, self, name, more, named)
        if is_dask(X):
            return _lazily(one, X)
        return np.concatenate([one(X[rows]) for rows in shard_spans(X)])

    return answer  # type: ignore[return-value]


def _answer(model: BaseEstimator, name: str, more: Any, named: Any, X: Any) -> np.ndarray:
    rows = X if shared_map(X) is None else np.array(X)
    found = pkgutil.resolve_name(name)(model, rows, *more, **named)
    release_pages(X)
    return found


def _lazily(one: Callable[[Any], np.ndarray], X: Any) -> Any:
    empty = one(like(X, np.ones((1, X.shape[1]))))[:0]  # which also checks the columns now
    task = sys.modules["dask"].delayed(functools.partial(_of_partition, one, empty), pure=False)
    if is_frame(X):
        parts = [task(part) for part in X.to_delayed()]
        meta, frames = _of_partition(one, empty, X._meta), sys.modules["dask.dataframe"]
        return frames.from_delayed(parts, meta, X.divisions, verify_meta=False)
    arrays = sys.modules["dask.array"]
    blocks = [
        arrays.from_delayed(task(part), (rows, *empty.shape[1:]), meta=empty)
        for part, rows in zip(_partitions(X), X.chunks[0], strict=True)
    ]
    return arrays.concatenate(blocks)


def _of_partition(one: Callable[[Any], np.ndarray], empty: np.ndarray, X: Any) -> Any:
    found = one(X) if X.shape[0] else empty
    if not is_frame(X):
        return found
    pandas = sys.modules["pandas"]
    return (pandas.Series if found.ndim == 1 else pandas.DataFrame)(found, index=X.index)


def _sliceable(count: int, name: str, values: Any) -> Any:
    if values is None:
        return None
    values = values if isinstance(values, DiskArray) else np.asarray(values)
    if not values.shape or len(values) != count:
        raise InputError(f"X has {count:,} rows, but {name} has shape {values.shape}.")
    return values


def _delayed_shards(X: Any, y: Any, weights: Any) -> list[Any]:
    import dask

    parts = _partitions(X)
    beside = [_aligned(X, len(parts), *pair) for pair in (("y", y), ("sample_weight", weights))]
    shard = dask.delayed(as_shard, pure=False)
    return [shard(n, *own) for n, own in enumerate(zip(parts, *beside, strict=True))]


def _aligned(X: Any, count: int, name: str, values: Any) -> list[Any]:
    """The values in X's partitions. Two collections of unknown lengths are taken to match."""
    import dask.array

    if values is None:
        return [None] * count
    is_unknown = is_dask(values) and not (_has_lengths(X) and _has_lengths(values))
    if is_unknown and len(parts := _partitions(values)) == count:
        return parts
    lengths = _with_lengths(X).chunks[0]
    values = _with_lengths(values) if is_dask(values) else np.asarray(values)
    if values.shape[:1] != (sum(lengths),):
        raise InputError(f"X has {sum(lengths):,} rows, but {name} has shape {values.shape}.")
    chunks = lengths, *values.shape[1:]
    if is_dask(values):
        return _partitions(values.rechunk(chunks))
    return _partitions(dask.array.from_array(values, chunks, name=False))


def _has_lengths(collection: Any) -> bool:
    return _is_array(collection) and not np.isnan(collection.shape[0])


def _with_lengths(collection: Any) -> Any:
    if not _is_array(collection):
        return collection.to_dask_array(lengths=True)
    return collection if _has_lengths(collection) else collection.copy().compute_chunk_sizes()


def _partitions(collection: Any) -> list[Any]:
    """Delayed blocks of whole rows. Unfused, so that X and y share the work that they come from."""
    if _is_array(collection) and collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    parts = collection.to_delayed(optimize_graph=False)
    return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)


def _is_array(collection: object) -> bool:
    """Of Dask's, and not a frame."""
    return hasattr(collection, "chunks")
