"""A kernel classifier's sub-problems: one for each pair of classes, for each class, or for all."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.on_device import DeviceMatrix
from widemargin.models.voting import class_pairs
from widemargin.solvers.kernel import block, crammer_singer, reductions
from widemargin.solvers.kernel.batch import solve_all
from widemargin.solvers.kernel.class_rows import ClassRows
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.reductions import Guess, Reduction
from widemargin.solvers.solution import Certificate, Solution, Stop

Reduce = Callable[[KernelMatrix, np.ndarray, np.ndarray, np.ndarray, Guess | None], Reduction]

_NEVER = -1e100  # the score of a class without weight, where scores are compared directly


class Fit(NamedTuple):
    """The solved sub-problems of one model.

    Attributes:
        coef: (outputs, rows). For pairs it is LIBSVM's layout, (classes - 1, rows): a row's
            coefficients against each other class in order, positive for the first of a pair.
        squared_norm: |w|^2, where there is one output.
        scores: The training rows' scores, laid out as `coef`, if `Effort.keep_scores` asked.
    """

    coef: np.ndarray
    intercepts: np.ndarray
    iterations: np.ndarray
    certificates: list[Certificate]
    stops: list[Stop]
    squared_norm: float
    scores: np.ndarray


class Pairs:
    """The rows of each pair of classes. Those `posed` have weight on both sides."""

    def __init__(self, codes: np.ndarray, n_classes: int, costs: np.ndarray) -> None:
        weighted = np.flatnonzero(costs)
        weighted = weighted[np.argsort(codes[weighted], kind="stable")]
        sizes = np.bincount(codes[weighted], minlength=n_classes)
        ends = list(itertools.accumulate(sizes.tolist(), initial=0))
        self.members = [weighted[start:stop] for start, stop in itertools.pairwise(ends)]
        self._codes = codes
        self._pairs = class_pairs(n_classes)
        self.present = (sizes > 0)[self._pairs]
        self.posed: list[int] = np.flatnonzero(self.present.all(axis=1)).tolist()

    def places(self, pair: int) -> tuple[np.ndarray, np.ndarray]:
        """The pair's lines and rows in `Fit.coef`. Among other pairs, its rows go by class."""
        first, second = self._pairs[pair].tolist()
        rows = np.concatenate([self.members[first], self.members[second]])
        if len(self._pairs) == 1:
            rows.sort(kind="stable")
        lines = np.full(len(rows), first)
        lines[: len(self.members[first])] = second - 1
        return lines, rows

    def signs(self, pair: int, rows: np.ndarray) -> np.ndarray:
        return np.where(self._codes[rows] == self._pairs[pair, 0], 1.0, -1.0)


def fit_pairs(
    matrix: KernelMatrix,
    codes: np.ndarray,
    n_classes: int,
    costs: np.ndarray,
    effort: Effort,
    guess: np.ndarray | None = None,
    growth: float = 1.0,
    reduce: Reduce = reductions.classifier,
) -> Fit:
    """`guess` is an earlier `coef`, from costs that were `growth` times smaller."""
    pairs = Pairs(codes, n_classes, costs)

    def pose(pair: int) -> Reduction:
        lines, rows = pairs.places(pair)
        own = None if guess is None else Guess(guess[lines, rows], growth)
        return reduce(matrix, rows, pairs.signs(pair, rows), costs[rows], own)

    coef = np.zeros((n_classes - 1, len(codes)))
    intercepts = pairs.present @ np.array([1.0, -1.0])  # a class without weight always loses
    if len(pairs.posed) > 1:
        effort = _sharing_rows(matrix, pairs.members, effort, hard=bool(np.isinf(costs).any()))
    return fit_outputs(pairs.posed, pose, pairs.places, coef, intercepts, effort)


def _sharing_rows(
    matrix: KernelMatrix, members: list[np.ndarray], effort: Effort, hard: bool
) -> Effort:
    """Lend the pairs' common rows what memory their own caches are unlikely to need."""
    if effort.finish or isinstance(matrix, DeviceMatrix) or not block.is_dear(matrix, effort):
        return effort
    evaluator, points, _ = matrix.prepared(block.first_precision(matrix, effort, hard))
    largest = sum(sorted(map(len, members))[-2:])
    abreast = min(effort.threads, len(members) * (len(members) - 1) // 2)
    spare = effort.cache_bytes - abreast * largest**2 * evaluator.dtype.itemsize // 2
    common = ClassRows.if_it_pays(evaluator, points, members, spare)
    if common is None:
        return effort
    left = effort.cache_bytes - common.most_bytes
    return dataclasses.replace(effort, cache_bytes=left, class_rows=common)


def fit_rests(
    matrix: KernelMatrix,
    codes: np.ndarray,
    n_classes: int,
    costs: np.ndarray,
    effort: Effort,
    guess: np.ndarray | None,
    growth: float,
    reduce: Reduce,
) -> Fit:
    """Each class against the rest."""
    rows = np.flatnonzero(costs)

    def pose(label: int) -> Reduction:
        own = None if guess is None else Guess(guess[label, rows], growth)
        return reduce(matrix, rows, np.where(codes[rows] == label, 1.0, -1.0), costs[rows], own)

    coef, intercepts = np.zeros((n_classes, len(codes))), np.full(n_classes, _NEVER)
    posed, share = np.unique(codes[rows]).tolist(), effort.finish or block.is_dear(matrix, effort)
    return fit_outputs(posed, pose, lambda label: (label, rows), coef, intercepts, effort, share)


def fit_jointly(
    matrix: KernelMatrix,
    codes: np.ndarray,
    n_classes: int,
    costs: np.ndarray,
    effort: Effort,
    guess: np.ndarray | None,
    has_intercept: bool,
) -> Fit:
    """Crammer-Singer. Two classes give one output: the first's score less the second's."""
    rows = np.flatnonzero(costs)
    present, own_codes = np.unique(codes[rows], return_inverse=True)
    if guess is not None:
        guess = (np.vstack([guess, -guess]) / 2 if n_classes == 2 else guess)[np.ix_(present, rows)]
    start = None if guess is None else Guess(guess.T)
    solution = crammer_singer.solve(
        matrix, rows, own_codes, costs[rows], float(has_intercept), effort, start
    )
    coef, intercepts = np.zeros((n_classes, len(codes))), np.full(n_classes, _NEVER)
    coef[np.ix_(present, rows)], intercepts[present] = solution.coef.T, solution.intercept
    scores, squared_norm = np.zeros_like(coef), np.nan
    scores[np.ix_(present, rows)] = solution.state.T + (present[:, None] == codes[rows])
    if n_classes == 2:
        coef, intercepts, scores = (each[:1] - each[1:] for each in (coef, intercepts, scores))
        squared_norm = float(coef[0] @ (scores[0] - intercepts[0]))
    iterations = np.full(len(intercepts), solution.iterations)
    outcome = [solution.certificate], [solution.stop]
    return Fit(coef, intercepts, iterations, *outcome, squared_norm, scores)


def fit_outputs(
    posed: Sequence[int],
    pose: Callable[[int], Reduction],
    places: Callable[[int], tuple[np.ndarray | int, np.ndarray]],
    coef: np.ndarray,
    intercepts: np.ndarray,
    effort: Effort,
    share_rows: bool = False,
) -> Fit:
    """Solve the outputs that are `posed`, and write each at its `places` in `coef`."""
    iterations = np.zeros(len(intercepts), np.int64)
    scores = np.zeros(coef.shape if effort.keep_scores else 0)
    outcomes: dict[int, tuple[Certificate, Stop, float]] = {}

    def keep(index: int, model: Solution) -> None:
        output = posed[index]
        place = places(output)
        coef[place] = model.coef
        if effort.keep_scores:
            scores[place] = model.state.products + model.intercept
        intercepts[output], iterations[output] = model.intercept, model.iterations
        outcomes[index] = model.certificate, model.stop, model.state.squared_norm

    solve_all(len(posed), lambda index: pose(posed[index]), keep, effort, share_rows)
    certificates, stops, norms = zip(*(outcomes[index] for index in range(len(posed))), strict=True)
    return Fit(coef, intercepts, iterations, list(certificates), list(stops), norms[0], scores)
