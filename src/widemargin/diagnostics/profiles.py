"""What each column of the data holds."""

from dataclasses import dataclass

import numpy as np

from widemargin.readers.table import Column, Table, Texts, kind_of
from widemargin.runtime.types import Matrix, issparse

_BARS = 20
_COMMONEST = 3


@dataclass(frozen=True)
class Profile:
    """One column.

    Attributes:
        missing: A share of the rows.
        landmarks: The least value, the median and the greatest; or the commonest texts.
        bars: Counts of rows: a histogram, or those of the commonest texts.
    """

    name: str
    kind: str
    missing: float
    distinct: int
    landmarks: list[object]
    bars: list[int]


def column_of(X: Table | Matrix, place: int) -> Column:
    if isinstance(X, Table):
        return list(X.columns.values())[place]
    values = X[:, place : place + 1].toarray()[:, 0] if issparse(X) else X[:, place]
    return values.astype(np.float64)


def profile(name: str, column: Column) -> Profile:
    if isinstance(column, Texts):
        counts = np.bincount(column.codes[column.codes >= 0])
        order = np.argsort(-counts, kind="stable")[: min(_BARS, np.count_nonzero(counts))]
        missing, distinct = float(np.mean(column.codes < 0)), int(np.count_nonzero(counts))
        commonest = column.values[order[:_COMMONEST]].tolist()
        return Profile(name, kind_of(column), missing, distinct, commonest, counts[order].tolist())
    values = np.sort(column[np.isfinite(column)])
    missing = 1 - len(values) / len(column)
    if not len(values):
        return Profile(name, kind_of(column), missing, 0, [], [])
    distinct = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    halves = values.astype(np.float64) / 2  # whose differences cannot overflow
    bars = min(_BARS, distinct)
    places = (halves - halves[0]) / (halves[-1] - halves[0] or 1) * bars
    counts = np.bincount(np.minimum(places.astype(int), bars - 1))
    landmarks = list(values[[0, (len(values) - 1) // 2, -1]])
    return Profile(name, kind_of(column), missing, distinct, landmarks, counts.tolist())


def cell(X: Table | Matrix, row: int, place: int) -> object:
    """One value, as its file wrote it if that is known. None if it is missing."""
    if not isinstance(X, Table):
        return None if np.isnan(value := float(X[row, place])) else value
    name = list(X.columns)[place]
    column = X.written.get(name, X.columns[name])
    if isinstance(column, Texts):
        return column[[row]].tolist()[0]
    return None if np.isnan(column[row]) else column[row]
