"""The kernel support vector classifier."""

import contextlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.evaluator import row_count
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.layout import to_dense
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.standard import CentredLinear, Linear
from widemargin.models import voting
from widemargin.models.pairwise_fit import PairwiseFit, fit_pairs
from widemargin.models.pairwise_scores import PairScorer, linear_weights
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import Labels, check_labels, unchanged_on_failure
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.protocol.parameters import check_choice, check_flags, check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory, thread_count
from widemargin.runtime.progress import Monitor, monitored
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import Certificate

SMALL_PROBLEM = 500  # rows; up to here a fit is in float64, and is finished to rounding error
_CACHE_SHARE = 0.3  # of the available memory, by default


class SVC(ClassifierMixin, KernelEstimator):
    """Support vector classifier, one-vs-one, with scikit-learn's parameters and attributes.

    Each pair of classes minimises `|w|^2 / 2 + C * sum(weight * max(0, 1 - y f(x)))`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation, as in LIBSVM.
    kernel : str, Kernel or callable, default="rbf"
        A name, an object from `widemargin.kernels`, "precomputed", or a function `f(A, B)` that
        returns a block. A function also takes lists of any objects.
    degree, gamma, coef0
        For a kernel given by name. `gamma` is a number, "scale" or "auto".
    shrinking : bool, default=True
        Set aside rows that look settled. It changes the time, and not the optimum.
    probability : bool, default=False
        Only False is supported.
    tol : float, default=1e-3
        The KKT violation at which to stop, as in LIBSVM.
    cache_size : float, optional
        Megabytes of kernel values for the whole fit. By default, 30% of the available memory.
    class_weight : dict or "balanced", optional
    verbose : bool, default=False
        Show progress on stderr.
    max_iter : int, default=-1
        A limit on the two-variable steps of each pair; -1 is at least ten million.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=True
        Predict the class of the highest score. False gives a tied vote to the first class.
    random_state : ignored
        The fit is deterministic.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds after which to stop, with a warning and a usable model.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes and number of rows.
    precision : {"auto", "float32", "float64"}, default="auto"
        Of the kernel values. "auto" uses float32 where a check in float64 shows it to be enough.

    Attributes
    ----------
    certificate_ : Certificate
        The primal and dual objectives, their relative gap, and whether the fit converged.
    kernel_ : Kernel
        The kernel, with `gamma` worked out.
    margin_ : float
        For two classes, `1 / |w|`: the distance from the boundary to the margin.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_,
    n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.precision = precision

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A row of weight 2 counts as two rows."""
        self._check_parameters()
        kernel = self._checked_kernel()
        with unchanged_on_failure(self), monitored("SVC", self.max_time, self.verbose) as monitor:
            X = self._checked_samples(kernel, X, reset=True)
            labels = check_labels(y, row_count(X), sample_weight, self.class_weight)
            with contextlib.nullcontext() if kernel.takes_objects else single_threaded_blas():
                fit = self._solve(kernel, X, labels, monitor)
        warn_if_stopped(self, fit.stops, self.certificate_)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes, a score that is positive for `classes_[1]`; else see the parameters."""
        check_is_fitted(self)
        count = len(self.classes_)
        if count == 2 or self.decision_function_shape == "ovo":
            return self._evaluate(X, lambda scores: scores[:, 0] if count == 2 else scores)
        return self._evaluate(X, lambda scores: voting.pair_scores_to_class_scores(scores, count))

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        check_is_fitted(self)
        count = len(self.classes_)

        def winners(scores: np.ndarray) -> np.ndarray:
            if count == 2:
                return (scores[:, 0] > 0 if self.break_ties else scores[:, 0] >= 0).astype(np.intp)
            if self.break_ties:
                return voting.pair_scores_to_class_scores(scores, count).argmax(axis=1)
            return voting.libsvm_winners(scores, count)

        return self.classes_[self._evaluate(X, winners)]

    @property
    def coef_(self) -> Any:
        """Each pair's weights, for the linear kernel only."""
        check_is_fitted(self)
        if not isinstance(self.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return linear_weights(self._vectors, to_dense(self.dual_coef_), self.n_support_)

    @property
    def margin_(self) -> float:
        check_is_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        squared_norm = 2 * (float(abs(self.dual_coef_).sum()) - self.certificate_.dual)
        return np.inf if squared_norm <= 0 else squared_norm**-0.5

    @property
    def support_vectors_(self) -> Any:
        """The support vectors' rows. Empty for a precomputed kernel."""
        check_is_fitted(self)
        return np.empty((0, 0)) if isinstance(self.kernel_, Precomputed) else self._vectors

    @property
    def fit_status_(self) -> int:
        check_is_fitted(self)
        return 0 if self.certificate_.converged else 1

    @property
    def probA_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.empty(0)

    probB_ = probA_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_scorer_cache": []} if "_scorer_cache" in state else state

    def _check_parameters(self) -> None:
        check_number("C", self.C, above=0)
        check_number("tol", self.tol, above=0)
        check_number("max_iter", self.max_iter, at_least=-1, integer=True)
        check_number("verbose", self.verbose, at_least=0, integer=True)
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        check_flags(self, "shrinking", "break_ties", "warm_start")
        if self.probability not in (False, "deprecated"):  # the latter is scikit-learn's default
            raise InputError(
                "probability=True is not supported. Wrap the model in scikit-learn's "
                "CalibratedClassifierCV instead."
            )

    def _solve(self, kernel: Kernel, X: Any, labels: Labels, monitor: Monitor) -> PairwiseFit:
        with np.errstate(over="ignore"):
            costs = self.C * labels.weights
        if not costs.max() < 1e100 or not costs[labels.weights > 0].min() > 0:
            raise InputError("C times the weights must lie between 1e-300 and 1e100.")
        threads = thread_count(self.n_jobs)
        kernel = kernel.resolved(X, labels.sample_weight, threads)
        # Under a free intercept the linear kernel may be centred, which spares it cancellation.
        centre = CentredLinear.centre(X) if isinstance(kernel, Linear) else None
        matrix = KernelMatrix(kernel if centre is None else CentredLinear(centre), X)
        effort = self._effort(int(np.count_nonzero(costs)), threads, monitor)
        fit = fit_pairs(
            matrix, labels.codes, len(labels.classes), costs, effort, *self._guess(labels)
        )
        self._keep(kernel, X, labels, fit)
        if centre is not None:
            self.intercept_ -= np.ravel(to_dense(self.coef_ @ centre.T))
        return fit

    def _effort(self, rows: int, threads: int, monitor: Monitor) -> Effort:
        is_small = rows <= SMALL_PROBLEM
        if self.cache_size is not None:
            cache_bytes = min(self.cache_size * 2**20, np.inf if is_small else available_memory())
        else:
            cache_bytes = 2**24 if is_small else _CACHE_SHARE * available_memory()
        return Effort(
            tol=float(self.tol),
            finish=is_small and self.precision != "float32",
            precision=self.precision,
            max_iter=None if self.max_iter == -1 else int(self.max_iter),
            shrinking=bool(self.shrinking),
            cache_bytes=int(min(cache_bytes, 2**50)),
            threads=1 if is_small else threads,
            monitor=monitor,
        )

    def _guess(self, labels: Labels) -> tuple[np.ndarray | None, float]:
        """The last fit's coefficients by row, and the factor by which C has grown since."""
        if not (
            self.warm_start
            and self.__sklearn_is_fitted__()
            and self.shape_fit_[0] == len(labels.codes)
            and np.array_equal(self.classes_, labels.classes)
        ):
            return None, 1.0
        guess = np.zeros((len(labels.classes) - 1, len(labels.codes)))
        guess[:, self.support_] = to_dense(self.dual_coef_) * _sign(labels.classes)
        return guess, self.C / self._fitted_C

    def _keep(self, kernel: Kernel, X: Any, labels: Labels, fit: PairwiseFit) -> None:
        support = np.flatnonzero(fit.coef.any(axis=0))
        support = support[np.argsort(labels.codes[support], kind="stable")]
        coef = np.ascontiguousarray(fit.coef[:, support]) * _sign(labels.classes) + 0.0
        self.classes_, self.class_weight_ = labels.classes, labels.class_weight
        self.kernel_ = kernel
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(labels.codes[support], minlength=len(self.classes_)).astype(
            np.int32
        )
        self.dual_coef_ = type(X)(coef) if sp.issparse(X) else coef
        self.intercept_ = fit.intercepts * _sign(labels.classes) + 0.0
        self.n_iter_ = np.minimum(fit.iterations, np.iinfo(np.int32).max).astype(np.int32)
        self.shape_fit_ = tuple(getattr(X, "shape", (len(labels.codes),)))
        self.certificate_ = Certificate.combined(fit.certificates)
        self._vectors = support if isinstance(kernel, Precomputed) else take_rows(X, support)
        self._precision = max(part.precision for part in fit.certificates)
        self._fitted_C = float(self.C)
        self._scorer_cache: list[PairScorer] = []

    def _evaluate(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        X = self._checked_samples(self.kernel_, X, reset=False)
        if not self._scorer_cache:
            coef = to_dense(self.dual_coef_)
            arrays = (self._vectors, coef, self.n_support_, self.intercept_)
            self._scorer_cache.append(PairScorer(self.kernel_, *arrays, self._precision))
        return self._scorer_cache[0].evaluate(X, finish, thread_count(self.n_jobs))

    def _export_state(self) -> dict[str, Any]:
        return {
            "classes": self.classes_,
            "class_weight": self.class_weight_,
            "kernel": self.kernel_,
            "vectors": None if isinstance(self.kernel_, Precomputed) else self._vectors,
            "support": self.support_,
            "support_per_class": self.n_support_,
            "dual_coef": self.dual_coef_,
            "intercept": self.intercept_,
            "iterations": self.n_iter_,
            "training_rows": int(self.shape_fit_[0]),
            "certificate": self.certificate_,
            "precision": self._precision,
            "C": self._fitted_C,
        }

    def _import_state(self, state: SavedState) -> None:
        self.classes_ = state.classes()
        count, width = len(self.classes_), getattr(self, "n_features_in_", 0)
        pairs = count * (count - 1) // 2
        self.class_weight_ = state.array("class_weight", (count,))
        self.kernel_ = state.value("kernel", Kernel)
        self.shape_fit_ = (state.value("training_rows", int), width)
        self.support_ = state.array("support", (None,), "i")
        self.n_support_ = state.array("support_per_class", (count,), "i")
        vectors = len(self.support_)
        self.dual_coef_ = state.array("dual_coef", (count - 1, vectors), sparse=True)
        self.intercept_ = state.array("intercept", (pairs,))
        self.n_iter_ = state.array("iterations", (pairs,), "i")
        self._precision, self._fitted_C = state.value("precision", str), state.value("C", float)
        if isinstance(self.kernel_, Precomputed):
            state.require(self.shape_fit_[0] == width, "its kernel matrix was not square")
            self._vectors = self.support_.astype(np.intp)
        else:
            self._vectors = state.array("vectors", (vectors, width), "biuf", sparse=True)
        state.require(width > 0 and self._fitted_C > 0, "it has no features, or no C")
        state.require(self._precision in ("float32", "float64"), "its precision is unknown")
        state.require(self.kernel_.is_resolved, "its kernel has no value for gamma")
        counts = self.n_support_.tolist()
        state.require(min(counts) >= 0 and sum(counts) == vectors, "its vector counts disagree")
        in_range = (self.support_ >= 0) & (self.support_ < self.shape_fit_[0])
        state.require(in_range.all(), "a support index is out of range")
        self.certificate_ = state.value("certificate", Certificate)
        self._scorer_cache = []


def _sign(classes: np.ndarray) -> float:
    """scikit-learn turns a two-class model round, so that its score favours the second class."""
    return -1.0 if len(classes) == 2 else 1.0
