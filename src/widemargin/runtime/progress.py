"""A fit's clock and its progress display."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from widemargin.runtime.threads import checkpoint

_SECONDS_BETWEEN_LINES = 5.0

Report = Callable[[float, str], None]


class _Clock:
    """Seconds, less those spent compiling, which would leave a first fit none of its `max_time`."""

    def __init__(self) -> None:
        self.compiling = 0.0

    def __call__(self) -> float:
        return time.monotonic() - self.compiling

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.compiling += time.monotonic() - started


clock = _Clock()


def _ignore(fraction: float, note: str) -> None:
    return


@dataclass(frozen=True)
class Monitor:
    """What a solver's outer loop consults once a round. The default has no limit and is silent."""

    deadline: float = math.inf
    report: Report = _ignore

    def seconds_left(self) -> float:
        return self.deadline - clock()

    def tick(self, fraction: float, note: str = "") -> bool:
        """Yield to Ctrl-C and show progress, from 0 to 1. False when the time is up."""
        checkpoint()
        self.report(fraction, note)
        return self.seconds_left() > 0

    def split(self, count: int) -> list["Monitor"]:
        """Monitors for sub-problems, whose mean progress this one shows."""
        if self.report is _ignore or count == 1:
            return [self] * count
        fractions = [0.0] * count
        total = 0.0
        lock = threading.Lock()

        def part(index: int) -> Monitor:
            def report(fraction: float, note: str) -> None:
                nonlocal total
                with lock:
                    total += fraction - fractions[index]
                    fractions[index] = fraction
                self.report(total / count, note)

            return Monitor(self.deadline, report)

        return [part(index) for index in range(count)]


def log_progress(first: float, current: float, goal: float) -> float:
    """How far a quantity has fallen from `first` towards `goal`, on a log scale, from 0 to 1."""
    if current <= goal:
        return 1.0
    if not 0 < goal < current < first < math.inf:
        return 0.0
    return math.log(first / current) / math.log(first / goal)


@contextlib.contextmanager
def monitored(title: str, max_time: float | None, verbose: bool | int) -> Iterator[Monitor]:
    """Start the clock. `verbose` draws a bar on a terminal, and prints plain lines elsewhere."""
    deadline = math.inf if max_time is None else clock() + max_time
    if not verbose:
        yield Monitor(deadline)
        return
    with (_bar if sys.stderr.isatty() else _lines)(title) as report:
        yield Monitor(deadline, report)


@contextlib.contextmanager
def _bar(title: str) -> Iterator[Report]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=1.0, note="")
        yield lambda fraction, note: bar.update(task, completed=fraction, note=note)


@contextlib.contextmanager
def _lines(title: str) -> Iterator[Report]:
    start = last = time.monotonic()

    def report(fraction: float, note: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{title}: {fraction:.0%} after {last - start:.0f} s. {note}", file=sys.stderr)

    yield report
    print(f"{title}: done in {time.monotonic() - start:.2f} s", file=sys.stderr)
