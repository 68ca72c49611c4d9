"""Whether a table's rows come in the order of time."""

import re
from itertools import chain
from typing import Any

import numpy as np

from widemargin.auto.columns.names import words_of
from widemargin.auto.splits.subjects import is_identifier
from widemargin.readers.table import DATE, NUMBER, Table, Texts, kind_of

_OF_BIRTH = {"birth", "born", "dob", "birthday", "birthdate", "dateofbirth"}
# A number counts as a time by its name. The second kind may be a day of the month, or a duration.
_CALENDAR = {"date", "datetime", "timestamp", "year", "yr"}
_COUNTERS = {"time", "day", "week", "month", "period"}
_PARTS = ({"year", "yr"}, {"month", "mnth", "mo"}, {"day"}, {"hour", "hr"})
_UNIX_TIMES = (6e8, 2.2e9)  # seconds: from 1989 to 2039
_PERIOD = re.compile(r"((?:19|20)\d\d)[-/ ]?[QWM](\d\d?)", re.IGNORECASE)
_LEAST_CORRELATION = 0.98  # of the rows' places with their times, as in logs that were merged
_FEWEST_ROWS = 10
_MOST_BLANK = 0.2  # share of the rows
_MOST_ASTRAY = 0.1  # share of the steps from one time to another

Time = tuple[str, np.ndarray]


def dates_of_events(table: Table) -> list[str]:
    """The dates that may tell when a row arose: nearly all rows have one, and it is no birthday."""
    return [
        name
        for name, column in table.columns.items()
        if kind_of(column) == DATE and _is_full(column) and not _OF_BIRTH & set(words_of(name))
    ]


def find_time_order(table: Table) -> Time | None:
    """The first time that only rises or only falls: throughout, or else for each shop or person.

    It comes as its column's name and its `moments`.
    """
    if len(table) < _FEWEST_ROWS:
        return None
    calendar, counters = _times_of(table)
    found = chain(
        (time for time in calendar if _follows_the_rows(time[1])),
        (time for time in counters if _is_one_way(np.diff(time[1]), 0)),
        (time for time in calendar if _runs_one_way(time[1], table)),
    )
    return next(found, None)


def _times_of(table: Table) -> tuple[list[Time], list[Time]]:
    """The columns that are times of the calendar, and those that may only count time."""
    calendar = [(name, moments(table.columns[name])) for name in dates_of_events(table)]
    numbers, counters = dict[str, Any](), []
    for name, given in table.columns.items():
        column = _periods(given) if isinstance(given, Texts) else given
        if column is not None and kind_of(column) == NUMBER and _is_full(column):
            numbers |= {} if _OF_BIRTH & set(words_of(name)) else {name: column}
    calendar += _from_parts(numbers)
    for name, column in numbers.items():
        last = set(words_of(name)[-1:])
        is_date = isinstance(table.columns[name], Texts) or _are_dates(column)
        if last & _CALENDAR or (is_date and not is_identifier(name, column)):
            calendar.append((name, moments(column)))
        elif last & _COUNTERS:
            counters.append((name, moments(column)))
    return calendar, counters


def _periods(column: Texts) -> np.ndarray | None:
    """Such as 2021Q3 and 2021-W07, as numbers."""
    if not (len(column.values) and _PERIOD.fullmatch(column.values[0])):
        return None
    matches = map(_PERIOD.fullmatch, column.values)
    numbers = [int(match[1]) * 100 + int(match[2]) if match else np.nan for match in matches]
    return np.append(numbers, np.nan)[column.codes]


def _from_parts(numbers: dict[str, np.ndarray]) -> list[Time]:
    """A date in a column for the year, one for the month, and so on. It goes by the first."""
    names = []
    for part in _PARTS:
        if not (found := [name for name in numbers if set(words_of(name)[-1:]) & part]):
            break
        names.append(found[0])
    if len(names) < 2:
        return []
    return [(names[0], moments(np.polyval([numbers[name] for name in names], 100)))]


def _are_dates(numbers: np.ndarray) -> bool:
    """Unix times in seconds or their thousandths, or dates such as 20210314."""
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if any(_UNIX_TIMES[0] <= low / unit <= high / unit <= _UNIX_TIMES[1] for unit in (1, 1e3)):
        return True
    if not 1900_00_00 < low < high < 2100_00_00:
        return False
    months, days = np.divmod(numbers[~np.isnan(numbers)] % 1_00_00, 100)
    return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())


def _follows_the_rows(times: np.ndarray) -> bool:
    return _is_one_way(np.diff(times), _MOST_ASTRAY) or bool(
        times.max() and abs(np.corrcoef(times, np.arange(len(times)))[0, 1]) >= _LEAST_CORRELATION
    )


def _runs_one_way(times: np.ndarray, table: Table) -> bool:
    """Within the runs of some other column."""
    steps = np.diff(times)
    least = max(_FEWEST_ROWS, np.count_nonzero(steps) / 3)
    for other in table.columns.values():
        values = other.codes if isinstance(other, Texts) else other
        within = steps[values[1:] == values[:-1]]
        if np.count_nonzero(within) >= least and _is_one_way(within, _MOST_ASTRAY):
            return True
    return False


def moments(column: Any) -> np.ndarray:
    """Each row's rank in time. A row without a time has that of the row above it."""
    known = np.flatnonzero(~np.isnan(column))
    above = np.searchsorted(known, np.arange(len(column)), "right").clip(1) - 1
    return np.unique(column[known], return_inverse=True)[1][above]


def _is_full(column: Any) -> bool:
    return bool(np.isnan(column).mean() <= _MOST_BLANK)


def _is_one_way(steps: np.ndarray, most_astray: float) -> bool:
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(rises + falls >= 2 and min(rises, falls) <= most_astray * (rises + falls))
