"""Which rows a window holds, among rows that are in the order of their key and their time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from batchloom.core.kernels.clock import DAY, from_local, to_local
from batchloom.core.kernels.indexing import Index, Values, changes
from batchloom.core.settings.division import LastRows
from batchloom.core.settings.history import check_unit, history_name, length_of, ticks_in

Side = Literal["left", "right"]

_HOUR = DAY // 24


class Frame(NamedTuple):
    """The extent of a window, in microseconds or a counter's units. Without `over` and `rows` it holds all the past."""

    over: float
    rows: int
    delay: float
    current: bool

    @classmethod
    def of(cls, over: float | str | LastRows | None, delay: float | str | None, current: bool) -> "Frame":
        if isinstance(over, LastRows):
            return cls(0, over.rows, ticks_in(delay), current)
        return cls(ticks_in(over), 0, ticks_in(delay), current)

    @property
    def reach(self) -> float:
        return self.over + self.delay

    def bounds(self, find: Callable[[float, Side], Any], place: Any, first: Any) -> tuple[Any, Any]:
        """Where the window begins and ends, for the row or rows at `place`, whose key's rows begin at `first`.

        `find(back, side)` is `searchsorted` among a key's rows, of the time that lies so far back from the row's.
        """
        side: Side = "right" if self.current or self.delay else "left"
        high = place + 1 if self.current else find(self.delay, side)
        if self.rows:
            return np.maximum(first, high - self.rows), high
        return find(self.reach, side) if self.over else first, high


def check_units(entries: Sequence[Mapping[str, Any]], is_dated: bool) -> None:
    for position, entry in enumerate(entries):
        for key in ("over", "delay"):
            for span in entry[key] if isinstance(entry[key], list) else [entry[key]]:
                if not isinstance(span, dict) and length_of(span):
                    check_unit(f"{history_name(position)}: {key}", span, is_dated)


def before(ticks: Any, back: float, zone: str | None) -> Any:
    """The time `back` ticks earlier, with whole days counted on local clocks. It never falls as `ticks` rises."""
    if zone in (None, "UTC") or not back or back % DAY:
        return ticks - back
    local = to_local(np.asarray(ticks), zone)
    # While the clocks repeat an hour, they count as standing at its end.
    local = np.where(from_local(local, zone) < ticks, (local // _HOUR + 1) * _HOUR, local)
    return from_local(np.asarray(local - int(back)), zone)[()]


class TimeSearch:
    """Finds times within each row's key, for all the rows in one search."""

    def __init__(self, keys: Values, times: Values, zone: str | None) -> None:
        is_first = changes(keys)
        groups = np.cumsum(is_first) - 1
        self.times, self.firsts = times, np.flatnonzero(is_first).take(groups)
        self._lowest, self._zone = times.min(), zone
        span = int(times.max()) - int(self._lowest) + 2
        # One number stands for the key and the time. Where that would not fit, it has the time's rank.
        self._ranked = None if times.dtype.kind == "i" and span * (int(groups[-1]) + 1) < 2**61 else np.unique(times)
        self._starts = groups * (span if self._ranked is None else len(self._ranked) + 1)
        self._line, self._places = 2 * self._on_line(0, "left") + 1, np.arange(len(times))

    def find(self, back: float, side: Side) -> Index:
        # Both rise, so a stable sort merges them, which is quicker than a search for each.
        merged = np.concatenate([self._line, 2 * self._on_line(back, side)])
        merged.sort(kind="stable")
        return np.flatnonzero(merged.astype(np.uint8) & 1 == 0) - self._places

    def _on_line(self, back: float, side: Side) -> Values:
        """For each row, the least number on the line that a row of its key can have from `back` ticks earlier on."""
        times = before(self.times, back, self._zone)
        if self._ranked is not None:
            return np.asarray(self._starts + self._ranked.searchsorted(times, side))
        if times.dtype.kind == "f":
            times = (np.floor if side == "right" else np.ceil)(times).astype(np.int64)
        return np.asarray(self._starts + np.maximum(times - (self._lowest - (side == "right")), 0))
