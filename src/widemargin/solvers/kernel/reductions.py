"""Each kernel SVM as the program of `problem.py`, and its solution as a model.

The forms and their scaling are LIBSVM's (Chang and Lin, ACM TIST 2011, section 2). `costs` is C
times the weights, and is positive. A `Guess` holds the coefficients of a like model.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.errors import InputError
from widemargin.solvers.kernel import hard_margin
from widemargin.solvers.kernel.problem import Program, Start
from widemargin.solvers.solution import Certificate, Solution, Stop


class Guess(NamedTuple):
    """Coefficients by row, from costs that were `growth` times smaller."""

    coef: np.ndarray
    growth: float = 1.0


class Weights(NamedTuple):
    """What is known of a model's w: |w|^2, and for a classifier <w, x> at each row."""

    squared_norm: float
    products: np.ndarray


class Reduction(NamedTuple):
    """`read` gives a coefficient for each row, one intercept, and `Weights` as the `state`."""

    program: Program
    start: Start | None
    read: Callable[[Solution], Solution]


def classifier(
    matrix: KernelMatrix,
    rows: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    guess: Guess | None,
    *,
    squared: bool = False,
    intercept_penalty: float = 0.0,
) -> Reduction:
    """The hinge or its square, or a hard margin if the costs are infinite.

    The objective has `intercept_penalty` b^2 / 2: 0 for a free intercept, 1, or inf for none.
    """
    hard, ridge = math.isinf(costs[0]), None
    if hard:
        radius = matrix.prepared(np.float64).rounding.size
        costs = np.full(len(rows), hard_margin.stand_in_bound(radius))
    elif squared:
        ridge, costs = 0.5 / costs, np.full(len(rows), np.inf)
    program = Program.classifier(matrix, rows, signs, costs)
    if hard:
        program = dataclasses.replace(program, hard=True)
    elif ridge is not None:
        program = dataclasses.replace(program, row_of=np.arange(len(rows)), ridge=ridge)
    if intercept_penalty == 0:
        start = None if guess is None else Start.near(program, *guess)
    else:
        beta = None if guess is None else program.clip(guess.coef * min(guess.growth, 1))
        start = None if beta is None else Start(np.append(beta, -beta.sum()))
        program = _with_slack(program, 1 / intercept_penalty)

    def read(solution: Solution) -> Solution:
        model = _as_model(program, solution, solution.intercept)
        return _on_the_margin(program, solution, model) if hard else model

    return Reduction(program, start, read)


def nu_classifier(
    matrix: KernelMatrix,
    rows: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    guess: Guess | None,
    *,
    nu: float,
) -> Reduction:
    """Each class's coefficients sum to nu / 2 of the weight. The model is scaled to margin 1."""
    negative, total = signs < 0, nu * weights.sum() / 2
    lighter = min(weights[negative].sum(), weights[~negative].sum())
    if total > lighter * (1 + 1e-12):
        raise InputError(
            f"The specified nu is infeasible: one pair of classes is so unequal that it allows at "
            f"most {2 * lighter / weights.sum():.3g}, not {nu:g}. Lower nu, or balance the weights."
        )
    program = dataclasses.replace(
        Program.classifier(matrix, rows, signs, weights),
        linear=np.zeros(len(rows)),
        second_group=negative,
    )
    alpha = np.zeros(len(rows))
    for group in (negative, ~negative):
        wish = None if guess is None else (guess.coef * signs)[group]
        alpha[group] = _filled(weights[group], total, wish)

    def read(solution: Solution) -> Solution:
        positive_b, negative_b = solution.intercept
        margin = (negative_b - positive_b) / 2
        model = _as_model(program, solution, (positive_b + negative_b) / 2)
        # Where the reduced hulls overlap the optimum is w = 0, and there is no margin to scale by.
        return _scaled(model, 1 / margin) if margin > 1e-12 * total else model

    return Reduction(program, Start(alpha * signs), read)


def regressor(
    matrix: KernelMatrix,
    rows: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    guess: Guess | None,
    *,
    epsilon: float = 0.0,
    nu: float | None = None,
) -> Reduction:
    """Each row has a variable that pulls up and one that pulls down. `nu` replaces `epsilon`."""
    centre = float(np.median(targets))  # the intercept absorbs it, and the gradient stays small
    signs, bounds = np.tile([1.0, -1.0], len(rows)), costs.repeat(2)
    program = dataclasses.replace(
        Program.classifier(matrix, rows, signs, bounds),
        linear=epsilon * signs - (targets - centre).repeat(2),
        row_of=np.arange(len(rows)).repeat(2),
        second_group=None if nu is None else signs < 0,
    )
    start = None if guess is None else Start.near(program, guess.coef.repeat(2), guess.growth)
    if nu is not None:
        # Equal pulls cancel, so a cold start has all its coefficients at zero.
        beta, total = np.zeros(len(signs)), nu * costs.sum() / 2
        for side, sign in enumerate((1, -1)):
            beta[side::2] = sign * _filled(
                costs, total, None if guess is None else sign * guess.coef
            )
        start = Start(beta, program.linear if guess is None else None)
    return Reduction(
        program, start, lambda found: _as_model(program, found, np.mean(found.intercept) + centre)
    )


def one_class(
    matrix: KernelMatrix, rows: np.ndarray, weights: np.ndarray, guess: Guess | None, *, nu: float
) -> Reduction:
    """The coefficients sum to nu times the weight."""
    program = Program(matrix, rows, np.zeros(len(rows)), np.zeros(len(rows)), weights)
    start = Start(_filled(weights, nu * weights.sum(), None if guess is None else guess.coef))

    def read(solution: Solution) -> Solution:
        # Rows on the edge score zero but for rounding. This nudge puts them all inside.
        return _as_model(program, solution, solution.intercept + 1e-11 * abs(solution.intercept))

    return Reduction(program, start, read)


def _with_slack(program: Program, ridge: float) -> Program:
    count = len(program.rows)
    return dataclasses.replace(
        program,
        linear=np.append(program.linear, 0),
        lower=np.append(program.lower, -np.inf),
        upper=np.append(program.upper, np.inf),
        row_of=np.append(np.arange(count), -1),
        ridge=np.append(np.zeros(count) if program.ridge is None else program.ridge, ridge),
    )


def _filled(bounds: np.ndarray, total: float, wish: np.ndarray | None) -> np.ndarray:
    """Values from 0 to `bounds` with this sum: `wish` scaled, then topped up in a random order."""
    values = np.zeros(len(bounds))
    if wish is not None and (wish > 0).any():
        values = np.maximum(wish, 0)
        values = np.minimum(values * (total / values.sum()), bounds)
    order = np.random.default_rng(0).permutation(len(bounds))
    order = order[np.argsort(values[order] == 0, kind="stable")]
    room = (bounds - values)[order]
    values[order] += np.clip(total - values.sum() - (np.cumsum(room) - room), 0, room)
    values[values < 1e-13 * bounds] = 0
    return np.where(values > bounds * (1 - 1e-13), bounds, values)


def _as_model(program: Program, solution: Solution, intercept: float) -> Solution:
    beta = solution.coef
    scores = solution.state.gradient - program.linear
    if program.ridge is not None:
        scores -= program.ridge * beta
    weights = Weights(float(beta @ scores), scores[: len(program.rows)])
    outcome = solution.certificate, solution.iterations, solution.stop
    return Solution(program.by_row(beta), float(intercept), *outcome, weights)


def _scaled(model: Solution, factor: float) -> Solution:
    return dataclasses.replace(
        model,
        coef=factor * model.coef,
        intercept=factor * model.intercept,
        state=Weights(factor * factor * model.state.squared_norm, factor * model.state.products),
    )


def _on_the_margin(program: Program, solution: Solution, model: Solution) -> Solution:
    """Scale a hard-margin model so that its nearest row has margin 1: only that is feasible."""
    count, old = len(program.rows), solution.certificate
    signs = -program.linear[:count]
    nearest = 1 + float((signs * (solution.state.gradient[:count] + model.intercept)).min())
    primal = math.inf
    if nearest > 0:
        model = _scaled(model, 1 / nearest)
        primal = (model.state.squared_norm + (model.intercept**2 if program.has_slack else 0)) / 2
    gap = max(0.0, 1 - old.dual / primal) if not math.isnan(old.dual) else math.nan
    certificate = Certificate(primal, old.dual, gap, old.precision, solution.stop is Stop.CONVERGED)
    return dataclasses.replace(model, certificate=certificate)
