"""A model's outputs as a base value plus an effect for each player, and what is made of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

_PATH = (np.arange(16) + 0.5) / 16
_NO_MOVE = 1e-18  # a squared distance, below which a secant is rounding

Function = Callable[[Any], np.ndarray]


class Additive(NamedTuple):
    """`base` has a value for each output, and `effects(X)` is (rows, players, outputs)."""

    base: np.ndarray
    effects: Function


@dataclass(frozen=True, eq=False)
class Players:
    """Features that stand for one of the user's columns are one player, and move together.

    Attributes:
        owners: Each feature's player.
        is_term: Whether it is a term of free text, which is compared with an empty text.
        origin: Stands for its mean in a model that has kept none.
    """

    count: int
    owners: np.ndarray
    is_term: np.ndarray
    origin: np.ndarray

    @classmethod
    def each_alone(cls, width: int) -> Self:
        return cls(width, np.arange(width), np.zeros(width, bool), np.zeros(width))


def summed(effects: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """The effects of `count` larger players, each of which owns some of the present ones."""
    rows, width, outputs = effects.shape
    joins = sp.csr_array((np.ones(width), (owners, np.arange(width))), (count, width))
    sums = joins @ effects.swapaxes(0, 1).reshape(width, -1)
    return sums.reshape(count, rows, outputs).swapaxes(0, 1)


def mean_of(parts: Sequence[Additive], weights: np.ndarray) -> Additive:
    def effects(X: Any) -> np.ndarray:
        return np.asarray(sum(w * part.effects(X) for w, part in zip(weights, parts, strict=True)))

    return Additive(weights @ np.array([part.base for part in parts]), effects)


def linked(inner: Additive, link: Function, step: float = 1e-5) -> Additive:
    """Through a curve, by its mean slopes on the line from the base to the row's own outputs.

    With one output, all of a row's effects are stretched by one factor, so they keep their order.
    Slopes are measured over twice `step`.
    """
    base = link(inner.base[None])[0]

    def effects(X: Any) -> np.ndarray:
        found = inner.effects(X)
        move = found.sum(axis=1)
        path = (inner.base + _PATH[:, None, None] * move).reshape(-1, len(inner.base))
        rises = (link(path + way) - link(path - way) for way in step * np.eye(len(inner.base)))
        means = [rise.reshape(len(_PATH), len(move), -1).mean(axis=0) for rise in rises]
        slopes = np.stack(means, axis=1) / (2 * step)
        # The least change to the slopes that makes them arrive exactly (Gonzalez, 1996).
        miss = link(inner.base + move) - base - np.einsum("ri,rio->ro", move, slopes)
        length = np.square(move).sum(axis=1, keepdims=True)
        slopes += (move / np.where(length > _NO_MOVE, length, np.inf))[:, :, None] * miss[:, None]
        return found @ slopes

    return Additive(base, effects)
