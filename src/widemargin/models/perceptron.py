"""The multilayer perceptron."""

import copy
import math
import warnings
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.models.linear.base import NEVER
from widemargin.protocol import shared
from widemargin.protocol.batches import check_batch_labels
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import CLASS_PRIOR, Classifier, KeepsMeans, declared
from widemargin.protocol.inputs import Labels, check_features, check_labels, unchanged_on_failure
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory, require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.types import Matrix
from widemargin.solvers.perceptron.epochs import History, Schedule, TrainingSet, train
from widemargin.solvers.perceptron.lbfgs import descend
from widemargin.solvers.perceptron.network import Network
from widemargin.solvers.perceptron.steps import Adam, Moments, Momentum, Rule
from widemargin.solvers.solution import Certificate, Stop

_NO_BOUND = Certificate.of(math.nan, math.nan, "float32", converged=False)
_BYTES_PER_WEIGHT = 20  # itself, two moments, the best so far, and the one it may replace
_BYTES_UNDER_LBFGS = 350  # in float64: ten pairs of changes, and the gradients of the shards
_UNFINISHED = (
    "MLPClassifier stopped early: it was still improving at its limit, {}. Raise that, "
    "or scale the features (StandardScaler, or --scale)."
)
_Activation = Literal["relu", "tanh", "logistic", "identity"]
_Share = Annotated[float, Bounds(at_least=0, at_most=1 - 1e-6)]


def _can_stream(model: "MLPClassifier") -> bool:
    if model.early_stopping:
        raise AttributeError("partial_fit does not support early_stopping=True.")
    return True


@declared
class MLPClassifier(Classifier, KeepsMeans):
    """A multilayer perceptron, by default trained by Adam in float32. It needs scaled features.

    Each batch lowers its rows' weighted log loss plus `alpha |W|^2 / 2`, over its weight.

    Notes
    -----
    "lbfgs" suits small sets. It takes all rows at once, so Adam stands in for it in `partial_fit`
    and with `early_stopping`. It stops when no derivative exceeds `tol`.

    The other solvers stop when more than `n_iter_no_change` epochs in a row gain less than `tol` on
    the best loss, or with `early_stopping` on the best accuracy of the held-out rows.

    The "adaptive" learning rate is divided by 5 whenever `fit` would stop. Under "sgd" alone,
    "invscaling" divides it by the rows seen, to the `power_t`.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [0, 1, 1, 0]
    >>> model = wm.MLPClassifier((16,), solver="lbfgs", random_state=0).fit(X, y)
    >>> model.predict(X)
    array([0, 1, 1, 0])
    """

    hidden_layer_sizes: Annotated[int | ArrayLike, "The units in each hidden layer."] = (100,)
    activation: Annotated[_Activation, "Of the hidden layers."] = "relu"
    _: KW_ONLY
    solver: Annotated[Literal["adam", "sgd", "lbfgs"], "How the weights are found."] = "adam"
    alpha: Annotated[float, Bounds(at_least=0), "The L2 penalty. The intercepts are free."] = 1e-4
    batch_size: Annotated[
        Literal["auto"] | int, Bounds(at_least=1), "Rows for each step. 'auto' is 200."
    ] = "auto"
    learning_rate: Annotated[
        Literal["constant", "adaptive", "invscaling"], "How the steps shrink."
    ] = "constant"
    learning_rate_init: Annotated[float, Bounds(above=0, at_most=1e10), "The first rate."] = 1e-3
    power_t: Annotated[float, Bounds(at_least=0), "The power of 'invscaling'."] = 0.5
    max_iter: Annotated[int, Bounds(at_least=1), "The most epochs, or steps of 'lbfgs'."] = 200
    shuffle: shared.Shuffle = True
    random_state: shared.RandomState = None
    tol: Annotated[float, Bounds(at_least=0), "The gain that counts as progress."] = 1e-4
    verbose: shared.Verbose = False
    warm_start: shared.WarmStart = False
    momentum: Annotated[float, Bounds(at_least=0, at_most=1), "Of 'sgd'."] = 0.9
    nesterovs_momentum: Annotated[bool, "Whether 'sgd' looks a step ahead."] = True
    early_stopping: Annotated[bool, "Stop by held-out rows, and keep the best epoch."] = False
    validation_fraction: Annotated[_Share, "The share of each class that is held out."] = 0.1
    beta_1: Annotated[_Share, "The decay of Adam's mean gradient."] = 0.9
    beta_2: Annotated[_Share, "The decay of Adam's mean squared gradient."] = 0.999
    epsilon: Annotated[float, Bounds(at_least=1e-30, at_most=1e10), "In Adam's divisor."] = 1e-8
    n_iter_no_change: Annotated[
        float, Bounds(at_least=1, infinite=True), "The epochs to wait for progress."
    ] = 10
    max_fun: Annotated[int, Bounds(at_least=1), "The most evaluations by 'lbfgs'."] = 15000
    class_weight: shared.ClassWeight = None
    n_jobs: shared.NJobs = None
    max_time: shared.MaxTime = None

    coefs_: list[np.ndarray] = fitted("Each layer's weights, of shape (inputs, outputs).")
    intercepts_: list[np.ndarray] = fitted("Each layer's intercepts.")
    n_layers_: int = fitted("The number of layers, with the input and the output.")
    n_outputs_: int = fitted("One for each class, or one for two classes.")
    out_activation_: str = fitted("'logistic' for one output, and otherwise 'softmax'.")
    loss_curve_: list[float] = fitted("The mean objective of each epoch.")
    loss_: float = fitted("The last of `loss_curve_`.")
    best_loss_: float | None = fitted("The least of `loss_curve_`, unless it stopped early.")
    validation_scores_: list[float] | None = fitted("The held-out accuracy after each epoch.")
    best_validation_score_: float | None = fitted("The highest of `validation_scores_`.")
    class_prior_: np.ndarray = fitted(CLASS_PRIOR)
    n_iter_: int = saved("iterations", "The epochs of the last call.")
    t_: int = saved("rows_seen", "The rows seen so far.")
    _activation: _Activation = saved("activation")
    _class_totals: np.ndarray = saved("class_totals", shape=("classes",))
    _seed: int = saved("seed")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._checked_fit():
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
            is_last = self.n_iter_ >= self.max_iter
            limit = f"max_iter={self.max_iter}" if is_last else f"max_fun={self.max_fun}"
            warnings.warn(_UNFINISHED.format(limit), ConvergenceWarning, stacklevel=2)
        else:
            warn_if_stopped(self, [stop], _NO_BOUND)
        return self

    @available_if(_can_stream)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: Weights = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a batch. The first call needs `classes`: every label that can come."""
        self._check_parameters()
        known = self.classes_ if self.__sklearn_is_fitted__() else None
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

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class."""
        winners = self._logits(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: ArrayLike) -> np.ndarray:
        """In float32 for input that fits it, and otherwise in float64."""
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        network = Network(self.coefs_, self.intercepts_, self._activation)
        dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
        if any(array.dtype != dtype for array in self.coefs_ + self.intercepts_):
            network = network.copy(dtype)
        require_table(X.shape[0], len(self.classes_), 2 * np.dtype(dtype).itemsize)
        logits = network.logits(X, self._threads)
        if not np.isfinite(logits).all():
            raise InputError("X is so large that the scores overflow.")
        return logits

    def _check_parameters(self) -> None:
        for size in self._hidden_sizes():
            check_number("each of hidden_layer_sizes", size, at_least=1, integer=True)
        super()._check_parameters()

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
        self._activation = self.activation
        self.coefs_, self.intercepts_, _ = Network.random(widths, self.activation, random)
        self.classes_, self._seed = classes, int(random.randint(2**31 - 1))
        self.loss_curve_, self.validation_scores_ = [], None
        self._moments: Moments | None = None
        self._class_totals = np.zeros(len(classes))
        self.t_, self.n_iter_ = 0, 0
        self._describe()

    def _learn(self, X: Matrix, labels: Labels, codes: np.ndarray, afresh: bool) -> Stop:
        """`afresh` says that these rows are the whole training set."""
        network = Network(self.coefs_, self.intercepts_, self._activation).copy()
        last, weights = network.biases[-1], labels.weights
        last[last <= NEVER / 2] = 0  # a class that was ruled out may have weight now
        totals = np.bincount(labels.codes, weights, len(self.classes_))
        self._class_totals = totals if afresh else totals + self._class_totals
        if not np.isfinite(self._class_totals.sum()):
            raise InputError("The weights are too large to be added up; rescale them.")
        data = TrainingSet(X, codes, weights, *self._split(codes, np.flatnonzero(weights)))
        threads = self._threads
        with self._monitored() as monitor:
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
        return "coefs_" in vars(self)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "layers": [
                {"weights": weights, "intercepts": intercepts}
                for weights, intercepts in zip(self.coefs_, self.intercepts_, strict=True)
            ],
            "losses": np.array(self.loss_curve_, np.float64),
            "validation_scores": np.array(self.validation_scores_ or [], np.float64),
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        count, width = len(self.classes_), self.n_features_in_
        self.coefs_, self.intercepts_, self._moments = [], [], None
        for layer in state.value("layers", list):
            state.require(isinstance(layer, dict) and width > 0, "a layer is not valid")
            self.coefs_.append(SavedState(layer).array("weights", (width, None)))
            width = self.coefs_[-1].shape[1]
            self.intercepts_.append(SavedState(layer).array("intercepts", (width,)))
        fits = self.coefs_ and width == (1 if count == 2 else count)
        state.require(fits, "its outputs do not match its classes")
        self.loss_curve_ = state.array("losses", (None,)).tolist()
        self.validation_scores_ = state.array("validation_scores", (None,)).tolist() or None
        state.require(
            min(self.t_, self._seed, self._class_totals.min()) >= 0, "a count is negative"
        )
        self._describe()
