"""Whether a tuned kernel model's last fit goes on landmarks, to stay within the time limit.

Work is counted and never timed, so that a run repeats on any machine and any number of threads.
The unit is a second on two cores of a recent processor, and an estimate may be off threefold.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from widemargin.inference.anatomy import steps_of
from widemargin.kernels.base import Definiteness
from widemargin.kernels.catalogue import as_kernel
from widemargin.runtime.muting import muted
from widemargin.train.examples import Examples
from widemargin.train.plans.candidates import Candidate, fit_pipeline
from widemargin.train.plans.splitter import Splitter
from widemargin.train.request import ModelOptions
from widemargin.train.tuning.cross_validation import Objective

FEWEST_ROWS = 20_000  # up to here the exact fit is kept, however short the limit
_PILOT_ROWS = (1000, 4000)
_COUNTS = (4000, 2000, 1000)  # of landmarks; fewer would give up too much accuracy
_WIDEST = 5000  # features; on text, and the like, no few rows span the others
_LEAST_GAIN = 2.0
_SECONDS = 0.5e-9  # for a nanosecond of one core
_SVM_VALUE, _RIDGE_VALUE = 2.0, 10.0  # nanoseconds, beside computing a kernel value
_SVM_VISITS, _RIDGE_VISITS = 2, 12  # to each kernel value, in an exact fit
_SVM_PRODUCT, _RIDGE_PRODUCT = 0.05, 0.025  # nanoseconds for each row and pair of landmarks
_SVM_PASSES = 10


class Switch(NamedTuple):
    landmarks: int
    exact_seconds: float


class _Work(NamedTuple):
    """`vectors` is None for kernel ridge. `cost` is the nanoseconds of one kernel value."""

    rows: int
    classes: int
    cost: float
    vectors: float | None

    def exact(self) -> float:
        if self.vectors is None:
            return _SECONDS * self.rows**2 * (_RIDGE_VISITS * self.cost + _RIDGE_VALUE)
        values = self.rows * self.vectors * min(1, 4 / self.classes)
        return _SECONDS * values * (_SVM_VISITS * self.cost + _SVM_VALUE)

    def on_landmarks(self, count: int) -> float:
        per_value = self.cost + _RIDGE_PRODUCT * count
        if self.vectors is not None:
            per_value = (_SVM_PASSES * self.cost + _SVM_PRODUCT * count) * max(1, self.classes / 2)
        return _SECONDS * self.rows * count * per_value


def switch_for(
    winner: Candidate, examples: Examples, models: ModelOptions, objective: Objective
) -> Switch | None:
    """The most landmarks that fit the limit, or else the fewest, if the exact fit does not."""
    if len(examples.y) <= FEWEST_ROWS or not _may_switch(winner, models):
        return None
    work, limit = _estimate(winner, examples, objective), objective.resources.time_limit
    if work is None or work.exact() <= limit:
        return None
    budget = min(limit, work.exact() / _LEAST_GAIN)
    count = next((count for count in _COUNTS if work.on_landmarks(count) <= budget), _COUNTS[-1])
    is_worthwhile = _LEAST_GAIN * work.on_landmarks(count) <= work.exact()
    return Switch(count, work.exact()) if is_worthwhile else None


def _may_switch(winner: Candidate, models: ModelOptions) -> bool:
    own = winner.parameters
    if "n_landmarks" not in own or "n_landmarks" in models.parameters:
        return False
    if models.device != "cpu" or own["device"] != "cpu":
        return False
    if own.get("multi_class") == "crammer_singer" or own.get("C") == math.inf:
        return False
    kernel = as_kernel(own["kernel"], gamma=1.0, degree=own["degree"], coef0=own["coef0"])
    return kernel.definiteness is Definiteness.POSITIVE


def _estimate(winner: Candidate, examples: Examples, objective: Objective) -> _Work | None:
    """Two small fits of the tuned model show how its support vectors grow with the rows."""
    splitter = Splitter(examples, objective.split.cv, objective.split.seed)
    quiet = dataclasses.replace(objective.resources, verbose=False)
    bare = winner.replace(by_probabilities=False)
    is_svm = "alpha" not in winner.parameters
    total, classes, counts = len(examples.y), len(splitter.counts), []
    for size in _PILOT_ROWS:
        rows = splitter.split(size).rows
        with muted():
            model = steps_of(fit_pipeline(bare, examples.take(rows), quiet))[-1]
        if model.n_features_in_ >= _WIDEST:
            return None
        vectors = model.support_vectors_ if is_svm else model.X_fit_
        if not vectors.shape[0]:
            return None
        cost = model.kernel_.bind(vectors, np.float32).cost
        if not is_svm:
            return _Work(total, classes, cost, None)
        counts.append((len(rows), vectors.shape[0]))
    (few, first), (more, second) = counts
    power = math.log(second / first) / math.log(more / few) if more > few else 1.0
    return _Work(total, classes, cost, second * (total / more) ** min(max(power, 0.5), 1.0))
