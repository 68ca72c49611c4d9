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
from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline

from widemargin.inference.anatomy import class_scores
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map
from widemargin.search.folds import Fold
from widemargin.search.ledger import OutOfTimeError
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, METRICS
from widemargin.train.plans.candidates import Contender, deciding, fit_pipeline
from widemargin.train.plans.splitter import Split, Splitter
from widemargin.train.tuning.contest import tune
from widemargin.train.tuning.cross_validation import Terms
from widemargin.train.tuning.search import standard_error

_MOST_NESTED_ROWS = 600
_LUCK = 2.5  # standard errors: about what the best of a hundred candidates gains by chance
_MATERIAL = 0.25  # of the lead over the baseline
_NOTICEABLE = 0.1  # of the distance from a faultless score


class HeldOut(NamedTuple):
    """A pipeline, and the rows of the examples that it has not seen, as it takes them."""

    pipeline: Pipeline
    rows: np.ndarray
    X: Any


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

    def as_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "score": self.mean,
            "spread": self.spread,
            "baseline": self.baseline,
            "scores": self.scores,
            "rows": self.rows,
            "nested": self.is_nested,
        }


def fresh_split(examples: Examples, size: int, terms: Terms) -> Split:
    """Other folds than those of the search."""
    return Splitter(examples, terms.request.folds, terms.request.seed + 1).split(size)


def assess(winner: Contender, examples: Examples, split: Split, terms: Terms) -> Assessment | None:
    """None if no fold can be scored."""
    return _cross_validate(lambda _: winner, examples, split, terms, is_nested=False)


def reassess(
    plain: Assessment, contenders: Sequence[Contender], examples: Examples, terms: Terms
) -> Assessment:
    """The nested assessment, if it is called for and time allows; otherwise the plain one.

    `terms` are those of the search.
    """
    luck = _LUCK * standard_error(plain.scores)
    distinct = len(examples.y if examples.copies is None else np.unique(examples.copies))
    if distinct > _MOST_NESTED_ROWS or luck <= _MATERIAL * plain.lead:
        return plain

    def choose(train: Examples) -> Contender:
        tuning = tune(contenders, train, terms)
        if tuning and tuning.limit_reached:
            raise OutOfTimeError
        return tuning.winner if tuning else contenders[0]

    try:
        split = fresh_split(examples, len(examples.y), terms)
        scoring = dataclasses.replace(terms, metric=plain.metric)
        return _cross_validate(choose, examples, split, scoring, is_nested=True) or plain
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
    choose: Callable[[Examples], Contender],
    examples: Examples,
    split: Split,
    terms: Terms,
    is_nested: bool,
) -> Assessment | None:
    request = dataclasses.replace(terms.request, verbose=False, device="cpu")
    is_pairwise = request.parameters.get("kernel") == "precomputed"

    def run(fold: Fold) -> tuple[HeldOut, float, float, float]:
        seen, unseen = split.rows[fold.train], split.rows[fold.judged[0]]
        train, test = examples.take(seen), examples.take(unseen)
        if is_pairwise:
            train, test = (dataclasses.replace(e, X=e.X[:, seen]) for e in (train, test))
        if examples.describe_anew is not None:
            own = zip((train, test), examples.describe_anew(seen, unseen), strict=True)
            train, test = (dataclasses.replace(e, X=X) for e, X in own)
        contender, started = choose(train), time.perf_counter()
        pipeline = fit_pipeline(contender, train.X, train.y, train.weights, request)
        seconds = time.perf_counter() - started
        score = terms.score(pipeline, test.X, test.y, test.weights)
        # Of even classes, a fold's commonest in training is its rarest in the test.
        baseline = _baseline(examples if examples.task == CLASSIFY else train, test, terms)
        return HeldOut(pipeline, unseen, test.X), score, baseline, seconds

    if not split.folds:
        return None
    with muted():  # the final fit gives any that matter
        results = parallel_map(run, split.folds, terms.fold_threads)
    folds, scores, baselines, seconds = map(list, zip(*results, strict=True))
    if not np.isfinite(scores).any():
        return None
    sign = METRICS[terms.metric].sign
    by_fold = sign * np.array(scores), sign * np.array(baselines)
    mean_seconds = float(np.mean(seconds))
    return Assessment(terms.metric, *by_fold, len(split.rows), folds, is_nested, mean_seconds)


def _baseline(train: Examples, test: Examples, terms: Terms) -> float:
    if train.task == CLASSIFY:
        model = deciding(DummyClassifier(), terms.request.costs)
    else:
        model = DummyRegressor(strategy="median" if terms.metric == "mae" else "mean")
    model.fit(np.zeros((len(train.y), 1)), train.y, sample_weight=train.weights)
    return terms.score(model, np.zeros((len(test.y), 1)), test.y, test.weights)
