"""Numbers as people write them: 1,234.5 and 1.234,5, (12), 12-, $5, 12%, 3 kg, TRUE."""

import math
import re
import unicodedata
from collections.abc import Iterable

LEAST_CODE = 10**15  # whole numbers from here on have more digits than float64 always holds

_MINUS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_MONEY = r"(?:[A-Z]{1,2})?[$\xa2-\xa5\u20a0-\u20bf]|(?:USD|EUR|GBP|CHF)(?= )"
_CELL = re.compile(
    rf"(?P<sign>[+-]?)(?:(?P<money>{_MONEY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?[0-9]+(?:[.,' ][0-9]+)*\.?)(?P<exponent>[eE][+-]?[0-9]+)?(?P<minus>-?)"
    rf"(?P<unit> ?(?:%|{_MONEY}|\xb0[CF]?)"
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
_IS_MONEY = re.compile(_MONEY)


def parse(text: str, decimal: str) -> tuple[float, str]:
    """A cell's finite value, or NaN, and its unit. 12% is 0.12, as in a spreadsheet."""
    if decimal == "." and len(text) < 300 and _PLAIN.fullmatch(text):
        return float(text), ""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_MINUS)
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


def is_money(unit: str) -> bool:
    return bool(_IS_MONEY.fullmatch(unit))


def decimal_evidence(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The decimal mark that most cells prove, and a cell, such as 1,234, that reads both ways."""
    lead, unclear = 0, None
    for cell in cells:
        if "." in cell or "," in cell:
            by_point, by_comma = parse(cell, ".")[0], parse(cell, ",")[0]
            lead += math.isnan(by_comma) - math.isnan(by_point)
            if abs(lead) > 100:
                break
            if abs(by_point - by_comma) > 0:
                unclear = unclear or cell
    return "." if lead > 0 else "," if lead < 0 else None, unclear


def spelled(value: float) -> str | None:
    """A stored number as a person would have typed it: 3, not 3.0."""
    return None if math.isnan(value) else repr(value).removesuffix(".0")
