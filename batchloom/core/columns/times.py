"""The time of each row, from one column or several: every reading that fits, since one block cannot always tell."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, dates, zones
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR
from batchloom.core.columns.dates import NO_TIME
from batchloom.core.columns.numbers import number_markers, parse_numbers, present, without_markers
from batchloom.core.columns.values import cast_if_all_fit, to_numpy
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import sampled_rows
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source
from batchloom.core.wording import quoted

DAY_OF_YEAR = r"(doy|yday|jday|jd|day[ _]?of[ _]?(the[ _])?year|julian[ _]?(day|date)?)$"

_UNIX_MICROSECONDS = {"unix": 1_000_000, "unix-ms": 1_000, "unix-us": 1}
_PARTS = ("year|yr|yy", "mon|mo$", "day|dy|dd", "hour|hr|hh", "min", "sec")
_PARTS_WITH_DAY_OF_YEAR = (_PARTS[0], DAY_OF_YEAR, *_PARTS[3:])
_DIGIT_DATES = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FIX = "Fix the value, give its format as source.time_format"


def check_time_format(time_format: str | None) -> None:
    if time_format not in (None, ISO, COUNTER, *dates.ORDERS, *_UNIX_MICROSECONDS):
        dates.compile_format(str(time_format))


def read_times(columns: Mapping[str, ArrowArray], source: Source, faults: Faults) -> dict[str, Values]:
    """Every reading of the times, as `Readings`. A value that the best one cannot take makes its row a bad one."""
    name, key = ", ".join(columns), ITEM_SEPARATOR.join(columns)
    if len(columns) > 1 and source.time_format is None:
        columns, source = _from_the_year_down(columns, source)
    try:
        column = next(iter(columns.values())) if len(columns) == 1 else _joined(columns, source)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            note_offsets(key, column, times := to_numpy(column, NO_TIME.dtype), source, faults)
            return {} if column.null_count == len(column) else {ISO: times}
        column = _counter_or_text(column, source)
    except pa.ArrowNotImplementedError:
        raise InputError(
            f"{faults.file}, column {quoted(name)} holds neither dates nor numbers.\nChoose another as source.time."
        ) from None
    if column.null_count == len(column):
        return {}

    readings = _readings(column, source)
    there = ~arrow.is_null(column)
    unread = {way: np.isnan(times) & there for way, times in readings.items()}
    bad = min(unread.values(), key=np.count_nonzero)
    fault = f"does not fit {quoted(source.time_format)}" if source.time_format else "is not a time like the others"
    faults.add_values(bad, name, column, fault, _FIX)
    if (bad == there).all():
        return {}
    readings = {way: times for way, times in readings.items() if not (unread[way] & ~bad).any()}
    faults.has_short_years |= _has_short_years(column, readings, source)
    note_offsets(key, column, next(iter(readings.values())), source, faults)
    return readings


def note_offsets(name: str, column: ArrowArray, times: Values, source: Source, faults: Faults) -> None:
    """Note the zone or the offsets of the `times` that were read from a column, unless they are local."""
    if (zone := getattr(column.type, "tz", None)) or source.time_format in _UNIX_MICROSECONDS:
        faults.offsets.setdefault(name, zone or [])  # those of its text, if it was converted from that
    elif column.type == pa.string() and times.dtype.kind == "M":
        # Most columns have none, and a few rows show that.
        some = sampled_rows(len(column))
        if np.isnan(dates.offsets_in(column.take(arrow.from_numpy(some)), source.time_format)).all():
            return
        rows = zones.telling_rows(times)
        minutes = dates.offsets_in(column.take(arrow.from_numpy(rows)), source.time_format)
        if source.timezone and np.isnan(minutes).any():
            raise InputError(
                f"{faults.file}, column {quoted(name)} has times with an offset and times without.\n"
                "Write them all one way."
            )
        faults.offsets[name] = zones.around_changes(times[rows], np.nan_to_num(minutes))


def _has_short_years(column: ArrowArray, readings: dict[str, Values], source: Source) -> bool:
    """Whether the latest date would be another in another century."""
    key, times = next(iter(readings.items()))
    if key == COUNTER:
        return False
    latest = int(times.view(np.int64).argmax())  # NaT is the lowest
    moved = _readings(column[latest : latest + 1], source.model_copy(update={"century_start": 1200}))
    return key in moved and bool(moved[key][0] != times[latest])


def _counter_or_text(column: ArrowArray, source: Source) -> ArrowArray:
    """The column as numbers if it can be a counter, else as text, with nulls for what is missing."""
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64())
    if not arrow.is_number(column.type):
        text = present(column.cast(pa.string()), source)
        if source.time_format in (None, COUNTER) and (counts := _after_one_word(text)) is not None:
            return counts
        may_be_numbers = source.time_format in (None, COUNTER, *_UNIX_MICROSECONDS)
        if not may_be_numbers or (column := cast_if_all_fit(text, pa.int64())) is None:
            return text
    values = without_markers(arrow.to_numpy(column), number_markers(source))
    return arrow.with_nulls(column, np.isnan(values))


def _after_one_word(text: ArrowArray) -> ArrowArray | None:
    """The counter in names such as d_1 and d_2, or None for any other text."""
    first = text[:100].drop_null()[:1]
    found = re.fullmatch(r"([^\W\d]+[ .-]?)\d+", first[0].as_py()) if len(first) else None
    if not found or pc.starts_with(text, found[1]).false_count or dates.is_a_month(found[1].strip(" .-")):
        return None
    return cast_if_all_fit(pc.utf8_slice_codeunits(text, len(found[1])), pa.int64())


def _readings(column: ArrowArray, source: Source) -> dict[str, Values]:
    time_format, century_start = source.time_format, source.century_start or dates.CENTURY_START
    if time_format == COUNTER:
        return {COUNTER: _counter(column, source)}
    if time_format in _UNIX_MICROSECONDS:
        ticks = _counter(column, source)
        known = np.abs(ticks) < 2**62 // _UNIX_MICROSECONDS[time_format]
        microseconds = np.round(np.where(known, ticks, 0) * _UNIX_MICROSECONDS[time_format])
        return {ISO: np.where(known, microseconds.astype(np.int64).view("datetime64[us]"), NO_TIME)}
    if time_format is not None:
        return {ISO: dates.read_as(column.cast(pa.string()), time_format, century_start)}
    if arrow.is_number(column.type):
        return _digit_dates(column) or {COUNTER: _counter(column, source)}
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (stamps := cast_if_all_fit(column, kind)) is not None:
            return {ISO: to_numpy(stamps, NO_TIME.dtype)}
    if (
        cast_if_all_fit(column[:100], pa.float64()) is not None
        and not np.isnan(counter := _counter(column, source)).any()
    ):
        return {COUNTER: counter}
    readings = dates.usual_readings(column, century_start)
    if any(np.isnat(times).sum() == column.null_count for times in readings.values()):
        return readings
    return {**readings, COUNTER: _counter(column, source)}


def _counter(column: ArrowArray, source: Source) -> Values:
    if not arrow.is_number(column.type):
        column, _ = parse_numbers(column, source)
    values = arrow.to_numpy(column)
    if values.dtype.kind != "f" and not column.null_count:
        return values.astype(np.int64)
    return np.where(arrow.is_null(column) | np.isinf(values), np.nan, values.astype(np.float64))


def _digit_dates(column: ArrowArray) -> dict[str, Values]:
    """Read numbers such as 20240131 as dates. Of a counter that passes through such values, most would be none."""
    bounds = pc.min_max(column).as_py()
    low, high = str(bounds["min"]), str(bounds["max"])
    if len(low) != len(high) or len(low) not in _DIGIT_DATES or not "1900" <= low[:4] <= high[:4] <= "2100":
        return {}
    times = dates.read_as(column.cast(pa.string()), _DIGIT_DATES[len(low)])
    share = np.count_nonzero(~np.isnat(times)) / (len(column) - column.null_count)
    return {ISO: times} if share > 0.75 and (share == 1 or len(low) > 6) else {}  # 202313 may be a week, or a count


def _from_the_year_down(columns: Mapping[str, ArrowArray], source: Source) -> tuple[Mapping[str, ArrowArray], Source]:
    """The parts of a time in their order, where their names tell it, and the format of a day of the year."""
    for parts in (_PARTS_WITH_DAY_OF_YEAR, _PARTS):
        by_part = [[name for name in columns if re.match(part, name, re.IGNORECASE)] for part in parts[: len(columns)]]
        names = [found[0] for found in by_part if len(found) == 1]
        if len(set(names)) == len(columns):
            codes = None if parts is _PARTS else " ".join(("%Y", "%j", "%H", "%M", "%S")[: len(names)])
            return {name: columns[name] for name in names}, source.model_copy(update={"time_format": codes})
    return columns, source


def _joined(columns: Mapping[str, ArrowArray], source: Source) -> ArrowArray:
    """Join the parts of a time with spaces."""
    parts = []
    for name in columns:
        text = present(columns[name].cast(pa.string()), source)
        if pa.types.is_timestamp(columns[name].type):
            text = pc.replace_substring_regex(text, r" 00:00:00(\.0+)?$", "")
        elif pc.ends_with(text, ".0").true_count:
            text = pc.replace_substring_regex(text, r"\.0$", "")
        parts.append(text)
    return pc.binary_join_element_wise(*parts, arrow.strings([" "])[0])
