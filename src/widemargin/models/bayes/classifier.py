"""The generative classifier: a density for each class, and Bayes' rule."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.bayes.gaussians import EmOptions, Gaussians, fit_gaussians, fit_mixtures
from widemargin.models.bayes.histogram import MAX_BINS, Histograms
from widemargin.models.bayes.kde import KernelDensities
from widemargin.models.bayes.lookup import ByteTable
from widemargin.models.bayes.sample import Density, Sample
from widemargin.protocol.inputs import check_features, check_labels, unchanged_on_failure
from widemargin.protocol.parameters import check_choice, check_flags, check_number, check_resources
from widemargin.protocol.priors import possible_priors
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_table
from widemargin.runtime.progress import Monitor, monitored
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.solvers.solution import Stop

DENSITIES = ("gaussian", "histogram", "kde", "mixture")

# Parameter -> the densities that read it, and the values that ask nothing of the others.
_APPLIES_TO: dict[str, tuple[tuple[str, ...], tuple[Any, ...]]] = {
    "covariance": (("gaussian", "mixture"), ("full",)),
    "shrinkage": (("gaussian", "mixture"), ("auto",)),
    "n_components": (("mixture",), ("auto", 1)),
    "bins": (("histogram",), ("auto",)),
    "per_feature": (("histogram",), (False,)),
    "smoothing": (("histogram",), (1,)),
    "bandwidth": (("kde",), ("auto",)),
}
_SAVED_AS: dict[str, Any] = {
    "gaussians": Gaussians,
    "histogram": Histograms,
    "kde": KernelDensities,
}
_STOPS = {Stop.ITERATION_LIMIT: "max_iter", Stop.TIME_LIMIT: "max_time"}
_TILE_VALUES = 1 << 18
_TABLE_FROM = 4096  # rows of bytes


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """Learns a density p(x | y) for each class, and predicts the greatest p(x | y) p(y).

    No automatic choice depends on the features' units, or is misled by repeated rows. A feature
    that is constant in training is left out of the densities.

    Args:
        density: "gaussian", "histogram", "kde" (a Gaussian on every row) or "mixture".
        priors: None for the class frequencies, "uniform" for the maximum-likelihood rule, or shares
            or counts in the order of `classes_` or by label. A prior of 0 switches a class off.
            They can be changed on a fitted model.
        covariance: "full", "diagonal" (naive Bayes) or, for "gaussian" alone, "shared" by all
            classes (linear discriminant analysis).
        shrinkage: From 0 to 1: how far each covariance is moved towards the features' variances
            within classes. "auto" chooses by leave-one-out.
        n_components: The size of each class's mixture, or "auto" for the size of least BIC.
        bins: A histogram's bins on each feature, or "auto" to choose by leave-one-out.
        per_feature: Multiply one histogram for each feature, instead of keeping a joint one.
        smoothing: The number of imagined rows that each histogram takes from a coarser one.
        bandwidth: The standard deviation of the "kde" kernel in X's units: a number, one for each
            feature, or "auto" to choose by leave-one-out.
        class_weight: A dict or "balanced". It multiplies the frequencies, so it excludes `priors`.
        tol, max_iter: EM stops when a step gains less than `tol` in mean log likelihood.
        max_time: Seconds, after which the mixtures found so far are kept.
        random_state: Seeds the mixtures.
        n_jobs: Threads. By default, all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        class_prior_: The priors in use, in the order of `classes_`.
        class_count_: The total weight of each class, times its `class_weight`.
        features_used_: The positions of the features that vary.
        mixtures_: For Gaussians and mixtures, each class's `weights`, `means` and `covariances`,
            or None for a class with no weight.
        n_components_, shrinkage_: For those too, by class.
        bins_, bandwidth_: What a histogram or a kernel density estimate uses.
        n_iter_: The most steps that a kept mixture took; 1 for other densities.
    """

    def __init__(
        self,
        density: str = "gaussian",
        priors: Any = None,
        *,
        covariance: str = "full",
        shrinkage: float | str = "auto",
        n_components: int | str = "auto",
        bins: int | str = "auto",
        per_feature: bool = False,
        smoothing: float = 1.0,
        bandwidth: Any = "auto",
        class_weight: Any = None,
        tol: float = 1e-3,
        max_iter: int = 300,
        max_time: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.density = density
        self.priors = priors
        self.covariance = covariance
        self.shrinkage = shrinkage
        self.n_components = n_components
        self.bins = bins
        self.per_feature = per_feature
        self.smoothing = smoothing
        self.bandwidth = bandwidth
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the densities. A row of weight 2 counts as two rows."""
        self._check_parameters()
        with (
            unchanged_on_failure(self),
            single_threaded_blas(),
            monitored(type(self).__name__, self.max_time, self.verbose) as monitor,
        ):
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            self.classes_ = labels.classes
            self.class_count_ = np.bincount(labels.codes, labels.weights, len(labels.classes))
            self._log_priors()  # bad priors are refused before the work
            weights = labels.sample_weight * (labels.weights > 0)
            sample = Sample.of(X, labels.codes, weights, thread_count(self.n_jobs))
            self.features_used_, self.n_iter_ = sample.columns, 1
            self._density = self._fitted(sample, monitor) if len(sample.columns) else None
            self._tables: dict[bytes, ByteTable | None] = {}
        return self

    def log_likelihood(self, X: Any) -> np.ndarray:
        """ln p(x | y), (rows, classes). It is minus infinity only for a class with no weight."""
        return self._by_tiles(self._queries(X), lambda logs: logs)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """ln p(x | y) + ln p(y)."""
        return self.log_likelihood(X) + self._log_priors()

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """ln p(y | x)."""
        X, priors = self._queries(X), self._log_priors()
        return self._by_tiles(X, lambda logs: log_softmax(logs + priors, axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """p(y | x), in the order of `classes_`. It is 0 only where the prior is."""
        X, priors = self._queries(X), self._log_priors()
        least = np.where(np.isfinite(priors), np.finfo(np.float64).tiny, 0)
        return self._by_tiles(X, lambda logs: np.maximum(softmax(logs + priors, axis=1), least))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class; in a tie, the first."""
        X, priors = self._queries(X), self._log_priors()

        def decide(rows: Any) -> np.ndarray:
            return self._by_tiles(rows, lambda logs: (logs + priors).argmax(axis=1), by_class=False)

        is_bytes = isinstance(X, np.ndarray) and X.dtype == np.uint8 and len(X) >= _TABLE_FROM
        if is_bytes and (table := self._table(priors)) is not None:
            return self.classes_.take(table.look_up(X, thread_count(self.n_jobs), decide))
        return self.classes_.take(decide(X))

    @property
    def class_prior_(self) -> np.ndarray:
        check_is_fitted(self)
        return possible_priors(self.priors, self.classes_, self.class_count_)

    @property
    def mixtures_(self) -> list[Any]:
        mixtures = iter(self._density_as(Gaussians).mixtures)
        return [next(mixtures) if count else None for count in self.class_count_]

    @property
    def n_components_(self) -> np.ndarray:
        return np.array([len(each.weights) if each else 0 for each in self.mixtures_])

    @property
    def shrinkage_(self) -> np.ndarray:
        shrinkage = np.zeros(len(self.classes_))
        shrinkage[self.class_count_ > 0] = self._density_as(Gaussians).shrinkage
        return shrinkage

    @property
    def bins_(self) -> int:
        return int(self._density_as(Histograms).grid.bins)

    @property
    def bandwidth_(self) -> np.ndarray:
        return self._density_as(KernelDensities).bandwidth.copy()

    def _density_as(self, kind: type) -> Any:
        check_is_fitted(self)
        if not isinstance(self._density, kind):
            raise AttributeError("The fitted density does not have this attribute.")
        return self._density

    def _check_parameters(self) -> None:
        check_choice("density", self.density, DENSITIES)
        check_choice("covariance", self.covariance, ("full", "diagonal", "shared"))
        _check_auto("shrinkage", self.shrinkage, at_least=0, at_most=1)
        _check_auto("n_components", self.n_components, at_least=1, integer=True)
        _check_auto("bins", self.bins, at_least=1, at_most=MAX_BINS, integer=True)
        for width in np.ravel(np.array(self.bandwidth, object)):
            _check_auto("bandwidth", width, at_least=1e-140)
        check_flags(self, "per_feature")
        check_number("smoothing", self.smoothing, above=0)
        check_number("tol", self.tol, at_least=0)
        check_number("max_iter", self.max_iter, at_least=1, integer=True)
        check_resources(self)
        for name, (densities, neutral) in _APPLIES_TO.items():
            value = getattr(self, name)
            if self.density not in densities and (np.ndim(value) or value not in neutral):
                raise InputError(
                    f"{name}={value!r} needs density={' or '.join(map(repr, densities))}, but "
                    f"density is {self.density!r}."
                )
        if (self.density, self.covariance) == ("mixture", "shared"):
            raise InputError("A mixture's covariance is 'full' or 'diagonal', not 'shared'.")
        if self.priors is not None and self.class_weight is not None:
            raise InputError("priors would undo class_weight; give one of them.")

    def _fitted(self, sample: Sample, monitor: Monitor) -> Density:
        threads = thread_count(self.n_jobs)
        if self.density == "histogram":
            smoothing = float(self.smoothing)
            return Histograms.fit(sample, self.bins, self.per_feature, smoothing, threads)
        if self.density == "kde":
            return KernelDensities.fit(sample, self._given_bandwidth(), threads)
        if self.density == "gaussian":
            return fit_gaussians(sample, self.covariance, self.shrinkage, threads)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        options = EmOptions(self.tol, self.max_iter, seed)
        density, fits = fit_mixtures(
            sample, self.covariance, self.shrinkage, self.n_components, options, threads, monitor
        )
        self.n_iter_ = max(1, *(len(fit.log_likelihoods) for fit in fits))
        for limit in sorted({_STOPS[fit.stop] for fit in fits if fit.stop in _STOPS}):
            message = (
                f"BayesClassifier stopped early: it reached {limit}. Raise that for a better fit."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return density

    def _given_bandwidth(self) -> np.ndarray | None:
        if isinstance(self.bandwidth, str):
            return None
        width = self.n_features_in_
        if np.shape(self.bandwidth) not in ((), (width,)) or "auto" in np.ravel(self.bandwidth):
            raise InputError(
                f"bandwidth must be one number, or one for each of the {width} features; got "
                f"{self.bandwidth!r:.200}."
            )
        return np.full(width, self.bandwidth, np.float64)[self.features_used_]

    def _log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    def _queries(self, X: Any) -> Any:
        check_is_fitted(self)
        return check_features(self, X, reset=False)

    def _by_tiles(
        self, X: Any, finish: Callable[[np.ndarray], np.ndarray], *, by_class: bool = True
    ) -> np.ndarray:
        """`finish` of each tile's log likelihoods, joined. `by_class` if it keeps their shape."""
        density, live = self._density, self.class_count_ > 0
        require_table(X.shape[0], len(live) if by_class else 1, 16)  # the tiles, and their join
        columns = slice(None) if len(self.features_used_) == X.shape[1] else self.features_used_

        def run(part: slice) -> np.ndarray:
            logs = np.full((len(live), part.stop - part.start), -np.inf).T  # quick to sum by row
            rows = to_dense(X[part][:, columns])
            logs[:, live] = 0 if density is None else density.log_likelihoods(rows)
            return finish(logs)

        size = max(256, min(16384, _TILE_VALUES // max(X.shape[1], len(live))))
        parts = spans(X.shape[0], 512 if isinstance(density, KernelDensities) else size)
        with single_threaded_blas():
            return np.concatenate(parallel_map(run, parts, thread_count(self.n_jobs)))

    def _table(self, log_priors: np.ndarray) -> ByteTable | None:
        """A histogram decides alike throughout a cell, so it need decide only once for each."""
        if not isinstance(self._density, Histograms):
            return None
        tables, key = self._tables, log_priors.tobytes()
        if key not in tables:
            bins = np.zeros((256, self.n_features_in_), np.uint16)
            bins[:, self.features_used_] = self._density.grid.cells(np.arange(256)[:, None])
            self._tables = tables = {key: ByteTable(bins) if ByteTable.fits(bins) else None}
        return tables[key]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_tables": {}} if "_tables" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _export_state(self) -> dict[str, Any]:
        state = {
            "classes": self.classes_,
            "class_count": self.class_count_,
            "features_used": self.features_used_,
            "n_iter": self.n_iter_,
        }
        for name, kind in _SAVED_AS.items():
            if isinstance(self._density, kind):
                state[name] = self._density.export()
        return state

    def _import_state(self, state: SavedState) -> None:
        self.classes_ = state.classes()
        self.class_count_ = counts = state.array("class_count", (len(self.classes_),))
        state.require(counts.min() >= 0 and counts.any(), "its class counts are not valid")
        self.features_used_ = used = state.array("features_used", (None,), "i")
        width = getattr(self, "n_features_in_", 0)
        in_order = (np.diff([-1, *used.tolist(), width]) > 0).all()
        state.require(width and in_order, "its features are out of range")
        self.n_iter_ = state.value("n_iter", int)
        self._density, self._tables = None, {}
        if len(used):
            names = [name for name in _SAVED_AS if name in state]
            state.require(len(names) == 1, "it needs exactly one density")
            saved = SavedState(state.value(names[0], dict))
            self._density = _SAVED_AS[names[0]].restore(saved, np.count_nonzero(counts), len(used))
        self._log_priors()


def _check_auto(name: str, value: Any, **bounds: Any) -> None:
    if not (isinstance(value, str) and value == "auto"):
        try:
            check_number(name, value, **bounds)
        except InputError as error:
            raise InputError(str(error).replace("must be", "must be 'auto' or", 1)) from None
