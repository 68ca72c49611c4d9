"""The spatial cells of an image, within which features are pooled."""

from fractions import Fraction
from numbers import Integral

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.errors import InputError

Grids = tuple[tuple[int, int], ...]

MOST_PER_SIDE = 32
_MOST_GRIDS = 8


def check_grids(grids: object) -> Grids:
    def is_grid(grid: object) -> bool:
        if not isinstance(grid, tuple | list) or len(grid) != 2:
            return False
        return all(isinstance(n, Integral) and 0 < int(n) <= MOST_PER_SIDE for n in grid)

    if (
        isinstance(grids, tuple | list)
        and 0 < len(grids) <= _MOST_GRIDS
        and all(map(is_grid, grids))
    ):
        return tuple((int(rows), int(columns)) for rows, columns in grids)
    raise InputError(
        f"grids must be up to {_MOST_GRIDS} pairs of rows and columns, each from 1 to "
        f"{MOST_PER_SIDE}, such as [(1, 1), (2, 2)]; got {grids!r}."
    )


class Cells:
    """The cells of several grids, one grid after another, and each in reading order.

    All their lines together cut the image into pieces. A feature is added to its one piece, and a
    cell is then a sum of pieces.

    Attributes:
        count, pieces: How many cells and pieces there are.
        sizes: The number of cells in each grid.
    """

    def __init__(self, grids: Grids) -> None:
        starts = [
            sorted({Fraction(line, parts) for parts in axis for line in range(parts)})
            for axis in zip(*grids, strict=True)
        ]
        self._tops, self._lefts = (np.array(lines[1:], float) for lines in starts)
        self.sizes = np.array([rows * columns for rows, columns in grids])
        self.count, self.pieces = int(self.sizes.sum()), len(starts[0]) * len(starts[1])
        owners = []
        for first, (rows, columns) in zip(self.sizes.cumsum() - self.sizes, grids, strict=True):
            down, across = [int(y * rows) for y in starts[0]], [int(x * columns) for x in starts[1]]
            owners.append(first + np.add.outer(np.multiply(down, columns), across).ravel())
        where = np.concatenate(owners), np.tile(np.arange(self.pieces), len(grids))
        self._members = sp.csr_array((np.ones(len(where[0]), np.float32), where))

    def piece_at(self, x: float | np.ndarray, y: float | np.ndarray) -> np.ndarray:
        """Coordinates run from 0 to 1. Any others fall into the nearest piece."""
        row = np.searchsorted(self._tops, y, side="right")
        return row * (len(self._lefts) + 1) + np.searchsorted(self._lefts, x, side="right")

    def pooled(self, by_piece: np.ndarray) -> np.ndarray:
        """Sums by cell, from sums by piece along the first axis."""
        sums = self._members @ by_piece.reshape(self.pieces, -1)
        return sums.reshape(self.count, *by_piece.shape[1:])
