"""Which columns say when a row was recorded, and which rows belong together."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.cli.suggestion.profiles import Profile
from batchloom.core.columns.times import DAY_OF_YEAR

_SERIES = re.compile(
    r"(series|station|sensor|device|unit|engine|machine|patient|subject|store|symbol|ticker)[ _]?(id)?"
)
_KEY = re.compile(
    rf"{_SERIES.pattern}|(shop|item|sku|product|site|meter|client|customer|user|account|member|person)"
    r"([ _]?(id|no|nbr))?|(.*[ _.])?id"
)
_COUNTER = re.compile(r"t|ds|time|timestamp|date|(time[ _]?)?step|time_idx|cycle|epoch|year")
_STAMP = re.compile(r"ts|time|date|datetime|(unix|epoch)[ _]?(time|ms)?|(\w+_)?timestamp|\w+_(at|ts)|created")
_BIRTH = re.compile(r"birth|(^|[ _.])(dob|born)$")
_UNIX = {"unix": 1, "unix-ms": 1000, "unix-us": 1_000_000}
_YEAR_1990, _YEAR_2040 = 631_152_000, 2_208_988_800  # in Unix time
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# The names of each part of a time, and its lowest and highest value.
_YEAR = ("#?(year|yr|yy|yyyy)", 0, 2200)
_MONTH = ("month|mon|mo|mm", 1, 12)
_DAY = ("day|dy|dd|da|day[ _]of[ _]month", 1, 31)
_DAY_OF_YEAR = (f"day|{DAY_OF_YEAR}", 1, 366)
_CLOCK = (("hour|hr|hh", 0, 24), (r"minute|min|mn|mi|mm(\.1)?", 0, 59), ("second|sec|ss", 0, 60))


def guess_time(columns: list[Profile], has_time: bool) -> dict[str, Any]:
    """Guess `time`, `series` and the settings that they need, from the columns' names and values."""
    guessed = {} if has_time else _dates(columns) or _from_parts(columns) or _counter(columns)
    named = [column.name for column in columns if _SERIES.fullmatch(column.key) and not column.is_unique]
    return ({"series": named[0]} if named else {}) | guessed


def with_usual_names(columns: list[Profile]) -> list[Profile]:
    """Name headerless columns: a last or rising one of Unix times is the time, and before it may be who rated what."""
    if not all(column.is_unnamed for column in columns):
        return columns
    stamps = [each for each in columns if (each is columns[-1] or each.rises) and _unix_format(each)]
    names = dict.fromkeys(stamps[:1], "timestamp")
    are_ids = all(column.kind == "text" or column.lies_within(0, 2**53) for column in columns[:2])
    if stamps == columns[-1:] and len(columns) in (3, 4) and are_ids:
        names |= zip(columns[:-1], ("user_id", "item_id", "rating"), strict=False)
    return [replace(column, usual_name=names.get(column)) for column in columns]


def may_name_series(columns: list[Profile]) -> list[str]:
    """The names of the columns that may tell series apart, the likeliest first."""
    named = [column for column in columns if column.kind in ("text", "whole number", "flag")]
    return [each.name for each in sorted(named, key=lambda each: (not is_named_as_a_key(each), each.kind != "text"))]


def is_named_as_a_key(column: Profile) -> bool:
    return _KEY.fullmatch(column.key) is not None


def year_and_month(columns: list[Profile]) -> list[str]:
    parts = _parts(columns, _YEAR, _MONTH)
    return [part.name for part in parts] if len(parts) == 2 else []


def _dates(columns: list[Profile]) -> dict[str, Any]:
    """Guess the time. Of several dates, such as a sign-up and a visit, it is the first that the rows are sorted by."""
    columns = [column for column in columns if not _BIRTH.search(column.key)]
    stamps = [column for column in columns if column.kind == "date"]
    if not stamps:
        digits = (each for each in columns if "date" in each.key and each.lies_within(1900_01_01, 2100_12_31))
        return next(({"time": each.name} for each in digits), {}) or _in_a_format(columns)
    in_order = (each for each in stamps if each.distinct > 1 and (np.diff(each.values).view(np.int64) >= 0).all())
    stamp = next(in_order, stamps[0])
    clock = [column for column in columns if column.kind == "time of day"][:1] or _parts(columns, *_CLOCK)
    return {"time": [stamp.name, *(part.name for part in clock)] if clock and not has_clock(stamp) else stamp.name}


def _in_a_format(columns: list[Profile]) -> dict[str, Any]:
    """Guess a time that needs a `time_format`, since a run would read it otherwise, or not at all."""
    for column in columns:
        # In "Jan-24" the number is a year if the months change faster.
        months = [found[1] for each in column.spellings if (found := re.fullmatch(rf"({_MONTH_NAME})-\d\d", each))]
        if len(months) == len(column.spellings) > 2 and len(set(months)) == min(12, len(months)):
            return {"time": column.name, "time_format": "%b-%y"}
        if _STAMP.fullmatch(column.key) and (time_format := _unix_format(column)):
            return {"time": column.name, "time_format": time_format}
    return {}


def _unix_format(column: Profile) -> str | None:
    fitting = (name for name, ticks in _UNIX.items() if column.lies_within(_YEAR_1990 * ticks, _YEAR_2040 * ticks))
    return next(fitting, None)


def has_clock(dates: Profile) -> bool:
    return bool((dates.values != dates.values.astype("datetime64[D]")).any())


def _from_parts(columns: list[Profile]) -> dict[str, Any]:
    parts, codes = _parts(columns, _YEAR, _MONTH, _DAY, *_CLOCK), ["%m", "%d"]
    if len(parts) >= 3 and _names_months(parts[1]):
        codes[0] = "%b"
    if len(parts) < 3:
        # Beside a month, "day" is not a day of the year.
        parts, codes = _parts(columns, _YEAR, _DAY_OF_YEAR, *_CLOCK), ["%j"]
        if len(parts) < 2 or (parts[1].key == "day" and parts[1].lies_within(1, 31)):
            return {}
    year = "%y" if parts[0].lies_within(0, 99) else "%Y"
    time_format = " ".join([year, *codes, "%H", "%M", "%S"][: len(parts)])
    needs_format = year == "%y" or parts[1].key == "day"
    return {"time": [part.name for part in parts]} | ({"time_format": time_format} if needs_format else {})


def _parts(columns: list[Profile], *parts: tuple[str, int, int]) -> list[Profile]:
    """The column of each part of a time, up to the first part that has none."""
    found: list[Profile] = []
    for part in parts:
        named = (each for each in columns if each not in found and re.fullmatch(part[0], each.key))
        fitting = [each for each in named if each.lies_within(*part[1:]) or (part is _MONTH and _names_months(each))]
        if not fitting:
            break
        found.append(fitting[0])
    return found


def _names_months(column: Profile) -> bool:
    return column.kind == "text" and all(re.match(_MONTH_NAME, each) for each in column.spellings)


def _counter(columns: list[Profile]) -> dict[str, Any]:
    if len(columns) > 2 and _counts_within(columns[1], columns[0]):
        first, second = columns[:2]
        if not (first.lies_within(1900, 2100) and second.lies_within(0, 366)):
            return {"series": first.name, "time": second.name}
        if second.lies_within(1, 366) and second.values.max() >= 365:
            return {"time": [first.name, second.name], "time_format": "%Y %j"}
    rising = [each.name for each in columns if _COUNTER.fullmatch(each.key) and each.holds_numbers and each.rises]
    return {"time": rising[0]} if rising and len(columns) > 1 else {}


def _counts_within(counter: Profile, series: Profile) -> bool:
    """Whether one column counts up and starts again just where the other changes."""
    if not (counter.holds_numbers and series.holds_numbers and 1 < series.distinct <= series.rows // 5):
        return False
    with np.errstate(invalid="ignore"):
        counts, stays = np.diff(counter.values) == 1, np.diff(series.values) == 0
    return bool(np.array_equal(counts, stays) and counts.mean() > 0.5)
