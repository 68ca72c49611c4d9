"""The generative classifier: a density for each class, and Bayes' rule."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.bayes.gaussians import EmOptions, Gaussians, fit_gaussians, fit_mixtures
from widemargin.models.bayes.histogram import MAX_BINS, Histograms
from widemargin.models.bayes.kde import KernelDensities
from widemargin.models.bayes.lookup import ByteTable
from widemargin.models.bayes.sample import Density, Sample
from widemargin.protocol import shared
from widemargin.protocol.estimator import Classifier, KeepsMeans, declared
from widemargin.protocol.inputs import check_features, check_labels
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.priors import possible_priors
from widemargin.protocol.state import SavedState, cache, saved
from widemargin.protocol.types import ArrayLike, Priors, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import Matrix
from widemargin.solvers.solution import Stop

_Auto = Literal["auto"]
Kind = TypeVar("Kind")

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


@declared
class BayesClassifier(Classifier, KeepsMeans):
    """Learns a density p(x | y) for each class, and predicts the greatest p(x | y) p(y).

    No automatic choice depends on the features' units, or is misled by repeated rows. A feature
    that is constant in training is left out of the densities.

    Notes
    -----
    `priors="uniform"` is the maximum-likelihood rule. Shares or counts are in the order of
    `classes_`, or by label. A prior of 0 switches a class off, and priors can be changed on a
    fitted model. `class_weight` multiplies the frequencies, so it excludes `priors`.

    A "diagonal" covariance is naive Bayes. A "shared" one, for "gaussian" alone, is linear
    discriminant analysis.

    "auto" chooses a mixture's size by BIC, and the rest by leave-one-out.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.BayesClassifier("kde").fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    density: Annotated[
        Literal["gaussian", "histogram", "kde", "mixture"], "'kde' puts a Gaussian on every row."
    ] = "gaussian"
    priors: Annotated[Priors, "Shares or counts. None is the class frequencies."] = None
    _: KW_ONLY
    covariance: Annotated[Literal["full", "diagonal", "shared"], "Of each Gaussian."] = "full"
    shrinkage: Annotated[
        _Auto | float,
        Bounds(at_least=0, at_most=1),
        "How far each covariance is moved towards the features' variances within classes.",
    ] = "auto"
    n_components: Annotated[_Auto | int, Bounds(at_least=1), "Of each class's mixture."] = "auto"
    bins: Annotated[_Auto | int, Bounds(at_least=1, at_most=MAX_BINS), "On each feature."] = "auto"
    per_feature: Annotated[bool, "Multiply a histogram of each feature, not a joint one."] = False
    smoothing: Annotated[
        float, Bounds(above=0), "The imagined rows that each histogram takes from a coarser one."
    ] = 1.0
    bandwidth: Annotated[
        _Auto | float | ArrayLike,
        Bounds(at_least=1e-140, each=True),
        "The standard deviation of the 'kde' kernel in X's units, or one for each feature.",
    ] = "auto"
    class_weight: shared.ClassWeight = None
    tol: Annotated[float, Bounds(at_least=0), "EM's least gain in mean log likelihood."] = 1e-3
    max_iter: Annotated[int, Bounds(at_least=1), "The most steps of EM."] = 300
    max_time: shared.MaxTime = None
    random_state: shared.RandomState = 0
    n_jobs: shared.NJobs = None
    verbose: shared.Verbose = False

    class_count_: np.ndarray = saved(
        "class_count", "Each class's weight, times its `class_weight`.", read=SavedState.shares
    )
    features_used_: np.ndarray = saved(
        "features_used", "The positions of the features that vary.", shape=(None,), kinds="i"
    )
    n_iter_: int = saved("n_iter", "The most steps of a kept mixture; 1 for other densities.")
    _tables: dict[bytes, ByteTable | None] = cache()

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Learn the densities. A row of weight 2 counts as two rows."""
        with (
            self._checked_fit(),
            single_threaded_blas(),
            self._monitored() as monitor,
        ):
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            self.classes_ = labels.classes
            self.class_count_ = np.bincount(labels.codes, labels.weights, len(labels.classes))
            self._log_priors()  # bad priors are refused before the work
            weights = labels.sample_weight * (labels.weights > 0)
            sample = Sample.of(X, labels.codes, weights, self._threads)
            self.features_used_, self.n_iter_ = sample.columns, 1
            self._density = self._fitted(sample, monitor) if len(sample.columns) else None
            self._tables = {}
        return self

    def log_likelihood(self, X: ArrayLike) -> np.ndarray:
        """ln p(x | y), (rows, classes). It is minus infinity only for a class with no weight."""
        return self._by_tiles(self._queries(X), lambda logs: logs)

    def predict_joint_log_proba(self, X: ArrayLike) -> np.ndarray:
        """ln p(x | y) + ln p(y)."""
        return self.log_likelihood(X) + self._log_priors()

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """ln p(y | x)."""
        X, priors = self._queries(X), self._log_priors()
        return self._by_tiles(X, lambda logs: log_softmax(logs + priors, axis=1))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """p(y | x), in the order of `classes_`. It is 0 only where the prior is."""
        X, priors = self._queries(X), self._log_priors()
        least = np.where(np.isfinite(priors), np.finfo(np.float64).tiny, 0)
        return self._by_tiles(X, lambda logs: np.maximum(softmax(logs + priors, axis=1), least))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class; in a tie, the first."""
        X, priors = self._queries(X), self._log_priors()

        def decide(rows: Matrix) -> np.ndarray:
            return self._by_tiles(rows, lambda logs: (logs + priors).argmax(axis=1), by_class=False)

        is_bytes = isinstance(X, np.ndarray) and X.dtype == np.uint8 and len(X) >= _TABLE_FROM
        if is_bytes and (table := self._table(priors)) is not None:
            return self.classes_.take(table.look_up(X, self._threads, decide))
        return self.classes_.take(decide(X))

    @property
    def class_prior_(self) -> np.ndarray:
        """The priors in use, in the order of `classes_`."""
        check_is_fitted(self)
        return possible_priors(self.priors, self.classes_, self.class_count_)

    @property
    def mixtures_(self) -> list[Any]:
        """Each class's Gaussians: `weights`, `means` and `covariances`. None without weight."""
        mixtures = iter(self._density_as(Gaussians).mixtures)
        return [next(mixtures) if count else None for count in self.class_count_]

    @property
    def n_components_(self) -> np.ndarray:
        """The size of each class's mixture."""
        return np.array([len(each.weights) if each else 0 for each in self.mixtures_])

    @property
    def shrinkage_(self) -> np.ndarray:
        """For Gaussians and mixtures, the shrinkage of each class."""
        shrinkage = np.zeros(len(self.classes_))
        shrinkage[self.class_count_ > 0] = self._density_as(Gaussians).shrinkage
        return shrinkage

    @property
    def bins_(self) -> int:
        """A histogram's bins on each feature."""
        return int(self._density_as(Histograms).grid.bins)

    @property
    def bandwidth_(self) -> np.ndarray:
        """That of a kernel density estimate, for each feature that varies."""
        return self._density_as(KernelDensities).bandwidth.copy()

    def _density_as(self, kind: type[Kind]) -> Kind:
        check_is_fitted(self)
        if not isinstance(self._density, kind):
            raise AttributeError("The fitted density does not have this attribute.")
        return self._density

    def _check_parameters(self) -> None:
        super()._check_parameters()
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
        threads = self._threads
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
        width, given = self.n_features_in_, np.asarray(self.bandwidth)
        if given.shape not in ((), (width,)) or "auto" in given.ravel():
            raise InputError(
                f"bandwidth must be one number, or one for each of the {width} features; got "
                f"{self.bandwidth!r:.200}."
            )
        return np.full(width, self.bandwidth, np.float64)[self.features_used_]

    def _log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    def _queries(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return check_features(self, X, reset=False)

    def _by_tiles(
        self, X: Matrix, finish: Callable[[np.ndarray], np.ndarray], *, by_class: bool = True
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
            return np.concatenate(parallel_map(run, parts, self._threads))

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

    def _export_state(self) -> dict[str, Any]:
        state = super()._export_state()
        for name, kind in _SAVED_AS.items():
            if isinstance(self._density, kind):
                state[name] = self._density.export()
        return state

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        used, counts, self._density = self.features_used_, self.class_count_, None
        in_order = (np.diff([-1, *used.tolist(), self.n_features_in_]) > 0).all()
        state.require(in_order, "its features are out of range")
        if len(used):
            names = [name for name in _SAVED_AS if name in state]
            state.require(len(names) == 1, "it needs exactly one density")
            own = SavedState(state.value(names[0], dict))
            self._density = _SAVED_AS[names[0]].restore(own, np.count_nonzero(counts), len(used))
        self._log_priors()
