"""From a regressor's held-out predictions to the `Errors` that its intervals stand on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from widemargin.inference.intervals import Errors
from widemargin.models.trees.gradient_boosting import GradientBoostingRegressor
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.protocol.cross_fitting import Folded
from widemargin.readers.table import IMAGE, TEXT
from widemargin.runtime.muting import muted
from widemargin.search.cross_fit import fit_folds, fit_whole
from widemargin.train.assessment import Assessment
from widemargin.train.plans.preparation import Preparation
from widemargin.train.tuning.cross_validation import Objective

_FEWEST_ROWS = 100  # from which the sizes are learned
_MOST_ROWS = 20_000
_SIZES = {"n_estimators": 80, "learning_rate": 0.12, "max_depth": 3, "min_samples_leaf": 25}
_SIZES |= {"n_iter_no_change": 8, "max_bins": 64}


class HeldErrors(NamedTuple):
    """`sizes` are guessed for each held-out row by a model that did not see it, in fold order."""

    errors: Errors
    sizes: np.ndarray


def errors_of(assessment: Assessment, preparation: Preparation, objective: Objective) -> HeldErrors:
    """The folds kept groups and periods apart, so these are the errors on new ones."""
    examples, folds = preparation.examples, assessment.folds
    held = examples.take(assessment.held_rows)
    with muted():
        predictions = np.concatenate([np.ravel(fold.pipeline.predict(fold.X)) for fold in folds])
    misses = held.y - predictions
    unit, floor = float(np.abs(misses).mean()) or 1.0, 0.0 if examples.y.min() >= 0 else -np.inf
    errors, sizes = Errors(unit, floor), np.full(len(misses), unit)
    if len(misses) >= _FEWEST_ROWS and len(folds) > 1:
        roles = {
            n: role for n, role in (preparation.roles or {}).items() if role not in (TEXT, IMAGE)
        }
        encoder = TableEncoder(roles, "none", False, codes=True).fit(held.X) if roles else None
        errors = dataclasses.replace(errors, encoder=encoder)
        X, turns = errors.features(held.X, predictions), assessment.held_turns
        is_used = np.arange(len(turns)) % -(-len(turns) // _MOST_ROWS) == 0
        parts = [
            (np.flatnonzero(is_used & (turns != turn)), np.flatnonzero(turns == turn))
            for turn in range(len(folds))
        ]
        data = Folded(X, np.sqrt(np.abs(misses) / unit), None, parts)
        model = GradientBoostingRegressor(n_jobs=objective.resources.n_jobs).set_params(
            **_SIZES,
            categorical_features=encoder and (encoder.code_columns or None),
            random_state=objective.split.seed,
        )
        models = fit_folds(model, data, objective.threads)
        for each, (_, rows) in zip(models, parts, strict=True):
            sizes[rows] = errors.from_roots(each.predict(X[rows]))  # type: ignore[union-attr]
        whole = fit_whole(model, models, data).set_params(n_jobs=None)
        errors = dataclasses.replace(errors, sizes=whole)
    return HeldErrors(errors.with_ratios(misses / sizes, predictions), sizes)
