"""Equal rows of one class, solved as one row with the sum of their costs.

The optimum is the same, and the work falls with the square of the rows. Tables of categories or
counts often repeat a quarter of their rows, and pixels far more.
"""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.equal_rows import first_equals, merged, within_classes
from widemargin.kernels.external import Precomputed
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.svm.fits import Fit
from widemargin.runtime.jit import jit

_FEWEST_ROWS = 2000
_FEWEST_REPEATS = 0.02  # share of the rows


class Duplicates(NamedTuple):
    """`leaders` gives each row the first that equals it. A row without cost leads itself."""

    leaders: np.ndarray
    costs: np.ndarray

    @classmethod
    def among(
        cls, matrix: KernelMatrix, codes: np.ndarray, costs: np.ndarray
    ) -> "Duplicates | None":
        """None where there are too few to matter."""
        X, kernel, rows = matrix.X, matrix.kernel, np.flatnonzero(costs)
        if len(rows) < _FEWEST_ROWS or kernel.takes_objects or isinstance(kernel, Precomputed):
            return None
        firsts = first_equals(X, rows)
        if np.count_nonzero(firsts[rows] != rows) < _FEWEST_REPEATS * len(rows):
            return None
        return cls(within_classes(firsts, codes), costs)

    def merged(self, values: np.ndarray) -> np.ndarray:
        return merged(self.leaders, values)

    def spread(self, fit: Fit, evenly: bool) -> Fit:
        """A fit of the leaders as one of all the rows.

        Unless `evenly`, which the squared hinge needs, rows are filled in turn up to their costs.
        That leaves the fewest support vectors.
        """
        if evenly:
            shares = np.zeros(len(self.costs))
            np.divide(
                self.costs, self.merged(self.costs)[self.leaders], shares, where=self.costs > 0
            )
            coef = fit.coef[:, self.leaders] * shares
        else:
            coef, bounds = np.zeros_like(fit.coef), self.merged(self.costs)
            for totals, line in zip(fit.coef, coef, strict=True):
                # A full leader fills all its rows, whatever the rounding of their sum has lost.
                left = np.where(np.abs(totals) >= bounds, np.inf, np.abs(totals))
                _fill_in_turn(left, self.leaders, self.costs, line)
                line *= np.sign(totals)[self.leaders]
        scores = fit.scores[:, self.leaders] if fit.scores.size else fit.scores
        return fit._replace(coef=coef, scores=scores)


@jit
def _fill_in_turn(
    left: np.ndarray, leaders: np.ndarray, costs: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        wanted = left[leaders[i]]
        out[i] = costs[i] if wanted >= costs[i] * (1 - 1e-12) else wanted
        left[leaders[i]] = wanted - out[i] if wanted - out[i] > 1e-12 * out[i] else 0.0
