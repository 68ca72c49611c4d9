"""Where compiled code is kept, and under which names.

A name is a hash of all that the code depends on. So there is no index to keep in step, processes
can share a folder, and code for another processor, Python or Numba is simply never asked for.
The names are short, for Windows' limit on paths.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from pathlib import Path

import llvmlite
import numba
from numba.misc.appdirs import user_cache_dir

from widemargin.runtime.compiling.processors import Processor, architecture, levels, target

PACKAGE = Path(__file__).parents[2]
SHIPPED = PACKAGE / "compiled"  # only a wheel has it

_OWN_IMPORT = re.compile(rb"^from widemargin([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML")


def digest(*parts: object, length: int) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:length]


@functools.cache
def readable_folders() -> list[Path]:
    """Code that was compiled for this very processor comes before a wheel's."""
    return [*_own_folders(), *(SHIPPED / _folder_name(level) for level in levels())]


@functools.cache
def writable_folder() -> Path | None:
    for folder in _own_folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (probe := folder / f"{os.getpid()}.tmp").touch()
            probe.unlink(missing_ok=True)
            return folder
    return None


def _own_folders() -> list[Path]:
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR).absolute() / "widemargin"]
    else:
        users = Path(user_cache_dir("widemargin", False), digest(PACKAGE, length=8))
        roots = [PACKAGE / "__pycache__", users]
    return [root / _folder_name(target()) for root in roots]


def _folder_name(processor: Processor) -> str:
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    found = digest(sys.platform, architecture(), processor, versions, settings, length=10)
    return f"{processor.name}-{found}"


@functools.cache
def prefix_of(source: Path) -> str:
    """How the names of a source file's loops begin: with a hash of its name, and of its text.

    The text includes every file of this package that it imports, at any depth, since their code
    may be compiled into its own.
    """
    found, pending = {source}, [source]
    while pending:
        imported = _read(pending.pop())[1] - found
        found |= imported
        pending += imported
    texts = sorted(_read(path)[0] for path in found)
    return f"{digest(_name_of(source), length=6)}-{digest(texts, length=10)}-"


@functools.cache
def _read(source: Path) -> tuple[bytes, set[Path]]:
    """A file's hash, and the files that it imports."""
    text, imported = source.read_bytes(), set()
    for module, names in _OWN_IMPORT.findall(text):
        home = PACKAGE.joinpath(*module.decode().split("."))
        if home.is_dir():
            imported |= {home / f"{name}.py" for name in re.findall(r"\w+", names.decode())}
        else:
            imported.add(home.with_suffix(".py"))
    return hashlib.sha256(text).digest(), set(filter(Path.is_file, imported))


def has_code(source: Path) -> bool:
    """Whether any loop of this file has been compiled."""
    return any(any(folder.glob(prefix_of(source) + "*")) for folder in readable_folders())


@functools.cache
def remove_outdated(folder: Path, prefix: str) -> None:
    """The code of this file's earlier texts."""
    for path in folder.glob(prefix.partition("-")[0] + "-*"):
        if not path.name.startswith(prefix):
            path.unlink(missing_ok=True)


def _name_of(source: Path) -> str:
    return (source.relative_to(PACKAGE) if source.is_relative_to(PACKAGE) else source).as_posix()
