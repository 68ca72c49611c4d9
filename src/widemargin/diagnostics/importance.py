"""Permutation importance: how much worse held-out predictions get when one column is shuffled.

The work goes in rounds. Each shuffles every column once, on one batch of rows, so wherever the
clock ends it, all columns have been measured on the same rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.diagnostics.curves import Z95
from widemargin.readers.table import Table, Texts
from widemargin.runtime.muting import muted
from widemargin.runtime.progress import clock
from widemargin.runtime.threads import checkpoint
from widemargin.search.folds import take

MOST_COLUMNS = 100
_MOST_ROWS = 10_000
_MOST_VALUES = 1 << 24  # of one batch
_REPEATS = 5
_FIRST_BATCH, _LEAST_BATCH = 64, 16


@dataclass(frozen=True)
class HeldOut:
    """Rows that a model never saw. `loss(X, rows)` is its loss on X, which stands for `rows`.

    The loss is NaN for a batch that cannot be judged, as one of a single class cannot be ranked.
    """

    rows: np.ndarray
    loss: Callable[[Any, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Importance:
    """The mean rise in loss for each column, largest first.

    Attributes:
        columns: Positions in X. Of very many, only those most related to the target are tried.
        margins: Half the width of each rise's 95% interval.
        rows: How many rows were used.
    """

    columns: np.ndarray
    rises: np.ndarray
    margins: np.ndarray
    rows: int


def measure_importance(
    X: Any,
    y: np.ndarray,
    parts: Sequence[HeldOut],
    seconds: float,
    seed: int = 0,
    *,
    ranks: bool = False,
) -> Importance | None:
    """X is a table, a data frame or a matrix. None if not even one round fits into `seconds`.

    `ranks` says that the loss is one of ranking, for which the rows of rare classes matter most.
    """
    deadline, random = clock() + seconds, np.random.default_rng(seed)
    X = X.tocsr() if sp.issparse(X) else X
    columns = _candidates(X, y, random)
    share = min(1.0, _MOST_ROWS / sum(len(part.rows) for part in parts))
    samples = [
        _sample(part.rows, math.ceil(share * len(part.rows)), y if ranks else None, random)
        for part in parts
    ]
    used = np.sort(np.concatenate(samples))
    sums, counts = np.zeros((len(columns), len(used))), np.zeros(len(used))
    size = _batch_size(X, parts[0], len(columns) + 1, seconds / (2 * len(parts)))
    for part, rows in _batches(parts, samples, size):
        batch, rises = take(X, rows), []
        donors = take(X, random.choice(part.rows, len(rows)))
        if np.isnan(before := part.loss(batch, rows)).any():
            continue
        for column in columns:
            checkpoint()
            if clock() > deadline:
                break
            rises.append(part.loss(with_column(batch, donors, column), rows) - before)
        if len(rises) < len(columns):
            break
        places = np.searchsorted(used, rows)
        sums[:, places] += rises
        counts[places] += 1
    if (rows_used := np.count_nonzero(counts)) < 2:
        return None
    by_row = sums[:, counts > 0] / counts[counts > 0]
    means, margins = by_row.mean(axis=1), Z95 * by_row.std(axis=1, ddof=1) / math.sqrt(rows_used)
    order = np.argsort(-means, kind="stable")
    return Importance(columns[order], means[order], margins[order], int(rows_used))


def _sample(
    rows: np.ndarray, count: int, classes: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """In random order. With `classes`, each gives as many rows as the others, if it has them."""
    rows = random.permutation(rows)
    if classes is None:
        return rows[:count]
    rows = rows[np.argsort(classes[rows], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(classes[rows], classes[rows])
    return random.permutation(rows[np.argsort(turns, kind="stable")[:count]])


def _batch_size(X: Any, part: HeldOut, calls: int, seconds: float) -> int:
    """As many rows as `calls` predictions can take in `seconds`, rounded to a power of two."""
    most, size = _MOST_ROWS if sp.issparse(X) else _MOST_VALUES // X.shape[1], _FIRST_BATCH
    part.loss(take(X, part.rows[:1]), part.rows[:1])  # a first call may load compiled code
    while size < min(most, len(part.rows)):
        rows, started = part.rows[:size], clock()
        part.loss(take(X, rows), rows)
        needed = (clock() - started) * calls
        if needed > seconds:
            return max(_LEAST_BATCH, size // 4)
        if 2 * needed > seconds:
            break
        size *= 2
    return size


def _batches(
    parts: Sequence[HeldOut], samples: list[np.ndarray], size: int
) -> Iterator[tuple[HeldOut, np.ndarray]]:
    """Every row once before any is repeated, with the parts taking turns."""
    for _ in range(int(np.clip(_MOST_ROWS // sum(map(len, samples)), 1, _REPEATS))):
        for start in range(0, max(map(len, samples)), size):
            for part, sample in zip(parts, samples, strict=True):
                if start < len(sample):
                    yield part, sample[start : start + size]


def _candidates(X: Any, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """All columns or, of very many, those with the highest F statistic and any that hold text."""
    if X.shape[1] <= 2 * MOST_COLUMNS:
        return np.arange(X.shape[1])
    from sklearn.feature_selection import f_classif, f_regression

    most = _MOST_ROWS if sp.issparse(X) else max(100, _MOST_VALUES // X.shape[1])
    rows = random.permutation(len(y))[: min(most, _MOST_ROWS)]
    sample, columns, is_text = _as_numbers(take(X, rows))
    with muted():  # about constant columns, which come last
        strength = (f_regression if y.dtype.kind == "f" else f_classif)(sample, y[rows])[0]
    order = np.argsort(np.where(is_text, -np.inf, -strength), kind="stable")
    return np.sort(columns[order[:MOST_COLUMNS]])


def _as_numbers(X: Any) -> tuple[Any, np.ndarray, Any]:
    """A matrix, the columns of X that it holds, and which of those were text."""
    if sp.issparse(X):  # without its empty columns, of which there may be billions
        columns = np.union1d(X.indices, [0])
        parts = X.data.astype(np.float64), np.searchsorted(columns, X.indices), X.indptr
        return sp.csr_array(parts, (X.shape[0], len(columns))), columns, False
    values, is_text = np.zeros(X.shape), np.zeros(X.shape[1], bool)
    for place, column in enumerate(X.columns.values() if isinstance(X, Table) else np.asarray(X).T):
        if isinstance(column, Texts):
            is_text[place] = True
            continue
        try:
            values[:, place] = np.nan_to_num(np.asarray(column, np.float64), posinf=0, neginf=0)
        except (TypeError, ValueError):
            is_text[place] = True
    return values, np.arange(X.shape[1]), is_text


def with_column(X: Any, donors: Any, column: int) -> Any:
    """A copy of X with one column taken from the donors."""
    if isinstance(X, Table):
        name = list(X.columns)[column]
        written = {name: donors.written[name]} if name in X.written else {}
        columns = {**X.columns, name: donors.columns[name]}
        return replace(X, columns=columns, written={**X.written, **written})
    if sp.issparse(X):
        parts = [X[:, :column], donors[:, column : column + 1], X[:, column + 1 :]]
        return sp.hstack(parts, format="csr")
    if isinstance(X, np.ndarray):
        X = X.copy()
        X[:, column] = donors[:, column]
        return X
    frame, source = _frame(X), _frame(donors)
    return frame.with_columns(source.get_column(frame.columns[column])).to_native()


def _frame(X: Any) -> Any:
    import narwhals

    frame = narwhals.from_native(X, eager_only=True)
    return narwhals.maybe_reset_index(frame)  # pandas aligns on its index
