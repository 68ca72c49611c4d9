"""Where shards are, and how a sum over them is taken: here on threads, or on Dask's workers.

A task is a pure function of one shard, and its results are joined by `+`. Nothing is kept between
rounds but the rows, so a lost worker costs only the time to make its partitions again.
"""

import functools
import operator
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime import cluster
from widemargin.runtime.disk import DiskArray, release_pages
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix, issparse

_SHARD_VALUES = 1 << 20
_SHARD_ROWS = 2048, 1 << 16
_SHARDS_IN_A_RUN = 4  # summed by one thread
_FAN_IN = 8


class Shard(NamedTuple):
    """Consecutive rows. `number` is their place among the shards, and `weights` may be None."""

    number: int
    X: Any
    y: Any
    weights: Any


Task = Callable[[Shard], Any]


class Source(ABC):
    @abstractmethod
    def total(self, task: Task) -> Any:
        """One round: the sum of the task's results over the shards that have rows, or None."""


class Local(Source):
    """Shards that are loaded one at a time on each thread. The order of the sum is fixed."""

    def __init__(self, load: Callable[[int], Shard], count: int, threads: int) -> None:
        self._load, self._count, self._threads = load, count, threads

    def total(self, task: Task) -> Any:
        @np.errstate(all="ignore")  # an overflow shows in the result, where it is dealt with
        def of_shard(place: int) -> Any:
            shard = self._load(place)
            result = task(shard) if shard.X.shape[0] else None
            for part in shard[1:]:
                release_pages(part)
            return result

        def of_run(run: slice) -> Any:
            return functools.reduce(_plus, map(of_shard, range(run.start, run.stop)))

        runs, total = spans(self._count, min(_SHARDS_IN_A_RUN, 1 + self._count // 16)), None
        with single_threaded_blas():
            for wave in spans(len(runs), self._threads):
                sums = parallel_map(of_run, runs[wave], self._threads)
                total = functools.reduce(_plus, sums, total)
        return total


class OnCluster(Source):
    """Partitions that stay on the workers. A round is one task for each worker."""

    def __init__(self, client: Any, partitions: Sequence[Any]) -> None:
        self._client, self._futures = client, client.compute(list(partitions))
        self._workers: dict[str, int] = {}
        self._held: dict[str, list[Any]] = {}

    def total(self, task: Task) -> Any:
        client = self._client
        if (workers := cluster.worker_threads(client)) != self._workers:
            self._workers, self._held = workers, self._by_worker()
        sums = [
            # The worker is only a preference: a task that is tied to a dead one would hang.
            client.submit(
                _on_worker,
                task,
                workers.get(address, 1),
                *held,
                workers=[address] if address else None,
                allow_other_workers=bool(address),
                pure=False,
            )
            for address, held in self._held.items()
        ]
        while len(sums) > 1:
            groups = spans(len(sums), _FAN_IN)
            sums = [client.submit(_joined, *sums[group], pure=False) for group in groups]
        return next(cluster.as_finished(client, sums))

    def _by_worker(self) -> dict[str, list[Any]]:
        with self._client.as_current():
            sys.modules["distributed"].wait(self._futures)
        places, held = self._client.who_has(self._futures), defaultdict(list)
        for future in self._futures:
            held[min(places.get(future.key, ()), default="")].append(future)
        return held


def shard_spans(X: Matrix) -> list[slice]:
    """The rows of each shard of a mapped array or a `DiskArray`."""
    if isinstance(X, DiskArray):
        return [slice(*pair) for pair in zip(X.bounds, X.bounds[1:], strict=False)]
    return spans(len(X), int(np.clip(_SHARD_VALUES // max(X.shape[1], 1), *_SHARD_ROWS)))


def sliced(X: Matrix, y: Matrix, weights: Matrix | None, threads: int) -> Source:
    """Of anything whose slices are arrays."""
    rows = shard_spans(X)

    def load(number: int) -> Shard:
        own = rows[number]
        return as_shard(number, X[own], y[own], None if weights is None else weights[own])

    return Local(load, len(rows), threads)


def partitioned(partitions: Sequence[Any], threads: int) -> Source:
    """Of delayed shards. Without a cluster, each is computed again whenever it is needed."""
    if (client := cluster.current_client()) is not None:
        return OnCluster(client, partitions)
    return Local(lambda n: partitions[n].compute(scheduler="sync"), len(partitions), threads)


def as_shard(number: int, X: Matrix, y: Matrix, weights: Matrix | None) -> Shard:
    if issparse(X):
        X = sp.csr_matrix(X)
    elif (X := np.asarray(X)).dtype.kind not in "biuf":
        X = X.astype(np.float64)
    weights = None if weights is None else np.asarray(weights, np.float64)
    return Shard(number, X, np.asarray(y), weights)


def _on_worker(task: Task, threads: int, *shards: Shard) -> Any:
    return Local(shards.__getitem__, len(shards), threads).total(task)


def _joined(*sums: Any) -> Any:
    return functools.reduce(_plus, sums)


def _plus(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else operator.add(first, second)
