"""The data of a search, as its last estimator sees it."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone

from widemargin.kernels.compute.evaluator import row_count
from widemargin.protocol.abilities import is_pandas, shape_of
from widemargin.protocol.types import Weights


class Fold(NamedTuple):
    """`scored` holds the test rows and then, if they are to be scored too, the training rows."""

    number: int
    train: np.ndarray
    scored: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Stage:
    """Folds that see the same features: all of them, or one that has passed through earlier steps.

    Attributes:
        fit_params: For `fit`. Those with a value for each row are cut to the fold.
        score_weight: For the scorers.
        steps: The pipeline's earlier steps, fitted on the one fold's training rows.
        source: The same fold before those steps.
    """

    X: Any
    y: Any
    folds: list[Fold]
    fit_params: dict[str, Any]
    score_weight: Weights = None
    steps: tuple[tuple[str, BaseEstimator], ...] = ()
    source: "Stage | None" = None

    def params_for(self, rows: np.ndarray) -> dict[str, Any]:
        return {
            name: take(value, rows) if _has_rows(value, row_count(self.X)) else value
            for name, value in self.fit_params.items()
        }

    def through(
        self, steps: list[tuple[str, BaseEstimator]], last_name: str, fold: Fold
    ) -> "Stage":
        """Fit a pipeline's earlier steps on the fold's training rows, and transform its rows."""
        params, y = self.params_for(fold.train), take(self.y, fold.train)
        parts = [take(self.X, rows) for rows in (fold.train, *fold.scored)]
        fitted = []
        for name, step in steps:
            if step is not None and step != "passthrough":
                step, own = clone(step), _addressed_to(name, params)
                if hasattr(step, "fit_transform"):
                    first = step.fit_transform(parts[0], y, **own)
                else:
                    first = step.fit(parts[0], y, **own).transform(parts[0])
                parts = [first, *map(step.transform, parts[1:])]
            fitted.append((name, step))

        origin = np.concatenate([fold.train, *fold.scored])
        places = np.split(np.arange(len(origin)), np.cumsum([row_count(p) for p in parts])[:-1])
        return Stage(
            _stacked(parts),
            take(self.y, origin),
            [Fold(fold.number, places[0], tuple(places[1:]))],
            _addressed_to(last_name, self.params_for(origin)),
            take(self.score_weight, origin),
            tuple(fitted),
            Stage(self.X, self.y, [fold], {}, self.score_weight),
        )


def take(values: Any, rows: np.ndarray) -> Any:
    """Some rows, in the same kind of container."""
    if values is None:
        return None
    if is_pandas(values) or type(values).__module__.startswith("pyarrow"):
        return values.take(rows)  # unlike `iloc`, a frame that a transformer may write to
    return values[rows] if shape_of(values) else [values[row] for row in rows]


def _has_rows(value: Any, count: int) -> bool:
    is_array = isinstance(value, list | tuple) or len(shape_of(value)) > 0
    return is_array and row_count(value) == count


def _addressed_to(step: str, params: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{step}__"
    return {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}


def _stacked(parts: list[Any]) -> Any:
    first = parts[0]
    if sp.issparse(first):
        return sp.vstack(parts, format="csr")
    if isinstance(first, list):
        return [row for part in parts for row in part]
    if is_pandas(first):
        return sys.modules["pandas"].concat(parts)
    if hasattr(first, "vstack"):  # Polars
        return first.vstack(_stacked(parts[1:])) if len(parts) > 1 else first
    return np.concatenate(parts)
