"""The best cut through one column's histogram.

A bin starts with a head of four numbers: its rows, their weight W, the weighted sum t of a single
target, and padding. With several targets or classes, their sums t_k follow the head. A side scores

    sum_k t_k^2 / (W + l2)

and a split's gain is the score of its two sides less that of the whole. That is the fall in squared
error for numbers, in the Gini index for classes, and twice the fall in the second-order loss for
Newton steps. Bin 0 holds the missing values, which are tried on either side.

Both sweeps return the score, the last bin on the left (0 if nothing beats `bar`), whether missing
values go left, and the node's `pivot`. Where it has no missing values, they will follow the heavier
side. Under monotonic constraints, a side is scored at the nearest value within the node's bounds.
"""

import math

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item, load, multiply_add, store, total, zeros
from widemargin.solvers.trees.bins import CATEGORY
from widemargin.solvers.trees.growth import TIE, Rules

HEAD = 4


@jit(inline=True)
def bounded(moment: float, weight: float, span: np.record) -> tuple[float, float]:
    """The best value within the node's bounds, and its score."""
    value = min(max(moment / weight, span.low), span.high)
    return value, value * (2 * moment - value * weight)


@jit(inline=True)
def best_cut(
    bins: np.ndarray,
    first: int | np.integer,
    count: int,
    whole: np.ndarray,
    rules: Rules,
    bar: float,
    span: np.record,
    kind: int,
) -> tuple[float, int, bool, float]:
    """For one target. The `count` bins start at `bins[first]`, and `whole` is their sum."""
    all_rows, all_weight, all_sum = item(whole, 0), item(whole, 1), item(whole, 2)
    least = rules.min_weight + TIE * all_weight * (rules.min_weight == 0)
    most_rows = all_rows - rules.min_leaf
    best, cut, missing_left, pivot = 0.0, 0, False, 0.0
    has_missing = item(bins, first) > 0
    for side in range(1 + has_missing):
        rows, weight = side * item(bins, first), side * item(bins, first + 1)
        left = side * item(bins, first + 2)
        for code in range(1, count):
            at = first + HEAD * code
            rows += item(bins, at)
            weight += item(bins, at + 1)
            left += item(bins, at + 2)
            if rows > most_rows:
                break
            right, other = all_sum - left, all_weight - weight
            a, b = weight + rules.l2, other + rules.l2
            scaled = left * left * b + right * right * a  # no division until a cut is a record
            if scaled > bar * (a * b):
                enough = (rows >= rules.min_leaf) & (weight >= least) & (other >= least)
                if enough & (item(bins, at) > 0):
                    score = scaled / (a * b)
                    if rules.monotonic:
                        (ours, score), (theirs, more) = (
                            bounded(left, a, span),
                            bounded(right, b, span),
                        )
                        score += more
                        if score <= bar or (kind != CATEGORY and kind * (theirs - ours) < 0):
                            continue
                        pivot = (ours + theirs) / 2
                    best, cut = score, code
                    missing_left = side == 1 if has_missing else weight > other * (1 + TIE)
                    bar = best * (1 + TIE)
    return best, cut, missing_left, pivot


@jit(inline=True)
def entropy_score(sums: np.ndarray, stride: int, weight: float) -> float:
    """Weight times (a constant less the entropy). The constant keeps every score positive."""
    score = weight * stride
    for lane in range(HEAD, stride):
        if item(sums, lane) > 0:
            score += item(sums, lane) * math.log(item(sums, lane) / weight)
    return score


@jit(inline=True)
def best_wide_cut(
    bins: np.ndarray,
    stride: int,
    count: int,
    whole: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    rules: Rules,
    bar: float,
) -> tuple[float, int, bool, float]:
    """For classes or several targets, in bins of `stride` numbers. Only bin 0 may be empty."""
    all_rows, all_weight = item(whole, 0), item(whole, 1)
    least = rules.min_weight + TIE * all_weight * (rules.min_weight == 0)
    best, cut, missing_left = 0.0, 0, False
    has_missing = item(bins, 0) > 0
    for side in range(1 + has_missing):
        rows, weight = side * item(bins, 0), side * item(bins, 1)
        for lane in range(HEAD, stride, 4):
            store(left, lane, load(bins, lane, 32) * float(side))
        for code in range(1, count):
            at = stride * code
            rows += item(bins, at)
            weight += item(bins, at + 1)
            if rows > all_rows - rules.min_leaf:
                break
            other = all_weight - weight
            a, b = weight + rules.l2, other + rules.l2
            left_squares = right_squares = zeros(bins, 32)
            for lane in range(HEAD, stride, 4):
                ours = load(left, lane, 32) + load(bins, at + lane, 32)
                theirs = load(whole, lane, 32) - ours
                store(left, lane, ours)
                store(right, lane, theirs)
                left_squares = multiply_add(ours, ours, left_squares)
                right_squares = multiply_add(theirs, theirs, right_squares)
            if rules.entropy:
                scaled = entropy_score(left, stride, weight) + entropy_score(right, stride, other)
                scaled *= a * b
            else:
                scaled = total(left_squares * b + right_squares * a)
            if scaled > bar * (a * b):  # noqa: SIM102  (the second test is rarely reached)
                if (rows >= rules.min_leaf) & (weight >= least) & (other >= least):
                    best, cut = scaled / (a * b), code
                    missing_left = side == 1 if has_missing else weight > other * (1 + TIE)
                    bar = best * (1 + TIE)
    return best, cut, missing_left, 0.0
