"""Principal components in a kernel's feature space."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.models.gram import parameters as common
from widemargin.models.gram.base import GramModel, KernelSums
from widemargin.protocol import shared
from widemargin.protocol.abilities import feature_count, is_frame, shape_of
from widemargin.protocol.bases import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Samples
from widemargin.runtime.errors import InputError
from widemargin.solvers.gram import eigen, ridge
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.solution import Solution

_NEGLIGIBLE = 1e-12  # of the largest eigenvalue, as in scikit-learn
_CLEARLY_NEGATIVE = 1e-5  # likewise


@declared
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GramModel):
    """Kernel principal component analysis, with scikit-learn's parameters and attributes.

    `transform` evaluates the centred kernel's leading eigenfunctions.

    Notes
    -----
    The solver "arpack" iterates, and needs no stored Gram matrix. "auto" takes it for up to one
    component in twenty rows. "randomized" is the same as "auto", and so is exact.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.KernelPCA(2, kernel="rbf").fit(X, y)
    >>> model.transform(X).shape
    (150, 2)
    """

    n_components: Annotated[
        int | None, Bounds(at_least=1), "None keeps all that have an eigenvalue above zero."
    ] = None
    _: KW_ONLY
    alpha: Annotated[float, Bounds(at_least=0), "The penalty behind `inverse_transform`."] = 1.0
    fit_inverse_transform: Annotated[bool, "Also fit `inverse_transform`."] = False
    eigen_solver: Annotated[
        Literal["auto", "dense", "arpack", "randomized"], "How the eigenvectors are found."
    ] = "auto"
    tol: Annotated[float, Bounds(at_least=0), "Of the iterations. 0 is full precision."] = 0
    max_iter: Annotated[int | None, Bounds(at_least=1), "The most iterations."] = None
    iterated_power: Annotated[Literal["auto"] | int, Bounds(at_least=0), "Has no effect."] = "auto"
    remove_zero_eig: Annotated[bool, "Drop the components whose eigenvalue is zero."] = False
    random_state: common.RandomState = None
    copy_X: shared.CopyX = True
    cache_size: common.CacheSize = None

    precision = "float64"
    eigenvalues_: np.ndarray = saved("eigenvalues", "The largest first.", shape=("components",))
    eigenvectors_: np.ndarray = saved(
        "eigenvectors", "Of the centred Gram matrix, as columns.", shape=("rows", "components")
    )
    dual_coef_: np.ndarray = saved(
        "inverse_coef", "Of `inverse_transform`.", shape=("rows", "features"), if_unset="null"
    )
    X_transformed_fit_: np.ndarray = fitted("The training rows' components, for the inverse.")
    _offsets: np.ndarray = saved("offsets", shape=("components",))

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the components of X."""
        with self._checked_fit():
            kernel, rows = self._kernel_and_rows(X)
            X = rows.X
            ones = np.ones(row_count(X))
            kernel = kernel.resolved(X, ones, self._threads)
            if self.fit_inverse_transform:
                _check_invertible(kernel, X)
            gram = self._operator(kernel, X, ones, centred=True)
            self._find_components(gram)
            self._keep_rows(kernel, X)
            self._offsets = np.zeros(len(self.eigenvalues_))
            if len(self._offsets):
                self._offsets -= gram.means @ self._coef() + self._sums().at_origin(gram)
            del gram
            self._forget("dual_coef_", "X_transformed_fit_")
            inverse = self._fit_inverse(np.asarray(X)) if self.fit_inverse_transform else None
        if inverse is not None:
            warn_if_stopped(self, [inverse.stop], inverse.certificate)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return the training rows' components, which takes no more kernel values."""
        self.fit(X)
        return _in_type_of(X, self.eigenvectors_ * np.sqrt(self.eigenvalues_))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The components of each row."""
        X = self._queries(X)
        if len(self.eigenvalues_) == 0:
            return _in_type_of(X, np.empty((row_count(X), 0)))
        return _in_type_of(X, self._sums()(X, self._threads) + self._offsets)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Approximate rows with the given components, by kernel ridge regression."""
        check_is_fitted(self)
        if "dual_coef_" not in vars(self):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        X = np.asarray(check_array(X))
        if X.shape[1] != len(self.eigenvalues_):
            raise InputError(f"X has {X.shape[1]} columns for {len(self.eigenvalues_)} components.")
        arguments = (self.kernel_, self.X_transformed_fit_, self.dual_coef_, np.float64)
        sums = self._helper("inverse", lambda: KernelSums(*arguments))
        return _in_type_of(X, sums(X, self._threads))

    @property
    def X_fit_(self) -> Samples:
        """The training rows. Empty for a precomputed kernel."""
        check_is_fitted(self)
        return np.empty((0, 0)) if isinstance(self.kernel_, Precomputed) else self._rows

    @property
    def gamma_(self) -> float | str:
        """The kernel's `gamma`, worked out."""
        check_is_fitted(self)
        unused = 1 / (feature_count(self) or 1) if self.gamma is None else self.gamma
        return getattr(self.kernel_, "gamma", unused)

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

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

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require((self.eigenvalues_ >= 0).all(), "an eigenvalue is negative")
        if not state.lacks("inverse_coef"):
            state.require(not isinstance(self.kernel_, Precomputed), "it cannot have an inverse")
            self.X_transformed_fit_ = self.eigenvectors_ * np.sqrt(self.eigenvalues_)


def _check_invertible(kernel: Kernel, X: Samples) -> None:
    """The inverse applies the kernel to the components, which may be negative."""
    if isinstance(kernel, Precomputed):
        raise InputError("Cannot fit_inverse_transform with a precomputed kernel.")
    if kernel.needs_nonnegative:
        raise InputError("Cannot fit_inverse_transform with a kernel on histograms.")
    if sp.issparse(X) or len(shape_of(X)) != 2:
        raise InputError("fit_inverse_transform needs X as a dense table of numbers.")


def _in_type_of(X: Samples, result: np.ndarray) -> np.ndarray:
    types = list(X.dtypes) if is_frame(X) else [getattr(X, "dtype", None)]
    return result.astype(np.float32) if all(str(t) == "float32" for t in types) else result
