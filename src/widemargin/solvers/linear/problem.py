"""The problem that every linear solver solves, for one or several outputs k:

    minimise  l2/2 |w_k|^2 + l1 |w_k|_1 + sum_i costs_ik loss(targets_ik, <w_k, x_i> + b_k)

Outputs are separate problems, except under a joint loss, which has one term per row for all of
them. A penalised intercept is the weight of one more feature, whose value is `intercept_scaling`.
"""

import enum
from dataclasses import dataclass, field

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.runtime.types import Matrix
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.solution import SMALL_GAP, Solution

ROUNDING_GAP = 1e-13  # a `tol` this small asks for all that float64 can give


class Intercept(enum.Enum):
    NONE = enum.auto()
    PENALIZED = enum.auto()
    FREE = enum.auto()


@dataclass(frozen=True)
class LinearProblem:
    """`X` is (n, d): an array or canonical CSR of any number type, and never written to.

    `targets` is (n, K). `costs` is C times the weights, possibly zero: (n, K), or (n, 1) where
    the outputs share them, as they always do under a joint loss.
    """

    X: Matrix
    targets: np.ndarray
    costs: np.ndarray
    loss: Loss
    l2: float = 1.0
    l1: float = 0.0
    intercept: Intercept = Intercept.FREE
    intercept_scaling: float = 1.0
    epsilon: float = 0.0
    nonnegative: bool = False  # keep the weights at or above zero; for the squared loss only


@dataclass(frozen=True)
class Effort:
    """How far to solve, and with what. `tol` is the relative duality gap of every output,
    and is lowered to a small one if need be.

    `start` is an earlier solution of the same shape, by any solver; it may be ignored.
    """

    tol: float
    max_iter: int | None = None
    threads: int = 1
    monitor: Monitor = field(default_factory=Monitor)
    start: Solution | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "tol", min(self.tol, 0.99 * SMALL_GAP))
