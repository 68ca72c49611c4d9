"""What the block solver needs for a hard margin, whose dual has no maximum if classes overlap.

Every dual point bounds the margin from above by |w| / sum(alpha): half the distance between a point
of each class's convex hull. Moving to the best multiple of alpha after each round makes the solver
a search for the nearest such points, which exist whether or not the classes can be separated.
"""

from widemargin.runtime.errors import NotSeparableError
from widemargin.solvers.kernel.problem import Program
from widemargin.solvers.kernel.shrinking import Variables

SMALLEST_MARGIN = 1e-6  # times the data's radius; float64 gradients resolve little less


def stand_in_bound(squared_radius: float) -> float:
    """So large that a coefficient which reaches it has shown the margin to be too small."""
    return 100 / SMALLEST_MARGIN**2 / max(squared_radius, 1e-100)


def stretch(program: Program, variables: Variables, squared_radius: float) -> None:
    """Scale the point to its best multiple, or raise if it shows the classes to touch."""
    active = variables.active  # every support vector is free, and so is among them
    beta, linear = variables.beta[active], program.linear[active]
    scores = variables.gradient[active] - linear
    total, squared_norm = -float(beta @ linear), float(beta @ scores)
    if squared_norm <= SMALLEST_MARGIN**2 * squared_radius * total * total:
        raise NotSeparableError(
            "The classes cannot be separated with this kernel: no margin is as wide as "
            f"{SMALLEST_MARGIN:g} times the data's radius. Use a finite C, or look for equal rows "
            "with different labels."
        )
    factor = total / squared_norm
    if factor > 1.05:
        variables.beta[active] = factor * beta
        variables.gradient[active] = factor * scores + linear
