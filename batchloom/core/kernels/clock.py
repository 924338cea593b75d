"""Times as ticks, which are microseconds since 1970 or a counter's values, and the steps from one to the next."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Values

DAY = 86_400_000_000

_MONTH = 30.44 * DAY
_SAMPLED = 1000


def ticks_of(time: Values) -> Values:
    return time.view(np.int64) if time.dtype.kind == "M" else time


def sampled_rows(count: int) -> Index:
    return np.arange(0, count, count // _SAMPLED + 1)


def months_of(ticks: Values) -> Index:
    return ticks.view("M8[us]").astype("M8[M]").view(np.int64)


def month_starts(months: Index) -> Index:
    return months.view("M8[M]").astype("M8[us]").view(np.int64)


@dataclass(frozen=True)
class Clock:
    """What the times of the rows that are yet to come will be."""

    intervals: Values
    """By series, and last for any other."""
    months: int = 0
    """In a step, where the rows come by the calendar."""
    at_month_end: bool = False

    @classmethod
    def of(cls, time: Values, usual: Values) -> "Clock":
        """`usual`: each series' interval, or NaN. Without any, a step is 1."""
        return cls.of_sample(time[sampled_rows(len(time))], usual)

    @classmethod
    def of_sample(cls, time: Values, usual: Values) -> "Clock":
        known = usual[~np.isnan(usual)]
        overall = float(np.median(known)) if len(known) else 1.0
        intervals, months = np.append(np.nan_to_num(usual, nan=overall), overall), round(overall / _MONTH)
        if time.dtype.kind == "M" and months and abs(overall - months * _MONTH) < 3 * DAY:
            ticks = ticks_of(time)
            for shift in (0, DAY):
                if len(np.unique(ticks + shift - month_starts(months_of(ticks + shift)))) == 1:
                    return cls(intervals, months, bool(shift))
        return cls(intervals)

    def later(self, ticks: Values, series: Values, steps: Values | int) -> Values:
        """The arguments broadcast."""
        if self.months:
            shifted = ticks + DAY * self.at_month_end
            months = months_of(shifted)
            return np.asarray(month_starts(months + np.asarray(steps) * self.months) + ticks - month_starts(months))
        added = self.intervals.take(series, mode="clip") * steps
        return np.asarray(ticks + (added if ticks.dtype.kind == "f" else np.round(added).astype(np.int64)))
