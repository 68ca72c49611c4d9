"""A date as numbers: its place in time, and in the year, the month, the week and the day."""

import numpy as np

DATE_PARTS = (
    "days since 1970",
    "season (sine)",
    "season (cosine)",
    "day of the month",
    "weekday",
    "weekend",
    "time of day (sine)",
    "time of day (cosine)",
)


def date_parts(dates: np.ndarray) -> list[np.ndarray]:
    """One column for each of `DATE_PARTS`, with NaN for a missing date."""

    def days_since(start: np.ndarray) -> np.ndarray:
        return (dates - start) / np.timedelta64(1, "D")

    days = days_since(np.zeros(1, "datetime64[s]"))
    season = 2 * np.pi * days_since(dates.astype("datetime64[Y]")) / 365.25
    hour = 2 * np.pi * days_since(dates.astype("datetime64[D]"))
    weekday = (np.floor(days) + 3) % 7  # Monday is 0, and 1970 began on a Thursday
    return [
        days,
        np.sin(season),
        np.cos(season),
        np.floor(days_since(dates.astype("datetime64[M]"))) + 1,
        weekday,
        np.floor(weekday / 5),
        np.sin(hour),
        np.cos(hour),
    ]
