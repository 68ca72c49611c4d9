"""Multiclass AdaBoost."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import Annotated, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from widemargin.models.trees import parameters as common
from widemargin.models.trees.base import TrainingRows, TreeModel, with_weight
from widemargin.models.trees.decision import DecisionTreeClassifier
from widemargin.models.trees.saving import require_shares
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol import shared
from widemargin.protocol.abilities import can_fit, feature_count, has_tags
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.pruning import pruned
from widemargin.solvers.trees.samme import judge
from widemargin.solvers.trees.walk import staged_scores

# Given the rows' weights and a seed, fits a member. Returns it, and its class for each row.
Learner = Callable[[np.ndarray, int], tuple[BaseEstimator, np.ndarray]]


@declared
class AdaBoostClassifier(ScoredClassifier, TreeModel):
    """A weighted vote of classifiers, each fitted with more weight on the last ones' mistakes.

    It stops early at a member that is perfect, or no better than chance.

    Notes
    -----
    With widemargin's `DecisionTreeClassifier` the features are binned only once. The weights that
    a member gets add up to those given to `fit`, not to 1 as in scikit-learn, so that its `C` or
    `alpha` means what it does alone. `min_weight_fraction_leaf` is for the default stump.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.AdaBoostClassifier(n_estimators=10).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    estimator: Annotated[
        BaseEstimator | None, "Any classifier whose `fit` takes `sample_weight`. None is a stump."
    ] = None
    _: KW_ONLY
    n_estimators: Annotated[common.NEstimators, "The most members."] = 50
    learning_rate: Annotated[float, Bounds(above=0), "The factor of each member's vote."] = 1.0
    class_weight: shared.ClassWeight = None
    min_weight_fraction_leaf: common.MinWeightFractionLeaf = 0.0

    estimator_weights_: np.ndarray = saved("votes", "Each member's vote.", shape=("members",))
    estimator_errors_: np.ndarray = saved("errors", "Each member's error.", shape=("members",))
    _members: list[BaseEstimator] | None = saved("members")  # None if they are `_trees`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if has_tags(self.estimator):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Add the members, one by one."""
        self._check_parameters()
        blank = self._blank()
        if not (can_fit(blank) and has_fit_parameter(blank, "sample_weight")):
            raise InputError(f"estimator must be a classifier that takes sample_weight: {blank!r}.")
        are_trees = type(blank) is DecisionTreeClassifier and blank.class_weight is None
        are_trees = are_trees and blank.categorical_features is None
        with unchanged_on_failure(self):
            rows = with_weight(self._all_rows(X, y, sample_weight))
            with self._monitored() as monitor:
                learner = self._tree_learner if are_trees else self._any_learner
                members, timed_out = self._boost(rows, learner(rows), monitor)
            self._members = None if are_trees else members
            self._forget("_trees")
            if are_trees:
                self._trees = Trees.joined(members)
        if timed_out:
            self._warn_of_time(f"{len(members)} of {self.n_estimators} members")
        return self

    @property
    def estimator_(self) -> BaseEstimator:
        """An unfitted member."""
        check_is_fitted(self)
        return self._blank()

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """The members."""
        check_is_fitted(self)
        if self._members is not None:
            return self._members
        trees = self._trees
        if "estimators" not in trees.prepared:
            parts = (trees.part(t, t + 1) for t in range(len(trees)))
            trees.prepared["estimators"] = [self._blank()._standing_for(p, self) for p in parts]
        return trees.prepared["estimators"]

    @property
    def feature_importances_(self) -> np.ndarray:
        """The members' importances, weighted by their votes."""
        check_is_fitted(self)
        if self._members is None:
            return self._trees.importances(self.n_features_in_, self._votes)
        each = [member.feature_importances_ for member in self._members]
        return np.average(each, axis=0, weights=self._votes)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each class, or for two classes one score that favours the second."""
        X = self._queries(X)
        if self._members is None:
            return self._scores(self._sums(X, self._voting_trees()))
        return self._scores(np.asarray(sum(self._ballots(X, self._members))))

    def staged_decision_function(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """`decision_function` after each member."""
        X = self._queries(X)
        tally = np.zeros((X.shape[0], len(self.classes_)))
        if self._members is None:
            tallies = staged_scores(self._voting_trees(), X, tally, 1, self._threads)
        else:
            tallies = (np.add(tally, one, out=tally) for one in self._ballots(X, self._members))
        return map(self._scores, tallies)

    def staged_score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None
    ) -> Iterator[float]:
        """The accuracy after each member."""
        truth = np.asarray(y).ravel()
        weights = None if sample_weight is None else np.asarray(sample_weight)
        for predictions in self.staged_predict(X):
            yield float(np.average(predictions == truth, weights=weights))

    def _blank(self) -> BaseEstimator:
        if self.estimator is None:
            share = self.min_weight_fraction_leaf
            return DecisionTreeClassifier(max_depth=1, min_weight_fraction_leaf=share)
        if self.min_weight_fraction_leaf:
            raise InputError("With an estimator of your own, set min_weight_fraction_leaf on it.")
        return clone(self.estimator, safe=False)

    def _tree_learner(self, rows: TrainingRows) -> Learner:
        blank = self._blank()
        blank._check_parameters()
        grower = blank._grower(rows, rows.weights.sum(), self._threads)

        def learn(weights: np.ndarray, seed: int) -> tuple[Trees, np.ndarray]:
            grown = grower.grow(weights, seed=seed)
            if blank.ccp_alpha:
                tree = pruned(grown.tree, blank.ccp_alpha)
                return tree, self._sums(rows.X, tree.voting()).argmax(axis=1)
            voting = grown.tree.voting()
            return grown.tree, voting.indices[voting.term_starts[:-1]].astype(np.intp)[grown.leaves]

        return learn

    def _any_learner(self, rows: TrainingRows) -> Learner:
        labels = self.classes_[rows.y]

        def learn(weights: np.ndarray, seed: int) -> tuple[BaseEstimator, np.ndarray]:
            member = self._blank()
            seeded = [name for name in member.get_params() if name.endswith("random_state")]
            member.set_params(**dict.fromkeys(seeded, seed))
            member.fit(rows.X, labels, sample_weight=weights)
            return member, self._choices(member, rows.X)

        return learn

    def _choices(self, member: BaseEstimator, X: Matrix) -> np.ndarray:
        predictions = member.predict(X)
        codes = np.searchsorted(self.classes_[:-1], predictions)
        if not np.array_equal(self.classes_[codes], predictions):
            raise InputError(f"estimator must be a classifier, but {member!r} predicts no classes.")
        return codes

    def _boost(
        self, rows: TrainingRows, learn: Learner, monitor: Monitor
    ) -> tuple[list[BaseEstimator], bool]:
        """The members, and whether the time ran out."""
        self.estimator_weights_ = np.zeros(self.n_estimators)
        self.estimator_errors_ = np.ones(self.n_estimators)
        members: list[BaseEstimator] = []
        weights, total = rows.weights, rows.weights.sum()
        n_classes = self._rivals + 1
        for number, seed in enumerate(self._seeds(self.n_estimators)):
            member, choices = learn(weights, seed)
            error, votes, new = judge(
                weights, total, choices != rows.y, n_classes, self.learning_rate
            )
            # A first member that is no better than chance is still the best that there is.
            if new is None and error > 0 and members:
                break
            members.append(member)
            self.estimator_weights_[number], self.estimator_errors_[number] = votes, error
            if new is None:
                break
            weights = new
            if not monitor.tick((number + 1) / self.n_estimators, f"error {error:.3f}"):
                return members, len(members) < self.n_estimators
        return members, False

    @property
    def _votes(self) -> np.ndarray:
        return self.estimator_weights_[: len(self._members or self._trees)]

    def _voting_trees(self) -> Trees:
        if "voting" not in self._trees.prepared:
            self._trees.prepared["voting"] = self._trees.voting(self._votes)
        return self._trees.prepared["voting"]

    def _ballots(self, X: Matrix, members: list[BaseEstimator]) -> Iterator[np.ndarray]:
        for member, votes in zip(members, self._votes, strict=True):
            yield votes * (self._choices(member, X)[:, None] == np.arange(len(self.classes_)))

    def _scores(self, tally: np.ndarray) -> np.ndarray:
        """From each class's votes: its share, less an equal part of what the others got."""
        shares, rivals = tally / tally.sum(axis=1, keepdims=True), self._rivals
        scores = shares - (1 - shares) / rivals
        if len(self.classes_) == 2:
            return scores[:, 1] - scores[:, 0]
        return scores

    @property
    def _rivals(self) -> int:
        return max(1, int(np.count_nonzero(self.class_prior_)) - 1)

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self.class_prior_ > 0, scores / self._rivals, -np.inf)

    def _has_trees(self) -> bool:
        return self._members is None

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        if self._members is None:
            require_shares(state, self._trees, len(self.classes_))
            state.require(type(self._blank()) is DecisionTreeClassifier, "its estimator is no tree")
        else:
            state.require(self._members, "it has no members")
            for member in self._members:
                fits = feature_count(member) == self.n_features_in_
                state.require(fits and is_classifier(member), "a member is no fitted classifier")
        enough = len(self.estimator_weights_) >= len(self._members or self._trees)
        state.require(enough and (self._votes > 0).all(), "a member has no votes")
