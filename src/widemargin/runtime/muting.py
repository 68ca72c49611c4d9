"""Ignoring the warnings of one piece of work, while the process's other threads keep theirs.

`warnings.catch_warnings` acts on all threads, and two that overlap can leave an "ignore" behind for
good. The filter here stays, and matches only in a context that is muting. `parallel_map` hands its
caller's context to the tasks.
"""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator

_muted = contextvars.ContextVar("muted", default=False)


class _Matcher(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _muted.get()


class _WhileMuted(Warning, metaclass=_Matcher):
    pass


@contextlib.contextmanager
def muted() -> Iterator[None]:
    token = _muted.set(True)
    try:
        warnings.simplefilter("ignore", _WhileMuted)
        yield
    finally:
        _muted.reset(token)
