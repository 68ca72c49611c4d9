"""Where one column's bins end, when it has more distinct values than bins.

Bins of equal counts would put a thin tail, or a small cluster, in one bin with ordinary rows, and
no tree could part them again. So each gap between neighbouring values gets a share of an edge: the
largest that any of four measures gives it, and at most 1, so that an outlier of 1e30 costs one bin.

1. Breaks, which are gaps far wider than the values beside them span, share 1/16 of the edges.
2. Gaps share by their width, until 1/3 of the edges are spent. This follows sparse stretches.
3. Bins shrink towards both ends: of 255, each holds about a quarter of the rows beyond it.
4. Gaps share the rest by the rows on their fuller side, which gives a common value its own bin.

A bin ends wherever the running sum of the shares passes a whole number.
"""

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item

# Among evenly scattered values, about one gap in a million is 5 times as wide as the next 8.
_BREAK, _BESIDE = 5.0, 8
_TINY, _HUGE = 1e-300, 1e100


@jit(inline=True)
def _span(distinct: np.ndarray, first: int, last: int) -> float:
    """A quarter of the distance between two values, which neither overflows nor vanishes."""
    return max(item(distinct, last) / 4 - item(distinct, first) / 4, _TINY)


@jit(fastmath=("reassoc",), internal=True)
def _hand_out(shares: np.ndarray, sizes: np.ndarray, gaps: int, total: float) -> None:
    """Raise `shares` to one multiple of `sizes`, each up to 1, until they nearly sum to `total`.

    `slope` bounds how fast the sum can rise with the multiple, so no step overshoots.
    """
    multiple = 0.0
    while True:
        spent = slope = 0.0
        for gap in range(gaps):
            size = item(sizes, gap)
            shares[np.uint64(gap)] = share = max(item(shares, gap), min(multiple * size, 1.0))
            spent += share
            slope += size if share < 1 else 0.0
        if slope == 0 or spent > total - 0.25:
            return
        multiple += (total - spent) / slope


@jit(inline=True)
def _shrink_towards_ends(
    shares: np.ndarray, counts: np.ndarray, gaps: int, edges: int, common: float
) -> None:
    """A value with `common` rows or more counts as one row, so that it hides no tail behind it."""
    for is_upper in range(2):
        beyond = 0.0
        for step in range(gaps):
            gap = gaps - 1 - step if is_upper else step
            rows = item(counts, gap + is_upper)
            rows = rows if rows < common else 1.0
            beyond += rows
            if beyond > common * edges / 32:  # from here on, bins of equal counts are smaller
                break
            shares[gap] = max(shares[gap], min(edges / 64 * rows / beyond, 1.0))


@jit(internal=True)
def share_edges(
    distinct: np.ndarray,
    counts: np.ndarray,
    found: int,
    max_bins: int,
    shares: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Put in `shares` the share of an edge that follows each of the `found` sorted values."""
    gaps, edges = found - 1, max_bins - 1
    rows = 0.0
    for j in range(found):
        shares[j], sizes[j] = (found <= max_bins) | (j == gaps), 0.0
        rows += counts[j]
    if found <= max_bins:
        return
    for j in range(_BESIDE, gaps - _BESIDE):
        below, above = _span(distinct, j - _BESIDE, j), _span(distinct, j + 1, j + 1 + _BESIDE)
        ratio = _span(distinct, j, j + 1) / min(below, above)
        sizes[np.uint64(j)] = min(ratio, _HUGE) if ratio > _BREAK else 0.0
    _hand_out(shares, sizes, gaps, edges / 16)
    for j in range(gaps):
        sizes[np.uint64(j)] = _span(distinct, j, j + 1)
    _hand_out(shares, sizes, gaps, edges / 3)
    _shrink_towards_ends(shares, counts, gaps, edges, rows / edges)
    for j in range(gaps):
        sizes[np.uint64(j)] = max(item(counts, j), item(counts, j + 1))
    _hand_out(shares, sizes, gaps, float(edges))
