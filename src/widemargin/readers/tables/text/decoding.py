"""Text in any common encoding, as blocks of whole UTF-8 lines that end with LF."""

import codecs
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from widemargin.readers import streams
from widemargin.runtime.errors import InputError

_WESTERN = "cp1252"
ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(_WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("mac-roman", "koi8-r", "cp932", "euc-jp", "gb18030", "big5hkscs", "cp949"),
)
_WESTERN_PRIOR = 0.012  # a lone sign, such as ñ, scores about the same in every code page
_FOREIGN_WORD = re.compile(rb"(?<![@-~])[@-~]*+[\x80-\xff][@-\xff]*")
_SAMPLE_WORDS = 2000
_REMEDY = "Name its encoding, as in --encoding cp1252, or save it as UTF-8."


def detect(sample: bytes, candidates: Sequence[str] = ENCODINGS) -> str:
    import chardet

    found = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=candidates
    )
    best = max(found, key=lambda x: x["confidence"] + _WESTERN_PRIOR * (x["encoding"] == _WESTERN))
    return best["encoding"] or "utf-8"


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, in which even a line's end is not as in ASCII."""
    return found if b"\0" in head and _is_wide(found := detect(head)) else None


def line_count(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


class Decoder:
    """Iterates over the blocks. The first one that is not ASCII decides an unknown `encoding`.

    Args:
        usual: The code page for a file that is not Unicode, such as that of a training file.
    """

    def __init__(
        self,
        source: streams.Source,
        size: int,
        encoding: str | None = None,
        usual: str | None = None,
        candidates: Sequence[str] = ENCODINGS,
    ) -> None:
        self._source, self._size, self._usual, self._candidates = source, size, usual, candidates
        self.encoding = encoding or wide_encoding(source.head)

    @property
    def code_page(self) -> str | None:
        name = codecs.lookup(self.encoding or "utf-8").name
        return None if name.startswith("utf") else name

    def __iter__(self) -> Iterator[bytes]:
        name, line = self._source.name, 1
        wide = self.encoding if _is_wide(self.encoding or "utf-8") else None
        try:
            for block in streams.line_blocks(self._source, self._size, wide or "utf-8"):
                if not wide and not block.isascii():
                    block = self._transcoded(block, line)
                if b"\r" in block:
                    block = block.replace(b"\r\r\n", b"\n")  # CRLF, translated once more
                    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                if line == 1:
                    block = block.removeprefix(codecs.BOM_UTF8)
                for padding in (b"\0", b"\x1a"):  # the second is DOS's end-of-file mark
                    block = block.replace(padding, b"") if padding in block else block
                line += line_count(block)
                yield block
        except streams.LongLineError:
            limit = f"the limit of {streams.MAX_LINE_BYTES >> 20} MiB"
            raise InputError(f"{name}, line {line}: it is longer than {limit}.") from None
        except UnicodeError as error:
            raise InputError(
                f"{name} is not {self.encoding}, or is cut short. {_REMEDY}"
            ) from error

    def _transcoded(self, block: bytes, line: int) -> bytes:
        self.encoding = self.encoding or self._detected(block)
        try:
            return block.decode(self.encoding).encode()
        except UnicodeDecodeError as error:
            line += block.count(b"\n", 0, error.start)
            raise InputError(
                f"{self._source.name}, line {line}: it is not {self.encoding} text. {_REMEDY}"
            ) from error

    def _detected(self, block: bytes) -> str:
        """A table is mostly digits and repeats, which would drown the few words that tell."""
        found = itertools.islice(_FOREIGN_WORD.finditer(block), _SAMPLE_WORDS)
        words = list(dict.fromkeys(match[0] for match in found))
        encoding = detect(b" ".join(words), self._candidates)
        if encoding.startswith("utf"):
            return "utf-8"
        encoding = self._usual or encoding
        warnings.warn(
            f"{self._source.name} is not UTF-8, and is read as {encoding}. If "
            f"{max(words[:20], key=len).decode(encoding, 'replace')[:40]!r} is wrong, name the "
            "encoding with --encoding.",
            stacklevel=2,
        )
        return encoding


def _is_wide(encoding: str) -> bool:
    return b"\0" in "\n".encode(encoding)
