"""Output files that appear whole or not at all."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from widemargin.runtime.errors import InputError

FilePath = str | os.PathLike[str]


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
    with _draft(path) as (file, draft, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        with contextlib.suppress(OSError):  # there is no older file, or it has no modes
            shutil.copymode(target, draft)
        draft.replace(target)


def check_writable(path: FilePath) -> None:
    """Refuse now, before any long work, a path that `atomic_write` would refuse."""
    if not _is_stream(Path(path)):
        with _draft(path):
            pass


def _is_stream(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_char_device() or path.is_fifo()
    return False


@contextlib.contextmanager
def _draft(path: FilePath) -> Iterator[tuple[IO[bytes], Path, Path]]:
    """An open temporary file beside the target, its name, and the target behind any link."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{target.name[:40]}.{secrets.token_hex(6)}.tmp"
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        file = draft.open("x+b")
    except OSError as error:
        cause = "its folder does not exist" if type(error) is FileNotFoundError else error.strerror
        raise InputError(f"Cannot write {path}: {cause}. Choose another place.") from error
    try:
        with file:
            yield file, draft, target
    finally:
        draft.unlink(missing_ok=True)
