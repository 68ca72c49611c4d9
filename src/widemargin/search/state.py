"""What a search has found so far, and the means that it may use."""

import threading
import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator

from widemargin.runtime.progress import Monitor
from widemargin.search.folds import Fold, Stage, take
from widemargin.search.scoring import Scorers


class OutOfTimeError(Exception):
    """The monitor's deadline has passed. The state keeps what was finished before it."""


class Outcome(NamedTuple):
    """One candidate on one fold. `scores` has an entry for each of the fold's scored parts."""

    scores: list[Any]
    fit_time: float
    score_time: float
    failure: str | None = None


class Path(NamedTuple):
    """Candidates for the last estimator that share a fit's work, such as by rising C."""

    numbers: list[int]
    models: list[BaseEstimator]

    def singly(self) -> list["Path"]:
        return [Path([number], [model]) for number, model in zip(*self, strict=True)]


@dataclass
class SearchState:
    """`outcomes` is keyed by the numbers of the candidate and the fold. `cluster` is a client."""

    scorers: Scorers
    threads: int
    monitor: Monitor = field(default_factory=Monitor)
    cluster: Any = None
    outcomes: dict[tuple[int, int], Outcome] = field(default_factory=dict)
    expected: int = 1
    _done: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, fits: float) -> None:
        """Show progress, and leave on Ctrl-C or at the deadline."""
        with self._lock:
            self._done += fits
        done = min(self._done, self.expected)
        if not self.monitor.tick(done / self.expected, f"{done:.0f} of {self.expected} fits"):
            raise OutOfTimeError

    def record(
        self, number: int, stage: Stage, fold: Fold, known: list[BaseEstimator], fit_time: float
    ) -> None:
        """Score a candidate by its stand-ins, one for each of the fold's scored parts."""
        started = time.perf_counter()
        scores = [
            self.scorers(own, rows, take(stage.y, rows), take(stage.score_weight, rows))
            for own, rows in zip(known, fold.scored, strict=True)
        ]
        self.outcomes[number, fold.number] = Outcome(
            scores, fit_time, time.perf_counter() - started
        )

    def unfinished(self, tasks: list[tuple[Path, Fold]]) -> list[tuple[Path, Fold]]:
        return [(p, f) for p, f in tasks if (p.numbers[-1], f.number) not in self.outcomes]

    def record_failure(self, numbers: Iterable[int], fold: Fold, seconds: float) -> None:
        """Call this while handling the exception."""
        self.advance(0)  # it may be no more than the echo of Ctrl-C on another thread
        if self.scorers.error_score == "raise":
            raise
        scores = [self.scorers.error_score] * len(fold.scored)
        for number in numbers:
            self.outcomes[number, fold.number] = Outcome(scores, seconds, 0, traceback.format_exc())
            self.advance(1)
