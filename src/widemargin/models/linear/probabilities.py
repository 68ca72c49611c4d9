"""Calibrating a linear SVM that has just been fitted, on out-of-fold scores."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.models.calibration import Calibration, Sigmoids, Softmax
from widemargin.models.voting import class_pairs
from widemargin.protocol.inputs import Labels
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.solvers.folds import FOLDS, deal_folds, near_rows
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.design import TILE
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_FOLD_GAP = 1e-2  # a score need be no more exact than the choice of folds makes it
_AMPLE_ROWS = 10  # for each weight; a model then changes little with the size of its training set
_FEW_FOLDS = 3
_ON_MARGIN = 1.01  # up to here a row may be a support vector, the fit being inexact


@single_threaded_blas()
def calibrate(
    problem: LinearProblem,
    solution: Solution,
    effort: Effort,
    labels: Labels,
    is_pairwise: bool,
    seed: int,
) -> tuple[Calibration, set[Stop]]:
    """The calibration, and why each fold's solver returned."""
    weights = labels.weights
    rows, present = np.flatnonzero(weights), np.bincount(labels.codes, weights) > 0
    codes = (np.cumsum(present) - 1)[labels.codes[rows]]
    count = _FEW_FOLDS if len(rows) >= _AMPLE_ROWS * problem.X.shape[1] * present.sum() else FOLDS
    folds = deal_folds(labels.codes, weights, seed, count)[rows]

    def scores_of(model: Solution, places: Any) -> np.ndarray:
        return _scores(problem.X, rows[places], codes[places], model, is_pairwise, effort.threads)

    scores, stops = scores_of(solution, slice(None)), set()
    margins = _margins(scores, codes, is_pairwise, problem.loss is Loss.CRAMMER_SINGER)
    near = near_rows(margins, margins <= _ON_MARGIN, codes)
    rough = dataclasses.replace(
        effort,
        tol=max(effort.tol, _FOLD_GAP),
        monitor=Monitor(effort.monitor.deadline),
        start=dataclasses.replace(solution, state=None),
    )
    for fold in range(count):
        held, kept = near[folds[near] == fold], rows[near[folds[near] != fold]]
        if not (margins[held] <= _ON_MARGIN).any():
            continue
        if not effort.monitor.tick(fold / count, "probabilities"):
            stops.add(Stop.TIME_LIMIT)
            break
        part = dataclasses.replace(
            problem, X=problem.X[kept], targets=problem.targets[kept], costs=problem.costs[kept]
        )
        model = (choose.solve_pairs if is_pairwise else choose.solve)(part, rough)
        scores[held] = scores_of(model, held)
        stops.add(model.stop)
    if len(present) == 2 and problem.loss is Loss.CRAMMER_SINGER:
        scores = scores - scores[:, ::-1]  # the model keeps the difference of the two
    return _fitted(scores, codes, weights[rows], present, is_pairwise), stops


def _scores(
    X: Any, rows: np.ndarray, codes: np.ndarray, model: Solution, is_pairwise: bool, threads: int
) -> np.ndarray:
    """One for each class. Under one-vs-one, that of the row's own class against each class."""
    columns = np.ascontiguousarray(model.coef.T)
    if is_pairwise:
        count = int(np.sqrt(2 * len(model.coef))) + 1
        pair_of = np.zeros((count, count), np.intp)
        pair_of[tuple(class_pairs(count).T)] = np.arange(len(model.coef))
        pair_of += pair_of.T

    def tile(part: slice) -> np.ndarray:
        block = X[rows[part]]
        scores = (block if sp.issparse(X) else block.astype(np.float64)) @ columns + model.intercept
        if is_pairwise:
            own = codes[part]
            return np.take_along_axis(scores, pair_of[own], 1) * np.sign(
                np.arange(count) - own[:, None]
            )
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    width = X.size // X.shape[0] + columns.shape[1]
    return np.concatenate(parallel_map(tile, spans(len(rows), max(TILE // width, 16)), threads))


def _margins(
    scores: np.ndarray, codes: np.ndarray, is_pairwise: bool, is_joint: bool
) -> np.ndarray:
    """Each row's smallest, over the problems that it is in."""
    is_own = codes[:, None] == np.arange(scores.shape[1])
    if is_pairwise:
        return np.where(is_own, np.inf, scores).min(axis=1)
    own, rival = scores[is_own], np.where(is_own, -np.inf, scores).max(axis=1)
    return own - rival if is_joint else np.minimum(own, -rival)


def _fitted(
    scores: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    present: np.ndarray,
    is_pairwise: bool,
) -> Calibration:
    if len(present) > 2 and not is_pairwise:
        return Softmax.fitted(scores, codes, weights, present)
    sigmoids = Sigmoids.unfitted(present)
    if not is_pairwise:
        sigmoids.fit_pair(0, scores[:, 0], codes == 0, weights)
        return sigmoids
    members = [np.flatnonzero(codes == code) for code in range(scores.shape[1])]
    posed = np.flatnonzero(present[class_pairs(len(present))].all(axis=1)).tolist()
    for pair, (first, second) in zip(
        posed, itertools.combinations(range(len(members)), 2), strict=True
    ):
        own = np.concatenate([scores[members[first], second], -scores[members[second], first]])
        rows = np.concatenate([members[first], members[second]])
        sigmoids.fit_pair(pair, own, codes[rows] == first, weights[rows])
    return sigmoids
