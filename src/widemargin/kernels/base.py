"""What a kernel is: an immutable value that computes blocks, and combines with other kernels.

Sums, products, multiples and column subsets are here too, as the operators of `Kernel` make them.
"""

import dataclasses
import enum
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from widemargin.kernels.compute import tiles
from widemargin.kernels.compute.combination import Combination, select_columns
from widemargin.kernels.compute.evaluator import Evaluator
from widemargin.kernels.operands import (
    NegativeValueError,
    as_matrix,
    check_nonnegative,
    has_few_digits,
    plain_number,
)
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.memory import new_array
from widemargin.runtime.types import Data, Matrix, Sparse

_FLOAT32_ERROR = 1e-5  # relative to the largest value; beyond this, blocks are computed in float64
_SLICE = "slice"
_BY_BLOCKS = "Pass fewer rows at a time, or give the kernel itself to an estimator"


class Definiteness(enum.IntEnum):
    """What is known of a kernel's Gram matrices. A sum is as good as its worst part."""

    INDEFINITE = 0
    UNKNOWN = 1
    CONDITIONAL = 2  # positive semi-definite on vectors that sum to zero
    POSITIVE = 3


@dataclasses.dataclass(frozen=True)
class Kernel(ABC):
    """A similarity between rows, and the base class of all kernels.

    A kernel is immutable. `k(A, B)` is the block of its values and `k(A)` the Gram matrix.
    `k1 + k2`, `k1 * k2`, `2 * k` and `k.on(columns)` are kernels too. Every estimator with a
    `kernel` parameter takes one, and a search can vary its parameters, as in `kernel__gamma`.

    Attributes
    ----------
    definiteness : Definiteness
        What is known of its Gram matrices.
    needs_nonnegative : bool
        Whether it refuses negative features, as the histogram kernels do.
    takes_objects : bool
        Whether the data may be a list of anything, rather than a matrix.
    is_resolved : bool
        Whether every `gamma` is a number.

    Examples
    --------
    >>> import widemargin as wm
    >>> k = wm.kernels.Linear().on([0]) + 2 * wm.kernels.Intersection().on([1])
    >>> k([[1, 2], [3, 4]])
    array([[ 5.,  7.],
           [ 7., 17.]])
    >>> wm.SVC(kernel=k).fit([[0, 1], [1, 0]], ["a", "b"]).predict([[0, 2]]).tolist()
    ['a']
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__
    _takes_values = False  # whether X holds kernel values in place of features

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
    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        """An evaluator for blocks with X's rows on one side. X has passed `check`."""

    def check(self, X: Data) -> None:
        """Refuse rows outside the kernel's domain."""
        if self.needs_nonnegative:
            check_nonnegative(X, type(self).__name__)

    def resolved(self, X: Data, weights: np.ndarray, threads: int) -> "Kernel":
        """This kernel, with each `gamma` of "scale" or "auto" worked out from the data."""
        return self

    def __call__(
        self,
        A: ArrayLike | Sparse,
        B: ArrayLike | Sparse | None = None,
        *,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """The kernel between each row of A and each row of B.

        Parameters
        ----------
        A : array or sparse matrix of shape (n, features)
            The rows of the result.
        B : array or sparse matrix of shape (m, features), optional
            The columns of the result. By default it is A, which gives the Gram matrix.
        n_jobs : int, optional
            The number of threads. By default all cores are used.

        Returns
        -------
        ndarray of shape (n, m)
            It is float32 if both A and B are, and float64 otherwise.

        Examples
        --------
        >>> import widemargin as wm
        >>> wm.kernels.Linear()([[1, 2]], [[1, 0], [3, 4]])
        array([[ 1., 11.]])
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

    def diagonal(self, A: ArrayLike | Sparse) -> np.ndarray:
        """The kernel between each row and itself.

        Parameters
        ----------
        A : array or sparse matrix of shape (n, features)
            The rows.

        Returns
        -------
        ndarray of shape (n,)
            The diagonal of the Gram matrix, in float64.

        Examples
        --------
        >>> import widemargin as wm
        >>> wm.kernels.Linear().diagonal([[1, 2], [3, 4]])
        array([ 5., 25.])
        """
        rows = self._operand(A)
        evaluator = self._bound_to(rows, np.float64, thread_count(None))
        return evaluator.diagonal(evaluator.points(rows))

    def _operand(self, X: ArrayLike | Sparse) -> Matrix:
        self.check(rows := as_matrix(X))
        return rows

    def _bound_to(self, X: Matrix, dtype: DTypeLike, threads: int) -> Evaluator:
        count = X.shape[0]
        return self.resolved(X, np.ones(count), threads).bind(X, dtype)

    def on(self, columns: ArrayLike | slice) -> "Kernel":
        """This kernel on some columns only.

        Parameters
        ----------
        columns : int, sequence of int, slice or boolean mask
            The columns that it compares.

        Returns
        -------
        Kernel
            It takes whole rows, and ignores the other columns.

        Examples
        --------
        >>> import widemargin as wm
        >>> wm.kernels.Linear().on(slice(1, None))([[100, 1, 2]])
        array([[5.]])
        """
        return OnColumns(self, columns)

    def __add__(self, other: object) -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: object) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: object) -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by the names that a search can vary.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of a combined kernel's parts, as in `left__gamma`.

        Returns
        -------
        dict
            The value of each parameter.

        Examples
        --------
        >>> import widemargin as wm
        >>> (2 * wm.kernels.RBF(0.5)).get_params()
        {'kernel': RBF(gamma=0.5), 'factor': 2.0, 'kernel__gamma': 0.5}
        """
        params = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, part in list(params.items()):
            if deep and isinstance(part, Kernel):
                params |= {f"{name}__{key}": value for key, value in part.get_params().items()}
        return params

    def with_params(self, **params: object) -> Self:
        """A copy with some parameters changed.

        Parameters
        ----------
        **params
            The new values, by the names that `get_params` gives.

        Returns
        -------
        Kernel
            The changed copy.

        Examples
        --------
        >>> import widemargin as wm
        >>> (2 * wm.kernels.RBF(0.5)).with_params(kernel__gamma=3)
        (2 * RBF(gamma=3.0))
        """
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


class Composite(Kernel):
    @property
    @abstractmethod
    def parts(self) -> dict[str, Kernel]:
        """By the names of their parameters."""

    def __post_init__(self) -> None:
        for name, part in self.parts.items():
            if not isinstance(part, Kernel) or part.takes_objects:
                raise InputError(f"{name} must be a kernel from widemargin.kernels; got {part!r}.")
            if part._takes_values:  # a model would lose track of its rows' columns
                raise InputError("A precomputed kernel cannot be part of another kernel.")

    @property
    def definiteness(self) -> Definiteness:
        return min(part.definiteness for part in self.parts.values())

    @property
    def needs_nonnegative(self) -> bool:
        return any(part.needs_nonnegative for part in self.parts.values())

    def check(self, X: Matrix) -> None:
        for part in self.parts.values():
            part.check(X)

    def resolved(self, X: Matrix, weights: np.ndarray, threads: int) -> Kernel:
        parts = {name: part.resolved(X, weights, threads) for name, part in self.parts.items()}
        return self.with_params(**parts)


@dataclasses.dataclass(frozen=True, repr=False)
class _Pair(Composite):
    left: Kernel
    right: Kernel

    @property
    def parts(self) -> dict[str, Kernel]:
        return {"left": self.left, "right": self.right}


@dataclasses.dataclass(frozen=True, repr=False)
class _Wrapper(Composite):
    kernel: Kernel

    @property
    def parts(self) -> dict[str, Kernel]:
        return {"kernel": self.kernel}


class Sum(_Pair):
    """`left + right`"""

    def bind(self, X: Matrix, dtype: DTypeLike) -> Evaluator:
        return Combination([part.bind(X, dtype) for part in self.parts.values()], np.add)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(_Pair):
    """`left * right`"""

    @property
    def definiteness(self) -> Definiteness:
        worst = super().definiteness
        return Definiteness.INDEFINITE if worst is Definiteness.CONDITIONAL else worst

    def bind(self, X: Matrix, dtype: DTypeLike) -> Evaluator:
        return Combination([part.bind(X, dtype) for part in self.parts.values()], np.multiply)

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"


@dataclasses.dataclass(frozen=True, repr=False)
class Scaled(_Wrapper):
    """`factor * kernel`. A negative factor would not give a kernel, and is refused."""

    factor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "factor", plain_number("A kernel's factor", self.factor, 0))

    def bind(self, X: Matrix, dtype: DTypeLike) -> Evaluator:
        return Combination([self.kernel.bind(X, dtype)], np.add, factor=self.factor)

    def __repr__(self) -> str:
        return f"({self.factor:g} * {self.kernel!r})"


@dataclasses.dataclass(frozen=True, repr=False)
class OnColumns(_Wrapper):
    """`kernel.on(columns)`. `columns` is kept as positions, or as ("slice", start, stop, step)."""

    columns: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", _plain_columns(self.columns))

    def check(self, X: Matrix) -> None:
        positions = self._positions(X.shape[1])
        if self.needs_nonnegative or type(self.kernel).check is not Kernel.check:
            try:
                self.kernel.check(select_columns(X, positions))
            except NegativeValueError as error:
                raise error.at_column(int(positions[error.column])) from None

    def resolved(self, X: Matrix, weights: np.ndarray, threads: int) -> Kernel:
        if self.is_resolved:
            return self
        return super().resolved(select_columns(X, self._positions(X.shape[1])), weights, threads)

    def bind(self, X: Matrix, dtype: DTypeLike) -> Evaluator:
        positions = self._positions(X.shape[1])
        return Combination(
            [self.kernel.bind(select_columns(X, positions), dtype)], np.add, positions
        )

    def _positions(self, width: int) -> np.ndarray:
        if self.columns[0] == _SLICE:
            positions = np.array(range(width)[slice(*self.columns[1:])], dtype=np.intp)
        else:
            positions = np.array(self.columns, dtype=np.intp)
        if len(positions) == 0 or positions.max() >= width or positions.min() < -width:
            raise InputError(f"{self!r} asks for columns that data with {width} does not have.")
        return positions % width

    def __repr__(self) -> str:
        shown = slice(*self.columns[1:]) if self.columns[0] == _SLICE else list(self.columns)
        return f"{self.kernel!r}.on({shown})"


def _plain_columns(columns: Any) -> tuple[Any, ...]:
    if isinstance(columns, list | tuple) and len(columns) == 4 and columns[0] == _SLICE:
        columns = slice(*columns[1:])
    if isinstance(columns, slice):
        ends = (columns.start, columns.stop, columns.step)
        if columns.step != 0 and all(end is None or isinstance(end, Integral) for end in ends):
            return (_SLICE, *(None if end is None else int(end) for end in ends))
    positions = np.atleast_1d(np.asarray(columns))
    if positions.dtype == bool:
        positions = np.flatnonzero(positions)
    if positions.ndim != 1 or positions.size == 0 or positions.dtype.kind not in "iu":
        raise InputError(
            f"Columns must be one or more positions, a range, a slice or a mask; got {columns!r}."
        )
    return tuple(positions.tolist())
