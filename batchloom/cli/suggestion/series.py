"""Which columns tell series apart, how their rows follow each other in time, and the settings that suit that."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.cli.suggestion.proposal import USUAL_LENGTH, Section, holdout_by, window_of
from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.times import read_times
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.kernels.clock import DAY, sampled_rows, ticks_of
from batchloom.core.kernels.grid import MONTH, Grid
from batchloom.core.kernels.indexing import Index, Values, changes
from batchloom.core.settings import Source
from batchloom.core.wording import counted

_MOST_ADDED = 3
_MOST_CANDIDATES = 10
_JUDGED_ROWS = 100_000
_MOST_SHARE_REPEATED = 0.02
_FEWEST_TIMES = 5  # of the average series
_LEAST_SHARE_OF_TIMES = 0.2
_UNITS = {"d": DAY, "h": DAY // 24, "m": 60_000_000, "s": 1_000_000, "ms": 1000}
_HELD_OUT_SHARE = 0.1
_LEAST_SHARE_ON_A_GRID = 0.8
_LEAST_SHARE_OF_STEPS = 0.1
_LONGEST_FILL = 30  # steps
FEWEST_SERIES_TO_HOLD_OUT = 10


class TimedRows:
    """The rows of some samples that have a time."""

    def __init__(self, samples: Sequence[ArrowTable], time: Sequence[str], source: Source) -> None:
        """Of several readings of the time, the one with the shortest steps is taken."""
        columns = {name: text_of(samples, name) for name in time}
        faults = Faults.of_rows("", 0, len(columns[time[0]]))
        readings, zone = read_times(columns, source, faults).values(), zone_of(list(faults.offsets.values()))
        times = min(readings or [np.empty(0)], key=lambda at: np.abs(np.diff(at[~np.isnan(at)]).astype(float)).sum())
        self._samples, self._has_time, self._codes = samples, ~np.isnan(times), dict[str, Index]()
        self.time, self.zone = times[self._has_time], None if zone == MIXED else zone
        self._moments = _dense(self.time)

    def _coded(self, name: str) -> Index:
        if name not in self._codes:
            encoded = pc.dictionary_encode(text_of(self._samples, name), null_encoding="encode")
            self._codes[name] = arrow.to_numpy(encoded.indices)[self._has_time].astype(np.int64)
        return self._codes[name]

    def groups(self, names: Sequence[str], rows: Index | slice = slice(None)) -> Index:
        """Number the rows from 0, with equal numbers for rows that have the same values in these columns."""
        return reduce(_paired, (self._coded(name)[rows] for name in names), np.zeros_like(self._moments[rows]))

    def steps(self, names: Sequence[str], rows: Index | slice = slice(None)) -> int:
        """How many rows differ in their time or in these columns."""
        return _count(_paired(self._moments[rows], self.groups(names, rows)))

    def rest_of_key(self, key: list[str], candidates: list[str], others: list[str]) -> list[str]:
        """The candidates that make the fewest series in which times no longer repeat. Earlier ones are preferred.

        `others` are further columns, which show whether a row is only a copy of another.
        """
        # Times repeat or not whatever the other times do, so some of them are enough.
        judged = np.flatnonzero(self._moments % (len(self.time) // _JUDGED_ROWS + 1) == 0)
        candidates = [name for name in candidates if 1 < _count(self._coded(name)) <= len(self.time) // _FEWEST_TIMES]
        candidates = candidates[:_MOST_CANDIDATES]
        enough = (1 - _MOST_SHARE_REPEATED) * self.steps([*key, *candidates, *others], judged)
        if not self.steps(key, judged) < enough <= self.steps([*key, *candidates], judged):
            return []
        found: list[tuple[str, ...]] = []
        for size in range(1, _MOST_ADDED + 1):
            new = (each for each in combinations(candidates, size) if not any(set(old) < set(each) for old in found))
            found += [added for added in new if self.steps([*key, *added], judged) >= enough]
        best = min(found, key=lambda added: _count(self.groups([*key, *added], judged)), default=())
        return list(best) if best and self._are_series(self.groups([*key, *best])) else []

    def _are_series(self, groups: Index) -> bool:
        """Whether the groups have a row at most times in their span, as a shop has, and a customer has not."""
        first, last = np.full(_count(groups), self._moments.max()), np.zeros(_count(groups), np.int64)
        np.minimum.at(first, groups, self._moments)
        np.maximum.at(last, groups, self._moments)
        return len(groups) >= max(_FEWEST_TIMES * len(first), _LEAST_SHARE_OF_TIMES * int((last - first + 1).sum()))

    def constant_within(self, key: list[str], names: list[str]) -> list[str]:
        """The columns that have one value in each series, but not the same in all."""
        series, varying = self.groups(key), (name for name in names if self._coded(name).any())
        return [name for name in varying if _count(_paired(series, self._coded(name))) == _count(series)]


class Intervals:
    """The intervals between the rows of each series."""

    def __init__(self, rows: TimedRows, key: list[str]) -> None:
        self._time, self._series = time, series = rows.time, rows.groups(key)
        order = np.lexsort((ticks_of(time), series))
        within = ~changes(series[order])[1:]
        grid = Grid.of(time[sampled_rows(len(time))], rows.zone)
        intervals = np.diff(grid.even(ticks_of(time))[order])[within]
        lengths, counts = np.unique(np.round(intervals[intervals > 0], 9), return_counts=True)
        step = lengths[counts.argmax()].item() if len(lengths) else 1
        every = _span(step, time)
        if grid.unit in ("month", "month-end"):
            every = f"{max(1, round(step / MONTH))}mo"
        elif grid.unit == "business-day" and step % DAY == 0:
            every = f"{step // DAY}b"
        taken = intervals[intervals > 0] / step
        holes = np.maximum(np.round(taken) - 1, 0)
        filled = int(holes[holes <= _LONGEST_FILL].sum())
        # Events that are timed to the second all lie on a grid of seconds, and leave most of it empty.
        are_events = time.dtype.kind == "M" and step <= _UNITS["s"] and filled > len(taken)
        is_regular = (
            len(taken) > 0
            and not are_events
            and (np.abs(taken - np.round(taken).clip(min=1)) < 0.05).mean() >= _LEAST_SHARE_ON_A_GRID
            and min(np.mean(np.round(taken) == 1), len(taken) / (len(taken) + filled)) >= _LEAST_SHARE_OF_STEPS
        )
        self.missing, self.repeated = int(holes.sum()), int(np.count_nonzero(intervals == 0))
        self.usual_length = int(np.median(np.bincount(series)))
        self.needs_grid = is_regular and bool(self.missing or self.repeated)
        self._every, self._max_fill = every, _span(_LONGEST_FILL * step, time) if filled < self.missing else None
        self._moves = np.diff(order)[within]

    def sections(self, is_set: bool, aggregate: Mapping[str, str], fill: Mapping[str, object]) -> Iterator[Section]:
        """The tables `[resample]`, where it is needed, and `[window]`."""
        if self.needs_grid:
            counts = {"missing step": self.missing, "repeated time": self.repeated}
            found = " and ".join(counted(count, what) for what, count in counts.items() if count)
            settings = {"every": self._every, "aggregate": self.repeated and aggregate, "fill": self.missing and fill}
            needed = {key: value for key, value in (settings | {"max_fill": self._max_fill}).items() if value}
            yield Section("resample", needed, f"without it, windows stop at {found}", is_set)
        is_in_order = self.needs_grid or (self._moves > 0).all() or (self._moves < 0).all()
        length = max(1, min(USUAL_LENGTH, self.usual_length // 2))
        yield window_of(length, is_set) if is_in_order else window_of(length, is_set, sort=True)

    def holdout(self) -> Section | None:
        """One cut for all the series. A share would cut each at another time, and leak one's future to another."""
        time, moments = self._time, np.unique(ticks_of(self._time))
        count, note = max(1, int(_HELD_OUT_SHARE * len(moments))), "one cut for all series"
        if not self._series.any() or len(moments) <= 2 * count:
            return None
        if time.dtype.kind == "M":
            span = _span(int(moments[-1] - moments[-1 - count]), time)
            return holdout_by("time", note, span, span)
        # A counter that starts again with each series, and ends anywhere, is an age and no clock.
        starts, ends = (np.count_nonzero(time == moment) for moment in (moments[0], moments[-1]))
        if FEWEST_SERIES_TO_HOLD_OUT <= _count(self._series) <= starts and 2 * ends < starts:
            return holdout_by("series", "whole series, since each counts from the start")
        return holdout_by("time", note, str(moments[-2 * count]), str(moments[-count]))


def _span(ticks: float, time: Values) -> str | float:
    if time.dtype.kind != "M":
        return int(ticks) if ticks == int(ticks) else round(ticks, 9)
    whole = (f"{ticks // size:.0f}{unit}" for unit, size in _UNITS.items() if ticks % size == 0)
    return "1w" if ticks == 7 * DAY else next(whole, f"{ticks / 1000}ms")


def text_of(samples: Sequence[ArrowTable], name: str) -> ArrowArray:
    parts = []
    for sample in samples:
        [place] = find_columns([name], sample.column_names)
        column = pa.nulls(len(sample)) if place is None else arrow.whole(sample.column(place))
        parts.append(pc.utf8_trim_whitespace(column.cast(pa.string())))
    return pa.concat_arrays(parts)


def _paired(first: Index, second: Index) -> Index:
    return _dense(first * (second.max() + 1) + second)


def _dense(values: Values) -> Index:
    return np.unique(values, return_inverse=True)[1]


def _count(groups: Index) -> int:
    return int(groups.max()) + 1
