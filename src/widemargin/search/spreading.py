"""A search on Dask's workers, in units that keep what its fits share.

A unit is some whole paths on some folds, and a worker runs it as a search of its own. Units
are pure, and the scheduler keeps the data, so those of a lost worker are simply run again.
"""

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widemargin.runtime import cluster
from widemargin.runtime.progress import Monitor, clock
from widemargin.search.folds import Stage
from widemargin.search.scoring import Scorers
from widemargin.search.state import Outcome, OutOfTimeError, SearchState

if TYPE_CHECKING:
    from widemargin.search.candidates import Candidates

_UNITS_PER_WORKER = 2  # so that a slow one holds up less


class Unit(NamedTuple):
    """The numbers of some candidates, and the places of some folds."""

    candidates: list[int]
    folds: list[int]


class _Sealed:
    """An argument that Dask must pass on as it is, and not search for tasks."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def units_of(kin: list[list[list[int]]], folds: int, workers: int) -> list[Unit]:
    """Part paths first, which share only distances. Part folds only to keep all workers busy."""
    wanted, units = math.ceil(_UNITS_PER_WORKER * workers / len(kin)), []
    fold_parts = min(folds, math.ceil(workers / sum(map(len, kin))))
    for paths in kin:
        for places in np.array_split(np.arange(len(paths)), min(wanted, len(paths))):
            numbers = [number for place in places for number in paths[place]]
            parts = np.array_split(np.arange(folds), fold_parts)
            units += [Unit(numbers, part.tolist()) for part in parts]
    return units


def spread(candidates: "Candidates", data: Stage, state: SearchState) -> None:
    """Fill the state. At the deadline, it keeps the units that were finished."""
    client, workers = state.cluster, cluster.worker_threads(state.cluster)
    # Scattered data would be lost with its worker. That of a task stays on the scheduler.
    shared = client.submit(_same, _Sealed(data, state.scorers), pure=False)
    futures = []
    for unit in units_of(candidates.kin(), len(data.folds), sum(workers.values())):
        settings = [candidates.settings[number] for number in unit.candidates]
        job = _Sealed(type(candidates), candidates.estimator, settings, unit)
        futures.append(client.submit(_run, shared, job, state.monitor.seconds_left(), pure=False))
    try:
        for outcomes, warned in cluster.as_finished(client, futures, lambda: state.advance(0)):
            state.outcomes |= outcomes
            for message in warned:
                warnings.warn(message, stacklevel=2)
            state.advance(len(outcomes))
    finally:
        for future in (*futures, shared):
            future.release()


@contextlib.contextmanager
def joblib_on(client: Any) -> Iterator[None]:
    """Send scikit-learn's own search to the cluster, if there is one."""
    if client is None:
        yield
        return
    with sys.modules["joblib"].parallel_config("dask", n_jobs=-1, client=client):
        yield


def _same(sealed: _Sealed) -> _Sealed:
    return sealed


def _run(
    shared: _Sealed, job: _Sealed, seconds: float
) -> tuple[dict[tuple[int, int], Outcome], list[Any]]:
    data: Stage = shared.contents[0]
    scorers: Scorers = shared.contents[1]
    kind, estimator, settings, unit = job.contents
    state = SearchState(scorers, 1, Monitor(clock() + seconds))
    own = dataclasses.replace(data, folds=[data.folds[place] for place in unit.folds])
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(OutOfTimeError):
        kind(estimator, settings).evaluate(own, state)
    outcomes = {(unit.candidates[n], fold): found for (n, fold), found in state.outcomes.items()}
    return outcomes, [warning.message for warning in caught]
