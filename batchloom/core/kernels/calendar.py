"""The parts of a date that come round again, each counted from 0."""

import datetime

import numpy as np

from batchloom.core.kernels.indexing import Values

PERIODS = {"hour": 24, "weekday": 7, "month": 12, "day-of-year": 366}
CALENDAR_FEATURES = ("day of year", "time of day")

_THURSDAY = 3  # 1 January 1970, counted from Monday


def calendar_part(dates: Values, part: str) -> Values:
    """The part as float64, with NaN for a missing date."""
    if part == "day-of-year":
        counts = (dates.astype("M8[D]") - dates.astype("M8[Y]")).astype(np.int64)
    else:
        unit, shift = {"hour": ("h", 0), "weekday": ("D", _THURSDAY), "month": ("M", 0)}[part]
        counts = (dates.astype(f"M8[{unit}]").astype(np.int64) + shift) % PERIODS[part]
    return np.where(np.isnat(dates), np.nan, counts)


def waves(counts: Values, periods: Values | int) -> tuple[Values, Values]:
    """The sines and the cosines."""
    angles = counts * (2 * np.pi / periods)
    return np.sin(angles), np.cos(angles)


def part_of_one(moment: datetime.datetime, part: str) -> int:
    """`calendar_part` for a single date, without NumPy's cost for each call."""
    if part == "day-of-year":
        return moment.toordinal() - datetime.date(moment.year, 1, 1).toordinal()
    return moment.hour if part == "hour" else moment.weekday() if part == "weekday" else moment.month - 1


def calendar_features(time: Values) -> Values:
    """The `CALENDAR_FEATURES` of `window.calendar`, each as a share from 0 to 1."""
    second = np.timedelta64(1, "s")
    in_year = (time - time.astype("datetime64[Y]")) / second
    in_day = (time - time.astype("datetime64[D]")) / second
    return np.column_stack([in_year / (366 * 86400), in_day / 86400])
