"""Decisions for rows of bytes, such as pixels, through a table with one entry for each cell."""

import math
from collections.abc import Callable

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map, spans

_MOST_CELLS = 1 << 24
_TASK_ROWS = 1 << 17

Decide = Callable[[np.ndarray], np.ndarray]


class ByteTable:
    """Remembers what was decided for each cell of a grid. Threads may share it.

    Args:
        bins: (256, features): the bin of every byte, in any numbering, for each feature.
    """

    def __init__(self, bins: np.ndarray) -> None:
        found = [np.unique(column, return_index=True, return_inverse=True) for column in bins.T]
        self._examples = [firsts.astype(np.uint8) for _, firsts, _ in found]
        self._shape = tuple(map(len, self._examples))
        offsets = [each[2] * math.prod(self._shape[i + 1 :]) for i, each in enumerate(found)]
        self._offsets = np.array(offsets, np.uint32)
        self._answers = np.zeros(math.prod(self._shape), np.int16)  # the decision + 1, once known

    @staticmethod
    def fits(bins: np.ndarray) -> bool:
        return math.prod(len(np.unique(column)) for column in bins.T) <= _MOST_CELLS

    def fill(self, decisions: np.ndarray) -> None:
        """Decide every cell at once. The last feature's bin varies fastest."""
        self._answers[:] = decisions + 1

    def look_up(self, rows: np.ndarray, threads: int, decide: Decide | None = None) -> np.ndarray:
        """The decision for each row. Cells that are new are put to `decide`, as rows of bytes."""
        if rows.dtype != np.uint8 or rows.shape[1:] != (len(self._shape),):
            raise ValueError(f"A table of {len(self._shape)} bytes was given {rows.shape} values.")
        out, offsets = np.empty(len(rows), np.int16), self._offsets

        def run(part: slice) -> None:
            own = np.ascontiguousarray(rows[part]).view()
            own.flags.writeable = False  # one type for Numba
            unknown = np.empty(len(own), np.uint32)
            if count := _look_up(own, offsets, self._answers, out[part], unknown):
                assert decide is not None
                cells = np.sort(unknown[:count])  # several times as fast as np.unique
                cells = cells[np.append(True, cells[1:] != cells[:-1])]
                places = zip(self._examples, np.unravel_index(cells, self._shape), strict=True)
                self._answers[cells] = decide(np.column_stack([x[i] for x, i in places])) + 1
                _look_up(own, offsets, self._answers, out[part], unknown)

        parallel_map(run, spans(len(rows), _TASK_ROWS), threads)
        return out


@jit
def _look_up(
    rows: np.ndarray, offsets: np.ndarray, answers: np.ndarray, out: np.ndarray, unknown: np.ndarray
) -> int:
    """Returns the number of rows whose cells have no answer, and lists those in `unknown`."""
    count, width = 0, rows.shape[1]
    for i in range(len(rows)):
        if width == 3:  # pixels, unrolled
            cell = offsets[0, rows[i, 0]] + offsets[1, rows[i, 1]] + offsets[2, rows[i, 2]]
        else:
            cell = np.uint64(0)
            for feature in range(width):
                cell += offsets[feature, rows[i, feature]]
        out[i] = answer = answers[cell] - 1
        if answer < 0:
            unknown[count] = cell
            count += 1
    return count
