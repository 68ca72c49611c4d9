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
    active, support = variables.active, variables.beta.nonzero()[0]
    beta = variables.beta[active]
    free = active[(program.lower[active] < beta) & (beta < program.upper[active])]
    sample = np.union1d(_spread(free), _spread(active))
    exact = program.linear[sample] + program.matrix.exact_product(
        program.rows[sample], program.rows[support], variables.beta[support], threads
    )
    errors = exact - variables.gradient[sample]
    return max(1.5 * float(np.abs(errors).max()), 4 * math.sqrt(errors @ errors / len(errors)))


def _spread(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, math.ceil(len(values) / _SAMPLE))]
