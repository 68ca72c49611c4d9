"""The units that are written beside numbers, and their conversion."""

import math
import re

from widemargin.readers.tables.numbers import CLOCK, MONEY

_SIZES = (
    {"mg": 1e-6, "g": 1e-3, "kg": 1, "oz": 0.028349523125, "lb": 0.45359237, "lbs": 0.45359237},
    {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ms": 1e-3, "s": 1, "sec": 1, CLOCK: 1, "min": 60, "h": 3600, "hr": 3600, "hrs": 3600},
    {"ml": 1e-3, "cl": 0.01, "dl": 0.1, "l": 1},
    {"$": 1, "USD": 1},
    {"€": 1, "EUR": 1},
    {"£": 1, "GBP": 1},
)
_NEVER_BARE = ("k", "mn", "bn", CLOCK)
_CAPTION = re.compile(rf"[(\[].*[)\]]|{MONEY}|%|°[CF]?|\w+/\w+|\w?m[23²³]|(?:year|day|hour)s")


def factor(unit: str, wanted: str) -> float:
    """What turns a number in `unit` into one in the column's `wanted` unit, or NaN.

    A bare number is in the column's unit, unless it could be either 12 or 12%, 900 or 900k.
    """
    if unit == wanted:
        return 1.0
    if not (unit and wanted):
        return math.nan if wanted == "%" or unit + wanted in _NEVER_BARE else 1.0
    sizes = next((sizes for sizes in _SIZES if unit in sizes and wanted in sizes), None)
    return sizes[unit] / sizes[wanted] if sizes else math.nan


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(MONEY, unit)) or unit in ("USD", "EUR", "GBP", "CHF")


def is_unit(cell: str) -> bool:
    """Whether a cell below a header names the column's unit."""
    return any(cell in sizes for sizes in _SIZES) or bool(_CAPTION.fullmatch(cell))
