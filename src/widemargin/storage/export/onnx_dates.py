"""`date_parts` of a column of text, as ONNX. A spelling that is not listed here stops the run."""

import numpy as np

from widemargin.readers.table import Notation
from widemargin.storage.export.onnx_graph import Value

_SIXTY = r"[0-5]\d"
_HOUR = r"(?:[01]\d|2[0-3])"
_YEAR_FIRST = r"\d{4}(?:-\d\d?-|/\d\d?/|\.\d\d?\.)\d\d?|(?:19|20)\d{6}"
_MONTH_ALONE = r" *(?:19|20)\d\d-\d\d *"
_VERSION = r" *\d\.\d\d?\.\d\d *"
_EXAMPLES = {"dmy": "31/12/2024", "mdy": "12/31/2024"}
# Which pairs of digits hold the century, year, month, day, hour, minute and second, day first.
_LONG_YEAR_PAIRS, _SHORT_YEAR_PAIRS = [2, 3, 1, 0, 4, 5, 6], [2, 2, 1, 0, 3, 4, 5]
_MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_SECONDS_A_DAY = 86_400


def forms_read(name: str, notation: Notation) -> str:
    """For a warning."""
    other = f" or {_EXAMPLES[notation.date_order]}" if notation.date_order else ""
    clock = f", in {notation.zone or 'the local'} time" if notation.offsets else ""
    return (
        f"The ONNX model reads column {name!r} as text such as 2024-12-31{other}, with an optional "
        f"time such as 23:59:00{clock}. Other dates, as with a month's name, am and pm or another "
        "offset from UTC, stop the run with an error."
    )


def date_parts_of(texts: Value, name: str, notation: Notation) -> Value:
    """(rows, parts), with NaN for a missing date."""
    graph, time = texts.graph, _time(notation)

    def is_written(day: str) -> Value:
        return texts.matches(f" *(?:{day}){time} *")

    digits = texts.followed_by(" 0 0 0 0 0 0 0").flat().split(r"\d\d?").take(np.arange(7))
    pairs, is_month = digits.cast(np.int64), texts.matches(_MONTH_ALONE)
    fields = pairs + is_month.cast(np.int64) * np.array([0, 0, 0, 1, 0, 0, 0])
    is_plain = is_read = is_written(_YEAR_FIRST) | is_month
    if order := notation.date_order:
        start = r"\d\d?/\d\d?/|\d\d?-\d\d?-" + r"|\d\d?\.\d\d?\." * (order == "dmy")
        is_long = is_written(rf"(?:{start})\d{{4}}")
        is_short = is_written(rf"(?:{start})\d\d") & ~texts.matches(_VERSION)
        ordered = is_long.where(pairs.take(_LONG_YEAR_PAIRS), pairs.take(_SHORT_YEAR_PAIRS))
        ordered = ordered if order == "dmy" else ordered.take([0, 1, 3, 2, 4, 5, 6])
        fields, is_read = is_plain.where(fields, ordered), is_plain | is_long | is_short
    year, month, day = (
        fields.take([0]) * 100 + fields.take([1]),
        fields.take([2]),
        fields.take([3]),
    )
    if order:
        last = notation.last_year
        year = is_short.where(last - (last - fields.take([1])).op("Mod", 100), year)
    new_year = _new_year(year)
    leap = _new_year(year + 1) - new_year - 365
    first, following = (
        graph.constant(_MONTH_STARTS).take((m - 1).clip(0, 12), axis=0)
        + leap * (m > 2).cast(np.int64)
        for m in (month, month + 1)
    )
    exists = is_read & (year > 0) & (day > 0) & (day <= following - first)
    # Python may read 31/12 in either order, and text without a digit is never a date.
    is_settled = exists | is_plain | texts.matches(r"\D*")
    exists = exists.required(is_settled, f"Column {name!r} has a date in a form that is not read")
    clock = (fields * np.array([0, 0, 0, 0, 3600, 60, 1])).sum()
    return exists.where(_parts(new_year, first + day - 1, day, clock), np.nan)


def _time(notation: Notation) -> str:
    """With any offset from UTC that leaves the clock as it is."""
    is_fixed = notation.zone in ("", "UTC")
    kept = [each // 60 for each in notation.offsets if is_fixed and not each % 60]
    offsets = [rf"\{'-' if m < 0 else '+'}{abs(m) // 60:02}:?{abs(m) % 60:02}" for m in kept]
    offsets += ["Z", " UTC"] if 0 in kept else []
    offset = "|".join(offsets) if notation.offsets else r"Z| UTC|[+-]\d\d:?\d\d"
    seconds = rf"{_SIXTY}(?:\.\d+)?(?:{offset})?"
    return rf"(?:[T ](?:\d|{_HOUR}):{_SIXTY}(?::{seconds})?|T{_HOUR}{_SIXTY}(?:{seconds})?)?"


def _new_year(year: Value) -> Value:
    """In days since 1970."""
    before = year - 1
    return before * 365 + before / 4 - before / 100 + before / 400 - 719_162


def _parts(new_year: Value, of_year: Value, day: Value, clock: Value) -> Value:
    def with_clock(days: Value) -> Value:
        return (days * _SECONDS_A_DAY + clock).cast() / float(_SECONDS_A_DAY)

    days = new_year + of_year
    season = 2 * np.pi * with_clock(of_year) / 365.25
    hour = 2 * np.pi * (clock.cast() / float(_SECONDS_A_DAY))
    weekday = (days + 3).op("Mod", 7)
    calendar = [day.cast(), weekday.cast(), (weekday / 5).cast()]
    return day.graph.join([with_clock(days), *_circle(season), *calendar, *_circle(hour)])


def _circle(angles: Value) -> list[Value]:
    """Sine and cosine, from the nearest root: a tree may split on NumPy's tiny values there.

    Older runtimes also lack Cos for float64.
    """
    early, late = np.pi / 2, 3 * np.pi / 2
    sine = (angles < early).where(angles, np.pi - angles + np.sin(np.pi))
    cosine = (angles < np.pi).where(early - angles + np.cos(early), angles - late + np.cos(late))
    return [sine.op("Sin"), cosine.op("Sin")]
