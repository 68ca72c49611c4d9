"""Calibrating a kernel classifier that has just been fitted, on out-of-fold scores."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.calibration import Calibration, Sigmoids, Softmax
from widemargin.models.svm.fits import Fit, Pairs, Reduce
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.folds import near_rows
from widemargin.solvers.kernel import held_out
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import Stop


class Calibrator(NamedTuple):
    """The training set, and its `fit` with scores. Each method also gives the folds' stops."""

    matrix: KernelMatrix
    codes: np.ndarray
    present: np.ndarray
    costs: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    fit: Fit
    effort: Effort

    def pairs(self, reduce: Reduce, nu: float | None = None) -> tuple[Calibration, set[Stop]]:
        """With `nu`, folds use the C that gives the same model, so that none is infeasible."""
        pairs = Pairs(self.codes, len(self.present), self.costs)
        sigmoids = Sigmoids.unfitted(self.present)

        def calibrate(pair: int, effort: Effort) -> set[Stop]:
            lines, rows = pairs.places(pair)
            signs, costs = pairs.signs(pair, rows), self.costs[rows]
            if nu is not None:
                costs = costs * np.abs(self.fit.coef[lines, rows]).sum() / (nu * costs.sum())
            found = self._held_out(reduce, pair, lines, rows, signs, costs, effort)
            sigmoids.fit_pair(pair, found.scores, signs > 0, self.weights[rows])
            return found.stops

        return sigmoids, self._each(calibrate, pairs.posed)

    def rests(self, reduce: Reduce) -> tuple[Calibration, set[Stop]]:
        rows, labels = np.flatnonzero(self.costs), np.flatnonzero(self.present).tolist()
        scores = np.empty((len(rows), len(labels)))

        def score(label: int, effort: Effort) -> set[Stop]:
            signs = np.where(self.codes[rows] == label, 1.0, -1.0)
            found = self._held_out(reduce, label, label, rows, signs, self.costs[rows], effort)
            scores[:, labels.index(label)] = found.scores
            return found.stops

        stops = self._each(score, labels)
        codes = np.searchsorted(labels, self.codes[rows])
        return Softmax.fitted(scores, codes, self.weights[rows], self.present), stops

    def jointly(self, has_intercept: bool) -> tuple[Calibration, set[Stop]]:
        rows, labels = np.flatnonzero(self.costs), np.flatnonzero(self.present)
        codes = np.searchsorted(labels, self.codes[rows])
        coef, scores = (
            np.column_stack([each[0, rows], -each[0, rows]]) / 2
            if len(self.present) == 2
            else each[np.ix_(labels, rows)].T
            for each in (self.fit.coef, self.fit.scores)
        )
        is_own = codes[:, None] == np.arange(len(labels))
        margins = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
        near = near_rows(margins, np.count_nonzero(coef, axis=1) > 0, codes)
        scores[near], stops = held_out.joint_scores(
            self.matrix, rows[near], codes[near], self.costs[rows[near]], float(has_intercept),
            coef[near], scores[near], self.folds[rows[near]], self._share(1),
        )  # fmt: skip
        if len(self.present) > 2:
            return Softmax.fitted(scores, codes, self.weights[rows], self.present), stops
        sigmoids = Sigmoids.unfitted(self.present)
        sigmoids.fit_pair(0, scores[:, 0] - scores[:, 1], codes == 0, self.weights[rows])
        return sigmoids, stops

    def _held_out(
        self,
        reduce: Reduce,
        output: int,
        lines: np.ndarray | int,
        rows: np.ndarray,
        signs: np.ndarray,
        costs: np.ndarray,
        effort: Effort,
    ) -> held_out.HeldOut:
        coef, scores = self.fit.coef[lines, rows], self.fit.scores[lines, rows]
        near = near_rows(signs * scores, coef != 0, (signs > 0).astype(np.intp))
        program = reduce(self.matrix, rows[near], signs[near], costs[near], None).program
        intercept, folds = self.fit.intercepts[output], self.folds[rows[near]]
        scores[near], stops = held_out.binary_scores(
            program, coef[near], intercept, scores[near], folds, effort
        )
        return held_out.HeldOut(scores, stops)

    def _each(self, task: Callable[[int, Effort], set[Stop]], outputs: list[int]) -> set[Stop]:
        effort = self._share(min(self.effort.threads, len(outputs)))

        def run(place: int) -> set[Stop]:
            self.effort.monitor.tick(place / len(outputs), "probabilities")
            return task(outputs[place], effort)

        return set().union(*parallel_map(run, range(len(outputs)), self.effort.threads))

    def _share(self, abreast: int) -> Effort:
        effort = self.effort
        monitor = Monitor(effort.monitor.deadline)
        return dataclasses.replace(
            effort, cache_bytes=effort.cache_bytes // abreast, monitor=monitor
        )
