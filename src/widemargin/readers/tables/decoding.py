"""Text in any common encoding, as blocks of whole UTF-8 lines that end with LF."""

import codecs
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from widemargin.readers import streams
from widemargin.runtime.errors import InputError

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WESTERN = "cp1252"
_CODE_PAGES = (
    *(_WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("mac-roman", "koi8-r", "cp932", "euc-jp", "gb18030", "big5hkscs", "cp949"),
)
_WESTERN_LEAD = 0.012  # a lone sign, such as £, scores about the same in every code page
_FOREIGN_WORD = re.compile(rb"[@-~]{0,30}[\x80-\xff][@-\xff]*")
_REMEDY = "Name its encoding, as in --encoding cp1252, or save it as UTF-8."


def detect(sample: bytes, candidates: Sequence[str]) -> str:
    import chardet

    found = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=candidates,
        no_match_encoding=candidates[0],
    )  # fmt: skip
    best = max(found, key=lambda x: x["confidence"] + _WESTERN_LEAD * (x["encoding"] == _WESTERN))
    return best["encoding"] or candidates[0]


def unicode_form(head: bytes) -> str:
    """UTF-8, unless the zero bytes of a file's start are those of UTF-16 or UTF-32."""
    return detect(head, _UNICODE) if b"\0" in head else "utf-8"


def is_utf8(text: bytes) -> bool:
    """Whether the first line that is not ASCII is valid."""
    line = next((line for line in text.splitlines() if not line.isascii()), b"")
    return line.decode(errors="ignore").encode() == line


def line_count(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


class Decoder:
    """Iterates over the blocks. The first one that is not ASCII decides an unknown `encoding`.

    Args:
        usual: The encoding of a model's training file, if that was not Unicode.
        words: Text that the model knows, which the file's encoding must be able to spell.
    """

    def __init__(
        self,
        source: streams.Source,
        encoding: str | None,
        size: int,
        usual: str | None = None,
        words: str = "",
    ) -> None:
        self._source, self._size, self._usual, self._words = source, size, usual, words
        form = encoding or unicode_form(source.head)
        self._is_wide = "\n".encode(form).endswith((b"\0", b"\0\n"))
        self.encoding = form if self._is_wide else encoding

    @property
    def code_page(self) -> str | None:
        name = codecs.lookup(self.encoding or "utf-8").name
        return None if name.startswith("utf") else name

    def __iter__(self) -> Iterator[bytes]:
        name, line = self._source.name, 1
        form = self.encoding if self._is_wide else "utf-8"
        try:
            for block in streams.line_blocks(self._source, self._size, form):
                if not self._is_wide and not block.isascii():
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
        self.encoding = self.encoding or ("utf-8" if is_utf8(block) else self._code_page(block))
        try:
            return block.decode(self.encoding).encode()
        except UnicodeDecodeError as error:
            line += block.count(b"\n", 0, error.start)
            raise InputError(
                f"{self._source.name}, line {line}: it is not {self.encoding} text. {_REMEDY}"
            ) from error

    def _code_page(self, block: bytes) -> str:
        words = list(dict.fromkeys(_FOREIGN_WORD.findall(block)))
        able = [c for c in _CODE_PAGES if self._words.encode(c, "ignore").decode(c) == self._words]
        encoding = self._usual or detect(b" ".join(words), able or _CODE_PAGES)
        warnings.warn(
            f"{self._source.name} is not UTF-8, and is read as {encoding}. If "
            f"{max(words[:20], key=len).decode(encoding, 'replace')[:40]!r} is wrong, name the "
            "encoding with --encoding.",
            stacklevel=2,
        )
        return encoding
