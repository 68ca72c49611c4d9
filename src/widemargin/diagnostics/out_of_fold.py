"""A training run's evidence: each row as predicted by the fold that did not learn from it."""

from typing import Any

import numpy as np

from widemargin.decision.tables import cost_table
from widemargin.diagnostics.evidence import Evidence, Part, rule_of, square_costs
from widemargin.readers.table import Table
from widemargin.runtime.muting import muted
from widemargin.runtime.types import Matrix
from widemargin.train.assessment import HeldOut, held_out_scores
from widemargin.train.families import CLASSIFY
from widemargin.train.request import ModelOptions
from widemargin.train.training import Trained

_FEWEST_FOR_BOUNDS = 40


def out_of_fold(trained: Trained, models: ModelOptions) -> Evidence | None:
    """None without a cross-validation."""
    if trained.assessment is None:
        return None
    examples, folds = trained.preparation.examples, trained.assessment.folds
    rows = trained.assessment.held_rows
    order = np.argsort(rows)  # the file's
    rows, truth = rows[order], examples.y[rows[order]]
    more: dict[str, Any] = {}
    places: dict[Any, int] | None = None
    if examples.task == CLASSIFY:
        classes = np.unique(examples.y)
        actions, costs = cost_table(models.costs, classes)
        places = {action: place for place, action in enumerate(actions.tolist())}
        truth = np.searchsorted(classes, truth)
        more["labels"] = [examples.spellings.get(action, str(action)) for action in places]
        more["costs"] = None if costs is None else square_costs(costs, len(actions))
        scores, more["are_probabilities"] = held_out_scores(folds, classes)
        more["scores"] = None if scores is None else scores[order]
        more |= rule_of(trained.pipeline)

    def part(fold: HeldOut) -> Part:
        def predict(X: Table | Matrix) -> np.ndarray:
            with muted():  # as about a category new to the fold
                answers = np.ravel(fold.pipeline.predict(X))
            return answers if places is None else np.array([places[a] for a in answers.tolist()])

        def score(X: Table | Matrix) -> np.ndarray | None:
            return held_out_scores([fold._replace(X=X)], classes)[0]

        has_scores = more.get("scores") is not None
        held = np.searchsorted(rows, fold.rows)
        return Part(held, predict, score if has_scores else None, fold.pipeline)

    parts = [part(fold) for fold in folds]
    predicted = [each.predict(fold.X) for each, fold in zip(parts, folds, strict=True)]
    if (held := trained.held_errors) is not None and len(rows) >= _FEWEST_FOR_BOUNDS:
        more["bounds"] = held.errors.bounds(np.concatenate(predicted), held.sizes, 0.9)[order]
    paths = trained.preparation.images
    has_columns = paths is None and models.parameters.get("kernel") != "precomputed"
    return Evidence(
        X=examples.X if paths is None else paths,
        rows=rows,
        truth=truth,
        predicted=np.concatenate(predicted)[order],
        parts=parts if has_columns else (),
        weights=None if examples.weights is None else examples.weights[rows],
        groups=None if examples.units is None else examples.units[rows],
        first_column=examples.index_base or 0,
        **more,
    )
