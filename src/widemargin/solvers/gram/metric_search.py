"""Learning a metric in each fold, and choosing what the folds share by their held-out rows.

Each fold works on a sample of its training rows, small enough for a Cholesky factor. The first
folds are the judges, whose pooled held-out loss decides each step: a ridge for the plain metric,
then rounds while they pay, then the kernel's width and the ridge again. Those two are also chosen
anew after a round that changes the loss much. The other folds only repeat the rounds.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Index, Matrix
from widemargin.solvers.gram.link import FEW_CLASSES, fit_link
from widemargin.solvers.gram.metric import (
    KernelName,
    Metric,
    gradients,
    kernel_block,
    next_metric,
    plain_metric,
)
from widemargin.solvers.numerics import lapack

SAMPLE_ROWS = 1500
JUDGED_ROWS = 3000  # held out, in all the folds together
_FLOAT64_ROWS = 250
_MOST_COLUMNS, _MOST_VALUES = 1024, 1 << 29
_FIRST_ALPHA, _LEAST_ALPHA, _MOST_ALPHA = 0.1, 3e-4, 100.0
_ALPHA_BY_ROW = 1.1e-6  # with less, the solve on all the rows is slow, and hardly better
_FIRST_SPACINGS = {"exponential": 0.5, "laplacian": 1.0, "matern": 1.5}
_ALPHA_STEP, _SPACING_STEP, _MOST_STEPS = 4.0, 2.0, 3
_STEP_GAIN, _ROUND_GAIN, _UPHEAVAL = 0.002, 0.003, 0.15  # shares of the loss
_PATIENCE = 2  # rounds without such a gain


Fold = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    """`y` holds standardised targets, or the codes of so many `classes`. The weights average 1."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    classes: int = 0

    def take(self, rows: Index) -> "Task":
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
    """What the folds share, its held-out loss, and the judges' fits."""

    kernel: KernelName
    alpha: float
    spacing: float
    rounds: tuple[tuple[float, float], ...] = ()  # the ridge and the spacing before each
    loss: float = math.inf
    fits: Sequence[Fit] = ()


def fit_sample(sample: Task, kernel: KernelName, metric: Metric, alpha: float) -> Fit:
    """Kernel ridge on the centred targets, by one factorisation."""
    is_exact = len(sample.y) <= _FLOAT64_ROWS or alpha < _LEAST_ALPHA
    rows, targets = metric(sample.X, np.float64 if is_exact else np.float32), sample.targets()
    gram, mean = kernel_block(kernel, rows, rows), np.average(targets, 0, sample.weights)
    gram.flat[:: len(gram) + 1] += alpha / sample.weights.clip(1e-12)
    factor, _ = lapack.jittered_factor(gram)
    assert factor is not None
    return Fit(metric, rows, lapack.solve(factor, (targets - mean).T).T, mean)


def slopes_of(fit: Fit, sample: Task, kernel: KernelName) -> np.ndarray:
    """Along the metric's scaled columns, times the roots of the rows' weights.

    With many classes, each row looks at the score of its own.
    """
    outputs = sample.y if sample.classes > 2 else np.zeros(len(sample.y), np.intp)
    slopes = gradients(kernel, fit.metric(sample.X, fit.rows.dtype), fit.rows, fit.coef, outputs)
    slopes, count = slopes * np.sqrt(sample.weights)[:, None], len(fit.metric.mix)
    slopes[:, :count] = slopes[:, :count] @ fit.metric.mix
    return slopes


def updated_metric(fit: Fit, sample: Task, kernel: KernelName, is_full: bool) -> Metric:
    """One round, which keeps the rows' spacing."""
    metric = next_metric(fit.metric, sample.X, slopes_of(fit, sample, kernel), is_full)
    return metric.times(fit.metric.spacing(sample.X, kernel) / metric.spacing(sample.X, kernel))


class Search:
    """The rows of each fold are in random order. A fold may hold none out."""

    def __init__(
        self, task: Task, folds: Sequence[Fold], is_full: bool, threads: int, monitor: Monitor
    ) -> None:
        self._is_full, self._threads, self._monitor = is_full, threads, monitor
        self._samples = [task.take(train[:SAMPLE_ROWS]) for train, _ in folds]
        before = np.cumsum([0, *(len(test) for _, test in folds[:-1])])
        self._held = [
            task.take(test[:JUDGED_ROWS]) for _, test in folds[: (before < JUDGED_ROWS).sum()]
        ]
        self._width = min(_MOST_COLUMNS, _MOST_VALUES // len(task.y))
        self._least_alpha = max(_LEAST_ALPHA, _ALPHA_BY_ROW * min(len(task.y), 10_000))
        self.was_stopped = False

    def best(
        self, kernels: Sequence[KernelName], most_rounds: int, alpha: float | None
    ) -> tuple[Choice, list[Metric]]:
        """Also each fold's metric. A given `alpha` stays."""
        learned = [self._learned(kernel, most_rounds, alpha) for kernel in kernels]
        best = self._tuned(min(learned, key=lambda choice: choice.loss), alpha)

        def metric_of(fold: int) -> Metric:
            if fold < len(best.fits):
                return best.fits[fold].metric
            sample, metric = self._samples[fold], self._plain(fold, best.kernel, 1.0)
            for ridge, spacing in best.rounds:
                if self._in_time():
                    fit = fit_sample(sample, best.kernel, metric.times(spacing), ridge)
                    metric = updated_metric(fit, sample, best.kernel, self._is_full)
                    metric = metric.times(1 / spacing)
            return metric.times(best.spacing)

        return best, parallel_map(metric_of, range(len(self._samples)), self._threads)

    def _learned(self, kernel: KernelName, most_rounds: int, alpha: float | None) -> Choice:
        first = Choice(kernel, alpha or _FIRST_ALPHA, _FIRST_SPACINGS[kernel])
        last = self._tried(first, lambda fold: self._plain(fold, kernel, first.spacing))
        best = last = last if alpha else self._walked(last, _ALPHA_STEP, 1)
        idle = 0
        while last.fits and len(last.rounds) < most_rounds and idle < _PATIENCE:
            before, last = last.loss, self._next_round(last)
            if abs(last.loss - before) > _UPHEAVAL * before:
                last = self._tuned(last, alpha)
            idle = 0 if last.loss < (1 - _ROUND_GAIN) * best.loss else idle + 1
            best = last if last.loss <= best.loss else best
        return best

    def _tuned(self, start: Choice, alpha: float | None) -> Choice:
        # The ridge follows the width, as the kernel's fall over a short distance does.
        follows = 0 if alpha else 2 if start.kernel == "matern" else 1
        best = self._walked(start, _SPACING_STEP**follows, _SPACING_STEP)
        return best if alpha else self._walked(best, _ALPHA_STEP, 1)

    def _next_round(self, last: Choice) -> Choice:
        def metric_of(fold: int) -> Metric:
            return updated_metric(last.fits[fold], self._samples[fold], last.kernel, self._is_full)

        rounds = (*last.rounds, (last.alpha, last.spacing))
        return self._tried(last._replace(rounds=rounds), metric_of)

    def _walked(self, start: Choice, alpha_step: float, spacing_step: float) -> Choice:
        """Steps by these factors, or by their inverses, for as long as they pay."""

        def at(steps: int) -> Choice:
            alpha, factor = start.alpha * alpha_step**steps, spacing_step**steps
            if alpha_step != 1:
                alpha = min(max(alpha, self._least_alpha), _MOST_ALPHA)
            moved = start._replace(alpha=alpha, spacing=factor * start.spacing)
            if (alpha, moved.spacing) == (best.alpha, best.spacing):
                return best
            return self._tried(moved, lambda fold: start.fits[fold].metric.times(factor))

        best = start
        for sign in (-1, 1):
            for steps in range(1, _MOST_STEPS + 1):
                if not (trial := at(sign * steps)).loss < (1 - _STEP_GAIN) * best.loss:
                    break
                best = trial
            if best is not start:
                break
        return best

    def _plain(self, fold: int, kernel: KernelName, spacing: float) -> Metric:
        sample = self._samples[fold]
        metric = plain_metric(sample.X, sample.targets(), self._width)
        return metric.times(spacing / metric.spacing(sample.X, kernel))

    def _tried(self, choice: Choice, metric_of: Callable[[int], Metric]) -> Choice:
        """With its loss and its fits, or with neither if the time runs out."""

        def fitted(fold: int) -> tuple[Fit, np.ndarray] | None:
            if not self._in_time():
                return None
            fit = fit_sample(self._samples[fold], choice.kernel, metric_of(fold), choice.alpha)
            held = fit.metric(self._held[fold].X, fit.rows.dtype)
            if not len(held):
                return fit, np.empty((0, len(fit.intercept)))
            return fit, kernel_block(choice.kernel, held, fit.rows) @ fit.coef + fit.intercept

        done = list(filter(None, parallel_map(fitted, range(len(self._held)), self._threads)))
        if len(done) < len(self._held):
            return choice._replace(loss=math.inf, fits=())
        fits, scores = zip(*done, strict=True)
        return choice._replace(loss=self._loss(np.vstack(scores)), fits=fits)

    def _loss(self, scores: np.ndarray) -> float:
        held = self._held
        weights = np.concatenate([each.weights for each in held])
        if 0 < held[0].classes <= FEW_CLASSES:
            return fit_link(scores, np.concatenate([each.y for each in held]), weights)[1]
        misses = scores - np.vstack([each.targets() for each in held])
        return math.sqrt(weights @ np.square(misses).sum(axis=1))

    def _in_time(self) -> bool:
        self.was_stopped |= not self._monitor.tick(0, "learning the metric")
        return not self.was_stopped
