"""What `n_landmarks` means to every kernel model: which rows are taken, and in what precision.

The choice has two steps, so that it needs only a sample of the rows. The sample depends on the
weights alone. Ridge takes its whole sample. An SVM draws a larger one, and prefers the support
vectors of an exact fit to part of it: its optimum is a sum over rows near the boundary.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.external import Precomputed
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.standard import Linear
from widemargin.models.rows import InMemory, Rows
from widemargin.models.sharded.sampling import Sample
from widemargin.models.svm.fits import fit_outputs, fit_pairs
from widemargin.protocol.estimator import HasCost
from widemargin.protocol.inputs import seed_of
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.solution import SMALL_PROBLEM

_SAMPLE_PER_LANDMARK = 8
_ENOUGH_SUPPORT = 0.75  # of the landmarks
_PILOT_STEPS = 20  # for each row of the sample
_PILOT_CACHE = 1 << 27  # bytes; fixed, so that the landmarks do not depend on the machine
_FLOAT32_FROM = 1 << 22  # feature values; fewer cost next to nothing in float64
_PREDICTION_ERROR = 1e-4  # relative to the targets


@single_threaded_blas()
def _choose(
    model: KernelEstimator, kernel: Kernel, sample: Sample, threads: int, monitor: Monitor
) -> np.ndarray:
    """Sorted places in the sample. Its `y` holds class codes, or for `SVR` targets."""
    (positions, X, y, weights), count = sample, int(model.n_landmarks)
    if len(weights) <= count:
        return np.arange(len(weights))
    matrix = KernelMatrix(kernel, X[:, positions] if isinstance(kernel, Precomputed) else X)
    order = np.random.default_rng(seed_of(model)).permutation(len(weights))
    is_support, size = np.zeros(len(weights), bool), count
    helps = kernel.definiteness is not Definiteness.INDEFINITE and not isinstance(kernel, Linear)
    # More support vectors than landmarks would crowd them at the boundary, and do worse.
    while helps and size < len(order) and is_support.sum() < _ENOUGH_SUPPORT * count:
        size *= 2
        effort = Effort(
            finish=size <= SMALL_PROBLEM,
            max_iter=_PILOT_STEPS * size,
            cache_bytes=_PILOT_CACHE,
            threads=threads,
            monitor=Monitor(monitor.deadline),
        )
        costs = np.zeros(len(weights))
        costs[order[:size]] = model.C * weights[order[:size]]
        is_support = _support(model, matrix, y, costs, effort)
    return np.sort(order[np.argsort(~is_support[order], kind="stable")[:count]])


def _support(
    model: KernelEstimator, matrix: KernelMatrix, y: np.ndarray, costs: np.ndarray, effort: Effort
) -> np.ndarray:
    """Which rows are support vectors. Those that cost nothing take no part."""
    rows, coef = np.flatnonzero(costs), np.zeros((1, len(y)))
    if np.ptp(y[rows]) == 0:
        return coef[0] != 0
    if is_classifier(model):
        return np.count_nonzero(fit_pairs(matrix, y, y.max() + 1, costs, effort).coef, axis=0) > 0
    effort = dataclasses.replace(effort, tol=effort.tol * y[rows].std())
    tube = reductions.regressor(matrix, rows, y[rows], costs[rows], None, **model._tube())
    fit_outputs([0], lambda _: tube, lambda _: (0, rows), coef, np.zeros(1), effort)
    return coef[0] != 0


class Landmarks(NamedTuple):
    """`positions` are in X, one for each feature. The precisions are "float32" or "float64".

    Attributes:
        y: The class code or the target at each position.
        precision: In which kernel values are computed and whitened.
        storage: In which the features may then be kept.
    """

    basis: Basis
    positions: np.ndarray
    y: np.ndarray
    precision: str
    storage: str

    @classmethod
    def chosen(
        cls,
        model: KernelEstimator,
        kernel: Kernel,
        rows: Rows,
        y: np.ndarray,
        weights: np.ndarray,
        threads: int,
        monitor: Monitor,
    ) -> "Landmarks":
        """`y` and `weights`, which includes the class weights, go by the lines of `rows`."""
        size = int(model.n_landmarks) * (_SAMPLE_PER_LANDMARK if isinstance(model, HasCost) else 1)
        sample = rows.sample(model, y, weights, size, seed_of(model))
        kernel = rows.resolved(kernel, sample, threads)
        places = _choose(model, kernel, sample, threads, monitor)
        if isinstance(kernel, Precomputed):  # whose landmarks are positions
            basis = Basis.of(kernel, rows.X, sample.positions[places], threads)
        else:
            basis = Basis.of(kernel, sample.X, places, threads)
        kept = sample.positions[places[basis.kept]], sample.y[places[basis.kept]]
        precision = model.precision if isinstance(rows, InMemory) else "float64"
        is_small = precision == "auto" and len(weights) * len(basis) < _FLOAT32_FROM
        if is_small or precision == "float64" or basis.rounding(np.float32) == np.inf:
            return cls(basis, *kept, "float64", "float64")
        return cls(basis, *kept, "float32" if basis.suits_float32(rows.X) else "float64", "float32")

    def precision_to_predict(self, coef: np.ndarray, spread: np.ndarray | float) -> str:
        """Close landmarks have large coefficients that cancel, which float32 cannot follow."""
        if self.precision == "float64":
            return "float64"
        sizes = np.hypot.reduce(np.abs(coef), axis=1)
        is_enough = self.basis.rounding(np.float32) * sizes <= _PREDICTION_ERROR * spread
        return "float32" if is_enough.all() and 1e-18 < sizes.max() < 1e18 else "float64"
