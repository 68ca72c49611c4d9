"""Partial dependence: the mean prediction when every row is given the same value in one column."""

from typing import NamedTuple

import numpy as np

from widemargin.diagnostics import profiles
from widemargin.diagnostics.findings import Findings
from widemargin.diagnostics.importance import with_column
from widemargin.inference.anatomy import expected_columns
from widemargin.readers.table import Column, Table, Texts
from widemargin.runtime.progress import clock
from widemargin.search.folds import take

_ROWS = 200
_SECONDS = 5.0
_MOST_COLUMNS, _MOST_CLASSES, _MOST_LEVELS = 6, 5, 8
_QUANTILES = np.linspace(0.02, 0.98, 20)


class Response(NamedTuple):
    """`values` are numbers or dates, or a list of levels. `means` is (values, outputs)."""

    name: str
    values: np.ndarray | list[object]
    means: np.ndarray


def shown_classes(found: Findings) -> np.ndarray:
    """The rarer of two classes, or the commonest few of more. A regressor has one output."""
    truth, scores = found.evidence.truth, found.evidence.scores
    if scores is None:
        return np.zeros(1, int)
    order = np.argsort(-np.bincount(truth, minlength=scores.shape[1])[: scores.shape[1]])
    return order[1:] if len(order) == 2 else np.sort(order[:_MOST_CLASSES])


def responses_of(found: Findings) -> list[Response]:
    """For the most useful columns but those of free text, as far as time allows."""
    evidence, X, deadline = found.evidence, found.evidence.X, clock() + _SECONDS
    if found.importance is None or (evidence.labels is not None and evidence.scores is None):
        return []
    part, outputs = max(evidence.parts, key=lambda each: len(each.places)), shown_classes(found)
    schema = None if part.model is None else expected_columns(part.model).schema
    sample = evidence.rows[np.random.default_rng(0).permutation(part.places)[:_ROWS]]
    responses: list[Response] = []
    for place in found.importance.columns[found.importance.rises > 0].tolist():
        if len(responses) == _MOST_COLUMNS or clock() > deadline:
            break
        column = profiles.column_of(X, place)
        is_category = bool(schema and isinstance(X, Table) and [*X.columns][place] in schema.levels)
        donors = _commonest(column) if is_category else _spread_out(column)
        if len(donors) < 2:
            continue
        rows = take(X, np.tile(sample, len(donors)))
        rows = with_column(rows, take(X, donors.repeat(len(sample))), place)
        answers = np.asarray((part.score if found.classes and part.score else part.predict)(rows))
        means = answers.reshape(len(donors), len(sample), -1).mean(axis=1)[:, outputs]
        cells = [profiles.cell(X, row, place) for row in donors]
        values = cells if is_category else np.array(column[donors])
        responses.append(Response(found.column_names[place], values, means))
    return responses


def _commonest(column: Column) -> np.ndarray:
    """A row with each of the commonest levels."""
    keys = column.codes if isinstance(column, Texts) else column
    _, rows, counts = np.unique(keys, return_index=True, return_counts=True)
    return rows[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]


def _spread_out(column: Column) -> np.ndarray:
    """Rows with rising values: all that occur if those are few, and else some quantiles."""
    if isinstance(column, Texts):
        return np.empty(0, int)
    rows = np.flatnonzero(np.isfinite(column))
    if len(np.unique(column[rows])) > len(_QUANTILES):
        spots = (_QUANTILES * len(rows)).astype(int)
        rows = rows[np.argsort(column[rows], kind="stable")[spots]]
    return rows[np.unique(column[rows], return_index=True)[1]]
