"""The multilayer perceptron."""

import copy
import math
import warnings
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.models.linear.base import NEVER
from widemargin.protocol.batches import check_batch_labels
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import Labels, check_features, check_labels, unchanged_on_failure
from widemargin.protocol.parameters import check_choice, check_flags, check_number, check_resources
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import require_memory, require_table
from widemargin.runtime.progress import Monitor, monitored
from widemargin.solvers.perceptron.epochs import History, Schedule, TrainingSet, train
from widemargin.solvers.perceptron.lbfgs import descend
from widemargin.solvers.perceptron.network import ACTIVATIONS, Network
from widemargin.solvers.perceptron.steps import Adam, Moments, Momentum, Rule
from widemargin.solvers.solution import Certificate, Stop

_NO_BOUND = Certificate.of(math.nan, math.nan, "float32", converged=False)
_BYTES_PER_WEIGHT = 20  # itself, two moments, the best so far, and the one it may replace
_BYTES_UNDER_LBFGS = 350  # in float64: ten pairs of changes, and the gradients of the shards
_UNFINISHED = (
    "MLPClassifier stopped early: it was still improving at its limit, {}. Raise that, "
    "or scale the features (StandardScaler, or --scale)."
)


def _can_stream(model: "MLPClassifier") -> bool:
    if model.early_stopping:
        raise AttributeError("partial_fit does not support early_stopping=True.")
    return True


class MLPClassifier(ClassifierMixin, BaseEstimator):
    """A multilayer perceptron, by default trained by Adam in float32. It needs scaled features.

    Each batch lowers its rows' weighted log loss plus `alpha |W|^2 / 2`, over its weight.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer.
        activation: "relu", "tanh", "logistic" or "identity".
        solver: "adam", "sgd", or "lbfgs", which suits small sets. That takes all rows at once, so
            Adam stands in for it in `partial_fit` and with `early_stopping`.
        alpha: The L2 penalty. The intercepts are free.
        batch_size: Rows for each step. "auto" is 200.
        learning_rate: "constant", or "adaptive" to divide the rate by 5 whenever `fit` would stop.
            Under "sgd" alone, "invscaling" divides it by the rows seen, to the `power_t`.
        learning_rate_init: The first rate of "adam" and "sgd".
        beta_1, beta_2, epsilon: Of "adam".
        momentum, nesterovs_momentum: Of "sgd".
        max_iter: The most epochs, or iterations of "lbfgs". `max_fun` bounds its evaluations.
        tol, n_iter_no_change: `fit` stops when more than this many epochs in a row gain less than
            `tol` on the best loss, or on the best validation accuracy. "lbfgs" stops when no
            derivative exceeds `tol`.
        early_stopping: Hold out `validation_fraction` of each class, stop by the accuracy on those
            rows, and keep the best epoch.
        shuffle: Whether each epoch takes the rows in a new order.
        random_state: Seeds the first weights, the orders and the validation rows.
        warm_start: `fit` goes on from the present weights, as `partial_fit` always does.

    `class_weight`, `verbose`, `n_jobs` and `max_time` are as in `LinearSVC`.

    Attributes:
        coefs_, intercepts_: Each layer's weights, (inputs, outputs), and intercepts. Two classes
            have one output.
        loss_curve_: The mean objective of each epoch. `loss_` is the last, `best_loss_` the least.
        validation_scores_, best_validation_score_: With early stopping, and otherwise None.
        class_prior_: Each class's share of the weight, class weights included.
        classes_, n_iter_, t_, n_layers_, n_outputs_, out_activation_: As in scikit-learn.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        class_weight: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.max_time = max_time

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        self._check_parameters()
        with unchanged_on_failure(self):
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            present = np.flatnonzero(labels.frequencies)
            if self.warm_start and self._fits(labels.classes):
                stop = self._learn(X, labels, labels.codes, afresh=True)
            else:
                self._begin(labels.classes, len(present))
                codes = np.searchsorted(present, labels.codes)
                stop = self._learn(X, labels, codes, afresh=True)
            if len(present) < len(labels.classes):
                self._rule_out_all_but(present)
        if stop is Stop.ITERATION_LIMIT:
            name = "max_iter" if self.n_iter_ >= self.max_iter else "max_fun"
            limit = f"{name}={getattr(self, name)}"
            warnings.warn(_UNFINISHED.format(limit), ConvergenceWarning, stacklevel=2)
        else:
            warn_if_stopped(self, [stop], _NO_BOUND)
        return self

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Make one pass over a batch. The first call needs `classes`: every label that can come."""
        self._check_parameters()
        known = getattr(self, "classes_", None)
        with unchanged_on_failure(self):
            X = check_features(self, X, reset=known is None)
            labels = check_batch_labels(
                y, X.shape[0], classes, known, sample_weight, self.class_weight
            )
            if known is None:
                self._begin(labels.classes, len(labels.classes))
            if not labels.weights.any():
                return self
            stop = self._learn(X, labels, labels.codes, afresh=False)
        warn_if_stopped(self, {stop} & {Stop.TIME_LIMIT}, _NO_BOUND)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        winners = self._logits(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> np.ndarray:
        """In float32 for input that fits it, and otherwise in float64."""
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        network = Network(self.coefs_, self.intercepts_, self._activation)
        dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
        if any(array.dtype != dtype for array in self.coefs_ + self.intercepts_):
            network = network.copy(dtype)
        require_table(X.shape[0], len(self.classes_), 2 * np.dtype(dtype).itemsize)
        logits = network.logits(X, thread_count(self.n_jobs))
        if not np.isfinite(logits).all():
            raise InputError("X is so large that the scores overflow.")
        return logits

    def _check_parameters(self) -> None:
        for size in self._hidden_sizes():
            check_number("each of hidden_layer_sizes", size, at_least=1, integer=True)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("solver", self.solver, ("adam", "sgd", "lbfgs"))
        check_choice("learning_rate", self.learning_rate, ("constant", "adaptive", "invscaling"))
        if self.batch_size != "auto":
            check_number("batch_size", self.batch_size, at_least=1, integer=True)
        for name in ("max_iter", "max_fun"):
            check_number(name, getattr(self, name), at_least=1, integer=True)
        check_number("momentum", self.momentum, at_least=0, at_most=1)
        check_number("n_iter_no_change", self.n_iter_no_change, at_least=1, infinite=True)
        check_number("learning_rate_init", self.learning_rate_init, above=0, at_most=1e10)
        check_number("epsilon", self.epsilon, at_least=1e-30, at_most=1e10)
        for name in ("alpha", "tol", "power_t"):
            check_number(name, getattr(self, name), at_least=0)
        for name in ("beta_1", "beta_2", "validation_fraction"):
            check_number(name, getattr(self, name), at_least=0, at_most=1 - 1e-6)
        check_flags(self, "shuffle", "warm_start", "early_stopping", "nesterovs_momentum")
        check_resources(self)

    def _hidden_sizes(self) -> list[Any]:
        sizes = self.hidden_layer_sizes
        return list(sizes) if np.iterable(sizes) else [sizes]

    def _fits(self, classes: np.ndarray) -> bool:
        """Whether the present weights are of the network that is asked for."""
        return (
            self.__sklearn_is_fitted__()
            and np.array_equal(self.classes_, classes)
            and self._activation == self.activation
            and [len(each) for each in self.coefs_] == [self.n_features_in_, *self._hidden_sizes()]
        )

    def _begin(self, classes: np.ndarray, count: int) -> None:
        """A random network for `count` classes."""
        widths = [self.n_features_in_, *map(int, self._hidden_sizes()), 1 if count == 2 else count]
        size = _BYTES_UNDER_LBFGS if self.solver == "lbfgs" else _BYTES_PER_WEIGHT
        require_memory(
            size * sum(a * b for a, b in pairwise(widths)),
            f"A network of {' x '.join(f'{width:,}' for width in widths)}",
            "Use smaller layers, or drop the columns that are never used",
        )
        random = check_random_state(self.random_state)
        self.coefs_, self.intercepts_, self._activation = Network.random(
            widths, self.activation, random
        )
        self.classes_, self._seed = classes, int(random.randint(2**31 - 1))
        self.loss_curve_: list[float] = []
        self.validation_scores_: list[float] | None = None
        self._moments: Moments | None = None
        self._class_totals: np.ndarray = np.zeros(len(classes))
        self.t_, self.n_iter_ = 0, 0
        self._describe()

    def _learn(self, X: Any, labels: Labels, codes: np.ndarray, afresh: bool) -> Stop:
        """`afresh` says that these rows are the whole training set."""
        network = Network(self.coefs_, self.intercepts_, self._activation).copy()
        last, weights = network.biases[-1], labels.weights
        last[last <= NEVER / 2] = 0  # a class that was ruled out may have weight now
        totals = np.bincount(labels.codes, weights, len(self.classes_))
        self._class_totals = totals if afresh else totals + self._class_totals
        if not np.isfinite(self._class_totals.sum()):
            raise InputError("The weights are too large to be added up; rescale them.")
        data = TrainingSet(X, codes, weights, *self._split(codes, np.flatnonzero(weights)))
        threads = thread_count(self.n_jobs)
        with monitored("MLPClassifier", self.max_time, self.verbose) as monitor:
            if self.solver == "lbfgs" and afresh and not self.early_stopping:
                limits, self._moments = (self.max_iter, self.max_fun), None
                history = descend(network, data, self.alpha, self.tol, limits, threads, monitor)
            else:
                history = self._by_batches(network, data, afresh, threads, monitor)
        self.coefs_, self.intercepts_, _ = history.network
        self.loss_curve_ = self.loss_curve_ + history.losses
        self.validation_scores_ = history.scores or None
        self.n_iter_, self.t_ = len(history.losses), self.t_ + history.rows_seen
        self._describe()
        return history.stop

    def _by_batches(
        self, network: Network, data: TrainingSet, afresh: bool, threads: int, monitor: Monitor
    ) -> History:
        is_sgd, rate = self.solver == "sgd", float(self.learning_rate_init)
        rule: Rule = Adam(rate, float(self.beta_1), float(self.beta_2), float(self.epsilon))
        if is_sgd:
            rule = Momentum(rate, float(self.momentum), bool(self.nesterovs_momentum))
        moments = copy.deepcopy(self._moments)
        if moments is None or moments.rule is not type(rule):
            moments = Moments(network, type(rule))
        random = np.random.default_rng([self._seed, self.t_])
        schedule = Schedule(
            epochs=self.max_iter if afresh else 1,
            batch_size=200 if self.batch_size == "auto" else int(self.batch_size),
            tol=float(self.tol),
            patience=self.n_iter_no_change,
            slow_down=self.learning_rate == "adaptive",
            shuffler=random if self.shuffle else None,
            power=float(self.power_t) if is_sgd and self.learning_rate == "invscaling" else 0.0,
            rows_before=self.t_,
        )
        history = train(network, moments, data, float(self.alpha), rule, schedule, threads, monitor)
        self._moments = moments if self.warm_start or not afresh else None
        return history

    def _split(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows to learn from, and those held out: a share of each class, but never all."""
        if not self.early_stopping:
            return rows, None
        rows = np.random.default_rng(self._seed).permutation(rows)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        sizes = np.bincount(codes[rows])
        ranks = np.arange(len(rows)) - (np.cumsum(sizes) - sizes).repeat(sizes)
        held = ranks < np.minimum(np.round(self.validation_fraction * sizes), sizes - 1).repeat(
            sizes
        )
        if not held.any():
            raise InputError(
                f"validation_fraction={self.validation_fraction:g} of {len(rows)} rows leaves none "
                "to stop by. Raise it, or set early_stopping=False."
            )
        return np.sort(rows[~held]), np.sort(rows[held])

    def _rule_out_all_but(self, present: np.ndarray) -> None:
        """Give every class an output, with which one that has no weight never wins."""
        weights, biases, count = self.coefs_[-1], self.intercepts_[-1], len(self.classes_)
        self.coefs_[-1] = np.zeros((len(weights), count), np.float32)
        self.intercepts_[-1] = np.full(count, NEVER, np.float32)
        self.intercepts_[-1][present] = 0
        outputs = present[1:] if len(biases) == 1 else present
        own = present if len(biases) == count else slice(None)
        self.coefs_[-1][:, outputs], self.intercepts_[-1][outputs] = weights[:, own], biases[own]
        self._moments = None
        self._describe()

    def _describe(self) -> None:
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.out_activation_ = "logistic" if self.n_outputs_ == 1 else "softmax"
        scores = self.validation_scores_
        self.best_validation_score_ = max(scores) if scores else None
        if self.loss_curve_:
            self.loss_ = self.loss_curve_[-1]
            self.best_loss_ = None if scores else min(self.loss_curve_)
        if self._class_totals.any():
            self.class_prior_ = self._class_totals / self._class_totals.sum()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {
            "classes": self.classes_,
            "activation": self._activation,
            "layers": [
                {"weights": weights, "intercepts": intercepts}
                for weights, intercepts in zip(self.coefs_, self.intercepts_, strict=True)
            ],
            "class_totals": self._class_totals,
            "losses": np.array(self.loss_curve_, np.float64),
            "validation_scores": np.array(self.validation_scores_ or [], np.float64),
            "iterations": self.n_iter_,
            "rows_seen": self.t_,
            "seed": self._seed,
        }

    def _import_state(self, state: SavedState) -> None:
        self.classes_, self._activation = state.classes(), state.value("activation", str)
        state.require(self._activation in ACTIVATIONS, "its activation is unknown")
        count, width = len(self.classes_), getattr(self, "n_features_in_", 0)
        self.coefs_, self.intercepts_, self._moments = [], [], None
        for layer in state.value("layers", list):
            state.require(isinstance(layer, dict) and width > 0, "a layer is not valid")
            self.coefs_.append(SavedState(layer).array("weights", (width, None)))
            width = self.coefs_[-1].shape[1]
            self.intercepts_.append(SavedState(layer).array("intercepts", (width,)))
        fits = self.coefs_ and width == (1 if count == 2 else count)
        state.require(fits, "its outputs do not match its classes")
        self._class_totals = state.array("class_totals", (count,))
        self.loss_curve_ = state.array("losses", (None,)).tolist()
        self.validation_scores_ = state.array("validation_scores", (None,)).tolist() or None
        self.n_iter_, self.t_ = state.value("iterations", int), state.value("rows_seen", int)
        self._seed = state.value("seed", int)
        state.require(
            min(self.t_, self._seed, self._class_totals.min()) >= 0, "a count is negative"
        )
        self._describe()
