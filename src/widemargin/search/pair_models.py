"""The one-vs-one models of some folds and values of C, as coefficients alone.

Each pair of classes is solved for all folds and all values of C on one block of kernel values.
Then one pass over each fold's test rows gives the output of all its models. Where labels are all
that a scorer wants, the pass skips the rows that won all of their own class's pairs: no other class
can have as many votes, and the solver's gradient has already told of those wins.
"""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.expansion import Expansion
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models import voting
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import Labels
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.search.folds import Fold, Stage, take
from widemargin.search.scoring import Answers
from widemargin.search.state import Outcome, OutOfTimeError, Path, SearchState
from widemargin.solvers.kernel.paths import solve_paths
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import SMALL_PROBLEM, Solution, Stop


class Batch(NamedTuple):
    """A path on folds that have the same kernel. `weights` is (folds, rows)."""

    path: Path
    kernel: Kernel
    folds: list[Fold]
    weights: np.ndarray


class PairModels:
    """A batch's models. Any threads may solve its pairs, each within `budget` bytes."""

    def __init__(
        self, batch: Batch, matrix: KernelMatrix, labels: Labels, state: SearchState, budget: int
    ) -> None:
        self._batch, self._matrix, self._state = batch, matrix, state
        self._model, self._classes, self._codes = batch.path.models[0], labels.classes, labels.codes
        self._pairs = voting.class_pairs(count := len(self._classes))
        self._Cs = np.array([each.C for each in batch.path.models], np.float64)
        used = batch.weights.any(axis=0)
        self._members = [np.flatnonzero(used & (self._codes == code)) for code in range(count)]
        is_small = np.count_nonzero(batch.weights, axis=1).max() <= SMALL_PROBLEM
        self._effort = Effort(
            tol=float(self._model.tol),
            finish=bool(is_small and self._model.precision != "float32"),
            precision=self._model.precision,
            shrinking=bool(self._model.shrinking),
            cache_bytes=budget,
            threads=1 if matrix.kernel.takes_objects else state.threads,
            monitor=Monitor(state.monitor.deadline),
        )
        self._coef = np.zeros((len(batch.folds), len(self._Cs), count - 1, len(self._codes)))
        self._intercepts = np.zeros((len(batch.folds), len(self._Cs), len(self._pairs)))
        self._cleared = np.tile(used, (len(batch.folds), 1))
        self._dtype: DTypeLike = np.float32
        self._unfinished: dict[int, list[Solution]] = {}
        self._lock = threading.Lock()
        self._started = time.perf_counter()

    def solve(self, pair: int) -> bool:
        """True for the call that leaves no pair unsolved."""
        first, second = self._pairs[pair]
        rows = np.concatenate([self._members[first], self._members[second]])
        split, weights = len(self._members[first]), self._batch.weights[:, rows]
        signs = np.where(np.arange(len(rows)) < split, 1.0, -1.0)
        paths = solve_paths(self._matrix, rows, signs, weights, self._Cs, self._effort)
        if any(solution.stop is Stop.TIME_LIMIT for solution in paths.unfinished):
            raise OutOfTimeError
        self._coef[:, :, second - 1, rows[:split]] = paths.coef[..., :split]
        self._coef[:, :, first, rows[split:]] = paths.coef[..., split:]
        self._intercepts[..., pair] = paths.intercepts
        self._state.advance(paths.intercepts.size / len(self._pairs))
        with self._lock:
            self._cleared[:, rows] &= paths.cleared
            self._dtype = np.float64 if paths.precise else self._dtype
            self._unfinished[pair] = paths.unfinished
            return len(self._unfinished) == len(self._pairs)

    def score(self, stage: Stage) -> None:
        """Enter every model's outcome in the state."""
        if unfinished := [s for _, some in sorted(self._unfinished.items()) for s in some]:
            stops = [each.stop for each in unfinished]
            warn_if_stopped(self._model, stops, unfinished[0].certificate)
        folds = len(self._batch.folds)
        fit_time = (time.perf_counter() - self._started) / folds / len(self._Cs)
        parallel_map(lambda f: self._score(stage, f, fit_time), range(folds), self._effort.threads)

    def _score(self, stage: Stage, place: int, fit_time: float) -> None:
        started, fold, state = time.perf_counter(), self._batch.folds[place], self._state
        expansion = functools.cache(lambda: self._expansion(place))
        scores: list[list[Any]] = [[] for _ in self._Cs]
        ends = []
        for rows in fold.scored:
            truth, weights = take(stage.y, rows), take(stage.score_weight, rows)
            for own, answers in zip(scores, self._answers(place, rows, expansion), strict=True):
                own.append(state.scorers(answers, rows, truth, weights))
            ends.append(time.perf_counter())
        score_time = (ends[0] - started) / len(scores)
        for number, own in zip(self._batch.path.numbers, scores, strict=True):
            state.outcomes[number, fold.number] = Outcome(own, fit_time, score_time)

    def _answers(
        self, place: int, rows: np.ndarray, expansion: Callable[[], Expansion]
    ) -> list[Answers]:
        """For each C."""
        classes, sees_scores = self._classes, self._state.scorers.sees_scores
        asked = ~self._cleared[place, rows] | sees_scores
        winners = np.tile(self._codes[rows], (len(self._Cs), 1))
        decisions: Any = [None] * len(self._Cs)
        if asked.any():
            output = expansion().evaluate(
                take_rows(self._matrix.X, rows[asked]),
                lambda sums: self._output(sums, self._intercepts[place]),
                self._state.threads,
            )
            winners[:, asked] = output[..., 0].T
            if sees_scores:
                decisions = (output[..., 1] if len(classes) == 2 else output[..., 1:]).swapaxes(
                    0, 1
                )
        return [Answers(classes, classes[w], d) for w, d in zip(winners, decisions, strict=True)]

    def _expansion(self, place: int) -> Expansion:
        kernel, codes = self._matrix.kernel, self._codes
        coef = self._coef[place].reshape(-1, len(codes))
        support = np.flatnonzero((coef != 0).any(axis=0))
        support = support[np.argsort(codes[support], kind="stable")]
        return Expansion(
            kernel,
            support if isinstance(kernel, Precomputed) else take_rows(self._matrix.X, support),
            coef[:, support].T,
            np.bincount(codes[support], minlength=len(self._classes)).tolist(),
            self._dtype,
        )

    def _output(self, sums: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """For each query and each C, the predicted class and then the decision function."""
        model, (count, queries) = self._model, sums.shape[:2]
        first, second = self._pairs.T
        sums = sums.reshape(count, queries, len(intercepts), count - 1)
        scores = (sums[first, :, :, second - 1] + sums[second, :, :, first]).transpose(1, 2, 0)
        scores = (scores + intercepts).reshape(-1, len(first))
        if count == 2:
            decision = -scores
            winners = decision[:, 0] > 0 if model.break_ties else decision[:, 0] >= 0
        elif not (model.break_ties or self._state.scorers.sees_scores):
            decision, winners = scores[:, :0], voting.libsvm_winners(scores, count)
        else:
            by_class = voting.pair_scores_to_class_scores(scores, count)
            decision = scores if model.decision_function_shape == "ovo" else by_class
            winners = (
                by_class.argmax(1) if model.break_ties else voting.libsvm_winners(scores, count)
            )
        return np.column_stack([winners, decision]).reshape(queries, len(intercepts), -1)
