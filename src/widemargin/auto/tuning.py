"""Choosing hyperparameters by cross-validation: a coarse grid on few rows, then fine steps on more.

What is tried depends on the data and the seed alone. The clock can only end the search.
"""

import itertools
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from widemargin.auto.families import METRICS
from widemargin.auto.spaces import Axis, axes_for
from widemargin.runtime.progress import Monitor
from widemargin.search.candidates import Candidates
from widemargin.search.folds import Fold, Stage
from widemargin.search.ledger import Ledger, OutOfTimeError
from widemargin.search.scoring import Judge

_COARSE_ROWS = 2000
_COARSE_ROWS_PER_CLASS = 40
_MOST_MOVES = 6
_WORTH_A_MOVE = 0.25  # standard errors of the mean score

Point = tuple[int, ...]


@dataclass(frozen=True)
class Tuning:
    """What a search chose.

    Attributes:
        score: The choice's mean over the folds. None if time ran out before any was finished.
        rows: How many rows those folds held.
    """

    chosen: dict[str, float]
    metric: str
    score: float | None
    folds: int
    rows: int
    candidates: int
    seconds: float
    limit_reached: bool


@dataclass(frozen=True)
class Terms:
    """How to search."""

    metric: str
    folds: int
    most_rows: int
    seed: int
    threads: int
    monitor: Monitor


def tune(model: Any, names: Sequence[str], X: Any, y: np.ndarray, terms: Terms) -> Tuning | None:
    """Tune an estimator, or a pipeline's last one. None if too few rows can be held out."""
    started, sampler = time.perf_counter(), _Sampler(model, X, y, terms)
    sizes = [min(len(y), terms.most_rows)]
    coarse_rows = max(_COARSE_ROWS, _COARSE_ROWS_PER_CLASS * len(sampler.counts))
    if 1.5 * coarse_rows < sizes[0]:
        sizes.insert(0, coarse_rows)
    first = sampler.stage(sizes[0])
    if len(first.folds) < 2:
        return None
    is_pipeline = isinstance(model, Pipeline)
    scaled = clone(model[:-1]).fit_transform(first.X) if is_pipeline else first.X
    axes = axes_for(model[-1] if is_pipeline else model, names, scaled, first.y, terms.threads)

    search, limit_reached = _Search(model, axes, terms), False
    try:
        with warnings.catch_warnings(action="ignore"):  # the final fit gives any that matter
            search.use(first)
            search.try_out(list(itertools.product(*(axis.coarse for axis in axes))))
            search.climb(step=2)
            if len(sizes) > 1 and search.best_score is not None:
                search.use(sampler.stage(sizes[1]))
            search.climb(step=1)
    except OutOfTimeError:
        limit_reached = True
    sign = -1 if METRICS[terms.metric].scoring.startswith("neg_") else 1
    return Tuning(
        chosen=search.values(search.best),
        metric=terms.metric,
        score=None if search.best_score is None else sign * search.best_score,
        folds=len(first.folds),
        rows=search.best_rows or len(first.y),
        candidates=len(search.tried),
        seconds=time.perf_counter() - started,
        limit_reached=limit_reached,
    )


class _Sampler:
    """Random samples and folds, in which each class has its share."""

    def __init__(self, model: Any, X: Any, y: np.ndarray, terms: Terms) -> None:
        self._X, self._y, self._folds = X, y, terms.folds
        self._is_matrix = get_tags(model).input_tags.pairwise
        groups = (
            np.unique(y, return_inverse=True)[1] if is_classifier(model) else np.zeros(len(y), int)
        )
        shuffled = np.random.default_rng(terms.seed).permutation(len(y))
        self._order = shuffled[np.argsort(groups[shuffled], kind="stable")]
        self.counts = np.bincount(groups)
        self._ranks = np.arange(len(y)) - np.repeat(self.counts.cumsum() - self.counts, self.counts)

    def stage(self, size: int) -> Stage:
        """A class's only row is never held out, so that every fold can learn every class."""
        counts = np.repeat(self.counts, self.counts)
        kept = self._ranks < np.maximum(counts * size / len(counts), self._folds)
        rows, may_be_held_out = self._order[kept], counts[kept] > 1
        turns = np.where(may_be_held_out, (may_be_held_out.cumsum() - 1) % self._folds, -1)
        folds = [
            Fold(turn, np.flatnonzero(turns != turn), (np.flatnonzero(turns == turn),))
            for turn in range(turns.max() + 1)
        ]
        X = self._X[rows][:, rows] if self._is_matrix else self._X[rows]
        return Stage(X, self._y[rows], folds, {})


class _Search:
    """Points are powers of two, one for each axis. Scores are by fold, and higher is better."""

    def __init__(self, model: Any, axes: list[Axis], terms: Terms) -> None:
        self._model, self._axes, self._terms = model, axes, terms
        self.best: Point = tuple(axis.usual for axis in axes)
        self.best_score: float | None = None
        self.best_rows = 0
        self.tried: set[Point] = set()

    def values(self, point: Point) -> dict[str, float]:
        return {axis.name: axis.value(power) for axis, power in zip(self._axes, point, strict=True)}

    def use(self, stage: Stage) -> None:
        self._stage = stage
        self._scores: dict[Point, np.ndarray] = {}

    def climb(self, step: int) -> None:
        """Try the best point's neighbours, for as long as that gains more than the folds' noise."""
        for _ in range(_MOST_MOVES):
            centre = self.best
            self.try_out(self._near(centre, step))
            if self.best == centre or centre not in self._scores:
                return
            scores = self._scores[self.best]
            noise = scores.std() / math.sqrt(max(1, len(scores) - 1))
            if scores.mean() - self._scores[centre].mean() <= _WORTH_A_MOVE * noise:
                return

    def try_out(self, points: list[Point]) -> None:
        points = [point for point in points if point not in self._scores]
        if not points:
            return
        terms, stage = self._terms, self._stage
        prefix = f"{self._model.steps[-1][0]}__" if isinstance(self._model, Pipeline) else ""
        settings = [{prefix + k: v for k, v in self.values(point).items()} for point in points]
        judge = Judge(self._model, METRICS[terms.metric].scoring, np.nan)
        ledger = Ledger(judge, terms.threads, terms.monitor)
        try:
            ledger.advance(0)
            Candidates(self._model, settings).evaluate(stage, ledger)
        except OutOfTimeError:
            # An unfinished round counts only if it has the earlier choice to compare with.
            self._take(points, ledger, needed=self.best if self.best_rows else None)
            raise
        self._take(points, ledger, needed=None)

    def _take(self, points: list[Point], ledger: Ledger, needed: Point | None) -> None:
        for number, point in enumerate(points):
            outcomes = [ledger.outcomes.get((number, fold.number)) for fold in self._stage.folds]
            scores = np.array([o.scores[0] for o in outcomes if o and o.failure is None], float)
            # A fold may have no score for any candidate, as ROC has none without both classes.
            if len(scores) == len(outcomes) and np.isfinite(scores).any():
                self._scores[point] = scores[np.isfinite(scores)]
                self.tried.add(point)
        if self._scores and (needed is None or needed in self._scores):
            self.best = max(self._scores, key=self._merit)
            self.best_score = float(self._scores[self.best].mean())
            self.best_rows = len(self._stage.y)

    def _merit(self, point: Point) -> tuple[float, int, int]:
        """Among equal scores, the point nearest to the usual values wins, then the smoothest."""
        pairs = list(zip(self._axes, point, strict=True))
        distance = sum(abs(power - axis.usual) for axis, power in pairs)
        smoothness = sum(axis.simpler * power for axis, power in pairs)
        return float(f"{self._scores[point].mean():.12g}"), -distance, smoothness

    def _near(self, centre: Point, step: int) -> list[Point]:
        """The first two axes trade against each other, so they also move together."""
        moves = itertools.product((0, -step, step), repeat=len(centre))
        points = [
            tuple(power + by for power, by in zip(centre, move, strict=True))
            for move in moves
            if not (any(move[2:]) and any(move[:2]))
        ]
        allowed = [axis.allowed for axis in self._axes]
        return [point for point in points if all(map(range.__contains__, allowed, point))]
