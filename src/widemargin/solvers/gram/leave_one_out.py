"""Exact leave-one-out for kernel ridge regression, in the symbols of `ridge.py`.

With G = (M + alpha I)^-1 and u = G S y, the model fitted without row i, at the same alpha, misses
y_i by u_i / (s_i G_ii). Under a free intercept, s is projected out of both sides of G.
(Rifkin and Lippert, "Notes on regularized least squares", 2007.)

Copies of a row are left out together. They act as one row, with the sum of their weights and the
mean of their targets. With v the unit vector of s on those rows, v'u and v'Gv replace u_i and G_ii.

G is held as R' diag(d) R. For a few alphas, R is the inverse of each one's Cholesky factor. For
many, or for an indefinite kernel, one set of eigenvectors serves them all.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.gram.eigen import eigenpairs
from widemargin.solvers.gram.operator import GramOperator, require_budget
from widemargin.solvers.gram.ridge import Effort, RidgeFit, joined
from widemargin.solvers.solution import SMALL_PROBLEM, Solution, Stop

_FACTORS_PER_EIGENSOLVE = 8


class Path(NamedTuple):
    """For each alpha that there was time for: (outputs, rows with weight) arrays."""

    misses: list[np.ndarray]
    solutions: list[np.ndarray]


def leave_one_out(
    gram: GramOperator, targets: np.ndarray, firsts: np.ndarray, alphas: np.ndarray, effort: Effort
) -> Path:
    """`targets` is (outputs, rows of X), and `firsts` gives each row the first of its copies.

    The first alpha is always finished.
    """
    if gram.size > SMALL_PROBLEM:
        require_budget("Exact leave-one-out", 24 * gram.size**2, effort.memory)
    fit, path = RidgeFit(gram, targets, 0.0), Path([], [])
    matrix, targets = gram.dense(), targets[:, gram.rows]
    groups = np.unique(firsts[gram.rows], return_inverse=True)[1]
    roots = np.sqrt(np.bincount(groups, np.square(gram.roots)))
    merge = sp.csc_array((gram.roots / roots[groups], (np.arange(gram.size), groups)))
    from_means = targets - (targets @ merge.power(2))[:, groups]
    with single_threaded_blas() if gram.threads == 1 else contextlib.nullcontext():
        for root, scale in _inverses(gram, matrix, alphas):
            u = (fit.sides @ root.T * scale) @ root
            diagonal = np.zeros(len(roots))
            for panel in gram.panels:
                part = root[panel] @ merge if len(roots) < gram.size else root[panel]
                diagonal += np.einsum("k,ki,ki->i", scale[panel], part, part)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                misses = u @ merge * fit.scales[:, None] / (roots * diagonal)
            path.misses.append(misses[:, groups] + from_means)
            path.solutions.append(u)
            if not effort.monitor.tick(len(path.misses) / len(alphas)):
                break
    return path


def chosen_solution(
    gram: GramOperator,
    targets: np.ndarray,
    alphas: np.ndarray,
    path: Path,
    choices: np.ndarray,
    tol: float,
) -> Solution:
    """The model with `alphas[choices[k]]` for output k, certified by a product of its own."""
    fits, outputs = [], []
    for choice in np.unique(choices):
        outputs.append(choices == choice)
        fits.append(fit := RidgeFit(gram, targets[outputs[-1]], float(alphas[choice])))
        fit.u, fit.iterations = path.solutions[choice][outputs[-1]], 1
        fit.refresh()
    stop = Stop.CONVERGED if all(fit.error <= tol for fit in fits) else Stop.STALLED
    return joined(fits, outputs, tol, stop if len(path.misses) == len(alphas) else Stop.TIME_LIMIT)


def _inverses(
    gram: GramOperator, matrix: np.ndarray, alphas: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """R and d for each alpha. They last until the next are asked for."""
    done, work = 0, np.empty_like(matrix).T
    for alpha in alphas if len(alphas) <= _FACTORS_PER_EIGENSOLVE else ():
        work[...] = matrix.T
        work[np.diag_indices(gram.size)] += alpha
        work, failure = scipy.linalg.lapack.dpotrf(work, overwrite_a=True)
        if failure:
            break
        work, _ = scipy.linalg.lapack.dtrtri(work, overwrite_c=True)
        yield _projected(gram, work.T), np.ones(gram.size)
        done += 1
    if done == len(alphas):
        return
    del work
    values, vectors = eigenpairs(matrix.T)
    root = _projected(gram, vectors.T)
    for alpha in alphas[done:]:
        yield root, 1 / np.where(values + alpha, values + alpha, np.inf)


def _projected(gram: GramOperator, rows: np.ndarray) -> np.ndarray:
    for panel in gram.panels if gram.centred else ():
        rows[panel] = gram.project(rows[panel])
    return rows
