"""The members that a blend may take: each fitted on the same folds, within the time limit.

Preprocessing uses no labels, so it is fitted once, and members that have the same share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from widemargin.decision.tables import cost_table
from widemargin.inference.anatomy import transformed
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.cross_fitting import FitsFolds, Folded
from widemargin.protocol.inputs import check_labels
from widemargin.protocol.types import ClassWeight
from widemargin.runtime.cluster import as_finished
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.runtime.progress import Monitor, clock
from widemargin.runtime.threads import checkpoint, parallel_map
from widemargin.runtime.types import Matrix
from widemargin.search.cross_fit import fit_folds, fit_whole, probabilities_over
from widemargin.solvers.blending import greedy_weights
from widemargin.train import compiling
from widemargin.train.blending.selection import Criterion
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, FAMILIES
from widemargin.train.plans.candidates import Candidate, Steps, with_probabilities
from widemargin.train.plans.splitter import Split
from widemargin.train.request import Parameters
from widemargin.train.tuning.cross_validation import Objective

_PASSING = ("n_jobs", "verbose", "max_time")
_SHARE = 0.7  # of the free time, which one member may take
_SCORING = 0.1  # of the time in the folds: what it takes to score them at the end
_LAST_FIT = 1.5  # times the folds' seconds for each row that they learned from
_ENOUGH = 0.2  # of the last member's seconds; with less, a new one would only overrun


class Setting(NamedTuple):
    """A candidate with the values of its `parameters`. `name` is how a summary calls it."""

    name: str
    candidate: Candidate
    parameters: Parameters
    log_target: bool = False


@dataclass(frozen=True, eq=False)
class Member:
    """`models` has one for each fold, and `evidence` their held-out predictions, in a row."""

    setting: Setting
    steps: Steps
    scaler: TargetScaler | None
    models: list[BaseEstimator]
    evidence: np.ndarray
    loss: float
    seconds: float

    @property
    def family(self) -> str:
        return self.setting.candidate.family

    def pipeline(self, model: BaseEstimator) -> Pipeline:
        return Pipeline(
            [*self.steps, ("model", self.scaler.around(model) if self.scaler else model)]
        )


class Library:
    """`weights` are those of the members so far. `unit` is that of a regression's losses."""

    def __init__(
        self, examples: Examples, split: Split, objective: Objective, class_weight: ClassWeight
    ) -> None:
        self.examples, self.objective, self._class_weight = examples, objective, class_weight
        self.sample, self.split = examples.take(split.rows), split
        self.members: list[Member] = []
        self.weights, self.limit_reached = np.zeros(0), False
        has_unit = examples.task != CLASSIFY and objective.metric != "rmsle"
        self.unit = float(np.abs(examples.y).max()) or 1.0 if has_unit else 1.0
        self._classes = np.unique(examples.y)
        self.n_classes = len(self._classes) if examples.task == CLASSIFY else 0
        self._encoded: dict[str, tuple[Steps, Matrix]] = {}
        self.criterion = self._criterion()

    @property
    def held_rows(self) -> np.ndarray:
        """Within the sample, one fold after another."""
        return np.concatenate([fold.scored[0] for fold in self.split.folds])

    def add(self, *settings: Setting) -> list[Member]:
        """The new members. A setting that the time or the data does not allow gives none."""
        before = len(self.members)
        is_spread = self.objective.resources.scheduler is not None and before
        for group in [settings] if is_spread else [[each] for each in settings]:
            for each in group:
                self.features(each.candidate)
                compiling.before_fitting(each.candidate.family, self.n_classes)
            with muted():  # the last fits give any that matter
                self.members += filter(None, parallel_map(self._cross_fit, group, len(group)))
            if self.members:
                self.weights = greedy_weights([m.evidence for m in self.members], self.criterion)
        return self.members[before:]

    def features(self, candidate: Candidate) -> tuple[Steps, Matrix]:
        """The candidate's fitted preprocessing, and what that makes of the sample."""
        key = repr([(type(step), step.get_params()) for _, step in candidate.preprocessing])
        if key not in self._encoded:
            [(name, step)] = candidate.preprocessing
            encoder = clone(step).fit(self.examples.X)
            self._encoded[key] = ((name, encoder),), encoder.transform(self.sample.X)
        return self._encoded[key]

    def finish(self, member: Member) -> Pipeline:
        """The member, fitted on all the rows."""
        examples, rows, resources = self.examples, self.split.rows, self.objective.resources
        X = transformed([step for _, step in member.steps], examples.X)
        y = member.scaler.scaled(examples.y) if member.scaler else examples.y
        folds = [(rows[fold.train], rows[fold.scored[0]]) for fold in self.split.folds]
        estimator = self._estimator(member.setting).set_params(verbose=resources.verbose)
        if self.limit_reached and member is self.members[0]:  # which may itself have been cut short
            seconds = max(self.objective.monitor.seconds_left(), self.seconds_to_finish(member))
            estimator.set_params(max_time=seconds)
        model = fit_whole(estimator, member.models, Folded(X, y, examples.weights, folds))
        own = member.setting.candidate.parameters  # the others served this fit alone
        return member.pipeline(model.set_params(**{name: own[name] for name in _PASSING}))

    def seconds_to_finish(self, member: Member) -> float:
        return member.seconds * self._finishing_ratio(member.family)

    def _finishing_ratio(self, family: str) -> float:
        learned, n_rows = sum(len(fold.train) for fold in self.split.folds), len(self.examples.y)
        is_merged = FAMILIES[family].sees == "order" and len(self.held_rows) == n_rows
        return _SCORING + (0 if is_merged else _LAST_FIT * n_rows / learned)

    def _cross_fit(self, setting: Setting) -> Member | None:
        monitor, family, sample = self.objective.monitor, setting.candidate.family, self.sample
        monitor.tick(1 - 0.85 ** len(self.members), setting.name)
        weighted = zip(self.members, self.weights, strict=True)
        free = monitor.seconds_left() - sum(self.seconds_to_finish(m) for m, w in weighted if w)
        seconds = _SHARE * free / (1 + self._finishing_ratio(family))
        if seconds <= (_ENOUGH * self.members[-1].seconds if self.members else 0):
            self.limit_reached = True
            return None
        (steps, X), estimator = self.features(setting.candidate), self._estimator(setting)
        scaler = None
        if setting.candidate.scales_target:
            scaler = TargetScaler(
                estimator, "log1p" if setting.candidate.log1p else setting.log_target
            )
            scaler.measure(self.examples.y)
        folds = [(fold.train, fold.scored[0]) for fold in self.split.folds]
        data = Folded(X, scaler.scaled(sample.y) if scaler else sample.y, sample.weights, folds)
        started = clock()
        try:
            models = self._fit_folds(estimator, data, seconds)
        except (InputError, MemoryError):  # others may suit; if none does, the last fit says why
            return None
        taken, first = clock() - started, models[0]
        if taken >= seconds or (isinstance(first, FitsFolds) and first._was_hurried):
            self.limit_reached = True
        done = [place for place, model in enumerate(models) if model is not None]
        if len(done) < len(folds) and self.members:
            return None
        if len(done) < len(folds):  # a score from a few folds is better than none
            self.split = Split(self.split.rows, [self.split.folds[place] for place in done])
            self.criterion = self._criterion()
        fitted = [models[place] for place in done]
        evidence = self.criterion.evidence(self._held_out(fitted, X, scaler))
        return Member(setting, steps, scaler, fitted, evidence, self.criterion(evidence), taken)

    def _fit_folds(
        self, estimator: BaseEstimator, data: Folded, seconds: float
    ) -> list[BaseEstimator | None]:
        if (client := self.objective.resources.scheduler) is None:
            return _fit_folds_within(estimator, data, self.objective.threads, seconds)
        task = client.submit(_fit_folds_within, estimator, data, 1, seconds, pure=False)  # type: ignore[union-attr]
        return next(as_finished(client, [task], checkpoint))

    def _held_out(
        self, models: Sequence[BaseEstimator], X: Matrix, scaler: TargetScaler | None
    ) -> np.ndarray:
        pairs = [(m, X[f.scored[0]]) for m, f in zip(models, self.split.folds, strict=True)]
        if self.examples.task == CLASSIFY:
            return np.concatenate([probabilities_over(self._classes, *pair) for pair in pairs])
        values = np.concatenate([model.predict(rows) for model, rows in pairs])
        if scaler is None:
            return values / self.unit
        if self.criterion.metric != "mae":  # for which the median is right
            scaler.correct_bias(values, self.sample.y[self.held_rows], self.criterion.weights)
        return scaler.unscaled(values) / self.unit

    def _estimator(self, setting: Setting) -> BaseEstimator:
        estimator = clone(with_probabilities(setting.candidate.estimator))
        return estimator.set_params(**setting.parameters, n_jobs=self.objective.resources.n_jobs)

    def _criterion(self) -> Criterion:
        sample, rows, objective = self.sample, self.held_rows, self.objective
        weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        if sample.task != CLASSIFY:
            return Criterion(objective.metric, sample.y[rows] / self.unit, weights[rows])
        if objective.metric == "log_loss":  # the members' probabilities assume these weights
            weights = check_labels(sample.y, len(sample.y), weights, self._class_weight).weights
        truth = np.searchsorted(self._classes, sample.y[rows])
        costs = cost_table(objective.costs, self._classes).values
        labels = self._classes.tolist()
        positive = None if objective.positive is None else labels.index(objective.positive)
        return Criterion(objective.metric, truth, weights[rows], costs, positive)


def _fit_folds_within(
    estimator: BaseEstimator, data: Folded, threads: int, seconds: float
) -> list[BaseEstimator | None]:
    with muted():
        return fit_folds(estimator, data, threads, Monitor(clock() + seconds))
