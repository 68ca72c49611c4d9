"""Differences of columns that move together, which trees cannot form for themselves.

Rooms and households both measure a district's size, so what sets it apart is the one against the
other. The columns are standardised first. Where long tails were compressed, that makes a ratio.
"""

from collections.abc import Sequence

import numpy as np

Contrast = tuple[int, int, int]  # the places of two numbers, and the second one's sign

_STRONG, _SAME = 0.7, 0.9999  # correlations
_MOST = 12
_MOST_COLUMNS = 200
_FEWEST_VALUES = 10


def strongest_pairs(numbers: np.ndarray) -> tuple[Contrast, ...]:
    """`numbers` has a row for each column, and no gaps."""
    places = np.flatnonzero([len(np.unique(column)) >= _FEWEST_VALUES for column in numbers])
    if not 2 <= len(places) <= _MOST_COLUMNS:
        return ()
    links = np.triu(np.corrcoef(numbers[places]), 1)
    firsts, seconds = np.nonzero((abs(links) > _STRONG) & (abs(links) < _SAME))
    order = np.argsort(-abs(links[firsts, seconds]), kind="stable")[:_MOST]
    pairs = zip(firsts[order], seconds[order], strict=True)
    return tuple((int(places[i]), int(places[j]), -1 if links[i, j] > 0 else 1) for i, j in pairs)


def parts_of(contrasts: Sequence[Contrast]) -> np.ndarray:
    """The first places, the second places and the signs."""
    return np.array(contrasts, np.intp).reshape(-1, 3).T
