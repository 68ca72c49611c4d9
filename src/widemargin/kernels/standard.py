"""The built-in kernels. Each is a `Formula`, which the compiled loops and BLAS evaluate."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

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
    smooth_decay,
    tanh,
)
from widemargin.kernels.compute.layout import far_centre, sample_rows, to_dense
from widemargin.kernels.operands import plain_number
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse


class FormulaKernel(Kernel):
    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    def bind(self, X: Matrix, dtype: DTypeLike) -> Evaluator:
        return evaluator_for(self.formula, X, dtype)


class _WithGamma(FormulaKernel):
    """`gamma` is a number, "auto" (one over the number of features) or "scale"."""

    gamma: float | str
    # The distance whose mean "scale" inverts, or None for scikit-learn's rule.
    _distance: ClassVar[Formula | None] = None

    def __post_init__(self) -> None:
        if not isinstance(self.gamma, str):
            object.__setattr__(self, "gamma", plain_number("gamma", self.gamma, at_least=0))
        elif self.gamma not in ("scale", "auto"):
            raise InputError(f"gamma must be a number, 'scale' or 'auto'; got {self.gamma!r}.")

    @property
    def _gamma(self) -> float:
        """It is a number by the time that values are computed."""
        return cast(float, self.gamma)

    @property
    def scales_by_variance(self) -> bool:
        """Whether gamma="scale" needs no more of the rows than their variance."""
        return self._distance is None

    def resolved(self, X: Matrix, weights: np.ndarray, threads: int) -> Kernel:
        if not isinstance(self.gamma, str):
            return self
        if self.gamma == "auto":
            return self.with_params(gamma=1 / X.shape[1])
        if self._distance is None:
            return self.with_params(gamma=widths.inverse_variance(X, weights, threads))
        gamma = widths.inverse_mean_distance(self._distance, X, weights, threads)
        return self.with_params(gamma=gamma)


class _OnHistograms(FormulaKernel):
    needs_nonnegative = True


def _unit_rows(X: Matrix) -> Matrix:
    """Lengths are taken in ways that neither overflow nor vanish."""
    if issparse(X):
        values, counts = X.data[: X.nnz], np.diff(X.indptr)
        lengths = np.hypot.reduceat(np.abs(values), X.indptr[:-1][counts > 0])
        values = values / np.repeat(np.where(lengths, lengths, 1), counts[counts > 0])
        return sp.csr_array((values, X.indices[: X.nnz], X.indptr), shape=X.shape)
    for order in (np.inf, 2):
        lengths = np.linalg.norm(X, order, axis=1, keepdims=True)
        X = X / np.where(lengths, lengths, 1)
    return X


def _on_the_circle(X: Matrix) -> np.ndarray:
    X = to_dense(X)
    return np.hstack([np.cos(X), np.sin(X)])


@dataclass(frozen=True)
class Linear(FormulaKernel):
    """The inner product, <x, z>.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Linear()([[1, 2]], [[1, 2], [3, 4]])
    array([[ 5., 11.]])
    """

    formula = Formula(EUCLIDEAN)


@dataclass(frozen=True, eq=False)
class CentredLinear(FormulaKernel):
    """<x - c, z - c>, which a model with a free intercept can fit in place of `Linear`."""

    origin: Matrix

    @staticmethod
    def centre(X: Matrix) -> Matrix | None:
        """A value for c, as a vector or one sparse row. None where the origin is near enough."""
        return far_centre(sample_rows(X)) if X.shape[1] <= 1 << 24 else None

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=self._shifted)

    def _shifted(self, X: Matrix) -> Matrix:
        if issparse(X):
            return X - sp.csr_array(self.origin.reshape(1, -1))[np.zeros(X.shape[0], np.intp)]
        return X - to_dense(self.origin)


@dataclass(frozen=True)
class Polynomial(_WithGamma):
    """The polynomial kernel, (gamma <x, z> + coef0) ^ degree.

    Parameters
    ----------
    degree : int, default=3
        The power, up to 1000.
    gamma : float, "scale" or "auto", default=1.0
        The factor on the inner product.
        "scale" is one over the number of features times the variance of the data, and "auto" is
        one over the number of features.
    coef0 : float, default=1.0
        The constant that is added to the scaled inner product.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Polynomial(degree=2)([[1, 2]], [[1, 2], [3, 4]])
    array([[ 36., 144.]])
    """

    degree: int = 3
    gamma: float | str = 1.0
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
        return Formula(EUCLIDEAN, False, power, self._gamma, self.coef0, self.degree)


@dataclass(frozen=True)
class Sigmoid(_WithGamma):
    """The sigmoid kernel, tanh(gamma <x, z> + coef0).

    It is indefinite, so a fit on it has no duality gap.

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
        The factor on the inner product.
        "scale" is one over the number of features times the variance of the data, and "auto" is
        one over the number of features.
    coef0 : float, default=0.0
        The constant that is added to the scaled inner product.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Sigmoid(gamma=0.1)([[1, 2]], [[1, 2], [3, 4]]).round(3)
    array([[0.462, 0.8  ]])
    """

    gamma: float | str = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "coef0", plain_number("coef0", self.coef0))

    definiteness = Definiteness.INDEFINITE

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, False, tanh, self._gamma, self.coef0)


@dataclass(frozen=True)
class RBF(_WithGamma):
    """The Gaussian kernel, exp(-gamma |x - z|^2).

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
        How fast the similarity falls with the distance. It is 1 / (2 sigma^2).
        "scale" is one over the number of features times the variance of the data, and "auto" is
        one over the number of features.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.RBF(gamma=0.1)([[1, 2]], [[1, 2], [3, 4]]).round(3)
    array([[1.   , 0.449]])
    """

    gamma: float | str = 1.0

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, True, decay, self._gamma)


@dataclass(frozen=True)
class Laplacian(_WithGamma):
    """The Laplacian kernel, exp(-gamma sum |x_f - z_f|).

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
        How fast the similarity falls with the distance.
        "scale" is one over the mean distance between two rows, and "auto" is one over the number
        of features.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Laplacian(gamma=0.5)([[1, 2]], [[1, 2], [3, 4]]).round(3)
    array([[1.   , 0.135]])
    """

    gamma: float | str = 1.0
    _distance = Formula(MANHATTAN, True)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=decay, scale=self._gamma)


@dataclass(frozen=True)
class Exponential(_WithGamma):
    """The exponential kernel, exp(-gamma |x - z|), with the Euclidean distance.

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
        How fast the similarity falls with the distance.
        "scale" is one over the mean distance between two rows, and "auto" is one over the number
        of features.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Exponential(gamma=0.2)([[0, 0]], [[0, 0], [3, 4]]).round(3)
    array([[1.   , 0.368]])
    """

    gamma: float | str = 1.0
    _distance = Formula(EUCLIDEAN, True, root)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=root_decay, scale=self._gamma)


@dataclass(frozen=True)
class Matern(FormulaKernel):
    """(1 + |x - z|) exp(-|x - z|), of smoothness 3/2. It is for rows that a metric has scaled."""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, True, smooth_decay)


@dataclass(frozen=True)
class Cosine(FormulaKernel):
    """The cosine of the angle between two rows, <x, z> / (|x| |z|).

    It is 0 for a row of zeros.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Cosine()([[1, 0]], [[5, 0], [3, 4]])
    array([[1. , 0.6]])
    """

    formula = Formula(EUCLIDEAN, row_map=_unit_rows)


@dataclass(frozen=True)
class Angular(FormulaKernel):
    """The kernel for angles in radians, sum cos(x_f - z_f).

    Sparse rows become dense.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Angular()([[0.0]], [[6.2832], [3.1416]]).round(3)
    array([[ 1., -1.]])
    """

    formula = Formula(EUCLIDEAN, row_map=_on_the_circle)


@dataclass(frozen=True)
class Hellinger(_OnHistograms):
    """The Hellinger kernel for histograms, sum sqrt(x_f z_f).

    The features must not be negative.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Hellinger()([[1, 4]], [[1, 4], [9, 0]])
    array([[5., 3.]])
    """

    formula = Formula(EUCLIDEAN, row_map=np.sqrt)


@dataclass(frozen=True)
class Intersection(_OnHistograms):
    """The histogram intersection kernel, sum min(x_f, z_f).

    The features must not be negative.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.Intersection()([[1, 4]], [[1, 4], [3, 2]])
    array([[5., 3.]])
    """

    formula = Formula(INTERSECTION)


@dataclass(frozen=True)
class AdditiveChi2(_OnHistograms):
    """The additive chi-squared kernel for histograms, sum 2 x_f z_f / (x_f + z_f).

    The features must not be negative. An empty bin adds nothing.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.AdditiveChi2()([[1, 3]], [[1, 3], [3, 0]])
    array([[4. , 1.5]])
    """

    formula = Formula(CHI2)


@dataclass(frozen=True)
class NegChi2(_OnHistograms):
    """Minus the chi-squared distance between histograms, -sum (x_f - z_f)^2 / (x_f + z_f).

    scikit-learn calls it `additive_chi2_kernel`. The features must not be negative. It is only
    conditionally positive definite, so it needs a model with a free intercept.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.NegChi2()([[1, 3]], [[3, 1], [3, 0]])
    array([[-2., -4.]])
    """

    definiteness = Definiteness.CONDITIONAL
    formula = Formula(CHI2, True, scale=-1.0)


@dataclass(frozen=True)
class ExpChi2(_WithGamma, _OnHistograms):
    """The exponential chi-squared kernel, exp(-gamma sum (x_f - z_f)^2 / (x_f + z_f)).

    scikit-learn calls it `chi2_kernel`. The features must not be negative.

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
        How fast the similarity falls with the distance.
        "scale" is one over the mean distance between two rows, and "auto" is one over the number
        of features.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.kernels.ExpChi2(gamma=0.5)([[1, 3]], [[1, 3], [3, 1]]).round(3)
    array([[1.   , 0.368]])
    """

    gamma: float | str = 1.0
    _distance = Formula(CHI2, True)

    @property
    def formula(self) -> Formula:
        return dataclasses.replace(self._distance, link=decay, scale=self._gamma)


# The names that estimators and the command line take. A model file holds any of these classes.
BY_NAME: dict[str, type[Kernel]] = {
    "linear": Linear,
    "poly": Polynomial,
    "rbf": RBF,
    "sigmoid": Sigmoid,
    "laplacian": Laplacian,
    "exponential": Exponential,
    "cosine": Cosine,
    "hellinger": Hellinger,
    "intersection": Intersection,
    "additive_chi2": AdditiveChi2,
    "neg_chi2": NegChi2,
    "exp_chi2": ExpChi2,
    "chi2": ExpChi2,
    "angular": Angular,
}
