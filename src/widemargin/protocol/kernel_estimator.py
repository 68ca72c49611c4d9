"""What estimators with a `kernel` parameter share: its checks, and those of the input."""

from typing import Any, Self, TypeGuard

from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import Polynomial
from widemargin.protocol.abilities import is_frame, shape_of
from widemargin.protocol.estimator import MatrixEstimator
from widemargin.protocol.inputs import check_features
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike, KernelLike, Samples, Seed
from widemargin.runtime.errors import InputError


class KernelEstimator(MatrixEstimator):
    kernel: KernelLike
    device = _device_at_fit = "cpu"  # for the models that have no such parameter

    kernel_: Kernel = saved("kernel", "The kernel, with `gamma` worked out.")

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            kernel = as_kernel(self.kernel)
        except InputError:  # reported at fit
            return tags
        tags.input_tags.pairwise = isinstance(kernel, Precomputed)
        tags.input_tags.positive_only = kernel.needs_nonnegative
        return tags

    def _checked_kernel(self) -> Kernel:
        self._check_parameters()
        if isinstance(self.kernel, str):
            Polynomial(self.degree, self.gamma, self.coef0)  # checked even where they go unused
        return as_kernel(self.kernel, gamma=self.gamma, degree=self.degree, coef0=self.coef0)

    def _checked_samples(self, kernel: Kernel, X: ArrayLike, *, reset: bool) -> Samples:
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

    def _checked_objects(self, X: Any, reset: bool) -> Samples:
        """Lists and data frames stay as they are; arrays of numbers get the usual checks."""
        if not shape_of(X):
            X = list(X)
        elif is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif len(X.shape) == 2 and X.dtype.kind in "biuf":
            return check_features(self, X, reset=reset)
        if row_count(X) == 0:
            raise InputError("X has no samples.")
        return X

    def _not_on_gpu(self, kernel: Kernel) -> dict[str, bool]:
        """Options that need the CPU, and whether each is asked for."""
        return {}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(self.kernel_.is_resolved, "its kernel has no value for gamma")


class TakesLandmarks(KernelEstimator):
    """Can be fitted in the span of a few rows, and so on rows that are not in memory."""

    n_landmarks: int | None
    random_state: Seed


def wants_landmarks(model: object) -> TypeGuard[TakesLandmarks]:
    return isinstance(model, TakesLandmarks) and model.n_landmarks is not None
