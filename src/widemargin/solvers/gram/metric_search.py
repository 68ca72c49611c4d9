"""Learning a metric in each fold, and choosing what the folds share by their held-out rows.

Each fold works on a sample of its training rows, small enough for a Cholesky factor. Rounds go on
while the pooled held-out loss does not rise much. From the best round, a compass search then moves
the ridge and the kernel's width.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Matrix
from widemargin.solvers.gram.link import fit_link
from widemargin.solvers.gram.metric import (
    SHAPES,
    Metric,
    gradients,
    kernel_block,
    next_metric,
    plain_metric,
)
from widemargin.solvers.numerics import lapack
from widemargin.solvers.solution import SMALL_PROBLEM

SAMPLE_ROWS = 1500
JUDGED_ROWS = 4000  # held out, in all the folds together
_MOST_COLUMNS, _MOST_VALUES = 2048, 1 << 29
_FIRST_ALPHA, _ALPHAS = 0.1, (3e-4, 100.0)
_ALPHA_STEP, _WIDTH_STEP, _MOST_WIDENING = 4.0, 2.0, 8.0
_WORSE, _BETTER = 1.03, 0.999  # than the least loss so far: to give up, and to move
_FEW_CLASSES = 32  # beyond, a link costs more than the fit that it judges


class Task(NamedTuple):
    """`y` holds standardised targets, or the codes of so many `classes`. The weights average 1."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    classes: int = 0

    def take(self, rows: np.ndarray) -> "Task":
        return Task(self.X[rows], self.y[rows], self.weights[rows], self.classes)

    def targets(self) -> np.ndarray:
        """(rows, outputs). Two classes have one output."""
        if self.classes <= 2:
            return self.y[:, None].astype(np.float64)
        return 1.0 * (self.y[:, None] == np.arange(self.classes))


class Fit(NamedTuple):
    """The scores are k(metric(x), rows) @ coef + intercept."""

    metric: Metric
    rows: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray


class Choice(NamedTuple):
    """A fit to each fold's sample, and what they share."""

    loss: float
    kernel: str
    rounds: int
    alpha: float
    metrics: list[Metric]


def fit_sample(sample: Task, kernel: str, metric: Metric, alpha: float) -> Fit:
    """Kernel ridge with a free intercept, by one factorisation."""
    is_small = len(sample.y) <= SMALL_PROBLEM // 2
    rows = metric(sample.X, np.float64 if is_small or alpha < _ALPHAS[0] else np.float32)
    gram, targets = kernel_block(SHAPES[kernel].kernel, rows, rows), sample.targets()
    gram.flat[:: len(gram) + 1] += np.minimum(alpha / sample.weights, 1e12)
    factor, _ = lapack.jittered_factor(gram)
    assert factor is not None
    mean = np.average(targets, axis=0, weights=sample.weights)
    solved = lapack.solve(factor, np.vstack([(targets - mean).T, np.ones(len(rows))]))
    shift = solved[:-1].sum(axis=1) / solved[-1].sum()
    return Fit(metric, rows, solved[:-1].T - np.outer(solved[-1], shift), mean + shift)


@dataclass
class Search:
    """The rows of each fold are in random order. A fold may hold none out."""

    task: Task
    folds: Sequence[tuple[np.ndarray, np.ndarray]]
    is_full: bool
    threads: int
    monitor: Monitor

    def __post_init__(self) -> None:
        self.was_stopped = False
        self._samples = [self.task.take(train[:SAMPLE_ROWS]) for train, _ in self.folds]
        self._held = [self.task.take(test[:JUDGED_ROWS]) for _, test in self.folds]
        before = np.cumsum([0, *(len(held.y) for held in self._held[:-1])])
        self._judges = int(np.count_nonzero(before < JUDGED_ROWS))

    def best(self, kernels: Sequence[str], most_rounds: int, alpha: float | None) -> Choice:
        """It fits once even if the time is up."""
        found = [self._rounds(kernels[0], most_rounds)]
        found += [self._rounds(kernel, most_rounds) for kernel in kernels[1:] if self._in_time()]
        tuned = [self._tuned(choice, alpha) for choice in found]
        return min(tuned, key=lambda choice: choice.loss)

    def _rounds(self, kernel: str, most: int) -> Choice:
        shape = SHAPES[kernel]
        width = min(_MOST_COLUMNS, _MOST_VALUES // len(self.task.y))

        def first(fold: int) -> Metric:
            sample = self._samples[fold]
            return plain_metric(sample.X, sample.targets(), width).spaced(sample.X, shape)

        def following(fold: int) -> Metric:
            sample, fit = self._samples[fold], fits[fold]
            outputs = sample.y if sample.classes > 2 else np.zeros(len(sample.y), np.intp)
            slopes = gradients(shape.kernel, fit.rows, fit.coef, outputs)
            metric = next_metric(fit.metric, sample.X, slopes, sample.weights, self.is_full)
            return metric.spaced(sample.X, shape)

        best = Choice(math.inf, kernel, 0, _FIRST_ALPHA, self._each(first))
        metrics = best.metrics
        for done in range(most + 1):
            if not (self._in_time() and (tried := self._tried(kernel, metrics, _FIRST_ALPHA))):
                break
            loss, fits = tried
            if loss <= best.loss:
                best = Choice(loss, kernel, done, _FIRST_ALPHA, metrics)
            if loss > _WORSE * best.loss or done == most:
                break
            metrics = self._each(following)
        return best

    def _tuned(self, start: Choice, alpha: float | None) -> Choice:
        """A given `alpha` stays. Otherwise it follows the width, as the kernel's slope does."""

        def at(alpha: float, factor: float) -> Choice:
            metrics = [metric.times(factor) for metric in start.metrics]
            tried = self._tried(start.kernel, metrics[: self._judges], alpha)
            return start._replace(
                loss=tried[0] if tried else math.inf, alpha=alpha, metrics=metrics
            )

        best, factor = start if alpha is None else at(alpha, 1), 1.0
        follows = 0 if alpha is not None else 2 if start.kernel == "matern" else 1
        moves = [(_ALPHA_STEP, 1.0)] * (alpha is None) + [(_WIDTH_STEP**follows, _WIDTH_STEP)]
        for ridge_step, width_step in moves:
            for sign in (-1, 1):
                before = best
                while self._in_time():
                    ridge, scale = best.alpha * ridge_step**sign, factor * width_step**sign
                    is_allowed = alpha is not None or _ALPHAS[0] <= ridge <= _ALPHAS[1]
                    if not (is_allowed and 1 / _MOST_WIDENING <= scale <= _MOST_WIDENING):
                        break
                    if not (trial := at(ridge, scale)).loss < _BETTER * best.loss:
                        break
                    best, factor = trial, scale
                if best is not before:
                    break
        return best

    def _tried(
        self, kernel: str, metrics: list[Metric], alpha: float
    ) -> tuple[float, list[Fit]] | None:
        """The held-out loss, and the fits. None if the time ran out."""

        def fitted(fold: int) -> tuple[Fit, np.ndarray] | None:
            if not self._in_time():
                return None
            fit = fit_sample(self._samples[fold], kernel, metrics[fold], alpha)
            held = self._held[fold].X
            if fold >= self._judges or not held.shape[0]:
                return fit, np.empty((0, len(fit.intercept)))
            block = kernel_block(SHAPES[kernel].kernel, fit.metric(held, fit.rows.dtype), fit.rows)
            return fit, block @ fit.coef + fit.intercept

        done = [each for each in parallel_map(fitted, range(len(metrics)), self.threads) if each]
        if len(done) < len(metrics):
            return None
        return self._loss(np.vstack([scores for _, scores in done])), [fit for fit, _ in done]

    def _loss(self, scores: np.ndarray) -> float:
        held = self._held[: self._judges]
        weights = np.concatenate([each.weights for each in held])
        if 0 < self.task.classes <= _FEW_CLASSES:
            return fit_link(scores, np.concatenate([each.y for each in held]), weights)[1]
        misses = scores - np.vstack([each.targets() for each in held])
        return math.sqrt(weights @ np.square(misses).sum(axis=1))

    def _each(self, job: Callable[[int], Metric]) -> list[Metric]:
        return parallel_map(job, range(len(self.folds)), self.threads)

    def _in_time(self) -> bool:
        self.was_stopped |= not self.monitor.tick(0, "learning the metric")
        return not self.was_stopped
