"""The stochastic subgradient method, for rows that may be seen only once.

    minimise   mean of c_i loss(y_i (<w, x_i> + b))  +  l2 |w|^2 / 2  +  l1 |w|_1

Each step takes one row, at a cost that follows its non-zeros: w is a number times a vector, so the
L2 decay is one product, and the running average of the iterates is kept in the same lazy way. The
L1 penalty accrues, and a weight pays its share, without crossing zero, when a row next touches it.

The "optimal" rate at step t is 1 / (l2 t + R sqrt(1 + G / (100 + 10 d))), where R is the mean of
c |x|^2 so far, G the sum of the squared slopes of the loss, and d the number of features. That
suits any scale of the data and ends as 1 / (l2 t). Such a step also stops short of overshooting
its own row's loss. The intercept's rate, 1 / (2 sqrt(1 + G)), is in units of the score.

It stops when `patience` passes together lower the objective by less than `tol`. There is no dual
bound.

Shalev-Shwartz, Singer and Srebro, "Pegasos", ICML 2007. Bottou, "Stochastic Gradient Descent
Tricks", 2012. Tsuruoka, Tsujii and Ananiadou, ACL 2009, for the L1 penalty.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.runtime.errors import InputError
from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint, parallel_map, spans
from widemargin.runtime.types import Arrays, Matrix
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.coordinate.lines import SUMS, Lines, add, dot, position, shuffle
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept, LinearProblem
from widemargin.solvers.solution import Stop

LOSSES = ("hinge", "log_loss", "squared_hinge", "modified_huber", "perceptron")
_HINGE, _LOG, _SQUARED_HINGE, _HUBER, _PERCEPTRON = range(len(LOSSES))
COUNTERS = 5
_STEPS, _NORMS, _SLOPES, _MASS, _ACCRUED = range(COUNTERS)
_SLICE_PRODUCTS = 1 << 23  # few enough for Ctrl-C to be prompt
_WORTH_THREADS = 1 << 18  # products
_LEAST_SCALE = 1e-4
_LEAST_RATE = 1e-6


class Rule(NamedTuple):
    """What a step does.

    Attributes:
        rate, decay: The rate is `rate / t^decay`, or the "optimal" one if `rate` is 0.
        average_from: The first step that the average counts; infinite for none.
        favour_late: Whether step t counts t^2 times, so that the poor first ones fade.
    """

    loss: int
    l2: float
    l1: float
    fit_intercept: bool
    rate: float
    decay: float
    average_from: float
    favour_late: bool


@dataclass(frozen=True)
class Passes:
    """How long to go on. With `slow_down`, a stall divides the rate by 5 before it ends the fit."""

    most: int
    tol: float | None
    patience: int
    slow_down: bool
    shuffle: bool
    seed: int


class State(NamedTuple):
    """All that the next step needs, with a row for each output and the intercept last.

    Attributes:
        sums: The iterates, summed with the weights that they have in the average.
        paid: The signed L1 penalty that each weight has paid; no columns without that penalty.
    """

    weights: np.ndarray
    sums: np.ndarray
    paid: np.ndarray
    counters: np.ndarray

    @classmethod
    def fresh(cls, outputs: int, features: int) -> "State":
        widths = (features + 1, features + 1, 0, COUNTERS)
        return cls(*(np.zeros((outputs, width)) for width in widths))

    def moved_to(self, weights: np.ndarray) -> "State":
        """Other weights, at the same point of the schedule."""
        counters = self.counters.copy()
        counters[:, [_MASS, _ACCRUED]] = 0
        return State(weights, np.zeros_like(weights), self.paid[:, :0], counters)

    def model(self) -> np.ndarray:
        """The average if there is one, and else the last iterate, with its L1 penalty paid up."""
        mass, accrued = self.counters[:, _MASS, None], self.counters[:, _ACCRUED, None]
        if mass.all():
            return self.sums / mass
        model = self.weights.copy()
        if self.paid.size:
            signs = np.sign(model[:, :-1])
            owed = accrued + signs * self.paid
            model[:, :-1] = signs * np.maximum(0, np.abs(model[:, :-1]) - owed) + 0.0
        return model

    @property
    def steps(self) -> float:
        return float(self.counters[:, _STEPS].max())


class _Samples(NamedTuple):
    lines: Lines
    codes: np.ndarray
    costs: np.ndarray
    norms: np.ndarray


def descend(
    X: Matrix,
    codes: np.ndarray,
    costs: np.ndarray,
    start: State,
    rule: Rule,
    passes: Passes,
    threads: int,
    monitor: Monitor,
) -> tuple[State, int, list[Stop]]:
    """Go on from `start`, which is left as it was. Also gives the most passes, and the stops.

    Output k sets the rows of code k against the rest; a lone output takes code 1.
    """
    problem = LinearProblem(X, codes[:, None], costs[:, None], Loss.HINGE, intercept=Intercept.NONE)
    design = LineDesign.of_rows(problem, threads)
    rows = _Samples(design.lines, codes.astype(np.int64), costs, design.squared_norms())
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.vdot(costs, rows.norms) < 1e290:
            raise InputError("The features are too large to be squared. Scale them first.")
    state = State(*(array.copy() for array in start))
    if rule.l1 and not state.paid.size:
        state = state._replace(paid=np.zeros((len(state.weights), X.shape[1])))
    if math.isinf(rule.average_from):
        state.sums[:], state.counters[:, _MASS] = 0, 0
    outputs = len(state.weights)
    monitors = monitor.split(outputs)
    size = max(1, _SLICE_PRODUCTS * len(codes) // design.entries)

    def one_output(k: int) -> tuple[int, Stop]:
        own = State(*(array[k : k + 1] for array in state))
        return _descend(rows, k + (outputs == 1), own, rule, passes, size, monitors[k])

    worthwhile = design.entries * min(passes.most, 10) > _WORTH_THREADS / outputs
    results = parallel_map(one_output, range(outputs), threads if worthwhile else 1)
    return state, max(count for count, _ in results), [stop for _, stop in results]


def _descend(
    rows: _Samples, code: int, state: State, rule: Rule, passes: Passes, size: int, monitor: Monitor
) -> tuple[int, Stop]:
    order = np.flatnonzero(rows.costs)
    vectors = tuple(array[0] for array in state)
    seed = np.array([hash((passes.seed, int(state.steps))) % 2**64], np.uint64)
    parts, best, stalls = spans(len(order), size), math.inf, 0
    for count in range(1, passes.most + 1):
        if passes.shuffle:
            _shuffle(order, seed)
        for part in parts:
            _steps(rows, order[part], code, rule, vectors)
            if not np.isfinite(state.weights).all():
                raise InputError(
                    "The weights overflowed. Scale the features, lower eta0, or use "
                    "learning_rate='optimal'."
                )
            if not monitor.tick((count - 1 + part.stop / len(order)) / passes.most):
                return count, Stop.TIME_LIMIT
        if passes.tol is None:
            continue
        objective = _objective(rows, code, state.model()[0], rule, size)
        best, stalls = (objective, 0) if objective < best - passes.tol else (best, stalls + 1)
        if stalls >= passes.patience:
            if not (passes.slow_down and rule.rate > _LEAST_RATE):
                return count, Stop.CONVERGED
            rule, stalls = rule._replace(rate=rule.rate / 5), 0
    return passes.most, Stop.CONVERGED if passes.tol is None else Stop.ITERATION_LIMIT


def _objective(rows: _Samples, code: int, model: np.ndarray, rule: Rule, size: int) -> float:
    loss = 0.0
    for part in spans(len(rows.costs), size):
        checkpoint()
        loss += _summed_loss(rows, part.start, part.stop, code, rule.loss, model)
    w = model[:-1]
    with np.errstate(over="ignore", invalid="ignore"):
        penalty = rule.l2 / 2 * np.einsum("i,i", w, w) + (rule.l1 and rule.l1 * np.abs(w).sum())
    return float(loss / rows.costs.sum() + penalty)


@jit
def _shuffle(order: np.ndarray, seed: np.ndarray) -> None:
    shuffle(order, len(order), seed)


@jit(fastmath=SUMS)
def _summed_loss(
    rows: _Samples, first: int, last: int, code: int, loss: int, model: np.ndarray
) -> float:
    total = 0.0
    for row in range(first, last):
        sign = 1.0 if rows.codes[row] == code else -1.0
        z = sign * (dot(rows.lines, row, model) + model[-1])
        if loss == _LOG:
            value = max(-z, 0.0) + math.log1p(math.exp(-abs(z)))
        elif loss in (_HINGE, _PERCEPTRON):
            value = max(0.0, (loss == _HINGE) - z)
        else:
            value = -4 * z if loss == _HUBER and z < -1 else max(0.0, 1 - z) ** 2
        total += rows.costs[row] * value
    return total


@jit(inline=True)
def _slope(loss: int, z: float, reach: float) -> float:
    """Minus the loss's derivative at z, eased for a step that adds `reach` times it to z.

    For the hinges that is the derivative where the step ends.
    """
    if loss == _LOG:
        wrong = 1 / (1 + math.exp(z))
        return wrong / (1 + reach * (0.25 if z < 0 else wrong * (1 - wrong)))
    if loss == _PERCEPTRON:
        return 1.0 if z <= 0 else 0.0
    if z > 1:
        return 0.0
    if loss == _HINGE:
        return 1.0 if reach <= 1 - z else (1 - z) / reach
    slope = 2 * (1 - z) / (1 + 2 * reach)
    return min(slope, 4.0) if loss == _HUBER else slope


@jit(fastmath=SUMS)
def _steps(rows: _Samples, order: np.ndarray, code: int, rule: Rule, state: Arrays) -> None:
    """While this runs, w is `scale * v`, and the iterates add up to `sums + lag * v`."""
    v, sums, paid, counters = state
    lines, features = rows.lines, len(v) - 1
    t, norms, slopes = counters[_STEPS], counters[_NORMS], counters[_SLOPES]
    mass, accrued = counters[_MASS], counters[_ACCRUED]
    scale, lag, intercept, intercepts = 1.0, 0.0, v[-1], sums[-1]
    for row in order:
        t += 1
        cost, sign = rows.costs[row], 1.0 if rows.codes[row] == code else -1.0
        norms += cost * rows.norms[row]
        if rule.rate == 0:
            spread = norms / t * math.sqrt(1 + slopes / (10 * (10 + features)))
            rate = 1 / max((rule.l2 + rule.l1) * t + spread, 1e-300)
            intercept_rate = rule.fit_intercept * 0.5 / math.sqrt(1 + slopes)
            reach = cost * (rate * rows.norms[row] + intercept_rate)
        else:
            rate = rule.rate / t**rule.decay if rule.decay else rule.rate
            intercept_rate, reach = rule.fit_intercept * rate, 0.0
        slope = cost * _slope(rule.loss, sign * (scale * dot(lines, row, v) + intercept), reach)
        scale *= max(0.0, 1 - rate * rule.l2)
        if scale < _LEAST_SCALE:
            _settle(v, sums, scale, lag)
            scale, lag = 1.0, 0.0
        if slope != 0:
            slopes += min(slope, cost) ** 2
            change = sign * slope * rate / scale
            add(lines, row, change, v)
            if lag != 0:
                add(lines, row, -lag * change, sums)
            intercept += sign * slope * intercept_rate
        if rule.l1 != 0:
            accrued += rate * rule.l1
            _pay(lines, row, accrued, scale, lag, v, sums, paid)
        if t >= rule.average_from:
            share = t * t if rule.favour_late else 1.0
            lag, mass, intercepts = (
                lag + share * scale,
                mass + share,
                intercepts + share * intercept,
            )
    _settle(v, sums, scale, lag)
    v[-1], sums[-1] = intercept, intercepts
    counters[_STEPS], counters[_NORMS], counters[_SLOPES] = t, norms, slopes
    counters[_MASS], counters[_ACCRUED] = mass, accrued


@jit(inline=True)
def _settle(v: np.ndarray, sums: np.ndarray, scale: float, lag: float) -> None:
    for j in range(len(v) - 1):
        sums[j] += lag * v[j]
        v[j] *= scale


@jit(inline=True)
def _pay(
    lines: Lines,
    row: int,
    accrued: float,
    scale: float,
    lag: float,
    v: np.ndarray,
    sums: np.ndarray,
    paid: np.ndarray,
) -> None:
    start, inverse = lines.starts[row], 1 / scale
    for entry in range(start, lines.stops[row]):
        if lines.values[entry] != 0:
            j = position(lines.indices, start, entry)
            w = scale * v[j]
            after = max(0.0, w - accrued - paid[j]) if w > 0 else min(0.0, w + accrued - paid[j])
            paid[j] += after - w
            sums[j] -= lag * (after * inverse - v[j])
            v[j] = after * inverse
