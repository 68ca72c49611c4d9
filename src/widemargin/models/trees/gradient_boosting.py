"""Gradient boosting."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.kernels.equal_rows import within_classes
from widemargin.models.trees.base import Rows, TreeModel, with_weight
from widemargin.models.trees.decision import DecisionTreeRegressor, tree_like
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_choice, check_flags, check_number, store_arguments
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_class_tables
from widemargin.runtime.progress import monitored
from widemargin.solvers.trees import losses
from widemargin.solvers.trees.boosting import Boosted, Schedule, boost, hold_out
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.walk import find_leaves, staged_scores

_LEAST_CURVATURE = 1e-3  # of a leaf, in rows of mean weight
_IMPOSSIBLE = -1e6  # the score of a class that has no weight


class _GradientBoosting(TreeModel):
    loss: str
    learning_rate: float
    n_estimators: int
    subsample: float
    l2_regularization: float
    validation_fraction: float
    n_iter_no_change: int | None
    tol: float
    warm_start: bool
    _baseline: np.ndarray

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add the trees, round by round. X may be sparse, and NaN in it is a missing value."""
        self._check_parameters()
        with unchanged_on_failure(self):
            rows, earlier = self._start(X, y, sample_weight, self.n_estimators)
            rows, threads = with_weight(rows), self._threads
            [seed] = self._resumed_seeds(1, bool(earlier))
            require_class_tables(len(rows.y), rows.width if rows.width > 2 else 1, 4)
            loss, outputs, groups = self._pose(rows)
            held = np.zeros(len(groups), bool)
            if self.n_iter_no_change is not None:
                held = self._held_out(rows, groups, seed)
            if not earlier:
                self._begin(loss.baseline(rows.weights * ~held), outputs)
            elif not np.array_equal(outputs, self._outputs()):
                raise InputError("warm_start needs weight in the same classes as the last fit.")
            start = self._scores(rows.X) if earlier else np.tile(self._baseline, (len(held), 1))
            rounds = range(len(self.train_score_), self.n_estimators)
            stopping = self.n_iter_no_change, self.tol
            schedule = Schedule(rounds, self.learning_rate, self.subsample, *stopping, seed)
            with (
                monitored(type(self).__name__, self.max_time, self.verbose) as monitor,
                np.errstate(over="ignore", invalid="ignore"),  # `_keep` reports an overflow
            ):
                grower, scores = self._newton_grower(rows), np.ascontiguousarray(start.T[outputs])
                if earlier and held.any():
                    self._check_still_unseen(loss, scores, rows.weights, held)
                done = boost(grower, loss, scores, rows.weights, held, schedule, monitor, threads)
            self._keep(earlier, done, outputs)
        if done.timed_out:
            self._warn_of_time(f"{self.n_estimators_} of {self.n_estimators} rounds")
        return self

    @property
    def n_estimators_(self) -> int:
        check_is_fitted(self)
        return len(self.train_score_)

    @property
    def n_trees_per_iteration_(self) -> int:
        return len(self._trees) // self.n_estimators_

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        return self._trees.importances(self.n_features_in_)

    @property
    def estimators_(self) -> np.ndarray:
        check_is_fitted(self)
        trees = self._trees
        if "estimators" not in trees.prepared:
            alone = dataclasses.replace(trees, width=1, indices=np.zeros_like(trees.indices))
            blank, views = tree_like(self, DecisionTreeRegressor), np.empty(len(trees), object)
            for number in range(len(trees)):
                views[number] = clone(blank)._standing_for(alone.part(number, number + 1), self)
            trees.prepared["estimators"] = views.reshape(self.n_estimators_, -1)
        return trees.prepared["estimators"]

    def apply(self, X: Any) -> np.ndarray:
        """Each row's leaf in each tree: by round, and for a classifier also by class."""
        X = self._queries(X)
        leaves = find_leaves(self._trees, X, self._threads)
        by_class = hasattr(self, "classes_")
        return leaves.reshape(len(leaves), self.n_estimators_, -1) if by_class else leaves

    def _check_parameters(self) -> None:
        check_number("n_estimators", self.n_estimators, at_least=1, integer=True)
        check_number("subsample", self.subsample, above=0, at_most=1)
        check_number("validation_fraction", self.validation_fraction, above=0, at_most=0.99)
        patience = self.n_iter_no_change
        check_number("n_iter_no_change", patience, at_least=1, integer=True, optional=True)
        for name in ("learning_rate", "l2_regularization", "tol"):
            check_number(name, getattr(self, name), at_least=0)
        check_flags(self, "warm_start")

    def _held_out(self, rows: Rows, groups: np.ndarray, seed: int) -> np.ndarray:
        """Copies go together, or learning a row by heart would count as progress."""
        leaders = within_classes(find_copies(rows.X, rows.weights), groups)
        is_leader, held = leaders == np.arange(len(groups)), np.zeros(len(groups), bool)
        held[is_leader] = hold_out(groups[is_leader], self.validation_fraction, seed)
        return held[leaders]

    def _check_still_unseen(
        self, loss: losses.Loss, scores: np.ndarray, weights: np.ndarray, held: np.ndarray
    ) -> None:
        """The rows that every earlier round held out are known by the loss that they last had."""
        now = np.average(loss.at(scores, weights * ~held).losses[held], weights=weights[held])
        before = self.validation_score_
        if len(before) < len(self.train_score_) or abs(now - before[-1]) > 1e-6 * before.max():
            raise InputError(
                "With warm_start, early stopping must hold out the same rows as in every earlier "
                "fit, or it would judge trees on rows that they have learnt. Give it the same "
                "data, weights, loss and validation_fraction, or use n_iter_no_change=None or "
                "warm_start=False."
            )

    def _pose(self, rows: Rows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
        """The loss, the score that each of its outputs is, and the groups to hold rows out from."""
        raise NotImplementedError

    def _begin(self, baseline: np.ndarray, outputs: np.ndarray) -> None:
        self._baseline = baseline
        self.train_score_ = self.validation_score_ = np.zeros(0)

    def _outputs(self) -> np.ndarray:
        trees = self._trees
        return trees.indices[trees.term_starts[trees.roots[: self.n_trees_per_iteration_]]]

    def _newton_grower(self, rows: Rows) -> Grower:
        rules = self._rules(rows.X.shape, rows.weights.sum() * self.subsample)
        self.max_features_ = rules.max_features
        least = _LEAST_CURVATURE * min(1.0, float(rows.weights.mean()))
        rules = rules._replace(newton=True, l2=float(self.l2_regularization), min_weight=least)
        return Grower(rows.X, rules, 1, max_bins=self.max_bins, threads=self._threads)

    def _keep(self, parts: list[Trees], done: Boosted, outputs: np.ndarray) -> None:
        for trees in done.rounds:
            for tree, output in zip(trees, outputs, strict=True):
                tree.indices[:] = output
            parts += trees
        self._trees = dataclasses.replace(Trees.joined(parts), width=len(self._baseline))
        if not np.isfinite(done.training_losses).all():
            raise InputError("The scores overflowed. Use a smaller learning_rate.")
        self.train_score_ = np.append(self.train_score_, done.training_losses)
        self.validation_score_ = np.append(self.validation_score_, done.held_out_losses)

    def _scores(self, X: Any) -> np.ndarray:
        return self._sums(X) + self._baseline

    def _staged(self, X: Any) -> Iterator[np.ndarray]:
        X = self._queries(X)
        sums, stage = np.zeros((X.shape[0], self._trees.width)), self.n_trees_per_iteration_
        for scores in staged_scores(self._trees, X, sums, stage, self._threads):
            yield scores + self._baseline

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "baseline": self._baseline,
            "train_score": self.train_score_,
            "validation_score": self.validation_score_,
            "max_features": self.max_features_,
        }

    def _import_state(self, state: SavedState) -> None:
        state.require(isinstance(self.loss, str), "its loss has no name")
        super()._import_state(state)
        n_classes = len(getattr(self, "classes_", ()))
        width = n_classes if n_classes > 2 else 1
        state.require(self._trees.width == width, "the leaves do not fit the classes")
        state.require(self._trees.centres is None, "a boosted tree has a linear split")
        self._baseline = state.array("baseline", (width,)).astype(np.float64)
        self.train_score_ = state.array("train_score", (None,))
        self.validation_score_ = state.array("validation_score", (None,))
        self.max_features_ = state.value("max_features", int)
        rounds = len(self.train_score_)
        state.require(rounds and len(self._trees) % rounds == 0, "the trees do not fit the rounds")


class GradientBoostingClassifier(ScoredClassifier, _GradientBoosting):
    """A sum of small trees on binned features, each a Newton step on the loss of those before.

    The parameters and their defaults are those of scikit-learn's class of this name, and the
    algorithm is that of its `HistGradientBoostingClassifier`, whose defaults are `max_depth=None,
    max_leaf_nodes=31, min_samples_leaf=20`. Those are often more accurate on large data.

    Parameters
    ----------
    loss : {"log_loss", "exponential"}, default="log_loss"
        "exponential" is for two classes.
    learning_rate : float, default=0.1
    n_estimators : int, default=100
        Rounds. Each adds one tree, or with more than two classes one for each class.
    subsample : float, default=1.0
        The share of the rows that each round draws.
    l2_regularization : float, default=0.0
        Added to each leaf's curvature, which shrinks its value.
    n_iter_no_change : int, optional
        Hold out `validation_fraction` of the rows, and stop when their loss has not fallen by
        `tol` for this many rounds. The rounds up to the lowest loss are kept.
    validation_fraction, tol : float, default=0.1 and 1e-4
    warm_start : bool, default=False
        Keep the rounds of the last fit, and add more up to `n_estimators`. With `n_iter_no_change`,
        every fit must have held out the same rows of the same data.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds, after which no more rounds are added.
    max_depth, max_leaf_nodes, min_samples_split, min_samples_leaf, min_impurity_decrease, \
max_features, max_bins, class_weight, random_state, verbose
        As in `DecisionTreeClassifier`, but `max_depth` defaults to 3.

    Attributes
    ----------
    n_estimators_ : int
        The rounds that were kept.
    estimators_ : ndarray of DecisionTreeRegressor, of shape (n_estimators_, trees in a round)
        The trees, to look at. Their values include the learning rate.
    train_score_, validation_score_ : ndarray
        The mean loss after each round, of the training rows and of any held-out ones.
    class_prior_ : ndarray
        Each class's share of the training weight.
    classes_, n_classes_, feature_importances_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        max_depth: int | None = 3,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_impurity_decrease: float = 0.0,
        max_features: float | str | None = None,
        l2_regularization: float = 0.0,
        max_bins: int = 255,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class, or for two classes one score that favours the second."""
        return flat_if_single(self._scores(self._queries(X)))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(flat_if_single, self._staged(X))

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return scores * (2 if self.loss == "exponential" else 1)

    def _pose(self, rows: Rows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
        check_choice("loss", self.loss, ("log_loss", "exponential"))
        present, labels = np.unique(rows.y, return_inverse=True)
        if len(present) == 1:
            raise InputError("All classes but one have next to no weight; two are needed.")
        if len(present) == 2:
            kind = losses.Logistic if self.loss == "log_loss" else losses.Exponential
            return kind(labels), present[1:] * (rows.width > 2), labels
        if self.loss == "exponential":
            raise InputError(f"loss='exponential' is for two classes, but y has {len(present)}.")
        return losses.Softmax(labels, len(present)), present, labels

    def _begin(self, baseline: np.ndarray, outputs: np.ndarray) -> None:
        scores = np.where(self.class_prior_ > 0, 0, _IMPOSSIBLE)
        scores[outputs] = baseline
        super()._begin(scores if len(scores) > 2 else baseline, outputs)


class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    """A sum of small trees on binned features, each fitted to what those before have left.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile"}, default="squared_error"
    alpha : float, default=0.9
        The quantile that "quantile" predicts, or that of the residuals where "huber" turns linear.
    tol : float, default=0.0
        The fall in the held-out loss that early stopping counts as progress, in the loss's units.
        By default any fall counts, so the unit of y does not matter.

    The other parameters and the attributes are those of `GradientBoostingClassifier`, without the
    classes.
    """

    alpha: float

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        alpha: float = 0.9,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        max_depth: int | None = 3,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_impurity_decrease: float = 0.0,
        max_features: float | str | None = None,
        l2_regularization: float = 0.0,
        max_bins: int = 255,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 0.0,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())

    def predict(self, X: Any) -> np.ndarray:
        """The sum of the trees."""
        return self._scores(self._queries(X))[:, 0]

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(flat_if_single, self._staged(X))

    def _all_rows(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True) -> Rows:
        y = y if y is None else column_or_1d(y, warn=True)
        return super()._all_rows(X, y, sample_weight, reset=reset)

    def _pose(self, rows: Rows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
        check_number("alpha", self.alpha, above=0, at_most=1)
        y = rows.y[:, 0]
        known = {
            "squared_error": losses.SquaredError(y),
            "absolute_error": losses.Pinball(y, 0.5, factor=2),
            "huber": losses.Huber(y, self.alpha),
            "quantile": losses.Pinball(y, self.alpha),
        }
        check_choice("loss", self.loss, known)
        return known[self.loss], np.zeros(1, int), np.zeros(len(y), np.uint8)


def flat_if_single(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores
