"""Newton steps on the free variables, for blocks so ill-conditioned that SMO crawls.

The free variables move to the minimum over their face of the box. A variable that meets a bound on
the way is fixed there, by a rank-one change of a square root R of the inverse curvature, R'R, which
has half the digits to lose. The line search is exact, so the objective falls however rough R is.
"""

import numpy as np

from widemargin.runtime.threads import checkpoint
from widemargin.solvers.kernel.problem import Point, part_of

MOST_FREE = 1500  # beyond, the inverse would hold up Ctrl-C
_RIDGES = (1, 1e2, 1e4)  # multiples of the block's rounding error
_INVERSIONS = 4
_MOST_WORK = 1e8  # multiplications after one inversion


def nanoseconds(free: int) -> float:
    """A rough cost of `descend`, to weigh against SMO steps."""
    return 3e5 + 0.3 * free**3


def descend(block: np.ndarray, point: Point, second_group: np.ndarray | None = None) -> None:
    """Improve `beta` in place. `gradient` is that at `beta`, and stays right on the free set."""
    gradient, beta, lower, upper = point
    for _ in range(_INVERSIONS):
        free = np.flatnonzero((lower < beta) & (beta < upper))
        if len(free) < 2:
            return
        curvature = block[np.ix_(free, free)].astype(np.float64)
        rounding = float(np.finfo(block.dtype).eps) * len(free) * np.abs(curvature).max()
        curvature -= curvature.mean(axis=0)  # only directions that sum to zero matter
        curvature -= curvature.mean(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            second = np.zeros(len(free), bool) if second_group is None else second_group[free]
            root = _inverse_root(curvature, rounding, second)
            if root is None:
                return
            moved, at_minimum = _walk(curvature, root, part_of(point, free), second)
        gradient[free] += curvature @ (moved - beta[free])
        beta[free] = moved
        if at_minimum:
            return


def _inverse_root(curvature: np.ndarray, rounding: float, second: np.ndarray) -> np.ndarray | None:
    size = len(curvature)
    along_ones = max(np.trace(curvature) / size, rounding) / size
    for ridge in _RIDGES:
        try:
            factor = np.linalg.cholesky(curvature + along_ones + ridge * rounding * np.eye(size))
            root = np.linalg.inv(factor)
        except np.linalg.LinAlgError:  # the kernel may be indefinite
            continue
        for group in (~second, second):
            if group.any():
                _project_out(root, root @ group)
        return root
    return None


def _project_out(root: np.ndarray, image: np.ndarray) -> None:
    """Make every later direction orthogonal to the vector c whose `image` is R c."""
    root -= np.outer(image / (image @ image), image @ root)


def _walk(
    curvature: np.ndarray, root: np.ndarray, point: Point, second: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The new point, and whether a fresh inverse would be of no more use."""
    gradient, beta, lower, upper = point
    moving = np.ones(len(beta), bool)
    refinements = 3
    for _ in range(int(_MOST_WORK / (5 * curvature.size))):
        checkpoint()
        gradient = _balanced(gradient, moving, second)
        direction = _balanced(-(root @ gradient) @ root, moving, second)
        bent = curvature @ direction
        slope, bend = gradient @ direction, direction @ bent
        bounds = np.where(direction > 0, upper, lower)
        room = np.where(direction != 0, (bounds - beta) / direction, np.inf)
        first = int(room.argmin())
        length = min(room[first], -slope / bend) if bend > 0 else room[first]
        if not (slope < 0 and np.isfinite(length)):
            break
        beta = np.clip(beta + length * direction, lower, upper)
        gradient = gradient + length * bent
        if length == room[first]:
            beta[first], moving[first] = bounds[first], False
            _project_out(root, root[:, first])
        else:
            refinements -= 1
        if refinements == 0 or moving.sum() < 2:
            break
    return beta, bool(moving.all())


def _balanced(values: np.ndarray, moving: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Zero on the variables that are fixed, and summing to zero over each group."""
    out = np.zeros(len(values))
    for group in (moving & ~second, moving & second):
        if len(own := values[group]):
            out[group] = own - own.sum() / len(own)
    return out
