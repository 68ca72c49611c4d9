"""The route for one-vs-one `SVC`: no estimator is fitted, and no model is built.

This file says which candidates take it, and shares out the work of `pair_models.py`.
"""

import threading
from numbers import Real

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.standard import CentredLinear, Linear
from widemargin.kernels.validity import is_semidefinite_on
from widemargin.models import voting
from widemargin.models.svm.svc import SVC
from widemargin.protocol.inputs import check_labels
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.search.folds import Fold, Stage
from widemargin.search.pair_models import Batch, PairModels
from widemargin.search.sharing import SharedKernels
from widemargin.search.state import Path, SearchState
from widemargin.solvers.kernel.stored import MOST_ROWS

# Any other parameter must have its default.
_UNDERSTOOD = {
    *("C", "kernel", "gamma", "degree", "coef0", "class_weight", "tol", "precision", "shrinking"),
    *("break_ties", "decision_function_shape"),
    *("cache_size", "n_jobs", "verbose", "random_state", "warm_start"),
}
_COEF_BYTES = 1 << 28  # held for one batch of folds


def is_plain_svc(path: Path) -> bool:
    model = path.models[0]
    if type(model) is not SVC:
        return False
    defaults, given = SVC().get_params(deep=False), model.get_params(deep=False)
    return all(given[name] == defaults[name] for name in given.keys() - _UNDERSTOOD) and all(
        isinstance(each.C, Real) and 1e-50 < float(each.C) < 1e50 for each in path.models
    )


class PairwiseSearch:
    """Raises what a fit would, if the labels are not those of a classifier."""

    def __init__(self, stage: Stage, shared: SharedKernels, state: SearchState) -> None:
        self.stage, self.shared, self.state = stage, shared, state
        self._labels = labels = check_labels(stage.y, row_count(shared.X), None, None)
        self.classes, self.codes = labels.classes, labels.codes
        sizes = np.bincount(self.codes)[voting.class_pairs(len(self.classes))].sum(axis=1)
        self._largest_first = np.argsort(-sizes, kind="stable").tolist()
        self.has_small_pairs = sizes.max() <= MOST_ROWS
        self._y = self.classes[self.codes]

    def plan(self, path: Path) -> tuple[list[Batch], list[Fold]]:
        """The batches, and the folds left over, which lack a class. Raises if a fit would."""
        model, X, count = path.models[0], self.shared.X, len(self.codes)
        kernel = model._checked_kernel()
        by_kernel: list[tuple[Kernel, list[Fold], list[np.ndarray]]] = []
        left_over = []
        for fold in self.stage.folds:
            weights = self._weights(model, fold)
            if weights is None:
                left_over.append(fold)
                continue
            own = self.shared.resolved(kernel, fold)
            if not by_kernel or not (own is kernel or own == by_kernel[-1][0]):
                by_kernel.append((own, [], []))
            by_kernel[-1][1].append(fold)
            by_kernel[-1][2].append(weights)

        batches = []
        room = min(_COEF_BYTES, self.shared.budget)
        most = max(1, room // (8 * count * len(path.models) * len(self.classes)))
        for own, folds, all_weights in by_kernel:
            used = np.flatnonzero(np.any(all_weights, axis=0))  # one block will hold them all
            if not is_semidefinite_on(KernelMatrix(own, X), used, centred=True):
                return [], list(self.stage.folds)
            if isinstance(own, Linear) and (centre := CentredLinear.centre(X)) is not None:
                own = CentredLinear(centre)
            batches += [
                Batch(path, own, folds[part], np.array(all_weights[part]))
                for part in spans(len(folds), most)
            ]
        return batches, left_over

    def run(self, batches: list[Batch]) -> None:
        """No thread waits for a batch to end: the one that solves its last pair scores it."""
        views = [self._view(batch.kernel) for batch in batches]
        tasks = [(number, pair) for number in range(len(batches)) for pair in self._largest_first]
        threads = 1 if any(kernel.takes_objects for kernel, _ in views) else self.state.threads
        budget = self.shared.budget // min(threads, len(tasks))
        under_way: dict[int, PairModels] = {}
        lock = threading.Lock()

        def solve(task: tuple[int, int]) -> None:
            number, pair = task
            with lock:
                if number not in under_way:
                    batch, matrix = batches[number], KernelMatrix(*views[number])
                    under_way[number] = PairModels(batch, matrix, self._labels, self.state, budget)
            if under_way[number].solve(pair):
                under_way.pop(number).score(self.stage)

        with single_threaded_blas():
            parallel_map(solve, tasks, threads)

    def _view(self, kernel: Kernel) -> tuple[Kernel, Matrix]:
        if isinstance(kernel, CentredLinear):
            return kernel, self.shared.X
        return self.shared.view(kernel)

    def _weights(self, model: SVC, fold: Fold) -> np.ndarray | None:
        """Each row's weight in the fold, or None if some class has none."""
        train, sample_weight = fold.train, self.shared.sample_weight[fold.train]
        if model.class_weight is not None:
            labels = check_labels(self._y[train], len(train), sample_weight, model.class_weight)
            sample_weight = labels.weights
        weights = np.bincount(train, sample_weight, len(self.codes))
        used = weights[weights > 0]
        is_whole = np.bincount(self.codes, weights, len(self.classes)).all()
        return weights if is_whole and 1e-50 < used.min() <= used.max() < 1e50 else None
