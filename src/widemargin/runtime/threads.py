"""One thread pool for the process, over loops that release the GIL.

Threads are never oversubscribed: BLAS is held to one thread under the pool, and a `parallel_map`
inside another gets only the threads that the outer one has left idle; one that got none takes up
those that fall idle later. Tasks must be short, or call `checkpoint`, for Ctrl-C to be prompt.
"""

import contextlib
import contextvars
import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1024
_POLL_SECONDS = 0.1  # on Windows, Ctrl-C is noticed only when a wait ends
_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


class _CancelledError(Exception):
    """Another task of the same `parallel_map` failed or was interrupted."""


class _Team:
    """The threads of one outermost `parallel_map`, and of every one inside it."""

    def __init__(self, threads: int) -> None:
        self.idle = threads - 1
        self.failures: list[BaseException] = []
        self._lock = threading.Lock()

    def hire(self, wanted: int) -> int:
        with self._lock:
            hired = max(0, min(wanted, self.idle))
            self.idle -= hired
        return hired

    def release(self, count: int) -> None:
        with self._lock:
            self.idle += count


class _ThreadState(threading.local):
    team: _Team | None = None


class _ProcessState:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "widemargin")  # threads start on demand
        self.blas_lock = threading.Lock()
        self.blas_holders = 0
        self.blas_threads: list[int] = []  # what to restore


_thread = _ThreadState()
_process = _ProcessState()


def parallel_map(
    task: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`[task(item) for item in items]`, on up to `threads` threads, the caller's among them."""
    outer = _thread.team
    team, hired = outer, 0
    if threads > 1 and len(items) > 1:
        team = outer or _Team(threads)
        hired = team.hire(min(threads, len(items)) - 1)
    if team is None or hired == 0:
        results: list[Result] = []
        for done, item in enumerate(items):
            checkpoint()
            if done and outer is not None and outer.idle and min(threads, len(items) - done) > 1:
                return results + parallel_map(task, items[done:], threads)
            results.append(task(item))
        return results

    slots: list[Any] = [None] * len(items)
    tickets, finishers = itertools.count(), itertools.count()

    def work() -> None:
        previous = _thread.team
        try:
            _thread.team = team
            with single_threaded_blas():  # some libraries keep the limit for each thread
                while not team.failures and (ticket := next(tickets)) < len(items):
                    slots[ticket] = task(items[ticket])
        except BaseException as error:
            team.failures.append(error)
        finally:
            _thread.team = previous
            if next(finishers) < hired:  # the last to finish hands its place back to the caller
                team.release(1)

    helpers = []
    with single_threaded_blas():
        try:
            for _ in range(hired):
                helpers.append(_process.pool.submit(contextvars.copy_context().run, work))
            work()
            for helper in helpers:
                if helper.cancel():
                    work()  # it never started, and there is nothing left but to count it out
                while not helper.done():
                    with contextlib.suppress(TimeoutError):
                        helper.result(_POLL_SECONDS)
        except BaseException as error:
            team.failures.append(error)
            wait(helpers)
    if team.failures:
        interrupts = [error for error in team.failures if isinstance(error, KeyboardInterrupt)]
        raise (interrupts or team.failures)[0]
    return slots


def checkpoint() -> None:
    """Leave the current task if its `parallel_map` has failed elsewhere, as on Ctrl-C."""
    if _thread.team is not None and _thread.team.failures:
        raise _CancelledError


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Holders are counted, so that overlapping fits restore it once."""
    state, blas = _process, _blas()
    with state.blas_lock:
        if state.blas_holders == 0:
            state.blas_threads = _set_blas_threads(blas.shared, [1] * len(blas.shared))
        state.blas_holders += 1
    own_threads = _set_blas_threads(blas.per_thread, [1] * len(blas.per_thread))
    try:
        yield
    finally:
        _set_blas_threads(blas.per_thread, own_threads)
        with state.blas_lock:
            state.blas_holders -= 1
            if state.blas_holders == 0:
                _set_blas_threads(blas.shared, state.blas_threads)


class _Blas(NamedTuple):
    """The loaded libraries, by the reach of their thread limit, and a controller of none."""

    shared: list[Any]
    per_thread: list[Any]
    empty: Any


class _Accelerate:
    """Apple's BLAS, which threadpoolctl does not see. Its count is 1, or 0 for any number."""

    def __init__(self) -> None:
        library = ctypes.CDLL(_ACCELERATE)
        self._get, self.set_num_threads = library.BLASGetThreading, library.BLASSetThreading

    @property
    def num_threads(self) -> int:
        return self._get()


@functools.cache
def _blas() -> _Blas:
    import scipy.linalg  # noqa: F401  (SciPy ships its own BLAS, which must be loaded to be seen)
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController()
    blas = _Blas([], [], controller.select(user_api=[]))
    for library in controller.select(user_api="blas").lib_controllers:
        kind = (library.internal_api, library.info().get("threading_layer"))
        is_per_thread = kind[0] == "mkl" or kind == ("openblas", "openmp")
        (blas.per_thread if is_per_thread else blas.shared).append(library)
    if sys.platform == "darwin":
        with contextlib.suppress(OSError, AttributeError):  # it has no switch before macOS 15
            blas.per_thread.append(_Accelerate())
    return blas


def _set_blas_threads(libraries: list[Any], counts: list[int]) -> list[int]:
    """Returns the counts before."""
    before = [library.num_threads for library in libraries]
    if before != counts:
        # threadpoolctl ignores all threads but the first to set a limit, until that one leaves a
        # `with` block. The thread that restores may be another, so leave one at once.
        with _blas().empty.limit():
            for library, count in zip(libraries, counts, strict=True):
                library.set_num_threads(count)
    return before


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and none of their holds on BLAS."""
    global _process
    if _process.blas_holders:
        _set_blas_threads(_blas().shared, _process.blas_threads)
    _process = _ProcessState()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)
