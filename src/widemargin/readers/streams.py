"""A path or standard input as plain bytes. The content, not the name, says how it is packed."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

MAX_LINE_BYTES = 256 << 20

_HEAD_BYTES = 1 << 16
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}


@dataclass
class Source:
    """An unpacked input: its name for messages, its first bytes, and a stream of all the rest."""

    name: str
    head: bytes
    rest: IO[bytes]
    resources: contextlib.ExitStack
    packed: IO[bytes]
    start: int | None = None  # where it begins in `packed`, if that is a file and not a pipe
    _whole: IO[bytes] | None = None

    @contextlib.contextmanager
    def again(self) -> Iterator["Source"]:
        """A second reading of a source with a `start`. Afterwards this one goes on where it was."""
        position = self.packed.tell()
        self.packed.seek(self.start or 0)
        with contextlib.ExitStack() as stack:
            yield _unpacked(self.name, self.packed, stack)
        self.packed.seek(position)

    def rereadable(self) -> "Source":
        """This source, which is still unread, or else a temporary copy of it that has a `start`."""
        if self.start is not None:
            return self
        whole = self.seekable()
        whole.seek(0)
        return _unpacked(self.name, whole, self.resources)

    def progress(self) -> float:
        """The share of the input that has been read, or 0 if that is unknown."""
        if self.start is not None:
            with contextlib.suppress(OSError, ZeroDivisionError):
                return min(1.0, self.packed.tell() / os.fstat(self.packed.fileno()).st_size)
        return 0.0

    def seekable(self) -> IO[bytes]:
        """The whole input as a file that can seek. Anything but a plain file is copied to one."""
        if self.start == 0 and self.rest is self.packed:  # on Windows, a pipe claims to seek too
            return self.rest
        if self._whole is None:
            self._whole = self.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._whole.write(self.head)
            shutil.copyfileobj(self.rest, self._whole)
            self._whole.flush()
        return self._whole


class LongLineError(Exception):
    """The line after the blocks yielded so far is longer than `MAX_LINE_BYTES`."""


def name_of(path: FilePath) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


@contextlib.contextmanager
def open_source(path: FilePath) -> Iterator[Source]:
    """Open a file, or standard input for "-", and undo gzip, bzip2 or xz."""
    piped, name = os.fspath(path) == "-", name_of(path)
    try:
        with contextlib.ExitStack() as stack:
            stream = sys.stdin.buffer if piped else stack.enter_context(Path(path).open("rb"))
            yield _unpacked(name, stream, stack)
    except (OSError, EOFError, lzma.LZMAError, zlib.error, UnicodeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
        raise InputError(f"{name} is damaged or cut short ({error}). Copy it again.") from error


def _unpacked(name: str, packed: IO[bytes], stack: contextlib.ExitStack) -> Source:
    start = None
    with contextlib.suppress(OSError):
        start = packed.tell() if stat.S_ISREG(os.fstat(packed.fileno()).st_mode) else None
    head, stream = packed.read(_HEAD_BYTES), packed
    for magic, unpack in _UNPACKERS.items():
        if head.startswith(magic):
            stream = stack.enter_context(unpack(_Rejoined(head, packed)))
            head = stream.read(_HEAD_BYTES)
            break
    return Source(name, head, stream, stack, packed, start)


def line_blocks(source: Source, size: int, encoding: str | None = None) -> Iterator[bytes]:
    """Text in blocks of about `size` bytes. Each holds whole lines and ends with LF or CR.

    It is turned from `encoding` into UTF-8, which is not checked. By default only UTF-16 is turned.
    """
    pending: list[bytes] = []
    waiting = 0
    for piece in _utf8_pieces(source, size, encoding):
        # A final CR may be half of a CRLF, which must not count as two line ends.
        cut = (piece.rfind(b"\n") + 1) or (piece.rfind(b"\r", 0, -1) + 1)
        if cut:
            yield b"".join([*pending, memoryview(piece)[:cut]])
            pending, waiting = [], 0
        pending.append(piece[cut:])
        waiting += len(piece) - cut
        if waiting > MAX_LINE_BYTES:
            raise LongLineError
    if waiting:
        yield b"".join([*pending, b"\n"])


def _utf8_pieces(source: Source, size: int, encoding: str | None) -> Iterator[bytes]:
    stream = _Rejoined(source.head, source.rest)
    pieces = iter(lambda: stream.read(size), b"")
    if not encoding and source.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    if encoding in (None, "utf-8"):
        return pieces
    return (text.encode() for text in codecs.iterdecode(pieces, encoding))


class _Rejoined:
    """A stream with the bytes that were read to identify it put back in front. Pipes can't seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = head, rest

    def read(self, size: int) -> bytes:
        if not self._head:
            return self._rest.read(size)
        piece, self._head = self._head[:size], self._head[size:]
        return piece + self._rest.read(size - len(piece))
