"""Gradient boosting (Friedman, 2001) with Newton steps (Friedman, Hastie and Tibshirani, 2000).

Each round adds, for each output, one tree fitted to the loss's Newton steps. With G and H the sums
of a leaf's gradients and curvatures, its value is  -rate * G / (H + l2).

With held-out rows, it stops once `patience` rounds in a row have failed to lower their loss by
`tol`, and keeps the rounds up to the lowest loss.
"""

import functools
from typing import NamedTuple

import numpy as np

from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.trees.ensemble import Trees
from widemargin.solvers.trees.grower import Grower
from widemargin.solvers.trees.losses import Loss, Pinball, Slopes

_SHARED_ROWS = 2000  # with fewer, threads would only queue for the interpreter


class Schedule(NamedTuple):
    rounds: range
    rate: float
    subsample: float
    patience: int | None
    tol: float
    seed: int


class Boosted(NamedTuple):
    """Each round's trees, and the mean losses after it."""

    rounds: list[list[Trees]]
    training_losses: list[float]
    held_out_losses: list[float]
    timed_out: bool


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
    grower: Grower,
    loss: Loss,
    scores: np.ndarray,
    weights: np.ndarray,
    held: np.ndarray,
    schedule: Schedule,
    monitor: Monitor,
    threads: int,
) -> Boosted:
    """Add rounds to `scores`, which is changed. Rows that are `held` out only judge them."""
    training, held_rows = weights * ~held, np.flatnonzero(held)
    listed = np.argsort(held, kind="stable").astype(np.uint32)
    n_training, total = len(held) - len(held_rows), training.sum()
    quiet, threads = Monitor(monitor.deadline), threads if len(held) >= _SHARED_ROWS else 1

    def add_tree(slopes: Slopes, rows: tuple[np.ndarray, int], seed: int, output: int) -> Trees:
        curvatures, steps = weights * slopes.curvatures[output], slopes.steps[output][:, None]
        tree, leaves, _ = grower.grow(
            curvatures, steps, rows=rows, seed=seed + output, monitor=quiet
        )
        places = tree.term_starts[:-1]
        if isinstance(loss, Pinball):
            used = rows[0][: rows[1]]
            residuals = (loss.y - scores[output])[used]
            tree.amounts[:] = loss.leaf_values(places[leaves[used]], residuals, weights[used])
        limit = loss.longest_step
        np.clip(schedule.rate * loss.damping * tree.amounts, -limit, limit, out=tree.amounts)
        scores[output] += tree.amounts.take(places).take(leaves)
        return tree

    done = Boosted([], [], [], False)
    slopes, bar, waited = loss.at(scores, training), np.inf, 0
    for number in schedule.rounds:
        random = np.random.default_rng([schedule.seed, number])
        rows = _subsample(listed, n_training, schedule.subsample, random)
        task = functools.partial(add_tree, slopes, rows, int(random.integers(1 << 62)))
        done.rounds.append(parallel_map(task, range(loss.outputs), threads))
        slopes = loss.at(scores, training)
        done.training_losses.append(float(np.einsum("i,i", training, slopes.losses) / total))
        if len(held_rows):
            latest = float(np.average(slopes.losses[held_rows], weights=weights[held_rows]))
            done.held_out_losses.append(latest)
            bar, waited = (latest - schedule.tol, 0) if latest < bar else (bar, waited + 1)
            if waited == schedule.patience:
                break
        note = f"round {number + 1}, loss {done.training_losses[-1]:.4g}"
        if not monitor.tick(len(done.rounds) / len(schedule.rounds), note):
            done = done._replace(timed_out=True)
            break
    kept = int(np.argmin(done.held_out_losses)) + 1 if done.held_out_losses else None
    return Boosted(
        done.rounds[:kept], done.training_losses[:kept], done.held_out_losses[:kept], done.timed_out
    )


def _subsample(
    listed: np.ndarray, count: int, share: float, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Move a random `share` of the first `count` listed rows to the front, in order."""
    if share == 1:
        return listed, count
    size, keys = max(1, int(share * count)), random.random(count)
    drawn = keys <= np.partition(keys, size - 1)[size - 1]
    front = listed[:count].compress(drawn)
    return np.concatenate([front, listed[:count].compress(~drawn), listed[count:]]), len(front)
