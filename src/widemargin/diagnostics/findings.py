"""Everything that a report says about a model's predictions, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.decision import ranking
from widemargin.diagnostics import intervals, mistakes, profiles
from widemargin.diagnostics.curves import Curve, Reliability, class_curves, reliability
from widemargin.diagnostics.evidence import Evidence, Part
from widemargin.diagnostics.importance import HeldOut, Importance, measure_importance
from widemargin.readers.table import Table
from widemargin.runtime.types import Matrix

IMPORTANCE_SECONDS = 10.0
_MOST_RANKED_SCORES = 20_000_000
_MOST_MISTAKES, _MOST_PICTURES = 15, 20
_MOST_VALUES_SHOWN, _MOST_PROFILES = 8, 40


@dataclass(frozen=True, eq=False)
class ClassFindings:
    """What only a classifier has.

    Attributes:
        confusion: Counts of rows, with true labels down.
        roc, precision_recall: For each class or, of two, for the rarer.
        ranked_rows: How many rows those curves stand on.
        calibrated: The classes, in the order that `calibration` takes them.
    """

    confusion: np.ndarray
    roc: list[Curve]
    precision_recall: list[Curve]
    ranked_rows: int
    calibration: Reliability | None
    calibrated: list[str]


@dataclass(frozen=True)
class Mistake:
    """One row.

    Attributes:
        place: Its place in the evidence.
        where: Its line in the file or else its row, from 1; or its image's path.
        size: A regressor's error, the wrong class's probability, or the lead of its score.
        values: Those of the columns `Findings.shown_columns`.
    """

    place: int
    where: int | str
    truth: str | float
    predicted: str | float
    size: float
    values: list[object]


@dataclass(frozen=True, eq=False)
class Findings:
    """`importance` is of the score named `importance_of`. It is None if time was too short."""

    evidence: Evidence
    scores: list[intervals.Score]
    classes: ClassFindings | None
    column_names: Sequence[str]
    profiles: list[profiles.Profile]
    importance: Importance | None
    importance_of: str
    shown_columns: list[str]
    mistakes: list[Mistake]


def find(evidence: Evidence, seed: int = 0, seconds: float = IMPORTANCE_SECONDS) -> Findings:
    """`seconds` bounds the one slow part, the importance of the columns."""
    names, measure = _column_names(evidence), _importance_measure(evidence)
    importance = None
    if len(names) and evidence.parts:
        importance = _importance(evidence, measure, seconds, seed)
    by_use = range(len(names)) if importance is None else importance.columns.tolist()
    shown = list(by_use[:_MOST_VALUES_SHOWN])
    return Findings(
        evidence=evidence,
        scores=intervals.scores_of(evidence),
        classes=None if evidence.labels is None else _of_classes(evidence, evidence.labels, seed),
        column_names=names,
        profiles=[
            profiles.profile(names[place], profiles.column_of(evidence.X, place))
            for place in sorted(by_use[:_MOST_PROFILES])
        ],
        importance=importance,
        importance_of=measure,
        shown_columns=[names[place] for place in shown],
        mistakes=_mistakes(evidence, shown),
    )


class _Numbered(Sequence[str]):
    """Names for a matrix's columns, of which there may be billions."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, place: Any) -> Any:
        return f"feature {self._numbers[place]}"


def _column_names(evidence: Evidence) -> Sequence[str]:
    X, first = evidence.X, evidence.first_column
    if isinstance(X, Table):
        return [name if X.schema.has_header else f"column {name}" for name in X.columns]
    return [] if evidence.has_images else _Numbered(range(first, first + X.shape[1]))


def _of_classes(evidence: Evidence, labels: list[str], seed: int) -> ClassFindings:
    truth, scores, size = evidence.truth, evidence.scores, len(labels)
    cells = truth.astype(np.int64) * size + evidence.predicted
    confusion = np.bincount(cells, minlength=size**2).reshape(size, size)
    if scores is None:
        return ClassFindings(confusion, [], [], 0, None, [])
    classes = labels[: scores.shape[1]]
    places = [int(confusion[0].sum() >= confusion[1].sum())] if len(classes) == 2 else None
    rows: slice | np.ndarray = slice(None)
    if len(truth) * len(places or classes) > _MOST_RANKED_SCORES:
        most = _MOST_RANKED_SCORES // len(classes)
        rows = np.random.default_rng(seed).choice(len(truth), most, replace=False)
    ranked = truth[rows], scores[rows], places or range(len(classes))
    roc, precise = (class_curves(*ranked, precision=each) for each in (False, True))
    calibration = None
    if evidence.are_probabilities:
        if places == [0]:
            truth, scores, classes = 1 - truth, scores[:, ::-1], classes[::-1]
        calibration = reliability(truth, scores)
    return ClassFindings(confusion, roc, precise, len(ranked[0]), calibration, classes)


def _importance_measure(evidence: Evidence) -> str:
    """One that moves when a useful column is lost."""
    if evidence.labels is None:
        return "mae"
    usual = "accuracy" if evidence.costs is None else "mean_cost"
    if evidence.scores is None or (evidence.costs is not None and np.ptp(evidence.predicted)):
        return usual
    counts = (_counts(values, evidence.scores) for values in (evidence.truth, evidence.predicted))
    return "roc_auc" if ranking.needs_ranking(*counts) else usual


def _counts(places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of the classes that have a score."""
    return np.bincount(places, minlength=scores.shape[1])[: scores.shape[1]]


def _importance(evidence: Evidence, measure: str, seconds: float, seed: int) -> Importance | None:
    truth = np.zeros(evidence.X.shape[0], evidence.truth.dtype)
    truth[evidence.rows] = evidence.truth
    weights = np.zeros(len(truth))
    weights[evidence.rows] = 1 if evidence.weights is None else evidence.weights
    weights /= weights[evidence.rows].mean()
    ranks, ranked = measure == "roc_auc", np.empty(0, int)
    if evidence.scores is not None:
        ranked = ranking.main_classes(_counts(evidence.truth, evidence.scores))

    def held_out(part: Part) -> HeldOut:
        def loss(X: Table | Matrix, rows: np.ndarray) -> np.ndarray:
            if ranks:
                assert part.score is not None
                return ranking.ranking_loss(
                    truth[rows], np.asarray(part.score(X)), ranked, weights[rows]
                )
            predicted = part.predict(X)
            if evidence.costs is not None:
                return weights[rows] * np.nan_to_num(evidence.costs[truth[rows], predicted])
            misses = predicted - truth[rows]
            return weights[rows] * (np.abs(misses) if measure == "mae" else misses != 0)

        return HeldOut(evidence.rows[part.places], loss)

    parts = [held_out(part) for part in evidence.parts if len(part.places)]
    return measure_importance(evidence.X, truth, parts, seconds, seed, ranks=ranks)


def _mistakes(evidence: Evidence, columns: list[int]) -> list[Mistake]:
    X, labels, truth, predicted = evidence.X, evidence.labels, evidence.truth, evidence.predicted
    count = _MOST_PICTURES if evidence.has_images else _MOST_MISTAKES
    if labels is None:
        places, sizes = mistakes.largest_errors(truth, predicted, count)
    else:
        places, sizes = mistakes.surest_mistakes(
            truth, predicted, evidence.scores, evidence.are_probabilities, count, evidence.costs
        )

    def where(row: int) -> int | str:
        if isinstance(X, Table):
            return int(X.lines[row])
        if evidence.has_images:
            return str(X[row])
        return row + 1 if evidence.lines is None else int(evidence.lines[row])

    def named(value: int) -> str | float:
        return value if labels is None else labels[value]

    return [
        Mistake(
            place=int(place),
            where=where(row),
            truth=named(truth[place]),
            predicted=named(predicted[place]),
            size=size,
            values=[profiles.cell(X, row, column) for column in columns],
        )
        for place, row, size in zip(places, evidence.rows[places].tolist(), sizes, strict=True)
    ]
