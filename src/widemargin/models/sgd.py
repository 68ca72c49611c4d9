"""The linear classifier for streams."""

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from widemargin.kernels.compute.layout import to_dense
from widemargin.models.linear import parameters as linear
from widemargin.models.linear.base import (
    NEVER,
    LinearClassifier,
    SparseCoefficients,
    check_room_for_weights,
)
from widemargin.protocol import shared
from widemargin.protocol.batches import check_batch_labels
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import CLASS_PRIOR, declared
from widemargin.protocol.inputs import Labels, check_features, check_labels, unchanged_on_failure
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.solvers.linear.coordinate.stochastic import (
    COUNTERS,
    LOSSES,
    Passes,
    Rule,
    State,
    descend,
)
from widemargin.solvers.solution import Certificate, Stop

_STATE_KEYS = ("last_iterate", "iterate_sums", "l1_paid", "counters")
_NO_BOUND = Certificate.of(math.nan, math.nan, "float64", converged=False)


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"loss={model.loss!r} gives no probabilities; use 'log_loss'.")
    return True


@declared
class SGDClassifier(SparseCoefficients, LinearClassifier):
    """A linear classifier that learns one row at a time, one class against the rest.

    It minimises the weighted mean loss plus `alpha` times the penalty. Use it for data that comes
    in batches; on data that fits in memory, `LinearSVC` reaches the optimum and proves it.

    Notes
    -----
    `fit` stops when `n_iter_no_change` passes together lower the objective by less than `tol`.

    The "optimal" learning rate follows the data's scale and needs no tuning. "constant" is `eta0`,
    "invscaling" is `eta0 / t^power_t`, and "adaptive" is `eta0`, divided by 5 whenever `fit` would
    stop.

    `average="auto"` keeps an average of the iterates that favours the late ones, unless an L1
    penalty asks for zeros. False keeps the last iterate, True the plain average, and a number the
    plain average from that step on.

    Examples
    --------
    >>> import widemargin as wm
    >>> model = wm.SGDClassifier(random_state=0)
    >>> for _ in range(10):
    ...     model = model.partial_fit([[-1], [1]], ["no", "yes"], classes=["no", "yes"])
    >>> model.predict([[2]]).tolist()
    ['yes']
    """

    loss: Annotated[
        Literal["hinge", "log_loss", "squared_hinge", "modified_huber", "perceptron"],
        "'log_loss' and 'modified_huber' give probabilities.",
    ] = "hinge"
    _: KW_ONLY
    penalty: Annotated[Literal["l2", "l1", "elasticnet"] | None, "The intercept is free."] = "l2"
    alpha: Annotated[
        float, Bounds(at_least=0, at_most=1e100), "`1 / (C n)`, where n is the sum of the weights."
    ] = 1e-4
    l1_ratio: linear.L1Ratio = 0.15
    fit_intercept: shared.FitIntercept = True
    max_iter: Annotated[int, Bounds(at_least=1), "The most passes that `fit` makes."] = 1000
    tol: Annotated[float | None, Bounds(at_least=0), "None makes `max_iter` passes."] = 1e-3
    shuffle: shared.Shuffle = True
    verbose: shared.Verbose = 0
    n_jobs: shared.NJobs = None
    random_state: shared.RandomState = None
    learning_rate: Annotated[
        Literal["optimal", "constant", "invscaling", "adaptive"], "How the steps shrink."
    ] = "optimal"
    eta0: Annotated[float, Bounds(at_least=0), "The first rate, unless that is 'optimal'."] = 0.01
    power_t: Annotated[float, Bounds(at_least=0, at_most=10), "The power of 'invscaling'."] = 0.5
    n_iter_no_change: Annotated[int, Bounds(at_least=1), "The passes that must gain `tol`."] = 5
    class_weight: shared.ClassWeight = None
    warm_start: shared.WarmStart = False
    average: Annotated[
        Literal["auto"] | bool | int, Bounds(at_least=0), "Which iterates make the model."
    ] = "auto"
    max_time: shared.MaxTime = None

    intercept_: np.ndarray = saved("intercept", "One for each row of `coef_`.", shape=(None,))
    class_prior_: np.ndarray = fitted(CLASS_PRIOR)
    n_iter_: int = saved("iterations", "The passes of the last call.")
    t_: float = fitted("One more than the steps so far.")
    _class_totals: np.ndarray = saved("class_totals", shape=("classes",))
    _rows_seen: int = saved("rows_seen")
    _seed: int = saved("seed")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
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

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: Weights = None,
    ) -> Self:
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
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's probability against the rest, scaled to add up to 1."""
        scores = self._scores(X)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        if self.loss == "log_loss":
            return softmax(log_expit(scores), axis=1)
        shares = scores.clip(-1, 1) + 1
        shares[~shares.any(axis=1)] = self._class_totals > 0
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _checked_rule(self) -> Rule:
        self._check_parameters()
        is_optimal, is_mixed = self.learning_rate == "optimal", self.penalty == "elasticnet"
        if is_mixed:
            check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)
        if not is_optimal:
            check_number("eta0", self.eta0, above=0)
        ratio = float(self.l1_ratio or 0) if is_mixed else float(self.penalty == "l1")
        alpha = float(self.alpha) if self.penalty else 0.0
        is_auto = isinstance(self.average, str)
        average = not alpha * ratio if is_auto else self.average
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
        self, X: Matrix, labels: Labels, start: State, rule: Rule, most: int, tol: float | None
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
        with self._monitored() as monitor:
            self._state, done, stops = descend(
                X, labels.codes, costs, start, rule, passes, self._threads, monitor
            )
        self.n_iter_ = int(done)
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
        return super()._export_state() | dict(zip(_STATE_KEYS, self._state, strict=True))

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        count, width = len(self.classes_), self.n_features_in_
        outputs = 1 if count == 2 else count
        fits = self.coef_.shape[:-1] == self.intercept_.shape == (outputs,)
        state.require(fits, "its outputs do not match its classes")
        widths = zip(_STATE_KEYS, (width + 1, width + 1, None, COUNTERS), strict=True)
        arrays = (state.array(key, (outputs, columns)) for key, columns in widths)
        self._state = State(*(np.array(array, np.float64, order="C") for array in arrays))
        state.require(self._state.paid.shape[1] in (0, width), "l1_paid has the wrong width")
        counts = (self._state.counters.min(), self._class_totals.min(), self._rows_seen)
        state.require(min(counts) >= 0, "a count is not valid")
        self._publish_counts()
