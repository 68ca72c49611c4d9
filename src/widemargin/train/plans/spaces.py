"""Where to look for each hyperparameter: powers of two, around a value in the data's units."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from widemargin.kernels import Kernel, Linear, Polynomial, Sigmoid
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.runtime.types import Matrix

_FURTHEST = 8  # powers beyond the coarse grid
_SCALES = ("C", "alpha", "gamma", "epsilon")


class Axis(NamedTuple):
    """The values of one hyperparameter, by their powers of two, or their places among choices.

    Attributes:
        usual: The best guess before any search.
        coarse: The first powers to try.
        allowed: All that may be tried.
        simpler: +1 if a larger value gives a smoother model, and -1 if a smaller one does.
        is_count: Whether the values are whole numbers.
    """

    name: str
    usual: int
    coarse: range
    allowed: range
    simpler: int = -1
    is_count: bool = False
    choices: Sequence[str] = ()

    def value(self, power: int) -> str | float:
        if self.choices:
            return self.choices[power]
        return 2**power if self.is_count else 2.0**power

    def nearest(self, power: int) -> int:
        return min(max(power, self.allowed[0]), self.allowed[-1])


def tunable(estimator: BaseEstimator, names: Sequence[str]) -> list[str]:
    """Those of the names that have an axis, and an effect on this estimator."""
    own = estimator.get_params(deep=False)
    with_axis = {*_SCALES, *(axis.name for axis in _plain_axes(0, 0))}
    useful = (own.keys() & with_axis) - ignored_by_kernel(own.get("kernel"))
    return [name for name in names if name in useful]


def ignored_by_kernel(kernel: object) -> set[str]:
    """Which of an estimator's kernel parameters have no effect with this kernel."""
    if kernel is None:
        return set()
    cls = BY_NAME.get(kernel) if isinstance(kernel, str) else None
    used = {field.name for field in dataclasses.fields(cls)} if cls else set()
    return {"gamma", "degree", "coef0"} - used


def axes_for(
    estimator: BaseEstimator, names: Sequence[str], X: Matrix, y: np.ndarray, threads: int
) -> list[Axis]:
    """X is a sample of the rows, as the estimator will see them."""
    most = max(0, min(8, _power(len(y)) - 2))  # rows in a leaf, or neighbours
    share = -_power(X.shape[1]) // 2 if not is_regressor(estimator) else -1  # near the square root
    scales = _scale_axes(estimator, names, X, y, threads) if set(names) & set(_SCALES) else ()
    return [axis for axis in (*scales, *_plain_axes(most, share)) if axis.name in names]


def _plain_axes(most: int, share: int) -> list[Axis]:
    """`most` is the power of the most rows in a leaf, and `share` that of a split's columns."""
    rows, densities = range(most + 1), ("gaussian", "mixture", "kde", "histogram")
    return [
        Axis("n_neighbors", 0, rows[:7], rows, simpler=1, is_count=True),
        Axis("max_leaf_nodes", 4, range(2, 5, 2), range(1, 9), is_count=True),
        Axis("max_features", share, range(share, share + 1), range(share - 2, 1)),
        Axis("min_samples_leaf", 0, rows[:3:2], rows, simpler=1, is_count=True),
        Axis("density", 0, range(4), range(4), choices=densities),
    ]


def _scale_axes(
    estimator: BaseEstimator, names: Sequence[str], X: Matrix, y: np.ndarray, threads: int
) -> list[Axis]:
    own = estimator.get_params(deep=False)
    if "hidden_layer_sizes" in own:
        return [Axis("alpha", -10, range(-10, 0, 4), range(-14, 3, 4), 1)]
    kernel: Kernel = Linear()
    if "kernel" in own:
        gamma = "scale" if "gamma" in names or estimator.gamma is None else estimator.gamma
        options = {"gamma": gamma, "degree": estimator.degree, "coef0": estimator.coef0}
        kernel = as_kernel(estimator.kernel, **options).resolved(X, np.ones(len(y)), threads)
    diagonal = X.diagonal() if own.get("kernel") == "precomputed" else kernel.diagonal(X)
    size = _power(float(np.abs(diagonal).mean()))
    spread = _power(float(y.std())) if is_regressor(estimator) else 0
    # A squared loss has no units of its own: scaling the targets scales the model alike.
    loss_units = 0 if "squared" in own.get("loss", "") else spread
    width = _power(vars(kernel).get("gamma", 1.0))
    return [
        _around("C", loss_units - size + 1, -4, 6),
        _around("alpha", size - 2, -8, 4)._replace(simpler=1),
        _around("gamma", width, -4, 0 if isinstance(kernel, Polynomial | Sigmoid) else 4),
        _around("epsilon", spread - 3, 0, 0)._replace(simpler=1),
    ]


def _around(name: str, usual: int, below: int, above: int) -> Axis:
    low, high = usual + below, usual + above
    return Axis(name, usual, range(low, high + 1, 2), range(low - _FURTHEST, high + _FURTHEST + 1))


def _power(value: float) -> int:
    return round(math.log2(value)) if 1e-250 < value < 1e250 else 0
