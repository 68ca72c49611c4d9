"""Principal components in a kernel's feature space."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.models.gram.base import GramModel, KernelSums
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_choice, check_flags, check_number, store_arguments
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.solvers.gram import eigen, ridge
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.solution import Solution

_NEGLIGIBLE = 1e-12  # of the largest eigenvalue, as in scikit-learn
_CLEARLY_NEGATIVE = 1e-5  # likewise


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GramModel):
    """Kernel principal component analysis, with scikit-learn's parameters and attributes.

    `transform` evaluates the centred kernel's leading eigenfunctions.

    Parameters
    ----------
    n_components : int, optional
        By default, all that have an eigenvalue above zero.
    kernel, gamma, degree, coef0, kernel_params
        As in `KernelRidge`.
    alpha : float, default=1.0
        The penalty of the kernel ridge regression behind `inverse_transform`.
    fit_inverse_transform : bool, default=False
    eigen_solver : {"auto", "dense", "arpack", "randomized"}, default="auto"
        "arpack" iterates, and needs no stored Gram matrix. "auto" takes it for up to one
        component in twenty rows. "randomized" is the same as "auto", and so is exact.
    tol, max_iter, random_state
        For the iterations. With no `random_state` their start is fixed.
    remove_zero_eig : bool, default=False
    iterated_power, copy_X
        Accepted from scikit-learn, and without effect. X is always copied.
    n_jobs, cache_size
        As in `KernelRidge`.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with `gamma` worked out.
    eigenvalues_, eigenvectors_, dual_coef_, X_transformed_fit_, X_fit_, gamma_, n_features_in_,
    feature_names_in_
        As in scikit-learn.
    """

    precision = "float64"
    eigenvalues_: np.ndarray
    eigenvectors_: np.ndarray

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        cache_size: float | None = None,
    ) -> None:
        store_arguments(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X."""
        self._check_parameters()
        with unchanged_on_failure(self):
            kernel, X = self._kernel_and_samples(X)
            ones = np.ones(row_count(X))
            kernel = kernel.resolved(X, ones, thread_count(self.n_jobs))
            if self.fit_inverse_transform:
                _check_invertible(kernel, X)
            gram = self._operator(kernel, X, ones, centred=True)
            self._find_components(gram)
            self._keep_rows(kernel, X)
            self._offsets = np.zeros(len(self.eigenvalues_))
            if len(self._offsets):
                self._offsets -= gram.means @ self._coef() + self._sums().at_origin(gram)
            del gram
            for stale in ("dual_coef_", "X_transformed_fit_"):
                self.__dict__.pop(stale, None)
            inverse = self._fit_inverse(X) if self.fit_inverse_transform else None
        if inverse is not None:
            warn_if_stopped(self, [inverse.stop], inverse.certificate)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the training rows' components, which takes no more kernel values."""
        self.fit(X)
        return _in_type_of(X, self.eigenvectors_ * np.sqrt(self.eigenvalues_))

    def transform(self, X: Any) -> np.ndarray:
        """The components of each row."""
        X = self._queries(X)
        if len(self.eigenvalues_) == 0:
            return _in_type_of(X, np.empty((row_count(X), 0)))
        return _in_type_of(X, self._sums()(X, thread_count(self.n_jobs)) + self._offsets)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Approximate rows with the given components, by kernel ridge regression."""
        check_is_fitted(self)
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        X = check_array(X)
        if X.shape[1] != len(self.eigenvalues_):
            raise InputError(f"X has {X.shape[1]} columns for {len(self.eigenvalues_)} components.")
        arguments = (self.kernel_, self.X_transformed_fit_, self.dual_coef_, np.float64)
        sums = self._helper("inverse", lambda: KernelSums(*arguments))
        return _in_type_of(X, sums(X, thread_count(self.n_jobs)))

    @property
    def X_fit_(self) -> Any:
        """The training rows. Empty for a precomputed kernel."""
        check_is_fitted(self)
        return np.empty((0, 0)) if isinstance(self.kernel_, Precomputed) else self._rows

    @property
    def gamma_(self) -> Any:
        check_is_fitted(self)
        unused = 1 / getattr(self, "n_features_in_", 1) if self.gamma is None else self.gamma
        return getattr(self.kernel_, "gamma", unused)

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        for name in ("n_components", "max_iter"):
            check_number(name, getattr(self, name), at_least=1, integer=True, optional=True)
        check_number("alpha", self.alpha, at_least=0)
        check_number("tol", self.tol, at_least=0)
        if self.iterated_power != "auto":
            check_number("iterated_power", self.iterated_power, at_least=0, integer=True)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        check_flags(self, "fit_inverse_transform", "remove_zero_eig", "copy_X")

    def _find_components(self, gram: GramOperator) -> None:
        count = min(gram.size, self.n_components or gram.size)
        iterates = self.eigen_solver != "dense" and eigen.suits_lanczos(gram.size, count)
        if iterates or (self.eigen_solver == "arpack" and count < gram.size):
            start = check_random_state(self.random_state or 0).uniform(-1, 1, gram.size)
            limits = (float(self.tol), self.max_iter)
            values, vectors = eigen.by_lanczos(gram, count, self._memory(), start, *limits)
        else:
            values, vectors = eigen.by_lapack(gram, count, self._memory(must_fit=True))
        values, vectors = values[::-1], vectors[:, ::-1]
        noise = 4 * gram.error(np.float64)
        if values[-1] < -max(_CLEARLY_NEGATIVE * values[0], noise):
            raise InputError(
                f"There are significant negative eigenvalues (down to {values[-1]:.3g}, beside "
                f"{values[0]:.3g}), so the kernel is not positive semi-definite. Ask for fewer "
                "components, or use another kernel."
            )
        values = np.where(values > max(_NEGLIGIBLE * values[0], noise), values, 0.0)
        if self.remove_zero_eig or self.n_components is None:
            values, vectors = values[values > 0], vectors[:, values > 0]
        largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))]
        self.eigenvalues_, self.eigenvectors_ = values, vectors * np.sign(largest)

    def _coef(self) -> np.ndarray:
        """Each column sums to zero, which centres a query's kernel values."""
        roots = np.sqrt(self.eigenvalues_)
        vectors = self.eigenvectors_ - self.eigenvectors_.mean(axis=0)
        return vectors / np.where(roots, roots, np.inf)

    def _sums(self) -> KernelSums:
        return self._helper(
            "sums", lambda: KernelSums(self.kernel_, self._rows, self._coef(), np.float64)
        )

    def _fit_inverse(self, X: np.ndarray) -> Solution:
        if len(self.eigenvalues_) == 0:
            raise InputError("The rows are all alike, so there are no components to invert.")
        components = self.eigenvectors_ * np.sqrt(self.eigenvalues_)
        self.kernel_.check(components)
        gram = self._operator(self.kernel_, components, np.ones(len(X)), centred=False)
        alphas, effort = np.full(X.shape[1], self.alpha), ridge.Effort(1e-6, "auto", self._memory())
        solution = ridge.solve(gram, np.asarray(X.T, np.float64), alphas, effort)
        self.X_transformed_fit_, self.dual_coef_ = components, solution.coef.T.copy()
        return solution

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "eigenvalues": self.eigenvalues_,
            "eigenvectors": self.eigenvectors_,
            "offsets": self._offsets,
            "inverse_coef": getattr(self, "dual_coef_", None),
        }

    def _import_state(self, state: SavedState) -> None:
        self.eigenvalues_ = state.array("eigenvalues", (None,))
        state.require((self.eigenvalues_ >= 0).all(), "an eigenvalue is negative")
        self.eigenvectors_ = state.array("eigenvectors", (None, len(self.eigenvalues_)))
        self._offsets = state.array("offsets", self.eigenvalues_.shape)
        self._import_rows(state, len(self.eigenvectors_))
        if state.value("inverse_coef", object) is not None:
            state.require(not isinstance(self.kernel_, Precomputed), "it cannot have an inverse")
            self.dual_coef_ = state.array("inverse_coef", self._rows.shape)
            self.X_transformed_fit_ = self.eigenvectors_ * np.sqrt(self.eigenvalues_)


def _check_invertible(kernel: Kernel, X: Any) -> None:
    """The inverse applies the kernel to the components, which may be negative."""
    if isinstance(kernel, Precomputed):
        raise InputError("Cannot fit_inverse_transform with a precomputed kernel.")
    if kernel.needs_nonnegative:
        raise InputError("Cannot fit_inverse_transform with a kernel on histograms.")
    if sp.issparse(X) or getattr(X, "ndim", 0) != 2:
        raise InputError("fit_inverse_transform needs X as a dense table of numbers.")


def _in_type_of(X: Any, result: np.ndarray) -> np.ndarray:
    types = list(X.dtypes) if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    return result.astype(np.float32) if all(str(t) == "float32" for t in types) else result
