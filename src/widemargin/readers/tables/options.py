"""What the user can say about a table, to overrule what is detected."""

from dataclasses import dataclass
from typing import Literal

from widemargin.runtime.errors import InputError

SEPARATOR_NAMES = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}


@dataclass(frozen=True)
class TableOptions:
    """None means that the file decides.

    Attributes:
        sep: One ASCII character. A space stands for any run of spaces and tabs.
        decimal: "." or ",".
        header: The line or sheet row of the column names, from 1, or "none".
        sheet: A workbook's sheet, by name or by position from 1.
        date_order: How to read 03/04/2020: "dmy" or "mdy".
        allow_unknown: Whether a category may have several values of which a model knows none.
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | Literal["none"] | None = None
    sheet: str | None = None
    date_order: str | None = None
    allow_unknown: bool | None = None

    def __post_init__(self) -> None:
        sep, header = self.sep, self.header
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
            words = ", ".join(SEPARATOR_NAMES.values())
            raise InputError(f"--sep must be one ASCII character, or one of {words}; got {sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ','; got {self.decimal!r}.")
        if header not in (None, "none") and not (isinstance(header, int) and header > 0):
            raise InputError(f"--header must be a row number from 1, or none; got {header!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order must be dmy or mdy; got {self.date_order!r}.")
        if self.encoding is not None and not is_encoding(self.encoding):
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252."
            )

    def refuse(self, name: str, form: str, *fields: str) -> None:
        """Refuse those of these options, by default all, that were given for this form of file."""
        for field in fields or vars(self):
            if vars(self)[field] is not None:
                raise InputError(
                    f"--{field.replace('_', '-')} does not apply to {name}, which is {form}."
                )


DETECTED = TableOptions()


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
