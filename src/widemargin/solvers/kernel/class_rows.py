"""The kernel values between a row and its own class, which all of that class's pairs need.

A support vector of one pair is usually one in several, so keeping that half of its row spares up
to half of the kernel values. Which pair computes a value is a race, and the evaluator must give the
same bits to any of them for the model not to depend on it.
"""

import functools
import threading
from collections.abc import Callable

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.copying import copy_lines
from widemargin.kernels.compute.evaluator import Columns, Evaluator, Points

_WIDEST_PANEL = 32  # points


class ClassRows:
    """Rows are kept as they come, until the table is full.

    Attributes:
        most_bytes: The memory that this may come to hold.
    """

    @classmethod
    def if_it_pays(
        cls, evaluator: Evaluator, points: Points, members: list[np.ndarray], budget: int
    ) -> "ClassRows | None":
        """`members` has each class's positions among the points."""
        laid_out = _laid_out(evaluator, members)
        if not evaluator.repeatable or budget <= 2 * laid_out:
            return None
        every_value = sum(len(rows) ** 2 for rows in members)
        values = min(every_value, (budget - laid_out) // evaluator.dtype.itemsize)
        return cls(evaluator, points, members, values)

    def __init__(
        self, evaluator: Evaluator, points: Points, members: list[np.ndarray], values: int
    ) -> None:
        self._evaluator, self._points, self._members = evaluator, points, members
        self._codes = np.full(len(points), -1)
        for code, rows in enumerate(members):
            self._codes[rows] = code
        self._columns: dict[int, Columns] = {}
        self._table, self._filled = np.empty(values, evaluator.dtype), 0
        self._starts = np.full(len(points), -1)
        self._lock = threading.Lock()
        self.most_bytes = self._table.nbytes + _laid_out(evaluator, members)

    def source(self, evaluator: Evaluator, rows: np.ndarray) -> Callable[..., None] | None:
        """A `RowSource` for `rows`, which are one class and then another, in the same precision."""
        if evaluator is not self._evaluator:
            return None
        return functools.partial(self._write_pair, *self._codes[rows[[0, -1]]].tolist())

    def _write_pair(
        self,
        first: int,
        second: int,
        rows: Points,
        table: np.ndarray,
        starts: np.ndarray,
        threads: int,
    ) -> None:
        self._write(first, rows, table, starts, threads)
        self._write(second, rows, table, starts + len(self._members[first]), threads)

    def _write(
        self, code: int, rows: Points, table: np.ndarray, starts: np.ndarray, threads: int
    ) -> None:
        length, is_own = len(self._members[code]), self._codes[rows.index] == code
        kept = self._starts[rows.index]
        is_kept = is_own & (kept >= 0)
        copy_lines(self._table, kept[is_kept], table, starts[is_kept], length)
        if is_kept.all():
            return
        if code not in self._columns:  # two threads may both do this, to no harm
            self._columns[code] = self._evaluator.columns(self._points[self._members[code]])
        tiles.write_rows(self._columns[code], rows[~is_kept], table, starts[~is_kept], threads)

        fresh = np.flatnonzero(is_own & ~is_kept)
        with self._lock:
            fresh = fresh[: (len(self._table) - self._filled) // length]
            places = self._filled + length * np.arange(len(fresh))
            self._filled += length * len(fresh)
        copy_lines(table, starts[fresh], self._table, places, length)
        self._starts[rows.index[fresh]] = places  # only now may others see them


def _laid_out(evaluator: Evaluator, members: list[np.ndarray]) -> int:
    """The bytes of all classes' columns. Even the smallest class takes a whole panel."""
    panels = sum(-(-len(rows) // _WIDEST_PANEL) for rows in members)
    return evaluator.column_bytes * _WIDEST_PANEL * panels
