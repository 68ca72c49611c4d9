"""The linear classifier for streams."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.linear.base import (
    NEVER,
    LinearClassifier,
    SparseCoefficients,
    check_room_for_weights,
)
from widemargin.protocol.batches import check_batch_labels
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import (
    Labels,
    check_features,
    check_labels,
    unchanged_on_failure,
)
from widemargin.protocol.parameters import check_choice, check_flags, check_number, check_resources
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored
from widemargin.solvers.linear.coordinate.stochastic import (
    COUNTERS,
    LOSSES,
    Passes,
    Rule,
    State,
    descend,
)
from widemargin.solvers.solution import Certificate, Stop

_NO_BOUND = Certificate.of(math.nan, math.nan, "float64", converged=False)


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"loss={model.loss!r} gives no probabilities; use 'log_loss'.")
    return True


class SGDClassifier(SparseCoefficients, LinearClassifier):
    """A linear classifier that learns one row at a time, one class against the rest.

    It minimises the weighted mean loss plus `alpha` times the penalty. Use it for data that comes
    in batches; on data that fits in memory, `LinearSVC` reaches the optimum and proves it.

    Args:
        loss: "hinge", "log_loss", "squared_hinge", "modified_huber" or "perceptron".
        penalty: "l2" for `|w|^2 / 2`, "l1", "elasticnet" or None. The intercept is free.
        alpha: `1 / (C n)`, where n is the sum of the weights.
        l1_ratio: The L1 share of "elasticnet".
        max_iter: The most passes that `fit` makes.
        tol, n_iter_no_change: `fit` stops when this many passes together lower the objective by
            less than `tol`. With None it makes `max_iter` passes.
        shuffle: Whether each pass takes the rows in a new order.
        learning_rate: "optimal" follows the data's scale and needs no tuning. "constant" is
            `eta0`; "invscaling" is `eta0 / t^power_t`; "adaptive" is `eta0`, divided by 5
            whenever `fit` would stop.
        average: "auto" keeps an average of the iterates that favours the late ones, unless an L1
            penalty asks for zeros. False keeps the last iterate, True the plain average, and a
            number the plain average from that step on.
        warm_start: `fit` goes on from the present model, as `partial_fit` always does.

    `fit_intercept`, `class_weight`, `verbose`, `n_jobs` and `max_time`, and the attributes `coef_`,
    `intercept_` and `classes_`, are as in `LinearSVC`. `n_iter_` counts the passes of the last
    call, and `t_` is one more than the steps so far.
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int | str = "auto",
        max_time: float | None = None,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.average = average
        self.max_time = max_time

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Pass over X until the objective settles. A row of weight 2 counts as two rows."""
        rule = self._checked_rule()
        with unchanged_on_failure(self):
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            if not (
                self.warm_start
                and self.__sklearn_is_fitted__()
                and self.coef_.shape[1] == X.shape[1]
                and np.array_equal(self.classes_, labels.classes)
            ):
                self._begin(labels.classes)
            start = self._resumed()
            self._class_totals, self._rows_seen = np.zeros(len(labels.classes)), 0
            stops = self._learn(X, labels, start, rule, self.max_iter, self.tol)
        warn_if_stopped(self, stops, _NO_BOUND)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a batch. The first call needs `classes`: every label that can come.

        A batch that is refused or interrupted leaves the model as it was.
        """
        rule, known = self._checked_rule(), self.classes_ if self.__sklearn_is_fitted__() else None
        with unchanged_on_failure(self):
            X = check_features(self, X, reset=known is None)
            labels = check_batch_labels(
                y, X.shape[0], classes, known, sample_weight, self.class_weight
            )
            if known is None:
                self._begin(labels.classes)
            stops = self._learn(X, labels, self._resumed(), rule, 1, None)
        warn_if_stopped(self, stops, _NO_BOUND)
        return self

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability against the rest, scaled to add up to 1."""
        scores = self._scores(X)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        if self.loss == "log_loss":
            return softmax(log_expit(scores), axis=1)
        shares = scores.clip(-1, 1) + 1
        shares[~shares.any(axis=1)] = self._class_totals > 0
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _checked_rule(self) -> Rule:
        check_choice("loss", self.loss, LOSSES)
        check_choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        rates = ("optimal", "constant", "invscaling", "adaptive")
        check_choice("learning_rate", self.learning_rate, rates)
        is_optimal, is_mixed = self.learning_rate == "optimal", self.penalty == "elasticnet"
        check_number("alpha", self.alpha, at_least=0, at_most=1e100)
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1, optional=not is_mixed)
        check_number("eta0", self.eta0, at_least=0, above=-math.inf if is_optimal else 0)
        check_number("power_t", self.power_t, at_least=0, at_most=10)
        check_number("tol", self.tol, at_least=0, optional=True)
        for name in ("max_iter", "n_iter_no_change"):
            check_number(name, getattr(self, name), at_least=1, integer=True)
        check_flags(self, "fit_intercept", "shuffle", "warm_start")
        check_resources(self)
        ratio = float(self.l1_ratio or 0) if is_mixed else float(self.penalty == "l1")
        alpha = float(self.alpha) if self.penalty else 0.0
        average: Any = self.average
        if is_auto := isinstance(average, str):
            check_choice("average", average, ("auto", True, False))
            average = not alpha * ratio
        elif not isinstance(average, np.bool_):
            check_number("average", average, at_least=0, integer=True)
        return Rule(
            loss=LOSSES.index(self.loss),
            l2=alpha * (1 - ratio),
            l1=alpha * ratio,
            fit_intercept=bool(self.fit_intercept),
            rate=0.0 if is_optimal else float(self.eta0),
            decay=float(self.power_t) if self.learning_rate == "invscaling" else 0.0,
            average_from=float(average) or math.inf,
            favour_late=is_auto,
        )

    def _begin(self, classes: np.ndarray) -> None:
        self.classes_ = classes
        outputs = 1 if len(classes) == 2 else len(classes)
        check_room_for_weights(outputs, self.n_features_in_)
        self._state = State.fresh(outputs, self.n_features_in_)
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self._class_totals, self._rows_seen = np.zeros(len(classes)), 0
        self._publish()

    def _learn(
        self, X: Any, labels: Labels, start: State, rule: Rule, most: int, tol: Any
    ) -> list[Stop]:
        weights = labels.weights
        self._class_totals = self._class_totals + np.bincount(
            labels.codes, weights, len(self.classes_)
        )
        self._rows_seen += int(np.count_nonzero(weights))
        if not weights.any():  # the batch holds only classes of weight zero
            self.n_iter_ = 0
            return []
        if not np.isfinite(self._class_totals.sum()):
            raise InputError("The weights are too large to be added up; rescale them.")
        costs = weights / (self._class_totals.sum() / self._rows_seen)
        slow_down = self.learning_rate == "adaptive"
        passes = Passes(most, tol, self.n_iter_no_change, slow_down, self.shuffle, self._seed)
        with monitored("SGDClassifier", self.max_time, self.verbose) as monitor:
            self._state, self.n_iter_, stops = descend(
                X, labels.codes, costs, start, rule, passes, thread_count(self.n_jobs), monitor
            )
        self._publish()
        return stops

    def _published(self) -> tuple[np.ndarray, np.ndarray]:
        model = self._state.model()
        if len(model) > 1:
            model[self._class_totals == 0] = np.append(np.zeros(model.shape[1] - 1), NEVER)
        return model[:, :-1].copy(), model[:, -1].copy()

    def _publish(self) -> None:
        self.coef_, self.intercept_ = self._published()
        self._publish_counts()

    def _publish_counts(self) -> None:
        self.t_ = self._state.steps + 1
        if self._class_totals.any():
            self.class_prior_ = self._class_totals / self._class_totals.sum()

    def _resumed(self) -> State:
        """The solver's state, moved to `coef_` and `intercept_` if the user has changed those."""
        coef, intercept = self._published()
        given = to_dense(self.coef_), self.intercept_
        if np.array_equal(coef, given[0]) and np.array_equal(intercept, given[1]):
            return self._state
        if np.shape(given[0]) != coef.shape or np.shape(given[1]) != intercept.shape:
            raise InputError(
                f"coef_ and intercept_ need shapes {coef.shape} and {intercept.shape}."
            )
        unseen = -1.0 if self.fit_intercept else 0.0
        weights = np.column_stack([given[0], np.where(given[1] == NEVER, unseen, given[1])])
        return self._state.moved_to(np.ascontiguousarray(weights, np.float64))

    def _export_state(self) -> dict[str, Any]:
        return {
            "classes": self.classes_,
            "coef": self.coef_,
            "intercept": self.intercept_,
            "iterations": int(self.n_iter_),
            "last_iterate": self._state.weights,
            "iterate_sums": self._state.sums,
            "l1_paid": self._state.paid,
            "counters": self._state.counters,
            "class_totals": self._class_totals,
            "rows_seen": self._rows_seen,
            "seed": self._seed,
        }

    def _import_state(self, state: SavedState) -> None:
        state.require(isinstance(self.loss, str), "its loss has no name")
        self.classes_ = state.classes()
        count, width = len(self.classes_), getattr(self, "n_features_in_", 0)
        outputs = 1 if count == 2 else count
        self.coef_ = state.array("coef", (outputs, width), sparse=True)
        self.intercept_ = state.array("intercept", (outputs,))
        self.n_iter_, self._seed = state.value("iterations", int), state.value("seed", int)
        self._class_totals = state.array("class_totals", (count,))
        self._rows_seen = state.value("rows_seen", int)
        widths = {"last_iterate": width + 1, "iterate_sums": width + 1}
        widths |= {"l1_paid": None, "counters": COUNTERS}
        arrays = (state.array(key, (outputs, columns)) for key, columns in widths.items())
        self._state = State(*(np.array(array, np.float64, order="C") for array in arrays))
        state.require(self._state.paid.shape[1] in (0, width), "l1_paid has the wrong width")
        counts = (self._state.counters.min(), self._class_totals.min(), self._rows_seen)
        state.require(width > 0 and min(counts) >= 0, "a count is not valid")
        self._publish_counts()
