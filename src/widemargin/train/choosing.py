"""The choice of a model: tune the contenders, and score the winner on new folds."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from sklearn.base import clone

from widemargin.runtime.progress import monitored
from widemargin.train import rare_classes
from widemargin.train.assessment import Assessment, assess, fresh_split, reassess
from widemargin.train.examples import Examples
from widemargin.train.plans.candidates import Contender
from widemargin.train.plans.splitting import check_folds
from widemargin.train.request import Request
from widemargin.train.tuning.contest import Tuning, TuningInterrupted, most_rows, tune
from widemargin.train.tuning.cross_validation import Terms

_MOST_ASSESSED_ROWS = 50_000


class Choice(NamedTuple):
    """The folds of `assessment` decide by the `threshold`, if there is one."""

    winner: Contender
    tuning: Tuning | None
    assessment: Assessment | None
    threshold: float | None = None


def is_open(contenders: Sequence[Contender]) -> bool:
    return len(contenders) > 1 or bool(contenders[0].tuned)


def choose(
    contenders: Sequence[Contender], examples: Examples, request: Request, metric: str
) -> Choice:
    """Tuned for the metric that it is scored by."""
    return _choose(contenders, examples, Terms(request, metric), metric)


def choose_by_ranking(
    contenders: Sequence[Contender], examples: Examples, request: Request
) -> Choice:
    """Scored by accuracy, but tuned for ranking, and with a threshold if it needs one.

    Log loss sees the ranking and the probabilities' size. Where all contenders would need
    calibrating for it, in every fold, AUC is several times quicker.
    """
    is_native = any(hasattr(each.estimator, "predict_proba") for each in contenders)
    metric = "log_loss" if request.probability or is_native else "roc_auc"
    contenders = [for_ranking(each, examples, request) for each in contenders]
    terms = Terms(dataclasses.replace(request, assess=True), metric, seeks_rare_classes=True)
    choice = _choose(contenders, examples, terms, "accuracy")
    if choice.assessment is None:
        return choice
    if (threshold := rare_classes.choose_threshold(choice.assessment, examples)) is None:
        return choice
    assessment = rare_classes.at_threshold(choice.assessment, threshold, examples)
    return choice._replace(assessment=assessment, threshold=threshold)


def for_ranking(contender: Contender, examples: Examples, request: Request) -> Contender:
    """Where a class is nowhere the likeliest, the plain hinge's optimum is a constant.

    The squared hinge still follows its probability. Calibrating that puts all folds on one scale.
    """
    own = contender.estimator.get_params(deep=False)
    if own.get("loss") == "hinge" and not {"loss", "multi_class"} & request.parameters.keys():
        estimator = clone(contender.estimator).set_params(loss="squared_hinge")
        contender = contender.replace(estimator=estimator)
    return contender.replace(by_probabilities="probability" in own and examples.overflow is None)


def rescored(choice: Choice, examples: Examples, request: Request) -> Assessment | None:
    """The choice's assessment again, after a change to its winner or to the examples' folds."""
    if (before := choice.assessment) is None:
        return None
    terms = Terms(request, before.metric)
    found = assess(choice.winner, examples, fresh_split(examples, before.rows, terms), terms)
    if found is None or choice.threshold is None:
        return found
    return rare_classes.at_threshold(found, choice.threshold, examples)


def _choose(
    contenders: Sequence[Contender], examples: Examples, terms: Terms, scored_by: str
) -> Choice:
    request, tuning = terms.request, None
    with monitored("Tuning", request.time_limit, request.verbose) as monitor:
        terms = dataclasses.replace(terms, monitor=monitor)
        if is_open(contenders):
            check_folds(examples, request)
            tuning = tune(contenders, examples, terms)
        try:
            assessment = _assessment(tuning, contenders, examples, terms, scored_by)
        except KeyboardInterrupt as interrupt:
            raise (TuningInterrupted(tuning) if tuning else interrupt) from None
    if tuning and assessment and tuning.score is not None and tuning.metric == scored_by:
        tuning = dataclasses.replace(tuning, score=assessment.mean)
    return Choice(tuning.winner if tuning else contenders[0], tuning, assessment)


def _assessment(
    tuning: Tuning | None,
    contenders: Sequence[Contender],
    examples: Examples,
    terms: Terms,
    metric: str,
) -> Assessment | None:
    """It takes about as long as one candidate of the search did, so it has no deadline."""
    if not (terms.request.assess or (tuning and tuning.score is not None)):
        return None
    winner = tuning.winner if tuning else contenders[0]
    size = min(most_rows(winner.family, examples.task), _MOST_ASSESSED_ROWS)
    size = tuning.rows if tuning and tuning.limit_reached else size
    scoring = dataclasses.replace(terms, metric=metric)
    plain = assess(winner, examples, fresh_split(examples, size, terms), scoring)
    return reassess(plain, contenders, examples, terms) if plain and tuning else plain
