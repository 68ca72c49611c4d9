"""The parameters that say something of each of X's columns, checked against a fit's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.runtime.errors import InputError


def chosen_columns(chosen: Any, n_features: int, names: np.ndarray | None) -> np.ndarray:
    """`categorical_features` as sorted positions."""
    given = np.asarray([] if chosen is None else chosen)
    if given.ndim == 1 and given.dtype.kind in "UO" and all(isinstance(x, str) for x in given):
        given = _positions("categorical_features", given.tolist(), names)
    if given.dtype == bool and given.shape == (n_features,):
        return np.flatnonzero(given)
    are_positions = given.dtype.kind in "iu" and ((given >= 0) & (given < n_features)).all()
    if given.ndim != 1 or (given.size and not are_positions):
        raise InputError(
            f"categorical_features must list columns by name or from 0 to {n_features - 1}, or "
            f"have a boolean for each; got {chosen!r}."
        )
    return np.unique(given).astype(np.int64)


def directions_of(constraints: Any, n_features: int, names: np.ndarray | None) -> np.ndarray:
    """`monotonic_cst` as 1, -1 or 0 for each column."""
    if isinstance(constraints, Mapping):
        given = np.zeros(n_features, object)
        given[_positions("monotonic_cst", list(constraints), names)] = list(constraints.values())
    else:
        given = np.asarray(constraints, object)
    if given.shape != (n_features,) or not np.isin(given, (-1, 0, 1)).all():
        raise InputError(
            f"monotonic_cst must have 1, -1 or 0 for each of the {n_features} features, or be a "
            f"dict of those by name; got {constraints!r}."
        )
    return given.astype(np.int64)


def _positions(parameter: str, wanted: list[str], names: np.ndarray | None) -> np.ndarray:
    places = {} if names is None else {name: place for place, name in enumerate(names)}
    for name in wanted:
        if name not in places:
            raise InputError(f"{parameter} names {name!r}, but X has no column of that name.")
    return np.array([places[name] for name in wanted], np.int64)
