"""A fit on shards, posed by the estimator's own `fit`.

That `fit` is handed a stand-in: two rows of each class, which carry the class's whole weight. So it
checks its parameters, weighs the classes and shapes its attributes as it always does, and the
problem that it poses tells the target and the cost of every class. Only the solver is another.
"""

import contextlib
import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.models.landmarks import Landmarks, choose_landmarks, sample_size, seed_of
from widemargin.models.sharded import sampling
from widemargin.models.sharded.survey import survey
from widemargin.protocol import partitions
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.estimator import HasCost
from widemargin.protocol.inputs import check_labels
from widemargin.protocol.kernel_estimator import KernelEstimator, wants_landmarks
from widemargin.protocol.parameters import is_left_out
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.cluster import is_dask
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.types import Matrix
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem
from widemargin.solvers.sharded import newton
from widemargin.solvers.sharded.sums import Recipe
from widemargin.solvers.solution import Solution

Data = tuple[ArrayLike, ArrayLike, Weights]

_REMEDY = "Change that, or fit on an array in memory."


@contextlib.contextmanager
def standing_in(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: Weights
) -> Iterator[Data]:
    """Around a fit: gives the data back, or sets `estimator._shards` and gives their stand-in."""
    if not _takes_shards(estimator, X, y, sample_weight):
        yield X, y, sample_weight
        return
    kind = LandmarkShards if isinstance(estimator, KernelEstimator) else Shards
    estimator._shards = shards = kind(estimator, X, y, sample_weight)
    try:
        yield shards.stand_in()
    finally:
        del estimator._shards
    shards.finish(estimator)


def _takes_shards(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: Weights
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


class Shards:
    """The rows of one fit. Making this takes the first round over them."""

    def __init__(
        self, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: Weights
    ) -> None:
        self._X = X
        self.source = partitions.source_of(X, y, sample_weight, estimator._threads)
        self.survey = found = survey(self.source, is_classifier(estimator))
        self.basis: Basis | None = None
        self.classes = None
        if found.classes:
            self.classes = np.array(sorted(found.classes), found.label_type)
            self.totals = np.array([found.classes[label] for label in self.classes.tolist()])
            self._y = self.classes.repeat(2)
        else:
            self.totals = np.array([found.features.weight])
            self._y = np.zeros((2, *shape_of(y)[1:]) if shape_of(y) else (2, *np.shape(y[0])))

    def stand_in(self) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """X, y and the weights."""
        zeros = sp.csr_matrix((len(self._y), shape_of(self._X)[1]))
        X = zeros if self.survey.is_sparse else partitions.like(self._X, zeros.toarray())
        return X, self._y, self.totals.repeat(2) / 2

    def solve(self, problem: LinearProblem, effort: Effort, pairs: bool = False) -> Solution:
        """`problem` is the stand-in's. `pairs` turns its one-vs-rest outputs into one-vs-one."""
        totals = np.where(self.totals > 0, self.totals, 1.0)[:, None]
        own, basis = slice(0, len(self._y), 2), self.basis
        targets, costs = problem.targets[own], problem.costs[own] * 2 / totals
        if pairs:
            first, second = np.array(list(itertools.combinations(range(targets.shape[1]), 2))).T
            costs = costs * ((targets[:, first] > 0) | (targets[:, second] > 0))
            targets = targets[:, first]
        form = dataclasses.replace(problem, X=None, targets=targets, costs=costs)
        found = self.survey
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
        is_sparse = found.is_sparse and basis is None
        outline = newton.Outline(found.n_rows, is_sparse, level, spread)
        return newton.solve(self.source, recipe, outline, effort)

    def finish(self, estimator: BaseEstimator) -> None:
        """Mend the attributes that tell of the stand-in."""


class LandmarkShards(Shards):
    """The stand-in goes on with the sample that the landmarks are chosen from, at weight zero."""

    def __init__(
        self, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: Weights
    ) -> None:
        super().__init__(estimator, X, y, sample_weight)
        factors = np.ones(1)
        if self.classes is not None:
            weights = super().stand_in()[2]
            factors = check_labels(
                self._y, len(self._y), weights, estimator.class_weight
            ).class_weight
        weighing = sampling.ClassWeights(self.classes, factors)
        wanted = sample_size(estimator), seed_of(estimator)
        self._sample = sampling.draw(self.source, self.survey.rows, weighing, *wanted)

    def stand_in(self) -> tuple[Matrix, np.ndarray, np.ndarray]:
        sample, (_, y, weights) = self._sample, super().stand_in()
        X = sampling.stacked([sample.X[np.zeros(len(y), np.intp)], sample.X])
        y = np.concatenate([y, sample.y.astype(y.dtype)])
        return partitions.like(self._X, X), y, np.pad(weights, (0, len(sample.y)))

    def landmarks(
        self,
        estimator: BaseEstimator,
        kernel: Kernel,
        y: np.ndarray,
        threads: int,
        monitor: Monitor,
    ) -> Landmarks:
        """As `Landmarks.chosen`, with places in the stand-in. `kernel` is not yet resolved."""
        (_, X, _, weights), first = self._sample, len(self._y)
        if getattr(kernel, "scales_by_variance", False):  # these two rows have that of them all
            mean, spread = self.survey.features.mean, np.sqrt(self.survey.features.variance)
            kernel = kernel.resolved(np.array([mean - spread, mean + spread]), np.ones(2), threads)
        kernel = kernel.resolved(X, np.ones(len(weights)), threads)
        places = choose_landmarks(estimator, kernel, X, y[first:], weights, threads, monitor)
        self.basis = basis = Basis.of(kernel, X, places, threads)
        return Landmarks(basis, first + places[basis.kept], "float64", "float64")

    def finish(self, estimator: BaseEstimator) -> None:
        if isinstance(estimator, HasCost):  # an SVM
            positions = self._sample.positions[estimator.support_ - len(self._y)]
            estimator.support_ = positions.astype(np.int32 if self.survey.n_rows < 2**31 else int)
            estimator.shape_fit_ = self.survey.n_rows, estimator.n_features_in_
