"""What a row is compared with: the training means, or a few rows that stand for many."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.gram.base import GramModel
from widemargin.models.gram.metric_base import MetricModel
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.reasons.additive import Function, Players
from widemargin.runtime.muting import muted
from widemargin.runtime.types import Matrix

_POOL_ROWS, _POOL_VALUES = 2000, 1 << 22
_SWEEPS = 3
_BEND_WEIGHT, _OUTPUT_WEIGHT = 0.5, 2.0  # against that of a feature's mean


def means_of(model: BaseEstimator, given: Matrix | None, players: Players) -> np.ndarray:
    means = vars(model).get("_means", players.origin)
    if given is not None:
        means = np.ravel(given.astype(np.float64).mean(axis=0))
    return np.where(players.is_term, 0, means)


def held_rows(model: BaseEstimator) -> Matrix | None:
    """The training rows that a kernel model keeps in order to predict."""
    if isinstance(model, MetricModel):
        metric, mapped = model._fit.metric, model._fit.rows.astype(np.float64)
        mixed = slice(len(metric.mix))
        mapped[:, mixed] = mapped[:, mixed] @ np.linalg.pinv(metric.mix)
        rows = np.zeros((len(mapped), model.n_features_in_), np.float32)
        values = mapped / metric.scales + metric.centre
        is_whole = np.isclose(values, values.round(), rtol=0, atol=1e-5)  # as a level's 0 or 1
        rows[:, metric.columns] = np.where(is_whole, values.round(), values)
        return rows
    if isinstance(model, SupportVectorMachine):
        return model._vectors if model._vectors.shape[0] else None
    return model._rows if isinstance(model, GramModel) else None


def kept_by(step: BaseEstimator) -> Matrix | None:
    """What a transformer knows of the rows that it was fitted on: some of them, or their means."""
    means = step.mean_ if isinstance(step, PCA) else vars(step).get("_means")
    return held_rows(step) if means is None else means[None]


def typical_rows(
    rows: Matrix, count: int, function: Function | None, players: Players, means: np.ndarray | None
) -> np.ndarray:
    """At most `count` rows with about the means, the spreads and the mean output of them all.

    Chance would miss those by one over the root of `count`, and this misses by about one over
    `count` (herding: Welling, 2009). `means` corrects for rows that are no fair sample.
    """
    size = min(rows.shape[0], max(count, min(_POOL_ROWS, _POOL_VALUES // rows.shape[1])))
    pool = np.array(to_dense(rows[np.linspace(0, rows.shape[0] - 1, size).astype(int)]))
    pool[:, players.is_term] = 0
    if size <= count:
        return pool
    with muted():
        traits = [_OUTPUT_WEIGHT * _standardised(function(pool))] if function else []
    if pool.dtype.kind != "O":
        numbers = np.nan_to_num(pool[:, ~players.is_term].astype(np.float64))
        scaled = _standardised(numbers, None if means is None else means[~players.is_term])
        traits += [scaled, _BEND_WEIGHT * _standardised(np.abs(scaled))]
    return pool[_balanced(np.hstack(traits), count)]


def _standardised(values: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
    spread = values.std(axis=0)
    is_steady = spread <= 1e-9 * np.abs(values).max(axis=0)
    centre = values.mean(axis=0) if centre is None else centre
    return (values - centre) / np.where(is_steady, np.inf, spread)


def _balanced(traits: np.ndarray, count: int) -> np.ndarray:
    """Rows whose traits add up to nearly zero. Each in turn gives way to the best for its place."""
    chosen = np.linspace(0, len(traits) - 1, count).astype(int)
    halves = np.square(traits).sum(axis=1) / 2
    for place in list(range(count)) * _SWEEPS:
        rest = traits[chosen].sum(axis=0) - traits[chosen[place]]
        misses = halves + traits @ rest
        misses[np.delete(chosen, place)] = np.inf
        chosen[place] = misses.argmin()
    return chosen
