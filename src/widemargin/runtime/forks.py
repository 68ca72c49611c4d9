"""Locks that a forked child would inherit closed, from a thread that the child does not have.

`threads.py` looks after its own.
"""

import logging  # noqa: F401  (compiling takes its lock, so its hook must run after ours)
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_forking = threading.local()


class cached_property(Generic[Value]):
    """That of `functools`, without the lock that all instances share before Python 3.12."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def _wait_for_compiler() -> None:
    """Numba holds one lock while it compiles a loop, or loads it from the cache."""
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if lock is not None:
        lock.acquire()
        _forking.lock = lock


def _release_compiler() -> None:
    if (lock := vars(_forking).pop("lock", None)) is not None:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_compiler,
        after_in_parent=_release_compiler,
        after_in_child=_release_compiler,
    )
