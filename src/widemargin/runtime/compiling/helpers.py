"""Processes that compile loops into the cache, since Numba compiles on one core in each.

A helper is a new interpreter that runs jobs of `widemargin.warmup` by name. It never imports the
user's script, as `multiprocessing` would, and it ends with the process that started it. That
process works too: it takes back any job that it comes to before a helper does.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from widemargin.runtime.compiling import places
from widemargin.runtime.limits import available_memory
from widemargin.runtime.progress import clock
from widemargin.runtime.threads import checkpoint

_BYTES_EACH = 600_000_000
_POLL_SECONDS = 0.02


class _Helpers:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: list[str] = []
        self.running: set[str] = set()
        self.done: set[str] = set()
        self.count = 0
        self.has_told = False


_helpers = _Helpers()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helpers.__init__)  # type: ignore[misc]


def start(jobs: Iterable[str], cores: int) -> None:
    """Have the jobs run in this order, on all but one of so many cores."""
    is_python = "python" in Path(sys.executable or "").name.lower()  # not a program that embeds it
    with _helpers.lock:
        known = {*_helpers.waiting, *_helpers.running, *_helpers.done}
        jobs = [job for job in jobs if job not in known]
        if not (jobs and cores > 1 and is_python and places.writable_folder()):
            return
        _helpers.waiting += jobs
        for _ in range(min(cores - 1 - _helpers.count, len(jobs), _room())):
            _helpers.count += 1
            threading.Thread(target=_feed, daemon=True).start()


def take_back(job: str) -> bool:
    """Whether it is left to the caller, as no helper is running it or has finished it."""
    with _helpers.lock:
        if job in _helpers.waiting:
            _helpers.waiting.remove(job)
        return job not in _helpers.running and job not in _helpers.done


def wait_for(job: str) -> None:
    """Until no helper is running it. The wait counts as compiling."""
    while job in _helpers.running:
        say_compiling()
        checkpoint()
        with clock.paused():
            time.sleep(_POLL_SECONDS)


def say_compiling() -> None:
    """Once, and only on a terminal."""
    if not _helpers.has_told and sys.stderr and sys.stderr.isatty():
        _helpers.has_told = True
        how_often = "This happens only once."
        if not places.writable_folder():
            how_often = "To keep them, set NUMBA_CACHE_DIR to a writable folder."
        print(f"Compiling widemargin's loops for this machine. {how_often}", file=sys.stderr)


def _room() -> int:
    return available_memory() // _BYTES_EACH


def _feed() -> None:
    """A helper writes a line whenever it is ready for a job. If it fails, its parent compiles."""
    command = [sys.executable, "-P", "-m", "widemargin.warmup", str(os.getpid())]
    path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    pipe, job = subprocess.PIPE, ""
    with (
        contextlib.suppress(OSError),
        subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        ) as helper,
    ):
        assert helper.stdin
        assert helper.stdout
        atexit.register(helper.kill)
        while helper.stdout.readline() and (job := _next(after=job)):
            helper.stdin.write(f"{job}\n".encode())
        helper.kill()
    with _helpers.lock:
        _helpers.running.discard(job)
        _helpers.count -= 1


def _next(after: str) -> str:
    with _helpers.lock:
        _helpers.done |= _helpers.running & {after}
        _helpers.running.discard(after)
        _helpers.running.update(_helpers.waiting[:1])
        return _helpers.waiting.pop(0) if _helpers.waiting else ""
