"""The quadratic program that every kernel SVM reduces to:

    minimise  beta' (K + diag(ridge)) beta / 2 + p' beta
    subject to  lower <= beta <= upper,  and the sum of beta over each group is fixed

There is one group, or two. The model is f(x) = sum_i beta_i k(x_i, x) + b, and g is the gradient.
A classifier has beta = y alpha, p = -y, and the bounds [0, C] for y = +1 or [-C, 0] for y = -1;
`reductions.py` has the others.

A group's KKT violation is the largest g among its variables that can fall, less the smallest g
among those that can rise. It is at most zero at the optimum, where -b lies between the two.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.runtime.simd import item
from widemargin.solvers.kernel.class_rows import ClassRows

# The gradient, beta, lower and upper of some variables. Numba is quickest to take a plain tuple.
Point = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Program:
    """The data of one program.

    Attributes:
        rows: The rows of the matrix that take part.
        linear: p.
        row_of: Each variable's position in `rows`, where they are not one to one. A last variable
            at -1 has no kernel values: it takes up the others' sum, which frees them from the
            constraint, and its ridge is the penalty on the intercept.
        second_group: Marks the variables of the second group, if there is one.
        hard: The bounds only stand in for infinity, so the program may have no minimum.
    """

    matrix: KernelMatrix
    rows: np.ndarray
    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    row_of: np.ndarray | None = None
    ridge: np.ndarray | None = None
    second_group: np.ndarray | None = None
    hard: bool = False

    @classmethod
    def classifier(
        cls, matrix: KernelMatrix, rows: np.ndarray, signs: np.ndarray, costs: np.ndarray
    ) -> "Program":
        bounds = signs * costs
        return cls(matrix, rows, -signs, np.minimum(bounds, 0), np.maximum(bounds, 0))

    @property
    def has_slack(self) -> bool:
        return self.row_of is not None and self.row_of[-1] < 0

    def by_row(self, beta: np.ndarray) -> np.ndarray:
        """Each row's coefficient: the sum of its variables."""
        if self.row_of is None:
            return beta
        return np.bincount(self.row_of + 1, beta, len(self.rows) + 1)[1:]

    def clip(self, beta: np.ndarray) -> np.ndarray:
        """The nearest point in the box. What is within rounding of a bound is put on it."""
        beta = np.where(beta >= self.upper * (1 - 1e-14), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-14), self.lower, beta)

    def intercept(self, beta: np.ndarray, gradient: np.ndarray) -> Any:
        """The multiplier of the constraint on the sum; for two groups, an array of both."""
        if self.has_slack:
            return -float(gradient[-1])
        point = (gradient, beta, self.lower, self.upper)
        if self.second_group is None:
            return -extremes(point)[2]
        groups = (~self.second_group, self.second_group)
        return -np.array([extremes(part_of(point, group))[2] for group in groups])

    def objectives(self, beta: np.ndarray, gradient: np.ndarray, b: Any) -> tuple[float, float]:
        """The primal and dual values, in LIBSVM's scaling.

        Their difference is a sum of terms that are each non-negative, so it has no cancellation:
        what each variable could gain by moving alone, with the model held still.
        """
        dual = -float(beta @ (gradient + self.linear)) / 2
        pull = -(gradient + (b if self.second_group is None else b[self.second_group * 1]))
        pull[np.abs(pull) <= 1e-15 * np.abs(self.linear)] = 0  # the last digit is no loss
        move = np.where(pull > 0, self.upper, self.lower) - beta
        if self.ridge is None:
            return dual + float(pull @ move), dual
        with np.errstate(divide="ignore", invalid="ignore"):
            move = np.where(
                pull == 0, 0, np.sign(pull) * np.fmin(abs(move), abs(pull) / self.ridge)
            )
        return dual + float((pull - self.ridge * move / 2) @ move), dual


def part_of(point: Point, which: np.ndarray) -> Point:
    return point[0][which], point[1][which], point[2][which], point[3][which]


@jit
def extremes(point: Point) -> tuple[float, float, float]:
    """The least gradient that can rise, the greatest that can fall, and minus the intercept.

    That is the mean over the free variables, or else the middle of what the others allow. It is NaN
    if any gradient is.
    """
    gradient, beta, lower, upper = point
    largest = 0.0
    for i in range(len(beta)):
        largest = abs(item(beta, i)) if abs(item(beta, i)) > largest else largest
    slack = 1e-12 * largest  # what rounding left just off a bound is not free
    low, high, total, free = np.inf, -np.inf, 0.0, 0
    for i in range(len(beta)):
        g, value = item(gradient, i), item(beta, i)
        can_rise, can_fall = value < item(upper, i) - slack, value > item(lower, i) + slack
        rising, falling = g if can_rise else np.inf, g if can_fall else -np.inf
        low = rising if rising < low else low
        high = falling if falling > high else high
        total += g if can_rise & can_fall else 0.0 * g
        free += can_rise & can_fall
    if free:
        return low, high, total / free
    below = low if low < np.inf else high if high > -np.inf else 0.0
    return low, high, (below + (high if high > -np.inf else below)) / 2 + total


def middle_of(low: float, high: float) -> float:
    """Of the ends that are finite."""
    ends = [float(end) for end in (low, high) if math.isfinite(end)]
    return sum(ends) / max(1, len(ends))


@dataclass(frozen=True)
class Effort:
    """How far to solve, and with what.

    Attributes:
        tol: The KKT violation to reach.
        close_gap: Go on past `tol` while the duality gap is large, as it can be with a large C.
        finish: Go on to rounding error once `tol` is met, if that is quick.
        precision: "float32", "float64", or "auto" for float32 until it proves too coarse.
        max_iter: A limit on two-variable steps. None is a generous one that grows with the problem.
        shrinking: Whether variables that look settled may be set aside for a while.
        must_start: Take one round even if the time is up.
        keep_scores: Whether a model is to come with the scores of its training rows.
        cache_bytes: The most memory that kept kernel values may take.
        class_rows: What the class pairs of one fit have in common, beyond `cache_bytes`.
    """

    tol: float = 1e-3
    close_gap: bool = False
    finish: bool = False
    precision: str = "auto"
    max_iter: int | None = None
    shrinking: bool = True
    must_start: bool = False
    keep_scores: bool = False
    cache_bytes: int = 200 << 20
    class_rows: ClassRows | None = None
    threads: int = 1
    monitor: Monitor = field(default_factory=Monitor)


@dataclass(frozen=True)
class Start:
    """A feasible point, with its gradient if that is known for this very program.

    `stretch` is a factor by which the point is also feasible. The solver takes the better of the
    two, which costs it no kernel values. With `gradient_at`, the gradient is that at this other
    point, and the solver moves it.
    """

    beta: np.ndarray
    gradient: np.ndarray | None = None
    stretch: float = 1.0
    gradient_at: np.ndarray | None = None

    @classmethod
    def near(cls, program: Program, guess: np.ndarray, growth: float = 1.0) -> "Start":
        """From the solution of a like program, whose bounds were `growth` times narrower.

        The guess is clipped, and then its heavier sign is scaled down to make the sum zero.
        """
        beta = program.clip(guess * min(growth, 1.0))
        rising, falling = beta[beta > 0].sum(), -beta[beta < 0].sum()
        if abs(rising - falling) > 1e-13 * (rising + falling):
            heavier = beta > 0 if rising > falling else beta < 0
            beta[heavier] *= min(rising, falling) / max(rising, falling)
        stretched = beta * growth
        fits = growth > 1 and np.allclose(program.clip(stretched), stretched, rtol=1e-12, atol=0)
        return cls(beta, stretch=growth if fits else 1.0)
