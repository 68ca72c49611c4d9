"""Choosing among candidates: all are tuned on a few rows, and the hopeful ones meet on more."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from widemargin.runtime.muting import muted
from widemargin.runtime.progress import clock
from widemargin.search.state import OutOfTimeError
from widemargin.train.examples import Examples
from widemargin.train.families import FAMILIES, METRICS, REGRESS
from widemargin.train.plans.candidates import Candidate
from widemargin.train.plans.splitter import Splitter
from widemargin.train.request import Parameters
from widemargin.train.tuning.cross_validation import CrossValidation, Objective
from widemargin.train.tuning.search import Search, Trial, is_behind

FINAL_ROWS = (12_000, 6_000)  # to classify and to regress
_COARSE_ROWS = 2000
_COARSE_ROWS_PER_CLASS = 40
_HOPELESS = 1.35  # times the leader's shortfall: more rows will not close such a gap
_RARE_ROWS = 200  # that a sample takes, if there are so many, for all the rare classes together
_LUCKY_LEAD = 1.5  # standard errors
_MOST_LEFT = 0.6  # of the time, for what follows the search


@dataclass(frozen=True)
class Tuning:
    """What a search chose.

    Attributes:
        score: The choice's mean over the folds. None if time ran out before any was finished.
        rows: How many rows those folds held.
        trials: Every candidate that was scored. Here and in `standings`, lower is better where
            the metric is an error or a cost.
        standings: The score of each family that met the winner on the same folds, the best first.
        best_single: Beside a blend, the name and the honest score of the best one model.
    """

    winner: Candidate
    chosen: Parameters
    metric: str
    score: float | None
    folds: int
    rows: int
    seconds: float
    limit_reached: bool
    trials: list[Trial]
    standings: dict[str, float]
    best_single: tuple[str, float] | None = None

    @property
    def candidates(self) -> int:
        return len({(t.family, id(t.preprocessing), *t.parameters.values()) for t in self.trials})


class TuningInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what the search had found by then."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.tuning = tuning


def tune(
    candidates: Sequence[Candidate],
    examples: Examples,
    objective: Objective,
    leaves_time: bool = False,
) -> Tuning | None:
    """None if too few rows can be held out. It `leaves_time` for an assessment and a last fit."""
    contest = _Contest(examples, objective, leaves_time)
    if contest.first.n_folds < 2:
        return None
    try:
        with muted():  # the final fit gives any that matter
            contest.run(candidates)
    except OutOfTimeError:
        return contest.outcome(limit_reached=True)
    except KeyboardInterrupt:
        if not contest.searches:
            raise
        raise TuningInterrupted(contest.outcome(limit_reached=False)) from None
    return contest.outcome(limit_reached=False)


def most_rows(family: str, task: str) -> int:
    return FAMILIES[family].tuning_rows[task == REGRESS]


class _Contest:
    def __init__(self, examples: Examples, objective: Objective, leaves_time: bool) -> None:
        self._examples, self._objective, self._started = examples, objective, time.perf_counter()
        self._deadline = objective.monitor.deadline
        self._most_left = (
            _MOST_LEFT * max(0.0, objective.monitor.seconds_left()) if leaves_time else 0
        )
        fewest = (
            _RARE_ROWS // max(1, len(examples.classes) - 1) if objective.seeks_rare_classes else 0
        )
        self._splitter = Splitter(examples, objective.split.cv, objective.split.seed, fewest)
        self._by_size: dict[int, CrossValidation] = {}
        self._trials: list[Trial] = []
        self.searches: list[Search] = []
        self._chosen: Search | None = None
        coarse = max(_COARSE_ROWS, _COARSE_ROWS_PER_CLASS * len(self._splitter.counts))
        self._coarse_rows = coarse if 1.5 * coarse < len(examples.y) else len(examples.y)
        self.first = self._meeting = self._cross_validation(0)

    def run(self, candidates: Sequence[Candidate]) -> None:
        first, searches = self.first, self.searches
        for candidate in candidates:  # one setting each, so that a short limit still gives a score
            searches.append(Search(candidate, first, self._objective.threads, self._trials))
            started = clock()
            searches[-1].enter(first)
            self._leave_time((clock() - started) * self._growth(candidate.family))
        for place in sorted(range(len(searches)), key=lambda place: -searches[place].mean(first)):
            self._explore(place)
        hopeful = [search for search in self._ranked() if not self._is_hopeless(search)]
        if len(hopeful) > 1:
            self._meet(hopeful)
        winner = self._chosen = self._winner()
        if winner.rows:
            winner.climb(
                self._cross_validation(most_rows(winner.candidate.family, self._examples.task))
            )

    def _growth(self, family: str) -> float:
        """The time of the assessment and the last fit, over that of one setting in the first folds.

        Those have much overhead, so a kernel's time grows by less than the square of the rows.
        """
        first, rows = self.first, len(self._examples.y)
        power = 1.5 if FAMILIES[family].sees == "distances" else 1.0
        assessed = min(rows, most_rows(family, self._examples.task))
        last_fit = (rows / first.n_rows) ** power / (first.n_folds - 1)
        return float((assessed / first.n_rows) ** power + last_fit)

    def _leave_time(self, seconds: float) -> None:
        monitor = self._objective.monitor
        deadline = min(monitor.deadline, self._deadline - min(seconds, self._most_left))
        monitor = replace(monitor, deadline=deadline)
        self._objective = self.first.objective = replace(self._objective, monitor=monitor)

    def _explore(self, place: int) -> None:
        searches, first = self.searches, self.first
        candidate = searches[place].candidate
        searches[place].explore(first, thin=len(searches) > 1)
        for preprocessing in candidate.other_preprocessing:
            searches[place] = searches[place].with_preprocessing(preprocessing, first)

    def _meet(self, hopeful: list[Search]) -> None:
        task = self._examples.task
        limits = [most_rows(search.candidate.family, task) for search in hopeful]
        final = self._cross_validation(min(FINAL_ROWS[task == REGRESS], *limits))
        for search in hopeful:
            search.enter(final)
            if hopeful[0].scores(final) is not None:
                self._meeting = final
        leader, second, *_ = self._ranked()
        best, next_best = leader.scores(final), second.scores(final)
        if best is not None and next_best is not None and not is_behind(next_best, best, errors=2):
            leader.climb(final)
            second.climb(final)

    def _is_hopeless(self, search: Search) -> bool:
        mine, leader = search.scores(self.first), self._ranked()[0]
        best = leader.scores(self.first)
        if mine is None or best is None:
            return search is not leader
        shortfalls = [self._objective.shortfall(each.mean(self.first)) for each in (search, leader)]
        return shortfalls[0] > _HOPELESS * shortfalls[1] and is_behind(mine, best, errors=2)

    def _ranked(self) -> list[Search]:
        """By the best that each has done where they last met. A tie goes to the earlier."""
        return sorted(self.searches, key=lambda search: -search.record(self._meeting))

    def _winner(self) -> Search:
        """On a few rare rows, the best of many flexible candidates leads a linear one by luck."""
        leader = self._ranked()[0]
        best = leader.scores(self._meeting)
        if self._objective.seeks_rare_classes and best is not None:
            for search in self._ranked():
                own = search.scores(self._meeting)
                is_linear = FAMILIES[search.candidate.family].sees == "values"
                if is_linear and own is not None and not is_behind(own, best, _LUCKY_LEAD):
                    return search
        return leader

    def _cross_validation(self, most: int) -> CrossValidation:
        size = min(max(most, self._coarse_rows), len(self._examples.y))
        size = size if size > 1.5 * self._coarse_rows else self._coarse_rows
        if size not in self._by_size:
            self._by_size[size] = CrossValidation(
                self._examples, self._splitter.split(size), self._objective
            )
        return self._by_size[size]

    def outcome(self, limit_reached: bool) -> Tuning:
        ranked, sign = self._ranked(), METRICS[self._objective.metric].sign
        winner = self._chosen or self._winner()
        last = next((h for h in self._by_size.values() if h.n_rows == winner.rows), None)
        met = [search for search in ranked if search.record(self._meeting) > -float("inf")]
        return Tuning(
            winner=winner.settled(),
            chosen=winner.chosen,
            metric=self._objective.metric,
            score=sign * winner.mean(last) if last else None,
            folds=self.first.n_folds,
            rows=winner.rows or self.first.n_rows,
            seconds=time.perf_counter() - self._started,
            limit_reached=limit_reached,
            trials=[trial._replace(score=sign * trial.score) for trial in self._trials],
            standings={s.candidate.family: sign * s.record(self._meeting) for s in met},
        )
