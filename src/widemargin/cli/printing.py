"""Text for people and JSON for programs. What comes from a user's file is only ever shown."""

import contextlib
import errno
import io
import json
import math
import os
import shlex
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from widemargin.cli.flags import with_flags


def printable(text: str) -> str:
    """Control characters, which could steer a terminal, are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def notify(kind: str, message: str) -> None:
    print(f"{kind}: {printable(with_flags(message).replace(chr(10), ' '))}", file=sys.stderr)


def on_terminal() -> bool:
    """Whether a progress bar would be seen by a person."""
    return sys.stderr.isatty()


def has_room_for_bar(output: str) -> bool:
    """Whether a bar would be seen, and would not mix with results that go to `output`."""
    return on_terminal() and not (output == "-" and sys.stdout.isatty())


@contextlib.contextmanager
def until_pipe_closes() -> Iterator[None]:
    """Ends the block quietly if the reader of the output, such as head, has all that it wants."""
    try:
        yield
    except BrokenPipeError:
        _drop_standard_output()


@contextlib.contextmanager
def checked_standard_output() -> Iterator[None]:
    """All that the block prints is written, or else it raises `OSError`."""
    stream: Any = sys.stdout
    if sys.stdout is sys.__stdout__ and stream:
        if sys.platform == "win32" and stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
            pipe = _WindowsPipe(stream.fileno(), "w", closefd=False)
            stream = io.TextIOWrapper(io.BufferedWriter(pipe), stream.encoding, line_buffering=True)
        elif isinstance(stream.buffer, io.RawIOBase):
            # Unbuffered, as under PYTHONUNBUFFERED, Python ignores a write that took only a part.
            stream = open(stream.fileno(), "w", 1, stream.encoding, closefd=False)  # noqa: SIM115
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    with contextlib.redirect_stdout(stream):
        try:
            yield
        finally:
            try:
                with until_pipe_closes():
                    print(end="", flush=True)
            except OSError:
                _drop_standard_output()
                raise


class _WindowsPipe(io.FileIO):
    """Windows reports a closed pipe as EINVAL, which from any other file is a real failure."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def _drop_standard_output() -> None:
    """Or Python would try again, as it exits, to write what is left."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def command_line(*words: str) -> str:
    """A command that is safe to paste into this system's shell."""
    words = tuple(f"./{word}" if word.startswith("-") else word for word in words)
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["widemargin", *words])


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    facts = list(facts)
    width = max(len(name) for name, _ in facts)
    for name, text in facts:
        print(f"{name:<{width}}  {printable(with_flags(text))}")


def print_table(rows: Sequence[Sequence[str]], to_the_left: Sequence[int] = ()) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.ljust if place in to_the_left else str.rjust for place in range(len(widths))]
    for row in cells:
        parts = zip(aligners, row, widths, strict=True)
        print("  ".join(align(cell, width) for align, cell, width in parts).rstrip())


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(_plain(document), allow_nan=False))


def _plain(value: Any) -> Any:
    """Strict JSON: NaN is null, infinity is "inf", and an object is its description."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, int | float | str) else repr(value)
