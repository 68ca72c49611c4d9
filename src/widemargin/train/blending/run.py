"""The choice of a table's model: fill a library, weigh its members, and score the result."""

import dataclasses
import functools
from collections.abc import Sequence

from widemargin.runtime.muting import muted
from widemargin.runtime.progress import Monitor, clock, monitored
from widemargin.train import compiling
from widemargin.train.assessment import Assessment, assess_fitted, may_be_luck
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
        library = _library(examples, models, objective)
        if library is None or len(library.split.folds) < 2:
            return Choice(candidates[0], None, None)
        compiling.start([each.family for each in candidates[1:]], library.n_classes, resources)
        try:
            explore(library, candidates)
            if not library.members:
                return Choice(candidates[0], _unscored(library, candidates[0], started), None)
            members = outcome.affordable(library, single)
            weighted = outcome.chosen(library, members, single)
            kinds = (single, True) if len(weighted) > 1 else (single,)
            scores = [outcome.cross_scored(library, members, each, scored_by) for each in kinds]
            best = outcome.chosen(library, members, True)
            if scores[0] and may_be_luck(scores[0], examples):
                scores = _nested(library, candidates, models, kinds, scored_by) or scores
        except KeyboardInterrupt:
            if not library.members:
                raise
            best = outcome.chosen(library, library.members, True)
            raise TuningInterrupted(outcome.tuning_of(library, best, clock() - started)) from None
    tuning, (assessment, *alone) = outcome.tuning_of(library, weighted, clock() - started), scores
    if assessment and metric == scored_by:
        tuning = dataclasses.replace(tuning, score=assessment.mean)
    if alone and alone[0]:
        tuning = dataclasses.replace(tuning, best_single=(best[0][0].setting.name, alone[0].mean))
    return Choice(
        tuning.winner,
        tuning,
        assessment,
        fit=functools.partial(outcome.deliver, library, weighted),
        assess=functools.partial(_if_worse, library, weighted, models, scored_by),
    )


def _library(examples: Examples, models: ModelOptions, objective: Objective) -> Library | None:
    """None if no row can be held out."""
    split = Splitter(examples, objective.split.cv, objective.split.seed).split(_MOST_ROWS)
    if not split.folds:
        return None
    return Library(examples, split, objective, models.parameters.get("class_weight"))


def _nested(
    outer: Library,
    candidates: Sequence[Candidate],
    models: ModelOptions,
    kinds: Sequence[bool],
    metric: str,
) -> list[Assessment | None]:
    """The scores when each fold repeats the whole choice, with and without `single`.

    Members choose their rounds and penalties on all the folds together, which flatters them on very
    few rows. Empty if a fold cannot do it.
    """
    libraries, needed = [], len(outer.split.folds) * sum(each.seconds for each in outer.members)
    if needed > outer.objective.monitor.seconds_left():
        outer.limit_reached = True
        return []
    for fold in outer.split.folds:
        if library := _library(outer.sample.take(fold.train), models, outer.objective):
            explore(library, candidates)
            outer.limit_reached |= library.limit_reached
        if library is None or outer.limit_reached or not library.members:
            return []
        libraries.append(library)
    objective, scores = dataclasses.replace(outer.objective, metric=metric), []
    with muted():
        for single in kinds:
            fitted = [outcome.deliver(e, outcome.chosen(e, e.members, single)) for e in libraries]
            found = assess_fitted(fitted, 0.0, outer.examples, outer.split, objective)
            scores.append(found and dataclasses.replace(found, is_nested=True))
    return scores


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
