"""The choice of a table's model: fill a library, weigh its members, and score the result."""

import dataclasses
import functools
from collections.abc import Sequence

from widemargin.runtime.progress import Monitor, clock, monitored
from widemargin.train.assessment import Assessment
from widemargin.train.blending import outcome
from widemargin.train.blending.library import Library
from widemargin.train.blending.portfolio import explore
from widemargin.train.choosing import Choice
from widemargin.train.examples import Examples
from widemargin.train.plans.candidates import Candidate
from widemargin.train.plans.preparation import Preparation
from widemargin.train.plans.splitter import Splitter
from widemargin.train.plans.splitting import check_folds
from widemargin.train.request import ModelOptions
from widemargin.train.tuning.contest import Tuning, TuningInterrupted
from widemargin.train.tuning.cross_validation import Objective

_MOST_ROWS = 50_000  # in the folds; the last fits take all
_BEFORE_OTHER_SPLITS = 0.8  # of the time, where the model is to be scored in other ways too


def choose_blend(
    candidates: Sequence[Candidate],
    preparation: Preparation,
    models: ModelOptions,
    objective: Objective,
) -> Choice:
    """The weights go by log loss or squared error, unless the user's options name a metric."""
    examples, resources, scored_by = preparation.examples, objective.resources, objective.metric
    check_folds(examples, objective.split)
    by_ranking = scored_by == "f1" or (scored_by == "accuracy" and not models.metric)
    metric = "log_loss" if by_ranking else scored_by
    single, started = models.single or models.model != "auto", clock()
    seconds = resources.time_limit * (_BEFORE_OTHER_SPLITS if preparation.split.alternatives else 1)
    with monitored("Tuning", seconds, resources.verbose) as monitor:
        objective = dataclasses.replace(objective, metric=metric, monitor=monitor)
        if (library := _library(examples, models, objective)) is None:
            return Choice(candidates[0], None, None)
        try:
            explore(library, candidates)
            if not library.members:
                return Choice(candidates[0], _unscored(library, candidates[0], started), None)
            members = outcome.affordable(library, single)
            weighted = outcome.chosen(library, members, single)
            assessment = outcome.cross_scored(library, members, single, scored_by)
            best = outcome.chosen(library, members, True)
            alone = len(weighted) > 1 and outcome.cross_scored(library, members, True, scored_by)
        except KeyboardInterrupt:
            if not library.members:
                raise
            best = outcome.chosen(library, library.members, True)
            raise TuningInterrupted(outcome.tuning_of(library, best, clock() - started)) from None
    tuning = outcome.tuning_of(library, weighted, clock() - started)
    if assessment and metric == scored_by:
        tuning = dataclasses.replace(tuning, score=assessment.mean)
    if alone:
        tuning = dataclasses.replace(tuning, best_single=(best[0][0].setting.name, alone.mean))
    return Choice(
        tuning.winner,
        tuning,
        assessment,
        fit=functools.partial(outcome.deliver, library, weighted),
        assess=functools.partial(_if_worse, library, weighted, models, scored_by),
    )


def _library(examples: Examples, models: ModelOptions, objective: Objective) -> Library | None:
    """None if too few rows can be held out."""
    split = Splitter(examples, objective.split.cv, objective.split.seed).split(_MOST_ROWS)
    if len(split.folds) < 2:
        return None
    return Library(examples, split, objective, models.parameters.get("class_weight"))


def _unscored(library: Library, guess: Candidate, started: float) -> Tuning:
    sizes, seconds = (len(library.split.folds), len(library.split.rows)), clock() - started
    metric, limit_reached = library.objective.metric, library.limit_reached
    return Tuning(guess, {}, metric, None, *sizes, seconds, limit_reached, [], {})


def _if_worse(
    library: Library,
    weighted: outcome.Weighted,
    models: ModelOptions,
    metric: str,
    examples: Examples,
) -> Assessment | None:
    """The same blend in these examples' folds, if its heaviest member alone does worse there."""

    def scored(own: Library, members: outcome.Weighted) -> Assessment | None:
        return outcome.scored(own, [members] * len(own.split.folds), metric)

    (heaviest, _), *others = weighted
    monitor = Monitor(library.objective.monitor.deadline) if library.limit_reached else Monitor()
    other = _library(examples, models, dataclasses.replace(library.objective, monitor=monitor))
    if other is None or not other.add(heaviest.setting) or other.limit_reached:
        return None
    here, there = scored(library, [(heaviest, 1.0)]), scored(other, [(other.members[0], 1.0)])
    if not (here and there and there.is_clearly_worse_than(here)):
        return None
    if len(other.add(*(member.setting for member, _ in others))) < len(others):
        return there
    return scored(other, [(m, w) for m, (_, w) in zip(other.members, weighted, strict=True)])
