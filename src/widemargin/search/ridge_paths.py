"""The route for kernel ridge: all folds and values of alpha are solved together, with no model."""

import itertools
import time
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.gram.ridge import KernelRidge, KernelRidgeClassifier, Targets
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas
from widemargin.runtime.types import Matrix
from widemargin.search.folds import Fold, Stage, take
from widemargin.search.scoring import Answers, Estimates
from widemargin.search.state import Path, SearchState
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.gram.paths import FoldProblem, solve_paths
from widemargin.solvers.gram.ridge import Effort

_FEWEST_FITS = 3  # that repay a solve on all the rows


class _Posed(NamedTuple):
    """One fold, with a model that has checked its rows and knows its classes."""

    fold: Fold
    model: KernelRidge | KernelRidgeClassifier
    kernel: Kernel
    targets: Targets

    @classmethod
    def of(cls, model: Any, X: Matrix, stage: Stage, fold: Fold, threads: int) -> "_Posed":
        model, parts = clone(model), (take(X, fold.train), take(stage.y, fold.train))
        kernel, rows = model._kernel_and_rows(*parts, **stage.params_for(fold.train))
        targets = model._targets(rows)
        return cls(fold, model, kernel.resolved(rows.X, targets.sample_weight, threads), targets)

    def problem(self, count: int) -> FoldProblem:
        values = np.zeros((len(self.targets.values), count))
        values[:, self.fold.train] = self.targets.values
        return FoldProblem(values, np.bincount(self.fold.train, self.targets.weights, count))

    def known(self, scores: np.ndarray) -> BaseEstimator:
        """From the (outputs, rows) scores of some rows."""
        scores, absent = self.model._all_outputs(scores, np.zeros(len(scores)))
        scores = scores[0] if self.targets.is_flat else scores.T + absent
        if isinstance(self.model, KernelRidge):
            return Estimates(scores)
        return Answers(self.model.classes_, self.model._winners(scores), scores)


def suits(model: Any) -> bool:
    return (
        type(model) in (KernelRidge, KernelRidgeClassifier)
        and isinstance(model.kernel, str | Kernel)
        and isinstance(model.alpha, Real)
        and 1e-50 < float(model.alpha) < 1e50
        and (model.n_landmarks, model.max_time, model.device) == (None, None, "cpu")
    )


def follow(paths: list[Path], stage: Stage, state: SearchState) -> None:
    """Enter the outcomes of the fits that are quicker together. Raises if a fit would."""
    paths = [path for path in paths if suits(path.models[0])]
    abreast = min(state.threads, len(paths))
    with single_threaded_blas():
        parallel_map(lambda path: _follow(path, stage, state, abreast), paths, state.threads)


def _follow(path: Path, stage: Stage, state: SearchState, abreast: int) -> None:
    first = clone(path.models[0])
    first._check_parameters()
    kernel, rows = first._kernel_and_rows(stage.X, stage.y)
    if kernel.definiteness is not Definiteness.POSITIVE:
        return
    every = [_Posed.of(first, rows.X, stage, fold, state.threads) for fold in stage.folds]
    count, alphas = row_count(rows.X), np.array([each.alpha for each in path.models], np.float64)
    monitor = Monitor(state.monitor.deadline)
    effort = Effort(first.tol, "float64", first._memory() / abreast, monitor)
    for kernel, group in itertools.groupby(every, lambda each: each.kernel):
        if len(posed := list(group)) * len(alphas) < _FEWEST_FITS:
            continue
        started, problems = time.perf_counter(), [each.problem(count) for each in posed]
        gram = GramOperator(KernelMatrix(kernel, rows.X), np.ones(count), False, state.threads)
        solved = solve_paths(gram, problems, alphas, bool(first.fit_intercept), effort)
        seconds = (time.perf_counter() - started) / len(posed) / len(alphas)
        for (place, step), scores in solved.items():
            fold = posed[place].fold
            known = [posed[place].known(scores[:, part]) for part in fold.scored]
            state.record(path.numbers[step], stage, fold, known, seconds)
        state.advance(len(solved))
