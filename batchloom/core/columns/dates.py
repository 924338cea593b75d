"""Dates as people write them.

A column has few shapes, such as `00.00.0000 00:00`. A regular expression finds the fields of each shape once, and NumPy
then reads their digits from all the rows of that shape together.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.blocks import ISO
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, offsets_of, ranges, stable_order
from batchloom.core.wording import quoted

ORDERS = ("day-first", "month-first", "year-first")
CENTURY_START = 1969  # of two-digit years, as POSIX has it
NO_TIME = np.datetime64("NaT", "us")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "est": -5, "edt": -4}
_ZONE_HOURS |= {"cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")

_OFFSET = r"(?P<sign>[+-])(?P<offset_hours>00?)(?::?(?P<offset_minutes>00))?"
_CODES = {
    "Y": r"(?P<year>0000)",
    "y": r"(?P<year>00)",
    "m": r"(?P<month>00?)",
    "d": r"(?P<day>00?)",
    "j": r"(?P<day_of_year>0{1,3})",
    "G": r"(?P<year>0000)",
    "V": r"(?P<week>00?)",
    "u": r"(?P<weekday>0)",
    "M": r"(?P<minute>00?)",
    "S": r"(?P<second>00?)",
    "f": r"(?P<fraction>0{1,6})0*",
    "p": r"(?P<half>[ap])\.?m\.?",
    "z": rf"(?:(?P<utc>z)|{_OFFSET})",
    "Z": rf"(?P<zone>{'|'.join(_ZONE_HOURS)})",
    "%": "%",
    **dict.fromkeys("HI", r"(?P<hour>00?)"),
    **dict.fromkeys("bB", rf"(?P<month_name>{'|'.join(_MONTHS)})"),
    **dict.fromkeys("aA", r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"),
}
_YEAR = r"(?P<year>0000|00)"
_CLOCK = rf"(?:(?:t|_|,? +)%H(?:[:. ]%M(?:[:. ]%S(?:[.,]%f)?)?)?(?: ?%p)?(?: ?%Z)?(?: ?{_OFFSET})?)?"
_USUAL = {
    ISO: (
        rf"%Y[-/. ]%m[-/. ]%d\.?{_CLOCK}",
        rf"%Y[-/. ]%b[-/. ]%d{_CLOCK}",
        rf"(?:%a,? )?%d(?:st|nd|rd|th|\.)?[-/ ]?%b\.?,?[-/ ]?{_YEAR}{_CLOCK}",
        rf"(?:%a,? )?%b\.?[-/ ]%d(?:st|nd|rd|th)?,?[-/ ]{_YEAR}{_CLOCK}",
        r"%a %b +%d %H:%M:%S(?: %Z)?(?: %z)? %Y",
        r"%Y(?P<month>00)(?P<day>00)[t _-](?P<hour>00):?(?P<minute>00)(?::?(?P<second>00)(?:\.%f)?)?%z?",
        r"%Y(?:[-/ ]|m)%m",
        r"%Y[- ]%b",
        r"%m[-/]%Y",
        r"%b[- ]%Y",
        r"%G[- ]?w%V(?:-?%u)?",
        r"%Y[- ]?q(?P<quarter>0)",
    ),
    "day-first": (rf"%d[-/. ]%m[-/. ]{_YEAR}{_CLOCK}",),
    "month-first": (rf"%m[-/. ]%d[-/. ]{_YEAR}{_CLOCK}",),
    "year-first": (rf"%y[- ]%m[- ]%d{_CLOCK}",),
}


def usual_readings(text: ArrowArray, century_start: int = CENTURY_START) -> dict[str, Values]:
    """One reading for each order that some value allows, or only `ISO`. NaT is a value that does not fit."""
    shapes = list(_shapes(text))
    readings = {name: _read(shapes, len(text), map(_compiled, forms), century_start) for name, forms in _USUAL.items()}
    certain = readings.pop(ISO)
    possible = {name: dates for name, dates in readings.items() if not np.isnat(dates).all()}
    return {name: np.where(np.isnat(dates), certain, dates) for name, dates in possible.items()} or {ISO: certain}


def read_as(text: ArrowArray, time_format: str, century_start: int = CENTURY_START) -> Values:
    """Read dates by one of `ORDERS`, by `ISO`, or by a format in the codes of strptime."""
    if time_format not in _USUAL:
        return _read(_shapes(text), len(text), [compile_format(time_format)], century_start)
    more = [rf"%y[/.]%m[/.]%d{_CLOCK}"] if time_format == "year-first" else []
    return _read(_shapes(text), len(text), map(_compiled, [*_USUAL[ISO], *_USUAL[time_format], *more]), century_start)


def is_a_month(word: str) -> bool:
    return word.lower() in _MONTHS


def offsets_in(text: ArrowArray, time_format: str | None) -> Values:
    """Each time's offset from UTC in minutes, or NaN if it is written without one."""
    forms = [form for forms in _USUAL.values() for form in forms]
    patterns = list(map(_compiled, forms)) if time_format in (None, *_USUAL) else [compile_format(str(time_format))]
    minutes = np.full(len(text), np.nan)
    for match, rows, number in _matches(_shapes(text), patterns):
        if any(map(match.groupdict().get, ("sign", "zone", "utc"))):
            minutes[rows] = _offset(match, number)
    return minutes


def compile_format(time_format: str) -> re.Pattern[str]:
    spelled_out = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%-", "%")
    form = re.sub(r"(\\ )+", " +", re.escape(spelled_out)).translate(_DIGITS_AS_ZEROS)
    try:
        if "%" in form:
            return _compiled(form)
    except (KeyError, re.error):
        pass
    raise InputError(
        f"source.time_format = {quoted(time_format)} is not a format.\n"
        'Give "day-first", "month-first", "counter", "unix", or codes as in "%d.%m.%Y %H:%M:%S", each used once.'
    )


@cache
def _compiled(form: str) -> re.Pattern[str]:
    return re.compile(re.sub("%(.?)", lambda code: _CODES[code[1]], form), re.IGNORECASE | re.ASCII)


_Shape = tuple[str, Values, Callable[[int, int], Values]]


def _shapes(text: ArrowArray) -> Iterator[_Shape]:
    """Each shape, its rows, and a function that reads the number between two of its places from those rows."""
    characters, offsets = arrow.text_and_offsets(text)
    shapes = pc.dictionary_encode(arrow.slices(characters.tobytes().translate(_DIGITS_AS_ZEROS), offsets))
    codes = arrow.to_numpy(shapes.indices)
    order = stable_order(codes)
    order = order[~arrow.is_null(text)[order]]
    bounds = ranges(offsets_of(np.bincount(codes[order], minlength=len(shapes.dictionary))))
    for shape, (low, high) in zip(shapes.dictionary.to_pylist(), bounds, strict=True):
        starts = offsets[order[low:high]].astype(np.int64)

        def number(first: int, stop: int, starts: Values = starts, shape: str = shape) -> Values:
            value = np.zeros(len(starts), np.int64)
            skipped = len(shape[:first].encode())
            for place in range(skipped, skipped + stop - first):
                value = value * 10 + (characters[place:].take(starts) - ord("0"))
            return value

        yield shape, order[low:high], number


def _matches(
    shapes: Iterable[_Shape], patterns: list[re.Pattern[str]]
) -> Iterator[tuple[re.Match[str], Values, Callable[[int, int], Values]]]:
    for shape, rows, number in shapes:
        spaced = shape.replace("\u202f", " ").replace("\u00a0", " ")
        if match := next(filter(None, (pattern.fullmatch(spaced) for pattern in patterns)), None):
            yield match, rows, number


def _read(shapes: Iterable[_Shape], count: int, patterns: Iterable[re.Pattern[str]], century_start: int) -> Values:
    dates = np.full(count, NO_TIME)
    for match, rows, number in _matches(shapes, list(patterns)):
        dates[rows] = _compose(match, number, len(rows), century_start)
    return dates


def _offset(match: re.Match[str], number: Callable[[int, int], Values]) -> Values | int:
    """The offset from UTC in minutes."""
    words = match.groupdict()
    if not words.get("sign"):
        return _ZONE_HOURS[(words.get("zone") or "utc").lower()] * 60
    minutes = number(*match.span("offset_minutes")) if words["offset_minutes"] else 0
    return np.asarray((number(*match.span("offset_hours")) * 60 + minutes) * (-1 if words["sign"] == "-" else 1))


def _compose(match: re.Match[str], number: Callable[[int, int], Values], count: int, century_start: int) -> Values:
    words = {name: text.lower() for name, text in match.groupdict().items() if text}

    def field(name: str, default: int = 0) -> Values:
        return number(*match.span(name)) if name in words else np.full(count, default)

    year, day = field("year", 1970), field("day", 1)
    month = field("month", _MONTHS.get(words.get("month_name", ""), 1))
    hour, minute, second = field("hour"), field("minute"), field("second")
    if len(words.get("year", "")) == 2:
        year = century_start + (year - century_start) % 100
    if "quarter" in words:
        month = 3 * field("quarter") - 2
    valid = (month >= 1) & (month <= 12) & (minute < 60) & (second <= 60)
    valid &= hour * 3600 + minute * 60 + second <= 86400
    if "half" in words:
        valid &= hour <= 12
        hour = hour % 12 + (12 if words["half"] == "p" else 0)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (field("day_of_year") if "day_of_year" in words else day) - 1
    period = "datetime64[Y]" if "day_of_year" in words else "datetime64[M]"
    valid &= days.astype(period) == months.astype(period)

    if "week" in words:  # of ISO 8601, which belongs to the year of its Thursday
        fourth = months.astype("datetime64[D]") + 3
        monday = fourth - (fourth.view(np.int64) + 3) % 7 + 7 * (field("week") - 1)
        days = monday + field("weekday", 1) - 1
        valid &= ((monday + 3).astype("M8[Y]") == months.astype("M8[Y]")) & np.isin(field("weekday", 1), range(1, 8))

    fraction = field("fraction") * 10 ** (6 - len(words.get("fraction", "")))
    microseconds = ((hour * 60 + minute - _offset(match, number)) * 60 + second) * 1_000_000 + fraction
    return np.where(valid, days + microseconds.astype("timedelta64[us]"), NO_TIME)
