"""Samples of the rows, cut into folds that respect classes, groups and time."""

import heapq
from typing import NamedTuple

import numpy as np

from widemargin.auto.examples import Examples, class_codes
from widemargin.auto.families import CLASSIFY
from widemargin.search.folds import Fold


class Split(NamedTuple):
    """The folds count their rows within `rows`."""

    rows: np.ndarray
    folds: list[Fold]


class Splitter:
    """Each sample holds the smaller ones, and gives each class its share."""

    def __init__(self, examples: Examples, folds: int, seed: int) -> None:
        self._examples, self._folds = examples, folds
        self._codes, random = class_codes(examples), np.random.default_rng(seed)
        shuffled = random.permutation(len(self._codes))
        self._order = shuffled[np.argsort(self._codes[shuffled], kind="stable")]
        self.counts = np.bincount(self._codes)
        starts = self.counts.cumsum() - self.counts
        self._ranks = np.arange(len(shuffled)) - np.repeat(starts, self.counts)

    def split(self, size: int) -> Split:
        """A fold that would have nothing to test, or one class to learn, is left out."""
        counts = np.repeat(self.counts, self.counts)
        kept = self._ranks < np.maximum(counts * size / len(counts), self._folds)
        rows, groups, times = self._order[kept], self._examples.groups, self._examples.times
        if groups is not None:
            turns = _turns_by_group(groups[rows], self._codes[rows], self._folds)
        else:  # a class's only row is never held out, so that every fold can learn every class
            may_be_held_out = counts[kept] > 1
            turns = np.where(may_be_held_out, (may_be_held_out.cumsum() - 1) % self._folds, -1)
        parts = [(turns != turn, turns == turn) for turn in range(self._folds)]
        if times is not None:
            periods = _periods(times[rows], self._folds + 1)
            steps = [(periods <= turn, periods == turn + 1) for turn in range(self._folds)]
            if groups is not None:  # the later rows of groups that were not seen before
                steps = [(a & c, b & d) for (a, b), (c, d) in zip(steps, parts, strict=True)]
            parts = steps
        usable = [
            (train, test) for train, test in parts if test.any() and self._teaches(rows[train])
        ]
        folds = [
            Fold(number, np.flatnonzero(train), (np.flatnonzero(test),))
            for number, (train, test) in enumerate(usable)
        ]
        return Split(rows, folds)

    def _teaches(self, rows: np.ndarray) -> bool:
        if self._examples.task != CLASSIFY:
            return len(rows) > 1
        return len(rows) > 1 and np.ptp(self._codes[rows]) > 0


def _turns_by_group(groups: np.ndarray, codes: np.ndarray, folds: int) -> np.ndarray:
    """Class by class, the largest group goes to the fold with the fewest rows of that class."""
    _, firsts, places, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.lexsort((firsts, -sizes, codes[firsts]))
    turns, totals = np.empty(len(sizes), np.intp), np.zeros(folds, np.int64)
    for members in np.split(order, np.flatnonzero(np.diff(codes[firsts][order])) + 1):
        loads = sorted((0, int(total), turn) for turn, total in enumerate(totals))
        for group, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            own, total, turn = loads[0]
            heapq.heapreplace(loads, (own + size, total + size, turn))
            turns[group], totals[turn] = turn, total + size
    return turns[places]


def _periods(times: np.ndarray, count: int) -> np.ndarray:
    """Consecutive periods of about equal size. Rows of one moment are never parted."""
    periods = np.searchsorted(np.sort(times), times) * count // len(times)
    return np.unique(periods, return_inverse=True)[1]
