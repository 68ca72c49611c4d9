"""Output files that appear whole or not at all."""

import contextlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from widemargin.runtime.errors import InputError

FilePath = str | os.PathLike[str]
_HAS_NAMELESS_FILES = hasattr(os, "O_TMPFILE")
_HELD = "it is open in another program, or protected"


@contextlib.contextmanager
def atomic_write(path: FilePath) -> Iterator[IO[bytes]]:
    """A new, seekable file, which takes the place of `path` only if the block succeeds."""
    if _is_stream(Path(path)):  # renaming over /dev/null or a pipe would destroy it
        with tempfile.TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            with Path(path).open("wb") as stream:
                shutil.copyfileobj(spool, stream)
        return
    target = Path(os.path.realpath(path))
    with _nameless_draft(path, target) as draft:
        yield draft
        draft.flush()
        # Only a rename replaces a file in one step, so the draft has a name for a moment.
        named = _hidden_beside(target)
        try:
            _store_as(draft, named)
            with contextlib.suppress(OSError):  # there is no older file, or it has no modes
                shutil.copymode(target, named)
            _replace(named, target, path)
        finally:
            named.unlink(missing_ok=True)


def check_writable(path: FilePath) -> None:
    """Refuse now, before any long work, a path that `atomic_write` would refuse."""
    if _is_stream(Path(path)):
        return
    target = Path(os.path.realpath(path))
    _nameless_draft(path, target).close()
    try:
        with contextlib.suppress(FileNotFoundError):
            target.rename(target)  # changes nothing, but Windows refuses it if the file is open
    except PermissionError as error:
        raise InputError(f"Cannot write {path}: {_HELD}. Close it, or use a new name.") from error
    except OSError as error:  # such as a character that the system forbids
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error


def _replace(new: Path, target: Path, path: FilePath) -> None:
    """If the target was opened while the work went on, the work is kept under another name."""
    try:
        new.replace(target)
    except PermissionError as error:
        kept = new.rename(target.with_stem(f"{target.stem[:40]}-{secrets.token_hex(3)}"))
        raise InputError(f"Cannot replace {path}: {_HELD}. The new file is {kept}.") from error


def _hidden_beside(target: Path) -> Path:
    return target.parent / f".{target.name[:40]}.{secrets.token_hex(6)}.tmp"


def _is_stream(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_char_device() or path.is_fifo()
    return False


def _nameless_draft(path: FilePath, target: Path) -> IO[bytes]:
    """A file beside the target, which the system frees however the process ends."""
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        if sys.platform == "win32":  # where tempfile may retry a forbidden folder without end
            flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_BINARY | os.O_TEMPORARY
            return os.fdopen(os.open(_hidden_beside(target), flags), "w+b")
        if _HAS_NAMELESS_FILES:
            with contextlib.suppress(OSError):  # not every file system has it
                return os.fdopen(os.open(target.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
        return tempfile.TemporaryFile(dir=target.parent)
    except OSError as error:
        cause = "its folder does not exist" if type(error) is FileNotFoundError else error.strerror
        raise InputError(f"Cannot write {path}: {cause}. Choose another place.") from error


def _store_as(draft: IO[bytes], path: Path) -> None:
    """Linux can give the draft itself a name. Elsewhere it is copied."""
    number = draft.fileno()
    if _HAS_NAMELESS_FILES:
        os.fsync(number)
        with contextlib.suppress(OSError):
            # An absolute path ignores src_dir_fd, but without one Python would not follow the link.
            os.link(f"/proc/self/fd/{number}", path, src_dir_fd=number)
            return
    with path.open("xb") as file:
        draft.seek(0)
        shutil.copyfileobj(draft, file)
        file.flush()
        os.fsync(file.fileno())
