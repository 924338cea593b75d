"""Times as ticks, which are microseconds since 1970 or a counter's values, and what a local clock shows at them.

Times that have a zone are held in UTC. Those without one are held as they are written.
"""

import datetime
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Values

DAY = 86_400_000_000

_SAMPLED = 1000


def ticks_of(time: Values) -> Values:
    return time.view(np.int64) if time.dtype.kind == "M" else time


def sampled_rows(count: int) -> Index:
    """Some of `count` rows. They follow no stride, which could meet a period of the data."""
    if count <= _SAMPLED:
        return np.arange(count)
    return np.unique((np.arange(_SAMPLED) ** 2 * 0.6180339887498949 % 1 * count).astype(np.int64))


def months_of(ticks: Values) -> Index:
    return ticks.view("M8[us]").astype("M8[M]").view(np.int64)


def month_starts(months: Index) -> Index:
    return months.view("M8[M]").astype("M8[us]").view(np.int64)


def to_local(time: Values, zone: str | None) -> Values:
    """What the zone's clocks show. Ticks give ticks, and dates give dates."""
    return _converted(time, zone, zone, "local_timestamp")


def from_local(time: Values, zone: str | None, repeated: str = "earliest") -> Values:
    """When the zone's clocks show these times. One that they skip becomes the moment at which they do."""
    return _converted(time, zone, None, "assume_timezone", timezone=zone, ambiguous=repeated, nonexistent="latest")


def earlier(time: Any, span: Any, zone: str | None) -> Any:
    """The time a span earlier. Whole days are counted on local clocks, and any other span in real time."""
    if zone is None or span % np.timedelta64(1, "D"):
        return time - span
    return from_local(to_local(np.asarray(time), zone) - span, zone)[()]


def moment_of(text: str, zone: str | None) -> np.datetime64:
    """An ISO date or time from the settings, which is local unless it has an offset. Raises `ValueError`."""
    moment = datetime.datetime.fromisoformat(text)
    written, offset = np.array(moment.replace(tzinfo=None), "M8[us]"), moment.utcoffset()
    in_utc = from_local(written, zone) if offset is None else written - np.timedelta64(offset)
    found: np.datetime64 = np.ravel(in_utc)[0]
    return found


def _converted(time: Values, zone: str | None, of_type: str | None, function: str, **options: object) -> Values:
    if zone in (None, "UTC"):
        return time
    import pyarrow as pa
    import pyarrow.compute as pc

    ticks = np.ravel(time).view(np.int64)
    is_missing = np.isnat(ticks.view("M8[us]"))
    buffers = [None, pa.py_buffer(np.where(is_missing, 0, ticks))]  # pa.array would import pandas
    found = getattr(pc, function)(pa.Array.from_buffers(pa.timestamp("us", of_type), len(ticks), buffers), **options)
    converted = np.frombuffer(found.buffers()[1] or b"", np.int64, len(ticks))
    return np.where(is_missing, ticks, converted).view(time.dtype).reshape(time.shape)
