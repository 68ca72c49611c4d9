"""The loss term as Newton's method sees it: smooth, with its state in (K, n) arrays.

With r = y - f, every loss that is made of pieces is one formula:

    max over lo <= p <= hi of  p r - epsilon |p| - (p - anchor)^2 / (2 stiffness)

The squared losses are this with anchor 0 and a fixed stiffness. The hinge and the
epsilon-insensitive loss are its limit, which the augmented Lagrangian method reaches by moving the
anchor to the maximiser and raising the stiffness (Rockafellar 1976; Yan and Li 2020).
The dual point is the cost times p.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from widemargin.runtime import simd
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Arrays, Index
from widemargin.solvers.linear.losses import CURVES, PIECEWISE_LINEAR, TUBE, Loss
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.numerics.line_search import Probe

Curve = Callable[[float, float], tuple[float, float, float]]  # as in `losses.CURVES`
Pieces = tuple[float, float, float, float]  # stiffness, epsilon, and the cap on each side
Gap = np.ndarray | float

SUMS = ("reassoc", "nsz", "contract")
_BLOCK = 256  # rows
_LOG2_E = math.log2(math.e)
_SOFTEST = 0.5
_STIFFENING = 3.0
_MOST_STIFFENING = 1e12
_ROWS_FOR_THREADS = 20_000
_INNER_SHARE = 0.1  # of the slack: a smoothed problem is solved no further than that


def is_time_to_tighten(decrement: Gap, slack: Gap, wanted_gap: Gap) -> Any:
    """Whether it is the smoothing, and no longer Newton's method, that keeps the gap open."""
    return (decrement <= _INNER_SHARE * slack) & (slack > 0.5 * wanted_gap)


class Risk:
    """Separate outputs. `linearise` fills `duals` and `curvature`, which omits the stiffness."""

    joint = False

    def __init__(self, problem: LinearProblem, threads: int, anchors: object = None) -> None:
        self.loss = problem.loss
        self._epsilon = float(problem.epsilon) if self.loss in TUBE else 0.0
        self.targets = np.require(problem.targets.T, np.float64, ["C", "W"])
        self.costs = np.require(problem.costs.T, np.float64, ["C", "W"])
        outputs, rows = shape = self.targets.shape
        self.threads = threads if rows >= _ROWS_FOR_THREADS else 1
        self.duals, self.curvature = np.zeros(shape), np.zeros(shape)
        self.smoothed = self.loss in PIECEWISE_LINEAR
        self._one_sided = self.loss in (Loss.HINGE, Loss.SQUARED_HINGE)
        self._cap = 1.0 if self.smoothed else math.inf
        squared = self.loss in (Loss.SQUARED_HINGE, Loss.SQUARED_EPSILON_INSENSITIVE)
        self.stiffness = np.full(outputs, 2.0 if squared else _SOFTEST if self.smoothed else 1.0)
        if self.loss is Loss.EPSILON_INSENSITIVE:
            self.stiffness /= np.where(spread := self.targets.std(axis=1), spread, 1.0)
        self._stiffest = self.stiffness * _MOST_STIFFENING
        if self.smoothed and anchors is not None:
            self.stiffness *= _STIFFENING
        self.anchors = np.zeros(shape if self.smoothed else (1, rows))
        if self.smoothed and isinstance(anchors, np.ndarray) and anchors.shape == shape:
            self.anchors[:] = anchors

    def linearise(self, outputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true risk of these outputs, and the part of their gap that is due to smoothing."""
        each = parallel_map(lambda k: self.linearise_one(k, scores), outputs.tolist(), self.threads)
        risk, slack = np.array(each).T
        return risk, slack

    def linearise_one(self, k: int, scores: np.ndarray) -> tuple[float, float]:
        arrays = self.targets[k], self._row(self.costs, k), scores[k]
        if self.loss in CURVES:
            linearise = _linearise_curve(CURVES[self.loss])
            return linearise(*arrays, self.duals[k], self.curvature[k]), 0.0
        return _linearise_pieces(arrays, self.duals[k], self.curvature[k], *self._pieces(k))

    def bend(self, outputs: Index, moves: np.ndarray) -> np.ndarray:
        """The Hessian by the scores, times a change of the scores."""
        bent = self.curvature[outputs]
        bent *= moves
        bent *= self.stiffness[outputs, None]
        return bent

    def probe(self, k: int, scores: np.ndarray, moves: np.ndarray) -> Probe:
        """The smooth risk and its two derivatives along a line."""
        arrays = self.targets[k], self._row(self.costs, k), scores, moves
        if self.loss in CURVES:
            return functools.partial(_probe_curve(CURVES[self.loss]), *arrays)
        pieces = self._pieces(k)
        return lambda step: _probe_pieces(arrays, step, *pieces)

    def inner(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each output's inner product. Joint outputs all get the sum."""
        products = np.vecdot(first, second)
        return np.full(len(products), products.sum()) if self.joint else products

    def anchor_at(self, k: int, duals: np.ndarray) -> None:
        costs = self._row(self.costs, k)
        np.divide(duals, costs, out=self.anchors[k], where=costs > 0)

    def tighten(self, outputs: Iterable[int], scores: np.ndarray) -> None:
        """One step of the method of multipliers.

        It throws many curved rows past their bounds, and most would come back one by one. So the
        next Newton step is a prediction, in which every row stays on the piece where it was.
        """
        for k in outputs:
            self.anchor_at(k, self.duals[k])
            self.stiffness[k] = min(self.stiffness[k] * _STIFFENING, self._stiffest[k])
            misses = self.targets[k] - scores[k]
            if self._epsilon:
                misses -= self._epsilon * np.sign(self.anchors[k])
            self.duals[k] += self.stiffness[k] * self.curvature[k] * misses

    def _pieces(self, k: int) -> tuple[np.ndarray, Pieces]:
        other_side = 0.0 if self._one_sided else self._cap
        shape = float(self.stiffness[k]), self._epsilon, self._cap, other_side
        return self._row(self.anchors, k), shape

    @staticmethod
    def _row(array: np.ndarray, k: int) -> np.ndarray:
        return array[k if len(array) > 1 else 0]


class SoftmaxRisk(Risk):
    """The multinomial loss. Its outputs move together, and `curvature` is only the diagonal."""

    joint = True

    def __init__(self, problem: LinearProblem, threads: int, anchors: object = None) -> None:
        super().__init__(problem, threads)
        self._labels = self.targets.argmax(axis=0)
        self._chances = np.zeros_like(self.duals)
        self._work = np.zeros((len(self.duals), _BLOCK)), np.zeros((3, _BLOCK))

    def linearise(self, outputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(outputs), self.linearise_one(0, scores)[0]), np.zeros(len(outputs))

    def linearise_one(self, k: int, scores: np.ndarray) -> tuple[float, float]:
        arrays = self._chances, self.duals, self.curvature
        return _linearise_softmax(self._labels, self.costs[0], scores, arrays, self._work), 0.0

    def bend(self, outputs: Index, moves: np.ndarray) -> np.ndarray:
        bent = moves - np.einsum("kn,kn->n", self._chances, moves)
        bent *= self._chances
        bent *= self.costs
        return bent

    def probe(self, k: int, scores: np.ndarray, moves: np.ndarray) -> Probe:
        given, spare = (self._labels, self.costs[0], scores, moves), np.empty((3, _BLOCK))
        return lambda step: _probe_softmax(*given, step, self._work, spare)


@jit(inline=True)
def _clipped(x: float, lo: float, hi: float) -> float:
    """Written so that it vectorises, and passes NaN on."""
    x = lo if x < lo else x
    return hi if x > hi else x


@jit(inline=True)
def _maximiser(y: float, r: float, anchor: float, shape: Pieces) -> tuple[float, bool]:
    """The best p, and whether it moves with r."""
    stiffness, epsilon, own_side, other_side = shape
    lo = -other_side if y > 0 else -own_side
    hi = own_side if y > 0 else other_side
    u, dead = anchor + stiffness * r, stiffness * epsilon
    p = u - _clipped(u, -dead, dead)
    return _clipped(p, lo, hi), (lo < p) & (p < hi) & (abs(u) >= dead)


@jit(fastmath=SUMS)
def _linearise_pieces(
    arrays: Arrays, duals: np.ndarray, curvature: np.ndarray, anchors: np.ndarray, shape: Pieces
) -> tuple[float, float]:
    y, costs, f = arrays
    stiffness, epsilon, own_side, other_side = shape
    risk = slack = 0.0
    for i in range(len(y)):
        r = y[i] - f[i]
        p, curved = _maximiser(y[i], r, anchors[i], shape)
        duals[i] = costs[i] * p
        curvature[i] = costs[i] * curved
        if own_side > 1:
            risk += costs[i] * p * p / (2 * stiffness)
        else:
            loss = _clipped(abs(r) - epsilon, 0.0, math.inf) * (
                own_side if y[i] * r > 0 else other_side
            )
            risk += costs[i] * loss
            slack += costs[i] * (loss - p * r + epsilon * abs(p))
    return risk, slack


@jit(fastmath=SUMS)
def _probe_pieces(
    arrays: Arrays, step: float, anchors: np.ndarray, shape: Pieces
) -> tuple[float, float, float]:
    y, costs, f, moves = arrays
    stiffness, epsilon = shape[:2]
    softness = 0.5 / stiffness
    value = slope = bend = 0.0
    for i in range(len(y)):
        r = y[i] - f[i] - step * moves[i]
        p, curved = _maximiser(y[i], r, anchors[i], shape)
        value += costs[i] * (
            p * r - epsilon * abs(p) - softness * (p - anchors[i]) * (p - anchors[i])
        )
        slope -= costs[i] * p * moves[i]
        bend += costs[i] * moves[i] * moves[i] * curved
    return value, slope, stiffness * bend


@functools.cache
def _linearise_curve(curve: Curve) -> Callable[..., float]:
    @jit(fastmath=SUMS)
    def loop(
        y: np.ndarray, costs: np.ndarray, f: np.ndarray, duals: np.ndarray, curvature: np.ndarray
    ) -> float:
        risk = 0.0
        for i in range(len(y)):
            loss, slope, bend = curve(y[i], f[i])
            risk += costs[i] * loss
            duals[i], curvature[i] = -costs[i] * slope, costs[i] * bend
        return risk

    return loop


@functools.cache
def _probe_curve(curve: Curve) -> Callable[..., tuple[float, float, float]]:
    @jit(fastmath=SUMS)
    def loop(
        y: np.ndarray, costs: np.ndarray, f: np.ndarray, moves: np.ndarray, step: float
    ) -> tuple[float, float, float]:
        value = slope = bend = 0.0
        for i in range(len(y)):
            loss, first, second = curve(y[i], f[i] + step * moves[i])
            value += costs[i] * loss
            slope += costs[i] * first * moves[i]
            bend += costs[i] * second * moves[i] ** 2
        return value, slope, bend

    return loop


@jit(internal=True)
def _softmax(
    labels: np.ndarray, f: np.ndarray, first: int, moves: np.ndarray, step: float, work: Arrays
) -> int:
    """The chances of the rows from `first`, into the (K, _BLOCK) `work[0]`. Returns their count.

    `work[1]` gets their losses and their chances of a wrong label, and has a spare row.
    """
    count = min(_BLOCK, len(labels) - first)
    block, losses, others, top = work[0], work[1][0], work[1][1], work[1][2]
    for i in range(_BLOCK):
        top[i], others[i] = -np.inf, 0.0
    for k in range(len(f)):
        scores, changes = f[k, first:], moves[k, first:]
        for i in range(count):
            block[k, i] = score = scores[i] + step * changes[i]
            top[i] = score if score > top[i] else top[i]
    for i in range(count):
        losses[i] = top[i] - block[labels[first + i], i]
    for k in range(len(f)):
        row = block[k]
        for i in range(0, count, 8):
            below = simd.load(row, i, 64) - simd.load(top, i, 64)
            simd.store(row, i, simd.exp2(below * _LOG2_E))
        for i in range(count):
            others[i] += row[i] * (labels[first + i] != k)
    for i in range(count):
        own = block[labels[first + i], i]
        losses[i] += math.log1p(others[i] + (own - 1))
        top[i] = 1 / (others[i] + own)
        others[i] *= top[i]
    for k in range(len(f)):
        for i in range(count):
            block[k, i] *= top[i]
    return count


@jit
def _linearise_softmax(
    labels: np.ndarray, costs: np.ndarray, f: np.ndarray, out: Arrays, work: Arrays
) -> float:
    chances, duals, curvature = out
    block, losses, wrong, risk = work[0], work[1][0], work[1][1], 0.0
    for first in range(0, len(labels), _BLOCK):
        count = _softmax(labels, f, first, f, 0.0, work)
        for k in range(len(f)):
            for i in range(count):
                row, p = first + i, block[k, i]
                own = k == labels[row]
                chances[k, row] = p
                duals[k, row] = costs[row] * (wrong[i] if own else -p)
                curvature[k, row] = costs[row] * p * (wrong[i] if own else 1 - p)
        for i in range(count):
            risk += costs[first + i] * losses[i]
    return risk


@jit
def _probe_softmax(
    labels: np.ndarray,
    costs: np.ndarray,
    f: np.ndarray,
    moves: np.ndarray,
    step: float,
    work: Arrays,
    spare: np.ndarray,
) -> tuple[float, float, float]:
    value = slope = bend = 0.0
    block, losses, own, mean, square = work[0], work[1][0], spare[0], spare[1], spare[2]
    for first in range(0, len(labels), _BLOCK):
        count = _softmax(labels, f, first, moves, step, work)
        for i in range(count):
            own[i], mean[i], square[i] = moves[labels[first + i], first + i], 0.0, 0.0
        for k in range(len(f)):
            changes = moves[k, first:]
            for i in range(count):
                move = changes[i] - own[i]
                mean[i] += block[k, i] * move
                square[i] += block[k, i] * move * move
        for i in range(count):
            value += costs[first + i] * losses[i]
            slope += costs[first + i] * mean[i]
            bend += costs[first + i] * (square[i] - mean[i] * mean[i])
    return value, slope, bend
