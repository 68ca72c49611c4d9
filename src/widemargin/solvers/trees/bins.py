"""Features as one-byte codes: 0 for a missing value, then up to 255 bins in rising order.

A column with few distinct values gives each its own bin, so that nothing is lost. Otherwise
`edges.py` says where bins end. Dense against sparse is settled here: both give the same bins.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import Arrays, Matrix, Sparse, issparse
from widemargin.solvers.trees.edges import share_edges

MAX_BINS = 255
CATEGORY = 2
_BLOCK_CELLS = 1 << 16
_LISTED_SHARE = 0.25  # a dense column is also listed if at most this share of it is unusual
_SPREAD_SHARE = 1 / 32  # a sparse column is also spread out if at least this share of it is
_SPREAD_CELLS = 1 << 25  # and all of them are, up to this size


class Columns(NamedTuple):
    """The columns that can be split. Each is spread out, or listed, or both.

    Attributes:
        features: Each column's position in the caller's matrix.
        starts: Code `c` of column `j` has the slot `starts[j] + c`.
        low, high: The least and the greatest value in each slot.
        usual: Each column's commonest code. Sums skip it, and find it from the node's total.
        spread, spread_at: A code for every row, at `spread[spread_at[j]]` unless that is -1.
        list_starts, list_rows, list_codes: The rows whose code is not the usual one.
        kinds: CATEGORY, or else 1 or -1 if scores may only rise or fall with the column, or 0.
    """

    features: np.ndarray
    starts: np.ndarray
    low: np.ndarray
    high: np.ndarray
    usual: np.ndarray
    spread: np.ndarray
    spread_at: np.ndarray
    list_starts: np.ndarray
    list_rows: np.ndarray
    list_codes: np.ndarray
    kinds: np.ndarray


class _Block(NamedTuple):
    """Some consecutive columns. `unusual` counts the rows outside each one's usual code."""

    codes: np.ndarray
    slots: np.ndarray
    usual: np.ndarray
    unusual: np.ndarray
    low: np.ndarray
    high: np.ndarray


def bin_columns(X: Matrix, max_bins: int, min_leaf: int, threads: int) -> Columns:
    """Bin an array or a CSR matrix. Columns that cannot part `min_leaf` rows are left out."""
    return (_bin_sparse if issparse(X) else _bin_dense)(X, max_bins, min_leaf, threads)


def stored_columns(X: Sparse, features: np.ndarray) -> Sparse:
    """`X[:, features]` of a CSR matrix, for sorted features, in no memory of the size of a row."""
    places = np.searchsorted(features, X.indices)
    kept = np.append(features, -1)[places] == X.indices
    starts = np.append(0, np.cumsum(kept))[X.indptr]
    return sp.csr_array((X.data[kept], places[kept], starts), (X.shape[0], len(features)))


def offsets(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Where each of consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def _bin_dense(X: np.ndarray, max_bins: int, min_leaf: int, threads: int) -> Columns:
    n_rows, width = X.shape
    exact = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64

    def bin_block(part: slice) -> _Block:
        values = np.ascontiguousarray(np.ascontiguousarray(X[:, part]).T, exact)
        starts = n_rows * np.arange(len(values) + 1)
        return _bin_block(values.ravel(), np.sort(values).ravel(), starts, n_rows, max_bins)

    block = _joined(parallel_map(bin_block, spans(width, max(8, _BLOCK_CELLS // n_rows)), threads))
    kept = block.unusual >= min_leaf
    spread, usual = block.codes.reshape(width, n_rows)[kept], block.usual[kept]
    listed = block.unusual[kept] <= _LISTED_SHARE * n_rows
    codes = spread[listed]
    cells = np.flatnonzero(codes != usual[listed, None])
    lists = offsets(block.unusual[kept] * listed), cells % n_rows, codes.ravel()[cells]
    return _columns(np.arange(width), block, kept, spread, np.arange(len(spread)), *lists)


def _bin_sparse(X: Sparse, max_bins: int, min_leaf: int, threads: int) -> Columns:
    n_rows = X.shape[0]
    if X.shape[1] <= X.nnz:
        features = np.arange(X.shape[1])
    else:
        features = np.union1d(X.indices, [0]).astype(np.int64)
        X = stored_columns(X, features)
    X = X.tocsc()
    starts = X.indptr.astype(np.int64)

    def bin_block(part: slice) -> _Block:
        own = starts[part.start : part.stop + 1]
        values = X.data[own[0] : own[-1]]
        order, owners = np.argsort(values), np.arange(len(own) - 1, dtype=np.uint16)
        order = order[np.argsort(np.repeat(owners, np.diff(own))[order], kind="stable")]
        return _bin_block(values, values[order], own - own[0], n_rows, max_bins)

    size = max(1, min(4096, _BLOCK_CELLS * len(features) // (X.nnz + 1)))
    block = _joined(parallel_map(bin_block, spans(len(features), size), threads))
    kept = block.unusual >= min_leaf
    owners = np.repeat(np.arange(len(features)), np.diff(starts))
    listed = kept[owners] & (block.codes != block.usual[owners])
    rows, codes, lengths = X.indices[listed], block.codes[listed], block.unusual[kept]

    is_spread = (lengths >= _SPREAD_SHARE * n_rows) | (n_rows * len(lengths) <= _SPREAD_CELLS)
    spread_at = np.where(is_spread, np.cumsum(is_spread) - 1, -1)
    spread = np.repeat(block.usual[kept][is_spread, None], n_rows, axis=1)
    homes = np.repeat(spread_at, lengths)
    spread[homes[homes >= 0], rows[homes >= 0]] = codes[homes >= 0]
    return _columns(features, block, kept, spread, spread_at, offsets(lengths), rows, codes)


def _columns(
    features: np.ndarray,
    block: _Block,
    kept: np.ndarray,
    spread: np.ndarray,
    spread_at: np.ndarray,
    list_starts: np.ndarray,
    list_rows: np.ndarray,
    list_codes: np.ndarray,
) -> Columns:
    slots = np.repeat(kept, block.slots)
    bins = offsets(block.slots[kept]), block.low[slots], block.high[slots], block.usual[kept]
    lists = list_starts, list_rows.astype(np.uint32), list_codes
    kinds = np.zeros(len(spread_at), np.int64)
    return Columns(features[kept], *bins, np.ascontiguousarray(spread), spread_at, *lists, kinds)


def _joined(blocks: list[_Block]) -> _Block:
    return _Block(*map(np.concatenate, zip(*blocks, strict=True)))


def _bin_block(
    values: np.ndarray, ordered: np.ndarray, starts: np.ndarray, n_rows: int, max_bins: int
) -> _Block:
    """`values` holds one column after another, and `ordered` each sorted. Zeros may be left out."""
    lengths = np.diff(starts)
    most = int(np.minimum(lengths + 2, max_bins + 1).sum())
    block = _Block(
        np.empty(len(values), np.uint8),
        np.empty(len(lengths), np.int64),
        np.empty(len(lengths), np.uint8),
        np.empty(len(lengths), np.int64),
        np.zeros(most),
        np.zeros(most),
    )
    spare = np.empty((4, max(lengths.max(), MAX_BINS) + 1))
    values, ordered = np.require(values, np.float64, ["C", "W"]), np.asarray(ordered, np.float64)
    used = _encode(values, ordered, starts, n_rows, int(max_bins), spare, tuple(block))
    return block._replace(low=block.low[:used], high=block.high[:used])


@jit(inline=True)
def _count_distinct(
    ordered: np.ndarray, start: int, end: int, zeros: int, distinct: np.ndarray, counts: np.ndarray
) -> int:
    """The distinct numbers of a sorted column and their counts, with `zeros` more zeros."""
    found, at = 0, start
    while True:
        value = item(ordered, at) if at < end else np.nan
        run = 0
        if zeros > 0 and not value < 0:
            value, run, zeros = 0.0, zeros, 0
        if value != value:
            return found
        while at < end and item(ordered, at) == value:
            at += 1
            run += 1
        distinct[found], counts[found] = value, run
        found += 1


@jit(inline=True)
def _look_up(
    values: np.ndarray, start: int, end: int, tops: np.ndarray, bins: int, codes: np.ndarray
) -> None:
    """A binary search for all values, a step at a time, so that it neither branches nor waits."""
    steps = 0
    while 1 << steps < bins:
        steps += 1
    for code in range(bins, 1 << steps):
        tops[code] = np.inf
    for at in range(start, end):
        codes[np.uint64(at)] = item(values, at) == item(values, at)
    for step in range(steps - 1, -1, -1):
        for at in range(start, end):
            code = item(codes, at)
            is_above = item(tops, code + (1 << step) - 1) < item(values, at)  # never if missing
            codes[np.uint64(at)] = code + (is_above << step)


@jit
def _encode(
    values: np.ndarray,
    ordered: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    max_bins: int,
    spare: np.ndarray,
    out: Arrays,
) -> int:
    codes, slots, usual, unusual, low, high = out
    base, distinct, counts, shares, tops = 0, spare[0], spare[1], spare[2], spare[3]
    for column in range(len(slots)):
        start, end = starts[column], starts[column + 1]
        zeros = n_rows - (end - start)
        found = _count_distinct(ordered, start, end, zeros, distinct, counts)
        share_edges(distinct, counts, found, max_bins, shares, tops)
        bins, held, rows, most = 0, 0.5, 0.0, 0.0  # from a half, so that rounding loses no edge
        usual[column] = 0
        for j in range(found):
            if rows == 0:
                low[base + bins + 1] = distinct[j]
            rows += counts[j]
            held += shares[j]
            if held < 1:
                continue
            bins += 1
            high[base + bins] = tops[bins] = distinct[j]
            # The zeros that a sparse column leaves out cannot be listed, so theirs is the usual.
            if (low[base + bins] <= 0 <= distinct[j]) if zeros else rows > most:
                usual[column], most = bins, rows
            held, rows = held - 1, 0.0
        _look_up(values, start, end, tops, bins, codes)
        slots[column], unusual[column] = bins + 1, (n_rows - most) * (bins > 0)
        base += bins + 1
    return base
