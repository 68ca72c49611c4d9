"""Which fits take their rows as shards, and what those rows answer (see `models/rows.py`)."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import assert_all_finite, get_tags
from sklearn.utils.validation import validate_data

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.models.sharded import sampling
from widemargin.models.sharded.survey import Survey, survey
from widemargin.models.voting import class_pairs
from widemargin.protocol import partitions
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.inputs import Labels, check_targets, weighed_labels
from widemargin.protocol.kernel_estimator import KernelEstimator, wants_landmarks
from widemargin.protocol.means import record_means
from widemargin.protocol.parameters import is_left_out
from widemargin.protocol.types import ArrayLike, ClassWeight, Samples, Weights
from widemargin.runtime.cluster import is_dask
from widemargin.runtime.errors import InputError
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.linear.choose import Solver, solve_pairs
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.sharded import newton
from widemargin.solvers.sharded.sources import Source
from widemargin.solvers.sharded.sums import Recipe
from widemargin.solvers.solution import Solution

_REMEDY = "Change that, or fit on an array in memory."


def takes_shards(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None, sample_weight: Weights
) -> bool:
    """A memory map is an array like any other where its shards would not do."""
    if not (partitions.is_elsewhere(X) or partitions.is_large_map(X)):
        return False
    if isinstance(estimator, KernelEstimator) and not wants_landmarks(estimator):
        return False
    if is_dask(X) and (option := unsupported(estimator, shape_of(X)[-1])):
        message = f"{type(estimator).__name__} cannot fit shards with {option}"
        warnings.warn(f"{message}, so the Dask data is gathered in this process.", stacklevel=2)
        return False
    if partitions.is_elsewhere(X):
        require_support(estimator, "shards", _REMEDY, shape_of(X)[-1])
        return True
    has_indicators = is_classifier(estimator) and np.asarray(y).ndim > 1
    return not (
        has_indicators or np.isscalar(sample_weight) or unsupported(estimator, shape_of(X)[1])
    )


def require_support(estimator: BaseEstimator, rows: str, remedy: str, features: int = 0) -> None:
    if option := unsupported(estimator, features):
        raise InputError(f"{type(estimator).__name__} cannot fit {rows} with {option}. {remedy}")


def unsupported(estimator: BaseEstimator, features: int) -> str | None:
    """The first parameter that needs a solver with a number for every row, or a copy of them."""
    given = estimator.get_params(deep=False)
    alphas = set(np.ravel(given.get("alpha", 1.0)).tolist())
    penalty, kernel = given.get("penalty", "l2"), given.get("kernel")
    is_kinked = given.get("loss") in ("hinge", "epsilon_insensitive") and kernel is None
    refused = {
        f"loss={given.get('loss')!r} on over {newton.WIDEST:,} features": (
            is_kinked and features > newton.WIDEST
        ),
        f"penalty={penalty!r}": penalty != "l2" and not is_left_out(penalty),
        "l1_ratio": penalty != "l2" and given.get("l1_ratio"),
        "kernel='precomputed'": get_tags(estimator).input_tags.pairwise,
        "a function as its kernel": callable(kernel) and as_kernel(kernel).takes_objects,
        "precision='float32'": given.get("precision") == "float32",
        f"device={given.get('device')!r}": given.get("device") not in (None, "cpu"),
        "C=inf": given.get("C") == math.inf,
        "alpha=0": 0 in alphas,
        "an alpha for each target": len(alphas) > 1,
        "positive=True": given.get("positive"),
        "probability=True": given.get("probability") is True,
        "multi_class='crammer_singer'": given.get("multi_class") == "crammer_singer",
    }
    return next((name for name, is_given in refused.items() if is_given), None)


class Shards(NamedTuple):
    """Rows that are read only through `source`. `classes` is None in regression."""

    X: Samples
    y: ArrayLike
    source: Source
    survey: Survey
    classes: np.ndarray | None
    totals: np.ndarray  # the weight of each line

    @classmethod
    def of(cls, model: BaseEstimator, X: Samples, y: Any, sample_weight: Weights) -> "Shards":
        """Takes the first round over them."""
        source = partitions.source_of(X, y, sample_weight, model._threads)
        found = survey(source, is_classifier(model))
        header = partitions.like(X, np.empty((0, len(found.features.mean))))
        validate_data(model, header, skip_check_array=True)
        record_means(model, found.features.mean[None])
        labels = sorted(found.classes)
        totals = [found.classes[label] for label in labels] or [found.features.weight]
        classes = np.array(labels, found.label_type) if labels else None
        return cls(X, y, source, found, classes, np.array(totals))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.survey.n_rows, len(self.survey.features.mean)

    @property
    def is_sparse(self) -> bool:
        return self.survey.is_sparse

    def labels(self, class_weight: ClassWeight) -> Labels:
        classes = np.asarray(self.classes)
        assert_all_finite(classes, input_name="y")
        return weighed_labels(classes, np.arange(len(classes)), self.totals, class_weight)

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The one line has the targets' mean."""
        outputs = shape_of(self.y)[1:] if shape_of(self.y) else np.shape(self.y[0])
        return check_targets(self.survey.targets.mean.reshape(1, *outputs), 1), self.totals

    def sample(
        self, model: BaseEstimator, y: np.ndarray, weights: np.ndarray, count: int, seed: int
    ) -> sampling.Sample:
        """The one that the same rows would give in memory."""
        classes = self.classes
        factors = np.ones(1) if classes is None else self.labels(model.class_weight).class_weight
        weighing = sampling.ClassWeights(classes, factors)
        drawn = sampling.draw(self.source, self.survey.rows, weighing, count, seed)
        if classes is None:
            return drawn._replace(y=drawn.y.astype(np.float64).reshape(-1, *y.shape[1:]))
        return drawn._replace(y=y[np.searchsorted(classes, drawn.y)])

    def resolved(self, kernel: Kernel, sample: sampling.Sample, threads: int) -> Kernel:
        """By the variance of all rows where that will do, and otherwise by the sample."""
        kernel.check(X := sample.X)
        if getattr(kernel, "scales_by_variance", False):  # which these two points have
            mean, spread = self.survey.features.mean, np.sqrt(self.survey.features.variance)
            X = np.array([mean - spread, mean + spread])
        return kernel.resolved(X, np.ones(X.shape[0]), threads)

    def solve(
        self, problem: LinearProblem, effort: Effort, solver: Solver, basis: Basis | None = None
    ) -> Solution:
        """Reaches the optimum that `solver` would, by Newton's method on sums over the shards."""
        found, targets = self.survey, problem.targets
        costs = problem.costs / np.where(self.totals > 0, self.totals, 1.0)[:, None]
        if solver is solve_pairs:
            first, second = class_pairs(targets.shape[1]).T
            costs = costs * ((targets[:, first] > 0) | (targets[:, second] > 0))
            targets = targets[:, first]
        form = dataclasses.replace(problem, X=None, targets=targets, costs=costs)
        mean, centre = found.features.mean, None
        is_far = (mean**2 > 100 * found.features.variance).any()
        if is_far and form.intercept is Intercept.FREE and basis is None and not found.is_sparse:
            centre = mean
        recipe = Recipe(
            form, len(mean if basis is None else basis) + 1, self.classes, centre, basis
        )
        level, spread = found.targets.mean, np.sqrt(found.targets.variance)
        if self.classes is not None:
            level, spread = np.zeros(targets.shape[1]), np.ones(targets.shape[1])
        outline = newton.Outline(found.n_rows, found.is_sparse and basis is None, level, spread)
        return newton.solve(self.source, recipe, outline, effort)
