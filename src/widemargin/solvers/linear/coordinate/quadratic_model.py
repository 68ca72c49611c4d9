"""The step that minimises a quadratic model of the objective, with or without an L1 term.

An iterative method that only multiplies by the data goes first: conjugate gradients, or coordinate
descent under L1 (Yuan, Ho and Lin 2012). Once it has cost as much as forming and factorising the
Hessian would, that is done instead, for good. Scaling and correlation then no longer matter.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.threads import spans
from widemargin.solvers.linear.coordinate.bounds import Bounds
from widemargin.solvers.linear.coordinate.envelopes import Curvature
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.coordinate.lines import SUMS, Lines, dot, position, shuffle
from widemargin.solvers.numerics import lapack
from widemargin.solvers.numerics.conjugate_gradients import Live, Product, conjugate_gradients

_MOST_UNKNOWNS = 3000  # of a Hessian that is formed
_FEW_UNKNOWNS = 300
_MOST_PASSES = 1000
_BLAS_SPEED = 25  # flops of a matrix product in the time of one entry of a pass
_CALL_COST = 30_000  # entries of a pass in the time of the Python around it
_TILE_ENTRIES = 1 << 19
_SLICE_ENTRIES = 1 << 25


class Model(NamedTuple):
    """Minimise `gradient s + s'(H + diag(ridge)) s / 2 + l1 |weights + s|`, where H is the loss's.

    The unknowns are the weights at `outputs` and `columns`, in increasing order of output.
    """

    outputs: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    gradient: np.ndarray
    ridge: np.ndarray
    l1: np.ndarray


def factorisation_cost(rows: int, unknowns: int) -> float:
    """In entries of a pass over the data; infinite for a Hessian too large to hold."""
    if unknowns > _MOST_UNKNOWNS:
        return math.inf
    return unknowns * (rows * (4 + unknowns / _BLAS_SPEED) + unknowns**2 / _BLAS_SPEED)


class Stepper:
    """Finds the steps of one problem, and remembers which way was the cheaper."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self.direct, self.wasted = False, 0

    def smooth_step(
        self, curvature: Curvature, gradient: np.ndarray, fallback: float, accuracy: float
    ) -> np.ndarray:
        """For all the weights, by rows. One without any curvature is given `fallback`."""
        rows = np.flatnonzero(curvature.direct.any(axis=0))
        design, curvature = self.bounds.design.with_rows(rows), curvature.of_rows(rows)
        diagonal = design.correlations(curvature.diagonal(), squared=True)
        ridge = np.where(diagonal + self.bounds.l2 > 0, self.bounds.l2, fallback)
        one_pass = 2 * len(gradient) * design.entries + 4 * gradient.size + 4 * _CALL_COST
        price = factorisation_cost(len(rows), gradient.size) / one_pass

        def multiply(_: Live, search: np.ndarray) -> Product:
            image = design.correlations(curvature.times(design.scores(search)))
            image += ridge * search
            return Product(image, np.vdot(search, image))

        if passes := self._passes(price):
            # All of the diagonal would spread out the many eigenvalues that equal the ridge.
            scaling = 1 / (ridge + 0.01 * diagonal)
            step, _, is_final = conjugate_gradients(
                multiply, lambda _, rows: scaling * rows, -gradient,
                lambda _: accuracy**2, passes, self.bounds.in_time,
            )  # fmt: skip
            if is_final:
                return step
        if not self._goes_direct(passes, price):
            return step
        outputs, columns = np.indices(gradient.shape).reshape(2, -1)
        factor = _factor(self._hessian(design, curvature, outputs, columns, ridge.ravel()))
        return -lapack.solve(factor, gradient.reshape(1, -1)).reshape(gradient.shape)

    def sparse_step(
        self, design: LineDesign, curvature: Curvature, model: Model, tolerance: float
    ) -> np.ndarray:
        """The new weights, by columns. No unknown violates optimality by more than `tolerance`."""
        weights = model.weights.copy()
        lines = design.lines.chosen(model.columns)
        entries = lines.entries()
        rows = int(curvature.direct.any(axis=0).sum())
        cost = factorisation_cost(rows, len(weights))
        price = cost / (2 * entries + 20 * len(weights)) if cost > 10 * _CALL_COST else 0
        self.direct &= len(weights) <= _FEW_UNKNOWNS  # many signs are best found by descent
        if passes := self._passes(price):
            diagonal = design.correlations(curvature.diagonal(), squared=True)
            diagonal = diagonal[model.outputs, model.columns] + model.ridge
            change = np.zeros(curvature.direct.shape)
            shared, order = np.zeros(design.shape[0]), np.arange(len(weights))
            for part in spans(passes, max(1, _SLICE_ENTRIES // max(1, entries))):
                if _descend_columns(
                    lines, *curvature, model, diagonal, tolerance, part.stop - part.start,
                    self.bounds.seed, order, weights, change, shared,
                ) or not self.bounds.in_time():  # fmt: skip
                    return weights
        if not self._goes_direct(passes, price):
            return weights
        hessian = self._hessian(design, curvature, model.outputs, model.columns, model.ridge)
        hessian += np.triu(hessian, 1).T
        return self._active_set(hessian, model, weights, tolerance)

    def _passes(self, price: float) -> int:
        """How many the iterative method may take, if a direct solution costs `price` of them."""
        if price < 3 or (self.direct and price < _MOST_PASSES):
            return 0
        return int(min(price, _MOST_PASSES))

    def _goes_direct(self, passes: int, price: float) -> bool:
        """After `passes` that fell short. Until they add up to the price, inexact steps will do."""
        self.wasted += passes
        if passes and self.wasted + 1 < price:
            return False
        self.direct, self.wasted = True, 0
        return True

    def _hessian(
        self,
        design: LineDesign,
        curvature: Curvature,
        outputs: np.ndarray,
        columns: np.ndarray,
        ridge: np.ndarray,
    ) -> np.ndarray:
        """Its upper triangle, from dense tiles of the rows that have curvature."""
        hessian = np.diag(ridge)
        rows = np.flatnonzero(curvature.direct.any(axis=0))
        distinct, places = np.unique(columns, return_inverse=True)
        edges = np.searchsorted(outputs, np.arange(len(curvature.direct) + 1))
        for part in spans(len(rows), max(128, _TILE_ENTRIES // len(columns))):
            tile, local = design.tile(rows[part], distinct), curvature.of_rows(rows[part])
            if local.coupling is None:
                tile *= np.sqrt(local.direct.T)
                hessian += tile.T @ tile
            else:
                tile = tile[:, places]
                for k, block in enumerate(map(slice, edges, edges[1:])):
                    scaled = tile[:, block] * np.sqrt(local.direct[k, :, None])
                    hessian[block, block] += scaled.T @ scaled
                lapack.add_gram(
                    hessian, np.ascontiguousarray(tile * local.coupling[outputs].T), -1.0
                )
            if not self.bounds.in_time():
                break
        return np.triu(hessian)

    def _active_set(
        self, hessian: np.ndarray, model: Model, weights: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """Coordinate descent picks the signs; Newton's method solves for them, dropping zeros."""
        drops = max(100, 30_000_000 // len(weights) ** 2)  # each costs the size squared
        for _ in range(30):
            gradient = model.gradient + hessian @ (weights - model.weights)
            _descend_gram(hessian, model.l1, gradient, weights)
            face = np.flatnonzero((weights != 0) | (model.l1 == 0))
            if len(face):
                factor, values, l1 = (
                    _factor(hessian[np.ix_(face, face)]),
                    weights[face],
                    model.l1[face],
                )
                residual = gradient[face] + l1 * np.sign(values)
                while drops > 0 and _drop_first_zero(factor, l1, residual, values, -residual):
                    drops -= 1
                weights[face] = values
            gradient = model.gradient + hessian @ (weights - model.weights)
            excess = np.where(weights == 0, np.abs(gradient) - model.l1, 0)
            drops -= 10
            if not excess.max() > tolerance or drops <= 0 or not self.bounds.in_time():
                break
        return weights


def _factor(hessian: np.ndarray) -> np.ndarray:
    factor = lapack.jittered_factor(hessian, least=1e-15)[0]
    return np.diag(np.sqrt(hessian.diagonal())) if factor is None else factor


@jit(inline=True)
def _shrunk(weight: float, slope: float, curvature: float, l1: float) -> float:
    """The minimiser along one coordinate."""
    pull = curvature * weight - slope
    return (pull - math.copysign(l1, pull)) / curvature if abs(pull) > l1 else 0.0


@jit(fastmath=SUMS)
def _descend_columns(
    lines: Lines,
    direct: np.ndarray,
    coupling: np.ndarray | None,
    model: Model,
    diagonal: np.ndarray,
    tolerance: float,
    passes: int,
    seed: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    change: np.ndarray,
    shared: np.ndarray,
) -> bool:
    """True once within `tolerance`. Weights that stay at zero rest until the others are done.

    `change` is `direct` times the change of the scores, and `shared` is its `coupling` part.
    """
    active, budget = len(order), passes * len(order)
    while budget > 0:
        shuffle(order, active, seed)
        whole, worst, kept = active == len(order), 0.0, 0
        for slot in range(active):
            j = order[slot]
            k, start, old = model.outputs[j], lines.starts[j], weights[j]
            slope = model.gradient[j] + model.ridge[j] * (old - model.weights[j])
            slope += dot(lines, j, change[k])
            if coupling is not None:
                for entry in range(start, lines.stops[j]):
                    row = position(lines.indices, start, entry)
                    slope -= lines.values[entry] * coupling[k, row] * shared[row]
            weights[j] = _shrunk(old, slope, diagonal[j], model.l1[j]) if diagonal[j] > 0 else 0.0
            if old == 0 and weights[j] == 0:
                continue
            order[kept], order[slot] = j, order[kept]
            kept += 1
            move = weights[j] - old
            worst = max(worst, abs(move) * diagonal[j])
            for entry in range(start, lines.stops[j]):
                row = position(lines.indices, start, entry)
                change[k, row] += move * lines.values[entry] * direct[k, row]
                if coupling is not None:
                    shared[row] += move * lines.values[entry] * coupling[k, row]
        budget -= max(active, 1)
        if worst <= tolerance and whole:
            return True
        active = len(order) if worst <= tolerance else kept
    return False


@jit(fastmath=SUMS)
def _descend_gram(
    hessian: np.ndarray, l1: np.ndarray, gradient: np.ndarray, weights: np.ndarray
) -> None:
    for _ in range(5):
        for j in range(len(weights)):
            old = weights[j]
            weights[j] = (
                _shrunk(old, gradient[j], hessian[j, j], l1[j]) if hessian[j, j] > 0 else 0.0
            )
            move = weights[j] - old
            if move != 0:
                for other in range(len(weights)):
                    gradient[other] += move * hessian[j, other]


@jit(fastmath=SUMS)
def _drop_first_zero(
    factor: np.ndarray, l1: np.ndarray, residual: np.ndarray, weights: np.ndarray, step: np.ndarray
) -> bool:
    """Take the Newton step until a weight reaches zero, and remove it from the upper `factor`.

    False if none did. A removed unknown keeps its place, as a row of the identity.
    `step` comes as minus the residual, and is overwritten.
    """
    size = len(weights)
    for j in range(size):
        step[j] /= factor[j, j]
        for later in range(j + 1, size):
            step[later] -= step[j] * factor[j, later]
    length, first = 1.0, -1
    for j in range(size - 1, -1, -1):
        total = step[j]
        for later in range(j + 1, size):
            total -= factor[j, later] * step[later]
        step[j] = total / factor[j, j]
        if l1[j] > 0 and weights[j] * step[j] < 0 and -weights[j] / step[j] < length:
            length, first = -weights[j] / step[j], j
    for j in range(size):
        moved = weights[j] + length * step[j]
        weights[j] = 0.0 if j == first or (l1[j] > 0 and moved * weights[j] < 0) else moved
        residual[j] *= (1 - length) * (j != first)
    if first < 0:
        return False
    for j in range(first + 1, size):  # rotate its row into those below
        radius = math.hypot(factor[j, j], factor[first, j])
        cosine, sine = factor[j, j] / radius, factor[first, j] / radius
        for later in range(j, size):
            kept, removed = factor[j, later], factor[first, later]
            factor[j, later] = cosine * kept + sine * removed
            factor[first, later] = cosine * removed - sine * kept
    for j in range(size):
        factor[j, first] = factor[first, j] = 1.0 * (j == first)
    return True
