"""The steps that `[resample]` gives each series, and which rows fall in each. A run and serving find them alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY, ticks_of
from batchloom.core.kernels.grid import MONTH, Grid, Unit
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, numbers_between, offsets_of
from batchloom.core.settings.forecast import Resample, business_days_in, months_in
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

_MOST_GROWTH = 100
_ALWAYS_ALLOWED_STEPS = 1_000_000
_STEPS_COMPARED = 50
_NONE = -(2**62)

Reduce = Callable[[Callable[[Values], Values]], Values]
"""Applies a function to some times, piece by piece, and gives the largest of its results."""


def grid_for(wanted: Resample, sample: Values, zone: str | None) -> Grid:
    step = in_ticks(wanted.every, sample, "every")
    unit: Unit = "day" if sample.dtype.kind == "M" and step % DAY == 0 else "tick"
    unit = "month" if months_in(wanted.every) else "business-day" if business_days_in(wanted.every) else unit
    return Grid(zone, unit, step).anchored(sample)


def in_ticks(span: str | float, time: Values, key: str) -> int | float:
    """On a grid's even axis."""
    if isinstance(span, str) != (time.dtype.kind == "M") and span != 0:
        holds, fix = (
            ("plain numbers", "a number in its unit") if isinstance(span, str) else ("dates", 'a span such as "1d"')
        )
        raise InputError(
            f"resample.{key} = {quoted(span)} does not fit the time column, which holds {holds}.\nGive {fix}."
        )
    if isinstance(span, str):
        return months_in(span) * MONTH or business_days_in(span) * DAY or round(parse_duration(span) * 1e6)
    return int(span) if span == int(span) else span


def is_unfinished(grid: Grid, last: int, reduce: Reduce) -> bool:
    """Whether some times stop in the middle of their `last` step: further from its end than in the steps before."""
    latest, earliest = reduce(partial(_reaches, grid, last))
    is_there = latest > _NONE
    ends = grid.local(grid.times(last + 1 - np.arange(_STEPS_COMPARED), latest.dtype))
    margins = (ends - latest)[is_there]
    if len(margins) < 3 or np.median((latest + earliest)[is_there][1:]) == 0:  # each step has one time
        return False
    usual, wide = np.quantile(margins[1:], [0.5, 0.9], method="higher")
    return bool(margins[0] > (wide + 2 * (wide - usual)) * (1 + 1e-9))


def _reaches(grid: Grid, last: int, time: Values) -> Values:
    """For the steps from the last one back: the latest of these times, and the earliest with a minus."""
    places = last - grid.numbers(time)
    is_near = places < _STEPS_COMPARED
    ticks = grid.local(ticks_of(time)[is_near])
    found = np.full((2, _STEPS_COMPARED), _NONE, ticks.dtype)
    np.maximum.at(found[0], places[is_near], ticks)
    np.maximum.at(found[1], places[is_near], -ticks)
    return found


@dataclass(frozen=True)
class Steps:
    """Consecutive ones, by series and time."""

    offsets: Index
    """Of the steps that have rows, the i-th has those from offsets[i] to offsets[i + 1]."""
    starts_run: Mask
    """For each of those, whether a new series or a gap lies before it."""
    held: Values
    """For each step, the one of those that it is filled from."""
    is_added: Mask
    is_ahead: Mask
    """After the newest step that has a target."""
    series: Values
    time: Values

    def first_of(self, rows: Index) -> Index:
        """For each step its first row, or -1."""
        return np.where(self.is_added, -1, rows[self.offsets[:-1]][self.held])


@dataclass(frozen=True)
class Ruler:
    """It is given rows by series, and within one by time. Its arrays are by series, and count steps."""

    wanted: Resample
    grid: Grid
    firsts: Index
    newest: Index
    heads: Index
    """Added before its first row, for a series that starts within the horizon."""
    tails: Index
    """Added after its last row."""
    longest_fill: float

    @classmethod
    def of(
        cls, wanted: Resample, grid: Grid, firsts: Values, lasts: Values, newest: Index, goes_on: bool, horizon: int
    ) -> "Ruler":
        """`firsts`, `lasts`: the times of each series. `goes_on`: to the newest step. `horizon`: the longest head."""
        assert grid.step is not None
        longest = np.inf if wanted.max_fill is None else in_ticks(wanted.max_fill, firsts, "max_fill")
        longest = np.floor(longest / grid.step * (1 + 1e-9))
        heads = (grid.numbers(firsts) - newest - 1).clip(min=0)
        tails = (newest - grid.numbers(lasts)).clip(0, longest * 1.0 if goes_on else 0).astype(np.int64)
        return cls(wanted, grid, grid.numbers(firsts), newest, heads * (heads < horizon), tails, longest)

    def advances(self, series: Values, time: Values, next_series: Values, next_time: Values) -> Index:
        """From the first step that each row gives to that of the next: 0 within a step, and 1 across a gap."""
        numbers = self.grid.numbers(time)
        apart = self.grid.numbers(next_time) - numbers
        apart = np.where(
            series != next_series, 1 + self.tails[series], np.where(apart - 1 > self.longest_fill, 1, apart)
        )
        return np.asarray(apart + self._heads(series, numbers) * (apart > 0))

    def count(self, rows: int, place: int, series: Values, time: Values, longest_hole: Callable[[], object]) -> int:
        """Of all the steps, from the last row's `place`, series and time."""
        count = place + int(self._heads(series, self.grid.numbers(time))[0] + self.tails[series[0]]) + 1
        if count > max(_ALWAYS_ALLOWED_STEPS, _MOST_GROWTH * rows):
            raise InputError(
                f"resample.every = {quoted(self.wanted.every)} would turn {rows:,} rows into {count:,} steps. The "
                f"longest hole follows {longest_hole()}.\nMend that time, take a longer step, or set resample.max_fill."
            )
        return count

    def steps(self, series: Values, time: Values, places: Index, start: int, stop: int) -> Steps:
        """From `start` to `stop`. `places`: the rows' added-up `advances`, from the last one at or before `start`."""
        firsts = np.flatnonzero(changes(places))
        owners, numbers = series[firsts], self.grid.numbers(time[firsts])
        starts_run = np.append(False, (np.diff(owners) != 0) | (np.diff(numbers) - 1 > self.longest_fill))
        starts_run |= numbers == self.firsts[owners]
        held = numbers_between(np.append(places[firsts], stop), start, stop)
        past = np.arange(start, stop) - (places[firsts] + self._heads(owners, numbers))[held]
        owners, numbers = owners[held], numbers[held] + past
        offsets, is_ahead = np.append(firsts, len(places)), numbers > self.newest[owners]
        return Steps(offsets, starts_run, held, past != 0, is_ahead, owners, self.grid.times(numbers, time.dtype))

    def all_steps(self, series: Values, time: Values) -> Steps:
        advances = self.advances(series[:-1], time[:-1], series[1:], time[1:])
        places = offsets_of(advances)
        count = self.count(len(time), int(places[-1]), series[-1:], time[-1:], lambda: time[advances.argmax()])
        return self.steps(series, time, places, 0, count)

    def _heads(self, series: Values, numbers: Index) -> Index:
        return np.where(numbers == self.firsts[series], self.heads[series], 0)
