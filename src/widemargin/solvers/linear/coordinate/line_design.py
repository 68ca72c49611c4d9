"""The feature matrix with a last column of ones, for solvers that visit one line at a time.

Weights are (K, d + 1), with the intercept last; scores and dual points are (K, n). Solvers that
multiply whole tiles by BLAS use design.py instead.
"""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import issparse
from widemargin.solvers.linear.coordinate.lines import SUMS, Lines, add, dot, position
from widemargin.solvers.linear.problem import Intercept, LinearProblem

_TASK_PRODUCTS = 1 << 21  # enough to be worth a thread
_SLICE_PRODUCTS = 1 << 26  # few enough for Ctrl-C to be prompt
_FAR = 100  # a column this many times its range from zero is moved to the origin


@dataclass(frozen=True)
class LineDesign:
    """`X - offsets`, then a column of `ones`: 1, or 0 where there is no intercept.

    Rows leave that column implicit. Columns are a copy, and hold it as their last line.
    """

    lines: Lines
    by_rows: bool
    shape: tuple[int, int]
    ones: float
    offsets: np.ndarray
    entries: int
    threads: int = 1

    @classmethod
    def of_rows(cls, problem: LinearProblem, threads: int) -> "LineDesign":
        """Shares the input's memory, unless its type, layout or offsets need a copy."""
        X, offsets = problem.X, _offsets(problem)
        n, d = X.shape
        values = np.array(
            X.data if issparse(X) else X,
            _storage(X.dtype),
            order="C",
            copy=bool(offsets.any()) or None,
        )
        if offsets.any() and issparse(X):
            for part in spans(len(values), _TASK_PRODUCTS):
                values[part] -= offsets[X.indices[part]]
        elif offsets.any():
            values -= offsets
        bounds = X.indptr if issparse(X) else np.arange(n + 1) * d
        lines = _lines(values, X.indices if issparse(X) else None, bounds)
        ones = float(problem.intercept is not Intercept.NONE)
        return cls(lines, True, (n, d + 1), ones, offsets, lines.entries() + n, threads)

    @classmethod
    def of_columns(cls, problem: LinearProblem, threads: int) -> "LineDesign":
        X, offsets = problem.X, _offsets(problem)
        n, d = X.shape
        ones = problem.intercept is not Intercept.NONE
        if issparse(X):
            values = np.full(X.nnz + n, ones, _storage(X.dtype))
            indices = np.empty(len(values), np.uint32 if n < 2**32 else np.uint64)
            indices[X.nnz :] = np.arange(n)
            bounds = np.zeros(d + 2, np.int64)
            _transpose(_lines(np.asarray(X.data, values.dtype), X.indices, X.indptr), values,
                       indices, bounds)  # fmt: skip
            bounds[-1] = len(values)
        else:
            values = np.full((d + 1, n), ones, _storage(X.dtype))
            for rows in spans(n, 256):
                values[:d, rows] = X[rows].T
            values, indices, bounds = values.ravel(), None, np.arange(d + 2) * n
        for column in np.flatnonzero(offsets):
            values[bounds[column] : bounds[column + 1]] -= offsets[column]
        lines = _lines(values, indices, bounds)
        return cls(lines, False, (n, d + 1), float(ones), offsets, len(values), threads)

    def with_rows(self, rows: np.ndarray) -> "LineDesign":
        """Some rows of a design that is held by rows. No values are copied."""
        lines = self.lines.chosen(rows)
        shape = (len(rows), self.shape[1])
        return replace(self, lines=lines, shape=shape, entries=lines.entries() + len(rows))

    def with_columns(self, columns: np.ndarray) -> "LineDesign":
        """Some columns of a design that is held by columns. No values are copied."""
        lines = self.lines.chosen(columns)
        shape = (self.shape[0], len(columns))
        return replace(self, lines=lines, shape=shape, entries=lines.entries())

    def scores(self, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        """`weights X'`, or the same with the entries of X squared."""
        if not self.by_rows:
            return self._combinations(weights, self.shape[0], squared)
        return self._products(weights, squared) + self.ones * weights[:, -1:]

    def correlations(self, duals: np.ndarray, squared: bool = False) -> np.ndarray:
        """`duals X`, or the same with the entries of X squared."""
        if not self.by_rows:
            return self._products(duals, squared)
        result = self._combinations(duals, self.shape[1], squared)
        result[:, -1] = self.ones * duals.sum(axis=1)
        return result

    def squared_norms(self) -> np.ndarray:
        """Of the rows, without the column of ones."""
        weights = np.ones((1, self.shape[1]))
        weights[0, -1] = 0
        return self.scores(weights, squared=True)[0]

    def tile(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A dense float64 block. Both index arrays are increasing."""
        which, along = (rows, columns) if self.by_rows else (columns, rows)
        slots = np.full(along[-1] + 1 - along[0], -1)
        slots[along - along[0]] = np.arange(len(along))
        block = np.zeros((len(which), len(along)))
        _fill(self.lines.chosen(which), int(along[0]), slots, block)
        if self.by_rows and columns[-1] == self.shape[1] - 1:
            block[:, -1] = self.ones
        return block if self.by_rows else block.T

    def _products(self, vectors: np.ndarray, squared: bool) -> np.ndarray:
        vectors = np.ascontiguousarray(vectors)
        result = np.empty((len(vectors), len(self.lines.starts)))
        groups = self._output_groups(len(vectors), 1)
        tasks = [(g, part) for g in groups for part in self._parts(groups, _TASK_PRODUCTS)]

        def run(task: tuple[slice, slice]) -> None:
            group, part = task
            _dot_lines(self.lines, part.start, part.stop, vectors[group], squared, result[group])

        parallel_map(run, tasks, self._threads_for(len(vectors)))
        return result

    def _combinations(self, factors: np.ndarray, size: int, squared: bool) -> np.ndarray:
        factors = np.ascontiguousarray(factors)
        result = np.zeros((len(factors), size))
        threads = self._threads_for(len(factors))
        groups = self._output_groups(len(factors), threads)

        def run(task: tuple[slice, slice]) -> None:
            group, part = task
            _add_lines(self.lines, part.start, part.stop, factors[group], squared, result[group])

        for part in self._parts(groups, _SLICE_PRODUCTS):
            parallel_map(run, [(group, part) for group in groups], threads)
        return result

    def _output_groups(self, outputs: int, at_least: int) -> list[slice]:
        """Outputs share a pass over the lines while their vectors fit in cache together."""
        size = self.shape[self.by_rows]
        return spans(outputs, max(1, min(-(-outputs // at_least), (1 << 15) // size)))

    def _parts(self, groups: list[slice], products: int) -> list[slice]:
        count = len(self.lines.starts)
        return spans(count, max(1, count * products // max(1, self.entries * groups[0].stop)))

    def _threads_for(self, outputs: int) -> int:
        return self.threads if self.entries * outputs > _TASK_PRODUCTS else 1


def _storage(dtype: np.dtype) -> np.dtype:
    """The nearest type that compiled loops can read."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def _lines(values: np.ndarray, indices: np.ndarray | None, bounds: np.ndarray) -> Lines:
    """Unsigned indices need no test for wrapping; read-only views compile once for all input."""
    values = np.ascontiguousarray(values).reshape(-1).view()
    values.flags.writeable = False
    if indices is not None:
        indices = np.ascontiguousarray(indices).view(f"u{indices.itemsize}")
        indices.flags.writeable = False
    bounds = bounds.astype(np.uint64)
    return Lines(values, indices, bounds[:-1], bounds[1:])


def _offsets(problem: LinearProblem) -> np.ndarray:
    """What a free intercept lets us subtract from columns that lie far from the origin.

    Numbers within a factor of two have an exact difference, so the problem stays the same.
    """
    X = problem.X
    offsets = np.zeros(X.shape[1], _storage(X.dtype))
    if problem.intercept is not Intercept.FREE:
        return offsets
    columns = np.arange(X.shape[1])
    if issparse(X):  # a column without zeros is in the shortest row too
        columns = X[[np.argmin(np.diff(X.indptr))]].indices
        X = X[:, columns].toarray()
    low, high = X.min(axis=0).astype(np.float64), X.max(axis=0).astype(np.float64)
    far = (high / 2 - low / 2 < np.abs(low) / (2 * _FAR)) & (np.abs(low) > 1)
    offsets[columns[far]] = X.min(axis=0)[far] if far.any() else 0
    return offsets


@jit(fastmath=SUMS)
def _dot_lines(
    lines: Lines, first: int, last: int, vectors: np.ndarray, squared: bool, out: np.ndarray
) -> None:
    for line in range(first, last):
        for k in range(len(vectors)):
            if not squared:
                out[k, line] = dot(lines, line, vectors[k])
                continue
            start, total = lines.starts[line], 0.0
            for entry in range(start, lines.stops[line]):
                value = np.float64(lines.values[entry])
                total += value * value * vectors[k, position(lines.indices, start, entry)]
            out[k, line] = total


@jit(fastmath=SUMS)
def _add_lines(
    lines: Lines, first: int, last: int, factors: np.ndarray, squared: bool, out: np.ndarray
) -> None:
    for line in range(first, last):
        for k in range(len(factors)):
            factor, start = factors[k, line], lines.starts[line]
            if factor == 0:
                continue
            if not squared:
                add(lines, line, factor, out[k])
                continue
            for entry in range(start, lines.stops[line]):
                value = np.float64(lines.values[entry])
                out[k, position(lines.indices, start, entry)] += factor * value * value


@jit
def _fill(lines: Lines, first: int, slots: np.ndarray, block: np.ndarray) -> None:
    """Copy each entry at position p into column `slots[p - first]`, unless that is negative."""
    for line in range(len(block)):
        start = np.int64(lines.starts[line])
        stop = np.int64(lines.stops[line])
        low, high = start, stop
        while low < high:
            middle = (low + high) // 2
            if np.int64(position(lines.indices, start, middle)) < first:
                low = middle + 1
            else:
                high = middle
        for entry in range(low, stop):
            place = np.int64(position(lines.indices, start, entry)) - first
            if place >= len(slots):
                break
            if slots[place] >= 0:
                block[line, slots[place]] = lines.values[entry]


@jit
def _transpose(rows: Lines, values: np.ndarray, indices: np.ndarray, bounds: np.ndarray) -> None:
    """A counting sort by column. `bounds` comes as d + 2 zeros; the caller sets the last."""
    for row in range(len(rows.starts)):
        for entry in range(rows.starts[row], rows.stops[row]):
            bounds[np.int64(rows.indices[entry]) + 2] += 1
    for place in range(2, len(bounds)):
        bounds[place] += bounds[place - 1]
    for row in range(len(rows.starts)):
        for entry in range(rows.starts[row], rows.stops[row]):
            column = np.int64(rows.indices[entry]) + 1
            values[bounds[column]], indices[bounds[column]] = rows.values[entry], row
            bounds[column] += 1
