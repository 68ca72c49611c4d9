"""The scores of linear models and kernel machines, and how far rounding can move them.

Another program adds the same terms in another order. Far from the origin the terms of a linear or
polynomial kernel are huge and nearly cancel, so it can get quite another sum.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import Linear, Polynomial
from widemargin.models.svm.scores import Scorer, linear_weights
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.types import Matrix
from widemargin.solvers.gram.link import Link
from widemargin.solvers.gram.metric import Metric

_TOLERATED = 1e-3  # of a score's unit
_DIGITS = 16  # of float64
_SAMPLE = 16  # vectors, which stand in for the rows to come


@dataclass(frozen=True, eq=False)
class Sums:
    """Scores that are `coef` times the kernel values with `vectors`, plus `intercepts`.

    With no kernel, `coef` is (outputs, features). With `per_class`, it is in LIBSVM's layout.
    """

    coef: Matrix
    intercepts: np.ndarray
    kernel: Kernel | None = None
    vectors: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    per_class: np.ndarray | None = None

    @property
    def is_linear(self) -> bool:
        return self.kernel is None or type(self.kernel) is Linear

    def as_weights(self) -> "Sums":
        """For a linear model: the same scores, with no kernel."""
        if self.kernel is None:
            return self
        return Sums(linear_weights(self.vectors, self.coef, self.per_class), self.intercepts)

    def stretched(self, factor: float, shift: float | np.ndarray = 0.0) -> "Sums":
        return replace(self, coef=factor * self.coef, intercepts=factor * self.intercepts + shift)

    def unit(self, task: str) -> float:
        """A change of score that matters: the margin, or the spread of the predictions."""
        if task == "classify":
            return 1.0
        if self.kernel is None:  # as if the features had a spread of 1
            return max(1.0, float(np.abs(self.coef).max()))
        scores = self._at(self._sample())
        return float(scores.std(axis=0).max() + 1e-6 * np.abs(scores).max())

    def cancellation(self) -> float:
        """About the rounding error in a score. Kernels of distances and bounded ones have none."""
        if self.kernel is None:
            return self.change_from(_DIGITS)
        if type(self.kernel) not in (Linear, Polynomial) or not self.coef.size:
            return 0.0
        sizes = np.abs(self.kernel(self._sample(), self.vectors)) * np.abs(self.coef).max(axis=0)
        return 10.0**-_DIGITS * float(np.median(np.hypot.reduce(sizes, axis=1)))

    def change_from(self, digits: int) -> float:
        """About how far a score moves if the features keep only so many digits."""
        if self.kernel is None:  # rows lie about where the weights make up for the intercept
            has_weights = np.ravel(abs(self.coef).sum(axis=1)) > 0
            return 10.0**-digits * float(np.abs(self.intercepts[has_weights]).max(initial=0))
        exact = sp.csr_array(self._sample())
        rough = exact.copy()
        rough.data = np.char.mod(f"%.{digits}g", exact.data).astype(np.float64)
        return float(np.abs(self._at(rough) - self._at(exact)).mean())

    def _sample(self) -> Matrix:
        if not self.coef.size:
            return np.zeros((1, self.vectors.shape[1]))
        return self.vectors[:: 1 + self.vectors.shape[0] // _SAMPLE].astype(np.float64)

    def _at(self, X: Matrix) -> np.ndarray:
        assert self.kernel is not None
        arrays = (self.vectors, to_dense(self.coef), self.per_class, self.intercepts)
        return Scorer(self.kernel, *arrays, np.float64).evaluate(X, lambda scores: scores, 1)


@dataclass(frozen=True, eq=False)
class MetricSums:
    """Scores that are `link(sums(metric(X))) @ mix + intercepts`."""

    metric: Metric
    sums: Sums
    link: Link | None
    mix: np.ndarray
    intercepts: np.ndarray

    def stretched(self, factor: float, shift: float | np.ndarray = 0.0) -> "MetricSums":
        return replace(self, mix=factor * self.mix, intercepts=factor * self.intercepts + shift)


def check_rounding(error: float, unit: float, culprit: str = "rounding") -> None:
    if error > _TOLERATED * unit:
        raise ModelFileError(
            f"its features lie so far from the origin that {culprit} would move its scores by "
            f"about {error:.2g}. Subtract a typical value from each feature, such as a start time "
            "from timestamps, and train again"
        )
