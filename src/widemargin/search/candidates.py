"""Evaluating candidates on folds: which of them share what, and the route that each one takes."""

import contextlib
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, TypeVar

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from widemargin.kernels.standard import Linear
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.protocol.estimator import takes
from widemargin.protocol.kernel_estimator import wants_landmarks
from widemargin.search import neighbor_paths, ridge_paths
from widemargin.search.folds import Fold, Stage
from widemargin.search.pair_models import Batch
from widemargin.search.pairwise import PairwiseSearch, is_plain_svc
from widemargin.search.refits import may_start_warm, refit_all
from widemargin.search.sharing import SharedKernels
from widemargin.search.spreading import spread
from widemargin.search.state import Path, SearchState
from widemargin.solvers.solution import SMALL_PROBLEM

Item = TypeVar("Item")
Task = tuple[Path, Fold]


class Candidates:
    """An estimator, or a pipeline, under each of some settings of its parameters."""

    def __init__(self, estimator: BaseEstimator, settings: Sequence[dict[str, Any]]) -> None:
        self.estimator, self.settings = estimator, settings
        self.models = [configured(estimator, setting) for setting in settings]
        self._is_pipeline = type(estimator) is Pipeline and len(estimator.steps) > 0
        self._last_name = estimator.steps[-1][0] if self._is_pipeline else ""

    @property
    def threads(self) -> int | None:
        """What the last step asks for, before any setting."""
        last = self._last(self.estimator)
        return last.n_jobs if takes(last, "n_jobs") else None

    def can_share(self, fit_params: Iterable[str]) -> bool:
        """Whether every candidate ends in an estimator of ours, in a way that is understood."""
        if self._is_pipeline:
            steps = [name for name, _ in self.models[0].steps]
            if any("steps" in setting for setting in self.settings) or not all(
                "__" in name and name.partition("__")[0] in steps for name in fit_params
            ):
                return False
        for model in self.models:
            last = self._last(model)
            if not type(last).__module__.startswith("widemargin.models."):
                return False
            if self._is_pipeline and any(get_tags(m).input_tags.pairwise for m in (model, last)):
                return False
        return True

    def evaluate(self, data: Stage, state: SearchState) -> None:
        """Fill the state with the outcome of every candidate on every fold."""
        state.expected = len(self.models) * len(data.folds)
        if state.cluster is not None:
            spread(self, data, state)
            return
        with warnings.catch_warnings():  # scikit-learn's checks change the filters, on any thread
            if not self._is_pipeline:
                self._on_stage(self._paths(range(len(self.models))), data, state)
                return
            for numbers in _grouped(range(len(self.models)), self._earlier_setting):
                steps, paths = self.models[numbers[0]].steps[:-1], self._paths(numbers)
                for fold in data.folds:
                    started = time.perf_counter()
                    try:
                        stage = data.through(steps, self._last_name, fold)
                    except Exception:
                        state.record_failure(numbers, fold, time.perf_counter() - started)
                    else:
                        self._on_stage(paths, stage, state)

    def kin(self) -> list[list[list[int]]]:
        """The candidates' numbers by path, and the paths by what they can share."""
        earlier = self._earlier_setting if self._is_pipeline else lambda number: None
        return [
            [path.numbers for path in family]
            for numbers in _grouped(range(len(self.models)), earlier)
            for family in _grouped(self._paths(numbers), lambda path: _family(path.models[0]))
        ]

    def _last(self, model: BaseEstimator) -> BaseEstimator:
        return model.steps[-1][1] if self._is_pipeline else model

    def _earlier_setting(self, number: int) -> Hashable:
        return _key(self.settings[number], lambda name: name.partition("__")[0] != self._last_name)

    def _paths(self, numbers: Iterable[int]) -> list[Path]:
        prefix = f"{self._last_name}__" if self._is_pipeline else ""
        models = [self._last(model) for model in self.models]

        def all_else(number: int) -> Hashable:
            names = tuple(prefix + name for name in _swept(models[number]))
            rest = _key(self.settings[number], lambda name: name not in names)
            return (names, rest) if names else number

        groups = _grouped(numbers, all_else)
        for group in groups:
            if len(group) > 1:
                group.sort(key=lambda number: getattr(models[number], _swept(models[number])[0]))
        return [Path(group, [models[number] for number in group]) for group in groups]

    def _on_stage(self, paths: list[Path], stage: Stage, state: SearchState) -> None:
        sees_rows = state.scorers.sees_model or not stage.fit_params.keys() <= {"sample_weight"}
        for family in _grouped(paths, lambda path: None if sees_rows else _family(path.models[0])):
            tasks = [(path, fold) for path in family for fold in stage.folds]
            shared = None
            try:
                if not sees_rows and _family(family[0].models[0]) is not None:
                    shared, tasks = _share_kernels(family, stage, state)
                elif not sees_rows:
                    neighbor_paths.follow(family, stage, state)
                    ridge_paths.follow(family, stage, state)
            except ValueError:  # real fits will meet it again, and tell whose fault it is
                pass
            tasks = [(own, fold) for path, fold in tasks for own in _for_real_fits(path)]
            refit_all(state.unfinished(tasks), stage, self._last_name, state, shared)


def configured(estimator: BaseEstimator, setting: dict[str, Any]) -> BaseEstimator:
    return clone(estimator).set_params(**clone(setting, safe=False))


def _swept(model: BaseEstimator) -> tuple[str, ...]:
    """The parameters in which the candidates of one path differ. The first gives their order."""
    if may_start_warm(model) and isinstance(model.C, Real) and 0 < float(model.C) < 1e300:
        return ("C",)
    if ridge_paths.suits(model):
        return ("alpha",)
    return ("n_neighbors", "weights") if neighbor_paths.suits(model) else ()


def _for_real_fits(path: Path) -> list[Path]:
    return [path] if may_start_warm(path.models[0]) else path.singly()


def _family(model: BaseEstimator) -> Hashable:
    """Equal for support vector machines that can share kernel values, and None for all else."""
    if not isinstance(model, SupportVectorMachine) or wants_landmarks(model):
        return None
    if model.device != "cpu":  # the shared values are the host's
        return None
    try:
        return SharedKernels.family(model), model.cache_size
    except (ValueError, IndexError):
        return None


def _share_kernels(
    paths: list[Path], stage: Stage, state: SearchState
) -> tuple[SharedKernels | None, list[Task]]:
    """Run what the pairwise route can. Returns the rest, with a table for them if there is one."""
    first = clone(paths[0].models[0])
    shared = SharedKernels(first, stage, state.threads)
    plain = [is_plain_svc(path) for path in paths]
    search = PairwiseSearch(stage, shared, state) if any(plain) else None
    batches: list[Batch] = []
    tasks: list[Task] = []
    for path, is_plain in zip(paths, plain, strict=True):
        left_over = stage.folds
        if search and is_plain:
            with contextlib.suppress(ValueError):
                own, left_over = search.plan(path)
                batches += own
        tasks += [(path, fold) for fold in left_over]

    # Estimators treat the linear kernel specially, which a table would hide from them.
    is_linear = any(isinstance(path.models[0]._checked_kernel(), Linear) for path in paths)
    if not is_linear:
        shared.tabulate(
            sum(len(path.models) for path in paths) * len(stage.folds),
            len(batches) if search and search.has_small_pairs and not tasks else 0,
            max(len(fold.train) for fold in stage.folds) <= SMALL_PROBLEM,
            search.codes if search else None,
        )
    if search is not None and batches:
        search.run(batches)
    return shared if shared.is_tabulated else None, tasks


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _key(setting: dict[str, Any], matters: Callable[[str], bool]) -> Hashable:
    """Numbers and text are compared by value, and anything else by identity."""
    return frozenset(
        (name, type(value), value if isinstance(value, Real | str) else id(value))
        for name, value in setting.items()
        if matters(name)
    )
