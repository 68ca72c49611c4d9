"""One decision tree."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from widemargin.models.trees import parameters as common
from widemargin.models.trees.base import TreeClassifier, TreeModel, with_weight
from widemargin.models.trees.saving import require_shares
from widemargin.models.trees.structure import Structure
from widemargin.protocol import shared
from widemargin.protocol.abilities import feature_names
from widemargin.protocol.bases import MultiOutputMixin, RegressorMixin
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import check_number
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.solvers.trees.ensemble import Trees, paths
from widemargin.solvers.trees.pruning import pruned, pruning_path
from widemargin.solvers.trees.walk import find_leaves


@declared
class Averaging(TreeModel):
    """A tree or a forest: it predicts the mean of its leaves' class shares, or of their means."""

    _: KW_ONLY
    max_depth: common.MaxDepth = None
    min_samples_split: common.MinSamplesSplit = 2
    min_samples_leaf: common.MinSamplesLeaf = 1
    min_weight_fraction_leaf: common.MinWeightFractionLeaf = 0.0
    max_features: common.MaxFeatures = None
    max_leaf_nodes: common.MaxLeafNodes = None
    min_impurity_decrease: common.MinImpurityDecrease = 0.0
    ccp_alpha: common.CcpAlpha = 0.0
    max_bins: common.MaxBins = 255
    categorical_features: common.CategoricalFeatures = None

    max_features_: int = saved("max_features", "The number of features drawn for each split.")

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        check_is_fitted(self)
        return 1 if is_classifier(self) else self._trees.width

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that a tree's splits remove, averaged over trees."""
        check_is_fitted(self)
        return self._trees.importances(self.n_features_in_, np.ones(len(self._trees)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class, or the mean target."""
        return self._decide(self._means(X))

    def _decide(self, means: np.ndarray) -> np.ndarray:
        if is_classifier(self):
            return self.classes_[means.argmax(axis=1)]
        return means[:, 0] if means.shape[1] == 1 else means

    def _averaged(self) -> Trees:
        return self._trees

    def _means(self, X: ArrayLike) -> np.ndarray:
        means = self._sums(self._queries(X), self._averaged())
        means /= len(self._trees)
        return means

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        if is_classifier(self):
            require_shares(state, self._trees, len(self.classes_))


class AveragingClassifier(TreeClassifier, Averaging):
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the weight in the row's leaf; in a forest, the trees' mean."""
        return self._means(X)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class _DecisionTree(Averaging):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Grow the tree. X may be sparse, and NaN in it is a missing value."""
        with self._checked_fit():
            rows = with_weight(self._all_rows(X, y, sample_weight))
            [seed] = self._seeds(1)
            rows = self._encoded(rows, rows.weights, seed)
            with self._monitored() as monitor:
                grower = self._grower(rows, rows.weights.sum(), self._threads)
                targets = None if is_classifier(self) else rows.y
                grown = grower.grow(rows.weights, targets, seed=seed, monitor=monitor)
            self._trees = pruned(grown.tree, self.ccp_alpha)
        if not grown.finished:
            self._warn_of_time("the splits made so far")
        return self

    @property
    def tree_(self) -> Structure:
        """The nodes, as arrays with scikit-learn's names."""
        check_is_fitted(self)
        kept = self._trees.prepared
        if Structure not in kept:
            kept[Structure] = Structure(self._trees, self.n_features_in_, is_classifier(self))
        return kept[Structure]

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: ArrayLike) -> np.ndarray:
        """Each row's leaf, as a node of `tree_`."""
        X = self._queries(X)
        return find_leaves(self._trees, X, self._threads)[:, 0]

    def decision_path(self, X: ArrayLike) -> sp.csr_matrix:
        """A CSR matrix, of rows by nodes, with 1 where the row passes through the node."""
        leaves = self.apply(X)
        return paths(self._trees.nodes["left"], leaves)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None
    ) -> Bunch:
        """The `ccp_alphas` at which the tree loses a branch, and its `impurities` after each."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = pruning_path(whole._trees)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def rules(
        self,
        feature_names: Sequence[str] | None = None,
        *,
        max_depth: int | None = None,
        digits: int = 4,
        show_missing: bool = False,
    ) -> str:
        """The tree as nested rules, to print.

        Parameters
        ----------
        feature_names : sequence of str, optional
            By default a data frame's column names, or else `x[0]`, `x[1]` and so on.
        max_depth : int, optional
            Leave out the splits below this depth.
        digits : int, default=4
            Significant digits.
        show_missing : bool, default=False
            Add "or missing" to the side that missing values take.
        """
        check_number("max_depth", max_depth, at_least=0, integer=True, optional=True)
        check_number("digits", digits, at_least=1, at_most=17, integer=True)
        names, classes = self._names(feature_names), self._classes_or(None)
        return self.tree_.rules(names, classes, max_depth, digits, show_missing)

    def _names(self, given: Sequence[str] | None) -> Sequence[str] | None:
        check_is_fitted(self)
        if given is None:
            return None if (names := feature_names(self)) is None else names.tolist()
        if len(given) != self.n_features_in_:
            raise InputError(
                f"feature_names has {len(given)} names, but the tree has {self.n_features_in_} "
                "features."
            )
        return list(given)

    def _standing_for(self, tree: Trees, ensemble: TreeModel) -> Self:
        """Become one of an ensemble's trees, in the ensemble's memory."""
        shared = ["n_features_in_", "feature_names_in_"]
        shared += ["classes_", "class_prior_"] if is_classifier(self) else []
        self.__dict__.update(
            (name, vars(ensemble)[name]) for name in shared if name in vars(ensemble)
        )
        self._trees = tree
        self.max_features_ = vars(ensemble).get("max_features_", ensemble.n_features_in_)
        return self

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(len(self._trees) == 1, "a decision tree holds more than one tree")


@declared
class DecisionTreeClassifier(AveragingClassifier, _DecisionTree):
    """A decision tree on binned features, which splits on one feature or on a linear classifier.

    A feature with up to `max_bins` distinct values is split exactly as scikit-learn would. Missing
    values (NaN) take the side that suits the training rows best. `print(tree.rules())` shows the
    tree, and `widemargin.plot.tree(tree)` draws it.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.DecisionTreeClassifier(max_depth=1).fit(X, y)
    >>> print(model.rules())
    if x[2] <= 2.45: 0 (100%)  [50 rows]
    if x[2] > 2.45: 1 (50%)  [100 rows]
    """

    _: KW_ONLY
    criterion: common.Impurity = "gini"
    split: common.Split = "axis"
    class_weight: shared.ClassWeight = None


@declared
class DecisionTreeRegressor(MultiOutputMixin, RegressorMixin, _DecisionTree):
    """A decision tree on binned features whose leaves predict their mean, of one or more targets.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.DecisionTreeRegressor().fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    """

    _: KW_ONLY
    criterion: common.Variance = "squared_error"
    split: common.AxisSplit = "axis"


def tree_like(ensemble: TreeModel, kind: type[_DecisionTree]) -> _DecisionTree:
    """An unfitted tree with those of its parameters that the ensemble also has."""
    own = ensemble.get_params(deep=False)
    names = (own.keys() & kind().get_params().keys()) - {"class_weight", "max_time", "verbose"}
    return kind(**{name: own[name] for name in names})
