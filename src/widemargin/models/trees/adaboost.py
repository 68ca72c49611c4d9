"""Multiclass AdaBoost."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from widemargin.models.trees.base import Rows, TreeModel, with_weight
from widemargin.models.trees.decision import DecisionTreeClassifier
from widemargin.models.trees.saving import require_shares
from widemargin.models.trees.scored import ScoredClassifier
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_number, store_arguments
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor, monitored
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.pruning import pruned
from widemargin.solvers.trees.samme import judge
from widemargin.solvers.trees.walk import staged_scores

# Given the rows' weights and a seed, fits a member. Returns it, and its class for each row.
Learner = Callable[[np.ndarray, int], tuple[Any, np.ndarray]]


class AdaBoostClassifier(ScoredClassifier, TreeModel):
    """A weighted vote of classifiers, each fitted with more weight on the last ones' mistakes.

    Parameters
    ----------
    estimator : classifier, optional
        By default a stump. Any classifier whose `fit` takes `sample_weight` will do, such as
        `LinearSVC`. With widemargin's `DecisionTreeClassifier` the features are binned only once.
        The weights that it gets add up to those given to `fit`, not to 1 as in scikit-learn, so
        that its `C` or `alpha` means what it does alone.
    n_estimators : int, default=50
        The most members. It stops sooner at one that is perfect, or no better than chance.
    learning_rate : float, default=1.0
    class_weight : dict or "balanced", optional
    min_weight_fraction_leaf : float, default=0.0
        For the default stump: the least share of the weight on either side.
    random_state : int or RandomState, optional
        Seeds the members.
    n_jobs : int, optional
        Threads for trees. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds, after which no more members are added.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    class_prior_ : ndarray
        Each class's share of the training weight.
    estimator_, estimators_, estimator_weights_, estimator_errors_, feature_importances_, \
classes_, n_classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    estimator: Any
    n_estimators: int
    learning_rate: float
    min_weight_fraction_leaf: float
    _members: list[Any] | None  # None if they are `_trees`

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        class_weight: Any = None,
        min_weight_fraction_leaf: float = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add the members, one by one."""
        check_number("n_estimators", self.n_estimators, at_least=1, integer=True)
        check_number("learning_rate", self.learning_rate, above=0)
        blank = self._blank()
        if not (hasattr(blank, "fit") and has_fit_parameter(blank, "sample_weight")):
            raise InputError(f"estimator must be a classifier that takes sample_weight: {blank!r}.")
        are_trees = type(blank) is DecisionTreeClassifier and blank.class_weight is None
        with unchanged_on_failure(self):
            rows = with_weight(self._all_rows(X, y, sample_weight))
            with monitored(type(self).__name__, self.max_time, self.verbose) as monitor:
                learner = self._tree_learner if are_trees else self._any_learner
                members, timed_out = self._boost(rows, learner(rows), monitor)
            self._members = None if are_trees else members
            self.__dict__.pop("_trees", None)
            if are_trees:
                self._trees = Trees.joined(members)
        if timed_out:
            self._warn_of_time(f"{len(members)} of {self.n_estimators} members")
        return self

    @property
    def estimator_(self) -> Any:
        check_is_fitted(self)
        return self._blank()

    @property
    def estimators_(self) -> list[Any]:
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

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class, or for two classes one score that favours the second."""
        X = self._queries(X)
        if self._members is None:
            return self._scores(self._sums(X, self._voting_trees()))
        return self._scores(sum(self._ballots(X, self._members)))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each member."""
        X = self._queries(X)
        tally = np.zeros((X.shape[0], len(self.classes_)))
        if self._members is None:
            tallies = staged_scores(self._voting_trees(), X, tally, 1, self._threads)
        else:
            tallies = (np.add(tally, one, out=tally) for one in self._ballots(X, self._members))
        return map(self._scores, tallies)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The accuracy after each member."""
        for predictions in self.staged_predict(X):
            yield float(np.average(predictions == np.ravel(y), weights=sample_weight))

    def _blank(self) -> Any:
        if self.estimator is None:
            share = self.min_weight_fraction_leaf
            return DecisionTreeClassifier(max_depth=1, min_weight_fraction_leaf=share)
        if self.min_weight_fraction_leaf:
            raise InputError("With an estimator of your own, set min_weight_fraction_leaf on it.")
        return clone(self.estimator, safe=False)

    def _tree_learner(self, rows: Rows) -> Learner:
        blank = self._blank()
        grower = blank._grower(rows, rows.weights.sum(), self._threads)
        check_number("ccp_alpha", blank.ccp_alpha, at_least=0)

        def learn(weights: np.ndarray, seed: int) -> tuple[Trees, np.ndarray]:
            grown = grower.grow(weights, seed=seed)
            if blank.ccp_alpha:
                tree = pruned(grown.tree, blank.ccp_alpha)
                return tree, self._sums(rows.X, tree.voting()).argmax(axis=1)
            voting = grown.tree.voting()
            return grown.tree, voting.indices[voting.term_starts[:-1]].astype(np.intp)[grown.leaves]

        return learn

    def _any_learner(self, rows: Rows) -> Learner:
        labels = self.classes_[rows.y]

        def learn(weights: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
            member = self._blank()
            seeded = [name for name in member.get_params() if name.endswith("random_state")]
            member.set_params(**dict.fromkeys(seeded, seed))
            member.fit(rows.X, labels, sample_weight=weights)
            return member, self._choices(member, rows.X)

        return learn

    def _choices(self, member: Any, X: Any) -> np.ndarray:
        predictions = member.predict(X)
        codes = np.searchsorted(self.classes_[:-1], predictions)
        if not np.array_equal(self.classes_[codes], predictions):
            raise InputError(f"estimator must be a classifier, but {member!r} predicts no classes.")
        return codes

    def _boost(self, rows: Rows, learn: Learner, monitor: Monitor) -> tuple[list[Any], bool]:
        """The members, and whether the time ran out."""
        self.estimator_weights_ = np.zeros(self.n_estimators)
        self.estimator_errors_ = np.ones(self.n_estimators)
        members: list[Any] = []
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

    def _ballots(self, X: Any, members: list[Any]) -> Iterator[np.ndarray]:
        for member, votes in zip(members, self._votes, strict=True):
            yield votes * (self._choices(member, X)[:, None] == np.arange(len(self.classes_)))

    def _scores(self, tally: Any) -> np.ndarray:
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

    def _export_state(self) -> dict[str, Any]:
        state = self._export_classes() if self._members else super()._export_state()
        history = {"votes": self.estimator_weights_, "errors": self.estimator_errors_}
        return state | history | {"members": self._members}

    def _import_state(self, state: SavedState) -> None:
        self._members = state.value("members", (list, type(None)))
        if self._members is None:
            super()._import_state(state)
            require_shares(state, self._trees, len(self.classes_))
            state.require(type(self._blank()) is DecisionTreeClassifier, "its estimator is no tree")
        else:
            self._import_classes(state)
            state.require(self._members, "it has no members")
            for member in self._members:
                fits = getattr(member, "n_features_in_", None) == self.n_features_in_
                state.require(fits and is_classifier(member), "a member is no fitted classifier")
        self.estimator_weights_ = state.array("votes", (None,))
        self.estimator_errors_ = state.array("errors", self.estimator_weights_.shape)
        enough = len(self.estimator_weights_) >= len(self._members or self._trees)
        state.require(enough and (self._votes > 0).all(), "a member has no votes")
