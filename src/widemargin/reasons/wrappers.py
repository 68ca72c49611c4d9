"""Through the pipelines, blends and other wrappers around a model's last steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.inference.anatomy import as_columns
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler, FileInput
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.abilities import refitted
from widemargin.protocol.estimator import Estimator
from widemargin.reasons.additive import Additive, Players, linked, mean_of
from widemargin.reasons.backgrounds import kept_by
from widemargin.reasons.columns import by_column, players_of
from widemargin.reasons.estimators import Unit, of_estimator, of_second
from widemargin.search.blend import Blend

_COLUMN_BY_COLUMN = (
    *(FileInput, ColumnScaler, preprocessing.StandardScaler, preprocessing.MinMaxScaler),
    *(preprocessing.MaxAbsScaler, preprocessing.RobustScaler, preprocessing.PowerTransformer),
    preprocessing.QuantileTransformer,
)


@dataclass(frozen=True, eq=False)
class Question:
    """What is asked of a step. `background` is the user's, as that step would see it."""

    unit: Unit
    players: Players
    background: Any
    names_words: bool
    threads: int


def additive_of(model: BaseEstimator, asked: Question) -> Additive:
    model = refitted(model)
    if isinstance(model, FrozenEstimator):
        return additive_of(model.estimator, asked)
    if isinstance(model, Pipeline):
        return _of_pipeline(model, asked)
    if isinstance(model, Blend):
        used = np.flatnonzero(model.weights_)
        parts = [additive_of(model.estimators_[place], asked) for place in used]
        return mean_of(parts, model.weights_[used])
    if isinstance(model, TargetScaler):
        return linked(additive_of(model.estimator_, asked), model.unscaled)
    if isinstance(model, CostSensitiveClassifier) and model.priors is not None:
        return _under_priors(model, additive_of(model.estimator_, asked))
    if isinstance(model, Estimator) and "estimator_" in vars(model):  # which only decides
        return additive_of(model.estimator_, asked)
    return of_estimator(model, asked.unit, asked.players, asked.background, asked.threads)


def _of_pipeline(model: Pipeline, asked: Question) -> Additive:
    first, given = model.steps[0][1], asked.background
    if len(model) == 1:
        return additive_of(first, asked)
    if isinstance(first, str | None):
        return additive_of(model[1:], asked)
    if isinstance(first, Pipeline):
        steps = [step for _, step in (*first.steps, *model.steps[1:])]
        return additive_of(Pipeline([(str(at), step) for at, step in enumerate(steps)]), asked)
    if not (isinstance(first, TableEncoder) or _keeps_columns(first)):
        given = kept_by(first) if given is None else given
        return of_estimator(model, asked.unit, asked.players, given, asked.threads)
    asked = replace(asked, background=None if given is None else first.transform(given))
    if isinstance(first, TableEncoder):
        inner = additive_of(model[1:], replace(asked, players=players_of(first)))
        return by_column(first, inner, asked.names_words, asked.threads)
    inner = additive_of(model[1:], asked)
    return Additive(inner.base, lambda X: inner.effects(first.transform(X)))


def _keeps_columns(step: BaseEstimator) -> bool:
    if isinstance(step, SimpleImputer):
        return not step.add_indicator and len(step.get_feature_names_out()) == step.n_features_in_
    return isinstance(step, _COLUMN_BY_COLUMN)


def _under_priors(model: CostSensitiveClassifier, inner: Additive) -> Additive:
    assumed = model.training_prior_
    ratios = model.class_prior_ / np.where(assumed > 0, assumed, np.inf)

    def link(probabilities: np.ndarray) -> np.ndarray:
        odds = ratios * as_columns(probabilities, probabilities=True).clip(1e-300)
        return of_second(odds / odds.sum(axis=1, keepdims=True))

    return linked(inner, link)
