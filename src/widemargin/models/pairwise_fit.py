"""Fitting one two-class program for each pair of classes, with the result in LIBSVM's layout."""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.voting import class_pairs
from widemargin.solvers.kernel.batch import solve_all
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.solution import Certificate, Solution, Stop


class PairwiseFit(NamedTuple):
    """Scores are positive for the first class of a pair.

    Attributes:
        coef: (classes - 1, rows). A row's coefficients against each other class, in order.
    """

    coef: np.ndarray
    intercepts: np.ndarray
    iterations: np.ndarray
    certificates: list[Certificate]
    stops: list[Stop]


def fit_pairs(
    matrix: KernelMatrix,
    codes: np.ndarray,
    n_classes: int,
    costs: np.ndarray,
    effort: Effort,
    guess: np.ndarray | None = None,
    growth: float = 1.0,
) -> PairwiseFit:
    """`guess` is an earlier `coef`, from costs that were `growth` times smaller."""
    weighted = np.flatnonzero(costs)
    weighted = weighted[np.argsort(codes[weighted], kind="stable")]
    sizes = np.bincount(codes[weighted], minlength=n_classes)
    members = np.split(weighted, np.cumsum(sizes)[:-1])
    pairs = class_pairs(n_classes)
    present = (sizes > 0).astype(np.float64)
    posed = np.flatnonzero(present[pairs].all(axis=1))

    coef = np.zeros((n_classes - 1, len(codes)))
    intercepts = present[pairs[:, 0]] - present[pairs[:, 1]]  # a class without weight always loses
    iterations = np.zeros(len(pairs), np.int64)
    outcomes: dict[int, tuple[Certificate, Stop]] = {}

    def places(index: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a pair's coefficients stand in `coef`."""
        first, second = pairs[posed[index]].tolist()
        rows = np.sort(np.concatenate([members[first], members[second]]), kind="stable")
        return np.where(codes[rows] == first, second - 1, first), rows

    def pose(index: int) -> tuple[Program, Start | None]:
        lines, rows = places(index)
        signs = np.where(codes[rows] == pairs[posed[index], 0], 1.0, -1.0)
        program = Program.classifier(matrix, rows, signs, costs[rows])
        return program, None if guess is None else Start.near(program, guess[lines, rows], growth)

    def keep(index: int, program: Program, solution: Solution) -> None:
        coef[places(index)] = solution.coef
        intercepts[posed[index]], iterations[posed[index]] = solution.intercept, solution.iterations
        outcomes[index] = solution.certificate, solution.stop

    solve_all(len(posed), pose, keep, effort)
    certificates, stops = zip(*(outcomes[index] for index in range(len(posed))), strict=True)
    return PairwiseFit(coef, intercepts, iterations, list(certificates), list(stops))
