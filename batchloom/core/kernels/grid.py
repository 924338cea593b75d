"""The grid that rows lie on: the one notion of a step for `[resample]`, gaps, `latest`, `to_frame` and serving.

Local days, business days and months differ in length. `Grid.even` maps ticks to an axis on which they do not, so that
all else is plain arithmetic, and `Grid.real` maps them back.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from batchloom.core.kernels.clock import DAY, from_local, month_starts, months_of, ticks_of, to_local
from batchloom.core.kernels.indexing import Index, Mask, Values

Unit = Literal["tick", "day", "business-day", "month", "month-end"]

WEEK, MONTH = 7 * DAY, 31 * DAY

_MONDAY = 4 * DAY  # 5 January 1970
_ROUNDING = 1e-9  # of a step, so that 0.3 falls in step 3 of 0.1
_MOST = 0.75  # of the times, whose grid the others then share
_EARLY_IN_A_WEEK = 2 * DAY  # as when Friday's row comes on Thursday, before a holiday
_LAST_DAYS = 4  # of a month, among which is its last business day


@dataclass(frozen=True)
class Grid:
    zone: str | None = None
    unit: Unit = "tick"
    step: int | float | None = None
    """Its length on the even axis. None without `[resample]`, where each series has one."""
    anchor: int | float = 0
    """Where step 0 lies."""
    lead: int = 0
    """How long before the time that names a step its rows may come. The end of a month names all of it."""

    @classmethod
    def of(cls, sample: Values, zone: str | None) -> "Grid":
        """The grid whose unit these times come in."""
        if sample.dtype.kind != "M" or len(ticks := np.unique(ticks_of(sample))) < 2:
            return cls(zone)
        local = to_local(ticks, zone)
        days, in_a_day = np.unique(local // DAY) * DAY, _most_common(local % DAY)[1]
        if in_a_day < max(_MOST, _most_common(ticks % DAY)[1]):
            return cls(zone)
        months = months_of(days)
        if len(np.unique(months)) > _MOST * len(days) > 1:
            if _most_common(days - month_starts(months))[1] >= _MOST and (days - month_starts(months)).min() < 28 * DAY:
                unit: Unit = "month-end" if (days + DAY == month_starts(months + 1)).all() else "month"
                return cls(zone, unit)
            if np.mean(month_starts(months + 1) - days <= _LAST_DAYS * DAY) >= _MOST:
                return cls(zone, "month-end")
        is_business = np.unique(_weekdays(days)).tolist() == [*range(5)] and days[-1] - days[0] > WEEK
        return cls(zone, "business-day" if is_business else "day")

    def anchored(self, sample: Values) -> "Grid":
        """Times that are on a grid already keep it. Else weeks start on Monday, and all steps at local midnight."""
        assert self.step is not None
        ticks, step = np.unique(ticks_of(sample)), self.step
        if ticks.dtype.kind == "f":
            return self
        is_at_the_end = self.unit == "month" and Grid.of(sample, self.zone).unit == "month-end"
        grid = replace(self, unit="month-end") if is_at_the_end else self
        phase, share = _most_common(grid.even(ticks) % step)
        is_weekly = self.unit == "day" and step % WEEK == 0
        if share >= _MOST:
            leads = {"tick": 0, "month": phase % MONTH, "month-end": step - MONTH + phase % MONTH}
            lead = leads.get(grid.unit, phase % DAY + _EARLY_IN_A_WEEK * is_weekly)
            return replace(grid, anchor=phase, lead=int(lead))
        if self.unit == "tick" and self.zone:
            return replace(self, anchor=int(ticks[0] - to_local(ticks[:1], self.zone)[0]) % step)
        return replace(self, anchor=_MONDAY * is_weekly)

    def local(self, ticks: Values) -> Values:
        """The ticks on the grid's clocks. Steps of hours and less follow real time."""
        return ticks if self.unit == "tick" else to_local(ticks, self.zone)

    def even(self, ticks: Values) -> Values:
        """Ticks on the even axis. A weekend counts as its Friday, and under "month-end" any day as its month's last."""
        local = self.local(ticks)
        if self.unit == "business-day":
            return np.asarray(((local - _MONDAY) // WEEK * 5 + np.minimum(_weekdays(local), 4)) * DAY + local % DAY)
        if self.unit in ("month", "month-end"):
            months = months_of(local)
            within = local - month_starts(months) if self.unit == "month" else MONTH - DAY + local % DAY
            return np.asarray(months * MONTH + within)
        return local

    def real(self, even: Values) -> Values:
        if self.unit == "business-day":
            even = _MONDAY + even // (5 * DAY) * WEEK + even % (5 * DAY)
        elif self.unit in ("month", "month-end"):
            months, within = np.divmod(even, MONTH)
            even = np.minimum(month_starts(months) + within, month_starts(months + 1) - DAY + within % DAY)
        return even if self.unit == "tick" else from_local(even, self.zone)

    def numbers(self, time: Values) -> Index:
        """The numbers of the steps that these times fall in."""
        assert self.step is not None
        past = self.even(ticks_of(time)) - (self.anchor - self.lead)
        if isinstance(self.step, int) and past.dtype.kind != "f":
            return np.asarray(past // self.step)
        numbers: Index = np.floor(past / self.step + _ROUNDING).astype(np.int64)
        return numbers

    def times(self, numbers: Index, dtype: np.dtype[np.generic]) -> Values:
        """The times that name these steps. `dtype` is that of the rows' times."""
        assert self.step is not None
        ticks = self.real(numbers * (float(self.step) if dtype.kind == "f" else self.step) + self.anchor)
        return ticks.view(dtype) if dtype.kind == "M" else ticks

    def on_weekends(self, time: Values) -> Mask:
        return np.asarray(_weekdays(self.local(ticks_of(time))) > 4)


@dataclass(frozen=True)
class Clock:
    """What the times of the rows that are yet to come will be."""

    grid: Grid
    intervals: Values
    """On the grid's even axis: by series, and last for any other."""

    @classmethod
    def of(cls, grid: Grid, usual: Values) -> "Clock":
        """`usual`: each series' interval, or NaN. Without any, a step is 1."""
        known = usual[~np.isnan(usual)]
        overall = float(np.median(known)) if len(known) else 1.0
        return cls(grid, np.append(np.nan_to_num(usual, nan=overall), overall))

    def later(self, ticks: Values, series: Values, steps: Values | int) -> Values:
        """The ticks so many steps later. The arguments broadcast."""
        added, even = self.intervals.take(series, mode="clip") * steps, self.grid.even(ticks)
        moved = self.grid.real(even + (added if ticks.dtype.kind == "f" else np.round(added).astype(np.int64)))
        return np.where(added == 0, ticks, moved)


def _weekdays(local: Values) -> Values:
    return np.asarray((local - _MONDAY) // DAY % 7)


def _most_common(values: Values) -> tuple[int | float, float]:
    """The value, and its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item(), counts.max() / len(values)
