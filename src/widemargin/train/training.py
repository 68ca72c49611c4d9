"""Examples and a few choices to a fitted pipeline: prepare, tune, assess, and fit on all rows."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from widemargin.decision.tables import cost_table
from widemargin.inference.intervals import IntervalPipeline
from widemargin.protocol.inputs import check_labels
from widemargin.readers.dataset import Dataset
from widemargin.readers.table import Table
from widemargin.runtime.devices import CPU
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import clock
from widemargin.train import rare_classes, thresholds
from widemargin.train.assessment import Assessment, assess, fresh_split
from widemargin.train.blending.run import choose_blend
from widemargin.train.choosing import (
    Choice,
    choose,
    choose_by_ranking,
    for_rare_classes,
    is_open,
    rescored,
)
from widemargin.train.examples import Examples, examples_of
from widemargin.train.families import CLASSIFY, FAMILIES, METRICS
from widemargin.train.intervals import HeldErrors, errors_of
from widemargin.train.overflow import for_shards, over_all_rows
from widemargin.train.plans.candidates import Candidate, families_tried, fit_pipeline
from widemargin.train.plans.preparation import Preparation, prepare_matrix
from widemargin.train.plans.splitting import Alternative
from widemargin.train.plans.tables import prepare_table
from widemargin.train.request import ModelOptions, Request
from widemargin.train.tuning.contest import Tuning, TuningInterrupted
from widemargin.train.tuning.cross_validation import Objective
from widemargin.train.workload import Switch, switch_for

_INTERVAL_ROWS = 4000


class Trained(NamedTuple):
    """The folds of `assessment` take the rows of `preparation.examples`.

    Attributes:
        by_class: The held-out scores of each class, if one is rare.
        other_scores: By each other way to split that is open and gives a clearly different score.
        reach: The recall and precision, if the threshold was set for an aim.
        held_errors: Those of a quantity, from which the pipeline gives intervals.
    """

    pipeline: Pipeline
    task: str
    tuning: Tuning | None
    assessment: Assessment | None
    preparation: Preparation
    switch: Switch | None = None
    by_class: rare_classes.ClassScores | None = None
    other_scores: Sequence[tuple[Alternative, Assessment]] = ()
    reach: thresholds.Reach | None = None
    held_errors: HeldErrors | None = None


def train(data: Dataset | Examples, request: Request) -> Trained:
    """Tune what was not given, and fit the whole pipeline on all the rows."""
    started = clock()
    examples = examples_of(data, request.data) if isinstance(data, Dataset) else data
    models, resources, objective = (
        request.models,
        request.resources,
        objective_of(request, examples),
    )
    preparation = over_all_rows(prepare(examples, request), models, request.data, resources)
    if examples.has_images or (isinstance(examples.X, Table) and examples.X.schema.images):
        started = clock()  # describing images is outside the limit
    examples, families = preparation.examples, families_tried(models, preparation.suited)
    candidates = [candidate_of(preparation, family) for family in families]
    finished = functools.partial(_finished, preparation, models, objective)
    is_left_to_us = rare_classes.is_left_to_us(examples, models)
    hurried = _since(started, objective)
    if _takes_portfolio(candidates, examples, models):
        choice = choose_blend(candidates, preparation, models, hurried)
        if is_left_to_us and choice.assessment and _neglects_classes(choice.assessment, examples):
            return finished(for_rare_classes(choice, examples, objective), shows_classes=True)
        return finished(choice)
    if models.aim and models.metric in (None, "f1"):
        return finished(choose_by_ranking(candidates, examples, hurried, models.parameters))
    if is_left_to_us and is_open(candidates) and rare_classes.is_lopsided(examples):
        choice = choose_by_ranking(candidates, examples, hurried, models.parameters)
        return finished(for_rare_classes(choice, examples, objective))
    trained = finished(choose(candidates, examples, hurried, request.assess or bool(models.aim)))
    model = trained.pipeline[len(preparation.fitted) :]
    if is_left_to_us and rare_classes.is_one_sided(model, trained.assessment, examples):
        hurried = _since(started, objective)
        choice = choose_by_ranking(candidates, examples, hurried, models.parameters)
        if choice.assessment and rare_classes.scores_of(choice.assessment, examples).beats_chance:
            return finished(for_rare_classes(choice, examples, objective), shows_classes=True)
    return trained


def train_each(targets: Sequence[Examples], requests: Sequence[Request]) -> list[Trained]:
    """Each target gets an equal share of the time that the earlier ones have left.

    Among classes and quantities, each takes the options that suit it.
    """
    runs, started = list[Trained](), clock()
    is_mixed = len({examples.task for examples in targets}) > 1
    for examples, request in zip(targets, requests, strict=True):
        models, limit = request.models, request.resources.time_limit
        left = max(0.0, limit - (clock() - started)) if runs else limit
        resources = replace(request.resources, time_limit=left / (len(targets) - len(runs)))
        if is_mixed and examples.task != CLASSIFY:
            models = replace(models, probability=False, recall=None, precision=None, positive=None)
        if is_mixed and models.metric and METRICS[models.metric].task != examples.task:
            models = replace(models, metric=None)
        runs.append(train(examples, request._replace(models=models, resources=resources)))
    return runs


def _since(started: float, objective: Objective) -> Objective:
    """With the time that is left."""
    left = max(0.0, objective.resources.time_limit - (clock() - started))
    return replace(objective, resources=replace(objective.resources, time_limit=left))


def _takes_portfolio(
    candidates: Sequence[Candidate], examples: Examples, models: ModelOptions
) -> bool:
    """A table in memory does, unless the user has settled the model or some of its parameters."""
    is_ours = models.model == "auto" and models.device == CPU  # even if just one family suits
    has_list = is_ours or FAMILIES[candidates[0].family].settings
    is_free = models.parameters.keys() <= {"class_weight"}
    return bool(isinstance(examples.X, Table) and not examples.overflow and has_list and is_free)


def _neglects_classes(assessment: Assessment, examples: Examples) -> bool:
    if rare_classes.is_lopsided(examples):
        return True
    is_one_sided = rare_classes.is_one_sided(assessment.folds[0].pipeline, assessment, examples)
    return is_one_sided and rare_classes.scores_of(assessment, examples).beats_chance


def _finished(
    preparation: Preparation,
    models: ModelOptions,
    objective: Objective,
    choice: Choice,
    shows_classes: bool = False,
) -> Trained:
    examples, tuning, by_class, reach = preparation.examples, choice.tuning, None, None
    try:
        choice, switch = _as_delivered(choice, preparation, models, objective)
        if models.aim:
            cut, assessment = thresholds.aimed(choice.assessment, examples, models, objective)
            choice = choice._replace(cut=cut, assessment=assessment)
            reach = thresholds.reach_of(assessment, examples, objective.positive)
        if choice.assessment and (shows_classes or reach or rare_classes.has_rare_class(examples)):
            by_class = rare_classes.scores_of(choice.assessment, examples)
        if choice.fit is not None:
            fitted = choice.fit()
        elif preparation.fit is None:
            fitted = fit_pipeline(choice.winner, examples, objective.resources, models.device)
        else:
            fitted, examples = preparation.fit(choice.winner)
        held = _held_errors(choice, preparation, objective)
        others = _other_scores(choice, preparation, objective)
    except KeyboardInterrupt as interrupt:
        raise (TuningInterrupted(tuning) if tuning else interrupt) from None
    if models.positive is not None and models.costs is None:  # so that the file remembers it
        choice = choice._replace(cut=thresholds.facing(choice.cut, objective.positive, examples))
    fitted = thresholds.with_cut(fitted, choice.cut) if choice.cut else fitted
    pipeline = Pipeline([*preparation.fitted, *fitted.steps])
    return Trained(
        IntervalPipeline.of(pipeline, held.errors) if held else pipeline,
        examples.task,
        tuning,
        choice.assessment,
        replace(preparation, examples=examples),
        switch,
        by_class,
        others,
        reach,
        held,
    )


def _held_errors(
    choice: Choice, preparation: Preparation, objective: Objective
) -> HeldErrors | None:
    """For a quantity. A table whose model was given outright gets folds of a sample for this."""
    examples, assessment = preparation.examples, choice.assessment
    if examples.task == CLASSIFY:
        return None
    if assessment is None and choice.tuning is None and isinstance(examples.X, Table):
        split = fresh_split(examples, _INTERVAL_ROWS, objective)
        assessment = assess(choice.winner, examples, split, objective)
    return errors_of(assessment, preparation, objective) if assessment else None


def _as_delivered(
    choice: Choice, preparation: Preparation, models: ModelOptions, objective: Objective
) -> tuple[Choice, Switch | None]:
    """Where the last fit goes on landmarks, so do the folds, as that may lower the score."""
    examples, winner, switch = preparation.examples, choice.winner, None
    if examples.overflow is not None and FAMILIES[winner.family].sees == "distances":
        winner = for_shards(winner)
    elif choice.tuning and not (preparation.fit or choice.fit):
        switch = switch_for(winner, examples, models, objective)
    if switch:
        winner = winner.settled({"n_landmarks": switch.landmarks}, winner.preprocessing)
    if winner is choice.winner:
        return choice, switch
    choice = choice._replace(winner=winner)
    return choice._replace(assessment=rescored(choice, examples, objective)), switch


def _other_scores(
    choice: Choice, preparation: Preparation, objective: Objective
) -> list[tuple[Alternative, Assessment]]:
    found = []
    for alternative in preparation.split.alternatives:
        other = rescored(choice, alternative.applied_to(preparation.examples), objective)
        if other and choice.assessment and other.is_clearly_worse_than(choice.assessment):
            found.append((alternative, replace(other, folds=[])))
    return found


def prepare(examples: Examples, request: Request) -> Preparation:
    """Refuses now what would make every fit of a search fail."""
    models = request.models
    if isinstance(examples.X, Table) and len(examples.y) == 1:
        raise InputError(f"{examples.name} has one sample only. Learning needs more rows.")
    if examples.task == CLASSIFY:
        class_weight = models.parameters.get("class_weight")
        class_weight = None if class_weight == "balanced_subsample" else class_weight
        classes = check_labels(examples.y, len(examples.y), None, class_weight).classes
        cost_table(models.costs, classes)
    elif models.needs_probabilities:
        raise InputError(
            "`probability` and `costs` are for classes, but the target is a quantity. If its "
            "values are classes, use `AutoClassifier`."
        )
    if examples.has_images:
        from widemargin.train.plans.images import prepare_images  # loads Pillow

        return prepare_images(examples, models, request.split, request.resources, request.assess)
    if models.features != "auto" and not (
        isinstance(examples.X, Table) and examples.X.schema.images
    ):
        raise InputError(f"`features` is for images, but {examples.name} holds none.")
    if isinstance(examples.X, Table):
        return prepare_table(examples, request)
    return prepare_matrix(examples, models, request.split)


def objective_of(request: Request, examples: Examples) -> Objective:
    metric = _metric(request.models, examples.task)
    if metric == "rmsle" and (examples.y.min() < 0 or examples.overflow):
        cause = (
            "rows that fit in memory" if examples.overflow else "a target that is never negative"
        )
        raise InputError(f'`metric="rmsle"` needs {cause}.')
    positive = thresholds.positive_class(examples, request.models)
    return Objective(
        metric, request.split, request.resources, request.models.costs, positive=positive
    )


def _metric(models: ModelOptions, task: str) -> str:
    suited = [name for name, each in METRICS.items() if each.task == task]
    if (metric := models.metric) is None:
        if task == CLASSIFY and models.costs is not None:
            return "mean_cost"
        is_balanced = models.parameters.get("class_weight") == "balanced"
        return "balanced_accuracy" if is_balanced and task == CLASSIFY else suited[0]
    if metric not in suited:
        other = "AutoClassifier" if task == CLASSIFY else "AutoRegressor"
        raise InputError(
            f'`metric="{metric}"` does not go with `{other}`, which has {", ".join(suited)}.'
        )
    if metric == "mean_cost" and models.costs is None:
        raise InputError('`metric="mean_cost"` needs the costs. Add `costs`.')
    return metric


def candidate_of(preparation: Preparation, family: str) -> Candidate:
    candidate = preparation.candidate(family)
    takes_weights = has_fit_parameter(candidate.estimator, "sample_weight")
    if preparation.examples.weights is not None and not takes_weights:
        raise InputError(f'`model="{family}"` takes no weights. Use another, or drop `weight`.')
    return candidate
