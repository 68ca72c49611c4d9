"""Many programs under one budget of threads, memory and time, such as a classifier's pairs."""

import dataclasses
import math
from collections.abc import Callable

from widemargin.runtime.progress import Monitor, clock
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.kernel import dispatch
from widemargin.solvers.kernel.block import SharedRows
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.reductions import Reduction
from widemargin.solvers.solution import Solution, Stop

_TURNS = 3


def solve_all(
    count: int,
    pose: Callable[[int], Reduction],
    keep: Callable[[int, Solution], None],
    effort: Effort,
    share_rows: bool = False,
) -> None:
    """Solve `pose(0)` to `pose(count - 1)`, and hand each solution to `keep`, on any thread.

    Programs are posed only when their turn comes, so that few are in memory at once. Under a time
    limit each gets a share, so that none is left untouched; those cut short then resume in what
    time the others did not need, and are handed to `keep` again if the model is better.

    With `share_rows`, the programs differ only in their signs, and take turns on one row cache.
    """
    abreast = 1 if share_rows else min(effort.threads, count)
    shared = SharedRows() if share_rows else None
    monitors = effort.monitor.split(count)
    deadline = effort.monitor.deadline
    unfinished: dict[int, Solution] = {}
    best = [math.inf] * count

    def solve(turn: tuple[int, int]) -> None:
        index, waiting = turn
        program, start, read = pose(index)
        earlier, max_iter = unfinished.pop(index, None), effort.max_iter
        if earlier is not None:
            start = earlier.state
            max_iter = None if max_iter is None else max_iter - earlier.iterations
        share = min(1.0, abreast / waiting) * (deadline - clock())
        own = dataclasses.replace(
            effort,
            max_iter=max_iter,
            must_start=earlier is None and share > 0,
            cache_bytes=effort.cache_bytes // abreast,
            monitor=Monitor(clock() + share, monitors[index].report),
        )
        solution = dispatch.solve(program, own, start, shared)
        if earlier is not None:
            solution = dataclasses.replace(
                solution, iterations=solution.iterations + earlier.iterations
            )
        if solution.stop is Stop.TIME_LIMIT:
            unfinished[index] = solution
        else:
            monitors[index].report(1.0, "")
        model = read(solution)
        if solution.stop is not Stop.TIME_LIMIT or not model.certificate.primal > best[index]:
            best[index] = model.certificate.primal
            keep(index, model)

    indices = list(range(count))
    for _ in range(_TURNS if math.isfinite(deadline) else 1):
        turns = [(index, len(indices) - place) for place, index in enumerate(indices)]
        parallel_map(solve, turns, 1 if share_rows else effort.threads)
        if len(indices) <= abreast or effort.monitor.seconds_left() <= 0:
            break
        indices = sorted(unfinished)
