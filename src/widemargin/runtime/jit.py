"""The one decorator for compiled loops."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import numba
from numba.core import event

from widemargin.runtime.compiling.cache import Cache, captured
from widemargin.runtime.compiling.helpers import say_compiling
from widemargin.runtime.compiling.shortcuts import PlainLoops, shortcuts
from widemargin.runtime.progress import clock

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def jit(function: Function, /) -> Function: ...
@overload
def jit(
    *, fastmath: Iterable[str] = (), inline: bool = False, internal: bool = False
) -> Callable[[Function], Function]: ...
def jit(
    function: Any = None,
    /,
    *,
    fastmath: Iterable[str] = (),
    inline: bool = False,
    internal: bool = False,
) -> Any:
    """Compile on first call, release the GIL, and cache on disk wherever that is possible.

    The function must allocate nothing, as it counts no references. That would be slow to compile,
    and threads that share the data would fight over the counts at each row.

    `fastmath` names the LLVM flags that the loop needs, such as "reassoc" for a vector sum.
    `internal` marks a helper that only compiled code calls, which is much quicker to compile.
    `inline` does so too, and has its body copied into each caller.

    A closure over compiled helpers and plain constants is cached under their names, which is
    how one loop is specialised for several formulas.
    """
    if function is None:
        return functools.partial(jit, fastmath=fastmath, inline=inline, internal=internal)
    internal |= inline
    for each in captured(function):
        function.__qualname__ += "_" + (each.__name__ if callable(each) else str(each))
    compiled = numba.njit(
        function,
        pipeline_class=PlainLoops,
        nogil=True,
        _nrt=False,
        error_model="numpy",
        fastmath=set(fastmath) or False,
        forceinline=inline,
        no_cpython_wrapper=internal and not numba.config.DISABLE_JIT,
        no_cfunc_wrapper=True,
    )
    if not internal:
        compiled._cache = Cache(function)
    return compiled


class _Compiling(event.Listener):
    """Numba's lock lets one thread at a time in here. A function's callees nest inside it."""

    def __init__(self) -> None:
        self._open: list[contextlib.ExitStack] = []

    def on_start(self, started: event.Event) -> None:
        stack = contextlib.ExitStack()
        if not self._open and isinstance(started.data["dispatcher"]._cache, Cache):
            say_compiling()
            stack.enter_context(clock.paused())
            stack.enter_context(shortcuts())
        self._open.append(stack)

    def on_end(self, _: event.Event) -> None:
        if self._open:  # unless this file was imported in the midst of it
            self._open.pop().close()


event.register("numba:compile", _Compiling())
