"""The sample of rows that `landmarks.draw_landmarks` would draw, from rows that are in shards.

Each row of some weight gets the next number of one random stream, and the least waits win. A shard
is told where in the stream it starts, so the sample does not depend on how the rows are cut.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.sharded.sources import Shard, Source

_SKIPPED_AT_ONCE = 1 << 20


class Sample(NamedTuple):
    """`positions` are among all rows, and rise. `weights` includes the class weights."""

    positions: np.ndarray
    X: Matrix
    y: np.ndarray
    weights: np.ndarray


class ClassWeights(NamedTuple):
    """`classes` is None in regression."""

    classes: np.ndarray | None
    factors: np.ndarray

    def of(self, shard: Shard) -> np.ndarray:
        weights = np.ones(len(shard.y)) if shard.weights is None else shard.weights
        if self.classes is None:
            return weights
        return weights * self.factors[np.searchsorted(self.classes, shard.y)]


@dataclass(frozen=True)
class _Leaders:
    """The `count` least waits so far."""

    count: int
    waits: np.ndarray
    positions: np.ndarray

    def __add__(self, other: "_Leaders") -> "_Leaders":
        waits = np.concatenate([self.waits, other.waits])
        return _least(self.count, waits, np.concatenate([self.positions, other.positions]))


def draw(
    source: Source, rows: dict[int, int], weighing: ClassWeights, count: int, seed: int
) -> Sample:
    """Three rounds, of which only the last sends rows. `rows` has each shard's number of them."""
    random, first, starts = np.random.default_rng(seed), 0, {}
    for number, weighted in sorted(source.total(functools.partial(_count, weighing))):
        starts[number] = first, random.bit_generator.state
        first += rows[number]
        for span in spans(weighted, _SKIPPED_AT_ONCE):
            random.exponential(size=span.stop - span.start)
    leaders = source.total(functools.partial(_race, weighing, starts, count))
    positions, firsts = np.sort(leaders.positions), {n: start[0] for n, start in starts.items()}
    found = source.total(functools.partial(_take, weighing, firsts, positions))
    _, X, y, weights = zip(*sorted(found, key=lambda part: part[0]), strict=True)
    return Sample(positions, _stacked(X), np.concatenate(y), np.concatenate(weights))


def _stacked(parts: tuple[Matrix, ...]) -> Matrix:
    if not any(map(sp.issparse, parts)):
        return np.concatenate(parts)
    X = sp.vstack([sp.csr_matrix(part) for part in parts], "csr")
    X.sum_duplicates()
    return X


def _count(weighing: ClassWeights, shard: Shard) -> list[tuple[int, int]]:
    return [(shard.number, int(np.count_nonzero(weighing.of(shard))))]


def _race(weighing: ClassWeights, starts: dict[int, Any], count: int, shard: Shard) -> _Leaders:
    random, weights = np.random.default_rng(0), weighing.of(shard)
    first, random.bit_generator.state = starts[shard.number]
    rows = np.flatnonzero(weights)
    waits = np.log(random.exponential(size=len(rows))) - np.log(weights[rows])
    return _least(count, waits, first + rows)


def _least(count: int, waits: np.ndarray, positions: np.ndarray) -> _Leaders:
    kept = np.argpartition(waits, count)[:count] if count < len(waits) else slice(None)
    return _Leaders(count, waits[kept], positions[kept])


def _take(
    weighing: ClassWeights, firsts: dict[int, int], positions: np.ndarray, shard: Shard
) -> list[tuple[int, Any, np.ndarray, np.ndarray]]:
    rows = positions - firsts[shard.number]
    rows = rows[(rows >= 0) & (rows < len(shard.y))]
    return [(shard.number, shard.X[rows], shard.y[rows], weighing.of(shard)[rows])]
