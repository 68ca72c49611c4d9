"""Gradient boosting."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.kernels.equal_rows import within_classes
from widemargin.models.trees import parameters as common
from widemargin.models.trees.base import TrainingRows, TreeModel, with_weight
from widemargin.models.trees.columns import directions_of
from widemargin.models.trees.decision import DecisionTreeRegressor, tree_like
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol import shared
from widemargin.protocol.abilities import feature_names
from widemargin.protocol.bases import RegressorMixin
from widemargin.protocol.cross_fitting import FitsFolds, Folded
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_class_tables
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees import losses
from widemargin.solvers.trees.boosting import Booster, Fold, Schedule, boost, hold_out
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.growth import UNLIMITED
from widemargin.solvers.trees.vector_leaves import MOST_TARGETS, VectorBooster
from widemargin.solvers.trees.walk import find_leaves, staged_scores

_LEAST_CURVATURE = 1e-3  # of a leaf, in rows of mean weight
_QUIET: dict[str, Any] = {"over": "ignore", "invalid": "ignore"}  # `_keep` reports an overflow
_IMPOSSIBLE = -1e6  # the score of a class that has no weight


@declared
class _GradientBoosting(TreeModel, FitsFolds):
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
    max_thresholds: common.MaxThresholds = None
    categorical_features: common.CategoricalFeatures = None
    category_smoothing: common.CategorySmoothing = 10.0
    monotonic_cst: common.MonotonicCst = None
    n_iter_no_change: common.NIterNoChange = None
    validation_fraction: common.ValidationFraction = 0.1
    warm_start: common.WarmStart = False

    train_score_: np.ndarray = saved("train_score", "Each round's mean loss.", shape=("rounds",))
    validation_score_: np.ndarray = saved(
        "validation_score", "The same for any held-out rows.", shape=(None,)
    )
    oob_scores_: np.ndarray = saved(
        "oob_scores",
        "With `subsample` below 1, the same for the rows that the round did not draw.",
        shape=("rounds",),
        if_unset="omit",
    )
    oob_improvement_: np.ndarray = saved(
        "oob_improvement", "Each round's fall in that.", shape=("rounds",), if_unset="omit"
    )
    max_features_: int = saved("max_features", "The number of features drawn for each split.")
    _baseline: np.ndarray = saved("baseline", shape=(None,))

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: Weights = None,
        monitor: Callable[[int, Self, dict[str, Any]], object] | None = None,
    ) -> Self:
        """Add the trees, round by round. X may be sparse, and NaN in it is a missing value.

        `monitor(i, model, {})` is called after round `i`, and ends the fit by returning True. The
        model then holds the rounds so far, and can predict. Its parameters are not read again.
        """
        if not (monitor is None or callable(monitor)):
            raise InputError(f"monitor must be a function of three arguments; got {monitor!r}.")

        def is_last(number: int) -> object:
            joined = number - booster.first_round  # joining all anew would be slow
            self._keep([self._trees] if joined else earlier, booster, outputs, joined)
            return monitor is not None and monitor(number, self, {})

        with self._checked_fit():
            rows, earlier = self._start(X, y, sample_weight, self.n_estimators)
            rows, [seed] = with_weight(rows), self._resumed_seeds(1, bool(earlier))
            loss, outputs, groups = self._pose(rows)
            require_class_tables(len(rows.y), loss.outputs, 4)
            held = np.zeros(len(groups), bool)
            if self.n_iter_no_change is not None:
                held = self._held_out(rows, groups, seed)
            fold = Fold(rows.weights * ~held, rows.weights * held, seed)
            rows = self._encoded(rows, fold.training, seed, earlier)
            if earlier:
                self._check_same_outputs(loss, outputs)
            else:
                self._begin(loss.baseline(fold.training), outputs)
            start = self._scores(rows.X) if earlier else self._baseline[None]
            schedule = self._schedule(len(self.train_score_))._replace(
                out_of_bag=self.subsample < 1
            )
            with self._monitored() as progress, np.errstate(**_QUIET):
                if earlier and held.any():
                    self._check_still_unseen(loss, start.T[outputs], fold)
                grower = self._newton_grower(rows, loss)
                booster = self._booster(grower, loss, start.T[outputs], fold, schedule)
                watch = None if monitor is None else is_last
                in_time = boost([booster], schedule, progress, self._threads, watch)
            self._keep(earlier, booster, outputs)
        if not in_time:
            self._warn_of_time(f"{self.n_estimators_} of {self.n_estimators} rounds")
        return self

    def _fit_folds(self, data: Folded) -> list[Self]:
        blank = clone(self)
        blank._check_parameters()
        rows, schedule = blank._all_rows(data.X, data.y, data.weights), self._schedule(0)
        roles = np.zeros((len(data.folds), 2, len(rows.y)), bool)
        for role, (train, test) in zip(roles, data.folds, strict=True):
            role[0, train] = role[1, test] = True
        used = np.flatnonzero(roles.any(axis=(0, 1)) & (rows.weights > 0))
        rows, roles = rows.part(used) if len(used) < len(rows.y) else rows, roles[..., used]
        if not roles[:, 0].any(axis=1).all():
            raise InputError("A fold has no rows with weight to learn from.")
        require_class_tables(len(used), rows.width, 4 * len(roles))
        models, boosters, grower = [], [], None
        with self._monitored() as monitor, np.errstate(**_QUIET):
            for role, seed in zip(roles, self._seeds(len(roles)), strict=True):
                model, fold = (
                    copy.copy(blank),
                    Fold(rows.weights * role[0], rows.weights * role[1], seed),
                )
                loss, outputs, _ = model._pose(rows)
                if grower is None or grower.is_supervised:
                    encoded = blank._encoded(rows, fold.training, seed)
                    grower = blank._newton_grower(encoded, loss)
                model.max_features_ = blank.max_features_
                model._begin(loss.baseline(fold.training), outputs)
                start = model._baseline[outputs, None]
                boosters.append(self._booster(grower, loss, start, fold, schedule))
                models.append(model)
            in_time = boost(boosters, schedule, monitor, self._threads)
        for model, booster in zip(models, boosters, strict=True):
            model._keep([], booster, outputs)
        if not in_time:
            self._warn_of_time(f"{models[0].n_estimators_} of {self.n_estimators} rounds")
        return models

    def _from_folds(self, models: Sequence[Self], data: Folded) -> Self:
        if not data.is_partition:
            rounds = {"n_estimators": models[0].n_estimators_, "n_iter_no_change": None}
            return clone(self).set_params(**rounds).fit(data.X, data.y, data.weights)
        merged = copy.copy(models[0])
        merged._trees = Trees.averaged([m._trees for m in models], merged.n_trees_per_iteration_)
        merged._baseline = np.mean([model._baseline for model in models], axis=0)
        merged.train_score_ = np.mean([model.train_score_ for model in models], axis=0)
        judged = [m.validation_score_ for m in models if len(m.validation_score_)]
        merged.validation_score_ = np.mean(judged, axis=0)
        return merged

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
    def oob_score_(self) -> float:
        """The last of `oob_scores_`."""
        return float(self.oob_scores_[-1])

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
            alone = trees
            if trees.nodes["n_terms"].max() == 1:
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

    def _check_same_outputs(self, loss: losses.Loss, outputs: np.ndarray) -> None:
        width = loss.outputs if loss.outputs > 1 or len(self._baseline) == 1 else 2
        possible = self._baseline > _IMPOSSIBLE if is_classifier(self) else np.ones(1, bool)
        if possible.sum() != width or not possible[outputs].all():
            raise InputError("warm_start needs weight in the same classes as the last fit.")
        if self.n_trees_per_iteration_ != (1 if self._has_vector_leaves(loss) else loss.outputs):
            raise InputError("warm_start needs as many trees in a round as the last fit had.")

    def _check_still_unseen(self, loss: losses.Loss, scores: np.ndarray, fold: Fold) -> None:
        """The rows that every earlier round held out are known by the loss that they last had."""
        now = np.average(loss.at(scores, fold.training).losses, weights=fold.held)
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

    def _has_vector_leaves(self, loss: losses.Loss) -> bool:
        return loss.outputs > 1 and self.vector_leaves

    def _schedule(self, first: int) -> Schedule:
        steps = self.learning_rate, self.subsample, self.l2_regularization
        return Schedule(range(first, self.n_estimators), *steps, self.n_iter_no_change, self.tol)

    def _newton_grower(self, rows: TrainingRows, loss: losses.Loss) -> Grower:
        rules = self._rules(rows, rows.weights.sum() * self.subsample)._replace(
            newton=True,
            l2=float(self.l2_regularization),
            min_weight=_LEAST_CURVATURE * min(1.0, float(rows.weights.mean())),
            max_thresholds=int(min(self.max_thresholds or UNLIMITED, UNLIMITED)),
            smoothing=float(self.category_smoothing),
        )
        self.max_features_ = rules.max_features
        width = min(loss.outputs, MOST_TARGETS) if self._has_vector_leaves(loss) else 1
        given = self.max_bins, self._threads, rows.categories, self._directions(rows, loss)
        return Grower(rows.X, rules, width, None, None, *given)

    def _directions(self, rows: TrainingRows, loss: losses.Loss) -> np.ndarray | None:
        if self.monotonic_cst is None:
            return None
        directions = directions_of(self.monotonic_cst, rows.n_features, feature_names(self))
        if rows.categories and directions[rows.categories.features].any():
            raise InputError(
                "monotonic_cst must be 0 for categorical_features: they have no order."
            )
        if directions.any() and isinstance(loss, losses.Pinball | losses.Softmax):
            raise InputError("monotonic_cst is for two classes, or for loss='squared_error'.")
        return directions

    def _booster(
        self, grower: Grower, loss: losses.Loss, start: np.ndarray, fold: Fold, schedule: Schedule
    ) -> Booster:
        scores = np.broadcast_to(start, (loss.outputs, len(loss.y))).copy()
        kind = VectorBooster if self._has_vector_leaves(loss) else Booster
        return kind(grower, loss, scores, fold, schedule)

    def _keep(
        self, earlier: list[Trees], booster: Booster, outputs: np.ndarray, joined: int = 0
    ) -> None:
        """Hold the booster's rounds after the `earlier` trees, which include `joined` of them."""
        first, rounds = booster.first_round, booster.rounds[joined:]
        training, held = np.reshape(booster.losses, (-1, 2)).T
        if not np.isfinite(training).all():
            raise InputError("The scores overflowed. Use a smaller learning_rate.")
        trees = Trees.joined([*earlier, *(tree for trees in rounds for tree in trees)])
        new = trees.indices[sum(len(part.indices) for part in earlier) :]
        new[:] = outputs[new]
        self._trees = dataclasses.replace(trees, width=len(self._baseline))
        training = training / booster.fold.training.sum()
        self.train_score_ = np.append(self.train_score_[:first], training)
        if weight := booster.fold.held.sum():
            self.validation_score_ = np.append(self.validation_score_[:first], held / weight)
        self._keep_out_of_bag(first, booster.out_of_bag)

    def _keep_out_of_bag(self, first: int, latest: list[float]) -> None:
        scores = np.append(vars(self).get("oob_scores_", ())[:first], latest[1:])
        if len(scores) < len(self.train_score_):  # some rounds drew every row
            self._forget("oob_scores_", "oob_improvement_")
            return
        start = scores[0] + self.oob_improvement_[0] if first else latest[0]
        self.oob_scores_, self.oob_improvement_ = scores, -np.diff(scores, prepend=start)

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
        are_paired = state.lacks("oob_scores") == state.lacks("oob_improvement")
        state.require(are_paired, "it has only half of its out-of-bag scores")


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
    vector_leaves: Annotated[
        bool, "For over two classes, grow one tree a round for all of them, which is quicker."
    ] = False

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
