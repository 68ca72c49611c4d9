"""The route for one-vs-one `SVC`: no estimator is fitted, and no model is built.

Each pair of classes is solved for all folds and all values of C on one block of kernel values.
Then one pass over each fold's test rows gives the output of all its models.
"""

import time
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin.kernels.base import Kernel
from widemargin.kernels.evaluator import row_count
from widemargin.kernels.expansion import Expansion
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.standard import CentredLinear, Linear
from widemargin.kernels.validity import is_semidefinite_on
from widemargin.models import voting
from widemargin.models.svc import SVC
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import check_labels
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, spans
from widemargin.search.folds import Fold, Stage, take
from widemargin.search.ledger import Ledger, Outcome, OutOfTimeError, Path
from widemargin.search.scoring import Answers
from widemargin.search.sharing import SharedKernels
from widemargin.solvers.kernel.paths import solve_paths
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import SMALL_PROBLEM, Stop

# Any other parameter must have its default.
_UNDERSTOOD = {
    *("C", "kernel", "gamma", "degree", "coef0", "class_weight", "tol", "precision", "shrinking"),
    *("break_ties", "decision_function_shape"),
    *("cache_size", "n_jobs", "verbose", "random_state", "warm_start"),
}
_COEF_BYTES = 1 << 28  # held for one batch of folds


class Batch(NamedTuple):
    """A path on folds that have the same kernel. `weights` is (folds, rows)."""

    path: Path
    kernel: Kernel
    folds: list[Fold]
    weights: np.ndarray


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

    def __init__(self, stage: Stage, shared: SharedKernels, ledger: Ledger) -> None:
        self.stage, self.shared, self.ledger = stage, shared, ledger
        labels = check_labels(stage.y, row_count(shared.X), None, None)
        self.classes, self.codes = labels.classes, labels.codes
        self.pairs = voting.class_pairs(len(self.classes))
        self._y = self.classes[self.codes]

    def plan(self, path: Path) -> tuple[list[Batch], list[Fold]]:
        """The batches, and the folds left over, which lack a class. Raises if a fit would."""
        model, X, count = path.models[0], self.shared.X, len(self.codes)
        kernel = model._checked_kernel()
        clone(model).set_params(kernel="linear", class_weight=None, verbose=False).fit(
            [[0.0], [1.0]], [0, 1]
        )  # the estimator's own checks on its parameters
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
            if not is_semidefinite_on(KernelMatrix(own, X), folds[0].train, centred=True):
                return [], list(self.stage.folds)
            if isinstance(own, Linear) and (centre := CentredLinear.centre(X)) is not None:
                own = CentredLinear(centre)
            batches += [
                Batch(path, own, folds[part], np.array(all_weights[part]))
                for part in spans(len(folds), most)
            ]
        return batches, left_over

    def run(self, batch: Batch, budget: int) -> None:
        started = time.perf_counter()
        kernel, X = batch.kernel, self.shared.X
        if not isinstance(kernel, CentredLinear):
            kernel, X = self.shared.view(kernel)
        coef, intercepts, dtype = self._solve(batch, KernelMatrix(kernel, X), budget)
        fit_time = (time.perf_counter() - started) / len(batch.folds) / len(batch.path.numbers)

        def score(place: int) -> None:
            self._score(batch, place, kernel, X, coef[place], intercepts[place], dtype, fit_time)

        threads = 1 if kernel.takes_objects else self.ledger.threads
        parallel_map(score, range(len(batch.folds)), threads)

    def _weights(self, model: Any, fold: Fold) -> np.ndarray | None:
        """Each row's weight in the fold, or None if some class has none."""
        train, sample_weight = fold.train, self.shared.sample_weight[fold.train]
        if model.class_weight is not None:
            labels = check_labels(self._y[train], len(train), sample_weight, model.class_weight)
            sample_weight = labels.weights
        weights = np.bincount(train, sample_weight, len(self.codes))
        used = weights[weights > 0]
        is_whole = np.bincount(self.codes, weights, len(self.classes)).all()
        return weights if is_whole and 1e-50 < used.min() <= used.max() < 1e50 else None

    def _solve(
        self, batch: Batch, matrix: KernelMatrix, budget: int
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """Coefficients as (folds, Cs, classes - 1, rows), intercepts, and their precision."""
        model, ledger, pairs = batch.path.models[0], self.ledger, self.pairs
        Cs = np.array([each.C for each in batch.path.models], np.float64)
        used = batch.weights.any(axis=0)
        members = [np.flatnonzero(used & (self.codes == c)) for c in range(len(self.classes))]
        is_small = np.count_nonzero(batch.weights, axis=1).max() <= SMALL_PROBLEM
        threads = 1 if matrix.kernel.takes_objects else ledger.threads
        effort = Effort(
            tol=float(model.tol),
            finish=bool(is_small and model.precision != "float32"),
            precision=model.precision,
            shrinking=bool(model.shrinking),
            cache_bytes=budget // min(threads, len(pairs)),
            threads=threads,
            monitor=Monitor(ledger.monitor.deadline),
        )
        coef = np.zeros((len(batch.folds), len(Cs), len(self.classes) - 1, len(self.codes)))
        intercepts = np.zeros((len(batch.folds), len(Cs), len(pairs)))

        def solve(pair: int) -> Any:
            first, second = pairs[pair]
            rows, split = np.concatenate([members[first], members[second]]), len(members[first])
            signs = np.where(np.arange(len(rows)) < split, 1.0, -1.0)
            paths = solve_paths(matrix, rows, signs, batch.weights[:, rows], Cs, effort)
            coef[:, :, second - 1, rows[:split]] = paths.coef[..., :split]
            coef[:, :, first, rows[split:]] = paths.coef[..., split:]
            intercepts[..., pair] = paths.intercepts
            ledger.advance(paths.intercepts.size / len(pairs))
            return paths.precise, paths.unfinished

        sizes = np.array([len(rows) for rows in members])[pairs].sum(axis=1)
        results = parallel_map(solve, np.argsort(-sizes, kind="stable").tolist(), threads)
        unfinished = [solution for _, some in results for solution in some]
        if any(solution.stop is Stop.TIME_LIMIT for solution in unfinished):
            raise OutOfTimeError
        if unfinished:
            warn_if_stopped(model, [each.stop for each in unfinished], unfinished[0].certificate)
        return coef, intercepts, np.float64 if any(p for p, _ in results) else np.float32

    def _score(
        self,
        batch: Batch,
        place: int,
        kernel: Kernel,
        X: Any,
        coef: np.ndarray,
        intercepts: np.ndarray,
        dtype: Any,
        fit_time: float,
    ) -> None:
        started, fold, stage = time.perf_counter(), batch.folds[place], self.stage
        coef = coef.reshape(-1, len(self.codes))
        support = np.flatnonzero((coef != 0).any(axis=0))
        support = support[np.argsort(self.codes[support], kind="stable")]
        expansion = Expansion(
            kernel,
            support if isinstance(kernel, Precomputed) else take_rows(X, support),
            coef[:, support].T,
            np.bincount(self.codes[support], minlength=len(self.classes)).tolist(),
            dtype,
        )
        scores: list[list[Any]] = [[] for _ in batch.path.numbers]
        ends = []
        for rows in fold.judged:
            output = expansion.evaluate(
                take_rows(X, rows),
                lambda sums: self._output(batch.path.models[0], sums, intercepts),
                self.ledger.threads,
            )
            truth, weights = take(stage.y, rows), take(stage.score_weight, rows)
            for own, columns in zip(scores, output.transpose(1, 0, 2), strict=True):
                labels = self.classes[columns[:, 0].astype(np.intp)]
                decision = columns[:, 1] if len(self.classes) == 2 else columns[:, 1:]
                answers = Answers(self.classes, labels, decision)
                own.append(self.ledger.judge(answers, rows, truth, weights))
            ends.append(time.perf_counter())
        score_time = (ends[0] - started) / len(scores)
        for number, own in zip(batch.path.numbers, scores, strict=True):
            self.ledger.outcomes[number, fold.number] = Outcome(own, fit_time, score_time)

    def _output(self, model: Any, sums: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """For each query and each C, the predicted class and then the decision function."""
        count, queries = sums.shape[:2]
        first, second = self.pairs.T
        sums = sums.reshape(count, queries, len(intercepts), count - 1)
        scores = (sums[first, :, :, second - 1] + sums[second, :, :, first]).transpose(1, 2, 0)
        scores = (scores + intercepts).reshape(-1, len(first))
        if count == 2:
            decision = -scores
            winners = decision[:, 0] > 0 if model.break_ties else decision[:, 0] >= 0
        else:
            by_class = voting.pair_scores_to_class_scores(scores, count)
            decision = scores if model.decision_function_shape == "ovo" else by_class
            winners = (
                by_class.argmax(1) if model.break_ties else voting.libsvm_winners(scores, count)
            )
        return np.column_stack([winners, decision]).reshape(queries, len(intercepts), -1)
