"""One compiled function's cache on disk, which takes the place of Numba's.

Numba's does not notice edited callees, needs a writable folder even to read, and knows only the
exact processor that wrote it. This one never makes a call fail.
"""

import contextlib
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.types import Type
from numba.extending import is_jitted

from widemargin.runtime.compiling import places

Signature = tuple[Type, ...]


def captured(function: Callable[..., Any]) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


class Cache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        with contextlib.suppress(Exception):  # a damaged file is as good as none
            name = self._name(signature)
            paths = [folder / name for folder in places.readable_folders()]
            for path in filter(os.path.exists, paths):
                # All that loading needs. Numba's own cache also imports its whole compiler.
                rtsys.initialize(context)
                parts = pickle.loads(zlib.decompress(path.read_bytes()))
                found = CompileResult._rebuild(context, *parts)
                return found if tuple(found.signature.args) == tuple(signature) else None
        return None

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        folder = places.writable_folder()
        if folder is None or result.library.has_dynamic_globals:  # those are addresses
            return
        with contextlib.suppress(OSError):  # a full disk, or no sources
            places.remove_outdated(folder, _prefix(self._function))
            parts = result._replace(type_annotation="")._reduce()
            path = folder / self._name(signature)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(zlib.compress(serialize.dumps(parts), 1))  # which has a checksum
            draft.replace(path)

    def _name(self, signature: Signature) -> str:
        function = self._function
        others = [_prefix(each.py_func) for each in captured(function) if is_jitted(each)]
        which = function.__qualname__, function.__code__.co_firstlineno, others
        return _prefix(function) + places.digest(which, list(map(str, signature)), length=16)


def _prefix(function: Callable[..., Any]) -> str:
    return places.prefix_of(Path(function.__code__.co_filename))
