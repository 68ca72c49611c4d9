"""Calibrating a linear SVM that has just been fitted, on out-of-fold scores."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.equal_rows import merged, within_classes
from widemargin.models.calibration import Calibration, Sigmoids, Softmax
from widemargin.models.voting import class_pairs
from widemargin.protocol.inputs import Labels
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.folds import FOLDS, aligned, deal_folds, near_rows
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.design import TILE
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution, Stop

_FOLD_GAP = 1e-2  # a score need be no more exact than the choice of folds makes it
_LEAST_SPREAD = 1e-7
_AMPLE_ROWS = 10  # for each weight; a model then changes little with the size of its training set
_FEW_FOLDS = 3
_ON_MARGIN = 1.01  # up to here a row may be a support vector, the fit being inexact


@single_threaded_blas()
def calibrate(
    problem: LinearProblem,
    solution: Solution,
    effort: Effort,
    labels: Labels,
    firsts: np.ndarray,
    is_pairwise: bool,
    seed: int,
) -> tuple[Calibration, set[Stop]]:
    """The calibration, and why each fold's solver returned. `firsts` is from `find_copies`."""
    leaders = within_classes(firsts, labels.codes)
    weights, costs = merged(leaders, labels.weights), merged(leaders, problem.costs.T).T
    rows, present = np.flatnonzero(weights), np.bincount(labels.codes, weights) > 0
    codes = (np.cumsum(present) - 1)[labels.codes[rows]]
    count = _FEW_FOLDS if len(rows) >= _AMPLE_ROWS * problem.X.shape[1] * present.sum() else FOLDS
    folds = deal_folds(labels.codes, weights, firsts, seed, count)[rows]

    def scores_of(model: Solution, places: np.ndarray | slice) -> np.ndarray:
        return _scores(problem.X, rows[places], codes[places], model, is_pairwise, effort.threads)

    scores, stops = scores_of(solution, slice(None)), set()
    margins = _margins(scores, codes, is_pairwise, problem.loss is Loss.CRAMMER_SINGER)
    near = near_rows(margins, margins <= _ON_MARGIN, codes)
    rough = dataclasses.replace(
        effort,
        tol=_FOLD_GAP * _spread(scores, codes),
        monitor=Monitor(effort.monitor.deadline),
        start=dataclasses.replace(solution, state=None),
    )
    whole = scores[near]
    for fold in range(count):
        is_held = folds[near] == fold
        held, kept = near[is_held], rows[near[~is_held]]
        if not (margins[held] <= _ON_MARGIN).any():
            continue
        if not effort.monitor.tick(fold / count, "probabilities"):
            stops.add(Stop.TIME_LIMIT)
            break
        part = dataclasses.replace(
            problem, X=problem.X[kept], targets=problem.targets[kept], costs=costs[kept]
        )
        model = (choose.solve_pairs if is_pairwise else choose.solve)(part, rough)
        scores[held] = _aligned(scores_of(model, near), whole, is_held, codes[near], is_pairwise)
        if not model.certificate.gap <= _FOLD_GAP:
            stops.add(model.stop)
    if len(present) == 2 and problem.loss is Loss.CRAMMER_SINGER:
        scores = scores - scores[:, ::-1]  # the model keeps the difference of the two
    return _fitted(scores, codes, weights[rows], present, is_pairwise), stops


def _scores(
    X: Matrix, rows: np.ndarray, codes: np.ndarray, model: Solution, is_pairwise: bool, threads: int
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
    posed = np.flatnonzero(present[class_pairs(len(present))].all(axis=1)).tolist()
    for pair, (rows, rivals, signs) in zip(posed, _pairs(codes, scores.shape[1]), strict=True):
        sigmoids.fit_pair(pair, signs * scores[rows, rivals], signs > 0, weights[rows])
    return sigmoids


def _pairs(codes: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each pair of classes: its rows, their other class, and +1 for the first class or -1."""
    members = [np.flatnonzero(codes == code) for code in range(count)]
    for first, second in itertools.combinations(range(count), 2):
        rows = np.concatenate([members[first], members[second]])
        is_first = codes[rows] == first
        yield rows, np.where(is_first, second, first), np.where(is_first, 1.0, -1.0)


def _aligned(
    found: np.ndarray, whole: np.ndarray, is_held: np.ndarray, codes: np.ndarray, is_pairwise: bool
) -> np.ndarray:
    """The held-out rows' scores. A fold `found` scores for these rows, and so did the `whole`."""
    if not is_pairwise:
        return aligned(found[is_held], found[~is_held], whole[~is_held])
    for rows, rivals, signs in _pairs(codes, found.shape[1]):
        own, wanted, out = signs * found[rows, rivals], signs * whole[rows, rivals], is_held[rows]
        found[rows[out], rivals[out]] = signs[out] * aligned(own[out], own[~out], wanted[~out])
    return found[is_held]


def _spread(scores: np.ndarray, codes: np.ndarray) -> float:
    """Within classes, and at most 1. At a small C, weights gain about that share of the loss."""
    spreads = [scores[codes == code].std(axis=0).mean() for code in range(codes.max() + 1)]
    return float(np.clip(np.mean(spreads), _LEAST_SPREAD, 1))
