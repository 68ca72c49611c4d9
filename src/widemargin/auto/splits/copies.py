"""Rows that are copies of each other, told from rows that are equal by chance.

A copy in another fold is no test. But where few patterns are possible, as with three yes/no
columns, new rows will repeat the old ones too, and holding a pattern out would hide what the model
can do. So each repeated pattern is weighed against the chance of drawing it twice.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.layout import to_dense
from widemargin.readers.table import TEXT, Table, Texts
from widemargin.runtime.threads import spans

_TILE_VALUES = 1 << 18
_MOST_COLUMNS = 64  # the most varied ones settle whether a match can be chance
_SAMPLE_ROWS = 1000
_MOSTLY_FILLED = 0.6
_FEW_LEVELS = 20  # up to here, a column's values are a list, however finely they are written
_SIGNIFICANCE = 0.05  # for a lone repeat
_NO_MATCH = 0.01  # chance matches expected in all the data


def as_numbers(table: Table, roles: Mapping[str, str]) -> np.ndarray:
    """A matrix whose rows are equal where the table's are, in the columns that have a role."""
    matrix = np.empty((len(table), len(roles)))
    for place, (name, role) in enumerate(roles.items()):
        column = table.columns[name]
        if not isinstance(column, Texts):
            matrix[:, place] = np.where(np.isnan(column), np.nan, column.astype(np.float64))
        elif role == TEXT:  # two sentences are as unlikely to agree as two fine measurements
            matrix[:, place] = np.where(column.codes < 0, np.nan, _scattered(column.codes))
        else:
            matrix[:, place] = np.where(column.codes < 0, np.nan, column.codes)
    return matrix


def find_copies(X: Any) -> np.ndarray | None:
    """A number for each row of a matrix, which its copies share. None if there are no copies."""
    _, firsts, patterns, counts = np.unique(
        _hashes(X), return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == len(patterns):
        return None
    by_chance = _chance_of_a_repeat(X, firsts, len(patterns))
    # Bayes' rule, with the share of copied patterns taken from the repeats that chance leaves over.
    expected = by_chance.sum()
    excess = np.count_nonzero(counts > 1) - expected - 2 * math.sqrt(expected)
    share = max(excess / max(len(firsts) - expected, 1), _SIGNIFICANCE / len(firsts))
    is_copied = (counts > 1) & (share > (1 - share) * by_chance)
    if not is_copied.any():
        return None
    return np.where(is_copied[patterns], firsts[patterns], np.arange(len(patterns)))


def _chance_of_a_repeat(X: Any, distinct: np.ndarray, draws: int) -> np.ndarray:
    """For each distinct row, the chance that so many draws hold it again, if they hold it once.

    A row may be a value for each column, or a few entries, as with indicators of categories. The
    reading that makes it likelier counts.
    """
    sample = X[distinct[:: math.ceil(len(distinct) / _SAMPLE_ROWS)]]
    filled = (sample != 0).sum() / math.prod(sample.shape)
    readings = [_by_entry(X, distinct)] if filled <= _MOSTLY_FILLED else []
    if filled > _MOSTLY_FILLED or X.shape[1] <= _MOST_COLUMNS:
        readings.append(_by_column(X, distinct, to_dense(sample)))
    chances = [_probabilities(reading, len(distinct), draws) for reading in readings]
    rate = np.maximum(draws * np.max(chances, axis=0), 1e-12)  # of a Poisson count
    return 1 + rate * np.exp(-rate) / np.expm1(-rate)


def _probabilities(columns: Iterator[np.ndarray], count: int, draws: int) -> np.ndarray:
    """Of each distinct row, as a product over its columns.

    While other rows agree with it so far, a factor is the share of them that agrees once more,
    which allows for related columns. Once it stands alone, it is the frequency of its value.
    """
    probability, cells, sizes = np.ones(count), np.zeros(count, np.int64), np.full(count, count)
    for column in columns:
        levels, codes, frequencies = np.unique(column, return_inverse=True, return_counts=True)
        alone = np.where(frequencies > 1, frequencies, _fineness(levels))[codes] / count
        _, cells, agreeing = np.unique(
            cells * len(levels) + codes, return_inverse=True, return_counts=True
        )
        before, sizes = sizes, agreeing[cells]
        probability *= np.where(sizes > 1, sizes / before, alone)
        if draws * probability.sum() < _NO_MATCH:
            break
    return probability


def _fineness(levels: np.ndarray) -> float:
    """The share of the possible values that occur, if the nearest two are one step apart."""
    gaps = np.diff(levels[np.isfinite(levels)].astype(np.float64))
    return float(gaps.min() / np.median(gaps)) if len(gaps) >= _FEW_LEVELS else 1.0


def _by_column(X: Any, rows: np.ndarray, sample: np.ndarray) -> Iterator[np.ndarray]:
    """The most varied first."""
    matches = [np.square(np.unique(each, return_counts=True)[1]).sum() for each in sample.T]
    for place in np.argsort(matches, kind="stable")[:_MOST_COLUMNS]:
        yield to_dense(X[:, place : place + 1])[rows, 0]


def _by_entry(X: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Each row's first entry that is not zero, then its second, and so on."""
    X = sp.csr_matrix(X)
    starts, lengths = X.indptr[rows], np.diff(X.indptr)[rows]
    stride = 2 * float(np.nanmax(np.abs(X.data), initial=0)) + 1
    for place in range(min(lengths.max(), _MOST_COLUMNS)):
        entries = np.minimum(starts + place, X.nnz - 1)
        yield np.where(place < lengths, X.indices[entries] * stride + X.data[entries], np.nan)


def _hashes(X: Any) -> np.ndarray:
    """Each row's bits, summed with a random factor for each place. Adding 0 makes -0 plain 0."""
    if sp.issparse(X):
        halves = (X.data[: X.nnz].astype(np.float64) + 0.0).view(np.uint32).reshape(-1, 2)
        terms = _scattered(X.indices[: X.nnz]) * (halves @ _scattered(np.arange(2)))
        return np.diff(np.append(np.uint64(0), terms.cumsum())[X.indptr])
    dtype = np.dtype(np.result_type(X, np.float32))
    factors = _scattered(np.arange(X.shape[1] * dtype.itemsize // 4))
    tiles = (X[rows] for rows in spans(len(X), max(1, _TILE_VALUES // X.shape[1])))
    words = (np.add(tile, 0, dtype=dtype, order="C").view(np.uint32) for tile in tiles)
    return np.concatenate([each @ factors for each in words])


def _scattered(numbers: np.ndarray) -> np.ndarray:
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
