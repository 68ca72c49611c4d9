"""Runs contestants in turn, each in a fresh process, and prints tables of medians."""

import importlib.util
import multiprocessing
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OURS = "widemargin"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

Run = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    data: Path
    threads: int
    repeats: int
    dtype: str
    skip: frozenset[str] = frozenset()
    once: frozenset[str] = frozenset()
    keep: Path | None = None

    def takes_part(self, library: str, module: str) -> bool:
        return library not in self.skip and importlib.util.find_spec(module) is not None


@dataclass(frozen=True)
class Contestant:
    """One library on one workload. `run(*args)` executes in the child and returns its figures."""

    library: str
    key: str
    run: Callable[..., Run]
    args: tuple[Any, ...]


def race(contestants: Sequence[Contestant], settings: Settings) -> list[list[Run]]:
    """Every contestant's runs. They take turns, so that a slow minute hits all of them."""
    runs: list[list[Run]] = [[] for _ in contestants]
    for repeat in range(settings.repeats):
        for contestant, done in zip(contestants, runs, strict=True):
            if contestant.library not in settings.once:
                done.append(_run_in_child(contestant, settings))
            elif repeat == 0:
                done.append(_run_or_recall(contestant, settings))
    return runs


def timed(call: Callable[[], Any], at_least: float = 0.0) -> tuple[float, Any]:
    """Median seconds of `call` and its result. A quick call repeats to fill `at_least` seconds."""
    seconds: list[float] = []
    while not seconds or sum(seconds) < at_least:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def median(runs: Iterable[Run], figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A Markdown table, ready for the docs."""
    cells = [header, *rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)


def _run_or_recall(contestant: Contestant, settings: Settings) -> Run:
    if settings.keep is None:
        return _run_in_child(contestant, settings)
    path = settings.keep / f"{contestant.library}-{contestant.key}-{settings.threads}.pickle"
    if path.exists():
        stored = time.strftime("%Y-%m-%d %H:%M", time.gmtime(path.stat().st_mtime))
        print(f"\n{contestant.library} on {contestant.key} is from a run stored at {stored} UTC.")
        return pickle.loads(path.read_bytes())
    run = _run_in_child(contestant, settings)
    settings.keep.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(run))
    return run


def _run_in_child(contestant: Contestant, settings: Settings) -> Run:
    print(f"{contestant.library} on {contestant.key} ...", file=sys.stderr)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(settings.threads)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_with_peak_memory, contestant).result()


def _with_peak_memory(contestant: Contestant) -> Run:
    return contestant.run(*contestant.args) | {"peak_mb": _peak_megabytes()}


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would include the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
