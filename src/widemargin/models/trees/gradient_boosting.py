"""Gradient boosting."""

import dataclasses
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.kernels.equal_rows import within_classes
from widemargin.models.trees import parameters as common
from widemargin.models.trees.base import TrainingRows, TreeModel, with_weight
from widemargin.models.trees.decision import DecisionTreeRegressor, tree_like
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol import shared
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_class_tables
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees import losses
from widemargin.solvers.trees.boosting import Boosted, Schedule, boost, hold_out
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.walk import find_leaves, staged_scores

_LEAST_CURVATURE = 1e-3  # of a leaf, in rows of mean weight
_IMPOSSIBLE = -1e6  # the score of a class that has no weight


@declared
class _GradientBoosting(TreeModel):
    _: KW_ONLY
    learning_rate: common.LearningRate = 0.1
    n_estimators: common.Rounds = 100
    subsample: common.Subsample = 1.0
    max_depth: common.MaxDepth = 3
    max_leaf_nodes: common.MaxLeafNodes = None
    min_samples_split: common.MinSamplesSplit = 2
    min_samples_leaf: common.MinSamplesLeaf = 1
    min_impurity_decrease: common.MinImpurityDecrease = 0.0
    max_features: common.MaxFeatures = None
    l2_regularization: common.L2Regularization = 0.0
    max_bins: common.MaxBins = 255
    n_iter_no_change: common.NIterNoChange = None
    validation_fraction: common.ValidationFraction = 0.1
    warm_start: common.WarmStart = False

    train_score_: np.ndarray = saved("train_score", "Each round's mean loss.", shape=(None,))
    validation_score_: np.ndarray = saved(
        "validation_score", "The same for any held-out rows.", shape=(None,)
    )
    max_features_: int = saved("max_features", "The number of features drawn for each split.")
    _baseline: np.ndarray = saved("baseline", shape=(None,))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Add the trees, round by round. X may be sparse, and NaN in it is a missing value."""
        with self._checked_fit():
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
                self._monitored() as monitor,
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
        """The rounds that were kept."""
        check_is_fitted(self)
        return len(self.train_score_)

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round."""
        return len(self._trees) // self.n_estimators_

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        return self._trees.importances(self.n_features_in_)

    @property
    def estimators_(self) -> np.ndarray:
        """The trees, (rounds, trees in a round), to look at. Values include the learning rate."""
        check_is_fitted(self)
        trees = self._trees
        if "estimators" not in trees.prepared:
            alone = dataclasses.replace(trees, width=1, indices=np.zeros_like(trees.indices))
            blank, views = tree_like(self, DecisionTreeRegressor), np.empty(len(trees), object)
            for number in range(len(trees)):
                views[number] = clone(blank)._standing_for(alone.part(number, number + 1), self)
            trees.prepared["estimators"] = views.reshape(self.n_estimators_, -1)
        return trees.prepared["estimators"]

    def apply(self, X: ArrayLike) -> np.ndarray:
        """Each row's leaf in each tree: by round, and for a classifier also by class."""
        X = self._queries(X)
        leaves = find_leaves(self._trees, X, self._threads)
        by_class = isinstance(self, ScoredClassifier)
        return leaves.reshape(len(leaves), self.n_estimators_, -1) if by_class else leaves

    def _held_out(self, rows: TrainingRows, groups: np.ndarray, seed: int) -> np.ndarray:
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

    def _pose(self, rows: TrainingRows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
        """The loss, the score that each of its outputs is, and the groups to hold rows out from."""
        raise NotImplementedError

    def _begin(self, baseline: np.ndarray, outputs: np.ndarray) -> None:
        self._baseline = baseline
        self.train_score_ = self.validation_score_ = np.zeros(0)

    def _outputs(self) -> np.ndarray:
        trees = self._trees
        return trees.indices[trees.term_starts[trees.roots[: self.n_trees_per_iteration_]]]

    def _newton_grower(self, rows: TrainingRows) -> Grower:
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

    def _scores(self, X: Matrix) -> np.ndarray:
        return self._sums(X) + self._baseline

    def _staged(self, X: ArrayLike) -> Iterator[np.ndarray]:
        X = self._queries(X)
        sums, stage = np.zeros((X.shape[0], self._trees.width)), self.n_trees_per_iteration_
        for scores in staged_scores(self._trees, X, sums, stage, self._threads):
            yield scores + self._baseline

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        n_classes = len(self._classes_or(()))
        width = n_classes if n_classes > 2 else 1
        fits = self._trees.width == len(self._baseline) == width
        state.require(fits, "the leaves do not fit the classes")
        self._baseline = self._baseline.astype(np.float64)
        state.require(self._trees.centres is None, "a boosted tree has a linear split")
        rounds = len(self.train_score_)
        state.require(rounds and len(self._trees) % rounds == 0, "the trees do not fit the rounds")


@declared
class GradientBoostingClassifier(ScoredClassifier, _GradientBoosting):
    """A sum of small trees on binned features, each a Newton step on the loss of those before.

    The parameters and their defaults are those of scikit-learn's class of this name, and the
    algorithm is that of its `HistGradientBoostingClassifier`, whose defaults are `max_depth=None,
    max_leaf_nodes=31, min_samples_leaf=20`. Those are often more accurate on large data.

    With both `warm_start` and `n_iter_no_change`, every fit must hold out the same rows of the
    same data.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.GradientBoostingClassifier(n_estimators=20).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    loss: Annotated[Literal["log_loss", "exponential"], "The second is for 2 classes."] = "log_loss"
    tol: common.Tol = 1e-4
    class_weight: shared.ClassWeight = None

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each class, or for two classes one score that favours the second."""
        return flat_if_single(self._scores(self._queries(X)))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(flat_if_single, self._staged(X))

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return scores * (2 if self.loss == "exponential" else 1)

    def _pose(self, rows: TrainingRows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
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


@declared
class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    """A sum of small trees on binned features, each fitted to what those before have left.

    `tol` is in the loss's units. By default any fall counts, so the unit of y does not matter.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.GradientBoostingRegressor().fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _: KW_ONLY
    loss: Annotated[
        Literal["squared_error", "absolute_error", "huber", "quantile"], "What an error costs."
    ] = "squared_error"
    alpha: Annotated[
        float,
        Bounds(above=0, at_most=1),
        "The quantile that 'quantile' predicts, or that of the errors where 'huber' turns linear.",
    ] = 0.9
    tol: common.Tol = 0.0

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The sum of the trees."""
        return self._scores(self._queries(X))[:, 0]

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(flat_if_single, self._staged(X))

    def _all_rows(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights, *, reset: bool = True
    ) -> TrainingRows:
        y = y if y is None else column_or_1d(y, warn=True)
        return super()._all_rows(X, y, sample_weight, reset=reset)

    def _pose(self, rows: TrainingRows) -> tuple[losses.Loss, np.ndarray, np.ndarray]:
        y = rows.y[:, 0]
        known = {
            "squared_error": losses.SquaredError(y),
            "absolute_error": losses.Pinball(y, 0.5, factor=2),
            "huber": losses.Huber(y, self.alpha),
            "quantile": losses.Pinball(y, self.alpha),
        }
        return known[self.loss], np.zeros(1, int), np.zeros(len(y), np.uint8)


def flat_if_single(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores
