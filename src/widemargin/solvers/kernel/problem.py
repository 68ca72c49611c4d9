"""The quadratic program that every kernel SVM reduces to:

    minimise  beta' K beta / 2 + p' beta   subject to   lower <= beta <= upper,  sum(beta) fixed

The model is f(x) = sum_i beta_i k(x_i, x) + b, and g = K beta + p is the gradient. A classifier has
beta = y alpha, p = -y, and the bounds [0, C] for y = +1 or [-C, 0] for y = -1.

The KKT violation is the largest g among variables that can fall, less the smallest g among those
that can rise. It is at most zero at the optimum, where -b lies between the two.
"""

from dataclasses import dataclass, field

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.progress import Monitor


@dataclass(frozen=True)
class Program:
    """`rows` are the variables' rows of the matrix, and `linear` is p."""

    matrix: KernelMatrix
    rows: np.ndarray
    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def classifier(
        cls, matrix: KernelMatrix, rows: np.ndarray, signs: np.ndarray, costs: np.ndarray
    ) -> "Program":
        bounds = signs * costs
        return cls(matrix, rows, -signs, np.minimum(bounds, 0), np.maximum(bounds, 0))

    def clip(self, beta: np.ndarray) -> np.ndarray:
        """The nearest point in the box. What is within rounding of a bound is put on it."""
        beta = np.where(beta >= self.upper - 1e-14 * np.abs(self.upper), self.upper, beta)
        return np.where(beta <= self.lower + 1e-14 * np.abs(self.lower), self.lower, beta)

    def intercept(self, beta: np.ndarray, gradient: np.ndarray) -> float:
        """From the free variables, or else the middle of the interval that the others allow."""
        can_rise, can_fall = beta < self.upper, beta > self.lower
        free = gradient[can_rise & can_fall]
        if len(free):
            return -float(free.sum()) / len(free)
        return -float(gradient[can_rise].min() + gradient[can_fall].max()) / 2

    def objectives(self, beta: np.ndarray, gradient: np.ndarray, b: float) -> tuple[float, float]:
        """The primal and dual values, in LIBSVM's scaling.

        Their difference is a sum of terms that are each non-negative, so it has no cancellation.
        """
        dual = -float(beta @ (gradient + self.linear)) / 2
        pull = -(gradient + b)
        return dual + float(pull @ (np.where(pull > 0, self.upper, self.lower) - beta)), dual


@dataclass(frozen=True)
class Effort:
    """How far to solve, and with what.

    Attributes:
        tol: The KKT violation to reach.
        finish: Go on to rounding error once `tol` is met, if that is quick.
        precision: "float32", "float64", or "auto" for float32 until it proves too coarse.
        max_iter: A limit on two-variable steps. None is a generous one that grows with the problem.
        shrinking: Whether variables that look settled may be set aside for a while.
        cache_bytes: The most memory that kept kernel values may take.
    """

    tol: float = 1e-3
    finish: bool = False
    precision: str = "auto"
    max_iter: int | None = None
    shrinking: bool = True
    cache_bytes: int = 200 << 20
    threads: int = 1
    monitor: Monitor = field(default_factory=Monitor)


@dataclass(frozen=True)
class Start:
    """A feasible point, with its gradient if that is known for this very program.

    `stretch` is a factor by which the point is also feasible. The solver takes the better of the
    two, which costs it no kernel values.
    """

    beta: np.ndarray
    gradient: np.ndarray | None = None
    stretch: float = 1.0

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
