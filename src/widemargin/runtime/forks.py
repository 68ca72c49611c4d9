"""What a forked child inherits from threads that it does not have: closed locks, and dead pools.

`threads.py` looks after its own.
"""

import logging  # noqa: F401  (compiling takes its lock, so its hook must run after ours)
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_forking = threading.local()
# A worker may load this file only after it was forked.
_is_worker = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process()
_inherited: set[str] = set(sys.modules if _is_worker else ())
_SERVE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import _serve; _serve()"
)


class cached_property(Generic[Value]):
    """That of `functools`, without the lock that all instances share before Python 3.12."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def inherits(module: str) -> bool:
    """Whether this is a forked child, whose parent had loaded the module."""
    return module in _inherited


def in_new_process(generate: Callable[..., Iterator[Value]], *arguments: Any) -> Iterator[Value]:
    """What `generate(*arguments)` yields, warns and raises in a new interpreter.

    `multiprocessing` would run the user's script again, and a pool's workers may not use it.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _SERVE], stdin=pipe, stdout=pipe) as process:
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps((generate, arguments)))
            process.stdin.close()
            while not isinstance(item := pickle.load(process.stdout), StopIteration):
                if isinstance(item, Warning):
                    warnings.warn(item, stacklevel=2)
                elif isinstance(item, Exception):
                    raise item
                else:
                    yield item
        finally:
            process.kill()


def _serve() -> None:
    def send(item: object, *_: object, **__: object) -> None:
        pickle.dump(item, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    warnings.showwarning = send  # type: ignore[assignment]
    try:
        generate, arguments = pickle.load(sys.stdin.buffer)
        items = generate(*arguments)
        while True:
            send(next(items))
    except Exception as error:  # StopIteration too
        send(error)


def _wait_for_compiler() -> None:
    """Numba holds one lock while it compiles a loop, or loads it from the cache."""
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if lock is not None:
        lock.acquire()
        _forking.lock = lock


def _release_compiler() -> None:
    if (lock := vars(_forking).pop("lock", None)) is not None:
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_wait_for_compiler,
        after_in_parent=_release_compiler,
        after_in_child=_release_compiler,
    )
    os.register_at_fork(after_in_child=lambda: _inherited.update(sys.modules))
