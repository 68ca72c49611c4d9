"""Conformal intervals around a regressor's predictions (Papadopoulos and others, 2008).

A small model guesses the size of each row's error. The held-out errors, each over that guess, have
quantiles, and an interval is the prediction plus the guess times two of those. Where the rows are
enough, the quantiles are those among similar predictions, so that low and high ones are covered.
"""

import functools
import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline

from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.protocol.abilities import refitted
from widemargin.protocol.state import SavedState
from widemargin.protocol.types import ArrayLike
from widemargin.readers.table import Table
from widemargin.runtime.errors import InputError

_MOST_RATIOS = 2000
_MOST_BANDS, _BAND_ROWS = 12, 160
_LEAST_ROOT = 0.2
_NO_INTERVALS = (
    "Intervals need the held-out errors that `widemargin train` or `AutoRegressor` keeps for a "
    "quantity, and this model has none. Train it again, leaving something to be tuned."
)
_none = functools.partial(np.empty, 0)


@dataclass(frozen=True)
class Errors:
    """What a model's held-out errors were like.

    Attributes:
        encoder: Gives the columns that `sizes` sees beside the prediction, if any.
        sizes: Predicts the square root of an error's size, in units. None takes all to be alike.
        ratios: Sorted errors over their sizes. Of very many, evenly spaced ones.
        local, centres: The same for each band of predictions, and the bands' medians.
        unit: The mean size of an error.
        floor: 0 for a target that was never negative.
    """

    unit: float
    floor: float
    encoder: TableEncoder | None = None
    sizes: BaseEstimator | None = None
    ratios: np.ndarray = field(default_factory=_none)
    local: np.ndarray = field(default_factory=_none)
    centres: np.ndarray = field(default_factory=_none)

    def features(self, X: Table | ArrayLike, predictions: np.ndarray) -> np.ndarray:
        own = (predictions / self.unit).clip(-1e30, 1e30)[:, None].astype(np.float32)
        return own if self.encoder is None else np.hstack([self.encoder.transform(X), own])

    def bounds(self, predictions: np.ndarray, sizes: np.ndarray, coverage: float) -> np.ndarray:
        """Each end misses half of what the coverage leaves. The prediction is always inside."""
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise InputError(f"The coverage must be between 0 and 1, as in 0.9; got {coverage!r}.")
        count = len(self.ratios)
        if (count + 1) * (tail := (1 - coverage) / 2 + 1e-12) < 1:
            raise InputError(
                f"The model's {count:,} held-out errors cannot vouch for a coverage of "
                f"{coverage:g}. The most is {math.floor(1000 - 2000 / (count + 1)) / 1000:g}."
            )
        is_local = (self.local.shape[1] + 1) * tail >= 1
        table = self.local if is_local else np.tile(self.ratios, (len(self.centres), 1))
        ends = np.quantile(table, [tail, 1 - tail], axis=1, method="weibull")
        low, high = (np.interp(predictions, self.centres, each) for each in ends)
        lower = np.maximum(predictions + sizes * low, self.floor)
        upper = predictions + sizes * np.maximum(high, 0)
        return np.column_stack([np.minimum(lower, predictions), upper])

    def sizes_of(self, X: Table | ArrayLike, predictions: np.ndarray) -> np.ndarray:
        if self.sizes is None or not len(predictions):
            return np.full(len(predictions), self.unit)
        return self.from_roots(self.sizes.predict(self.features(X, predictions)))

    def from_roots(self, roots: np.ndarray) -> np.ndarray:
        return self.unit * np.maximum(roots, _LEAST_ROOT) ** 2

    def with_ratios(self, ratios: np.ndarray, predictions: np.ndarray) -> Self:
        count = int(np.clip(len(ratios) // _BAND_ROWS, 1, _MOST_BANDS))
        bands = np.array_split(np.argsort(predictions, kind="stable"), count)
        local = np.array([_thinned(ratios[rows], len(bands[-1])) for rows in bands])
        centres = np.array([np.median(predictions[rows]) for rows in bands], np.float64)
        return replace(self, ratios=_thinned(ratios, len(ratios)), local=local, centres=centres)


def _thinned(ratios: np.ndarray, count: int) -> np.ndarray:
    count = min(count, _MOST_RATIOS)
    return np.quantile(ratios, np.arange(1, count + 1) / (count + 1), method="weibull")


class IntervalPipeline(Pipeline):
    """A pipeline for a quantity that has kept its held-out errors. A new fit forgets them."""

    errors_: Errors

    @classmethod
    def of(cls, pipeline: Pipeline, errors: Errors) -> Self:
        model = cls(pipeline.steps)
        model.errors_ = errors
        return model

    def fit(self, X: Table | ArrayLike, y: ArrayLike | None = None, **params: Any) -> Self:
        """As `Pipeline.fit`."""
        self.__dict__.pop("errors_", None)
        return super().fit(X, y, **params)

    def predict_interval(self, X: Table | ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Each row's lower and upper bound, which hold this share of the true values."""
        return self.bounds_around(X, np.ravel(self.predict(X)), coverage)

    def bounds_around(
        self, X: Table | ArrayLike, predictions: np.ndarray, coverage: float
    ) -> np.ndarray:
        """As `predict_interval`, for rows that have been predicted already."""
        if "errors_" not in vars(self):
            raise InputError(_NO_INTERVALS)
        return self.errors_.bounds(predictions, self.errors_.sizes_of(X, predictions), coverage)

    def _export_state(self) -> dict[str, Any]:
        return dict(vars(self.errors_))

    def _import_state(self, state: SavedState) -> None:
        encoder: Any = state.value("encoder", (TableEncoder, type(None)))
        sizes: Any = state.value("sizes", (BaseEstimator, type(None)))
        ratios, unit, floor = (
            state.array("ratios", (None,)),
            *(state.value(key, float) for key in ("unit", "floor")),
        )
        is_valid = (sizes is None or is_regressor(sizes)) and 0 < unit < math.inf and floor <= 0
        state.require(is_valid and (np.diff(ratios) >= 0).all(), "its errors are not valid")
        bands = state.array("local", ("bands", None)), state.array("centres", ("bands",))
        state.require(bands[0].size, "it has no errors")
        self.errors_ = Errors(unit, floor, encoder, sizes, ratios, *bands)


def intervals_of(model: BaseEstimator) -> IntervalPipeline:
    """The model, if it gives intervals."""
    if not isinstance(found := refitted(model), IntervalPipeline):
        raise InputError(_NO_INTERVALS)
    return found
