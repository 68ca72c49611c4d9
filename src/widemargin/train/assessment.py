"""How well the chosen model does on rows that it has not seen.

The best score of a search is too good, since the search picked it for being so. The choice is
therefore scored again on new folds. Where the rows are so few that luck could still explain much
of its lead over the baseline, the whole search is repeated inside each fold.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline

from widemargin.inference.anatomy import class_scores
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.readers.table import Table
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Matrix
from widemargin.search.folds import Fold
from widemargin.search.state import OutOfTimeError
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, METRICS
from widemargin.train.plans.candidates import Candidate, deciding, fit_pipeline
from widemargin.train.plans.splitter import Split, Splitter
from widemargin.train.tuning.contest import tune
from widemargin.train.tuning.cross_validation import Objective, is_pairwise
from widemargin.train.tuning.search import standard_error

_MOST_NESTED_ROWS = 600
_LUCK = 2.5  # standard errors: about what the best of a hundred candidates gains by chance
_MATERIAL = 0.25  # of the lead over the baseline
_NOTICEABLE = 0.1  # of the distance from a faultless score


class HeldOut(NamedTuple):
    """A pipeline, and the rows of the examples that it has not seen, as it takes them."""

    pipeline: Pipeline
    rows: np.ndarray
    X: Table | Matrix


_Outcome = tuple[HeldOut, float, float, float]  # with the score, the baseline and the seconds


@dataclass(frozen=True)
class Assessment:
    """A cross-validation. Lower is better where the metric is an error or a cost.

    Attributes:
        scores, baselines: By fold; NaN where the metric has no value. The baseline always
            predicts the same: the commonest class, the cheapest action, the mean or the median.
        rows: How many rows the folds held.
        is_nested: Whether each fold made its own search.
        fit_seconds: The mean of the folds.
    """

    metric: str
    scores: np.ndarray
    baselines: np.ndarray
    rows: int
    folds: list[HeldOut]
    is_nested: bool
    fit_seconds: float

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.scores))

    @property
    def held_rows(self) -> np.ndarray:
        """One fold after another."""
        return np.concatenate([fold.rows for fold in self.folds])

    @property
    def held_turns(self) -> np.ndarray:
        """The fold of each of those."""
        return np.repeat(np.arange(len(self.folds)), [len(fold.rows) for fold in self.folds])

    @property
    def spread(self) -> float:
        """The standard deviation over the folds."""
        return float(np.nanstd(self.scores, ddof=min(1, np.isfinite(self.scores).sum() - 1)))

    @property
    def baseline(self) -> float:
        return float(np.nanmean(self.baselines))

    @property
    def lead(self) -> float:
        return METRICS[self.metric].sign * (self.mean - self.baseline)

    def is_clearly_worse_than(self, other: "Assessment") -> bool:
        sign = METRICS[self.metric].sign
        gap, shortfall = sign * (other.mean - self.mean), abs(self.mean - (sign > 0))
        noise = math.hypot(standard_error(self.scores), standard_error(other.scores))
        return gap > max(2 * noise, _NOTICEABLE * shortfall)

    def as_dict(self) -> dict[str, object]:
        return {
            "metric": self.metric,
            "score": self.mean,
            "spread": self.spread,
            "baseline": self.baseline,
            "scores": self.scores,
            "rows": self.rows,
            "nested": self.is_nested,
        }


def fresh_split(examples: Examples, size: int, objective: Objective) -> Split:
    """Other folds than those of the search."""
    return Splitter(examples, objective.split.cv, objective.split.seed + 1).split(size)


def assess(
    winner: Candidate, examples: Examples, split: Split, objective: Objective
) -> Assessment | None:
    """None if no fold can be scored."""
    return _cross_validate(winner, None, examples, split, objective)


def assess_fitted(
    pipelines: Sequence[Pipeline],
    fit_seconds: float,
    examples: Examples,
    split: Split,
    objective: Objective,
) -> Assessment | None:
    """Of one pipeline for each fold, fitted already."""

    def run(place: int) -> _Outcome:
        fold = split.folds[place]
        train, unseen = examples.take(split.rows[fold.train]), split.rows[fold.scored[0]]
        held = HeldOut(pipelines[place], unseen, examples.X[unseen])
        return _outcome(held, fit_seconds, train, examples, objective)

    outcomes = parallel_map(run, range(len(pipelines)), objective.threads)
    return _assessment(outcomes, split, objective.metric, is_nested=False)


def may_be_luck(plain: Assessment, examples: Examples) -> bool:
    """Whether the rows are so few that choosing on them could explain much of the lead."""
    distinct = len(examples.y if examples.copies is None else np.unique(examples.copies))
    luck = _LUCK * standard_error(plain.scores)
    return distinct <= _MOST_NESTED_ROWS and luck > _MATERIAL * plain.lead


def reassess(
    plain: Assessment, candidates: Sequence[Candidate], examples: Examples, objective: Objective
) -> Assessment:
    """The nested assessment, if it is called for and time allows; otherwise the plain one.

    `objective` are those of the search.
    """
    if not may_be_luck(plain, examples):
        return plain

    def choose(train: Examples) -> Candidate:
        tuning = tune(candidates, train, objective)
        if tuning and tuning.limit_reached:
            raise OutOfTimeError
        return tuning.winner if tuning else candidates[0]

    try:
        split = fresh_split(examples, len(examples.y), objective)
        scoring = dataclasses.replace(objective, metric=plain.metric)
        return _cross_validate(candidates[0], choose, examples, split, scoring) or plain
    except OutOfTimeError:
        return plain


def held_out_scores(folds: list[HeldOut], classes: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """A class that a fold never saw gets no chance, or that fold's lowest score."""
    parts, are_probabilities = [], False
    for fold in folds:
        with muted():
            own, are_probabilities = class_scores(fold.pipeline, fold.X)
        if own is None:
            return None, False
        parts.append(np.full((len(own), len(classes)), 0.0 if are_probabilities else own.min()))
        parts[-1][:, np.searchsorted(classes, fold.pipeline.classes_)] = own
    return np.concatenate(parts), are_probabilities


def _cross_validate(
    usual: Candidate,
    choose: Callable[[Examples], Candidate] | None,
    examples: Examples,
    split: Split,
    objective: Objective,
) -> Assessment | None:
    """Each fold fits the `usual` candidate, or else the one that it chooses for itself."""
    quiet = dataclasses.replace(objective.resources, verbose=False)

    def run(fold: Fold) -> _Outcome:
        seen, unseen = split.rows[fold.train], split.rows[fold.scored[0]]
        train, test = examples.take(seen), examples.take(unseen)
        if is_pairwise(usual):
            train, test = (dataclasses.replace(e, X=e.matrix[:, seen]) for e in (train, test))
        if examples.describe_anew is not None:
            own = zip((train, test), examples.describe_anew(seen, unseen), strict=True)
            train, test = (dataclasses.replace(e, X=X) for e, X in own)
        candidate, started = choose(train) if choose else usual, time.perf_counter()
        pipeline = fit_pipeline(candidate, train, quiet)
        seconds = time.perf_counter() - started
        return _outcome(HeldOut(pipeline, unseen, test.X), seconds, train, examples, objective)

    if not split.folds:
        return None
    with muted():  # the final fit gives any that matter
        outcomes = parallel_map(run, split.folds, objective.fold_threads(usual))
    return _assessment(outcomes, split, objective.metric, is_nested=choose is not None)


def _outcome(
    held: HeldOut, seconds: float, train: Examples, examples: Examples, objective: Objective
) -> _Outcome:
    test = examples.take(held.rows)
    score = objective.score(held.pipeline, held.X, test.y, test.weights)
    # Of even classes, a fold's commonest in training is its rarest in the test.
    baseline = _baseline(examples if examples.task == CLASSIFY else train, test, objective)
    return held, score, baseline, seconds


def _assessment(
    outcomes: list[_Outcome], split: Split, metric: str, is_nested: bool
) -> Assessment | None:
    folds, scores, baselines, seconds = map(list, zip(*outcomes, strict=True))
    if not np.isfinite(scores).any():
        return None
    sign = METRICS[metric].sign
    by_fold = sign * np.array(scores), sign * np.array(baselines)
    return Assessment(metric, *by_fold, len(split.rows), folds, is_nested, float(np.mean(seconds)))


def _baseline(train: Examples, test: Examples, objective: Objective) -> float:
    if objective.metric == "f1":  # which is 0 for the other class
        model = DummyClassifier(strategy="constant", constant=np.array([objective.positive]))
    elif train.task == CLASSIFY:
        model = deciding(DummyClassifier(), objective.costs)
    elif objective.metric == "rmsle":
        model = TargetScaler(DummyRegressor(), log="log1p")
    else:
        model = DummyRegressor(strategy="median" if objective.metric == "mae" else "mean")
    model.fit(np.zeros((len(train.y), 1)), train.y, sample_weight=train.weights)
    return objective.score(model, np.zeros((len(test.y), 1)), test.y, test.weights)
