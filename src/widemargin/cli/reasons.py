"""`predict --explain`: the columns `reason_i` and `effect_i`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.cli import printing
from widemargin.inference.applying import Predictor
from widemargin.readers.table import Table, Texts
from widemargin.reasons.explainer import Explainer, unit_of
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.runtime.types import Matrix


def announce(predictors: Mapping[str | None, Predictor], priors: str | None) -> None:
    """Before any row is read: refuse what cannot be explained, or say what the effects measure."""
    if priors is not None:
        raise InputError("--explain is for the model's own probabilities. Drop --priors.")
    for target, predictor in predictors.items():
        unit, classes = unit_of(predictor.model), predictor.classes
        if classes:
            whose = repr(classes[1]) if len(classes) == 2 else "the predicted class"
            start = "" if target is None else f"for {target!r}, "
            printing.notify("note", f"{start}an effect is a change in the {unit} of {whose}.")


def columns(
    predictor: Predictor, X: Table | Matrix, predicted: np.ndarray, count: int, n_jobs: int | None
) -> dict[str, Any]:
    """A row with fewer than `count` columns and words has blanks."""
    places: dict[str, int] = {}
    codes, effects = np.full((count, len(predicted)), -1), np.full((count, len(predicted)), np.nan)
    with muted():  # predicting has given any warnings
        explainer = Explainer(predictor.model, X, n_jobs=n_jobs)
        rows = ((piece, at) for piece in explainer.pieces() for at in range(len(piece.effects)))
        for row, (piece, at) in enumerate(rows):
            output = 0 if len(explainer.base) == 1 else int(predicted[row])
            if output >= len(explainer.base):  # an action that is no class: take the likeliest
                output = int((explainer.base + piece.effects[at].sum(axis=0)).argmax())
            for rank, (_, name, effect) in enumerate(piece.largest(at, output, count)):
                codes[rank, row], effects[rank, row] = places.setdefault(name, len(places)), effect
    found: dict[str, Any] = {}
    for rank in range(count):
        found[f"reason_{rank + 1}"] = Texts(codes[rank], np.array(list(places), object))
        found[f"effect_{rank + 1}"] = effects[rank]
    return found
