"""Numbers as people write them: 1,234.5 and 1.234,5, (12), 12-, $5, 12%, 3 kg, 14:30, TRUE."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

MARKS = (".", ",")  # before the decimals
CLOCK = ":"  # the unit of 14:30, which is in seconds
LEAST_CODE = 10**15  # whole numbers from here on have more digits than float64 always holds

_MINUS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_TRUTHS = {"true": 1.0, "false": 0.0}
MONEY = r"(?:[A-Z]{1,2})?[$\xa2-\xa5\u20a0-\u20bf]|(?:USD|EUR|GBP|CHF)(?= )"
_CELL = re.compile(
    rf"(?P<sign>[+-]?)(?:(?P<money>{MONEY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?[0-9]+(?:[.,' ][0-9]+)*\.?)(?P<exponent>[eE][+-]?[0-9]+)?(?P<minus>-?)"
    rf"(?P<unit> ?(?:%|{MONEY}|\xb0[CF]?)"
    r"|[a-z]{1,3}(?<!st|nd|rd|th)| [^\W\d]{1,5}[23/a-z]{0,3})?"
)
_DIGITS = {
    decimal: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}' ])(?:[0-9]{{2,3}}\1)*[0-9]{{3}})"
        rf"(?:[{decimal}][0-9]*)?"
    )
    for decimal, group in (".,", ",.")
}
_UNGROUPED = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_THREE_DECIMALS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?", re.I | re.ASCII)


def parse(text: str, decimal: str) -> tuple[float, str]:
    """A cell's finite value, or NaN, and its unit. 12% is 0.12, and 0:01 is 60 seconds."""
    if decimal == "." and len(text) < 300 and _PLAIN.fullmatch(text):
        return float(text), ""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_MINUS)
    if clock := _CLOCK.fullmatch(text):
        return seconds_of_day(*clock.groups()), CLOCK
    bracketed = text.startswith("(") and text.endswith(")")
    cell = _CELL.fullmatch(text[1:-1] if bracketed else text)
    if not cell or not _DIGITS[decimal].fullmatch(cell["digits"]):
        return _TRUTHS.get(text.lower(), math.nan), ""
    signs = cell["sign"] + (cell["late_sign"] or "") + cell["minus"] + "-" * bracketed
    unit = (cell["money"] or "") + (cell["unit"] or "").strip()
    value = float(cell["digits"].translate(_UNGROUPED[decimal]) + (cell["exponent"] or ""))
    if len(signs) > 1 or math.isinf(value):
        return math.nan, ""
    return (-value if signs == "-" else value) / (100 if unit == "%" else 1), unit


def is_number(text: str) -> bool:
    return not (math.isnan(parse(text, ".")[0]) and math.isnan(parse(text, ",")[0]))


def readings(cells: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """A row of values for each of `MARKS`, with NaN where it does not fit; and the units."""
    values, units = [], []
    for cell in cells:
        by_point, unit = parse(cell, ".")
        by_comma = by_point
        if _THREE_DECIMALS.fullmatch(cell):  # the commonest by far, and quick
            by_comma = float(cell.replace(".", ""))
        elif "." in cell or "," in cell:
            by_comma, own = parse(cell, ",")
            unit = unit or own
        values.append((by_point, by_comma))
        units.append(unit)
    return np.array(values, np.float64).reshape(-1, 2).T, units


def proven_mark(cell: str) -> str | None:
    """The decimal mark without which the cell is no number."""
    if "." not in cell and "," not in cell:
        return None
    fitting = [mark for mark in MARKS if not math.isnan(parse(cell, mark)[0])]
    return fitting[0] if len(fitting) == 1 else None


def seconds_of_day(hour: str, minute: str, second: str | None, half: str | None) -> float:
    """NaN if there is no such time. `half` is "am" or "pm". A duration may exceed a day."""
    hours, seconds = int(hour), float((second or "0").replace(",", "."))
    if (half and hours > 12) or int(minute) > 59 or seconds >= 61:
        return math.nan
    if half:
        hours = hours % 12 + 12 * (half.lower() == "pm")
    return hours * 3600 + int(minute) * 60 + seconds


def spelled(value: float) -> str | None:
    """A stored number as a person would have typed it: 3, not 3.0."""
    return None if math.isnan(value) else repr(value).removesuffix(".0")
