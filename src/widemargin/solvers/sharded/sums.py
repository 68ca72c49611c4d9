"""What Newton's method asks of a shard. Each answer is a sum whose size is free of the rows'.

Weights are (K, D), with the intercept's last; without an intercept, its feature is zero. The losses
are those of the solver in memory (linear/primal/risks.py), on one tile of rows at a time.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import checkpoint, spans
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.landmarks.basis import Basis
from widemargin.solvers.linear import losses
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal.risks import Risk, SoftmaxRisk
from widemargin.solvers.linear.problem import Intercept, LinearProblem
from widemargin.solvers.numerics import lapack
from widemargin.solvers.sharded.sources import Shard

_TILE = 1 << 18  # values
_FEWEST_ROWS = 256
_THIN = 0.03  # the density below which a sparse product beats BLAS


@dataclass(frozen=True)
class Recipe:
    """How the rows of any shard become a `LinearProblem`.

    Attributes:
        form: The loss, penalty and intercept. Its `targets` and `costs` have a row for each class,
            or one row in regression; the costs are those of a weight of 1. Its `X` is not used.
        classes: The sorted labels, or None in regression.
        centre: Is taken from dense rows, which only a free intercept allows.
        basis: The `landmarks.Basis` in which the model is linear, if not in the columns.
    """

    form: LinearProblem
    width: int
    classes: np.ndarray | None = None
    centre: np.ndarray | None = None
    basis: Basis | None = None

    @property
    def constant(self) -> float:
        """The value of the intercept's feature."""
        if self.form.intercept is Intercept.PENALIZED:
            return self.form.intercept_scaling
        return float(self.form.intercept is Intercept.FREE)

    @property
    def shares_hessian(self) -> bool:
        return self.form.loss is Loss.SQUARED and self.form.costs.shape[1] == 1


class Point(NamedTuple):
    """The weights of some outputs, and the stiffness of each one's smoothed loss."""

    recipe: Recipe
    outputs: np.ndarray
    weights: np.ndarray
    stiffness: np.ndarray


@dataclass
class Derivatives:
    """Sums at a point. G groups of rows, by class or by the dual's sign, let a dual be balanced."""

    risk: np.ndarray  # (K,)
    slack: np.ndarray  # (K,): the part of the gap that is due to smoothing
    curved: np.ndarray  # (K,): rows with curvature
    terms: np.ndarray  # (G, K) of the dual objective; (G, 1) under a joint loss
    pulls: np.ndarray  # (G, K, D): X'a
    curved_pull: np.ndarray  # (K, D): that of the rows on a smoothed kink
    hessians: np.ndarray  # (K or 1, D, D) upper triangles, or (K or 1, D) diagonals; no stiffness

    def __add__(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(*map(np.add, vars(self).values(), vars(other).values()))


def derivatives(point: Point, strides: np.ndarray | None, full: bool, shard: Shard) -> Derivatives:
    """Every `strides`-th curved row enters a `full` Hessian. None asks for no Hessian at all."""
    recipe, (count, width) = point.recipe, point.weights.shape
    form, is_joint = recipe.form, recipe.form.loss is Loss.MULTINOMIAL
    groups = 1 if form.intercept is not Intercept.FREE else count if is_joint else 2
    hessians = 0 if strides is None else 1 if recipe.shares_hessian else count
    sums = Derivatives(
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros((groups, 1 if is_joint else count)),
        np.zeros((groups, count, width)),
        np.zeros((count, width)),
        np.zeros((hessians, width, width) if full else (hessians, width)),
    )
    for tile, risk in _tiles(point, shard):
        values, slack = risk.linearise(np.arange(count), tile.scores(point.weights))
        sums.risk += values
        sums.slack += slack
        sums.curved += np.count_nonzero(risk.curvature, axis=1)
        _add_duals(sums, tile, risk, form.epsilon)
        for k, hessian in enumerate(sums.hessians):
            if full and strides is not None:
                tile.add_gram(hessian, risk.curvature[k], int(strides[k]))
            else:
                hessian += tile.squares(risk.curvature[k])
    return sums


def products(point: Point, directions: np.ndarray, shard: Shard) -> np.ndarray:
    """The risk's Hessian times a direction, for each output."""
    total, every = np.zeros_like(directions), np.arange(len(directions))
    for tile, risk in _tiles(point, shard):
        scores, moves = np.split(tile.scores(np.vstack([point.weights, directions])), 2)
        risk.linearise(every, scores)
        total += tile.correlate(risk.bend(every, moves))
    return total


def probes(point: Point, directions: np.ndarray, lengths: np.ndarray, shard: Shard) -> np.ndarray:
    """The smoothed risk and its slope at (lines, rungs) lengths. Joint outputs have one line."""
    total = np.zeros((*lengths.shape, 2))
    for tile, risk in _tiles(point, shard):
        scores, moves = np.split(tile.scores(np.vstack([point.weights, directions])), 2)
        for line, ladder in enumerate(lengths.tolist()):
            k = slice(None) if risk.joint else line
            probe = risk.probe(line, scores[k], moves[k])
            total[line] += [probe(length)[:2] for length in ladder]
    return total


def _add_duals(sums: Derivatives, tile: "_Tile", risk: Risk, epsilon: float) -> None:
    duals = risk.duals
    terms = losses.dual_terms(risk.loss, risk.targets.T, risk.costs.T, duals.T, epsilon).T
    if risk.smoothed:
        sums.curved_pull += tile.correlate(duals * (risk.curvature > 0))
    if len(sums.pulls) == 1:
        sums.pulls[0] += tile.correlate(duals)
        sums.terms[0] += terms.sum(axis=1)
    elif risk.joint:
        for group, rows in enumerate(map(np.flatnonzero, risk.targets > 0)):
            sums.pulls[group] += tile.correlate(duals[:, rows], rows)
            sums.terms[group] += terms[:, rows].sum()
    else:
        members = np.array([duals > 0, duals < 0])
        sums.pulls += tile.correlate((members * duals).reshape(2 * len(duals), -1)).reshape(
            sums.pulls.shape
        )
        sums.terms += (members * terms).sum(axis=2)


def _tiles(point: Point, shard: Shard) -> Iterator[tuple["_Tile", Risk]]:
    recipe, form, outputs = point.recipe, point.recipe.form, point.outputs
    X, y, weights = shard[1:]
    if weights is not None and not weights.all():
        X, y, weights = (part[np.flatnonzero(weights)] for part in (X, y, weights))
    costs = form.costs[:, outputs] if form.costs.shape[1] > 1 else form.costs
    is_thin = issparse(X) and recipe.basis is None
    per_row = max(X.size // max(len(y), 1) if is_thin else recipe.width, 4 * len(outputs))
    size = max(_TILE, 8 * recipe.width) // per_row
    for rows in spans(len(y), max(size, _FEWEST_ROWS)):
        checkpoint()
        if recipe.classes is None:
            targets = y[rows].reshape(rows.stop - rows.start, -1)[:, outputs]
            own = costs.repeat(len(targets), axis=0)
        else:
            codes = np.searchsorted(recipe.classes, y[rows])
            targets, own = form.targets[:, outputs].take(codes, 0), costs.take(codes, 0)
        if weights is not None:
            own *= weights[rows, None]
        kind = SoftmaxRisk if form.loss is Loss.MULTINOMIAL else Risk
        risk = kind(dataclasses.replace(form, targets=targets, costs=own), 1)
        risk.stiffness[:] = point.stiffness
        yield _Tile(recipe, X[rows]), risk


class _Tile:
    """Rows in float64. With landmarks they are kernel values, and are whitened only in sums.

    A `Design` for each tile would slow a fit by a tenth or more, as it is made for many passes.
    """

    def __init__(self, recipe: Recipe, X: Matrix) -> None:
        self._constant, self._basis = recipe.constant, recipe.basis
        if self._basis is not None:
            self._basis.kernel.check(X)
            self._X = self._basis.kernel_values(X, slice(None), np.float64)
        elif recipe.centre is not None:
            self._X = (X.toarray() if issparse(X) else X) - recipe.centre
        else:
            self._X = X.astype(np.float64, copy=False)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        coef = weights[:, :-1]
        coef = coef if self._basis is None else self._basis.coefficients(coef)
        return np.add(coef @ self._X.T, self._constant * weights[:, -1:], order="C")

    def correlate(self, factors: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        sums = factors @ (self._X if rows is None else self._X[rows])
        sums = sums if self._basis is None else self._basis.whitened(sums)
        return np.column_stack([sums, self._constant * factors.sum(axis=1)])

    def squares(self, factors: np.ndarray) -> np.ndarray:
        X = self._X if self._basis is None else self._basis.whitened(self._X)
        squares = X.power(2) if issparse(X) else X * X
        return np.append(factors @ squares, self._constant**2 * factors.sum())

    def add_gram(self, total: np.ndarray, factors: np.ndarray, stride: int) -> None:
        curved = np.flatnonzero(factors)
        if issparse(self._X) and self._X.nnz < _THIN * len(factors) * len(total):
            ones = np.full((len(curved), 1), self._constant)
            X = sp.hstack([self._X[curved], sp.csr_matrix(ones)], "csr")
            gram = (X.T @ (sp.diags(factors[curved]) @ X)).tocoo()
            total[gram.row, gram.col] += gram.data
            return
        chosen = curved[::stride]
        for span in spans(len(chosen), max(_TILE // len(total), _FEWEST_ROWS)):
            rows = chosen[span]
            if self._basis is None:
                X = self._X if len(rows) == len(factors) else self._X[rows]
            else:
                X = self._basis.whitened_in_place(self._X[rows])
            roots = np.sqrt(factors[rows] * (len(curved) / len(chosen)))
            scaled = np.empty((len(rows), len(total)))
            np.multiply(X.toarray() if issparse(X) else X, roots[:, None], out=scaled[:, :-1])
            scaled[:, -1] = self._constant * roots
            lapack.add_gram(total, scaled)
