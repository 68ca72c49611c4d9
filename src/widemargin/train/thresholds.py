"""A threshold on a model's answers, and the one that the user's aim asks for."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.decision.threshold import ThresholdClassifier
from widemargin.decision.tradeoff import Tradeoff
from widemargin.inference.matching import LabelIndex
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.train.assessment import Assessment, HeldOut, held_out_scores
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY, METRICS
from widemargin.train.request import ModelOptions
from widemargin.train.tuning.cross_validation import Objective


class Cut(NamedTuple):
    """The answer is the label `usual`, unless the case for another is over the threshold."""

    threshold: float
    usual: Any


class Reach(NamedTuple):
    """How the held-out folds find the positive class, and from how many independent rows."""

    positive: str
    recall: float
    n_cases: int
    precision: float
    n_flagged: int


def positive_class(examples: Examples, models: ModelOptions) -> Any:
    """The label that is named, or else the rarer of two. None where there is no such class."""
    classes = examples.classes if examples.task == CLASSIFY else {}
    if len(classes) != 2:
        if (option := models.aim or (models.positive is not None and "positive")) == "f1":
            raise InputError('`metric="f1"` is for two classes. Use `metric="f1_macro"`.')
        if option:
            found = f"there are {len(classes):,}" if classes else "the target is a quantity"
            raise InputError(f"`{option}` is for two classes, but {found}.")
        return None
    labels = list(classes.values())
    if models.positive is None:
        totals = np.bincount(class_codes(examples), examples.weights)
        return labels[int(totals[0] >= totals[1])]
    if (place := LabelIndex(list(classes)).find(str(models.positive))) is None:
        raise InputError(
            f"`positive` must be one of the classes, {' or '.join(classes)}; "
            f"got {str(models.positive)!r}."
        )
    return labels[place]


def aimed(
    assessment: Assessment | None, examples: Examples, models: ModelOptions, objective: Objective
) -> tuple[Cut, Assessment]:
    """The cut that meets the aim, and the folds' scores with it.

    The best F1 is a lucky one, so there each fold is scored with the other folds' threshold.
    """
    classes = np.unique(examples.y)
    place = classes.tolist().index(objective.positive)
    if assessment is None or objective.positive not in examples.y[assessment.held_rows]:
        raise InputError(
            f"The threshold for {models.aim} is set on held-out rows, but no case could be held "
            "out. Give more rows, or a higher `time_limit`."
        )

    def cut_of(folds: list[HeldOut]) -> Cut:
        held, scores = np.concatenate([f.rows for f in folds]), held_out_scores(folds, classes)[0]
        assert scores is not None
        weights = None if examples.weights is None else examples.weights[held]
        curve = Tradeoff.of(examples.y[held] == objective.positive, scores[:, place], weights)
        if models.recall is not None:
            at = curve.for_recall(models.recall)
        else:
            at = curve.for_precision(models.precision) if models.precision else curve.for_f1()
        return Cut(float(curve.thresholds[at]), classes[1 - place])

    folds = assessment.folds
    cuts = [cut := cut_of(folds)] * len(folds)
    if models.aim == "f1" and len(folds) > 1:
        cuts = [cut_of(folds[:turn] + folds[turn + 1 :]) for turn in range(len(folds))]
    return cut, at_cuts(assessment, cuts, examples, objective)


def facing(cut: Cut | None, positive: Any, examples: Examples) -> Cut:
    """The same answers, with a threshold that is on the positive class's probability."""
    [other] = [label for label in examples.classes.values() if label != positive]
    if cut is None:
        return Cut(0.5, other)
    return cut if cut.usual == other else Cut(1 - cut.threshold, other)


def with_cut(pipeline: Pipeline, cut: Cut) -> Pipeline:
    *steps, (name, model) = pipeline.steps
    model = model.estimator_ if isinstance(model, CostSensitiveClassifier) else model
    if cut.usual not in model.classes_:  # an early period may lack it
        return pipeline
    usual = int(np.searchsorted(model.classes_, cut.usual))
    return Pipeline([*steps, (name, ThresholdClassifier.around(model, cut.threshold, usual))])


def at_cuts(
    assessment: Assessment, cuts: Sequence[Cut], examples: Examples, objective: Objective
) -> Assessment:
    """The scores that the same folds have, each with its cut."""
    folds = [
        fold._replace(pipeline=with_cut(fold.pipeline, cut))
        for fold, cut in zip(assessment.folds, cuts, strict=True)
    ]
    objective, scores = dataclasses.replace(objective, metric=assessment.metric), []
    with muted():
        for fold in folds:
            test = examples.take(fold.rows)
            scores.append(objective.score(fold.pipeline, fold.X, test.y, test.weights))
    sign = METRICS[assessment.metric].sign
    return dataclasses.replace(assessment, folds=folds, scores=sign * np.array(scores))


def reach_of(assessment: Assessment, examples: Examples, positive: Any) -> Reach:
    held = examples.take(assessment.held_rows)
    with muted():
        answers = np.concatenate([fold.pipeline.predict(fold.X) for fold in assessment.folds])
    weights = np.ones(len(answers)) if held.weights is None else held.weights
    units = np.arange(len(answers)) if held.units is None else held.units

    def share(rows: np.ndarray) -> tuple[float, int]:
        right = (weights * (answers == held.y))[rows].sum()
        return float(right / (weights[rows].sum() or np.nan)), len(np.unique(units[rows]))

    [text] = [text for text, label in examples.classes.items() if label == positive]
    return Reach(text, *share(held.y == positive), *share(answers == positive))
