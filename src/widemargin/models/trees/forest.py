"""Random forests (Breiman, 2001)."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.copies import find_copies
from widemargin.models.trees.base import Rows, count_of, with_weight
from widemargin.models.trees.decision import (
    Averaging,
    AveragingClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    tree_like,
)
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import (
    check_choice,
    check_flags,
    check_number,
    check_scalars,
    store_arguments,
)
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory, require_table
from widemargin.runtime.progress import Monitor, monitored
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grown
from widemargin.solvers.trees.pruning import pruned
from widemargin.solvers.trees.walk import find_leaves

_OUT_OF_BAG = ("oob_score_", "oob_decision_function_", "oob_prediction_")


class _Bootstrap:
    """Draws rows with replacement, in proportion to their weights."""

    def __init__(self, weights: np.ndarray, draws: int) -> None:
        self.draws, self._n_rows = draws, len(weights)
        self._edges = np.cumsum(weights) if np.ptp(weights) else None

    def counts(self, seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        if self._edges is None:
            rows = random.integers(self._n_rows, size=self.draws)
        else:
            points = np.sort(random.random(self.draws)) * self._edges[-1]
            rows = np.searchsorted(self._edges[:-1], points, side="right")
        return np.bincount(rows, minlength=self._n_rows).astype(np.float64)


class _Forest(Averaging):
    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[..., float]
    warm_start: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. X may be sparse, and NaN in it is a missing value."""
        self._check_parameters()
        with unchanged_on_failure(self):
            all_rows, parts = self._start(X, y, sample_weight, self.n_estimators)
            rows, seeds = with_weight(all_rows), self._resumed_seeds(self.n_estimators, bool(parts))
            share = 1.0 if self.max_samples is None else self.max_samples
            draws = count_of("max_samples", share, len(rows.y), 1)
            bootstrap = _Bootstrap(rows.weights, draws) if self.bootstrap else None
            if parts and bootstrap and self.oob_score:
                self._check_same_draws(rows, bootstrap, seeds)
            with monitored(type(self).__name__, self.max_time, self.verbose) as monitor:
                new = self._grow(rows, bootstrap, seeds[sum(map(len, parts)) :], monitor)
            parts += [grown.tree for grown in new]
            _check_same_centres(parts)
            self._trees = Trees.joined(parts)
            for name in _OUT_OF_BAG:
                self.__dict__.pop(name, None)
            if bootstrap and self.oob_score:
                self._score_out_of_bag(all_rows, bootstrap, seeds[: len(self._trees)])
        if len(self._trees) < self.n_estimators or not all(grown.finished for grown in new):
            self._warn_of_time(f"{len(self._trees)} of {self.n_estimators} trees")
        return self

    @property
    def estimators_(self) -> list[Any]:
        check_is_fitted(self)
        trees = self._trees
        if "estimators" not in trees.prepared:
            kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
            blank, parts = tree_like(self, kind), (trees.part(t, t + 1) for t in range(len(trees)))
            trees.prepared["estimators"] = [clone(blank)._standing_for(p, self) for p in parts]
        return trees.prepared["estimators"]

    def apply(self, X: Any) -> np.ndarray:
        """Each row's leaf in each tree."""
        X = self._queries(X)
        require_table(X.shape[0], len(self._trees))
        return find_leaves(self._trees, X, self._threads)

    def _check_parameters(self) -> None:
        check_number("n_estimators", self.n_estimators, at_least=1, integer=True)
        check_number("ccp_alpha", self.ccp_alpha, at_least=0)
        check_flags(self, "bootstrap", "warm_start")
        if not callable(self.oob_score):
            check_flags(self, "oob_score")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            name = "oob_score" if self.oob_score else "max_samples"
            raise InputError(f"{name} needs bootstrap=True: without it every tree sees every row.")

    def _check_same_draws(self, rows: Rows, bootstrap: _Bootstrap, seeds: list[int]) -> None:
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
        self, rows: Rows, bootstrap: _Bootstrap | None, seeds: list[int], monitor: Monitor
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

    def _rebalanced(self, counts: np.ndarray, rows: Rows) -> np.ndarray:
        return counts

    def _score_out_of_bag(self, rows: Rows, bootstrap: _Bootstrap, seeds: list[int]) -> None:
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
        return super()._export_state() | {"oob_score": getattr(self, "oob_score_", None)}

    def _import_state(self, state: SavedState) -> None:
        check_scalars(self, "voting")
        super()._import_state(state)
        if state.value("oob_score", (float, type(None))) is not None:
            self.oob_score_ = state.value("oob_score", float)


def _check_room(first: Trees, count: int) -> None:
    """The first tree stands for all. They are held twice while they are joined."""
    require_memory(
        2 * count * (first.nodes.nbytes + first.indices.nbytes + first.amounts.nbytes),
        f"A forest of {count:,} trees of about {len(first.nodes):,} nodes",
        "Lower n_estimators, max_depth or max_samples, or raise min_samples_leaf",
    )


def _check_same_centres(parts: list[Trees]) -> None:
    first, last = parts[0].centres or (), parts[-1].centres or ()
    if len(first) != len(last) or not all(map(np.array_equal, first, last)):
        raise InputError(
            "With split='linear', warm_start needs the same rows, weights and split as the last "
            "fit. Use warm_start=False."
        )


class RandomForestClassifier(AveragingClassifier, _Forest):
    """Decision trees, each grown on a bootstrap sample with a random few features for each split.

    The same `random_state` gives the same forest for any number of threads.

    Parameters
    ----------
    n_estimators : int, default=100
    voting : {"soft", "hard"}, default="soft"
        "soft" averages the trees' probabilities. "hard" is a majority vote, and `predict_proba`
        gives the shares of the vote. It can be changed after fitting.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
    bootstrap : bool, default=True
        Rows are drawn in proportion to their weights. Without it every tree has all the rows.
    max_samples : int or float, optional
        The draws for each tree, as a count or a fraction of the rows. By default one for each row.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, or by `f(y, predictions)`.
    class_weight : dict, "balanced" or "balanced_subsample", optional
    warm_start : bool, default=False
        Keep the trees of the last fit, and add more up to `n_estimators`. With `oob_score`, every
        fit must have the same rows and weights, in the same order.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds, after which no more trees are grown.
    criterion, split, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_leaf_nodes, min_impurity_decrease, ccp_alpha, max_bins, random_state, verbose
        As in `DecisionTreeClassifier`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
        The trees, to look at. Changing the list does not change the forest.
    oob_score_, oob_decision_function_
        With `oob_score`. A model file keeps only the first.
    class_prior_ : ndarray
        Each class's share of the training weight.
    classes_, n_classes_, feature_importances_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    voting: str
    class_weight: Any

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        split: str = "axis",
        voting: str = "soft",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[..., float] = False,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("voting", self.voting, ("soft", "hard"))

    def _class_weight(self) -> Any:
        if self.class_weight == "balanced_subsample":
            return None if self.bootstrap else "balanced"
        return self.class_weight

    def _all_rows(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True) -> Rows:
        rows = super()._all_rows(X, y, sample_weight, reset=reset)
        if self.class_weight == "balanced_subsample":
            self.class_prior_ = (self.class_prior_ > 0) / np.count_nonzero(self.class_prior_)
        return rows

    def _rebalanced(self, counts: np.ndarray, rows: Rows) -> np.ndarray:
        if self.class_weight != "balanced_subsample":
            return counts
        totals = np.bincount(rows.y, counts)
        return counts * (totals.sum() / np.count_nonzero(totals) / np.maximum(totals, 1))[rows.y]

    def _averaged(self) -> Trees:
        if self.voting == "soft":
            return self._trees
        check_choice("voting", self.voting, ("soft", "hard"))
        if "voting" not in self._trees.prepared:
            self._trees.prepared["voting"] = self._trees.voting()
        return self._trees.prepared["voting"]


class RandomForestRegressor(MultiOutputMixin, RegressorMixin, _Forest):
    """The mean of regression trees, each grown on a bootstrap sample, for one or more targets.

    Parameters and attributes are those of `RandomForestClassifier`, without the classes and the
    vote. `criterion` is "squared_error", `split` is "axis", and `max_features` defaults to all.
    `oob_score` gives `oob_prediction_`, and its R^2 as `oob_score_`.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        split: str = "axis",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())
