"""What a kernel is: an immutable value that computes blocks, and combines with other kernels."""

import dataclasses
import enum
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, Self

import numpy as np

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.evaluator import Evaluator
from widemargin.kernels.operands import as_matrix, check_nonnegative, has_few_digits
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import new_array

_FLOAT32_ERROR = 1e-5  # relative to the largest value; beyond this, blocks are computed in float64
_BY_BLOCKS = "Pass fewer rows at a time, or give the kernel itself to an estimator"


class Definiteness(enum.IntEnum):
    """What is known of a kernel's Gram matrices. A sum is as good as its worst part."""

    INDEFINITE = 0
    UNKNOWN = 1
    CONDITIONAL = 2  # positive semi-definite on vectors that sum to zero
    POSITIVE = 3


@dataclasses.dataclass(frozen=True)
class Kernel(ABC):
    """A similarity between rows.

    `k(A, B)` is the block of values and `k(A)` the Gram matrix. `k1 + k2`, `k1 * k2`, `2 * k` and
    `k.on(columns)` are kernels too. Every estimator with a `kernel` parameter takes one, and a
    search can vary its parameters, as in `kernel__gamma`.
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__

    @property
    def definiteness(self) -> Definiteness:
        return Definiteness.POSITIVE

    @property
    def needs_nonnegative(self) -> bool:
        return False

    @property
    def takes_objects(self) -> bool:
        """Whether the data may be a list of anything, rather than a matrix."""
        return False

    @property
    def is_resolved(self) -> bool:
        """Whether every `gamma` is a number."""
        return not any(isinstance(value, str) for value in self.get_params().values())

    @abstractmethod
    def bind(self, X: Any, dtype: Any) -> Evaluator:
        """An evaluator for blocks with X's rows on one side. X has passed `check`."""

    def check(self, X: Any) -> None:
        """Refuse rows outside the kernel's domain."""
        if self.needs_nonnegative:
            check_nonnegative(X, type(self).__name__)

    def resolved(self, X: Any, weights: np.ndarray, threads: int) -> "Kernel":
        """This kernel, with each `gamma` of "scale" or "auto" worked out from the data."""
        return self

    def __call__(self, A: Any, B: Any = None, *, n_jobs: int | None = None) -> np.ndarray:
        """The kernel between each row of A and each row of B (by default A).

        The result is float32 if both are, and float64 otherwise.
        """
        operands = [self._operand(X) for X in ([A] if B is None or B is A else [A, B])]
        if not self.takes_objects and operands[0].shape[1] != operands[-1].shape[1]:
            raise InputError(
                f"A has {operands[0].shape[1]} columns and B has {operands[-1].shape[1]}; "
                "a kernel compares rows of the same length."
            )
        threads = thread_count(n_jobs)
        wanted = np.float32 if all(map(has_few_digits, operands)) else np.float64
        for dtype in (wanted, np.float64):
            evaluator = self._bound_to(operands[-1], dtype, threads)
            points = [evaluator.points(X) for X in operands]
            roundings = map(evaluator.rounding, points)
            if dtype == np.float64 or all(r.error < _FLOAT32_ERROR * r.size for r in roundings):
                break
        out = new_array((len(points[0]), len(points[-1])), wanted, _BY_BLOCKS)
        if len(points) == 1:
            tiles.fill_gram(evaluator, points[0], out, threads)
        else:
            tiles.fill_block(evaluator, points[0], points[1], out, threads)
        return out

    def diagonal(self, A: Any) -> np.ndarray:
        """k(a, a) for each row of A, in float64."""
        A = self._operand(A)
        evaluator = self._bound_to(A, np.float64, thread_count(None))
        return evaluator.diagonal(evaluator.points(A))

    def _operand(self, X: Any) -> Any:
        X = as_matrix(X)
        self.check(X)
        return X

    def _bound_to(self, X: Any, dtype: Any, threads: int) -> Evaluator:
        count = X.shape[0]
        return self.resolved(X, np.ones(count), threads).bind(X, dtype)

    def on(self, columns: Any) -> "Kernel":
        """This kernel on some columns only: positions, a range, a slice or a mask."""
        from widemargin.kernels.composite import OnColumns

        return OnColumns(self, columns)

    def __add__(self, other: Any) -> "Kernel":
        from widemargin.kernels.composite import Sum

        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: Any) -> "Kernel":
        from widemargin.kernels.composite import Product, Scaled

        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Parameters by name. With `deep`, those of the parts too, as in `left__gamma`."""
        params = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, part in list(params.items()):
            if deep and isinstance(part, Kernel):
                params |= {f"{name}__{key}": value for key, value in part.get_params().items()}
        return params

    def with_params(self, **params: Any) -> Self:
        """A copy with some parameters changed, by the names that `get_params` gives."""
        own = self.get_params(deep=False)
        for name in sorted(params, key=lambda name: "__" in name):
            head, _, rest = name.partition("__")
            if head not in own or (rest and not isinstance(own[head], Kernel)):
                known = ", ".join(self.get_params()) or "none"
                raise InputError(f"{self!r} has no parameter {name!r}; it has {known}.")
            own[head] = own[head].with_params(**{rest: params[name]}) if rest else params[name]
        return type(self)(**own)

    def __sklearn_clone__(self) -> Self:
        return self
