"""The variables, with those that look settled set aside so that rounds skip their gradients.

Each batch that is set aside remembers the point at which its gradient was last right. Bringing it
back costs one product with the net change since, which is never more than keeping it would have
cost.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.solvers.kernel.problem import Point, Program, middle_of
from widemargin.solvers.kernel.rows import RecomputedRows

_WORTH_A_BATCH = 0.2  # share of the active variables


class Survey(NamedTuple):
    """Gradients of the active variables.

    Attributes:
        low: The smallest among those that can rise.
        high: The largest among those that can fall.
        level: The mean over the free ones, which estimates minus the intercept.
    """

    low: float
    high: float
    level: float

    @property
    def violation(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2


class _Batch(NamedTuple):
    members: np.ndarray
    support: np.ndarray
    values: np.ndarray

    def change(self, beta: np.ndarray) -> np.ndarray:
        change = beta.copy()
        change[self.support] -= self.values
        return change


class Variables:
    """`gradient` is right on `active`, and so everywhere when nothing is set aside.

    Adding a constant to one group's gradient changes nothing, so two groups are kept centred on
    zero, and can then be ranked and shrunk as one. `true_gradient` is without that shift.
    """

    def __init__(self, program: Program, beta: np.ndarray, gradient: np.ndarray) -> None:
        self.beta, self.gradient = beta, gradient
        self.point = (gradient, beta, program.lower, program.upper)
        self.active = np.arange(len(beta))
        self._batches: list[_Batch] = []
        self._second, self._shifts = program.second_group, np.zeros(2)

    @property
    def is_shrunk(self) -> bool:
        return len(self.active) < len(self.beta)

    def survey(self) -> Survey:
        if self._second is None:
            return Survey(*_survey(self.active, self.point))
        is_second, violation = self._second[self.active], -np.inf
        for group, members in enumerate((self.active[~is_second], self.active[is_second])):
            low, high, _ = _survey(members, self.point)
            self.gradient[self._second == group] -= middle_of(low, high)
            self._shifts[group] += middle_of(low, high)
            violation = max(violation, high - low)
        return Survey(-violation / 2, violation / 2, 0.0)

    def true_gradient(self) -> np.ndarray:
        return (
            self.gradient
            if self._second is None
            else self.gradient + self._shifts[self._second * 1]
        )

    def count_unsettled(self, level: float) -> int:
        """How many active variables would move if the intercept stayed at minus `level`."""
        return len(self.active) - _mark_settled(self.active, self.point, level, level, _NO_MARKS)

    def set_aside(self, low: float, high: float) -> None:
        """Set aside those pressed to a bound by a gradient outside [low, high], if many are."""
        settled = np.empty(len(self.active), np.bool_)
        count = _mark_settled(self.active, self.point, low, high, settled)
        if count > _WORTH_A_BATCH * len(settled):
            self._batches.append(self._batch(self.active[settled]))
            self.active = self.active[~settled]

    def hold_back(self, order: np.ndarray) -> None:
        """Set every variable aside, to be let in by `admit` in this order."""
        self._batches, self.active = [self._batch(order)], order[:0]

    def admit(self, count: int, rows: RecomputedRows) -> np.ndarray:
        """Let in, and return, the next of those that were held back."""
        waiting = self._batches[0]
        entering = np.sort(waiting.members[:count])
        self._batches[0] = waiting._replace(members=waiting.members[count:])
        self._activate([waiting._replace(members=entering)], rows)
        return entering

    def bring_all_back(self, rows: RecomputedRows) -> None:
        batches, self._batches = self._batches, []
        self._activate(batches, rows)

    def values_owed(self) -> int:
        """How many kernel values `bring_all_back` would compute."""
        return sum(
            len(b.members) * int(np.count_nonzero(b.change(self.beta))) for b in self._batches
        )

    def _batch(self, members: np.ndarray) -> _Batch:
        support = self.beta.nonzero()[0]
        return _Batch(members, support, self.beta[support])

    def _activate(self, batches: list[_Batch], rows: RecomputedRows) -> None:
        for batch in batches:
            change = batch.change(self.beta)
            moved = change.nonzero()[0]
            if len(moved) and len(batch.members):
                self.gradient[batch.members] += rows.product(batch.members, moved, change[moved])
        if batches:
            self.active = np.sort(np.concatenate([self.active, *(b.members for b in batches)]))


_NO_MARKS = np.empty(0, np.bool_)


@jit
def _survey(active: np.ndarray, point: Point) -> tuple[float, float, float]:
    gradient, beta, lower, upper = point
    low, high, total, free = np.inf, -np.inf, 0.0, 0
    for k in range(len(active)):
        i = item(active, k)
        g = item(gradient, i)
        can_rise, can_fall = item(beta, i) < item(upper, i), item(beta, i) > item(lower, i)
        rising, falling = g if can_rise else np.inf, g if can_fall else -np.inf
        low = rising if rising < low else low
        high = falling if falling > high else high
        total += g if can_rise & can_fall else 0.0
        free += can_rise & can_fall
    return low, high, total / free if free else (low + high) / 2


@jit
def _mark_settled(
    active: np.ndarray, point: Point, low: float, high: float, out: np.ndarray
) -> int:
    gradient, beta, lower, upper = point
    count = 0
    for k in range(len(active)):
        i = item(active, k)
        g, value = item(gradient, i), item(beta, i)
        pressed = ((value == item(lower, i)) & (g > high)) | ((value == item(upper, i)) & (g < low))
        count += pressed
        if len(out):
            out[k] = pressed
    return count
