"""A model's predictions against a file's true values, counted a batch at a time."""

import math
import os
import shlex
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.decision.ranking import areas
from widemargin.diagnostics.curves import log_losses
from widemargin.inference.applying import Predictor
from widemargin.inference.matching import (
    LabelIndex,
    are_marked_numbers,
    is_marked,
    label_value,
    nearest,
)
from widemargin.protocol.abilities import has_probabilities
from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.readers.batches import Batch
from widemargin.readers.table import Column, Table, Texts
from widemargin.readers.tables.marks import MISSING_MARKS
from widemargin.readers.tables.names import some
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.types import Matrix

_NO_LABEL = -1
_MOST_HINTS = 10
_MOST_RANKED_SCORES = 1 << 23


@dataclass(frozen=True)
class Scores:
    """`confusion[i][j]` counts the rows of true label `labels[i]` predicted as `labels[j]`.

    The labels are the classes, then any actions, then any labels that the model never saw.
    Balanced accuracy and `f1_macro` are means over those that occur. What the model or the rows do
    not allow is None, as `mean_cost` is without costs.

    Attributes:
        precision, recall: By class. NaN for one that is never predicted, or that never occurs.
        roc_auc, average_precision: Of the class `positive`, which is the rarer of two. Of more
            classes, the mean of each against the rest.
        n_ranked: The rows that those two stand on, if they are a sample.
    """

    n: int
    accuracy: float
    balanced_accuracy: float
    labels: list[str]
    confusion: list[list[int]]
    f1_macro: float
    precision: dict[str, float]
    recall: dict[str, float]
    roc_auc: float | None = None
    average_precision: float | None = None
    positive: str | None = None
    n_ranked: int | None = None
    log_loss: float | None = None
    mean_cost: float | None = None
    actions: list[str] | None = None


@dataclass(frozen=True)
class Errors:
    """`r2` is NaN where the true values do not vary. The last two are of any intervals."""

    n: int
    rmse: float
    mae: float
    r2: float
    coverage: float | None = None
    mean_width: float | None = None


@dataclass(frozen=True)
class Outcomes:
    """The rows that have a true value. For classes, both are places in the scores' `labels`.

    Attributes:
        scores: For each class. They are probabilities if the model gives any. For a quantity,
            the ends of any intervals.
        inputs: What the model was given for these rows, in pieces.
    """

    truth: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray | None
    lines: np.ndarray
    inputs: list[Table | Matrix]


@dataclass(frozen=True)
class Evaluation:
    figures: Scores | Errors
    n_unlabelled: int
    outcomes: Outcomes | None


def evaluate(
    predictor: Predictor,
    batches: Iterable[Batch],
    name: str,
    monitor: Monitor,
    renames: Sequence[tuple[str, str]] = (),
    keep_rows: bool = False,
) -> Evaluation:
    """Score the batches of the file `name`, after each rename of a label from old to new.

    Memory is bounded, however long the file, unless `keep_rows` asks for the outcomes.
    """
    if renames and not predictor.classes:
        raise InputError("--map-label renames classes, but this model is a regressor.")
    marks = predictor.expected.schema.unlabelled if predictor.expected.schema else ()
    tally = _Confusion(predictor, name, renames, marks) if predictor.classes else _Residuals(marks)
    n_unlabelled, n_labelled, kept = 0, 0, []
    for batch in batches:
        truth, is_labelled = tally.true_values(batch.truth)
        n_unlabelled += int(np.count_nonzero(~is_labelled))
        if len(rows := np.flatnonzero(is_labelled)):
            n_labelled += len(rows)
            X = batch.X if is_labelled.all() else batch.X[rows]
            predicted, scores = predictor.predict_scored(X)
            if predictor.interval is not None:
                scores = predictor.bounds(X, predicted)
            tally.add(truth[rows], predicted, scores)
            if keep_rows:
                kept.append((truth[rows], predicted, scores, batch.lines[rows], X))
        monitor.tick(batch.progress)
    if not n_labelled:
        raise InputError(f"No row of {name} has a true value. For predictions, use predict.")
    return Evaluation(tally.figures(), n_unlabelled, _outcomes(kept) if keep_rows else None)


def _outcomes(kept: list[tuple[Any, ...]]) -> Outcomes:
    truth, values, scores, lines, inputs = zip(*kept, strict=True)
    return Outcomes(
        np.concatenate(truth),
        np.concatenate(values),
        None if scores[0] is None else np.concatenate(scores),
        np.concatenate(lines),
        list(inputs),
    )


class _Residuals:
    """Running sums. Those of the true values are about the first, so that little cancels."""

    def __init__(self, marks: Sequence[str]) -> None:
        self._marks = marks
        self._n, self._origin, self._sums = 0, 0.0, np.zeros(4)
        self._of_intervals: list[tuple[int, float]] = []

    def true_values(self, column: Column | None) -> tuple[np.ndarray, np.ndarray]:
        values = np.asarray(column, np.float64)
        return values, ~(np.isnan(values) | are_marked_numbers(values, self._marks))

    def add(self, truth: np.ndarray, predictions: np.ndarray, bounds: np.ndarray | None) -> None:
        if bounds is not None:
            inside = np.count_nonzero((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))
            self._of_intervals.append((int(inside), float(np.diff(bounds).sum())))
        self._origin = self._origin if self._n else truth[0]
        self._n += len(truth)
        misses, shifts = predictions - truth, truth - self._origin
        self._sums += [(misses**2).sum(), np.abs(misses).sum(), shifts.sum(), (shifts**2).sum()]

    def figures(self) -> Errors:
        squared, absolute, shift, squared_shift = (self._sums / self._n).tolist()
        variance = squared_shift - shift * shift
        r2 = 1 - squared / variance if variance > 0 else math.nan
        means = [sum(each) / self._n for each in zip(*self._of_intervals, strict=True)]
        return Errors(self._n, math.sqrt(squared), absolute, r2, *means)


class _Ranking:
    """The scores of the rows whose label is a class: all, or of very many a random sample."""

    def __init__(self, classes: Sequence[str], are_probabilities: bool) -> None:
        self._classes, self._loss = classes, 0.0 if are_probabilities else None
        self._held: list[tuple[np.ndarray, np.ndarray]] = []
        self._random, self._share = np.random.default_rng(0), 1.0

    def add(self, truth: np.ndarray, scores: np.ndarray) -> None:
        if not (is_class := truth < len(self._classes)).all():
            truth, scores = truth[is_class], scores[is_class]
        if self._loss is not None:
            self._loss += float(log_losses(truth, scores).sum(dtype=np.float64))
        self._held.append(self._thinned(truth.astype(np.int32), scores, self._share))
        while sum(scores.size for _, scores in self._held) > _MOST_RANKED_SCORES:
            self._held = [self._thinned(*each, 0.5) for each in self._held]
            self._share /= 2

    def _thinned(
        self, truth: np.ndarray, scores: np.ndarray, share: float
    ) -> tuple[np.ndarray, np.ndarray]:
        is_kept = self._random.random(len(truth)) < share if share < 1 else slice(None)
        return truth[is_kept], scores[is_kept]

    def figures(self, counts: np.ndarray) -> dict[str, Any]:
        """Fields of `Scores`, given the rows of each class."""
        if not self._held:
            return {}
        found: dict[str, Any] = (
            {} if self._loss is None else {"log_loss": self._loss / counts.sum()}
        )
        places = [int(counts[0] >= counts[1])] if len(counts) == 2 else range(len(counts))
        each = []
        for place in places:
            members = np.concatenate([own[truth == place, place] for truth, own in self._held])
            others = np.concatenate([own[truth != place, place] for truth, own in self._held])
            each += [areas(members, others)] if len(members) and len(others) else []
        if each:
            found["roc_auc"], found["average_precision"] = np.mean(each, axis=0).tolist()
            found["positive"] = self._classes[places[0]] if len(places) == 1 else None
            found["n_ranked"] = len(members) + len(others) if self._share < 1 else None
        return found


class _Confusion:
    """Counts by true and predicted label. Labels that the model never saw join as they appear."""

    def __init__(
        self,
        predictor: Predictor,
        name: str,
        renames: Sequence[tuple[str, str]],
        marks: Sequence[str],
    ) -> None:
        self._marks = marks
        self._predictor, self._name, self._renames = predictor, name, renames
        self._known, self._old = LabelIndex(predictor.labels), LabelIndex([r[0] for r in renames])
        self._labels, self._renamed = list(predictor.labels), set[str]()
        self._unseen: dict[object, int] = {}
        self._counts = np.zeros((len(self._labels),) * 2, np.int64)
        self._ranking = _Ranking(predictor.classes, has_probabilities(predictor.model))

    def true_values(self, column: Column | None) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(column, Texts)
        places = np.array([*map(self._place, column.values), _NO_LABEL])[column.codes]
        return places, places != _NO_LABEL

    def _place(self, text: str) -> int:
        if (rename := self._old.find(text)) is not None:
            old, new = self._renames[rename]
            # Where 1 and 01 are both classes, to rename one is not to rename the other.
            if text == old or self._known.find(text) in (None, self._known.find(old)):
                self._renamed.add(old)
                text = new
        if (place := self._known.find(text)) is not None:
            return place
        if not text or text in MISSING_MARKS or is_marked([text], self._marks)[0]:
            return _NO_LABEL
        place = self._unseen.setdefault(label_value(text), len(self._labels))
        if place == len(self._labels):
            self._labels.append(text)
        if len(self._unseen) > MAX_CLASSES:
            raise InputError(
                f"{self._name} has over {MAX_CLASSES:,} different labels, so they are not classes."
            )
        return place

    def add(self, truth: np.ndarray, predictions: np.ndarray, scores: np.ndarray | None) -> None:
        if scores is not None:
            self._ranking.add(truth, scores)
        if more := len(self._labels) - len(self._counts):
            self._counts = np.pad(self._counts, (0, more))
        np.add.at(self._counts, (truth, predictions), 1)

    def figures(self) -> Scores:
        self._report_labels()
        counts, predictor = self._counts, self._predictor
        totals, right = counts.sum(axis=1), counts.diagonal()
        said, occurs, classes = counts.sum(axis=0), totals > 0, predictor.classes
        with np.errstate(invalid="ignore"):
            precision, recall, f1 = right / said, right / totals, 2 * right / (said + totals)
        mean_cost = None
        if predictor.costs is not None:
            priced = counts[: len(predictor.classes), : len(predictor.labels)]
            mean_cost = float((priced * predictor.costs).sum() / priced.sum())
        return Scores(
            n=int(totals.sum()),
            accuracy=float(right.sum() / totals.sum()),
            balanced_accuracy=float(recall[occurs].mean()),
            labels=self._labels,
            confusion=counts.tolist(),
            f1_macro=float(f1[occurs].mean()),
            precision=dict(zip(classes, precision.tolist(), strict=False)),
            recall=dict(zip(classes, recall.tolist(), strict=False)),
            **self._ranking.figures(totals[: len(classes)]),
            mean_cost=mean_cost,
            actions=predictor.labels[len(predictor.classes) :] or None,
        )

    def _report_labels(self) -> None:
        for old in dict(self._renames).keys() - self._renamed:
            warnings.warn(f"{self._name} has no label {old!r} to map.", stacklevel=2)
        classes, totals = self._predictor.classes, self._counts.sum(axis=1)
        others = zip(self._labels[len(classes) :], totals[len(classes) :], strict=True)
        if not (unseen := [label for label, total in others if total]):
            return
        remedy = f"The model's classes are {some(classes)}. {_renaming(unseen, classes)}"
        if not totals[: len(classes)].any():
            raise InputError(
                f"No label of {self._name} is a class: it has {some(unseen)}. {remedy}"
            )
        effect = "" if self._predictor.costs is None else ", and are left out of the mean cost"
        warnings.warn(
            f"{self._name} has labels that the model never saw: {some(unseen)}. Their rows count "
            f"as wrong{effect}. {remedy}",
            stacklevel=2,
        )


def _renaming(unseen: Sequence[str], classes: Sequence[str]) -> str:
    quote = (lambda word: f'"{word}"') if os.name == "nt" else shlex.quote
    pairs = [(label, nearest(label, classes)) for label in unseen[:_MOST_HINTS]]
    flags = [f"--map-label {quote(old)} {quote(new)}" for old, new in pairs if new is not None]
    if not flags:
        return "Rename with --map-label OLD NEW."
    return f"If only the spelling differs, add: {' '.join(flags)}"
