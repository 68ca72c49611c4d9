"""Examples and a few choices to a fitted pipeline: prepare, tune, assess, and fit on all rows."""

import dataclasses
from typing import NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.auto.assessment import Assessment, assess, fresh_split, reassess
from widemargin.auto.columns.preparation import prepare_table
from widemargin.auto.contenders import Contender, families_tried, fit_pipeline, takes_weights
from widemargin.auto.contest import Tuning, TuningInterrupted, most_rows, tune
from widemargin.auto.examples import Examples, examples_of
from widemargin.auto.families import CLASSIFY, METRICS
from widemargin.auto.heats import Terms
from widemargin.auto.overflow import over_all_rows
from widemargin.auto.preparation import Preparation, prepare_matrix
from widemargin.auto.request import Request
from widemargin.auto.workload import Switch, switch_for
from widemargin.decision.tables import cost_table
from widemargin.protocol.inputs import check_labels
from widemargin.readers.dataset import Dataset
from widemargin.readers.table import Table
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored

_MOST_ASSESSED_ROWS = 50_000


class Trained(NamedTuple):
    """The folds of `assessment` take the rows of `preparation.examples`."""

    pipeline: Pipeline
    task: str
    tuning: Tuning | None
    assessment: Assessment | None
    preparation: Preparation
    switch: Switch | None = None


def train(data: Dataset | Examples, request: Request) -> Trained:
    """Tune what was not given, and fit the whole pipeline on all the rows."""
    examples = examples_of(data, request) if isinstance(data, Dataset) else data
    metric = choose_metric(request, examples)
    preparation = over_all_rows(prepare(examples, request), request)
    examples, families = preparation.examples, families_tried(request, preparation.suited)
    contenders = [contender_of(preparation, family) for family in families]
    winner, tuning, switch = contenders[0], None, None
    try:
        with monitored("Tuning", request.time_limit, request.verbose) as monitor:
            terms = Terms(request, metric, monitor)
            if len(contenders) > 1 or winner.tuned:
                check_folds(examples, request)
                tuning = tune(contenders, examples, terms)
            assessment = _assessment(tuning, contenders, examples, terms)
        if tuning:
            winner = tuning.winner
            if assessment and tuning.score is not None:
                tuning = dataclasses.replace(tuning, score=assessment.mean)
        if preparation.fit is None:
            if tuning and (switch := switch_for(winner, examples, request)):
                winner = winner.settled({"n_landmarks": switch.landmarks}, winner.front)
            fitted = fit_pipeline(winner, examples.X, examples.y, examples.weights, request)
        else:
            fitted = preparation.fit(winner)
    except KeyboardInterrupt:
        if tuning is None:
            raise
        raise TuningInterrupted(tuning) from None
    pipeline = Pipeline([*preparation.fitted, *fitted.steps])
    return Trained(pipeline, examples.task, tuning, assessment, preparation, switch)


def _assessment(
    tuning: Tuning | None, contenders: list[Contender], examples: Examples, terms: Terms
) -> Assessment | None:
    """It takes about as long as one candidate of the search did, so it has no deadline."""
    if not (terms.request.assess or (tuning and tuning.score is not None)):
        return None
    winner = tuning.winner if tuning else contenders[0]
    size = min(most_rows(winner.family, examples.task), _MOST_ASSESSED_ROWS)
    size = tuning.rows if tuning and tuning.limit_reached else size
    plain = assess(winner, examples, fresh_split(examples, size, terms), terms)
    return reassess(plain, contenders, examples, terms) if plain and tuning else plain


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
        from widemargin.auto.images.preparation import prepare_images  # loads Pillow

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
    if metric == "roc_auc" and len(np.unique(examples.y)) > 2:
        raise InputError("--metric roc_auc is for two classes. Use balanced_accuracy or f1_macro.")
    if metric == "mean_cost" and request.costs is None:
        raise InputError("--metric mean_cost needs the costs. Add --costs FILE.")
    return metric


def contender_of(preparation: Preparation, family: str) -> Contender:
    contender = preparation.contender(family)
    if preparation.examples.weights is not None and not takes_weights(contender):
        raise InputError(f"--model {family} takes no weights. Use another, or drop --weight.")
    return contender


def check_folds(examples: Examples, request: Request) -> None:
    for flag, column, values in (
        ("--group", request.group, examples.groups),
        ("--time-order", request.time_order, examples.times),
    ):
        if column is not None and values is not None and len(np.unique(values)) < 3:
            raise InputError(
                f"{flag} {column} has {len(np.unique(values))} different values, and "
                "cross-validation needs 3 or more."
            )
