"""The choice of a model: tune the candidates, and score the winner on new folds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.protocol.abilities import has_probabilities
from widemargin.runtime.progress import monitored
from widemargin.train import rare_classes
from widemargin.train.assessment import Assessment, assess, fresh_split, reassess
from widemargin.train.examples import Examples
from widemargin.train.plans.candidates import Candidate
from widemargin.train.plans.splitting import check_folds
from widemargin.train.request import Parameters
from widemargin.train.thresholds import Cut, at_cuts
from widemargin.train.tuning.contest import Tuning, TuningInterrupted, most_rows, tune
from widemargin.train.tuning.cross_validation import Objective

_MOST_ASSESSED_ROWS = 50_000


class Choice(NamedTuple):
    """The folds of `assessment` decide by the `cut`, if there is one.

    Attributes:
        fit, assess: The last fit, and the score in other folds, where the winner alone does not
            describe the model.
    """

    winner: Candidate
    tuning: Tuning | None
    assessment: Assessment | None
    cut: Cut | None = None
    fit: Callable[[], Pipeline] | None = None
    assess: Callable[[Examples], Assessment | None] | None = None


def is_open(candidates: Sequence[Candidate]) -> bool:
    return len(candidates) > 1 or bool(candidates[0].tuned)


def choose(
    candidates: Sequence[Candidate], examples: Examples, objective: Objective, is_assessed: bool
) -> Choice:
    """Tuned for the metric that it is scored by. What is tuned is always assessed."""
    return _choose(candidates, examples, objective, objective.metric, is_assessed)


def choose_by_ranking(
    candidates: Sequence[Candidate], examples: Examples, objective: Objective, given: Parameters
) -> Choice:
    """Scored by the objective's metric, but tuned for ranking, as a threshold needs.

    Log loss sees the ranking and the probabilities' size. Where all candidates would need
    calibrating for it, in every fold, AUC is several times quicker.
    """
    is_cheap = any(
        each.by_probabilities or has_probabilities(each.estimator) for each in candidates
    )
    metric = "log_loss" if is_cheap else "roc_auc"
    candidates = [for_ranking(each, examples, given) for each in candidates]
    ranking = dataclasses.replace(objective, metric=metric, seeks_rare_classes=True)
    return _choose(candidates, examples, ranking, objective.metric, is_assessed=True)


def for_rare_classes(choice: Choice, examples: Examples, objective: Objective) -> Choice:
    """The same choice, unless it needs a threshold to find the rarer classes."""
    if choice.assessment is None:
        return choice
    if (cut := rare_classes.choose_cut(choice.assessment, examples)) is None:
        return choice
    cuts = [cut] * len(choice.assessment.folds)
    return choice._replace(
        assessment=at_cuts(choice.assessment, cuts, examples, objective), cut=cut
    )


def for_ranking(candidate: Candidate, examples: Examples, given: Parameters) -> Candidate:
    """Where a class is nowhere the likeliest, the plain hinge's optimum is a constant.

    The squared hinge still follows its probability. Calibrating that puts all folds on one scale.
    """
    own = candidate.parameters
    if own.get("loss") == "hinge" and not {"loss", "multi_class"} & given.keys():
        estimator = clone(candidate.estimator).set_params(loss="squared_hinge")
        candidate = candidate.replace(estimator=estimator)
    is_calibrated = "probability" in own and examples.overflow is None
    return candidate.replace(by_probabilities=candidate.by_probabilities or is_calibrated)


def rescored(choice: Choice, examples: Examples, objective: Objective) -> Assessment | None:
    """The choice's assessment again, after a change to its winner or to the examples' folds."""
    if (before := choice.assessment) is None:
        return None
    objective = dataclasses.replace(objective, metric=before.metric)
    if choice.assess is not None:
        found = choice.assess(examples)
    else:
        split = fresh_split(examples, before.rows, objective)
        found = assess(choice.winner, examples, split, objective)
    if found is None or choice.cut is None:
        return found
    return at_cuts(found, [choice.cut] * len(found.folds), examples, objective)


def _choose(
    candidates: Sequence[Candidate],
    examples: Examples,
    objective: Objective,
    scored_by: str,
    is_assessed: bool,
) -> Choice:
    resources, tuning, assessment = objective.resources, None, None
    with monitored("Tuning", resources.time_limit, resources.verbose) as monitor:
        objective = dataclasses.replace(objective, monitor=monitor)
        if is_open(candidates):
            check_folds(examples, objective.split)
            tuning = tune(candidates, examples, objective, leaves_time=True)
        try:
            if is_assessed or (tuning and tuning.score is not None):
                assessment = _assessment(tuning, candidates, examples, objective, scored_by)
        except KeyboardInterrupt as interrupt:
            raise (TuningInterrupted(tuning) if tuning else interrupt) from None
    if tuning and assessment and tuning.score is not None and tuning.metric == scored_by:
        tuning = dataclasses.replace(tuning, score=assessment.mean)
    return Choice(tuning.winner if tuning else candidates[0], tuning, assessment)


def _assessment(
    tuning: Tuning | None,
    candidates: Sequence[Candidate],
    examples: Examples,
    objective: Objective,
    metric: str,
) -> Assessment | None:
    """It takes about as long as one candidate of the search did, so it has no deadline."""
    winner = tuning.winner if tuning else candidates[0]
    size = min(most_rows(winner.family, examples.task), _MOST_ASSESSED_ROWS)
    size = tuning.rows if tuning and tuning.limit_reached else size
    scoring = dataclasses.replace(objective, metric=metric)
    plain = assess(winner, examples, fresh_split(examples, size, objective), scoring)
    return reassess(plain, candidates, examples, objective) if plain and tuning else plain
