"""Preconditioned conjugate gradients for A x = b (Hestenes and Stiefel, 1952).

Arrays have a row for each output. Outputs are separate systems that share each product, and leave
when they are solved, unless `inner` sums over them all and so makes them one system.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Live = slice | np.ndarray  # the outputs that are not solved yet


class Product(NamedTuple):
    """A v and v'A v. `scores` is X v, from a caller that wants X x without another pass."""

    image: np.ndarray
    curvature: np.ndarray
    scores: np.ndarray | None = None


class Iterate(NamedTuple):
    x: np.ndarray
    scores: np.ndarray
    is_final: bool  # False if it ran out of products


def conjugate_gradients(
    multiply: Callable[[Live, np.ndarray], Product],
    precondition: Callable[[Live, np.ndarray], np.ndarray],
    b: np.ndarray,
    forcing: Callable[[np.ndarray], np.ndarray | float],
    most_products: int,
    in_time: Callable[[], bool],
    inner: Callable[..., np.ndarray] = np.vdot,
    enough: np.ndarray | None = None,
) -> Iterate:
    """Start from zero, and go on until r'M r has fallen to the share `forcing(first r'M r)`.

    r is the residual and M the preconditioner. An output also leaves once |r|^2 is below `enough`,
    or where rounding has left its direction without curvature.
    """
    live: Live = slice(None)
    x, scores, residual = np.zeros_like(b), np.empty(0), b.copy()
    search = precondition(live, residual)
    size = inner(residual, search)
    goal = size * forcing(size)
    for count in range(most_products):
        image, curvature, moves = multiply(live, search)
        length = size / curvature
        going = (length > 0) & (length < math.inf)
        length = np.where(going, length, 0.0)[..., None]
        x[live] += length * search
        if moves is not None:
            moves *= length
            if count:
                scores[live] += moves
            else:
                scores = moves
            del moves  # before the next product makes its own
        residual -= length * image
        preconditioned = precondition(live, residual)
        size, previous = inner(residual, preconditioned), size
        going &= (goal < size) & (size < math.inf)
        if enough is not None:
            going &= inner(residual, residual) > enough[live]
        if not (going.any() and in_time()):
            return Iterate(x, scores, True)
        search = preconditioned + (size / previous)[..., None] * search
        if not going.all():
            live = np.arange(len(b))[live][going]
            search, residual, size, goal = (a[going] for a in (search, residual, size, goal))
    return Iterate(x, scores, False)
