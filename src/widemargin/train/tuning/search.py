"""One candidate's search: a coarse grid, then steps to better neighbours, then other preprocessing.

What is tried depends on the data and the seed alone. The clock can only end the search.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from widemargin.train.plans.candidates import Candidate, Steps
from widemargin.train.plans.spaces import Axis, axes_for
from widemargin.train.request import Parameters
from widemargin.train.tuning.cross_validation import CrossValidation

_MOST_MOVES = 6
_WORTH_A_MOVE = 0.25  # standard errors of the mean score
_UNSET = np.inf

Point = tuple[int, ...]


class Trial(NamedTuple):
    """One candidate's mean score in a cross-validation on so many rows. Higher is better."""

    family: str
    preprocessing: Steps
    parameters: Parameters
    score: float
    rows: int


class Search:
    """Points are powers of two, one for each axis. Scores are by fold."""

    def __init__(
        self, candidate: Candidate, cv: CrossValidation, threads: int, trials: list[Trial]
    ) -> None:
        self.candidate, self._threads, self._trials = candidate, threads, trials
        self._axes: list[Axis] = []
        if candidate.tuned:
            X, y = cv.sample(candidate)
            self._axes = axes_for(candidate.estimator, candidate.tuned, X, y, threads)
        self.best: Point = tuple(axis.usual for axis in self._axes)
        self._scores: dict[CrossValidation, dict[Point, np.ndarray]] = {}
        self._failed: set[tuple[CrossValidation, Point]] = set()
        self.rows = 0  # of the last cross-validation in which the best point was scored

    @property
    def chosen(self) -> Parameters:
        return self._values(self.best)

    def settled(self) -> Candidate:
        return self.candidate.settled(self.chosen, self.candidate.preprocessing)

    def scores(self, cv: CrossValidation) -> np.ndarray | None:
        """The best point's, if it has been scored in these folds."""
        return self._scores.get(cv, {}).get(self.best)

    def mean(self, cv: CrossValidation) -> float:
        scores = self.scores(cv)
        return -math.inf if scores is None else _rounded_mean(scores)

    def record(self, cv: CrossValidation) -> float:
        """The best mean of any point in these folds."""
        return max(map(_rounded_mean, self._scores.get(cv, {}).values()), default=-math.inf)

    def enter(self, cv: CrossValidation) -> None:
        self._try_out(cv, [self.best])

    def explore(self, cv: CrossValidation, thin: bool) -> None:
        """`thin` takes every other value of a long axis, and leaves the rest to the climb."""
        grids = [axis.coarse[:: 2 if thin and len(axis.coarse) > 4 else 1] for axis in self._axes]
        self._try_out(cv, list(itertools.product(*grids)))
        self.climb(cv, step=2)

    def climb(self, cv: CrossValidation, step: int = 1, most_moves: int = _MOST_MOVES) -> None:
        """Try the best point's neighbours, for as long as that gains more than the folds' noise."""
        for _ in range(most_moves):
            centre = self.best
            self._try_out(cv, self._near(centre, step))
            before, after = self._scores[cv].get(centre), self.scores(cv)
            if self.best == centre or before is None or after is None:
                return
            if np.nanmean(after - before) <= _WORTH_A_MOVE * standard_error(after):
                return

    def with_preprocessing(self, preprocessing: Steps, cv: CrossValidation) -> "Search":
        """The search with other preprocessing, if that does better here; otherwise this one."""
        other = Search(
            self.candidate.replace(preprocessing=preprocessing), cv, self._threads, self._trials
        )
        moved = zip(self.best, self._axes, other._axes, strict=True)
        other.best = tuple(new.nearest(power - old.usual + new.usual) for power, old, new in moved)
        other.enter(cv)
        mine, theirs = self.scores(cv), other.scores(cv)
        if mine is None or theirs is None or is_behind(theirs, mine, errors=2):
            return self
        other.climb(cv, step=2, most_moves=1)
        theirs = other.scores(cv)
        return other if theirs is not None and is_behind(mine, theirs, errors=1) else self

    def _values(self, point: Point) -> dict[str, str | float]:
        return {axis.name: axis.value(power) for axis, power in zip(self._axes, point, strict=True)}

    def _try_out(self, cv: CrossValidation, points: list[Point]) -> None:
        known = self._scores.setdefault(cv, {})
        points = [p for p in points if p not in known and (cv, p) not in self._failed]
        if not points:
            return
        found = np.full((len(points), cv.n_folds), _UNSET)
        try:
            cv.scores(self.candidate, list(map(self._values, points)), found)
        finally:
            self._take(cv, points, found)

    def _take(self, cv: CrossValidation, points: list[Point], found: np.ndarray) -> None:
        known, candidate = self._scores[cv], self.candidate
        for point, scores in zip(points, found, strict=True):
            if np.isneginf(scores).any() or np.isnan(scores).all():
                self._failed.add((cv, point))
            elif _UNSET not in scores:
                known[point] = scores
                values, mean = self._values(point), float(np.nanmean(scores))
                self._trials.append(
                    Trial(candidate.family, candidate.preprocessing, values, mean, cv.n_rows)
                )
        # An unfinished round counts only if it has the earlier choice to compare with.
        if known and (not self.rows or self.best in known or _UNSET not in found):
            self.best = max(known, key=lambda point: self._merit(point, known[point]))
            self.rows = cv.n_rows

    def _merit(self, point: Point, scores: np.ndarray) -> tuple[float, int, int]:
        """Among equal scores, the point nearest to the usual values wins, then the smoothest."""
        pairs = list(zip(self._axes, point, strict=True))
        distance = sum(abs(power - axis.usual) for axis, power in pairs)
        return _rounded_mean(scores), -distance, sum(axis.simpler * power for axis, power in pairs)

    def _near(self, centre: Point, step: int) -> list[Point]:
        """Where the first two axes trade against each other, they also move together."""
        together = 2 if {axis.name for axis in self._axes[:2]} <= {"C", "alpha", "gamma"} else 0
        points = [
            tuple(power + by for power, by in zip(centre, move, strict=True))
            for move in itertools.product((0, -step, step), repeat=len(centre))
            if not any(move[together:]) or np.count_nonzero(move) == 1
        ]
        allowed = [axis.allowed for axis in self._axes]
        return [point for point in points if all(map(range.__contains__, allowed, point))]


def standard_error(scores: np.ndarray) -> float:
    scores = scores[~np.isnan(scores)]
    return float(scores.std() / math.sqrt(max(1, len(scores) - 1))) if len(scores) else 0.0


def is_behind(scores: np.ndarray, others: np.ndarray, errors: float) -> bool:
    """Whether, fold for fold, the scores are lower by more than so many standard errors."""
    gaps = others - scores
    return bool(np.nansum(gaps) > errors * standard_error(gaps) * np.isfinite(gaps).sum())


def _rounded_mean(scores: np.ndarray) -> float:
    return float(f"{np.nanmean(scores):.12g}")
