"""Any fitted model's reasons, a piece of the rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from widemargin.inference.anatomy import class_texts, expected_columns, first_step, steps_of
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import FileInput
from widemargin.protocol.abilities import can_fit, has_probabilities, has_scores, shape_of
from widemargin.readers.frames import as_table
from widemargin.readers.table import TEXT
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.reasons.additive import Players
from widemargin.reasons.columns import PIECE_VALUES, words_in
from widemargin.reasons.estimators import Unit, outputs
from widemargin.reasons.wrappers import Question, additive_of
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_table
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import spans
from widemargin.runtime.types import issparse
from widemargin.search.folds import take

_PIECE_ROWS = 1024


class Reasons(NamedTuple):
    """`effects` is (rows, players, outputs): the `columns`, each row's own `words`, then zeros."""

    columns: Sequence[str]
    words: list[list[str]]
    effects: np.ndarray

    def largest(self, row: int, output: int, count: int) -> list[tuple[int, str, float]]:
        """Players, with their names and effects."""
        words, width = self.words[row], len(self.columns)
        effects = self.effects[row, : width + len(words), output]
        order = np.argsort(-np.abs(effects), kind="stable")[:count].tolist()
        return [(i, self.columns[i] if i < width else words[i - width], effects[i]) for i in order]


class Explainer:
    """For the rows X, which it keeps in the form that the model reads.

    Attributes:
        base: For each output, what the effects start from.
        classes: The class of each output, if they have classes.
    """

    def __init__(
        self,
        model: BaseEstimator,
        X: Any,
        unit: str = "auto",
        background: Any = None,
        words: bool = True,
        n_jobs: int | None = None,
        options: TableOptions = DETECTED,
    ) -> None:
        self.model, self.unit, first = model, unit_of(model, unit), first_step(model)
        self._encoder = first if isinstance(first, TableEncoder) else None
        self.X, self._names_words = self._rows(X, "X", options), words
        width = self.X.shape[1] if self._encoder is None else len(self._encoder.roles)
        require_table(1, width, 256, "Explain a model with fewer features")
        given = None if background is None else self._rows(background, "background", options)
        if self._encoder is None:
            outputs(model, self.unit, take(self.X, np.arange(1)))  # it says what is wrong with X
        self.columns = self._column_names(width)
        asked = Question(self.unit, Players.each_alone(width), given, words, thread_count(n_jobs))
        self.base, self._effects = additive_of(model, asked)
        classes = class_texts(model) if is_classifier(model) else []
        classes = classes[1:] if len(self.base) == 1 else classes
        self.classes = classes if len(classes) == len(self.base) else []

    def pieces(self, most: int = _PIECE_ROWS) -> Iterator[Reasons]:
        count = len(self.base)
        size = np.clip(PIECE_VALUES // (max(len(self.columns), count) * count), 1, most)
        for rows in spans(self.X.shape[0], size):
            X = take(self.X, np.arange(rows.start, rows.stop))
            wanted = outputs(self.model, self.unit, X)
            with muted():  # the model has just given any warnings
                effects = self._effects(X)
            # A model's float32 sums are rounded differently for each input, if only slightly.
            miss, sizes = wanted - self.base - effects.sum(axis=1), np.abs(effects)
            sizes[:, 0] += ~sizes.any(axis=1)
            effects += miss[:, None] * sizes / sizes.sum(axis=1, keepdims=True)
            yield Reasons(self.columns, self._words(X), effects)

    def _rows(self, X: Any, name: str, options: TableOptions) -> Any:
        if self._encoder is not None:
            X = as_table(X.toarray() if issparse(X) else X, self._encoder.schema_, options=options)
        X = X.tocsr() if issparse(X) else X if shape_of(X) else np.asarray(X)
        if len(X.shape) != 2 or not X.shape[0]:
            raise InputError(f"{name} must have rows and columns, but has shape {X.shape}.")
        return X

    def _column_names(self, width: int) -> list[str]:
        if self._encoder is not None:
            start = "" if self._encoder.schema_.has_header else "column "
            return [
                start + name + ": (the rest)" * (role == TEXT and self._names_words)
                for name, role in self._encoder.roles.items()
            ]
        expected = expected_columns(self.model)
        first, names = expected.index_base or 0, expected.names
        return list(names or (f"feature {first + place}" for place in range(width)))

    def _words(self, X: Any) -> list[list[str]]:
        if self._encoder is None or not self._names_words:
            return [[]] * X.shape[0]
        return words_in(X, self._encoder)


def unit_of(model: BaseEstimator, unit: str = "auto") -> Unit:
    """Refuses a model that has no columns, or no outputs to explain."""
    if not can_fit(model):
        raise InputError(f"The model comes first, but a {type(model).__name__} is no model.")
    last = steps_of(model)[-1]
    check_is_fitted(last)
    expected = expected_columns(model)
    if expected.takes_images or expected.is_kernel:
        taken = "images" if expected.takes_images else "a precomputed kernel"
        raise InputError(f"Reasons name columns, but this model takes {taken}.")
    able: dict[Unit, bool] = {
        "prediction": is_regressor(model),
        "score": has_scores(model),
        "probability": has_probabilities(model),
    }
    units = [name for name, is_able in able.items() if is_able]
    if isinstance(first_step(model), TableEncoder | FileInput):  # `train` chose, so keep one unit
        units.reverse()
    if not units:
        raise InputError(f"This {type(last).__name__} gives no scores or probabilities to explain.")
    for name in units:
        if unit in ("auto", name):
            return name
    offered = ", ".join(map(repr, ["auto", *units]))
    raise InputError(f"For this model, unit must be one of {offered}; got {unit!r}.")
