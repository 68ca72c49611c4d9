"""Kernels made of other kernels: sums, products, multiples and column subsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute.evaluator import Evaluator, Points, PreparingEvaluator, Rounding
from widemargin.kernels.external import Precomputed
from widemargin.kernels.operands import NegativeValueError, plain_number
from widemargin.runtime.errors import InputError

_SLICE = "slice"


class _Composite(Kernel):
    def __post_init__(self) -> None:
        for name in self._part_names():
            if not isinstance(part := getattr(self, name), Kernel) or part.takes_objects:
                raise InputError(f"{name} must be a kernel from widemargin.kernels; got {part!r}.")
            if isinstance(part, Precomputed):  # a model would lose track of its rows' columns
                raise InputError("A precomputed kernel cannot be part of another kernel.")

    def _part_names(self) -> tuple[str, ...]:
        return ("kernel",)

    def _parts(self) -> list[Kernel]:
        return [getattr(self, name) for name in self._part_names()]

    @property
    def definiteness(self) -> Definiteness:
        return min(part.definiteness for part in self._parts())

    @property
    def needs_nonnegative(self) -> bool:
        return any(part.needs_nonnegative for part in self._parts())

    def check(self, X: Any) -> None:
        for part in self._parts():
            part.check(X)

    def resolved(self, X: Any, weights: np.ndarray, threads: int) -> Kernel:
        parts = [part.resolved(X, weights, threads) for part in self._parts()]
        return self.with_params(**dict(zip(self._part_names(), parts, strict=True)))


@dataclass(frozen=True, repr=False)
class _Pair(_Composite):
    left: Kernel
    right: Kernel

    def _part_names(self) -> tuple[str, ...]:
        return ("left", "right")


class Sum(_Pair):
    """`left + right`"""

    def bind(self, X: Any, dtype: Any) -> Evaluator:
        return _Combination([part.bind(X, dtype) for part in self._parts()], np.add)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(_Pair):
    """`left * right`"""

    @property
    def definiteness(self) -> Definiteness:
        worst = super().definiteness
        return Definiteness.INDEFINITE if worst is Definiteness.CONDITIONAL else worst

    def bind(self, X: Any, dtype: Any) -> Evaluator:
        return _Combination([part.bind(X, dtype) for part in self._parts()], np.multiply)

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"


@dataclass(frozen=True, repr=False)
class Scaled(_Composite):
    """`factor * kernel`. A negative factor would not give a kernel, and is refused."""

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "factor", plain_number("A kernel's factor", self.factor, 0))

    def bind(self, X: Any, dtype: Any) -> Evaluator:
        return _Combination([self.kernel.bind(X, dtype)], np.add, factor=self.factor)

    def __repr__(self) -> str:
        return f"({self.factor:g} * {self.kernel!r})"


@dataclass(frozen=True, repr=False)
class OnColumns(_Composite):
    """`kernel.on(columns)`. `columns` is kept as positions, or as ("slice", start, stop, step)."""

    kernel: Kernel
    columns: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", _plain_columns(self.columns))

    def check(self, X: Any) -> None:
        positions = self._positions(X.shape[1])
        if self.needs_nonnegative or type(self.kernel).check is not Kernel.check:
            try:
                self.kernel.check(_select(X, positions))
            except NegativeValueError as error:
                raise error.at_column(int(positions[error.column])) from None

    def resolved(self, X: Any, weights: np.ndarray, threads: int) -> Kernel:
        if self.is_resolved:
            return self
        return super().resolved(_select(X, self._positions(X.shape[1])), weights, threads)

    def bind(self, X: Any, dtype: Any) -> Evaluator:
        positions = self._positions(X.shape[1])
        return _Combination([self.kernel.bind(_select(X, positions), dtype)], np.add, positions)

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


def _select(X: Any, positions: np.ndarray) -> Any:
    if (np.diff(positions) == 1).all():
        return X[:, positions[0] : positions[-1] + 1]
    return X[:, positions].sorted_indices() if sp.issparse(X) else X[:, positions]


class _Combination(PreparingEvaluator):
    """`factor` times the parts' values joined by `join`, on the given columns."""

    def __init__(
        self,
        parts: Sequence[Evaluator],
        join: np.ufunc,
        columns: np.ndarray | None = None,
        factor: float = 1.0,
    ) -> None:
        self._parts, self._join, self._columns, self._factor = parts, join, columns, factor
        self.dtype = parts[0].dtype
        self.cost = sum(part.cost for part in parts)
        self.largest_tile = min(part.largest_tile for part in parts)

    def prepare(self, X: Any) -> list[Any]:
        X = X if self._columns is None else _select(X, self._columns)
        return [part.points(X).store for part in self._parts]

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        (first, *first_points), *others = self._split(a, b)
        first.block(*first_points, out)
        with np.errstate(over="ignore", invalid="ignore"):
            for part, *points in others:
                self._join(out, part.new_block(*points), out=out)
            if self._factor != 1:
                out *= self._factor

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        if self._join is not np.add:
            super().add_product(a, b, coef, out)
            return
        for part, *points in self._split(a, b):
            part.add_product(*points, self._factor * coef, out)

    def diagonal(self, points: Points) -> np.ndarray:
        diagonals = [part.diagonal(own) for part, own in self._split(points)]
        return self._factor * self._join.reduce(diagonals)

    def rounding_by_point(self, points: Points) -> Rounding:
        (size, error), *others = (part.rounding_by_point(own) for part, own in self._split(points))
        with np.errstate(over="ignore", invalid="ignore"):
            for other in others:
                if self._join is np.add:
                    size, error = size + other.size, error + other.error
                else:
                    size, error = size * other.size, error * other.size + other.error * size
            return Rounding(self._factor * size, self._factor * error).within_range(self.dtype)

    def _split(self, *points: Points) -> list[Any]:
        """Each part, with its own view of the points."""
        return [
            (part, *(Points(p.store[place], p.index) for p in points))
            for place, part in enumerate(self._parts)
        ]
