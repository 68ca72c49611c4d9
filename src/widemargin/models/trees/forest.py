"""Random forests (Breiman, 2001)."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.models.trees import parameters as common
from widemargin.models.trees.base import TrainingRows, are_same, count_of, with_weight
from widemargin.models.trees.decision import (
    Averaging,
    AveragingClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    tree_like,
)
from widemargin.protocol.bases import MultiOutputMixin, RegressorMixin
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import check_flags
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, ClassWeight, Weights
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory, require_table
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.trees.ensemble import Trees, paths
from widemargin.solvers.trees.grower import Grown
from widemargin.solvers.trees.pruning import pruned
from widemargin.solvers.trees.walk import find_leaves


class _Bootstrap(NamedTuple):
    """Draws rows with replacement, in proportion to their weights. No `draws` takes each once."""

    n_rows: int
    draws: int
    edges: np.ndarray | None = None  # the running total of unequal weights
    places: np.ndarray | None = None  # among the caller's rows, if some of those have no weight

    @classmethod
    def of(cls, weights: np.ndarray, draws: int) -> Self:
        places = None if weights.all() else np.flatnonzero(weights)
        weights = weights if places is None else weights[places]
        return cls(len(weights), draws, np.cumsum(weights) if np.ptp(weights) else None, places)

    def counts(self, seed: int) -> np.ndarray:
        """How often each row with weight is drawn."""
        return np.bincount(self._drawn(seed), minlength=self.n_rows).astype(np.float64)

    def sample(self, seed: int) -> np.ndarray:
        """The draws, as numbers of the caller's rows."""
        rows = self._drawn(seed) if self.draws else np.arange(self.n_rows)
        return rows if self.places is None else self.places[rows]

    def _drawn(self, seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        if self.edges is None:
            return random.integers(self.n_rows, size=self.draws)
        points = np.sort(random.random(self.draws)) * self.edges[-1]
        return np.searchsorted(self.edges[:-1], points, side="right")


@declared
class _Forest(Averaging):
    n_estimators: common.NEstimators = 100
    _: KW_ONLY
    bootstrap: common.Bootstrap = True
    max_samples: common.MaxSamples = None
    oob_score: common.OobScore = False
    warm_start: common.WarmStart = False

    oob_score_: float = saved("oob_score", "With `oob_score`, that score.", if_unset="null")
    _bootstraps: Sequence[_Bootstrap] = field(default=(), init=False)  # by tree, if all are known

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Grow the trees. X may be sparse, and NaN in it is a missing value."""
        with self._checked_fit():
            all_rows, parts = self._start(X, y, sample_weight, self.n_estimators)
            seeds = self._resumed_seeds(self.n_estimators, bool(parts))
            all_rows = self._encoded(all_rows, all_rows.weights, seeds[0], parts)
            rows = with_weight(all_rows)
            share = 1.0 if self.max_samples is None else self.max_samples
            draws = count_of(share, len(rows.y), 1)
            bootstrap = _Bootstrap.of(all_rows.weights, draws) if self.bootstrap else None
            if parts and bootstrap and self.oob_score:
                self._check_same_draws(rows, bootstrap, seeds)
            with self._monitored() as monitor:
                new = self._grow(rows, bootstrap, seeds[sum(map(len, parts)) :], monitor)
            earlier, whole = self._bootstraps if parts else (), _Bootstrap(len(all_rows.y), 0)
            self._bootstraps = [*earlier, *[bootstrap or whole] * len(new)]
            parts += [grown.tree for grown in new]
            _check_same_centres(parts)
            self._trees = Trees.joined(parts)
            self._forget("oob_score_", "oob_decision_function_", "oob_prediction_")
            if bootstrap and self.oob_score:
                self._score_out_of_bag(all_rows, bootstrap, seeds[: len(self._trees)])
        if len(self._trees) < self.n_estimators or not all(grown.finished for grown in new):
            self._warn_of_time(f"{len(self._trees)} of {self.n_estimators} trees")
        return self

    @property
    def estimators_(self) -> list[Averaging]:
        """The trees, to look at. Changing the list does not change the forest."""
        check_is_fitted(self)
        trees = self._trees
        if "estimators" not in trees.prepared:
            kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
            blank, parts = tree_like(self, kind), (trees.part(t, t + 1) for t in range(len(trees)))
            trees.prepared["estimators"] = [clone(blank)._standing_for(p, self) for p in parts]
        return trees.prepared["estimators"]

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, with repeats. No file keeps those of unequal weights."""
        check_is_fitted(self)
        if not len(self._kept_seeds) >= len(self._bootstraps) == len(self._trees):
            raise AttributeError(
                "estimators_samples_ was not in the model file, since the forest's rows had "
                "unequal weights or an earlier version saved it. Fit the forest again."
            )
        require_table(len(self._trees), max(b.draws or b.n_rows for b in self._bootstraps))
        return list(map(_Bootstrap.sample, self._bootstraps, self._kept_seeds))

    def apply(self, X: ArrayLike) -> np.ndarray:
        """Each row's leaf in each tree."""
        X = self._queries(X)
        require_table(X.shape[0], len(self._trees))
        return find_leaves(self._trees, X, self._threads)

    def decision_path(self, X: ArrayLike) -> tuple[sp.csr_matrix, np.ndarray]:
        """The trees' decision paths side by side, and the columns at which they start and end."""
        leaves, trees = self.apply(X), self._trees
        require_table(len(leaves), int(np.log2(trees.sizes).sum()), 24)  # if they are balanced
        lefts = np.split(trees.nodes["left"], trees.roots[1:-1])
        return sp.hstack(list(map(paths, lefts, leaves.T)), "csr"), trees.roots.copy()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not callable(self.oob_score):
            check_flags(self, "oob_score")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            name = "oob_score" if self.oob_score else "max_samples"
            raise InputError(f"{name} needs bootstrap=True: without it every tree sees every row.")

    def _check_same_draws(
        self, rows: TrainingRows, bootstrap: _Bootstrap, seeds: list[int]
    ) -> None:
        """A seed tells which rows its tree never saw only if its draws still fill its leaves."""
        for number, seed in enumerate(seeds[: len(self._trees)]):
            tree = self._trees.part(number, number + 1)
            leaves = find_leaves(tree, rows.X, self._threads)[bootstrap.counts(seed) > 0, 0]
            counts, is_leaf = (
                np.bincount(leaves, minlength=len(tree.nodes)),
                tree.nodes["left"] == 0,
            )
            if not np.array_equal(counts[is_leaf], tree.nodes["count"][is_leaf]):
                raise InputError(
                    "With warm_start, oob_score needs the rows, order, weights and max_samples of "
                    "the earlier fits, or it would score trees on rows that they have learnt. "
                    "Use oob_score=False or warm_start=False."
                )

    def _grow(
        self, rows: TrainingRows, bootstrap: _Bootstrap | None, seeds: list[int], monitor: Monitor
    ) -> list[Grown]:
        """A tree for each seed, or as many as there is time for."""
        weight = bootstrap.draws if bootstrap else rows.weights.sum()
        grower = self._grower(rows, weight, self._threads, shuffle=True)
        targets, monitors = None if is_classifier(self) else rows.y, monitor.split(len(seeds))

        def grow(number: int) -> Grown | None:
            if number and monitor.seconds_left() <= 0:
                return None
            seed, weights, sample = seeds[number], rows.weights, None
            if bootstrap:
                weights = self._rebalanced(bootstrap.counts(seed), rows)
                drawn = np.flatnonzero(weights > 0)
                sample = drawn, len(drawn)
            grown = grower.grow(weights, targets, rows=sample, seed=seed, monitor=monitors[number])
            monitors[number].tick(1.0)
            tree = pruned(grown.tree, self.ccp_alpha)
            if number == 0 and self.max_time is None:
                _check_room(tree, len(seeds))
            return Grown(tree, np.empty(0), grown.finished)

        results = parallel_map(grow, range(len(seeds)), self._threads)
        late = (n for n, grown in enumerate(results) if n and not (grown and grown.finished))
        return [grown for grown in results[: next(late, None)] if grown]

    def _rebalanced(self, counts: np.ndarray, rows: TrainingRows) -> np.ndarray:
        return counts

    def _score_out_of_bag(
        self, rows: TrainingRows, bootstrap: _Bootstrap, seeds: list[int]
    ) -> None:
        """Predict each row from the trees that drew neither it nor a copy of it."""
        trees, weighted = self._averaged(), np.flatnonzero(rows.weights)
        sums, counts = np.zeros((len(rows.y), rows.width)), np.zeros((len(rows.y), 1))
        firsts = find_copies(rows.X, rows.weights, strict=True)
        for number, seed in enumerate(seeds):
            unseen = np.bincount(firsts[weighted], bootstrap.counts(seed), len(firsts))[firsts] == 0
            if unseen.any():
                sums[unseen] += self._sums(rows.X[unseen], trees.part(number, number + 1))
                counts[unseen] += 1
        means, scored = sums / np.maximum(counts, 1), (counts[:, 0] > 0) & (rows.weights > 0)
        if not counts.all():
            means[counts[:, 0] == 0] = np.nan
            warnings.warn(
                f"{np.sum(counts == 0)} rows were drawn by every tree, as such or as a copy, so "
                "their out-of-bag prediction is NaN and oob_score_ leaves them out. Use more "
                "trees.",
                stacklevel=3,
            )
        if is_classifier(self):
            self.oob_decision_function_, truth = means, self.classes_[rows.y]
        else:
            self.oob_prediction_, truth = self._decide(means), self._decide(rows.y)
        metric = accuracy_score if is_classifier(self) else r2_score
        metric = self.oob_score if callable(self.oob_score) else metric
        pair = truth[scored], self._decide(means[scored])
        self.oob_score_ = float(metric(*pair)) if scored.any() else np.nan

    def _export_state(self) -> dict[str, Any]:
        # Unequal weights would take a number for each training row.
        sizes = [b[:2] for b in self._bootstraps if b.edges is None and b.places is None]
        known = {"bootstraps": np.array(sizes, np.uint32)} if len(sizes) == len(self._trees) else {}
        return super()._export_state() | known

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        if "bootstraps" in state:
            sizes = state.array("bootstraps", (len(self._trees), 2), "u")
            state.require(sizes[:, 0].all() and sizes.max() < 2**32, "bootstraps is out of range")
            self._bootstraps = [_Bootstrap(*pair) for pair in sizes.tolist()]


def _check_room(first: Trees, count: int) -> None:
    """The first tree stands for all. They are held twice while they are joined."""
    require_memory(
        2 * count * (first.nodes.nbytes + first.indices.nbytes + first.amounts.nbytes),
        f"A forest of {count:,} trees of about {len(first.nodes):,} nodes",
        "Lower n_estimators, max_depth or max_samples, or raise min_samples_leaf",
    )


def _check_same_centres(parts: list[Trees]) -> None:
    if not are_same(parts[0].centres, parts[-1].centres):
        raise InputError(
            "With split='linear', warm_start needs the same rows, weights and split as the last "
            "fit. Use warm_start=False."
        )


@declared
class RandomForestClassifier(AveragingClassifier, _Forest):
    """Decision trees, each grown on a bootstrap sample with a random few features for each split.

    The same `random_state` gives the same forest for any number of threads.

    Notes
    -----
    Under a "hard" vote, `predict_proba` gives the shares of the vote. `voting` can be changed after
    fitting. With both `warm_start` and `oob_score`, every fit must have the same rows and weights,
    in the same order.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.RandomForestClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    criterion: common.Impurity = "gini"
    split: common.Split = "axis"
    voting: Annotated[Literal["soft", "hard"], "The mean probability, or a majority."] = "soft"
    max_features: common.MaxFeatures = "sqrt"
    class_weight: Annotated[
        ClassWeight | Literal["balanced_subsample"], "A factor by label, for the rows' weights."
    ] = None

    oob_decision_function_: np.ndarray = fitted("Out-of-bag probabilities. No file keeps them.")

    def _class_weight(self) -> ClassWeight:
        if self.class_weight == "balanced_subsample":
            return None if self.bootstrap else "balanced"
        return self.class_weight

    def _all_rows(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights, *, reset: bool = True
    ) -> TrainingRows:
        rows = super()._all_rows(X, y, sample_weight, reset=reset)
        if self.class_weight == "balanced_subsample":
            self.class_prior_ = (self.class_prior_ > 0) / np.count_nonzero(self.class_prior_)
        return rows

    def _rebalanced(self, counts: np.ndarray, rows: TrainingRows) -> np.ndarray:
        if self.class_weight != "balanced_subsample":
            return counts
        totals = np.bincount(rows.y, counts)
        return counts * (totals.sum() / np.count_nonzero(totals) / np.maximum(totals, 1))[rows.y]

    def _averaged(self) -> Trees:
        if self.voting == "soft":
            return self._trees
        self._declared["voting"].check(self.voting)  # it may have been set since the fit
        if "voting" not in self._trees.prepared:
            self._trees.prepared["voting"] = self._trees.voting()
        return self._trees.prepared["voting"]


@declared
class RandomForestRegressor(MultiOutputMixin, RegressorMixin, _Forest):
    """The mean of regression trees, each grown on a bootstrap sample, for one or more targets.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.RandomForestRegressor(random_state=0).fit(X, y)
    >>> model.predict([[2]]).round()
    array([2.])
    """

    _: KW_ONLY
    criterion: common.Variance = "squared_error"
    split: common.AxisSplit = "axis"
    max_features: common.MaxFeatures = 1.0

    oob_prediction_: np.ndarray = fitted("Out-of-bag predictions. No file keeps them.")
