"""What estimators with a `kernel` parameter share: its checks, and those of the input."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import Polynomial
from widemargin.protocol.inputs import check_features
from widemargin.protocol.parameters import check_choice, check_resources
from widemargin.runtime.errors import InputError


class KernelEstimator(BaseEstimator):
    kernel: Any
    gamma: Any
    degree: Any
    coef0: Any
    precision: str
    device = _device_at_fit = "cpu"  # for the models that have no such parameter
    _shards: Any = None  # during a fit on rows that are not in memory

    def set_params(self, **params: Any) -> Self:
        """As scikit-learn's. Kernels are immutable, so `kernel__gamma` replaces the kernel."""
        nested = {name: params.pop(name) for name in list(params) if name.startswith("kernel__")}
        super().set_params(**params)
        if nested:
            if not isinstance(self.kernel, Kernel):
                raise InputError(
                    f"{next(iter(nested))} needs a kernel object, such as wm.kernels.RBF(), but "
                    f"kernel is {self.kernel!r}."
                )
            own_names = {name.removeprefix("kernel__"): value for name, value in nested.items()}
            self.kernel = self.kernel.with_params(**own_names)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        try:
            kernel = as_kernel(self.kernel)
        except InputError:  # reported at fit
            return tags
        tags.input_tags.pairwise = isinstance(kernel, Precomputed)
        tags.input_tags.positive_only = kernel.needs_nonnegative
        return tags

    def _checked_kernel(self) -> Kernel:
        check_choice("precision", self.precision, ("auto", "float32", "float64"))
        check_resources(self)
        if isinstance(self.kernel, str):
            Polynomial(self.degree, self.gamma, self.coef0)  # checked even where they go unused
        return as_kernel(self.kernel, gamma=self.gamma, degree=self.degree, coef0=self.coef0)

    def _checked_samples(self, kernel: Kernel, X: Any, *, reset: bool) -> Any:
        """A matrix in the kernel's domain or, for a function, the caller's own objects."""
        if kernel.takes_objects:
            return self._checked_objects(X, reset)
        X = check_features(self, X, reset=reset)
        if reset and isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            extra = X.shape[1] == X.shape[0] + 1
            raise InputError(
                f"A precomputed kernel must be a square matrix; got {X.shape[0]} x {X.shape[1]}."
                + extra * " If the first column holds LIBSVM's serial numbers (0:i), leave it out."
            )
        kernel.check(X)
        return X

    def _checked_objects(self, X: Any, reset: bool) -> Any:
        """Lists and data frames stay as they are; arrays of numbers get the usual checks."""
        if not hasattr(X, "shape"):
            X = list(X)
        elif not hasattr(X, "columns") and len(X.shape) == 2 and X.dtype.kind in "biuf":
            return check_features(self, X, reset=reset)
        elif hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        if row_count(X) == 0:
            raise InputError("X has no samples.")
        return X
