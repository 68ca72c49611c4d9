"""What a library of members comes to: the model to deliver, and its honest score."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.runtime.muting import muted
from widemargin.search.blend import BlendClassifier, BlendRegressor
from widemargin.train.assessment import Assessment, assess_fitted
from widemargin.train.blending.library import Library, Member
from widemargin.train.blending.selection import weigh
from widemargin.train.families import CLASSIFY, METRICS
from widemargin.train.tuning.contest import Tuning
from widemargin.train.tuning.search import Trial

Weighted = list[tuple[Member, float]]  # the heaviest first, and none of weight 0


def chosen(
    library: Library, members: Sequence[Member], single: bool, without: int | None = None
) -> Weighted:
    """By the held-out rows of all the folds, or of all but one."""
    sizes = [len(fold.scored[0]) for fold in library.split.folds]
    rows = np.flatnonzero(np.repeat(np.arange(len(sizes)), sizes) != without)
    if not len(rows):
        return [(members[0], 1.0)]
    weights = weigh([m.evidence[rows] for m in members], library.criterion.on(rows), single)
    order = np.argsort(-weights, kind="stable")
    return [(members[place], float(weights[place])) for place in order if weights[place]]


def affordable(library: Library, single: bool) -> list[Member]:
    """All the members, less the least useful ones if their last fits would pass the time limit."""
    members, seconds = list(library.members), library.objective.monitor.seconds_left()
    while True:
        kept = [member for member, _ in chosen(library, members, single)]
        if len(kept) == 1 or sum(map(library.seconds_to_finish, kept)) <= seconds:
            return members
        members, library.limit_reached = kept[:-1], True


def deliver(library: Library, weighted: Weighted) -> Pipeline:
    return _assembled(library, weighted, [library.finish(member) for member, _ in weighted])


def scored(library: Library, by_fold: Sequence[Weighted], metric: str) -> Assessment | None:
    """Each fold is scored by its own models, with the weights that are given for it."""
    pipelines = [
        _assembled(library, weighted, [m.pipeline(m.models[fold]) for m, _ in weighted])
        for fold, weighted in enumerate(by_fold)
    ]
    seconds = sum(member.seconds for member, _ in by_fold[0]) / len(by_fold)
    objective = dataclasses.replace(library.objective, metric=metric)
    with muted():
        return assess_fitted(pipelines, seconds, library.examples, library.split, objective)


def cross_scored(
    library: Library, members: Sequence[Member], single: bool, metric: str
) -> Assessment | None:
    """No fold's rows have a say in the choice that they score."""
    folds = range(len(library.split.folds))
    return scored(library, [chosen(library, members, single, fold) for fold in folds], metric)


def tuning_of(library: Library, weighted: Weighted, seconds: float) -> Tuning:
    """The search, in the terms of any other. A blend's heaviest member stands as its winner."""
    metric, setting = library.objective.metric, weighted[0][0].setting
    truth, weights = library.criterion.truth, library.criterion.weights

    def score(loss: float) -> float:
        if metric == "r2":
            return 1 - loss**2 / (float(np.cov(truth, aweights=weights, ddof=0)) or 1.0)
        return 1 - loss if METRICS[metric].sign > 0 else loss * library.unit

    rows, ranked = len(library.split.rows), sorted(library.members, key=lambda m: m.loss)
    mean = np.sum([weight * member.evidence for member, weight in weighted], axis=0)
    standings: dict[str, float] = {}
    for member in ranked:
        standings.setdefault(member.family, score(member.loss))
    return Tuning(
        winner=setting.candidate.settled(setting.parameters, setting.candidate.preprocessing),
        chosen=setting.parameters,
        metric=metric,
        score=score(library.criterion(mean)),
        folds=len(library.split.folds),
        rows=rows,
        seconds=seconds,
        limit_reached=library.limit_reached,
        trials=[
            Trial(m.family, m.steps, m.setting.parameters, score(m.loss), rows)
            for m in library.members
        ],
        standings=standings,
    )


def _assembled(library: Library, weighted: Weighted, pipelines: list[Pipeline]) -> Pipeline:
    *steps, (name, model) = pipelines[0].steps
    if len(weighted) > 1:
        kind = BlendClassifier if library.examples.task == CLASSIFY else BlendRegressor
        names, weights = zip(*((m.setting.name, weight) for m, weight in weighted), strict=True)
        steps, model = [], kind.of(list(zip(names, pipelines, strict=True)), np.array(weights))
    return Pipeline([*steps, (name, _deciding(model, weighted[0][0]))])


def _deciding(model: BaseEstimator, member: Member) -> BaseEstimator:
    """An SVM's own `predict` goes by its scores, and not by the probabilities that won."""
    candidate = member.setting.candidate
    is_needed = candidate.by_probabilities or model.get_params(deep=False).get("probability")
    return CostSensitiveClassifier.around(model, candidate.costs) if is_needed else model
