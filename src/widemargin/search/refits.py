"""The general route: real fits of the estimator, each starting from the C before it."""

import copy
import math
import time

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from widemargin.models.svm.base import SupportVectorMachine
from widemargin.protocol.estimator import Certified, HasCost, takes
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map
from widemargin.search.folds import Fold, Stage, take
from widemargin.search.sharing import SharedKernels, memory_budget
from widemargin.search.state import Outcome, Path, SearchState

_AMPLE_ITERATIONS = 1000


def refit_all(
    tasks: list[tuple[Path, Fold]],
    stage: Stage,
    last_name: str,
    state: SearchState,
    shared: SharedKernels | None = None,
) -> None:
    """With `shared`, the models are kernel machines that look their values up in its table."""
    # A user's function is called from one thread, and a dense factorisation needs all the memory.
    side_by_side = shared is not None or all(_may_run_abreast(p.models[0]) for p, _ in tasks)
    abreast = min(state.threads, len(tasks)) if side_by_side else 1

    def run(task: tuple[Path, Fold]) -> None:
        _follow(*task, stage, last_name, state, shared, abreast)

    try:
        parallel_map(run, tasks, state.threads if side_by_side else 1)
    except InputError:
        if abreast == 1 or state.scorers.error_score == "raise":
            raise
        # A fit that fails on a borrowed thread stops its neighbours too. Alone, it cannot.
        abreast = 1
        parallel_map(run, state.unfinished(tasks), 1)


def may_start_warm(model: BaseEstimator) -> bool:
    """Whether the fit runs to its optimum, so that where it starts does not matter."""
    if not isinstance(model, HasCost):
        return False
    limit, is_linear = model.max_iter, not isinstance(model, KernelEstimator)
    is_ample = is_linear and isinstance(limit, int) and limit >= _AMPLE_ITERATIONS
    return (limit in (None, -1) or is_ample) and model.max_time is None


def _may_run_abreast(model: BaseEstimator) -> bool:
    if not isinstance(model, KernelEstimator):
        return True
    if model.device != "cpu":  # each fit takes the GPU's memory for its own
        return False
    return isinstance(model, SupportVectorMachine) and isinstance(model.kernel, str)


def _follow(
    path: Path,
    fold: Fold,
    stage: Stage,
    last_name: str,
    state: SearchState,
    shared: SharedKernels | None,
    abreast: int,
) -> None:
    is_pairwise = get_tags(path.models[0]).input_tags.pairwise
    previous, X = None, stage.X

    def features(rows: np.ndarray) -> ArrayLike:
        part = take(X, rows)
        if not is_pairwise:
            return part
        return (part if sp.issparse(part) else np.asarray(part))[:, fold.train]

    for number, candidate in zip(path.numbers, path.models, strict=True):
        started = time.perf_counter()
        try:
            if previous is None:
                model = clone(candidate)
                _ration(model, state, shared, abreast)
                if shared is not None:
                    kernel = shared.resolved(candidate._checked_kernel(), fold)
                    model.kernel, X = shared.view(kernel)
                if len(path.models) > 1:
                    model.warm_start = True
                data = (features(fold.train), take(stage.y, fold.train))
            else:
                model = copy.copy(previous)  # a scorer may have kept the last one
                model.C = candidate.C
            if math.isfinite(state.monitor.deadline) and takes(model, "max_time"):
                model.max_time = max(state.monitor.seconds_left(), 1e-3)
            model.fit(*data, **stage.params_for(fold.train))
        except Exception:
            state.record_failure([number], fold, time.perf_counter() - started)
            previous = None
            continue
        state.advance(1)
        fitted, scores, ends = time.perf_counter(), [], []
        for part, rows in enumerate(fold.scored):
            answers = take(stage.y, rows), take(stage.score_weight, rows)
            if stage.source is not None and state.scorers.sees_model:
                whole = Pipeline([*stage.steps, (last_name, model)])
                raw = take(stage.source.X, stage.source.folds[0].scored[part])
                scores.append(state.scorers(whole, raw, *answers))
            else:
                scores.append(state.scorers(model, features(rows), *answers))
            ends.append(time.perf_counter())
        state.outcomes[number, fold.number] = Outcome(scores, fitted - started, ends[0] - fitted)
        previous = model if len(path.models) > 1 and _is_optimal(model) else None


def _ration(
    model: BaseEstimator, state: SearchState, shared: SharedKernels | None, abreast: int
) -> None:
    """Give the model its share of the threads and the memory."""
    if takes(model, "n_jobs") and model.n_jobs is None:
        model.n_jobs = state.threads
    if takes(model, "cache_size") and (abreast > 1 or shared is not None):
        budget = memory_budget(model) if shared is None else shared.budget
        model.cache_size = budget / abreast / 2**20


def _is_optimal(model: Certified) -> bool:
    """On an indefinite kernel there is no gap, and another start may find another minimum."""
    return model.certificate_.converged and not math.isnan(model.certificate_.gap)
