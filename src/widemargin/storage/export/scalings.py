"""The steps that only shift and stretch each column, in one form."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from widemargin.preprocessing.steps import ColumnScaler
from widemargin.runtime.errors import ModelFileError

_MOST_COLUMNS = 1 << 27


class Scaling(NamedTuple):
    """x becomes (x - centre) * factor."""

    centre: np.ndarray
    factor: np.ndarray

    def then(self, later: "Scaling") -> "Scaling | None":
        """None if a column that this drops is then shifted, which has no such form."""
        kept = self.factor != 0
        if (later.centre * later.factor)[~kept].any():
            return None
        shift = np.divide(later.centre, self.factor, out=np.zeros(len(kept)), where=kept)
        return Scaling(self.centre + shift, self.factor * later.factor)


def clipping_of(step: BaseEstimator) -> tuple[float, float] | None:
    """The limits within which a scaler holds its results, if any."""
    if type(step) not in (MinMaxScaler, MaxAbsScaler) or not step.get_params().get("clip"):
        return None
    low, high = step.feature_range if type(step) is MinMaxScaler else (-1, 1)
    return float(low), float(high)


def scaling_of(step: BaseEstimator) -> Scaling | None:
    """None for a step of any other kind. `clipping_of` has the rest of what a scaler does."""
    cls, width = type(step), vars(step).get("n_features_in_", 0)
    if width > _MOST_COLUMNS:
        raise ModelFileError(f"it scales {width:,} features. Train with --scale none")
    centre, factor = np.zeros(width), np.ones(width)
    if cls is ColumnScaler:
        factor[:] = 0
        centre[step.columns_], factor[step.columns_] = step.centre_, 1 / step.spread_
    elif cls is StandardScaler:
        centre += step.mean_ if step.with_mean else 0
        factor /= step.scale_ if step.with_std else 1
    elif cls is RobustScaler:
        centre += step.center_ if step.with_centering else 0
        factor /= step.scale_ if step.with_scaling else 1
    elif cls is MinMaxScaler:
        centre -= step.min_ / step.scale_
        factor *= step.scale_
    elif cls is MaxAbsScaler:
        factor /= step.scale_
    else:
        return None
    if not (np.isfinite(centre).all() and np.isfinite(factor).all()):
        raise ModelFileError(f"its {cls.__name__} has a column with no finite scale")
    return Scaling(centre, factor)
