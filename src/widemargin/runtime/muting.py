"""Ignoring warnings for a while, when other threads may be doing the same.

`warnings.catch_warnings` puts back the filters that it found. If two threads overlap, as they do
in scikit-learn's checks on input, the last to leave puts back the other's "ignore" for good. The
filter here matches only while someone is muting, so a stray copy of it does nothing.
"""

import contextlib
import os
import warnings
from collections.abc import Iterator

_muted: list[type[Warning]] = []


class _Matcher(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, tuple(_muted))


class _WhileMuted(Warning, metaclass=_Matcher):
    pass


@contextlib.contextmanager
def muted(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore warnings of this category, on every thread, since tasks run on the pool's."""
    _muted.append(category)
    try:
        warnings.simplefilter("ignore", _WhileMuted)
        yield
    finally:
        with contextlib.suppress(ValueError):  # a fork, or another thread, was first
            _muted.remove(category)
            if not _muted:
                warnings.filters.remove(("ignore", None, _WhileMuted, None, 0))  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_muted.clear)
