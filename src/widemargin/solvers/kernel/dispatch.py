"""The block solver's entry. A program runs where its matrix is, on the host or on a GPU."""

from widemargin.kernels.on_device import DeviceMatrix
from widemargin.solvers.kernel.block import Run, SharedRows
from widemargin.solvers.kernel.device import block as on_device
from widemargin.solvers.kernel.problem import Effort, Program, Start
from widemargin.solvers.solution import Solution


def solve(
    program: Program,
    effort: Effort,
    start: Start | None = None,
    shared: SharedRows | None = None,
) -> Solution:
    """The solution's `state` is a `Start` from which the same program can be resumed.

    Programs with the same matrix, rows and ridge may be solved one after another with one `shared`,
    in which the kernel values that they keep are handed on.
    """
    shared = shared or SharedRows()
    if isinstance(program.matrix, DeviceMatrix):
        return on_device.solve(program.matrix, program, effort, start, shared)
    return Run(program, effort, start, shared).solve()
