"""Whether a table's rows come in the order of time."""

from typing import Any

import numpy as np

from widemargin.auto.columns.names import words_of
from widemargin.readers.table import DATE, NUMBER, Table, Texts, kind_of

_OF_BIRTH = {"birth", "born", "dob", "birthday", "birthdate", "dateofbirth"}
# A number counts as a time by its name. The second kind may be a day of the month, or a duration.
_CALENDAR = {"date", "datetime", "timestamp", "year"}
_COUNTERS = {"time", "day", "week", "month", "period"}
_FEWEST_ROWS = 10
_MOST_BLANK = 0.2  # share of the rows
_MOST_ASTRAY = 0.1  # share of the steps from one time to another


def dates_of_events(table: Table) -> list[str]:
    """The dates that may tell when a row arose: nearly all rows have one, and it is no birthday."""
    return [
        name
        for name, column in table.columns.items()
        if kind_of(column) == DATE and _is_full(column) and not _OF_BIRTH & set(words_of(name))
    ]


def find_time_order(table: Table) -> str | None:
    """The first time that only rises or only falls: throughout, or else for each shop or person."""
    numbers = {
        name: words[-1]
        for name, column in table.columns.items()
        if kind_of(column) == NUMBER and (words := words_of(name)) and not _OF_BIRTH & set(words)
        if words[-1] in _CALENDAR | _COUNTERS and _is_full(column)
    }
    calendar = dates_of_events(table) + [name for name in numbers if numbers[name] in _CALENDAR]
    if len(table) < _FEWEST_ROWS or not (calendar or numbers):
        return None
    steps = {name: np.diff(moments(table.columns[name])) for name in (*calendar, *numbers)}
    for name, own in steps.items():
        if _is_one_way(own, _MOST_ASTRAY if name in calendar else 0):
            return name
    for name in calendar:
        for other in table.columns.values():
            values = other.codes if isinstance(other, Texts) else other
            within = steps[name][values[1:] == values[:-1]]
            least = max(_FEWEST_ROWS, np.count_nonzero(steps[name]) / 3)
            if np.count_nonzero(within) >= least and _is_one_way(within, _MOST_ASTRAY):
                return name
    return None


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
