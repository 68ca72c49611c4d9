"""Samples of the rows, cut into folds that respect classes, copies, groups and time."""

import heapq
from typing import NamedTuple

import numpy as np

from widemargin.search.folds import Fold
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY


class Split(NamedTuple):
    """The folds count their rows within `rows`."""

    rows: np.ndarray
    folds: list[Fold]


class Splitter:
    """Each sample holds the smaller ones, and gives each class its share, or else `fewest` rows."""

    def __init__(self, examples: Examples, folds: int, seed: int, fewest: int = 0) -> None:
        self._examples, self._folds, self._fewest = examples, folds, max(fewest, folds)
        self._codes, random = class_codes(examples), np.random.default_rng(seed)
        shuffled = random.permutation(len(self._codes))
        self._order = shuffled[np.argsort(self._codes[shuffled], kind="stable")]
        self.counts = np.bincount(self._codes)
        starts = self.counts.cumsum() - self.counts
        self._ranks = np.arange(len(shuffled)) - np.repeat(starts, self.counts)

    def split(self, size: int) -> Split:
        """A fold that would have nothing to test, or one class to learn, is left out."""
        counts = np.repeat(self.counts, self.counts)
        rows = self._order[self._ranks < np.maximum(counts * size / len(counts), self._fewest)]
        copies, groups, times = (
            None if each is None else each[rows]
            for each in (self._examples.copies, self._examples.groups, self._examples.times)
        )
        turns = self._turns(self._codes[rows], copies, groups)
        parts = [(turns != turn, turns == turn) for turn in range(self._folds)]
        if times is not None:
            periods = _periods(times, self._folds + 1)
            steps = [(periods <= turn, periods == turn + 1) for turn in range(self._folds)]
            if groups is not None:
                steps = [
                    _of_new_groups(*step, groups, held)
                    for step, (_, held) in zip(steps, parts, strict=True)
                ]
            parts = steps
        if copies is not None:  # those that lie in another group, or at an earlier time
            parts = [(train & ~np.isin(copies, copies[test]), test) for train, test in parts]
        usable = [
            (train, test) for train, test in parts if test.any() and self._teaches(rows[train])
        ]
        folds = [
            Fold(number, np.flatnonzero(train), (np.flatnonzero(test),))
            for number, (train, test) in enumerate(usable)
        ]
        return Split(rows, folds)

    def _turns(
        self, codes: np.ndarray, copies: np.ndarray | None, groups: np.ndarray | None
    ) -> np.ndarray:
        """The fold that holds each row out. A class's only row stays in, for all to learn from."""
        if groups is not None:
            return _turns_by_group(groups, codes, self._folds)
        if copies is None:
            may_be_held_out = self.counts[codes] > 1
            return np.where(may_be_held_out, (may_be_held_out.cumsum() - 1) % self._folds, -1)
        sizes = np.bincount(
            codes[np.unique(copies * len(self.counts) + codes, return_index=True)[1]]
        )
        stays_in = np.isin(copies, copies[sizes[codes] == 1])
        return np.where(stays_in, -1, _turns_by_group(copies, codes, self._folds))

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


def _of_new_groups(
    earlier: np.ndarray, later: np.ndarray, groups: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Later rows of groups not seen before. The `held` ones are made so, by forgetting them."""
    train = earlier & ~np.isin(groups, groups[later & held])
    return train, later & ~np.isin(groups, groups[train])


def _periods(times: np.ndarray, count: int) -> np.ndarray:
    """Consecutive periods of about equal size. Rows of one moment are never parted."""
    periods = np.searchsorted(np.sort(times), times) * count // len(times)
    return np.unique(periods, return_inverse=True)[1]
