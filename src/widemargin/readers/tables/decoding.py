"""Text in any common encoding, as blocks of whole UTF-8 lines that end with LF."""

import codecs
import re
import warnings
from collections.abc import Iterator

import numpy as np

from widemargin.readers import streams
from widemargin.readers.tables.code_pages import CENTRAL, MAC, WESTERN, code_page_of
from widemargin.runtime.errors import InputError

_MARKED = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_REMEDY = "Name its encoding, as in --encoding cp1252, or save it as UTF-8."


def evident_encoding(head: bytes) -> str | None:
    """What a byte-order mark says, or the zero bytes of UTF-16 without one."""
    for mark, encoding in _MARKED.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def line_count(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


class Decoder:
    """Iterates over the blocks. The first one that is not ASCII decides an unknown `encoding`.

    `usual` is the code page to take for Latin text that is not UTF-8.
    """

    def __init__(
        self, source: streams.Source, encoding: str | None, size: int, usual: str | None = None
    ) -> None:
        self._source, self._size, self._line, self._usual = source, size, 1, usual
        self.encoding = encoding or evident_encoding(source.head)

    @property
    def code_page(self) -> str | None:
        """The encoding, if other text in it could be taken for cp1252."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return name if name in (CENTRAL, MAC) else None

    def __iter__(self) -> Iterator[bytes]:
        name = self._source.name
        is_wide = self.encoding is not None and "\n".encode(self.encoding).endswith(
            (b"\0", b"\0\n")
        )
        blocks = streams.line_blocks(
            self._source, self._size, self.encoding if is_wide else "utf-8"
        )
        try:
            for block in blocks:
                if not is_wide and not block.isascii():
                    block = self._transcoded(block)
                if b"\r" in block:
                    block = block.replace(b"\r\r\n", b"\n")  # CRLF, translated once more
                    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                if self._line == 1:
                    block = block.removeprefix(codecs.BOM_UTF8)
                self._line += line_count(block)
                # Padding, and DOS's end-of-file mark.
                yield block.replace(b"\0", b"").replace(b"\x1a", b"")
        except streams.LongLineError:
            limit = f"the limit of {streams.MAX_LINE_BYTES >> 20} MiB"
            raise InputError(f"{name}, line {self._line}: it is longer than {limit}.") from None
        except UnicodeError as error:
            raise InputError(
                f"{name} is not {self.encoding}, or is cut short. {_REMEDY}"
            ) from error

    def _transcoded(self, block: bytes) -> bytes:
        self.encoding = self.encoding or self._guess(block)
        try:
            return block.decode(self.encoding).encode()
        except UnicodeDecodeError as error:
            line = self._line + block.count(b"\n", 0, error.start)
            raise InputError(
                f"{self._source.name}, line {line}: it is not {self.encoding} text. {_REMEDY}"
            ) from error

    def _guess(self, block: bytes) -> str:
        text = block.decode(errors="replace")
        broken = text.count("\ufffd") - block.count("\ufffd".encode())
        if not broken or len(text) - len(text.encode("ascii", "ignore")) > 3 * broken:
            return "utf-8"
        if (encoding := code_page_of(block, self._usual)) == WESTERN:
            return encoding
        lines = b"\n".join([line for line in block.splitlines() if not line.isascii()][:1000])
        if encoding is None:
            import charset_normalizer

            if (best := charset_normalizer.from_bytes(lines).best()) is None:
                raise InputError(f"{self._source.name} is not UTF-8 text. {_REMEDY}")
            encoding = best.encoding
        example = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", lines.decode(encoding, "replace"))
        warnings.warn(
            f"{self._source.name} is not UTF-8, and is read as {encoding}. If "
            f"{example and example[0]!r} is wrong, name the encoding with --encoding.",
            stacklevel=2,
        )
        return encoding
