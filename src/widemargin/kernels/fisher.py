"""The Fisher kernel of a Gaussian mixture (Jaakkola and Haussler, 1999).

k(x, z) = g(x)' F^-1 g(z), where g is the gradient of ln p, not of p, in the means and standard
deviations. With Perronnin and Dance's (2007) diagonal F, it is the inner product of the scores

    q_k r_k / sqrt(pi_k)    and    q_k (r_k^2 - 1) / sqrt(2 pi_k)

where q_k is the posterior of component k, and r_k = (x - mu_k) / sigma_k.
"""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin.kernels.compute.formulas import EUCLIDEAN, Formula
from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.standard import FormulaKernel
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import checkpoint, spans
from widemargin.runtime.types import Matrix, Sparse, issparse

_TILE_VALUES = 1 << 17
_NEGLIGIBLE = 1e-20  # posteriors below this are 0, so that scores are often sparse
_FARTHEST = 1e60  # standard deviations, so that no product of scores overflows


@dataclass(frozen=True, eq=False, repr=False)
class Fisher(FormulaKernel):
    """The Fisher kernel of a diagonal Gaussian mixture.

    Rows are alike if they would pull the mixture's parameters the same way. The kernel is the inner
    product of their `scores`. `from_mixture` makes one from a fitted mixture.

    Parameters
    ----------
    weights : array of shape (components,)
        The components' weights, which are positive. They are scaled to add up to 1.
    means : array of shape (components, features)
        The components' means.
    variances : array of shape (components, features)
        The components' variances, which are positive.
    means_only : bool, default=False
        Whether to leave out the gradient in the standard deviations.

    Examples
    --------
    >>> import widemargin as wm
    >>> k = wm.kernels.Fisher(weights=[1], means=[[0]], variances=[[1]])
    >>> k([[2]], [[1], [3]]).round(3)
    array([[ 2., 18.]])
    """

    weights: Any
    means: Any
    variances: Any
    means_only: bool = False

    def __post_init__(self) -> None:
        for name, values in self.get_params().items():
            if name != "means_only":
                object.__setattr__(self, name, _frozen(name, values))
        shapes = self.weights.shape, self.means.shape, self.variances.shape
        if self.means.ndim != 2 or shapes != (shapes[1][:1], shapes[1], shapes[1]):
            raise InputError(
                "Fisher needs weights of shape (components,), and means and variances of shape "
                f"(components, features); got {shapes[0]}, {shapes[1]} and {shapes[2]}."
            )
        if self.weights.min() <= 0 or self.variances.min() <= 0:
            raise InputError("Fisher needs weights and variances above 0.")
        if not isinstance(self.means_only, bool | np.bool_):
            raise InputError(f"means_only must be True or False; got {self.means_only!r}.")

    @classmethod
    def from_mixture(cls, mixture: object, means_only: bool = False) -> Self:
        """The Fisher kernel of a fitted mixture.

        Parameters
        ----------
        mixture : object
            A Gaussian mixture with diagonal or spherical covariances: scikit-learn's, or one of
            `BayesClassifier.mixtures_`.
        means_only : bool, default=False
            Whether to leave out the gradient in the standard deviations.

        Returns
        -------
        Fisher
            The kernel, with its own copy of the mixture's parameters.

        Examples
        --------
        >>> import widemargin as wm
        >>> from sklearn.mixture import GaussianMixture
        >>> X = [[0, 1], [1, 0], [8, 9], [9, 8]]
        >>> mixture = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
        >>> wm.kernels.Fisher.from_mixture(mixture)(X).shape
        (4, 4)
        """
        names = ("weights", "means", "covariances")
        parts = [getattr(mixture, f"{name}_", getattr(mixture, name, None)) for name in names]
        if any(part is None for part in parts):
            raise InputError(
                f"from_mixture needs a fitted Gaussian mixture; got {mixture!r:.200}, which has no "
                "weights, means and covariances. Call its fit first."
            )
        weights, means, variances = map(np.asarray, parts)
        if variances.ndim == 3 or getattr(mixture, "covariance_type", None) == "tied":
            raise InputError(
                "The Fisher kernel needs diagonal covariances. Fit the mixture with "
                "covariance='diagonal' (in scikit-learn, covariance_type='diag')."
            )
        if variances.ndim == 1:  # spherical
            variances = np.broadcast_to(variances[:, None], means.shape)
        return cls(weights, means, variances, means_only)

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, row_map=self._mapped)

    def check(self, X: Matrix) -> None:
        if X.shape[1] != self.means.shape[1]:
            raise InputError(
                f"This Fisher kernel's mixture has {self.means.shape[1]} features, but the data "
                f"has {X.shape[1]}."
            )

    def scores(self, X: ArrayLike | Sparse) -> np.ndarray:
        """The vectors whose inner products are the kernel.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, features)
            The rows.

        Returns
        -------
        ndarray of shape (n, 2 * components * features)
            The gradients in all the means, and then in the standard deviations. With `means_only`
            it is half as wide.

        Examples
        --------
        >>> import widemargin as wm
        >>> wm.kernels.Fisher([1], [[0]], [[1]]).scores([[2]]).round(3)
        array([[2.   , 2.121]])
        """
        return to_dense(self._mapped(self._operand(X)))

    def _mapped(self, X: Matrix) -> Matrix:
        parts = spans(X.shape[0], max(1, _TILE_VALUES // self.means.size))
        tiles = (self._tile_scores(to_dense(X[part])) for part in parts)
        if issparse(X):
            return sp.vstack([sp.csr_array(tile) for tile in tiles], format="csr")
        return np.vstack(list(tiles))

    def _tile_scores(self, X: np.ndarray) -> np.ndarray:
        checkpoint()
        weights, deviations = self.weights / self.weights.sum(), np.sqrt(self.variances)
        with np.errstate(over="ignore"):
            residuals = ((X[:, None] - self.means) / deviations).clip(-_FARTHEST, _FARTHEST)
        logs = np.log(weights) - np.log(deviations).sum(1) - np.vecdot(residuals, residuals) / 2
        posteriors = np.exp(logs - logs.max(axis=1, keepdims=True))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        posteriors[posteriors < _NEGLIGIBLE] = 0
        factors = (posteriors / np.sqrt(weights))[:, :, None]
        blocks = [factors * residuals]
        if not self.means_only:
            blocks.append((residuals**2 - 1) * (factors / np.sqrt(2)))
        return np.hstack(blocks).reshape(len(X), -1)

    def _digest(self) -> str:
        arrays = (self.weights, self.means, self.variances)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    def __repr__(self) -> str:
        """It differs between mixtures, since searches tell kernels apart by it."""
        count, width = self.means.shape
        option = ", means_only=True" if self.means_only else ""
        return f"Fisher(<{count} x {width} mixture {self._digest()}>{option})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fisher) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def _frozen(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"Fisher's {name} must be an array of numbers.") from error
    if array.size == 0 or not np.isfinite(array).all():
        raise InputError(f"Fisher's {name} must be finite, and not empty.")
    array.flags.writeable = False
    return array
