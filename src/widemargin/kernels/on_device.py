"""Kernel values on a GPU, for the kernels that are a function of one matrix product.

A distance comes from the same product. A row x is kept as (x, 1, |x|^2), and the few rows on the
other side become (-2 z, |z|^2, 1), which saves two passes over each tile.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute import formulas
from widemargin.kernels.compute.evaluator import Rounding
from widemargin.kernels.compute.layout import far_centre, sample_rows, to_dense
from widemargin.kernels.expansion import Expansion, Finish, add_group_sums
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.standard import FormulaKernel
from widemargin.runtime.devices import Device
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import checkpoint, parallel_map, spans
from widemargin.runtime.types import Matrix

_UPLOAD_VALUES = 1 << 22  # in one transfer
_LARGEST_TILE = 1 << 29  # bytes
_DATA_SHARE = 0.6  # of the free memory, at most
_AUDIT_SHARE = 0.1  # of the free memory; if the rows take more in float64, the host audits
_BUDGET_SHARE = 0.5  # of what the data leaves free, by default
_QUERIES = 1 << 13  # in one tile
_MOST_SUMS = 1 << 22  # held for one tile of queries
_FLOAT32_ERROR = 2e-5  # relative to the largest value; beyond this, predictions are in float64
# Those of inner products, and those of distances.
_LINKS = (formulas.scaled, formulas.power, formulas.tanh), (formulas.decay, formulas.root_decay)


def check_device_kernel(kernel: Kernel) -> formulas.Formula:
    """Its formula, if a GPU can compute that."""
    formula = kernel.formula if isinstance(kernel, FormulaKernel) else None
    if not (
        formula
        and formula.geometry is formulas.EUCLIDEAN
        and formula.link in _LINKS[formula.is_distance]
    ):
        raise InputError(
            f"The {type(kernel).__name__} kernel does not run on a GPU. Those that do are linear, "
            "poly, rbf, sigmoid, exponential, cosine, angular and hellinger. Use device='cpu'."
        )
    return formula


class DeviceKernel:
    """A kernel bound to data, a precision and a device. Its rows and blocks are the device's."""

    def __init__(self, device: Device, kernel: Kernel, X: Matrix, dtype: DTypeLike) -> None:
        self.device = device
        self.dtype: np.dtype = np.dtype(dtype)
        self._formula = formula = check_device_kernel(kernel)
        self._require_room(X.shape)
        sample = to_dense(sample_rows(X)[:256]).astype(np.float64)
        sample = sample if formula.row_map is None else formula.row_map(sample)
        width, self._centre = sample.shape[1], far_centre(sample) if formula.is_distance else None
        self.width = width + 2 * formula.is_distance
        self._zero = device.zeros((), dtype)
        if self._centre is not None and device.has_float64:
            self._centre = device.upload(self._centre)
        if formula.is_distance:
            factor = formula.scale if formula.link is formulas.decay else 1.0
            factors = np.append(np.full(width, 2 * factor), [-factor, -factor])
            self._swap = device.upload(np.append(np.arange(width), [width + 1, width]))
            with np.errstate(over="ignore"):
                self._factors = device.upload(factors.astype(dtype))

    def rows(self, X: Matrix, threads: int) -> tuple[Any, Any]:
        """X on the device, and each row's |x|^2 there."""
        device, count = self.device, X.shape[0]
        rows, own = (device.empty(shape, self.dtype) for shape in ((count, self.width), (count,)))

        def send(part: slice) -> None:
            with device.working(), np.errstate(over="ignore", invalid="ignore"):
                tile = self._tile(to_dense(X[part]))
                rows[part, : tile.shape[1]] = tile
                own[part] = device.xp.sum(tile * tile, axis=1)

        parallel_map(send, spans(count, max(1, _UPLOAD_VALUES // self.width)), threads)
        if self._formula.is_distance:
            rows[:, -2], rows[:, -1] = 1.0, own
        return rows, own

    def block(self, few: Any, many: Any) -> Any:
        xp, formula = self.device.xp, self._formula
        if not formula.is_distance:
            return self._link((few * formula.scale) @ many.T)
        few = self.device.take(few, self._swap, axis=1) * self._factors
        values = xp.minimum(few @ many.T, self._zero)
        if formula.link is formulas.root_decay:
            values = xp.sqrt(-values)
            values *= -formula.scale
        return xp.exp(values)

    def diagonal(self, own: Any) -> Any:
        """k(x, x), from |x|^2."""
        if self._formula.is_distance:
            return self.device.xp.ones_like(own)
        return self._link(own * self._formula.scale)

    def tile_rows(self, columns: int, budget: float) -> int:
        """How many rows a tile may have. With its temporaries it takes a quarter of the budget."""
        return max(1, int(min(budget / 16, _LARGEST_TILE)) // (columns * self.dtype.itemsize))

    def rounding(self, own: Any) -> Rounding:
        """Each row's, on the host."""
        own = self.device.download(own).astype(np.float64)
        formula, eps = self._formula, float(np.finfo(self.dtype).eps) / 2
        with np.errstate(over="ignore", invalid="ignore"):
            size, slope = formula.size_and_slope(own)
            in_sum = 2 * eps * own
            in_sum = np.sqrt(in_sum) if formula.link is formulas.root_decay else in_sum
            found = Rounding(size, eps * size + slope * in_sum)
        return found.within_range(self.dtype, own.max(), abs(formula.scale))

    def _tile(self, tile: np.ndarray) -> Any:
        """Narrow rows cross as they are. They are centred in float64, and only then rounded."""
        device, centre = self.device, self._centre
        if self._formula.row_map is not None:
            tile = self._formula.row_map(tile.astype(np.float64))
        if centre is not None and not device.has_float64:
            tile, centre = tile - centre, None
        if tile.dtype not in (np.uint8, np.float32):
            tile = tile.astype(self.dtype if centre is None else np.float64, copy=False)
        values = device.upload(tile)
        if centre is not None:
            values = device.cast(values, np.float64) - centre
        return device.cast(values, self.dtype)

    def _link(self, values: Any) -> Any:
        """Of scaled inner products, which are used up."""
        formula = self._formula
        if formula.link is formulas.scaled:
            return values
        values += formula.offset
        is_tanh = formula.link is formulas.tanh
        return self.device.xp.tanh(values) if is_tanh else values**formula.degree

    def _require_room(self, shape: tuple[int, int]) -> None:
        needed, free = math.prod(shape) * self.dtype.itemsize, self.device.free_memory()
        if needed > _DATA_SHARE * free:
            raise InputError(
                f"As dense {self.dtype.name}, {shape[0]:,} rows of {shape[1]:,} features take "
                f"{needed / 2**20:,.0f} MB, which is over {_DATA_SHARE:.0%} of the "
                f"{free / 2**20:,.0f} MB that the GPU has free. Use fewer, or device='cpu'."
            )


@dataclasses.dataclass(frozen=True)
class Resident:
    """A training set on the device."""

    kernel: DeviceKernel
    rows: Any
    own: Any
    root_errors: np.ndarray
    rounding: Rounding

    def subset(self, positions: np.ndarray) -> Any:
        """These rows side by side, which is a copy unless they are all."""
        count = self.rows.shape[0]
        if len(positions) == count and np.array_equal(positions, np.arange(count)):
            return self.rows
        return self.kernel.device.take(self.rows, self.kernel.device.upload(positions))


class DeviceMatrix(KernelMatrix):
    """Uploads its rows once per precision. What it inherits is on the host."""

    def __init__(self, kernel: Kernel, X: Matrix, device: Device, threads: int) -> None:
        super().__init__(kernel, X)
        self.device, self._threads = device, threads
        self._residents: dict[np.dtype, Resident] = {}
        is_small = 8 * math.prod(X.shape) <= _AUDIT_SHARE * device.free_memory()
        self._audits_here = device.has_float64 and is_small

    def resident(self, dtype: DTypeLike) -> Resident:
        with self._lock, self.device.working():
            if (dtype := np.dtype(dtype)) not in self._residents:
                kernel = DeviceKernel(self.device, self.kernel, self.X, dtype)
                rows, own = kernel.rows(self.X, self._threads)
                rounding = kernel.rounding(own)
                errors = np.sqrt(rounding.error)
                self._residents[dtype] = Resident(kernel, rows, own, errors, rounding.largest())
            return self._residents[dtype]

    def rounding(self, dtype: DTypeLike) -> Rounding:
        is_here = self.device.supports(dtype)
        return self.resident(dtype).rounding if is_here else super().rounding(dtype)

    def root_errors(self, dtype: DTypeLike) -> np.ndarray:
        is_here = self.device.supports(dtype)
        return self.resident(dtype).root_errors if is_here else super().root_errors(dtype)

    def exact_product(
        self, rows: np.ndarray, columns: np.ndarray, coef: np.ndarray, threads: int
    ) -> np.ndarray:
        if not self._audits_here:
            return super().exact_product(rows, columns, coef, threads)
        device, resident = self.device, self.resident(np.float64)
        with device.working():
            few = resident.subset(rows)
            total = device.zeros((len(rows),), np.float64)
            for part in spans(len(columns), max(1, _UPLOAD_VALUES // max(few.shape))):
                block = resident.kernel.block(few, resident.subset(columns[part]))
                total += block @ device.upload(coef[part])
            return device.download(total)

    def budget(self, megabytes: float | None) -> int:
        """Bytes for kernel values, with room left for the data in both precisions."""
        free = self.device.free_memory()
        free = max(free - 12 * math.prod(self.X.shape), free // 8)
        return int(_BUDGET_SHARE * free if megabytes is None else min(megabytes * 2**20, free))


class DeviceExpansion:
    """`Expansion` with the vectors on a device. Only the queries and their sums cross."""

    def __init__(
        self,
        device: Device,
        kernel: Kernel,
        vectors: Matrix,
        coef: np.ndarray,
        group_sizes: Sequence[int],
        dtype: DTypeLike,
    ) -> None:
        self._device, self._arguments = device, (kernel, vectors, coef, group_sizes)
        self._ends, self._columns = np.cumsum([0, *group_sizes]).tolist(), coef.shape[1]
        self._kernel: DeviceKernel | None = None
        self._on_host: Expansion | None = None
        types = dict.fromkeys([np.dtype(dtype), np.dtype(np.float64)]) if len(coef) else {}
        with device.working():
            for each in filter(device.supports, types):
                bound = DeviceKernel(device, kernel, vectors, each)
                rows, own = bound.rows(vectors, 1)
                size, error = bound.rounding(own).largest()
                if error <= _FLOAT32_ERROR * size:
                    self._kernel, self._vectors = bound, rows
                    self._coef = device.upload(coef.astype(each))
                    self._budget = _BUDGET_SHARE * device.free_memory()
                    break

    def evaluate(self, X: Matrix, finish: Finish, threads: int) -> np.ndarray:
        """As `Expansion.evaluate`, which takes over where the device's types cannot serve."""
        if self._kernel is None:
            return self._evaluate_on_host(X, finish, threads)
        per_query = (len(self._ends) - 1) * self._columns
        most = min(_QUERIES, self._kernel.tile_rows(self._kernel.width, self._budget))
        results = []
        for part in spans(X.shape[0], max(1, min(most, _MOST_SUMS // per_query))):
            with self._device.working(), np.errstate(over="ignore", invalid="ignore"):
                sums = self._sums(self._kernel, self._kernel.rows(X[part], threads)[0])
            if not np.isfinite(sums).all():
                return self._evaluate_on_host(X, finish, threads)
            results.append(finish(sums))
        return np.concatenate(results)

    def _sums(self, kernel: DeviceKernel, queries: Any) -> np.ndarray:
        device, ends, count = self._device, self._ends, queries.shape[0]
        sums = device.zeros((len(ends) - 1, count, self._columns), device.widest)
        for part in spans(ends[-1], kernel.tile_rows(count, self._budget)):
            checkpoint()
            block = kernel.block(queries, self._vectors[part, :])
            add_group_sums(sums, block, part, self._coef, ends)
        return device.download(sums).astype(np.float64, copy=False)

    def _evaluate_on_host(self, X: Matrix, finish: Finish, threads: int) -> np.ndarray:
        self._on_host = self._on_host or Expansion(*self._arguments, np.float64)
        return self._on_host.evaluate(X, finish, threads)


def expansion_on(device: Device | None, *arguments: Any) -> Expansion | DeviceExpansion:
    """From `Expansion`'s arguments."""
    return Expansion(*arguments) if device is None else DeviceExpansion(device, *arguments)
