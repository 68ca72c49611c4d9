"""What these files share: numbered lines, a header of `key values` lines, and checked numbers.

Every array is made from the words that are really there, never from a count in the header.
"""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from widemargin.readers.streams import Source
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.limits import available_memory

MAX_INTEGER = 2**31 - 1  # both tools keep labels and counts in a C int

_COPIES = 8  # of the text, in memory at once while it is parsed
_LINE_BYTES = 256  # of Python's objects for each line, however short
_FIRST_KEY = re.compile(rb"(?:^|[\r\n])[ \t]*(svm_type|solver_type)\s")


def tool_of(head: bytes) -> str | None:
    """Whose model a file with this beginning is: "libsvm", "liblinear", or neither's."""
    match = _FIRST_KEY.search(_as_utf8(head))
    return match and ("libsvm" if match[1] == b"svm_type" else "liblinear")


def whole_text(source: Source) -> bytes:
    pieces, room = [source.head], available_memory() // _COPIES
    while piece := source.rest.read(1 << 20):
        pieces.append(piece)
        if (room := room - len(piece)) < 0:
            raise ModelFileError("it is too large for the free memory")
    return b"".join(pieces)


def fail(line: int, problem: str) -> NoReturn:
    raise ModelFileError(f"line {line:,}: {problem}")


def numbered_lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    needed = _LINE_BYTES * max(text.count(b"\n"), text.count(b"\r"))
    if needed > 1 << 20 and needed > available_memory():
        raise ModelFileError(f"its lines need {needed / 1e9:.1f} GB, more than the free memory")
    lines = enumerate(_as_utf8(text).splitlines(), 1)
    return ((number, line) for number, line in lines if line.strip())


def ends_with_break(text: bytes) -> bool:
    """Both tools end a file so. Only a cut inside the last line, or an editor, leaves none."""
    return _as_utf8(text).rstrip(b" \t").endswith((b"\n", b"\r"))


def numbers(rows: Sequence[tuple[int, Sequence[bytes]]], width: int, what: str) -> np.ndarray:
    """A matrix of finite numbers, from each line's number and words."""
    for line, words in rows:
        if len(words) != width:
            fail(line, f"expected {width:,} for {what}, but found {len(words):,} number(s)")
    flat = (word for _, words in rows for word in words)
    values = np.fromiter(map(_number, flat), np.float64, len(rows) * width)
    if not np.isfinite(values).all():
        row, column = divmod(int(np.isfinite(values).argmin()), width)
        line, words = rows[row]
        fail(line, f"{quoted(words[column])} is not a finite number, as {what} must be")
    return values.reshape(len(rows), width)


def check_count(lines: Sequence[tuple[int, object]], wanted: int, what: str, start: int) -> None:
    """The header, which ends at line `start`, promised `wanted` lines."""
    if len(lines) > wanted:
        fail(lines[wanted][0], f"it is beyond the {wanted:,} {what} that the header announces")
    if len(lines) < wanted:
        problem = f"the file ends after {len(lines):,} of {wanted:,} {what}. Copy it again"
        fail(lines[-1][0] if lines else start, problem)


def quoted(word: bytes) -> str:
    return repr(word[:40].decode(errors="replace"))


def header_text(entries: Iterable[tuple[str, ArrayLike | None]], last: str) -> bytes:
    """A line for each entry that is not None. Floats get the digits that make them exact."""
    lines = [
        " ".join([key, *(str(item).removesuffix(".0") for item in np.ravel(value).tolist())])
        for key, value in entries
        if value is not None
    ]
    return "\n".join([*lines, last, ""]).encode()


class Header:
    """Takes lines up to the one that holds only `last`."""

    def __init__(self, lines: Iterator[tuple[int, bytes]], keys: Collection[str], last: str):
        self._entries: dict[str, tuple[int, list[bytes]]] = {}
        self.end = 1
        for self.end, line in lines:
            first, *words = line.split()
            key = first.decode("latin-1")
            if key == last and not words:
                return
            if key not in keys:
                fail(self.end, f"{quoted(first)} is not one of {', '.join([*keys, last])}")
            if key in self._entries:
                fail(self.end, f"{key} is given twice")
            self._entries[key] = self.end, words
        fail(self.end, f"the file ends before its {last} line. Copy it again")

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def require(self, key: str, condition: object, problem: str) -> None:
        if not condition:
            fail(self._entry(key)[0], f"{key} {problem}")

    def choice(self, key: str, choices: Collection[str]) -> str:
        word = b" ".join(self._entry(key)[1]).decode("latin-1")
        self.require(key, word in choices, f"is {word[:40]!r}, not one of {', '.join(choices)}")
        return word

    def floats(self, key: str, count: int) -> np.ndarray:
        return numbers([self._entry(key)], count, key)[0]

    def number(self, key: str) -> float:
        return float(self.floats(key, 1)[0])

    def integers(self, key: str, count: int, least: int, most: int = MAX_INTEGER) -> np.ndarray:
        values = self.floats(key, count)
        fits = (values == np.round(values)) & (least <= values) & (values <= most)
        self.require(key, fits.all(), f"takes whole numbers from {least:,} to {most:,}")
        return values.astype(np.int64)

    def integer(self, key: str, least: int, most: int = MAX_INTEGER) -> int:
        return int(self.integers(key, 1, least, most)[0])

    def labels(self, count: int) -> np.ndarray:
        labels = self.integers("label", count, -MAX_INTEGER - 1)
        self.require("label", len(set(labels.tolist())) == count, "names a class twice")
        return labels

    def _entry(self, key: str) -> tuple[int, list[bytes]]:
        if key not in self._entries:
            fail(self.end, f"the header ends here without {key}")
        return self._entries[key]


def _number(word: bytes) -> float:
    try:
        return np.nan if b"_" in word else float(word)
    except ValueError:
        return np.nan


def _as_utf8(text: bytes) -> bytes:
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", errors="replace").encode()
    return text.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
