"""Where one column's bins end, when it has more distinct values than bins.

Bins of equal counts would put a thin tail, or a small cluster, in one bin with ordinary rows, and
no tree could part them again. So four measures in turn hand out the edges, in fractions, to the
gaps between neighbouring values:

    the first 1/16  to breaks: gaps far wider than the values beside them span, at any scale
    on to 1/4       by the gap's width, which follows sparse stretches
    on to 1/2       by 1 / (its rank from the nearer end), so that bins shrink towards both ends
    the rest        by the rows on its fuller side, so that a common value has its own bin

No gap gets more than one edge, so an outlier of 1e30 costs one bin. What a measure cannot spend
goes to the next. A bin ends wherever the running sum of the fractions passes a whole number.
"""

from typing import Any

import numpy as np

from widemargin.runtime.jit import borrowing, jit
from widemargin.runtime.simd import item

# Among evenly scattered values, about one gap in a million is 5 times as wide as the next 8.
_BREAK, _BESIDE = 5.0, 8
_TINY, _HUGE = 1e-300, 1e100


@borrowing
@jit(inline=True)
def _span(distinct: Any, first: int, last: int) -> float:
    """A quarter of the distance between two values, which neither overflows nor vanishes."""
    span = item(distinct, last) / 4 - item(distinct, first) / 4
    return span if span > _TINY else _TINY


@borrowing
@jit(fastmath=("reassoc",))
def _hand_out(shares: Any, sizes: Any, gaps: int, total: float) -> None:
    """Add one multiple of `sizes` to `shares`, each up to 1, so that they sum to `total`.

    The sum is concave and piecewise linear in the multiple, so Newton's method reaches it.
    """
    step = 0.0
    while True:
        spent = slope = 0.0
        for gap in range(gaps):
            size = item(sizes, gap)
            share = item(shares, gap) + step * size
            shares[np.uint64(gap)] = share = share if share < 1 else 1.0
            spent += share
            slope += size if share < 1 else 0.0
        if slope == 0 or spent > total - 1e-3:
            return
        step = (total - spent) / slope


@borrowing
@jit
def share_edges(
    distinct: Any, counts: Any, found: int, max_bins: int, shares: Any, sizes: Any
) -> None:
    """Put in `shares` the fraction of an edge that follows each of the `found` sorted values."""
    gaps, edges = found - 1, max_bins - 1
    for j in range(found):
        shares[j], sizes[j] = (found <= max_bins) | (j == gaps), 0.0
    if found <= max_bins:
        return
    for j in range(_BESIDE, gaps - _BESIDE):
        below, above = _span(distinct, j - _BESIDE, j), _span(distinct, j + 1, j + 1 + _BESIDE)
        ratio = _span(distinct, j, j + 1) / (below if below < above else above)
        sizes[np.uint64(j)] = (ratio if ratio < _HUGE else _HUGE) if ratio > _BREAK else 0.0
    _hand_out(shares, sizes, gaps, edges / 16)
    for j in range(gaps):
        sizes[np.uint64(j)] = _span(distinct, j, j + 1)
    _hand_out(shares, sizes, gaps, edges / 4)
    for j in range(gaps):
        sizes[np.uint64(j)] = 1 / (j + 1 if j + 1 < gaps - j else gaps - j)
    _hand_out(shares, sizes, gaps, edges / 2)
    for j in range(gaps):
        below, above = item(counts, j), item(counts, j + 1)
        sizes[np.uint64(j)] = below if below > above else above
    _hand_out(shares, sizes, gaps, float(edges))
