"""A Gaussian, or a mixture of them, for each class.

Each covariance S is shrunk to (1 - s) S + s D, where D holds the features' variances within
classes, so that no unit of measurement matters. The automatic s has the greatest leave-one-out
likelihood, which one eigendecomposition gives for every s (Hoffbeck and Landgrebe, 1996).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widemargin.models.bayes.sample import Sample
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError, ModelFileError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import checkpoint, parallel_map
from widemargin.solvers.mixture.em import MixtureFit, fit_mixture
from widemargin.solvers.mixture.model import Mixture
from widemargin.solvers.solution import Stop

_SHRINKAGES = np.array([1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1])
_LEAST_IN_A_MIXTURE = 1e-3  # or components collapse onto repeated values
_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_PATIENCE = 3  # sizes that may fail to lower the BIC
_VALUES_PER_PARAMETER = 3
_HELD_OUT_ROWS = 2000


class EmOptions(NamedTuple):
    tol: float
    max_iter: int
    seed: int


@dataclass(frozen=True)
class Gaussians:
    mixtures: list[Mixture]
    shrinkage: np.ndarray

    def log_likelihoods(self, X: np.ndarray) -> np.ndarray:
        return np.array([mixture.log_density(X) for mixture in self.mixtures]).T

    def export(self) -> dict[str, Any]:
        names = ("weights", "means", "covariances")
        mixtures = [{name: getattr(each, name) for name in names} for each in self.mixtures]
        return {"mixtures": mixtures, "shrinkage": self.shrinkage}

    @classmethod
    def restore(cls, state: SavedState, n_classes: int, width: int) -> "Gaussians":
        saved = state.value("mixtures", list)
        fits = len(saved) == n_classes and all(isinstance(each, dict) for each in saved)
        state.require(fits, "it needs one mixture for each class")
        mixtures = []
        for part in map(SavedState, saved):
            arrays = part.array("weights", (None,)), part.array("means", (None, width))
            try:
                mixtures.append(Mixture(*arrays, part.value("covariances", np.ndarray)))
            except ValueError as error:
                raise ModelFileError(f"a class density is not valid ({error})") from error
        return cls(mixtures, state.array("shrinkage", (n_classes,)))


def fit_gaussians(sample: Sample, covariance: str, shrinkage: Any, threads: int) -> Gaussians:
    count, width = len(sample.classes), sample.rows.shape[1]
    if covariance != "diagonal":
        require_memory(
            8 * (4 * count + 4) * width**2,
            f"Finding the covariances of {width:,} features for {count:,} classes",
            "Use covariance='diagonal'",
        )
    means, scale = sample.means_and_scale()
    residuals = (sample.rows - means[sample.codes]) / scale
    groups = [slice(0, len(residuals))] if covariance == "shared" else sample.classes

    def scatter(own: slice) -> np.ndarray:
        rows = residuals[own] * np.sqrt(sample.weights[own] / sample.weights[own].sum())[:, None]
        return np.square(rows).sum(axis=0) if covariance == "diagonal" else rows.T @ rows

    scatters = parallel_map(scatter, groups, threads)
    if isinstance(shrinkage, str):
        shrinkages = _best_shrinkages(sample, residuals, groups, scatters, threads)
    else:
        shrinkages = np.full(len(groups), float(shrinkage))
    is_diagonal = covariance == "diagonal"
    target, squares = (1, scale**2) if is_diagonal else (np.eye(width), np.outer(scale, scale))

    def gaussian(code: int) -> Mixture:
        share, own = shrinkages[code % len(groups)], scatters[code % len(groups)]
        try:
            return Mixture([1], [means[code]], [((1 - share) * own + share * target) * squares])
        except ValueError:
            raise InputError(
                "A class's covariance is singular: a feature is constant in it, or follows from "
                "the others. Use shrinkage='auto', or a larger shrinkage."
            ) from None

    return Gaussians(parallel_map(gaussian, range(count), threads), np.resize(shrinkages, count))


def _best_shrinkages(
    sample: Sample, residuals: np.ndarray, groups: list[slice], scatters: list[Any], threads: int
) -> np.ndarray:
    """One value, so that features that follow from others favour no class. Tiny ones get more."""
    held = sample.held_out(_HELD_OUT_ROWS)
    class_totals = sample.totals[held.codes]

    def losses(place: int) -> np.ndarray:
        own = groups[place]
        mine = (own.start <= held.places) & (held.places < own.stop)
        mine &= held.removed < (1 - 1e-9) * class_totals
        rows, removed = residuals[held.places[mine]], held.removed[mine]
        shares = removed / class_totals[mine], removed / sample.weights[own].sum()
        return _held_out_losses(scatters[place], rows, *shares) @ held.importance[mine]

    total = sum(parallel_map(losses, range(len(groups)), threads))
    best = _SHRINKAGES[np.argmin(total)] if np.any(total) else 1.0
    sizes = np.array([own.stop - own.start for own in groups])
    return np.where(sizes <= residuals.shape[1], np.maximum(best, 1 / sizes), best)


def _held_out_losses(
    scatter: np.ndarray, residuals: np.ndarray, of_mean: np.ndarray, of_scatter: np.ndarray
) -> np.ndarray:
    """-2 ln p + a constant, (shrinkages, rows), once each row's shares of both are taken back.

    Without a row r, the residual is `stretch` r, and the scatter `growth` S - `dent` r r'.
    """
    stretch, growth = 1 / (1 - of_mean), 1 / (1 - of_scatter)
    dent = of_scatter * stretch * growth
    if scatter.ndim == 1:
        squares = residuals**2
        spectra, dent = growth[:, None] * scatter - dent[:, None] * squares, 0 * dent
    else:
        values, vectors = np.linalg.eigh(scatter)
        squares, spectra = (residuals @ vectors) ** 2, growth[:, None] * values
    spectra = spectra.clip(0)
    losses = []
    for share in _SHRINKAGES:
        checkpoint()
        variances = (1 - share) * spectra + share
        distances = (squares / variances).sum(axis=1)
        left = np.maximum(1 - (1 - share) * dent * distances, 1e-15)  # Sherman and Morrison
        losses.append(np.log(variances).sum(axis=1) + np.log(left) + stretch**2 * distances / left)
    return np.array(losses)


def fit_mixtures(
    sample: Sample,
    covariance: str,
    shrinkage: Any,
    n_components: Any,
    options: EmOptions,
    threads: int,
    monitor: Monitor,
) -> tuple[Gaussians, list[MixtureFit]]:
    """`n_components` is a number, or a word for the size of least BIC in each class."""
    if covariance != "diagonal" and not isinstance(n_components, str):
        count = sum(min(n_components, own.stop - own.start) for own in sample.classes)
        width, remedy = sample.rows.shape[1], "Use covariance='diagonal', or fewer components"
        job = f"Fitting {count:,} components on {width:,} features"
        require_memory(8 * 2 * count * width**2, job, remedy)
    singles = fit_gaussians(sample, covariance, shrinkage, threads)
    scale, monitors = sample.means_and_scale()[1], monitor.split(len(sample.classes))

    def shrinkage_of(code: int, size: int) -> float:
        if size == 1 or not isinstance(shrinkage, str):
            return float(singles.shrinkage[code])
        # What suits one Gaussian would blur components that have rows enough of their own.
        scarcity = (len(scale) * size / sample.sizes.mean()) ** 2
        return max(_LEAST_IN_A_MIXTURE, min(float(singles.shrinkage[code]), scarcity))

    def fit_class(code: int) -> MixtureFit:
        own, single = sample.classes[code], singles.mixtures[code]
        rows, weights = (sample.rows[own] - single.means) / scale, sample.weights[own]

        def fit(size: int, watcher: Monitor) -> MixtureFit:
            if size == 1:
                return MixtureFit(single, [], Stop.CONVERGED)
            share = shrinkage_of(code, size)
            found = fit_mixture(
                rows, size, weights, diagonal=single.is_diagonal, extra_variance=share,
                shrinkage=share, threads=threads, monitor=watcher, **options._asdict(),
            )  # fmt: skip
            return found._replace(mixture=found.mixture.rescaled(single.means[0], scale))

        if isinstance(n_components, str):
            return _least_bic(fit, sample.rows[own], weights, monitors[code])
        return fit(min(n_components, len(rows)), monitors[code])

    fits = parallel_map(fit_class, range(len(sample.classes)), threads)
    mixtures = [fit.mixture for fit in fits]
    used = [shrinkage_of(code, len(each.weights)) for code, each in enumerate(mixtures)]
    return Gaussians(mixtures, np.array(used)), fits


def _least_bic(fit: Any, rows: np.ndarray, weights: np.ndarray, monitor: Monitor) -> MixtureFit:
    def bic(mixture: Mixture) -> float:
        penalty = mixture.n_parameters * math.log(max(weights.sum(), len(rows)))
        return penalty - 2 * float(weights @ mixture.log_density(rows))

    best = fit(1, monitor)
    least, failures = bic(best.mixture), 0
    # Copies of a row pay for any number of parameters, so only the distinct rows set this limit.
    largest = rows.size / (_VALUES_PER_PARAMETER * (best.mixture.n_parameters + 1))
    for size, watcher in zip(_SIZES, monitor.split(len(_SIZES)), strict=True):
        if failures == _PATIENCE or size > largest:
            break
        found = fit(size, watcher)
        failures += 1
        if (score := bic(found.mixture)) < least:
            best, least, failures = found, score, 0
        if monitor.seconds_left() <= 0:
            return best._replace(stop=Stop.TIME_LIMIT)
    return best
