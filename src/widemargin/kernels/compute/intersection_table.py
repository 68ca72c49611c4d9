"""Sums of intersection kernel values, exactly, in time logarithmic in the number of vectors.

    sum_j c_j sum_f min(x_f, v_jf)  =  sum_f (A_f + x_f B_f)

where A_f sums c_j v_jf over the vectors with v_jf <= x_f, and B_f sums c_j over the others. So each
feature is a piecewise linear function, and one binary search finds the piece (Maji, Berg and Malik,
"Classification using intersection kernel support vector machines is efficient", 2008).

A feature's distinct values cut it into slots. All groups of vectors share that search: a slot
names, for each group, the line (A, B) that holds there. Zeros add nothing, on either side.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.jit import jit
from widemargin.runtime.limits import available_memory
from widemargin.runtime.simd import item
from widemargin.runtime.threads import checkpoint, spans
from widemargin.runtime.types import Arrays, Matrix, issparse

_MEMORY_SHARE = 0.25
_LARGE, _GAIN_FOR_LARGE = 1 << 30, 8  # a table of so many bytes must save this much time
_FEATURES = 64  # dense features that are transposed at a time


class IntersectionTable:
    """The arguments are those of an `Expansion`. Everything is in float64."""

    def __init__(self, vectors: Matrix, coef: np.ndarray, group_sizes: Sequence[int]) -> None:
        entries = sp.coo_array(vectors if issparse(vectors) else np.asarray(vectors, np.float64))
        values, groups = entries.data.astype(np.float64), len(group_sizes)
        self._features, place = _distinct(entries.col, vectors.shape[1])
        order, starts = _grouped(np.argsort(values), place, len(self._features))
        # Each feature has a first slot, from zero to its least value, with a line for each group.
        slots, lines = len(values) + len(self._features), len(values) + groups * len(self._features)
        self._first_slots, self._edges = np.zeros(len(starts), np.int64), np.zeros(slots)
        self._line_of = np.zeros((slots, groups), np.int32)
        self._lines = np.zeros((lines, 2, coef.shape[1]))
        slots, lines = _tabulate(
            values[order], entries.row[order].astype(np.int64), starts,
            np.repeat(np.arange(groups), group_sizes), np.array(coef, np.float64, order="C"),
            (self._first_slots, self._edges, self._line_of, self._lines), np.zeros(lines, np.int32),
        )  # fmt: skip
        if slots < len(self._edges) // 2:  # counts repeat, and leave most of the room unused
            self._edges, self._line_of = self._edges[:slots].copy(), self._line_of[:slots].copy()
            self._lines = self._lines[:lines].copy()

    @staticmethod
    def suits(vectors: Matrix, groups: int, columns: int) -> bool:
        """Whether a search beats a pass over the vectors, and the table is of a bearable size."""
        lines = vectors.size + groups * min(vectors.size, vectors.shape[1])
        needed = lines * (64 + 4 * groups + 16 * columns)
        gain = vectors.shape[0] / (128 + 16 * groups * columns)
        if gain < (_GAIN_FOR_LARGE if needed > _LARGE else 1):
            return False
        return lines < 2**31 and needed < _MEMORY_SHARE * available_memory()

    def sums(self, X: Matrix) -> np.ndarray:
        """(groups, queries, columns). A feature's table serves all queries while it is in cache."""
        count = X.shape[0]
        sums = np.zeros((count, self._line_of.shape[1], self._lines.shape[2]))
        table = (self._first_slots, self._edges, self._line_of, self._lines)
        work = (np.empty(count), np.empty(count, np.int64), np.empty(count, np.int64))
        if issparse(X):
            entries = X.tocoo()
            place = np.searchsorted(self._features, entries.col)
            known = np.flatnonzero(np.append(self._features, -1)[place] == entries.col)
            order, starts = _grouped(known, place, len(self._features))
            values, rows = entries.data[order].astype(float), entries.row[order].astype(np.int64)
            _look_up(values, rows, starts, 0, table, work, sums.reshape(-1))
        else:
            rows = np.tile(np.arange(count), min(_FEATURES, len(self._features)))
            for part in spans(len(self._features), _FEATURES):
                checkpoint()
                values = np.array(X[:, self._features[part]].T, np.float64, order="C").reshape(-1)
                starts = np.arange(0, len(values) + 1, count)
                _look_up(values, rows, starts, part.start, table, work, sums.reshape(-1))
        return np.ascontiguousarray(sums.transpose(1, 0, 2))


def _distinct(columns: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with the inverse, but without a sort unless the data is very wide."""
    if width > len(columns):
        return np.unique(columns, return_inverse=True)
    is_used = np.bincount(columns, minlength=width) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[columns]


def _grouped(order: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`order`, stably sorted by its entries' keys, and where each key starts. A counting sort."""
    one_a_row = (order, keys[order], np.arange(len(order) + 1))
    by_key = sp.csr_array(one_a_row, shape=(len(order), max(1, count))).tocsc()
    return by_key.data, by_key.indptr[: count + 1].astype(np.int64)


@jit
def _tabulate(
    values: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    group_of: np.ndarray,
    coef: np.ndarray,
    table: Arrays,
    previous: np.ndarray,
) -> tuple[int, int]:
    """Fill the table from each feature's values in rising order. Returns the room used."""
    first_slots, edges, line_of, lines = table
    groups, columns = line_of.shape[1], coef.shape[1]
    slot, used = -1, 0
    for feature in range(len(starts) - 1):
        slot += 1
        for group in range(groups):
            line_of[slot, group] = used + group
        used += groups
        first_line = used
        for entry in range(starts[feature], starts[feature + 1]):
            value, owner = values[entry], owners[entry]
            if value == 0:
                continue
            if value > edges[slot]:
                slot += 1
                edges[slot] = value
                for group in range(groups):
                    line_of[slot, group] = line_of[slot - 1, group]
            group = group_of[owner]
            before = line_of[slot - 1, group]
            if line_of[slot, group] == before:
                line_of[slot, group], previous[used] = used, before
                for column in range(columns):
                    lines[used, 0, column] = lines[before, 0, column]
                used += 1
            for column in range(columns):
                lines[line_of[slot, group], 0, column] += coef[owner, column] * value
                lines[before, 1, column] += coef[owner, column]
        # Slopes are summed from the top, so that the last is exactly zero for any large query.
        for line in range(used - 1, first_line - 1, -1):
            for column in range(columns):
                lines[previous[line], 1, column] += lines[line, 1, column]
        first_slots[feature + 1] = slot + 1
    return slot + 1, used


@jit
def _look_up(
    values: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    first_feature: int,
    table: Arrays,
    work: Arrays,
    sums: np.ndarray,
) -> None:
    """Add the queries' values, given feature by feature, to the flat `sums`."""
    first_slots, edges, line_of, lines = table
    xs, owners, slots = work
    groups, columns = line_of.shape[1], lines.shape[2]
    for place in range(len(starts) - 1):
        first = first_slots[first_feature + place]
        length = first_slots[first_feature + place + 1] - first
        count = 0
        for entry in range(starts[place], starts[place + 1]):
            xs[count], owners[count], slots[count] = item(values, entry), item(rows, entry), first
            count += item(values, entry) != 0
        # All searches take each step together, so that no load waits for the one before.
        while length > 1:
            half = length // 2
            for i in range(count):
                slots[i] += half * (item(edges, slots[i] + half) <= xs[i])
            length -= half
        if groups * columns == 1:
            for i in range(count):
                line = 2 * item(line_of, slots[i])
                sums[owners[i]] += item(lines, line) + xs[i] * item(lines, line + 1)
            continue
        for i in range(count):
            for group in range(groups):
                line = 2 * columns * item(line_of, slots[i] * groups + group)
                out = np.uint64((owners[i] * groups + group) * columns)
                for column in range(columns):
                    slope = item(lines, line + columns + column)
                    value = item(lines, line + column) + xs[i] * slope
                    sums[out + np.uint64(column)] += value
