"""Trees in a model file. Each array holds only the nodes that it is about, in its narrowest type.

Prediction follows these numbers in compiled code, so reading proves that they form trees.
"""

from typing import Any

import numpy as np

from widemargin.protocol.state import SavedState
from widemargin.solvers.trees.categories import LEVEL_BOUND, MOST_RANKS, Categories
from widemargin.solvers.trees.ensemble import NODE, Centres, Trees

_MOST_OUTPUTS = 1 << 20
_NUMBERS, _WHOLE = "fiu", "iu"


def export_trees(trees: Trees) -> dict[str, Any]:
    nodes = trees.nodes
    is_split = nodes["left"] > 0
    arrays = {
        "tree_sizes": trees.sizes,
        "left_children": nodes["left"],
        "impurities": nodes["impurity"],
        "term_counts": nodes["n_terms"],
        "term_indices": trees.indices,
        "term_amounts": trees.amounts,
        "split_features": nodes["feature"][is_split],
        "split_thresholds": nodes["threshold"][is_split],
        "split_missing_left": nodes["missing_left"][is_split],
        "leaf_weights": nodes["weight"][~is_split],
        "leaf_counts": nodes["count"][~is_split],
    }
    if trees.centres:
        arrays |= {f"linear_{name}": part for name, part in trees.centres._asdict().items()}
    if categories := trees.categories:
        is_known = ~np.isnan(categories.means)
        arrays |= {
            "category_features": categories.features,
            "category_sizes": np.diff(categories.starts),
            "category_levels": categories.keys % LEVEL_BOUND,
            "category_ranks": categories.ranks,
            "category_sources": categories.sources,
            "category_known": is_known,
            "category_means": categories.means[is_known],
        }
    return {"width": trees.width} | {name: _narrowed(array) for name, array in arrays.items()}


def import_trees(state: SavedState, n_features: int) -> Trees:
    width: int = state.value("width", int)
    state.require(0 < width <= _MOST_OUTPUTS, "the number of outputs is out of range")
    sizes, left = _read_shape(state)
    is_split = left > 0
    n_nodes, n_splits = len(left), int(is_split.sum())
    n_leaves = n_nodes - n_splits
    nodes = np.zeros(n_nodes, NODE)
    nodes["left"] = left
    nodes["impurity"] = _within(state, "impurities", n_nodes, np.inf, _NUMBERS)
    nodes["n_terms"] = _within(state, "term_counts", n_nodes, 2**31)
    categories = _read_categories(state, n_features) if "category_features" in state else None
    n_columns = categories.width if categories else n_features
    nodes["feature"][is_split] = _within(state, "split_features", n_splits, n_columns)
    nodes["threshold"][is_split] = state.array("split_thresholds", (n_splits,), _NUMBERS)
    nodes["missing_left"][is_split] = _within(state, "split_missing_left", n_splits, 2)
    nodes["weight"][~is_split] = _within(state, "leaf_weights", n_leaves, np.inf, _NUMBERS)
    nodes["count"][~is_split] = _within(state, "leaf_counts", n_leaves, 2**31)
    state.require(nodes["weight"][~is_split].all(), "a leaf has no weight")
    state.require(nodes["n_terms"][~is_split].all(), "a leaf has no value")

    n_terms = int(nodes["n_terms"].sum(dtype=np.int64))
    indices = _within(state, "term_indices", n_terms, 2**31).astype(np.int32)
    amounts = state.array("term_amounts", (n_terms,), _NUMBERS).astype(np.float64)
    centres = _read_centres(state, n_features) if "linear_features" in state else None
    bounds = np.where(is_split, len(centres.features) if centres else 0, width)
    in_range = indices < np.repeat(bounds, nodes["n_terms"])
    state.require(in_range.all(), "a leaf's class or a hyperplane's feature is out of range")
    if categories:
        state.require(centres is None, "a tree has both categories and linear splits")
        bits = nodes["threshold"][categories.are_ranks(nodes["feature"])]
        are_sets = (bits >= 0) & (bits < 2 << MOST_RANKS) & (bits % 2 == 0)
        state.require(are_sets.all(), "a split's set of levels is out of range")
    return Trees(width, sizes, nodes, indices, amounts, centres, categories)


def require_shares(state: SavedState, trees: Trees, n_classes: int) -> None:
    """A classifier's leaves hold probabilities."""
    state.require(trees.width == n_classes, "the leaves do not fit the classes")
    is_leaf, owners = trees.nodes["left"] == 0, trees.owners
    totals = np.bincount(owners, trees.amounts)[is_leaf]
    sound = trees.amounts[is_leaf[owners]].min() >= 0 and np.abs(totals - 1).max() < 1e-6
    state.require(sound, "a leaf's class shares are not probabilities")


def _read_shape(state: SavedState) -> tuple[np.ndarray, np.ndarray]:
    """Every node but a root has exactly one parent, which is earlier and in the same tree."""
    n_nodes = len(state.array("left_children", (None,), _WHOLE))
    left = _within(state, "left_children", n_nodes, min(n_nodes, 2**31)).astype(np.int64)
    sizes = _within(state, "tree_sizes", None, n_nodes + 1).astype(np.int64)
    fits = len(sizes) and sizes.all() and sizes.sum() == n_nodes
    state.require(fits, "the sizes of the trees do not add up to their nodes")
    roots = np.cumsum(sizes) - sizes
    splits = np.flatnonzero(left)
    trees = np.searchsorted(roots, splits, side="right") - 1
    children = roots[trees] + left[splits]
    state.require((left[splits] + 1 < sizes[trees]).all(), "a node's child is out of range")
    state.require((children > splits).all(), "a tree has a cycle: a child precedes its parent")
    parents = np.bincount(np.concatenate([roots, children, children + 1]), minlength=n_nodes)
    state.require((parents == 1).all(), "a tree has a node with two parents, or with none")
    return sizes, left


def _read_centres(state: SavedState, n_features: int) -> Centres:
    features = _within(state, "linear_features", None, n_features).astype(np.int64)
    centre, scale = (
        state.array(name, features.shape, _NUMBERS).astype(np.float64)
        for name in ("linear_centre", "linear_scale")
    )
    state.require((scale > 0).all(), "a hyperplane's scale is not positive")
    return Centres(features, centre, scale)


def _read_categories(state: SavedState, n_features: int) -> Categories:
    features = _within(state, "category_features", None, n_features).astype(np.int64)
    levels = _within(state, "category_levels", None, LEVEL_BOUND).astype(np.int64)
    sizes = _within(state, "category_sizes", len(features), len(levels) + 1).astype(np.int64)
    state.require(len(sizes) and sizes.sum() == len(levels), "the categories' sizes do not add up")
    keys = levels + LEVEL_BOUND * np.arange(len(sizes)).repeat(sizes)
    in_order = (np.diff(features) > 0).all() and (np.diff(keys) > 0).all()
    state.require(in_order, "the categories or their levels are out of order")
    ranks = _within(state, "category_ranks", len(keys), MOST_RANKS + 1).astype(np.int64)
    sources = _within(state, "category_sources", None, len(features)).astype(np.int64)
    is_known = _within(state, "category_known", int(sizes[sources].sum()), 2).astype(bool)
    means = np.full(len(is_known), np.nan)
    means[is_known] = state.array("category_means", (int(is_known.sum()),), _NUMBERS)
    return Categories(n_features, features, keys, ranks, sources, means)


def _within(
    state: SavedState, key: str, length: int | None, bound: float, kinds: str = _WHOLE
) -> np.ndarray:
    array = state.array(key, (length,), kinds)
    fits = not len(array) or 0 <= array.min().item() <= array.max().item() < bound
    state.require(fits, f"{key} is out of range")
    return array


def _narrowed(array: np.ndarray) -> np.ndarray:
    """The same numbers in the first of these types that holds them exactly."""
    kinds = (np.uint8, np.uint16, np.float32 if array.dtype.kind == "f" else np.uint32)
    with np.errstate(invalid="ignore", over="ignore"):
        copies = (array.astype(kind) for kind in kinds)
        return next((copy for copy in copies if np.array_equal(copy, array)), array.copy())
