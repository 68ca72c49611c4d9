"""Kernel ridge on a device: the problem, iterations and stopping rule of `solvers/gram/ridge.py`.

The matrix and the preconditioner are on the device, and a few vectors cross in each iteration. The
ladder has one kind of rung: a Nystroem approximation (Frangella, Tropp and Udell, "Randomized
Nystrom preconditioning", SIMAX 2023), whose rank doubles while the iterations are slow.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.on_device import DeviceKernel, DeviceMatrix
from widemargin.runtime.threads import checkpoint, spans
from widemargin.solvers.gram.operator import GramOperator, finite
from widemargin.solvers.gram.ridge import Ladder

FIRST_RANK = 1024
_LAST_RANK = 8192
_WORTH_A_DOUBLING = 60  # iterations
_PANELS = 8  # at least, so that a triangle of them is little over half the matrix
_SMALLEST_PANEL = 512


class DeviceGram(GramOperator):
    """On a device without float64, products in that type are the host's."""

    matrix: DeviceMatrix

    def __init__(
        self, matrix: DeviceMatrix, weights: np.ndarray, centred: bool, threads: int, budget: int
    ) -> None:
        super().__init__(matrix, weights, centred, threads)
        self.device, self.budget = matrix.device, budget
        self._points: dict[np.dtype, Any] = {}
        self._panels: dict[int, Any] = {}
        self._room = 0.0

    def keep(self, dtype: DTypeLike, most_bytes: float) -> None:
        if np.dtype(dtype) != self._kept_type or most_bytes < self._room:
            self._panels = {}
        self._kept_type, self._room = np.dtype(dtype), most_bytes

    def diagonal(self) -> np.ndarray:
        resident = self.matrix.resident(self.device.widest)
        with self.device.working(), np.errstate(over="ignore", invalid="ignore"):
            own = self.device.download(resident.kernel.diagonal(resident.own))[self.rows]
        centring = self.shares @ self.means - 2 * self.means if self.centred else 0
        return finite((own + centring) * self.roots**2)

    def some_rows(self, positions: np.ndarray) -> Any:
        """M[positions, :] on the device, in its widest type."""
        device, dtype = self.device, self.device.widest
        kernel, points = self._bound(dtype)
        block = kernel.block(device.take(points, device.upload(positions)), points)
        if self.centred:
            block -= device.upload(self.means[positions, None].astype(dtype))
            block -= device.upload((self.means - self.shares @ self.means).astype(dtype))
        block *= device.upload(self.roots[positions, None].astype(dtype))
        block *= device.upload(self.roots.astype(dtype))
        return block

    def _bound(self, dtype: DTypeLike) -> tuple[DeviceKernel, Any]:
        resident = self.matrix.resident(dtype)
        if (dtype := np.dtype(dtype)) not in self._points:
            self._points[dtype] = resident.subset(self.rows)
        return resident.kernel, self._points[dtype]

    def _kernel_product(self, coef: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        device, dtype = self.device, np.dtype(dtype)
        if not device.supports(dtype):
            return super()._kernel_product(coef, dtype)
        scale = np.abs(coef).max(axis=1, keepdims=True)
        with device.working(), np.errstate(over="ignore", invalid="ignore"):
            vectors = device.upload((coef / np.where(scale, scale, 1)).astype(dtype))
            total = device.zeros(coef.shape, device.widest)
            height = self._bound(dtype)[0].tile_rows(self.size, self.budget)
            for rows in spans(self.size, min(height, max(_SMALLEST_PANEL, self.size // _PANELS))):
                checkpoint()
                panel = self._panel(rows, dtype)
                total[:, : rows.stop] += vectors[:, rows] @ panel
                if rows.start:
                    # Zeros leave out the diagonal's square, since CuPy would copy part of a panel.
                    zeros = device.xp.zeros_like(vectors[:, rows])
                    before = device.xp.concat([vectors[:, : rows.start], zeros], axis=1)
                    total[:, rows] += before @ panel.T
            return finite(device.download(total) * scale)

    def _panel(self, rows: slice, dtype: np.dtype) -> Any:
        """These rows of the kernel matrix, as far as the diagonal's end."""
        is_kept = dtype == self._kept_type
        if is_kept and rows.start in self._panels:
            return self._panels[rows.start]
        kernel, points = self._bound(dtype)
        panel = kernel.block(points[rows, :], points[: rows.stop, :])
        if is_kept and rows.stop * (2 * rows.stop - rows.start) / 2 * dtype.itemsize <= self._room:
            self._panels[rows.start] = panel
        return panel


class _Nystroem:
    """(B'B + shift I)^-1, where B has orthogonal rows, and B'B equals M on some random rows."""

    def __init__(self, gram: DeviceGram, alpha: float, rank: int) -> None:
        self._device = device = gram.device
        xp, eps = device.xp, float(np.finfo(device.widest).eps)
        pivots = np.sort(np.random.default_rng(0).permutation(gram.size)[:rank])
        factor = gram.some_rows(pivots)
        values, vectors = xp.linalg.eigh(device.take(factor, device.upload(pivots), axis=1))
        values = device.download(values)
        is_usable = values > max(0, 8 * eps * math.sqrt(rank) * values[-1])
        scales = is_usable / np.sqrt(np.where(is_usable, values, 1))
        factor = (vectors * device.upload(scales)).T @ factor
        values, vectors = xp.linalg.eigh(factor @ factor.T)
        self._basis = vectors.T @ factor
        values = np.maximum(finite(device.download(values)), 0)
        left = max(0.0, gram.diagonal().sum() - float(values.sum())) / gram.size
        self._shift = float(max(alpha + left, 100 * eps * float(values[-1])))
        self._weights = device.upload(1 / (values + self._shift))

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        device = self._device
        coef = (device.upload(residuals.astype(device.widest)) @ self._basis.T) * self._weights
        return (residuals - device.download(coef @ self._basis)) / self._shift


class DeviceLadder(Ladder):
    """For a positive alpha, and a kernel that is not indefinite."""

    _gram: DeviceGram

    def _rungs(self) -> list[Callable[[], None]]:
        return [self._nystroem]

    def _nystroem(self) -> None:
        gram = self._gram
        per_rank = gram.size * gram.device.widest.itemsize
        most = min(gram.size, _LAST_RANK, max(1, gram.budget // (4 * per_rank)))
        rank = min(FIRST_RANK, most)
        with gram.device.working():
            while self._is_open():
                self._tile_bytes = 0.75 * gram.budget - 3 * min(2 * rank, most) * per_rank
                worth = math.inf if rank == most else _WORTH_A_DOUBLING
                self._iterate(_Nystroem(gram, self._fit.alpha, rank), worth)
                if rank == most:
                    return
                rank = min(2 * rank, most)
