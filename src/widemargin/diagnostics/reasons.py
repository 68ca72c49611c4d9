"""The columns behind each of the worst mistakes."""

from typing import NamedTuple

import numpy as np

from widemargin.diagnostics import profiles
from widemargin.diagnostics.evidence import Evidence
from widemargin.diagnostics.findings import Findings
from widemargin.readers.table import Table
from widemargin.reasons.explainer import Explainer, Reasons
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.runtime.progress import clock
from widemargin.search.folds import take

_SECONDS = 5.0
_REASONS = 3
_MOST_COLUMNS = 1 << 18  # each row costs as much as a dense one


class Reason(NamedTuple):
    """A column with the row's cell in it, or a word."""

    name: str
    effect: float
    has_cell: bool = False
    cell: object = None


def reasons_for_mistakes(found: Findings) -> dict[int, list[Reason]]:
    """By `Mistake.place`, as far as time allows. A positive effect favours a wrong class."""
    evidence, deadline = found.evidence, clock() + _SECONDS
    places = np.array([mistake.place for mistake in found.mistakes], int)
    unit = "probability" if evidence.are_probabilities else "auto"
    by_place: dict[int, list[Reason]] = {}
    for part in evidence.parts:
        own = places[np.isin(places, part.places)]
        if part.model is None or not len(own) or len(found.column_names) > _MOST_COLUMNS:
            continue
        try:
            with muted():
                explainer = Explainer(part.model, take(evidence.X, evidence.rows[own]), unit)
                for place, piece in zip(own.tolist(), explainer.pieces(1), strict=True):
                    if output := _output(explainer, evidence, place):
                        by_place[place] = _largest(found, piece, place, *output)
                    if clock() > deadline:
                        return by_place
        except InputError:  # a model that cannot be explained still gets its page
            break
    return by_place


def _output(explainer: Explainer, evidence: Evidence, place: int) -> tuple[int, int] | None:
    """The one that speaks for the row's prediction, and its sign. An action has none."""
    if evidence.labels is None:
        return 0, 1
    answer, count = evidence.predicted[place], len(explainer.base)
    if evidence.scores is None or not answer < evidence.scores.shape[1] == max(count, 2):
        return None
    return (0, 2 * answer - 1) if count == 1 else (answer, 1)


def _largest(found: Findings, piece: Reasons, place: int, output: int, sign: int) -> list[Reason]:
    X, row, reasons = found.evidence.X, found.evidence.rows[place], []
    for player, name, effect in piece.largest(0, output, _REASONS):
        column: int | None = player
        if isinstance(X, Table):
            column = found.column_names.index(name) if name in found.column_names else None
        if effect and column is None:
            reasons.append(Reason(name, sign * effect))
        elif effect and column is not None:
            cell = profiles.cell(X, row, column)
            reasons.append(Reason(found.column_names[column], sign * effect, True, cell))
    return reasons
