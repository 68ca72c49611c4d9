"""Every family, each tuned for itself, and all scored on the same folds."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor, clock, monitored
from widemargin.train.assessment import Assessment, assess, fresh_split
from widemargin.train.choosing import for_ranking
from widemargin.train.examples import Examples
from widemargin.train.families import FAMILIES, METRICS, REGRESS
from widemargin.train.plans.candidates import Candidate
from widemargin.train.plans.preparation import Preparation
from widemargin.train.plans.splitting import check_folds
from widemargin.train.rare_classes import is_left_to_us, is_lopsided
from widemargin.train.request import Parameters, Request
from widemargin.train.training import candidate_of, objective_of, prepare
from widemargin.train.tuning.contest import FINAL_ROWS, tune

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Entry:
    """`within_noise` says whether its distance from the best could be chance."""

    candidate: Candidate
    chosen: Parameters
    assessment: Assessment
    limit_reached: bool
    within_noise: bool = True


class Comparison(NamedTuple):
    """The best entry is first. `left_out` has the reason for each family that could not run."""

    preparation: Preparation
    entries: list[Entry]
    left_out: dict[str, str]


def compare(examples: Examples, request: Request, families: Sequence[str] = ()) -> Comparison:
    """Each family gets an equal share of the tuning time that the earlier ones have left."""
    objective, models, resources = (
        objective_of(request, examples),
        request.models,
        request.resources,
    )
    preparation = prepare(examples, request)
    examples, task = preparation.examples, examples.task
    check_folds(examples, request.split)
    by_ranking = is_left_to_us(examples, models) and is_lopsided(examples)
    metric = "roc_auc" if by_ranking else objective.metric
    names = list(dict.fromkeys(families)) or [
        n for n, f in FAMILIES.items() if f.estimator_name(task)
    ]
    split = fresh_split(examples, FINAL_ROWS[task == REGRESS], objective)
    if len(split.folds) < 2:
        raise InputError(f"{examples.name} has too few rows to hold some out for a comparison.")
    entries, left_out, seconds = [], {}, float(resources.time_limit)
    with monitored("Comparing", None, resources.verbose) as monitor:
        for done, (name, part) in enumerate(zip(names, monitor.split(len(names)), strict=True)):
            started = clock()
            share = Monitor(started + seconds / (len(names) - done), part.report)
            objective = dataclasses.replace(objective, metric=metric, monitor=share)
            try:
                candidate = candidate_of(preparation, name)
                candidate = (
                    for_ranking(candidate, examples, models.parameters) if by_ranking else candidate
                )
                tuning = tune([candidate], examples, objective) if candidate.tuned else None
                seconds = max(0.0, seconds - (clock() - started))
                candidate = tuning.winner if tuning else candidate
                if not (found := assess(candidate, examples, split, objective)):
                    raise InputError(f"{metric} has no value on any fold.")
            except (InputError, MemoryError) as error:
                left_out[name] = str(error) or "It ran out of memory."
                continue
            chosen, was_cut = (tuning.chosen, tuning.limit_reached) if tuning else ({}, False)
            entries.append(Entry(candidate, chosen, dataclasses.replace(found, folds=[]), was_cut))
    if not entries:
        raise InputError(next(iter(left_out.values())))
    entries.sort(key=lambda entry: -METRICS[metric].sign * entry.assessment.mean)
    best = entries[0].assessment.scores
    marked = [
        dataclasses.replace(entry, within_noise=within_noise(entry.assessment.scores, best))
        for entry in entries
    ]
    return Comparison(preparation, marked, left_out)


def within_noise(scores: np.ndarray, others: np.ndarray) -> bool:
    """A paired t-test over the folds.

    Folds share most of their training rows, so their scores vary less than those of separate
    samples would. Nadeau and Bengio (2003) correct for that by the ratio of test to training rows.
    """
    gaps = (scores - others)[np.isfinite(scores - others)]
    if (count := len(gaps)) < 2:
        return True
    error = gaps.std(ddof=1) * math.sqrt(1 / count + 1 / (count - 1))
    return bool(abs(gaps.mean()) <= stats.t.ppf(1 - _SIGNIFICANCE / 2, count - 1) * error)
