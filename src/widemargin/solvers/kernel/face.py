"""Newton steps on the free variables, for blocks so ill-conditioned that SMO crawls.

The free variables move to the minimum over their face of the box. A variable that meets a bound on
the way is fixed there, by a rank-one change of the inverse. The line search is exact, so the
objective falls however inaccurate that inverse is.
"""

import numpy as np

from widemargin.runtime.threads import checkpoint

MOST_FREE = 1500  # beyond, the inverse would hold up Ctrl-C
_RIDGES = (1, 1e3, 1e6)  # multiples of the block's rounding error
_MOST_WORK = 3e8  # multiplications, a fraction of a second


def nanoseconds(free: int) -> float:
    """A rough cost of `descend`, to weigh against SMO steps."""
    return 3e5 + 0.3 * free**3


def descend(
    block: np.ndarray, gradient: np.ndarray, beta: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> None:
    """Improve `beta` in place. `gradient` is that at `beta`, and is not updated."""
    free = np.flatnonzero((lower < beta) & (beta < upper))
    if len(free) < 2:
        return
    curvature = block[np.ix_(free, free)].astype(np.float64)
    rounding = float(np.finfo(block.dtype).eps) * np.abs(curvature).max() * len(free)
    curvature -= curvature.mean(axis=0)  # only directions that sum to zero matter
    curvature -= curvature.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        inverse = _projected_inverse(curvature, rounding)
        if inverse is not None:
            beta[free] = _walk(
                curvature, inverse, gradient[free], beta[free], lower[free], upper[free]
            )


def _projected_inverse(curvature: np.ndarray, rounding: float) -> np.ndarray | None:
    size = len(curvature)
    along_ones = max(np.trace(curvature) / size, rounding) / size
    for ridge in _RIDGES:
        shifted = curvature + along_ones + ridge * rounding * np.eye(size)
        try:
            np.linalg.cholesky(shifted)  # fails where the kernel is indefinite
            inverse = np.linalg.inv(shifted)
        except np.linalg.LinAlgError:
            continue
        sums = inverse.sum(axis=1)
        return inverse - np.outer(sums, sums / sums.sum())
    return None


def _walk(
    curvature: np.ndarray,
    inverse: np.ndarray,
    gradient: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> np.ndarray:
    moving = np.ones(len(beta), bool)
    refinements = 3
    for _ in range(int(_MOST_WORK / (3 * curvature.size))):
        checkpoint()
        gradient = gradient - gradient[moving].mean()
        direction = -(inverse @ gradient)
        direction = np.where(moving, direction - direction[moving].mean(), 0)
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
            inverse -= np.outer(inverse[first], inverse[first] / inverse[first, first])
        else:
            refinements -= 1
        if refinements == 0 or moving.sum() < 2:
            break
    return beta
