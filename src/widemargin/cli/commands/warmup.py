"""`widemargin warmup`."""

import time
from typing import Annotated

import typer

from widemargin.cli import options, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored


def warmup(
    everything: Annotated[
        bool, typer.Option("--all", help="Also those of images and of the rarer models.")
    ] = False,
    jobs: options.Jobs = None,
) -> None:
    """Compile the fast loops now, so that no later run waits for that."""
    start = time.perf_counter()
    from widemargin.runtime.compiling import helpers, places
    from widemargin.warmup import jobs as work

    if places.writable_folder() is None:
        raise InputError("Compiled code cannot be kept. Set NUMBA_CACHE_DIR to a writable folder.")
    names = [*work.COMMON, *(work.RARER if everything else ())]
    own: set[str] = set()
    helpers.start(names[1:], thread_count(jobs))
    with monitored("Compiling", None, printing.on_terminal()) as monitor:
        for done, name in enumerate(names):
            monitor.tick(done / len(names), name)
            if helpers.take_back(name):
                work.run(name)
                own.add(name)
        for name in set(names) - own:
            helpers.wait_for(name)
            if helpers.take_back(name):  # its helper failed, and this shows why
                work.run(name)
    print(f"Compiled in {time.perf_counter() - start:.1f} s.")
