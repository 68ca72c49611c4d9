"""What all tree models share: their input, the limits on a tree's growth, and their saved state."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.models.trees.columns import chosen_columns
from widemargin.models.trees.saving import export_trees, import_trees
from widemargin.protocol import shared
from widemargin.protocol.abilities import feature_names
from widemargin.protocol.estimator import CLASS_PRIOR, Classifier, MatrixEstimator, declared
from widemargin.protocol.inputs import (
    check_features,
    check_labels,
    check_sample_weight,
    check_targets,
)
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, ClassWeight, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table
from widemargin.runtime.types import Matrix
from widemargin.solvers.trees.categories import Categories, find_categories, training_rows
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.growth import UNLIMITED, Rules
from widemargin.solvers.trees.walk import add_scores

Other = TypeVar("Other")

_LARGEST_TARGET = 1e100  # scores hold its square times cubes of weights
_WEIGHT_RANGE = 1e20


class TrainingRows(NamedTuple):
    """The training rows that have weight. `y` is class numbers, or of shape (rows, width)."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    width: int
    categories: Categories | None = None  # by which X is encoded

    @property
    def n_features(self) -> int:
        return self.categories.n_features if self.categories else self.X.shape[1]

    def part(self, kept: np.ndarray) -> "TrainingRows":
        return self._replace(X=self.X[kept], y=self.y[kept], weights=self.weights[kept])


@declared
class TreeModel(MatrixEstimator):
    """An estimator whose fitted state is mainly `_trees`."""

    _: KW_ONLY
    random_state: shared.RandomState = None
    n_jobs: shared.NJobs = None
    max_time: shared.MaxTime = None
    verbose: shared.Verbose = False

    _kept_seeds: Sequence[int] = field(default=(), init=False)  # the earliest files have none
    _trees: Trees = fitted()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _seeds(self, count: int) -> list[int]:
        return check_random_state(self.random_state).randint(2**31 - 1, size=count).tolist()

    def _resumed_seeds(self, count: int, is_warm: bool) -> list[int]:
        """A warm start keeps its seeds, which tell the rows that its trees have never seen."""
        kept = self._kept_seeds[:count] if is_warm else ()
        self._kept_seeds = seeds = [*kept, *self._seeds(count)[len(kept) :]]
        return seeds

    def _all_rows(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights, *, reset: bool = True
    ) -> TrainingRows:
        """Check the input, and record what a classifier knows of its classes."""
        X = check_features(self, X, reset=reset, missing=True)
        if is_classifier(self):
            labels = check_labels(y, X.shape[0], sample_weight, self._class_weight())
            self.classes_, self.class_prior_ = labels.classes, labels.frequencies
            y, weights, width = labels.codes, labels.weights, len(labels.classes)
        else:
            y = check_targets(y, X.shape[0]).reshape(X.shape[0], -1)
            if np.abs(y).max() > _LARGEST_TARGET:
                raise InputError(f"y reaches {np.abs(y).max():.3g}, too much to square. Scale it.")
            weights, width = check_sample_weight(sample_weight, len(y)), y.shape[1]
        if not 1 / _WEIGHT_RANGE < weights.max() < _WEIGHT_RANGE:
            weights = weights / weights.max()
        weights[weights < _WEIGHT_RANGE**-5] = 0
        return TrainingRows(X, np.ascontiguousarray(y), weights, width)

    def _start(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights, wanted: int
    ) -> tuple[TrainingRows, list[Trees]]:
        """An ensemble's checked rows, and under `warm_start` the trees that it already has."""
        if not (self.warm_start and "_trees" in vars(self)):
            return self._all_rows(X, y, sample_weight), []
        had, before = len(self.estimators_), self._classes_or(self._trees.width)
        if wanted < had:
            raise InputError(f"With warm_start, n_estimators cannot fall from {had} to {wanted}.")
        rows = self._all_rows(X, y, sample_weight, reset=False)
        if not np.array_equal(before, self._classes_or(rows.width)):
            raise InputError("warm_start needs the same classes or targets as the last fit.")
        return rows, [self._trees]

    def _encoded(
        self, rows: TrainingRows, weights: np.ndarray, seed: int, earlier: Sequence[Trees] = ()
    ) -> TrainingRows:
        """With the columns that stand for categories, learnt by these `weights` of the rows."""
        features = chosen_columns(self.categorical_features, rows.n_features, feature_names(self))
        if len(features):
            found = find_categories(rows.X, features, self.max_bins)
            X, found = training_rows(rows.X, found, rows.y, weights, seed)
            rows = rows._replace(X=X, categories=found)
        if earlier and not are_same(earlier[0].categories, rows.categories):
            raise InputError(
                "With categorical_features, warm_start needs the columns and levels of the last "
                "fit, and if a column has many levels the same rows. Use warm_start=False."
            )
        return rows

    def _classes_or(self, other: Other) -> np.ndarray | Other:
        return self.classes_ if isinstance(self, TreeClassifier) else other

    def _class_weight(self) -> ClassWeight:
        return self.class_weight

    def _queries(self, X: ArrayLike) -> Matrix:
        if "_trees" not in vars(self):
            check_is_fitted(self)
        return check_features(self, X, reset=False, missing=True)

    def _sums(self, X: Matrix, trees: Trees | None = None) -> np.ndarray:
        """The leaves' values, added over the trees, for rows that have been checked."""
        trees = trees or self._trees
        threads = self._threads if X.shape[0] > 16 else 1  # counting cores takes microseconds
        require_table(X.shape[0], trees.width)
        return add_scores(trees, X, np.zeros((X.shape[0], trees.width)), threads)

    def _rules(self, rows: TrainingRows, weight: float, share: float = 0.0) -> Rules:
        """For a tree on a sample of this total weight, of which a leaf keeps `share`."""
        return Rules(
            max_depth=int(min(self.max_depth or UNLIMITED, UNLIMITED)),
            max_leaves=int(min(self.max_leaf_nodes or UNLIMITED, UNLIMITED)),
            min_split=count_of(self.min_samples_split, len(rows.y), 2),
            min_leaf=count_of(self.min_samples_leaf, len(rows.y), 1),
            min_weight=float(share * weight) * (1 - 1e-12),
            min_gain=float(self.min_impurity_decrease * weight),
            max_features=_feature_count(self.max_features, rows.n_features),
        )

    def _grower(
        self, rows: TrainingRows, weight: float, threads: int, *, shuffle: bool = False
    ) -> Grower:
        """For trees that lower `criterion`, on samples of these rows of this total weight."""
        rules = self._rules(rows, weight, self.min_weight_fraction_leaf)
        rules = rules._replace(shuffle=shuffle)
        self.max_features_ = rules.max_features
        options = {"max_bins": self.max_bins, "threads": threads, "categories": rows.categories}
        if not is_classifier(self):
            return Grower(rows.X, rules, rows.width, None, None, **options)
        rules = rules._replace(entropy=self.criterion != "gini")
        if self.split == "linear" and rows.categories:
            raise InputError("split='linear' takes no categorical_features. Use one-hot columns.")
        linear_weights = rows.weights if self.split == "linear" else None
        return Grower(rows.X, rules, rows.width, rows.y, linear_weights, **options)

    def _warn_of_time(self, kept: str) -> None:
        """Call this directly from `fit`, so that the warning points at the user's line."""
        message = f"{type(self).__name__} stopped early: it reached max_time, and keeps {kept}."
        warnings.warn(f"{message} Allow more time for a better model.", ConvergenceWarning, 3)

    def _has_trees(self) -> bool:
        return True

    def _export_state(self) -> dict[str, Any]:
        seeds = {"seeds": np.array(self._kept_seeds, np.uint32)} if self._kept_seeds else {}
        trees = export_trees(self._trees) if self._has_trees() else {}
        return super()._export_state() | trees | seeds

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        if self._has_trees():
            self._trees = import_trees(state, self.n_features_in_)
        if "seeds" in state:
            self._kept_seeds = state.array("seeds", (None,), "u").tolist()


class TreeClassifier(Classifier):
    class_prior_: np.ndarray = saved("class_prior", CLASS_PRIOR, read=SavedState.shares)

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)


def with_weight(rows: TrainingRows) -> TrainingRows:
    """Rows without weight are as good as absent, even to the bins."""
    return rows if rows.weights.all() else rows.part(np.flatnonzero(rows.weights))


def are_same(first: Sequence[Any] | None, second: Sequence[Any] | None) -> bool:
    """Of two tuples of arrays, either of which may be absent."""
    if first is None or second is None:
        return first is second
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))


def count_of(value: float, whole: int, least: int) -> int:
    """A parameter that is a count, or a fraction of `whole`, rounded up."""
    if isinstance(value, Integral):
        return min(int(value), UNLIMITED)
    return max(least, math.ceil(value * whole))


def _feature_count(value: str | float | None, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        return max(1, int(math.sqrt(n_features) if value == "sqrt" else math.log2(n_features)))
    count = min(count_of(value, n_features, 1), n_features)
    return count if isinstance(value, Integral) else max(1, int(value * n_features))
