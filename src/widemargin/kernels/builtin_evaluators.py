"""Evaluators for a `Formula`: BLAS for wide dense inner products, the panel loop for the rest."""

import math
from typing import Any

import numpy as np

from widemargin.kernels import formulas
from widemargin.kernels.evaluator import Evaluator, Points, PreparingEvaluator, Rounding, TileByTile
from widemargin.kernels.formulas import Formula
from widemargin.kernels.layout import Layout, Rows
from widemargin.kernels.loops import LINK_BYTES, PANEL_BYTES, PANEL_FEATURES, link_loop, panel_loop
from widemargin.runtime.simd import aligned_empty

_BLAS_ABOVE = 64  # features; below, a separate pass for the link costs more than BLAS saves
_WIDEN_WHOLE_UP_TO = 1 << 18  # values
_MOST_CANCELLATION = {4: 2e-5, 8: 1e-11}  # error of an expanded distance's value, by item size
_NO_FLOATS = np.empty(0)
_NO_SLOTS = np.empty(0, np.int64)


def evaluator_for(formula: Formula, X: Any, dtype: Any) -> Evaluator:
    dtype = np.dtype(dtype)
    # A square root magnifies the cancellation in an expanded distance, so dense rows avoid that.
    may_expand = formula.link not in (formulas.root, formulas.root_decay)
    centred = formula.is_distance and formula.geometry.shift_invariant
    layout = Layout.choose(X, centred, may_sparsify=may_expand, row_map=formula.row_map)
    on_blas = formula.geometry is formulas.EUCLIDEAN and may_expand and not layout.sparse
    kind = _BlasEvaluator if on_blas and layout.width > _BLAS_ABOVE else _PanelEvaluator
    evaluator = kind(formula, layout, dtype)
    if dtype == np.float64 and X.dtype != np.float64 and X.size > _WIDEN_WHOLE_UP_TO:
        return TileByTile(evaluator)
    return evaluator


class _FormulaEvaluator(PreparingEvaluator):
    expanded: bool

    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        self.formula, self.layout, self.dtype = formula, layout, dtype
        cycles = 8 + layout.terms * formula.geometry.cycles * (1.5 if layout.sparse else 1)
        self.cost = cycles * dtype.itemsize / 100
        tiny = np.finfo(dtype).tiny
        self._constants = (float(formula.scale), float(formula.offset), int(formula.degree), tiny)

    def prepare(self, X: Any) -> Rows:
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

    def _link(self, block: np.ndarray, a_own: Any, b_own: Any, expanded: bool) -> None:
        spare = np.zeros(2 * LINK_BYTES // self.dtype.itemsize, self.dtype)
        loop = link_loop(self.formula.link, expanded)
        loop(block.reshape(-1), a_own, b_own, self._constants, spare)


class _BlasEvaluator(_FormulaEvaluator):
    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(formula, layout, dtype)
        self.expanded = formula.is_distance
        self.largest_tile = max(64, min(1024, (1 << 21) // layout.width))

    def gathered(self, points: Points) -> Points:
        rows = points.store._replace(
            values=self._matrix(points).reshape(-1), own=points.store.own[points.index]
        )
        rows.values.flags.writeable = rows.own.flags.writeable = False
        return Points(rows, np.arange(len(points)))

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        a_own, b_own = a.store.own[a.index], b.store.own[b.index]
        if self.expanded and self._would_cancel(min(a_own.max(initial=0), b_own.max(initial=0))):
            _PanelEvaluator(self.formula, self.layout, self.dtype).block(a, b, out)
            return
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(self._matrix(a), self._matrix(b).T, out=out)
        if self.formula.link is not formulas.scaled or self.expanded or self.formula.scale != 1:
            self._link(out, a_own, b_own, self.expanded)

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        super().add_product(self.gathered(a), b, coef, out)

    def _would_cancel(self, own: float) -> bool:
        """Whether two rows this far out, and near each other, need their distance taken directly."""
        error = float(np.finfo(self.dtype).eps) * abs(self.formula.scale) * float(own)
        return error > _MOST_CANCELLATION[self.dtype.itemsize]

    def _matrix(self, points: Points) -> np.ndarray:
        matrix, index = points.store.values.reshape(-1, self.layout.width), points.index
        if len(index) and index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all():
            return matrix[index[0] : index[-1] + 1]
        return matrix.take(index, axis=0)


class _PanelEvaluator(_FormulaEvaluator):
    def __init__(self, formula: Formula, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(formula, layout, dtype)
        self.expanded = formula.is_distance and layout.sparse
        self.largest_tile = 4096 if layout.terms <= PANEL_FEATURES else 1024
        self._direct = formula.is_distance and not layout.sparse
        term = formula.geometry.distance if self._direct else formula.geometry.similarity
        self._loop = panel_loop(term, formula.link, layout.sparse, self.expanded, False)
        self._no_values = np.empty(0, dtype)

    def block(self, a: Points, b: Points, out: np.ndarray) -> None:
        self._run(a, b, _NO_FLOATS, _NO_FLOATS, out.reshape(-1))

    def add_product(self, a: Points, b: Points, coef: np.ndarray, out: np.ndarray) -> None:
        if coef.ndim > 1:
            super().add_product(a, b, coef, out)
        else:
            self._run(a, b, np.require(coef, np.float64, ["C", "W"]), out, self._no_values)

    def _run(self, a: Points, b: Points, coef: Any, sums: Any, block: Any) -> None:
        lanes, width = PANEL_BYTES // self.dtype.itemsize, self.layout.width
        if self.layout.sparse:
            vectors, slots = min(width, len(b.store.values)), np.zeros(width, np.int64)
        else:
            vectors, slots = PANEL_FEATURES + (len(a) if width > PANEL_FEATURES else 0), _NO_SLOTS
        work = aligned_empty((4 + vectors) * lanes, self.dtype)
        self._loop_for(a, b)(
            tuple(a.store), a.index, tuple(b.store), b.index,
            width, self._constants, work, slots, coef, sums, block,
        )  # fmt: skip

    def _loop_for(self, a: Points, b: Points) -> Any:
        paired = self.formula.geometry.two_distances
        if paired and self._direct and self.dtype == np.float64:
            largest = max(p.store.own[p.index].max(initial=0) for p in (a, b))
            if 1e-60 < largest < 1e60:
                return panel_loop(paired, self.formula.link, False, False, True)
        return self._loop
