"""What the grower and its three searches share: the rules, a growing tree, and small steps."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item

UNLIMITED = 1 << 31
# Scores this close are a tie, and the first wins. So rounding, which differs between a weight and
# repeated rows, or a sum and a difference of sums, does not choose the split.
TIE = 1e-11

# What a node needs only while the tree grows. Its rows are `rows[start:end]`, and those that follow
# without being learnt from are `rows[idle_start:idle_end]`. Its best split puts the codes up to
# `below` of `column` on the left and those from `above` on the right; `above` is 0 if only missing
# values go right. For a category, `below` has a bit for each code that parts from the missing ones.
# `middle` is set once its rows have been parted. Under monotonic constraints its value must lie
# from `low` to `high`, and `pivot` is midway between those of its children.
SPAN = np.dtype(
    [(name, "f8") for name in ("gain", "low", "high", "pivot")]
    + [(name, "i8") for name in ("start", "middle", "end", "idle_start", "idle_end", "depth")]
    + [(name, "i8") for name in ("column", "below", "above", "missing_left", "inherited")]
)
NO_SPLIT, HYPERPLANE = -1, -2  # in place of a column

# Nodes from `fresh` to `nodes` are yet to be searched. `open` ones have a split and wait for it.
COUNTERS = np.dtype([("random", "u8"), ("nodes", "i8"), ("fresh", "i8"), ("open", "i8")])


class Rules(NamedTuple):
    """When a node may be split, and how splits are scored.

    Attributes:
        max_leaves: With a limit, the split of greatest gain is always made next.
        min_split, min_leaf: Rows that a node needs to be split, and that each child must get.
        min_weight: Weight that each child must get.
        min_gain: The least fall in weighted impurity.
        max_features: Columns drawn for each node.
        shuffle: Draw columns at random, which also settles ties. Otherwise the first one wins.
        entropy: Score classes by entropy, not by the Gini index.
        newton: Targets are Newton steps and weights are curvatures. `l2` penalises the leaves, and
            a split must gain something.
        max_thresholds: Cuts drawn for each column of a node.
        smoothing: Rows at the node's mean that are added to each level, to put levels in order.
        monotonic: Some columns are constrained.
    """

    max_depth: int = UNLIMITED
    max_leaves: int = UNLIMITED
    min_split: int = 2
    min_leaf: int = 1
    min_weight: float = 0.0
    min_gain: float = 0.0
    max_features: int = UNLIMITED
    shuffle: bool = False
    entropy: bool = False
    newton: bool = False
    l2: float = 0.0
    max_thresholds: int = UNLIMITED
    smoothing: float = 0.0
    monotonic: bool = False


class Growth(NamedTuple):
    """One tree in the making. With `n_classes` of 0 it learns `targets`, and else `labels`."""

    weights: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    n_classes: int
    counters: np.ndarray
    spans: np.ndarray
    rows: np.ndarray
    spare_rows: np.ndarray  # twice as long
    spare_codes: np.ndarray
    order: np.ndarray  # of the columns, as they have been drawn


@jit(inline=True)
def draw(counters: np.record, bound: int) -> int:
    """A whole number below `bound`, from the high bits of a linear congruential generator."""
    state = counters.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    counters.random = state
    return np.int64(state >> np.uint64(33)) * bound >> 31  # type: ignore[return-value]


@jit(inline=True)
def chance_of(counters: np.record, span: np.record, column: int) -> float:
    """From 0 up to 1, by a hash that changes no state, so that threads may ask in any order."""
    bits = counters.random + np.uint64(span.start + (span.depth << 32) + (column << 40))
    for _ in range(3):
        bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(bits >> np.uint64(32)) / 2.0**32


@jit(inline=True)
def may_split(span: np.record, rules: Rules) -> bool:
    size = span.end - span.start
    return (span.depth < rules.max_depth) & (size >= rules.min_split) & (size >= 2 * rules.min_leaf)


@jit(inline=True)
def tying(score: float) -> float:
    """A bar that a score equal to this one clears, even if it is 0."""
    return score * (1 - TIE) - 1e-200


@jit(inline=True)
def first_bar(unsplit: float, rules: Rules) -> float:
    """The score that a split must exceed, in a node that scores `unsplit` as it is."""
    if rules.newton:
        return (unsplit + rules.min_gain) * (1 + TIE)
    return tying(unsplit + rules.min_gain)  # no gain now may lead to some later, as in XOR


@jit(inline=True)
def partition(
    rows: np.ndarray,
    spare: np.ndarray,
    start: int,
    end: int,
    codes: np.ndarray,
    cut: int,
    missing_left: int | np.integer,
) -> int:
    """Move the rows whose code is at most `cut` to the front, in order, and say where they end."""
    # Less one, the missing code wraps round to the top.
    shift = 1 - missing_left
    # Not in place: a load that may follow a store to its own address waits for all such stores.
    left, right = 0, end - start
    for at in range(start, end):
        row = item(rows, at)
        goes_left = (item(codes, row) - shift) & 255 <= cut - shift
        spare[np.uint64(left)] = spare[np.uint64(right)] = row
        left += goes_left
        right += 1 - goes_left
    for at in range(left):
        rows[np.uint64(start + at)] = item(spare, at)
    for at in range(left, end - start):
        rows[np.uint64(start + at)] = item(spare, end - start + at - left)
    return start + left
