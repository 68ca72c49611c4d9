"""The features of many rows as the X of a `LinearProblem`: stored if they fit, made again if not.

A pass over features that are not stored never whitens them. It whitens the weights before it, or
the sum after it, and so costs only the kernel values. Rows that enter a Hessian are made in full.
"""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import DTypeLike

from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Data, Index
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.linear.primal.design import Design, Recomputed, fold, shared_out
from widemargin.solvers.linear.problem import LinearProblem

_TILE_ROWS = 512
_PASS_VALUES = 1 << 21
_SAMPLE_ROWS = 512
_ALWAYS_STORED = 1024  # rows


@dataclass(frozen=True)
class Features(Recomputed):
    """Indexing gives an array if that takes at most `memory` bytes, and otherwise `Features`.

    Attributes:
        rows: Positions in `source`.
        precision: The type in which kernel values are computed and whitened.
        dtype: The type in which features are stored. Once whitened, they lose little in float32.
    """

    basis: Basis
    source: Data
    rows: np.ndarray
    precision: np.dtype
    dtype: np.dtype
    memory: float
    threads: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.basis)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.basis)

    def __getitem__(self, which: Index) -> "np.ndarray | Features":
        part = dataclasses.replace(self, rows=self.rows[which])
        fits = part.size * self.dtype.itemsize <= self.memory or len(part.rows) <= _ALWAYS_STORED
        return part.stored() if fits else part

    def stored(self) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)

        @np.errstate(over="ignore", invalid="ignore")  # the solvers look for infinities
        def fill(tile: slice) -> None:
            out[tile] = self.basis.features(self.source, self.rows[tile], self.precision)

        with single_threaded_blas():
            parallel_map(fill, spans(len(out), _TILE_ROWS), self.threads)
        return out

    def design(self, problem: LinearProblem, threads: int) -> Design:
        return _RecomputedDesign(problem, threads)


class _RecomputedDesign(Design):
    """A sample stands in for the rows where only their centre and scale matter."""

    def __init__(self, problem: LinearProblem, threads: int) -> None:
        X = cast(Features, problem.X)
        sample = X[:: -(-X.shape[0] // _SAMPLE_ROWS)]
        super().__init__(dataclasses.replace(problem, X=sample), threads)
        self.squares *= X.shape[0] / sample.shape[0]
        self._rough = X.precision
        exact = dataclasses.replace(X, precision=self.dtype, dtype=self.dtype, memory=np.inf)
        self._lay_out_rows(exact, problem.targets.shape[1])

    def prepared(self, dtype: DTypeLike) -> Self:
        other = copy.copy(self)
        other.dtype = np.dtype(dtype)
        precision = np.promote_types(dtype, self._rough)
        other._X = dataclasses.replace(self._X, precision=precision, dtype=precision)
        return other

    def subset(self, rows: np.ndarray) -> Self:
        other = copy.copy(self)
        other._lay_out_rows(dataclasses.replace(self._X, rows=self._X.rows[rows]), 1)
        return other

    def scores(self, weights: np.ndarray) -> np.ndarray:
        X, (coef, offsets) = self._X, self.model(weights)
        coef, result = X.basis.coefficients(coef), np.empty((len(weights), self.rows))

        def fill(tile: slice) -> None:
            sums = X.basis.scores(X.source, X.rows[tile], coef, X.precision)
            np.add(sums, offsets[:, None], result[:, tile])

        self._each(fill)
        return result

    def correlate(self, factors: np.ndarray) -> np.ndarray:
        X, used = self._X, np.flatnonzero(factors.any(axis=0))

        def part(tile: slice) -> np.ndarray:
            rows = used[tile]
            return X.basis.kernel_sums(X.source, X.rows[rows], factors[:, rows], X.precision)

        sums = np.zeros((len(factors), self.features))
        if len(used):
            tasks = shared_out(spans(len(used), _TILE_ROWS // 2), len(self._tasks))
            sums = X.basis.whitened(fold(part, tasks, self.threads))
        totals = factors.sum(axis=1, dtype=np.float64)
        if self._shift is not None:
            sums -= np.outer(totals, self._shift)
        return np.column_stack([sums, self._constant * totals])[:, : self.width]

    def _lay_out_rows(self, X: Features, outputs: int) -> None:
        self._X, self.rows, self.stored = X, X.shape[0], X.size
        tiles = spans(self.rows, int(np.clip(_PASS_VALUES // self.features, _TILE_ROWS, 4096)))
        self._tasks = shared_out(tiles, 1 + self.rows // (8 * outputs))
