"""The lines that svm-train prints about each problem that it solved."""

from collections.abc import Iterator

import numpy as np

from widemargin.compat.predicting import LAPLACE
from widemargin.compat.problem import Problem
from widemargin.compat.training import Settings, Trained
from widemargin.kernels.compute.layout import to_dense
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.models.voting import class_pairs
from widemargin.storage.libsvm.svm_model import SvmModel


def summary_lines(problem: Problem, settings: Settings, trained: Trained) -> Iterator[str]:
    model, estimator = trained
    if estimator is None:
        yield "WARNING: training data in only one class. See README for details."
    elif settings.task == "classify":
        yield from _pair_lines(problem, settings, model, estimator)
    else:
        yield from _single_lines(problem, settings, model, estimator)
    if settings.task == "classify":
        yield f"Total nSV = {model.coef.shape[1]}"
    elif model.prob_a is not None:
        yield f"{LAPLACE} {model.prob_a[0]:g}"


def _pair_lines(
    problem: Problem, settings: Settings, model: SvmModel, estimator: SupportVectorMachine
) -> Iterator[str]:
    labels, codes = problem.classes()
    count, sizes = len(labels), np.bincount(codes)
    pairs, sign = class_pairs(count), -1 if count == 2 else 1
    all_coef = sign * to_dense(estimator.dual_coef_)
    coefs = np.split(all_coef, np.cumsum(estimator.n_support_)[:-1], axis=1)
    members = np.split(estimator.support_, np.cumsum(estimator.n_support_)[:-1])
    norms, steps = np.zeros(len(pairs)), np.ravel(estimator.n_iter_)
    for code, (coef, rows) in enumerate(zip(coefs, members, strict=True)):
        own = np.flatnonzero((pairs == code).any(axis=1))
        sums = sign * _sums(problem, estimator, rows, own)
        norms[own] += (coef.T * sums).sum(axis=0)
    costs = [settings.C * settings.weights.get(label, 1.0) for label in labels.tolist()]
    for pair, (first, second) in enumerate(pairs.tolist()):
        halves = np.abs(coefs[first][second - 1]), np.abs(coefs[second][first])
        alpha, rows = np.concatenate(halves), sizes[first] + sizes[second]
        if settings.kind == "nu_svc":
            bounds = alpha.sum() / (settings.nu * rows)
            extra, objective = [f"C = {bounds:f}"], norms[pair] / 2
        else:
            bounds = np.repeat([costs[first], costs[second]], [len(half) for half in halves])
            is_even = costs[first] == costs[second] > 0
            extra = [f"nu = {alpha.sum() / (costs[first] * rows):f}"] if is_even else []
            objective = norms[pair] / 2 - alpha.sum()
        yield from _lines(steps[pair], extra, objective, model.rho[pair], alpha, bounds)


def _single_lines(
    problem: Problem, settings: Settings, model: SvmModel, estimator: SupportVectorMachine
) -> Iterator[str]:
    coef, targets = to_dense(estimator.dual_coef_)[0], problem.y[estimator.support_]
    sums = _sums(problem, estimator, estimator.support_, np.zeros(1, np.intp))[:, 0]
    alpha, objective, bound, extra = np.abs(coef), coef @ sums / 2, 1.0, []
    if settings.task == "regress":
        objective, bound = objective - coef @ targets, settings.C
    if settings.kind == "epsilon_svr":
        objective += settings.epsilon * alpha.sum()
        extra = [f"nu = {alpha.sum() / (bound * len(problem.y)):f}"]
    elif settings.kind == "nu_svr":
        # Free vectors lie on the edge of the tube, and the others beyond it.
        errors, free = np.abs(targets - sums + model.rho[0]), ~_at_bound(alpha, bound)
        tube = errors[free].mean() if free.any() else min(errors, default=0.0)
        extra = [f"epsilon = {tube:f}"]
    yield from _lines(int(estimator.n_iter_), extra, objective, model.rho[0], alpha, bound)


def _sums(
    problem: Problem, estimator: SupportVectorMachine, rows: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """These training rows' scores, without the intercepts."""
    if not len(rows):
        return np.empty((0, len(outputs)))
    X = problem.X[rows]
    if estimator.__sklearn_tags__().input_tags.pairwise:
        X = X[:, problem.positions() + 1].toarray()
    return estimator._evaluate(X, lambda scores: scores[:, outputs]) - estimator.intercept_[outputs]


def _at_bound(alpha: np.ndarray, bounds: float | np.ndarray) -> np.ndarray:
    return (alpha > 0) & (alpha >= bounds * (1 - 1e-9))


def _lines(
    steps: int,
    extra: list[str],
    objective: float,
    rho: float,
    alpha: np.ndarray,
    bounds: float | np.ndarray,
) -> list[str]:
    return [
        "*",
        f"optimization finished, #iter = {steps}",
        *extra,
        f"obj = {objective:f}, rho = {rho:f}",
        f"nSV = {np.count_nonzero(alpha)}, nBSV = {_at_bound(alpha, bounds).sum()}",
    ]
