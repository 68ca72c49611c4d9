"""One block of svmlight text to arrays. A line is `label [qid:N] index:value ... [# comment]`.

Compiled code takes the regular lines. It stops at any other, which Python then either reads (odd
spaces, unsorted indices, a subnormal number) or refuses with the reason. Indices stay as written.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from widemargin.readers.svmlight.decimals import NINE, ZERO, byte_at, read_number
from widemargin.runtime.jit import jit

MAX_FEATURE_INDEX = 2**31 - 2

LF, CR, SPACE, TAB, COLON, _HASH, _Q, _I, _D = b"\n\r \t:#qid"
_LINE = re.compile(rb"[^\r\n]*")
_WORD = re.compile(rb"[^\s#]*")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_QUERY = re.compile(f"qid:{_NUMBER.pattern}")
# Byte-order marks, zero-width spaces and DOS's end-of-file mark; the typographic minus.
_TIDY = str.maketrans({"\ufeff": " ", "\u200b": " ", "\x1a": " ", "\u2212": "-"})


class CsrArrays(NamedTuple):
    """Rows in CSR form. An absent label is NaN; `starts` holds each row's place in the text."""

    labels: np.ndarray
    starts: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class Block(NamedTuple):
    """The rows of a block, and its number of lines. After a `problem`, the lines before it."""

    rows: CsrArrays
    lines: int
    problem: str | None = None


def parse_block(text: bytes, largest: float, need_labels: bool) -> Block:
    """Parse whole lines, the last with its line break. No value may exceed `largest` in size."""
    if not text.endswith((b"\n", b"\r")):
        raise ValueError("the compiled loops rely on a final line break")
    codes = np.frombuffer(text, np.uint8)
    lines, colons = _count_lines_and_colons(codes)
    rows = CsrArrays(
        np.empty(lines),
        np.empty(lines, np.int64),
        np.zeros(lines + 1, np.int64),
        np.empty(colons, np.int32),
        np.empty(colons),
    )
    at, row = _parse_regular_lines(codes, 0, 0, *rows, largest, need_labels)
    while at < len(text):
        line = _first(_LINE, text, at)
        try:
            row += _parse_odd_line(line, at, row, rows, largest, need_labels)
        except ValueError as problem:
            return Block(rows, len(text[:at].splitlines()), str(problem))
        at, row = _parse_regular_lines(codes, at + len(line), row, *rows, largest, need_labels)
    count = rows.indptr[row]
    lengths = (row, row, row + 1, count, count)
    return Block(CsrArrays(*(array[:n] for array, n in zip(rows, lengths, strict=True))), lines)


def label_text(text: bytes, start: int) -> str:
    """The label of the row that starts here, as it was written."""
    word = _first(_WORD, text, start)
    return (_words(word) or _words(_first(_LINE, text, start)))[0]


def _first(pattern: re.Pattern[bytes], text: bytes, start: int) -> bytes:
    match = pattern.match(text, start)
    return match[0] if match else b""


def _words(line: bytes) -> list[str]:
    line = line.partition(b"#")[0]
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text = line.decode("latin-1")
    return text.translate(_TIDY).split()


def _parse_odd_line(
    line: bytes, start: int, row: int, rows: CsrArrays, largest: float, need_labels: bool
) -> bool:
    """Store the line as this row, and say whether it was one. A ValueError says what is wrong."""
    words = _words(line)
    if not words:
        return False
    label = math.nan
    if ":" not in words[0]:
        label = _number(words.pop(0), "label", math.inf)
    elif need_labels:
        raise ValueError(f"it starts with {_quoted(words[0])}, so its label is missing")
    if words and _QUERY.fullmatch(words[0]):
        del words[0]
    features: dict[int, float] = {}
    for word in words:
        name, colon, value = word.partition(":")
        if not (colon and name.isascii() and name.isdecimal()):
            raise ValueError(f"{_quoted(word)} is not a feature index, a colon and a value")
        digits = name.lstrip("0") or "0"
        if len(digits) > 100 or (index := int(digits)) > MAX_FEATURE_INDEX:
            raise ValueError(
                f"feature index {_quoted(name)} is above the limit of {MAX_FEATURE_INDEX:,}; "
                "renumber or hash the features"
            )
        if index in features:
            raise ValueError(f"feature {index} is given twice")
        features[index] = _number(value, f"value of feature {index}", largest)
    first, order = rows.indptr[row], sorted(features)
    last = rows.indptr[row + 1] = first + len(order)
    rows.indices[first:last], rows.values[first:last] = order, [features[i] for i in order]
    rows.labels[row], rows.starts[row] = label, start
    return True


def _number(word: str, role: str, largest: float) -> float:
    if not _NUMBER.fullmatch(word):
        raise ValueError(f"the {role}, {_quoted(word)}, is not a finite number")
    value = float(word)
    if math.isinf(value) or abs(value) > largest:
        raise ValueError(f"the {role}, {_quoted(word)}, is too large for the number type")
    return value


def _quoted(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:37] + "...")


@jit
def _count_lines_and_colons(text: np.ndarray) -> tuple[int, int]:
    """Upper bounds on the rows and on the values. CRLF ends one line."""
    lines, colons = 1, 0
    for at in range(len(text) - 1):
        byte = byte_at(text, at)
        lines += (byte == LF) | ((byte == CR) & (byte_at(text, at + 1) != LF))
        colons += byte == COLON
    return lines, colons


@jit(inline=True)
def _ends_line(byte: int) -> bool:
    return (byte == LF) | (byte == CR) | (byte == _HASH)


@jit(inline=True)
def _is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@jit(inline=True)
def _read_index(text: np.ndarray, at: int) -> tuple[int, int]:
    """The digits here as a number, which stops growing past the limit, and where they end."""
    index = 0
    while ZERO <= byte_at(text, at) <= NINE:
        index = min(index * 10 + byte_at(text, at) - ZERO, MAX_FEATURE_INDEX + 1)
        at += 1
    return index, at


@jit
def _parse_regular_lines(
    text: np.ndarray,
    at: int,
    row: int,
    labels: np.ndarray,
    starts: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    largest: float,
    need_labels: bool,
) -> tuple[int, int]:
    """Fill rows from `row` on. Return the start of the first odd line, and the next free row."""
    while at < len(text):
        line, count, previous, words, label = at, indptr[row], -1, 0, math.nan
        while True:
            while _is_blank(byte_at(text, at)):
                at += 1
            if _ends_line(byte_at(text, at)):
                break
            word = at
            index, at = _read_index(text, at)
            is_feature = at > word and byte_at(text, at) == COLON
            if is_feature:
                if not previous < index <= MAX_FEATURE_INDEX or (words == 0 and need_labels):
                    return line, row
                at += 1
            elif words == 0:
                at = word
            elif words == 1 and previous < 0 and _is_query(text, word):
                at = word + 4
            else:
                return line, row
            value, at = read_number(text, at)
            byte = byte_at(text, at)
            if not (abs(value) <= largest and _is_blank(byte) | _ends_line(byte)):
                return line, row
            if is_feature:
                indices[count], values[count] = index, value
                count, previous = count + 1, index
            elif words == 0:
                label = value
            words += 1
        if words:
            labels[row], starts[row], indptr[row + 1] = label, line, count
            row += 1
        while byte_at(text, at) != LF and byte_at(text, at) != CR:
            at += 1
        at += 1
    return at, row


@jit(inline=True)
def _is_query(text: np.ndarray, at: int) -> bool:
    return text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == COLON
