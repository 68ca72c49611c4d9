"""Where a fit takes its rows from: memory, or shards.

An estimator asks its rows for their labels or targets, poses a problem with a line for each, and
has the rows solve it. In memory a line is a row. `Shards` has the same methods, and there a line is
a whole class with its total weight, or in regression all the rows.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import take_rows
from widemargin.models.sharded.sampling import Sample
from widemargin.models.sharded.shards import Shards, takes_shards
from widemargin.protocol.abilities import shape_of
from widemargin.protocol.estimator import MatrixEstimator
from widemargin.protocol.inputs import (
    Labels,
    check_features,
    check_labels,
    check_sample_weight,
    check_targets,
)
from widemargin.protocol.types import ArrayLike, ClassWeight, Samples, Weights
from widemargin.runtime.types import issparse
from widemargin.solvers.landmarks.basis import Basis, draw_landmarks
from widemargin.solvers.linear.choose import Solver
from widemargin.solvers.linear.parts import without_idle_rows
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution


class InMemory(NamedTuple):
    """`X` has been checked. `y` and the weights are checked when they are asked for."""

    X: Samples
    y: ArrayLike | None
    sample_weight: Weights

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.X) or (len(self.X),)

    @property
    def is_sparse(self) -> bool:
        return issparse(self.X)

    def labels(self, class_weight: ClassWeight) -> Labels:
        return check_labels(self.y, row_count(self.X), self.sample_weight, class_weight)

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each line's target or targets, and its weight."""
        y = check_targets(self.y, row_count(self.X))
        return y, check_sample_weight(self.sample_weight, len(y))

    def sample(
        self, model: MatrixEstimator, y: np.ndarray, weights: np.ndarray, count: int, seed: int
    ) -> Sample:
        """Rows drawn by weight. Both arrays go by line, and `weights` has the class weights."""
        drawn = draw_landmarks(count, weights, seed)
        return Sample(drawn, take_rows(self.X, drawn), y[drawn], weights[drawn])

    def resolved(self, kernel: Kernel, sample: Sample, threads: int) -> Kernel:
        """The kernel with its `gamma` worked out."""
        weights = check_sample_weight(self.sample_weight, row_count(self.X))
        return kernel.resolved(self.X, weights, threads)

    def solve(
        self, problem: LinearProblem, effort: Effort, solver: Solver, basis: Basis | None = None
    ) -> Solution:
        """With a `basis`, the problem is on its features, which `cache_size` forbids to copy."""
        return solver(without_idle_rows(problem) if basis is None else problem, effort)


Rows: TypeAlias = InMemory | Shards


def rows_of(
    model: MatrixEstimator,
    X: ArrayLike,
    y: ArrayLike | None,
    sample_weight: Weights,
    kernel: Kernel | None = None,
) -> Rows:
    """Check X, and record its width and its column names in the model."""
    if takes_shards(model, X, y, sample_weight):
        return Shards.of(model, X, y, sample_weight)
    if kernel is None:
        return InMemory(check_features(model, X, reset=True), y, sample_weight)
    return InMemory(model._checked_samples(kernel, X, reset=True), y, sample_weight)
