"""What any fitted model is made of: its steps, the columns that it takes, and its scores."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.decision.rule import frequencies_of
from widemargin.decision.threshold import ThresholdClassifier
from widemargin.inference.targets import MultiTarget
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import FileInput
from widemargin.protocol.abilities import (
    Imported,
    Segments,
    classes_of,
    feature_count,
    feature_names,
    has_probabilities,
    has_scores,
    refitted,
)
from widemargin.readers.dataset import Expected
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.table import Table
from widemargin.runtime.types import Matrix
from widemargin.search.blend import Blend


def steps_of(model: BaseEstimator) -> list[BaseEstimator]:
    """The estimators that a row passes through, in order, without those that only wrap others.

    A pipeline of none stands for itself.
    """
    return [step for step in parts_of(model) if not _is_wrapper(step)] or [model]


def parts_of(model: BaseEstimator) -> list[BaseEstimator]:
    """The steps, each after any estimators that wrap it."""
    model = refitted(model)
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in parts_of(step)]
    if _is_wrapper(model):
        return [model, *parts_of(model.estimator_)]
    return [] if model is None or isinstance(model, str) else [model]


def by_target(model: BaseEstimator) -> dict[str | None, BaseEstimator]:
    """The model of each of several targets, or else the model itself under None."""
    inner = refitted(model)
    return {**inner.by_target} if isinstance(inner, MultiTarget) else {None: model}  # type: ignore[dict-item]


def first_step(model: BaseEstimator) -> BaseEstimator:
    """What reads the input. The members of a blend all read the same."""
    first = steps_of(model)[0]
    return first_step(first.estimators_[0]) if isinstance(first, Blend) else first


def all_parts(model: BaseEstimator) -> list[BaseEstimator]:
    """`parts_of`, and those of a blend's members too."""
    parts = parts_of(model)
    members = [each for part in parts if isinstance(part, Blend) for each in part.estimators_]
    return parts + [part for member in members for part in all_parts(member)]


def _is_wrapper(model: BaseEstimator) -> bool:
    return hasattr(model, "estimator_") and not hasattr(model, "estimators_")


def cost_rule_of(model: BaseEstimator) -> BaseEstimator | None:
    """What decides from probabilities under costs, if anything: a wrapper, or a pixel model."""
    return next(
        (p for p in parts_of(model) if isinstance(p, CostSensitiveClassifier | Segments)), None
    )


def threshold_rule_of(model: BaseEstimator) -> ThresholdClassifier | None:
    return next((p for p in parts_of(model) if isinstance(p, ThresholdClassifier)), None)


def positive_of(model: BaseEstimator) -> int:
    """The place of the class, of two, that a threshold is for: the model's own, or the rarer."""
    if (own := threshold_rule_of(model)) is not None:
        return 1 - own.usual
    shares = frequencies_of(steps_of(model)[-1])
    return int(shares is None or shares[0] >= shares[1] - 1e-9)


def expected_columns(model: BaseEstimator) -> Expected:
    if len(models := by_target(model)) > 1:
        return _expected_by_all([expected_columns(each) for each in models.values()])
    steps = [first_step(model), *steps_of(model)]
    is_kernel = get_tags(steps[0]).input_tags.pairwise
    if isinstance(steps[0], Imported):
        least, base = steps[0].min_features_, steps[0].index_base_
        return Expected(least, base, takes_more=True, is_kernel=is_kernel)
    names = feature_names(steps[0])
    return Expected(
        feature_count(steps[0]),
        _conventions(model).index_base,
        steps[0].schema_ if isinstance(steps[0], TableEncoder) else None,
        None if names is None else tuple(names),
        all(get_tags(step).input_tags.allow_nan for step in steps),
        is_kernel=is_kernel,
        takes_images=_takes_images(steps[0]),
        takes_pixels=isinstance(steps[0], Segments),
        classes=() if (classes := classes_of(steps[-1])) is None else tuple(map(str, classes)),
    )


def _expected_by_all(each: list[Expected]) -> Expected:
    """The models of several targets may have set different columns aside."""
    schemas = [own.schema for own in each if own.schema is not None]
    if not schemas:
        return each[0]
    joined: dict[str, Any] = {
        field: {name: item for own in schemas for name, item in vars(own)[field].items()}
        for field in ("kinds", "notations", "levels")
    }
    return replace(each[0], schema=replace(schemas[0], target=None, **joined), classes=())


def _takes_images(step: BaseEstimator) -> bool:
    if isinstance(step, FeatureUnion):
        firsts = [first for _, part in step.transformer_list for first in steps_of(part)[:1]]
        return any(map(_takes_images, firsts))
    tags = get_tags(step).input_tags
    takes_colors = isinstance(step, Segments)  # its images are for the command of that name
    return bool(tags.three_d_array and not tags.two_d_array and not takes_colors)


def brightness_of(model: BaseEstimator) -> Brightness:
    """The scale on which the model reads images. The parts of a union have learned the same."""
    first = first_step(model)
    if isinstance(first, FeatureUnion):
        parts = [part for _, part in first.transformer_list if not isinstance(part, str)]
        return brightness_of(parts[0])
    return vars(first).get("brightness_", Brightness())


def class_texts(model: BaseEstimator) -> list[str]:
    """The classes, as the training file wrote them."""
    spellings = _conventions(model).spellings or {}
    classes = refitted(model).classes_  # `refit` may since be off
    return [spellings.get(label, str(label)) for label in classes.tolist()]


def as_columns(scores: np.ndarray, *, probabilities: bool = False) -> np.ndarray:
    """A column for each class, also where two classes share one score."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    scores = scores.ravel()
    return np.column_stack([1 - scores if probabilities else -scores, scores])


def class_scores(model: BaseEstimator, X: Table | Matrix) -> tuple[np.ndarray | None, bool]:
    """Each row's score for each class, if the model has any, and whether they are probabilities."""
    if has_probabilities(model):
        return np.asarray(model.predict_proba(X)), True
    if not has_scores(model):
        return None, False
    *steps, last = steps_of(model)
    if getattr(last, "decision_function_shape", "ovr") != "ovr":
        model, X = copy.copy(last), transformed(steps, X)
        model.decision_function_shape = "ovr"
    return as_columns(np.asarray(model.decision_function(X))), False


def transformed(steps: list[BaseEstimator], X: Table | Matrix) -> Table | Matrix:
    for step in steps:
        X = step.transform(X)
    return X


def _conventions(model: BaseEstimator) -> FileInput:
    first = first_step(model)
    return first if isinstance(first, FileInput) else FileInput()
