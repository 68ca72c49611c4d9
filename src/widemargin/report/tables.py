"""The rows of the report's tables."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.decision.tradeoff import Tradeoff
from widemargin.diagnostics.evidence import Evidence
from widemargin.diagnostics.findings import ClassFindings
from widemargin.diagnostics.intervals import Score
from widemargin.report.formats import MEASURES

_MOST_IN_ORDER = 12
_MOST_CELLS = 12
_RECALLS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Card(NamedTuple):
    """A score. `marks` place its low end, value, high end and baseline on a scale of 0 to 100."""

    score: Score
    marks: list[float]
    doubt: str


class ClassRow(NamedTuple):
    label: str
    rows: int
    recall: float
    precision: float
    f1: float
    roc_area: float


class Cell(NamedTuple):
    """Of the confusion matrix. `share` is of the true class's rows, or of the total cost."""

    truth: str
    predicted: str
    rows: int
    share: float
    cost: float = math.nan


class ThresholdRow(NamedTuple):
    threshold: float
    flagged: int
    caught: int
    recall: float
    precision: float
    is_own: bool


def card(score: Score) -> Card:
    values = np.array([score.low, score.value, score.high, score.baseline])
    higher_is_better = MEASURES[score.name].higher_is_better
    least, most = min(0, values.min()), 1 if higher_is_better else max(0, values.max())
    doubt = "Not clearly better"
    if not score.low <= score.baseline <= score.high:
        doubt = "" if (score.value > score.baseline) == higher_is_better else "Worse than baseline"
    return Card(score, (100 * (values - least) / (most - least or 1)).round(1).tolist(), doubt)


def class_rows(found: ClassFindings, labels: list[str]) -> list[ClassRow]:
    """The classes that occur: in order if they are few, and otherwise the weakest first."""
    right, rows, said = found.confusion.diagonal(), *(found.confusion.sum(axis=a) for a in (1, 0))
    areas = {curve.place: curve.area for curve in found.roc}
    table = [
        ClassRow(
            label=labels[place],
            rows=int(rows[place]),
            recall=right[place] / rows[place],
            precision=right[place] / said[place] if said[place] else math.nan,
            f1=2 * right[place] / (rows[place] + said[place]),
            roc_area=areas.get(place, math.nan),
        )
        for place in np.flatnonzero(rows).tolist()
    ]
    return table if len(table) <= _MOST_IN_ORDER else sorted(table, key=lambda row: row.f1)


def frequent_confusions(confusion: np.ndarray, labels: list[str]) -> list[Cell]:
    totals = confusion.sum(axis=1)
    return [
        Cell(labels[i], labels[j], int(confusion[i, j]), confusion[i, j] / totals[i])
        for i, j in _largest(confusion - np.diag(confusion.diagonal()))
    ]


def cost_rows(confusion: np.ndarray, costs: np.ndarray, labels: list[str]) -> list[Cell]:
    """The outcomes that cost, or gain, the most in all."""
    amounts = np.abs(confusion * np.nan_to_num(costs))
    total = amounts.sum()
    return [
        Cell(labels[i], labels[j], int(confusion[i, j]), amounts[i, j] / total, costs[i, j])
        for i, j in _largest(amounts)
    ]


def threshold_rows(evidence: Evidence) -> list[ThresholdRow]:
    """Round thresholds that catch about each tenth of the positive class, and the model's own."""
    if evidence.positive is None or evidence.scores is None:
        return []
    scores, is_case = evidence.scores[:, evidence.positive], evidence.truth == evidence.positive
    curve = Tradeoff.of(is_case, scores, None)
    found = [curve.thresholds[curve.for_recall(share)] for share in _RECALLS] * int(is_case.any())
    own = [] if evidence.threshold is None else [evidence.threshold]
    rows = []
    for threshold in sorted({*(float(f"{each:.2g}") for each in found), *own}, reverse=True):
        flagged, caught = (int(((scores > threshold) & each).sum()) for each in (True, is_case))
        shares = caught / max(1, is_case.sum()), caught / flagged if flagged else math.nan
        rows.append(ThresholdRow(threshold, flagged, caught, *shares, threshold in own))
    return rows


def _largest(amounts: np.ndarray) -> list[list[int]]:
    cells = np.argwhere(amounts)
    return cells[np.argsort(-amounts[tuple(cells.T)], kind="stable")[:_MOST_CELLS]].tolist()
