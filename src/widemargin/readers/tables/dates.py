"""Dates and times in their usual spellings, as seconds since 1970 on the local clock."""

import contextlib
import datetime
import math
import re
import zoneinfo
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.readers.table import Notation
from widemargin.readers.tables import numbers
from widemargin.readers.tables.numbers import CLOCK, seconds_of_day

ORDERS = ("dmy", "mdy")

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": 9} | {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, None)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_OFFSET = r" ?(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
_TIME = (
    r"(?:(?:T|,? +| at )(?P<hour>\d\d?)(?P<colon>:|(?<=T\d\d))(?P<minute>\d\d)"
    rf"(?:(?P=colon)(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]m)?{_OFFSET})?"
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
# A spreadsheet's count of days, from 1968 on. Below that, other programs count from other years.
_SERIAL = re.compile(r"(?:2[5-9]|[3-6]\d)\d{3}(?:\.\d+)?", re.ASCII)
_SECONDS_A_DAY = 86_400
_NO_DATE = (1970, 0, 0, math.nan, math.nan, False, False)
_FURTHEST_AHEAD = 15  # years
_OF_BIRTH = re.compile("birth|born|dob", re.IGNORECASE)
_CLEAR_GAP = 15  # years in a row without a date


class Parts(NamedTuple):
    """Each has one value for each cell.

    Attributes:
        clock: Seconds since midnight, or NaN if the cell is no date.
        offset: Seconds ahead of UTC, or NaN if the cell does not say.
        is_short: Whether the year has two digits.
        may_swap: Whether day and month are told apart only by their order.
    """

    year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    clock: np.ndarray
    offset: np.ndarray
    is_short: np.ndarray
    may_swap: np.ndarray


def parse(cells: Sequence[str]) -> Parts:
    if all(map(_ISO.fullmatch, cells)):
        with contextlib.suppress(ValueError):  # such as 30 February
            return _parts_of(np.array(cells, "datetime64[s]"))
    found = np.array(list(map(_parts, cells)), np.float64).T
    year, month, day = found[:3].astype(np.int64)
    return Parts(year, month, day, found[3], found[4], found[5] > 0, found[6] > 0)


def readings(parts: Parts, last_year: int) -> np.ndarray:
    """A row of seconds for each of `ORDERS`, with NaN where it gives no date."""
    year = np.where(parts.is_short, last_year - (last_year - parts.year) % 100, parts.year)
    month = np.stack([parts.month, np.where(parts.may_swap, parts.day, parts.month)])
    day = parts.month + parts.day - month
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    exists = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype(np.int64) * _SECONDS_A_DAY + parts.clock, np.nan)


def on_day_zero(text: str) -> str:
    """Format 1 took a workbook's times and durations for dates, counted from this day."""
    seconds, unit = numbers.parse(text, ".")
    is_clock = unit == CLOCK and math.isfinite(seconds)
    return str(np.datetime64("1899-12-31", "s") + int(seconds)) if is_clock else text


def is_date(text: str) -> bool:
    _, month, day, clock, _, _, may_swap = _parts(text)
    month, day = sorted((month, day)) if may_swap else (month, day)
    return 1 <= month <= 12 and 1 <= day <= 31 and not math.isnan(clock)


def last_year_of(name: str, parts: Parts, known: np.ndarray) -> int:
    """The end of the hundred years that have a column's dates in their middle.

    `known` has the years of further cells. Two-digit years keep together, and end near today.
    """
    now, is_date = datetime.date.today().year, np.isfinite(parts.clock)
    if not len(years := np.unique(parts.year[is_date & parts.is_short])):
        years = np.append(parts.year[is_date], known)
        return int(years.max()) + max(0, 100 - int(np.ptp(years))) // 2 if len(years) else now
    gaps = np.diff(years, prepend=years[-1] - 100)
    if (gap := int(gaps.max())) < _CLEAR_GAP:
        return now
    latest = now if _OF_BIRTH.search(name) else now + _FURTHEST_AHEAD
    return latest - (latest - int(years[gaps.argmax() - 1])) % 100 + gap // 2


def localised(seconds: np.ndarray, offsets: np.ndarray, trained: Notation) -> np.ndarray:
    """Times on the clock of the training table's zone. One without an offset is on it already."""
    rows = np.flatnonzero(np.isfinite(seconds + offsets))
    if not (trained.offsets and len(rows)):
        return seconds
    own, usual = offsets[rows], trained.offsets[0]
    if zone := zone_named(trained.zone):
        instants, places = np.unique(seconds[rows] - own, return_inverse=True)
        wanted = np.array([_offset_in(zone, instant) for instant in instants.tolist()])[places]
    else:
        wanted = np.where(np.isin(own, trained.offsets), own, usual)
    seconds = seconds.copy()
    seconds[rows] += wanted - own
    return seconds


def zone_named(name: str) -> zoneinfo.ZoneInfo | None:
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name) if name else None
    return None


def seconds_of(dates: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(dates), np.nan, dates.astype("datetime64[s]").astype(np.int64))


def dates_of(seconds: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(seconds), -(2.0**63), seconds).astype(np.int64).view("datetime64[s]")


def years_of(dates: np.ndarray) -> np.ndarray:
    return dates[~np.isnat(dates)].astype("datetime64[Y]").astype(np.int64) + 1970


def _offset_in(zone: zoneinfo.ZoneInfo, instant: float) -> float:
    within = min(max(instant, -6e10), 2.5e11)  # the years that Python has
    moment = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(0, within)
    return (moment.astimezone(zone).utcoffset() or datetime.timedelta()).total_seconds()


def _parts_of(dates: np.ndarray) -> Parts:
    months, days = dates.astype("datetime64[M]"), dates.astype("datetime64[D]")
    month, day = months.astype(np.int64) % 12 + 1, (days - months).astype(np.int64) + 1
    clock, no = (dates - days).astype(np.float64), np.zeros(len(dates), bool)
    return Parts(years_of(dates), month, day, clock, np.full(len(dates), np.nan), no, no)


def _of_serial(days: float) -> tuple[int, int, int, float, float, bool, bool]:
    day = datetime.date(1899, 12, 30) + datetime.timedelta(int(days))
    return day.year, day.month, day.day, round(days % 1 * _SECONDS_A_DAY), math.nan, False, False


def _parts(text: str) -> tuple[int, int, int, float, float, bool, bool]:
    """One cell's `Parts`."""
    if not (match := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        return _of_serial(float(text)) if _SERIAL.fullmatch(text) else _NO_DATE
    found = match.groupdict()
    day, name = found.get("first") or found.get("day", "1"), found.get("next") or found["month"]
    month = int(name) if name.isdecimal() else _MONTHS.get(name.lower(), 0)
    clock, offset = 0.0, math.nan
    if found["hour"]:
        clock = seconds_of_day(found["hour"], found["minute"], found["second"], found["half"])
        clock = clock if clock <= _SECONDS_A_DAY else math.nan
    if found["utc"] or found["sign"]:
        minutes = int(found["hours"] or 0) * 60 + int(found["minutes"] or 0)
        offset = minutes * (-60 if found["sign"] == "-" else 60)
    year = found["year"]
    return int(year), month, int(day), clock, offset, len(year) == 2, "first" in found
