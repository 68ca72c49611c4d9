"""Rows that are copies of each other, told from rows that are equal by chance.

A copy in another fold is no test. But where few patterns are possible, as with three yes/no
columns, new rows will repeat the old ones too, and holding a pattern out would hide what the model
can do. So each repeated pattern is weighed against the chance of drawing it twice.
"""

import math
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.equal_rows import first_equals
from widemargin.kernels.external import Precomputed
from widemargin.runtime.threads import spans

_TILE_VALUES = 1 << 18
_MOST_COLUMNS = 64  # the most varied ones settle whether a match can be chance
_SAMPLE_ROWS = 1000
_MOSTLY_FILLED = 0.6
_FEW_LEVELS = 20  # up to here, a column's values are a list, however finely they are written
_SIGNIFICANCE = 0.05  # for a lone repeat
_NO_MATCH = 0.01  # chance matches expected in all the data
_FEW_PATTERNS, _OFTEN = 16, 10  # so few, so often on average, are categories in any encoding
_FEW_REPEATS, _RARE_PATTERN = 0.25, 0.02  # shares of the rows

_Column = tuple[np.ndarray, np.ndarray]  # the rows that have it, and their values


def find_copies(
    X: Any, weights: np.ndarray, kernel: Kernel | None = None, *, strict: bool = False
) -> np.ndarray:
    """For each row, the first of its copies that has weight. A row with no weight has none.

    X is anything that an estimator takes, so its columns may be unknown, or mixed by an encoding.
    Unless `strict`, a few repeats of rare patterns all count: it costs a fold nothing to hold them
    out together, and weighing them takes time.
    """
    rows, alone = np.flatnonzero(weights), np.arange(row_count(X))
    if hasattr(X, "columns") and np.asarray(X).dtype.kind in "biuf":
        X = np.asarray(X)
    has_features = sp.issparse(X) or (
        isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
    )
    if isinstance(kernel, Precomputed):
        firsts, has_features = _first_at_no_distance(X, rows), False
    else:
        firsts = first_equals(X, rows) if has_features else _first_equal_objects(X, rows)
    counts = np.bincount(firsts[rows])
    distinct = np.count_nonzero(counts)
    if distinct <= min(_FEW_PATTERNS, len(rows) / _OFTEN):
        return alone
    are_few = distinct >= (1 - _FEW_REPEATS) * len(rows) and counts.max() <= _RARE_PATTERN * len(
        rows
    )
    return beyond_chance(X, firsts, rows) if has_features and (strict or not are_few) else firsts


def beyond_chance(X: Any, firsts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The `first_equals` of these rows of a matrix, less the matches that chance explains."""
    counts = np.bincount(firsts[rows], minlength=len(firsts))
    distinct = np.flatnonzero(counts)
    if len(distinct) == len(rows):
        return firsts
    by_chance = _chance_of_a_repeat(X, distinct, len(rows))
    # Bayes' rule, with the share of copied patterns taken from the repeats that chance leaves over.
    expected = by_chance.sum()
    excess = np.count_nonzero(counts > 1) - expected - 2 * math.sqrt(expected)
    share = max(excess / max(len(distinct) - expected, 1), _SIGNIFICANCE / len(distinct))
    is_copied = np.zeros(len(firsts), bool)
    is_copied[distinct] = share > (1 - share) * by_chance
    return np.where(is_copied[firsts], firsts, np.arange(len(firsts)))


def _chance_of_a_repeat(X: Any, distinct: np.ndarray, draws: int) -> np.ndarray:
    """For each distinct row, the chance that so many draws hold it again, if they hold it once.

    A row may be a value for each column, or a few entries, as with indicators of categories. The
    reading that makes it likelier counts.
    """
    sample = X[distinct[:: math.ceil(len(distinct) / _SAMPLE_ROWS)]]
    readings, is_sparse = [], _is_sparse(sample)
    if not is_sparse or X.shape[1] <= _MOST_COLUMNS:
        readings.append(_by_column(X, distinct, sample := to_dense(sample)))
    if is_sparse:
        readings.append(_by_entry(X[distinct]))
    elif _is_sparse(sample != (floor := sample.min(axis=0))):  # indicators that were centred
        rows = to_dense(X[distinct])
        readings.append(_by_entry(np.subtract(rows, floor, dtype=np.result_type(rows, np.float32))))
    chances = [_probabilities(reading, len(distinct), draws) for reading in readings]
    rate = np.maximum(draws * np.max(chances, axis=0), 1e-12)  # of a Poisson count
    return 1 + rate * np.exp(-rate) / np.expm1(-rate)


def _is_sparse(X: Any) -> bool:
    return bool((X != 0).sum() <= _MOSTLY_FILLED * math.prod(X.shape))


def _probabilities(columns: Iterator[_Column], count: int, draws: int) -> np.ndarray:
    """Of each distinct row, as a product over its columns.

    While other rows agree with it so far, a factor is the share of them that agrees once more,
    which allows for related columns. Once it stands alone, it is the frequency of its value.
    """
    probability, cells, sizes = np.ones(count), np.zeros(count, np.int64), np.full(count, count)
    for rows, column in columns:
        levels, codes, frequencies = np.unique(column, return_inverse=True, return_counts=True)
        factors = np.where(frequencies > 1, frequencies, _fineness(levels))[codes] / count
        places = np.flatnonzero(sizes[rows] > 1)
        alike = rows[places]
        _, cells[alike], agreeing = np.unique(
            cells[alike] * len(levels) + codes[places], return_inverse=True, return_counts=True
        )
        agreeing = agreeing[cells[alike]]
        factors[places] = np.where(agreeing > 1, agreeing / sizes[alike], factors[places])
        sizes[alike] = agreeing
        probability[rows] *= factors
        if draws * probability[rows].sum() < _NO_MATCH:
            break
    return probability


def _fineness(levels: np.ndarray) -> float:
    """The share of the possible values that occur, if the nearest two are one step apart."""
    gaps = np.diff(levels[np.isfinite(levels)].astype(np.float64))
    return float(gaps.min() / np.median(gaps)) if len(gaps) >= _FEW_LEVELS else 1.0


def _by_column(X: Any, rows: np.ndarray, sample: np.ndarray) -> Iterator[_Column]:
    """The most varied first."""
    matches = [np.square(np.unique(each, return_counts=True)[1]).sum() for each in sample.T]
    for place in np.argsort(matches, kind="stable")[:_MOST_COLUMNS]:
        yield np.arange(len(rows)), to_dense(X[:, place : place + 1])[rows, 0]


def _by_entry(X: Any) -> Iterator[_Column]:
    """Each row's first entry that is not zero, then its second, and so on. NaN marks its end."""
    X = sp.csr_matrix(X)
    lengths, stride = np.diff(X.indptr), 2 * float(np.nanmax(np.abs(X.data), initial=0)) + 1
    for place in range(min(lengths.max(), _MOST_COLUMNS)):
        rows = np.flatnonzero(lengths >= place)
        entries = np.minimum(X.indptr[rows] + place, X.nnz - 1)
        values = X.indices[entries] * stride + X.data[entries]
        yield rows, np.where(place < lengths[rows], values, np.nan)


def _first_at_no_distance(gram: Any, rows: np.ndarray) -> np.ndarray:
    """A Gram matrix's rows for two copies can differ by rounding, so they are not compared."""
    firsts, diagonal = np.arange(gram.shape[0]), gram.diagonal()[rows].astype(np.float64)
    slack = 16 * np.finfo(np.result_type(gram.dtype, np.float32)).eps * np.abs(diagonal)
    for part in spans(len(rows), max(1, _TILE_VALUES // len(rows))):
        block, earlier = to_dense(gram[rows[part]][:, rows[: part.stop]]), diagonal[: part.stop]
        is_same = np.abs(block - diagonal[part, None]) <= slack[part, None]
        is_same &= np.abs(block - earlier) <= slack[part, None]
        firsts[rows[part]] = rows[is_same.argmax(axis=1)]
    while (firsts != firsts[firsts]).any():
        firsts = firsts[firsts]
    return firsts


def _first_equal_objects(X: Any, rows: np.ndarray) -> np.ndarray:
    items = np.asarray(X).tolist() if hasattr(X, "columns") else X
    firsts, seen = np.arange(len(items)), dict[bytes | int, int]()
    for row in rows.tolist():
        try:  # which also serves lists, arrays and others that cannot be hashed
            key: bytes | int = pickle.dumps(items[row])
        except (pickle.PicklingError, TypeError, AttributeError):
            key = id(items[row])
        firsts[row] = seen.setdefault(key, row)
    return firsts
