"""The block solver of `solvers/kernel/block.py`, with all that is long left on a device.

Its rounds, stopping rule, audit and certificate are inherited. A round waits for the device twice:
for the working set's block, and for the next shortlist. Nothing is set aside, since a device is as
quick over all the rows as over some.
"""

import dataclasses
import math
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.on_device import DeviceMatrix
from widemargin.solvers.kernel.block import Run, SharedRows, overflow_error
from widemargin.solvers.kernel.device.rows import DeviceRows
from widemargin.solvers.kernel.device.variables import DeviceVariables
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.kernel.rows import MappedRows
from widemargin.solvers.kernel.shrinking import Variables
from widemargin.solvers.solution import Solution, Stop


def solve(
    matrix: DeviceMatrix,
    program: Program,
    effort: Effort,
    start: Start | None,
    shared: SharedRows,
) -> Solution:
    """On a device without float64, the host takes over where that type is needed."""
    own = dataclasses.replace(effort, shrinking=False)
    with matrix.device.working():
        if matrix.device.has_float64:
            return _DeviceRun(matrix, program, own, start, shared).solve()
        steps = 0
        if effort.precision != "float64" and math.isfinite(matrix.rounding(np.float32).error):
            own = dataclasses.replace(own, precision="float32", finish=False)
            found = _DeviceRun(matrix, program, own, start, shared).solve()
            needs_more = found.stop is Stop.STALLED or (
                effort.finish and found.stop is Stop.CONVERGED
            )
            if effort.precision == "float32" or not needs_more:
                return found
            start, steps = Start(found.coef), found.iterations
    program = dataclasses.replace(program, matrix=KernelMatrix(matrix.kernel, matrix.X))
    most = None if effort.max_iter is None else effort.max_iter - steps
    effort = dataclasses.replace(effort, precision="float64", max_iter=most)
    found = Run(program, effort, start, SharedRows()).solve()
    return dataclasses.replace(found, iterations=found.iterations + steps)


class _DeviceRun(Run):
    variables: Any

    def __init__(self, matrix: DeviceMatrix, *arguments: Any) -> None:
        self._matrix = matrix
        super().__init__(*arguments)

    def _use(self, dtype: DTypeLike) -> None:
        program, resident = self.program, self._matrix.resident(dtype)
        if math.isinf(resident.rounding.error):
            raise overflow_error()
        self.dtype, self.rounding, self.is_cached = np.dtype(dtype), resident.rounding, False
        self.root_errors = self._by_variable(resident.root_errors)
        if self.shared.rows is None:
            budget, count = self.effort.cache_bytes, len(program.linear)
            self.shared.rows = DeviceRows(resident, program.rows, budget, count)
        self.rows = self.shared.rows
        if program.row_of is not None:
            self.rows = MappedRows(self.rows, program.row_of, program.ridge)

    def _starting_variables(self, start: Start) -> DeviceVariables:
        program = self.program
        known, gradient = np.zeros(len(start.beta)), program.linear
        if start.gradient is not None:
            known = start.beta if start.gradient_at is None else start.gradient_at
            gradient = start.gradient
        rows = cast(DeviceRows, self.shared.rows)
        variables = DeviceVariables(
            program, known.copy(), gradient.copy(), self._matrix.device, rows
        )
        if len(moved := np.flatnonzero(start.beta != known)):
            variables.move(moved, start.beta[moved])
        return variables

    def _move(self, working: np.ndarray, beta: np.ndarray, change: np.ndarray) -> None:
        self.variables.move(working, beta)
        if not np.isfinite(self.variables.gradient[self.variables.active]).all():
            raise overflow_error()

    def _promote(self) -> None:
        old = self.variables  # which holds on to the float32 cache
        self.variables = Variables(self.program, old.beta, old.gradient)
        del old
        super()._promote()

    def _is_sound(self, noise: float, worst_noise: float) -> bool:
        """A float32 gradient has errors of its own, so it is never spared the audit."""
        self.variables.bring_all_back(self.rows)
        return super()._is_sound(
            noise, worst_noise if self._matrix.device.has_float64 else math.inf
        )
