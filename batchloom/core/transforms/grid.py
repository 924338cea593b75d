"""The regular steps of `[resample]`, and which rows fall in each. Rows come by series, and within one by time."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY, month_starts, months_of, ticks_of
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, numbers_between, offsets_of
from batchloom.core.settings.forecast import Resample, months_in
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

_MONDAY = 4 * DAY  # 5 January 1970
_MOST_GROWTH = 100
_ALWAYS_ALLOWED_STEPS = 1_000_000
_ROUNDING = 1e-9  # of a step, so that 0.3 falls in step 3 of 0.1


@dataclass(frozen=True)
class Grid:
    offsets: Index
    """Of the steps that have rows, the i-th has those from offsets[i] to offsets[i + 1]."""
    held: Values
    """For each step, the last of those at or before it."""
    is_added: Mask
    series: Values
    time: Values

    def first_of(self, rows: Index) -> Index:
        """For each step its first row, or -1."""
        return np.where(self.is_added, -1, rows[self.offsets[:-1]][self.held])


@dataclass(frozen=True)
class Ruler:
    wanted: Resample
    origin: float
    """Where the steps are counted from."""

    def advances(self, series: Values, time: Values, next_series: Values, next_time: Values) -> Index:
        """How many steps lie from each row to the next: 0 within a step, and 1 where nothing is filled."""
        apart = self._numbers(next_time) - self._numbers(time)
        if self.wanted.max_fill is not None:
            longest = in_ticks(self.wanted.max_fill, time, "max_fill") * (1 + _ROUNDING)
            apart[(apart - 1) * in_ticks(self.wanted.every, time, "every") > longest] = 1
        return np.where(series == next_series, apart, 1)

    def grid(self, series: Values, time: Values, steps: Index, start: int, stop: int) -> Grid:
        """From step `start` to `stop`. `steps`: that of each row, beginning with the last one at or before `start`."""
        firsts = np.flatnonzero(changes(steps))
        held = numbers_between(np.append(steps[firsts], stop), start, stop)
        past = np.arange(start, stop) - steps[firsts][held]
        starts = self._starts(self._numbers(time[firsts])[held] + past, time)
        return Grid(np.append(firsts, len(steps)), held, past > 0, series[firsts][held], starts)

    def whole_grid(self, series: Values, time: Values) -> Grid:
        advances = self.advances(series[:-1], time[:-1], series[1:], time[1:])
        steps = offsets_of(advances)[: len(time)]
        count = int(steps.max(initial=-1)) + 1
        if grows_too_much(len(time), count):
            raise self.too_many_steps(len(time), count, time[advances.argmax()])
        return self.grid(series, time, steps, 0, count)

    def too_many_steps(self, rows: int, steps: int, before_longest_hole: np.generic) -> InputError:
        return InputError(
            f"resample.every = {quoted(self.wanted.every)} would turn {rows:,} rows into {steps:,} steps. The longest "
            f"hole follows {before_longest_hole}.\nMend that time, take a longer step, or set resample.max_fill."
        )

    def _numbers(self, time: Values) -> Index:
        ticks, every = ticks_of(time), in_ticks(self.wanted.every, time, "every")
        if months := months_in(self.wanted.every):
            return months_of(ticks) // months
        if isinstance(every, int) and ticks.dtype.kind != "f":
            return np.asarray((ticks - int(self.origin)) // every)
        numbers: Index = np.floor((ticks - self.origin) / every + _ROUNDING).astype(np.int64)
        return numbers

    def _starts(self, numbers: Index, like: Values) -> Values:
        months, every = months_in(self.wanted.every), in_ticks(self.wanted.every, like, "every")
        origin = int(self.origin) if isinstance(every, int) and like.dtype.kind != "f" else self.origin
        starts = month_starts(numbers * months) if months else numbers * every + origin
        return starts.view(like.dtype) if like.dtype.kind == "M" else starts


def grows_too_much(rows: int, steps: int) -> bool:
    return steps > max(_ALWAYS_ALLOWED_STEPS, _MOST_GROWTH * rows)


def phases_of(wanted: Resample, time: Values) -> Values:
    return ticks_of(time) % in_ticks(wanted.every, time, "every")


def origin_of(wanted: Resample, like: Values, phases: Values) -> float:
    """Rows that are on a grid already keep it; else weeks start on Monday. The extremes of the phases are enough."""
    if months_in(wanted.every):
        return 0
    if like.dtype.kind != "f" and len(phases) and (phases == phases[0]).all():
        return int(phases[0]) if phases.dtype.kind == "i" else float(phases[0])
    return _MONDAY if like.dtype.kind == "M" and in_ticks(wanted.every, like, "every") % (7 * DAY) == 0 else 0


def in_ticks(span: str | float, time: Values, key: str) -> float:
    if isinstance(span, str) != (time.dtype.kind == "M") and span != 0:
        holds, fix = (
            ("plain numbers", "a number in its unit") if isinstance(span, str) else ("dates", 'a span such as "1d"')
        )
        raise InputError(
            f"resample.{key} = {quoted(span)} does not fit the time column, which holds {holds}.\nGive {fix}."
        )
    if isinstance(span, str):
        return months_in(span) * 30 * DAY or round(parse_duration(span) * 1e6)
    return int(span) if span == int(span) else span
