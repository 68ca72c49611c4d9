"""Examples and a few choices to a fitted pipeline: prepare, tune, assess, and fit on all rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sklearn.pipeline import Pipeline

from widemargin.decision.tables import cost_table
from widemargin.protocol.inputs import check_labels
from widemargin.readers.dataset import Dataset
from widemargin.readers.table import Table
from widemargin.runtime.errors import InputError
from widemargin.train import rare_classes
from widemargin.train.assessment import Assessment
from widemargin.train.choosing import Choice, choose, choose_by_ranking, is_open, rescored
from widemargin.train.examples import Examples, examples_of
from widemargin.train.families import CLASSIFY, FAMILIES, METRICS
from widemargin.train.overflow import for_shards, over_all_rows
from widemargin.train.plans.candidates import Contender, families_tried, fit_pipeline, takes_weights
from widemargin.train.plans.preparation import Preparation, prepare_matrix
from widemargin.train.plans.splitting import Alternative
from widemargin.train.plans.tables import prepare_table
from widemargin.train.request import Request
from widemargin.train.tuning.contest import Tuning, TuningInterrupted
from widemargin.train.workload import Switch, switch_for


class Trained(NamedTuple):
    """The folds of `assessment` take the rows of `preparation.examples`.

    Attributes:
        by_class: The held-out scores of each class, if one is rare.
        other_scores: By each other way to split that is open and gives a clearly different score.
    """

    pipeline: Pipeline
    task: str
    tuning: Tuning | None
    assessment: Assessment | None
    preparation: Preparation
    switch: Switch | None = None
    by_class: rare_classes.ClassScores | None = None
    other_scores: Sequence[tuple[Alternative, Assessment]] = ()


def train(data: Dataset | Examples, request: Request) -> Trained:
    """Tune what was not given, and fit the whole pipeline on all the rows."""
    examples = examples_of(data, request) if isinstance(data, Dataset) else data
    metric = choose_metric(request, examples)
    preparation = over_all_rows(prepare(examples, request), request)
    examples, families = preparation.examples, families_tried(request, preparation.suited)
    contenders = [contender_of(preparation, family) for family in families]
    is_left_to_us = rare_classes.is_left_to_us(examples, request)
    if is_left_to_us and is_open(contenders) and rare_classes.is_lopsided(examples):
        return _finished(choose_by_ranking(contenders, examples, request), preparation, request)
    trained = _finished(choose(contenders, examples, request, metric), preparation, request)
    model = trained.pipeline[len(preparation.fitted) :]
    if is_left_to_us and rare_classes.is_one_sided(model, trained.assessment, examples):
        left = max(0.0, request.time_limit - (trained.tuning.seconds if trained.tuning else 0))
        choice = choose_by_ranking(contenders, examples, replace(request, time_limit=left))
        if choice.assessment and rare_classes.scores_of(choice.assessment, examples).beats_chance:
            return _finished(choice, preparation, request, shows_classes=True)
    return trained


def _finished(
    choice: Choice, preparation: Preparation, request: Request, shows_classes: bool = False
) -> Trained:
    examples, tuning, by_class = preparation.examples, choice.tuning, None
    try:
        choice, switch = _as_delivered(choice, preparation, request)
        if choice.assessment and (shows_classes or rare_classes.has_rare_class(examples)):
            by_class = rare_classes.scores_of(choice.assessment, examples)
        others = _other_scores(choice, preparation, request)
        if preparation.fit is None:
            fitted = fit_pipeline(choice.winner, examples.X, examples.y, examples.weights, request)
        else:
            fitted = preparation.fit(choice.winner)
    except KeyboardInterrupt as interrupt:
        raise (TuningInterrupted(tuning) if tuning else interrupt) from None
    if choice.threshold is not None:
        fitted = rare_classes.with_threshold(fitted, choice.threshold, examples)
    pipeline = Pipeline([*preparation.fitted, *fitted.steps])
    return Trained(
        pipeline, examples.task, tuning, choice.assessment, preparation, switch, by_class, others
    )


def _as_delivered(
    choice: Choice, preparation: Preparation, request: Request
) -> tuple[Choice, Switch | None]:
    """Where the last fit goes on landmarks, so do the folds, as that may lower the score."""
    examples, winner, switch = preparation.examples, choice.winner, None
    if examples.overflow is not None and FAMILIES[winner.family].sees == "distances":
        winner = for_shards(winner)
    elif (
        choice.tuning and not preparation.fit and (switch := switch_for(winner, examples, request))
    ):
        winner = winner.settled({"n_landmarks": switch.landmarks}, winner.front)
    if winner is choice.winner:
        return choice, switch
    choice = choice._replace(winner=winner)
    return choice._replace(assessment=rescored(choice, examples, request)), switch


def _other_scores(
    choice: Choice, preparation: Preparation, request: Request
) -> list[tuple[Alternative, Assessment]]:
    found = []
    for alternative in preparation.split.alternatives:
        other = rescored(choice, alternative.applied_to(preparation.examples), request)
        if other and choice.assessment and other.is_clearly_worse_than(choice.assessment):
            found.append((alternative, replace(other, folds=[])))
    return found


def prepare(examples: Examples, request: Request) -> Preparation:
    """Refuses now what would make every fit of a search fail."""
    if isinstance(examples.X, Table) and len(examples.y) == 1:
        raise InputError(f"{examples.name} has one sample only. Learning needs more rows.")
    if examples.task == CLASSIFY:
        class_weight = request.parameters.get("class_weight")
        class_weight = None if class_weight == "balanced_subsample" else class_weight
        classes = check_labels(examples.y, len(examples.y), None, class_weight).classes
        cost_table(request.costs, classes)
    elif request.needs_probabilities:
        raise InputError(
            "--probability and --costs are for classes, but the target is a quantity. If its "
            "values are classes, add --task classify."
        )
    if examples.has_images:
        from widemargin.train.plans.images import prepare_images  # loads Pillow

        return prepare_images(examples, request)
    if request.features != "auto":
        raise InputError(f"--features is for images, but {examples.name} holds none.")
    if isinstance(examples.X, Table):
        return prepare_table(examples, request)
    return prepare_matrix(examples, request)


def choose_metric(request: Request, examples: Examples) -> str:
    metric, task = request.metric, examples.task
    suited = [name for name, each in METRICS.items() if each.task == task]
    if metric is None:
        if task == CLASSIFY and request.costs is not None:
            return "mean_cost"
        is_balanced = request.parameters.get("class_weight") == "balanced"
        return "balanced_accuracy" if is_balanced and task == CLASSIFY else suited[0]
    if metric not in suited:
        raise InputError(
            f"--metric {metric} does not go with --task {task}, which has {', '.join(suited)}."
        )
    if metric == "mean_cost" and request.costs is None:
        raise InputError("--metric mean_cost needs the costs. Add --costs FILE.")
    return metric


def contender_of(preparation: Preparation, family: str) -> Contender:
    contender = preparation.contender(family)
    if preparation.examples.weights is not None and not takes_weights(contender):
        raise InputError(f"--model {family} takes no weights. Use another, or drop --weight.")
    return contender
