"""What every convex solver returns."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SMALL_PROBLEM = 500  # rows; up to here a kernel model is in float64, and exact to rounding error
SMALL_GAP = 0.05  # no fit has converged unless its relative duality gap is below this


class Stop(enum.Enum):
    """Why a solver returned."""

    CONVERGED = enum.auto()
    ITERATION_LIMIT = enum.auto()
    TIME_LIMIT = enum.auto()
    STALLED = enum.auto()


@dataclass(frozen=True)
class Certificate:
    """Proof of how near a model is to the optimum: `dual <= optimum <= primal`.

    Attributes:
        primal: The objective of the model, summed over sub-problems.
        dual: A lower bound on the optimum, summed likewise.
        gap: `(primal - dual) / primal` of the worst sub-problem. NaN where no bound exists, as
            for an indefinite kernel.
        precision: "float32" or "float64", the type of the products behind these figures.
        converged: Whether every sub-problem reached `tol`, and a gap below `SMALL_GAP`.
        problem: Whose optimum this is: "exact" for the problem as posed, or "landmarks" for that
            over the span of `n_landmarks` rows. There, only `primal` also bounds the exact one.
    """

    primal: float
    dual: float
    gap: float
    precision: str
    converged: bool
    problem: str = "exact"

    def __post_init__(self) -> None:
        if self.has_large_gap:
            object.__setattr__(self, "converged", False)

    @property
    def has_large_gap(self) -> bool:
        """False where there is no bound."""
        return bool(self.gap >= SMALL_GAP)

    @classmethod
    def of(cls, primal: float, dual: float, precision: str, converged: bool) -> "Certificate":
        """The certificate of one problem. A NaN `dual` says that there is no bound."""
        if math.isnan(primal) or math.isnan(dual):
            gap = math.nan
        else:
            gap = max(0.0, primal - dual) / (abs(primal) or abs(dual) or 1.0)
        return cls(float(primal), float(dual), float(gap), precision, bool(converged))

    @classmethod
    def combined(cls, parts: Sequence["Certificate"]) -> "Certificate":
        return cls(
            primal=sum(part.primal for part in parts),
            dual=sum(part.dual for part in parts),
            gap=float(np.max([part.gap for part in parts])),
            precision=min(part.precision for part in parts),
            converged=all(part.converged for part in parts),
            problem=max(part.problem for part in parts),
        )


def tighter(tol: float, gap: float) -> float:
    """The next tolerance for a solver that has met `tol` with a large gap.

    The gap falls about as the violation does, but stays near 1 while the excess is most of the
    objective.
    """
    return tol * max(0.5 * SMALL_GAP * (1 - gap) / gap, 0.1)


@dataclass(frozen=True)
class Solution:
    """A solver's answer.

    Attributes:
        coef: For a kernel problem, one signed coefficient per row. For a linear one, a row of
            weights per output.
        intercept: A number for a kernel problem; one per output for a linear one.
        state: Whatever else the solver needs to start again from here.
    """

    coef: np.ndarray
    intercept: Any
    certificate: Certificate
    iterations: int
    stop: Stop
    state: Any = None
