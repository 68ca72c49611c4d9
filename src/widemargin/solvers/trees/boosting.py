"""Gradient boosting (Friedman, 2001) with Newton steps (Friedman, Hastie and Tibshirani, 2000).

Each round adds, for each output, one tree fitted to the loss's Newton steps. With G and H the sums
of a leaf's gradients and curvatures, its value is  -rate * G / (H + l2).

With held-out rows, it stops once `patience` rounds in a row have failed to lower their loss by
`tol`, and keeps the rounds up to the lowest loss. Folds go side by side and stop together, on the
loss of all their held-out rows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.growth import COUNTERS, draw
from widemargin.solvers.trees.losses import Loss, Pinball

_SHARED_ROWS = 2000  # with fewer, threads would only queue for the interpreter
_FOLD_ROUNDS = 8  # that a fold takes in one turn, while its rows are in the cache

Sample = tuple[np.ndarray, int]


class Schedule(NamedTuple):
    rounds: range
    rate: float
    subsample: float
    l2: float
    patience: int | None
    tol: float
    out_of_bag: bool = False  # also take the loss of the rows that a round does not draw


class Fold(NamedTuple):
    """Each row's weight for learning, and for judging the rounds. At most one is above zero."""

    training: np.ndarray
    held: np.ndarray
    seed: int


class Booster:
    """One fold's rounds so far: their trees, and the summed losses after each.

    `out_of_bag` is the mean loss of the rows that a round left out: before the first round, and
    then after each.
    """

    def __init__(
        self, grower: Grower, loss: Loss, scores: np.ndarray, fold: Fold, schedule: Schedule
    ) -> None:
        self.fold, self.rounds, self.losses = fold, list[list[Trees]](), list[np.ndarray]()
        self._grower, self._loss, self._schedule = grower, loss, schedule
        self._weights = np.stack([fold.training, fold.held])
        self._listed = np.concatenate([*map(np.flatnonzero, self._weights)]).astype(np.uint32)
        self._count, self._random = int(np.count_nonzero(fold.training)), np.zeros(1, COUNTERS)
        self.first_round, self.out_of_bag = schedule.rounds.start, list[float]()
        if schedule.out_of_bag:
            self._first_losses = loss.at(scores, fold.training).losses
        self._begin(scores)

    def advance(self, numbers: range, monitor: Monitor, threads: int) -> None:
        """Add these rounds: at least one, and no more once the time is up."""
        for number in numbers:
            rows, size = self._listed, max(1, int(self._schedule.subsample * self._count))
            seed = hash((self.fold.seed, number)) % (1 << 62)
            if size < self._count:
                self._random["random"], rows = seed, rows.copy()
                _subsample(self._listed, self._count, size, self._random, rows)
            trees, losses = self._round((rows, size), seed + 1, monitor, threads)
            self.rounds.append(trees)
            self.losses.append(np.einsum("ki,i", self._weights, losses))
            if self._schedule.out_of_bag and size < self._count:
                self._score_out_of_bag(rows[size : self._count], losses)
            if not monitor.tick(0.0):
                return

    def _score_out_of_bag(self, rows: np.ndarray, losses: np.ndarray) -> None:
        weights = self.fold.training.take(rows)
        for each in [losses] if self.out_of_bag else [self._first_losses, losses]:
            self.out_of_bag.append(np.einsum("i,i", weights, each.take(rows)) / weights.sum())

    def _begin(self, scores: np.ndarray) -> None:
        self._scores, self._slopes = scores, self._loss.at(scores, self.fold.training)

    def _round(
        self, rows: Sample, seed: int, monitor: Monitor, threads: int
    ) -> tuple[list[Trees], np.ndarray]:
        """The new trees, and each row's loss after them."""
        task = functools.partial(self._add_tree, rows, seed, monitor)
        trees = parallel_map(task, range(self._loss.outputs), threads)
        self._begin(self._scores)
        return trees, self._slopes.losses

    def _add_tree(self, rows: Sample, seed: int, monitor: Monitor, output: int) -> Trees:
        loss, weights, scores = self._loss, self.fold.training, self._scores[output]
        curvatures = weights * self._slopes.curvatures[output]
        steps = self._slopes.steps[output][:, None]
        tree, leaves, _ = self._grower.grow(
            curvatures, steps, rows=rows, seed=seed + output, monitor=monitor
        )
        places, amounts = (tree.nodes["left"] == 0).cumsum() - 1, tree.amounts
        if isinstance(loss, Pinball):
            used = rows[0][: rows[1]]
            residuals = (loss.y - scores)[used]
            amounts[:] = loss.leaf_values(places[leaves[used]], residuals, weights[used])
        amounts *= self._schedule.rate * loss.damping
        amounts.clip(-loss.longest_step, loss.longest_step, out=amounts)
        scores += amounts.take(places).take(leaves)
        tree.indices[:] = output
        return tree


def hold_out(groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about `fraction` of each group's rows, which leaves every group at least one."""
    order = np.random.default_rng(seed).permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    spare = order[1:][np.diff(groups[order]) == 0]
    count = min(len(spare), max(1, round(fraction * len(groups))))
    held = np.zeros(len(groups), bool)
    held[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]] = True
    return held


def boost(
    boosters: Sequence[Booster],
    schedule: Schedule,
    monitor: Monitor,
    threads: int,
    is_last: Callable[[int], object] | None = None,
) -> bool:
    """Run the rounds, and leave each booster with those that are kept. False if time ran out.

    `is_last` is asked after each turn, with the number of its last round.
    """
    quiet, rounds = Monitor(monitor.deadline), schedule.rounds
    threads = threads if len(boosters[0].fold.held) >= _SHARED_ROWS else 1
    weight = sum(booster.fold.held.sum() for booster in boosters)
    stops, turn = schedule.patience is not None and weight > 0, _FOLD_ROUNDS if boosters[1:] else 1
    done, kept, lowest, bar, waited, in_time = 0, 0, np.inf, np.inf, 0, True
    while done < len(rounds) and in_time and waited != schedule.patience:
        numbers = rounds[done : done + turn]
        task = functools.partial(Booster.advance, numbers=numbers, monitor=quiet, threads=threads)
        parallel_map(task, boosters, threads)
        while done < min(len(b.rounds) for b in boosters) and waited != schedule.patience:
            done += 1
            if not stops:
                kept = done
                continue
            latest = sum(booster.losses[done - 1][1] for booster in boosters) / weight
            kept, lowest = (kept, lowest) if kept and latest >= lowest else (done, latest)
            bar, waited = (latest - schedule.tol, 0) if latest < bar else (bar, waited + 1)
        loss = boosters[0].losses[done - 1][0] / boosters[0].fold.training.sum()
        in_time = monitor.tick(done / len(rounds), f"round {rounds[done - 1] + 1}, loss {loss:.4g}")
        if is_last and is_last(rounds[done - 1]):
            in_time = True
            break
    for booster in boosters:
        del booster.rounds[kept:], booster.losses[kept:], booster.out_of_bag[kept + 1 :]
    return in_time or waited == schedule.patience


@jit
def _subsample(
    listed: np.ndarray, count: int, size: int, random: np.ndarray, rows: np.ndarray
) -> None:
    """Put `size` of the first `count` listed rows at the front of `rows`, and the rest behind."""
    front = 0
    for at in range(count):
        is_drawn = draw(random[0], count - at) < size - front
        rows[np.uint64(front if is_drawn else size + at - front)] = listed[at]
        front += is_drawn
