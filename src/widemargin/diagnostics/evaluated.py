"""The evidence of an evaluation that kept its rows."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.diagnostics.evaluation import Evaluation, Scores
from widemargin.diagnostics.evidence import Evidence, Part, rule_of, square_costs
from widemargin.inference.applying import Predictor
from widemargin.protocol.abilities import has_probabilities
from widemargin.readers.table import Column, Table, Texts
from widemargin.runtime.muting import muted
from widemargin.runtime.types import Matrix


def evidence_of(predictor: Predictor, result: Evaluation) -> Evidence:
    outcomes, model = result.outcomes, predictor.model
    assert outcomes is not None
    X, rows = _joined(outcomes.inputs), np.arange(len(outcomes.truth))

    def predict(batch: Table | Matrix) -> np.ndarray:
        with muted():  # the evaluation has given them
            return predictor.predict(batch).values

    def score(batch: Table | Matrix) -> np.ndarray | None:
        with muted():
            return predictor.predict_scored(batch)[1]

    evidence = Evidence(
        X, rows, outcomes.truth, outcomes.predictions, [Part(rows, predict, score, model)],
        lines=outcomes.lines, first_column=predictor.expected.index_base or 0,
    )  # fmt: skip
    if not isinstance(result.figures, Scores):
        return dataclasses.replace(
            evidence, bounds=outcomes.scores, coverage=predictor.interval or 0
        )
    labels = result.figures.labels
    return dataclasses.replace(
        evidence,
        labels=labels,
        **rule_of(predictor.model, predictor.threshold),
        scores=outcomes.scores,
        are_probabilities=has_probabilities(predictor.model),
        costs=None if predictor.costs is None else square_costs(predictor.costs, len(labels)),
    )


def _joined(pieces: list[Any]) -> Table | Matrix:
    """All the rows; of a table, without the true values."""
    first = pieces[0]
    if not isinstance(first, Table):
        return sp.vstack(pieces, format="csr") if sp.issparse(first) else np.concatenate(pieces)
    names = [name for name in first.columns if name != first.schema.target]
    columns = {name: _joined_column([each.columns[name] for each in pieces]) for name in names}
    return Table(columns, np.concatenate([each.lines for each in pieces]), first.schema)


def _joined_column(pieces: list[Any]) -> Column:
    if not isinstance(pieces[0], Texts):
        return np.concatenate(pieces)
    places: dict[str, int] = {}
    codes = [
        np.array([*(places.setdefault(text, len(places)) for text in each.values), -1])[each.codes]
        for each in pieces
    ]
    return Texts(np.concatenate(codes), np.array(list(places), object))
