"""Boosting of many classes with one tree a round, whose leaves move several scores.

The tree is fitted to all classes' gradients, with one curvature for each row. Many classes are
first mixed at random into a few targets (Iosipoi and Vakhrushev, 2022). Each leaf then takes a
Newton step for each of the classes that gain most there, which keeps the model small.
"""

import dataclasses

import numpy as np
from scipy.special import softmax

from widemargin.runtime.jit import jit
from widemargin.runtime.progress import Monitor
from widemargin.solvers.trees.boosting import Booster, Sample
from widemargin.solvers.trees.ensemble import Trees

MOST_TARGETS = 8
_TERMS, _CLASSES_PER_TERM = 8, 16  # of a leaf, which gets the more that these give
_LEAST_SHARE, _LEAST_CURVATURE = 1e-100, 1e-12


class VectorBooster(Booster):
    """It keeps probabilities in place of scores, so that a round takes no row's exponentials."""

    def _begin(self, scores: np.ndarray) -> None:
        self._shares = np.ascontiguousarray(softmax(scores, axis=0).T)
        self._curvatures = 1 - np.einsum("ik,ik->i", self._shares, self._shares)

    def _round(
        self, rows: Sample, seed: int, monitor: Monitor, threads: int
    ) -> tuple[list[Trees], np.ndarray]:
        shares, y, weights = self._shares, self._loss.y, self.fold.training
        n_classes, width = shares.shape[1], min(shares.shape[1], MOST_TARGETS)
        if width < n_classes:
            mix = np.random.default_rng(seed).normal(0, width**-0.5, (n_classes, width))
        else:
            mix = np.eye(width)
        # Halfway to the mean, or a row that is confidently wrong would get a leaf to itself.
        curvatures = (self._curvatures + np.average(self._curvatures, weights=weights)) / 4
        np.maximum(curvatures, _LEAST_CURVATURE, out=curvatures)
        steps = (mix.take(y, axis=0) - shares @ mix) / curvatures[:, None]
        tree, leaves, _ = self._grower.grow(
            weights * curvatures, steps, rows=rows, seed=seed, monitor=monitor
        )
        is_leaf = tree.nodes["left"] == 0
        leaves = (is_leaf.cumsum() - 1).take(leaves)
        pulls, bends = np.zeros((2, (len(is_leaf) + 1) // 2, n_classes))
        _sum_slopes(shares, y, weights, rows[0][: rows[1]], leaves, pulls, bends)
        values = pulls / (bends + (self._schedule.l2 + 1e-300))
        terms = max(_TERMS, n_classes // _CLASSES_PER_TERM)
        indices = np.argsort(-values * pulls, kind="stable")[:, :terms].astype(np.int32)
        amounts = values[np.arange(len(values))[:, None], indices]
        amounts *= self._schedule.rate * self._loss.damping
        amounts.clip(-self._loss.longest_step, self._loss.longest_step, out=amounts)
        own = np.empty(len(y))
        _move(shares, y, leaves, indices, np.exp(amounts), own, self._curvatures)
        tree.nodes["n_terms"] = is_leaf * indices.shape[1]
        tree = dataclasses.replace(tree, indices=indices.ravel(), amounts=amounts.ravel())
        return [tree], -np.log(own)


@jit
def _sum_slopes(
    shares: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    leaves: np.ndarray,
    pulls: np.ndarray,
    bends: np.ndarray,
) -> None:
    for row in rows:
        own, weight, pull, bend = shares[row], weights[row], pulls[leaves[row]], bends[leaves[row]]
        for k in range(len(own)):
            pull[k] -= weight * own[k]
            bend[k] += weight * (own[k] * (1 - own[k]) + _LEAST_CURVATURE)
        pull[y[row]] += weight


@jit(fastmath=("reassoc",))
def _move(
    shares: np.ndarray,
    y: np.ndarray,
    leaves: np.ndarray,
    indices: np.ndarray,
    factors: np.ndarray,
    of_label: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    for row in range(len(y)):
        own, leaf, total, squares = shares[row], leaves[row], 0.0, 0.0
        for term in range(indices.shape[1]):
            own[indices[leaf, term]] *= factors[leaf, term]
        for k in range(len(own)):
            total += own[k]
        scale = 1 / total
        for k in range(len(own)):
            own[k] = own[k] * scale + _LEAST_SHARE
            squares += own[k] * own[k]
        of_label[row], curvatures[row] = own[y[row]], 1 - squares
