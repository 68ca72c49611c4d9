"""Whether float32 kernel values were good enough.

A solver fed rounded values converges, truly, to the optimum of the rounded matrix. With a large C
or a flat kernel that is far from the optimum of the real one, and nothing in the run shows it. So a
sample of the gradient is computed afresh in float64.
"""

import math

import numpy as np

from widemargin.runtime.jit import jit
from widemargin.runtime.simd import item
from widemargin.solvers.kernel.problem import Program
from widemargin.solvers.kernel.shrinking import Variables

_SAMPLE = 24  # of each kind of row


@jit
def noise(root_errors: np.ndarray, coef: np.ndarray) -> tuple[float, float]:
    """Guesses at the gradient's rounding error, on the support vectors and on all rows.

    They are seldom 3 times too low, and often far too high.
    """
    squares, on_support, anywhere = 0.0, 0.0, 0.0
    for i in range(len(coef)):
        error, value = item(root_errors, i), item(coef, i)
        squares += (error * value) * (error * value)
        on_support = error if value != 0 and error > on_support else on_support
        anywhere = error if error > anywhere else anywhere
    return math.sqrt(squares) * on_support, math.sqrt(squares) * anywhere


def gradient_error(
    program: Program, variables: Variables, root_errors: np.ndarray, threads: int
) -> float:
    """An estimate of the largest error in the gradient of the active variables."""
    active, beta = variables.active, variables.beta
    free = ((program.lower < beta) & (beta < program.upper))[active]
    sample = active[telling_rows(root_errors[active], beta[active], free)]
    rows = sample if program.row_of is None else program.row_of[sample]
    coef = program.by_row(beta)
    support = coef.nonzero()[0]
    if len(support) == 0:
        return 0.0
    scores = program.matrix.exact_product(
        program.rows[rows], program.rows[support], coef[support], threads
    )
    exact = program.linear[sample] + np.where(rows < 0, 0, scores)
    if program.ridge is not None:
        exact += program.ridge[sample] * beta[sample]
    return largest_error(exact - variables.true_gradient()[sample])


def telling_rows(root_errors: np.ndarray, coef: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Some free rows, some of any kind, and those that are likeliest to be far out on their own."""
    kinds = [_spread(np.flatnonzero(free)), _spread(np.arange(len(coef)))]
    for risk in (root_errors, root_errors * np.abs(coef)):
        kinds.append(np.argpartition(-risk, min(_SAMPLE, len(risk) - 1))[:_SAMPLE])
    return np.unique(np.concatenate(kinds))


def largest_error(errors: np.ndarray) -> float:
    """From a sample of them."""
    return max(1.5 * float(np.abs(errors).max()), 3.5 * math.sqrt(errors @ errors / len(errors)))


def _spread(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, math.ceil(len(values) / _SAMPLE))]
