"""Cells as text: their tidying, and the marks that stand for no value."""

import unicodedata
from collections.abc import Callable, Collection, Iterable

import numpy as np

from widemargin.readers.table import Texts

_WORDS = r"NA N/A n/a na n.a. N.A. #N/A #NA <NA> NaN nan NAN NaT NULL null Null (null) None \N"
_ERRORS = "#DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR!"
# A spreadsheet's failed formulas are missing too, but nobody meant them, so they are reported.
ERROR_MARKS = frozenset(_ERRORS.split())
MISSING_MARKS = ERROR_MARKS | {*_WORDS.split(), "?", ".", "-", "--", "\u2013", "\u2014"}
# What a reader puts for a cell whose value it cannot have. Only a column in use is refused for it.
UNCALCULATED, TOO_PRECISE = "#UNCALCULATED!", "#DECIMAL256!"
UNREADABLE = {
    UNCALCULATED: "a formula whose value was not saved. Open the workbook in a spreadsheet "
    "program, and save it again",
    TOO_PRECISE: "a decimal of more than 38 digits, which cannot be read. Save it as float64",
}
# Where a blank already stands for no value, these mean something: no insurance, North America.
ALSO_WORDS = ("NA", "None")
# Among numbers or dates these words cannot be categories either.
_NO_QUANTITY = {mark.casefold() for mark in MISSING_MARKS} | {"missing", "nil", "unknown", "..", ""}
SPACES = str.maketrans({"\xa0": " ", "\u202f": " ", "\u2009": " ", "\u200b": "", "\ufeff": ""})


def is_no_quantity(text: str) -> bool:
    return text.casefold() in _NO_QUANTITY


def tidy(text: str) -> str:
    """One spelling for text that looks the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(SPACES))
    return text.strip()


def texts_of(cells: Iterable[str | None]) -> Texts:
    """Cells as a column, stripped. Blank ones are missing, and the values are sorted."""
    places: dict[str | None, int] = {}
    codes = np.array([places.setdefault(cell, len(places)) for cell in cells], np.int32)
    return recoded(codes, [cell and cell.replace("\0", "").strip() for cell in places])


def recoded(codes: np.ndarray, values: list[str | None]) -> Texts:
    """A column from codes into values that may be repeated, blank or out of order."""
    distinct = sorted({value for value in values if value})
    places: dict[str | None, int] = {value: place for place, value in enumerate(distinct)}
    new_codes = [places.get(value, -1) for value in values]
    if new_codes != list(range(len(values))):
        codes = np.array([*new_codes, -1], np.int32).take(codes)
    return Texts(codes, np.array(distinct, dtype=object))


def mapped(column: Texts, change: Callable[[str], str | None]) -> Texts:
    values = column.values.tolist()
    changed = [change(value) for value in values]
    return column if changed == values else recoded(column.codes, changed)


def categories(column: Texts, words: Collection[str] = ()) -> Texts:
    """`words` are marks that do not stand for a missing cell here."""
    missing = MISSING_MARKS.difference(words) if words else MISSING_MARKS
    return mapped(column, lambda text: None if (text := tidy(text)) in missing else text)


def quantities(column: Texts) -> Texts:
    return mapped(column, lambda text: None if is_no_quantity(text := tidy(text)) else text)
