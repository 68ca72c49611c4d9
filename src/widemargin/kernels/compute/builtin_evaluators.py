"""Evaluators for a `Formula`: BLAS for wide dense inner products, the panel loop for the rest."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.compute import formulas, packed
from widemargin.kernels.compute.evaluator import (
    Columns,
    Evaluator,
    Points,
    PreparingEvaluator,
    Rounding,
    TileByTile,
)
from widemargin.kernels.compute.formulas import Formula
from widemargin.kernels.compute.layout import FlatRows, Layout
from widemargin.kernels.compute.loops import (
    LINK_BYTES,
    PANEL_FEATURES,
    link_loop,
    panel_bytes,
    panel_loop,
)
from widemargin.runtime.simd import aligned_empty
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix

_BLAS_ABOVE = 64  # features; below, a separate pass for the link costs more than BLAS saves
_FEWEST_TO_PACK = 32  # rows on each side
_STREAMED_BYTES = 400_000  # of rows that pass each panel, and so stay in the second-level cache
_WIDEN_WHOLE_UP_TO = 1 << 18  # values
_MOST_CANCELLATION = {4: 2e-5, 8: 1e-11}  # error of an expanded distance's value, by item size
_NO_FLOATS = np.empty(0)
_NO_SLOTS = np.empty(0, np.int64)


def evaluator_for(formula: Formula, X: Matrix, dtype: DTypeLike) -> Evaluator:
    dtype = np.dtype(dtype)
    # A square root magnifies the cancellation in an expanded distance, so dense rows avoid that.
    may_expand = formula.link not in (formulas.root, formulas.root_decay)
    centred = formula.is_distance and formula.geometry.shift_invariant
    layout = Layout.choose(X, centred, may_sparsify=may_expand, row_map=formula.row_map)
    on_blas = formula.geometry is formulas.EUCLIDEAN and may_expand and not layout.sparse
    kind: type[_FormulaEvaluator] = _PanelEvaluator
    if on_blas and layout.width > _BLAS_ABOVE:
        kind = _BlasEvaluator
    elif formula.geometry is formulas.CHI2 and _ReciprocalEvaluator.suits(X, layout, dtype):
        kind = _ReciprocalEvaluator
    evaluator = kind(formula, layout, dtype)
    if dtype == np.float64 and X.dtype != np.float64 and X.size > _WIDEN_WHOLE_UP_TO:
        return TileByTile(evaluator)
    return evaluator


class _FormulaEvaluator(PreparingEvaluator):
    expanded: bool
    repeatable = symmetric = True

    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        self.formula, self.layout, self.dtype = formula, layout, dtype
        cycles = 8 + layout.terms * formula.geometry.cycles * (1.5 if layout.sparse else 1)
        self.cost = cycles * dtype.itemsize / 100
        self.constants = formula.constants(dtype)

    def prepare(self, X: Matrix) -> FlatRows:
        return self.layout.rows(X, self.dtype, self.formula.geometry.own)

    def diagonal(self, points: Points) -> np.ndarray:
        own = points.store.own[points.index]
        sums = np.zeros_like(own) if self.formula.is_distance else own
        self._link(sums, np.zeros(1, self.dtype), own, expanded=False)
        return sums

    def rounding_by_point(self, points: Points) -> Rounding:
        formula, eps = self.formula, float(np.finfo(self.dtype).eps) / 2
        own = points.store.own[points.index].astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            size, slope = formula.size_and_slope(own)
            from_sum = 2 * eps * slope * own
            if formula.link is formulas.root_decay:
                from_sum = slope * np.sqrt(own) * (math.sqrt(2 * eps) if self.expanded else eps)
            elif formula.is_distance and formula.geometry is formulas.EUCLIDEAN:
                from_input = np.sqrt(eps * from_sum)  # all that a direct distance suffers from
                if not self.layout.sparse:
                    from_sum = np.minimum(from_sum, _MOST_CANCELLATION[self.dtype.itemsize])
                from_sum = np.maximum(from_sum, from_input) if self.expanded else from_input
            found = Rounding(size, eps * size + from_sum)
        return found.within_range(self.dtype, own.max(), abs(formula.scale))

    def _link(
        self, block: np.ndarray, a_own: np.ndarray, b_own: np.ndarray, expanded: bool
    ) -> None:
        spare = np.zeros(2 * LINK_BYTES // self.dtype.itemsize, self.dtype)
        loop = link_loop(self.formula.link, expanded)
        loop(block.reshape(-1), a_own, b_own, self.constants, spare)


class _BlasEvaluator(_FormulaEvaluator):
    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(formula, layout, dtype)
        self.expanded = formula.is_distance
        self.largest_tile = max(64, min(1024, (1 << 21) // layout.width))
        self.column_bytes = layout.width * dtype.itemsize

    def columns(self, points: Points) -> Columns:
        return _PackedColumns(self, points)

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        a_own, b_own = a.store.own[a.index], b.store.own[b.index]
        if self.would_cancel(min(a_own.max(initial=0), b_own.max(initial=0))):
            self.direct().block(a, b, out)
            return
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(self._matrix(a), self._matrix(b).T, out=out)
        if self.formula.link is not formulas.scaled or self.expanded or self.formula.scale != 1:
            self._link(out, a_own, b_own, self.expanded)

    def blocks(self, a: Points, b: Points, most: int) -> Iterator[tuple[slice, np.ndarray]]:
        """BLAS would pack `a` again for each part."""
        if min(len(a), len(b)) < _FEWEST_TO_PACK:
            yield from super().blocks(a, b, most)
            return
        most = min(most, max(96, _STREAMED_BYTES // self.column_bytes))
        columns, table = self.columns(a), np.empty((most, len(a)), self.dtype)
        for part in spans(len(b), most):
            starts = len(a) * np.arange(part.stop - part.start)
            columns.write(b[part], slice(0, len(a)), table.reshape(-1), starts)
            yield part, table[: len(starts)].T

    def would_cancel(self, own: np.ndarray | float) -> np.ndarray:
        """Whether rows this far out, and near each other, need their distance taken directly."""
        rounding = float(np.finfo(self.dtype).eps) * abs(self.formula.scale)
        error = rounding * np.asarray(own, np.float64)
        return self.expanded & (error > _MOST_CANCELLATION[self.dtype.itemsize])

    def direct(self) -> Evaluator:
        return _PanelEvaluator(self.formula, self.layout, self.dtype)

    def _matrix(self, points: Points) -> np.ndarray:
        matrix, index = points.store.values.reshape(-1, self.layout.width), points.index
        if len(index) and index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all():
            return matrix[index[0] : index[-1] + 1]
        return matrix.take(index, axis=0)


class _PackedColumns(Columns):
    evaluator: _BlasEvaluator

    def __init__(self, evaluator: _BlasEvaluator, points: Points) -> None:
        super().__init__(evaluator, points)
        size, width = packed.vector_bytes(), evaluator.layout.width
        self._lanes = lanes = size // evaluator.dtype.itemsize
        self._loop = packed.packed_loop(evaluator.formula.link, evaluator.expanded, size)
        self._own = np.zeros(-(-len(points) // lanes) * lanes, evaluator.dtype)
        self._own[: len(points)] = points.store.own[points.index]
        self._panels = aligned_empty(len(self._own) * width, evaluator.dtype)
        packed.pack(points.store.values, points.index, width, lanes, self._panels)
        self._has_far_points = evaluator.would_cancel(self._own.max())

    def write(self, rows: Points, part: slice, table: np.ndarray, starts: np.ndarray) -> None:
        evaluator, store = self.evaluator, rows.store
        if self._has_far_points:
            far = evaluator.would_cancel(store.own[rows.index])
            if far.any():
                Columns(evaluator.direct(), self.points).write(rows[far], part, table, starts[far])
            if far.all():
                return
            rows, starts = rows[~far], starts[~far]
        count = -(-len(rows) // packed.ROWS_ABREAST) * packed.ROWS_ABREAST
        self._loop(
            store.values, store.own, rows.index.take(np.arange(count), mode="clip"),
            self._panels, self._own, evaluator.layout.width, part.start, part.stop,
            evaluator.constants, np.empty(count * self._lanes, evaluator.dtype), table, starts,
        )  # fmt: skip


class _PanelEvaluator(_FormulaEvaluator):
    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(formula, layout, dtype)
        self.expanded = formula.is_distance and layout.sparse
        self.largest_tile = 4096 if layout.terms <= PANEL_FEATURES else 1024
        is_direct = formula.is_distance and not layout.sparse
        term = formula.geometry.distance if is_direct else formula.geometry.similarity
        self._loop = panel_loop(term, formula.link, layout.sparse, self.expanded)
        self._width = layout.width
        self._no_values = np.empty(0, dtype)

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        self._run(a, b, _NO_FLOATS, _NO_FLOATS, out.reshape(-1))

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        if coef.ndim > 1:
            super().add_product(a, b, coef, out)
        else:
            self._run(a, b, np.require(coef, np.float64, ["C", "W"]), out, self._no_values)

    def _run(
        self, a: Points, b: Points, coef: np.ndarray, sums: np.ndarray, block: np.ndarray
    ) -> None:
        lanes, width = panel_bytes() // self.dtype.itemsize, self._width
        if self.layout.sparse:
            vectors, slots = min(width, len(b.store.values)), np.zeros(width, np.int64)
        else:
            vectors, slots = PANEL_FEATURES + (len(a) if width > PANEL_FEATURES else 0), _NO_SLOTS
        work = aligned_empty((4 + vectors) * lanes, self.dtype)
        self._loop(
            tuple(a.store), a.index, tuple(b.store), b.index,
            width, self.constants, work, slots, coef, sums, block,
        )  # fmt: skip


class _ReciprocalEvaluator(_PanelEvaluator):
    """Chi-squared on dense rows, which waits for the divider unless terms share a division.

    Rows are kept as 1 / (2 x). Only float64 has the range for products of four of those.
    """

    _EMPTY_BIN = 1e-70

    @staticmethod
    def suits(X: Matrix, layout: Layout, dtype: np.dtype) -> bool:
        is_wide = not layout.sparse and layout.width > 32
        return is_wide and dtype == np.float64 and 1e-30 < float(X.max()) < 1e30

    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(formula, layout, dtype)
        self.expanded, self.cost = formula.is_distance, self.cost / 3
        self._loop = panel_loop(
            formulas.four_harmonic_means, formula.link, False, self.expanded, True
        )
        self._width = -(-layout.width // 4) * 4

    def prepare(self, X: Matrix) -> FlatRows:
        rows = super().prepare(X)
        values = np.full((len(rows.own), self._width), self._EMPTY_BIN)
        values[:, : self.layout.width] += rows.values.reshape(len(values), -1)
        values = np.divide(0.5, values, out=values).reshape(-1)
        values.flags.writeable = False
        return rows._replace(values=values)
