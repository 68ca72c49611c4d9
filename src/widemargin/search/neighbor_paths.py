"""The route for nearest neighbours: one look-up in each fold serves every count and weighting."""

import time
from numbers import Integral

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags

from widemargin.models.gram.neighbors import KernelNeighbors, Nearest
from widemargin.search.folds import Stage, take
from widemargin.search.scoring import Answers, Estimates
from widemargin.search.state import Path, SearchState


def suits(model: BaseEstimator) -> bool:
    return (
        isinstance(model, KernelNeighbors)
        and isinstance(model.n_neighbors, Integral)
        and model.n_neighbors >= 1
        and model.weights in ("uniform", "distance")
        and not get_tags(model).input_tags.pairwise
    )


def follow(paths: list[Path], stage: Stage, state: SearchState) -> None:
    """Enter the outcomes of the paths that suit. Raises if a fit of the most neighbours would."""
    for path in (path for path in paths if suits(path.models[0])):
        for fold in stage.folds:
            started, model = time.perf_counter(), clone(path.models[-1])
            if any(each.weights == "distance" for each in path.models):
                model.weights = "distance"
            model.n_jobs = model.n_jobs or state.threads
            model.fit(take(stage.X, fold.train), take(stage.y, fold.train))
            found = [model._nearest(take(stage.X, rows)) for rows in fold.scored]
            seconds = (time.perf_counter() - started) / len(path.models)
            for number, each in zip(path.numbers, path.models, strict=True):
                model.n_neighbors, model.weights = each.n_neighbors, each.weights
                state.record(number, stage, fold, [_known(model, own) for own in found], seconds)
                state.advance(1)


def _known(model: KernelNeighbors, nearest: Nearest) -> BaseEstimator:
    average = model._average(nearest)
    if not is_classifier(model):
        return Estimates(average)
    return Answers(model.classes_, model.classes_[average.argmax(axis=1)], probabilities=average)
