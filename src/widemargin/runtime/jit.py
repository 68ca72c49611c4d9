"""The one decorator for compiled loops."""

import contextlib
import functools
import hashlib
import re
import time
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core import event
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.types import Type
from numba.extending import is_jitted

from widemargin.runtime.progress import clock

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(rb"^from widemargin([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@overload
def jit(function: Function, /) -> Function: ...
@overload
def jit(
    *, fastmath: Iterable[str] = (), inline: bool = False
) -> Callable[[Function], Function]: ...
def jit(function: Any = None, /, *, fastmath: Iterable[str] = (), inline: bool = False) -> Any:
    """Compile on first call, release the GIL, and cache on disk wherever that is possible.

    `fastmath` names the LLVM flags that the loop needs, such as "reassoc" for a vector sum.
    `inline` marks a helper that only compiled code calls: it gets no Python entry point.

    A closure over compiled helpers and plain constants is cached under their names, which is
    how one loop is specialised for several formulas.
    """
    if function is None:
        return functools.partial(jit, fastmath=fastmath, inline=inline)
    for captured in _captured(function):
        function.__qualname__ += "_" + (captured.__name__ if callable(captured) else str(captured))
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=set(fastmath) or False,
        forceinline=inline,
        no_cpython_wrapper=inline and not numba.config.DISABLE_JIT,
        no_cfunc_wrapper=True,
    )
    if not inline:
        with contextlib.suppress(RuntimeError, OSError):  # nothing is writable
            compiled._cache = _SafeCache(function)
    return compiled


class _CompileTimer(event.Listener):
    """Takes compilation off the clock. Numba's lock lets one thread at a time in here."""

    depth, started = 0, 0.0

    def on_start(self, _: event.Event) -> None:
        self.depth += 1
        if self.depth == 1:
            self.started = time.monotonic()

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            clock.compiling += time.monotonic() - self.started


event.register("numba:compile", _CompileTimer())


class _SafeCache(FunctionCache):
    """Numba's cache, which also notices edited callees and never makes a call fail."""

    def _index_key(self, signature: tuple[Type, ...], codegen: Codegen) -> Hashable:
        helpers = [c.py_func for c in _captured(self._py_func) if is_jitted(c)]
        files = [Path(function.__code__.co_filename) for function in (self._py_func, *helpers)]
        sources = tuple(map(_sources_digest, files))
        return signature, codegen.magic_tuple(), sources, numba.config.BOUNDSCHECK

    def load_overload(
        self, signature: tuple[Type, ...], context: BaseContext
    ) -> CompileResult | None:
        try:
            found = super().load_overload(signature, context)
        except Exception:  # a damaged cache is as good as none
            with contextlib.suppress(OSError):
                self.flush()
            return None
        # Two processes that compile at once can file their code under each other's signature.
        if found is not None and tuple(found.signature.args) != tuple(signature):
            return None
        return found

    def save_overload(self, signature: tuple[Type, ...], data: CompileResult) -> None:
        with contextlib.suppress(Exception):  # a full disk, or a damaged index
            super().save_overload(signature, data)


def _captured(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


@functools.cache
def _sources_digest(start: Path) -> str:
    """A hash of a source file and of every file of this package that it imports, at any depth."""
    texts: dict[Path, bytes] = {}
    pending = [start]
    while pending:
        path = pending.pop()
        if path in texts or not path.is_file():
            continue
        texts[path] = path.read_bytes()
        for module, names in _OWN_IMPORT.findall(texts[path]):
            home = _PACKAGE.joinpath(*module.decode().split("."))
            pending.append(home.with_suffix(".py"))
            pending += [home / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
    return hashlib.sha256(b"".join(sorted(texts.values()))).hexdigest()


def borrowing(compiled: Function) -> Function:
    """Marks a compiled function that allocates nothing, so that it counts no references.

    Counts are atomic, and threads that share the data would otherwise fight over them at each row.
    """
    return with_options(compiled, _nrt=False)


def with_options(compiled: Function, **options: object) -> Function:
    """Set options that `numba.njit` does not take. Under NUMBA_DISABLE_JIT there are none."""
    if is_jitted(compiled):
        vars(compiled)["targetoptions"].update(options)
    return compiled
