"""Expectation-maximisation for a Gaussian mixture (Dempster, Laird and Rubin, 1977).

    maximise  sum_i w_i ln sum_k pi_k N(x_i; mu_k, Sigma_k)  /  sum_i w_i

A step takes the posteriors q_ik of the current mixture, and sets pi_k, mu_k and Sigma_k to the
share, mean and covariance of the rows weighted by w_i q_ik. `extra_variance` is then added to each
diagonal; without it the likelihood never falls, but is unbounded. The steps stop when one gains
less than `tol`. The optimum is a local one.

Rows are standardised first, so their distance from the origin costs no accuracy. Tiles may be
float32; sums over tiles are float64, in an order that depends on the shapes alone. A step that
ends on a mixture too narrow for its tiles is taken again in a more accurate form.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute.layout import to_dense
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint, parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.mixture import seeding
from widemargin.solvers.mixture.model import Mixture
from widemargin.solvers.mixture.tiles import Components, Direct, Form, as_tile
from widemargin.solvers.solution import Stop

_USUAL_EXTRA = 1e-4  # of each feature's variance
_LEAST_WEIGHT = 1e-12  # a component below this keeps its mean and covariance
_MOST_SHARDS = 32
_MOST_PARTIAL_SUMS = 1 << 24
_FLOAT64 = np.dtype(np.float64)
_UNMONITORED = Monitor()


class MixtureFit(NamedTuple):
    """`log_likelihoods` has the weighted mean of ln p(x) before each step."""

    mixture: Mixture
    log_likelihoods: list[float]
    stop: Stop


def fit_mixture(
    X: Matrix,
    start: int | Mixture,
    weights: np.ndarray | None = None,
    *,
    diagonal: bool = True,
    extra_variance: np.ndarray | float | None = None,
    shrinkage: float = 0.0,
    dtype: DTypeLike = np.float64,
    tol: float = 1e-3,
    max_iter: int = 100,
    seed: int = 0,
    threads: int = 1,
    monitor: Monitor = _UNMONITORED,
) -> MixtureFit:
    """Fit a mixture to the finite rows of X.

    Args:
        start: The number of components, or a mixture to go on from, which overrules `diagonal`.
        extra_variance: A number, or one for each feature, in X's units. By default 1e-4 of each
            feature's variance.
        shrinkage: The share of each covariance that is given up before that is added.
        dtype: The type of the tiles, for as long as it is accurate enough.
    """
    with single_threaded_blas():
        rows = _StandardisedData(X, np.ones(X.shape[0]) if weights is None else weights, threads)
        extra = _USUAL_EXTRA if extra_variance is None else extra_variance / rows.scale**2
        extra = np.broadcast_to(extra, rows.scale.shape)
        if isinstance(start, Mixture):
            components = rows.standardised(start)
        else:
            components = _seeded(rows, start, diagonal, extra, np.random.default_rng(seed))
        history: list[float] = []
        stop = Stop.ITERATION_LIMIT
        for step in range(max_iter):
            components, likelihood, dtype = _step(rows, components, shrinkage, extra, dtype)
            history.append(likelihood - float(np.log(rows.scale).sum()))
            if step and abs(history[-1] - history[-2]) < tol:
                stop = Stop.CONVERGED
                break
            if not monitor.tick((step + 1) / max_iter, f"log likelihood {history[-1]:.4f}"):
                stop = Stop.TIME_LIMIT
                break
        return MixtureFit(rows.in_own_units(components), history, stop)


class _StandardisedData:
    """The data as standardised tiles, with weights whose mean is 1."""

    def __init__(self, X: Matrix, weights: np.ndarray, threads: int) -> None:
        self.X, self.threads = X, threads
        self.weights = weights / weights.max()
        self.weights /= self.weights.mean()
        self.centre, self.scale = self._centre_and_scale()
        self._dtype: np.dtype | None = None
        self._tiles: list[tuple[np.ndarray, np.ndarray]] = []

    def _centre_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        count, width = self.X.shape
        heaviest = int(self.weights.argmax())
        origin = to_dense(self.X[heaviest : heaviest + 1])[0].astype(np.float64)

        def moments(part: slice) -> np.ndarray:
            used = self.weights[part] > 0
            offsets, weights = to_dense(self.X[part])[used] - origin, self.weights[part][used]
            with np.errstate(over="ignore"):
                return np.array([weights @ offsets, weights @ np.square(offsets)]) / count

        parts = spans(count, max(64, (1 << 16) // width))
        first, second = np.sum(parallel_map(moments, parts, self.threads), axis=0)
        if not np.isfinite(second).all():
            raise InputError("A feature is so large that its variance overflows. Scale it first.")
        variances = second - first**2
        varies = variances > 1e-290
        usual = variances[varies].mean() if varies.any() else 1.0
        return origin + first, np.sqrt(np.where(varies, variances, usual))

    def standardised(self, mixture: Mixture) -> Components:
        covariances = mixture.covariances / self._squares(mixture.is_diagonal)
        means = (mixture.means - self.centre) / self.scale
        return Components.of(mixture.weights, means, covariances)

    def in_own_units(self, components: Components) -> Mixture:
        covariances = components.covariances * self._squares(components.is_diagonal)
        return Mixture(components.weights, self.centre + components.means * self.scale, covariances)

    def _squares(self, diagonal: bool) -> np.ndarray:
        return self.scale**2 if diagonal else np.outer(self.scale, self.scale)

    def sums(self, form: Form) -> tuple[np.ndarray, float]:
        """The moments of every component, and the mean log density."""
        tiles = self._tiles_for(form)

        def add_up(shard: slice) -> tuple[np.ndarray, float]:
            moments: Any = np.float64(0)
            likelihood = 0.0
            for tile, weights in tiles[shard]:
                checkpoint()
                found = form.expect(tile, weights)
                moments += form.moments(found)
                likelihood += found.log_densities @ weights
            return moments, likelihood

        most = min(_MOST_SHARDS, max(2, _MOST_PARTIAL_SUMS // form.components.covariances.size))
        shards = spans(len(tiles), math.ceil(len(tiles) / most))
        moments, likelihoods = zip(*parallel_map(add_up, shards, self.threads), strict=True)
        return sum(moments[1:], moments[0]), float(sum(likelihoods)) / len(self.weights)

    def _tiles_for(self, form: Form) -> list[tuple[np.ndarray, np.ndarray]]:
        def make(part: slice) -> tuple[np.ndarray, np.ndarray]:
            tile = as_tile(self.X[part], self.centre, self.scale, form.dtype)
            weights = np.zeros(tile.shape[1], form.dtype)
            weights[: part.stop - part.start] = self.weights[part]
            return tile, weights

        if self._dtype is None or self._dtype != form.dtype:
            self._tiles, self._dtype = [], form.dtype
            parts = spans(len(self.weights), form.components.tile_rows)
            self._tiles = parallel_map(make, parts, self.threads)
        return self._tiles


def _seeded(
    rows: _StandardisedData,
    count: int,
    diagonal: bool,
    extra: np.ndarray,
    random: np.random.Generator,
) -> Components:
    """Clusters are found with the features in the caller's proportions."""
    chosen, weights = seeding.sample_rows(rows.weights, count, random)
    unit = rows.scale.max()
    sample = (to_dense(rows.X[chosen]) - rows.centre) / unit
    shares, means, variances = seeding.clusters(sample, weights, count, random, rows.threads)
    stretch = unit / rows.scale
    variances = variances * stretch * stretch + np.maximum(extra, _USUAL_EXTRA)
    covariances = variances if diagonal else variances[:, None] * np.eye(len(extra))
    return Components.of(shares, means * stretch, covariances)


def _step(
    rows: _StandardisedData,
    components: Components,
    shrinkage: float,
    extra: np.ndarray,
    dtype: DTypeLike,
) -> tuple[Components, float, np.dtype]:
    """The next components, the likelihood of these, and the type that the step needed."""
    form = components.form(dtype)
    while True:
        sums, likelihood = rows.sums(form)
        try:
            following = _maximised(form, sums, shrinkage, extra)
            if form.is_accurate_for(following):
                return following, likelihood, form.dtype
        except np.linalg.LinAlgError:
            if form.is_exact:
                raise InputError(
                    "A component of the mixture has collapsed onto too few distinct rows. Use "
                    "fewer components, or regularise the covariances."
                ) from None
        form = Direct(components, _FLOAT64) if form.dtype == _FLOAT64 else components.form(_FLOAT64)


def _maximised(form: Form, sums: np.ndarray, shrinkage: float, extra: np.ndarray) -> Components:
    shares = sums[:, 0] / sums[:, 0].sum()
    means, covariances = form.averages(sums)
    covariances *= 1 - shrinkage
    covariances += extra if form.components.is_diagonal else np.diag(extra)
    idle = shares < _LEAST_WEIGHT
    means[idle], covariances[idle] = form.components.means[idle], form.components.covariances[idle]
    shares[idle] = _LEAST_WEIGHT
    return Components.of(shares / shares.sum(), means, covariances)
