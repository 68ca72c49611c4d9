"""Rewrites a column's histogram, so that the sweeps of `cuts.py` can search it in two other ways.

A category's levels are put in the order of their mean targets. For one target the best subset is
then a cut (Fisher, 1958). With several, the target that the levels explain best sets the order.

Under `max_thresholds`, neighbouring bins are merged between cuts that are evenly spaced from a
random start. One cut gives the splits of Geurts, Ernst and Wehenkel (2006).
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item, load, store
from widemargin.solvers.trees.bins import CATEGORY
from widemargin.solvers.trees.cuts import HEAD
from widemargin.solvers.trees.growth import Rules

# `members` has the `count` bins that hold rows, and group g, from 1, ends at `members[ends[g]]`.
GROUPS = np.dtype(
    [("count", "i8"), ("members", "i8", 256), ("ends", "i8", 256), ("keys", "f8", 256)]
)


class Histogram(NamedTuple):
    """`size` bins of `stride` numbers, from `bins[first]`. `whole` is their sum."""

    bins: np.ndarray
    first: int | np.integer
    size: int
    stride: int | np.integer
    whole: np.ndarray


@jit(inline=True)
def _sort_levels(histogram: Histogram, smoothing: float, groups: np.record) -> None:
    bins, first, _, stride, whole = histogram
    members, keys, prior = groups.members, groups.keys, smoothing * whole[1] / whole[0] + 1e-300
    chosen, most = 2, 0.0
    for lane in range(HEAD, stride):
        explained = 0.0
        for place in range(groups.count):
            at = first + stride * members[place]
            excess = item(bins, at + lane) - item(bins, at + 1) * whole[lane] / whole[1]
            explained += excess * excess / (item(bins, at + 1) + prior)
        if explained > most * (1 + 1e-9):
            chosen, most = lane, explained
    for place in range(groups.count):
        code = members[place]
        at = first + stride * code
        excess = item(bins, at + chosen) - item(bins, at + 1) * whole[chosen] / whole[1]
        key = excess / (item(bins, at + 1) + prior)
        while place > 0 and keys[place - 1] - key > 1e-9 * abs(key):
            keys[place], members[place] = keys[place - 1], members[place - 1]
            place -= 1
        keys[place], members[place] = key, code


@jit(inline=True)
def regroup(
    histogram: Histogram, kind: int, rules: Rules, chance: float, groups: np.record, out: np.ndarray
) -> int:
    """Write bin 0 and the groups to `out`, and count them. `chance` is from 0 up to 1."""
    bins, first, count, stride, _ = histogram
    members, held = groups.members, 0
    for code in range(1, count):
        members[np.uint64(held)] = code
        held += item(bins, first + stride * code) > 0
    groups.count = held
    if kind == CATEGORY:
        _sort_levels(histogram, rules.smoothing, groups)
    cuts, start = min(held - 1, rules.max_thresholds), 0
    for lane in range(0, stride, 4):
        store(out, lane, load(bins, first + lane, 32))
    for group in range(cuts + 1):
        end = held if group == cuts else 1 + (int(chance * (held - 1)) + group * (held - 1)) // cuts
        for lane in range(0, stride, 4):
            sums = load(bins, first + stride * item(members, start) + lane, 32)
            for place in range(start + 1, end):
                sums = sums + load(bins, first + stride * item(members, place) + lane, 32)
            store(out, stride * (group + 1) + lane, sums)
        groups.ends[group + 1] = start = end
    return cuts + 2


@jit(inline=True)
def place_cut(groups: np.record, cut: int, kind: int, codes: np.ndarray, span: np.record) -> None:
    """Say in `span` which codes a cut between groups parts. `codes` has that of each bin."""
    members, end = groups.members, groups.ends[cut]
    span.below = codes[members[end - 1]]
    span.above = codes[members[end]] if end < groups.count else 0
    if kind == CATEGORY:
        span.below = 0
        for place in range(groups.count):
            span.below |= np.int64((place >= end) == span.missing_left) << codes[members[place]]
