"""Whether float32 kernel values were good enough.

A solver fed rounded values converges, truly, to the optimum of the rounded matrix. With a large C
or a flat kernel that is far from the optimum of the real one, and nothing in the run shows it. So a
sample of the gradient is computed afresh in float64.
"""

import math

import numpy as np

from widemargin.solvers.kernel.problem import Program
from widemargin.solvers.kernel.shrinking import Variables

_SAMPLE = 32  # free variables, and as many others


def gradient_error(program: Program, variables: Variables, threads: int) -> float:
    """An estimate of the largest error in the gradient of the active variables."""
    active, beta = variables.active, variables.beta
    free = active[((program.lower < beta) & (beta < program.upper))[active]]
    sample = np.union1d(spread(free), spread(active))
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


def largest_error(errors: np.ndarray) -> float:
    """From a sample of them."""
    return max(1.5 * float(np.abs(errors).max()), 4 * math.sqrt(errors @ errors / len(errors)))


def spread(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, math.ceil(len(values) / _SAMPLE))]
