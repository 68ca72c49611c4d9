"""Dates and times in their usual spellings, as seconds in UTC."""

import re
from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": 9} | {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, None)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:T|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_DAY, _NAME, _YEAR = (
    r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    r"(?P<month>[a-z]{3,9})\.?",
    r"(?P<year>\d{4}|\d\d)",
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?|[a-z]{3})\2(?P<day>\d\d?)",
        # Not 1.2.10, which is more likely a version.
        rf"(?!\d\.\d+\.\d\d$)(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<next>\d\d?)(?P=mark) ?{_YEAR}",
        rf"{_WEEKDAY}{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
        rf"{_WEEKDAY}{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        rf"{_NAME}[- ](?P<year>\d{{4}})",
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?", re.ASCII)
_EPOCH = date(1970, 1, 1).toordinal()
_NOT_A_TIME = np.iinfo(np.int64).min
_LAST_SHORT_YEAR = 68  # as in POSIX, 69 is 1969


def parse_all(cells: Sequence[str], day_first: bool) -> np.ndarray:
    """datetime64[s], with NaT for a cell that is no date."""
    if all(map(_ISO.fullmatch, cells)):
        try:
            return np.array(cells, "datetime64[s]")
        except ValueError:  # such as 30 February
            pass
    return np.array([_seconds(cell, day_first) for cell in cells], np.int64).view("datetime64[s]")


def is_date(text: str) -> bool:
    return _seconds(text, True) != _NOT_A_TIME or _seconds(text, False) != _NOT_A_TIME


def order_evidence(cells: Iterable[str]) -> tuple[str | None, str | None, str | None]:
    """A cell whose day must come first, one whose month must, and one that reads both ways."""
    day_first = month_first = unclear = None
    for cell in cells:
        if match := _FORMS[1].fullmatch(cell):
            first, following = int(match["first"]), int(match["next"])
            if following <= 12 < first <= 31:
                day_first = day_first or cell
            elif first <= 12 < following <= 31:
                month_first = month_first or cell
            elif first != following and max(first, following) <= 12:
                unclear = unclear or cell
    return day_first, month_first, unclear


def _seconds(text: str, day_first: bool) -> int:
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not match:
        return _NOT_A_TIME
    parts = match.groupdict()
    if "first" in parts:
        day, month = (parts["first"], parts["next"])[:: 1 if day_first else -1]
    else:
        day, month = parts.get("day", "1"), parts["month"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    try:
        days = date(year, _MONTHS.get(month.lower()) or int(month), int(day)).toordinal() - _EPOCH
        return days * 86_400 + _time_of_day(parts)
    except ValueError:
        return _NOT_A_TIME


def _time_of_day(parts: dict[str, str]) -> int:
    if not parts["hour"]:
        return 0
    hour, minute, second, hours, minutes = (
        int(parts[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    if hour > (12 if parts["half"] else 24) or minute > 59 or second > 60:
        raise ValueError("no such time")
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    offset = (hours * 60 + minutes) * (-60 if parts["sign"] == "-" else 60)
    return hour * 3600 + minute * 60 + second - offset
