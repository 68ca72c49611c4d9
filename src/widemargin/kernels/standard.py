"""The built-in kernels. Each is a `Formula`, which the compiled loops and BLAS evaluate."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels import widths
from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute.builtin_evaluators import evaluator_for
from widemargin.kernels.compute.evaluator import Evaluator
from widemargin.kernels.compute.formulas import (
    CHI2,
    EUCLIDEAN,
    INTERSECTION,
    MANHATTAN,
    Formula,
    decay,
    power,
    root,
    root_decay,
    tanh,
)
from widemargin.kernels.compute.layout import far_centre, sample_rows, to_dense
from widemargin.kernels.operands import plain_number
from widemargin.runtime.errors import InputError


class FormulaKernel(Kernel):
    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    def bind(self, X: Any, dtype: Any) -> Evaluator:
        return evaluator_for(self.formula, X, dtype)


class _WithGamma(FormulaKernel):
    """`gamma` is a number, "auto" (one over the number of features) or "scale"."""

    gamma: Any

    def __post_init__(self) -> None:
        if not isinstance(self.gamma, str):
            object.__setattr__(self, "gamma", plain_number("gamma", self.gamma, at_least=0))
        elif self.gamma not in ("scale", "auto"):
            raise InputError(f"gamma must be a number, 'scale' or 'auto'; got {self.gamma!r}.")

    @property
    def _distance(self) -> Formula | None:
        """The distance whose mean "scale" inverts, or None for scikit-learn's rule."""
        return None

    @property
    def scales_by_variance(self) -> bool:
        """Whether gamma="scale" needs no more of the rows than their variance."""
        return self._distance is None

    def resolved(self, X: Any, weights: np.ndarray, threads: int) -> Kernel:
        if not isinstance(self.gamma, str):
            return self
        if self.gamma == "auto":
            return self.with_params(gamma=1 / X.shape[1])
        if self._distance is None:
            return self.with_params(gamma=widths.inverse_variance(X, weights, threads))
        gamma = widths.inverse_mean_distance(self._distance, X, weights, threads)
        return self.with_params(gamma=gamma)


class _OnHistograms(FormulaKernel):
    @property
    def needs_nonnegative(self) -> bool:
        return True


@dataclass(frozen=True)
class Linear(FormulaKernel):
    """<x, z>"""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN)


@dataclass(frozen=True, eq=False)
class CentredLinear(FormulaKernel):
    """<x - c, z - c>, which a model with a free intercept can fit in place of `Linear`."""

    origin: Any

    @staticmethod
    def centre(X: Any) -> Any:
        """A value for c, as a vector or one sparse row. None where the origin is near enough."""
        return far_centre(sample_rows(X)) if X.shape[1] <= 1 << 24 else None

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=self._shifted)

    def _shifted(self, X: Any) -> Any:
        if sp.issparse(X):
            return X - sp.csr_array(self.origin.reshape(1, -1))[np.zeros(X.shape[0], np.intp)]
        return X - to_dense(self.origin)


@dataclass(frozen=True)
class Polynomial(_WithGamma):
    """(gamma <x, z> + coef0) ^ degree"""

    degree: int = 3
    gamma: Any = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        degree = plain_number("degree", self.degree, at_least=0)
        if not degree.is_integer() or degree > 1000:
            raise InputError(f"degree must be a whole number up to 1000; got {self.degree!r}.")
        object.__setattr__(self, "degree", int(degree))
        object.__setattr__(self, "coef0", plain_number("coef0", self.coef0))

    @property
    def definiteness(self) -> Definiteness:
        if self.coef0 >= 0 or self.degree == 0:
            return Definiteness.POSITIVE
        return Definiteness.CONDITIONAL if self.degree == 1 else Definiteness.INDEFINITE

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, False, power, self.gamma, self.coef0, self.degree)


@dataclass(frozen=True)
class Sigmoid(_WithGamma):
    """tanh(gamma <x, z> + coef0). It is indefinite, so a fit on it has no duality gap."""

    gamma: Any = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "coef0", plain_number("coef0", self.coef0))

    @property
    def definiteness(self) -> Definiteness:
        return Definiteness.INDEFINITE

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, False, tanh, self.gamma, self.coef0)


@dataclass(frozen=True)
class RBF(_WithGamma):
    """exp(-gamma |x - z|^2), the Gaussian kernel."""

    gamma: Any = 1.0

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, True, decay, self.gamma)


@dataclass(frozen=True)
class Laplacian(_WithGamma):
    """exp(-gamma sum |x_f - z_f|)"""

    gamma: Any = 1.0

    @property
    def _distance(self) -> Formula:
        return Formula(MANHATTAN, True)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=decay, scale=self.gamma)


@dataclass(frozen=True)
class Exponential(_WithGamma):
    """exp(-gamma |x - z|), with the Euclidean distance."""

    gamma: Any = 1.0

    @property
    def _distance(self) -> Formula:
        return Formula(EUCLIDEAN, True, root)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=root_decay, scale=self.gamma)


@dataclass(frozen=True)
class Cosine(FormulaKernel):
    """<x, z> / (|x| |z|), and 0 for a row of zeros."""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=_unit_rows)


@dataclass(frozen=True)
class Angular(FormulaKernel):
    """sum cos(x_f - z_f), for angles in radians."""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=_on_the_circle)


@dataclass(frozen=True)
class Hellinger(_OnHistograms):
    """sum sqrt(x_f z_f)"""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=np.sqrt)


@dataclass(frozen=True)
class Intersection(_OnHistograms):
    """sum min(x_f, z_f)"""

    @property
    def formula(self) -> Formula:
        return Formula(INTERSECTION)


@dataclass(frozen=True)
class AdditiveChi2(_OnHistograms):
    """sum 2 x_f z_f / (x_f + z_f), where an empty bin adds nothing."""

    @property
    def formula(self) -> Formula:
        return Formula(CHI2)


@dataclass(frozen=True)
class NegChi2(_OnHistograms):
    """-sum (x_f - z_f)^2 / (x_f + z_f), which scikit-learn calls `additive_chi2_kernel`.

    It is only conditionally positive definite, so it needs a free intercept.
    """

    @property
    def definiteness(self) -> Definiteness:
        return Definiteness.CONDITIONAL

    @property
    def formula(self) -> Formula:
        return Formula(CHI2, True, scale=-1.0)


@dataclass(frozen=True)
class ExpChi2(_WithGamma, _OnHistograms):
    """exp(-gamma sum (x_f - z_f)^2 / (x_f + z_f)), which scikit-learn calls `chi2_kernel`."""

    gamma: Any = 1.0

    @property
    def _distance(self) -> Formula:
        return Formula(CHI2, True)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=decay, scale=self.gamma)


def _unit_rows(X: Any) -> Any:
    """Lengths are taken in ways that neither overflow nor vanish."""
    if sp.issparse(X):
        values, counts = X.data[: X.nnz], np.diff(X.indptr)
        lengths = np.hypot.reduceat(np.abs(values), X.indptr[:-1][counts > 0])
        values = values / np.repeat(np.where(lengths, lengths, 1), counts[counts > 0])
        return sp.csr_array((values, X.indices[: X.nnz], X.indptr), shape=X.shape)
    for order in (np.inf, 2):
        lengths = np.linalg.norm(X, order, axis=1, keepdims=True)
        X = X / np.where(lengths, lengths, 1)
    return X


def _on_the_circle(X: Any) -> np.ndarray:
    X = to_dense(X)
    return np.hstack([np.cos(X), np.sin(X)])
