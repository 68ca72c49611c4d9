"""Kernel values looked up in a table, for searches that fit the same rows many times.

The table of a built-in kernel holds its distances or inner products. The link is applied on the way
out, so one table serves every gamma, degree and offset. Any other kernel has a table of its values.
"""

import dataclasses
from collections.abc import Hashable

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.compute import formulas, tiles
from widemargin.kernels.compute.builtin_evaluators import evaluator_for
from widemargin.kernels.compute.copying import gather, gather_runs
from widemargin.kernels.compute.evaluator import Distances, Evaluator, Points, Rounding, row_count
from widemargin.kernels.compute.formulas import Formula
from widemargin.kernels.compute.loops import LINK_BYTES, link_loop
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import FormulaKernel
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Data, Index, Matrix

_LOOKUP_COST = 1.0  # nanoseconds for one value
_RUN_COST = 0.5  # the same, with the link, for a value in a long run of columns
_MAKING_COST = 1.5  # the same, for making the table and for scattered columns
_MOST_ERROR = 1e-5  # relative to the largest value
_LONG_RUN = 32  # columns
_TILE_VALUES = 1 << 17


class Table:
    """All pairs of rows of X. Rows that are asked for together should be neighbours in `order`."""

    def __init__(self, kernel: Kernel, X: Data, order: np.ndarray, threads: int) -> None:
        self.X, self.order, self.places = X, order, np.argsort(order)
        evaluator = _source(kernel, X)
        self.values = np.empty((len(order), len(order)), evaluator.dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # `serves` tells of overflow
            tiles.fill_gram(evaluator, evaluator.points(X)[order], self.values, threads)

    @staticmethod
    def key(kernel: Kernel) -> Hashable:
        """Equal for kernels that can share a table."""
        return _split(kernel.formula)[0] if isinstance(kernel, FormulaKernel) else repr(kernel)

    @staticmethod
    def pays(kernel: Kernel, X: Data, budget: int, sweeps: int) -> bool:
        """Whether the table fits, and looking a value up is quicker than computing it.

        `sweeps` is the number of kernels that will read all of it in long runs.
        """
        if isinstance(kernel, Precomputed):
            return False
        source = _source(kernel, X)
        is_quicker = source.cost > _RUN_COST + _MAKING_COST / max(1, sweeps)
        return is_quicker and row_count(X) ** 2 * source.dtype.itemsize <= budget

    def serves(self, kernel: Kernel) -> bool:
        """False where the link would magnify the table's rounding, as a very narrow width does."""
        if self.values.dtype == np.float64:
            return True
        evaluator = kernel.bind(self.X, np.float32)
        size, error = evaluator.rounding(evaluator.points(self.X))
        return error < _MOST_ERROR * size

    def row_numbers(self) -> np.ndarray:
        """What stands for X under a `Tabulated` kernel."""
        return np.arange(len(self.order))[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class Tabulated(Kernel):
    """`kernel` on the table's rows, which are given by number.

    Values more precise than the table's are computed from the rows, so a check in float64 is true.
    """

    kernel: Kernel
    table: Table

    @property
    def definiteness(self) -> Definiteness:
        return self.kernel.definiteness

    def bind(self, X: Data, dtype: DTypeLike) -> Evaluator:
        direct = self.kernel.bind(self.table.X, dtype)
        if direct.dtype.itemsize > self.table.values.itemsize:
            return _ByNumber(direct, self.table.X)
        link = _split(self.kernel.formula)[1] if isinstance(self.kernel, FormulaKernel) else None
        return _Lookup(self.table, link, direct)


def _split(formula: Formula) -> tuple[Formula, Formula]:
    """The part that has no parameters, and the link that follows it."""
    sums = Formula(formula.geometry, formula.is_distance, row_map=formula.row_map)
    if formula.link is formulas.root_decay:
        link = dataclasses.replace(formula, link=formulas.decay)
        return dataclasses.replace(sums, link=formulas.root), link
    return sums, formula


def _source(kernel: Kernel, X: Data) -> Evaluator:
    if isinstance(kernel, FormulaKernel):
        return evaluator_for(_split(kernel.formula)[0], X, np.float32)
    evaluator = kernel.bind(X, np.float32)
    return evaluator if evaluator.concurrent else kernel.bind(X, np.float64)


def _numbers(X: Matrix, rows: Index) -> np.ndarray:
    return X[rows, 0].astype(np.intp)


def _run_ends(places: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(np.diff(places) != 1) + 1, len(places))


class _ByNumber(Evaluator):
    def __init__(self, direct: Evaluator, X: Data) -> None:
        self._direct, self._X = direct, X
        self.dtype, self.cost, self.largest_tile = direct.dtype, direct.cost, direct.largest_tile

    def points(self, X: Data, rows: Index = slice(None)) -> Points:
        return self._direct.points(self._X, _numbers(X, rows))

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        self._direct.block(a, b, out)

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        self._direct.add_product(a, b, coef, out)

    def rounding_by_point(self, points: Points) -> Rounding:
        return self._direct.rounding_by_point(points)


class _Lookup(Evaluator):
    cost = _LOOKUP_COST
    largest_tile = 4096

    def __init__(self, table: Table, link: Formula | None, direct: Evaluator) -> None:
        self._table, self._link, self._direct, self.dtype = table, link, direct, direct.dtype

    def points(self, X: Data, rows: Index = slice(None)) -> Points:
        return Points(None, self._table.places[_numbers(X, rows)])

    def distances(self, points: Points) -> Distances | None:
        table, link, places = self._table.values, self._link, np.ascontiguousarray(points.index)
        if link is None or not (link.is_distance and link.link is formulas.decay):
            return None
        return Distances(
            table.reshape(-1), len(table), places, _run_ends(places), float(link.scale)
        )

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        values, stride, link = self._table.values.reshape(-1), len(self._table.values), self._link
        rows, columns = np.ascontiguousarray(a.index), np.ascontiguousarray(b.index)
        ends = _run_ends(columns)
        unused = np.zeros(max(len(a), len(b)), self.dtype)
        unused.flags.writeable = False
        spare = np.zeros(2 * LINK_BYTES // self.dtype.itemsize, self.dtype)
        for part in spans(len(a), max(1, _TILE_VALUES // max(1, len(b)))):
            flat = out[part].reshape(-1)
            if _LONG_RUN * len(ends) <= len(b):
                gather_runs(values, stride, rows[part], columns, ends, flat)
            else:
                gather(values, stride, rows[part], columns, flat)
            if link is not None:
                constants = link.constants(self.dtype)
                link_loop(link.link, False)(flat, unused[part], unused[: len(b)], constants, spare)

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        # A solver asks for many rows against a few. By symmetry, those few are read along instead.
        coef = coef.astype(self.dtype, copy=False)
        for part in spans(len(b), max(16, _TILE_VALUES // max(1, len(a)))):
            out += self.new_block(b[part], a).T @ coef[part]

    def rounding_by_point(self, points: Points) -> Rounding:
        table = self._table
        if table.values.dtype == np.float64:  # of a user's function, which is dear to ask
            size = np.abs(table.values.diagonal()[points.index])
            size = np.maximum(size, np.median(np.abs(table.values[0])))
            return Rounding(size, size * np.finfo(self.dtype).eps).within_range(self.dtype)
        found = self._direct.rounding_by_point(self._direct.points(table.X))
        return Rounding(*(values[table.order[points.index]] for values in found))
