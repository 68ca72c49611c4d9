"""`widemargin warmup`."""

import time

from widemargin.cli import printing
from widemargin.runtime.progress import monitored


def warmup() -> None:
    """Compile the fast loops now, so that no later run waits for that."""
    from widemargin.cli.warmup_jobs import warmup_jobs

    start = time.perf_counter()
    jobs = warmup_jobs()
    with monitored("Compiling", None, printing.on_terminal()) as monitor:
        for done, (name, job) in enumerate(jobs.items()):
            monitor.tick(done / len(jobs), name)
            job()
    print(f"Compiled in {time.perf_counter() - start:.1f} s.")
