"""The report's account of the tuning. Scores compare only where they stand on the same rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from widemargin.plot.tuning import draw_tuning, inches_for
from widemargin.report.formats import MEASURES
from widemargin.report.svg import chart
from widemargin.train.tuning.contest import Tuning
from widemargin.train.tuning.search import Trial


class Standing(NamedTuple):
    """A family's best score on each size of sample; NaN where it did not take part."""

    family: str
    trials: int
    scores: list[float]


class Search(NamedTuple):
    """`maps` has the winner's heat map for each size on which it tried several values."""

    sizes: list[int]
    standings: list[Standing]
    maps: dict[int, Markup]


def account_of(tuning: Tuning) -> Search:
    trials = [trial for trial in tuning.trials if math.isfinite(trial.score)]
    sizes, winner = sorted({trial.rows for trial in trials}), tuning.winner.family
    best = max if MEASURES[tuning.metric].higher_is_better else min
    standings, maps = [], {}
    for family in dict.fromkeys([winner, *tuning.standings, *(trial.family for trial in trials)]):
        own = [trial for trial in trials if trial.family == family]
        rounds = [[trial for trial in own if trial.rows == size] for size in sizes]
        scores = [best((trial.score for trial in each), default=math.nan) for each in rounds]
        standings.append(Standing(family, len(own), scores))
        for size, each in zip(sizes, rounds, strict=True):
            if family == winner and any(t.parameters != each[0].parameters for t in each):
                maps[size] = _heat_map(tuning, each)
    return Search(sizes, standings, maps)


def _heat_map(tuning: Tuning, trials: list[Trial]) -> Markup:
    measure, settings = MEASURES[tuning.metric], [trial.parameters for trial in trials]
    names = list(tuning.chosen)
    draw = partial(
        draw_tuning,
        settings=settings,
        scores=np.array([trial.score for trial in trials]),
        chosen=tuning.chosen,
        measure=measure.title,
        higher_is_better=measure.higher_is_better,
        x=names[1] if len(names) > 1 else names[0],
        y=names[0] if len(names) > 1 else None,
    )
    rows = len({repr(setting.get(names[0])) for setting in settings}) if len(names) > 1 else 1
    return chart(
        f"Tuning on {trials[0].rows:,} rows", (5.2, min(inches_for(1, rows)[1], 4.4)), draw
    )
