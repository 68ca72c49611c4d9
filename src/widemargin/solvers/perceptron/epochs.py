"""Passes over the rows, until the loss or the score on held-out rows stops improving."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.perceptron.network import Network
from widemargin.solvers.perceptron.steps import Moments, Rule, Stepper
from widemargin.solvers.solution import Stop

_LEAST_RATE = 1e-6
OVERFLOW = (
    "The perceptron's numbers overflowed. Scale the features (StandardScaler, or --scale), or "
    "lower learning_rate_init."
)


class TrainingSet(NamedTuple):
    """X with each row's class and weight; the rows to learn from, and any to stop by."""

    X: Matrix
    codes: np.ndarray
    weights: np.ndarray
    train: np.ndarray
    held_out: np.ndarray | None = None


class Schedule(NamedTuple):
    """It stops once more than `patience` epochs in a row have gained less than `tol` on the best.

    With `slow_down` it divides the rate by 5 instead, as long as that is worth having. Each epoch's
    rate is divided by (1 + the rows seen so far) ** `power`, which include `rows_before`.
    """

    epochs: int
    batch_size: int
    tol: float
    patience: float
    slow_down: bool
    shuffler: Any
    power: float
    rows_before: int


@dataclass
class History:
    network: Network
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    rows_seen: int = 0
    stop: Stop = Stop.ITERATION_LIMIT


def train(
    network: Network,
    moments: Moments,
    data: TrainingSet,
    alpha: float,
    rule: Rule,
    schedule: Schedule,
    threads: int,
    monitor: Monitor,
) -> History:
    """Changes `network` and `moments`. With held-out rows, the history's network is the best."""
    size = min(schedule.batch_size, len(data.train))
    stepper, history = Stepper(network, moments, size, threads), History(network)
    best, idle = -math.inf, 0
    with single_threaded_blas():
        for _ in range(schedule.epochs):
            decay = (1.0 + schedule.rows_before + history.rows_seen) ** -schedule.power
            slowed = rule._replace(rate=rule.rate * decay)
            in_time = _epoch(stepper, data, alpha, slowed, schedule, history, monitor)
            if not (math.isfinite(history.losses[-1]) and _is_finite(moments)):
                raise InputError(OVERFLOW)
            merit = -history.losses[-1]
            if data.held_out is not None:
                history.scores.append(merit := _accuracy(network, data, data.held_out, threads))
                history.network = network.copy() if merit > best else history.network
            idle, best = idle + 1 if merit < best + schedule.tol else 0, max(best, merit)
            if idle > schedule.patience and schedule.slow_down and rule.rate > _LEAST_RATE:
                idle, rule = 0, rule._replace(rate=rule.rate / 5)
            if idle > schedule.patience or not in_time:
                history.stop = Stop.CONVERGED if in_time else Stop.TIME_LIMIT
                break
    return history


def _epoch(
    stepper: Stepper,
    data: TrainingSet,
    alpha: float,
    rule: Rule,
    schedule: Schedule,
    history: History,
    monitor: Monitor,
) -> bool:
    """Adds the mean objective to the history. False if the time ran out."""
    order = data.train if schedule.shuffler is None else schedule.shuffler.permutation(data.train)
    codes, weights = data.codes[order], data.weights[order]
    # Against the mean of all rows: a batch's own would make heavy rows count for too little.
    mean_weight = float(np.sum(weights / len(weights)))
    weights, total, seen, in_time = weights / mean_weight, 0.0, 0, True
    note = f"loss {history.losses[-1]:.4g}" if history.losses else ""
    for part in spans(len(order), schedule.batch_size):
        count, seen = part.stop - part.start, part.stop
        shares, penalty = weights[part] / count, min(alpha / mean_weight / count, 1e10)
        total += count * stepper.step(data.X, order[part], codes[part], shares, penalty, rule)
        progress = (len(history.losses) + seen / len(order)) / schedule.epochs
        if not (in_time := monitor.tick(progress, note)):
            break
    history.losses.append(total / seen)
    history.rows_seen += seen
    return in_time


def _is_finite(moments: Moments) -> bool:
    """A squared gradient overflows first, and would freeze its weight without a sign."""
    return all(math.isfinite(array[1].max()) for array in moments.arrays)


def _accuracy(network: Network, data: TrainingSet, rows: np.ndarray, threads: int) -> float:
    is_right = network.logits(data.X, threads, rows).argmax(axis=1) == data.codes[rows]
    return float(np.average(is_right, weights=data.weights[rows]))
